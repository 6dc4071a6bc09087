// Follows the ground up each column of the panorama, as far as a step can be ruled out.
//
// A step is told from a change of slope by four windows, two on each side of it: the ground jumps between the
// inner two by more than its slope on either side explains. That is tested down the columns and along the rows,
// since a kerb beside the path crosses a column at a very flat angle.

#include "scan.h"
#include "thresholds.h"

namespace kerbsight::terrain {
namespace {

enum Label : uint8_t { kUnknown, kGround, kAbove, kBelow };

struct Step {
  float height = 0;  // from the near side; 0 for none
  float level = 0;   // of the near side
  bool sure = false;
};

VECTORISED void place_column(const Scan& scan, const float* __restrict cells, float* __restrict ranges, float* __restrict heights) {
  for (int row = 0, rows = scan.panorama.rows; row < rows; ++row) {
    ranges[row] = scan.range_of(cells[row], row), heights[row] = scan.height_at(ranges[row], row);
  }
}

class Ground {
 public:
  explicit Ground(Scan& scan)
      : scan_(scan), view_(scan.panorama), step_(scan.vehicle.step), height_(scan.camera.position.z),
        cells_(view_.cells), ranges_(cells_.size()), heights_(cells_.size()), labels_(cells_.size()),
        steps_(cells_.size()), tops_(view_.columns), entries_(view_.columns), cut_off_(view_.columns),
        line_(std::max(view_.columns, view_.rows)), sums_(line_.size() + 1) {
    bridge_columns();
    measure_noise();
    find_entries();
    for (int column = 0; column < view_.columns; ++column) label(column);
    for (int row = 0; row < view_.rows && view_.plane[row] > 0; ++row) bridge_stripes(row);
    for (int column = 0; column < view_.columns; ++column) bridge_paint(column), bridge_entry(column);
    for (int column = 0; column < view_.columns; ++column) find_steps(view_.at(column, 0), 1, tops_[column], true);
    const int top = *std::max_element(tops_.begin(), tops_.end());
    for (int row = 0; row < top; ++row) find_steps(row, view_.rows, view_.columns, false);
    for (int column = 0; column < view_.columns; ++column) {
      const int last = follow(column);
      if (last >= 0 && scan.columns[column].hazards.empty()) find_end(column, last);
    }
  }

 private:
  // By how much an error of one pixel moves the ground up or down.
  float height_per_px(float sample) const { return height_ / sample; }
  float noise(int cell) const { return scan_.noise_at(cells_[cell], scan_.noise_share * view_.cell_noise[cell]); }
  float level_range(float level, float row) const {
    return (height_ - level) / std::max(-std::tan(view_.elevation(row)), 1e-3f);
  }
  float level_range(float level, int row) const {
    return row < 0 ? level_range(level, float(row)) : (height_ - level) / std::max(-view_.tan[row], 1e-3f);
  }

  // A gap that is too narrow for a wheel, with one surface on both sides, is that surface.
  void bridge_columns() {
    for (int row = 0; row < view_.rows && view_.plane[row] > 0; ++row) {
      const float widest = std::max(2 * step_ / (level_range(0, row) * view_.column_rad()), 1.f);
      for (int column = 1, last = -1; column < view_.columns; ++column) {
        const float now = cells_[view_.at(column, row)];
        if (now < 0) continue;
        if (const int gap = column - last - 1; gap > 0 && gap <= widest && last >= 0) {
          const float before = cells_[view_.at(last, row)];
          if (std::fabs(now - before) * height_per_px(now) < step_) {
            for (int between = last + 1; between < column; ++between) cells_[view_.at(between, row)] = (now + before) / 2;
          }
        }
        last = column;
      }
    }
  }

