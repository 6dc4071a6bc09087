// Decides how far the space over the ground was seen to be empty, where the matcher measured nothing.
//
// A patch without a match is taken to stand on what was measured just below it, as a wall or the sky does. That
// fails for what hangs in the air. If such a thing is blank, its lower outline is a level edge, which is noted
// for the parallax to place. If it has texture, it is too near to match or repeats, and is not free space.

#include "scan.h"
#include "sides.h"
#include "thresholds.h"

namespace kerbsight::terrain {
namespace {

constexpr float kOpen = -1;  // a patch runs out of view on this side

class Air {
 public:
  Air(Scan& scan, const Pictures& pictures)
      : scan_(scan), view_(scan.panorama), strips_(scan.strips), pictures_(pictures), sides_(strips_.edges.size(), NAN) {
    for (int column = 0; column < view_.columns; ++column) check(column);
    for (int edge = 0; edge < int(strips_.edges.size()); ++edge) note(edge);
  }

 private:
  struct Ends {
    float left, right;  // ranges
    int columns;
    float nearer() const { return std::min(left, right) == kOpen ? std::max({left, right, 0.f}) : std::min(left, right); }
  };

  float cell(int column, int row) const { return view_.cells[view_.at(column, row)]; }

  // What was measured at both ends of a patch's row. A stray match inside it is no end.
  Ends ends(int column, int row) const {
    Ends found{kOpen, kOpen, 1};
    for (int side : {1, -1}) {
      for (int at = column + side; at >= 0 && at < view_.columns && cell(at, row) != Panorama::kOutOfView; at += side, ++found.columns) {
        const int next = std::clamp(at + side, 0, view_.columns - 1);
        if (cell(at, row) < 0 || strips_.blank(std::max(strips_.texture_at(view_.pixels[view_.at(at, row)]), strips_.texture_at(view_.pixels[view_.at(next, row)])))) continue;
        (side > 0 ? found.left : found.right) = scan_.range_of(std::max(cell(at, row), cell(next, row)), row);
        break;
      }
    }
    return found;
  }

  // Whether some of these rows pass through the vehicle's heights beyond this range.
  bool in_the_way(int first, int last, float range) const {
    const Vehicle& vehicle = scan_.vehicle;
    const bool over = view_.tan[first] >= 0 && scan_.height_at(range, first) > vehicle.top;
    return !over && !(view_.tan[last] <= 0 && scan_.height_at(range, last) < vehicle.bottom);
  }

  void check(int index) {
    Column& column = scan_.columns[index];
    const Camera& camera = scan_.camera;
    int bottom = 0, top = view_.rows - 1;
    while (bottom <= top && cell(index, bottom) == Panorama::kOutOfView) ++bottom;
    while (top > bottom && cell(index, top) == Panorama::kOutOfView) --top;
    if (bottom >= top) return;
    const auto from = [&](float rise, float tangent) { return rise <= 0 ? 0 : tangent > 0 ? rise / tangent : kFar; };
    column.headroom = from(scan_.vehicle.top - camera.position.z, view_.tan[top]);
    if (scan_.vehicle.flying) {
      column.headroom = std::max(column.headroom, from(camera.position.z - scan_.vehicle.bottom, -view_.tan[bottom]));
      if (column.headroom > camera.reach) return;
      column.entry = std::max(scan_.too_near(), std::min(column.headroom, camera.reach / 5));
      column.measured = {{column.entry, kFar}};
    }
    if (column.entry == kFar) return;
    for (int first = bottom; first <= top; ++first) {
      if (cell(index, first) != Panorama::kUnmatched) continue;
      // A few stray matches do not break a patch.
      int last = first;
      for (int row = first; row <= std::min(last + kBlurRows + 1, top); ++row) last = cell(index, row) == Panorama::kUnmatched ? row : last;
      if (last - first > kBlurRows) check_patch(index, first, last, first <= bottom + kBlurRows);
      first = last;
    }
  }

