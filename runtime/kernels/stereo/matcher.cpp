#include "matcher.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <stdexcept>
#include <system_error>
#include <thread>

namespace kerbsight::stereo {
namespace {

using Task = std::function<void(int strip, int worker)>;

// Runs each phase on every strip, and starts a phase only when the one before it is done.
void run(const std::vector<Task>& phases, int strips, int workers) {
  std::atomic<int> next{0}, done{0};
  std::mutex mutex;
  std::condition_variable progress;
  const auto work = [&](int worker) {
    for (int task; (task = next++) < int(phases.size()) * strips;) {
      const auto ready = [&] { return done >= task - task % strips; };
      // Most waits are shorter than waking a thread takes.
      const auto patience = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
      while (!ready() && std::chrono::steady_clock::now() < patience) {
      }
      if (!ready()) {
        std::unique_lock lock(mutex);
        progress.wait(lock, ready);
      }
      phases[task / strips](task % strips, worker);
      if (++done % strips == 0) {
        std::lock_guard lock(mutex);
        progress.notify_all();
      }
    }
  };
  std::vector<std::thread> helpers;
  helpers.reserve(workers);
  try {
    for (int worker = 1; worker < workers; ++worker) helpers.emplace_back(work, worker);
  } catch (const std::system_error&) {
    // The threads that did start share the work, and the result is the same.
  }
  work(0);
  for (std::thread& helper : helpers) helper.join();
}

// The weight between each cell of row y and the one at (dx, dy) from it.
void edge_weights(const Job& job, int y, int dx, int dy, const i16* table, u8* __restrict steps, i16* out) {
  const View& view = job.view[0];
  const int cols = job.cols;
  std::fill_n(steps, cols, 0);
  for (int c = 0; c < job.channels; ++c) {
    const Plane<u8>& plane = job.channels == 1 ? view.half : view.colour[c];
    const u8 *own = plane[y], *other = plane[y + dy] + dx;
    for (int x = 0; x < cols; ++x) {
      steps[x] = std::max(steps[x], u8(std::max(own[x], other[x]) - std::min(own[x], other[x])));
    }
  }
  for (int x = 0; x < cols; ++x) out[x] = table[steps[x]];
}

}  // namespace

std::vector<const Path*> available_paths() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2")) return {&kAvx2, &kPortable};
#elif defined(__aarch64__)
  return {&kNeon, &kPortable};
#endif
  return {&kPortable};
}

Matcher::Matcher(const std::string& path, int max_disparity, int threads, const Tuning& tuning) : threads_(threads) {
  for (const Path* candidate : available_paths()) {
    if (path == candidate->name) path_ = candidate;
  }
  if (!path_) throw std::invalid_argument("this processor has no vector path " + path);
  if (max_disparity < kBand || max_disparity > 2 * kMaxLevels || threads < 1) {
    throw std::invalid_argument("max_disparity or threads is out of range");
  }
  job_.tuning = tuning;
  job_.max_disparity = max_disparity;
  job_.levels = (max_disparity + 1) / 2;
  job_.lanes = (job_.levels + 31) / 32 * 32;
}

template <class T>
Plane<T> Matcher::plane(int cols, int rows, u8 fill) {
  const ptrdiff_t stride = (ptrdiff_t(cols) + 2 * kMargin + 63) / 64 * 64;
  u8* memory = memory_.emplace_back((stride * rows + kMargin) * sizeof(T) + 64, fill).data();
  return {reinterpret_cast<T*>(memory + -uintptr_t(memory) % 64) + kMargin, stride, rows};
}

void Matcher::allocate(int width, int height, int channels) {
  Job& job = job_;
  job.width = 0;  // until all is allocated, no size is ready
  memory_.clear();
  scratch_.clear();
  const int cols = job.cols = (width + 1) / 2, rows = job.rows = (height + 1) / 2;
  for (View& view : job.view) {
    view.grey = plane<u8>(2 * cols, 2 * rows);
    view.half = plane<u8>(cols, rows);
    for (int i = 0; i < 2; ++i) view.fine[i] = plane<u8>(2 * cols + job.max_disparity, 2 * rows, i < 1 ? 0 : 128);
    for (auto& colour : view.colour) colour = plane<u8>(cols, rows);
    for (int i = 0; i < 6; ++i) view.code[i] = plane<u8>(cols + job.lanes, rows, i < 3 ? 0 : 128);
  }
  for (auto* words : {&across_, &down_, &job.coarse, &job.filled, &job.centre, &job.fine, &job.result, &job.evidence}) {
    *words = plane<i16>(cols, rows);
  }
  for (auto* bytes : {&job.margin, &job.kept, &job.sharpness, &job.trust}) *bytes = plane<u8>(cols, rows);
  speckles_.resize(job);
  // The strips depend on the height alone, so that any number of threads gives the same result.
  strips_ = 2 * ((rows + 127) / 128);
  for (int worker = 0; worker < std::min(threads_, strips_); ++worker) {
    scratch_.push_back(plane<i16>(int(scratch_size(job, (rows + strips_ - 1) / strips_)), 1).data);
  }
  job.width = width, job.height = height, job.channels = channels;
}

void Matcher::match(const Request& request) {
  std::lock_guard lock(turn_);
  Job& job = job_;
  if (job.width != request.width || job.height != request.left.rows || job.channels != request.channels) {
    allocate(request.width, request.left.rows, request.channels);
  }
  job.view[0].image = request.left, job.view[1].image = request.right;
  job.pixels = request.pixels, job.valid = request.valid, job.confidence = request.confidence;
  job.across = {request.across, job.cols, job.rows}, job.down = {request.down, job.cols, job.rows};
  if (request.from_edges) {
    job.across = {across_.data, across_.stride, job.rows}, job.down = {down_.data, down_.stride, job.rows};
  }

  const auto edge = [&](int strip) { return job.rows * strip / strips_; };
  const auto on_rows = [&](auto stage) -> Task {
    return [&, stage](int strip, int worker) {
      if (edge(strip) < edge(strip + 1)) stage(job, edge(strip), edge(strip + 1), scratch_[worker]);
    };
  };
  const auto describe = [&](const Job&, int begin, int end, i16* scratch) {
    path_->describe(job, begin, end, scratch);
    for (int y = begin; y < end && request.from_edges; ++y) {
      edge_weights(job, y, -1, 0, request.across, reinterpret_cast<u8*>(scratch), across_[y]);
      edge_weights(job, y, 0, -1, request.down, reinterpret_cast<u8*>(scratch), down_[y]);
    }
  };
  const auto search = [&](const Job&, int begin, int end, i16* scratch) {
    path_->search(job, begin, end, scratch);
    speckles_.join_strip(job, begin, end);
  };
  const auto seams = [&](int strip, int) {
    for (int seam = 1; seam < strips_ && strip == 0; ++seam) {
      if (edge(seam) > 0) speckles_.join_seam(job, edge(seam));
    }
  };
  const auto fill = [&](const Job&, int begin, int end, i16* scratch) {
    speckles_.drop(job, begin, end);
    path_->fill(job, begin, end, scratch);
  };
  run({on_rows(path_->shrink), on_rows(describe), on_rows(search), seams, on_rows(fill), on_rows(path_->settle),
       on_rows(path_->refine), on_rows(path_->smooth), on_rows(path_->judge)},
      strips_, int(scratch_.size()));
}

}  // namespace kerbsight::stereo
