// Finds what stands or hangs in the vehicle's way. A stixel is a run of samples at one range in one column, and
// stixels that touch at one range are one thing, whose size says how strong its evidence is.

#include "scan.h"
#include "thresholds.h"

namespace kerbsight::terrain {
namespace {

struct Stixel {
  int column, first, last;  // among the samples
  float nearness;           // the product of focal length and baseline over its range
  float bottom, top;        // of the part that is in the way
  float level;              // of the ground under it
  int thing;                // a stixel of the same thing; in the end, its first
  // The rest are of the whole thing, in its first stixel.
  float samples;
  bool standing;      // it reaches from the ground to well over a step
  bool only_horizon;  // it could be the horizon, read at a wrong disparity
};

bool same(float one, float other) { return std::fabs(one - other) <= std::max(kSamePx, kSameShare * one); }

class Stixels {
 public:
  explicit Stixels(Scan& scan) : scan_(scan), view_(scan.panorama) {
    for (int column = 0; column < Panorama::kFine * view_.columns; ++column) {
      starts_.push_back(int(all_.size()));
      cut(column);
      if (column > 0) join(column);
    }
    starts_.push_back(int(all_.size()));
    for (int column = 0; column < view_.columns; ++column) report(column);
  }

 private:
  void cut(int column) {
    const float* samples = &view_.samples[view_.at(column, 0)];
    const float* cells = &view_.cells[view_.at(column / Panorama::kFine, 0)];
    const uint8_t* ground = &scan_.ground[view_.at(column / Panorama::kFine, 0)];
    const float product = scan_.camera.product(), faintest = product / scan_.camera.reach;
    const float over = scan_.vehicle.top + kMaxKerb - scan_.camera.position.z;
    int first = 0, last = 0, count = 0;
    float sum = 0;
    for (int row = 0; row < view_.rows; ++row) {
      const float sample = samples[row];
      if (sample < faintest * view_.cos[row] || (ground[row] && sample - cells[row] < kSamePx)) continue;
      if (product * view_.sin[row] > (over + scan_.vehicle.slope * scan_.camera.reach) * sample) continue;
      const float nearness = sample / view_.cos[row];
      if (count && (row - last > kBlurRows + 1 || !same(nearness, sum / count))) {
        keep(column, first, last, sum / count, count), count = 0;
      }
      if (!count) first = row, sum = 0;
      sum += nearness, ++count, last = row;
    }
    if (count) keep(column, first, last, sum / count, count);
  }

  void keep(int column, int first, int last, float nearness, int count) {
    const Vehicle& vehicle = scan_.vehicle;
    const float range = scan_.camera.product() / nearness, half_row = range * view_.spacing / 2;
    const float bottom = scan_.height_at(range, first) - half_row, top = scan_.height_at(range, last) + half_row;
    float level = 0, floor = vehicle.bottom, error = 0;
    if (!vehicle.flying) {
      const Column& under = scan_.columns[column / Panorama::kFine];
      const float known = under.levels.empty() ? 0 : under.levels.back()[0], unseen = std::max(range - known, 0.f);
      // The matcher rounds the foot of a thing off, so the level is that of the ground a little before it.
      level = under.level(range - vehicle.step / vehicle.slope - 2 * kSameShare * range);
      error = kDoubtSigmas * scan_.noise_at(nearness) * scan_.camera.position.z / nearness;
      floor = level + vehicle.step + error + (under.levels.empty() ? kCamber : kGapSlope) * unseen;
      floor = std::max(floor, under.level(range));
    }
    const float low = std::max(bottom, floor), high = std::min(top, level + vehicle.top);
    if (high - low < half_row) return;
    const bool standing = !vehicle.flying && bottom < floor + vehicle.step + 2 * kBlurRows * half_row && top > floor + vehicle.step / 2;
    const bool horizon = nearness < kHorizonPx && could_be_horizon(column, first, last, nearness, standing);
    const int index = int(all_.size());
    all_.push_back({column, first, last, nearness, low, high, level, index, count * (high - low) / (top - bottom), standing, horizon});
  }

  bool could_be_horizon(int column, int first, int last, float nearness, bool standing) const {
    if (standing) return streak(first, last, nearness) && faint(column, first, last);
    return streak(first, last, nearness) || (view_.elevation(first) > -2 * kHorizonRad && featureless(column, first, last));
  }

