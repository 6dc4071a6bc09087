#include "paint.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace kerbsight::corridor {
namespace {

constexpr float kRayRad = 6.2831853f / kRays;
constexpr int kSpeck = 3;       // steps through the overlay; anything shorter does not end a ray
constexpr float kEntry = 1.5f;  // cells; a hazard this close to where the view begins may begin before it
constexpr float kSame = 1.12f;  // times the range at which the mask ends: a rise this near is what ends it
constexpr float kUnmeasured = 1.25f;  // times the free way: without a mask, a hazard farther off is no edge
constexpr int kLeap = 8;        // steps at a time, while the mask shows nothing yet

struct Direction {
  float cos, sin;
};

const std::array<Direction, kRays> kDirections = [] {
  std::array<Direction, kRays> all;
  for (int ray = 0; ray < kRays; ++ray) {
    all[ray] = {std::cos((ray - kRays / 2 - 2) * kRayRad), std::sin((ray - kRays / 2 - 2) * kRayRad)};
  }
  return all;
}();

struct Run {
  float from = NAN, to = NAN;
  bool blocked = false;
};

// The first stretch of the ray that the mask shows, for as long as it is walkable.
Run follow(const Overlay& overlay, float cos, float sin, float reach) {
  const float step = overlay.layout.cell, row = overlay.row(0, 0), col = overlay.col(0, 0);
  const float down = overlay.cos * cos - overlay.sin * sin, across = overlay.sin * cos + overlay.cos * sin;
  const auto label = [&](int at) { return overlay.at(row + at * down, col + at * across); };
  const int steps = int(reach / step);
  int at = 0, other = 0;
  while (at < steps && label(at) == kUnseen) at += kLeap;
  if (at >= steps) return {};
  while (at > 0 && label(at - 1) != kUnseen) --at;
  const int first = at;
  while (at < steps && other < kSpeck && label(at) != kUnseen) {
    other = label(at) == kOther ? other + 1 : 0;
    at += !other && at + kSpeck < steps && label(at + kSpeck) == kWay ? kSpeck : 1;
  }
  return {first * step, (at - other - 0.5f) * step, other == kSpeck};
}

// A free cell is walkable if all four of its quarters are.
uint8_t colour(const Overlay& overlay, float row, float col, float down, float across) {
  const auto bit = [&](float by_row, float by_col) { return 1u << (overlay.at(row + by_row, col + by_col) & 3); };
  const unsigned labels = bit(down, across) | bit(-down, -across) | bit(across, -down) | bit(-across, down);
  return labels == 1u << kWay ? kWalkable : labels & 1u << kOther ? kOffLimits : kFree;
}

int millimetres(float metres, int otherwise) { return metres >= 0 ? int(std::min(1000 * metres, 1e6f)) : otherwise; }

}  // namespace

