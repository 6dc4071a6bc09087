// The checks of docs/stereo-networks.md. A plane that answers yes or no holds 1 or 0.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "confirm.h"

namespace kerbsight::confirm {
namespace {

using At = const float*;

// A pixel's own window.
constexpr int kWindow = 9;
constexpr float kMinCorrelation = 0.65f;
constexpr float kNoiseVariance = 1;  // grey levels squared; keeps blank regions from correlating
constexpr int kRivalPx = 2;          // the answer must fit better than one this far to either side
constexpr float kMinLead = 0.03f;
constexpr float kMinCoreShare = 0.04f;  // of the window's texture
constexpr float kMinCoreCorrelation = 0.3f;
constexpr int kMinPatchPx = 200;              // smooth noise agrees by chance in patches smaller than this
constexpr float kMinPatchCorrelation = 0.6f;  // in the wide window, somewhere in each patch

// Faint surfaces. The right view is moved by the disparity, so a wide window follows any slant, and averages the
// noise away. But it also lets texture vouch for pixels far from it, which most of the checks are there to prevent.
constexpr int kWide = 61;
constexpr int kWideRows = 31;
constexpr float kFaintVariance = 0.2f;  // grey levels squared; rounding and compression leave less on a blank surface
constexpr float kMinWideCorrelation = 0.1f;
constexpr float kMinWideLead = 0.04f;
constexpr float kMinStripCorrelation = 0.025f;
constexpr float kMinStripShare = 0.25f;    // of the wide window's correlation
constexpr float kMinTextureShare = 0.12f;  // of the texture that is typical of the wide window
constexpr float kMaxMismatch = 6;          // times the squared difference that is typical of the wide window
constexpr float kMaxBendPx = 0.3f;         // from the plane through the disparities around
constexpr int kMinSurfacePx = 2000;

constexpr auto lower = [](float a, float b) { return a < b ? a : b; };
constexpr auto higher = [](float a, float b) { return a > b ? a : b; };

struct Views {
  Plane left;
  Plane right;  // moved by the disparity
};

struct Verdict {
  Plane passes;
  Plane correlation;
};

Plane windowed(Plane plane) { return mean<kWindow, kWindow>(plane); }
Plane wide(Plane plane) { return mean<kWide, kWideRows>(plane); }

Plane squared(Plane plane) {
  return each([](At a) { return *a * *a; }, plane);
}

Plane product(Plane first, Plane second, int shift = 0) {
  return each([=](At a, At b) { return *a * b[shift]; }, first, second);
}

Plane difference(Plane first, Plane second) {
  return each([](At a, At b) { return *a - *b; }, first, second);
}

// What scales a plane to the texture of each pixel's window.
Plane gain(Plane plane, float noise_variance) {
  return each([=](At energy) { return 1 / std::sqrt(*energy + noise_variance); }, windowed(squared(plane)));
}

// A Gaussian blur of three or five taps, less its mean along the row: only changes there say anything of disparity.
Plane detail(const uint8_t* grey, Size size, float sigma, int taps) {
  const auto tap = [=](int off) { return off <= taps / 2 ? std::exp(-off * off / (2 * sigma * sigma)) : 0.f; };
  const float centre = 1 / (1 + 2 * tap(1) + 2 * tap(2));
  const float near = centre * tap(1);
  const float far = centre * tap(2);
  const auto blur_down = [=](int y, float* out) {
    const uint8_t* rows[5];
    for (int i = 0; i < 5; ++i) rows[i] = grey + mirrored(y + i - 2, size.height) * size.width;
    fill(out, size.width, [=](int x) {
      return centre * rows[2][x] + near * (rows[1][x] + rows[3][x]) + far * (rows[0][x] + rows[4][x]);
    });
  };
  const Plane blurred = each([=](At a) { return centre * *a + near * (a[-1] + a[1]) + far * (a[-2] + a[2]); },
                             std::make_shared<Rows>(size, std::vector<Plane>{}, 0, blur_down));
  return each([](At a) { return *a - across<kWindow>(a, std::plus<float>()) * (1.f / kWindow); }, blurred);
}

// The right view is 0 where the disparity points outside it.
Views details(const Pair& pair, float sigma, int taps) {
  const int width = pair.size.width;
  const Plane right = detail(pair.right, pair.size, sigma, taps);
  const auto to_left_view = [=](int y, float* out) {
    const At row = right->row(y);
    const At disparity = pair.disparity + y * width;
    fill(out, width, [=](int x) {
      const float column = x - disparity[x];
      const float inside = lower(higher(column, 0), width - 1);
      const int whole = inside;
      const float value = row[whole] + (inside - whole) * (row[whole + 1] - row[whole]);
      return value * higher(1 - std::fabs(column - inside), 0);
    });
  };
  return {detail(pair.left, pair.size, sigma, taps),
          std::make_shared<Rows>(pair.size, std::vector<Plane>{right}, 0, to_left_view)};
}

// Texture beside a pixel must not vouch for it: the window's middle must hold some, and fit too.
Plane core_fits(Plane left, Plane right) {
  const Plane energy = mean<3, 5>(each([](At a, At b) { return (*a * *a + *b * *b) / 2; }, left, right));
  return each([](At own, At fit) { return float((*own >= kMinCoreShare) & (*fit >= kMinCoreCorrelation * *own)); },
              energy, mean<3, 5>(product(left, right)));
}

Verdict by_own_window(const Views& views) {
  const Plane left_gain = gain(views.left, kNoiseVariance);
  const Plane right_gain = gain(views.right, kNoiseVariance);
  const auto correlation = [&](int shift) {
    return each([=](At sum, At a, At b) { return *sum * *a * b[shift]; },
                windowed(product(views.left, views.right, shift)), left_gain, right_gain);
  };
  const Plane fit = correlation(0);
  const auto passes = [](At own, At below, At above, At core) {
    return float((*own >= kMinCorrelation) & (*own >= higher(*below, *above) + kMinLead) & (*core > 0));
  };
  const Plane core = core_fits(product(views.left, left_gain), product(views.right, right_gain));
  return {each(passes, fit, correlation(-kRivalPx), correlation(kRivalPx), core), fit};
}

// Blotches, as behind a dirty lens, can agree over a small patch, but not all around it.
Plane beyond_chance(const Views& views) {
  return each([](At both, At a, At b) { return float(*both >= kMinPatchCorrelation * std::sqrt(higher(*a * *b, 0))); },
              wide(product(views.left, views.right)), wide(squared(views.left)), wide(squared(views.right)));
}

// The lowest mean of the lying and upright strips that cover a pixel, so a surface ends where its texture does.
Plane worst_strip(Plane products) {
  return each([](At lying, At upright) { return lower(*lying, across<kWindow>(upright, lower)); },
              down<kWindow>(mean<kWide, kWindow>(products), lower), mean<kWindow, kWide>(products));
}

// Where the views correlate best within a pixel of the answer, on every side.
Verdict by_wide_window(const Views& spots) {
  // Each part of the window has the same say, however strong its texture is.
  const Plane left = product(spots.left, gain(spots.left, kFaintVariance));
  const Plane right = product(spots.right, gain(spots.right, kFaintVariance));
  const auto at = [&](int shift) { return wide(product(left, right, shift)); };
  const Plane below = at(-1);
  const Plane exact = at(0);
  const Plane above = at(1);
  const Plane fit = each([](At a, At b, At c) { return higher(*b, (*b + higher(*a, *c)) / 2); }, below, exact, above);
  const Plane rival = each([](At a, At b, At c, At d) { return higher(higher(*a, *b), higher(*c, *d)); },  //
                           at(-3), at(-2), at(2), at(3));
  const Plane strip = worst_strip(each([](At a, At b) { return *a * (*b / 2 + (b[-1] + b[1]) / 4); }, left, right));
  const Plane around = each([](At a, At b, At c) { return *b / 2 + (*a + *c) / 4; }, below, exact, above);
  const auto passes = [](At own, At other, At worst, At whole) {
    return float((*own >= kMinWideCorrelation) & (*own >= *other + kMinWideLead) &
                 (*worst >= higher(kMinStripCorrelation, kMinStripShare * *whole)));
  };
  return {each(passes, fit, rival, strip, around), fit};
}

// Within 0.001. The library's is not vectorised.
inline float quick_log2(float value) {
  int32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  const float fraction = (bits & 0x7fffff) * 0x1p-23f;
  return (bits >> 23) - 127 + fraction * (1.42286f + fraction * (-0.58208f + fraction * 0.15922f));
}

// The logarithm of each value over the wide window's geometric mean, which a few edges hardly move.
Plane over_typical(Plane values, float floor) {
  const Plane logarithms = each([=](At a) { return quick_log2(*a + floor); }, values);
  return difference(logarithms, wide(logarithms));
}

// 0 on a blank thing in front of the surface.
Plane textured(Plane spots) {
  return each([least = std::log2(kMinTextureShare)](At a) { return float(*a >= least); },
              over_typical(mean<3, 7>(squared(spots)), kFaintVariance / 4));
}

// 0 at and beside the outline of a thing that the answer has missed.
Plane without_mismatch(const Views& views) {
  const auto at = [&](int shift) {
    return mean<5, kWindow>(each([=](At a, At b) { return (*a - b[shift]) * (*a - b[shift]); }, views.left, views.right));
  };
  const Plane least = each([](At a, At b, At c) { return lower(*a, lower(*b, *c)); }, at(-1), at(0), at(1));
  return each([most = std::log2(kMaxMismatch)](At a) { return float(across<5>(a, higher) <= most); },
              over_typical(least, kFaintVariance));
}

// 0 where a network blends an object into what lies behind it.
Plane smooth(const Pair& pair) {
  const auto copy = [=](int y, float* out) { std::copy_n(pair.disparity + y * pair.size.width, pair.size.width, out); };
  const Plane disparity = std::make_shared<Rows>(pair.size, std::vector<Plane>{}, 0, copy);
  const Plane bend = each([](At a, At b) { return std::fabs(*a - *b); }, disparity, windowed(disparity));
  return each([](At a) { return float(*a <= kMaxBendPx); }, mean<5, 5>(bend));
}

Verdict as_surface(const Pair& pair, const Views& views) {
  // One upright edge, or a sensor's column pattern, would count once for each row of the window.
  const auto without_columns = [](Plane plane) { return difference(plane, mean<1, kWindow>(plane)); };
  const Views spots{without_columns(views.left), without_columns(views.right)};
  const Verdict verdict = by_wide_window(spots);
  const auto all = [](At a, At b, At c, At d) { return *a * *b * *c * *d; };
  return {each(all, verdict.passes, textured(spots.left), without_mismatch(views), smooth(pair)), verdict.correlation};
}

// Computes the planes row by row. A mask is 0 also where the disparity points out of the right view.
void store(const Pair& pair, const std::vector<std::pair<Plane, uint8_t*>>& masks, Plane fit, uint8_t* correlation) {
  const int width = pair.size.width;
  fit->read_ahead(0);
  for (const auto& mask : masks) mask.first->read_ahead(0);
  for (int y = 0; y < pair.size.height; ++y) {
    const At disparity = pair.disparity + y * width;
    for (const auto& [plane, out] : masks) {
      fill(out + y * width, width, [=, row = plane->row(y)](int x) { return (row[x] > 0) & (disparity[x] <= x); });
    }
    fill(correlation + y * width, width, [row = fit->row(y)](int x) { return int(255 * lower(higher(row[x], 0), 1)); });
  }
}

}  // namespace

void confirm(const Pair& pair, bool with_surfaces, uint8_t* confirmed, uint8_t* correlation) {
  const Verdict own = by_own_window(details(pair, 0.6f, 3));
  store(pair, {{own.passes, confirmed}}, own.correlation, correlation);
  if (!with_surfaces) return remove_specks(confirmed, pair.size, kMinPatchPx, nullptr);

  const int count = pair.size.width * pair.size.height;
  std::vector<uint8_t> seeds(count), surfaces(count), wide_correlation(count);
  const Views views = details(pair, 0.8f, 5);
  const Verdict surface = as_surface(pair, views);
  store(pair, {{beyond_chance(views), seeds.data()}, {surface.passes, surfaces.data()}}, surface.correlation,
        wide_correlation.data());
  remove_specks(confirmed, pair.size, kMinPatchPx, seeds.data());
  remove_specks(surfaces.data(), pair.size, kMinSurfacePx, confirmed);
  std::transform(surfaces.begin(), surfaces.end(), confirmed, confirmed, std::bit_or<uint8_t>());
  std::transform(wide_correlation.begin(), wide_correlation.end(), correlation, correlation,
                 [](uint8_t a, uint8_t b) { return std::max(a, b); });
}

}  // namespace kerbsight::confirm
