// Threads that sleep between the calls of one thread, since waking one is much quicker than starting one.
#pragma once

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

namespace kerbsight {

// Most waits are shorter than waking a thread takes, so this spins first.
template <class Ready>
void await(std::mutex& mutex, std::condition_variable& changed, Ready ready) {
  const auto patience = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
  while (!ready()) {
    if (std::chrono::steady_clock::now() < patience) continue;
    std::unique_lock lock(mutex);
    changed.wait(lock, ready);
  }
}

class Helpers {
 public:
  // Those of the calling thread, with its priority. They end with it.
  static Helpers& own() {
    thread_local std::unique_ptr<Helpers, void (*)(Helpers*)> helpers(nullptr, [](Helpers* each) {
      if (each->process_ == getpid()) delete each;  // a fork has none of the threads to join
    });
    if (!helpers || helpers->process_ != getpid()) helpers.reset(new Helpers);
    return *helpers;
  }

  ~Helpers() {
    std::unique_lock lock(mutex_);
    closing_ = true;
    lock.unlock();
    called_.notify_all();
    for (std::thread& each : threads_) each.join();
  }

  // Calls work(0), and work(1) to work(count) on those helpers that wake before it returns. Within such a call,
  // or where no thread can be started, the caller works alone.
  void share(int count, const std::function<void(int worker)>& work) {
    if (work_ || count < 1) return work(0);
    try {
      while (int(threads_.size()) < count) threads_.emplace_back([this] { serve(); });
    } catch (const std::system_error&) {
    }
    std::unique_lock lock(mutex_);
    work_ = &work, vacant_ = count;
    lock.unlock();
    called_.notify_all();
    work(0);
    lock.lock();
    vacant_ = 0;
    lock.unlock();
    await(mutex_, idle_, [&] { return busy_ == 0; });
    work_ = nullptr;
  }

 private:
  void serve() {
    std::unique_lock lock(mutex_);
    while (called_.wait(lock, [&] { return closing_ || vacant_ > 0; }), !closing_) {
      const int worker = vacant_--;
      ++busy_;
      lock.unlock();
      (*work_)(worker);
      lock.lock();
      if (--busy_ == 0) idle_.notify_one();
    }
  }

  const pid_t process_ = getpid();
  std::vector<std::thread> threads_;
  std::mutex mutex_;
  std::condition_variable called_, idle_;
  const std::function<void(int)>* work_ = nullptr;
  int vacant_ = 0;
  std::atomic<int> busy_{0};
  bool closing_ = false;
};

}  // namespace kerbsight
