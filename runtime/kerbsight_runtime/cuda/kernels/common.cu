// What all kernels share. Each takes one struct, which has a twin in Python.

// Told that four blocks on a multiprocessor are enough, the compiler spends registers on issuing loads early.
#define KERNEL(name, Job) extern "C" __global__ void __launch_bounds__(THREADS, 4) name(const Job job)
#define INLINE __device__ __forceinline__

typedef unsigned char Byte;
typedef long long Index;

constexpr int THREADS = 128;
constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;

// Bytes with any strides. A grey image has a channel step of 0.
struct Image {
  const Byte* data;
  Index row_step, pixel_step, channel_step;
  int width, height;

  INLINE int at(int y, int x, int channel) const {
    return __ldg(data + y * row_step + x * pixel_step + channel * channel_step);
  }
};

INLINE int clamped(int value, int low, int high) { return min(max(value, low), high); }

INLINE int thread_x() { return blockIdx.x * blockDim.x + threadIdx.x; }
