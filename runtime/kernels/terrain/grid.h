// Measured points, sorted by bearing and range from the body origin.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

namespace kerbsight::terrain {

constexpr int kRays = 360;  // ray 0 begins where sector 0 does, and five make a sector
constexpr int kStride = 2;  // every second pixel of a row is a point
constexpr float kRayRad = 6.2831853f / kRays;

struct Camera {
  std::array<float, 9> to_body;  // from (x, y, 1) in pixels to a ray of depth 1, row by row
  std::array<float, 3> position;
  float focal, baseline, doffs;
  // Rows are taken about a third of a degree apart. Columns are not thinned, because poles are thin.
  int row_stride() const { return kStride * std::max(1, int(focal / 340)); }
};

struct Point {
  float range, z;
};

class Grid {
 public:
  struct Cell {
    const Point *first, *last;
    const Point* begin() const { return first; }
    const Point* end() const { return last; }
  };

  // Keeps the valid points that are nearer than `limit` and lower than `ceiling + rise * range`.
  void fill(const Camera& camera, const float* disparity, const bool* valid, int width, int height, float limit,
            float ceiling, float rise);

  int bins() const { return int(edges_.size()) - 1; }
  float edge(int bin) const { return edges_[bin]; }
  int bin_of(float range) const;
  bool empty(int ray) const { return starts_[ray * bins()] == starts_[(ray + 1) * bins()]; }
  Cell cell(int ray, int bin) const {
    const int at = ray * bins() + bin;
    return {points_.data() + starts_[at], points_.data() + starts_[at + 1]};
  }

 private:
  void lay_out(float focal_baseline, float limit);

  std::vector<float> edges_;
  std::vector<uint16_t> bin_table_;
  float table_scale_ = 0;
  std::vector<int> starts_, keys_;
  std::vector<Point> points_, unsorted_;
};

}  // namespace kerbsight::terrain
