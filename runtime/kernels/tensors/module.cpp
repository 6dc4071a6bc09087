// kerbsight_runtime._tensors. The checks here protect memory.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <vector>

#include "tensors.h"

namespace nb = nanobind;
using namespace kerbsight::tensors;

namespace {

template <class T, class... Shape>
using Packed = nb::ndarray<T, Shape..., nb::c_contig, nb::device::cpu>;

void require(bool sound) {
  if (!sound) throw nb::value_error("the arrays do not fit together");
}

VECTORISED void convert_row(const uint8_t* __restrict in, int channels, int count, float gain, float bias,
                            float* __restrict out) {
  if (channels == 3) {
    for (int x = 0; x < count; ++x) out[x] = in[3 * x] * gain + bias;
  } else {
    for (int x = 0; x < count; ++x) out[x] = in[x] * gain + bias;
  }
}

// Each plane of `out` is one of the image's, times a gain plus a bias, at an offset in a field of `fill`.
void planes(Packed<const uint8_t, nb::ndim<3>> image, const std::vector<int>& sources,
            const std::vector<float>& gains, const std::vector<float>& biases, std::array<int, 2> offset, int fill,
            Packed<float, nb::ndim<3>> out) {
  const int height = image.shape(0), width = image.shape(1), channels = image.shape(2);
  const int rows = out.shape(1), columns = out.shape(2);
  const auto [left, top] = offset;
  require((channels == 1 || channels == 3) && sources.size() == out.shape(0));
  require(gains.size() >= sources.size() && biases.size() >= sources.size());
  require(left >= 0 && top >= 0 && width <= columns - left && height <= rows - top);
  require(std::all_of(sources.begin(), sources.end(), [](int plane) { return plane >= 0 && plane < 3; }));
  nb::gil_scoped_release release;
  for (int y = 0; y < rows; ++y) {
    for (size_t plane = 0; plane < sources.size(); ++plane) {
      float* row = out.data() + (plane * rows + y) * columns;
      const float padding = fill * gains[plane] + biases[plane];
      const int count = y >= top && y < top + height ? width : 0;
      std::fill_n(row, left, padding);
      if (count) {
        const uint8_t* in = image.data() + size_t(y - top) * width * channels + sources[plane] % channels;
        convert_row(in, channels, count, gains[plane], biases[plane], row + left);
      }
      std::fill(row + left + count, row + columns, padding);
    }
  }
}

VECTORISED bool finite(const float* values, size_t count) {
  constexpr uint32_t kExponent = 0x7f800000;
  uint32_t largest = 0;
  for (size_t i = 0; i < count; ++i) {
    uint32_t bits;
    std::memcpy(&bits, values + i, sizeof bits);
    largest = std::max(largest, bits & kExponent);
  }
  return largest != kExponent;
}

bool all_finite(Packed<const float> values) {
  nb::gil_scoped_release release;
  return finite(values.data(), values.size());
}

// Greedy suppression within each class, of boxes that are sorted best first. Gives up to `limit` indices.
std::vector<int> suppress(Packed<const double, nb::shape<-1, 4>> boxes, Packed<const int64_t, nb::ndim<1>> ids,
                          double iou, size_t limit) {
  require(boxes.shape(0) == ids.shape(0));
  nb::gil_scoped_release release;
  const auto area = [](const double* box) { return (box[2] - box[0]) * (box[3] - box[1]); };
  std::vector<int> kept;
  for (size_t i = 0; i < ids.shape(0) && kept.size() < limit; ++i) {
    const double* own = &boxes(i, 0);
    const auto covers = [&](int better) {
      if (ids(better) != ids(i)) return false;
      const double* other = &boxes(better, 0);
      const double shared = std::max(std::min(own[2], other[2]) - std::max(own[0], other[0]), 0.0) *
                            std::max(std::min(own[3], other[3]) - std::max(own[1], other[1]), 0.0);
      return shared > 0 && shared > iou * (area(own) + area(other) - shared);
    };
    if (std::none_of(kept.begin(), kept.end(), covers)) kept.push_back(i);
  }
  return kept;
}

template <class Label>
void labels(nb::ndarray<const float, nb::ndim<3>, nb::device::cpu> maps, std::array<double, 2> across,
            std::array<double, 2> down, Packed<Label, nb::ndim<2>> out) {
  require(maps.size() > 0 && (maps.stride(2) == 1 || maps.shape(2) == 1));
  require(maps.shape(0) <= size_t{1} << 8 * sizeof(Label));
  for (const auto& [step, first] : {across, down}) require(step >= 0 && std::isfinite(step + first));
  nb::gil_scoped_release release;
  const Maps view{maps.data(), int(maps.shape(0)), int(maps.shape(1)), int(maps.shape(2)), maps.stride(0), maps.stride(1)};
  best_classes(view, {across[0], across[1], int(out.shape(1))}, {down[0], down[1], int(out.shape(0))}, out.data());
}

}  // namespace

NB_MODULE(_tensors, module) {
  module.def("planes", planes, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().noconvert());
  module.def("all_finite", all_finite);
  module.def("suppress", suppress);
  module.def("best_classes", labels<uint8_t>, nb::arg(), nb::arg(), nb::arg(), nb::arg().noconvert());
  module.def("best_classes", labels<uint16_t>, nb::arg(), nb::arg(), nb::arg(), nb::arg().noconvert());
}
