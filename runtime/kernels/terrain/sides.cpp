#include "sides.h"

#include "strips.h"
#include "thresholds.h"

namespace kerbsight::terrain {
namespace {

constexpr int kInside = 3;  // pixels from a side, at which the colour is the thing's own
constexpr float kGain = 0.2f;  // by which the two cameras' brightness may differ

// Three rows of one image, averaged.
struct Row {
  const uint8_t* first;
  int width, channels;

  Colour at(int x) const {
    const auto mean = [&](int channel) {
      const uint8_t* pixel = first + x * channels + channel;
      return (pixel[0] + pixel[width * channels] + pixel[2 * width * channels]) / 3.f;
    };
    return {mean(0), mean(channels / 2), mean(channels - 1)};
  }

  // The last pixel that has the colour of `from`, or -1 if that fades or runs out of the image.
  int end(int from, int side) const {
    const Colour own = at(from);
    for (int x = from; x + 2 * side >= 0 && x + 2 * side < width; x += side) {
      if (at(x + side).apart(own) > kPlainEdge && at(x + 2 * side).apart(own) > kPlainEdge) {
        return at(x + 2 * side).apart(own) > 2 * kPlainEdge ? x : -1;
      }
    }
    return -1;
  }
};

}  // namespace

Sides side_disparities(const Camera& camera, const Pictures& pictures, int x, int y) {
  if (!pictures.right || y < 1 || y + 1 >= camera.height) return {};
  const size_t offset = size_t(y - 1) * camera.width * pictures.channels;
  const Row left{pictures.left + offset, camera.width, pictures.channels};
  const Row right{pictures.right + offset, camera.width, pictures.channels};
  const int first = left.end(x, -1), last = left.end(x, 1);
  // The right view has it further left, so its first pixels in the left view are still on it there.
  const int inside = std::min(std::max(first, 0) + kInside, x);
  const Colour own = left.at(x);
  if (right.at(inside).apart(own) > kPlainEdge + kGain * own.grey()) return {};
  const auto shift = [&](int here, int there) { return here >= 0 && there >= 0 && here - there < camera.max_disparity ? std::max(here - there, 0) : 0; };
  return {float(shift(first, right.end(inside, -1))), float(shift(last, right.end(inside, 1)))};
}

}  // namespace kerbsight::terrain
