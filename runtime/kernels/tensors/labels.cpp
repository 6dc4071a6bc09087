// A class that wins at the four corners of a cell wins everywhere inside it. So only the cells on a boundary
// are interpolated, and there only the classes that can win.
#include <algorithm>
#include <cstring>
#include <vector>

#include "tensors.h"

namespace kerbsight::tensors {
namespace {

// The cell that each pixel lies in, and how far along it. Beyond the maps, their edges repeat.
struct Samples {
  std::vector<int> cells, starts;  // by pixel, and by cell its first pixel
  std::vector<float> shares;

  Samples(const Axis& axis, int length) : cells(axis.pixels), starts(length + 1), shares(axis.pixels) {
    for (int i = 0; i < axis.pixels; ++i) {
      const double place = std::clamp(axis.step * i + axis.first, 0.0, length - 1.0);
      cells[i] = static_cast<int>(place);
      shares[i] = static_cast<float>(place - cells[i]);
      ++starts[cells[i] + 1];
    }
    for (int cell = 0; cell < length; ++cell) starts[cell + 1] += starts[cell];
  }
};

// One row of the maps: each point's winner and its value. The last point stands twice.
struct Winners {
  std::vector<int> ids;
  std::vector<float> best;
  int y = -1;

  explicit Winners(int width) : ids(width + 1), best(width + 1) {}
};

VECTORISED void find_winners(const Maps& maps, int y, Winners& row) {
  const int width = maps.width;
  float* __restrict best = row.best.data();
  int* __restrict ids = row.ids.data();
  std::copy_n(maps.row(0, y), width, best);
  std::fill_n(ids, width, 0);
  for (int id = 1; id < maps.classes; ++id) {
    const float* __restrict values = maps.row(id, y);
    for (int x = 0; x < width; ++x) {
      const int wins = -(values[x] > best[x]);
      ids[x] = (id & wins) | (ids[x] & ~wins);
      best[x] = values[x] > best[x] ? values[x] : best[x];
    }
  }
  ids[width] = ids[width - 1];
  best[width] = best[width - 1];
  row.y = y;
}

struct Contender {
  int id;
  float corners[4];  // upper left, upper right, lower left, lower right
};

// A class is out if one of the corners' winners is above it at all four corners.
void find_contenders(const Maps& maps, int x, const Winners& upper, const Winners& lower,
                     std::vector<Contender>& found) {
  const int next = std::min(x + 1, maps.width - 1);
  const auto read = [&](int id) {
    const float *above = maps.row(id, upper.y), *below = maps.row(id, lower.y);
    return Contender{id, {above[x], above[next], below[x], below[next]}};
  };
  const Contender winners[] = {read(upper.ids[x]), read(upper.ids[next]), read(lower.ids[x]), read(lower.ids[next])};
  found.clear();
  for (int id = 0; id < maps.classes; ++id) {
    const Contender own = read(id);
    const auto beats = [&](const Contender& other) {
      return (other.corners[0] > own.corners[0]) & (other.corners[1] > own.corners[1]) &
             (other.corners[2] > own.corners[2]) & (other.corners[3] > own.corners[3]);
    };
    if (std::none_of(std::begin(winners), std::end(winners), beats)) found.push_back(own);
  }
}

constexpr int kLanes = 8;
using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int __attribute__((vector_size(4 * kLanes)));

// Up to kLanes pixels of one row of one cell. `across` has room for all the lanes.
template <class Label>
inline void interpolate(const std::vector<Contender>& contenders, const float* across, float down, int count,
                        Label* out) {
  Floats shares, best = Floats{} - __builtin_inff();
  std::memcpy(&shares, across, sizeof shares);
  Ints ids = {};
  for (const auto& [id, corners] : contenders) {
    const float left = corners[0] + down * (corners[2] - corners[0]);
    const float right = corners[1] + down * (corners[3] - corners[1]);
    const Floats values = left + shares * (right - left);
    const Ints wins = values > best;
    ids = wins ? Ints{} + id : ids;
    best = wins ? values : best;
  }
  for (int i = 0; i < count; ++i) out[i] = static_cast<Label>(ids[i]);
}

template <class Label>
inline void label_rows(const Maps& maps, const Axis& across, const Axis& down, Label* out) {
  Samples columns(across, maps.width);
  const Samples rows(down, maps.height);
  columns.shares.resize(across.pixels + kLanes);
  const size_t width = across.pixels;
  Winners upper(maps.width), lower(maps.width);
  std::vector<Contender> contenders;
  std::vector<int> mixed;
  for (int y = 0; y < maps.height; ++y) {
    const int top = rows.starts[y], bottom = rows.starts[y + 1];
    if (top == bottom) continue;
    if (lower.y == y) std::swap(upper, lower); else find_winners(maps, y, upper);
    find_winners(maps, std::min(y + 1, maps.height - 1), lower);
    mixed.clear();
    Label* first = out + top * width;
    for (int x = 0, run = 0; x < maps.width; ++x) {
      const int id = upper.ids[x];
      if (((id ^ upper.ids[x + 1]) | (id ^ lower.ids[x]) | (id ^ lower.ids[x + 1])) != 0) mixed.push_back(x);
      if (id != upper.ids[x + 1] || x + 1 == maps.width) {
        std::fill(first + columns.starts[run], first + columns.starts[x + 1], static_cast<Label>(id));
        run = x + 1;
      }
    }
    for (int row = top + 1; row < bottom; ++row) std::copy_n(first, width, out + row * width);
    for (const int x : mixed) {
      const int left = columns.starts[x], right = columns.starts[x + 1];
      if (left < right) find_contenders(maps, x, upper, lower, contenders);
      for (int column = left; column < right; column += kLanes) {
        for (int row = top; row < bottom; ++row) {
          interpolate(contenders, &columns.shares[column], rows.shares[row], std::min(right - column, kLanes),
                      out + row * width + column);
        }
      }
    }
  }
}

VECTORISED void label(const Maps& maps, const Axis& across, const Axis& down, uint8_t* out) {
  label_rows(maps, across, down, out);
}

void label(const Maps& maps, const Axis& across, const Axis& down, uint16_t* out) {
  label_rows(maps, across, down, out);
}

}  // namespace

template <class Label>
void best_classes(const Maps& maps, const Axis& across, const Axis& down, Label* out) {
  label(maps, across, down, out);
}

template void best_classes(const Maps&, const Axis&, const Axis&, uint8_t*);
template void best_classes(const Maps&, const Axis&, const Axis&, uint16_t*);

}  // namespace kerbsight::tensors