void paint(const Layout& layout, const Span* spans, const Rays& rays, const Overlay* overlay, uint8_t* cells, Lane lane) {
  int nearest[2 * kRays], clear[2 * kRays];  // twice round, so that a span need not wrap
  float left = 0, right = 0;                 // no free ground lies farther to either side
  for (int ray = 0; ray < kRays; ++ray) {
    nearest[ray] = nearest[ray + kRays] = millimetres(rays.nearest[ray], INT32_MAX);
    clear[ray] = clear[ray + kRays] = millimetres(rays.clear[ray], 0);
    const float side = 1e-3f * clear[ray] * kDirections[ray].sin;
    left = std::max(left, side), right = std::min(right, side);
  }
  const int from = std::min(layout.col_of(right), lane.first);
  const int to = std::max(std::min(layout.col_of(left) + 1, layout.cols), lane.first + lane.count);
  const Overlay mask = overlay ? *overlay : Overlay{nullptr, layout, 0, 0, 1, 0};
  const float down = -mask.sin * layout.cell / mask.layout.cell, across = mask.cos * layout.cell / mask.layout.cell;

  for (int i = 0; i < layout.rows; ++i) {
    const float x = layout.x + (i + 0.5f) * layout.cell, y = layout.y + layout.cell / 2;
    const float row = mask.row(x, y), col = mask.col(x, y);
    for (int j = from, at = i * layout.cols + from; j < to; ++j, ++at) {
      const Span span = spans[at];
      const int first = std::min<int>(span.first, kRays), last = first + std::min<int>(span.count, kRays);
      const bool in_lane = unsigned(j - lane.first) < unsigned(lane.count);
      if (clear[first] < span.far && !in_lane) continue;
      bool in_view = true, free = true;
      for (int ray = first; ray < last; ++ray) in_view &= nearest[ray] <= span.near, free &= clear[ray] >= span.far;
      if (!in_view) continue;
      uint8_t cell = free ? kFree : kUnknown;
      if (free && overlay) cell = colour(mask, row + j * down, col + j * across, (across + down) / 4, (across - down) / 4);
      cells[at] = std::max(cells[at], cell);
      // An earlier frame's mask may begin farther out than the ground does.
      if (in_lane) lane.looked[i * lane.count + j - lane.first] |= !(overlay && cell == kFree);
    }
  }
  for (int ray = 0; ray < kRays; ++ray) {
    const float range = rays.range[ray];
    if (range >= 0) stamp(layout, range * kDirections[ray].cos, range * kDirections[ray].sin, rays.kerb[ray], cells);
  }
}

void stamp(const Layout& layout, float x, float y, float kerb, uint8_t* cells) {
  const uint8_t cell = kerb > 0 ? kKerb : kerb < 0 ? kDrop : kObstacle;
  for (float turn : {-0.4f * kRayRad, -0.2f * kRayRad, 0.f, 0.2f * kRayRad, 0.4f * kRayRad}) {
    const float row = (x - turn * y - layout.x) / layout.cell, col = (y + turn * x - layout.y) / layout.cell;
    if (!(row >= 0 && col >= 0 && row < layout.rows && col < layout.cols)) continue;
    uint8_t& under = cells[int(row) * layout.cols + int(col)];
    under = std::max(under, cell);
  }
}

float free_length(const Layout& layout, const uint8_t* cells, Lane lane, uint8_t drivable) {
  const int start = layout.row_of(layout.cell / 2);
  int end = layout.rows, first_drivable = layout.rows;
  for (int j = 0; j < lane.count; ++j) {
    bool begun = false;
    for (int i = start; i < layout.rows && (i < end || !begun); ++i) {
      const uint8_t cell = cells[i * layout.cols + lane.first + j];
      begun |= lane.looked[i * lane.count + j];
      if (cell == drivable) {
        first_drivable = std::min(first_drivable, i);
      } else if (begun || cell >= kOffLimits) {
        end = std::min(end, i);
      }
    }
    if (!begun) return 0;
  }
  return first_drivable < end ? (end - start) * layout.cell : 0;
}

std::vector<End> ends(const Rays& rays, const Overlay* overlay, float reach, float cell) {
  std::vector<End> found;
  for (int ray = 0; ray < kRays; ++ray) {
    const auto [cos, sin] = kDirections[ray];
    Run run = overlay ? follow(*overlay, cos, sin, reach) : Run{rays.nearest[ray], std::min(rays.clear[ray], reach)};
    // A hazard ends the ray, whatever the mask says. Where both find one thing that rises, stereo places it better.
    const bool same = run.blocked && !(rays.kerb[ray] < 0);
    if (rays.range[ray] <= std::min(run.to * (!overlay ? kUnmeasured : same ? kSame : 1), reach)) {
      run.to = rays.range[ray], run.blocked = true;
    }
    // Beside the view and at its rim, the map has hazards but no free way to them.
    if (!overlay && !(run.to > run.from + kEntry * cell) && rays.range[ray] <= reach) run = {0, rays.range[ray], true};
    if (run.to > run.from + kEntry * cell) found.push_back({cos * run.to, sin * run.to, float(run.blocked)});
  }
  return found;
}

}  // namespace kerbsight::corridor
