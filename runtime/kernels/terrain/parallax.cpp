#include "parallax.h"

#include <utility>

#include "../common/phases.h"
#include "thresholds.h"

namespace kerbsight::terrain {
namespace {

// A set of ranges, as bits: bit k stands for those from range(k) to range(k + 1), and the last for all beyond.
using Ranges = uint64_t;
constexpr int kBits = 64;
constexpr float kNearest = 0.2f;

float brightness(const Strips& strips) {
  std::vector<float> levels;
  for (size_t i = 0; i < strips.colours.size(); i += 53) levels.push_back(strips.colours[i].grey());
  return quantile(levels, 0.5f) + 1;
}

// An earlier frame, as seen from this one.
struct Earlier {
  const Parallax::Keyframe* frame;
  Pose now;        // this frame's body in its
  float baseline;  // how far the camera has come
  float gain;      // from this frame's grey levels to its
  float tilt = 0;       // the pixels by which all its edges lie lower than the poses say
  float tolerance = 0;  // and by which one of them may be off besides
};

class Sweep {
 public:
  Sweep(Scan& scan, std::vector<Earlier> earlier) : scan_(scan), earlier_(std::move(earlier)) {
    const float ratio = std::pow(2 * scan.camera.reach / kNearest, 1.f / (kBits - 1));
    for (int k = 0; k < kBits; ++k) ranges_[k] = k ? ranges_[k - 1] * ratio : kNearest;
    ranges_[kBits] = kFar;
    tolerance_ = kEdgePx * scan.strips.stride + scan.camera.focal * (scan.vehicle.flying ? kAttitudeRad : kTiltRad);
    for_each(int(earlier_.size()), 1, [&](int i) { level(earlier_[i]); });
  }

  // `doubted` says which strips had a suspect in the last frame, and is set for this one.
  void place(float allowance, std::vector<bool>& doubted) {
    const std::vector<bool> before = std::exchange(doubted, std::vector<bool>(scan_.strips.count));
    const auto& outlines = scan_.outlines;
    std::vector<std::array<float, 2>> placed(scan_.strips.edges.size(), {kFar, kFar});
    const std::vector<bool> suspect = suspects();
    std::vector<const Outline*> looming;
    std::vector<Swept> swept(outlines.size());
    for_each(int(outlines.size()), 32, [&](int i) { swept[i] = sweep_all(outlines[i]); });
    for (const Outline& outline : outlines) {
      const auto [left, twice, baseline] = swept[&outline - outlines.data()];
      if (!left) continue;
      const float nearest = ranges_[__builtin_ctzll(left)], farthest = ranges_[kBits - __builtin_clzll(left)];
      const bool apart = farthest < outline.measured * (1 - 2 * kSameShare) && farthest < kFar;
      // Whatever hangs there must reach out of view, or to something that stereo found about as near.
      const bool held_up = outline.support < kPlacedRatio * farthest;
      // A suspect must be on the map before it leaves the view, however roughly.
      const float ratio = suspect[outline.edge] && farthest < scan_.camera.reach ? kPlacedRatio * kPlacedRatio : kPlacedRatio;
      const Edge& edge = scan_.strips.edges[outline.edge];
      if ((left & twice) && apart && held_up && farthest < ratio * nearest) placed[outline.edge] = {nearest, farthest};
      if ((left & twice) && apart && held_up && farthest < scan_.camera.reach && may_loom(outline)) looming.push_back(&outline);
      if (!suspect[outline.edge]) continue;
      const Vector through = ray(outline.edge);
      // Far things flicker in and out of the matcher's reach along the horizon.
      doubted[edge.strip] = true;
      if (std::fabs(through.z) < 2 * kHorizonRad && before.size() == doubted.size() && !before[edge.strip]) continue;
      const float ahead = scan_.camera.position.x * through.x + scan_.camera.position.y * through.y;
      limit(outline, std::max({nearest, outline.at_least, allowance - ahead - baseline}));
    }
    // By chance, only a few strips seem to loom.
    for (size_t i = 0; looming.size() * scan_.strips.width > kLongRad * scan_.camera.focal && i < looming.size(); ++i) {
      const Ranges left = swept[looming[i] - outlines.data()].left;
      limit(*looming[i], std::max(ranges_[__builtin_ctzll(left)], ranges_[kBits - __builtin_clzll(left)] / kPlacedRatio));
    }
    // One strip's edge may meet another by chance. Three in a row at one range do not.
    const auto& edges = scan_.strips.edges;
    const auto joined = [&](int i) {
      const int j = edges[i].left;
      return j >= 0 && std::max(placed[i][0], placed[j][0]) <= std::min({placed[i][1], placed[j][1], kFar / 2});
    };
    std::vector<int> run(edges.size());
    for (const Outline& outline : outlines) {
      const int i = outline.edge;
      if (placed[i][0] < kFar) run[i] = 1 + (joined(i) ? run[edges[i].left] : 0);
    }
    for (auto outline = outlines.rbegin(); outline != outlines.rend(); ++outline) {
      const int i = outline->edge;
      if (joined(i)) run[edges[i].left] = std::max(run[edges[i].left], run[i]);
      if (run[i] >= 3 && run[i] * scan_.strips.width > kLongRad / 2 * scan_.camera.focal) report(*outline, placed[i][0], placed[i][1], run[i]);
    }
  }

