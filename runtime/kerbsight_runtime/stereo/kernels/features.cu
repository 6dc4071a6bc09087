// What is compared, for both views: a thread for each cell, and blockIdx.z is the view.

KERNEL(halve, Match) {
  const int x = thread_x(), y = blockIdx.y, view = blockIdx.z;
  if (x >= job.cols) return;
  const Image image = view ? job.right : job.left;
  Byte* grey = job.grey + Index(view) * 4 * job.cells();
  int sums[4] = {8, 8, 8, 8};
#pragma unroll
  for (int j = 0; j < 2; ++j) {
#pragma unroll
    for (int i = -1; i <= 2; ++i) {
      const int row = min(2 * y + j, job.height - 1), column = clamped(2 * x + i, 0, job.width - 1);
      const int blue = image.at(row, column, 0), green = image.at(row, column, 1),
                red = image.at(row, column, 2);
      const int level = (((blue + red + 1) >> 1) + green + 1) >> 1;
      const bool inside = i == 0 || i == 1;
      if (inside) grey[(2 * y + j) * 2 * job.cols + 2 * x + i] = level;
      const int weight = inside ? 3 : 1;
      sums[0] += weight * level, sums[1] += weight * blue, sums[2] += weight * green, sums[3] += weight * red;
    }
  }
  unsigned colour = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) colour |= unsigned(sums[i] >> 4) << 8 * i;
  job.colours[view * job.cells() + y * job.cols + x] = colour;
  job.exact[view * job.cells() + y * job.cols + x] = sums[0] - 8;
}

// `at(y, x)` is the grey level at this offset.
template <class At>
INLINE unsigned gradient(At at, int shift) {
  const int sobel = at(-1, 1) - at(-1, -1) + 2 * (at(0, 1) - at(0, -1)) + at(1, 1) - at(1, -1);
  return clamped((sobel >> shift) + 128, 0, 255);
}

INLINE uint2 cell_features(const Match& job, const short* exact, int y, int x) {
  const auto at = [&](int down, int across) -> int { return job.near(exact, y + down, x + across); };
  unsigned census = (at(0, -3) < at(0, 0)) << 1 | (at(0, 3) < at(0, 0));
#pragma unroll
  for (int i = 0; i < 15; ++i) census = census << 1 | (at(i / 5 - 1, i % 5 - 2) < at(0, 0));
  return make_uint2(census, gradient(at, 4));
}

// The census in byte 0 and the gradient in byte 2.
INLINE unsigned pixel_features(const Match& job, const Byte* grey, int y, int x) {
  const auto at = [&](int down, int across) -> int {
    return __ldg(grey + clamped(y + down, 0, 2 * job.rows - 1) * 2 * job.cols +
                 clamped(x + across, 0, 2 * job.cols - 1));
  };
  const int around[8] = {at(-1, -1), at(-1, 1), at(1, -1), at(1, 1),
                         at(0, -2),  at(0, -1), at(0, 1),  at(0, 2)};
  unsigned census = 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) census = census << 1 | (around[i] < at(0, 0));
  return census | gradient(at, 1) << 16;
}

INLINE int colour_step(unsigned one, unsigned other) {
  const unsigned steps = __vabsdiffu4(one, other);
  return max(max(byte_of(steps, 1), byte_of(steps, 2)), byte_of(steps, 3));
}

KERNEL(describe, Match) {
  const int x = thread_x(), y = blockIdx.y, view = blockIdx.z;
  if (x >= job.cols) return;
  const int cell = y * job.cols + x, first = view * job.cells();
  const unsigned* colours = job.colours + first;
  const Byte* grey = job.grey + Index(first) * 4;
  int texture = 0;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const unsigned both =
        pixel_features(job, grey, 2 * y, 2 * x + i) | pixel_features(job, grey, 2 * y + 1, 2 * x + i) << 8;
    job.fine_features[2 * (first + cell) + i] = both;
    texture += abs(byte_of(both, 2) - 128) + abs(byte_of(both, 3) - 128);
  }
  if (!view) job.texture[cell] = texture >> 2;
  if (y % 2) return;

  const int searched = y / 2 * job.cols + x;
  job.features[view * job.search_cells() + searched] = cell_features(job, job.exact + first, y, x);
  if (view) {
    job.right_lowest[searched] = NEVER;
  } else if (*job.given) {
    job.across[searched] = job.given_across[cell];
    job.down[searched] = scale(job.given_down[cell], job.near(job.given_down, y - 1, x));
  } else if (job.by_step) {
    job.across[searched] = job.by_step[colour_step(colours[cell], job.near(colours, y, x - 1))];
    job.down[searched] = job.by_step[256 + colour_step(colours[cell], job.near(colours, y - 2, x))];
  }
}
