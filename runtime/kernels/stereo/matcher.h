// Owns the memory for one image size, and runs the stages on threads.
#pragma once

#include <deque>
#include <mutex>
#include <string>
#include <vector>

#include "job.h"
#include "speckles.h"

namespace kerbsight::stereo {

// The paths that this processor can run, fastest first.
std::vector<const Path*> available_paths();

struct Request {
  Plane<const u8> left, right;
  int width, channels;
  // Q15, one for each cell. With `from_edges` they are instead two tables of 256 weights, by the
  // edge's strength: the network's, or the left view's largest colour step between the two cells.
  const i16 *across, *down;
  bool from_edges;
  float* pixels;
  bool* valid;
  u8* confidence;
};

class Matcher {
 public:
  // `networks` holds nothing, the edge network's numbers, or those and then the polishing network's.
  Matcher(const std::string& path, int max_disparity, int threads, const Tuning& tuning, std::vector<i16> networks);
  // Calls from several threads take turns.
  void match(const Request& request);
  // What the polish was given in the last match: each clue and then the result, as planes of cells.
  void copy_clues(i16* out, int rows, int cols);

 private:
  using Network = std::deque<std::pair<LayerStage, Layer>>;

  void allocate(int width, int height, int channels);
  const i16* lay_out(Network& network, const i16* weights, int inputs, int finest, int maps);
  void weigh(const Request& request, int begin, int end, u8* steps);
  template <class T>
  Plane<T> plane(int cols, int rows, u8 fill = 0);

  const Path* path_ = nullptr;
  int threads_, strips_ = 0;
  Job job_{};
  Plane<i16> across_{}, down_{};
  std::vector<i16> numbers_;
  Network edges_, polish_;
  Speckles speckles_;
  std::vector<std::vector<u8>> memory_;
  std::vector<i16*> scratch_;
  std::mutex turn_;
};

}  // namespace kerbsight::stereo
