// From the images to the byte planes that the costs compare.

KS_INLINE u8 luma(u8 blue, u8 green, u8 red) { return u8((u8((blue + red + 1) >> 1) + green + 1) >> 1); }

// The wider filter along the row keeps fine texture from aliasing.
KS_INLINE i16 cell_sum(const i16* s) { return i16(s[1] + 3 * (s[2] + s[3]) + s[4]); }

// One row of cells from two rows of pixels.
KS_INLINE void halve(const u8* top, const u8* bottom, int cols, u8* out, i16* sums) {
  KS_VECTORISE
  for (int x = -2; x < 2 * cols + 2; ++x) sums[x + 2] = i16(top[x] + bottom[x]);
  KS_VECTORISE
  for (int x = 0; x < cols; ++x) out[x] = u8(uint16_t(cell_sum(sums + 2 * x) + 8) >> 4);
  extend(out, cols);
}

void shrink(const Job& job, int begin, int end, i16* scratch) {
  const int width = job.width, cols = job.cols, pitch = width + 2 * kMargin;
  u8* const split = (u8*)(scratch + pitch) + kMargin;  // three channels of two rows
  for (const View& view : job.view) {
    for (int y = begin; y < end; ++y) {
      for (int row = 0; row < 2; ++row) {
        const u8* in = view.image[2 * y + row];
        u8 *grey = view.grey[2 * y + row], *blue = split + row * pitch;
        u8 *green = blue + 2 * pitch, *red = green + 2 * pitch;
        if (job.channels == 1) {
          __builtin_memcpy(grey, in, width);
        } else {
          KS_VECTORISE
          for (int x = 0; x < width; ++x) {
            blue[x] = in[3 * x], green[x] = in[3 * x + 1], red[x] = in[3 * x + 2];
            grey[x] = luma(blue[x], green[x], red[x]);
          }
          extend(blue, width), extend(green, width), extend(red, width);
        }
        extend(grey, width);
      }
      halve(view.grey[2 * y], view.grey[2 * y + 1], cols, view.half[y], scratch);
      i16* exact = view.exact[y];
      KS_VECTORISE
      for (int x = 0; x < cols; ++x) exact[x] = cell_sum(scratch + 2 * x);
      extend(exact, cols);
      for (int c = 0; c < 3 && job.channels == 3; ++c) {
        halve(split + 2 * c * pitch, split + (2 * c + 1) * pitch, cols, view.colour[c][y], scratch);
      }
    }
  }
}

struct Offset {
  int y, x;
};
constexpr Offset kFineCensus[8] = {{-1, -1}, {-1, 1}, {1, -1}, {1, 1}, {0, -2}, {0, -1}, {0, 1}, {0, 2}};
constexpr Offset kCensus[3][8] = {{{-2, -2}, {-2, -1}, {-2, 0}, {-2, 1}, {-2, 2}, {-1, -2}, {-1, -1}, {-1, 0}},
                                  {{-1, 1}, {-1, 2}, {0, -2}, {0, -1}, {0, 1}, {0, 2}, {1, -2}, {1, -1}},
                                  {{1, 0}, {1, 1}, {1, 2}, {2, -2}, {2, -1}, {2, 0}, {2, 1}, {2, 2}}};

template <class T>
KS_INLINE void census(const Plane<T>& grey, int y, int count, const Offset* offsets, u8* out) {
  const T *centre = grey[y], *near[8];
  for (int bit = 0; bit < 8; ++bit) near[bit] = grey[y + offsets[bit].y] + offsets[bit].x;
  KS_VECTORISE
  for (int x = 0; x < count; ++x) {
    u8 code = 0;
    for (int bit = 0; bit < 8; ++bit) code |= near[bit][x] < centre[x] ? u8(128 >> bit) : u8(0);
    out[x] = code;
  }
}

template <int kShift, class T>
KS_INLINE void gradient(const Plane<T>& grey, int y, int count, u8* out) {
  const T *a = grey[y - 1], *b = grey[y], *c = grey[y + 1];
  KS_VECTORISE
  for (int x = 0; x < count; ++x) {
    const i16 sobel = i16(a[x + 1] - a[x - 1] + 2 * (b[x + 1] - b[x - 1]) + c[x + 1] - c[x - 1]);
    out[x] = u8(clamp<i16>(i16((sobel >> kShift) + 128), 0, 255));
  }
}

KS_INLINE void chroma(const u8* colour, const u8* green, int count, u8* out) {
  KS_VECTORISE
  for (int x = 0; x < count; ++x) out[x] = u8((colour[x] + u8(255 - green[x]) + 1) >> 1);
}

// Has `write` fill a row, which for the right view is then mirrored.
template <class Write>
KS_INLINE void emit(bool mirrored, u8* out, int count, u8* spare, Write write) {
  write(mirrored ? spare : out);
  if (!mirrored) return;
  KS_VECTORISE
  for (int x = 0; x < count; ++x) out[x] = spare[count - 1 - x];
}

void describe(const Job& job, int begin, int end, i16* scratch) {
  const int cols = job.cols;
  u8* const spare = (u8*)scratch;
  for (int side = 0; side < 2; ++side) {
    const View& v = job.view[side];
    for (int y = 2 * begin; y < 2 * end; ++y) {
      emit(side, v.fine[0][y], 2 * cols, spare, [&](u8* out) { census(v.grey, y, 2 * cols, kFineCensus, out); });
      emit(side, v.fine[1][y], 2 * cols, spare, [&](u8* out) { gradient<1>(v.grey, y, 2 * cols, out); });
    }
    for (int y = begin; y < end; ++y) {
      for (int i = 0; i < 3; ++i) {
        emit(side, v.code[i][y], cols, spare, [&](u8* out) { census(v.exact, y, cols, kCensus[i], out); });
      }
      emit(side, v.code[3][y], cols, spare, [&](u8* out) { gradient<4>(v.exact, y, cols, out); });
      for (int i = 0; i < 2 && job.channels == 3; ++i) {
        emit(side, v.code[4 + i][y], cols, spare,
             [&](u8* out) { chroma(v.colour[2 * i][y], v.colour[1][y], cols, out); });
      }
    }
  }
}
