// The search: every second disparity of the whole range, on the even rows of cells. Disparity is the vector
// axis, in blocks of N vectors.

// A row holds its smoothed costs, and then its raw ones as bytes. The gaps around them may be read.
constexpr int kRowGap = 16;

KS_INLINE Words blend(Words own, Words neighbour, Words weight) {
  return add(own, scale(sub(neighbour, own), weight));
}

// Costs of row y for 16 * N levels from `first`, smoothed rightwards, leftwards and downwards.
template <int N>
void descend(const Job& job, int y, int first, const i16* slant, const i16* previous, i16* row) {
  const ptrdiff_t cols = job.cols, lanes = job.lanes;
  const Tuning& t = job.tuning;
  const Bytes bit_costs = nibble_costs(t.census), gradient_costs = difference_costs(t.gradient, t.gradient_cap);
  const u8 *left[3], *right[3];
  for (int p = 0; p < 3; ++p) left[p] = job.view[0].code[p][y], right[p] = job.view[1].code[p][y] + cols - 1 + first;
  const i16 *across = job.across[y], *down = job.down[y];
  u8* raw = (u8*)(row + cols * lanes + kRowGap) + first;
  row += first, slant += first;

  Words state[N];
  for (Words& each : state) each = words(0);
  for (ptrdiff_t x = 0; x < cols; ++x) {
    const Words weight = words(x ? across[x] : i16(0));
    const Bytes own[3] = {bytes(left[0][x]), bytes(left[1][x]), bytes(left[2][x])};
#pragma GCC unroll 2
    for (int n = 0; n < N; n += 2) {
      const auto other = [&](int p) { return load(right[p] - x + 16 * n); };
      const Bytes cost = sum(sum(hamming(own[0], other(0), bit_costs), hamming(own[1], other(1), bit_costs)),
                             pick(gradient_costs, distance15(own[2], other(2))));
      store(raw + x * lanes + 16 * n, cost);
      store(row + x * lanes + 16 * n, state[n] = blend(low_costs(cost), state[n], weight));
      store(row + x * lanes + 16 * n + 16, state[n + 1] = blend(high_costs(cost), state[n + 1], weight));
    }
  }
  for (ptrdiff_t x = cols - 1; x >= 0; --x) {
    const Words weight = words(across[x + 1]), vertical = words(down[x]);
#pragma GCC unroll 4
    for (int n = 0; n < N; ++n) {
      const ptrdiff_t at = x * lanes + 16 * n;
      Words out = state[n] = blend(load(row + at), state[n], weight);
      if (previous) {
        const i16* above = previous + first + at;
        out = blend(out, lesser(load(above), add(load(above - 1), load(slant + 16 * n))), vertical);
      }
      store(row + at, out);
    }
  }
}

// The upward pass over one row, and the lowest cost on each ray of the right view.
// A ray's level rises by one with each cell, so its running minimum moves up a lane.
template <int N>
void ascend(const Job& job, int first, const i16* down, const i16* slant, const i16* beyond, const i16* below,
            i16* row, i16* right) {
  const ptrdiff_t cols = job.cols, lanes = job.lanes;
  row += first, slant += first, beyond += first;
  right -= first + 16 * N - 1;  // where the ray in the last lane belongs
  const Words never = words(kNever);
  Words rays[N];
  for (Words& each : rays) each = never;
  for (ptrdiff_t x = 0; x < cols; ++x) {
    const Words weight = words(down[x]);
#pragma GCC unroll 4
    for (int n = N - 1; n >= 0; --n) {
      const ptrdiff_t at = x * lanes + 16 * n;
      Words cost = load(row + at);
      if (below) {
        const i16* under = below + first + at;
        cost = blend(cost, lesser(load(under), add(load(under + 1), load(slant + 16 * n))), weight);
      }
      store(row + at, cost);
      rays[n] = lesser(pushed(rays[n], n ? rays[n - 1] : never), either(cost, load(beyond + 16 * n)));
    }
    right[x] = min(right[x], last(rays[N - 1]));
  }
  i16 rest[16 * N];
  for (int n = 0; n < N; ++n) store(rest + 16 * n, rays[n]);
  for (int lane = 0; lane < 16 * N - 1; ++lane) {
    i16& lowest = right[cols - 1 + 16 * N - 1 - lane];
    lowest = min(lowest, rest[lane]);
  }
}

