#include "walk.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

namespace kerbsight::terrain {
namespace {

constexpr float kNone = NAN;
constexpr float kErrorPx = 0.4f;    // the usual error of disparity on the ground, added to every allowance
constexpr float kOutlierPx = 1.5f;  // no allowance is less than an error this large would give
constexpr float kRough = 0.004f;    // the least error in height, for each metre from the camera
constexpr float kCamber = 0.012f;   // how far the first ground in view may be off the plane, for each metre
constexpr float kGapSlope = 0.2f;   // across a gap, ground may fall at this share of the line of sight's slope
constexpr float kMinPoints = 8;     // the least evidence for a hazard, in three rays and three bins
constexpr float kMinArea = 0.0012f;  // and the least area of it, in square metres
constexpr float kGapPx = 12;        // a gap in the ground of this many rows does not break it
constexpr float kBlurPx = 8;        // rows by which the matcher may carry the ground on into something blank
constexpr float kEdgePx = 4;        // rows before the edge of a drop that the matcher does not vouch for
constexpr float kWallShare = 0.3f;  // a gap that could hide this share of the camera's height is an obstacle
constexpr float kMaxKerb = 0.35f;   // anything taller is an obstacle and no kerb

struct Cell {
  float range = 0, z = kNone;  // the mean of the points that are ground, if most are
  float sight = 0;             // the slope of the line of sight to it
  float base = 0;              // the ground's last height before this cell
  float low = 0, high = 0;     // the heights between which a point is ground
  int above = 0, below = 0;
  bool ground() const { return !std::isnan(z); }
};

// Ground that falls away almost along the line of sight cannot be told from a drop with a blurred edge.
// The blur is a few rows of pixels, so it flattens a far edge more than a near one.
float grazing(float sight) { return std::max(0.42f * sight, 0.9f * (sight - 0.11f)); }

int wrapped(int ray) { return ray < 0 ? ray + kRays : ray < kRays ? ray : ray - kRays; }

float quantile(std::vector<float>& values, float share) {
  if (values.empty()) return kNone;
  const auto at = values.begin() + int(share * values.size());
  std::nth_element(values.begin(), at, values.end());
  return *at;
}

class Walk {
 public:
  Walk(const Grid& grid, const Camera& camera, const Limits& limits, const float* nearest)
      : grid_(grid), camera_(camera), limits_(limits), nearest_(nearest), bins_(grid.bin_of(limits.reach) + 1) {
    int used = 0;
    for (int ray = 0; ray < kRays; ++ray) {
      first_cell_[ray] = grid.empty(ray) ? 0 : ++used * bins_;
      const float bearing = (ray - kRays / 2 - 2) * kRayRad;
      ahead_[ray] = camera.position[0] * std::cos(bearing) + camera.position[1] * std::sin(bearing);
    }
    cells_.resize((used + 1) * bins_);
    for (int bin = 0; bin < bins_; ++bin) {
      for (int ray = 0; ray < kRays; ++ray) {
        if (first_cell_[ray]) classify(ray, bin);
      }
    }
  }

  Finding find(int ray) {
    Finding found{kNone, kNone, kNone, kNone, 0};
    if (grid_.empty(ray)) return found;
    for (int bin = 0; bin < bins_ && std::isnan(found.range); ++bin) {
      if (confirmed(ray, bin, &Cell::above)) {
        measure_rise(ray, bin, found);
      } else if (confirmed(ray, bin, &Cell::below)) {
        measure_drop(ray, bin, found);
      }
    }
    if (!limits_.flying) measure_ground(ray, found);
    return found;
  }

 private:
  Cell& at(int ray, int bin) { return cells_[first_cell_[wrapped(ray)] + bin]; }
  float distance(int ray, float range) const { return std::max(range - ahead_[ray], 0.05f); }  // from the camera
  float height() const { return camera_.position[2]; }
  // How far one pixel of disparity moves a point on the ground up or down.
  float height_per_px(int ray, float range) const {
    return height() * distance(ray, range) / (camera_.focal * camera_.baseline);
  }

