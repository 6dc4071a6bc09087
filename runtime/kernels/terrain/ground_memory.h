// A grid that rolls with the vehicle, of when each place was last measured to be free.
#pragma once

#include "scan.h"

namespace kerbsight::terrain {

class GroundMemory {
 public:
  struct Cell {
    int32_t x = INT32_MIN, y = 0;  // which place it holds now
    double measured = -kFar, driven = -kFar;  // times, in seconds
    bool headroom = false;                    // all the space above it has been in view, and empty
    bool known() const { return measured > -kFar || driven > -kFar; }
  };

  explicit GroundMemory(float reach);

  // Points are in the body frame, which lies at `pose`.
  Cell at(const Pose& pose, Vector point) const;
  void add(const Scan& scan, const Pose& pose, double now);
  void drive(const Vehicle& vehicle, const Pose& pose, double now);
  void forget();

  const float cell;

 private:
  Cell& claim(int x, int y);

  std::vector<Cell> cells_;
};

}  // namespace kerbsight::terrain
