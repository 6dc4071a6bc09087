// The search: every second disparity of the whole range, on the even rows of cells. Levels past LEVELS are
// padding that nothing reads.

// Beyond the image's edge lies a blank surface.
INLINE uint2 blank_features() { return make_uint2(0, 128); }

INLINE int raw_cost(uint2 left, uint2 right) {
  return (__popc(left.x ^ right.x) * T_CENSUS + min(abs(int(left.y - right.y)), T_GRADIENT_CAP) * T_GRADIENT) << 7;
}

// Costs and both horizontal passes: a thread for each row and pair of levels.
KERNEL(search_across, Match) {
  const int y = thread_x() / WORDS, word = thread_x() % WORDS, cols = job.cols;
  if (y >= job.search_rows) return;
  const uint2 *left = job.features + y * cols, *right = left + job.search_cells();
  const short* weights = job.across + y * cols;
  unsigned* costs = job.row_costs + Index(y) * cols * WORDS + word;

  struct Inputs {
    uint2 left, right;
    int weight;
  };
  const uint2 blank = blank_features();
  uint2 before = blank;  // what the even level met one step ago, the odd level meets now
  int even = 0, odd = 0;
  sweep<8>(
      cols,
      [&](int x) { return Inputs{__ldg(left + x), __ldg(right + max(x - 2 * word, 0)), __ldg(weights + x)}; },
      [&](int x, const Inputs& in) {
        const uint2 met = x >= 2 * word ? in.right : blank;
        const int weight = x ? in.weight : 0;
        even = towards(raw_cost(in.left, met), even, weight);
        odd = towards(raw_cost(in.left, before), odd, weight);
        before = met;
        costs[x * WORDS] = packed(even, odd);
      });
  sweep<16>(
      cols - 1,
      [&](int i) { return make_uint2(costs[(cols - 2 - i) * WORDS], __ldg(weights + cols - 1 - i)); },
      [&](int i, uint2 in) {
        even = towards(low(in.x), even, in.y);
        odd = towards(high(in.x), odd, in.y);
        costs[(cols - 2 - i) * WORDS] = packed(even, odd);
      });
}

// Both vertical passes: a warp for each column and strip. A cost may come from one level further along the
// slant of the ground, which at the end of a thread's levels is in the next lane.
KERNEL(search_down, Match) {
  constexpr int COUNT = WORDS / WARP;
  const int x = thread_x() / WARP, lane = thread_x() % WARP;
  if (x >= job.cols) return;
  const auto mix = [&](const Words<COUNT>& own, const Words<COUNT>& other, int, int weight, int side) {
    const int beyond = side < 0 ? high(__shfl_up_sync(ALL_LANES, other.of[COUNT - 1], 1))
                                : low(__shfl_down_sync(ALL_LANES, other.of[0], 1));
    const auto level = [&](int i) {
      const bool at_end = 2 * COUNT * lane + i == (side < 0 ? 0 : LEVELS - 1);
      const int level_cost = lane_of(other.of, i), next = i + side;
      const int stepped = next < 0 || next >= 2 * COUNT ? beyond : lane_of(other.of, next);
      return towards(lane_of(own.of, i), at_end ? level_cost : min(level_cost, stepped + T_SLANT), weight);
    };
    Words<COUNT> mixed;
#pragma unroll
    for (int k = 0; k < COUNT; ++k) mixed.of[k] = packed(level(2 * k), level(2 * k + 1));
    return mixed;
  };
  down_and_up<WARP, COUNT, 1>(job, job.row_costs, job.costs, job.down, x, mix);
}

// The foot of a V through a valley's three costs; NEVER where the level is no valley.
INLINE int floor_of(const unsigned* costs, int level) {
  const int own = lane_of(costs, level);
  const int before = lane_of(costs, reflected(level - 1, LEVELS)), after = lane_of(costs, reflected(level + 1, LEVELS));
  return own <= min(before, after) ? max(own - (abs(before - after) >> 1), 0) : NEVER;
}

INLINE int search_support(const Match& job, int y, int x, int best) {
  const uint2 *left = job.features + y * job.cols, *right = left + job.search_cells();
  const auto raw = [&](int level) { return raw_cost(left[x], x >= level ? right[x - level] : blank_features()); };
  const int flanks = raw(best < 2 ? best + 2 : best - 2) + raw(best + 2 < LEVELS ? best + 2 : best - 2);
  return clamped((flanks - 2 * raw(best)) >> 8, -T_SEARCH_SUPPORT_CAP, T_SEARCH_SUPPORT_CAP);
}

INLINE void choose_level(const Match& job, const unsigned* costs, int y, int x) {
  int key = 0x7fffffff, peak = 0;
#pragma unroll 16
  for (int level = 0; level < LEVELS; ++level) {
    key = min(key, floor_of(costs, level) << 10 | level);
    peak = max(peak, lane_of(costs, level));
  }
  const int best = key & 1023, floor = key >> 10, lowest = lane_of(costs, best), cell = y * job.cols + x;
  int rival = peak;
#pragma unroll 16
  for (int level = 0; level < LEVELS; ++level) {
    rival = min(rival, unsigned(level - best + 1) > 2 ? floor_of(costs, level) : NEVER);
  }
  const int margin = lead(floor, rival), harmless = peak - ((peak - floor) * T_RIVAL_SHARE >> 8);
  const int ambiguity = max(ratio(255 * (harmless - rival), peak + T_LEAD_FLOOR) - T_RIVAL_SLACK, 0);
  const int before = lane_of(costs, reflected(best - 1, LEVELS)), after = lane_of(costs, reflected(best + 1, LEVELS));
  job.coarse[cell] = 32 * best + offset(before, lowest, after, 16);
  job.masses[cell] = clamped((margin - T_AMBIGUITY_WEIGHT * ambiguity - T_NOISE_MARGIN) >> 1, -63, 63);
  job.search_support[cell] = search_support(job, y, x, best);
  job.margins[cell] = ambiguity > T_MAX_AMBIGUITY ? 0 : margin;

  int claim = -1;
  if (margin >= T_MIN_MARGIN && best <= x && best < LEVELS - 1) {
    int nearby = lowest;
    if (best > 0) nearby = min(nearby, lane_of(job.costs + Index(cell - 1) * WORDS, best - 1));
    if (x + 1 < job.cols) nearby = min(nearby, lane_of(job.costs + Index(cell + 1) * WORDS, best + 1));
    claim = packed(nearby, best);
  }
  job.claims[cell] = claim;
}

// The winners of both views, from TILE cells of one row in shared memory. A right cell's costs lie on a
// diagonal.
KERNEL(choose, Match) {
  __shared__ unsigned tile[TILE][WORDS + 1];  // an odd length keeps the lanes in different banks
  const int y = blockIdx.y, begin = blockIdx.x * TILE, count = min(TILE, job.cols - begin),
            thread = threadIdx.x;
  const unsigned* costs = job.costs + Index(y * job.cols + begin) * WORDS;
#pragma unroll 8
  for (int i = thread; i < count * WORDS; i += THREADS) tile[i / WORDS][i % WORDS] = __ldg(costs + i);
  __syncthreads();

  if (thread < count) choose_level(job, tile[thread], y, begin + thread);
  for (int ray = max(1 - LEVELS, -begin) + thread; ray < count; ray += THREADS) {
    int lowest = NEVER;
#pragma unroll 16
    for (int level = 0; level < LEVELS; ++level) {
      if (unsigned(ray + level) < unsigned(count)) lowest = min(lowest, lane_of(tile[ray + level], level));
    }
    atomicMin(job.right_lowest + y * job.cols + begin + ray, lowest);
  }
}
