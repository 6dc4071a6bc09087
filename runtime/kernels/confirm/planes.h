// Float images whose rows are computed on demand. Each keeps only the rows that its readers still need, so a
// long chain of filters stays in the cache. Borders are mirrored.
#pragma once

#include <functional>
#include <memory>
#include <vector>

namespace kerbsight::confirm {

constexpr int kMargin = 32;  // the columns that can be read beyond each end of a row

struct Size {
  int width, height;
};

class Rows;
using Plane = std::shared_ptr<Rows>;

class Rows {
 public:
  using Compute = std::function<void(int y, float* row)>;

  // `compute` is called once for each row, in order, and reads its inputs up to `reach` rows away.
  Rows(Size size, std::vector<Plane> inputs, int reach, Compute compute);

  // Says that this plane is read `lead` rows ahead of the results. Call it on all results before any row is read.
  void read_ahead(int lead);
  const float* row(int y);

  const Size size;

 private:
  struct alignas(64) CacheLine {
    CacheLine() {}  // left unset, since every value is written before it is read
    float values[16];
  };

  int lines_in_row() const { return (size.width + 2 * kMargin + 15) / 16; }
  float* slot(int y) { return reinterpret_cast<float*>(&ring_[size_t(y % kept_) * lines_in_row()]) + kMargin; }

  std::vector<Plane> inputs_;
  int reach_;
  Compute compute_;
  int readers_ = 0;
  int readers_reach_ = 0;
  int lead_ = -1;
  int kept_ = 0;
  int next_ = 0;
  std::vector<CacheLine> ring_;
};

template <class T, class Value>
inline void fill_portably(T* __restrict out, int count, Value value) {
  for (int x = 0; x < count; ++x) out[x] = value(x);
}

#ifdef __x86_64__
template <class T, class Value>
__attribute__((target("avx2"), flatten)) void fill_with_avx2(T* __restrict out, int count, Value value) {
  for (int x = 0; x < count; ++x) out[x] = value(x);
}

template <class T, class Value>
__attribute__((target("avx512f,avx512bw,avx512dq,avx512vl"), flatten)) void fill_with_avx512(T* __restrict out, int count,
                                                                                             Value value) {
  for (int x = 0; x < count; ++x) out[x] = value(x);
}
#endif

// out[x] = value(x), in a loop that the compiler vectorises.
template <class T, class Value>
void fill(T* out, int count, Value value) {
#ifdef __x86_64__
  // Every processor with AVX-512's byte instructions has the other three sets too.
  if (__builtin_cpu_supports("avx512bw")) return fill_with_avx512(out, count, value);
  if (__builtin_cpu_supports("avx2")) return fill_with_avx2(out, count, value);
#endif
  fill_portably(out, count, value);
}

// A function of each pixel. It gets a pointer into each input's row, so it can read to either side.
template <class Function, class... Planes>
Plane each(Function function, Plane first, Planes... rest) {
  const auto compute = [=](int y, float* out) {
    const auto from = [&](auto... rows) { fill(out, first->size.width, [=](int x) { return function(rows + x...); }); };
    from(first->row(y), rest->row(y)...);
  };
  return std::make_shared<Rows>(first->size, std::vector<Plane>{first, rest...}, 0, compute);
}

// Folds the `kCount` values above and below each pixel with `combine`.
template <int kCount, class Combine>
Plane down(Plane plane, Combine combine) {
  const auto compute = [=](int y, float* out) {
    const float* rows[kCount];
    for (int i = 0; i < kCount; ++i) rows[i] = plane->row(y + i - kCount / 2);
    fill(out, plane->size.width, [=](int x) {
      float value = rows[0][x];
      for (int i = 1; i < kCount; ++i) value = combine(value, rows[i][x]);
      return value;
    });
  };
  return std::make_shared<Rows>(plane->size, std::vector<Plane>{plane}, kCount / 2, compute);
}

// The same along a row, around the value that `at` points to.
template <int kCount, class Combine>
float across(const float* at, Combine combine) {
  float value = at[-kCount / 2];
  for (int i = 1 - kCount / 2; i <= kCount / 2; ++i) value = combine(value, at[i]);
  return value;
}

Plane running_sum_down(Plane plane, int count);
Plane scaled_sum_of_61(Plane plane, float scale);

// A box filter.
template <int kWidth, int kHeight>
Plane mean(Plane plane) {
  constexpr float kScale = 1.f / (kWidth * kHeight);
  if constexpr (kHeight > 9) {
    plane = running_sum_down(plane, kHeight);
  } else if constexpr (kHeight > 1) {
    plane = down<kHeight>(plane, std::plus<float>());
  }
  if constexpr (kWidth == 61) {
    return scaled_sum_of_61(plane, kScale);
  } else {
    return each([](const float* at) { return across<kWidth>(at, std::plus<float>()) * kScale; }, plane);
  }
}

int mirrored(int index, int length);

}  // namespace kerbsight::confirm
