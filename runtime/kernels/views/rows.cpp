#include <algorithm>
#include <cmath>
#include <vector>

#include "views.h"

namespace kerbsight::views {

void band(const View& view, int upper, int lower, int width, float* out) {
  constexpr int kReach = 3;
  constexpr float kClip = 4;
  const int channels = view.channels, bytes = view.width * channels;
  const uint8_t *a = view.row(upper), *b = view.row(lower);
  std::vector<uint16_t> sums(bytes + channels);
  for (int i = 0; i < bytes; ++i) sums[i] = a[i] + b[i];
  std::copy_n(&sums[bytes - channels], channels, &sums[bytes]);

  std::vector<float> padded(width + 2 * kReach);
  float* samples = padded.data() + kReach;
  const int64_t step = (int64_t(view.width) << 16) / width;
  const auto sample = [&](auto grey) {
    for (int i = 0; i < width; ++i) {
      const int64_t at = std::max<int64_t>(0, i * step + step / 2 - 0x8000);
      const int x = at >> 16, share = at & 0xFFFF, here = grey(x);
      samples[i] = ((here << 16) + (grey(x + 1) - here) * share) * (0.125f / 0x10000);
    }
  };
  const uint16_t* s = sums.data();
  if (channels == 1) {
    sample([s](int x) { return 4 * s[x]; });
  } else {
    sample([s](int x) { return s[3 * x] + 2 * s[3 * x + 1] + s[3 * x + 2]; });
  }
  std::fill_n(padded.data(), kReach, samples[0]);
  std::fill_n(samples + width, kReach, samples[width - 1]);
  for (int i = 0; i < width; ++i) {
    float excess = 0;  // as differences, so that a flat row gives exactly nothing
    for (int k = -kReach; k <= kReach; ++k) excess += samples[i] - samples[i + k];
    const float detail = excess * (1.f / (2 * kReach + 1)), raised = detail < -kClip ? -kClip : detail;
    out[i] = raised > kClip ? kClip : raised;
  }
}

void strip(const View& view, int top, int rows, int bins, float* out) {
  const int bytes = view.width * view.channels;
  std::vector<uint16_t> sums(bytes);
  for (int y = top; y < top + rows; ++y) {
    const uint8_t* row = view.row(y);
    for (int i = 0; i < bytes; ++i) sums[i] += row[i];
  }
  for (int bin = 0, first = 0; bin < bins; ++bin) {
    const int past = (bin + 1) * view.width / bins * view.channels;
    int total = 0;
    for (int i = first; i < past; ++i) total += sums[i];
    out[bin] = float(total) / ((past - first) * rows);
    first = past;
  }
}

namespace {

constexpr int kRun = 32;  // pixels that share one shift

void blend(const uint8_t* __restrict a, const uint8_t* __restrict b, int share, int count, uint8_t* __restrict out) {
  const uint16_t of_a = 256 - share, of_b = share;
  for (int i = 0; i < count; ++i) out[i] = uint16_t(a[i] * of_a + b[i] * of_b + 128) >> 8;
}

}  // namespace

void shear(const View& view, double offset, double across, double down, uint8_t* out) {
  const int channels = view.channels, bytes = view.width * channels;
  const int margin = int(std::abs(across) * view.height / 2) + 2;
  std::vector<uint8_t> padded(bytes + 2 * margin * channels);
  uint8_t* line = padded.data() + margin * channels;
  for (int y = 0; y < view.height; ++y, out += bytes) {
    for (int x = 0; x < view.width; x += kRun) {
      const double from = std::clamp(y + offset + across * (x + kRun / 2) + down * y, 0.0, view.height - 1.0);
      const int upper = int(from), lower = std::min(upper + 1, view.height - 1), at = x * channels;
      blend(view.row(upper) + at, view.row(lower) + at, int((from - upper) * 256 + 0.5),
            std::min(kRun, view.width - x) * channels, line + at);
    }
    for (int i = 0; i < margin * channels; ++i) {
      padded[i] = line[i % channels];
      line[bytes + i] = line[bytes - channels + i % channels];
    }
    const double shift = -across * (y - view.height / 2.0), whole = std::floor(shift);
    const uint8_t* first = line + int(whole) * channels;
    blend(first, first + channels, int((shift - whole) * 256 + 0.5), bytes, out);
  }
}

}  // namespace kerbsight::views
