// What a row of rays hits. Over a flat face 1 / depth is linear in the pixel's position, and so is the
// test against any other plane, so a whole row is cast at once, as exact spans.
#pragma once

#include "render.h"

namespace render {

struct Linear {
  double per_x, per_y, constant;
  double at(double x, double y) const { return per_x * x + per_y * y + constant; }
};
inline Linear operator*(Linear a, double k) { return {a.per_x * k, a.per_y * k, a.constant * k}; }
inline Linear operator+(Linear a, Linear b) {
  return {a.per_x + b.per_x, a.per_y + b.per_y, a.constant + b.constant};
}

// The convex part of the picture where each edge, a signed distance in pixels, is positive.
struct Region {
  std::vector<Linear> edges;
  double top, bottom;
  // Narrows [from, to] to the part of row y within `margin` of the region. False if nothing is left.
  bool cut(double y, double margin, double& from, double& to) const;
};

struct Face {
  int solid;
  bool is_top;
  Vec normal;
  Linear nearness;  // 1 / depth
  Region region;
  std::vector<Region> shadows;
};

constexpr int kSky = -1;

struct Span {
  double from, to;
  int face;
};

// dot(axis, ray), for the ray through a pixel that has depth 1.
Linear along(const Camera& camera, Vec axis);

// With `bound`, only the parts of the faces that lie inside that plane.
std::vector<Face> faces_in_view(const World& world, const Camera& camera, const Plane* bound = nullptr);
void cast_shadows(const World& world, const Camera& camera, std::vector<Face>& faces);

class Caster {
 public:
  Caster(const std::vector<Face>& faces, const Camera& camera);
  // The nearest face along row y, as spans that cover the row from left to right. Valid until the next call.
  const std::vector<Span>& row(double y);

 private:
  static constexpr int kBand = 4;  // rows
  void lay(Span span, double y);

  const std::vector<Face>& faces_;
  int width_;
  std::vector<std::vector<int>> bands_;  // the faces that reach each band
  std::vector<Span> row_, patch_;
};

}  // namespace render