  // From how the disparity of ground near the plane differs over the length of a step's test. Ground that is
  // uneven looks noisy where it is near, so the quieter of the near and the far half counts.
  void measure_noise() {
    constexpr int kLag = 2 * kBlurRows + kWindowRows;
    constexpr float kLowerThird = 0.43f;  // of a normal deviation. Steps and slopes are among the larger errors.
    std::vector<float> errors, stated, slips;
    for (int row = 0; row + kLag + kWindowRows < view_.rows && view_.plane[row + kLag + kWindowRows] > 0; row += 2) {
      for (int column = row % 3; column < view_.columns; column += 3) {
        const auto off = [&](int from) {
          float sum = 0;
          for (int at = from; at < from + kWindowRows; ++at) {
            const float sample = cells_[view_.at(column, at)], error = sample - view_.plane[at];
            sum += sample > 0 && std::fabs(error) * height_per_px(sample) < 2 * step_ ? error : NAN;
          }
          return sum / kWindowRows;
        };
        if (const float error = off(row + kLag) - off(row); !std::isnan(error)) {
          const float grazing = -view_.sin[row + kLag];
          if (grazing < kGrazingRad) slips.push_back(std::fabs(error) * grazing);
          errors.push_back(error), stated.push_back(view_.cell_noise[view_.at(column, row)]);
        }
      }
    }
    scan_.slip = slips.size() < kFewestSamples ? kLeastSlipPx : std::clamp(quantile(slips, 1.f / 3) / kLowerThird, kLeastSlipPx, scan_.from_depth ? kWorstSlipPx : kMostSlipPx);
    if (errors.size() < kMostSamples) return;
    std::vector<float> far(errors.begin() + errors.size() / 2, errors.end());
    errors.resize(errors.size() / 2);
    for (std::vector<float>* half : {&errors, &far}) {
      const float tilt = quantile(*half, 0.5f);  // of the plane against this ground
      for (float& error : *half) error = std::fabs(error - tilt);
    }
    const float usual = std::max(quantile(stated, 0.5f), 1e-2f);
    scan_.noise = std::max(std::min(quantile(errors, 1.f / 3), quantile(far, 1.f / 3)) / kLowerThird, kLeastNoise * usual);
    scan_.noise_share = scan_.noise / usual;
  }

  // The height of a column's first few cells, or NaN.
  float first_height(int column) {
    int row = 0;
    while (row < view_.rows && cells_[view_.at(column, row)] == Panorama::kOutOfView) ++row;
    values_.clear();
    for (int end = std::min(row + kEchoRows, view_.rows); row < end && view_.plane[row] > 0; ++row) {
      const float sample = cells_[view_.at(column, row)];
      if (sample > 0 && values_.size() < kWindowRows) values_.push_back(height_ * (1 - view_.plane[row] / sample));
    }
    return quantile(values_, 0.5f);
  }

  // The vehicle's own ground is that in the middle of the view, if it lies between the fitted plane and the
  // mount's. From there it is followed to each side, along the bottom of the view, as far as the first drop.
  void find_entries() {
    std::vector<float> heights(view_.columns), middle;
    for (int column = 0; column < view_.columns; ++column) heights[column] = first_height(column);
    const int centre = std::clamp(int(view_.middle) / Panorama::kFine, 0, view_.columns - 1);
    const int spread = int(kLongRad / 2 / view_.column_rad());
    const float mounted = -scan_.camera.lift;
    for (int column = std::max(centre - spread, 0); column <= std::min(centre + spread, view_.columns - 1); ++column) {
      const float z = heights[column];
      if (z > std::min(mounted, 0.f) - step_ && z < std::max(mounted, 0.f) + step_) middle.push_back(z);
    }
    const float own = int(middle.size()) > spread ? std::min(quantile(middle, 0.5f), height_ / 2) : 0;
    for (int side : {1, -1}) {
      float level = own;
      int lower = 0;
      for (int column = centre; column >= 0 && column < view_.columns; column += side) {
        const float off = heights[column] - level;
        if (lower <= 2 * kBlurColumns + kWindowColumns && !std::isnan(off)) lower = off < -kHiddenSteps * step_ ? lower + 1 : 0;
        if (std::fabs(off) < step_) level = std::min(level + off / (2 * kBlurColumns + kWindowColumns + 1), height_ / 2);
        entries_[column] = level, cut_off_[column] = lower > 2 * kBlurColumns + kWindowColumns;
      }
    }
  }

