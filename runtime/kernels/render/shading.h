// The colour of a run of pixels on one face. Textures are fixed to the surface and filtered to the pixel.
#pragma once

#include "visibility.h"

namespace render {

constexpr int kRun = 64;

// Up to kRun pixels of one row, with the share of each that the face covers.
struct Run {
  int x, y, count;
  const float* cover;
  float* sum[3];  // blue, green and red, which the run's colour is added to
};

// What is constant over a face.
struct Surface {
  Surface(const World& world, const Camera& camera, const Face& face);

  const Face& face;
  Material material;
  Linear ray_u, ray_v;       // a ray's part along each texture axis
  float origin_u, origin_v;  // the camera's place on those axes
  float shift_u, shift_v;    // gives each solid its own grain
  float ambient, direct;
};

void shade_face(const Surface& surface, const Run& run);
void shade_sky(const World& world, const Camera& camera, const Run& run);

// Turns a row of summed colours into a sensor's interleaved bytes.
void expose(float* const sum[3], int width, float gain, float noise, uint32_t key, uint8_t* bgr);

inline uint32_t mix(uint32_t bits) {
  bits = (bits ^ bits >> 16) * 0x7feb352dU;
  bits = (bits ^ bits >> 15) * 0x846ca68bU;
  return bits ^ bits >> 16;
}

}  // namespace render
