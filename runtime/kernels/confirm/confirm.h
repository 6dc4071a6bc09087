#pragma once

#include <cstdint>

#include "planes.h"

namespace kerbsight::confirm {

// Packed grey views, and the left one's disparity.
struct Pair {
  Size size;
  const uint8_t* left;
  const uint8_t* right;
  const float* disparity;
};

// Writes 1 where the views confirm the disparity, and their correlation from 0 to 255.
void confirm(const Pair& pair, bool with_surfaces, uint8_t* confirmed, uint8_t* correlation);

// Clears the mask's 4-connected patches that are smaller than `least_px` or, if there are seeds, hold none.
void remove_specks(uint8_t* mask, Size size, int least_px, const uint8_t* seeds);

}  // namespace kerbsight::confirm