  // A rise blocks if it is both higher than a step and steeper than a slope, from any ground near it.
  void bound(int ray, int bin, Cell& cell) {
    const float range = (grid_.edge(bin) + grid_.edge(bin + 1)) / 2;
    // A slope that falls away is seen at a flatter angle, and is measured less well.
    const float unit = height_per_px(ray, range) * std::clamp(1 - 10 * (last_z_[ray] + limits_.step) / height(), 1.f, 2.5f);
    const float error = std::max(kErrorPx * unit, kRough * distance(ray, range)), step = std::max(limits_.step + error, kOutlierPx * unit);
    const auto allowance = [&](float slope, float run) { return std::max(step, slope * run + error); };
    const float window = 2.5f * step / limits_.slope, memory = std::max(window, 0.35f * distance(ray, range));

    cell.low = -INFINITY, cell.high = INFINITY;
    bool first = true;
    for (int back = last_bin_[ray] - 1; back >= 0; --back) {
      const Cell& near = at(ray, back);
      if (!first && range - grid_.edge(back + 1) > memory) break;
      if (!near.ground()) continue;
      const float run = range - near.range;
      if (!first && run > memory) break;
      if (first && run > std::max(0.08f * distance(ray, range), 3 * (grid_.edge(bin + 1) - grid_.edge(bin)))) {
        // Ground that comes back lower after a gap has dropped, unless it was falling already or goes on falling.
        const float level = level_before(ray, near.range), back = 0.25f * distance(ray, near.range);
        const float falling = std::max({(level - near.z) / back, fall_beyond(ray, bin), 0.f}) + kGapSlope * near.sight;
        cell.low = near.z - allowance(std::min(limits_.slope, falling), run);
      }
      cell.low = std::max(cell.low, near.z - allowance(std::min(limits_.slope, grazing(near.sight)), run));
      // Across a long gap the full slope would excuse a car.
      cell.high = std::min({cell.high, near.z + allowance(limits_.slope, run), near.z + 2.5f * step + 0.03f * run});
      if (first) cell.base = near.z;
      first = false;
    }
    if (first) {
      const float unseen = std::isfinite(nearest_[ray]) ? std::max(range - nearest_[ray], 0.f) : range;
      cell.low = -(cell.high = step + kCamber * distance(ray, range) + 0.02f * unseen);
    }
    // A kerb beside the path crosses a ray at so flat an angle that only the rays next to it show the step.
    for (int side : {-2, 2, -4, 4, -6, 6, -9, 9, -13, 13}) {
      const float across = std::abs(side) * kRayRad * range;
      if (across > window || bin == 0) break;
      const Cell& near = at(ray + side, bin - 1);
      if (!near.ground()) continue;
      const float along = range - near.range;
      const float allowed = allowance(limits_.slope, std::sqrt(across * across + along * along));
      cell.high = std::min(cell.high, std::max(near.z + allowed, step));
      cell.low = std::max(cell.low, std::min(near.z - allowed, -step));
    }
  }

  bool blocks(const Cell& cell, const Point& point) const {
    return point.z > cell.high && point.z < std::max(cell.base + limits_.height, cell.high + limits_.height / 2);
  }

  void classify(int ray, int bin) {
    const Grid::Cell points = grid_.cell(ray, bin);
    if (points.begin() == points.end()) return;
    Cell& cell = at(ray, bin);
    if (limits_.flying) {
      cell.low = -INFINITY, cell.base = cell.high = -limits_.height / 2;
    } else {
      bound(ray, bin, cell);
    }
    int count = 0;
    float range = 0, z = 0;
    for (const Point& point : points) {
      if (point.z < cell.low) {
        ++cell.below;
      } else if (point.z <= cell.high) {
        ++count, range += point.range, z += point.z;
      } else {
        cell.above += blocks(cell, point);
      }
    }
    if (count <= cell.above + cell.below) return;
    cell.range = range / count, cell.z = last_z_[ray] = z / count;
    last_bin_[ray] = bin + 1;
    cell.sight = std::max(height() - cell.z, 0.f) / distance(ray, cell.range);
  }

  // Points of one kind in three bins, of this ray and `sides` more on each side.
  int evidence(int ray, int bin, int Cell::*kind, int sides = 1) {
    int count = 0;
    for (int b = bin; b < std::min(bin + 3, bins_); ++b) {
      for (int side = -sides; side <= sides; ++side) count += at(ray + side, b).*kind;
    }
    return count;
  }