  // Whether these rows could be far ground, whose level streaks match at any disparity.
  bool streak(int first, int last, float nearness) const {
    const float error = std::min(kWorstSlipPx / std::fabs(view_.sin[first]), 2 * kHorizonPx / 3);
    return !scan_.vehicle.flying && view_.elevation(last) < kHorizonRad && nearness - view_.plane[first] < error;
  }

  bool faint(int column, int first, int last) const {
    for (int row = first; row <= last; ++row) {
      if (scan_.strips.texture_at(view_.pixels[view_.at(column / Panorama::kFine, row)]) >= kTextured) return false;
    }
    return true;
  }

  // Whether these rows show nothing but level edges and blank between them.
  bool featureless(int column, int first, int last) const {
    for (int row = first; row <= last; ++row) {
      const Panorama::Pixel pixel = view_.pixels[view_.at(column / Panorama::kFine, row)];
      if (!scan_.strips.blank(scan_.strips.texture_at(pixel)) && !scan_.edge_near({float(pixel.x), float(pixel.y), 0}, kBlurRows)) return false;
    }
    return true;
  }

  int root(int index) {
    while (all_[index].thing != index) index = all_[index].thing = all_[all_[index].thing].thing;
    return index;
  }

  void join(int column) {
    for (int i = starts_[column]; i < int(all_.size()); ++i) {
      for (int j = starts_[column - 1]; j < i; ++j) {
        const Stixel &one = all_[i], &other = all_[j];
        if (other.first > one.last + kBlurRows || one.first > other.last + kBlurRows) continue;
        if (std::fabs(one.nearness - other.nearness) > 2 * std::max(kSamePx, kSameShare * one.nearness)) continue;
        const int a = root(i), b = root(j);
        if (a == b) continue;
        Stixel &kept = all_[std::min(a, b)], &merged = all_[std::max(a, b)];
        merged.thing = kept.thing;
        kept.samples += merged.samples, kept.standing |= merged.standing, kept.only_horizon &= merged.only_horizon;
      }
    }
  }

  float evidence(int index) {
    const Stixel& thing = all_[root(index)];
    const float spacing = view_.spacing * scan_.camera.product() / thing.nearness;
    const float least = std::clamp(kLeastArea / (spacing * spacing), kFewestSamples, kMostSamples);
    if (thing.samples < least || thing.only_horizon) return 0;
    return thing.standing || thing.samples >= std::max(kFloatingSamples, 2 * least) ? kConfirmed : 1;
  }

  // The stixels of one range in a column's three rows of samples become one hazard.
  void report(int column) {
    order_.clear();
    for (int i = starts_[Panorama::kFine * column]; i < starts_[Panorama::kFine * (column + 1)]; ++i) {
      if (evidence(i) > 0) order_.push_back(i);
    }
    std::sort(order_.begin(), order_.end(), [&](int a, int b) { return all_[a].nearness > all_[b].nearness; });
    for (size_t from = 0, to; from < order_.size(); from = to) {
      Stixel whole = all_[order_[from]];
      int last_column = whole.column;
      float weight = 0, sum = 0, strength = 0;
      for (to = from; to < order_.size(); ++to) {
        const Stixel& part = all_[order_[to]];
        if (whole.nearness - part.nearness > 2 * std::max(kSamePx, kSameShare * whole.nearness)) break;
        const float rows = part.last - part.first + 1;
        weight += rows, sum += rows * part.nearness, strength = std::max(strength, evidence(order_[to]));
        whole.column = std::min(whole.column, part.column), last_column = std::max(last_column, part.column);
        whole.bottom = std::min(whole.bottom, part.bottom), whole.top = std::max(whole.top, part.top);
        whole.last = std::max(whole.last, part.last);
      }
      const float width = last_column - whole.column + 1, range = scan_.camera.product() * weight / sum;
      Hazard hazard = scan_.hazard(kBody, whole.column + width / 2, width, range, whole.bottom, whole.top);
      hazard.evidence = strength;
      hazard.short_by = range - scan_.camera.product() / whole.nearness;
      if (from == 0 && !scan_.vehicle.flying) hazard.kerb = scan_.kerb_height(column, whole.last + 1, range, whole.level);
      scan_.add(hazard);
    }
  }

  Scan& scan_;
  const Panorama& view_;
  std::vector<Stixel> all_;
  std::vector<int> starts_, order_;
};

}  // namespace

void find_stixels(Scan& scan) { Stixels{scan}; }

}  // namespace kerbsight::terrain