 private:
  struct Swept {
    Ranges left = 0;   // that no earlier frame rules out; none if the outline is harmless
    Ranges twice = 0;  // that two of them had in view and matched
    float baseline = 0;
  };

  Swept sweep_all(const Outline& outline) const {
    if (outline.at_least == kFar && (outline.support > outline.measured * (1 - 2 * kSameShare) || harmless(outline))) return {};
    Swept found{~Ranges(0)};
    Ranges once = 0;
    for (const Earlier& each : earlier_) {
      Ranges matched = 0;
      const Ranges fitting = sweep(outline, each, found.left, matched);
      if (!fitting) break;  // it was hidden then, or has moved
      found = {fitting, found.twice | (once & matched), each.baseline}, once |= matched;
    }
    return found;
  }

  // A band at the camera's height does not move, but it grows, which shows that it is near before it shows how near.
  // A bright one may be the sky under such a band.
  bool may_loom(const Outline& outline) const {
    const auto& edges = scan_.strips.edges;
    if (outline.upper < 0 || std::fabs(ray(outline.edge).z) > 2 * kHorizonRad) return false;
    return edges[outline.upper].below.grey() + 2 * kPlainEdge < edges[outline.upper].above.grey();
  }

  // The edges that may hang in the way. A bar is blank and unmatched in most strips of a stretch of its line.
  std::vector<bool> suspects() const {
    constexpr int kAround = 3;
    const auto& edges = scan_.strips.edges;
    std::vector<bool> alone(edges.size()), joined(edges.size());
    for (const Outline& outline : scan_.outlines) alone[outline.edge] = outline.at_least < kFar;
    for (const Outline& outline : scan_.outlines) {
      const int i = outline.edge;
      if (!alone[i]) continue;
      int count = 1;
      for (int k = 0, left = i, right = i; k < kAround; ++k) {
        left = left < 0 ? left : edges[left].left, right = right < 0 ? right : edges[right].right;
        count += (left >= 0 && alone[left]) + (right >= 0 && alone[right]);
      }
      joined[i] = count > kAround;
    }
    return joined;
  }

  // Through an edge, with a level length of one.
  Vector ray(int index) const {
    const Edge& edge = scan_.strips.edges[index];
    const Vector through = scan_.camera.ray(scan_.strips.middle(edge.strip), edge.y);
    return through * (1 / through.level());
  }

  // Where a ray's points appear in an earlier frame, by the inverse of their range.
  struct Line {
    const Camera& camera;
    Vector direction, shift;
    Vector at(float range) const { return camera.pixel(direction + shift * (1 / range)); }
  };
  Line line(int edge, const Earlier& earlier) const {
    const Camera &now = scan_.camera, &then = earlier.frame->camera;
    const Vector shift = earlier.now.outer(now.position) - then.position + Vector{0, 0, now.lift - then.lift};
    return {then, earlier.now.turned(ray(edge)), shift};
  }

