// One frame's disparity by bearing and elevation from the camera, so that each column is an upright plane.
#pragma once

#include "geometry.h"

namespace kerbsight::terrain {

struct Pictures {
  const float* disparity;
  const bool* valid;
  const uint8_t* noise;  // in 64ths of a pixel; may be null
  const bool* mask;      // the vehicle's own body; may be null
  const uint8_t* left;
  const uint8_t* right;  // null for a depth camera
  int channels;
};

// A sample is the product of focal length and baseline over the distance along its ray, which is about its
// disparity. Rows run upwards, and columns counter-clockwise. A cell is the median of three samples of a row.
struct Panorama {
  static constexpr float kUnmatched = -1, kOutOfView = -2;
  static constexpr int kFine = 3;
  struct Pixel {
    int16_t x, y;
  };

  Panorama(const Camera& camera, const Vehicle& vehicle, const Pictures& pictures);

  int at(int column, int row) const { return column * rows + row; }
  float elevation(float row) const { return lowest + row * spacing; }
  float row_of(float tangent) const { return (angle_of(tangent, 1) - lowest) / spacing; }
  // The place among the samples' columns, of which the first covers 0 to 1.
  float fine_column_of(float x, float y) const {
    return angle_of(facing.cos * y - facing.sin * x, facing.cos * x + facing.sin * y) / spacing + middle;
  }
  Vector direction(float fine_column) const {
    const float bearing = (fine_column - middle) * spacing;
    return facing.turned({std::cos(bearing), std::sin(bearing), 0});
  }
  float column_rad() const { return kFine * spacing; }

  Pose facing;
  int columns = 0, rows = 0;
  float spacing, lowest, middle;
  float noise;  // the median that the matcher states
  std::vector<float> sin, cos, tan;  // of each row's elevation
  std::vector<float> plane;          // the sample that level ground would give in each row
  std::vector<float> samples, cells;
  std::vector<Pixel> pixels;      // of each cell
  std::vector<float> cell_noise;  // what the matcher states for it

 private:
  void lay_out(const Camera& camera, const Vehicle& vehicle);
  void merge(const Camera& camera, const Pictures& pictures, int column, const int* places, const float* depths);
  void trim_margin(const Camera& camera, int column);
  void trim_fringe(int column);
  void trim_left(const Camera& camera);
};

}  // namespace kerbsight::terrain
