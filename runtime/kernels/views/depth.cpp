// From a depth camera's image to disparity, in one pass.

#include <algorithm>

#include "../common/clones.h"
#include "views.h"

namespace kerbsight::views {
namespace {

constexpr uint16_t kNoEchoMm = 65535;  // some cameras give this in place of 0

inline bool measured(uint16_t mm) { return (mm > 0) & (mm < kNoEchoMm); }
inline bool measured(float m) { return ((m > 0) & (m < INFINITY)) | (m == -INFINITY); }  // the last is too near
inline float shift(float product, uint16_t mm) { return 1000 * product / mm; }
inline float shift(float product, float m) { return m > 0 ? product / m : INFINITY; }

template <class Depth>
inline int convert(const Depth* __restrict depth, int count, DepthRow row, float* __restrict pixels, uint8_t* __restrict valid, uint8_t* __restrict confidence) {
  int found = 0;
  for (int x = 0; x < count; ++x) {
    const int sound = measured(depth[x]);
    const float value = std::min(shift(row.product + x * row.growth, depth[x]) - row.doffs, row.highest);
    pixels[x] = sound ? value : 0, valid[x] = sound, confidence[x] = -sound, found += sound;
  }
  return found;
}

}  // namespace

VECTORISED int to_disparity(const uint16_t* mm, int count, DepthRow row, float* pixels, uint8_t* valid, uint8_t* confidence) {
  return convert(mm, count, row, pixels, valid, confidence);
}

VECTORISED int to_disparity(const float* m, int count, DepthRow row, float* pixels, uint8_t* valid, uint8_t* confidence) {
  return convert(m, count, row, pixels, valid, confidence);
}

}  // namespace kerbsight::views
