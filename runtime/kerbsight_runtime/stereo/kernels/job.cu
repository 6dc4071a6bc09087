// The matcher's buffers, and the arithmetic and recursions that both stages share. The constants in capitals
// that no file defines come from Python. Maps are on cells of 2x2 pixels, and a word holds two 16-bit costs.

constexpr int LEVELS = (MAX_DISPARITY + 1) / 2;
constexpr int BAND_WORDS = BAND / 2;
constexpr int TALLEST = 64 + 2 * OVERLAP;  // of a strip

struct Match {
  Image left, right;
  Byte* grey;               // each view at full size, padded to even sides
  unsigned* colours;        // each view: grey, blue, green and red of a cell
  uint2* features;          // each view: the census; then the gradient and both chromas
  unsigned* fine_features;  // each view and column of pixels: the census of both rows, then their gradients
  int* right_lowest;        // the lowest cost that each cell of the right view has
  int* claims;              // the winner, and below it the lowest cost near it on the right view's ray; or -1
  int* parents;             // a forest over the kept cells; -1 for the others
  int* masses;
  unsigned* ties_across;  // the band's first disparity, and below it the weight to the cell on the left
  unsigned* ties_down;    // the same, to the cell above
  unsigned *fine_rows, *fine_costs;
  short *coarse, *filled, *centres, *fine, *result, *evidence;
  short* exact;  // each view: the grey of a cell before rounding, in sixteenths
  Byte *margins, *sharpness, *kept, *trust;
  unsigned *row_costs, *costs;  // WORDS for each cell: smoothed along rows, and then along columns too
  short *across, *down;
  const short* by_step;  // both weight tables; null if the caller filled `across` and `down`
  short *answer, *clues;        // `result` or what the polish makes of it, and the polishing network's inputs
  const short *advice, *advice_tables;  // its three outputs; 256 roots of votes, then 256 Q15 ties
  float *sums, *columns;        // two planes each: of votes times disparity, and of votes
  float* pixels;
  Byte *valid, *confidence;
  int width, height, cols, rows;

  INLINE int cells() const { return rows * cols; }

  // The border repeats.
  template <class T>
  INLINE T near(const T* map, int y, int x) const {
    return __ldg(map + clamped(y, 0, rows - 1) * cols + clamped(x, 0, cols - 1));
  }
};

INLINE int low(unsigned word) { return word & 0xffff; }
INLINE int high(unsigned word) { return word >> 16; }
INLINE unsigned packed(int low_half, int high_half) { return low_half | high_half << 16; }
INLINE int byte_of(unsigned word, int i) { return word >> 8 * i & 0xff; }
INLINE int lane_of(const unsigned* words, int lane) { return words[lane >> 1] >> 16 * (lane & 1) & 0xffff; }

INLINE int scale(int value, int q15) { return (value * q15 + 16384) >> 15; }
INLINE int ratio(int above, int below) { return int(float(above) / float(below)); }
INLINE int lead(int best, int rival) { return ratio(255 * (rival - best), rival + T_MARGIN_FLOOR); }

INLINE int offset(int before, int best, int after, int steps) {
  return clamped(ratio(steps * (before - after), max(max(before, after) - best, 1)), -steps, steps);
}

// The sum over four bytes of a weight times their capped difference.
INLINE int differences(unsigned one, unsigned other, unsigned caps, unsigned weights) {
  const unsigned capped = __vminu4(__vabsdiffu4(one, other), caps);
#ifdef __CUDA_ARCH__
  unsigned sum;  // JetPack 6.0's NVRTC lacks __dp4a
  asm("dp4a.u32.u32 %0, %1, %2, 0;" : "=r"(sum) : "r"(capped), "r"(weights));
  return sum;
#else
  return __dp4a(capped, weights, 0u);
#endif
}

INLINE int median3(int a, int b, int c) { return max(min(a, b), min(max(a, b), c)); }