  // A cell is off the ground if it lies more than a step outside the slopes that lead on from nearer ground.
  void label(int column) {
    const int first = view_.at(column, 0);
    const float slope = scan_.vehicle.slope;
    place_column(scan_, &cells_[first], &ranges_[first], &heights_[first]);
    int row = 0;
    while (row < view_.rows && cells_[first + row] == Panorama::kOutOfView) ++row;
    if (row == view_.rows || view_.plane[row] <= 0) return;
    float level = entries_[column], range = scan_.columns[column].entry = level_range(level, row), leeway = kCamber * range;
    float lowest = level - slope * range, highest = level + slope * range;  // where the slopes up and down would be at range 0
    float farthest = range;
    for (int beyond = 0; row < view_.rows; ++row) {
      const int cell = first + row;
      if (cells_[cell] < 0) continue;
      const float z = heights_[cell], r = ranges_[cell], run = std::max(r - range, 0.f);
      const float usual = std::max(cells_[cell], view_.plane[row]);
      const float allowed = step_ + leeway + scan_.noise_at(usual) * height_per_px(usual);
      const float ceiling = std::min(lowest + slope * std::max(r, range), level + 1.5f * step_ + kGapSlope * run);
      labels_[cell] = z > ceiling + allowed ? kAbove : z < highest - slope * std::max(r, range) - allowed ? kBelow : kGround;
      if (labels_[cell] == kAbove) {
        if (view_.plane[row] < 0 && row > tops_[column] + kEchoRows) break;
        continue;
      }
      tops_[column] = row + 1;
      if (r > scan_.camera.reach && ++beyond > kBlurRows + 2 * kWindowRows) break;
      if (labels_[cell] == kBelow) continue;
      range += (r - range) / 2, level += (z - level) / 2, leeway /= 2;
      const float slack = slope * std::max(range - farthest, 0.f);  // none up a face
      farthest = std::max(farthest, range);
      lowest = std::min(lowest, level - slope * range), highest = std::max(highest, level + slope * range);
      // Noise must not add up to a slope that no ground could keep to.
      lowest = std::clamp(level - slope * range - step_, lowest, lowest + slack);
      highest = std::min(highest, level + slope * range + step_);
    }
  }

  Colour colour(int column, int row) const {
    const Panorama::Pixel pixel = view_.pixels[view_.at(std::clamp(column, 0, view_.columns - 1), std::clamp(row, 0, view_.rows - 1))];
    return scan_.strips.colours[scan_.strips.at(scan_.strips.strip_of(pixel.x), pixel.y)];
  }

  // A hole is darker than the ground around it, or of its hue.
  static bool is_paint(Colour patch, Colour one, Colour other) {
    const Colour around = one.grey() < other.grey() ? one : other;
    const float gain = (patch.grey() + 1) / (around.grey() + 1);
    const bool coloured = patch.apart({around.blue * gain, around.green * gain, around.red * gain}) > 2 * kPlainEdge;
    return gain > (coloured ? kDarkestPaint : kBrighter);
  }

  // A stripe of paint that runs away from the camera has level ground on both sides.
  void bridge_stripes(int row) {
    const int strip = int(scan_.strips.width / (scan_.camera.focal * view_.column_rad())) + 1;  // in columns
    for (int column = 0, last = -1; column < view_.columns; ++column) {
      const int right = view_.at(column, row), left = view_.at(last, row), from = last;
      if (cells_[right] == Panorama::kUnmatched || (cells_[right] > 0 && blank(right))) continue;
      last = labels_[right] == kGround ? column : -1;
      if (from < 0 || last < 0 || column - from < 2 || (column - from) * view_.column_rad() * ranges_[right] > kPaintM / 2) continue;
      const int middle = (from + column) / 2;
      if (std::fabs(heights_[right] - heights_[left]) > step_ || rim(column, row, 1) > kGround || rim(from, row, -1) > kGround) continue;
      const int aside = int(kPaintM / 2 / (view_.column_rad() * ranges_[right]));
      bool paint = false;
      for (int away = strip; away <= std::max(aside, strip); away += strip) {
        paint |= is_paint(colour(middle, row), colour(from - away, row), colour(column + away, row));
      }
      for (int at = from + 1; paint && at < column; ++at) {
        const int cell = view_.at(at, row);
        cells_[cell] = cells_[left] + (cells_[right] - cells_[left]) * (at - from) / (column - from);
        place_cell(cell, row), labels_[cell] = kGround;
        tops_[at] = std::max(tops_[at], row + 1);
      }
    }
  }