  bool confirmed(int ray, int bin, int Cell::*kind) {
    if (!(at(ray, bin).*kind)) return false;
    const float spacing = distance(ray, grid_.edge(bin)) / camera_.focal;
    const float area = kStride * spacing * camera_.row_stride() * spacing;  // of one point
    const float needed = std::clamp(kMinArea / area, kMinPoints, 5 * kMinPoints);
    return evidence(ray, bin, kind) >= needed && evidence(ray, bin, kind, 0) >= needed / 4;
  }

  // The points of a ray and its two neighbours between two ranges.
  template <class Visit>
  void visit(int ray, float from, float to, Visit visit) {
    for (int side = -1; side <= 1; ++side) {
      for (int bin = grid_.bin_of(from), last = grid_.bin_of(to); bin <= last; ++bin) {
        for (const Point& point : grid_.cell(wrapped(ray + side), bin)) visit(point);
      }
    }
  }

  // How steeply the points from this bin on fall away, if that is beyond doubt.
  float fall_beyond(int ray, int bin) {
    const float from = grid_.edge(bin), run = 0.2f * distance(ray, from);
    float z[2];
    for (int part = 0; part < 2; ++part) {
      values_.clear();
      visit(ray, from + part * run, from + (part + 1) * run, [&](const Point& point) { values_.push_back(point.z); });
      z[part] = quantile(values_, 0.5f);
    }
    return (z[0] - z[1]) / run > 0.08f ? (z[0] - z[1]) / run : 0;
  }

  // The ground's height before the blur of an edge at this range.
  float level_before(int ray, float range) {
    values_.clear();
    const float back = distance(ray, range);
    for (int bin = grid_.bin_of(range - 0.4f * back), last = grid_.bin_of(range - 0.1f * back); bin <= last; ++bin) {
      if (bin < bins_ && at(ray, bin).ground()) values_.push_back(at(ray, bin).z);
    }
    return values_.empty() ? 0 : quantile(values_, 0.5f);
  }

  // The range of the blocking points in three bins. Also raises `top` to the highest of them.
  float face(int ray, int bin, int sides, float& top) {
    values_.clear();
    for (int b = bin; b < std::min(bin + 3, bins_); ++b) {
      for (int side = -sides; side <= sides; ++side) {
        for (const Point& point : grid_.cell(wrapped(ray + side), b)) {
          if (!blocks(at(ray + side, b), point)) continue;
          values_.push_back(point.range);
          top = std::max(top, point.z);
        }
      }
    }
    return std::min(quantile(values_, 0.4f), limits_.reach);
  }

  // The free way ends at the first evidence. The range is that of the bulk, if much more lies just behind.
  void measure_rise(int ray, int bin, Finding& found) {
    found.top = -INFINITY;
    found.clear = found.range = face(ray, bin, 1, found.top);
    const int sides = limits_.flying ? 4 : 1;  // against the sky, a pole has a wide and ragged halo
    int bulk = bin;
    for (int b = bin + 1; b < std::min(bin + 5, bins_); ++b) {
      if (evidence(ray, b, &Cell::above, sides) > 1.5f * evidence(ray, bulk, &Cell::above, sides)) bulk = b;
    }
    if (bulk != bin) found.range = std::max(found.range, face(ray, bulk, sides, found.top));
    if (limits_.flying) return;
    found.level = level_before(ray, found.range);
    if (found.top - found.level > kMaxKerb) return;

    values_.clear();
    const float back = distance(ray, found.range);
    visit(ray, found.range + 0.1f * back, found.range + 0.4f * back, [&](const Point& p) { values_.push_back(p.z); });
    const float rise = quantile(values_, 0.5f) - found.level;
    if (values_.size() >= kMinPoints && rise > limits_.step && rise < kMaxKerb) found.kerb = rise;
  }

