#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstring>

#include "render.h"

namespace nb = nanobind;
using namespace render;

namespace {

template <class T, nb::ssize_t... Shape>
using Array = nb::ndarray<T, nb::shape<Shape...>, nb::c_contig, nb::device::cpu>;

// The origin, the three optical axes, and (focal length, centre x, centre y).
using CameraRows = Array<const double, 5, 3>;

Camera to_camera(const CameraRows& rows, size_t height, size_t width) {
  if (height == 0 || width == 0) throw nb::value_error("the picture is empty");
  const auto row = [&](int i) { return Vec{rows(i, 0), rows(i, 1), rows(i, 2)}; };
  return {row(0), row(1), row(2), row(3), rows(4, 0), rows(4, 1), rows(4, 2), int(width), int(height)};
}

void init_world(World* world, Array<const float, sizeof(Sky) / sizeof(float)> sky, uint32_t seed) {
  new (world) World{{}, {}, seed};
  std::memcpy(&world->sky, sky.data(), sizeof(Sky));
}

void add_solid(World& world, Array<const double, -1, 4> planes,
               Array<const float, sizeof(Material) / sizeof(float)> material) {
  if (planes.shape(0) < 5) throw nb::value_error("a solid needs three sides, a top and a bottom");
  Solid& solid = world.solids.emplace_back();
  solid.planes.resize(planes.shape(0));
  std::memcpy(solid.planes.data(), planes.data(), planes.nbytes());
  std::memcpy(&solid.material, material.data(), sizeof(Material));
}

void photograph_into(const World& world, CameraRows rows, float gain, float noise, uint32_t seed,
                     Array<uint8_t, -1, -1, 3> bgr) {
  const Camera camera = to_camera(rows, bgr.shape(0), bgr.shape(1));
  nb::gil_scoped_release release;
  photograph(world, camera, gain, noise, seed, bgr.data());
}

void measure_into(const World& world, CameraRows left_rows, CameraRows right_rows, Array<float, -1, -1> nearness,
                  Array<int32_t, -1, -1> ids, Array<bool, -1, -1> on_top, Array<bool, -1, -1> visible) {
  const size_t height = nearness.shape(0), width = nearness.shape(1);
  for (size_t size : {ids.size(), on_top.size(), visible.size()})
    if (size != nearness.size()) throw nb::value_error("the maps differ in size");
  const Camera left = to_camera(left_rows, height, width), right = to_camera(right_rows, height, width);
  nb::gil_scoped_release release;
  measure(world, left, right, nearness.data(), ids.data(), on_top.data(), visible.data());
}

}  // namespace

NB_MODULE(_render, module) {
  using nb::arg;
  nb::class_<World>(module, "World")
      .def("__init__", init_world)
      .def("add", add_solid)
      .def("photograph", photograph_into, arg(), arg(), arg(), arg(), arg().noconvert())
      .def("measure", measure_into, arg(), arg(), arg().noconvert(), arg().noconvert(), arg().noconvert(),
           arg().noconvert());
}
