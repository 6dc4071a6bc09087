// Runs the vector path and thread count of its two arguments. The job comes on stdin, and the four maps go to stdout.
#include <cstdio>
#include <cstdlib>

#include "matcher.h"

using namespace kerbsight::stereo;

template <class T>
std::vector<T> read(size_t count) {
  std::vector<T> values(count);
  if (fread(values.data(), sizeof(T), count, stdin) != count) throw "the input is too short";
  return values;
}

int main(int, char** words) {
  const auto head = read<int32_t>(6);
  const int height = head[0], width = head[1], channels = head[2], max_disparity = head[3], weights = head[4];
  const auto tuning = read<Tuning>(1);
  const auto network = read<i16>(head[5]);
  const auto across = read<i16>(weights ? weights : 256), down = read<i16>(across.size());
  const auto left = read<u8>(height * width * channels), right = read<u8>(left.size());
  std::vector<float> pixels(height * width);
  std::vector<u8> valid(pixels.size()), confidence(pixels.size()), noise(pixels.size());
  Matcher(words[1], max_disparity, atoi(words[2]), tuning[0], network)
      .match({{left.data(), width * channels, height}, {right.data(), width * channels, height}, width, channels,
              across.data(), down.data(), !weights, pixels.data(), (bool*)valid.data(), confidence.data(),
              noise.data()});
  fwrite(pixels.data(), sizeof(float), pixels.size(), stdout);
  fwrite(valid.data(), 1, valid.size(), stdout);
  fwrite(confidence.data(), 1, confidence.size(), stdout);
  fwrite(noise.data(), 1, noise.size(), stdout);
}
