// Light patches are dropped and holes are filled. Patches are found by a lock-free union-find, whose leaves
// are the runs of linked cells within a warp. A parent's index is never above its child's.

INLINE bool credible(const Match& job, int cell) {
  const int claim = __ldg(job.claims + cell);
  return claim >= 0 && low(claim) == __ldg(job.right_lowest + cell - high(claim));
}

// `other` is the cell to the left of `one`, or above it.
INLINE bool alike(const Match& job, int one, int other) {
  return abs(__ldg(job.coarse + one) - __ldg(job.coarse + other)) <= (one - other == 1 && job.cols > 1 ? T_PATCH_STEP_ACROSS : T_PATCH_STEP_DOWN);
}

// Each run's first cell becomes the parent of the others, and gets the sum of their masses.
KERNEL(find_runs, Match) {
  const int x = thread_x(), lane = x % WARP, cell = blockIdx.y * job.cols + x;
  const bool kept = x < job.cols && credible(job, cell);
  const bool kept_before = __shfl_up_sync(ALL_LANES, int(kept), 1);
  const bool starts = !(kept && lane > 0 && kept_before && alike(job, cell, cell - 1));
  const unsigned run_starts = __ballot_sync(ALL_LANES, starts);
  const int first = 31 - __clz(run_starts & ((2u << lane) - 1));
  const int last = lane + __ffs(run_starts >> 1 >> lane | 1u << (31 - lane)) - 1;

  const int own = kept ? job.masses[cell] : 0;
  int sum = own;
#pragma unroll
  for (int step = 1; step < WARP; step *= 2) {
    const int earlier = __shfl_up_sync(ALL_LANES, sum, step);
    if (lane >= step) sum += earlier;
  }
  const int mass = __shfl_sync(ALL_LANES, sum, last) - sum + own;
  if (x >= job.cols) return;
  job.parents[cell] = kept ? cell - (lane - first) : -1;
  job.masses[cell] = starts ? mass : 0;
}

// Shortens the path on its way. Racing writers can only put one ancestor in place of another.
INLINE int root_of(volatile int* parents, int cell) {
  for (int parent = parents[cell]; parent != cell;) {
    const int above = parents[parent];
    if (above != parent) parents[cell] = above;
    cell = parent, parent = above;
  }
  return cell;
}

INLINE void unite(int* parents, int one, int other) {
  while (true) {
    one = root_of(parents, one), other = root_of(parents, other);
    const int later = max(one, other);
    if (one == other || atomicCAS(parents + later, later, min(one, other)) == later) return;
  }
}

KERNEL(join_runs, Match) {
  const int x = thread_x(), cell = blockIdx.y * job.cols + x, above = cell - job.cols;
  if (x >= job.cols) return;
  const auto linked = [&](int one, int other) {
    return job.parents[one] >= 0 && job.parents[other] >= 0 && alike(job, one, other);
  };
  const bool to_left = x > 0 && linked(cell, cell - 1);
  if (to_left && x % WARP == 0) unite(job.parents, cell, cell - 1);
  if (above < 0 || !linked(cell, above)) return;
  const bool joined_already = to_left && linked(cell - 1, above - 1) && linked(above, above - 1);
  if (!joined_already) unite(job.parents, cell, above);
}

// A root gathers the masses of its runs.
KERNEL(weigh_patches, Match) {
  const int x = thread_x(), cell = blockIdx.y * job.cols + x;
  volatile int* masses = job.masses;
  if (x >= job.cols || masses[cell] == 0) return;
  const int root = root_of(job.parents, cell);
  if (root != cell) atomicAdd(job.masses + root, masses[cell]);
}

// A block for each row. A hole takes the lower of its nearest kept neighbours, found in a bit mask of the
// row.
KERNEL(fill_holes, Match) {
  __shared__ unsigned kept_bits[8192 / WARP];
  const int row = blockIdx.x * job.cols, words = (job.cols + WARP - 1) / WARP;
  for (int x = threadIdx.x; x < words * WARP; x += THREADS) {
    const bool kept = x < job.cols && job.parents[row + x] >= 0 &&
                      job.masses[root_of(job.parents, row + x)] >= T_PATCH_MASS;
    const unsigned bits = __ballot_sync(ALL_LANES, kept);
    if (x % WARP == 0) kept_bits[x / WARP] = bits;
  }
  __syncthreads();

  for (int x = threadIdx.x; x < job.cols; x += THREADS) {
    const int lane = x % WARP;
    int word = x / WARP;
    unsigned bits = kept_bits[word] & ((2u << lane) - 1);
    while (!bits && word > 0) bits = kept_bits[--word];
    const int before = bits ? word * WARP + 31 - __clz(bits) : -1;
    word = x / WARP, bits = kept_bits[word] >> lane << lane;
    while (!bits && word < words - 1) bits = kept_bits[++word];
    const int after = bits ? word * WARP + __ffs(bits) - 1 : -1;
    const int left = before < 0 ? NEVER : job.coarse[row + before], right = after < 0 ? NEVER : job.coarse[row + after];
    job.filled[row + x] = min(left, right) % NEVER;
    job.kept[row + x] = kept_bits[x / WARP] >> lane & 1;
  }
}