  // A bright, blank patch with level ground all round is paint. Had it height, its upper outline would show that.
  void bridge_paint(int column) {
    for (int row = 0, last = -1; row < tops_[column]; ++row) {
      const int far = view_.at(column, row), near = view_.at(column, last), from = last;
      if (labels_[far] == kUnknown || (labels_[far] != kGround && blank(far))) continue;
      last = labels_[far] == kGround ? row : -1;
      if (from < 0 || last < 0 || row - from <= kBlurRows + 1) continue;
      const float error = kDoubtSigmas * noise(far) * height_per_px(cells_[far]);
      if (ranges_[far] - ranges_[near] > kPaintM || std::fabs(heights_[far] - heights_[near]) > step_ + error) continue;
      const int middle = (from + row) / 2;
      const Colour beyond = colour(column, row + kEchoRows);
      const bool before = from >= kEchoRows && cells_[near - kEchoRows] != Panorama::kOutOfView;
      if (!is_paint(colour(column, middle), before ? colour(column, from - kEchoRows) : beyond, beyond)) continue;
      if (rim(column, middle, 1) > kGround || rim(column, middle, -1) > kGround) continue;
      for (int at = from + 1; at < row; ++at) {
        const int cell = view_.at(column, at);
        cells_[cell] = cells_[near] + (cells_[far] - cells_[near]) * (at - from) / (row - from);
        place_cell(cell, at), labels_[cell] = kGround;
      }
    }
  }

  // The same for paint whose near side has passed under the view.
  void bridge_entry(int column) {
    const int first = view_.at(column, 0);
    int from = 0;
    while (from < view_.rows && cells_[first + from] == Panorama::kOutOfView) ++from;
    int row = from;
    while (row < tops_[column] && (labels_[first + row] == kUnknown || blank(first + row))) ++row;
    if (row >= tops_[column] || row - from <= kBlurRows + 1 || labels_[first + row] != kGround) return;
    const float level = heights_[first + row];
    if (ranges_[first + row] - scan_.columns[column].entry > kPaintM || std::fabs(level - entries_[column]) > step_) return;
    const Colour beyond = colour(column, row + kEchoRows);
    const bool unmatched = std::count(&labels_[first + from], &labels_[first + row], kUnknown) > kBlurRows + 1;
    if (!unmatched || !is_paint(colour(column, (from + row) / 2), beyond, beyond)) return;
    for (int at = from; at < row; ++at) {
      cells_[first + at] = view_.plane[at] * height_ / (height_ - level);
      place_cell(first + at, at), labels_[first + at] = kGround;
    }
    scan_.columns[column].paint = ranges_[first + row];
  }

  bool blank(int cell) const { return scan_.strips.blank(scan_.strips.texture_at(view_.pixels[cell])); }

  // What lies at one end of a gap's row.
  Label rim(int column, int row, int side) const {
    const auto inside = [&](int at) { return at >= 0 && at < view_.columns; };
    while (inside(column) && view_.cells[view_.at(column, row)] == Panorama::kUnmatched) column += side;
    Label worst = kUnknown;
    for (int i = 0; i <= kBlurColumns && inside(column); ++i, column += side) worst = std::max(worst, labels_[view_.at(column, row)]);
    return worst;
  }

  void place_cell(int cell, int row) {
    ranges_[cell] = scan_.range_of(cells_[cell], row);
    heights_[cell] = scan_.height_at(ranges_[cell], row);
  }

  struct Window {
    float place, off, sample, noise;  // means. `off` is of the samples less the plane's
    float z(float height) const { return height * off / sample; }
  };

