// The map's hazards, in the body frame, each with the evidence for it. One stays until it is seen to be gone,
// is found again and so replaced, or has been left behind.
#pragma once

#include "scan.h"

namespace kerbsight::terrain {

class Hazards {
 public:
  explicit Hazards(const Vehicle& vehicle) : vehicle_(vehicle) {}

  // `doubt` and `slip` are what this step adds to those of each hazard.
  void move(const Pose& step, float doubt, float slip);
  // The scans are those of the cameras that work. Their hazards inherit the evidence of those that they replace.
  void update(const std::vector<Scan*>& scans);
  // The nearest that it may be. It cannot have passed into the vehicle.
  Vector nearest_place(const Hazard& hazard) const;

  std::vector<Hazard> all;

 private:
  bool stands_in(const Scan& scan, const Hazard& slipped) const;

  Vehicle vehicle_;
};

}  // namespace kerbsight::terrain
