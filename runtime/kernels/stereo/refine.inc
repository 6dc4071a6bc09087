// The refinement: 16 disparities around the search's answer, with costs from the full-size images.
//
// While costs are smoothed, disparity d lives in lane d % 16 whatever a cell's band is, so that neighbours
// blend without a shuffle.

constexpr i16 kSameSurface = 64;  // two searched rows that differ by less have one slope between them

// The search's answer for one of its rows. A tall median takes the streaks out of filled cells.
KS_INLINE void settle(const Job& job, int y, i16* out) {
  y = min(y, job.search_rows - 1);
  const i16 *a = job.filled[y - 2], *b = job.filled[y - 1], *c = job.filled[y];
  const i16 *d = job.filled[y + 1], *e = job.filled[y + 2];
  const u8* kept = job.kept[y];
  const i16 top = i16(16 * (job.max_disparity - 1));
  KS_VECTORISE
  for (int x = 0, cols = job.cols; x < cols; ++x) {
    const i16 own = c[x], tall = middle(a[x], b[x], own, d[x], e[x]);
    out[x] = clamp<i16>(kept[x] ? own : tall, 0, top);
  }
}

// The centre of each cell's band. Across a jump, an odd row joins the searched row that is nearer in grey.
KS_INLINE void find_centres(const Job& job, int y, i16* centre, i16* spare) {
  settle(job, y / 2, centre);
  if (y % 2 == 0) return;
  settle(job, y / 2 + 1, spare);
  const i16 *over = job.view[0].exact[y - 1], *own = job.view[0].exact[y], *under = job.view[0].exact[y + 1];
  KS_VECTORISE
  for (int x = 0, cols = job.cols; x < cols; ++x) {
    const i16 upper = centre[x], lower = spare[x];
    const i16 nearer = apart(own[x], over[x]) <= apart(own[x], under[x]) ? upper : lower;
    centre[x] = apart(upper, lower) < kSameSurface ? i16(i16(upper + lower) >> 1) : nearer;
  }
}

// The census and the gradient of a row of cells. Each word has a pixel of the upper row and the one below.
struct PixelCodes {
  i16 *left[2], *right[2];  // the right view's are mirrored, and go on past the image's edge as a blank

  KS_INLINE PixelCodes(const Job& job, i16* memory) {
    const int width = 2 * job.cols, pitch = width + job.max_disparity;
    for (int p = 0; p < 2; ++p) {
      left[p] = memory + p * pitch, right[p] = memory + (2 + p) * pitch;
      for (int x = width; x < pitch; ++x) right[p][x] = p ? i16(0x8080) : i16(-1);
    }
  }

  KS_INLINE void read(const Job& job, int y, i16* spare) const {
    const int width = 2 * job.cols;
    u8 *upper = (u8*)spare, *lower = upper + width;
    for (int side = 0; side < 2; ++side) {
      const Plane<u8>& grey = job.view[side].grey;
#pragma GCC unroll 2
      for (int p = 0; p < 2; ++p) {
        for (int row = 0; row < 2; ++row) {
          if (p) {
            gradient<1>(grey, 2 * y + row, width, upper + row * width, spare + width);
          } else {
            fine_census(grey, 2 * y + row, width, upper + row * width);
          }
        }
        u8* out = (u8*)(side ? right[p] : left[p]);
        if (side) {
          KS_VECTORISE
          for (int x = 0; x < width; ++x) out[2 * x] = upper[width - 1 - x], out[2 * x + 1] = lower[width - 1 - x];
        } else {
          KS_VECTORISE
          for (int x = 0; x < width; ++x) out[2 * x] = upper[x], out[2 * x + 1] = lower[x];
        }
      }
    }
  }
};

// How much there is to match in each cell of the left view, and in the 15 cells along its row.
KS_INLINE void measure_texture(const Job& job, int y, const i16* gradients, i16* spare) {
  const int cols = job.cols;
  const i16 cap = i16(job.tuning.texture_cap);
  i16 *capped = spare + kMargin, *threes = capped + cols + 2 * kMargin, *sums = job.row_texture[y];
  KS_VECTORISE
  for (int x = 0; x < cols; ++x) {
    uint32_t four;
    __builtin_memcpy(&four, gradients + 2 * x, 4);
    const auto size = [&](int i) { return __builtin_abs(int(four >> 8 * i & 255) - 128); };
    capped[x] = i16((size(0) + size(1) + size(2) + size(3)) >> 2);
  }
  KS_VECTORISE
  for (int x = 0; x < cols; ++x) capped[x] = min(capped[x], cap);
  extend(capped, cols);
  KS_VECTORISE
  for (int x = -6; x < cols + 6; ++x) threes[x] = i16(capped[x - 1] + capped[x] + capped[x + 1]);
  KS_VECTORISE
  for (int x = 0; x < cols; ++x) sums[x] = i16(threes[x - 6] + threes[x - 3] + threes[x] + threes[x + 3] + threes[x + 6]);
}

