// Between and after the two stages: filling holes, and medians.

// A cell that was not kept takes the lower of the two nearest kept ones in its row: what is hidden is behind.
void fill(const Job& job, int begin, int end, i16*) {
  const int cols = job.cols;
  for (int y = begin; y < end; ++y) {
    const u8* kept = job.kept[y];
    i16* out = job.filled[y];
    __builtin_memcpy(out, job.coarse[y], cols * sizeof(i16));
    for (int x = 0; const void* hole = __builtin_memchr(kept + x, 0, cols - x);) {
      const int start = int((const u8*)hole - kept);
      const void* next = __builtin_memchr(hole, 1, cols - start);
      x = next ? int((const u8*)next - kept) : cols;
      const i16 lower = min(start ? out[start - 1] : kNever, next ? out[x] : kNever);
      for (int i = start; i < x; ++i) out[i] = lower == kNever ? i16(0) : lower;
    }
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

void smooth(const Job& job, int begin, int end, i16* scratch) {
  const int cols = job.cols;
  const int whole = job.max_disparity / 2;  // further left, a rival may lie outside the right view
  const u8 sure = u8(job.tuning.sure_sharpness);
  for (int y = 2 * begin; y < min(2 * end, job.rows); ++y) {
    const u8 *kept = job.kept[y / 2], *margin = job.margin[y / 2], *sharpness = job.sharpness[y];
    i16 *result = job.result[y], *evidence = job.evidence[y];
    median3x3(job.fine, y, cols, result, scratch);
    KS_VECTORISE
    for (int x = 0; x < cols; ++x) {
      const i16 value = result[x];
      evidence[x] = (kept[x] != 0) | ((sharpness[x] >= sure) & (margin[x] != 0) & (x > whole)) ? value : kUnkept;
    }
    extend(result, cols), extend(evidence, cols);
  }
}
