// From the refinement's winners to pixels, their confidence and their noise.

KERNEL(settle, Match) {
  const int x = thread_x(), y = blockIdx.y, cell = y * job.cols + x, searched = y / 2 * job.cols + x;
  if (x >= job.cols) return;
  const int result = median9(job, job.fine, y, x);
  job.result[cell] = result;
  const bool sure = job.sharpness[cell] >= T_SURE_SHARPNESS && job.margins[searched] && x > MAX_DISPARITY / 2;
  job.evidence[cell] = job.kept[searched] || sure ? result : UNKEPT;
  if (y % 2) return;
  int coarse = 0, fine = 0;
  const int top = max(min(y / 2 - 3, job.search_rows - 7), 0);
#pragma unroll
  for (int i = 0; i < 7; ++i) {
    coarse += job.searched(job.search_support, top + i, x);
    fine += job.near(job.support, 2 * (top + i), x) + job.near(job.support, 2 * (top + i) + 1, x);
  }
  job.columns[searched] = fine + (coarse * T_SEARCH_SUPPORT >> 2);
}

// Whether there is faint support on both sides. Beside a pole, the sky has it on one side only.
INLINE bool is_flanked(const Match& job, int y, int x) {
  int left = 0, right = 0;
#pragma unroll
  for (int i = 2; i <= 12; ++i) {
    left += job.searched(job.columns, y / 2, x - i), right += job.searched(job.columns, y / 2, x + i);
  }
  const int share = job.near(job.exact, y & ~1, x) < 16 * T_DARK_GREY ? 0 : T_SIDE_SHARE;
  return min(left, right) > T_SIDE_SUPPORT + (max(left, right) >> 4) * share;
}

// Whether a cell has evidence of its own: a sharp match, or support on both sides and not in a blank row.
INLINE bool is_supported(const Match& job, int y, int x) {
  const auto row = [&](int down) -> int { return job.near(job.row_texture, y + down, x); };
  if (job.near(job.sharpness, y, x) >= T_OWN_SHARPNESS) return true;
  return 16 * row(0) >= T_STRIPE_SHARE * max(row(-3), row(3)) && is_flanked(job, y, x);
}

// Stands out on both sides, and runs on both ways along its length.
INLINE bool is_thin(const Match& job, int y, int x, int side_y, int side_x, int length_y, int length_x) {
  const int result = job.near(job.result, y, x);
  bool thin = true;
#pragma unroll
  for (int k = -1; k <= 1; k += 2) {
    thin &= job.near(job.result, y + k * side_y, x + k * side_x) < result - T_THIN_STEP;
    thin &= abs(job.near(job.evidence, y + k * length_y, x + k * length_x) - result) <= 16;
  }
  return thin;
}

INLINE int rate(const Match& job, int y, int x) {
  const int cell = y * job.cols + x, result = job.result[cell], sharpness = job.sharpness[cell];
  const int nearest = max(result, max(int(job.near(job.evidence, y, x + 8)), int(job.near(job.evidence, y, x + 16))));
  const bool in_both_views = nearest <= 32 * x || x > MAX_DISPARITY / 2;
  if (job.evidence[cell] == UNKEPT || !in_both_views || !is_supported(job, y, x)) return 0;
  int votes = 0;
#pragma unroll
  for (int i = 0; i < 25; ++i) {
    const int down = i / 5 - 2, across = i % 5 - 2;
    votes += abs(job.near(job.evidence, y + 3 * down, x + 3 * across) - result) <=
             T_AGREE_STEP + T_AGREE_SLANT * abs(down);
  }
  const bool thin =
      sharpness >= T_THIN_SHARPNESS && (is_thin(job, y, x, 0, 8, 2, 0) || is_thin(job, y, x, 8, 0, 0, 4));
  const int leads = min(int(job.searched(job.margins, y / 2, x)), T_MARGIN_CAP) + min(sharpness, T_SHARPNESS_CAP);
  return clamped(T_AGREE_WEIGHT * votes + leads, thin ? T_MIN_CONFIDENCE : 0, 255);
}

// Each of the cell's pixels is bilinear, except across a jump.
KERNEL(finish, Match) {
  const int x = thread_x(), y = blockIdx.y;
  if (x >= job.cols) return;
  const int confidence = rate(job, y, x), own = job.near(job.result, y, x);
  const auto step = [&](int down, int across) { return job.near(job.result, y + down, x + across) - own; };
  const auto bend = [&](int down, int across) { return min(abs(step(down, across) + step(-down, -across)), 32); };
  const int noise = T_NOISE_FLOOR + ratio(T_NOISE_BLUR, job.near(job.sharpness, y, x) + 10) +
                    ((T_NOISE_DOWN * bend(2, 0) + T_NOISE_ACROSS * bend(0, 4)) >> 4);
  const auto short_step = [&](int down, int across) { return clamped(step(down, across), -512, 512); };
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int row = 2 * y + i / 2, column = 2 * x + i % 2, down = i / 2 ? 1 : -1, across = i % 2 ? 1 : -1;
    if (row >= job.height || column >= job.width) continue;
    const int change = 3 * (short_step(down, 0) + short_step(0, across)) + short_step(down, across);
    const int pixel = row * job.width + column;
    job.pixels[pixel] = float(16 * own + (abs(change) < 160 ? change : 0)) * (1.0f / 256);
    job.confidence[pixel] = confidence;
    job.noise[pixel] = noise;
  }
}
