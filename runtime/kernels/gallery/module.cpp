// kerbsight_runtime._gallery: cosine costs between unit vectors that are kept as 16-bit fractions.
// The sums are whole numbers, so every processor gives the same bits.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

#include "../common/clones.h"

// The dot products also gain from AVX-512.
#if defined(__x86_64__) && defined(__GLIBC__) && __GNUC__ >= 12
#undef VECTORISED
#define VECTORISED __attribute__((target_clones("arch=x86-64-v4", "avx2", "default"), flatten))
#endif

namespace nb = nanobind;

namespace {

template <class T, size_t Axes>
using Array = nb::ndarray<T, nb::ndim<Axes>, nb::c_contig, nb::device::cpu>;
using Vectors = Array<const int16_t, 2>;

constexpr float kUnit = 1.0f / (32767.0f * 32767.0f);
constexpr size_t kAsked = 5;  // by two kept vectors: a tile's ten sums and its operands fit in sixteen registers
constexpr size_t kLine = 32;  // numbers in a cache line
constexpr size_t kAhead = 4;  // kept vectors between the one in use and the one being fetched

struct alignas(2 * kLine) Line {
  int16_t numbers[kLine];
};

struct Job {
  const int16_t *asked, *kept;
  size_t rows, columns, length;
};

// The kept vectors are the outer loop, so they are read from memory once. Tiles at an end repeat the last row.
template <class Take>
void for_each_cost(const Job job, Take take) {
  const size_t tiles = std::max<size_t>((job.rows + kAsked - 1) / kAsked, 1);
  const size_t share = (2 * job.length / tiles + kLine - 1) / kLine * kLine, total = job.columns * job.length;
  for (size_t column = 0; column < job.columns; column += 2) {
    const size_t next = std::min(column + 1, job.columns - 1);
    const int16_t *one = job.kept + column * job.length, *other = job.kept + next * job.length;
    size_t ahead = (column + kAhead) * job.length;
    for (size_t row = 0; row < job.rows; row += kAsked) {
      for (const size_t end = std::min(ahead + share, total); ahead < end; ahead += kLine) {
        __builtin_prefetch(job.kept + ahead);
      }
      const int16_t* asked[kAsked];
      for (size_t i = 0; i < kAsked; ++i) asked[i] = job.asked + std::min(row + i, job.rows - 1) * job.length;
      int32_t sums[kAsked][2] = {};
      for (size_t k = 0; k < job.length; ++k) {
#pragma GCC unroll 5
        for (size_t i = 0; i < kAsked; ++i) {
          sums[i][0] += asked[i][k] * one[k];
          sums[i][1] += asked[i][k] * other[k];
        }
      }
#pragma GCC unroll 5
      for (size_t i = 0; i < kAsked; ++i) {
        take(std::min(row + i, job.rows - 1), column, 1 - float(sums[i][0]) * kUnit);
        take(std::min(row + i, job.rows - 1), next, 1 - float(sums[i][1]) * kUnit);
      }
    }
  }
}

VECTORISED void fill(const Job job, float* out) {
  for_each_cost(job, [=](size_t row, size_t column, float cost) { out[row * job.columns + column] = cost; });
}

VECTORISED void mark(const Job job, const float* limits, bool* out) {
  for_each_cost(job, [=](size_t row, size_t column, float cost) {
    if (cost < limits[row]) out[column] = true;
  });
}

// The asked vectors are read again and again, so they are copied to where no load straddles two cache lines.
Job job_of(const Vectors& asked, const Vectors& kept, bool sound, std::vector<Line>& copy) {
  if (!sound || asked.shape(1) != kept.shape(1)) throw nb::value_error("the arrays do not fit together");
  copy.resize(asked.size() / kLine + 1);
  std::memcpy(copy.data(), asked.data(), asked.nbytes());
  return {reinterpret_cast<int16_t*>(copy.data()), kept.data(), asked.shape(0), kept.shape(0), kept.shape(1)};
}

void costs(Vectors asked, Vectors kept, Array<float, 2> out) {
  std::vector<Line> copy;
  const Job job = job_of(asked, kept, out.shape(0) == asked.shape(0) && out.shape(1) == kept.shape(0), copy);
  nb::gil_scoped_release unlocked;
  fill(job, out.data());
}

void near(Vectors asked, Vectors kept, Array<const float, 1> limits, Array<bool, 1> out) {
  std::vector<Line> copy;
  const Job job = job_of(asked, kept, limits.size() == asked.shape(0) && out.size() == kept.shape(0), copy);
  nb::gil_scoped_release unlocked;
  mark(job, limits.data(), out.data());
}

}  // namespace

NB_MODULE(_gallery, module) {
  const auto exact = [] { return nb::arg().noconvert(); };
  module.def("costs", &costs, exact(), exact(), exact());
  module.def("near", &near, exact(), exact(), exact(), exact());
}
