#include "devices/cpu/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <fstream>
#include <mutex>
#include <system_error>
#include <thread>

#include "mpsnn/graph.h"

namespace mpsnn::cpu {
namespace {

/// Long enough to span the gap between two calls from Python, and short enough that idle threads soon sleep.
constexpr auto spin_time = std::chrono::microseconds(300);

/// Spins until `is_done()`, or returns false after spin_time. It keeps offering its core to any thread that needs one.
template <class Condition>
bool spin_until(const Condition& is_done) {
  std::chrono::steady_clock::time_point deadline;
  for (int round = 0;; ++round) {
    for (int spin = 0; spin < 128; ++spin) {
      if (is_done()) return true;
#ifdef __x86_64__
      __builtin_ia32_pause();
#else
      asm volatile("yield");
#endif
    }
    const auto now = std::chrono::steady_clock::now();
    if (round == 0) deadline = now + spin_time;
    if (now > deadline) return false;
    std::this_thread::yield();
  }
}

class Pool {
 public:
  /// Returns false if another caller has the pool.
  bool try_run(int threads, int64_t count, TaskFunction function) {
    if (is_busy_.exchange(true, std::memory_order_acquire)) return false;
    grow(threads - 1);
    function_ = &function;
    threads_ = threads;
    for (int thread = 0; thread < threads; ++thread) {
      shares_[thread].next.store(count * thread / threads, std::memory_order_relaxed);
      shares_[thread].end = count * (thread + 1) / threads;
    }
    open_job_ = ++jobs_ * job_unit + threads;
    if (sleepers_ > 0) wake(work_arrived_);

    work(0);
    // The caller waits only for workers that took part, so one that has no core holds nothing up.
    open_job_ = 0;
    const auto is_done = [&] { return working_ == 0; };
    if (!spin_until(is_done)) sleep_until(work_ended_, caller_sleeps_, is_done);
    is_busy_.store(false, std::memory_order_release);
    return true;
  }

 private:
  /// A job's number holds its thread count below this, so that surplus workers can tell at a glance.
  static constexpr uint64_t job_unit = 2 * GraphOptions::max_threads;

  struct alignas(128) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  void grow(int workers) {
    try {
      for (; workers_ < workers; ++workers_) std::thread(&Pool::serve, this, workers_ + 1).detach();
    } catch (const std::system_error&) {
      // The threads that exist take over the shares of those that the system refused.
    }
  }

  void work(int thread) {
    for (int turn = 0; turn < threads_; ++turn) {
      Share& share = shares_[(thread + turn) % threads_];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const int64_t task = share.next.fetch_add(1, std::memory_order_relaxed);
        if (task < share.end) (*function_)(task, thread);
      }
    }
  }

  [[noreturn]] void serve(int thread) {
    for (uint64_t done = 0, job = 0;; done = job) {
      const auto has_work = [&] {
        job = open_job_;
        return job != done && static_cast<int>(job % job_unit) > thread;
      };
      if (!spin_until(has_work)) sleep_until(work_arrived_, sleepers_, has_work);
      ++working_;
      if (open_job_ == job) work(thread);
      if (--working_ == 0 && caller_sleeps_ > 0) wake(work_ended_);
    }
  }

  template <class Condition>
  void sleep_until(std::condition_variable& signal, std::atomic<int>& sleepers, const Condition& is_done) {
    std::unique_lock lock(mutex_);
    ++sleepers;
    signal.wait(lock, is_done);
    --sleepers;
  }

  void wake(std::condition_variable& signal) {
    // Taking the lock makes sure that a thread which has counted itself is by now waiting.
    {
      std::lock_guard lock(mutex_);
    }
    signal.notify_all();
  }

  // Only the caller that holds the pool writes these.
  alignas(128) std::atomic<bool> is_busy_ = false;
  uint64_t jobs_ = 0;
  int workers_ = 0;
  alignas(128) std::atomic<uint64_t> open_job_ = 0;
  const TaskFunction* function_ = nullptr;
  int threads_ = 0;

  alignas(128) std::atomic<int> working_ = 0;
  alignas(128) std::atomic<int> sleepers_ = 0, caller_sleeps_ = 0;
  std::mutex mutex_;
  std::condition_variable work_arrived_, work_ended_;
  std::array<Share, GraphOptions::max_threads> shares_;
};

/// Never freed, so that exit has no thread to join. A forked child has no workers, and starts a new one.
Pool& pool() {
  static Pool* current = [] {
    pthread_atfork(nullptr, nullptr, [] { new (&pool()) Pool; });
    return new Pool;
  }();
  return *current;
}

}  // namespace

int available_cores() {
  int cores = static_cast<int>(std::thread::hardware_concurrency());
#ifdef __linux__
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof(allowed), &allowed) == 0) cores = CPU_COUNT(&allowed);
  // A container can see every core of its host, and have the time of only a few.
  if (double quota = 0, period = 0; std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period) {
    cores = std::min(cores, static_cast<int>(std::ceil(quota / period)));
  }
#endif
  return std::clamp(cores, 1, GraphOptions::max_threads);
}

void parallel_for(int threads, int64_t count, TaskFunction function) {
  if (threads > 1 && count > 1 && pool().try_run(static_cast<int>(std::min<int64_t>(threads, count)), count, function))
    return;
  for (int64_t task = 0; task < count; ++task) function(task, 0);
}

}  // namespace mpsnn::cpu
