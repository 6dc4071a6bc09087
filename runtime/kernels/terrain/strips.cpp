#include "strips.h"

#include "thresholds.h"

namespace kerbsight::terrain {
namespace {

VECTORISED void find_changes(const Colour* __restrict colours, int rows, float* __restrict changes) {
  for (int row = 3; row < rows - 3; ++row) changes[row] = colours[row - 1].apart(colours[row + 1]);
}

}  // namespace

bool Edge::plain() const { return length >= 3 && contrast() >= kPlainEdge; }

Strips::Strips(const Camera& camera, const Pictures& pictures) {
  stride = std::max(int(std::lround(camera.focal * kFinestRad / kCellPx + 0.1f)), 1);
  width = 2 * kSamples * stride, count = camera.width / width, rows = camera.height / stride;
  if (count == 0 || rows < 2 * kSamples) {
    count = rows = 1, texture = {0}, colours = {{}}, starts = {0, 0};
    return;
  }
  texture.resize(count * rows), colours.resize(count * rows);
  pictures.channels == 3 ? measure<3>(camera, pictures.left) : measure<1>(camera, pictures.left);

  std::vector<float> levels;
  for (size_t i = 0; i < texture.size(); i += 17) {
    if (texture[i] > 0) levels.push_back(texture[i]);  // what is clipped has no noise
  }
  noise = levels.empty() ? 0 : std::min(quantile(levels, 0.08f), kNoisiest);
  std::vector<float> changes(rows);
  for (int strip = 0; strip < count; ++strip) starts.push_back(int(edges.size())), find_edges(strip, changes.data());
  starts.push_back(int(edges.size()));
  link();
}

bool Strips::blank(float level) const { return level <= kBlankNoise * std::max(noise, 0.5f); }

bool Strips::blanker(int one, int other) const {
  const auto own = [&](int i) { return std::sqrt(std::max(texture[i] * texture[i] - noise * noise, 0.f)); };
  const float shade = std::min((colours[one].grey() + 1) / (colours[other].grey() + 1), 1.f);
  return blank(texture[one]) && !blank(own(other) * shade) && own(one) < own(other) * shade / 2;
}

template <int Channels>
void Strips::measure(const Camera& camera, const uint8_t* image) {
  const int pitch = 2 * stride * Channels;
  constexpr int kBand = 16;  // rows, so that both the reads and the writes stay within few cache lines
  const size_t line = size_t(stride) * camera.width * Channels;
  for (int top = 0; top < rows; top += kBand) {
    for (int strip = 0; strip < count; ++strip) for (int row = top; row < std::min(top + kBand, rows); ++row) {
      const uint8_t* pixel = image + row * line + strip * kSamples * pitch;
      __builtin_prefetch(pixel + (row + kBand < rows ? kBand * line : 0));
      int sums[3] = {}, steps = 0, last = 0;
#pragma GCC unroll 8
      for (int i = 0; i < kSamples; ++i, pixel += pitch) {
        const int blue = pixel[0], green = pixel[Channels / 2], red = pixel[Channels - 1], grey = blue + green + red;
        sums[0] += blue, sums[1] += green, sums[2] += red;
        steps += i ? std::abs(grey - last) : 0, last = grey;
      }
      colours[strip * rows + row] = {sums[0] / float(kSamples), sums[1] / float(kSamples), sums[2] / float(kSamples)};
      texture[strip * rows + row] = steps * (1.f / (3 * (kSamples - 1)));
    }
  }
  const std::vector<float> raw = texture;
  for (size_t i = 1; i + 1 < raw.size(); ++i) texture[i] = (raw[i - 1] + raw[i] + raw[i + 1]) * (1.f / 3);
}

// An edge is a step of colour that lasts for some rows, so the joints of paving are none.
void Strips::find_edges(int strip, float* changes) {
  const Colour* colour = &colours[strip * rows];
  const float* rough = &texture[strip * rows];
  find_changes(colour, rows, changes);
  for (int row = 3; row < rows - 4; ++row) {
    const float before = changes[row - 1], now = changes[row], after = changes[row + 1];
    if ((now > kFaintEdge) & (now >= before) & (now > after)) {
      const Colour above = colour[row - 2], below = colour[row + 2];
      const float lasting = std::min(above.apart(below), colour[row - 3].apart(colour[row + 3]));
      if (lasting > std::max({kFaintEdge, now / 2, 2 * std::min(rough[row - 3], rough[row + 3])})) {
        const float offset = (after - before) / (2 * (2 * now - before - after));
        edges.push_back({(row + offset) * stride, 0, above, below, blank(rough[row - 3]), blank(rough[row + 3]), strip});
      }
    }
  }
}

void Strips::link() {
  for (int i = starts[1]; i < int(edges.size()); ++i) {
    Edge& edge = edges[i];
    float nearest = kEdgeSlope * width;
    for (int j = starts[edge.strip - 1]; j < starts[edge.strip]; ++j) {
      const Edge& other = edges[j];
      if (std::fabs(other.y - edge.y) >= nearest) continue;
      if (std::min(other.above.apart(edge.above), other.below.apart(edge.below)) > std::max(kFaintEdge, edge.contrast() / 2)) continue;
      nearest = std::fabs(other.y - edge.y), edge.left = j;
    }
    if (edge.left < 0) continue;
    Edge& left = edges[edge.left];
    left.right = i;
    edge.length = left.length + 1, edge.slope = (edge.y - left.y) / width;
    left.slope = left.left < 0 ? edge.slope : (left.slope + edge.slope) / 2;
  }
  for (auto edge = edges.rbegin(); edge != edges.rend(); ++edge) {
    if (edge->left >= 0) edges[edge->left].length = std::max(edges[edge->left].length, edge->length);
  }
}

}  // namespace kerbsight::terrain
