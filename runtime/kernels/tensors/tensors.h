// The loops on either side of a network that NumPy would need several passes for.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../common/clones.h"

namespace kerbsight::tensors {

// A map for each class. Its rows are contiguous, and the strides count values.
struct Maps {
  const float* values;
  int classes, height, width;
  std::ptrdiff_t class_stride, row_stride;

  const float* row(int class_id, int y) const { return values + class_id * class_stride + y * row_stride; }
};

// Along one axis, pixel i lies at step * i + first in the maps.
struct Axis {
  double step, first;
  int pixels;
};

// For each pixel, the first of the classes whose bilinear value is the largest.
template <class Label>
void best_classes(const Maps& maps, const Axis& across, const Axis& down, Label* out);

}  // namespace kerbsight::tensors
