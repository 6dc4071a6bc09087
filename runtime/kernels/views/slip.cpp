#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <optional>
#include <vector>

#include "views.h"

namespace kerbsight::views {
namespace {

constexpr int kSide = 16, kArea = kSide * kSide;  // of a patch
constexpr int kBlock = 4, kCellColumns = 12, kCellRows = 10;  // a cell is 12×10 blocks of 4×4 pixels
constexpr float kMinCorner = 6.5f;  // mean squared gradient, in the direction where it is weakest
constexpr float kMinScore = 0.85f, kMinLead = 0.08f, kMinPeak = 0.4f;
constexpr size_t kPeaks = 5;
constexpr int kPasses = 4;         // of refinement, at most
constexpr float kSettled = 0.05f;  // pixels; a smaller step ends it

struct Point {
  int x, y;
};

struct Window {
  int width, height;
  std::vector<int16_t> pixels;

  Window(const View& view, int x, int y, int w, int h) : width(w), height(h), pixels(size_t(w) * h) {
    for (int row = 0; row < h; ++row) view.grey(x, y + row, w, &pixels[size_t(row) * w]);
  }
  const int16_t* at(int x, int y) const { return &pixels[size_t(y) * width + x]; }

  // Blurred by 1 2 1 both ways, and so 16 times as bright. Each side loses a pixel.
  void smooth() {
    int16_t* p = pixels.data();
    for (size_t i = 0; i + 2 < pixels.size(); ++i) p[i] += 2 * p[i + 1] + p[i + 2];
    for (size_t i = 0; i + 2 * width < pixels.size(); ++i) p[i] += 2 * p[i + width] + p[i + 2 * width];
    for (int y = 1; y < height - 2; ++y) std::memmove(p + y * (width - 2), p + y * width, (width - 2) * sizeof *p);
    width -= 2, height -= 2;
  }

