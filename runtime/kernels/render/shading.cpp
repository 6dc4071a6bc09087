#include "shading.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "../common/clones.h"

namespace render {
namespace {

constexpr int kSide = 512, kLevels = 10, kOctaves = 7, kStride = 2 * kSide + 16;
constexpr float kStepsPerSigma = 32;
constexpr float kStainScale = 13.77f, kStainShare = 0.6f;  // stains are the same noise as grain, enlarged

inline float least(float a, float b) { return a < b ? a : b; }
inline float most(float a, float b) { return a > b ? a : b; }
inline float bound(float value, float low, float high) { return least(most(value, low), high); }
inline int floor_int(float value) { return int(value) - (value < float(int(value))); }
inline float blend(float a, float b, float share) { return a + (b - a) * share; }

template <class To, class From>
inline To bits_as(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

// Tileable noise with unit variance and equal power in each octave, as natural surfaces have.
std::vector<float> fractal_noise() {
  std::vector<float> image(kSide * kSide);
  for (int octave = 0; octave < kOctaves; ++octave) {
    const int cell = 1 << octave, wrap = kSide / cell - 1;
    const auto node = [&](int x, int y) {
      return mix((octave * kSide + (y & wrap)) * kSide + (x & wrap) + 1) / 4294967296.f - 0.5f;
    };
    for (int y = 0; y < kSide; ++y)
      for (int x = 0; x < kSide; ++x) {
        const int i = x >> octave, j = y >> octave;
        const float s = float(x & (cell - 1)) / cell, t = float(y & (cell - 1)) / cell;
        image[y * kSide + x] +=
            blend(blend(node(i, j), node(i + 1, j), s), blend(node(i, j + 1), node(i + 1, j + 1), s), t);
      }
  }
  double power = 0;
  for (float value : image) power += value * value;
  for (float& value : image) value /= float(std::sqrt(power / image.size()));
  return image;
}

// The noise at each halving, side by side. A word holds the four texels that one lookup blends.
std::vector<uint32_t> build_pyramid() {
  std::vector<uint32_t> pyramid(kStride * kSide);
  std::vector<float> image = fractal_noise();
  for (int side = kSide; side > 0; side /= 2) {
    const auto at = [&](int x, int y) { return image[(y & (side - 1)) * side + (x & (side - 1))]; };
    const auto byte = [&](int x, int y) { return uint32_t(bound(at(x, y) * kStepsPerSigma + 128.5f, 0, 255)); };
    std::vector<float> half(side * side / 4);
    for (int y = 0; y < side; ++y)
      for (int x = 0; x < side; ++x) {
        pyramid[y * kStride + 2 * (kSide - side) + x] =
            byte(x, y) | byte(x + 1, y) << 8 | byte(x, y + 1) << 16 | byte(x + 1, y + 1) << 24;
        if (side > 1) half[y / 2 * (side / 2) + x / 2] += at(x, y) / 4;
      }
    image.swap(half);
  }
  return pyramid;
}

const uint32_t* pyramid() {
  static const std::vector<uint32_t> table = build_pyramid();
  return table.data();
}

// Adds `weight` times the noise at (u, v), less the detail finer than `blur`. All three are in texels.
inline void add_noise(const float* u, const float* v, const float* blur, float weight, int count,
                      float* __restrict sum) {
  const uint32_t* table = pyramid();
  for (int coarser = 0; coarser < 2; ++coarser) {
    int index[kRun];
    uint32_t quad[kRun];
    float s[kRun], t[kRun], share[kRun];
    for (int i = 0; i < count; ++i) {
      // A float's exponent picks the level, and its mantissa blends that with the next.
      const int bits = bits_as<int>(bound(blur[i], 1, (1 << (kLevels - 1)) - 0.1f));
      const float scale = bits_as<float>((254 - (bits >> 23) - coarser) << 23);
      const float beyond = float(bits & 0x7fffff) * (1.f / 0x800000);
      const int side = int(kSide * scale);
      const float x = u[i] * scale - 0.5f, y = v[i] * scale - 0.5f;
      const int column = floor_int(x), row = floor_int(y);
      index[i] = (row & (side - 1)) * kStride + 2 * (kSide - side) + (column & (side - 1));
      s[i] = x - column, t[i] = y - row;
      share[i] = (coarser ? beyond : 1 - beyond) * (weight / kStepsPerSigma);
    }
    for (int i = 0; i < count; ++i) quad[i] = table[index[i]];
    for (int i = 0; i < count; ++i) {
      const auto texel = [&](int shift) { return float(int(quad[i] >> shift & 255)); };
      sum[i] += share[i] * (blend(blend(texel(0), texel(8), s[i]), blend(texel(16), texel(24), s[i]), t[i]) - 128);
    }
  }
}

// A Linear along one run.
struct Ramp {
  Ramp(Linear f, const Run& run) : first(f.at(run.x, run.y)), per_x(f.per_x), per_y(f.per_y) {}
  float operator[](int i) const { return first + per_x * i; }
  float first, per_x, per_y;
};

// Each pixel's place on the surface, and how far that moves with a step in x or y, in metres.
struct Footprints {
  float u[kRun], v[kRun], u_x[kRun], v_x[kRun], u_y[kRun], v_y[kRun];
};

inline void locate(const Surface& surface, const Run& run, int count, Footprints& at) {
  const Ramp nearness(surface.face.nearness, run), ray_u(surface.ray_u, run), ray_v(surface.ray_v, run);
  const float origin_u = surface.origin_u, origin_v = surface.origin_v;
  for (int i = 0; i < count; ++i) {
    const float depth = 1 / most(nearness[i], 1e-4f), u = ray_u[i] * depth, v = ray_v[i] * depth;
    at.u[i] = u + origin_u, at.v[i] = v + origin_v;
    at.u_x[i] = (ray_u.per_x - u * nearness.per_x) * depth, at.u_y[i] = (ray_u.per_y - u * nearness.per_y) * depth;
    at.v_x[i] = (ray_v.per_x - v * nearness.per_x) * depth, at.v_y[i] = (ray_v.per_y - v * nearness.per_y) * depth;
  }
}

// Several taps along a footprint's long axis keep the detail across it, which slanted ground really shows.
inline void add_grain(const Surface& surface, const Footprints& at, int count, float* __restrict tone) {
  float long_u[kRun], long_v[kRun], length[kRun], breadth[kRun], u[kRun], v[kRun], blur[kRun];
  int stretched = 0, slanted = 0;
  for (int i = 0; i < count; ++i) {
    const float x = at.u_x[i] * at.u_x[i] + at.v_x[i] * at.v_x[i], y = at.u_y[i] * at.u_y[i] + at.v_y[i] * at.v_y[i];
    const float u_x = at.u_x[i], u_y = at.u_y[i], v_x = at.v_x[i], v_y = at.v_y[i];
    long_u[i] = bound(x > y ? u_x : u_y, -100, 100), long_v[i] = bound(x > y ? v_x : v_y, -100, 100);
    length[i] = std::sqrt(most(x, y)), breadth[i] = std::sqrt(least(x, y));
    slanted |= length[i] > 1.5f * breadth[i], stretched |= length[i] > 3 * breadth[i];
  }
  const auto layer = [&](float texel, int taps, float weight) {
    const float scale = 1 / texel, each = 1.f / taps, shift_u = surface.shift_u, shift_v = surface.shift_v;
    for (int tap = 0; tap < taps; ++tap) {
      const float offset = (tap + 0.5f) * each - 0.5f;
      for (int i = 0; i < count; ++i) {
        u[i] = (at.u[i] + long_u[i] * offset) * scale + shift_u;
        v[i] = (at.v[i] + long_v[i] * offset) * scale + shift_v;
        blur[i] = most(breadth[i], length[i] * each) * scale;
      }
      add_noise(u, v, blur, weight * each, count, tone);
    }
  };
  layer(surface.material.speck, stretched ? 4 : slanted ? 2 : 1, surface.material.grain);
  layer(surface.material.speck * kStainScale, 1, surface.material.grain * kStainShare);
}

// The share of a footprint that lies on stripes. One starts at each whole number and is `duty` wide.
inline float striped(float place, float step_x, float step_y, float per_metre, float duty) {
  const auto integral = [=](float x) {
    const float whole = floor_int(x);
    return whole * duty + least(x - whole, duty);
  };
  const float half = bound(0.6f * std::sqrt(step_x * step_x + step_y * step_y) * per_metre, 1e-4f, 1e3f);
  float centre = place * per_metre;
  centre -= floor_int(centre);
  const float share = (integral(centre + half) - integral(centre - half)) / (2 * half);
  return blend(share, duty, bound(4 * half - 1, 0, 1));  // stripes under two pixels apart would alias
}

inline void add_pattern(const Material material, const Footprints& at, int count, float* __restrict tone) {
  if (material.joint > 0) {
    const float per_u = 1 / material.tile[0], per_v = 1 / material.tile[1];
    for (int i = 0; i < count; ++i) {
      const float slab = (1 - striped(at.u[i], at.u_x[i], at.u_y[i], per_u, material.joint * per_u)) *
                         (1 - striped(at.v[i], at.v_x[i], at.v_y[i], per_v, material.joint * per_v));
      tone[i] *= blend(0.45f, 1, slab);
    }
  }
  if (material.window_pitch > 0) {
    const float per_metre = 1 / material.window_pitch;
    for (int i = 0; i < count; ++i)
      tone[i] *= 1 - 0.68f * striped(at.u[i], at.u_x[i], at.u_y[i], per_metre, 0.45f) *
                     striped(at.v[i] - 1, at.v_x[i], at.v_y[i], per_metre, 0.5f);
  }
}

inline void add_light(const Surface& surface, const Run& run, int count, float* __restrict tone) {
  float shade[kRun] = {};
  for (const Region& shadow : surface.face.shadows) {
    double from = run.x - 0.5, to = run.x + count - 0.5;
    if (!shadow.cut(run.y, 0.75, from, to)) continue;
    float depth[kRun];
    std::fill_n(depth, count, 0.75f);
    for (Linear line : shadow.edges) {
      const Ramp edge(line, run);
      for (int i = 0; i < count; ++i) depth[i] = least(depth[i], edge[i]);
    }
    for (int i = 0; i < count; ++i) shade[i] += most(depth[i] * (1 / 1.5f) + 0.5f, 0);
  }
  const float ambient = surface.ambient, direct = surface.direct;
  for (int i = 0; i < count; ++i) tone[i] *= ambient + direct * most(1 - shade[i], 0);
}

inline int whole_vectors(int count) { return (count + 7) & ~7; }

}  // namespace

Surface::Surface(const World& world, const Camera& camera, const Face& face)
    : face(face), material(world.solids[face.solid].material) {
  const Vec normal = face.normal;
  Vec axis_u{-normal.y, normal.x, 0}, axis_v{0, 0, 1};
  if (normal.z != 0) {
    axis_u = {std::cos(material.turn), std::sin(material.turn), 0};
    axis_v = {-axis_u.y, axis_u.x, 0};
    material.window_pitch = 0;
  }
  if (!face.is_top || normal.x != 0 || normal.y != 0) material.mirror = 0;
  ray_u = along(camera, axis_u), ray_v = along(camera, axis_v);
  origin_u = dot(axis_u, camera.origin), origin_v = dot(axis_v, camera.origin);
  const uint32_t key = mix(mix(world.seed) + face.solid);
  shift_u = key % kSide, shift_v = key / kSide % kSide;
  const Sky& sky = world.sky;
  ambient = (1 - sky.sunlight) * (0.9 + 0.1 * normal.z + 0.07 * normal.y + 0.03 * normal.x);
  direct = 1.3 * sky.sunlight * std::max(dot(normal, {sky.sun[0], sky.sun[1], sky.sun[2]}), 0.0);
}

VECTORISED void shade_face(const Surface& surface, const Run& run) {
  const int count = whole_vectors(run.count);
  Footprints at;
  float tone[kRun];
  std::fill_n(tone, kRun, 1.f);
  locate(surface, run, count, at);
  if (surface.material.grain > 0) add_grain(surface, at, count, tone);
  add_pattern(surface.material, at, count, tone);
  add_light(surface, run, count, tone);
  for (int c = 0; c < 3; ++c) {
    const float colour = surface.material.colour[c] * (1 - surface.material.mirror);
    for (int i = 0; i < run.count; ++i) run.sum[c][i] += run.cover[i] * tone[i] * colour;
  }
}

VECTORISED void shade_sky(const World& world, const Camera& camera, const Run& run) {
  const Sky sky = world.sky;
  const int count = whole_vectors(run.count);
  const Ramp x(along(camera, {1, 0, 0}), run), y(along(camera, {0, 1, 0}), run), z(along(camera, {0, 0, 1}), run);
  const float shift = mix(world.seed) % kSide, pixel = 1 / camera.focal;
  float rise[kRun], u[kRun], v[kRun], blur[kRun], cloud[kRun] = {};
  for (int i = 0; i < count; ++i) {
    const float unit = 1 / std::sqrt(x[i] * x[i] + y[i] * y[i] + z[i] * z[i]);
    const float up = most(z[i] * unit, 0), reach = 1 / (up + 0.25f);
    rise[i] = 1.25f * up * reach;
    u[i] = 90 * x[i] * unit * reach + shift, v[i] = 90 * y[i] * unit * reach;
    blur[i] = most(90 * pixel * reach * reach, 2);
  }
  if (sky.clouds > 0) {
    add_noise(u, v, blur, 0.5f, count, cloud);
    for (int i = 0; i < count; ++i) cloud[i] = bound(cloud[i] + 2 * sky.clouds - 0.7f, 0, 1);
  }
  for (int c = 0; c < 3; ++c)
    for (int i = 0; i < run.count; ++i)
      run.sum[c][i] += run.cover[i] * blend(blend(sky.horizon[c], sky.zenith[c], rise[i]), 232, cloud[i]);
}

VECTORISED void expose(float* const sum[3], int width, float gain, float noise, uint32_t key,
                       uint8_t* __restrict bgr) {
  const float *blue = sum[0], *green = sum[1], *red = sum[2];
  const float step = noise / 147.8f;  // the sum of four random bytes is near normal, with this deviation
  const auto read = [=](float light, uint32_t index) {
    const uint32_t bits = mix(key + index), pairs = (bits & 0xff00ff) + (bits >> 8 & 0xff00ff);
    const int draw = int((pairs & 0xffff) + (pairs >> 16)) - 510;
    return uint8_t(int(bound(light * gain + draw * step + 0.5f, 0, 255)));
  };
  for (int x = 0; x < width; ++x) {
    bgr[3 * x] = read(blue[x], 3 * x);
    bgr[3 * x + 1] = read(green[x], 3 * x + 1);
    bgr[3 * x + 2] = read(red[x], 3 * x + 2);
  }
}

}  // namespace render
