// The matcher's buffers, and the arithmetic and recursions that both stages share. The constants in capitals
// that no file defines come from Python. Maps are on cells of 2x2 pixels, and a word holds two 16-bit costs.

constexpr int LEVELS = (MAX_DISPARITY + 1) / 2;
constexpr int BAND_WORDS = BAND / 2;
constexpr int TALLEST = STRIP_ROWS + 2 * OVERLAP;  // of a strip

struct Match {
  Image left, right;
  // Of all cells.
  Byte* grey;               // each view at full size, padded to even sides
  unsigned* colours;        // each view: grey, blue, green and red of a cell
  short* exact;             // each view: the grey of a cell before rounding, in sixteenths
  unsigned* fine_features;  // each view and column of pixels: the census of both rows, then their gradients
  unsigned* ties_across;    // the band's first disparity, and below it the weight to the cell on the left
  unsigned* ties_down;      // the same, to the cell above
  unsigned *fine_rows, *fine_costs;
  short *given_across, *given_down;  // the caller's weights, if `given` is set
  short *centres, *fine, *result, *evidence, *support, *row_texture;
  Byte *sharpness, *texture;
  // Of the searched cells, which are those in even rows.
  uint2* features;    // each view: the census, then the gradient
  int* right_lowest;  // the lowest cost that each cell of the right view has
  int* claims;        // the winner, and below it the lowest cost near it on the right view's ray; or -1
  int* parents;       // a forest over the kept cells; -1 for the others
  int* masses;
  short *across, *down, *coarse, *filled, *search_support, *columns;
  Byte *margins, *kept;
  unsigned *row_costs, *costs;  // WORDS for each cell: smoothed along rows, and then along columns too
  const short* by_step;         // both tables of the search's weights; null if a network or the caller gives them
  int* given;                   // not 0 if the caller gave the weights
  float* pixels;
  Byte *confidence, *noise;
  int width, height, cols, rows, search_rows;

  INLINE int cells() const { return rows * cols; }
  INLINE int search_cells() const { return search_rows * cols; }

  // The border repeats.
  template <class T>
  INLINE T near(const T* map, int y, int x) const {
    return __ldg(map + clamped(y, 0, rows - 1) * cols + clamped(x, 0, cols - 1));
  }
  template <class T>
  INLINE T searched(const T* map, int y, int x) const {
    return __ldg(map + clamped(y, 0, search_rows - 1) * cols + clamped(x, 0, cols - 1));
  }
};

INLINE int low(unsigned word) { return word & 0xffff; }
INLINE int high(unsigned word) { return word >> 16; }
INLINE unsigned packed(int low_half, int high_half) { return low_half | high_half << 16; }
INLINE int byte_of(unsigned word, int i) { return word >> 8 * i & 0xff; }
INLINE int lane_of(const unsigned* words, int lane) { return words[lane >> 1] >> 16 * (lane & 1) & 0xffff; }

INLINE int scale(int value, int q15) { return (value * q15 + 16384) >> 15; }
INLINE int ratio(int above, int below) { return int(float(above) / float(below)); }
INLINE int lead(int best, int rival) { return ratio(255 * (rival - best), rival + T_LEAD_FLOOR); }

// own + scale(other - own, weight), with one multiply-add and one shift after `other` is known.
INLINE int towards(int own, int other, int weight) {
  return (other * weight + (own * (32768 - weight) + 16384)) >> 15;
}

// An index one beyond either end of the range, mirrored back into it.
INLINE int reflected(int index, int count) { return count - 1 - abs(count - 1 - abs(index)); }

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
// STEP is how many of this stage's rows there are to a searched row.
template <int LANES, int COUNT, int STEP, class Tie, class Mix>
INLINE void down_and_up(const Match& job, const unsigned* from, unsigned* to, const Tie* ties, int x,
                        Mix mix) {
  constexpr bool FITS = COUNT == 1;
  constexpr int BATCH = COUNT <= 2 ? 8 : 2;
  __shared__ Words<COUNT> tile[FITS ? TALLEST : 1][THREADS];
  Words<COUNT> local[FITS ? 1 : TALLEST];
  const auto strip = [&](int i) -> Words<COUNT>& { return FITS ? tile[i][threadIdx.x] : local[i]; };

  const int rows = STEP == 1 ? job.search_rows : job.rows;
  const int begin = STEP * (job.search_rows * blockIdx.y / gridDim.y);
  const int end = min(int(STEP * (job.search_rows * (blockIdx.y + 1) / gridDim.y)), rows);
  if (begin >= end) return;
  const int top = max(begin - OVERLAP, 0), last = min(end + OVERLAP, rows) - 1 - top, cols = job.cols;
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
