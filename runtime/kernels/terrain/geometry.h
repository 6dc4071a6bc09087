// The camera, the vehicle and a hazard. The body frame is x forward, y left, z up, and lengths are metres.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <vector>

#include "../common/clones.h"

namespace kerbsight::terrain {

constexpr float kPi = 3.14159265f;
constexpr float kDegree = kPi / 180;
constexpr float kFar = 1e6f;

struct Vector {
  float x, y, z;
  Vector operator+(Vector other) const { return {x + other.x, y + other.y, z + other.z}; }
  Vector operator-(Vector other) const { return {x - other.x, y - other.y, z - other.z}; }
  Vector operator*(float factor) const { return {x * factor, y * factor, z * factor}; }
  float dot(Vector other) const { return x * other.x + y * other.y + z * other.z; }
  float level() const { return std::sqrt(x * x + y * y); }
};

// A body frame's place and heading in another.
struct Pose {
  Vector position{};
  float cos = 1, sin = 0;

  Vector turned(Vector v) const { return {cos * v.x - sin * v.y, sin * v.x + cos * v.y, v.z}; }
  Vector turned_back(Vector v) const { return {cos * v.x + sin * v.y, cos * v.y - sin * v.x, v.z}; }
  Vector outer(Vector point) const { return turned(point) + position; }
  Vector inner(Vector point) const { return turned_back(point - position); }
  Pose then(const Pose& step) const {
    const Vector heading = turned({step.cos, step.sin, 0});
    return {outer(step.position), heading.x / heading.level(), heading.y / heading.level()};
  }
};

struct Camera {
  int width, height;
  float focal, centre_x, centre_y, baseline, doffs, max_disparity;
  Vector right, down, forward;  // its axes
  Vector position;              // over the ground that was fitted in this frame
  float lift;                   // the body origin lies this far under that ground
  float reach;

  float product() const { return focal * baseline; }  // of a point's distance and its disparity
  Vector ray(float x, float y) const { return right * ((x - centre_x) / focal) + down * ((y - centre_y) / focal) + forward; }
  // The pixel in a direction, and as z that direction's depth.
  Vector pixel(Vector direction) const {
    const float depth = direction.dot(forward), scale = focal / std::max(depth, 1e-6f);
    return {centre_x + direction.dot(right) * scale, centre_y + direction.dot(down) * scale, depth};
  }
};

struct Vehicle {
  float width, length;
  float bottom, top;  // the heights between which space must be free: over the ground, or around a drone
  float step, slope;  // what it can climb, as a rise and as a tangent
  bool flying;
};

enum Kind : int {
  kBody,     // something that stereo measured in the vehicle's way
  kOutline,  // a level edge, placed by how it moved in the image
  kStep,     // the ground rises or falls
  kEnd,      // the ground ends abruptly: a blank wall, a crest or a cliff
};

// All floats, so that Python can store a list of them as an array.
struct Hazard {
  float kind;
  float x, y, radius;
  float bottom, top;
  float kerb = NAN;    // if it is a step to more ground: its height, negative for a drop
  float short_by = 0;  // the free way ends this far before it
  float evidence = 1;  // see kConfirmed
  float doubt = 0;     // how far it may be from its place, in any direction
  float slip = 0;      // how much further back it may be, after travel that nothing measured
  float in_view = 1;   // a camera can tell whether it is still there

  bool on_ground() const { return kind >= float(kStep); }
};

// atan2 to within 0.04 degrees, in a form that compilers vectorise.
inline float angle_of(float y, float x) {
  const float ax = std::fabs(x), ay = std::fabs(y);
  const float t = std::min(ax, ay) / (std::max(ax, ay) + 1e-12f), t2 = t * t;
  float angle = t * (0.995354f + t2 * (-0.288679f + t2 * 0.079331f));
  angle = ay > ax ? kPi / 2 - angle : angle;
  return std::copysign(x < 0 ? kPi - angle : angle, y);
}

inline float median(float a, float b, float c) { return std::max(std::min(a, b), std::min(std::max(a, b), c)); }

inline float quantile(std::vector<float>& values, float share) {
  if (values.empty()) return NAN;
  const auto at = values.begin() + int(share * (values.size() - 1) + 0.5f);
  std::nth_element(values.begin(), at, values.end());
  return *at;
}

inline int floored(float value) { return int(std::floor(std::clamp(value, -1e6f, 1e6f))); }

}  // namespace kerbsight::terrain
