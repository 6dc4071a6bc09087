// The polish: each cell becomes a mean of the others' votes. Nothing is fused, so the floats are the CPU's.

INLINE int squeezed(int value) {
  return 48 * clamped(value, -4, 4) + 20 * clamped(value, -32, 32) + 6 * clamped(value, -255, 255);
}

KERNEL(find_clues, Match) {
  const int x = thread_x(), y = blockIdx.y, cell = y * job.cols + x;
  if (x >= job.cols) return;
  const unsigned colour = job.colours[cell];
  const int own = job.result[cell], grey = byte_of(colour, 0);
  const int met = byte_of(job.near(job.colours + job.cells(), y, x - ((own + 16) >> 5)), 0);
  const int clues[] = {squeezed(colour_step(colour, job.near(job.colours, y, x - 1))) - 400,
                       squeezed(colour_step(colour, job.near(job.colours, y - 1, x))) - 400,
                       squeezed(grey) - 1400,
                       squeezed(own - job.near(job.result, y, x - 1)),
                       squeezed(own - job.near(job.result, y - 1, x)),
                       squeezed(own - job.centres[cell]),
                       squeezed(job.kept[cell] ? job.margins[cell] : 0) - 800,
                       squeezed(job.sharpness[cell]) - 800,
                       squeezed(job.trust[cell] - T_MIN_CONFIDENCE),
                       squeezed(2 * (grey - met))};
#pragma unroll
  for (int i = 0; i < 10; ++i) job.clues[i * job.cells() + cell] = clues[i];
}

struct Voice {
  float weighted, votes, tie, earlier_weighted, earlier_votes;
};

// Map 0 gives a vote's root, and maps 1 and 2 the ties across and down.
INLINE float advised(const Match& job, int map, int cell) {
  const int strength = clamped((__ldg(job.advice + map * job.cells() + cell) >> 4) + 128, 0, 255);
  return __ldg(job.advice_tables + (map ? 256 : 0) + strength);
}

// Both ways along one row or column, with `earlier` to hold the way there. `done` gets each cell's two sums.
template <class Load, class Done>
INLINE void spread(const Match& job, int first, int step, int count, float* earlier, Load load, Done done) {
  float weighted = 0, votes = 0;
  sweep<4>(
      count, [&](int i) { return load(first + i * step); },
      [&](int i, const Voice& own) {
        earlier[first + i * step] = weighted = own.weighted + own.tie * weighted;
        earlier[job.cells() + first + i * step] = votes = own.votes + own.tie * votes;
      });
  weighted = votes = 0;
  const int last = first + (count - 1) * step;
  sweep<4>(
      count,
      [&](int i) {
        Voice own = load(last - i * step);
        own.earlier_weighted = earlier[last - i * step], own.earlier_votes = earlier[job.cells() + last - i * step];
        return own;
      },
      [&](int i, const Voice& own) {
        done(last - i * step, own.earlier_weighted + weighted, own.earlier_votes + votes);
        weighted = own.tie * (own.weighted + weighted), votes = own.tie * (own.votes + votes);
      });
}

KERNEL(vote_across, Match) {
  if (thread_x() >= job.rows) return;
  spread(
      job, thread_x() * job.cols, 1, job.cols, job.columns,
      [&](int cell) {
        const float root = advised(job, 0, cell), votes = root * root;
        return Voice{votes * float(job.result[cell]), votes, advised(job, 1, cell) / 32768};
      },
      [&](int cell, float weighted, float votes) { job.sums[cell] = weighted, job.sums[job.cells() + cell] = votes; });
}

KERNEL(vote_down, Match) {
  if (thread_x() >= job.cols) return;
  spread(
      job, thread_x(), job.cols, job.rows, job.columns,
      [&](int cell) { return Voice{job.sums[cell], job.sums[job.cells() + cell], advised(job, 2, cell) / 32768}; },
      [&](int cell, float weighted, float votes) {
        const int mean = int(weighted / votes + 0.5f), own = __ldg(job.result + cell);
        const bool stays = __ldg(job.trust + cell) >= T_MIN_CONFIDENCE && abs(mean - own) > T_POLISH_REACH;
        job.answer[cell] = stays ? own : mean;
      });
}
