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

constexpr size_t kScales = 5, kTables = 512;  // each network's layers follow two tables of 256

constexpr size_t numbers_of(int inputs, int finest, int maps) {
  constexpr int wide = kMaxChannels;
  return kTables + finest * (1 + 9 * inputs) + wide * (1 + 9 * finest) + (2 * kScales - 3) * wide * (1 + 9 * wide) +
         maps * ((kScales - 1) * (1 + wide) + 1 + finest + inputs);
}

constexpr size_t kEdgeNumbers = numbers_of(3, 4, 2), kPolishNumbers = numbers_of(kClues, kMaxChannels, 3);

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
                 std::vector<i16> networks)
    : threads_(threads), numbers_(std::move(networks)) {
  for (const Path* candidate : available_paths()) {
    if (path == candidate->name) path_ = candidate;
  }
  if (!path_) throw std::invalid_argument("this processor has no vector path " + path);
  if (max_disparity < kBand || max_disparity > 2 * kMaxLevels || threads < 1) {
    throw std::invalid_argument("max_disparity or threads is out of range");
  }
  if (const size_t count = numbers_.size(); count && count != kEdgeNumbers && count != kEdgeNumbers + kPolishNumbers) {
    throw std::invalid_argument("not the numbers of the networks");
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
    view.exact = plane<i16>(cols, rows);
    for (int i = 0; i < 2; ++i) view.fine[i] = plane<u8>(2 * cols + job.max_disparity, 2 * rows, i < 1 ? 0 : 128);
    for (auto& colour : view.colour) colour = plane<u8>(cols, rows);
    for (int i = 0; i < 6; ++i) view.code[i] = plane<u8>(cols + job.lanes, rows, i < 3 ? 0 : 128);
  }
  for (auto* words : {&across_, &down_, &job.coarse, &job.filled, &job.centre, &job.fine, &job.result, &job.evidence}) {
    *words = plane<i16>(cols, rows);
  }
  for (auto* bytes : {&job.margin, &job.kept, &job.claimed, &job.sharpness, &job.trust}) *bytes = plane<u8>(cols, rows);
  speckles_.resize(job);
  job.answer = job.result;
  if (!numbers_.empty()) job.advice_tables = lay_out(edges_, numbers_.data() + kTables, 3, 4, 2);
  if (numbers_.size() > kEdgeNumbers) {
    lay_out(polish_, job.advice_tables + kTables, kClues, kMaxChannels, 3);
    job.clues = polish_.front().second.in, job.advice = polish_.back().second.out;
    job.answer = job.filled;  // no stage reads it by then
    for (auto* floats : {job.sums, job.sums + 1, job.columns, job.columns + 1, &job.ties}) *floats = plane<float>(cols, rows);
  }
  // The strips depend on the height alone, so that any number of threads gives the same result.
  strips_ = 2 * ((rows + 127) / 128);
  for (int worker = 0; worker < std::min(threads_, strips_); ++worker) {
    scratch_.push_back(plane<i16>(int(scratch_size(job, (rows + strips_ - 1) / strips_)), 1).data);
  }
  job.width = width, job.height = height, job.channels = channels;
}

// The layers take their weights in turn. Returns where those end.
const i16* Matcher::lay_out(Network& network, const i16* weights, int inputs, int finest, int maps) {
  network.clear();
  const auto add = [&](LayerStage stage, const Layer& from, int outputs, int shrink, int taps) -> Layer& {
    Layer layer{{}, {}, from.outputs, outputs, (from.cols + shrink - 1) / shrink, weights, nullptr};
    std::copy_n(from.out, from.outputs, layer.in);
    std::generate_n(layer.out, outputs, [&] { return plane<i16>(layer.cols, (from.out[0].rows + shrink - 1) / shrink); });
    if (taps) weights += outputs * (1 + taps * layer.inputs);
    return network.emplace_back(stage, layer).second;
  };
  Layer input{{}, {}, 0, inputs, job_.cols, nullptr, nullptr};
  std::generate_n(input.out, inputs, [&] { return plane<i16>(job_.cols, job_.rows); });
  std::vector<Layer> scales{add(path_->convolve, input, finest, 1, 9)};
  while (scales.size() < kScales) {
    const Layer& pooled = add(path_->pool, scales.back(), scales.back().outputs, 2, 0);
    scales.push_back(add(path_->convolve, add(path_->convolve, pooled, kMaxChannels, 1, 9), kMaxChannels, 1, 9));
  }
  std::copy_n(input.out, inputs, scales[0].out + finest);  // the finest maps also see the inputs
  scales[0].outputs += inputs;
  const Plane<i16>* coarser = nullptr;
  for (auto scale = scales.rbegin(); scale != scales.rend(); ++scale) {
    Layer& gathered = add(path_->gather, *scale, maps, 1, 1);
    gathered.coarser = coarser;
    coarser = gathered.out;
  }
  return weights;
}

