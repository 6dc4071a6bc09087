#include "hazards.h"

#include "thresholds.h"

namespace kerbsight::terrain {
namespace {

// Where a hazard's place lies in one scan.
struct Sight {
  Sight(const Scan& scan, const Hazard& hazard, Vector place) {
    const Panorama& view = scan.panorama;
    offset = place - scan.camera.position;
    range = std::max(offset.level(), 1e-2f);
    column = scan.column_of(offset);
    if (column < 0) return;
    const float nearness = scan.camera.product() / range;
    tolerance = range * std::max(2 * kSameShare, 2 * kSamePx / nearness) + hazard.doubt + std::min(hazard.short_by, range / 4);
    const float rise = -scan.camera.lift - scan.camera.position.z;
    const float low = view.row_of((hazard.bottom + rise) / range), high = view.row_of((hazard.top + rise) / range);
    float fine = view.fine_column_of(offset.x, offset.y);
    const float half = (hazard.doubt + hazard.radius / 2) / (range * view.spacing);
    // Someone who left at the image's side was last seen where nothing behind them can be matched.
    const Vector pixel = scan.camera.pixel({offset.x, offset.y, (hazard.bottom + hazard.top) / 2 + rise});
    const float inside = std::min(pixel.x, scan.camera.width - pixel.x);
    const bool still = hazard.doubt < kLeastStep / 2;
    if (still && inside > -kMarginPx && inside < 2 * kMarginPx) {
      fine += std::copysign(3 * kMarginPx - inside, view.middle - fine) / (scan.camera.focal * view.spacing);
      column = std::clamp(int(fine) / Panorama::kFine, 0, view.columns - 1);
    }
    from = floored(fine - half), to = floored(fine + half);
    if (from < 0 || to >= Panorama::kFine * view.columns) return;

    // Near the image's border, a small error would make a thing that is still there seem gone.
    const int margin = hazard.kind == float(kStep) || (hazard.on_ground() && hazard.doubt > 0) ? 2 * kBlurRows + kWindowRows : kBlurRows * (hazard.doubt > 0);
    const auto shows = [&](int row) {
      if (row < 0 || row >= view.rows) return false;
      return view.samples[view.at(from, row)] != Panorama::kOutOfView && view.samples[view.at(to, row)] != Panorama::kOutOfView;
    };
    const int lowest = floored(low + 0.5f);
    int highest = std::max(floored(high + 0.5f), lowest);
    if (still && !hazard.on_ground() && !shows(lowest)) highest += 2 * kWindowRows;  // likewise at its bottom
    first = std::max(lowest, 0), last = std::min(highest, view.rows - 1);
    while (first <= last && !(shows(first) && shows(first - margin))) ++first;
    while (first <= last && !(shows(last) && shows(last + margin))) --last;
    const int rows = last - first + 1, all = highest - lowest + 1;
    in_view = rows == all || rows >= std::max(std::min(kVisibleShare * all, kUnmatchedRad / view.spacing), float(kWindowRows));
    if (hazard.on_ground()) in_view &= scan.columns[column].entry < range;
    if (in_view) {
      const float shift = nearness / view.cos[first] - scan.camera.doffs;
      matchable = shift < scan.camera.max_disparity - kMarginPx && view.pixels[view.at(column, first)].x > 1.5f * shift + kMarginPx;
    }
  }