  float sample(float x, float y) const {
    x = std::clamp(x, 0.f, width - 1.001f), y = std::clamp(y, 0.f, height - 1.001f);
    const int16_t* p = at(int(x), int(y));
    const float u = x - int(x), v = y - int(y);
    return (1 - v) * (p[0] + u * (p[1] - p[0])) + v * (p[width] + u * (p[width + 1] - p[width]));
  }
};

// The top left of the patch whose middle 2×2 blocks are most like a corner. It keeps a pixel from the
// view's right and bottom edge, for smoothing.
std::optional<Point> find_corner(const View& view, int x, int y) {
  const int columns = std::min(kCellColumns, (view.width - x - 2 * kBlock - 1) / kBlock);
  const int rows = std::min(kCellRows, (view.height - y - 2 * kBlock - 1) / kBlock);
  if (columns < 2 || rows < 2) return {};
  const Window cell(view, x + kBlock - 1, y + kBlock - 1, columns * kBlock + 2, rows * kBlock + 2);
  std::array<int, 3> sums[kCellRows][kCellColumns] = {};
  for (int row = 0; row < rows * kBlock; ++row) {
    const int16_t* p = cell.at(1, row + 1);
    for (int i = 0; i < columns * kBlock; ++i) {
      const int across = p[i + 1] - p[i - 1], down = p[i + cell.width] - p[i - cell.width];
      auto& sum = sums[row / kBlock][i / kBlock];
      sum[0] += across * across, sum[1] += across * down, sum[2] += down * down;
    }
  }
  std::optional<Point> best;
  float most = kMinCorner * 4 * (4 * kBlock * kBlock);  // the differences span two pixels
  for (int r = 0; r + 1 < rows; ++r) {
    for (int c = 0; c + 1 < columns; ++c) {
      const auto total = [&](int k) {
        return float(sums[r][c][k] + sums[r][c + 1][k] + sums[r + 1][c][k] + sums[r + 1][c + 1][k]);
      };
      const float a = total(0), b = total(1), d = total(2);
      const float weaker = (a + d) / 2 - std::sqrt((a - d) * (a - d) / 4 + b * b);
      if (weaker > most) most = weaker, best = Point{x + c * kBlock, y + r * kBlock};
    }
  }
  return best;
}

// The zero-mean normalised correlation of the patch at each place in the strip.
std::vector<float> correlate(const Window& patch, const Window& strip) {
  const int columns = strip.width - kSide + 1, rows = strip.height - kSide + 1;
  int64_t patch_sum = 0, patch_squares = 0;
  for (int value : patch.pixels) patch_sum += value, patch_squares += value * value;
  const float patch_spread = kArea * patch_squares - patch_sum * patch_sum;

  // Each column of places is copied out on its own, so that a place is one run of numbers.
  std::vector<int> dots(size_t(columns) * rows);
  std::vector<int16_t> column(size_t(kSide) * strip.height);
  for (int x = 0; x < columns; ++x) {
    for (int y = 0; y < strip.height; ++y) std::memcpy(&column[y * kSide], strip.at(x, y), kSide * sizeof(int16_t));
    for (int y = 0; y < rows; ++y) {
      const int16_t *a = patch.pixels.data(), *b = &column[y * kSide];
      int dot = 0;
#pragma GCC unroll 8
      for (int i = 0; i < kArea; ++i) dot += a[i] * b[i];
      dots[size_t(y) * columns + x] = dot;
    }
  }

  std::vector<float> scores(dots.size()), spreads(dots.size());
  std::vector<int> sums(strip.width + 1), squares(strip.width + 1);  // of each column of the current rows
  const auto add_row = [&, width = strip.width](int y, int16_t sign) {
    const int16_t* p = strip.at(0, y);
    for (int x = 0; x < width; ++x) sums[x] += int16_t(sign * p[x]), squares[x] += int16_t(sign * p[x]) * p[x];
  };
  for (int y = 0; y < kSide - 1; ++y) add_row(y, 1);
  for (size_t y = 0, at = 0; int(y) < rows; ++y) {
    add_row(y + kSide - 1, 1);
    int64_t sum = 0, square = 0;
    for (int x = 0; x < kSide; ++x) sum += sums[x], square += squares[x];
    for (int x = 0; x < columns; ++x, ++at) {
      scores[at] = int64_t(kArea) * dots[at] - sum * patch_sum, spreads[at] = kArea * square - sum * sum;
      sum += sums[x + kSide] - sums[x], square += squares[x + kSide] - squares[x];
    }
    add_row(y, -1);
  }
  for (size_t at = 0; at < scores.size(); ++at) scores[at] /= std::sqrt(spreads[at] * patch_spread + 1);
  return scores;
}

// The correlation at one place, with each row of the strip moved sideways by `slant` more than the one above.
float slanted_score(const Window& patch, const Window& strip, Point at, float slant) {
  int64_t own = 0, own_squares = 0, other = 0, other_squares = 0, dot = 0;
  for (int row = 0; row < kSide; ++row) {
    const int x = at.x - int(std::lround(slant * (row - kSide / 2 + 0.5f)));
    const int16_t *a = patch.at(0, row), *b = strip.at(std::clamp(x, 0, strip.width - kSide), at.y + row);
    int sums[5] = {};
    for (int i = 0; i < kSide; ++i) {
      sums[0] += a[i], sums[1] += a[i] * a[i], sums[2] += b[i], sums[3] += b[i] * b[i], sums[4] += a[i] * b[i];
    }
    own += sums[0], own_squares += sums[1], other += sums[2], other_squares += sums[3], dot += sums[4];
  }
  const float spreads = float(kArea * own_squares - own * own) * float(kArea * other_squares - other * other);
  return (kArea * dot - own * other) / std::sqrt(spreads + 1);
}

struct Peak {
  Point at;
  float score;
  float slant = 0;
};

// The best few separate places, best first. The ground is slanted between the views, so each is also tried
// that way: otherwise the next slab of a paving, which is slanted less, beats the true match.
std::vector<Peak> peaks(const Window& patch, const Window& strip) {
  const std::vector<float> scores = correlate(patch, strip);
  const int columns = strip.width - kSide + 1;
  const auto better = [](const Peak& a, const Peak& b) { return a.score > b.score; };
  std::vector<Peak> places, found;
  for (int at = 0; at < int(scores.size()); ++at) {
    if (scores[at] > kMinPeak) places.push_back({{at % columns, at / columns}, scores[at]});
  }
  while (!places.empty() && found.size() < kPeaks) {
    Peak peak = *std::min_element(places.begin(), places.end(), better);
    const auto beside = [&](const Peak& p) { return std::max(std::abs(p.at.x - peak.at.x), std::abs(p.at.y - peak.at.y)) <= 2; };
    places.erase(std::remove_if(places.begin(), places.end(), beside), places.end());
    for (float slant : {0.2f, 0.35f}) {
      const float score = slanted_score(patch, strip, peak.at, slant);
      if (score > peak.score) peak.score = score, peak.slant = slant;
    }
    found.push_back(peak);
  }
  std::sort(found.begin(), found.end(), better);
  return found;
}

constexpr int kTerms = 6;
using Terms = std::array<double, kTerms>;

Terms solve(std::array<Terms, kTerms> matrix, Terms values) {
  for (int i = 0; i < kTerms; ++i) {
    for (int j = 0; j < kTerms; ++j) {
      if (j == i) continue;
      const double factor = matrix[j][i] / matrix[i][i];
      for (int k = 0; k < kTerms; ++k) matrix[j][k] -= factor * matrix[i][k];
      values[j] -= factor * values[i];
    }
  }
  for (int i = 0; i < kTerms; ++i) values[i] /= matrix[i][i];
  return values;
}

// The smoothed patch whose top left is `at`, with up to `margin` pixels around it. `origin` is its place there.
struct Smoothed {
  Point origin;
  Window window;

