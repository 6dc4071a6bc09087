// The plane that a ground vehicle stands on, found anew in each frame.
#pragma once

#include <optional>

#include "panorama.h"

namespace kerbsight::terrain {

// Where the ground is expected.
struct Prior {
  Vector down;   // in the optical frame
  float tilt;    // by which the ground may differ from that
  float height;  // of the camera, or 0 if it is not known
};

// The ground's normal in the optical frame, pointing down and as long as the camera is high, if it is credible.
// The camera's axes must be the optical frame's.
std::optional<Vector> find_plane(const Camera& camera, const Pictures& pictures, const Prior& prior);

}  // namespace kerbsight::terrain
