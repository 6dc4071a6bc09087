#include "paint.h"

#include <algorithm>
#include <cmath>

namespace kerbsight::ways {
namespace {

constexpr float kRayRad = 6.2831853f / kRays;
constexpr int kSpeck = 3;      // steps through the overlay; anything shorter does not end a ray
constexpr float kEntry = 1.5f;  // cells; a hazard this close to where the view begins may begin before it

struct Run {
  float from = NAN, to = NAN;
  bool blocked = false;
};

// The first stretch of the ray that the mask shows, for as long as it is walkable.
Run follow(const Overlay& overlay, float cos, float sin, float reach) {
  const float step = overlay.layout.cell, row = overlay.row(0, 0), col = overlay.col(0, 0);
  const float down = overlay.row(cos * step, sin * step) - row, across = overlay.col(cos * step, sin * step) - col;
  const int steps = int(reach / step);
  int at = 0, other = 0;
  for (bool entered = false; at < steps && !overlay.at(row + at * down, col + at * across); ++at) {
    const bool inside = overlay.holds(row + at * down, col + at * across);
    if (entered && !inside) return {};
    entered = inside;
  }
  const int first = at;
  for (; at < steps && other < kSpeck; ++at) {
    const uint8_t label = overlay.at(row + at * down, col + at * across);
    if (label == kUnseen) break;
    other = label == kOther ? other + 1 : 0;
  }
  return {first * step, (at - other - 0.5f) * step, other == kSpeck};
}

}  // namespace

void paint(const Layout& layout, const Span* spans, const Rays& rays, const Overlay* overlay, uint8_t* cells,
           bool* looked) {
  // The four quarters of a cell lie at plus and minus these two steps from its centre.
  float rows[2] = {}, cols[2] = {};
  for (int corner = 0; overlay && corner < 2; ++corner) {
    const float x = layout.cell / 4, y = corner ? x : -x;
    rows[corner] = overlay->row(x, y) - overlay->row(0, 0), cols[corner] = overlay->col(x, y) - overlay->col(0, 0);
  }
  for (int i = 0, at = 0; i < layout.rows; ++i) {
    for (int j = 0; j < layout.cols; ++j, ++at) {
      const Span& span = spans[at];
      bool in_view = true, free = true;
      for (int n = 0; in_view && n < int(span.count); ++n) {
        const unsigned ray = unsigned(int(span.first) + n) % kRays;
        in_view = rays.nearest[ray] <= span.near;
        free &= rays.clear[ray] >= span.far;
      }
      if (!in_view) continue;
      uint8_t cell = free ? kFree : kUnknown;
      if (free && overlay) {
        const float x = layout.x + (i + 0.5f) * layout.cell, y = layout.y + (j + 0.5f) * layout.cell;
        const float row = overlay->row(x, y), col = overlay->col(x, y);
        unsigned labels = 0;
        for (int corner = 0; corner < 2; ++corner) {
          labels |= 1u << (overlay->at(row + rows[corner], col + cols[corner]) & 3);
          labels |= 1u << (overlay->at(row - rows[corner], col - cols[corner]) & 3);
        }
        cell = labels == 1u << kWay ? kWalkable : labels & 1u << kOther ? kOffLimits : kFree;
      }
      cells[at] = std::max(cells[at], cell);
      looked[at] |= !(overlay && cell == kFree);
    }
  }
}

void stamp(const Layout& layout, float x, float y, uint8_t cell, uint8_t* cells) {
  for (float turn : {-0.4f * kRayRad, -0.13f * kRayRad, 0.f, 0.13f * kRayRad, 0.4f * kRayRad}) {
    const float row = (x - turn * y - layout.x) / layout.cell, col = (y + turn * x - layout.y) / layout.cell;
    if (!(row >= 0 && col >= 0 && row < layout.rows && col < layout.cols)) continue;
    uint8_t& under = cells[int(row) * layout.cols + int(col)];
    under = std::max(under, cell);
  }
}

std::vector<End> ends(const Rays& rays, const Overlay* overlay, float reach, float cell) {
  std::vector<End> found;
  for (int ray = 0; ray < kRays; ++ray) {
    const float bearing = (ray - kRays / 2 - 2) * kRayRad, cos = std::cos(bearing), sin = std::sin(bearing);
    Run run = overlay ? follow(*overlay, cos, sin, reach) : Run{rays.nearest[ray], std::min(rays.clear[ray], reach)};
    // A hazard ends the ray, whatever the mask says. Without a mask, the way to it must have been measured.
    if (rays.range[ray] <= (overlay ? run.to : std::min(1.25f * run.to, reach))) {
      run.to = rays.range[ray], run.blocked = true;
    }
    if (run.to > run.from + kEntry * cell) found.push_back({cos * run.to, sin * run.to, float(run.blocked)});
  }
  return found;
}

}  // namespace kerbsight::ways
