// The second stage: BAND disparities around the first stage's answer. Disparity d is in lane d % BAND.

INLINE int rank_of(int lane, int first) { return (lane - first) & (BAND - 1); }

INLINE int tall_median(const Match& job, int y, int x) {
  const int a = job.near(job.filled, y - 4, x), b = job.near(job.filled, y - 2, x);
  const int c = job.near(job.filled, y + 2, x), d = job.near(job.filled, y + 4, x);
  return median3(job.near(job.filled, y, x), max(min(a, b), min(c, d)), min(max(a, b), max(c, d)));
}

// Of one column of two pixels.
INLINE int fine_cost(unsigned left, const unsigned* right, int x) {
  constexpr unsigned BOTH_GRADIENTS = 0x01010000u;
  const unsigned met = x >= 0 ? __ldg(right + x) : 128 * BOTH_GRADIENTS;
  return __popc((left ^ met) & 0xffff) * T_FINE_CENSUS +
         differences(left, met, T_FINE_GRADIENT_CAP * BOTH_GRADIENTS, T_FINE_GRADIENT * BOTH_GRADIENTS);
}

KERNEL(open_band, Match) {
  const int x = thread_x(), y = blockIdx.y, cell = y * job.cols + x;
  if (x >= job.cols) return;
  const int centre = job.kept[cell] ? median9(job, job.filled, y, x) : tall_median(job, y, x);
  const int first = clamped(((centre + 8) >> 4) - 7, 0, MAX_DISPARITY - BAND);
  job.centres[cell] = centre;
  job.ties_across[cell] = packed(scale(job.across[cell], T_FINE_ACROSS), first);
  job.ties_down[cell] = packed(scale(job.down[cell], T_FINE_DOWN), first);

  const unsigned one = job.fine_features[2 * cell], other = job.fine_features[2 * cell + 1];
  const unsigned* right = job.fine_features + 2 * (job.cells() + y * job.cols);
  const auto cost = [&](int lane) {
    const int at = 2 * x - first - rank_of(lane, first);
    return (fine_cost(one, right, at) + fine_cost(other, right, at + 1)) << 7;
  };
  const auto word = [&](int i) { return packed(cost(2 * i), cost(2 * i + 1)); };
  uint4* costs = reinterpret_cast<uint4*>(job.fine_rows + Index(cell) * BAND_WORDS);
#pragma unroll
  for (int i = 0; i < BAND_WORDS; i += 4)
    costs[i / 4] = make_uint4(word(i), word(i + 1), word(i + 2), word(i + 3));
}

// Two cells' ties: that of the later one in the row or column has the weight between them.
INLINE unsigned fine_mix(unsigned own, unsigned other, unsigned earlier, unsigned later) {
  const int weight = low(later), given = abs(high(earlier) - high(later)) < BAND / 2 - 1 ? weight : 0;
  return packed(scale(low(own), ONE - weight) + scale(low(other), given),
                scale(high(own), ONE - weight) + scale(high(other), given));
}

// Both horizontal passes: a thread for each row and pair of lanes.
KERNEL(refine_across, Match) {
  const int y = thread_x() / BAND_WORDS, cols = job.cols;
  if (y >= job.rows) return;
  unsigned* costs = job.fine_rows + Index(y) * cols * BAND_WORDS + thread_x() % BAND_WORDS;
  const unsigned* ties = job.ties_across + y * cols;
  const auto load = [&](int x) { return make_uint2(costs[x * BAND_WORDS], __ldg(ties + x)); };
  uint2 last = load(0);
  sweep<16>(
      cols - 1, [&](int i) { return load(i + 1); },
      [&](int i, uint2 in) {
        last = make_uint2(fine_mix(in.x, last.x, last.y, in.y), in.y);
        costs[(i + 1) * BAND_WORDS] = last.x;
      });
  sweep<16>(
      cols - 1, [&](int i) { return load(cols - 2 - i); },
      [&](int i, uint2 in) {
        last = make_uint2(fine_mix(in.x, last.x, in.y, last.y), in.y);
        costs[(cols - 2 - i) * BAND_WORDS] = last.x;
      });
}

// Both vertical passes: a thread for each column, pair of lanes and strip.
KERNEL(refine_down, Match) {
  const int x = thread_x() / BAND_WORDS;
  if (x >= job.cols) return;
  const auto mix = [](const Words<1>& own, const Words<1>& other, unsigned upper, unsigned lower, int) {
    return Words<1>{{fine_mix(own.of[0], other.of[0], upper, lower)}};
  };
  down_and_up<BAND_WORDS, 1>(job, job.fine_rows, job.fine_costs, job.ties_down, x, mix);
}

KERNEL(choose_fine, Match) {
  const int x = thread_x(), cell = blockIdx.y * job.cols + x;
  if (x >= job.cols) return;
  const unsigned* costs = job.fine_costs + Index(cell) * BAND_WORDS;
  const int first = high(job.ties_down[cell]), centre = job.centres[cell];
  int key = NEVER;
#pragma unroll
  for (int lane = 0; lane < BAND; ++lane) {
    const int rank = rank_of(lane, first), away = min(abs(16 * (first + rank) - centre), T_PRIOR_CAP);
    key = min(key, (min(lane_of(costs, lane) + away * T_PRIOR, NEVER) & ~15) | rank);
  }
  const auto at = [&](int rank) { return lane_of(costs, (first + rank) & (BAND - 1)); };
  const int won = key & 15, lowest = at(won), flank = min(at(won - 3), at(won + 3));
  job.fine[cell] = 16 * (first + won) + offset(at(abs(won - 1)), lowest, at(15 - abs(14 - won)), 8);
  job.sharpness[cell] = lead(lowest, max(flank, lowest));
}
