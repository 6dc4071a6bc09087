// kerbsight_runtime._terrain
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <future>

#include "../common/meanwhile.h"
#include "../common/phases.h"
#include "local_map.h"
#include "plane.h"
#include "thresholds.h"

namespace nb = nanobind;
using namespace nb::literals;
using namespace kerbsight::terrain;

namespace {

template <class T, int... Sizes>
using Array = nb::ndarray<T, nb::shape<Sizes...>, nb::c_contig, nb::device::cpu>;
template <class T>
using Map = Array<const T, -1, -1>;
using Image = Array<const uint8_t, -1, -1, -1>;
constexpr int kHazardFields = sizeof(Hazard) / sizeof(float);

template <size_t Count>
void check_finite(const std::array<float, Count>& values) {
  for (float value : values) {
    if (!(std::fabs(value) < kFar)) throw nb::value_error("a number is out of range");
  }
}

// As mapping/obstacles.py packs them.
Vehicle vehicle_of(const std::array<float, 7>& v) {
  check_finite(v);
  if (!(v[0] > 0 && v[1] > 0 && v[5] > 0)) throw nb::value_error("not a vehicle");
  return {v[0], v[1], v[2], v[3], v[4], v[5], v[6] != 0};
}

Camera camera_of(int width, int height, const std::array<float, 8>& lens, const std::array<float, 12>& p) {
  check_finite(lens), check_finite(p);
  if (!(lens[0] > 0 && lens[3] > 0 && lens[5] + lens[4] > 0 && lens[7] > 0)) throw nb::value_error("not a camera");
  return {width, height, lens[0], lens[1], lens[2], lens[3], lens[4], lens[5], {p[0], p[3], p[6]}, {p[1], p[4], p[7]},
          {p[2], p[5], p[8]}, {p[9], p[10], p[11]}, lens[6], lens[7]};
}

std::shared_ptr<Scan> scan(Map<float> disparity, Map<bool> valid, std::optional<Map<uint8_t>> noise,
                           std::optional<Map<bool>> mask, Image left, std::optional<Image> right,
                           std::array<float, 8> lens, std::array<float, 12> pose, std::array<float, 7> vehicle,
                           nb::handle meanwhile) {
  const size_t height = disparity.shape(0), width = disparity.shape(1);
  const auto fits = [&](const auto& map) { return map.shape(0) == height && map.shape(1) == width; };
  const bool alike = fits(valid) && fits(left) && (!noise || fits(*noise)) && (!mask || fits(*mask)) &&
                     (!right || (fits(*right) && right->shape(2) == left.shape(2)));
  if (!alike || !disparity.size() || std::max(width, height) > INT16_MAX || (left.shape(2) != 1 && left.shape(2) != 3)) {
    throw nb::value_error("the maps differ in size");
  }
  const Camera camera = camera_of(int(width), int(height), lens, pose);
  const Vehicle body = vehicle_of(vehicle);
  if (!body.flying && !(camera.position.z > 0)) throw nb::value_error("the camera is under the ground");
  const Pictures pictures{disparity.data(), valid.data(), noise ? noise->data() : nullptr, mask ? mask->data() : nullptr,
                          left.data(), right ? right->data() : nullptr, int(left.shape(2))};
  std::packaged_task<Strips()> measure([&] { return Strips(camera, pictures); });
  std::packaged_task<std::shared_ptr<Scan>()> rest([&, strips = measure.get_future()]() mutable {
    Panorama panorama(camera, body, pictures);
    return std::make_shared<Scan>(camera, body, pictures, std::move(panorama), strips.get());
  });
  kerbsight::without_gil(meanwhile, [&](const auto& call) {
    kerbsight::run({{1, [&](int, int) { rest(); }}}, 2, [&] { measure(), call(); });
  });
  return rest.get_future().get();
}

std::optional<std::array<float, 3>> plane(Map<float> disparity, Map<bool> valid, std::array<float, 5> lens,
                                          std::array<float, 3> down, float tilt, float height) {
  if (valid.shape(0) != disparity.shape(0) || valid.shape(1) != disparity.shape(1) || disparity.size() > INT32_MAX) {
    throw nb::value_error("the maps differ in size");
  }
  const Camera camera = camera_of(int(disparity.shape(1)), int(disparity.shape(0)),
                                  {lens[0], lens[1], lens[2], lens[3], lens[4], kFar / 2, 0, 1}, {1, 0, 0, 0, 1, 0, 0, 0, 1});
  const Pictures pictures{disparity.data(), valid.data(), nullptr, nullptr, nullptr, nullptr, 0};
  const auto found = find_plane(camera, pictures, {{down[0], down[1], down[2]}, tilt, height});
  return found ? std::optional(std::array{found->x, found->y, found->z}) : std::nullopt;
}

template <class Row>
auto table(const Row* rows, size_t count) {
  return nb::ndarray<nb::numpy, const float>(rows, {count, sizeof(Row) / sizeof(float)}).cast(nb::rv_policy::copy);
}

float entry_of(const Scan& scan) {
  float nearest = kFar;
  for (const Column& column : scan.columns) nearest = std::min(nearest, column.entry);
  return nearest;
}

// Whether the scan measured free ground at each of these places.
auto free_at(const Scan& scan, Array<const float, -1, 2> points) {
  std::vector<std::array<float, 1>> free;
  for (size_t i = 0; i < points.shape(0); ++i) {
    const Vector offset = Vector{points(i, 0), points(i, 1), 0} - scan.camera.position;
    free.push_back({float(std::isfinite(offset.level()) && scan.footing(scan.column_of(offset), offset.level()) == kFree)});
  }
  return table(free.data(), free.size());
}

// The rays, and then the strips ahead and behind.
auto read_map(const LocalMap& map, Array<const float, kRays> blind, float urgent) {
  std::vector<Reading> readings(kRays);
  const LocalMap::Query query{blind.data(), urgent};
  map.read_rays(query, readings.data());
  readings.push_back(map.read_strip(query, 1)), readings.push_back(map.read_strip(query, -1));
  return table(readings.data(), readings.size());
}

void set_hazards(LocalMap& map, Array<const float, -1, kHazardFields> rows) {
  std::vector<Hazard> hazards(rows.shape(0));
  if (rows.size()) std::memcpy(static_cast<void*>(hazards.data()), rows.data(), rows.nbytes());
  for (const Hazard& each : hazards) {
    check_finite(std::array{each.x, each.y, each.radius, each.bottom, each.top, each.doubt, each.slip, each.short_by / 2});
  }
  map.hazards.all = std::move(hazards);
}

}  // namespace

