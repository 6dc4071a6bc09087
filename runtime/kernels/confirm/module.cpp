// kerbsight_runtime._confirm. The checks here protect memory.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <climits>

#include "confirm.h"

namespace nb = nanobind;
using namespace kerbsight::confirm;

namespace {

template <class T>
using Map = nb::ndarray<T, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

void confirm_pair(Map<const uint8_t> left, Map<const uint8_t> right, Map<const float> disparity, bool with_surfaces,
                  Map<uint8_t> confirmed, Map<uint8_t> correlation) {
  const auto fits = [&](const auto& map) { return map.shape(0) == left.shape(0) && map.shape(1) == left.shape(1); };
  const bool alike = fits(right) && fits(disparity) && fits(confirmed) && fits(correlation);
  if (!alike || left.size() == 0 || left.size() > INT_MAX / 2) throw nb::value_error("the arrays do not fit together");
  nb::gil_scoped_release release;
  const Pair pair{{int(left.shape(1)), int(left.shape(0))}, left.data(), right.data(), disparity.data()};
  confirm(pair, with_surfaces, confirmed.data(), correlation.data());
}

}  // namespace

NB_MODULE(_confirm, module) {
  module.def("confirm", confirm_pair, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().noconvert(),
             nb::arg().noconvert());
}
