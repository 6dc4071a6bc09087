// Which cells count as measured, how noisy they are, and the full-size result.

// Whether the cells of one searched row have faint support on both sides. Beside a pole, the sky has it on
// one side only. A window is 11 cells wide and 7 searched rows tall, and lies 7 cells to the side.
KS_INLINE void find_flanked(const Job& job, int y, i16* flanked, i16* spare) {
  const Tuning t = job.tuning;
  const int cols = job.cols;
  i16 *columns = spare + kMargin, *windows = columns + cols + 2 * kMargin;
  const i16 *searched[7], *own[14];
  const int top = max(min(y - 3, job.search_rows - 7), 0);  // a row that counted twice would pass noise for support
  for (int i = 0; i < 7; ++i) searched[i] = job.search_support[top + i];
  for (int i = 0; i < 14; ++i) own[i] = job.support[2 * top + i];
  const i16 weight = i16(t.search_support);
  KS_VECTORISE
  for (int x = 0; x < cols; ++x) {
    i16 coarse = 0, fine = 0;
#pragma GCC unroll 7
    for (int i = 0; i < 7; ++i) coarse += searched[i][x], fine += own[2 * i][x] + own[2 * i + 1][x];
    columns[x] = i16(fine + (i16(coarse * weight) >> 2));
  }
  extend(columns, cols);
  KS_VECTORISE
  for (int x = -7; x < cols + 7; ++x) {
    i16 total = 0;
#pragma GCC unroll 11
    for (int i = -5; i <= 5; ++i) total += columns[x + i];
    windows[x] = total;
  }
  const i16 share = i16(t.side_share), least = i16(t.side_support), dark = i16(16 * t.dark_grey);
  const i16* grey = job.view[0].exact[2 * y];
  KS_VECTORISE
  for (int x = 0; x < cols; ++x) {
    const i16 a = windows[x - 7], b = windows[x + 7];
    flanked[x] = min(a, b) > i16(least + i16(max(a, b) >> 4) * (grey[x] < dark ? i16(0) : share));
  }
}

// Whether each cell has evidence of its own: a sharp match, or faint support on both sides and no blank row.
KS_INLINE void find_supported(const Job& job, int y, const i16* flanked, i16* supported) {
  const u8* sharpness = job.sharpness[y];
  const i16 *over = job.row_texture[y - 3], *row = job.row_texture[y], *under = job.row_texture[y + 3];
  const i16 sharp = i16(job.tuning.own_sharpness), stripe_share = i16(job.tuning.stripe_share);
  KS_VECTORISE
  for (int x = 0, cols = job.cols; x < cols; ++x) {
    const bool textured = i16(16 * row[x]) >= i16(stripe_share * max(over[x], under[x]));
    supported[x] = (i16(sharpness[x]) >= sharp) | ((flanked[x] != 0) & textured);
  }
}

// Confidence counts the neighbours that agree, plus both winners' leads. A thin thing has few neighbours of
// its own, so it passes on a sharp match if it stands out on both sides and runs on along itself.
KS_INLINE void rate(const Job& job, int y, const i16* supported, u8* confidence, i16* votes) {
  const Tuning t = job.tuning;
  const int cols = job.cols;
  const i16 *own = job.result[y], *near[5];
  for (int row = 0; row < 5; ++row) near[row] = job.evidence[y + 3 * (row - 2)];
  for (int x = 0; x < cols; x += 16) {
    const Words value = load(own + x);
    Words count = words(0);
#pragma GCC unroll 5
    for (int row = 0; row < 5; ++row) {
      const Words limit = words(i16(t.agree_step + t.agree_slant * __builtin_abs(row - 2) + 1));
#pragma GCC unroll 5
      for (int col = -6; col <= 6; col += 3) count = sub(count, above(limit, magnitude(sub(load(near[row] + x + col), value))));
    }
    store(votes + x, count);
  }
  const i16 *evidence = job.evidence[y], *over = job.evidence[y - 2], *under = job.evidence[y + 2];
  const i16 *top = job.result[y - 8], *bottom = job.result[y + 8];
  const i16 step = i16(t.thin_step), weight = i16(t.agree_weight), margin_cap = i16(t.margin_cap);
  const i16 pass = i16(t.min_confidence), thin_sharpness = i16(t.thin_sharpness), sharpness_cap = i16(t.sharpness_cap);
  const u8 *margin = job.margin[y / 2], *sharpness = job.sharpness[y];
  KS_VECTORISE
  for (int x = 0; x < cols; ++x) {
    const i16 d = own[x], behind = i16(d - step), ahead = margin[x], sharp = sharpness[x];
    const bool upright = (max(own[x - 8], own[x + 8]) < behind) & (max(apart(over[x], d), apart(under[x], d)) <= 16);
    const bool level = (max(top[x], bottom[x]) < behind) &
                       (max(apart(evidence[x - 4], d), apart(evidence[x + 4], d)) <= 16);
    const i16 floor = (upright | level) & (sharp >= thin_sharpness) ? pass : i16(0);
    const i16 score = clamp<i16>(i16(weight * votes[x] + min(ahead, margin_cap) + min(sharp, sharpness_cap)), floor, 255);
    confidence[x] = (evidence[x] != kUnkept) & (supported[x] != 0) ? u8(score) : u8(0);
  }
  // At the left edge the true match may lie outside the right view, where nothing could outbid a false one.
  // So the surface further right must be visible from here too.
  for (int x = 0; x < min(cols, job.max_disparity / 2 + 1); ++x) {
    if (max(own[x], max(evidence[x + 8], evidence[x + 16])) > 32 * x) confidence[x] = 0;
  }
}

