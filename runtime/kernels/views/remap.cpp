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
  const int16_t rise = int16_t(int16_t(2 * (lower - upper)) * int16_t(down << 10) >> 16);
  return uint16_t(upper + rise + 16) >> 5;
}

KS_ALSO_AVX2 void grey_run(const View& view, const int32_t* whole, const uint16_t* __restrict fractions, int count, uint8_t* __restrict out) {
  uint16_t upper[kRun], lower[kRun];
  fetch<uint16_t, 1>(view, whole, count, upper, lower);
  for (int i = 0; i < count; ++i) out[i] = blend(upper[i] & 255, upper[i] >> 8, lower[i] & 255, lower[i] >> 8, fractions[i]);
}

KS_ALSO_AVX2 void colour_run(const View& view, const int32_t* whole, const uint16_t* __restrict fractions, int count, uint8_t* __restrict out) {
  uint64_t words[2][kRun];
  fetch<uint64_t, 3>(view, whole, count, words[0], words[1]);
  uint16_t pairs[2][4 * kRun];  // of bytes: blue and green, red and the next blue, the next green and red
  std::memcpy(pairs, words, sizeof pairs);
  for (int i = 0; i < count; ++i) {
    const uint16_t *upper = pairs[0] + 4 * i, *lower = pairs[1] + 4 * i;
    out[3 * i] = blend(upper[0] & 255, upper[1] >> 8, lower[0] & 255, lower[1] >> 8, fractions[i]);
    out[3 * i + 1] = blend(upper[0] >> 8, upper[2] & 255, lower[0] >> 8, lower[2] & 255, fractions[i]);
    out[3 * i + 2] = blend(upper[1] & 255, upper[2] >> 8, lower[1] & 255, lower[2] >> 8, fractions[i]);
  }
}

}  // namespace

void remap(const View& view, const int32_t* whole, const uint16_t* fractions, size_t count, uint8_t* out) {
  for (size_t at = 0; at < count; at += kRun) {
    const auto run = view.channels == 1 ? grey_run : colour_run;
    run(view, whole + at, fractions + at, int(std::min<size_t>(kRun, count - at)), out + at * view.channels);
  }
}

}  // namespace kerbsight::views
