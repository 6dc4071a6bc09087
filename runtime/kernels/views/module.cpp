// kerbsight_runtime._views. The checks here protect memory.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cmath>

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
  module.def("bands", &bands, arg(), arg(), arg().noconvert());
  module.def("strips", &strips, arg(), arg(), arg().noconvert());
  module.def("shear", &shear_into, arg(), arg(), arg(), arg(), arg().noconvert());
  module.def("slips", &slips, arg(), arg(), arg(), arg(), arg(), arg(), arg().noconvert());
}
