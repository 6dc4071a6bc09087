// The layers of the edge network, in 16-bit integers. kerbsight_runtime/stereo/pyramid.py states them.
// Sums are kept negated, because `sub` wraps around and so does not depend on the order of the terms.

// Writes each weight as a whole vector, which spares the inner loops a broadcast.
KS_INLINE const i16* spread(const i16* weights, int count, i16* out) {
  for (int i = 0; i < count; ++i) store(out + 16 * i, words(weights[i]));
  return out;
}

template <int kOut>
void convolve_rows(const Layer& layer, int begin, int end, i16* scratch) {
  const int taps = 9 * layer.inputs, cols = layer.cols;
  const i16 *bias = spread(layer.weights, kOut * (1 + taps), scratch), *weights = bias + 16 * kOut;
  for (int y = begin; y < end; ++y) {
    const i16* rows[3 * kMaxChannels];
    for (int i = 0; i < 3 * layer.inputs; ++i) rows[i] = layer.in[i / 3][y + i % 3 - 1] - 1;
    for (int x = 0; x < cols; x += 16) {
      Words sums[kOut];
      for (int o = 0; o < kOut; ++o) sums[o] = sub(words(0), load(bias + 16 * o));
      for (int row = 0; row < taps / 3; ++row) {
        for (int tap = 0; tap < 3; ++tap) {
          const Words value = load(rows[row] + x + tap);
          const i16* each = weights + 16 * kOut * (3 * row + tap);
          for (int o = 0; o < kOut; ++o) sums[o] = sub(sums[o], scale(value, load(each + 16 * o)));
        }
      }
      for (int o = 0; o < kOut; ++o) {
        const Words total = sub(words(0), sums[o]), positive = both(total, above(total, words(0)));
        store(layer.out[o][y] + x, add(positive, positive));
      }
    }
    for (int o = 0; o < kOut; ++o) extend(layer.out[o][y], cols);
  }
}

void convolve(const Layer& layer, int begin, int end, i16* scratch) {
  (layer.outputs == 4 ? convolve_rows<4> : convolve_rows<kMaxChannels>)(layer, begin, end, scratch);
}

void pool(const Layer& layer, int begin, int end, i16*) {
  const int cols = layer.cols;
  for (int c = 0; c < layer.inputs; ++c) {
    for (int y = begin; y < end; ++y) {
      const i16 *a = layer.in[c][2 * y], *b = layer.in[c][2 * y + 1];
      i16* out = layer.out[c][y];
      KS_VECTORISE
      for (int x = 0; x < cols; ++x) out[x] = max(max(a[2 * x], b[2 * x]), max(a[2 * x + 1], b[2 * x + 1]));
      extend(out, cols);
    }
  }
}

// A scale's maps: a mix of its channels, plus the maps of the scale below at twice their size.
void gather(const Layer& layer, int begin, int end, i16*) {
  const int cols = layer.cols, maps = layer.outputs;
  for (int o = 0; o < maps; ++o) {
    for (int y = begin; y < end; ++y) {
      i16* out = layer.out[o][y];
      const i16 bias = layer.weights[o];
      if (layer.coarser) {
        const i16 *own = layer.coarser[o][y / 2], *near = layer.coarser[o][y / 2 + (y % 2 ? 1 : -1)];
        const auto column = [&](int x) { return 3 * own[x] + near[x]; };
        KS_VECTORISE
        for (int x = 0; x < (cols + 1) / 2; ++x) {
          out[2 * x] = i16(bias + ((3 * column(x) + column(x - 1) + 8) >> 4));
          out[2 * x + 1] = i16(bias + ((3 * column(x) + column(x + 1) + 8) >> 4));
        }
      } else {
        for (int x = 0; x < cols; ++x) out[x] = bias;
      }
      for (int c = 0; c < layer.inputs; ++c) {
        const Words weight = words(layer.weights[maps * (1 + c) + o]);
        const i16* in = layer.in[c][y];
        for (int x = 0; x < cols; x += 16) store(out + x, sub(load(out + x), sub(words(0), scale(load(in + x), weight))));
      }
      extend(out, cols);
    }
  }
}
