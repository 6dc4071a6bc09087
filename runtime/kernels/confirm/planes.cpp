#include "planes.h"

#include <algorithm>
#include <stdexcept>

namespace kerbsight::confirm {

int mirrored(int index, int length) {
  if (length == 1) return 0;
  while (index < 0 || index >= length) index = index < 0 ? -index : 2 * (length - 1) - index;
  return index;
}

static void mirror_margins(float* row, int width) {
  float* last = row + width - 1;
  if (width > kMargin) {
    std::reverse_copy(row + 1, row + 1 + kMargin, row - kMargin);
    std::reverse_copy(last - kMargin, last, last + 1);
    return;
  }
  for (int x = 1; x <= kMargin; ++x) {
    row[-x] = row[mirrored(-x, width)];
    last[x] = row[mirrored(width - 1 + x, width)];
  }
}

Rows::Rows(Size size, std::vector<Plane> inputs, int reach, Compute compute)
    : size(size), inputs_(std::move(inputs)), reach_(reach), compute_(std::move(compute)) {
  for (const Plane& input : inputs_) {
    ++input->readers_;
    input->readers_reach_ = std::max(input->readers_reach_, reach);
  }
}

void Rows::read_ahead(int lead) {
  if (lead <= lead_) return;
  lead_ = lead;
  for (const Plane& input : inputs_) input->read_ahead(lead + reach_);
}

const float* Rows::row(int y) {
  if (ring_.empty()) {
    // Of several readers, one may be as far ahead as any, and another level with the results.
    kept_ = (readers_ > 1 ? lead_ : readers_reach_) + readers_reach_ + 1;
    ring_.resize(size_t(kept_) * lines_in_row());
  }
  y = mirrored(y, size.height);
  for (; next_ <= y; ++next_) {
    float* values = slot(next_);
    compute_(next_, values);
    mirror_margins(values, size.width);
  }
  if (y < next_ - kept_) throw std::logic_error("a row was read after it had been dropped");
  return slot(y);
}

Plane running_sum_down(Plane plane, int count) {
  const int width = plane->size.width;
  const int reach = count / 2;
  auto compute = [=, partial = std::vector<float>(width)](int y, float* out) mutable {
    float* sums = partial.data();  // of all of the window's rows but the last
    if (y % 128 == 0) {            // starting anew keeps rounding errors from growing
      std::fill_n(sums, width, 0.f);
      for (int at = y - reach; at < y + reach; ++at) {
        const float* row = plane->row(at);
        std::transform(sums, sums + width, row, sums, std::plus<float>());
      }
    }
    const float* entering = plane->row(y + reach);
    const float* leaving = plane->row(y - reach);
    fill(out, width, [=](int x) { return sums[x] + entering[x]; });
    fill(sums, width, [=](int x) { return out[x] - leaving[x]; });
  };
  return std::make_shared<Rows>(plane->size, std::vector<Plane>{plane}, reach, compute);
}

// 61 is ten sums of six, and one more value.
Plane scaled_sum_of_61(Plane plane, float scale) {
  const int width = plane->size.width;
  auto compute = [=, buffer = std::vector<float>(width + 54)](int y, float* out) mutable {
    const float* row = plane->row(y) - 30;
    float* sixes = buffer.data();
    fill(sixes, width + 54, [=](int x) { return across<5>(row + x + 2, std::plus<float>()) + row[x + 5]; });
    fill(out, width, [=](int x) {
      float sum = row[x + 60];
      for (int i = 0; i < 60; i += 6) sum += sixes[x + i];
      return sum * scale;
    });
  };
  return std::make_shared<Rows>(plane->size, std::vector<Plane>{plane}, 0, compute);
}

}  // namespace kerbsight::confirm
