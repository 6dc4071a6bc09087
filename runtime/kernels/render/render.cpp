#include "render.h"

#include <algorithm>
#include <cmath>

#include "shading.h"

namespace render {
namespace {

// Edges are smoothed exactly along a row, and by this many casts down it.
constexpr int kCastsPerRow = 4;

int first_touched(const Span& span) { return int(span.from + 0.5); }
int past_touched(const Span& span) { return int(std::ceil(span.to + 0.5)); }
int first_centre(double x) { return int(std::ceil(x)); }

void add_cover(const Span& span, float* cover) {
  constexpr float share = 1.f / kCastsPerRow;
  const int first = first_touched(span), past = past_touched(span);
  if (first >= past) return;
  for (int x = first; x < past; ++x) cover[x] += share;
  cover[first] -= share * (span.from + 0.5 - first);
  cover[past - 1] -= share * (past - span.to - 0.5);
}

// The spans of all casts through row y, by face and then from left to right.
void cast_pixel_row(Caster& caster, int y, std::vector<Span>& spans) {
  spans.clear();
  for (int cast = 0; cast < kCastsPerRow; ++cast) {
    const std::vector<Span>& row = caster.row(y + (cast + 0.5) / kCastsPerRow - 0.5);
    spans.insert(spans.end(), row.begin(), row.end());
  }
  std::stable_sort(spans.begin(), spans.end(),
                   [](const Span& a, const Span& b) { return a.face != b.face ? a.face < b.face : a.from < b.from; });
}

}  // namespace

void photograph(const World& world, const Camera& camera, float gain, float noise, uint32_t seed, uint8_t* bgr) {
  const int width = camera.width;
  std::vector<Face> faces = faces_in_view(world, camera);
  cast_shadows(world, camera, faces);
  std::vector<Surface> surfaces;
  for (const Face& face : faces) surfaces.emplace_back(world, camera, face);

  Caster caster(faces, camera);
  std::vector<Span> spans;
  std::vector<float> cover(width), light(3 * width);
  float* const sum[3] = {&light[0], &light[width], &light[2 * width]};
  for (int y = 0; y < camera.height; ++y) {
    cast_pixel_row(caster, y, spans);
    std::fill(light.begin(), light.end(), 0.f);
    for (auto span = spans.begin(); span != spans.end();) {
      const int face = span->face, first = first_touched(*span);
      int past = first;
      for (; span != spans.end() && span->face == face && first_touched(*span) <= past; ++span) {
        add_cover(*span, cover.data());
        past = std::max(past, past_touched(*span));
      }
      for (int x = first; x < past; x += kRun) {
        const Run run{x, y, std::min(kRun, past - x), &cover[x], {sum[0] + x, sum[1] + x, sum[2] + x}};
        face == kSky ? shade_sky(world, camera, run) : shade_face(surfaces[face], run);
      }
      std::fill(cover.begin() + first, cover.begin() + past, 0.f);
    }
    expose(sum, width, gain, noise, mix(mix(seed) + y), bgr + size_t(3) * width * y);
  }
}

void measure(const World& world, const Camera& left, const Camera& right, float* nearness, int32_t* ids,
             bool* on_top, bool* visible) {
  const std::vector<Face> faces = faces_in_view(world, left), others = faces_in_view(world, right);
  const double parallax = left.focal * dot(left.right, right.origin + left.origin * -1);
  const Face sky{kSky, false, {}, {}, {}, {}};
  Caster caster(faces, left), other_caster(others, right);
  for (int y = 0; y < left.height; ++y) {
    const std::vector<Span>& other_row = other_caster.row(y);
    for (const Span& span : caster.row(y)) {
      const Face& face = span.face == kSky ? sky : faces[span.face];
      auto other = other_row.begin();
      for (int x = first_centre(span.from); x < first_centre(span.to); ++x) {
        const size_t pixel = size_t(y) * left.width + x;
        const double near = face.nearness.at(x, y), there = x - parallax * near + right.centre_x - left.centre_x;
        while (there >= other->to && other + 1 != other_row.end()) ++other;
        const double seen = other->face == kSky ? 0 : others[other->face].nearness.at(there, y);
        nearness[pixel] = near, ids[pixel] = face.solid, on_top[pixel] = face.is_top;
        visible[pixel] = there >= other->from && there < other->to && std::abs(seen - near) <= 1e-6 * near;
      }
    }
  }
}

}  // namespace render