  // Along one column or row, whose cells begin at `first`.
  void find_steps(int first, int stride, int length, bool upwards) {
    int count = 0;
    Window sum{};
    for (int i = 0; i < length; ++i) {
      const int cell = first + i * stride;
      if (labels_[cell] != kGround && labels_[cell] != kBelow) continue;
      sum = {sum.place + i, sum.off + cells_[cell] - view_.plane[upwards ? i : first], sum.sample + cells_[cell], sum.noise + view_.cell_noise[cell]};
      line_[count] = i, sums_[++count] = sum;
    }
    const int blur = upwards ? kBlurRows : kBlurColumns, size = upwards ? kWindowRows : kWindowColumns;
    const auto window = [&](int from) {
      const int low = std::clamp(from, 0, count - 1), high = std::clamp(from + size, low + 1, count);
      const float share = 1.f / (high - low);
      return Window{(sums_[high].place - sums_[low].place) * share, (sums_[high].off - sums_[low].off) * share,
                    (sums_[high].sample - sums_[low].sample) * share, (sums_[high].noise - sums_[low].noise) * share};
    };
    const auto slope = [](Window a, Window b) { return b.place - a.place < 1 ? 0 : (b.off - a.off) / (b.place - a.place); };
    for (int i = size; i <= count - size; ++i) {  // the step lies just before this cell of the line
      // Nearly everywhere the ground is level, which shows without a division.
      if (i >= blur + size && i + blur + size <= count) {
        const Window *low = &sums_[i - blur - size], *high = &sums_[i + blur];
        const float jumps = high[size].off - high[0].off - (low[size].off - low[0].off);
        if (std::fabs(jumps) * height_ < 0.99f * kBlurredShare * step_ * (high[size].sample - high[0].sample)) continue;
      }
      const Window near = window(i - blur - size), far = window(i + blur);
      const float jump = far.off - near.off, per_px = height_ / far.sample;
      if (std::fabs(jump) * per_px < kBlurredShare * step_) continue;
      const float run = far.place - near.place;
      if (!upwards && run > 2 * (2 * blur + size)) continue;
      const float from = near.z(height_), rise = far.z(height_) - from;
      const float before = slope(window(i - blur - 2 * size), near) * run, after = slope(far, window(i + blur + size)) * run;
      float excess = std::fabs(jump - std::clamp(jump, std::min({before, after, 0.f}), std::max({before, after, 0.f})));
      // The matcher terraces ground that falls away, so a drop in it must stand out by that fall too.
      if (upwards && jump < 0 && before < 0) excess -= std::clamp(-slope(far, window(i + blur + 3 * size)) * run, 0.f, -jump / 2);
      const float apart = std::fabs(ranges_[first + line_[std::min(i + blur, count - 1)] * stride] -
                                    ranges_[first + line_[std::max(i - blur - 1, 0)] * stride]);
      const float across = upwards ? 0 : run * view_.column_rad() * ranges_[first + line_[i] * stride];
      if (upwards) excess = std::max(excess, (-rise - scan_.vehicle.slope * (apart + across) * run / (2 * blur + 1)) / per_px);
      const float usual = (near.sample + far.sample) / 2;
      const float sigma = scan_.noise_at(usual, scan_.noise_share * (near.noise + far.noise) / 2);
      if (excess < kDoubtSigmas * sigma || excess * per_px < kBlurredShare * step_) continue;
      if (std::fabs(rise) < std::min(step_ + kDoubtSigmas * sigma * per_px, kBlurredShare * 2 * step_)) continue;
      const bool sure = excess * per_px > step_ && excess > std::max(kSureSigmas * scan_.noise_at(kFar, scan_.noise_share * (near.noise + far.noise) / 2), kWorstSlipPx * std::max(scan_.slip / kMostSlipPx, 1.f) / scan_.grazing(usual));

      // The step is marked on its far side, which along a row is the one further from the vehicle's own level.
      const bool onwards = upwards || std::fabs(from + rise) > std::fabs(from);
      const Step step = onwards ? Step{rise, from, sure} : Step{-rise, from + rise, sure};
      for (int k = std::max(i - blur, 0); k < std::min(i + blur + size, count); ++k) {
        const int cell = first + line_[onwards ? k : std::clamp(2 * i - 1 - k, 0, count - 1)] * stride;
        if ((heights_[cell] - step.level) / step.height < 0.5f) continue;
        Step& mark = steps_[cell];
        if (std::fabs(step.height) > std::fabs(mark.height)) mark.height = step.height, mark.level = step.level;
        mark.sure |= sure;
      }
    }
  }

  // A step that is narrower than a wheel, or than the matcher's blur, is none.
  bool is_step(int column, int row) const {
    const int cell = view_.at(column, row);
    if (steps_[cell].height == 0) return false;
    const int wanted = std::clamp(int(2 * step_ / (ranges_[cell] * view_.column_rad())), 2 * kBlurColumns + 1, 8);
    int found = 1;
    for (int side : {-1, 1}) {
      for (int other = column + side; other >= 0 && other < view_.columns && found < wanted; other += side, ++found) {
        bool alike = false;
        const int spread = kBlurRows * std::abs(other - column);
        for (int near = std::max(row - spread, 0); near <= std::min(row + spread, view_.rows - 1); ++near) {
          const int at = view_.at(other, near);
          const float rise = (heights_[at] - steps_[cell].level) / steps_[cell].height;
          alike |= labels_[at] != kUnknown && rise > 0.5f;
        }
        if (!alike) break;
      }
    }
    return found >= wanted && (marked_width(column, row) + kBlurColumns) * ranges_[cell] * view_.column_rad() >= kWheelSteps * step_;
  }