// The weights between the cells of row y and those to their left (dx = -1) or above them (dy = -1).
// A neighbour with a far-off band says nothing.
KS_INLINE void tie(const Job& job, int y, int dx, int dy, const i16* band, const i16* neighbours, i16* out, u8* steps) {
  const Tuning& t = job.tuning;
  const int cols = job.cols;
  const Plane<const i16>& given = dx ? job.given_across : job.given_down;
  if (given.data) {
    __builtin_memcpy(out, given[y], cols * sizeof(i16));
  } else {
    colour_steps(job, y, dx, dy, steps);
    const i16 fall = i16(dx ? t.fine_across_fall : t.fine_down_fall), most = i16(kNever / fall);
    KS_VECTORISE
    for (int x = 0; x < cols; ++x) out[x] = i16(kNever - min(i16(steps[x]), most) * fall);
  }
  const Words factor = words(i16(dx ? t.fine_across : t.fine_down));
  const i16* searched = job.across[y / 2];
  for (int x = 0; x < cols; x += 16) {
    Words weight = load(out + x);
    if (!given.data) weight = scale(weight, weight);
    if (!given.data && dx) weight = lesser(weight, load(searched + x));
    const Words alike = above(words(kBand / 2), magnitude(sub(load(band + x), load(neighbours + x))));
    store(out + x, both(scale(weight, factor), alike));
  }
}

// Costs of one row, smoothed rightwards. `raw` gets them unsmoothed, by their rank in the band.
KS_INLINE void band_costs(const Job& job, const PixelCodes& codes, const i16* band, const i16* across, i16* raw, i16* row) {
  const Tuning& t = job.tuning;
  const Bytes bit_costs = nibble_costs(t.fine_census);
  const Bytes gradient_costs = difference_costs(t.fine_gradient, t.fine_gradient_cap);
  const ptrdiff_t cols = job.cols;
  const i16 *left[2] = {codes.left[0], codes.left[1]}, *right[2] = {codes.right[0], codes.right[1]};
  Words state = words(0);
  for (ptrdiff_t x = 0; x < cols; ++x) {
    const ptrdiff_t first = band[x];
    const auto column = [&](ptrdiff_t pixel) {
      const auto other = [&](int p) { return load((const u8*)(right[p] + 2 * cols - 1 - pixel + first)); };
      return sum(hamming(pairs(left[0][pixel]), other(0), bit_costs),
                 pick(gradient_costs, distance15(pairs(left[1][pixel]), other(1))));
    };
    const Words cost = pair_costs(sum(column(2 * x), column(2 * x + 1)));
    store(raw + kBand * x, cost);
    store(row + kBand * x, state = blend(rotated(cost, -first & 15), state, words(across[x])));
  }
}

// The leftward and downward passes over one row. Each step waits for the last, so this also finds each
// cell's support: by how much its raw cost prefers the search's answer to the disparities 3 pixels beside it.
KS_INLINE void return_leftwards(const Job& job, const i16* across, const i16* down, const i16* above, i16* row,
                                const i16* places, const i16* raw, i16* support) {
  const int cols = job.cols;
  Words state = words(0);
  for (ptrdiff_t x = cols - 1; x >= 0; --x) {
    state = blend(load(row + kBand * x), state, words(across[x + 1]));
    store(row + kBand * x, above ? blend(state, load(above + kBand * x), words(down[x])) : state);
    const i16* cost = raw + kBand * x;
    const size_t rank = size_t(places[x] + 8) >> 4;
    support[x] = i16(cost[(rank - 3) & 15] + cost[(rank + 3) & 15] - 2 * cost[rank & 15]);
  }
}