NB_MODULE(_terrain, module) {
  nb::set_leak_warnings(false);  // a daemon thread may hold objects at exit
  module.attr("CONFIRMED") = kConfirmed;
  module.attr("PLANE_PX") = kPlanePx;
  module.attr("MOUNT_SHARE") = kMountShare;
  nb::class_<Scan>(module, "Scan")
      .def_ro("noise_px", &Scan::noise)
      .def_prop_ro("entry_m", entry_of)
      .def("free_at", free_at);
  module.def("scan", scan, "disparity"_a, "valid"_a, "noise"_a.none(), "mask"_a.none(), "left"_a, "right"_a.none(), "lens"_a, "pose"_a, "vehicle"_a, "meanwhile"_a.none());
  module.def("plane", plane);
  nb::class_<LocalMap>(module, "LocalMap")
      .def("__init__", [](LocalMap* map, std::array<float, 7> vehicle, float reach, unsigned cameras) {
        if (!(reach > 0 && reach <= 1e4f)) throw nb::value_error("the reach is out of range");
        new (map) LocalMap(vehicle_of(vehicle), reach, int(cameras));
      })
      .def("move", [](LocalMap& map, std::array<float, 4> step, float doubt, float slip) {
        check_finite(step), check_finite(std::array{doubt, slip});
        map.move({{step[0], step[1], step[2]}, std::cos(step[3]), std::sin(step[3])}, doubt, slip);
      })
      .def("anchored", &LocalMap::anchored)
      .def("update", [](LocalMap& map, std::vector<std::optional<std::shared_ptr<Scan>>> scans, std::vector<bool> trusted, double now, float allowance) {
        if (scans.size() != map.cameras() || trusted.size() != scans.size()) throw nb::value_error("each camera needs a scan or None");
        std::vector<std::shared_ptr<Scan>> plain;
        for (const auto& each : scans) plain.push_back(each.value_or(nullptr));
        map.update(plain, trusted, now, allowance);
      })
      .def("read", read_map)
      .def_prop_rw("hazards", [](const LocalMap& map) { return table(map.hazards.all.data(), map.hazards.all.size()); }, set_hazards);
}
