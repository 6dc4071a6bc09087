// Shares work among threads.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

namespace kerbsight {

// One step of the work, in parts that may run at the same time.
struct Phase {
  int parts;
  std::function<void(int part, int worker)> run;
};

// Runs every part of each phase, and starts a phase only when the one before it is done. The calling thread
// first runs `meanwhile`, which must not throw, and then joins in.
inline void run(const std::vector<Phase>& phases, int workers, const std::function<void()>& meanwhile = {}) {
  std::vector<int> ends;  // of each phase, counting all parts
  for (const Phase& phase : phases) ends.push_back((ends.empty() ? 0 : ends.back()) + phase.parts);
  std::atomic<int> next{0}, done{0};
  std::mutex mutex;
  std::condition_variable progress;
  const auto work = [&](int worker) {
    for (int task, at = 0; (task = next++) < ends.back();) {
      while (task >= ends[at]) ++at;
      const int first = ends[at] - phases[at].parts;
      const auto ready = [&] { return done >= first; };
      // Most waits are shorter than waking a thread takes.
      const auto patience = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
      while (!ready() && std::chrono::steady_clock::now() < patience) {
      }
      if (!ready()) {
        std::unique_lock lock(mutex);
        progress.wait(lock, ready);
      }
      phases[at].run(task - first, worker);
      if (++done == ends[at]) {
        std::lock_guard lock(mutex);
        progress.notify_all();
      }
    }
  };
  std::vector<std::thread> helpers;
  helpers.reserve(workers);
  try {
    for (int worker = 1; worker < workers; ++worker) helpers.emplace_back(work, worker);
  } catch (const std::system_error&) {
    // The threads that did start share the work, and the result is the same.
  }
  if (meanwhile) meanwhile();
  work(0);
  for (std::thread& helper : helpers) helper.join();
}

}  // namespace kerbsight
