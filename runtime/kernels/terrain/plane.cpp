// A plane with unit normal n at distance h has the disparity focal * baseline / h * n . (x, y, 1), where x and y are
// the pixel's ray. The fit is in disparity, where the error is the same near and far: RANSAC, and then reweighted
// least squares.

#include "plane.h"

#include <random>

#include "thresholds.h"

namespace kerbsight::terrain {
namespace {

constexpr int kSamples = 1200, kCandidates = 64, kVoters = 200, kRefinements = 3;

struct Sample {
  Vector ray;
  float disparity, weight;
  int row;
};

using Triple = std::array<double, 3>;

// Cramer's rule, for a matrix by its rows.
std::optional<Vector> solve(const std::array<Triple, 3>& matrix, const Triple& wanted, double least) {
  const auto determinant = [](const std::array<Triple, 3>& m) {
    return m[0][0] * (m[1][1] * m[2][2] - m[1][2] * m[2][1]) - m[0][1] * (m[1][0] * m[2][2] - m[1][2] * m[2][0]) +
           m[0][2] * (m[1][0] * m[2][1] - m[1][1] * m[2][0]);
  };
  const double whole = determinant(matrix);
  if (!(std::fabs(whole) > least)) return {};
  const auto unknown = [&](int column) {
    auto swapped = matrix;
    for (int row = 0; row < 3; ++row) swapped[row][column] = wanted[row];
    return float(determinant(swapped) / whole);
  };
  return Vector{unknown(0), unknown(1), unknown(2)};
}

class PlaneFit {
 public:
  PlaneFit(const Camera& camera, const Pictures& pictures, const Prior& prior) : camera_(camera), prior_(prior) {
    const int stride = std::max(int(std::lround(std::sqrt(double(camera.width) * camera.height / kSamples))), 1);
    int count = 0;
    samples_.reserve(2 * kSamples);
    for (int y = stride / 2, row = 0; y < camera.height; y += stride, ++row) {
      for (int x = stride / 2; x < camera.width; x += stride, ++count) {
        const size_t at = size_t(y) * camera.width + x;
        const float disparity = pictures.disparity[at] + camera.doffs;
        if (pictures.valid[at] && disparity > 1 && disparity < kFar) samples_.push_back({camera.ray(x, y), disparity, 0, row});
      }
    }
    needed_ = std::max(kPlaneShare * count, 12.f);
    // What is low in the image and straight ahead is most likely what the vehicle stands on.
    for (Sample& each : samples_) {
      const float low = (each.row + 1.f) / (samples_.back().row + 1);
      each.weight = low * low * low * low / (1 + 4 * each.ray.x * each.ray.x);
      running_.push_back((running_.empty() ? 0 : running_.back()) + each.weight);
    }
  }

  std::optional<Vector> normal() const {
    if (samples_.size() < needed_) return {};
    std::optional<Vector> plane = best_candidate();
    int fitting = 0;
    for (int round = 0; plane && round < kRefinements; ++round) plane = refined(*plane, fitting);
    if (!plane || fitting < needed_ || !credible(*plane)) return {};
    return *plane * (own_level(*plane) / size(*plane));
  }

 private:
  static float size(Vector plane) { return std::sqrt(plane.dot(plane)) + 1e-9f; }
  float height(Vector plane) const { return camera_.product() / size(plane); }

  // The sample at this share of all the weight.
  const Sample& drawn(double share) const {
    return samples_[std::lower_bound(running_.begin(), running_.end() - 1, share * running_.back()) - running_.begin()];
  }

  bool credible(Vector plane) const {
    if (!(plane.dot(prior_.down) > size(plane) * std::cos(prior_.tilt))) return false;
    return prior_.height <= 0 || (height(plane) < kHeightRatio * prior_.height && prior_.height < kHeightRatio * height(plane));
  }

  std::optional<Vector> best_candidate() const {
    std::vector<Sample> voters;
    for (int i = 0; i < kVoters; ++i) voters.push_back(drawn((i + 0.5) / kVoters));
    std::minstd_rand random;
    std::optional<Vector> best;
    float least = INFINITY;
    for (int candidate = 0; candidate < kCandidates; ++candidate) {
      std::array<Triple, 3> rays;
      Triple disparities;
      for (int i = 0; i < 3; ++i) {
        const Sample& each = drawn(double(random()) / random.max());
        rays[i] = {each.ray.x, each.ray.y, 1}, disparities[i] = each.disparity;
      }
      const std::optional<Vector> plane = solve(rays, disparities, 1e-4);  // unless the three are in a line
      if (!plane || !credible(*plane)) continue;
      float cost = 0;
      for (const Sample& each : voters) {
        const float error = plane->dot(each.ray) - each.disparity;
        cost += std::min(error * error, kPlanePx * kPlanePx);
      }
      if (cost < least) least = cost, best = plane;
    }
    return best;
  }

  std::optional<Vector> refined(Vector plane, int& fitting) const {
    std::array<Triple, 3> normal{};
    Triple wanted{};
    fitting = 0;
    for (const Sample& each : samples_) {
      const float error = (plane.dot(each.ray) - each.disparity) / (1.5f * kPlanePx);
      if (error * error >= 1) continue;
      const double weight = (1 - error * error) * std::sqrt(each.weight);
      const Triple ray{each.ray.x, each.ray.y, 1};
      for (int row = 0; row < 3; ++row) {
        for (int column = 0; column < 3; ++column) normal[row][column] += weight * ray[row] * ray[column];
        wanted[row] += weight * ray[row] * each.disparity;
      }
      ++fitting;
    }
    return solve(normal, wanted, 1e-12);
  }

  // Close to a kerb, the road beyond it fills the view. The last of the pavement then gives the true height.
  float own_level(Vector plane) const {
    const float fitted = height(plane), apart = std::fabs(fitted - prior_.height);
    std::vector<float> own;
    for (const Sample& each : samples_) {
      if (each.row < samples_.back().row - 1 || std::fabs(each.ray.x) >= 0.3f) continue;
      const float level = fitted * plane.dot(each.ray) / each.disparity;
      if (std::fabs(level - prior_.height) < 0.4f * apart) own.push_back(level);
    }
    if (prior_.height <= 0 || own.size() < 4 || apart < kOneLevel) return fitted;
    // So few samples, at the rim of a step, tell the height no better than the mount does.
    return std::clamp(quantile(own, 0.5f), prior_.height * (1 - kMountShare), prior_.height * (1 + kMountShare));
  }

  const Camera& camera_;
  const Prior& prior_;
  std::vector<Sample> samples_;
  std::vector<double> running_;  // the sum of the weights, up to each sample
  float needed_;                 // samples on the plane
};

}  // namespace

std::optional<Vector> find_plane(const Camera& camera, const Pictures& pictures, const Prior& prior) {
  return PlaneFit(camera, pictures, prior).normal();
}

}  // namespace kerbsight::terrain
