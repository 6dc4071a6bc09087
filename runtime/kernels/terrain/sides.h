// The range of a blank thing from its two upright sides, which are too little for the matcher to vouch for.
#pragma once

#include "panorama.h"
#include "thresholds.h"

namespace kerbsight::terrain {

struct Sides {
  float left = 0, right = 0;  // 0 where one does not show in both views

  float nearer() const { return std::max(left, right); }
  // The same, if both are about as near, and so are likely the blank's own and not those of things before it.
  float agreed() const { return nearer() < kPlacedRatio * std::min(left, right) ? nearer() : 0; }
};

// The disparities of both ends of the blank that covers a pixel, along its row.
Sides side_disparities(const Camera& camera, const Pictures& pictures, int x, int y);

}  // namespace kerbsight::terrain
