// kerbsight_runtime._gallery: cosine costs between unit vectors that are kept as 16-bit fractions.
// The sums are whole numbers, so every processor gives the same bits.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <algorithm>
#include <cstdint>

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif

namespace nb = nanobind;

namespace {

using Vectors = nb::ndarray<const int16_t, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
using Costs = nb::ndarray<float, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

constexpr float kUnit = 1.0f / (32767.0f * 32767.0f);
constexpr size_t kAsked = 5, kKept = 2;  // a tile's ten sums and its operands fit in sixteen registers

// The kept vectors are the outer loop, so they are read from memory once. Tiles at an end repeat the last row.
VECTORISED void fill(const int16_t* asked, size_t rows, const int16_t* kept, size_t columns, size_t length,
                     float* out) {
  for (size_t column = 0; column < columns; column += kKept) {
    const int16_t* b[kKept];
    for (size_t j = 0; j < kKept; ++j) b[j] = kept + std::min(column + j, columns - 1) * length;
    for (size_t row = 0; row < rows; row += kAsked) {
      const int16_t* a[kAsked];
      for (size_t i = 0; i < kAsked; ++i) a[i] = asked + std::min(row + i, rows - 1) * length;
      int32_t sums[kAsked][kKept] = {};
      for (size_t k = 0; k < length; ++k) {
#pragma GCC unroll 5
        for (size_t i = 0; i < kAsked; ++i) {
          sums[i][0] += a[i][k] * b[0][k];
          sums[i][1] += a[i][k] * b[1][k];
        }
      }
#pragma GCC unroll 5
      for (size_t i = 0; i < kAsked; ++i) {
        float* line = out + std::min(row + i, rows - 1) * columns;
        line[column] = 1 - float(sums[i][0]) * kUnit;
        line[std::min(column + 1, columns - 1)] = 1 - float(sums[i][1]) * kUnit;
      }
    }
  }
}

void costs(Vectors asked, Vectors kept, Costs out) {
  if (asked.shape(1) != kept.shape(1) || out.shape(0) != asked.shape(0) || out.shape(1) != kept.shape(0)) {
    throw nb::value_error("the arrays do not fit together");
  }
  nb::gil_scoped_release unlocked;
  fill(asked.data(), asked.shape(0), kept.data(), kept.shape(0), kept.shape(1), out.data());
}

}  // namespace

NB_MODULE(_gallery, module) {
  module.def("costs", &costs, nb::arg().noconvert(), nb::arg().noconvert(), nb::arg().noconvert());
}
