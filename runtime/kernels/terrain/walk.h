// Follows the ground outwards along each ray, and finds where it is blocked or no longer seen.
#pragma once

#include "grid.h"

namespace kerbsight::terrain {

struct Limits {
  float step, slope, height;  // what the vehicle can climb, as a rise and as a tangent, and pass under
  float reach;
  bool flying;  // if so, whatever lies in a band of `height` around z = 0 blocks, and no ground is needed
};

// What one ray found. NaN stands for nothing.
struct Finding {
  float range;   // to the nearest obstacle or drop
  float top;     // the height of what was seen of it
  float kerb;    // if it is a step to more ground: its height, negative for a drop
  float level;   // the height of the ground in front of it
  float clear;   // where the unbroken ground ends; 0 if it never begins
};

// `nearest` holds, for each ray, the range at which level ground comes into view.
void walk(const Grid& grid, const Camera& camera, const Limits& limits, const float* nearest, Finding* findings);

}  // namespace kerbsight::terrain
