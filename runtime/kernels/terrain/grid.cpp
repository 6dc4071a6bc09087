#include "grid.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kerbsight::terrain {
namespace {

constexpr int kTable = 4096;
constexpr float kPi = 3.14159265f;

// atan2 to within 0.04 degrees, in a form that compilers vectorise.
inline float bearing(float y, float x) {
  const float ax = std::fabs(x), ay = std::fabs(y);
  const float t = std::min(ax, ay) / (std::max(ax, ay) + 1e-12f), t2 = t * t;
  float angle = t * (0.995354f + t2 * (-0.288679f + t2 * 0.079331f));
  angle = ay > ax ? kPi / 2 - angle : angle;
  return std::copysign(x < 0 ? kPi - angle : angle, y);
}

// The range, height and ray of each point of one row.
#if defined(__x86_64__) && defined(__GLIBC__)
__attribute__((target_clones("avx2", "default")))
#endif
void place(const Camera& camera, const float* row, int y, int cols, float* __restrict ranges,
           float* __restrict heights, int* __restrict rays) {
  const float focal_baseline = camera.focal * camera.baseline, doffs = camera.doffs;
  const auto m = camera.to_body;
  const auto from = camera.position;
  for (int i = 0; i < cols; ++i) {
    const float x = float(kStride * i), shift = row[kStride * i] + doffs;
    const float depth = focal_baseline / (shift > 1e-3f && shift < 1e6f ? shift : 1e-3f);  // NaN is far away
    const float forward = from[0] + depth * (m[0] * x + m[1] * y + m[2]);
    const float left = from[1] + depth * (m[3] * x + m[4] * y + m[5]);
    heights[i] = from[2] + depth * (m[6] * x + m[7] * y + m[8]);
    ranges[i] = std::sqrt(forward * forward + left * left);
    rays[i] = int(bearing(left, forward) / kRayRad + kRays / 2 + 2.5f);
  }
}

}  // namespace

// A bin is as deep as a third of a pixel of disparity, but no less than 2.5% of its range.
void Grid::lay_out(float focal_baseline, float limit) {
  edges_.assign(1, 0.f);
  for (float r = 0; r < limit;) {
    edges_.push_back(r += std::max({limit / 900, 0.025f * r, r * r / (3 * focal_baseline)}));
  }
  table_scale_ = kTable / limit;
  bin_table_.resize(kTable + 1);
  for (int i = 0, bin = 0; i <= kTable; ++i) {
    while (bin + 1 < bins() && edges_[bin + 1] <= (i + 0.5f) / table_scale_) ++bin;
    bin_table_[i] = uint16_t(bin);
  }
}

int Grid::bin_of(float range) const { return bin_table_[int(std::clamp(range * table_scale_, 0.f, float(kTable)))]; }

void Grid::fill(const Camera& camera, const float* disparity, const bool* valid, int width, int height, float limit,
                float ceiling, float rise) {
  lay_out(camera.focal * camera.baseline, limit);
  const int cols = width / kStride, count = bins();
  starts_.assign(kRays * count + 2, 0);
  unsorted_.resize(size_t(cols) * (height / camera.row_stride() + 1)), keys_.resize(unsorted_.size());
  std::vector<float> ranges(cols), heights(cols);
  std::vector<int> rays(cols);
  size_t kept = 0;
  for (int y = 0; y < height; y += camera.row_stride()) {
    place(camera, disparity + size_t(y) * width, y, cols, ranges.data(), heights.data(), rays.data());
    for (int i = 0; i < cols; ++i) {
      if (!valid[size_t(y) * width + kStride * i] || !(ranges[i] < limit && heights[i] < ceiling + rise * ranges[i])) {
        continue;
      }
      const int key = (rays[i] < kRays ? rays[i] : rays[i] - kRays) * count + bin_table_[int(ranges[i] * table_scale_)];
      ++starts_[key + 2];
      keys_[kept] = key;
      unsorted_[kept++] = {ranges[i], heights[i]};
    }
  }
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  points_.resize(unsorted_.size());
  for (size_t i = 0; i < kept; ++i) points_[starts_[keys_[i] + 1]++] = unsorted_[i];
}

}  // namespace kerbsight::terrain
