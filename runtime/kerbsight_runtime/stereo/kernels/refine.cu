// The refinement: BAND disparities around the search's answer. Disparity d is in lane d % BAND.

INLINE int rank_of(int lane, int first) { return (lane - first) & (BAND - 1); }

// The search's answer for one of its cells. A tall median takes the streaks out of filled cells.
INLINE int settled(const Match& job, int y, int x) {
  y = min(y, job.search_rows - 1);
  const auto at = [&](int down) -> int { return job.searched(job.filled, y + down, x); };
  const int tall = median3(at(0), max(min(at(-2), at(-1)), min(at(1), at(2))), min(max(at(-2), at(-1)), max(at(1), at(2))));
  return clamped(job.kept[y * job.cols + x] ? at(0) : tall, 0, 16 * (MAX_DISPARITY - 1));
}

// Across a jump, an odd row joins the searched row that is nearer in grey.
INLINE int centre_of(const Match& job, int y, int x) {
  const int upper = settled(job, y / 2, x);
  if (y % 2 == 0) return upper;
  const int lower = settled(job, y / 2 + 1, x);
  const auto step = [&](int down) { return abs(job.near(job.exact, y, x) - job.near(job.exact, y + down, x)); };
  return abs(upper - lower) < SAME_SURFACE ? (upper + lower) >> 1 : step(-1) <= step(1) ? upper : lower;
}

INLINE int weight_by_step(const Match& job, int y, int x, int down, int across, int fall) {
  const int step = colour_step(job.near(job.colours, y, x), job.near(job.colours, y + down, x + across));
  const int root = ONE - min(step, ONE / fall) * fall;
  return scale(root, root);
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
  const int centre = centre_of(job, y, x), whole = (centre + 8) >> 4;
  const int first = clamped((whole - 7) & ~1, 0, (MAX_DISPARITY - BAND) & ~1);
  const int across = *job.given ? job.given_across[cell]
                                : min(weight_by_step(job, y, x, 0, -1, T_FINE_ACROSS_FALL), int(job.searched(job.across, y / 2, x)));
  const int down = *job.given ? job.given_down[cell] : weight_by_step(job, y, x, -1, 0, T_FINE_DOWN_FALL);
  job.centres[cell] = centre;
  job.ties_across[cell] = packed(scale(across, T_FINE_ACROSS), first);
  job.ties_down[cell] = packed(scale(down, T_FINE_DOWN), first);
  int texture = 0;
#pragma unroll
  for (int i = -7; i <= 7; ++i) texture += min(int(job.near(job.texture, y, x + i)), T_TEXTURE_CAP);
  job.row_texture[cell] = texture;

  const unsigned one = job.fine_features[2 * cell], other = job.fine_features[2 * cell + 1];
  const unsigned* right = job.fine_features + 2 * (job.cells() + y * job.cols);
  const auto cost = [&](int lane) {
    const int at = 2 * x - first - rank_of(lane, first);
    return (fine_cost(one, right, at) + fine_cost(other, right, at + 1)) << 7;
  };
  job.support[cell] = clamped((cost(whole - 3) + cost(whole + 3) - 2 * cost(whole)) >> 8, -T_SUPPORT_CAP, T_SUPPORT_CAP);
  const auto word = [&](int i) { return packed(cost(2 * i), cost(2 * i + 1)); };
  uint4* costs = reinterpret_cast<uint4*>(job.fine_rows + Index(cell) * BAND_WORDS);
#pragma unroll
  for (int i = 0; i < BAND_WORDS; i += 4)
    costs[i / 4] = make_uint4(word(i), word(i + 1), word(i + 2), word(i + 3));
}

// Two cells' ties: that of the later one in the row or column has the weight between them.
INLINE unsigned fine_mix(unsigned own, unsigned other, unsigned earlier, unsigned later) {
  const int weight = abs(high(earlier) - high(later)) < BAND / 2 ? low(later) : 0;
  return packed(towards(low(own), low(other), weight), towards(high(own), high(other), weight));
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
  down_and_up<BAND_WORDS, 1, 2>(job, job.fine_rows, job.fine_costs, job.ties_down, x, mix);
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
    key = min(key, (lane_of(costs, lane) & ~15) + (away * T_PRIOR & ~15) + rank);
  }
  const auto at = [&](int rank) { return lane_of(costs, (first + rank) & (BAND - 1)); };
  const int won = key & 15, lowest = at(won), flank = min(at(won - 3), at(won + 3));
  job.fine[cell] = 16 * (first + won) + offset(at(reflected(won - 1, BAND)), lowest, at(reflected(won + 1, BAND)), 8);
  job.sharpness[cell] = lead(lowest, max(flank, lowest));
}