  // How far below the stretch between two pixels the nearest edge of this colour lies. NaN out of view.
  float miss(const Earlier& earlier, Vector one, Vector other, Colour colour, bool above, float contrast) const {
    const Parallax::Keyframe& frame = *earlier.frame;
    const float x = (one.x + other.x) / 2, margin = kEchoRows * scan_.strips.stride;
    const float top = std::min(one.y, other.y) + earlier.tilt, bottom = std::max(one.y, other.y) + earlier.tilt;
    if (!(one.z > 0 && x >= 0 && x < frame.width * frame.count && top > margin && bottom < frame.camera.height - margin)) return NAN;
    const int strip = int(x) / frame.width;
    const Colour gained{colour.blue * earlier.gain, colour.green * earlier.gain, colour.red * earlier.gain};
    float least = kFar;
    for (int i = frame.starts[strip]; i < frame.starts[strip + 1]; ++i) {
      const Edge& edge = frame.edges[i];
      const float y = edge.y + edge.slope * (x - (strip + 0.5f) * frame.width), off = y - std::clamp(y, top, bottom);
      if (std::fabs(off) >= std::fabs(least)) continue;
      const Colour side = above ? edge.above : edge.below;
      if (std::min(side.apart(colour), side.apart(gained)) <= std::max(kFaintEdge, contrast / 2)) least = off;
    }
    return least;
  }

  float miss_at(const Outline& outline, const Earlier& earlier, float near, float far) const {
    const Edge& edge = scan_.strips.edges[outline.edge];
    const Line path = line(outline.edge, earlier);
    return miss(earlier, path.at(near), path.at(far), outline.body_above ? edge.above : edge.below, outline.body_above, edge.contrast());
  }

  // The edges that stereo did place show how far off the pitch was.
  void level(Earlier& earlier) const {
    std::vector<float> misses;
    for (const Outline& outline : scan_.outlines) {
      if (outline.at_least < kFar || outline.measured == kFar) continue;
      const float off = miss_at(outline, earlier, outline.measured, outline.measured);
      if (std::fabs(off) < 4 * tolerance_) misses.push_back(off);
    }
    earlier.tolerance = tolerance_;
    if (misses.size() < kMostSamples) return;
    earlier.tilt = quantile(misses, 0.5f);
    earlier.tolerance = std::max(tolerance_, quantile(misses, 0.9f) - quantile(misses, 0.1f));
  }

  // Whether it moves as what stereo measured around it does, in the longest baseline that has it in view.
  bool harmless(const Outline& outline) const {
    const float near = outline.measured == kFar ? scan_.camera.reach : outline.measured * (1 - 2 * kSameShare);
    for (auto each = earlier_.rbegin(); each != earlier_.rend(); ++each) {
      const float off = miss_at(outline, *each, near, outline.measured * (1 + 2 * kSameShare));
      if (std::isnan(off)) continue;
      if (std::fabs(off) > each->tolerance || !may_loom(outline)) return std::fabs(off) <= each->tolerance;
      const Outline upper{outline.upper, -1, false, 0, 0, 0};
      return !(std::fabs(miss_at(upper, *each, near, outline.measured * (1 + 2 * kSameShare)) - off) > 2 * kEdgePx * scan_.strips.stride);
    }
    return true;
  }

  // Those of the candidates at which the earlier frame has this outline.
  Ranges sweep(const Outline& outline, const Earlier& earlier, Ranges candidates, Ranges& matched) const {
    const Edge& edge = scan_.strips.edges[outline.edge];
    const Colour colour = outline.body_above ? edge.above : edge.below;
    const Line lower = line(outline.edge, earlier), upper = line(outline.upper < 0 ? outline.edge : outline.upper, earlier);
    Ranges alone = 0, both = 0;
    for (; candidates; candidates &= candidates - 1) {
      const int k = __builtin_ctzll(candidates);
      const float near = ranges_[k], far = ranges_[k + 1];
      const float off = miss(earlier, lower.at(near), lower.at(far), colour, outline.body_above, edge.contrast());
      if (std::fabs(off) > earlier.tolerance) continue;
      alone |= Ranges(1) << k, matched |= Ranges(!std::isnan(off)) << k;
      if (outline.upper < 0) continue;
      // A wrong pitch moves both edges of a band alike, so its thickness is known better than its place.
      const float other = miss(earlier, upper.at(near), upper.at(far), colour, false, edge.contrast());
      if (!(std::fabs(other - off) > 2 * kEdgePx * scan_.strips.stride)) both |= Ranges(1) << k;
    }
    return both ? both : alone;
  }