  // The columns around this one that have a step the same way.
  int marked_width(int column, int row) const {
    const float height = steps_[view_.at(column, row)].height;
    int width = 1;
    for (int side : {-1, 1}) {
      for (int other = column + side, missed = 0; missed <= kBlurColumns; other += side) {
        if (other < 0 || other >= view_.columns || cells_[view_.at(other, row)] == Panorama::kOutOfView) return view_.columns;
        const int spread = kBlurRows * (std::abs(other - column) + 1);
        bool marked = false;
        for (int near = std::max(row - spread, 0); near <= std::min(row + spread, view_.rows - 1); ++near) {
          marked |= steps_[view_.at(other, near)].height * height > 0 || labels_[view_.at(other, near)] == (height > 0 ? kAbove : kBelow);
        }
        missed = marked ? 0 : missed + 1, width += marked;
        if (width > kEchoRows) return view_.columns;
      }
    }
    return width;
  }

  // Gives the row of the last ground, or -1 if there is none.
  int follow(int index) {
    Column& column = scan_.columns[index];
    if (column.entry == kFar || cut_off_[index]) return -1;
    const int first = view_.at(index, 0);
    int last = 0;  // the row of the last ground
    while (cells_[first + last] == Panorama::kOutOfView) ++last;
    float range = column.entry, level = entries_[index];
    column.levels.reserve(tops_[index]);
    const auto extend = [&](float to, bool joined) {
      if (!joined || column.measured.empty()) column.measured.push_back({joined ? column.entry : to, to});
      column.measured.back().to = range = std::max(range, to);
    };
    for (int row = last; row < view_.rows; ++row) {
      const int cell = first + row;
      if (cells_[cell] == Panorama::kOutOfView) {
        column.exit = row - last <= kBlurRows + 1 ? range : level_range(level, row);
        break;
      }
      const float hidden = range * (view_.tan[row] - view_.tan[last]);
      const bool joined = row - last <= kBlurRows + 1 || hidden <= kHiddenSteps * step_;
      if (labels_[cell] != kUnknown && is_step(index, row)) {
        end_at_step(index, last, row, joined);
        break;
      }
      if (labels_[cell] == kAbove && joined && !resumes(cell, row)) {
        if (!column.measured.empty()) extend(std::min(ranges_[cell], level_range(level, row)), true);
        column.end = range;
        break;
      }
      if (labels_[cell] != kGround) {
        if (joined || hidden <= kWallShare * height_) continue;
        shorten(column, last, level);
        column.end = column.measured.empty() ? column.entry : column.measured.back().to;
        break;
      }
      const float least_px = std::max(kDoubtSigmas * scan_.noise_at(cells_[cell]) / kBlurredShare, kLeastJumpPx);
      if (least_px * height_per_px(cells_[cell]) > 2 * step_) break;
      if (!joined) shorten(column, last, level);
      level += (heights_[cell] - level) / 2;
      extend(view_.plane[row] > 0 && level < height_ / 2 ? level_range(level, row) : ranges_[cell], joined);
      column.levels.push_back({range, level});
      scan_.ground[cell] = true, last = row;
      if (range > scan_.camera.reach) break;
    }
    return column.levels.empty() ? -1 : last;
  }

  // Whether the ground goes on right after a cell that is off it.
  bool resumes(int cell, int row) const {
    for (int ahead = 1; ahead <= kBlurRows && row + ahead < view_.rows; ++ahead) {
      if (labels_[cell + ahead] == kGround) return true;
    }
    return false;
  }

  // The matcher carries the ground a little way on into what it cannot measure.
  void shorten(Column& column, int last, float level) const {
    if (column.measured.empty()) return;
    Column::Stretch& stretch = column.measured.back();
    stretch.to = std::clamp(level_range(level, last - kBlurRows), std::min(stretch.from, stretch.to), stretch.to);
  }

