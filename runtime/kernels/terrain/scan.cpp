#include "scan.h"

#include "thresholds.h"

namespace kerbsight::terrain {

float Column::level(float range) const {
  const auto beyond = std::partition_point(levels.begin(), levels.end(), [&](auto each) { return each[0] < range; });
  return beyond == levels.begin() ? 0 : beyond[-1][1];
}

Scan::Scan(const Camera& camera, const Vehicle& vehicle, const Pictures& pictures, Panorama made, Strips measured)
    : camera(camera), vehicle(vehicle), panorama(std::move(made)), strips(std::move(measured)),
      columns(panorama.columns), ground(panorama.cells.size()), sky(ground.size()),
      noise(kStepNoise * panorama.noise), from_depth(!pictures.right), noise_share(kStepNoise) {
  this->vehicle.step = std::max(vehicle.step, kLeastStep);
  discount_echoes();
  if (!vehicle.flying) follow_ground(*this);
  find_stixels(*this);
  check_air(*this, pictures);
}

// Just above a level edge, the matcher gives a blank thing the disparity of the texture below it.
void Scan::discount_echoes() {
  std::vector<uint8_t> echo(strips.texture.size());
  bool any = false;
  for (const Edge& edge : strips.edges) {
    if (!edge.plain() || !edge.blank_above) continue;
    const int foot = strips.at(edge.strip, edge.y), top = edge.strip * strips.rows;
    if (!strips.blanker(foot - 3, std::min(foot + 3, top + strips.rows - 1))) continue;
    const int last = std::max(foot - int(kEchoRows * panorama.spacing * camera.focal) / strips.stride, top);
    for (int i = foot; i >= last && (i > foot - 3 || strips.blank(strips.texture[i])); --i) echo[i] = any = true;
  }
  for (int column = 0; any && column < panorama.columns; ++column) {
    for (int row = 0; row < panorama.rows; ++row) {
      const int cell = panorama.at(column, row);
      if (panorama.cells[cell] < 0) continue;
      if (!echo[strips.at(strips.strip_of(panorama.pixels[cell].x), panorama.pixels[cell].y)]) continue;
      panorama.cells[cell] = Panorama::kUnmatched;
      for (int part = 0; part < Panorama::kFine; ++part) {
        panorama.samples[panorama.at(Panorama::kFine * column + part, row)] = Panorama::kUnmatched;
      }
    }
  }
}

int Scan::column_of(Vector offset) const {
  const float place = panorama.fine_column_of(offset.x, offset.y) * (1.f / Panorama::kFine);
  return place >= 0 && place < panorama.columns ? int(place) : -1;
}

Footing Scan::footing(int index, float range) const {
  if (index < 0 || columns[index].entry == kFar) return kNotInView;
  const Column& column = columns[index];
  if (range < (vehicle.flying ? column.entry : too_near()) || range > column.exit) return kNotInView;
  if (range > column.air) {
    const bool sound = !column.measured.empty() && column.measured[0].from <= column.entry && column.air > too_near();
    return sound ? kVeiled : kBlocked;
  }
  if (range < column.entry) return kNotInView;
  for (const Column::Stretch& stretch : column.measured) {
    if (range <= stretch.to) return range < stretch.from ? kGap : range < column.paint ? kPaint : kFree;
  }
  return range > column.end ? kBlocked : kGap;
}

// The height of the ground on top of a face that reaches at least this row, or NaN if it is no kerb.
float Scan::kerb_height(int column, int row, float range, float level) const {
  std::vector<float> heights;
  for (; row < panorama.rows && heights.size() < 2 * kWindowRows; ++row) {
    const float sample = panorama.cells[panorama.at(column, row)];
    if (height_at(range, row) - level > kMaxKerb + vehicle.step) break;
    if (sample < 0) continue;
    const float beyond = range_of(sample, row);
    if (beyond > range * (1 + 2 * kSameShare)) heights.push_back(height_at(beyond, row) - level);
  }
  const float height = heights.size() < kWindowRows ? NAN : quantile(heights, 0.5f);
  return height > vehicle.step && height < kMaxKerb ? height : NAN;
}

bool Scan::edge_near(Vector pixel, float rows) const {
  const int strip = strips.strip_of(pixel.x);
  for (int i = strips.starts[strip]; i < strips.starts[strip + 1]; ++i) {
    const Edge& edge = strips.edges[i];
    if (edge.plain() && std::fabs(edge.y - pixel.y) <= rows * panorama.spacing * camera.focal) return true;
  }
  return false;
}

Hazard Scan::hazard(Kind kind, float fine_column, float fine_width, float range, float bottom, float top) const {
  const Vector place = camera.position + panorama.direction(fine_column) * range;
  return {float(kind), place.x, place.y, fine_width / 2 * panorama.spacing * range, bottom + camera.lift, top + camera.lift};
}

void Scan::add(const Hazard& hazard) {
  const int column = column_of(Vector{hazard.x, hazard.y, 0} - camera.position);
  if (column >= 0) columns[column].hazards.push_back(int(hazards.size()));
  hazards.push_back(hazard);
}

}  // namespace kerbsight::terrain