  bool textured(int column, int row) const {
    return cell(column, row) == Panorama::kUnmatched && strips_.texture_at(view_.pixels[view_.at(column, row)]) >= kTextured;
  }

  // Whether unmatched texture is wider than the strip beside each thing that the right camera cannot see.
  bool wide(int column, int row, float beside) const {
    int columns = 1;
    for (int side : {1, -1}) {
      for (int at = column + side; at >= 0 && at < view_.columns && textured(at, row); at += side) ++columns;
    }
    return columns * view_.column_rad() > kUnmatchedRad + (beside > 0 ? scan_.camera.baseline / beside : 0);
  }

  Colour colour(int column, int row) const {
    const Panorama::Pixel pixel = view_.pixels[view_.at(column, row)];
    return strips_.colours[strips_.at(strips_.strip_of(pixel.x), pixel.y)];
  }

  // One colour that reaches from well below the horizon to above it is neither ground nor sky.
  bool hides_horizon(int column, int first, int last) const {
    const int over = int(view_.row_of(2 * kHorizonRad));
    if (view_.tan[first] > -kGrazingRad || over > last || over <= first + kWindowRows) return false;
    return colour(column, first + kWindowRows).apart(colour(column, over)) < kPlainEdge;
  }

  // A wide patch from the bottom of the view to above the horizon, with the coarse texture of something close.
  bool too_near(int column, int first, int last) const {
    const int over = int(view_.row_of(kHorizonRad));
    if (over > last || (over - first) * view_.spacing < kUnmatchedRad) return false;
    int mottled = 0, columns = 1;
    for (int row = first; row + kWindowRows <= last; ++row) {
      mottled += std::fabs(colour(column, row).grey() - colour(column, row + kWindowRows).grey()) > kFaintEdge / 2;
    }
    for (int side : {1, -1}) {
      for (int at = column + side; at >= 0 && at < view_.columns && cell(at, over) < 0 && cell(at, first + kWindowRows) < 0; at += side) ++columns;
    }
    const float beside = ends(column, over).nearer();  // of what may only cast a shadow
    return 3 * mottled > last - first && columns * view_.column_rad() > kUnmatchedRad + (beside > 0 ? scan_.camera.baseline / beside : 0);
  }

  void check_patch(int index, int first, int last, bool footless) {
    const bool flying = scan_.vehicle.flying;
    const int tall = int(kUnmatchedRad / view_.spacing);
    int rough = 0, middle = 0;
    for (int row = first; row <= last; ++row) middle = textured(index, row) && ++rough == tall / 2 ? row : middle;
    float range = 0;  // of the patch, at least
    if (!footless) range = scan_.range_of(std::max(cell(index, first - 1), cell(index, first - 2)), first - 1);

    if (footless && too_near(index, first, last)) return add_patch(index, first, last, scan_.too_near(), kFar);
    const float beside = rough >= tall ? ends(index, middle).nearer() : 0;
    if (rough >= tall && wide(index, middle, beside)) {
      if (footless) return add_patch(index, first, last, scan_.too_near(), kFar);
      if (range > scan_.camera.reach || beside > 0) range = std::min(range, beside);
    } else if (footless && flying) {
      range = footless_range(index, first, last);
    } else if (!flying || last - first < tall / 2) {
      // On the ground, the column's own gap says what a blank patch may hide, unless the patch hangs.
      return flying ? mark_sky(index, first, last, range) : check_hanging(index, first, last, range);
    }
    if (rough < tall) mark_sky(index, first, last, range);
    if (flying && !footless && range < scan_.camera.reach && hides_horizon(index, first, last)) add_patch(index, first, last, range, 0);
    if (in_the_way(first, last, range)) scan_.columns[index].air = std::min(scan_.columns[index].air, range);
  }

