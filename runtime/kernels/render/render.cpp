#include "render.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>

#include "shading.h"

namespace render {
namespace {

// Edges are smoothed exactly along a row, and by this many casts down it.
constexpr int kCastsPerRow = 4;
constexpr double kMirrorBias = 1e-6;  // metres; keeps the ground out of its own reflection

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

// The light that reaches one camera, a row at a time.
class Painter {
 public:
  // With `bound`, the camera is a mirror's image of the real one. It sees only what lies inside that plane, and
  // no further reflection.
  Painter(const World& world, const Camera& camera, const Plane* bound = nullptr)
      : world_(world), camera_(camera), faces_(faces_in_view(world, camera, bound)), caster_(faces_, camera),
        cover_(camera.width), light_(3 * camera.width), mirror_of_(faces_.size()) {
    cast_shadows(world, camera, faces_);
    for (size_t face = 0; face < faces_.size(); ++face) {
      Surface& surface = surfaces_.emplace_back(world, camera, faces_[face]);
      if (bound) surface.material.mirror = 0;
      if (surface.material.mirror > 0)
        mirror_of_[face] = &mirror_at(world.solids[faces_[face].solid].planes.end()[-2].offset);
    }
  }

  // The blue of row y, then its green and its red. Valid until the next call.
  float* row(int y) {
    const int width = camera_.width;
    cast_pixel_row(caster_, y, spans_);
    std::fill(light_.begin(), light_.end(), 0.f);
    for (auto span = spans_.begin(); span != spans_.end();) {
      const int face = span->face, first = first_touched(*span);
      int past = first;
      for (; span != spans_.end() && span->face == face && first_touched(*span) <= past; ++span) {
        add_cover(*span, cover_.data());
        past = std::max(past, past_touched(*span));
      }
      for (int x = first; x < past; x += kRun) {
        float* const blue = &light_[x];
        const Run run{x, y, std::min(kRun, past - x), &cover_[x], {blue, blue + width, blue + 2 * width}};
        face == kSky ? shade_sky(world_, camera_, run) : shade_face(surfaces_[face], run);
      }
      if (face != kSky && mirror_of_[face]) add_reflection(face, y, first, past);
      std::fill(cover_.begin() + first, cover_.begin() + past, 0.f);
    }
    return light_.data();
  }

 private:
  // All the mirroring faces at one height share one picture.
  struct Mirror {
    std::unique_ptr<Painter> painter;
    int y = -1;  // the row that `light` holds
    const float* light = nullptr;
  };

  Mirror& mirror_at(double height) {
    Mirror& mirror = mirrors_[height];
    if (!mirror.painter) {
      Camera image = camera_;
      image.origin.z = 2 * height - image.origin.z;
      for (Vec* axis : {&image.right, &image.down, &image.forward}) axis->z = -axis->z;
      const Plane above{{0, 0, -1}, -height - kMirrorBias};
      mirror.painter = std::make_unique<Painter>(world_, image, &above);
    }
    return mirror;
  }

  void add_reflection(int face, int y, int first, int past) {
    Mirror& mirror = *mirror_of_[face];
    if (mirror.y != y) mirror.light = mirror.painter->row(y);
    mirror.y = y;
    const float share = surfaces_[face].material.mirror;
    for (int start = 0; start < 3 * camera_.width; start += camera_.width)
      for (int x = first; x < past; ++x) light_[start + x] += cover_[x] * share * mirror.light[start + x];
  }

  const World& world_;
  const Camera camera_;
  std::vector<Face> faces_;
  Caster caster_;
  std::vector<Surface> surfaces_;
  std::vector<Span> spans_;
  std::vector<float> cover_, light_;
  std::map<double, Mirror> mirrors_;  // by height
  std::vector<Mirror*> mirror_of_;    // for each face; null for a matte one
};

}  // namespace

void photograph(const World& world, const Camera& camera, float gain, float noise, uint32_t seed, uint8_t* bgr) {
  const int width = camera.width;
  Painter painter(world, camera);
  for (int y = 0; y < camera.height; ++y) {
    float* const blue = painter.row(y);
    float* const sum[3] = {blue, blue + width, blue + 2 * width};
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
