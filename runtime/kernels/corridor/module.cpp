// kerbsight_runtime._corridor. No call takes long enough to be worth giving up the GIL.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>

#include <algorithm>
#include <cmath>

#include "edges.h"

namespace nb = nanobind;
using namespace kerbsight::corridor;

namespace {

template <class T, int... Sizes>
using Array = nb::ndarray<T, nb::shape<Sizes...>, nb::c_contig, nb::device::cpu>;
using Place = std::array<float, 3>;  // a raster's corner and cell, or a motion's forward, left and yaw
using Mask = std::optional<std::tuple<Array<const uint8_t, -1, -1>, Place, Place>>;
using RayTable = Array<const float, 4, kRays>;

template <class Raster>
Layout layout_of(const Raster& raster, const Place& place) {
  if (!(place[2] >= 1e-3f && std::isfinite(place[0] + place[1] + place[2]))) throw nb::value_error("not a layout");
  return {place[0], place[1], place[2], int(raster.shape(0)), int(raster.shape(1))};
}

Rays rays_of(const RayTable& rays) { return {&rays(0, 0), &rays(1, 0), &rays(2, 0), &rays(3, 0)}; }

// `looked` has the grid's rows, and the lane's columns.
Lane lane_of(const Layout& layout, const Array<bool, -1, -1>& looked) {
  const int count = int(looked.shape(1)), first = layout.col_of(layout.cell / 2) - count / 2;
  if (int(looked.shape(0)) != layout.rows || first < 0 || first + count > layout.cols) {
    throw nb::value_error("the lane does not fit the grid");
  }
  return {first, count, looked.data()};
}

std::optional<Overlay> overlay_of(const Mask& mask) {
  if (!mask) return {};
  const auto& [labels, place, motion] = *mask;
  return Overlay{labels.data(), layout_of(labels, place), motion[0], motion[1], std::cos(motion[2]), std::sin(motion[2])};
}

void paint_cells(Array<uint8_t, -1, -1> cells, Array<bool, -1, -1> looked, Place place, Array<const uint16_t, -1, 4> spans,
                 RayTable rays, Mask mask) {
  if (spans.shape(0) != cells.size()) throw nb::value_error("each cell needs a span");
  const Layout layout = layout_of(cells, place);
  const auto overlay = overlay_of(mask);
  paint(layout, reinterpret_cast<const Span*>(spans.data()), rays_of(rays), overlay ? &*overlay : nullptr, cells.data(),
        lane_of(layout, looked));
}

float free_ahead(Array<const uint8_t, -1, -1> cells, Array<bool, -1, -1> looked, Place place, uint8_t drivable) {
  const Layout layout = layout_of(cells, place);
  return free_length(layout, cells.data(), lane_of(layout, looked), drivable);
}

size_t find_ends(RayTable rays, Mask mask, float reach, float cell, Array<float, kRays, 3> out) {
  if (!(reach > 0 && reach <= 1e4f)) throw nb::value_error("the reach is out of range");
  const auto overlay = overlay_of(mask);
  const std::vector<End> found = ends(rays_of(rays), overlay ? &*overlay : nullptr, reach, cell);
  std::copy(found.begin(), found.end(), reinterpret_cast<End*>(out.data()));
  return found.size();
}

auto fit(Array<const float, -1, 3> ends, Array<uint8_t, -1, -1> cells, Place place, float sure) {
  if (!(sure > 0)) throw nb::value_error("the sure range must be positive");
  const Layout layout = layout_of(cells, place);
  const End* first = reinterpret_cast<const End*>(ends.data());
  const Edges edges = fit_edges({first, first + ends.shape(0)}, layout.cell, sure);
  if (std::isfinite(sure)) fence(layout, edges, sure, cells.data());
  return std::make_tuple(edges.direction, edges.splay, edges.bend, edges.distance, edges.from, edges.to);
}

}  // namespace

NB_MODULE(_corridor, module) {
  using namespace nb::literals;
  module.def("paint", paint_cells, "cells"_a.noconvert(), "looked"_a.noconvert(), "place"_a, "spans"_a, "rays"_a,
             "mask"_a.none());
  module.def("free_length", free_ahead);
  module.def("ends", find_ends, "rays"_a, "mask"_a.none(), "reach"_a, "cell"_a, "out"_a.noconvert());
  module.def("fit", fit, "ends"_a, "cells"_a.noconvert(), "place"_a, "sure"_a);
}
