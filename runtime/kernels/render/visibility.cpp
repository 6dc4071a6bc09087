#include "visibility.h"

#include <algorithm>
#include <cmath>
#include <optional>

namespace render {
namespace {

constexpr double kShadowBias = 0.002;  // metres; keeps a slab from shading its level neighbour

struct Point {
  double x, y;
};
using Outline = std::vector<Point>;

void clip(Outline& outline, Linear edge) {
  thread_local Outline kept;
  kept.clear();
  for (size_t i = 0; i < outline.size(); ++i) {
    const Point p = outline[i], q = outline[i + 1 < outline.size() ? i + 1 : 0];
    const double a = edge.at(p.x, p.y), b = edge.at(q.x, q.y);
    if (a >= 0) kept.push_back(p);
    if ((a >= 0) != (b >= 0)) kept.push_back({p.x + (q.x - p.x) * a / (a - b), p.y + (q.y - p.y) * a / (a - b)});
  }
  outline.swap(kept);
}

Outline frame(const Camera& camera) {
  const double right = camera.width, bottom = camera.height;
  return {{-1, -1}, {right, -1}, {right, bottom}, {-1, bottom}};
}

// Where, within `outline`, the surface with this nearness lies inside all the planes but `skipped`.
std::optional<Region> inside(const Camera& camera, Outline outline, Linear nearness,
                             const std::vector<Plane>& planes, const Plane* skipped = nullptr) {
  Region region{{}, INFINITY, -INFINITY};
  for (const Plane& plane : planes) {
    if (&plane == skipped) continue;
    Linear edge = nearness * (plane.offset - dot(plane.normal, camera.origin)) + along(camera, plane.normal * -1);
    edge = edge * (1 / std::max(std::sqrt(edge.per_x * edge.per_x + edge.per_y * edge.per_y), 1e-15));
    clip(outline, edge);
    if (outline.empty()) return std::nullopt;
    region.edges.push_back(edge);
  }
  for (Point p : outline) region.top = std::min(region.top, p.y), region.bottom = std::max(region.bottom, p.y);
  // An edge that stays a pixel clear of the outline decides nothing.
  const auto idle = [&](Linear edge) {
    return std::all_of(outline.begin(), outline.end(), [&](Point p) { return edge.at(p.x, p.y) > 1; });
  };
  region.edges.erase(std::remove_if(region.edges.begin(), region.edges.end(), idle), region.edges.end());
  return region;
}

// The solid, swept away from the sun: its lit faces, and a plane through each edge of its silhouette.
std::vector<Plane> shadow_volume(const Solid& solid, Vec sun) {
  std::vector<Plane> volume;
  const auto add_edge = [&](const Plane& p, const Plane& q) {
    const double a = dot(p.normal, sun), b = dot(q.normal, sun);
    if ((a > 0) == (b > 0)) return;
    volume.push_back(
        {p.normal * std::abs(b) + q.normal * std::abs(a), p.offset * std::abs(b) + q.offset * std::abs(a)});
  };
  const auto& planes = solid.planes;
  for (const Plane& plane : planes)
    if (dot(plane.normal, sun) > 0) volume.push_back({plane.normal, plane.offset - kShadowBias});
  const size_t sides = planes.size() - 2;
  for (size_t i = 0; i < sides; ++i)
    for (size_t other : {(i + 1) % sides, sides, sides + 1}) add_edge(planes[i], planes[other]);
  return volume;
}

// Narrows [from, to] to where slope * x + level is positive.
void keep_positive(double slope, double level, double& from, double& to) {
  if (slope > 0) from = std::max(from, -level / slope);
  else if (slope < 0) to = std::min(to, -level / slope);
  else if (level <= 0) to = from;
}

void append(std::vector<Span>& row, Span span) {
  if (span.to <= span.from) return;
  if (!row.empty() && row.back().face == span.face) row.back().to = span.to;
  else row.push_back(span);
}

}  // namespace

bool Region::cut(double y, double margin, double& from, double& to) const {
  if (y < top - margin || y > bottom + margin) return false;
  for (Linear edge : edges) keep_positive(edge.per_x, edge.at(0, y) + margin, from, to);
  return from < to;
}

Linear along(const Camera& camera, Vec axis) {
  const double per_x = dot(axis, camera.right) / camera.focal, per_y = dot(axis, camera.down) / camera.focal;
  return {per_x, per_y, dot(axis, camera.forward) - per_x * camera.centre_x - per_y * camera.centre_y};
}

std::vector<Face> faces_in_view(const World& world, const Camera& camera) {
  std::vector<Face> faces;
  for (size_t index = 0; index < world.solids.size(); ++index) {
    const auto& planes = world.solids[index].planes;
    for (const Plane& plane : planes) {
      const double gap = plane.offset - dot(plane.normal, camera.origin);
      if (gap > -1e-9) continue;
      const Linear nearness = along(camera, plane.normal) * (1 / gap);
      // A closed solid's other planes also shut out the part of this one that lies behind the camera.
      if (auto region = inside(camera, frame(camera), nearness, planes, &plane))
        faces.push_back({int(index), &plane == &planes.end()[-2], plane.normal, nearness, std::move(*region), {}});
    }
  }
  return faces;
}

void cast_shadows(const World& world, const Camera& camera, std::vector<Face>& faces) {
  if (world.sky.sunlight <= 0) return;
  const Vec sun{world.sky.sun[0], world.sky.sun[1], world.sky.sun[2]};
  std::vector<std::vector<Plane>> volumes;
  for (const Solid& solid : world.solids) volumes.push_back(shadow_volume(solid, sun));
  for (Face& face : faces) {
    if (dot(face.normal, sun) <= 0) continue;
    Outline outline = frame(camera);
    for (Linear edge : face.region.edges) clip(outline, edge + Linear{0, 0, 1});
    for (int caster = 0; caster < int(volumes.size()); ++caster)
      if (caster != face.solid)
        if (auto shadow = inside(camera, outline, face.nearness, volumes[caster]))
          face.shadows.push_back(std::move(*shadow));
  }
}

void cast_row(const std::vector<Face>& faces, double y, int width, std::vector<Span>& row) {
  thread_local std::vector<Span> spare;
  std::vector<Span>& next = spare;
  row.assign(1, {-0.5, width - 0.5, kSky});
  for (int index = 0; index < int(faces.size()); ++index) {
    double left = -0.5, right = width - 0.5;
    if (!faces[index].region.cut(y, 1e-7, left, right)) continue;
    next.clear();
    for (const Span& old : row) {
      double from = std::max(left, old.from), to = std::min(right, old.to);
      if (from < to) {
        // Of two faces in one plane, the later solid's shows.
        Linear lead = faces[index].nearness * (1 + 1e-9);
        if (old.face != kSky) lead = lead + faces[old.face].nearness * -1;
        keep_positive(lead.per_x, lead.at(0, y), from, to);
      }
      if (from < to) {
        append(next, {old.from, from, old.face});
        append(next, {from, to, index});
        append(next, {to, old.to, old.face});
      } else {
        append(next, old);
      }
    }
    row.swap(next);
  }
}

}  // namespace render