  // The heights that an outline's body covers at a range, or false if none of them is in the way.
  bool heights(const Outline& outline, float range, float& bottom, float& top) const {
    const Vector through = ray(outline.edge);
    const int column = scan_.column_of(through);
    const float level = scan_.columns[column].level(range), row = range * scan_.panorama.spacing;
    bottom = scan_.camera.position.z + range * through.z - (outline.body_above ? 0 : kWindowRows * row);
    top = outline.upper < 0 ? bottom + kWindowRows * row : scan_.camera.position.z + range * ray(outline.upper).z;
    return bottom < level + scan_.vehicle.top && top > level + 2 * scan_.vehicle.bottom * !scan_.vehicle.flying + scan_.vehicle.bottom * scan_.vehicle.flying;
  }

  // The columns of samples that an outline's strip covers.
  std::array<float, 2> span(const Outline& outline) const {
    const Edge& edge = scan_.strips.edges[outline.edge];
    const auto column = [&](float strip) {
      const Vector through = scan_.camera.ray(strip * scan_.strips.width, edge.y);
      return scan_.panorama.fine_column_of(through.x, through.y);
    };
    const float one = column(edge.strip), other = column(edge.strip + 1);
    return {std::min(one, other), std::max(one, other)};
  }

  void limit(const Outline& outline, float range) {
    float bottom, top;
    if (!heights(outline, range, bottom, top) || range > outline.measured * (1 - 2 * kSameShare)) return;
    const auto [from, to] = span(outline);
    for (int column = std::max(int(from) / Panorama::kFine, 0); column <= std::min(int(to) / Panorama::kFine, scan_.panorama.columns - 1); ++column) {
      scan_.columns[column].air = std::min(scan_.columns[column].air, range);
    }
  }

  void report(const Outline& outline, float nearest, float farthest, int strips) {
    const float range = std::sqrt(nearest * farthest);
    float bottom, top;
    if (range > scan_.camera.reach || !heights(outline, range, bottom, top)) return;
    const auto [from, to] = span(outline);
    Hazard hazard = scan_.hazard(kOutline, (from + to) / 2, to - from, range, bottom, top);
    hazard.short_by = range - nearest;
    hazard.evidence = strips * scan_.strips.width > 2 * kLongRad * scan_.camera.focal ? kConfirmed - 1 : 1;
    scan_.add(hazard);
  }

  Scan& scan_;
  std::vector<Earlier> earlier_;  // by rising baseline
  std::array<float, kBits + 1> ranges_;
  float tolerance_;  // in pixels
};

}  // namespace

void Parallax::place(Scan& scan, const Pose& pose, float allowance) {
  const float bright = brightness(scan.strips);
  const auto travel = [&](const Keyframe& frame) {
    const Vector moved = pose.outer(scan.camera.position) - frame.pose.outer(frame.camera.position);
    return std::hypot(moved.level(), pose.position.z - frame.pose.position.z);
  };
  std::vector<Earlier> earlier;
  size_t wanted = 0, used = 0;
  for (; used < keyframes_.size() && wanted < kBaselines.size(); ++used) {
    const Keyframe& frame = keyframes_[used];
    const float baseline = travel(frame);
    if (baseline < kBaselines[wanted] && (used + 1 < keyframes_.size() || baseline < kKeyframeTravel / 2)) continue;
    const Vector heading = frame.pose.turned_back({pose.cos, pose.sin, 0});
    earlier.push_back({&frame, {frame.pose.inner(pose.position), heading.x, heading.y}, baseline, frame.brightness / bright});
    while (wanted < kBaselines.size() && kBaselines[wanted] <= baseline) ++wanted;
  }
  Sweep(scan, std::move(earlier)).place(allowance, doubted_);

  constexpr size_t kMost = size_t(2 * kBaselines.back() / kKeyframeTravel);
  keyframes_.resize(std::min(used, kMost), Keyframe{});
  if (keyframes_.empty() || travel(keyframes_.front()) >= kKeyframeTravel) {
    keyframes_.push_front({pose, scan.camera, scan.strips.width, scan.strips.count, scan.strips.edges, scan.strips.starts, bright});
  }
}

}  // namespace kerbsight::terrain
