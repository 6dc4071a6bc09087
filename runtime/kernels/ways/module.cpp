// kerbsight_runtime._ways. No call takes long enough to be worth giving up the GIL.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>

#include <algorithm>
#include <cmath>

#include "edges.h"

namespace nb = nanobind;
using namespace kerbsight::ways;

namespace {

template <class T, int... Sizes>
using Array = nb::ndarray<T, nb::shape<Sizes...>, nb::c_contig, nb::device::cpu>;
using Place = std::array<float, 3>;  // a raster's corner and cell, or a motion's forward, left and yaw
using Mask = std::optional<std::tuple<Array<const uint8_t, -1, -1>, Place, Place>>;
using RayTable = Array<const float, 3, kRays>;

template <class Raster>
Layout layout_of(const Raster& raster, const Place& place) {
  return {place[0], place[1], place[2], int(raster.shape(0)), int(raster.shape(1))};
}

Rays rays_of(const RayTable& rays) { return {rays.data(), rays.data() + kRays, rays.data() + 2 * kRays}; }

std::optional<Overlay> overlay_of(const Mask& mask) {
  if (!mask) return {};
  const auto& [labels, place, motion] = *mask;
  if (!(place[2] >= 1e-3f)) throw nb::value_error("a cell is too small");
  return Overlay{labels.data(), layout_of(labels, place), motion[0], motion[1], std::cos(motion[2]), std::sin(motion[2])};
}

void paint_cells(Array<uint8_t, -1, -1> cells, Array<bool, -1, -1> looked, Place place, Array<const float, -1, 4> spans,
                 RayTable rays, Mask mask) {
  if (looked.size() != cells.size() || spans.shape(0) != cells.size()) throw nb::value_error("the maps differ in size");
  const auto overlay = overlay_of(mask);
  paint(layout_of(cells, place), reinterpret_cast<const Span*>(spans.data()), rays_of(rays),
        overlay ? &*overlay : nullptr, cells.data(), looked.data());
}

void stamp_hazards(Array<uint8_t, -1, -1> cells, Place place, Array<const double, -1, 2> points,
                   Array<const uint8_t, -1> kinds) {
  if (points.shape(0) != kinds.shape(0)) throw nb::value_error("each hazard needs a kind");
  for (size_t i = 0; i < kinds.shape(0); ++i) {
    stamp(layout_of(cells, place), float(points(i, 0)), float(points(i, 1)), kinds(i), cells.data());
  }
}

size_t find_ends(RayTable rays, Mask mask, float reach, float cell, Array<float, kRays, 3> out) {
  if (!(reach > 0 && reach <= 1e4f)) throw nb::value_error("the reach is out of range");
  const auto overlay = overlay_of(mask);
  const std::vector<End> found = ends(rays_of(rays), overlay ? &*overlay : nullptr, reach, cell);
  std::copy(found.begin(), found.end(), reinterpret_cast<End*>(out.data()));
  return found.size();
}

auto fit(Array<const float, -1, 3> ends, float cell) {
  if (!(cell >= 1e-3f && cell <= 1e3f)) throw nb::value_error("the cell is out of range");
  const End* first = reinterpret_cast<const End*>(ends.data());
  const Edges edges = fit_edges({first, first + ends.shape(0)}, cell);
  return std::make_tuple(edges.direction, edges.splay, edges.bend, edges.distance, edges.from, edges.to);
}

}  // namespace

NB_MODULE(_ways, module) {
  using namespace nb::literals;
  module.def("paint", paint_cells, "cells"_a.noconvert(), "looked"_a.noconvert(), "place"_a, "spans"_a, "rays"_a,
             "mask"_a.none());
  module.def("stamp", stamp_hazards, "cells"_a.noconvert(), "place"_a, "points"_a, "kinds"_a);
  module.def("ends", find_ends, "rays"_a, "mask"_a.none(), "reach"_a, "cell"_a, "out"_a.noconvert());
  module.def("fit", fit);
}
