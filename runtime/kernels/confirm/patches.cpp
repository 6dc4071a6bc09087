// Connected patches, by a union-find over the runs of each row.
#include <algorithm>
#include <cstring>

#include "confirm.h"

namespace kerbsight::confirm {
namespace {

struct Run {
  int begin, end;  // indices into the mask
  int parent;
  int area;     // at a root, the patch's
  bool seeded;  // likewise
};

int find(const uint8_t* values, int begin, int end, uint8_t value) {
  const void* found = std::memchr(values + begin, value, end - begin);
  return found ? static_cast<const uint8_t*>(found) - values : end;
}

}  // namespace

void remove_specks(uint8_t* mask, Size size, int least_px, const uint8_t* seeds) {
  std::vector<Run> runs;
  const auto root = [&](int run) -> Run& {
    while (runs[run].parent != run) run = runs[run].parent = runs[runs[run].parent].parent;
    return runs[run];
  };
  int above = 0;  // the first run that can still touch one in this row
  for (int y = 0; y < size.height; ++y) {
    const int row_end = (y + 1) * size.width;
    for (int begin = y * size.width, end; (begin = find(mask, begin, row_end, 1)) < row_end; begin = end) {
      end = find(mask, begin, row_end, 0);
      const int run = runs.size();
      runs.push_back({begin, end, run, end - begin, !seeds || find(seeds, begin, end, 1) < end});
      while (runs[above].end <= begin - size.width) ++above;
      for (int other = above; runs[other].begin < end - size.width; ++other) {
        Run& patch = root(other);
        Run& own = root(run);
        if (&patch == &own) continue;
        patch.area += own.area;
        patch.seeded |= own.seeded;
        own.parent = patch.parent;
      }
    }
  }
  for (const Run& run : runs) {
    const Run& patch = root(run.parent);
    if (patch.area < least_px || !patch.seeded) std::fill(mask + run.begin, mask + run.end, 0);
  }
}

}  // namespace kerbsight::confirm
