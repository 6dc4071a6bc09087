// The second stage: 16 disparities around the first stage's answer, with costs from the full-size images.
//
// Disparity d lives in lane d % 16 whatever a cell's band is, so neighbours blend without a shuffle.

constexpr u8 kRotations[32] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15,
                               0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

// The shares of a cell's own cost and of its neighbour's. A neighbour with a far-off band says nothing.
struct Links {
  i16 *own, *other;

  KS_INLINE void set(const i16* weights, int factor, const i16* band, const i16* neighbours, int count) const {
    KS_VECTORISE
    for (int x = 0; x < count; ++x) {
      const i16 weight = i16((weights[x] * factor + 16384) >> 15);
      own[x] = i16(32767 - weight);
      other[x] = apart(band[x], neighbours[x]) < kBand / 2 - 1 ? weight : i16(0);
    }
  }
  KS_INLINE Words mix(int x, Words cost, Words neighbour) const {
    return add(scale(cost, words(own[x])), scale(neighbour, words(other[x])));
  }
};

KS_INLINE void band_costs(const Job& job, int y, const i16* band, i16* row) {
  const Tuning& t = job.tuning;
  const Bytes bit_costs = nibble_costs(t.fine_census);
  const Bytes gradient_costs = difference_costs(t.fine_gradient, t.fine_gradient_cap);
  const int cols = job.cols;
  const u8 *left[2][2], *right[2][2];  // by plane and row
  for (int p = 0; p < 2; ++p) {
    for (int r = 0; r < 2; ++r) {
      left[p][r] = job.view[0].fine[p][2 * y + r], right[p][r] = job.view[1].fine[p][2 * y + r] + 2 * cols - 1;
    }
  }
  for (ptrdiff_t x = 0; x < cols; ++x) {
    Bytes cost = bytes(0);  // the cell's upper row in one half, its lower row in the other
#pragma GCC unroll 2
    for (int column = 0; column < 2; ++column) {
      const ptrdiff_t pixel = 2 * x + column, at = band[x] - pixel;
      const auto own = [&](int p) { return bytes(left[p][0][pixel], left[p][1][pixel]); };
      const auto other = [&](int p) { return load(right[p][0] + at, right[p][1] + at); };
      cost = sum(cost, sum(hamming(own(0), other(0), bit_costs), pick(gradient_costs, distance15(own(1), other(1)))));
    }
    const u8* rotation = kRotations + (-band[x] & 15);
    cost = pick(cost, load(rotation, rotation));
    store(row + kBand * x, add(low_costs(cost), high_costs(cost)));
  }
}

// Picks each cell's disparity, with a price on leaving the first stage's answer.
KS_INLINE void choose_in_band(const Job& job, int y, const i16* band, const i16* row, i16* spare) {
  const int cols = job.cols;
  const i16* centre = job.centre[y];
  const Words prior = words(i16(job.tuning.prior)), prior_cap = words(i16(job.tuning.prior_cap));
  i16 *rank = spare, *before = rank + cols, *best = before + cols, *after = best + cols, *flank = after + cols;
  for (int x = 0; x < cols; ++x) {
    const Words ranks = both(sub(load(kLanes), words(band[x])), words(15));
    const Words away = magnitude(sub(times(ranks, words(16)), words(i16(centre[x] - 16 * band[x]))));
    const Words cost = add(load(row + kBand * x), times(lesser(away, prior_cap), prior));
    rank[x] = least(either(both(cost, words(~15)), ranks)) & 15;
  }
  for (int x = 0; x < cols; ++x) {
    const i16* cost = row + kBand * x;
    const int d = band[x] + rank[x];
    before[x] = cost[(rank[x] > 0 ? d - 1 : d + 1) & 15];
    best[x] = cost[d & 15];
    after[x] = cost[(rank[x] < 15 ? d + 1 : d - 1) & 15];
    flank[x] = min(cost[(d - 3) & 15], cost[(d + 3) & 15]);
  }
  const int floor = job.tuning.margin_floor;
  i16* fine = job.fine[y];
  u8* sharpness = job.sharpness[y];
  KS_VECTORISE
  for (int x = 0; x < cols; ++x) {
    fine[x] = i16(16 * (band[x] + rank[x]) + offset(before[x], best[x], after[x], 8));
    sharpness[x] = u8(lead(best[x], max(flank[x], best[x]), floor));
  }
  extend(fine, cols);
}

void refine(const Job& job, int begin, int end, i16* scratch) {
  const int cols = job.cols, top = max(begin - kOverlap, 0), bottom = min(end + kOverlap, job.rows);
  const size_t pitch = size_t(cols + kBand) * (kBand + 1) / kBand * kBand;
  const auto row = [&](int y) { return scratch + (y - top) * pitch; };
  const auto band = [&](int y) { return row(y) + cols * kBand; };
  const Links across{row(bottom), row(bottom) + cols}, down{across.other + cols, across.other + 2 * cols};
  const i16 last_band = i16(job.max_disparity - kBand);

  for (int y = top; y < bottom; ++y) {
    i16 *cost = row(y), *first = band(y);
    const i16* centre = job.centre[y];
    KS_VECTORISE
    for (int x = 0; x < cols; ++x) first[x] = clamp<i16>(i16(((centre[x] + 8) >> 4) - 7), 0, last_band);
    band_costs(job, y, first, cost);

    across.set(job.across[y] + 1, job.tuning.fine_across, first + 1, first, cols - 1);  // x links x and x + 1
    Words state = load(cost);
    for (int x = 1; x < cols; ++x) store(cost + kBand * x, state = across.mix(x - 1, load(cost + kBand * x), state));
    for (int x = cols - 2; x >= 0; --x) store(cost + kBand * x, state = across.mix(x, load(cost + kBand * x), state));
    if (y == top) continue;
    down.set(job.down[y], job.tuning.fine_down, first, band(y - 1), cols);
    for (int x = 0; x < cols; ++x) store(cost + kBand * x, down.mix(x, load(cost + kBand * x), load(cost - pitch + kBand * x)));
  }
  for (int y = bottom - 1; y >= begin; --y) {
    i16* cost = row(y);
    if (y + 1 < bottom) {
      down.set(job.down[y + 1], job.tuning.fine_down, band(y), band(y + 1), cols);
      for (int x = 0; x < cols; ++x) store(cost + kBand * x, down.mix(x, load(cost + kBand * x), load(cost + pitch + kBand * x)));
    }
    if (y < end) choose_in_band(job, y, band(y), cost, down.other + cols);
  }
}