  static Smoothed around(const View& view, Point at, Point margin) {
    const int x = std::max(at.x - margin.x - 1, 0), y = std::max(at.y - margin.y - 1, 0);
    Window window(view, x, y, std::min(at.x + kSide + margin.x + 1, view.width) - x,
                  std::min(at.y + kSide + margin.y + 1, view.height) - y);
    window.smooth();
    return {{at.x - x - 1, at.y - y - 1}, std::move(window)};
  }
};

// The match to a fraction of a pixel, as its offset from `match`. It allows for the views' brightness, and for
// a slanted road or wall. Both views are smoothed, since interpolating fine detail pulls a match to half pixels.
std::optional<std::array<float, 2>> refine(const View& left, const View& right, Point corner, Point match,
                                           float slant) {
  constexpr int kInner = kSide - 2, kCount = kInner * kInner;
  constexpr float kMiddle = (kSide - 1) / 2.f;
  const Smoothed patch = Smoothed::around(left, corner, {0, 0}), other = Smoothed::around(right, match, {5, 2});
  float terms[kTerms][kCount], found[kCount];
  for (int n = 0; n < kCount; ++n) {
    const int row = n / kInner + 1, column = n % kInner + 1;
    const int16_t* p = patch.window.at(column, row);
    const float across = (p[1] - p[-1]) / 2.f, down = (p[kSide] - p[-kSide]) / 2.f;
    const float each[kTerms] = {across, down, across * (row - kMiddle), across * (column - kMiddle), float(*p), 1};
    for (int i = 0; i < kTerms; ++i) terms[i][n] = each[i];
  }
  const auto dot = [](const float* a, const float* b) {
    double lanes[4] = {};
    for (int n = 0; n < kCount; n += 4)
      for (int i = 0; i < 4; ++i) lanes[i] += double(a[n + i]) * b[n + i];
    return lanes[0] + lanes[1] + lanes[2] + lanes[3];
  };
  std::array<Terms, kTerms> normal;
  for (int i = 0; i < kTerms; ++i)
    for (int j = 0; j <= i; ++j) normal[i][j] = normal[j][i] = dot(terms[i], terms[j]);

  float x = 0, y = 0, stretch = 0;
  for (int pass = 0; pass < kPasses; ++pass) {
    for (int n = 0; n < kCount; ++n) {
      const int row = n / kInner + 1, column = n % kInner + 1;
      const float shift = x - slant * (row - kMiddle) - stretch * (column - kMiddle);
      found[n] = other.window.sample(other.origin.x + column + shift, other.origin.y + row + y);
    }
    Terms values;
    for (int i = 0; i < kTerms; ++i) values[i] = dot(terms[i], found);
    const Terms step = solve(normal, values);
    const double gain = step[4];
    if (!(gain > 0.2 && std::abs(step[0]) < 1.5 * gain && std::abs(step[1]) < gain)) return {};
    x -= step[0] / gain, y -= step[1] / gain, slant += step[2] / gain, stretch += step[3] / gain;
    if (std::abs(step[0]) + std::abs(step[1]) < kSettled * gain && pass > 0) break;
  }
  return std::array{x, y};
}

}  // namespace

Slip slip(const View& left, const View& right, int x, int y, Reach reach) {
  const auto corner = find_corner(left, std::max(x, 1), std::max(y, 1));
  if (!corner) return {0, 0, NAN};
  Slip found{corner->x + kSide / 2.f, corner->y + kSide / 2.f, NAN};
  const int start = std::max(0, corner->x - reach.left), top = std::max(0, corner->y - reach.rows);
  const Window patch(left, corner->x, corner->y, kSide, kSide);
  const Window strip(right, start, top, std::min(right.width, corner->x + kSide + reach.right) - start,
                     std::min(right.height, corner->y + kSide + reach.rows) - top);
  const std::vector<Peak> ranked = peaks(patch, strip);
  if (ranked.empty() || ranked[0].score < kMinScore) return {found.x, found.y, INFINITY};
  if (ranked.size() > 1 && ranked[1].score > ranked[0].score - kMinLead) return found;
  const Point match{start + ranked[0].at.x, top + ranked[0].at.y};
  if (const auto offset = refine(left, right, *corner, match, ranked[0].slant)) {
    found.rows = match.y + (*offset)[1] - corner->y;
    found.disparity = corner->x - match.x - (*offset)[0];
  }
  return found;
}

}  // namespace kerbsight::views
