#include "speckles.h"

#include <algorithm>
#include <cstdlib>

namespace kerbsight::stereo {

void Speckles::resize(const Job& job) {
  runs_.resize(size_t(job.search_rows) * job.cols);
  counts_.resize(job.search_rows);
}

int Speckles::root(int run) {
  while (runs_[run].parent != run) run = runs_[run].parent = runs_[runs_[run].parent].parent;
  return run;
}

void Speckles::join_strip(const Job& job, int begin, int end) {
  const int cols = job.cols, step = job.tuning.patch_step_across;
  for (int y = begin; y < end; ++y) {
    const u8* kept = job.kept[y];
    const i16 *coarse = job.coarse[y], *masses = job.mass[y];
    int next = y * cols;
    for (int x = 0; x < cols;) {
      const int first = x++;
      if (!kept[first]) continue;
      int mass = masses[first];
      while (x < cols && kept[x] && std::abs(coarse[x] - coarse[x - 1]) <= step) mass += masses[x++];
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
    while (x < end && std::abs(upper[x] - lower[x]) > job.tuning.patch_step_down) ++x;
    if (x < end) {
      const int one = root(a), other = root(b), first = std::min(one, other), later = std::max(one, other);
      if (first != later) {
        runs_[later].parent = first;
        runs_[first].mass += runs_[later].mass;  // 63 for each cell of the largest image still fits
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
      if (runs_[top].mass < job.tuning.patch_mass) {
        std::fill(job.kept[y] + runs_[run].begin, job.kept[y] + runs_[run].end, 0);
      }
    }
  }
}

}  // namespace kerbsight::stereo