INLINE int median9(const Match& job, const short* map, int y, int x) {
  int lows = -NEVER, highs = NEVER, middles[3];
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    const int row = y + i - 1;
    const int a = job.near(map, row, x - 1), b = job.near(map, row, x), c = job.near(map, row, x + 1);
    lows = max(lows, min(min(a, b), c));
    highs = min(highs, max(max(a, b), c));
    middles[i] = median3(a, b, c);
  }
  return median3(lows, median3(middles[0], middles[1], middles[2]), highs);
}

// A recursion along a row or column. Each step rounds, so it cannot be a parallel scan. Loads are issued a
// batch ahead, which leaves a chain of a few arithmetic instructions between one step and the next.
template <int BATCH, class Load, class Step>
INLINE void sweep(int count, Load load, Step step) {
  int at = 0;
  if (count >= BATCH) {
    decltype(load(0)) held[BATCH], next[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; ++i) next[i] = load(i);
#pragma unroll 1
    for (; at + BATCH <= count; at += BATCH) {
      const int ahead = min(at + BATCH, count - BATCH);
#pragma unroll
      for (int i = 0; i < BATCH; ++i) held[i] = next[i], next[i] = load(ahead + i);
#pragma unroll
      for (int i = 0; i < BATCH; ++i) step(at + i, held[i]);
    }
  }
#pragma unroll 4
  for (; at < count; ++at) step(at, load(at));
}

template <int COUNT>
struct Words {
  unsigned of[COUNT];
};

// Both vertical passes over strip blockIdx.y of column x, by LANES neighbouring threads of COUNT words each.
// Between the passes the strip stays in shared memory if it fits, so each cost is read and written once.
// `mix(own, other, upper, lower, side)` is given a row, the row on that side, and the ties of the two.
template <int LANES, int COUNT, class Tie, class Mix>
INLINE void down_and_up(const Match& job, const unsigned* from, unsigned* to, const Tie* ties, int x,
                        Mix mix) {
  constexpr bool FITS = COUNT == 1;
  constexpr int BATCH = COUNT <= 2 ? 8 : 2;
  __shared__ Words<COUNT> tile[FITS ? TALLEST : 1][THREADS];
  Words<COUNT> local[FITS ? 1 : TALLEST];
  const auto strip = [&](int i) -> Words<COUNT>& { return FITS ? tile[i][threadIdx.x] : local[i]; };

  const int begin = job.rows * blockIdx.y / gridDim.y, end = job.rows * (blockIdx.y + 1) / gridDim.y;
  if (begin == end) return;
  const int top = max(begin - OVERLAP, 0), last = min(end + OVERLAP, job.rows) - 1 - top, cols = job.cols;
  const Index start = Index(top * cols + x) * LANES + threadIdx.x % LANES;
  const Words<COUNT>* source = reinterpret_cast<const Words<COUNT>*>(from) + start;
  Words<COUNT>* target = reinterpret_cast<Words<COUNT>*>(to) + start;
  ties += top * cols + x;

  struct Row {
    Words<COUNT> costs;
    unsigned tie;
  };
  const auto load = [&](int i) { return Row{source[i * cols * LANES], unsigned(__ldg(ties + i * cols))}; };
  Row done = load(0);
  strip(0) = done.costs;
  sweep<BATCH>(
      last, [&](int i) { return load(i + 1); },
      [&](int i, const Row& row) {
        done = {mix(row.costs, done.costs, done.tie, row.tie, -1), row.tie};
        strip(i + 1) = done.costs;
      });
  if (top + last < end) target[last * cols * LANES] = done.costs;
  sweep<BATCH>(
      top + last - begin,
      [&](int i) { return Row{strip(last - 1 - i), unsigned(__ldg(ties + (last - 1 - i) * cols))}; },
      [&](int i, const Row& row) {
        done = {mix(row.costs, done.costs, row.tie, done.tie, 1), row.tie};
        if (top + last - 1 - i < end) target[(last - 1 - i) * cols * LANES] = done.costs;
      });
}
