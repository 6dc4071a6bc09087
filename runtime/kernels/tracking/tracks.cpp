#include "tracks.h"

#include <algorithm>
#include <cmath>

namespace kerbsight::tracking {
enum { EX, EY, QX, QY, QS, V0X, V0Y, VS, TAU, TAUS, NU, C, MISS, YOUNG, SCORE, MEM, SHAKE, SHAKE_T, PAN_T, PAN_G, HID, HID_N, HID_T, RS, KIND, YMEM, COVER, SHAKE0, DS, PERS };
#define T(x) tuning_[x]
static double sq(double x) { return x * x; }

void Axis::predict(double dt, double drift, double memory_s) {
  const double keep = std::exp(-dt / memory_s), go = memory_s * (1 - keep);
  at += go * rate, rate *= keep;
  at_var += go * (2 * cross + go * rate_var) + drift * go * go * dt / 3;
  cross = keep * (cross + go * rate_var) + drift * go * go / 2;
  rate_var = keep * keep * rate_var + drift * go;
}

void Axis::correct(double error, double noise_var) {
  const double total = at_var + noise_var, gain = at_var / total, rate_gain = cross / total;
  at += gain * error, rate += rate_gain * error;
  rate_var -= rate_gain * cross, cross *= 1 - gain, at_var *= 1 - gain;
}

Box Track::box() const {
  return {axes[0].at - size[0] / 2, axes[1].at - size[1] / 2, axes[0].at + size[0] / 2, axes[1].at + size[1] / 2};
}

std::array<double, 4> Tracks::noise_var(const Pair& size) const {
  const double x = sq(T(EX)) + 1 / sq(size[0]), y = sq(T(EY)) + 1 / sq(size[1]);
  return {x * sq(size[0]) / 2, y * sq(size[1]) / 2, 2 * x, 2 * y};
}

Tracks::Expected Tracks::expect(const Track& t, const Pair& shift_var) const {
  Expected e;
  const auto noise = noise_var(t.size);
  double volume = sq(t.size[0] * t.size[1]);
  for (int a = 0; a < 4; ++a) {
    e.at[a] = t.axes[a].at;
    volume *= e.weight[a] = 1 / (t.axes[a].at_var + noise[a] + (a < 2 ? shift_var[a] : 0));
  }
  e.best = T(C) + std::log(volume) / 2 - (t.misses ? T(MISS) : 0) - T(YOUNG) / t.hits;
  e.reach = T(NU) * std::expm1(2 * e.best / (T(NU) + 4));
  return e;
}

double Tracks::log_odds(const Track& t, const Expected& e, const Seen& s, double* distance) const {
  double d = 0;
  for (int a = 0; a < 4; ++a) d += sq(s.at[a] - e.at[a]) * e.weight[a];
  if (!s.sound || !(d < e.reach)) return 0;
  *distance = d;
  return std::max(0.0, e.best - (T(NU) + 4) / 2 * std::log1p(d / T(NU)) - T(SCORE) * (1 - s.detection.score) - T(DS) * std::abs(t.score - s.detection.score) - (t.kind != s.detection.kind) * T(KIND));
}

void Tracks::advance(double dt, const Warp* warp, const std::vector<Detection>& detections) {
  seen_.clear();
  for (Detection d : detections) {
    const Box& b = d.box;
    const double w = std::max(b[2] - b[0], 1.0), h = std::max(b[3] - b[1], 1.0);
    d.score = d.score > 0 ? std::min(d.score, 1.0) : 0;
    seen_.push_back({{(b[0] + b[2]) / 2, (b[1] + b[3]) / 2, std::log(w), std::log(h)}, d, std::isfinite(b[0] + b[1] + b[2] + b[3])});
    for (int a = 0; a < 2; ++a) view_[a] = std::min(view_[a], b[a]), view_[a + 2] = std::max(view_[a + 2], b[a + 2]);
  }
  for (Track& t : tracks_) {
    const double area = t.size[0] * t.size[1];
    t.unseen_s += dt;
    t.axes[0].predict(dt, sq(T(QX)) * area, T(TAU));
    t.axes[1].predict(dt, sq(T(QY)) * area, T(TAU));
    for (int a = 0; a < 2; ++a) {
      t.axes[a + 2].predict(dt, sq(T(QS)), T(TAUS));
      t.axes[a + 2].at_var += sq(T(PERS) * T(a ? EY : EX)) * dt;
      t.axes[a].at_var += sq(T(PERS) * T(a ? EY : EX) * t.size[a] / 2) * dt;
      t.size[a] = std::exp(t.axes[a + 2].at);
    }
  }
  tracks_.erase(std::remove_if(tracks_.begin(), tracks_.end(), [&](const Track& t) { return t.misses && t.unseen_s > std::min(T(MEM), T(YMEM) * t.hits); }), tracks_.end());
  if (!warp && dt > 0 && T(SHAKE) > 0) follow_boxes(dt);
}

void Tracks::follow_boxes(double dt) {
  if (tracks_.empty()) return;
  const double span = view_[2] - view_[0];
  Pair prior, shift{}, var;
  for (int a = 0; a < 2; ++a) {
    if (!shake_[a]) shake_[a] = sq(T(SHAKE0) * span);
    pan_[a] *= std::exp(-dt / T(PAN_T));
    for (Track& t : tracks_) t.axes[a].at += pan_[a] * dt;
    var[a] = prior[a] = (shake_[a] + sq(T(SHAKE) * span)) * dt * dt;
  }
  for (int round = 0; round < 3; ++round) {
    Pair sum{}, weight{1 / prior[0], 1 / prior[1]};
    for (const Track& t : tracks_) {
      if (t.misses) continue;
      Expected e = expect(t, var);
      const Expected own = expect(t, {});
      e.at[0] += shift[0], e.at[1] += shift[1];
      double best = 0, distance = 0, d = 0;
      const Seen* match = nullptr;
      for (const Seen& s : seen_) {
        if (const double odds = log_odds(t, e, s, &d); odds > best) best = odds, distance = d, match = &s;
      }
      if (!match) continue;
      for (int a = 0; a < 2; ++a) {
        const double w = own.weight[a] * (T(NU) + 4) / (T(NU) + distance);
        sum[a] += w * (match->at[a] - own.at[a]), weight[a] += w;
      }
    }
    for (int a = 0; a < 2; ++a) shift[a] = sum[a] / weight[a], var[a] = 1 / weight[a];
  }
  for (int a = 0; a < 2; ++a) {
    for (Track& t : tracks_) t.axes[a].at += shift[a], t.axes[a].at_var += var[a] * T(RS);
    pan_[a] += -std::expm1(-dt / T(PAN_G)) * shift[a] / dt;
    shake_[a] += -std::expm1(-dt / T(SHAKE_T)) * ((sq(shift[a]) + var[a]) / (dt * dt) * 1.0 - sq(T(SHAKE) * span) - shake_[a]);
    shake_[a] = std::max(shake_[a], 1e-9);
  }
}

void Tracks::odds(double* out) const {
  double distance;
  for (const Track& t : tracks_) {
    const Expected e = expect(t, {});
    for (const Seen& s : seen_) *out++ = log_odds(t, e, s, &distance);
  }
}

void Tracks::correct(Track& t, const Seen& s) const {
  double d = 0;
  log_odds(t, expect(t, {}), s, &d);
  const auto noise = noise_var(t.size);
  const double doubt = std::max(1.0, (T(NU) + d) / (T(NU) + 4));
  for (int a = 0; a < 4; ++a) t.axes[a].correct(s.at[a] - t.axes[a].at, noise[a] * doubt);
  t.size = {std::exp(t.axes[2].at), std::exp(t.axes[3].at)};
  t.seen_s += t.misses ? 0 : t.unseen_s;
  t.kind = s.detection.kind, t.score = s.detection.score, t.unseen_s = 0, t.misses = -1, ++t.hits;
}

Track Tracks::start(const Seen& s, int64_t id) const {
  Track t{{}, {std::exp(s.at[2]), std::exp(s.at[3])}, id, s.detection.kind, s.detection.score};
  const auto noise = noise_var(t.size);
  const double area = t.size[0] * t.size[1], rate_var[] = {sq(T(V0X)) * area, sq(T(V0Y)) * area, sq(T(VS)), sq(T(VS))};
  for (int a = 0; a < 4; ++a) t.axes[a] = {s.at[a], 0, noise[a], 0, rate_var[a]};
  t.misses = -1;
  return t;
}

int64_t Tracks::settle(const std::vector<int>& track_of, int64_t next_id, int64_t* ids, float* boxes) {
  for (size_t i = 0; i < seen_.size(); ++i) {
    const Track* t = nullptr;
    if (track_of[i] >= 0) correct(tracks_[track_of[i]], seen_[i]), t = &tracks_[track_of[i]];
    else if (seen_[i].sound) t = &tracks_.emplace_back(start(seen_[i], next_id++));
    ids[i] = t ? t->id : -1;
    const Box box = t ? t->box() : seen_[i].detection.box;
    std::copy(box.begin(), box.end(), boxes + 4 * i);
  }
  for (Track& t : tracks_) ++t.misses;
  return next_id;
}

bool Tracks::hidden(const Track& t) const {
  if (!t.misses || t.seen_s < T(HID_N) || t.unseen_s > T(HID_T) * t.seen_s || t.axes[0].at_var > sq(T(HID) * t.size[0])) return false;
  const Box b = t.box();
  if (b[0] < view_[0] || b[2] > view_[2]) return false;
  double cover = 0;
  for (const Seen& s : seen_) {
    const Box& o = s.detection.box;
    cover += std::max(0.0, std::min(b[2], o[2]) - std::max(b[0], o[0])) * std::max(0.0, std::min(b[3], o[3]) - std::max(b[1], o[1]));
  }
  return cover >= T(COVER) * t.size[0] * t.size[1] || t.unseen_s < 0.1;
}

}  // namespace kerbsight::tracking
