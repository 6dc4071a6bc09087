// Places level edges by how they move up or down the image: the vehicle's travel is a second, upright baseline.
#pragma once

#include <deque>

#include "scan.h"

namespace kerbsight::terrain {

// One camera's earlier edges.
class Parallax {
 public:
  // Adds the outlines that can be placed to the scan's hazards, and shortens its free space for those that
  // cannot. Such an outline still leaves `allowance` of way from the body origin, to find out in.
  void place(Scan& scan, const Pose& pose, float allowance);
  void forget() { keyframes_.clear(); }

  struct Keyframe {
    Pose pose;
    Camera camera;
    int width, count;  // of the strips
    std::vector<Edge> edges;
    std::vector<int> starts;
    float brightness;
  };

 private:
  std::deque<Keyframe> keyframes_;  // the newest first
  std::vector<bool> doubted_;       // by strip: an edge may have hung in the way, in the last frame
};

}  // namespace kerbsight::terrain
