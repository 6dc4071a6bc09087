// All stages, written once against the vector operations that the including path has defined.
// Loops over the cells of a row are left to the compiler's vectoriser.

#if defined(__clang__)
#define KS_VECTORISE _Pragma("clang loop vectorize(assume_safety)")
#else
#define KS_VECTORISE _Pragma("GCC ivdep")
#endif

template <class T>
KS_INLINE T min(T a, T b) { return a < b ? a : b; }
template <class T>
KS_INLINE T max(T a, T b) { return a > b ? a : b; }
template <class T>
KS_INLINE T clamp(T a, T low, T high) { return min(max(a, low), high); }
template <class T>
KS_INLINE T apart(T a, T b) { return max(a, b) - min(a, b); }

// Repeats a row's ends into its margins.
template <class T>
KS_INLINE void extend(T* row, int count) {
  const T first = row[0], last = row[count - 1];
  for (int i = 0; i < kMargin; ++i) row[i - kMargin] = first;
  for (int i = 0; i < kMargin; ++i) row[count + i] = last;
}

// The cost of each difference from 0 to 15.
KS_INLINE Bytes difference_costs(int weight, int cap) {
  u8 table[16];
  for (int i = 0; i < 16; ++i) table[i] = u8(weight * min(i, cap));
  return repeated(table);
}

KS_INLINE Bytes nibble_costs(int weight) {
  u8 table[16];
  for (int i = 0; i < 16; ++i) table[i] = u8(weight * __builtin_popcount(i));
  return repeated(table);
}

// Division as vector units do it: in floats, then cut towards zero.
KS_INLINE int ratio(int above, int below) { return int(float(above) / float(below)); }

// Where between its neighbours a minimum lies, from -steps to steps: the foot of a symmetric V.
KS_INLINE int offset(int before, int best, int after, int steps) {
  return clamp(ratio(steps * (before - after), max(max(before, after) - best, 1)), -steps, steps);
}

// How far the best cost is below a rival's, in 255ths of the rival's.
KS_INLINE int lead(int best, int rival, int floor) { return ratio(255 * (rival - best), rival + floor); }

constexpr i16 kLanes[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

#include "features.inc"
#include "layers.inc"
#include "search.inc"
#include "cleanup.inc"
#include "refine.inc"
#include "confidence.inc"

constexpr Path path(const char* name) {
  return {name, shrink, describe, search, fill, refine, smooth, finish, colour_steps, convolve, pool, gather};
}
