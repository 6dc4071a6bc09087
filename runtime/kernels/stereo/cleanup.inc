// Between and after the two searches: filling holes, medians, confidence, and the full-size result.

// A cell that was not kept takes one of the two nearest kept ones in its row. If it is hidden from the right
// view, that is the lower one, since what is hidden is behind. If it is merely mismatched, the nearer one.
void fill(const Job& job, int begin, int end, i16*) {
  const int cols = job.cols;
  for (int y = begin; y < end; ++y) {
    const u8 *kept = job.kept[y], *claimed = job.claimed[y];
    i16* out = job.filled[y];
    __builtin_memcpy(out, job.coarse[y], cols * sizeof(i16));
    for (int x = 0; const void* hole = __builtin_memchr(kept + x, 0, cols - x);) {
      const int start = int((const u8*)hole - kept);
      const void* next = __builtin_memchr(hole, 1, cols - start);
      x = next ? int((const u8*)next - kept) : cols;
      const i16 lower = min(start ? out[start - 1] : kNever, next ? out[x] : kNever);
      for (int i = start; i < x; ++i) {
        const bool between = start && next && claimed[i];
        out[i] = between ? out[i - start < x - i ? start - 1 : x] : lower == kNever ? i16(0) : lower;
      }
    }
    extend(out, cols);
  }
}

KS_INLINE i16 middle(i16 a, i16 b, i16 c) { return max(min(a, b), min(max(a, b), c)); }

KS_INLINE i16 middle(i16 a, i16 b, i16 c, i16 d, i16 e) {
  return middle(e, max(min(a, b), min(c, d)), min(max(a, b), max(c, d)));
}

KS_INLINE void median3x3(const Plane<i16>& in, int y, int cols, i16* out, i16* spare) {
  const i16 *a = in[y - 1] - 1, *b = in[y] - 1, *c = in[y + 1] - 1;
  i16 *low = spare, *mid = low + cols + 2, *high = mid + cols + 2;
  KS_VECTORISE
  for (int x = 0; x < cols + 2; ++x) {
    low[x] = min(min(a[x], b[x]), c[x]), mid[x] = middle(a[x], b[x], c[x]), high[x] = max(max(a[x], b[x]), c[x]);
  }
  KS_VECTORISE
  for (int x = 0; x < cols; ++x) {
    out[x] = middle(max(max(low[x], low[x + 1]), low[x + 2]), middle(mid[x], mid[x + 1], mid[x + 2]),
                    min(min(high[x], high[x + 1]), high[x + 2]));
  }
}

// The centre of each cell's band. A tall median takes the streaks out of filled cells.
void settle(const Job& job, int begin, int end, i16* scratch) {
  const int cols = job.cols;
  for (int y = begin; y < end; ++y) {
    const i16 *a = job.filled[y - 4], *b = job.filled[y - 2], *c = job.filled[y];
    const i16 *d = job.filled[y + 2], *e = job.filled[y + 4];
    const u8* kept = job.kept[y];
    i16* out = job.centre[y];
    median3x3(job.filled, y, cols, out, scratch);
    KS_VECTORISE
    for (int x = 0; x < cols; ++x) {
      const i16 tall = middle(a[x], b[x], c[x], d[x], e[x]), square = out[x];
      out[x] = kept[x] ? square : tall;
    }
  }
}

void smooth(const Job& job, int begin, int end, i16* scratch) {
  const int cols = job.cols;
  const u8 least = u8(job.tuning.min_sharpness), sure = u8(job.tuning.sure_sharpness);
  for (int y = begin; y < end; ++y) {
    const u8 *kept = job.kept[y], *sharpness = job.sharpness[y];
    i16 *result = job.result[y], *evidence = job.evidence[y];
    median3x3(job.fine, y, cols, result, scratch);
    KS_VECTORISE
    for (int x = 0; x < cols; ++x) {
      const i16 value = result[x];
      evidence[x] = sharpness[x] >= (kept[x] ? least : sure) ? value : kUnkept;
    }
    extend(result, cols), extend(evidence, cols);
  }
}