  void measure_drop(int ray, int bin, Finding& found) {
    const float lower = grid_.edge(bin), back = distance(ray, lower);
    // The edge is where the ground last had its level. What lies between is hidden, or blurred along the sight.
    int edge = bin;
    while (edge >= 0 && !at(ray, edge).ground()) --edge;
    const float last = edge < 0 ? std::min(nearest_[ray], lower) : at(ray, edge).range;
    const float level = level_before(ray, last), sag = limits_.step / 4 + kErrorPx * height_per_px(ray, last) / 2;
    found.range = last;
    for (; edge >= 0 && grid_.edge(edge) > last - 0.25f * back; --edge) {
      if (!at(ray, edge).ground()) continue;
      found.range = at(ray, edge).range;
      if (at(ray, edge).z > level - sag) break;
    }
    values_.clear();
    visit(ray, lower, lower + 0.5f * back, [&](const Point& point) {
      if (point.z < level - limits_.step) values_.push_back(point.z);
    });
    found.clear = found.range;
    found.range = std::max(found.clear, std::min(nearer(ray, found.range, -kEdgePx), lower));
    found.top = found.level = level;
    found.kerb = (values_.empty() ? at(ray, bin).low : quantile(values_, 0.4f)) - level;
  }

  // Whether anything low is seen well beyond the reach. If not, a blank wall may stand just within it.
  bool continues(int ray) {
    int count = 0;
    visit(ray, nearer(ray, limits_.reach, -kBlurPx), INFINITY, [&](const Point& point) { count += point.z < height(); });
    return count >= kMinPoints / 2;
  }

  // The range of the level ground that lies this many rows lower in the image.
  float nearer(int ray, float range, float rows) const {
    const float near = distance(ray, range);
    return std::max(range - near + near / std::max(1 + rows * near / (camera_.focal * height()), 0.7f), 0.f);
  }

  // A gap in the ground is judged by how tall a thing could stand in it unseen. A small one is passed over,
  // a larger one ends the free way, and one that could hide a wall or a cliff is an obstacle.
  void measure_ground(int ray, Finding& found) {
    float from = nearest_[ray], wall = kNone;
    const bool blocked = !std::isnan(found.range);
    const float end = blocked ? found.clear : limits_.reach;
    found.clear = 0;
    if (!std::isfinite(from)) return;
    bool unbroken = true, begun = false;
    const auto cross = [&](float to, bool last) {
      const float near = distance(ray, from), hidden = height() * (1 - near / distance(ray, to));
      const bool small = hidden <= std::max(1.5f * limits_.step, kGapPx * near / camera_.focal);
      const bool ends = (!small && hidden > kWallShare * height()) || (last && !blocked && !continues(ray));
      if (ends && std::isnan(wall)) wall = nearer(ray, from, kBlurPx);
      if (unbroken && (ends || !small)) unbroken = false, found.clear = begun ? nearer(ray, from, kBlurPx) : 0;
    };
    for (int bin = 0; bin < bins_ && grid_.edge(bin) < end; ++bin) {
      if (!at(ray, bin).ground() && !at(ray - 1, bin).ground() && !at(ray + 1, bin).ground()) continue;
      if (grid_.edge(bin) > from) cross(grid_.edge(bin), false);
      from = std::max(from, std::min(grid_.edge(bin + 1), end));
      begun |= unbroken;
    }
    cross(end, true);
    // An obstacle that stands before the first ground in view ends the way there, like any other.
    if (unbroken && (begun || blocked)) found.clear = end;
    if (!blocked && found.clear > 0) found.range = wall, found.top = 0;
  }

  const Grid& grid_;
  const Camera& camera_;
  const Limits& limits_;
  const float* nearest_;
  const int bins_;
  std::vector<Cell> cells_;
  std::vector<float> values_;
  int first_cell_[kRays];     // rays without points share one run of empty cells
  int last_bin_[kRays] = {};  // one past each ray's last cell of ground so far
  float last_z_[kRays] = {};  // the ground's height as far as each ray has been classified
  float ahead_[kRays];  // how far along each ray the camera sits
};

}  // namespace

void walk(const Grid& grid, const Camera& camera, const Limits& limits, const float* nearest, Finding* findings) {
  Walk walk(grid, camera, limits, nearest);
  for (int ray = 0; ray < kRays; ++ray) findings[ray] = walk.find(ray);
}

}  // namespace kerbsight::terrain
