// A stereo renderer of convex solids. Lengths are metres, and pixel centres lie on whole numbers.
#pragma once

#include <cstdint>
#include <vector>

namespace render {

struct Vec {
  double x, y, z;
};
inline double dot(Vec a, Vec b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
inline Vec operator*(Vec a, double k) { return {a.x * k, a.y * k, a.z * k}; }
inline Vec operator+(Vec a, Vec b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }

// The inside is where dot(normal, point) <= offset.
struct Plane {
  Vec normal;
  double offset;
};

// The fields of kerbsight_runtime.sim.Material, in order.
struct Material {
  float colour[3], grain, tile[2], joint, turn, window_pitch, speck, mirror;
};

// An upright prism: its sides in order, then its top, then its bottom.
struct Solid {
  std::vector<Plane> planes;
  Material material;
};

// The fields of kerbsight_runtime.sim.Sky, in order.
struct Sky {
  float zenith[3], horizon[3], clouds, sun[3], sunlight;
};

struct World {
  std::vector<Solid> solids;
  Sky sky;
  uint32_t seed;
};

struct Camera {
  Vec origin, right, down, forward;
  double focal, centre_x, centre_y;
  int width, height;
};

// Writes height x width x 3 bytes.
void photograph(const World& world, const Camera& camera, float gain, float noise, uint32_t seed, uint8_t* bgr);

// For each pixel centre of `left`: 1 / depth, the solid's index (-1 for sky), whether the face is the
// solid's top, and whether `right`, which is `left` moved along its rows, sees the same point.
void measure(const World& world, const Camera& left, const Camera& right, float* nearness, int32_t* ids,
             bool* on_top, bool* visible);

}  // namespace render
