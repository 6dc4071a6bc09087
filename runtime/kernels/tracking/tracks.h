// One camera's tracks: a Kalman filter for each box, and one for the shift that all boxes share.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace kerbsight::tracking {

using Box = std::array<double, 4>;   // left, top, right, bottom
using Warp = std::array<double, 9>;  // a homography, row by row

using Tuning = std::array<double, 32>;

struct Detection {
  Box box;
  double score;
  int64_t kind;
};

// A quantity and its rate, with their covariance.
struct Axis {
  double at = 0, rate = 0, at_var = 0, cross = 0, rate_var = 0;

  void predict(double elapsed_s, double drift, double memory_s);
  void correct(double error, double noise_var);
};

struct Track {
  std::array<Axis, 4> axes;  // the centre's x and y, and the logarithms of width and height
  std::array<double, 2> size;
  int64_t id, kind;
  double score, unseen_s = 0, seen_s = 0;
  int hits = 1, misses = 0;

  Box box() const;
};

class Tracks {
 public:
  explicit Tracks(const Tuning& tuning) : tuning_(tuning) {}

  // Move on to a new frame. Without a warp, the camera's motion is taken from the detections.
  void advance(double elapsed_s, const Warp* warp, const std::vector<Detection>& detections);
  // Tracks by detections: the log odds that the two are one object, or 0 where they are against.
  void odds(double* out) const;
  // `track_of` has a track's index, or -1, for each detection. Returns the next unused id.
  int64_t settle(const std::vector<int>& track_of, int64_t next_id, int64_t* ids, float* boxes);
  bool hidden(const Track& track) const;

  const std::vector<Track>& all() const { return tracks_; }
  size_t detections() const { return seen_.size(); }

 private:
  struct Seen {
    std::array<double, 4> at;
    Detection detection;
    bool sound;
  };
  using Pair = std::array<double, 2>;
  struct Expected {
    std::array<double, 4> at, weight;
    double best, reach;
  };

  std::array<double, 4> noise_var(const Pair& size) const;
  Expected expect(const Track& track, const Pair& shift_var) const;
  double log_odds(const Track& track, const Expected& expected, const Seen& seen, double* distance) const;
  void follow_boxes(double elapsed_s);
  void correct(Track& track, const Seen& seen) const;
  Track start(const Seen& seen, int64_t id) const;

  Tuning tuning_;
  std::vector<Track> tracks_;
  std::vector<Seen> seen_;
  Pair pan_{}, shake_{};
  Box view_{1e30, 1e30, -1e30, -1e30};
};

}  // namespace kerbsight::tracking
