#include "ground_memory.h"

namespace kerbsight::terrain {
namespace {

constexpr int kSide = 256;  // cells; a power of two
constexpr int kReachCells = 80;
constexpr float kFinest = 0.05f;

int index(int x, int y) { return (x & (kSide - 1)) * kSide + (y & (kSide - 1)); }

// For one row of cells, from the offset of its first: each one's place among the columns, and its range.
VECTORISED void locate(Vector first, Vector pace, float spacing, float middle, int count, float* __restrict places,
                         float* __restrict ranges) {
  for (int i = 0; i < count; ++i) {
    const float x = first.x + i * pace.x, y = first.y + i * pace.y;
    places[i] = (angle_of(y, x) / spacing + middle) * (1.f / Panorama::kFine), ranges[i] = std::sqrt(x * x + y * y);
  }
}

}  // namespace

GroundMemory::GroundMemory(float reach) : cell(std::max(reach / kReachCells, kFinest)), cells_(kSide * kSide) {}

GroundMemory::Cell GroundMemory::at(const Pose& pose, Vector point) const {
  const Vector place = pose.outer(point);
  const int x = floored(place.x / cell), y = floored(place.y / cell);
  const Cell& found = cells_[index(x, y)];
  return found.x == x && found.y == y ? found : Cell{};
}

GroundMemory::Cell& GroundMemory::claim(int x, int y) {
  Cell& found = cells_[index(x, y)];
  if (found.x != x || found.y != y) found = {x, y};
  return found;
}

void GroundMemory::add(const Scan& scan, const Pose& pose, double now) {
  const Vector camera = pose.outer(scan.camera.position);
  Vector low = camera, high = camera;
  for (int column = 0; column < scan.panorama.columns; ++column) {
    const Column& each = scan.columns[column];
    if (each.entry == kFar) continue;
    const float range = std::min({each.air, std::max(each.end, each.headroom + 2 * cell), scan.camera.reach});
    const Vector end = camera + pose.turned(scan.panorama.direction(Panorama::kFine * (column + 0.5f))) * range;
    low = {std::min(low.x, end.x), std::min(low.y, end.y), 0}, high = {std::max(high.x, end.x), std::max(high.y, end.y), 0};
  }
  const Panorama& view = scan.panorama;
  const auto seen = [&](Vector offset) { return view.facing.turned_back(pose.turned_back(offset)); };
  const int bottom = floored(low.y / cell), count = std::min(floored(high.y / cell) - bottom + 1, kSide);
  std::array<float, kSide> places, ranges;
  for (int x = floored(low.x / cell), last = floored(high.x / cell); x <= last; ++x) {
    const Vector first = seen({(x + 0.5f) * cell - camera.x, (bottom + 0.5f) * cell - camera.y, 0});
    locate(first, seen({0, cell, 0}), view.spacing, view.middle, count, places.data(), ranges.data());
    for (int i = 0; i < count; ++i) {
      if (!(places[i] >= 0 && places[i] < view.columns && ranges[i] <= scan.camera.reach)) continue;
      const int column = int(places[i]), y = bottom + i;
      const float range = ranges[i];
      if (scan.columns[column].entry == kFar) continue;
      Cell& place = claim(x, y);
      // Its far side decides, so that it never reaches past what was measured.
      if (scan.footing(column, range + cell / 2) == kFree) place.measured = now;
      place.headroom |= range >= scan.columns[column].headroom && range <= scan.columns[column].air;
    }
  }
}

void GroundMemory::drive(const Vehicle& vehicle, const Pose& pose, double now) {
  const int rows = int(2 * vehicle.length / cell) + 1, cols = int(2 * vehicle.width / cell) + 1;
  for (int i = 0; i <= std::min(rows, kSide); ++i) {
    for (int j = 0; j <= std::min(cols, kSide); ++j) {
      const Vector place = pose.outer({vehicle.length * (float(i) / rows - 0.5f), vehicle.width * (float(j) / cols - 0.5f), 0});
      claim(floored(place.x / cell), floored(place.y / cell)).driven = now;
    }
  }
}

void GroundMemory::forget() { std::fill(cells_.begin(), cells_.end(), Cell{}); }

}  // namespace kerbsight::terrain
