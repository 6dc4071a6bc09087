// OpenCV's bilinear remap with fixed-point maps and a repeated border, bit for bit, at several times its speed.
//
// A run of pixels is first fetched one by one, and then blended in a loop that compilers vectorise.

#include <algorithm>

#include "../common/clones.h"
#include "views.h"

namespace kerbsight::views {
namespace {

constexpr int kRun = 128;

template <class Word>
Word word_at(const uint8_t* bytes) {
  Word word;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

// Where each pixel's upper left neighbour lies. False if any lies so near a border that a fetch would cross it.
inline bool find_offsets(const View& view, const int32_t* __restrict whole, int count, int32_t* __restrict offsets) {
  const uint32_t last_x = view.width - 3, last_y = view.height - 2, stride = view.stride, channels = view.channels;
  uint32_t outside = view.width < 3 || view.height < 2;
  for (int i = 0; i < count; ++i) {
    const uint32_t x = uint32_t(whole[i]) & 0xFFFF, y = uint32_t(whole[i]) >> 16;
    outside |= (x > last_x) | (y > last_y), offsets[i] = int32_t(y * stride + x * channels);
  }
  return !outside;
}

// The two neighbours in one row, as one word.
template <class Word, int kChannels>
Word clamped_pair(const View& view, int32_t whole, int below) {
  const uint8_t* row = view.row(std::clamp((whole >> 16) + below, 0, view.height - 1));
  Word word = 0;
  for (int side = 0; side < 2; ++side) {
    const int x = std::clamp(int16_t(whole) + side, 0, view.width - 1);
    std::memcpy(reinterpret_cast<uint8_t*>(&word) + side * kChannels, row + x * kChannels, kChannels);
  }
  return word;
}

template <class Word, int kChannels>
inline void fetch(const View& view, const int32_t* whole, int count, Word* __restrict upper, Word* __restrict lower) {
  int32_t offsets[kRun];
  if (find_offsets(view, whole, count, offsets)) {
    const uint8_t *first = view.data, *second = first + view.stride;
#pragma GCC unroll 4
    for (int i = 0; i < count; ++i) upper[i] = word_at<Word>(first + offsets[i]), lower[i] = word_at<Word>(second + offsets[i]);
    return;
  }
  for (int i = 0; i < count; ++i) {
    upper[i] = clamped_pair<Word, kChannels>(view, whole[i], 0), lower[i] = clamped_pair<Word, kChannels>(view, whole[i], 1);
  }
}

// The weights are in 32nds. The last step is split, so that all stays within 16 bits.
inline uint16_t blend(uint16_t upper_left, uint16_t upper_right, uint16_t lower_left, uint16_t lower_right, uint16_t fraction) {
  const int16_t across = fraction & 31, down = fraction >> 5 & 31;
  const int16_t upper = 32 * upper_left + (upper_right - upper_left) * across;
  const int16_t lower = 32 * lower_left + (lower_right - lower_left) * across;
  const int16_t rise = int16_t(int16_t(lower - upper) >> 5) * down + (uint16_t(((lower - upper) & 31) * down) >> 5);
  return uint16_t(upper + rise + 16) >> 5;
}

VECTORISED void grey_run(const View& view, const int32_t* whole, const uint16_t* __restrict fractions, int count, uint8_t* __restrict out) {
  uint16_t upper[kRun], lower[kRun];
  fetch<uint16_t, 1>(view, whole, count, upper, lower);
  for (int i = 0; i < count; ++i) out[i] = blend(upper[i] & 255, upper[i] >> 8, lower[i] & 255, lower[i] >> 8, fractions[i]);
}

VECTORISED void colour_run(const View& view, const int32_t* whole, const uint16_t* __restrict fractions, int count, uint8_t* __restrict out) {
  uint64_t upper[kRun], lower[kRun];
  fetch<uint64_t, 3>(view, whole, count, upper, lower);
  // Each neighbour as a word of its own, whose halves are blended alike: blue and red below, and green above.
  uint16_t near[4][2 * kRun], shares[2 * kRun], blended[2 * kRun];
  const auto put = [](uint16_t* halves, uint32_t word) { std::memcpy(halves, &word, sizeof word); };
  for (int i = 0; i < count; ++i) {
    put(near[0] + 2 * i, uint32_t(upper[i])), put(near[1] + 2 * i, uint32_t(upper[i] >> 24));
    put(near[2] + 2 * i, uint32_t(lower[i])), put(near[3] + 2 * i, uint32_t(lower[i] >> 24));
    put(shares + 2 * i, fractions[i] * 0x10001u);
  }
  for (int i = 0; i < 2 * count; ++i) {
    const auto bytes = [&](int by) { return blend(near[0][i] >> by & 255, near[1][i] >> by & 255, near[2][i] >> by & 255, near[3][i] >> by & 255, shares[i]); };
    blended[i] = bytes(0) | bytes(8) << 8;
  }
  const auto* pixels = reinterpret_cast<const uint8_t*>(blended);
  for (int i = 0; i < count; ++i) out[3 * i] = pixels[4 * i], out[3 * i + 1] = pixels[4 * i + 1], out[3 * i + 2] = pixels[4 * i + 2];
}

}  // namespace

void remap(const View& view, const int32_t* whole, const uint16_t* fractions, size_t count, uint8_t* out) {
  for (size_t at = 0; at < count; at += kRun) {
    // The processor's own prefetch stops at each page's end.
    for (size_t ahead = at + 4 * kRun; ahead < std::min(at + 5 * kRun, count); ahead += 16) {
      __builtin_prefetch(whole + ahead), __builtin_prefetch(fractions + ahead);
    }
    const int x = std::clamp<int>(int16_t(whole[at]), 0, view.width - 1), y = std::clamp((whole[at] >> 16) + 3, 0, view.height - 1);
    for (int byte = x * view.channels; byte < std::min(x + kRun, view.width) * view.channels; byte += 64) __builtin_prefetch(view.row(y) + byte);
    const auto run = view.channels == 1 ? grey_run : colour_run;
    run(view, whole + at, fractions + at, int(std::min<size_t>(kRun, count - at)), out + at * view.channels);
  }
}

}  // namespace kerbsight::views