// Read at a lane's distance from the winner, this hides the winner and its two neighbours.
struct WinnerMask {
  i16 lanes[2 * kMaxLevels + 16] = {};
  constexpr WinnerMask() { lanes[kMaxLevels - 1] = lanes[kMaxLevels] = lanes[kMaxLevels + 1] = kNever; }
  KS_INLINE const i16* at(ptrdiff_t distance) const { return lanes + kMaxLevels + distance; }
};
constexpr WinnerMask kWinner;
constexpr i16 kFirstLane[16] = {-1};

// Picks each cell's valley of the costs, and measures it against the next best and the right view's choice.
// A valley's floor is the foot of a V through its three costs, so that it does not depend on where the true
// disparity lies between two levels. kCount is the number of levels if that is known when compiling.
template <int kCount>
void choose(const Job& job, int y, const i16* row, const i16* beyond, const i16* right, i16* spare) {
  const ptrdiff_t cols = job.cols, lanes = kCount ? kCount : job.lanes, levels = kCount ? kCount : job.levels;
  i16 *floor = spare, *level = floor + cols, *rival = level + cols, *peak = rival + cols, *before = peak + cols;
  i16 *lowest = before + cols, *after = lowest + cols, *earlier = after + cols, *later = earlier + cols;
  i16 *ray = later + cols, *floors = ray + cols;
  const i16* is_last = beyond + lanes;
  const Words never = words(kNever);

  // Each step is a loop of its own, so that no reduction waits for the one before it.
  for (ptrdiff_t start = 0; start < cols; start += 32) {
    const ptrdiff_t end = min(start + 32, cols);
    for (ptrdiff_t x = start; x < end; ++x) {
      Words low = never, high = words(0);
#pragma GCC unroll 4
      for (ptrdiff_t d = 0; d < lanes; d += 16) {
        const i16* cost = row + x * lanes + d;
        // At an end of the range, the one neighbour stands for both.
        Words own = load(cost), a = load(cost - 1), b = load(cost + 1);
        if (d == 0) a = select(load(kFirstLane), b, a);
        if (d + 16 >= levels) b = select(load(is_last + d), a, b);
        const Words nearer = lesser(a, b);
        Words valley = either(excess(own, halved(sub(greater(a, b), nearer))), halved(above(own, nearer)));
        if (d + 16 > levels) valley = either(valley, load(beyond + d)), own = excess(own, load(beyond + d));
        store(floors + (x - start) * lanes + d, valley);
        low = lesser(low, valley), high = greater(high, own);
      }
      floor[x] = least(low), peak[x] = i16(kNever - least(sub(never, high)));
    }
    for (ptrdiff_t x = start; x < end; ++x) {
      Words first = never;
      for (ptrdiff_t d = 0; d < lanes; d += 16) {
        const Words loses = above(load(floors + (x - start) * lanes + d), words(floor[x]));
        first = lesser(first, either(add(load(kLanes), words(i16(d))), halved(loses)));
      }
      level[x] = least(first);
    }
    for (ptrdiff_t x = start; x < end; ++x) {
      Words low = never;
      for (ptrdiff_t d = 0; d < lanes; d += 16) {
        low = lesser(low, either(load(floors + (x - start) * lanes + d), load(kWinner.at(d - level[x]))));
      }
      rival[x] = least(low);
    }
  }

  // Costs outside the range or the row are read too, and masked afterwards: that needs no branch.
  const u8* raw = (const u8*)(row + cols * lanes + kRowGap);
  const i16 *lower = is_last + lanes, *upper = lower + lanes;
  i16* support = job.search_support[y];
  for (ptrdiff_t x = 0; x < cols; ++x) {
    const ptrdiff_t best = level[x], at = x * lanes + best;
    before[x] = row[at - 1], lowest[x] = row[at], after[x] = row[at + 1];
    earlier[x] = row[at - lanes - 1], later[x] = row[at + lanes + 1], ray[x] = right[x - best];
    support[x] = i16(raw[at + lower[best]] + raw[at + upper[best]] - 2 * raw[at]);
  }
  earlier[0] = later[cols - 1] = kNever;

  const Tuning t = job.tuning;
  i16 *coarse = job.coarse[y], *mass = job.mass[y];
  u8 *margin = job.margin[y], *kept = job.kept[y];
  const int count = int(cols);
  const i16 top = i16(levels - 1), cap = i16(t.search_support_cap);
  KS_VECTORISE
  for (int x = 0; x < count; ++x) {
    const i16 a = before[x], b = after[x], first = i16(-(level[x] == 0)), final = i16(-(level[x] == top));
    const i16 nearby = min(lowest[x], min(i16(earlier[x] | (first & kNever)), i16(later[x] | (final & kNever))));
    kept[x] = u8((nearby == ray[x]) & (level[x] <= i16(x)) & ~final);
    before[x] = i16(a + ((b - a) & first)), after[x] = i16(b + ((a - b) & final));
    rival[x] = min(rival[x], peak[x]);
    support[x] = clamp<i16>(i16(support[x] >> 1), i16(-cap), cap);
  }
  KS_VECTORISE
  for (int x = 0; x < count; ++x) {
    const int ahead = lead(floor[x], rival[x], t.lead_floor);
    const int harmless = peak[x] - ((peak[x] - floor[x]) * t.rival_share >> 8);
    const int ambiguity = max(ratio(255 * (harmless - rival[x]), peak[x] + t.lead_floor) - t.rival_slack, 0);
    coarse[x] = i16(32 * level[x] + offset(before[x], lowest[x], after[x], 16));
    margin[x] = u8(ambiguity > t.max_ambiguity ? 0 : ahead);
    mass[x] = i16(clamp((ahead - t.ambiguity_weight * ambiguity - t.noise_margin) >> 1, -63, 63));
    kept[x] &= u8(ahead >= t.min_margin);
  }
}

