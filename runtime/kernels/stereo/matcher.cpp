#include "matcher.h"

#include <algorithm>
#include <stdexcept>

#include "../common/phases.h"

namespace kerbsight::stereo {
namespace {

// The edge network, as in kerbsight_runtime/stereo/edges.py. Its layers follow two tables of 256 numbers.
constexpr int kInputs = 3, kFinest = 4, kWide = kMaxChannels, kMaps = 2;
constexpr size_t kScales = 5, kTables = 512;
constexpr size_t kNumbers = kTables + kFinest * (1 + 9 * kInputs) + kWide * (1 + 9 * kFinest) +
                            (2 * kScales - 3) * kWide * (1 + 9 * kWide) +
                            kMaps * ((kScales - 1) * (1 + kWide) + 1 + kFinest + kInputs);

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
    : threads_(threads), numbers_(std::move(network)) {
  for (const Path* candidate : available_paths()) {
    if (path == candidate->name) path_ = candidate;
  }
  if (!path_) throw std::invalid_argument("this processor has no vector path " + path);
  if (max_disparity < kBand || max_disparity > 2 * kMaxLevels || threads < 1) {
    throw std::invalid_argument("max_disparity or threads is out of range");
  }
  if (!numbers_.empty() && numbers_.size() != kNumbers) throw std::invalid_argument("not the numbers of the network");
  job_.tuning = tuning;
  job_.max_disparity = max_disparity;
  job_.levels = (max_disparity + 1) / 2;
  job_.lanes = (job_.levels + 31) / 32 * 32;
  for (int place = 0; place <= 16 * kBand; ++place) {
    for (int rank = 0; rank < kBand; ++rank) {
      priors_.push_back(i16((std::min(std::abs(16 * rank - place), tuning.prior_cap) * tuning.prior & ~15) | rank));
    }
  }
  job_.priors = priors_.data();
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
  const int search_rows = job.search_rows = (rows + 1) / 2;
  for (View& view : job.view) {
    view.grey = plane<u8>(2 * cols, 2 * rows);
    view.exact = plane<i16>(cols, rows);
    for (int i = 0; i < 3; ++i) view.code[i] = plane<u8>(cols + job.lanes, search_rows, i < 2 ? 0 : 128);
  }
  for (auto* each : {&job.across, &job.down, &job.coarse, &job.filled, &job.mass, &job.search_support}) {
    *each = plane<i16>(cols, search_rows);
  }
  for (auto* each : {&job.margin, &job.kept}) *each = plane<u8>(cols, search_rows);
  for (auto* each : {&job.fine, &job.result, &job.evidence, &job.support, &job.row_texture}) *each = plane<i16>(cols, rows);
  for (auto* each : {&job.half, &job.sharpness}) *each = plane<u8>(cols, rows);
  for (int c = 0; c < 3 && channels == 3; ++c) job.colour[c] = plane<u8>(cols, rows);
  speckles_.resize(job);
  if (!numbers_.empty()) lay_out_network();
  // The search's strips depend on the height alone, so that any number of threads gives the same result.
  // The other stages have twice as many.
  strips_ = 2 * ((search_rows + 2 * kStripRows - 1) / (2 * kStripRows));
  for (int worker = 0; worker < std::min(threads_, 2 * strips_); ++worker) {
    scratch_.push_back(plane<i16>(int(scratch_size(job)), 1).data);
  }
  job.width = width, job.height = height, job.channels = channels;
}

// The layers take their weights in turn.
void Matcher::lay_out_network() {
  layers_.clear();
  const i16* weights = numbers_.data() + kTables;
  const auto add = [&](LayerStage stage, const Layer& from, int outputs, int shrink, int taps) -> Layer& {
    Layer layer{{}, {}, from.outputs, outputs, (from.cols + shrink - 1) / shrink, weights, nullptr};
    std::copy_n(from.out, from.outputs, layer.in);
    std::generate_n(layer.out, outputs, [&] { return plane<i16>(layer.cols, (from.out[0].rows + shrink - 1) / shrink); });
    if (taps) weights += outputs * (1 + taps * layer.inputs);
    return layers_.emplace_back(stage, layer).second;
  };
  Layer input{{}, {}, 0, kInputs, job_.cols, nullptr, nullptr};
  std::generate_n(input.out, kInputs, [&] { return plane<i16>(job_.cols, job_.search_rows); });
  std::vector<Layer> scales{add(path_->convolve, input, kFinest, 1, 9)};
  while (scales.size() < kScales) {
    const Layer& pooled = add(path_->pool, scales.back(), scales.back().outputs, 2, 0);
    scales.push_back(add(path_->convolve, add(path_->convolve, pooled, kWide, 1, 9), kWide, 1, 9));
  }
  std::copy_n(input.out, kInputs, scales[0].out + kFinest);  // the finest maps also see the inputs
  scales[0].outputs += kInputs;
  const Plane<i16>* coarser = nullptr;
  for (auto scale = scales.rbegin(); scale != scales.rend(); ++scale) {
    Layer& gathered = add(path_->gather, *scale, kMaps, 1, 1);
    gathered.coarser = coarser;
    coarser = gathered.out;
  }
}

// Fills the search's weights or, with a network, its inputs.
void Matcher::weigh(const Request& request, int begin, int end, u8* steps) {
  const Job& job = job_;
  const Plane<i16>* inputs = layers_.empty() ? nullptr : layers_.front().second.in;
  for (int y = begin; y < end; ++y) {
    if (!request.from_edges) {
      const i16 *upper = job.given_down[2 * y - 1], *lower = job.given_down[2 * y];
      std::copy_n(job.given_across[2 * y], job.cols, job.across[y]);
      for (int x = 0; x < job.cols; ++x) job.down[y][x] = i16((upper[x] * lower[x] + 16384) >> 15);
      continue;
    }
    path_->colour_steps(job, 2 * y, -1, 0, steps);
    look_up(inputs ? numbers_.data() : request.across, steps, job.cols, inputs ? inputs[0][y] : job.across[y]);
    path_->colour_steps(job, 2 * y, 0, -2, steps);
    look_up(inputs ? numbers_.data() : request.down, steps, job.cols, inputs ? inputs[1][y] : job.down[y]);
    if (inputs) look_up(numbers_.data() + 256, job.half[2 * y], job.cols, inputs[2][y]);
  }
}

// The search's weights, from the edge strengths that the network gave.
void Matcher::read_network(const Request& request, int begin, int end, u8* __restrict strength) {
  for (int y = begin, cols = job_.cols; y < end; ++y) {
    for (int map = 0; map < kMaps; ++map) {
      const i16* edges = layers_.back().second.out[map][y];
      for (int x = 0; x < cols; ++x) strength[x] = u8(std::clamp<i16>(i16((edges[x] >> 5) + 128), 0, 255));
      look_up(map ? request.down : request.across, strength, cols, map ? job_.down[y] : job_.across[y]);
    }
  }
}

void Matcher::match(const Request& request, const std::function<void()>& meanwhile) {
  std::lock_guard lock(turn_);
  Job& job = job_;
  if (job.width != request.width || job.height != request.left.rows || job.channels != request.channels) {
    allocate(request.width, request.left.rows, request.channels);
  }
  job.view[0].image = request.left, job.view[1].image = request.right;
  job.pixels = request.pixels, job.valid = request.valid;
  job.confidence = request.confidence, job.noise = request.noise;
  job.given_across = {request.from_edges ? nullptr : request.across, job.cols, job.rows};
  job.given_down = {request.from_edges ? nullptr : request.down, job.cols, job.rows};
  const bool learned = request.from_edges && !layers_.empty();

  std::vector<Phase> phases;
  const auto add = [&](int strips, int rows, auto stage) {
    phases.push_back({strips, [&, strips, rows, stage](int strip, int worker) {
                        const int begin = rows * strip / strips, end = rows * (strip + 1) / strips;
                        if (begin < end) stage(job, begin, end, scratch_[worker]);
                      }});
  };
  const int rows = job.search_rows, fine_strips = 2 * strips_;
  add(fine_strips, rows, path_->shrink);
  add(fine_strips, rows, [&](const Job&, int begin, int end, i16* scratch) {
    path_->describe(job, begin, end, scratch);
    weigh(request, begin, end, reinterpret_cast<u8*>(scratch));
  });
  for (size_t at = 0; learned && at < layers_.size(); ++at) {
    const auto& [stage, layer] = layers_[at];
    const bool last = at + 1 == layers_.size();
    add(int(scratch_.size()), layer.out[0].rows, [&, stage = stage, layer = &layer, last](const Job&, int begin, int end, i16* scratch) {
      stage(*layer, begin, end, scratch);
      if (last) read_network(request, begin, end, reinterpret_cast<u8*>(scratch));
    });
  }
  add(strips_, rows, [&](const Job&, int begin, int end, i16* scratch) {
    path_->search(job, begin, end, scratch);
    speckles_.join_strip(job, begin, end);
  });
  add(1, rows, [&](const Job&, int, int, i16*) {
    for (int seam = 1; seam < strips_; ++seam) {
      if (rows * seam / strips_ > 0) speckles_.join_seam(job, rows * seam / strips_);
    }
  });
  add(fine_strips, rows, [&](const Job&, int begin, int end, i16* scratch) {
    speckles_.drop(job, begin, end);
    path_->fill(job, begin, end, scratch);
  });
  for (Stage stage : {path_->refine, path_->smooth, path_->finish}) add(fine_strips, rows, stage);
  run(phases, int(scratch_.size()), meanwhile);
}

}  // namespace kerbsight::stereo
