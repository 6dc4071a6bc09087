// The polish: each cell becomes a mean of the others' votes. kerbsight_runtime/stereo/polish.py states it.
// Its sums are floats, so this must be compiled with -ffp-contract=off to give the reference's bits.

KS_INLINE i16 squeezed(i16 value) {
  return i16(48 * clamp<i16>(value, -4, 4) + 20 * clamp<i16>(value, -32, 32) + 6 * clamp<i16>(value, -255, 255));
}

// Turns the raw values of each clue into the network's input. The first two are the caller's colour steps.
void describe_result(const Job& job, int begin, int end, i16*) {
  const int cols = job.cols;
  const i16 pass = i16(job.tuning.min_confidence);
  for (int y = begin; y < end; ++y) {
    const i16 *own = job.result[y], *over = job.result[y - 1], *centre = job.centre[y];
    const u8 *left = job.view[0].half[y], *right = job.view[1].half[y];
    const u8 *kept = job.kept[y], *margin = job.margin[y], *sharpness = job.sharpness[y], *trust = job.trust[y];
    i16* clue[kClues];
    for (int i = 0; i < kClues; ++i) clue[i] = job.clues[i][y];
    for (int x = 0; x < cols; ++x) clue[9][x] = i16(left[x] - right[clamp(x - ((own[x] + 16) >> 5), 0, cols - 1)]);
    const auto put = [&](int i, i16 less, auto raw) {
      i16* out = clue[i];
      KS_VECTORISE
      for (int x = 0; x < cols; ++x) out[x] = i16(squeezed(i16(raw(x))) - less);
      extend(out, cols);
    };
    put(0, 400, [&](int x) { return clue[0][x]; });
    put(1, 400, [&](int x) { return clue[1][x]; });
    put(2, 1400, [&](int x) { return left[x]; });
    put(3, 0, [&](int x) { return own[x] - own[x - 1]; });
    put(4, 0, [&](int x) { return own[x] - over[x]; });
    put(5, 0, [&](int x) { return own[x] - centre[x]; });
    put(6, 800, [&](int x) { return kept[x] * margin[x]; });
    put(7, 800, [&](int x) { return sharpness[x]; });
    put(8, 0, [&](int x) { return trust[x] - pass; });
    put(9, 0, [&](int x) { return 2 * clue[9][x]; });
  }
}

KS_INLINE int strength(i16 advice) { return clamp((advice >> 4) + 128, 0, 255); }

void vote_across(const Job& job, int begin, int end, i16* scratch) {
  const int cols = job.cols;
  float votes_by[256], ties_by[256];
  for (int i = 0; i < 256; ++i) {
    const float root = job.advice_tables[i];
    votes_by[i] = root * root, ties_by[i] = float(job.advice_tables[256 + i]) / 32768;
  }
  float *votes = (float*)scratch, *weighted = votes + cols, *ties = weighted + cols;
  float *later_votes = ties + cols + 1, *later_weighted = later_votes + cols;
  for (int y = begin; y < end; ++y) {
    const i16 *result = job.result[y], *vote = job.advice[0][y], *across = job.advice[1][y], *down = job.advice[2][y];
    float *sum = job.sums[0][y], *total = job.sums[1][y], *ties_down = job.ties[y];
    for (int x = 0; x < cols; ++x) {
      votes[x] = votes_by[strength(vote[x])], weighted[x] = votes[x] * float(result[x]);
      ties[x] = ties_by[strength(across[x])], ties_down[x] = ties_by[strength(down[x])];
    }
    ties[cols] = 0;
    // Both directions share a loop, since each step waits for the one before it.
    float from_left[2] = {}, from_right[2] = {};
    for (int x = 0, z = cols - 1; x < cols; ++x, --z) {
      sum[x] = from_left[0] = weighted[x] + ties[x] * from_left[0];
      total[x] = from_left[1] = votes[x] + ties[x] * from_left[1];
      from_right[0] = weighted[z] + (later_weighted[z] = ties[z + 1] * from_right[0]);
      from_right[1] = votes[z] + (later_votes[z] = ties[z + 1] * from_right[1]);
    }
    KS_VECTORISE
    for (int x = 0; x < cols; ++x) sum[x] += later_weighted[x], total[x] += later_votes[x];
  }
}

void vote_down(const Job& job, int begin, int end, i16* scratch) {
  for (int y = 0; y < job.rows; ++y) {
    for (int i = 0; i < 2; ++i) {
      const float *own = job.sums[i][y], *over = job.columns[i][y - 1], *ties = job.ties[y];
      float* out = job.columns[i][y];
      if (y == 0) {
        for (int x = begin; x < end; ++x) out[x] = own[x];
        continue;
      }
      KS_VECTORISE
      for (int x = begin; x < end; ++x) out[x] = own[x] + ties[x] * over[x];
    }
  }
  float *later_weighted = (float*)scratch, *later_votes = later_weighted + job.cols;
  for (int x = begin; x < end; ++x) later_weighted[x] = later_votes[x] = 0;
  const int pass = job.tuning.min_confidence, reach = job.tuning.polish_reach;
  for (int y = job.rows - 1; y >= 0; --y) {
    const float *sum = job.columns[0][y], *total = job.columns[1][y], *ties = job.ties[y];
    const float *weighted = job.sums[0][y], *votes = job.sums[1][y];
    const i16* result = job.result[y];
    const u8* trust = job.trust[y];
    i16* answer = job.answer[y];
    KS_VECTORISE
    for (int x = begin; x < end; ++x) {
      const int mean = int((sum[x] + later_weighted[x]) / (total[x] + later_votes[x]) + 0.5f), own = result[x];
      answer[x] = i16((trust[x] >= pass) & (apart(mean, own) > reach) ? own : mean);
      later_weighted[x] = ties[x] * (weighted[x] + later_weighted[x]);
      later_votes[x] = ties[x] * (votes[x] + later_votes[x]);
    }
    if (begin == 0) answer[-1] = answer[0];
    if (end == job.cols) answer[end] = answer[end - 1];
  }
}