  void end_at_step(int index, int last, int row, bool joined) {
    Column& column = scan_.columns[index];
    const int cell = view_.at(index, row);
    const Step step = steps_[cell];
    shorten(column, last, step.level);
    column.end = column.measured.empty() ? column.entry : column.measured.back().to;
    if (column.measured.empty()) return;
    // A drop's edge lies where the last ground does. The half-way height of a rise is on its face.
    const float edge = level_range(step.level, joined ? (last + row) / 2.f : last);
    const float range = step.height < 0 ? edge : std::min(ranges_[cell], edge);
    column.end = column.measured.back().to = std::min(column.end, range);
    if (!step.sure || range > scan_.camera.reach) return;
    Hazard hazard = scan_.hazard(kStep, Panorama::kFine * (index + 0.5f), Panorama::kFine, range, step.level, step.level);
    hazard.kerb = step.height < 0 ? drop_height(index, row, step) : scan_.kerb_height(index, row, range, step.level);
    if (std::isnan(hazard.kerb)) return;  // the foot of something taller, which is a stixel
    hazard.short_by = std::max(range - level_range(step.level, last - kBlurRows), 0.f);
    hazard.evidence = kConfirmed;
    scan_.add(hazard);
  }

  float drop_height(int index, int row, Step step) {
    values_.clear();
    for (int at = row + kBlurRows; at < view_.rows && values_.size() < 2 * kWindowRows; ++at) {
      const int cell = view_.at(index, at);
      if (cells_[cell] >= 0) values_.push_back(heights_[cell] - step.level);
    }
    return std::fmin(quantile(values_, 0.5f), step.height);
  }

  // Ground that fades is no obstacle. Ground that ends at an edge, or where its texture does, is one.
  void find_end(int index, int last) {
    const Column& column = scan_.columns[index];
    const Strips& strips = scan_.strips;
    if (column.levels.size() <= 2 * kBlurRows + kWindowRows) return;  // it could never be seen to be gone
    const int first = view_.at(index, 0);
    const float level = column.level(column.levels.back()[0] * (1 - 2 * kSameShare));
    // The free way may have ended earlier, where a step could no longer be ruled out.
    for (int row = last + 1; row < view_.rows && row <= last + kEchoRows; ++row) last = labels_[first + row] == kGround ? row : last;
    const float range = std::min(level_range(level, last), ranges_[first + last] * (1 + kSameShare));
    const int rows = std::max(int(kWallShare * height_ / (range * view_.spacing)), kWindowRows);
    if (range > scan_.camera.reach || last + rows + kBlurRows >= view_.rows) return;
    const auto place = [&](int row) {
      const Panorama::Pixel pixel = view_.pixels[first + std::max(row, 0)];
      return strips.at(strips.strip_of(pixel.x), pixel.y);
    };
    int unmatched = 0, blankest = place(last + kWindowRows);
    for (int row = last + 1; row <= last + rows + kBlurRows; ++row) {
      unmatched += cells_[first + row] == Panorama::kUnmatched;
      if (strips.texture[place(row)] < strips.texture[blankest]) blankest = place(row);
    }
    if (unmatched < kThroughShare * rows || !strips.blank(strips.texture[blankest])) return;
    // Far ground is streaked, and loses its texture by itself. But then the horizon shows above it.
    const bool far = -view_.sin[last] < kGrazingRad;
    const Colour beyond = strips.colours[blankest];
    const float contrast = std::min(beyond.apart(strips.colours[place(last - kWindowRows)]), beyond.apart(strips.colours[place(last - kEchoRows)]));
    const int over_horizon = std::min(int(view_.row_of(kHorizonRad)), view_.rows - 1);
    const bool hides_horizon = cells_[first + over_horizon] == Panorama::kUnmatched && beyond.apart(strips.colours[place(over_horizon)]) < kFaintEdge;
    const bool edged = contrast > std::max(2 * kPlainEdge, far ? kStreakShare * beyond.grey() : 0);
    if (!edged && !(strips.blanker(blankest, place(last - kEchoRows)) && (!far || hides_horizon))) return;
    Hazard hazard = scan_.hazard(kEnd, Panorama::kFine * (index + 0.5f), Panorama::kFine, range, level, level);
    hazard.short_by = std::max(range - level_range(level, last - kBlurRows), 0.f);
    hazard.evidence = kConfirmed;
    scan_.add(hazard);
  }

  Scan& scan_;
  const Panorama& view_;
  const float step_, height_;
  std::vector<float> cells_, ranges_, heights_, values_;
  std::vector<Label> labels_;
  std::vector<Step> steps_;
  std::vector<int> tops_;  // one past each column's last row that is not above the ground
  std::vector<float> entries_;    // the height that each column's first ground should have
  std::vector<uint8_t> cut_off_;  // that ground lies beyond a step which is out of view
  std::vector<int> line_;
  std::vector<Window> sums_;
};

}  // namespace

void follow_ground(Scan& scan) { Ground{scan}; }

}  // namespace kerbsight::terrain
