// A stand-in for NVIDIA's driver, under the real cuda-bindings and pycuda. It is stricter than a GPU:
// - queued work runs only when its stream is synchronised, so a missing wait reads stale values;
// - new memory holds rubbish and ends at a page that can't be touched;
// - a call without a current context, a copy that leaves its block, and a wait during a capture all fail;
// - an event has no time until its stream has passed it, and can't be recorded during a capture.
// A "cubin" is the path of a library that was compiled with kernel_shim.h.

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace {

enum Status {
  OK = 0,
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  NO_DEVICE = 100,
  INVALID_IMAGE = 200,
  INVALID_CONTEXT = 201,
  INVALID_HANDLE = 400,
  NOT_FOUND = 500,
  NOT_READY = 600,
  CAPTURE_UNSUPPORTED = 900,
  CAPTURE_INVALIDATED = 901
};
constexpr size_t MEMORY_BYTES = size_t(8) << 30;

using Work = std::vector<std::function<void()>>;

struct Stream {
  std::mutex running;
  Work queued, *captured = nullptr;
  bool spoilt = false;
};
struct Event {
  int status = INVALID_HANDLE;
  std::chrono::steady_clock::time_point passed;
};
struct Block {
  size_t bytes;
  bool pinned;
};
struct Kernel {
  void (*launch)(const void*, const unsigned*, unsigned);
  size_t bytes;
};

std::mutex tables;
std::map<char*, Block> blocks;
Stream default_stream;
char primary_context;
thread_local int contexts;
const size_t page = getpagesize();

size_t rounded(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }
Stream& stream_of(Stream* handle) { return uintptr_t(handle) <= 2 ? default_stream : *handle; }

template <class T, class U>
int give(T* target, U value) {
  return *target = value, OK;
}

bool holds(const void* address, size_t bytes, bool pinned) {
  const std::lock_guard<std::mutex> guard(tables);
  auto block = blocks.upper_bound((char*)address);
  if (block == blocks.begin()) return false;
  --block;
  return block->second.pinned == pinned && (char*)address + bytes <= block->first + block->second.bytes;
}

int allocate(char** address, size_t bytes, bool pinned) {
  if (!contexts) return INVALID_CONTEXT;
  if (!bytes) return INVALID_VALUE;
  if (bytes > MEMORY_BYTES) return OUT_OF_MEMORY;
  const size_t inner = rounded(bytes, page);
  char* start = (char*)mmap(nullptr, inner + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + page;
  mprotect(start, inner, PROT_READ | PROT_WRITE);
  memset(start, 0xa5, inner);
  const std::lock_guard<std::mutex> guard(tables);
  blocks[*address = start + inner - rounded(bytes, 256)] = {bytes, pinned};
  return OK;
}

int release(char* address, bool pinned) {
  if (!contexts) return INVALID_CONTEXT;
  const std::lock_guard<std::mutex> guard(tables);
  const auto block = blocks.find(address);
  if (block == blocks.end() || block->second.pinned != pinned) return INVALID_VALUE;
  munmap(address - uintptr_t(address) % page - page, rounded(block->second.bytes, page) + 2 * page);
  blocks.erase(block);
  return OK;
}

int queue(Stream* handle, std::function<void()> work) {
  if (!contexts) return INVALID_CONTEXT;
  const std::lock_guard<std::mutex> guard(tables);
  Stream& stream = stream_of(handle);
  (stream.captured ? *stream.captured : stream.queued).push_back(work);
  return OK;
}

int copy(void* target, const void* source, size_t bytes, Stream* stream, bool valid) {
  return valid ? queue(stream, [=] { memcpy(target, source, bytes); }) : INVALID_VALUE;
}

}  // namespace

extern "C" {

// For the tests.
int plugged_in;
std::atomic<long> allocations, uploaded_bytes, downloaded_bytes, pageable_copies, kernel_launches, graph_launches,
    event_records, live_events;
long live_bytes() {
  const std::lock_guard<std::mutex> guard(tables);
  long bytes = 0;
  for (const auto& block : blocks) bytes += block.second.bytes;
  return bytes;
}
int context_depth() { return contexts; }
int on_device(const void* address, size_t bytes) { return holds(address, bytes, false); }
int is_capturing(Stream* stream) { return stream_of(stream).captured != nullptr; }

int cuInit(unsigned) { return plugged_in ? OK : NO_DEVICE; }
int cuDriverGetVersion(int* version) { return give(version, 12060); }
int cuGetErrorName(int status, const char** name) {
  return give(name, status == NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : "CUDA_ERROR");
}
int cuGetErrorString(int status, const char** text) {
  return give(text, status == OUT_OF_MEMORY ? "out of memory" : "refused");
}
int cuDeviceGet(int* device, int ordinal) { return ordinal ? INVALID_VALUE : give(device, 0); }
int cuDeviceGetName(char* name, int length, int) { return strncpy(name, "Simulated GPU", length), OK; }
int cuDeviceTotalMem_v2(size_t* bytes, int) { return give(bytes, MEMORY_BYTES); }
int cuDeviceComputeCapability(int* major, int* minor, int) { return *major = 8, give(minor, 7); }
int cuDeviceGetAttribute(int* value, int attribute, int) {
  return give(value, attribute == 76                      ? 7
                     : attribute == 16 || attribute == 75 ? 8
                                                          : 1024);  // minor; cores, major
}

int cuDevicePrimaryCtxRetain(void** context, int) { return give(context, &primary_context); }
int cuDevicePrimaryCtxRelease_v2(int) { return OK; }
int cuCtxDetach(void*) { return --contexts, OK; }
int cuCtxGetDevice(int* device) { return give(device, 0); }
int cuCtxPushCurrent_v2(void* context) {
  return context == &primary_context ? (++contexts, OK) : INVALID_CONTEXT;
}
int cuCtxPopCurrent_v2(void** context) {
  return contexts ? (--contexts, give(context, &primary_context)) : INVALID_CONTEXT;
}

int cuMemAlloc_v2(char** address, size_t bytes) { return ++allocations, allocate(address, bytes, false); }
int cuMemHostAlloc(char** address, size_t bytes, unsigned) {
  return ++allocations, allocate(address, bytes, true);
}
int cuMemFree_v2(char* address) { return release(address, false); }
int cuMemGetInfo_v2(size_t* free, size_t* total) {
  return contexts ? (*total = MEMORY_BYTES, give(free, MEMORY_BYTES - live_bytes())) : INVALID_CONTEXT;
}
int cuMemFreeHost(char* address) { return release(address, true); }

int cuMemcpyHtoDAsync_v2(void* device, const void* host, size_t bytes, Stream* stream) {
  uploaded_bytes += bytes, pageable_copies += !holds(host, bytes, true);
  return copy(device, host, bytes, stream, on_device(device, bytes) && !on_device(host, 1));
}
int cuMemcpyDtoHAsync_v2(void* host, const void* device, size_t bytes, Stream* stream) {
  pageable_copies += !holds(host, bytes, true);
  downloaded_bytes += bytes;
  return copy(host, device, bytes, stream, on_device(device, bytes) && !on_device(host, 1));
}
int cuMemcpyDtoDAsync_v2(void* target, const void* source, size_t bytes, Stream* stream) {
  return copy(target, source, bytes, stream, on_device(target, bytes) && on_device(source, bytes));
}

int cuStreamCreate(Stream** stream, unsigned) {
  return contexts ? give(stream, new Stream) : INVALID_CONTEXT;
}
int cuStreamCreateWithPriority(Stream** stream, unsigned flags, int) { return cuStreamCreate(stream, flags); }
int cuStreamDestroy_v2(Stream* stream) { return delete stream, OK; }
int cuStreamSynchronize(Stream* handle) {
  if (!contexts) return INVALID_CONTEXT;
  Stream& stream = stream_of(handle);
  if (stream.captured) return stream.spoilt = true, CAPTURE_UNSUPPORTED;
  const std::lock_guard<std::mutex> running(stream.running);
  Work work;
  {
    const std::lock_guard<std::mutex> guard(tables);
    work.swap(stream.queued);
  }
  for (const auto& step : work) step();
  return OK;
}
int cuLaunchHostFunc(Stream* stream, void (*function)(void*), void* data) {
  return queue(stream, [=] { function(data); });
}

int cuEventCreate(Event** event, unsigned) {
  return contexts ? (++live_events, give(event, new Event)) : INVALID_CONTEXT;
}
int cuEventDestroy_v2(Event* event) { return --live_events, delete event, OK; }
int cuEventRecord(Event* event, Stream* stream) {
  if (is_capturing(stream)) return CAPTURE_UNSUPPORTED;
  ++event_records, event->status = NOT_READY;
  return queue(stream, [=] { *event = {OK, std::chrono::steady_clock::now()}; });
}
int cuEventElapsedTime(float* ms, Event* start, Event* end) {
  if (start->status || end->status) return start->status ? start->status : end->status;
  return give(ms, std::chrono::duration<float, std::milli>(end->passed - start->passed).count());
}
int cuEventElapsedTime_v2(float* ms, Event* start, Event* end) { return cuEventElapsedTime(ms, start, end); }

int cuModuleLoadData(void** module, const char* path) {
  if (!contexts) return INVALID_CONTEXT;
  return (*module = dlopen(path, RTLD_NOW)) ? OK : INVALID_IMAGE;
}
int cuModuleLoadDataEx(void** module, const char* path, unsigned count, int*, void** values) {
  for (unsigned i = 1; i < count; i += 2) values[i] = nullptr;  // the logs' lengths
  return cuModuleLoadData(module, path);
}
int cuModuleUnload(void*) { return OK; }
int cuFuncSetBlockShape(Kernel*, int, int, int) { return OK; }
int cuModuleGetFunction(Kernel** kernel, void* module, const char* name) {
  void *launch = dlsym(module, (name + std::string("_launch")).c_str()),
       *bytes = dlsym(module, (name + std::string("_bytes")).c_str());
  return launch ? give(kernel, new Kernel{decltype(Kernel::launch)(launch), *(size_t*)bytes}) : NOT_FOUND;
}

int cuLaunchKernel(Kernel* kernel, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned threads_y,
                   unsigned threads_z, unsigned, Stream* stream, char** parameters, char** extra) {
  if (!x || !y || !z || y > 65535 || z > 65535 || !threads || threads > 128 || threads_y * threads_z != 1)
    return INVALID_VALUE;
  if (!parameters && *(size_t*)extra[3] != kernel->bytes) return INVALID_VALUE;
  const std::string job(parameters ? parameters[0] : extra[1], kernel->bytes);
  ++kernel_launches;
  return queue(stream, [=] { kernel->launch(job.data(), std::array<unsigned, 3>{x, y, z}.data(), threads); });
}

int cuStreamBeginCapture_v2(Stream* stream, int) {
  if (uintptr_t(stream) <= 2 || stream->captured) return CAPTURE_UNSUPPORTED;
  return stream->spoilt = false, give(&stream->captured, new Work);
}
int cuStreamEndCapture(Stream* stream, Work** graph) {
  *graph = stream->captured, stream->captured = nullptr;
  return !*graph ? INVALID_VALUE : stream->spoilt ? CAPTURE_INVALIDATED : OK;
}
int cuGraphInstantiateWithFlags(Work** ready, Work* graph, unsigned long long) {
  return give(ready, new Work(*graph));
}
int cuGraphDestroy(Work* graph) { return delete graph, OK; }
int cuGraphExecDestroy(Work* graph) { return delete graph, OK; }
int cuGraphLaunch(Work* graph, Stream* stream) {
  ++graph_launches;
  return queue(stream, [work = *graph] {
    for (const auto& step : work) step();
  });
}

// How cuda-bindings finds all of the above.
int cuGetProcAddress_v2(const char* name, void** function, int, uint64_t, int* found) {
  static void* const self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (!(*function = dlsym(self, (name + std::string("_v2")).c_str()))) *function = dlsym(self, name);
  if (found) *found = !*function;
  return OK;
}
}
