// Runs CUDA kernels on the CPU. Each thread of a block is a fibre, which yields at barriers, shuffles and
// atomics. Blocks run one after another, and every other launch runs its blocks and threads backwards.

#include <setjmp.h>
#include <ucontext.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <mutex>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
static struct {
  unsigned x, y, z;
} threadIdx, blockIdx, blockDim, gridDim;

namespace shim {

constexpr int MAX_THREADS = 128, STACK_BYTES = 1 << 17;

struct Barrier {
  unsigned waiting, round;
};

static struct Fibre {
  jmp_buf at;
  bool done;
  unsigned shuffles;
} fibres[MAX_THREADS];
static jmp_buf scheduler;
static Barrier block_barrier, warp_barriers[MAX_THREADS / 32];
static unsigned offered[2][MAX_THREADS];
static unsigned long progress;
static void (*kernel)(const void*);
static const void* argument;

[[gnu::noinline]] static void yield() {
  if (!_setjmp(fibres[threadIdx.x].at)) _longjmp(scheduler, 1);
}

[[gnu::noinline]] static void resume(unsigned thread) {
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) _longjmp(fibres[thread].at, 1);
}

static void live() {
  while (true) {
    yield();
    kernel(argument);
    fibres[threadIdx.x].done = true, ++progress;
  }
}

[[gnu::noinline]] static void spawn(unsigned thread) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {malloc(STACK_BYTES), 0, STACK_BYTES};
  makecontext(&context, live, 0);
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) setcontext(&context);
}

static void meet(Barrier& barrier, unsigned threads) {
  const unsigned round = barrier.round;
  ++progress;
  if (++barrier.waiting == threads) barrier = {0, round + 1};
  while (barrier.round == round) yield();
}

// Every lane's value. Two sets take turns, so that a quick lane does not overwrite what a slow one reads.
static const unsigned* exchange(unsigned mask, unsigned value) {
  if (mask != 0xffffffffu) abort();
  unsigned* values = offered[fibres[threadIdx.x].shuffles++ % 2];
  values[threadIdx.x] = value;
  meet(warp_barriers[threadIdx.x / 32], 32);
  return values + threadIdx.x / 32 * 32;
}

// False if some threads wait for others that have ended.
static bool run_block(bool backwards) {
  for (unsigned thread = 0; thread < blockDim.x; ++thread)
    fibres[thread].done = false, fibres[thread].shuffles = 0;
  while (true) {
    const unsigned long before = progress;
    bool done = true;
    for (unsigned i = 0; i < blockDim.x; ++i) {
      const unsigned thread = backwards ? blockDim.x - 1 - i : i;
      if (!fibres[thread].done) resume(thread);
      done &= fibres[thread].done;
    }
    if (done || progress == before) return done;
  }
}

static void launch(void (*body)(const void*), const void* job, const unsigned* grid, unsigned threads) {
  static std::mutex one_at_a_time;
  static unsigned launches;
  const std::lock_guard<std::mutex> guard(one_at_a_time);
  if (!launches++) {
    for (unsigned thread = 0; thread < MAX_THREADS; ++thread) spawn(thread);
  }
  kernel = body, argument = job, gridDim = {grid[0], grid[1], grid[2]}, blockDim = {threads, 1, 1};
  const unsigned blocks = grid[0] * grid[1] * grid[2], backwards = launches % 2;
  for (unsigned i = 0; i < blocks; ++i) {
    const unsigned block = backwards ? blocks - 1 - i : i;
    blockIdx = {block % grid[0], block / grid[0] % grid[1], block / grid[0] / grid[1]};
    if (!run_block(backwards))
      fputs("a barrier or shuffle waits for a thread that has ended\n", stderr), abort();
  }
}

template <class Operation>
static int atomic(int* address, Operation operation) {
  ++progress;
  yield();  // so that other threads change what this one has just read
  const int old = *address;
  *address = operation(old);
  return old;
}

template <class Operation>
static unsigned each_byte(unsigned a, unsigned b, Operation operation) {
  unsigned result = 0;
  for (int shift = 0; shift < 32; shift += 8)
    result |= unsigned(operation(a >> shift & 255, b >> shift & 255)) << shift;
  return result;
}

}  // namespace shim

// What the simulated driver finds for a kernel.
#define EXPORT(name, Job)                                                                           \
  extern "C" const unsigned long name##_bytes = sizeof(Job);                                        \
  extern "C" void name##_launch(const void* job, const unsigned* grid, unsigned threads) {          \
    shim::launch([](const void* argument) { name(*static_cast<const Job*>(argument)); }, job, grid, \
                 threads);                                                                          \
  }

inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
// CUDA would compare mixed arguments as unsigned.
int min(unsigned, int) = delete;
int min(int, unsigned) = delete;
int max(unsigned, int) = delete;
int max(int, unsigned) = delete;
inline uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }
template <class T>
T __ldg(const T* address) {
  return *address;
}

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __float2int_rn(float x) { return int(std::nearbyint(x)); }
inline unsigned __vminu4(unsigned a, unsigned b) {
  return shim::each_byte(a, b, [](int x, int y) { return min(x, y); });
}
inline unsigned __vabsdiffu4(unsigned a, unsigned b) {
  return shim::each_byte(a, b, [](int x, int y) { return abs(x - y); });
}
inline unsigned __dp4a(unsigned a, unsigned b, unsigned sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += (a >> shift & 255) * (b >> shift & 255);
  return sum;
}

inline void __syncthreads() { shim::meet(shim::block_barrier, blockDim.x); }
inline unsigned __shfl_sync(unsigned mask, unsigned value, int lane) {
  return shim::exchange(mask, value)[lane & 31];
}
inline unsigned __shfl_up_sync(unsigned mask, unsigned value, int by) {
  const int lane = threadIdx.x % 32;
  return __shfl_sync(mask, value, lane >= by ? lane - by : lane);
}
inline unsigned __shfl_down_sync(unsigned mask, unsigned value, int by) {
  const int lane = threadIdx.x % 32;
  return __shfl_sync(mask, value, lane + by < 32 ? lane + by : lane);
}
inline unsigned __ballot_sync(unsigned mask, bool vote) {
  const unsigned* votes = shim::exchange(mask, vote);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= votes[lane] << lane;
  return bits;
}

inline int atomicAdd(int* address, int value) {
  return shim::atomic(address, [=](int old) { return old + value; });
}
inline int atomicMin(int* address, int value) {
  return shim::atomic(address, [=](int old) { return min(old, value); });
}
inline int atomicCAS(int* address, int expected, int value) {
  return shim::atomic(address, [=](int old) { return old == expected ? value : old; });
}