// The upward pass over one row, which picks each cell's disparity, at a price for leaving the search's answer.
KS_INLINE void choose_in_band(const Job& job, int y, const i16* band, const i16* places, const i16* down,
                              const i16* below, i16* row, i16* spare) {
  const ptrdiff_t cols = job.cols;
  i16 *ranked = spare, *rank = ranked + kBand * cols, *before = rank + cols, *best = before + cols;
  i16 *after = best + cols, *flank = after + cols;
  const i16* priors = job.priors;
  for (ptrdiff_t x = 0; x < cols; ++x) {
    const Words smoothed = blend(load(row + kBand * x), load(below + kBand * x), words(down[x]));
    const Words cost = rotated(smoothed, band[x] & 15);
    store(row + kBand * x, smoothed);
    store(ranked + kBand * x, cost);
    rank[x] = least(add(both(cost, words(~15)), load(priors + kBand * places[x]))) & 15;
  }
  for (ptrdiff_t x = 0; x < cols; ++x) {
    const i16* cost = ranked + kBand * x;
    const ptrdiff_t won = rank[x];
    before[x] = cost[won > 0 ? won - 1 : 1];
    best[x] = cost[won];
    after[x] = cost[won < 15 ? won + 1 : 14];
    flank[x] = min(cost[(won - 3) & 15], cost[(won + 3) & 15]);
  }
  const int floor = job.tuning.lead_floor;
  i16* fine = job.fine[y];
  u8* sharpness = job.sharpness[y];
  KS_VECTORISE
  for (int x = 0; x < int(cols); ++x) {
    fine[x] = i16(16 * (band[x] + rank[x]) + offset(before[x], best[x], after[x], 8));
    sharpness[x] = u8(lead(best[x], max(flank[x], best[x]), floor));
  }
  extend(fine, int(cols));
}

void refine(const Job& job, int search_begin, int search_end, i16* scratch) {
  const int begin = 2 * search_begin, end = min(2 * search_end, job.rows);
  const int top = max(begin - kOverlap, 0), bottom = min(end + kOverlap, job.rows);
  const ptrdiff_t cols = job.cols, line = (cols + 31) / 16 * 16, pitch = (kBand + 3) * line;
  const auto row = [&](int y) { return scratch + (y - top) * pitch; };
  const auto band = [&](int y) { return row(y) + kBand * line; };
  const auto places = [&](int y) { return band(y) + line; };  // of the centre in the band, in sixteenths
  const auto down = [&](int y) { return places(y) + line; };
  i16 *const across = row(bottom), *const spare = across + line;
  const PixelCodes codes(job, spare + (kBand + 8) * line);
  const i16 last_band = i16((job.max_disparity - kBand) & ~1);

  for (int y = top; y < bottom; ++y) {
    i16 *cost = row(y), *first = band(y), *place = places(y), *vertical = down(y);
    find_centres(job, y, place, spare);
    KS_VECTORISE
    for (int x = 0; x < int(cols); ++x) {
      first[x] = clamp<i16>(i16((i16(i16(place[x] + 8) >> 4) - 7) & ~1), 0, last_band);
      place[x] = i16(place[x] - 16 * first[x]);
    }
    tie(job, y, -1, 0, first, first - 1, across, (u8*)spare);
    tie(job, y, 0, -1, first, y > top ? band(y - 1) : first, vertical, (u8*)spare);
    across[0] = across[cols] = 0;
    codes.read(job, y, spare);
    if (y >= begin && y < end) measure_texture(job, y, codes.left[1], spare);
    band_costs(job, codes, first, across, spare, cost);
    i16* support = spare + kBand * line;
    return_leftwards(job, across, vertical, y > top ? row(y - 1) : nullptr, cost, place, spare, support);
    if (y < begin || y >= end) continue;
    i16* capped = job.support[y];
    const i16 cap = i16(job.tuning.support_cap);
    KS_VECTORISE
    for (int x = 0; x < int(cols); ++x) capped[x] = clamp<i16>(i16(support[x] >> 8), i16(-cap), cap);
  }
  for (int y = bottom - 1; y >= begin; --y) {
    i16* cost = row(y);
    const int next = min(y + 1, bottom - 1);  // the last row blends with itself, which changes nothing
    const i16 *vertical = down(next), *below = row(next);
    if (y < end) {
      choose_in_band(job, y, band(y), places(y), vertical, below, cost, spare);
      continue;
    }
    for (ptrdiff_t x = 0; x < cols; ++x) {
      store(cost + kBand * x, blend(load(cost + kBand * x), load(below + kBand * x), words(vertical[x])));
    }
  }
}
