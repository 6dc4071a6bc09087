// What one camera measured in one frame: the ground, the things on it, and the space that it saw through.
#pragma once

#include "strips.h"

namespace kerbsight::terrain {

// What a camera says of a place.
enum Footing {
  kNotInView,
  kGap,      // nothing was measured here, but nothing large can be hiding
  kBlocked,  // nothing from here on counts
  kVeiled,   // the ground is sound, but the space above it was not seen to be empty
  kPaint,    // blank paint that runs under the view; only what was measured earlier tells that it is level
  kFree,
};

// One column of the panorama, by level range from the camera.
struct Column {
  struct Stretch {
    float from, to;
  };
  float entry = kFar;             // the ground comes into view; for a drone, matching begins
  float paint = 0;                // from the entry to here lies blank paint
  float exit = kFar;              // and leaves it again, at the side of the image
  std::vector<Stretch> measured;  // no step can be hiding here
  float end = kFar;               // nothing from here on counts, whatever was seen earlier
  float air = kFar;               // the space that the vehicle needs was seen to be empty this far
  float headroom = kFar;          // from here on, all of that space is in view
  std::vector<std::array<float, 2>> levels;  // the ground's range and height, outwards
  std::vector<int> hazards;

  float level(float range) const;
};

// The lower outline of something that stereo cannot place, in one strip.
struct Outline {
  int edge, upper;  // the upper one is -1 if it has none
  bool body_above;  // false where only the upper outline shows, as `edge`
  float measured;   // the range of what stereo found around it
  float support;    // the range of what is at its nearer end; 0 if one is out of view
  float at_least;   // it is taken to be no nearer than this, until it moves; kFar if it limits nothing yet
};

class Scan {
 public:
  Scan(const Camera& camera, const Vehicle& vehicle, const Pictures& pictures, Panorama panorama, Strips strips);

  // `offset` is from the camera.
  int column_of(Vector offset) const;  // or -1
  Footing footing(int column, float range) const;
  float range_of(float sample, int row) const { return camera.product() * panorama.cos[row] / sample; }
  float too_near() const { return camera.product() / (camera.max_disparity + camera.doffs); }
  float height_at(float range, int row) const { return camera.position.z + range * panorama.tan[row]; }
  float grazing(float sample) const { return sample * camera.position.z / camera.product(); }  // the angle's sine
  // Of ground with this sample, if it is at least `own` up close.
  float noise_at(float sample, float own = 0) const {
    const float near = std::max(noise, own), far = slip / grazing(sample);
    return std::sqrt(near * near + far * far);
  }
  float kerb_height(int column, int row, float range, float level) const;
  bool edge_near(Vector pixel, float rows) const;
  Hazard hazard(Kind kind, float fine_column, float fine_width, float range, float bottom, float top) const;
  void add(const Hazard& hazard);

  Camera camera;
  Vehicle vehicle;
  Panorama panorama;
  Strips strips;
  std::vector<Column> columns;
  std::vector<uint8_t> ground, sky;  // for each cell
  std::vector<Hazard> hazards;
  std::vector<Outline> outlines;
  float noise;        // of a difference of disparity on the ground, as it was measured
  bool from_depth;    // a camera's own depth, and no matcher's
  float slip = 0;     // the misalignment of the rows that far ground shows
  float noise_share;  // that over what the matcher states there

 private:
  void discount_echoes();
};

void follow_ground(Scan& scan);
void find_stixels(Scan& scan);
void check_air(Scan& scan, const Pictures& pictures);

}  // namespace kerbsight::terrain