  Vector offset;
  float range, tolerance = 0;
  int column, from = 0, to = 0, first = 0, last = -1;  // the last four among the samples
  bool in_view = false, matchable = false;
};

// Hands a hazard's evidence to the scan's own at the same place, and says whether there is one.
bool found_again(Scan& scan, const Hazard& old, const Sight& sight, std::vector<float>& inherited) {
  const int spread = 1 + std::min(int((old.radius + old.doubt) / (sight.range * scan.panorama.column_rad())), kEchoRows);
  const float slack = kWindowRows * sight.range * scan.panorama.spacing + scan.vehicle.step;
  bool found = false;
  for (int column = std::max(sight.column - spread, 0); column <= std::min(sight.column + spread, scan.panorama.columns - 1); ++column) {
    for (int index : scan.columns[column].hazards) {
      Hazard& now = scan.hazards[index];
      const Vector offset = Vector{now.x, now.y, 0} - scan.camera.position;
      // What lies just behind a hazard is hidden by it, and most likely an earlier, rougher measurement of it.
      const float behind = sight.range - offset.level();
      if (behind < -sight.tolerance || behind > 2 * sight.tolerance) continue;
      if (now.bottom > old.top + slack || old.bottom > now.top + slack) continue;
      if (!sight.in_view && behind < -old.doubt - old.radius) continue;
      inherited[index] = std::max(inherited[index], old.evidence);
      found |= std::fabs(offset.x * sight.offset.y - offset.y * sight.offset.x) / sight.range <= now.radius + old.radius + old.doubt;
    }
  }
  return found;
}

// The evidence against a hazard that is in view and was not found again.
float against(const Scan& scan, const Hazard& hazard, const Sight& sight) {
  const Panorama& view = scan.panorama;
  if (hazard.on_ground()) {
    const Column& column = scan.columns[sight.column];
    bool reached = false;
    for (const Column::Stretch& stretch : column.measured) {
      if (stretch.from > sight.range - hazard.doubt) continue;
      if (stretch.to >= std::min(sight.range + 2 * sight.tolerance, scan.camera.reach)) return kConfirmed / 2;
      reached |= stretch.to >= sight.range - sight.tolerance;
    }
    // If it is real, it will be found again before it passes under the view.
    const float rows_before = sight.first - view.row_of(-scan.camera.position.z / column.entry);
    const bool plain = reached && hazard.kind == float(kEnd) && rows_before > 2 * (kBlurRows + kWindowRows);
    return plain || sight.range > 2 * column.entry + scan.vehicle.length ? kNotFound : 0;
  }
  // The matcher often misses a thin bar, and gives it the disparity of what lies behind.
  const bool thin = (sight.last - sight.first) * kCellPx < kThinPx && hazard.bottom > 2 * scan.vehicle.bottom;
  if (hazard.kind == float(kOutline) || thin) {
    Vector offset = sight.offset;
    offset.z = hazard.bottom - scan.camera.lift - scan.camera.position.z;
    if (scan.edge_near(scan.camera.pixel(offset), kBlurRows)) return hazard.kind == float(kOutline) ? 0 : kOnlyItsEdge;
  }
  int through = 0, blocked = 0, matched = 0, count = 0;
  const int columns = std::max((sight.to - sight.from) / 2, 1), rows = std::max((sight.last - sight.first) / 12, 1);
  for (int column = sight.from; column <= sight.to; column += columns) {
    for (int row = sight.first; row <= sight.last; row += rows, ++count) {
      const float sample = view.samples[view.at(column, row)];
      const bool behind = sample >= 0 && scan.range_of(sample, row) > sight.range + sight.tolerance / 2;
      through += behind || (sample < 0 && scan.sky[view.at(column / Panorama::kFine, row)]);
      matched += sample >= 0;
      blocked += sample >= 0 && scan.range_of(sample, row) < sight.range - sight.tolerance;
    }
  }
  if (through >= kThroughShare * count) return thin ? 1 : kFar;
  const bool partly = through >= std::max<float>(matched, kVisibleShare * count);  // and the rest is blank
  return (sight.matchable || partly) && 2 * blocked < count ? kNotFound : 0;
}

}  // namespace

void Hazards::move(const Pose& step, float doubt, float slip) {
  const float kept = std::hypot(vehicle_.length, vehicle_.width) / 2 + kLeftBehind;
  size_t count = 0;
  for (Hazard hazard : all) {
    const Vector was{hazard.x, hazard.y, 0}, place = step.inner(was);
    hazard.x = place.x, hazard.y = place.y, hazard.bottom += place.z, hazard.top += place.z;
    hazard.doubt += doubt + kOdometryShare * (place - was).level(), hazard.slip = std::max(hazard.slip + slip, 0.f);
    const bool left = !hazard.in_view && place.level() > std::max(was.level(), kept + hazard.doubt);
    if (!left) all[count++] = hazard;
  }
  all.resize(count);
}

Vector Hazards::nearest_place(const Hazard& hazard) const {
  const float stop = std::fabs(hazard.y) < vehicle_.width / 2 ? vehicle_.length / 2 : 0;
  return {std::max(hazard.x - hazard.slip, std::min(hazard.x, stop)), hazard.y, 0};
}

// Whether the scan has a hazard of the same sort among the places that this one may have slipped to.
bool Hazards::stands_in(const Scan& scan, const Hazard& slipped) const {
  const float slack = slipped.doubt + slipped.radius + vehicle_.step + 2 * kSameShare * std::fabs(slipped.x);
  return std::any_of(scan.hazards.begin(), scan.hazards.end(), [&](const Hazard& now) {
    return std::fabs(now.y - slipped.y) < slipped.doubt + slipped.radius + now.radius + vehicle_.step && now.x < slipped.x + slack &&
           now.x > slipped.x - slipped.slip - slack && now.evidence >= kConfirmed && (now.kerb < 0) == (slipped.kerb < 0) &&
           now.bottom < slipped.top + slack && slipped.bottom < now.top + slack;
  });
}

void Hazards::update(const std::vector<Scan*>& scans) {
  std::vector<std::vector<float>> inherited;
  for (const Scan* scan : scans) inherited.emplace_back(scan->hazards.size());
  size_t count = 0;
  for (Hazard hazard : all) {
    bool gone = false;
    hazard.in_view = false;
    for (size_t i = 0; i < scans.size(); ++i) {
      const Sight sight(*scans[i], hazard, nearest_place(hazard));
      hazard.in_view = hazard.in_view || sight.in_view;
      const bool found = sight.column >= 0 && found_again(*scans[i], hazard, sight, inherited[i]);
      if (hazard.slip > sight.tolerance) {
        // If all the places where it may be are in view, this frame's findings stand for it.
        gone |= (sight.in_view && (sight.matchable || against(*scans[i], hazard, sight) > 0)) || stands_in(*scans[i], hazard);
      } else if (found) {
        gone = true;
      } else if (sight.in_view) {
        hazard.evidence -= hazard.evidence < kConfirmed - 1 ? 1 : against(*scans[i], hazard, sight);
      }
    }
    const bool weak = hazard.evidence < kConfirmed - 1;
    if (!gone && hazard.evidence > 0 && (hazard.in_view || !weak)) all[count++] = hazard;
  }
  all.resize(count);
  for (size_t i = 0; i < scans.size(); ++i) {
    for (size_t j = 0; j < scans[i]->hazards.size(); ++j) {
      all.push_back(scans[i]->hazards[j]);
      all.back().evidence = std::min(all.back().evidence + inherited[i][j], 2 * kConfirmed);
    }
  }
  if (all.size() > kMaxHazards) {
    const auto nearer = [](const Hazard& a, const Hazard& b) { return a.x * a.x + a.y * a.y < b.x * b.x + b.y * b.y; };
    std::nth_element(all.begin(), all.begin() + kMaxHazards, all.end(), nearer);
    all.resize(kMaxHazards);
  }
}

}  // namespace kerbsight::terrain
