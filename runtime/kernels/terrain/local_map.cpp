#include "local_map.h"

#include "../common/phases.h"
#include "thresholds.h"

namespace kerbsight::terrain {
namespace {

constexpr float kShortestPace = 0.025f, kPaceShare = 0.02f;  // between the points of a line that are looked up
constexpr float kLateEntry = 2;  // times the blind zone, by which a ray that is in view has entered it
constexpr int kMaxLanes = 24;

float ray_place(Vector point) { return angle_of(point.y, point.x) / kRayRad + kRays / 2 + 2.5f; }
int wrapped(int ray) { return (ray + 2 * kRays) % kRays; }

void note(const Hazard& hazard, float range, Reading& reading) {
  if (hazard.evidence < kConfirmed - 1e-3f || range >= reading.range) return;
  reading.range = range, reading.kerb = hazard.kerb, reading.held = hazard.in_view ? 0 : 1 + (hazard.slip > kLeastStep);
  reading.level = hazard.on_ground() ? hazard.bottom : 0;
}

}  // namespace

LocalMap::LocalMap(const Vehicle& vehicle, float reach, int cameras)
    : hazards(vehicle), vehicle_(vehicle), reach_(reach), memory_(reach), parallax_(cameras) {}

void LocalMap::move(const Pose& step, float doubt, float slip) {
  pose_ = pose_.then(step);
  hazards.move(step, doubt, slip);
  if (slip > 2 * memory_.cell) memory_.forget();
  if (slip > kKeyframeTravel / 2) {
    for (Parallax& each : parallax_) each.forget();
  }
}

bool LocalMap::anchored(const Scan& scan) const {
  const int column = scan.column_of(scan.camera.forward);
  if (column < 0 || scan.columns[column].entry == kFar) return false;
  const Vector ahead = scan.panorama.facing.turned({1, 0, 0});
  for (int back = 0; back < 3; ++back) {
    const float range = scan.columns[column].entry - back * memory_.cell;
    if (!memory_.at(pose_, scan.camera.position + ahead * range).known()) return false;
  }
  return true;
}

void LocalMap::update(const std::vector<std::shared_ptr<Scan>>& scans, const std::vector<bool>& trusted, double now, float allowance) {
  now_ = now;
  trusted_.clear(), blind_zone_ = 0;
  std::vector<Scan*> working;
  for (size_t camera = 0; camera < scans.size(); ++camera) {
    if (!scans[camera]) continue;
    Scan& scan = *scans[camera];
    working.push_back(&scan);
    parallax_[camera].place(scan, pose_, allowance);
    if (trusted[camera]) {
      memory_.add(scan, pose_, now), trusted_.push_back(scans[camera]);
      float entry = reach_;
      for (const Column& column : scan.columns) entry = std::min(entry, column.entry);
      blind_zone_ = std::max(blind_zone_, scan.camera.position.level() + entry);
    } else {
      for (Column& column : scan.columns) column.measured.clear();
    }
  }
  if (!working.empty()) hazards.update(working);
  if (!vehicle_.flying) memory_.drive(vehicle_, pose_, now);
}

bool LocalMap::counts(const Hazard& hazard, float range, const Query& query) const {
  const bool at_its_height = hazard.on_ground() || !vehicle_.flying || (hazard.bottom < vehicle_.top && hazard.top > vehicle_.bottom);
  return at_its_height && (hazard.evidence >= kConfirmed - 1e-3f || range < query.urgent);
}

bool LocalMap::faces(Vector direction) const {
  return std::any_of(trusted_.begin(), trusted_.end(), [&](const auto& scan) {
    const int column = scan->column_of(direction * reach_ - scan->camera.position);
    return column >= 0 && scan->columns[column].entry < reach_;
  });
}

void LocalMap::walk(const Query& query, Vector from, Vector direction, float limit, float excused, Reading& reading) const {
  const float farthest = std::min(limit, reach_ - from.dot(direction));
  bool measured = false;  // some of it, now or earlier
  float free = 0, length = 0, begin = INFINITY;
  while (true) {
    const Vector point = from + direction * length;
    Footing footing = kNotInView;
    for (const auto& scan : trusted_) {
      const Vector offset = point - scan->camera.position;
      footing = std::max(footing, scan->footing(scan->column_of(offset), offset.level()));
    }
    if (footing == kNotInView && point.level() >= query.blind[wrapped(int(ray_place(point)))]) footing = kGap;
    if (footing != kNotInView) begin = std::min(begin, length);
    if (footing == kVeiled) free = std::max(length - kShortestPace, free), measured = true;
    if (footing == kBlocked || footing == kVeiled) break;
    if (footing != kFree || reading.unseen > length) {
      const GroundMemory::Cell cell = memory_.at(pose_, point);
      const bool driven = now_ - cell.driven < kDrivenS;
      if (footing == kGap && now_ - cell.measured > kBridgeS) break;
      if (footing == kPaint && !cell.known()) break;
      const bool remembered = driven || (excused > 0 && begin == INFINITY && cell.measured > -kFar);
      if (footing == kNotInView && length >= excused && !remembered) break;
      const bool seen = driven || ((cell.known() || footing == kFree) && cell.headroom);
      if (!seen) reading.unseen = std::min(reading.unseen, length);
      measured |= footing != kNotInView || (excused > 0 ? cell.measured > -kFar : driven);
    }
    measured |= footing == kFree;
    if (footing != kNotInView || measured) free = length;
    if (length >= farthest) {
      // A hazard that stands before the first ground in view ends the way there, like any other.
      if (limit <= farthest) free = length, measured = true;
      break;
    }
    length = std::min(length + std::max(kShortestPace, kPaceShare * length), farthest);
  }
  // The ground just before a thing is hidden by its blur.
  if (limit - length <= 2 * std::max(kShortestPace, kPaceShare * length) + kSameShare * length) free = limit, measured = true;
  reading.begin = std::min(reading.begin, begin);
  reading.clear = measured ? free : 0;
}

void LocalMap::read_rays(const Query& query, Reading* rays) const {
  std::array<float, kRays> limits;
  limits.fill(kFar);
  std::fill(rays, rays + kRays, Reading{});
  for (const Hazard& hazard : hazards.all) {
    const Vector place = hazards.nearest_place(hazard), last{hazard.x, hazard.y, 0};
    const float range = std::max(place.level(), 1e-2f);
    if (range > reach_ || !counts(hazard, range, query)) continue;
    const float half = std::min((hazard.radius + hazard.doubt) / (range * kRayRad), kRays / 8.f);
    float first = ray_place(place), final = ray_place(last);
    if (std::fabs(final - first) > kRays / 2) final = first;
    const bool slipped = place.x < last.x;
    for (int at = floored(std::min(first, final) - half), end = floored(std::max(first, final) + half); at <= end; ++at) {
      const int ray = wrapped(at);
      // A ray meets the line along which it may have slipped at a range of its own.
      const float met = slipped ? std::clamp(std::fabs(hazard.y / std::sin((ray - kRays / 2 - 2) * kRayRad)) - hazard.doubt - hazard.radius, range, std::max(last.level(), range)) : range;
      limits[ray] = std::min(limits[ray], std::max(met - hazard.short_by - hazard.doubt, 0.f));
      note(hazard, met > 0 ? met : range, rays[ray]);
    }
  }
  if (trusted_.empty()) return;
  for_each(kRays, 8, [&](int ray) {
    const float bearing = (ray - kRays / 2 - 2) * kRayRad;
    const Vector direction{std::cos(bearing), std::sin(bearing), 0};
    const bool viewed = faces(direction);
    if (viewed || limits[ray] < kFar) walk(query, {}, direction, limits[ray], (viewed ? kLateEntry : 1) * blind_zone_, rays[ray]);
  });
}

Reading LocalMap::read_strip(const Query& query, int direction) const {
  Reading strip;
  const float bumper = vehicle_.length / 2, half = vehicle_.width / 2;
  float limit = kFar;
  for (const Hazard& hazard : hazards.all) {
    if (std::fabs(hazard.y) > half + hazard.radius + hazard.doubt) continue;
    const float along = direction > 0 ? hazards.nearest_place(hazard).x : -hazard.x;
    if (along <= 0 || along > reach_ || !counts(hazard, along, query)) continue;
    // What the body is already passing is no reason to stop.
    if (along < bumper && std::fabs(hazard.y) > half && hazard.slip == 0) continue;
    limit = std::min(limit, std::max(along - bumper - hazard.short_by - hazard.doubt, 0.f));
    note(hazard, std::max(along - bumper, 0.f), strip);
  }
  if (trusted_.empty() && direction > 0) return strip;
  const int lanes = std::min(int(vehicle_.width / (2 * kShortestPace)) + 1, kMaxLanes);
  // Behind, lanes on the very edge of the driven ground would leave it with the least drift of the pose.
  const float outermost = direction > 0 ? half : std::max(half - memory_.cell, half / 2);
  for (int lane = 0; lane <= lanes; ++lane) {
    const Vector from{direction * bumper, outermost * (2.f * lane / lanes - 1), 0};
    Reading one = strip;
    walk(query, from, {float(direction), 0, 0}, limit, faces({float(direction), 0, 0}) ? kLateEntry * std::max(blind_zone_, vehicle_.width) : 0, one);
    strip.clear = lane ? std::min(strip.clear, one.clear) : one.clear;
    strip.begin = one.begin;
    // The outermost lanes come into view late, at a cell that may lie half outside it.
    if (2 * std::abs(2 * lane - lanes) <= lanes) strip.unseen = one.unseen;
  }
  return strip;
}

}  // namespace kerbsight::terrain
