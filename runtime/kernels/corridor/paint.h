// From one camera's rays and mask to the cells of a grid, and to the points where each ray ends.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace kerbsight::corridor {

constexpr int kRays = 360;  // as in the terrain kernel

enum Cell : uint8_t { kUnknown, kFree, kWalkable, kOffLimits, kKerb, kObstacle, kDrop };  // scene.types.Cell
enum Label : uint8_t { kUnseen, kOther, kWay };  // as in scene.overlay

// x runs down the rows and y along them.
struct Layout {
  float x, y, cell;
  int rows, cols;

  int row_of(float at) const { return int(std::clamp((at - x) / cell, 0.f, float(rows))); }
  int col_of(float at) const { return int(std::clamp((at - y) / cell, 0.f, float(cols))); }
};

// Which rays cross a cell, and between which ranges, in millimetres.
struct Span {
  uint16_t near, far, first, count;
};

// By ray: where the ground comes into view, where the free way ends, the nearest hazard, and its step's height.
struct Rays {
  const float *nearest, *clear, *range, *kerb;
};

// The columns that the vehicle covers going straight ahead, and where in them a camera should show something.
struct Lane {
  int first, count;
  bool* looked;
};

// A mask that was laid on the ground, and where the vehicle is now in the body frame of that time.
struct Overlay {
  const uint8_t* labels;
  Layout layout;
  float forward, left, cos, sin;

  float row(float x, float y) const { return (cos * x - sin * y + forward - layout.x) / layout.cell; }
  float col(float x, float y) const { return (sin * x + cos * y + left - layout.y) / layout.cell; }
  bool holds(float row, float col) const { return row >= 0 && col >= 0 && row < layout.rows && col < layout.cols; }
  uint8_t at(float row, float col) const { return holds(row, col) ? labels[int(row) * layout.cols + int(col)] : 0; }
};

struct End {
  float x, y, blocked;  // 0 where the ray only ran out of view or reach
};

// Raises `cells` to what this camera shows. `overlay` is null without a segmenter.
void paint(const Layout& layout, const Span* spans, const Rays& rays, const Overlay* overlay, uint8_t* cells, Lane lane);

// Raises the cells under a hazard, which is as wide as its ray. `kerb` is its step's height, or NaN.
void stamp(const Layout& layout, float x, float y, float kerb, uint8_t* cells);

// How far ahead the lane is `drivable`, from the first ground in view. That must be drivable itself.
float free_length(const Layout& layout, const uint8_t* cells, Lane lane, uint8_t drivable);

// The end of each ray that begins on ground where the vehicle may drive.
std::vector<End> ends(const Rays& rays, const Overlay* overlay, float reach, float cell);

}  // namespace kerbsight::corridor
