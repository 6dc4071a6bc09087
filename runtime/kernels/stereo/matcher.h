// Owns the memory for one image size, and runs the stages on threads.
#pragma once

#include <deque>
#include <functional>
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
  // Q15, one for each cell. With `from_edges` they are instead two tables of 256 weights for the search, by
  // the edge's strength: the network's, or the left view's largest colour step between the two cells.
  const i16 *across, *down;
  bool from_edges;
  float* pixels;
  bool* valid;
  u8 *confidence, *noise;
};

class Matcher {
 public:
  // `network` holds the edge network's numbers, or nothing.
  Matcher(const std::string& path, int max_disparity, int threads, const Tuning& tuning, std::vector<i16> network);
  // Calls from several threads take turns. The caller runs `meanwhile` before it joins the other threads.
  void match(const Request& request, const std::function<void()>& meanwhile = {});

 private:
  void allocate(int width, int height, int channels);
  void lay_out_network();
  void weigh(const Request& request, int begin, int end, u8* steps);
  void read_network(const Request& request, int begin, int end, u8* strength);
  template <class T>
  Plane<T> plane(int cols, int rows, u8 fill = 0);

  const Path* path_ = nullptr;
  int threads_, strips_ = 0;
  Job job_{};
  std::vector<i16> numbers_, priors_;
  std::deque<std::pair<LayerStage, Layer>> layers_;
  Speckles speckles_;
  std::vector<std::vector<u8>> memory_;
  std::vector<i16*> scratch_;
  std::mutex turn_;
};

}  // namespace kerbsight::stereo
