// The range of a blank thing from its two upright sides, which are too little for the matcher to vouch for.
#pragma once

#include "panorama.h"

namespace kerbsight::terrain {

// The larger disparity of the two ends of the one colour that runs through this pixel; 0 if neither is in
// both views.
float side_disparity(const Camera& camera, const Pictures& pictures, int x, int y);

}  // namespace kerbsight::terrain
