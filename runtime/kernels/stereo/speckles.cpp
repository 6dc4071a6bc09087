#include "speckles.h"

#include <algorithm>
#include <cstdlib>

namespace kerbsight::stereo {

void Speckles::resize(const Job& job) {
  runs_.resize(size_t(job.rows) * job.cols);
  counts_.resize(job.rows);
}

int Speckles::root(int run) {
  while (runs_[run].parent != run) run = runs_[run].parent = runs_[runs_[run].parent].parent;
  return run;
}

void Speckles::join_strip(const Job& job, int begin, int end) {
  const int cols = job.cols, step = job.tuning.speckle_step;
  for (int y = begin; y < end; ++y) {
    const u8 *kept = job.kept[y], *margin = job.margin[y];
    const i16* coarse = job.coarse[y];
    int next = y * cols;
    for (int x = 0; x < cols;) {
      const int first = x++;
      if (!kept[first]) continue;
      int mass = margin[first];
      while (x < cols && kept[x] && std::abs(coarse[x] - coarse[x - 1]) <= step) mass += margin[x++];
      runs_[next] = {next, mass, uint16_t(first), uint16_t(x)};
      ++next;
    }
    counts_[y] = next - y * cols;
    if (y > begin) join_seam(job, y);
  }
}

void Speckles::join_seam(const Job& job, int y) {
  const i16 *upper = job.coarse[y - 1], *lower = job.coarse[y];
  int a = (y - 1) * job.cols, b = y * job.cols;
  const int a_end = a + counts_[y - 1], b_end = b + counts_[y];
  while (a < a_end && b < b_end) {
    const int end = std::min(runs_[a].end, runs_[b].end);
    int x = std::max(runs_[a].begin, runs_[b].begin);
    while (x < end && std::abs(upper[x] - lower[x]) > job.tuning.speckle_step) ++x;
    if (x < end) {
      int heavy = root(a), light = root(b);
      if (runs_[heavy].mass < runs_[light].mass) std::swap(heavy, light);
      if (heavy != light) {
        runs_[light].parent = heavy;
        runs_[heavy].mass = std::min(runs_[heavy].mass + runs_[light].mass, 1 << 29);
      }
    }
    ++(runs_[a].end == end ? a : b);
  }
}

void Speckles::drop(const Job& job, int begin, int end) const {
  for (int y = begin; y < end; ++y) {
    for (int run = y * job.cols, last = run + counts_[y]; run < last; ++run) {
      int top = run;
      while (runs_[top].parent != top) top = runs_[top].parent;
      if (runs_[top].mass < job.tuning.speckle_mass) {
        std::fill(job.kept[y] + runs_[run].begin, job.kept[y] + runs_[run].end, 0);
      }
    }
  }
}

}  // namespace kerbsight::stereo