  // The range of the blank at a cell and above it, by its two sides in three rows; kFar if those do not tell.
  float range_by_sides(int index, int row, int last) const {
    const auto at = [&](int step) {
      const Panorama::Pixel pixel = view_.pixels[view_.at(index, std::min(row + step * kEchoRows, last))];
      return side_disparities(scan_.camera, pictures_, pixel.x, pixel.y).agreed();
    };
    const Panorama::Pixel pixel = view_.pixels[view_.at(index, row)];
    return range_of_shift(median(at(0), at(1), at(2)), pixel.x, pixel.y);
  }

  float range_of_shift(float shift, float x, float y) const {
    return shift > kCellPx ? scan_.camera.product() / (shift + scan_.camera.doffs) * scan_.camera.ray(x, y).level() : kFar;
  }

  // One colour across the horizon is neither ground nor sky, but a body, whose sides may give its range.
  void check_hanging(int index, int first, int last, float behind) {
    const int under = int(view_.row_of(-kHorizonRad / 2)), over = int(view_.row_of(kHorizonRad));
    const bool body = under >= first && over <= last && colour(index, under).apart(colour(index, over)) <= kFaintEdge;
    if (!body) return mark_sky(index, first, last, behind);
    const float range = range_by_sides(index, over, last);
    if (range < std::min(behind * (1 - 2 * kSameShare), scan_.camera.reach)) add_patch(index, under, last, range, kSameShare * range);
  }

  // In flight, a blank patch that runs out of the bottom of the view is a shadow, or a wall between its ends.
  float footless_range(int index, int first, int last) {
    const Ends low = ends(index, std::min(first + kWindowRows, last));
    const float shadow = kUnmatchedRad + scan_.camera.baseline / std::max(low.nearer(), scan_.too_near());
    if (std::min(low.left, low.right) > 0 && low.columns * view_.column_rad() < shadow) return std::max(low.left, low.right);
    const int row = std::clamp(int(view_.row_of(0)), first, last);
    const Ends level = ends(index, row);
    float nearer = std::min(level.left, level.right);
    if (nearer == kOpen || std::max(level.left, level.right) > kPlacedRatio * nearer) return 0;
    // Far ends may be only what lies behind it.
    if (nearer >= scan_.camera.reach) nearer = range_by_sides(index, row, last);
    if (nearer < scan_.camera.reach) add_patch(index, first, last, nearer, kSameShare * nearer);
    return nearer == kFar ? 0 : nearer;
  }

  void mark_sky(int index, int first, int last, float range) {
    for (int row = first; row <= last && range > scan_.camera.reach; ++row) scan_.sky[view_.at(index, row)] = true;
  }

  // Where a camera gives no depth of its own, nothing is known, since a dark or shiny thing does that at any range.
  void add_patch(int index, int first, int last, float range, float short_by) {
    const float bottom = std::max(scan_.height_at(range, first), scan_.vehicle.bottom);
    const float top = std::min(scan_.height_at(range, last), scan_.vehicle.top);
    if (top <= bottom) return;
    Hazard hazard = scan_.hazard(kBody, Panorama::kFine * (index + 0.5f), Panorama::kFine, range, bottom, top);
    hazard.evidence = kConfirmed, hazard.short_by = short_by;
    scan_.columns[index].air = std::clamp(range - short_by, 0.f, scan_.columns[index].air);
    if (!scan_.from_depth) scan_.add(hazard);
  }

  // The range of what ends the blank that runs along an edge, this many pixels below it.
  float end_along(int index, int side, float offset) const {
    const Edge* edge = &strips_.edges[index];
    float y = edge->y;
    for (int strip = edge->strip + side; strip >= 0 && strip < strips_.count; strip += side) {
      const int next = edge->strip + side != strip ? -1 : side < 0 ? edge->left : edge->right;
      y = next < 0 ? y + side * edge->slope * strips_.width : (edge = &strips_.edges[next])->y;
      if (strips_.blank(strips_.texture[strips_.at(strip, y + offset)] / 2)) continue;
      const Vector ray = scan_.camera.ray(strips_.middle(strip), y + offset);
      const int column = scan_.column_of(ray), row = floored(view_.row_of(ray.z / ray.level()) + 0.5f);
      if (column < 1 || column + 1 >= view_.columns || row < 0 || row >= view_.rows) break;
      const float sample = std::max({cell(column - 1, row), cell(column, row), cell(column + 1, row)});
      if (sample > 0) return scan_.range_of(sample, row);
    }
    return kOpen;
  }

