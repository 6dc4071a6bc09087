// The first stage: every second disparity of the whole range, on cells. Disparity is the vector axis.

KS_INLINE Words blend(Words own, Words neighbour, Words weight) {
  return add(own, scale(sub(neighbour, own), weight));
}

// Costs of row y for 32 * N disparities from `first`, smoothed rightwards, leftwards and downwards.
template <int N, bool kColour>
void descend(const Job& job, int y, int first, const i16* slant, const i16* previous, i16* row) {
  const int cols = job.cols, lanes = job.lanes;
  const Tuning& t = job.tuning;
  const Bytes bit_costs = nibble_costs(t.census), gradient_costs = difference_costs(t.gradient, t.gradient_cap),
              chroma_costs = difference_costs(t.chroma, t.chroma_cap);
  const u8 *left[6], *right[6];
  for (int p = 0; p < 6; ++p) left[p] = job.view[0].code[p][y], right[p] = job.view[1].code[p][y] + cols - 1 + first;
  u8 beyond[32 * N];
  for (int d = 0; d < 32 * N; ++d) beyond[d] = first + d < job.levels ? 0 : 255;
  const i16 *across = job.across[y], *down = job.down[y];

  Words state[2 * N];
  for (Words& lanes_state : state) lanes_state = words(0);
  for (int x = 0; x < cols; ++x) {
    const Words weight = words(x ? across[x] : i16(0));
    Bytes cost[N];
    for (int n = 0; n < N; ++n) cost[n] = load(beyond + 32 * n);
#pragma GCC unroll 6
    for (int p = 0; p < (kColour ? 6 : 4); ++p) {
      const Bytes own = bytes(left[p][x]);
      for (int n = 0; n < N; ++n) {
        const Bytes other = load(right[p] - x + 32 * n);
        cost[n] = sum(cost[n], p < 3 ? hamming(own, other, bit_costs)
                                     : pick(p == 3 ? gradient_costs : chroma_costs, distance15(own, other)));
      }
    }
    for (int n = 0; n < 2 * N; ++n) {
      state[n] = blend(n % 2 ? high_costs(cost[n / 2]) : low_costs(cost[n / 2]), state[n], weight);
      store(row + x * lanes + first + 16 * n, state[n]);
    }
  }
  for (int x = cols - 1; x >= 0; --x) {
    const Words weight = words(across[min(x + 1, cols - 1)]), vertical = words(down[x]);
    for (int n = 0; n < 2 * N; ++n) {
      const int d = first + 16 * n, at = x * lanes + d;
      Words out = state[n] = blend(load(row + at), state[n], weight);
      if (previous) {
        out = blend(out, lesser(load(previous + at), add(load(previous + at - 1), load(slant + d))), vertical);
      }
      store(row + at, out);
    }
  }
}

// The upward pass over one row.
KS_INLINE void ascend(const Job& job, const i16* down, const i16* slant, const i16* below, i16* row) {
  const int cols = job.cols, lanes = job.lanes;
  for (int x = 0; x < cols; ++x) {
    const Words weight = words(down[x]);
    for (int d = 0; d < lanes; d += 32) {
      for (int half = 0; half < 32; half += 16) {
        const int at = x * lanes + d + half;
        const Words neighbour = lesser(load(below + at), add(load(below + at + 1), load(slant + d + half)));
        store(row + at, blend(load(row + at), neighbour, weight));
      }
    }
  }
}

// Read at a lane's distance from the winner, this hides the winner and its two neighbours.
struct WinnerMask {
  i16 lanes[2 * kMaxLevels + 16] = {};
  constexpr WinnerMask() { lanes[kMaxLevels - 1] = lanes[kMaxLevels] = lanes[kMaxLevels + 1] = kNever; }
  KS_INLINE const i16* at(int distance) const { return lanes + kMaxLevels + distance; }
};
constexpr WinnerMask kWinner;

