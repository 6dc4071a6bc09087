// From the second stage's winners to pixels and their confidence.

KERNEL(settle, Match) {
  const int x = thread_x(), y = blockIdx.y, cell = y * job.cols + x;
  if (x >= job.cols) return;
  const int result = median9(job, job.fine, y, x);
  job.result[cell] = result;
  job.evidence[cell] =
      job.sharpness[cell] >= (job.kept[cell] ? T_MIN_SHARPNESS : T_SURE_SHARPNESS) ? result : UNKEPT;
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
  if (job.evidence[cell] == UNKEPT || result > 32 * x) return 0;
  int votes = 0;
#pragma unroll
  for (int i = 0; i < 49; ++i) {
    const int down = i / 7 - 3, across = i % 7 - 3;
    votes += abs(job.near(job.evidence, y + 2 * down, x + 2 * across) - result) <=
             T_AGREE_STEP + T_AGREE_SLANT * abs(down);
  }
  const bool thin =
      sharpness >= T_THIN_MARGIN && (is_thin(job, y, x, 0, 8, 2, 0) || is_thin(job, y, x, 8, 0, 0, 4));
  const int leads = min(int(job.margins[cell]), T_MARGIN_CAP) + min(sharpness, T_SHARPNESS_CAP);
  return clamped(T_AGREE_WEIGHT * votes + leads, thin ? T_MIN_CONFIDENCE : 0, 255);
}

KERNEL(rate_cells, Match) {
  if (thread_x() < job.cols) job.trust[blockIdx.y * job.cols + thread_x()] = rate(job, blockIdx.y, thread_x());
}

// Each of the cell's pixels is bilinear, except across a jump.
KERNEL(finish, Match) {
  const int x = thread_x(), y = blockIdx.y;
  if (x >= job.cols) return;
  const int confidence = job.trust[y * job.cols + x];
  const auto at = [&](int down, int across) -> int { return job.near(job.answer, y + down, x + across); };
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int row = 2 * y + i / 2, column = 2 * x + i % 2, down = i / 2 ? 1 : -1, across = i % 2 ? 1 : -1;
    if (row >= job.height || column >= job.width) continue;
    const int own = 16 * at(0, 0),
              blended = 9 * at(0, 0) + 3 * (at(down, 0) + at(0, across)) + at(down, across);
    const int pixel = row * job.width + column;
    job.pixels[pixel] = float(abs(blended - own) < 160 ? blended : own) * (1.0f / 256);
    job.valid[pixel] = confidence >= T_MIN_CONFIDENCE;
    job.confidence[pixel] = confidence;
  }
}