  // Bright or blue, and with no further edge up to the top of the image.
  bool sky_above(int index) const {
    const Edge& edge = strips_.edges[index];
    for (int other = strips_.starts[edge.strip]; other < index; ++other) {
      // A cloud's edges are much shorter than the horizon.
      const Edge& top = strips_.edges[other];
      if (top.plain() && top.blank_below && 3 * top.length > edge.length && top.below.apart(edge.above) < 2 * kPlainEdge) return false;
    }
    return sky_coloured(edge) && !darker_than_sky(index, &Edge::left) && !darker_than_sky(index, &Edge::right);
  }

  // Whether, somewhere along its line, what is above an edge has a brighter blank below it.
  bool darker_than_sky(int index, int Edge::*next) const {
    const Colour own = strips_.edges[index].above;
    for (; index >= 0 && strips_.edges[index].above.apart(own) < 2 * kPlainEdge; index = strips_.edges[index].*next) {
      const Edge& edge = strips_.edges[index];
      const bool high = scan_.camera.ray(strips_.middle(edge.strip), edge.y).z > kHorizonRad;
      if (high && edge.blank_below && edge.below.grey() > edge.above.grey() + 2 * kPlainEdge) return true;
    }
    return false;
  }

  bool sky_coloured(const Edge& edge) const {
    const Colour ground = strips_.colours[strips_.at(edge.strip, edge.y + kEchoRows * kCellPx * strips_.stride)];
    return edge.above.grey() > std::min(ground.grey(), edge.below.grey()) || edge.above.blue > 1.15f * edge.above.red + kPlainEdge;
  }

  // Whether what lies above an edge is a surface that was mostly matched. Above a band, that takes its colour.
  bool part_of_a_wall(const Edge& edge, int upper, int column, int row) const {
    const bool band = upper >= 0 && strips_.edges[upper].length * strips_.width > kLongRad * scan_.camera.focal;
    const int tall = int(kUnmatchedRad / view_.spacing);
    int alike = 0, matched = 0;
    for (int at = row + 1; at <= std::min(row + tall, view_.rows - 1) && cell(column, at) != Panorama::kOutOfView; ++at) {
      const Colour colour = strips_.colours[strips_.at(edge.strip, view_.pixels[view_.at(column, at)].y)];
      if (!band || colour.apart(edge.above) < edge.contrast() / 2) ++alike, matched += cell(column, at) > 0;
    }
    return 2 * alike > tall && 2 * matched > alike;
  }

  // The range of a blank body's nearer side, from three of its rows; kFar if none shows.
  float range_of_sides(int index, float depth, float thickness) {
    const Edge& edge = strips_.edges[index];
    if (edge.left >= 0) sides_[index] = sides_[edge.left];
    const float x = strips_.middle(edge.strip), pace = std::min(depth, thickness / 6);
    if (std::isnan(sides_[index])) {
      const auto at = [&](int step) { return side_disparities(scan_.camera, pictures_, int(x), int(edge.y - depth - step * pace)).nearer(); };
      sides_[index] = median(at(0), at(1), at(2));
    }
    return range_of_shift(sides_[index], x, edge.y);
  }