// Confidence is the share of 7x7 neighbours that agree, plus both winners' leads. A thin thing has few
// neighbours of its own, so it passes on a sharp match if it stands out on both sides and runs on along itself.
KS_INLINE void rate_row(const Job& job, int y, i16* votes) {
  const Tuning t = job.tuning;
  const int cols = job.cols;
  const i16* own = job.result[y];
  for (int x = 0; x < cols; ++x) votes[x] = 0;
  for (int row = -3; row <= 3; ++row) {
    const i16* near = job.evidence[y + 2 * row];
    const i16 reach = i16(t.agree_step + t.agree_slant * __builtin_abs(row));
    for (int x = 0; x < cols; x += 16) {
      const Words value = load(own + x);
      Words count = load(votes + x);
      for (int col = -3; col <= 3; ++col) {
        count = sub(count, above(words(i16(reach + 1)), magnitude(sub(load(near + x + 2 * col), value))));
      }
      store(votes + x, count);
    }
  }
  const i16 *evidence = job.evidence[y], *over = job.evidence[y - 2], *under = job.evidence[y + 2];
  const i16 *top = job.result[y - 8], *bottom = job.result[y + 8];
  const i16 step = i16(t.thin_step), weight = i16(t.agree_weight), cap = i16(t.margin_cap);
  const i16 pass = i16(t.min_confidence), thin_margin = i16(t.thin_margin);
  const i16 sharp_cap = i16(t.sharpness_cap);
  const u8 *margin = job.margin[y], *sharpness = job.sharpness[y];
  u8* trust = job.trust[y];
  KS_VECTORISE
  for (int x = 0; x < cols; ++x) {
    const i16 d = own[x], behind = i16(d - step), ahead = margin[x], sharp = sharpness[x];
    const bool upright = (max(own[x - 8], own[x + 8]) < behind) & (max(apart(over[x], d), apart(under[x], d)) <= 16);
    const bool level = (max(top[x], bottom[x]) < behind) &
                       (max(apart(evidence[x - 4], d), apart(evidence[x + 4], d)) <= 16);
    const i16 floor = (upright | level) & (sharp >= thin_margin) ? pass : i16(0);
    const i16 score = clamp<i16>(i16(weight * votes[x] + min(ahead, cap) + min(sharp, sharp_cap)), floor, 255);
    trust[x] = (evidence[x] != kUnkept) & (d <= 32 * x) ? u8(score) : u8(0);
  }
}

void rate(const Job& job, int begin, int end, i16* scratch) {
  for (int y = begin; y < end; ++y) rate_row(job, y, scratch);
}

// Bilinear between cells, except across a jump.
KS_INLINE float enlarged(int own, int column, int next_column) {
  const int change = 3 * column + next_column - 16 * own;
  return float(16 * own + (change & -int(__builtin_abs(change) < 160))) / 256;
}

void enlarge(const Job& job, int begin, int end, i16*) {
  const int cols = job.cols, width = job.width;
  const u8 pass = u8(job.tuning.min_confidence);
  for (int y = begin; y < end; ++y) {
    const u8* trust = job.trust[y];
    const i16* own = job.answer[y];
    for (int row = 2 * y; row < min(2 * y + 2, job.height); ++row) {
      const i16* near = job.answer[row % 2 ? y + 1 : y - 1];
      const auto column = [&](int x) { return 3 * own[x] + near[x]; };
      float* pixels = job.pixels + size_t(row) * width;
      u8* confidence = job.confidence + size_t(row) * width;
      bool* valid = job.valid + size_t(row) * width;
      KS_VECTORISE
      for (int x = 0; x < width / 2; ++x) {
        pixels[2 * x] = enlarged(own[x], column(x), column(x - 1));
        pixels[2 * x + 1] = enlarged(own[x], column(x), column(x + 1));
      }
      KS_VECTORISE
      for (int x = 0; x < width / 2; ++x) confidence[2 * x] = confidence[2 * x + 1] = trust[x];
      if (width % 2) {
        pixels[width - 1] = enlarged(own[cols - 1], column(cols - 1), column(cols - 2));
        confidence[width - 1] = trust[cols - 1];
      }
      KS_VECTORISE
      for (int x = 0; x < width; ++x) valid[x] = confidence[x] >= pass;
    }
  }
}
