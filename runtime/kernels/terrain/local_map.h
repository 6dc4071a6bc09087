// The one map around the vehicle: its hazards, the ground that it remembers, and this cycle's scans.
#pragma once

#include <memory>

#include "ground_memory.h"
#include "hazards.h"
#include "parallax.h"

namespace kerbsight::terrain {

constexpr int kRays = 360;  // ray 0 begins where sector 0 does, and five make a sector
constexpr float kRayRad = 2 * kPi / kRays;

// What lies along one line from the body. NaN stands for nothing.
struct Reading {
  float begin = INFINITY;  // where it comes into a camera's view
  float clear = 0;         // where its unbroken free way ends
  float unseen = INFINITY;  // where it first crosses what was never in view
  float range = NAN;       // to the nearest confirmed hazard, of which the rest tells
  float kerb = NAN, level = NAN;
  float held = 0;  // 1 if no camera can look at it, and 2 if its place is not known either
};

class LocalMap {
 public:
  LocalMap(const Vehicle& vehicle, float reach, int cameras);

  // `slip` is travel ahead that nothing measured, or negative if that did not happen after all, and `doubt` an error in any direction.
  void move(const Pose& step, float doubt, float slip);
  // Whether the ground just before a camera's view was measured, so that the view's level follows from it.
  bool anchored(const Scan& scan) const;
  // Takes each camera's scan, or null. One that is not trusted gives hazards, but no free ground.
  void update(const std::vector<std::shared_ptr<Scan>>& scans, const std::vector<bool>& trusted, double now, float allowance);

  struct Query {
    const float* blind;  // by ray: from where a camera that is blind should see
    float urgent;        // within this of the body origin, there is no time to wait for more evidence
  };
  void read_rays(const Query& query, Reading* rays) const;
  // The strip that the body covers going straight ahead (1) or back (-1), from its bumper.
  Reading read_strip(const Query& query, int direction) const;

  size_t cameras() const { return parallax_.size(); }

  Hazards hazards;

 private:
  // Along a line, up to a hazard at `limit`. Its first `excused` metres may lie under the view, unseen.
  void walk(const Query& query, Vector from, Vector direction, float limit, float excused, Reading& reading) const;
  bool faces(Vector direction) const;
  bool counts(const Hazard& hazard, float range, const Query& query) const;

  Vehicle vehicle_;
  float reach_;
  Pose pose_;  // in the frame of the first cycle
  double now_ = 0;
  float blind_zone_ = 0;  // the range from the body origin at which the views begin
  GroundMemory memory_;
  std::vector<Parallax> parallax_;
  std::vector<std::shared_ptr<Scan>> trusted_;
};

}  // namespace kerbsight::terrain
