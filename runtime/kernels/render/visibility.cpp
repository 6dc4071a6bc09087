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
  const auto kept_by_edge = [&](Point p) { return edge.at(p.x, p.y) >= 0; };
  if (std::all_of(outline.begin(), outline.end(), kept_by_edge)) return;
  if (std::none_of(outline.begin(), outline.end(), kept_by_edge)) return outline.clear();
  Outline kept;
  kept.reserve(outline.size() + 1);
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
    region.edges.reserve(planes.size());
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

// The outline's corners on the face's plane; none if one of them lies beyond that plane's horizon.
std::vector<Vec> corners_in_world(const Camera& camera, const Face& face, const Outline& outline) {
  std::vector<Vec> corners;
  for (Point p : outline) {
    const double nearness = face.nearness.at(p.x, p.y);
    if (nearness <= 0) return {};
    const Vec across = camera.right * (p.x - camera.centre_x) + camera.down * (p.y - camera.centre_y);
    corners.push_back(camera.origin + (camera.forward + across * (1 / camera.focal)) * (1 / nearness));
  }
  return corners;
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

std::vector<Face> faces_in_view(const World& world, const Camera& camera, const Plane* bound) {
  std::vector<Face> faces;
  std::vector<Plane> planes;
  for (size_t index = 0; index < world.solids.size(); ++index) {
    planes = world.solids[index].planes;
    const size_t count = planes.size();
    if (bound) planes.push_back(*bound);
    for (size_t i = 0; i < count; ++i) {
      const Plane& plane = planes[i];
      const double gap = plane.offset - dot(plane.normal, camera.origin);
      if (gap > -1e-9) continue;
      const Linear nearness = along(camera, plane.normal) * (1 / gap);
      // A closed solid's other planes also shut out the part of this one that lies behind the camera.
      if (auto region = inside(camera, frame(camera), nearness, planes, &plane))
        faces.push_back({int(index), i == count - 2, plane.normal, nearness, std::move(*region), {}});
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
    const std::vector<Vec> corners = corners_in_world(camera, face, outline);
    const auto shuts_out = [&](const Plane& plane) {
      return !corners.empty() &&
             std::all_of(corners.begin(), corners.end(), [&](Vec p) { return dot(plane.normal, p) > plane.offset; });
    };
    for (int caster = 0; caster < int(volumes.size()); ++caster)
      if (caster != face.solid && std::none_of(volumes[caster].begin(), volumes[caster].end(), shuts_out))
        if (auto shadow = inside(camera, outline, face.nearness, volumes[caster]))
          face.shadows.push_back(std::move(*shadow));
  }
}

Caster::Caster(const std::vector<Face>& faces, const Camera& camera)
    : faces_(faces), width_(camera.width), bands_(camera.height / kBand + 1) {
  for (int face = 0; face < int(faces.size()); ++face) {
    const Region& region = faces[face].region;
    for (int band = int(region.top) / kBand; band <= std::min(int(region.bottom) + 1, camera.height) / kBand; ++band)
      bands_[band].push_back(face);
  }
}

const std::vector<Span>& Caster::row(double y) {
  row_.assign(1, {-0.5, width_ - 0.5, kSky});
  for (int face : bands_[int(y + 0.5) / kBand]) {
    Span span{-0.5, width_ - 0.5, face};
    if (faces_[face].region.cut(y, 1e-7, span.from, span.to)) lay(span, y);
  }
  return row_;
}

void Caster::lay(Span span, double y) {
  const auto first = std::partition_point(row_.begin(), row_.end(), [&](const Span& s) { return s.to <= span.from; });
  auto old = first;
  bool shows = false;
  patch_.clear();
  for (; old != row_.end() && old->from < span.to; ++old) {
    double from = std::max(span.from, old->from), to = std::min(span.to, old->to);
    // Of two faces in one plane, the later solid's shows.
    Linear lead = faces_[span.face].nearness * (1 + 1e-9);
    if (old->face != kSky) lead = lead + faces_[old->face].nearness * -1;
    keep_positive(lead.per_x, lead.at(0, y), from, to);
    if (from < to) {
      shows = true;
      append(patch_, {old->from, from, old->face});
      append(patch_, {from, to, span.face});
      append(patch_, {to, old->to, old->face});
    } else {
      append(patch_, *old);
    }
  }
  if (shows) row_.insert(row_.erase(first, old), patch_.begin(), patch_.end());
}

}  // namespace render
