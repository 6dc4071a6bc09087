// From an image to a model's input: colour, resize, padding, normalisation and layout, a thread for each
// pixel of the tensor. The resize has OpenCV's fixed-point arithmetic, which the model was calibrated with.

struct Size {
  int x, y;
};

struct Feed {
  Image views[2];  // blockIdx.z chooses
  void* tensor;
  Size size, network, resized, offset;  // the tensor's size is the network's, or half of it
  float gain[3], bias[3];
  int fill;  // below 0, the edge repeats
  int channels, rgb, channels_last, is_mask, is_float, item_bytes;
};

struct Colour {
  int of[3];
};

// The two source pixels under a target pixel, and their weights in 2048ths.
struct Taps {
  int first, second, first_weight, second_weight;
};

INLINE Taps taps(int at, int from, int to, bool horizontal) {
  const float place = float((2 * at + 1) * from - to) / float(2 * to);
  const int whole = int(floorf(place));
  const float part = horizontal && (whole < 0 || whole >= from - 1) ? 0.0f : place - float(whole);
  return {clamped(whole, 0, from - 1), clamped(whole + 1, 0, from - 1),
          __float2int_rn((1.0f - part) * 2048.0f), __float2int_rn(part * 2048.0f)};
}

template <class Source>
INLINE Colour resized(int x, int y, Size from, Size to, Source source) {
  if (from.x == to.x && from.y == to.y) return source(x, y);
  const Taps across = taps(x, from.x, to.x, true), down = taps(y, from.y, to.y, false);
  const Colour a = source(across.first, down.first), b = source(across.second, down.first);
  const Colour c = source(across.first, down.second), d = source(across.second, down.second);
  Colour mixed;
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    const int upper = (a.of[i] * across.first_weight + b.of[i] * across.second_weight) >> 4;
    const int lower = (c.of[i] * across.first_weight + d.of[i] * across.second_weight) >> 4;
    mixed.of[i] = ((upper * down.first_weight >> 16) + (lower * down.second_weight >> 16) + 2) >> 2;
  }
  return mixed;
}

INLINE unsigned short half_bits(float value) {
#ifdef __CUDA_ARCH__
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  return __builtin_bit_cast(unsigned short, _Float16(value));
#endif
}

INLINE void store(const Feed& job, Index i, float value) {
  if (job.is_float && job.item_bytes == 4)
    static_cast<float*>(job.tensor)[i] = value;
  else if (job.is_float)
    static_cast<unsigned short*>(job.tensor)[i] = half_bits(value);
  else if (job.item_bytes == 1)
    static_cast<Byte*>(job.tensor)[i] = Byte(int(value));
  else if (job.item_bytes == 4)
    static_cast<int*>(job.tensor)[i] = int(value);
  else
    static_cast<Index*>(job.tensor)[i] = int(value);
}

KERNEL(preprocess, Feed) {
  const int x = thread_x(), y = blockIdx.y, view = blockIdx.z;
  if (x >= job.size.x) return;
  const Index pixel = Index(y) * job.size.x + x;
  const auto is_padding = [&](int u, int v) {
    return unsigned(u - job.offset.x) >= unsigned(job.resized.x) ||
           unsigned(v - job.offset.y) >= unsigned(job.resized.y);
  };
  if (job.is_mask) return store(job, pixel, is_padding(x, y) ? 0.0f : 1.0f);

  const Image image = view ? job.views[1] : job.views[0];
  const auto original = [&](int u, int v) -> Colour {
    const int blue = image.at(v, u, 0), green = image.at(v, u, 1), red = image.at(v, u, 2);
    if (job.channels == 1) return {{(3735 * blue + 19235 * green + 9798 * red + 16384) >> 15, 0, 0}};
    return {{job.rgb ? red : blue, green, job.rgb ? blue : red}};
  };
  const auto fitted = [&](int u, int v) -> Colour {
    if (job.fill >= 0 && is_padding(u, v)) return {{job.fill, job.fill, job.fill}};
    u = clamped(u - job.offset.x, 0, job.resized.x - 1);
    v = clamped(v - job.offset.y, 0, job.resized.y - 1);
    return resized(u, v, {image.width, image.height}, job.resized, original);
  };
  const Colour colour = resized(x, y, job.network, job.size, fitted);
#pragma unroll
  for (int c = 0; c < 3; ++c) {
    if (c >= job.channels) break;
    const int channel = view * job.channels + c;
    const Index i = job.channels_last ? pixel * (job.channels * gridDim.z) + channel
                                      : Index(channel) * job.size.x * job.size.y + pixel;
    store(job, i, float(colour.of[c]) * job.gain[c] + job.bias[c]);
  }
}
