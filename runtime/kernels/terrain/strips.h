// The left image in narrow upright strips: how much texture each row has, and the edges that run along the
// baseline. Stereo gives such an edge no range, yet it is all that shows of a painted bar.
#pragma once

#include "panorama.h"

namespace kerbsight::terrain {

struct Colour {
  float blue, green, red;
  float grey() const { return (blue + green + red) / 3; }
  float apart(Colour other) const {
    return std::max(std::max(std::fabs(blue - other.blue), std::fabs(green - other.green)), std::fabs(red - other.red));
  }
};

struct Edge {
  float y, slope = 0;  // in the image's pixels, at the middle of its strip
  Colour above, below;
  bool blank_above, blank_below;
  int strip, length = 1;  // the strips that its line runs through
  int left = -1, right = -1;  // the edges that continue it

  float contrast() const { return above.apart(below); }
  bool plain() const;
};

struct Strips {
  static constexpr int kSamples = 8;  // of each row of a strip

  Strips(const Camera& camera, const Pictures& pictures);

  int strip_of(float x) const { return std::clamp(int(x) / width, 0, count - 1); }
  float middle(int strip) const { return (strip + 0.5f) * width; }
  int at(int strip, float y) const { return strip * rows + std::clamp(int(y) / stride, 0, rows - 1); }
  float texture_at(Panorama::Pixel pixel) const { return texture[at(strip_of(pixel.x), pixel.y)]; }
  bool blank(float level) const;
  // Whether a patch lacks the texture that a neighbour has, allowing for shade.
  bool blanker(int one, int other) const;

  int stride, width, count, rows;  // the first two in pixels
  float noise = 0;                 // the texture of what is blank
  std::vector<float> texture;      // the mean step along the row, in grey levels
  std::vector<Colour> colours;
  std::vector<Edge> edges;  // strip by strip, from the top down
  std::vector<int> starts;  // each strip's first edge

 private:
  template <int Channels>
  void measure(const Camera& camera, const uint8_t* image);
  void find_edges(int strip, float* changes);
  void link();
};

}  // namespace kerbsight::terrain
