// One pair's inputs, working planes and outputs. kerbsight_runtime/stereo/reference.py states the algorithm.
//
// This header is also compiled with AVX2 enabled. It must stay free of out-of-line shared code, or the
// linker could hand an AVX2 copy of a function to a processor without it.
#pragma once

#include <cstddef>
#include <cstdint>

#define KS_INLINE inline __attribute__((always_inline))

namespace kerbsight::stereo {

using u8 = uint8_t;
using i16 = int16_t;

constexpr int kMaxLevels = 512;  // disparities of the first stage, at most
constexpr int kBand = 16;       // disparities that the second stage tries
constexpr int kOverlap = 4;     // rows of cells that a strip smooths beyond each of its ends
constexpr int kClues = 10;      // inputs of the polishing network
constexpr int kMaxChannels = 8;  // that a layer of either network gives
constexpr int kMaxInputs = kMaxChannels + kClues;
constexpr int kMargin = 32;     // elements left and right of each row of a plane
constexpr i16 kNever = 32767;   // a cost that cannot win
constexpr i16 kUnkept = -4096;  // a disparity that agrees with no other

// In the order of kerbsight_runtime.stereo.tuning.Tuning, which documents each.
struct Tuning {
  int32_t census, gradient, gradient_cap, chroma, chroma_cap, slant;
  int32_t margin_floor, min_margin, speckle_step, speckle_mass;
  int32_t fine_census, fine_gradient, fine_gradient_cap, fine_across, fine_down, prior, prior_cap;
  int32_t min_sharpness, sure_sharpness;
  int32_t agree_step, agree_slant, agree_weight, margin_cap, sharpness_cap, min_confidence;
  int32_t thin_step, thin_margin, polish_reach;
};

template <class T>
struct Plane {
  T* data;
  ptrdiff_t stride;
  int rows;
  // Rows beyond the plane repeat its first and last.
  KS_INLINE T* operator[](int y) const { return data + (y < 0 ? 0 : y < rows ? y : rows - 1) * stride; }
};

struct View {
  Plane<const u8> image;
  Plane<u8> grey, fine[2];             // pixels; fine is census, gradient
  Plane<u8> colour[3], half, code[6];  // cells; code is three of census, gradient, two of chroma
  Plane<i16> exact;                    // `half` before rounding, in sixteenths
};

// A cell is 2x2 pixels. The right view's `fine` and `code` rows are mirrored, so that rising disparities
// lie at rising addresses, and go on past the image's edge with the codes of a blank surface.
struct Job {
  Tuning tuning;
  int width, height, channels, max_disparity;
  int cols, rows;     // of cells
  int levels, lanes;  // disparities of the first stage, and that rounded up to whole vectors
  View view[2];
  Plane<const i16> across, down;  // Q15 weights between a cell and the one to its left, and above it
  Plane<i16> coarse, filled, centre, fine, result, evidence;  // sixteenths of a pixel
  Plane<u8> margin, kept, claimed, sharpness, trust;
  Plane<i16> answer;  // `result`, or what the polish makes of it
  const Plane<i16>*clues, *advice;  // the polishing network's inputs and its three outputs
  const i16* advice_tables;         // 256 roots of votes, then 256 Q15 ties
  Plane<float> sums[2], columns[2], ties;  // of votes times disparity, and of votes
  float* pixels;
  bool* valid;
  u8* confidence;
};

// int16 elements of memory that each thread needs for strips of this many rows.
KS_INLINE size_t scratch_size(const Job& job, int strip_rows) {
  return size_t(strip_rows + 2 * kOverlap + 2) * (job.cols + 2 * kMargin) * job.lanes + 8 * size_t(job.lanes);
}

// Each stage does the rows of cells from `begin` up to `end`.
using Stage = void (*)(const Job& job, int begin, int end, i16* scratch);

// One step of a network. Its stages take rows of the output.
struct Layer {
  Plane<i16> in[kMaxInputs], out[kMaxInputs];
  int inputs, outputs, cols;
  const i16* weights;
  const Plane<i16>* coarser;  // as many maps as `out`, or null
};
using LayerStage = void (*)(const Layer& layer, int begin, int end, i16* scratch);

struct Path {
  const char* name;
  Stage shrink, describe, search, fill, settle, refine, smooth, rate, describe_result, vote_across, enlarge;
  Stage vote_down;  // takes columns in place of rows
  LayerStage convolve, pool, gather;
};

extern const Path kPortable, kAvx2, kNeon;

}  // namespace kerbsight::stereo
