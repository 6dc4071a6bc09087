// Shares work among threads.
#pragma once

#include <exception>

#include "helpers.h"

namespace kerbsight {

// One step of the work, in parts that may run at the same time.
struct Phase {
  int parts;
  std::function<void(int part, int worker)> run;
};

// Runs every part of each phase, and starts a phase only when the one before it is done. The calling thread
// first runs `meanwhile`, which must not throw, and then joins in. After a part throws, the rest are skipped.
inline void run(const std::vector<Phase>& phases, int workers, const std::function<void()>& meanwhile = {}) {
  std::vector<int> ends;  // of each phase, counting all parts
  for (const Phase& phase : phases) ends.push_back((ends.empty() ? 0 : ends.back()) + phase.parts);
  std::atomic<int> next{0}, done{0};
  std::atomic<bool> failed{false};
  std::exception_ptr failure;
  std::mutex mutex;
  std::condition_variable progress;
  Helpers::own().share(workers - 1, [&](int worker) {
    if (worker == 0 && meanwhile) meanwhile();
    for (int task, at = 0; (task = next++) < ends.back();) {
      while (task >= ends[at]) ++at;
      const int first = ends[at] - phases[at].parts;
      await(mutex, progress, [&] { return done >= first; });
      try {
        if (!failed) phases[at].run(task - first, worker);
      } catch (const std::exception&) {
        if (!failed.exchange(true)) failure = std::current_exception();
      }
      if (++done == ends[at]) {
        std::lock_guard lock(mutex);
        progress.notify_all();
      }
    }
  });
  if (failure) std::rethrow_exception(failure);
}

// Calls `each` with 0 to count - 1 on two threads, which take `batch` at a time.
template <class Each>
void for_each(int count, int batch, Each each) {
  const auto run_batch = [&](int part, int) {
    for (int i = part * batch; i < count && i < (part + 1) * batch; ++i) each(i);
  };
  run({{(count + batch - 1) / batch, run_batch}}, count > batch ? 2 : 1);
}

}  // namespace kerbsight
