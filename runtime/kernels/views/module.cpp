// kerbsight_runtime._views. The checks here protect memory.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cmath>

#include "../common/meanwhile.h"
#include "../common/phases.h"
#include "views.h"

namespace nb = nanobind;
using namespace kerbsight::views;

namespace {

using Image = nb::ndarray<const uint8_t, nb::ndim<3>, nb::device::cpu>;
using Pairs = nb::ndarray<const int32_t, nb::shape<-1, 2>, nb::c_contig, nb::device::cpu>;
template <class T>
using Out = nb::ndarray<T, nb::c_contig, nb::device::cpu>;

void require(bool sound) {
  if (!sound) throw nb::value_error("the arrays do not fit together");
}

View view_of(const Image& a) {
  const size_t channels = a.shape(2);
  require(a.size() && a.shape(0) <= 32768 && a.shape(1) <= 32768 && (channels == 1 || channels == 3));
  require((a.shape(1) == 1 || size_t(a.stride(1)) == channels) && (channels == 1 || a.stride(2) == 1));
  return {a.data(), a.stride(0), int(a.shape(1)), int(a.shape(0)), int(channels)};
}

using RemapJob = std::tuple<Image, Out<const int16_t>, Out<const uint16_t>, Out<uint8_t>>;  // view, maps, result

void remap_all(const std::vector<RemapJob>& jobs, int threads) {
  constexpr size_t kPart = 16384;  // pixels
  std::vector<std::function<void()>> parts;
  for (const auto& [image, whole, fractions, out] : jobs) {
    const View view = view_of(image);
    const size_t count = fractions.size();
    require(whole.size() == 2 * count && out.size() == count * view.channels && threads >= 1);
    require(std::abs(view.stride) * view.height < INT32_MAX && uintptr_t(whole.data()) % sizeof(int32_t) == 0);
    for (size_t at = 0; at < count; at += kPart) {
      parts.push_back([=, places = reinterpret_cast<const int32_t*>(whole.data()), shares = fractions.data(), to = out.data()] {
        remap(view, places + at, shares + at, std::min(kPart, count - at), to + at * view.channels);
      });
    }
  }
  nb::gil_scoped_release unlocked;
  const int count = int(parts.size());
  kerbsight::run({{count, [&](int part, int) { parts[part](); }}}, std::min(threads, count / 8 + 1));
}

// `product` is that of disparity and metres at the top left, and its growth with each column and each row.
template <class Depth>
int disparity(Out<const Depth> depth, std::array<float, 3> product, float doffs, float highest, Out<float> pixels,
              Out<bool> valid, Out<uint8_t> confidence, nb::handle meanwhile) {
  require(depth.ndim() == 2 && depth.size() && depth.size() < INT32_MAX);
  require(pixels.size() == depth.size() && valid.size() == depth.size() && confidence.size() == depth.size());
  constexpr int kRows = 16;  // in each part
  const int height = depth.shape(0), width = depth.shape(1);
  std::atomic<int> found{0};
  const auto convert = [&](int part, int) {
    for (int y = part * kRows, at = y * width; y < std::min((part + 1) * kRows, height); ++y, at += width) {
      found += to_disparity(depth.data() + at, width, {product[0] + y * product[2], product[1], doffs, highest},
                            pixels.data() + at, reinterpret_cast<uint8_t*>(valid.data()) + at, confidence.data() + at);
    }
  };
  kerbsight::without_gil(meanwhile, [&](const auto& call) { kerbsight::run({{(height + kRows - 1) / kRows, convert}}, 2, call); });
  return found;
}

template <class Depth>
void define_disparity(nb::module_& module) {
  using nb::arg;
  module.def("disparity", &disparity<Depth>, arg().noconvert(), arg(), arg(), arg(), arg().noconvert(), arg().noconvert(),
             arg().noconvert(), arg().none());
}

void bands(Image image, Pairs rows, Out<float> out) {
  const View view = view_of(image);
  require(out.ndim() == 2 && out.shape(0) == rows.shape(0) && out.size());
  for (size_t i = 0; i < rows.size(); ++i) require(rows.data()[i] >= 0 && rows.data()[i] < view.height);
  for (size_t i = 0; i < rows.shape(0); ++i) {
    band(view, rows(i, 0), rows(i, 1), out.shape(1), out.data() + i * out.shape(1));
  }
}

void strips(Image image, int rows, Out<float> out) {
  const View view = view_of(image);
  require(out.ndim() == 2 && out.size() && out.shape(0) <= 32768 && out.shape(1) <= size_t(view.width));
  require(rows >= 1 && rows <= 256 && rows <= view.height);
  const int count = out.shape(0), bins = out.shape(1);
  for (int i = 0; i < count; ++i) {
    strip(view, (i + 0.5) * (view.height - rows) / count, rows, bins, out.data() + size_t(i) * bins);
  }
}

void shear_into(Image image, double offset, double across, double down, Out<uint8_t> out) {
  const View view = view_of(image);
  require(out.size() == image.size() && std::isfinite(offset + down) && std::abs(across) <= 1);
  nb::gil_scoped_release unlocked;
  shear(view, offset, across, down, out.data());
}

void slips(Image left, Image right, Pairs cells, int rows, int leftward, int rightward, Out<float> out) {
  const View one = view_of(left), other = view_of(right);
  require(one.width == other.width && one.height == other.height && out.size() == 4 * cells.shape(0));
  require(rows >= 0 && rows <= 1024 && leftward >= 0 && leftward <= 32768 && rightward >= 0 && rightward <= 32768);
  for (size_t i = 0; i < cells.size(); ++i) require(cells.data()[i] >= 0 && cells.data()[i] <= 32768);
  for (size_t i = 0; i < cells.shape(0); ++i) {
    const Slip found = slip(one, other, cells(i, 0), cells(i, 1), {rows, leftward, rightward});
    float* row = out.data() + 4 * i;
    row[0] = found.x, row[1] = found.y, row[2] = found.rows, row[3] = found.disparity;
  }
}

}  // namespace

NB_MODULE(_views, module) {
  using nb::arg;
  module.def("remap", &remap_all, arg().noconvert(), arg());
  define_disparity<uint16_t>(module), define_disparity<float>(module);
  module.def("bands", &bands, arg(), arg(), arg().noconvert());
  module.def("strips", &strips, arg(), arg(), arg().noconvert());
  module.def("shear", &shear_into, arg(), arg(), arg(), arg(), arg().noconvert());
  module.def("slips", &slips, arg(), arg(), arg(), arg(), arg(), arg(), arg().noconvert());
}