void search(const Job& job, int begin, int end, i16* scratch) {
  const int lanes = job.lanes, top = max(begin - kOverlap, 0), bottom = min(end + kOverlap, job.search_rows);
  const size_t pitch = size_t(job.cols) * lanes * 3 / 2 + 2 * kRowGap;
  // The ground's disparity rises down the image, so the vertical passes may step one level for a price.
  i16 *slant_down = scratch, *slant_up = slant_down + lanes, *beyond = slant_up + lanes, *volume = beyond + 4 * lanes + kRowGap;
  for (int d = 0; d < lanes; ++d) {
    slant_down[d] = d > 0 && d < job.levels ? i16(job.tuning.slant) : kNever;
    slant_up[d] = d + 1 < job.levels ? i16(job.tuning.slant) : kNever;
    beyond[d] = d < job.levels ? 0 : kNever;
    beyond[lanes + d] = d + 1 == job.levels ? -1 : 0;
    beyond[2 * lanes + d] = d < 2 ? 2 : -2;  // how far away a level's two flanks are
    beyond[3 * lanes + d] = d + 2 < job.levels ? 2 : -2;
  }
  const auto row = [&](int y) { return volume + (y - top) * pitch; };

  for (int y = top; y < bottom; ++y) {
    row(y)[-1] = row(y)[job.cols * lanes] = 0;
    for (int d = 0; d < lanes; d += 64) {
      (lanes - d >= 64 ? descend<4> : descend<2>)(job, y, d, slant_down, y > top ? row(y - 1) : nullptr, row(y));
    }
  }
  i16 *right = row(bottom) + lanes, *spare = right + job.cols;
  for (int y = bottom - 1; y >= begin; --y) {
    for (int x = -lanes; x < job.cols; ++x) right[x] = kNever;
    const i16* below = y + 1 < bottom ? row(y + 1) : nullptr;
    for (int d = 0; d < lanes; d += 64) {
      (lanes - d >= 64 ? ascend<4> : ascend<2>)(job, d, job.down[y + 1], slant_up, beyond, below, row(y), right);
    }
    if (y < end) (job.levels == 64 ? choose<64> : choose<0>)(job, y, row(y), beyond, right, spare);
  }
}
