// kerbsight_runtime._terrain
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>

#include <cmath>

#include "walk.h"

namespace nb = nanobind;
using namespace kerbsight::terrain;

namespace {

template <class T, class Shape>
using Array = nb::ndarray<T, Shape, nb::c_contig, nb::device::cpu>;

// Far enough past the reach to see the foot of a flight of stairs.
constexpr float kBeyondReach = 2.5f;

void survey(Array<const float, nb::ndim<2>> disparity, Array<const bool, nb::ndim<2>> valid,
            std::array<float, 9> to_body, std::array<float, 3> position, float focal, float baseline, float doffs,
            float step, float slope, float height, float reach, bool flying,
            Array<const float, nb::shape<kRays>> nearest,
            Array<float, nb::shape<kRays, sizeof(Finding) / sizeof(float)>> findings) {
  float sum = focal + baseline + doffs + step + slope + height + reach;
  for (float value : to_body) sum += value;
  for (float value : position) sum += value;
  if (disparity.shape(0) != valid.shape(0) || disparity.shape(1) != valid.shape(1) || !std::isfinite(sum) ||
      !(focal > 0 && baseline > 0 && slope > 0 && reach > 0 && reach <= 1e4f)) {
    throw nb::value_error("the maps differ in size, or a number is out of range");
  }
  nb::gil_scoped_release unlocked;
  thread_local Grid grid;  // keeps its memory from frame to frame
  const Camera camera{to_body, position, focal, baseline, doffs};
  grid.fill(camera, disparity.data(), valid.data(), int(valid.shape(1)), int(valid.shape(0)), kBeyondReach * reach,
            height, slope);
  walk(grid, camera, {step, slope, height, reach, flying}, nearest.data(), reinterpret_cast<Finding*>(findings.data()));
}

}  // namespace

NB_MODULE(_terrain, module) { module.def("survey", survey); }
