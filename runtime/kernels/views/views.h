// The per-frame work on a camera's views: rectification, health bands and strips, drift, and depth to disparity.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace kerbsight::views {

// Grey or BGR. Rows may lie anywhere, so half of a wider frame needs no copy.
struct View {
  const uint8_t* data;
  ptrdiff_t stride;
  int width, height, channels;

  const uint8_t* row(int y) const { return data + y * stride; }

  void grey(int x, int y, int count, int16_t* out) const {
    const uint8_t* p = row(y) + x * channels;
    if (channels == 1) {
      for (int i = 0; i < count; ++i) out[i] = p[i];
    } else {
      // (B + 2G + R) / 4 from one little-endian word. The last pixel has no fourth byte to read.
      for (int i = 0; i + 1 < count; ++i) {
        uint32_t bytes;
        std::memcpy(&bytes, p + 3 * i, 4);
        out[i] = (((bytes & 0xFF00FF) * 0x10001 >> 16) + (bytes >> 7 & 0x1FE) + 2) >> 2;
      }
      p += 3 * (count - 1);
      out[count - 1] = (p[0] + 2 * p[1] + p[2] + 2) >> 2;
    }
  }
};

// `count` pixels of the view, from where OpenCV's CV_16SC2 maps say: x and y in each word of `whole`, and 32 times
// the 32nds of y plus those of x in `fractions`.
void remap(const View& view, const int32_t* whole, const uint16_t* fractions, size_t count, uint8_t* out);

// In one row, disparity is (product + x * growth) / metres - doffs, and at most `highest`.
struct DepthRow {
  float product, growth, doffs, highest;
};

// One row of millimetres or metres. Gives the number of measured pixels; the others get 0.
int to_disparity(const uint16_t* mm, int count, DepthRow row, float* pixels, uint8_t* valid, uint8_t* confidence);
int to_disparity(const float* m, int count, DepthRow row, float* pixels, uint8_t* valid, uint8_t* confidence);

// The fine horizontal detail of the mean of two rows, clipped, at `width` samples.
void band(const View& view, int upper, int lower, int width, float* out);

// out(x, y) = view(x - across * (y - height / 2), y + offset + across * x + down * y). `out` is packed.
void shear(const View& view, double offset, double across, double down, uint8_t* out);

// The mean grey of `rows` rows from `top`, in each of `bins` equal parts of the width.
void strip(const View& view, int top, int rows, int bins, float* out);

struct Slip {
  float x, y;
  float rows;  // how far below y the corner is in the right view; infinite if lost, NaN if it cannot be told
  float disparity = NAN;
};

// How far from a corner's own place the right view is searched, in pixels.
struct Reach {
  int rows, left, right;
};

// Takes the best corner in the cell whose top left is (x, y), and looks for it in the right view.
Slip slip(const View& left, const View& right, int x, int y, Reach reach);

}  // namespace kerbsight::views
