// One camera's tracks: a Kalman filter for each box, and an estimate of the shift that all boxes share.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace kerbsight::tracking {

using Pair = std::array<double, 2>;
using Box = std::array<double, 4>;   // left, top, right, bottom
using Warp = std::array<double, 9>;  // a homography, row by row

// Field for field, the Tuning of tracking/tracker.py, which explains them.
struct Tuning {
  double edge_noise, edge_wander, first_speed, speed_wander, growth_wander, tail;
  double match_odds, missed_odds, score_odds, memory_s, shake, hidden_spread;
};

struct Detection {
  Box box;
  double score;
  int64_t kind;
};

// A quantity and its rate, with their covariance.
struct Axis {
  double at, rate, at_var, cross, rate_var;

  void predict(double elapsed_s, double wander_var, double fading_s);
  void correct(double error, double noise_var);
};

struct Track {
  std::array<Axis, 4> axes;  // the centre's x and y, and the logarithms of width and height
  Pair size;
  int64_t id, kind;
  double seen_s = 0, unseen_s = 0;
  bool missed = false;  // in the last frame that was settled

  Box box() const;
};

class Tracks {
 public:
  explicit Tracks(const Tuning& tuning) : tuning_(tuning) {}

  // Move on to a new frame. Whatever camera motion the warp leaves is taken from the detections.
  void advance(double elapsed_s, const Warp* warp, const std::vector<Detection>& detections);
  // Tracks by detections: the log odds that the two are one object, or 0 where they are against.
  void odds(double* out) const;
  // `track_of` has a track's index, or -1, for each detection. Returns the next unused id.
  int64_t settle(const std::vector<int>& track_of, int64_t next_id, int64_t* ids);
  // Whether a track was not detected, but is very likely still there.
  bool hidden(const Track& track) const;

  const std::vector<Track>& all() const { return tracks_; }
  std::size_t detections() const { return seen_.size(); }

 private:
  using Point = std::array<double, 4>;  // as Track::axes

  struct Seen : Detection {
    Point at;
    bool sound;
  };
  struct Expected {
    Point at, weight;
    int64_t kind;
    double best, reach;  // the log odds of an exact fit, and the misfit at which they fall to 0
  };
  struct Match {
    const Seen* seen = nullptr;
    double odds = 0;
  };

  Point noise_var(const Pair& size) const;
  Expected expect(const Track& track, const Pair& shift = {}, const Pair& shift_var = {}) const;
  static double misfit(const Expected& expected, const Seen& seen);
  double log_odds(const Expected& expected, const Seen& seen) const;
  double trust(const Expected& expected, const Seen& seen) const;
  Match best_match(const Expected& expected) const;

  void take(const std::vector<Detection>& detections);
  void forget();
  void predict(Track& track, double elapsed_s) const;
  void shift_all(const Pair& shift);
  void follow_jolt();
  void follow_shake(double elapsed_s);
  void correct(Track& track, const Seen& seen) const;
  Track start(const Seen& seen, int64_t id) const;

  Tuning tuning_;
  std::vector<Track> tracks_;
  std::vector<Seen> seen_;
  Pair pan_{}, shake_var_{};            // the shared shift's speed in pixels a second, and how it scatters
  Box view_{1e30, 1e30, -1e30, -1e30};  // around every box so far, which stands for the image
};

}  // namespace kerbsight::tracking
