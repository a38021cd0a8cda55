#include "admission/two_threads.h"

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <latch>
#include <system_error>
#include <thread>

namespace gpuslice::admission {
namespace {

constexpr size_t kLeastShared = 200;

/// Empty if no thread can be had. Left to itself, a new thread often waits milliseconds for its maker's CPU.
std::jthread start_on_another_cpu(const std::function<void()>& work) {
  cpu_set_t others;
  if (sched_getaffinity(0, sizeof others, &others) != 0 || CPU_COUNT(&others) < 2) return {};
  CPU_CLR(sched_getcpu(), &others);
  try {
    std::jthread thread(work);
    pthread_setaffinity_np(thread.native_handle(), sizeof others, &others);
    return thread;
  } catch (const std::system_error&) {
    return {};
  }
}

}  // namespace

void in_two_threads(size_t count, const std::function<void(size_t)>& work) {
  std::atomic<size_t> next = 0;
  const auto take_some = [&] {
    for (size_t i = next++; i < count; i = next++) work(i);
  };
  if (count < kLeastShared) return take_some();
  // Setting the affinity of a thread that has ended sets the caller's, which the job would inherit.
  std::latch placed(1);
  const std::jthread helper = start_on_another_cpu([&] { take_some(), placed.wait(); });
  placed.count_down();
  take_some();
}

}  // namespace gpuslice::admission
