#include "panorama.h"

#include "thresholds.h"

namespace kerbsight::terrain {
namespace {

// For each row of one column: the pixel's index, or -1 outside the image, and the depth of a unit ray.
VECTORISED void project(const Camera& camera, Vector level, const float* __restrict sin, const float* __restrict cos,
                          int rows, int* __restrict places, float* __restrict depths) {
  const Camera c = camera;
  const float right = level.dot(c.right), down = level.dot(c.down), forward = level.dot(c.forward);
  for (int row = 0; row < rows; ++row) {
    const float depth = cos[row] * forward + sin[row] * c.forward.z, scale = c.focal / std::max(depth, 1e-2f);
    const float x = c.centre_x + 0.5f + (cos[row] * right + sin[row] * c.right.z) * scale;
    const float y = c.centre_y + 0.5f + (cos[row] * down + sin[row] * c.down.z) * scale;
    const bool inside = (x >= 0) & (x < c.width) & (y >= 0) & (y < c.height) & (depth > 1e-2f);
    places[row] = inside ? int(y) * c.width + int(x) : -1;
    depths[row] = depth;
  }
}

// Without a branch, so that many reads from the picture are under way at once.
VECTORISED void sample(const Pictures& pictures, float doffs, const int* __restrict places, const float* __restrict depths,
                       int rows, float* __restrict out) {
  constexpr int kRun = 64;
  const Pictures p = pictures;
  for (int first = 0; first < rows; first += kRun) {
    const int count = std::min(kRun, rows - first);
    float shifts[kRun];
    int valid[kRun], masked[kRun];
    for (int i = 0; i < count; ++i) {
      const int place = places[first + i] & ~(places[first + i] >> 31);
      shifts[i] = p.disparity[place], valid[i] = p.valid[place], masked[i] = p.mask ? p.mask[place] : 0;
    }
    for (int i = 0; i < count; ++i) {
      const float shift = shifts[i] + doffs, along = std::max(shift * depths[first + i], 1e-2f);
      const float seen = valid[i] & (shift < kFar) & (shift > -1) ? along : Panorama::kUnmatched;
      out[first + i] = (places[first + i] < 0) | masked[i] ? Panorama::kOutOfView : seen;
    }
  }
}

// Columns sweep leftwards over the picture, so this fetches what later ones will read.
void prefetch(const Pictures& pictures, const int* places, int rows) {
  constexpr int kAhead = 24;  // pixels
  for (int row = 0; row < rows; ++row) {
    const int place = std::max(places[row] - kAhead, 0);
    __builtin_prefetch(pictures.disparity + place), __builtin_prefetch(pictures.valid + place);
    if (pictures.noise) __builtin_prefetch(pictures.noise + place);
  }
}

}  // namespace

Panorama::Panorama(const Camera& camera, const Vehicle& vehicle, const Pictures& pictures) {
  lay_out(camera, vehicle);
  samples.resize(size_t(kFine) * columns * rows), cells.resize(columns * rows), pixels.resize(columns * rows);
  cell_noise.assign(columns * rows, kStatedNoisePx);
  std::vector<int> places(kFine * rows);
  std::vector<float> depths(kFine * rows);
  for (int column = 0; column < columns; ++column) {
    for (int part = 0; part < kFine; ++part) {
      int* place = &places[part * rows];
      float* depth = &depths[part * rows];
      project(camera, direction(kFine * column + part + 0.5f), sin.data(), cos.data(), rows, place, depth);
      sample(pictures, camera.doffs, place, depth, rows, &samples[at(kFine * column + part, 0)]);
    }
    prefetch(pictures, &places[rows], rows);
    merge(camera, pictures, column, &places[rows], &depths[rows]);
  }
  trim_left(camera);
  for (int column = 0; column < columns; ++column) {
    if (!pictures.right) trim_margin(camera, column);
    trim_fringe(column);
  }
  std::vector<float> stated{kStatedNoisePx};
  for (size_t cell = 0; cell < cells.size(); cell += 37) {
    if (cells[cell] >= 0) stated.push_back(cell_noise[cell]);
  }
  noise = quantile(stated, 0.5f);
}

// Depth that was registered to a colour image often ends short of its bottom.
void Panorama::trim_margin(const Camera& camera, int column) {
  for (int cell = at(column, 0), end = cell + rows; cell < end && cells[cell] < 0; ++cell) {
    if (pixels[cell].y > (1 - kDepthMargin) * camera.height) cells[cell] = kOutOfView;
  }
}

// A column that grazes the image's side goes in and out of view. What comes before its longest stretch is out.
void Panorama::trim_fringe(int column) {
  float* cell = &cells[at(column, 0)];
  int best = 0, longest = 0;
  for (int row = 0, first = 0; row < rows; ++row) {
    if (cell[row] == kOutOfView) first = row + 1;
    if (first < rows && plane[first] > 0 && row - first > longest) best = first, longest = row - first;
  }
  std::fill(cell, cell + best, kOutOfView);
}

// At the left edge, the right camera does not see the rest of the first surface that was measured.
void Panorama::trim_left(const Camera& camera) {
  const int way = facing.turned({0, 1, 0}).dot(camera.right) < 0 ? -1 : 1, edge = way < 0 ? columns - 1 : 0;
  for (int row = 0; row < rows; ++row) {
    int first = edge;
    while (first >= 0 && first < columns && cells[at(first, row)] < 0) first += way;
    if (first < 0 || first >= columns) continue;
    const int x = pixels[at(first, row)].x, y = pixels[at(first, row)].y;
    const float shift = cells[at(first, row)] * std::sqrt(camera.ray(x, y).dot(camera.ray(x, y))) - camera.doffs;
    for (int column = edge; column != first; column += way) {
      if (pixels[at(column, row)].x < shift + 2 * kMarginPx) cells[at(column, row)] = kOutOfView;
    }
  }
}

void Panorama::lay_out(const Camera& camera, const Vehicle& vehicle) {
  const Vector ahead = camera.forward.level() > 0.1f ? camera.forward : camera.down * camera.forward.z;
  facing = {{}, ahead.x / ahead.level(), ahead.y / ahead.level()};
  spacing = std::clamp(kCellPx / camera.focal, kFinestRad, kCoarsestRad);

  constexpr int kPoints = 16;  // along each side of the image
  const float floor = vehicle.flying ? -kHighestRad : kLowestRad;
  float low = kHighestRad, high = floor, first = 0, last = 0;
  for (int i = 0; i <= kPoints; ++i) {
    const float x = camera.width * float(i) / kPoints, y = camera.height * float(i) / kPoints;
    for (Vector ray : {camera.ray(x, 0), camera.ray(x, camera.height), camera.ray(0, y), camera.ray(camera.width, y)}) {
      const Vector seen = facing.turned_back(ray);
      const float elevation = std::atan2(seen.z, seen.level()), bearing = std::atan2(seen.y, seen.x);
      low = std::min(low, elevation), high = std::max(high, elevation);
      first = std::min(first, bearing), last = std::max(last, bearing);
    }
  }
  lowest = std::max(low, floor);
  rows = std::max(int((std::min(high, kHighestRad) - lowest) / spacing) + 1, 1);
  columns = int((last - first) / column_rad()) + 1;
  middle = -first / spacing;
  for (int row = 0; row < rows; ++row) {
    sin.push_back(std::sin(elevation(row))), cos.push_back(std::cos(elevation(row))), tan.push_back(sin[row] / cos[row]);
    plane.push_back(vehicle.flying ? 0 : -camera.product() * sin[row] / camera.position.z);
  }
}

// A cell without a match is out of view if the right camera could not have seen the ground there.
void Panorama::merge(const Camera& camera, const Pictures& pictures, int column, const int* places, const float* depths) {
  const float *a = &samples[at(kFine * column, 0)], *b = a + rows, *c = b + rows;
  float* out = &cells[at(column, 0)];
  for (int row = 0, count = rows; row < count; ++row) out[row] = median(a[row], b[row], c[row]);
  const float per_width = 1.f / camera.width;
  for (int row = 0; row < rows; ++row) {
    if (b[row] == kOutOfView) {
      out[row] = kOutOfView;
      continue;
    }
    int y = int((places[row] + 0.5f) * per_width);
    y += (places[row] >= (y + 1) * camera.width) - (places[row] < y * camera.width);
    const int x = places[row] - y * camera.width;
    pixels[at(column, row)] = {int16_t(x), int16_t(y)};
    if (b[row] >= 0 && pictures.noise) cell_noise[at(column, row)] = pictures.noise[places[row]] / 64.f;
    if (out[row] != kUnmatched) continue;
    const float shift = std::max(plane[row] / depths[row] - camera.doffs, 0.f);
    const bool outside = x - shift < kMarginPx || x >= camera.width - kMarginPx || shift >= camera.max_disparity - kCellPx;
    if (outside || (pictures.mask && pictures.mask[places[row] - int(shift)])) out[row] = kOutOfView;
  }
}

}  // namespace kerbsight::terrain
