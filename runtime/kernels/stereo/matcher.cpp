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

constexpr int kWidths[] = {4, 8, 8, 8, 8};  // channels at each scale of the edge network
constexpr size_t kNetworkSize = 512 + 4 * 28 + 8 * 37 + 7 * 8 * 73 + 4 * 18 + 16;

// The left view's largest colour step between each cell of row y and the one at (dx, dy) from it.
void colour_steps(const Job& job, int y, int dx, int dy, u8* __restrict steps) {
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
}

void look_up(const i16* table, const u8* indices, int cols, i16* out) {
  for (int x = 0; x < cols; ++x) out[x] = table[indices[x]];
  out[-1] = out[0], out[cols] = out[cols - 1];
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

Matcher::Matcher(const std::string& path, int max_disparity, int threads, const Tuning& tuning,
                 std::vector<i16> network)
    : threads_(threads), network_(std::move(network)) {
  for (const Path* candidate : available_paths()) {
    if (path == candidate->name) path_ = candidate;
  }
  if (!path_) throw std::invalid_argument("this processor has no vector path " + path);
  if (max_disparity < kBand || max_disparity > 2 * kMaxLevels || threads < 1) {
    throw std::invalid_argument("max_disparity or threads is out of range");
  }
  if (!network_.empty() && network_.size() != kNetworkSize) throw std::invalid_argument("not an edge network");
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
  for (auto* bytes : {&job.margin, &job.kept, &job.claimed, &job.sharpness, &job.trust}) *bytes = plane<u8>(cols, rows);
  speckles_.resize(job);
  if (!network_.empty()) lay_out_network();
  // The strips depend on the height alone, so that any number of threads gives the same result.
  strips_ = 2 * ((rows + 127) / 128);
  for (int worker = 0; worker < std::min(threads_, strips_); ++worker) {
    scratch_.push_back(plane<i16>(int(scratch_size(job, (rows + strips_ - 1) / strips_)), 1).data);
  }
  job.width = width, job.height = height, job.channels = channels;
}

// The layers take their weights in turn, after the two tables that give the inputs.
void Matcher::lay_out_network() {
  layers_.clear();
  const i16* weights = network_.data() + 512;
  const auto add = [&](LayerStage stage, const Layer& from, int outputs, int shrink, int taps) -> Layer& {
    Layer layer{{}, {}, from.outputs, outputs, (from.cols + shrink - 1) / shrink, weights, nullptr};
    std::copy_n(from.out, from.outputs, layer.in);
    std::generate_n(layer.out, outputs, [&] { return plane<i16>(layer.cols, (from.out[0].rows + shrink - 1) / shrink); });
    if (taps) weights += outputs * (1 + taps * layer.inputs);
    return layers_.emplace_back(stage, layer).second;
  };
  Layer input{{}, {}, 0, 3, job_.cols, nullptr, nullptr};
  std::generate_n(input.out, 3, [&] { return plane<i16>(job_.cols, job_.rows); });
  std::vector<Layer> scales;
  for (int width : kWidths) {
    const Layer* from = &input;
    if (!scales.empty()) from = &add(path_->convolve, add(path_->pool, scales.back(), scales.back().outputs, 2, 0), width, 1, 9);
    scales.push_back(add(path_->convolve, *from, width, 1, 9));
  }
  std::copy_n(input.out, 3, scales[0].out + scales[0].outputs);  // the finest maps also see the inputs
  scales[0].outputs += 3;
  const Plane<i16>* coarser = nullptr;
  for (auto scale = scales.rbegin(); scale != scales.rend(); ++scale) {
    Layer& maps = add(path_->gather, *scale, 2, 1, 1);
    maps.coarser = coarser;
    coarser = maps.out;
  }
}

// Fills the weight maps, or with a network its inputs.
void Matcher::weigh(const Request& request, int begin, int end, u8* steps) {
  const Plane<i16>* inputs = layers_.empty() ? nullptr : layers_.front().second.in;
  for (int y = begin; y < end; ++y) {
    colour_steps(job_, y, -1, 0, steps);
    look_up(inputs ? network_.data() : request.across, steps, job_.cols, inputs ? inputs[0][y] : across_[y]);
    colour_steps(job_, y, 0, -1, steps);
    look_up(inputs ? network_.data() : request.down, steps, job_.cols, inputs ? inputs[1][y] : down_[y]);
    if (inputs) look_up(network_.data() + 256, job_.view[0].half[y], job_.cols, inputs[2][y]);
  }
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
    if (request.from_edges) weigh(request, begin, end, reinterpret_cast<u8*>(scratch));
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
  const auto from_network = [&](const Job&, int begin, int end, i16* scratch) {
    u8* __restrict strength = reinterpret_cast<u8*>(scratch);
    for (int y = begin, cols = job.cols; y < end; ++y) {
      for (int map = 0; map < 2; ++map) {
        const i16* edges = layers_.back().second.out[map][y];
        for (int x = 0; x < cols; ++x) strength[x] = u8(std::clamp<i16>(i16((edges[x] >> 5) + 128), 0, 255));
        look_up(map ? request.down : request.across, strength, cols, map ? down_[y] : across_[y]);
      }
    }
  };

  std::vector<Task> phases{on_rows(path_->shrink), on_rows(describe)};
  if (request.from_edges && !layers_.empty()) {
    for (const auto& step : layers_) {
      phases.push_back([&](int strip, int worker) {
        const int rows = step.second.out[0].rows;
        step.first(step.second, rows * strip / strips_, rows * (strip + 1) / strips_, scratch_[worker]);
      });
    }
    phases.push_back(on_rows(from_network));
  }
  phases.insert(phases.end(), {on_rows(search), seams, on_rows(fill), on_rows(path_->settle), on_rows(path_->refine),
                               on_rows(path_->smooth), on_rows(path_->judge)});
  run(phases, strips_, int(scratch_.size()));
}

}  // namespace kerbsight::stereo