  void note(int index) {
    const Edge& edge = strips_.edges[index];
    if (!edge.plain()) return;
    const Vector ray = scan_.camera.ray(strips_.middle(edge.strip), edge.y);
    const float tangent = ray.z / ray.level();
    const int column = scan_.column_of(ray), row = floored(view_.row_of(tangent) + 0.5f);
    if (column < 0 || row < kWindowRows || row >= view_.rows - kWindowRows || cell(column, row) == Panorama::kOutOfView) return;
    if (!in_the_way(row, row + kWindowRows, scan_.vehicle.width / 2)) return;

    // The next edge up closes a band if nothing but blank, or too little to match, lies between.
    int upper = index > strips_.starts[edge.strip] ? index - 1 : -1;
    const float thickness = upper < 0 ? kFar : edge.y - strips_.edges[upper].y;
    const bool one_colour = upper >= 0 && strips_.edges[upper].below.apart(edge.above) < std::max(kFaintEdge, edge.contrast() / 2);
    const bool thin = one_colour && thickness <= kThinPx * strips_.stride;
    if (!thin && !(one_colour && strips_.edges[upper].blank_below)) upper = -1;
    // In flight, what is blank under a skyline may be a beam whose lower edge is lost against the ground.
    const bool skyline = scan_.vehicle.flying && edge.blank_below && tangent > kHorizonRad && edge.above.grey() > edge.below.grey();
    const bool body_above = !skyline && (edge.blank_above || thin);
    const bool at_horizon = std::fabs(tangent) < kHorizonRad;
    if (!body_above && (!edge.blank_below || at_horizon)) return;
    // The sky between the horizon and something high is no band.
    const bool goes_on = upper > strips_.starts[edge.strip] && strips_.edges[upper - 1].above.apart(edge.above) < 3 * kPlainEdge;
    if (at_horizon && (goes_on || thickness > kUnmatchedRad * scan_.camera.focal) && sky_coloured(edge)) return;

    const int inside = row + (body_above ? 1 : -1), below = body_above ? row - kBlurRows : row + kBlurRows;
    float measured = kFar;
    for (int at : {below, inside}) measured = cell(column, at) > 0 && measured == kFar ? scan_.range_of(cell(column, at), at) : measured;
    Outline outline{index, body_above ? upper : -1, body_above, measured, kFar, kFar};
    const bool blank = body_above ? edge.blank_above : edge.blank_below;
    // The matcher may carry the other side's disparity some way into a thick blank.
    const int deep = std::clamp(row + (inside - row) * kEchoRows, 0, view_.rows - 1);
    const bool hollow = cell(column, deep) == Panorama::kUnmatched && colour(column, deep).apart(body_above ? edge.above : edge.below) < kPlainEdge;
    const bool unmatched = hollow || std::max(cell(column, inside), cell(column, 2 * inside - row)) < 0;
    const float length = edge.length * strips_.width / scan_.camera.focal;
    if (blank && length > kLongRad / 2) {
      // The rows next to an edge share the texture of its other side.
      const float depth = std::min(outline.upper < 0 ? kFar : thickness / 2, kThinPx / 2 * strips_.stride);
      const Ends sides{end_along(index, -1, body_above ? -depth : depth), end_along(index, 1, body_above ? -depth : depth), 0};
      outline.support = std::max(std::min(sides.left, sides.right), 0.f);
      const bool sky = body_above && tangent > -kHorizonRad && sky_above(index);
      const bool far_ground = !body_above && !scan_.vehicle.flying && tangent < 0 && tangent > -kGrazingRad;  // it fades to blank
      const bool hangs = unmatched && length > kLongRad && edge.contrast() > 2 * kPlainEdge && !sky && !far_ground;
      if (hangs && !(body_above && part_of_a_wall(edge, upper, column, row))) {
        outline.at_least = sides.nearer();
        if (body_above && outline.at_least > 0) {
          outline.at_least = std::min(outline.at_least, range_of_sides(index, depth, upper < 0 ? kFar : thickness));
          outline.support = std::min(outline.support, outline.at_least);
        }
      }
    }
    if (length > 3 * kLongRad) outline.support = 0;
    scan_.outlines.push_back(outline);
  }

  Scan& scan_;
  const Panorama& view_;
  const Strips& strips_;
  const Pictures& pictures_;
  std::vector<float> sides_;  // by edge: the disparity of its body's sides, once it is known
};

}  // namespace

void check_air(Scan& scan, const Pictures& pictures) { Air{scan, pictures}; }

}  // namespace kerbsight::terrain
