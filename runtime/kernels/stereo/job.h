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

constexpr int kMaxLevels = 512;  // disparities of the search, at most
constexpr int kBand = 16;        // disparities that the refinement tries
constexpr int kOverlap = 4;      // rows that a strip smooths beyond each of its ends
constexpr int kStripRows = 56;   // of either stage, at most
constexpr int kMaxChannels = 8;  // of a layer of the edge network
constexpr int kMargin = 32;      // elements left and right of each row of a plane
constexpr i16 kNever = 32767;    // a cost that cannot win
constexpr i16 kUnkept = -4096;   // a disparity that agrees with no other

// In the order of kerbsight_runtime.stereo.tuning.Tuning, which documents each.
struct Tuning {
  int32_t census, gradient, gradient_cap, slant, lead_floor, min_margin, rival_share, rival_slack;
  int32_t ambiguity_weight, max_ambiguity, noise_margin, patch_step_across, patch_step_down, patch_mass, fine_census;
  int32_t fine_gradient, fine_gradient_cap, fine_across, fine_across_fall, fine_down, fine_down_fall, prior;
  int32_t prior_cap, support_cap, search_support_cap, search_support, own_sharpness;
  int32_t side_support, side_share, dark_grey, texture_cap, stripe_share, sure_sharpness, agree_step;
  int32_t agree_slant, agree_weight, margin_cap, sharpness_cap, min_confidence, thin_step, thin_sharpness;
  int32_t noise_floor, noise_blur, noise_down, noise_across;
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
  Plane<u8> grey;     // pixels
  Plane<i16> exact;   // cells: the grey level in sixteenths
  Plane<u8> code[3];  // searched cells: two of census, and the gradient
};

// A cell is 2x2 pixels, and the search takes the even rows of cells. The right view's `code` rows are
// mirrored, so that rising disparities lie at rising addresses, and go on past the image's edge as a blank.
struct Job {
  Tuning tuning;
  int width, height, channels, max_disparity;
  int cols, rows, search_rows;  // of cells
  int levels, lanes;            // disparities of the search, and that rounded up to whole vectors
  View view[2];
  Plane<u8> half, colour[3];  // the left view's cells: grey, and each channel
  // Q15 weights between a cell and the one to its left, and above it: the search's, and any that were given.
  Plane<i16> across, down;
  Plane<const i16> given_across, given_down;
  const i16* priors;  // for each place of the search's answer in a band: the price and rank of each disparity
  // Of searched cells. Disparities are in sixteenths of a pixel.
  Plane<i16> coarse, filled, mass, search_support;
  Plane<u8> margin, kept;
  // Of all cells.
  Plane<i16> fine, result, evidence, support, row_texture;
  Plane<u8> sharpness;
  float* pixels;
  bool* valid;
  u8 *confidence, *noise;
};

// int16 elements of memory that each thread needs.
KS_INLINE size_t scratch_size(const Job& job) {
  const int rows = job.rows < kStripRows ? job.rows : kStripRows;
  return size_t(rows + 2 * kOverlap + 4) * (job.cols + 2 * kMargin) * job.lanes * 3 / 2 + 64 * size_t(job.lanes) + 16384;
}

// Each stage does the rows from `begin` up to `end`, counted in searched rows.
using Stage = void (*)(const Job& job, int begin, int end, i16* scratch);

// One step of the edge network. Its stages take rows of the output.
struct Layer {
  Plane<i16> in[kMaxChannels], out[kMaxChannels];
  int inputs, outputs, cols;
  const i16* weights;
  const Plane<i16>* coarser;  // as many maps as `out`, or null
};
using LayerStage = void (*)(const Layer& layer, int begin, int end, i16* scratch);

struct Path {
  const char* name;
  Stage shrink, describe, search, fill, refine, smooth, finish;
  // The left view's largest colour step between each cell of row y and the one at (dx, dy) from it.
  void (*colour_steps)(const Job& job, int y, int dx, int dy, u8* steps);
  LayerStage convolve, pool, gather;
};

extern const Path kPortable, kAvx2, kNeon;

}  // namespace kerbsight::stereo
