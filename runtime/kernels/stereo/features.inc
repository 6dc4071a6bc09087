// From the images to the planes that the costs compare.

KS_INLINE u8 luma(u8 blue, u8 green, u8 red) { return u8((u8((blue + red + 1) >> 1) + green + 1) >> 1); }

// One row of cells from two rows of pixels, in sixteenths. The wider filter along the row keeps fine texture
// from aliasing. Pixels are read two at a time, which spares the vectoriser any shuffle.
KS_INLINE void halve(const u8* top, const u8* bottom, int cols, i16* out, i16* spare) {
  i16 *left = spare + 1, *right = left + cols + 2;
  KS_VECTORISE
  for (int x = -1; x < cols + 1; ++x) {
    uint16_t a, b;
    __builtin_memcpy(&a, top + 2 * x, 2), __builtin_memcpy(&b, bottom + 2 * x, 2);
    left[x] = i16((a & 255) + (b & 255)), right[x] = i16((a >> 8) + (b >> 8));
  }
  KS_VECTORISE
  for (int x = 0; x < cols; ++x) out[x] = i16(right[x - 1] + 3 * (left[x] + right[x]) + left[x + 1]);
}

KS_INLINE void round_levels(const i16* sixteenths, int cols, u8* out) {
  KS_VECTORISE
  for (int x = 0; x < cols; ++x) out[x] = u8(uint16_t(sixteenths[x] + 8) >> 4);
  extend(out, cols);
}

void shrink(const Job& job, int begin, int end, i16* scratch) {
  const int width = job.width, cols = job.cols, pitch = width + 2 * kMargin;
  i16 *const sums = scratch, *const spare = sums + cols;
  u8* const split = (u8*)(spare + pitch) + kMargin;  // three channels of two rows
  for (int side = 0; side < 2; ++side) {
    const View& view = job.view[side];
    for (int y = 2 * begin; y < min(2 * end, job.rows); ++y) {
      for (int row = 0; row < 2; ++row) {
        const u8* in = view.image[2 * y + row];
        u8 *grey = view.grey[2 * y + row], *blue = split + row * pitch;
        u8 *green = blue + 2 * pitch, *red = green + 2 * pitch;
        if (job.channels == 1) {
          __builtin_memcpy(grey, in, width);
        } else if (side) {
          KS_VECTORISE
          for (int x = 0; x < width; ++x) grey[x] = luma(in[3 * x], in[3 * x + 1], in[3 * x + 2]);
        } else {
          KS_VECTORISE
          for (int x = 0; x < width; ++x) {
            const u8 b = in[3 * x], g = in[3 * x + 1], r = in[3 * x + 2];
            blue[x] = b, green[x] = g, red[x] = r, grey[x] = luma(b, g, r);
          }
          extend(blue, width), extend(green, width), extend(red, width);
        }
        extend(grey, width);
      }
      halve(view.grey[2 * y], view.grey[2 * y + 1], cols, view.exact[y], spare);
      extend(view.exact[y], cols);
      if (side) continue;
      round_levels(view.exact[y], cols, job.half[y]);
      for (int c = 0; c < 3 && job.channels == 3; ++c) {
        halve(split + 2 * c * pitch, split + (2 * c + 1) * pitch, cols, sums, spare);
        round_levels(sums, cols, job.colour[c][y]);
      }
    }
  }
}

void colour_steps(const Job& job, int y, int dx, int dy, u8* steps) {
  const int cols = job.cols;
  if (job.channels == 1) {
    const u8 *own = job.half[y], *other = job.half[y + dy] + dx;
    KS_VECTORISE
    for (int x = 0; x < cols; ++x) steps[x] = apart(own[x], other[x]);
    return;
  }
  const u8 *own[3], *other[3];
  for (int c = 0; c < 3; ++c) own[c] = job.colour[c][y], other[c] = job.colour[c][y + dy] + dx;
  KS_VECTORISE
  for (int x = 0; x < cols; ++x) {
    steps[x] = max(max(apart(own[0][x], other[0][x]), apart(own[1][x], other[1][x])), apart(own[2][x], other[2][x]));
  }
}

struct Offset {
  int y, x;
};
constexpr Offset kFineCensus[8] = {{-1, -1}, {-1, 1}, {1, -1}, {1, 1}, {0, -2}, {0, -1}, {0, 1}, {0, 2}};
constexpr Offset kCensus[2][8] = {{{-1, -2}, {-1, -1}, {-1, 0}, {-1, 1}, {-1, 2}, {0, -3}, {0, -2}, {0, -1}},
                                  {{0, 1}, {0, 2}, {0, 3}, {1, -2}, {1, -1}, {1, 0}, {1, 1}, {1, 2}}};

KS_INLINE void census(const Plane<i16>& grey, int y, int count, const Offset* offsets, u8* out) {
  const i16* rows[3] = {grey[y - 1], grey[y], grey[y + 1]};
  KS_VECTORISE
  for (int x = 0; x < count; ++x) {
    i16 code = 0;
#pragma GCC unroll 8
    for (int bit = 0; bit < 8; ++bit) code = i16(2 * code + (rows[1 + offsets[bit].y][x + offsets[bit].x] < rows[1][x]));
    out[x] = u8(code);
  }
}

// Its bits are the inverse of the reference's, which changes no cost. It writes whole vectors.
KS_INLINE void fine_census(const Plane<u8>& grey, int y, int count, u8* out) {
  const u8* rows[3] = {grey[y - 1], grey[y], grey[y + 1]};
  for (int x = 0; x < count; x += 32) {
    Bytes code = bytes(0);
#pragma GCC unroll 8
    for (const Offset& to : kFineCensus) code = with_bit(code, load(rows[1 + to.y] + x + to.x), load(rows[1] + x));
    store(out + x, code);
  }
}

// The Sobel filter along the row, in steps of 2 to the power of kShift, around 128.
template <int kShift, class T>
KS_INLINE void gradient(const Plane<T>& grey, int y, int count, u8* out, i16* spare) {
  const T *a = grey[y - 1] - 1, *b = grey[y] - 1, *c = grey[y + 1] - 1;
  KS_VECTORISE
  for (int x = 0; x < count + 2; ++x) spare[x] = i16(a[x] + 2 * b[x] + c[x]);
  KS_VECTORISE
  for (int x = 0; x < count; ++x) out[x] = u8(clamp<i16>(i16((i16(spare[x + 2] - spare[x]) >> kShift) + 128), 0, 255));
}

void describe(const Job& job, int begin, int end, i16* scratch) {
  const int cols = job.cols;
  u8* const unmirrored = (u8*)(scratch + cols + 2);
  for (int side = 0; side < 2; ++side) {
    const View& view = job.view[side];
    for (int y = begin; y < end; ++y) {
#pragma GCC unroll 3
      for (int plane = 0; plane < 3; ++plane) {
        u8 *code = view.code[plane][y], *out = side ? unmirrored : code;
        if (plane < 2) {
          census(view.exact, 2 * y, cols, kCensus[plane % 2], out);
        } else {
          gradient<4>(view.exact, 2 * y, cols, out, scratch);
        }
        if (!side) continue;
        KS_VECTORISE
        for (int x = 0; x < cols; ++x) code[x] = unmirrored[cols - 1 - x];
      }
    }
  }
}