// Fills the weight maps, or with a network its inputs.
void Matcher::weigh(const Request& request, int begin, int end, u8* steps) {
  const Plane<i16>* inputs = edges_.empty() ? nullptr : edges_.front().second.in;
  for (int y = begin; y < end; ++y) {
    colour_steps(job_, y, -1, 0, steps);
    look_up(inputs ? numbers_.data() : request.across, steps, job_.cols, inputs ? inputs[0][y] : across_[y]);
    colour_steps(job_, y, 0, -1, steps);
    look_up(inputs ? numbers_.data() : request.down, steps, job_.cols, inputs ? inputs[1][y] : down_[y]);
    if (inputs) look_up(numbers_.data() + 256, job_.view[0].half[y], job_.cols, inputs[2][y]);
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
        const i16* edges = edges_.back().second.out[map][y];
        for (int x = 0; x < cols; ++x) strength[x] = u8(std::clamp<i16>(i16((edges[x] >> 5) + 128), 0, 255));
        look_up(map ? request.down : request.across, strength, cols, map ? down_[y] : across_[y]);
      }
    }
  };

  const auto find_clues = [&](const Job&, int begin, int end, i16* scratch) {
    u8* steps = reinterpret_cast<u8*>(scratch);
    for (int y = begin; y < end; ++y) {
      for (int down = 0; down < 2; ++down) {
        colour_steps(job, y, down - 1, -down, steps);
        std::copy_n(steps, job.cols, job.clues[down][y]);
      }
    }
    path_->describe_result(job, begin, end, scratch);
  };
  const auto vote_down = [&](int strip, int worker) {
    const int begin = job.cols * strip / strips_, end = job.cols * (strip + 1) / strips_;
    if (begin < end) path_->vote_down(job, begin, end, scratch_[worker]);
  };

  std::vector<Task> phases{on_rows(path_->shrink), on_rows(describe)};
  const auto add_layers = [&](const Network& network) {
    for (const auto& step : network) {
      phases.push_back([&](int strip, int worker) {
        const int rows = step.second.out[0].rows;
        step.first(step.second, rows * strip / strips_, rows * (strip + 1) / strips_, scratch_[worker]);
      });
    }
  };
  if (request.from_edges && !edges_.empty()) {
    add_layers(edges_);
    phases.push_back(on_rows(from_network));
  }
  phases.insert(phases.end(), {on_rows(search), seams, on_rows(fill), on_rows(path_->settle), on_rows(path_->refine),
                               on_rows(path_->smooth), on_rows(path_->rate)});
  if (!polish_.empty()) {
    phases.push_back(on_rows(find_clues));
    add_layers(polish_);
    phases.insert(phases.end(), {on_rows(path_->vote_across), vote_down});
  }
  phases.push_back(on_rows(path_->enlarge));
  run(phases, strips_, int(scratch_.size()));
}

void Matcher::copy_clues(i16* out, int rows, int cols) {
  std::lock_guard lock(turn_);
  if (!job_.width || polish_.empty() || rows != job_.rows || cols != job_.cols) {
    throw std::invalid_argument("the last match has no clues of this size");
  }
  for (int i = 0; i <= kClues; ++i) {
    for (int y = 0; y < rows; ++y) out = std::copy_n((i < kClues ? job_.clues[i] : job_.result)[y], cols, out);
  }
}

}  // namespace kerbsight::stereo
