#include "tracks.h"

#include <algorithm>
#include <cmath>

namespace kerbsight::tracking {
namespace {

constexpr double kSpeedFadingS = 8, kGrowthFadingS = 1.5;  // over which a rate falls to 1/e
constexpr double kCameraFadingS = 0.4, kPanLagS = 0.1;
constexpr double kOtherKindOdds = 4;     // a detector wavers between car and truck, so this is no veto
constexpr double kJoltOdds = 15;         // more than one box can give, so that two or more must agree
constexpr double kSameBoxOverlap = 0.3;  // intersection over union
constexpr double kFlickerS = 0.1, kHiddenCover = 0.25;
constexpr double kMinMemoryS = 0.4, kMemoryPerSeen = 10, kHiddenPerSeen = 0.5;
constexpr double kMaxPx = 1e6, kMaxElapsedS = 3600;
constexpr std::size_t kMaxTracks = 4000, kVoters = 12, kProposers = 3;

double square(double x) { return x * x; }
double area(const Box& b) { return (b[2] - b[0]) * (b[3] - b[1]); }

double shared_area(const Box& a, const Box& b) {
  const double width = std::min(a[2], b[2]) - std::max(a[0], b[0]);
  return width > 0 ? width * std::max(0.0, std::min(a[3], b[3]) - std::max(a[1], b[1])) : 0;
}

bool in_bounds(const Box& box) {
  return std::all_of(box.begin(), box.end(), [](double edge) { return std::abs(edge) <= kMaxPx; });
}

// What the camera has turned its back on gets NaN, and is forgotten.
void carry(Track& track, const Warp& h) {
  auto& [x, y, log_width, log_height] = track.axes;
  const double depth = h[6] * x.at + h[7] * y.at + h[8], scale = depth > 0 ? 1 / depth : NAN;
  const Pair to{(h[0] * x.at + h[1] * y.at + h[2]) * scale, (h[3] * x.at + h[4] * y.at + h[5]) * scale};
  const Pair by_x{(h[0] - h[6] * to[0]) * scale, (h[3] - h[6] * to[1]) * scale};
  const Pair by_y{(h[1] - h[7] * to[0]) * scale, (h[4] - h[7] * to[1]) * scale};
  const Pair rate{by_x[0] * x.rate + by_y[0] * y.rate, by_x[1] * x.rate + by_y[1] * y.rate};
  x.at = to[0], y.at = to[1], x.rate = rate[0], y.rate = rate[1];
  log_width.at += std::log(std::hypot(by_x[0], by_x[1]));
  log_height.at += std::log(std::hypot(by_y[0], by_y[1]));
}

}  // namespace

void Axis::predict(double elapsed_s, double wander_var, double fading_s) {
  const double keep = std::exp(-elapsed_s / fading_s), reach_s = fading_s * (1 - keep);
  at += reach_s * rate, rate *= keep;
  at_var += reach_s * (2 * cross + reach_s * rate_var) + wander_var * square(reach_s) * elapsed_s / 3;
  cross = keep * (cross + reach_s * rate_var) + wander_var * square(reach_s) / 2;
  rate_var = square(keep) * rate_var + wander_var * reach_s;
}

void Axis::correct(double error, double noise_var) {
  const double gain = at_var / (at_var + noise_var), rate_gain = cross / (at_var + noise_var);
  at += gain * error, rate += rate_gain * error;
  rate_var -= rate_gain * cross, cross *= 1 - gain, at_var *= 1 - gain;
}

Box Track::box() const {
  const double x = axes[0].at, y = axes[1].at;
  return {x - size[0] / 2, y - size[1] / 2, x + size[0] / 2, y + size[1] / 2};
}

// Each edge errs on its own, by a share of the box's mean side, and by a pixel.
Tracks::Point Tracks::noise_var(const Pair& size) const {
  const double edge = square(tuning_.edge_noise) * size[0] * size[1] + 1;
  return {edge / 2, edge / 2, 2 * edge / square(size[0]), 2 * edge / square(size[1])};
}

Tracks::Expected Tracks::expect(const Track& track, const Pair& shift, const Pair& shift_var) const {
  Expected e{{}, noise_var(track.size), track.kind, 0, 0};
  double sharpness = square(track.size[0] * track.size[1]);
  for (int a = 0; a < 4; ++a) {
    e.at[a] = track.axes[a].at + (a < 2 ? shift[a] : 0);
    e.weight[a] = 1 / (e.weight[a] + track.axes[a].at_var + (a < 2 ? shift_var[a] : 0));
    sharpness *= e.weight[a];
  }
  e.best = tuning_.match_odds + std::log(sharpness) / 2 - track.missed * tuning_.missed_odds;
  e.reach = tuning_.tail * std::expm1(2 * e.best / (tuning_.tail + 4));
  return e;
}

double Tracks::misfit(const Expected& e, const Seen& seen) {
  double sum = 0;
  for (int a = 0; a < 4; ++a) sum += square(seen.at[a] - e.at[a]) * e.weight[a];
  return sum;
}

// Errors follow Student's t, because a box that is partly covered jumps by many deviations.
double Tracks::log_odds(const Expected& e, const Seen& seen) const {
  const double distance = misfit(e, seen);
  if (!seen.sound || !(distance < e.reach)) return 0;
  const double doubts = tuning_.score_odds * (1 - seen.score) + (e.kind != seen.kind) * kOtherKindOdds;
  return std::max(0.0, e.best - (tuning_.tail + 4) / 2 * std::log1p(distance / tuning_.tail) - doubts);
}

double Tracks::trust(const Expected& e, const Seen& seen) const {
  return (tuning_.tail + 4) / (tuning_.tail + misfit(e, seen));
}

Tracks::Match Tracks::best_match(const Expected& e) const {
  Match best;
  for (const Seen& seen : seen_) {
    if (const double odds = log_odds(e, seen); odds > best.odds) best = {&seen, odds};
  }
  return best;
}

void Tracks::advance(double elapsed_s, const Warp* warp, const std::vector<Detection>& detections) {
  take(detections);
  if (elapsed_s > kMaxElapsedS) tracks_.clear();
  for (Track& track : tracks_) {
    if (warp) carry(track, *warp);
    predict(track, elapsed_s);
  }
  forget();
  if (tracks_.empty()) pan_ = shake_var_ = {};
  if (!tracks_.empty() && elapsed_s > 0) follow_shake(elapsed_s);
}

void Tracks::take(const std::vector<Detection>& detections) {
  seen_.clear();
  for (const auto& [box, score, kind] : detections) {
    const double width = std::max(box[2] - box[0], 1.0), height = std::max(box[3] - box[1], 1.0);
    const Point at{(box[0] + box[2]) / 2, (box[1] + box[3]) / 2, std::log(width), std::log(height)};
    seen_.push_back({{box, score > 0 ? std::min(score, 1.0) : 0, kind}, at, in_bounds(box)});
    for (int a = 0; a < 2 && seen_.back().sound; ++a) {
      view_[a] = std::min(view_[a], box[a]), view_[a + 2] = std::max(view_[a + 2], box[a + 2]);
    }
  }
}

// A track that the last frame had always gets this frame's chance, however slow the detector is.
void Tracks::forget() {
  const bool crowded = tracks_.size() > kMaxTracks;
  const auto gone = [&](const Track& t) {
    const double memory_s = std::min(tuning_.memory_s, kMinMemoryS + kMemoryPerSeen * t.seen_s);
    return !in_bounds(t.box()) || (t.missed && (crowded || t.unseen_s > memory_s));
  };
  tracks_.erase(std::remove_if(tracks_.begin(), tracks_.end(), gone), tracks_.end());
}

void Tracks::predict(Track& track, double elapsed_s) const {
  const double side_var = track.size[0] * track.size[1], before = track.axes[2].at + track.axes[3].at;
  const double edge_var = square(tuning_.edge_wander) * side_var * elapsed_s;
  for (int a = 0; a < 2; ++a) {
    Axis &centre = track.axes[a], &log_size = track.axes[a + 2];
    centre.predict(elapsed_s, square(tuning_.speed_wander) * side_var, kSpeedFadingS);
    log_size.predict(elapsed_s, square(tuning_.growth_wander), kGrowthFadingS);
    centre.at_var += edge_var / 4, log_size.at_var += edge_var / square(track.size[a]);
    track.size[a] = std::exp(log_size.at);
  }
  // At a steady speed through space, speed in the image grows as the box's area does.
  const double growth = std::exp(track.axes[2].at + track.axes[3].at - before);
  track.axes[0].rate *= growth, track.axes[1].rate *= growth;
  track.unseen_s += elapsed_s;
}

void Tracks::shift_all(const Pair& shift) {
  for (Track& track : tracks_) track.axes[0].at += shift[0], track.axes[1].at += shift[1];
}

// Where most tracks find nothing, try the shifts that would lay one of them on a box of its size.
void Tracks::follow_jolt() {
  std::vector<Expected> voters;
  for (const Track& track : tracks_) {
    if (!track.missed && voters.size() < kVoters) voters.push_back(expect(track));
  }
  const auto support = [&](const Pair& shift) {
    double sum = 0;
    for (Expected e : voters) e.at[0] += shift[0], e.at[1] += shift[1], sum += best_match(e).odds;
    return sum;
  };
  const double unshifted = support({});
  double most = 0, needed = unshifted + kJoltOdds;
  for (const Expected& e : voters) most += e.best;
  if (2 * unshifted > most || needed > most) return;
  Pair best{};
  for (std::size_t i = 0; i < std::min(voters.size(), kProposers); ++i) {
    for (const Seen& seen : seen_) {
      Expected there = voters[i];
      const Pair shift{seen.at[0] - there.at[0], seen.at[1] - there.at[1]};
      there.at[0] = seen.at[0], there.at[1] = seen.at[1];
      if (2 * log_odds(there, seen) <= there.best) continue;
      if (const double sum = support(shift); sum > needed) needed = sum, best = shift;
    }
  }
  shift_all(best);
}

// The shift is a robust mean of the tracks' errors. How large it may be is learnt from the recent ones, so
// a camera that stands still is hardly corrected at all.
void Tracks::follow_shake(double elapsed_s) {
  const double keep = std::exp(-elapsed_s / kCameraFadingS), reach_s = kCameraFadingS * (1 - keep);
  shift_all({pan_[0] * reach_s, pan_[1] * reach_s});
  follow_jolt();
  const double least_var = square(tuning_.shake * std::max(view_[2] - view_[0], 1.0));
  Pair prior, shift{};
  for (int a = 0; a < 2; ++a) prior[a] = std::max(shake_var_[a], least_var) * square(elapsed_s);
  Pair shift_var = prior;
  for (int round = 0; round < 3; ++round) {
    Pair sum{}, weight{1 / prior[0], 1 / prior[1]};
    for (const Track& track : tracks_) {
      if (track.missed) continue;
      const Expected shifted = expect(track, shift, shift_var), own = expect(track);
      const Seen* seen = best_match(shifted).seen;
      for (int a = 0; seen && a < 2; ++a) {
        const double share = own.weight[a] * trust(shifted, *seen);
        sum[a] += share * (seen->at[a] - own.at[a]), weight[a] += share;
      }
    }
    for (int a = 0; a < 2; ++a) shift[a] = sum[a] / weight[a], shift_var[a] = 1 / weight[a];
  }
  shift_all(shift);
  for (int a = 0; a < 2; ++a) {
    pan_[a] = keep * pan_[a] - std::expm1(-elapsed_s / kPanLagS) * shift[a] / elapsed_s;
    shake_var_[a] = keep * shake_var_[a] + (1 - keep) * (square(shift[a]) + shift_var[a]) / square(elapsed_s);
  }
}

void Tracks::odds(double* out) const {
  for (const Track& track : tracks_) {
    const Expected e = expect(track);
    Box box = track.box();
    for (int i = 0; i < 4; ++i) box[i] = std::min(std::max(box[i], view_[i % 2]), view_[i % 2 + 2]);
    for (const Seen& seen : seen_) {
      double odds = log_odds(e, seen);
      // No fit is sharp after a long interval, or at the image's edge. An overlap still beats a new track.
      if (odds == 0 && !track.missed && seen.sound && seen.kind == track.kind) {
        const double shared = shared_area(box, seen.box);
        const double overlap = shared / (area(box) + area(seen.box) - shared);
        if (overlap > kSameBoxOverlap) odds = overlap / 100;
      }
      *out++ = odds;
    }
  }
}

void Tracks::correct(Track& track, const Seen& seen) const {
  const Point noise = noise_var(track.size);
  const double share = std::min(1.0, trust(expect(track), seen));
  for (int a = 0; a < 4; ++a) track.axes[a].correct(seen.at[a] - track.axes[a].at, noise[a] / share);
  track.size = {std::exp(track.axes[2].at), std::exp(track.axes[3].at)};
  track.seen_s += track.missed ? 0 : track.unseen_s;
  track.kind = seen.kind, track.unseen_s = 0;
}

Track Tracks::start(const Seen& seen, int64_t id) const {
  Track track{{}, {std::exp(seen.at[2]), std::exp(seen.at[3])}, id, seen.kind};
  const Point noise = noise_var(track.size);
  const double speed_var = square(tuning_.first_speed) * track.size[0] * track.size[1];
  const double growth_var = square(tuning_.growth_wander) * 2 * kGrowthFadingS;
  for (int a = 0; a < 4; ++a) track.axes[a] = {seen.at[a], 0, noise[a], 0, a < 2 ? speed_var : growth_var};
  return track;
}

int64_t Tracks::settle(const std::vector<int>& track_of, int64_t next_id, int64_t* ids) {
  std::vector<bool> found(tracks_.size());
  for (std::size_t i = 0; i < seen_.size(); ++i) {
    if (const int index = track_of[i]; index >= 0) {
      correct(tracks_[index], seen_[i]);
      ids[i] = tracks_[index].id, found[index] = true;
    } else {
      ids[i] = seen_[i].sound ? tracks_.emplace_back(start(seen_[i], next_id++)).id : -1;
    }
  }
  for (std::size_t i = 0; i < found.size(); ++i) tracks_[i].missed = !found[i];
  return next_id;
}

bool Tracks::hidden(const Track& track) const {
  if (!track.missed || track.unseen_s > kHiddenPerSeen * track.seen_s) return false;
  const Box box = track.box();
  if (track.axes[0].at_var > square(tuning_.hidden_spread) * area(box)) return false;
  if (box[0] < view_[0] || box[2] > view_[2]) return false;
  double cover = 0;
  for (const Seen& seen : seen_) cover += seen.sound ? shared_area(box, seen.box) : 0;
  return track.unseen_s < kFlickerS || cover >= kHiddenCover * area(box);
}

}  // namespace kerbsight::tracking
