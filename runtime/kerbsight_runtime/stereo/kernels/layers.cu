// The layers of the edge network, in 16-bit integers: a thread for each cell, and blockIdx.z is the output channel.

struct Layer {
  const short* in;  // planes of in_rows x in_cols
  short* out;       // planes of rows x cols
  const short *weights, *coarser;
  const unsigned* colours;
  int inputs, in_cols, in_rows, cols, rows;

  INLINE int at(int plane, int y, int x) const {
    return __ldg(in + (plane * in_rows + clamped(y, 0, in_rows - 1)) * in_cols + clamped(x, 0, in_cols - 1));
  }
  INLINE short& own() const { return out[(blockIdx.z * rows + blockIdx.y) * cols + thread_x()]; }
};

KERNEL(edge_inputs, Layer) {
  const int x = thread_x(), y = blockIdx.y, plane = blockIdx.z;
  if (x >= job.cols) return;
  const unsigned own = job.colours[2 * y * job.cols + x];
  const unsigned other = job.colours[2 * max(y - plane, 0) * job.cols + max(x - (plane == 0), 0)];
  job.own() = job.weights[plane == 2 ? 256 + byte_of(own, 0) : colour_step(own, other)];
}

KERNEL(edge_convolve, Layer) {
  const int x = thread_x(), y = blockIdx.y, outputs = gridDim.z;
  if (x >= job.cols) return;
  const short* weights = job.weights + blockIdx.z;
  int sum = __ldg(weights);
  for (int plane = 0; plane < job.inputs; ++plane) {
#pragma unroll
    for (int tap = 0; tap < 9; ++tap) {
      sum += scale(job.at(plane, y + tap / 3 - 1, x + tap % 3 - 1), __ldg(weights + outputs * (1 + 9 * plane + tap)));
    }
  }
  job.own() = clamped(2 * short(sum), 0, ONE);
}

KERNEL(edge_pool, Layer) {
  const int x = thread_x(), y = blockIdx.y, plane = blockIdx.z;
  if (x >= job.cols) return;
  const auto pair = [&](int row) { return max(job.at(plane, row, 2 * x), job.at(plane, row, 2 * x + 1)); };
  job.own() = max(pair(2 * y), pair(2 * y + 1));
}

// A scale's maps: a mix of its channels, plus the maps of the scale below at twice their size.
KERNEL(edge_gather, Layer) {
  const int x = thread_x(), y = blockIdx.y, map = blockIdx.z;
  if (x >= job.cols) return;
  int sum = job.weights[map];
  for (int plane = 0; plane < job.inputs; ++plane) sum += scale(job.at(plane, y, x), job.weights[gridDim.z * (1 + plane) + map]);
  if (job.coarser) {
    const int rows = (job.rows + 1) / 2, cols = (job.cols + 1) / 2, down = y % 2 ? 1 : -1, across = x % 2 ? 1 : -1;
    const auto at = [&](int i, int j) -> int {
      return job.coarser[(map * rows + clamped(y / 2 + i, 0, rows - 1)) * cols + clamped(x / 2 + j, 0, cols - 1)];
    };
    sum += (9 * at(0, 0) + 3 * (at(down, 0) + at(0, across)) + at(down, across) + 8) >> 4;
  }
  job.own() = short(sum);
}

KERNEL(edge_weights, Layer) {
  if (thread_x() < job.cols) job.own() = job.weights[clamped((job.at(0, blockIdx.y, thread_x()) >> 5) + 128, 0, 255)];
}