// Picks each cell's disparity, and checks it against the right view's choice among the same costs.
// kCount is the number of lanes if that is known when compiling, which lets the loops unroll.
template <int kCount>
void choose(const Job& job, int y, const i16* row, i16* spare) {
  const int cols = job.cols, lanes = kCount ? kCount : job.lanes, levels = job.levels;
  i16 *lowest = spare, *level = lowest + cols, *rival = level + cols, *before = rival + cols;
  i16 *after = before + cols, *agrees = after + cols, *right = agrees + cols;
  for (int i = 0; i < cols + lanes; ++i) right[i] = kNever;

  // Cells 16 apart touch the same whole vectors of `right`, so that no load straddles two recent stores.
  for (int phase = 0; phase < 16; ++phase) {
    for (int x = phase; x < cols; x += 16) {
      Words low = words(kNever);
      for (int d = 0; d < lanes; d += 16) {
        const Words cost = load(row + x * lanes + d);
        i16* seen = right + cols - 1 - x + d;
        low = lesser(low, cost);
        store(seen, lesser(load(seen), cost));
      }
      lowest[x] = least(low);
    }
  }
  for (int x = 0; x < cols; ++x) {
    Words first = words(kNever);
    for (int d = 0; d < lanes; d += 16) {
      const Words loses = above(load(row + x * lanes + d), words(lowest[x]));
      first = lesser(first, either(add(load(kLanes), words(i16(d))), both(loses, words(kNever))));
    }
    level[x] = least(first);
  }
  for (int x = 0; x < cols; ++x) {
    const i16* cost = row + x * lanes;
    const int best = level[x];
    Words low = words(kNever);
    for (int d = 0; d < lanes; d += 16) low = lesser(low, either(load(cost + d), load(kWinner.at(d - best))));
    rival[x] = least(low);
    before[x] = cost[best ? best - 1 : 1];
    after[x] = cost[min(best + 1, levels - 1)];
    i16 diagonal = lowest[x];
    if (x > 0 && best > 0) diagonal = min(diagonal, cost[best - lanes - 1]);
    if (x + 1 < cols && best + 1 < levels) diagonal = min(diagonal, cost[best + lanes + 1]);
    agrees[x] = diagonal == right[cols - 1 - x + best];
  }

  // Whether any cell of the right view chose this one. If none did, it is hidden from that view.
  for (int i = cols; i < cols + lanes; ++i) right[i] = -1;
  u8* claimed = job.claimed[y];
  for (int x = 0; x < cols; ++x) {
    Words gap = words(kNever);
    for (int d = 0; d < lanes; d += 16) {
      gap = lesser(gap, sub(load(row + x * lanes + d), load(right + cols - 1 - x + d)));
    }
    claimed[x] = least(gap) == 0;
  }

  const int floor = job.tuning.margin_floor, min_margin = job.tuning.min_margin;
  i16* coarse = job.coarse[y];
  u8 *margin = job.margin[y], *kept = job.kept[y];
  KS_VECTORISE
  for (int x = 0; x < cols; ++x) {
    const int ahead = lead(lowest[x], rival[x], floor);
    coarse[x] = i16(32 * level[x] + offset(before[x], lowest[x], after[x], 16));
    margin[x] = u8(ahead);
    kept[x] = u8(agrees[x] & (ahead >= min_margin) & (level[x] <= x) & (level[x] < levels - 1));
  }
}

void search(const Job& job, int begin, int end, i16* scratch) {
  const int lanes = job.lanes, top = max(begin - kOverlap, 0), bottom = min(end + kOverlap, job.rows);
  const size_t pitch = size_t(job.cols) * lanes;
  // The ground's disparity rises down the image, so the vertical passes may step one level for a price.
  i16 *slant_down = scratch, *slant_up = scratch + lanes, *volume = slant_up + lanes;
  for (int d = 0; d < lanes; ++d) {
    slant_down[d] = d > 0 && d < job.levels ? i16(job.tuning.slant) : kNever;
    slant_up[d] = d + 1 < job.levels ? i16(job.tuning.slant) : kNever;
  }
  const auto row = [&](int y) { return volume + (y - top) * pitch; };

  const bool colour = job.channels == 3;
  for (int y = top; y < bottom; ++y) {
    for (int d = 0; d < lanes; d += 64) {
      const auto block = lanes - d >= 64 ? (colour ? descend<2, true> : descend<2, false>)
                                         : (colour ? descend<1, true> : descend<1, false>);
      block(job, y, d, slant_down, y > top ? row(y - 1) : nullptr, row(y));
    }
  }
  for (int y = bottom - 1; y >= begin; --y) {
    if (y + 1 < bottom) ascend(job, job.down[y + 1], slant_up, row(y + 1), row(y));
    if (y < end) (lanes == 64 ? choose<64> : choose<0>)(job, y, row(y), row(bottom));
  }
}