// A disparity's standard deviation, from how flat its costs are and how far it strays from its neighbours.
KS_INLINE void measure_noise(const Job& job, int y, u8* noise) {
  const Tuning t = job.tuning;
  const i16 *over = job.result[y - 2], *own = job.result[y], *under = job.result[y + 2];
  const u8* sharpness = job.sharpness[y];
  const i16 floor = i16(t.noise_floor), down = i16(t.noise_down), across = i16(t.noise_across);
  KS_VECTORISE
  for (int x = 0, cols = job.cols; x < cols; ++x) {
    const auto bend = [&](i16 a, i16 b) { return min(apart(i16(a - own[x]), i16(own[x] - b)), i16(32)); };
    const i16 stray = i16(down * bend(over[x], under[x]) + across * bend(own[x - 4], own[x + 4]));
    noise[x] = u8(floor + i16(ratio(t.noise_blur, sharpness[x] + 10)) + (stray >> 4));
  }
}

// A row of cells as a row of pixels.
KS_INLINE void stretch(const u8* cells, int width, u8* pixels) {
  KS_VECTORISE
  for (int x = 0; x < width / 2; ++x) pixels[2 * x] = pixels[2 * x + 1] = cells[x];
  pixels[width - 1] = cells[(width - 1) / 2];
}

// One row of disparities: bilinear between cells, except across a jump.
KS_INLINE void enlarge(const Job& job, int row, i16* spare) {
  constexpr i16 kJump = 512;  // a larger step always ends the blend, and is cut short so that sums fit 16 bits
  const int width = job.width, cols = job.cols;
  const i16 *own = job.result[row / 2], *near = job.result[row / 2 + (row % 2 ? 1 : -1)];
  i16 *change = spare, *cells = change + 2 * cols;
  KS_VECTORISE
  for (int x = 0; x < cols; ++x) {
    const auto step = [&](i16 other) { return clamp<i16>(i16(other - own[x]), -kJump, kJump); };
    const auto towards = [&](int side) {
      const i16 sum = i16(3 * i16(step(near[x]) + step(own[x + side])) + step(near[x + side]));
      return apart(sum, i16(0)) < 160 ? sum : i16(0);
    };
    change[2 * x] = towards(-1), change[2 * x + 1] = towards(1);
    cells[2 * x] = cells[2 * x + 1] = own[x];
  }
  float* pixels = job.pixels + size_t(row) * width;
  KS_VECTORISE
  for (int x = 0; x < width; ++x) pixels[x] = float(16 * cells[x] + change[x]) / 256;
}

void finish(const Job& job, int begin, int end, i16* scratch) {
  const int width = job.width, line = job.cols + 2 * kMargin;
  i16 *flanked = scratch, *supported = flanked + line, *spare = supported + 2 * line;
  u8 *confidence = (u8*)(supported + line), *noise = confidence + line;
  const u8 pass = u8(job.tuning.min_confidence);
  for (int y = 2 * begin; y < min(2 * end, job.rows); ++y) {
    if (y % 2 == 0) find_flanked(job, y / 2, flanked, spare);
    find_supported(job, y, flanked, supported);
    rate(job, y, supported, confidence, spare);
    measure_noise(job, y, noise);
    const size_t start = size_t(2 * y) * width;
    u8 *trust = job.confidence + start, *valid = (u8*)job.valid + start;
    stretch(confidence, width, trust), stretch(noise, width, job.noise + start);
    KS_VECTORISE
    for (int x = 0; x < width; ++x) valid[x] = trust[x] >= pass;
    enlarge(job, 2 * y, spare);
    if (2 * y + 1 == job.height) break;
    u8* const rows[3] = {trust, valid, job.noise + start};
    for (u8* row : rows) __builtin_memcpy(row + width, row, width);
    enlarge(job, 2 * y + 1, spare);
  }
}
