#include "guest/opencl/command_queue.h"

#include <map>
#include <utility>

#include "guest/per_process.h"

namespace gpuslice::guest::opencl {
namespace {

/// In an out-of-order queue, this many commands are searched for one that is running.
constexpr size_t kLookAhead = 16;
/// Rusticl on llvmpipe answers no query about a command while it runs, so it is never seen running.
constexpr Duration kBlockedQuery = 100us;

/// A released queue's entry is reused when the driver reuses its handle on that device.
struct Queues {
  std::mutex mutex;
  std::map<std::pair<cl_command_queue, size_t>, CommandQueue> all;
};

cl_int status_of(cl_event event) {
  cl_int status = CL_COMPLETE;
  next.clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, nullptr);
  return status;
}

}  // namespace

CommandQueue* CommandQueue::find(cl_command_queue handle) {
  cl_device_id device = nullptr;
  next.clGetCommandQueueInfo(handle, CL_QUEUE_DEVICE, sizeof(cl_device_id), &device, nullptr);
  const auto index = slice_device(device);
  if (!index || runs_on_hsa(*index)) return nullptr;

  Queues& queues = PerProcess<Queues>::get();
  const std::scoped_lock lock(queues.mutex);
  const std::pair key(handle, *index);
  if (const auto known = queues.all.find(key); known != queues.all.end()) return &known->second;

  if (slice().outermost().concurrent != 0) throw Error("{}", kOnlyCuda);
  if (counted_at_ioctl(*index) && slice().limit(*index) && !slice().ever_charged(*index)) {
    throw Error(
        "this NVIDIA driver made a queue without any allocation that gpuslice recognises, so the memory "
        "limit cannot be enforced");
  }
  Pacer* pacer = slice().pacer(*index);
  if (pacer == nullptr) throw Error("refusing a launch, because it cannot be held to the slice's share");
  CommandQueue& queue = queues.all.try_emplace(key, handle, *index, *pacer).first->second;
  if (pacer->attach(queue)) return &queue;
  queues.all.erase(key);
  throw std::bad_alloc();
}

cl_int CommandQueue::finish(cl_api_clFinish real, cl_command_queue handle) noexcept {
  bool flushed = false;
  if (Queues* queues = PerProcess<Queues>::peek()) {
    const std::scoped_lock lock(queues->mutex);
    for (auto at = queues->all.lower_bound({handle, 0}); at != queues->all.end() && at->first.first == handle; ++at)
      flushed |= at->second.flushed_.exchange(false);
  }
  cl_event marker = nullptr;
  if (!flushed || next.clEnqueueMarker(handle, &marker) != CL_SUCCESS) return real(handle);
  const cl_int result = real(handle);
  if (result == CL_SUCCESS) next.clWaitForEvents(1, &marker);
  next.clReleaseEvent(marker);
  return result;
}

bool CommandQueue::begin() noexcept {
  const bool counted = pacer_.counts_launches();
  if (counted) pacer_.admit(*this);
  ++in_call_;
  pacer_.touch(*this);
  return counted;
}

void CommandQueue::end(bool counted, cl_event event, WorkKey key) noexcept {
  const bool kept = event != nullptr && guarded(false, [&] {
                      const std::scoped_lock lock(mutex_);
                      events_.push_back(event);
                      return true;
                    });
  // A driver may keep a command to itself until it is flushed, and then run many at once.
  if (kept && counted) {
    flushed_ = true;
    next.clFlush(handle_);
  }
  --in_call_;
  if (kept && counted) {
    pacer_.record(*this, key);
  } else {
    pacer_.passed_by(*this);
  }
}

Queue::State CommandQueue::state() noexcept {
  const bool in_call = in_call_ != 0;
  drop_finished();
  std::array<cl_event, kLookAhead> oldest{};
  size_t count = 0;
  {
    const std::scoped_lock lock(mutex_);
    count = std::min(events_.size(), oldest.size());
    std::copy_n(events_.begin(), count, oldest.begin());
  }
  const auto started = [](cl_event event) {
    const cl_int status = status_of(event);
    return status == CL_SUBMITTED || status == CL_RUNNING;
  };
  if (std::exchange(waited_, false) || in_call || std::any_of(oldest.begin(), oldest.begin() + count, started))
    return State::kBusy;
  return count == 0 ? State::kIdle : State::kParked;
}

bool CommandQueue::mark(size_t slot) noexcept {
  const std::scoped_lock lock(mutex_);
  marks_[slot] = dropped_ + events_.size();
  return true;
}

bool CommandQueue::passed(size_t slot) noexcept {
  if (dropped_ < marks_[slot]) drop_finished();
  return dropped_ >= marks_[slot];
}

void CommandQueue::drop_finished() {
  std::unique_lock lock(mutex_);
  while (!events_.empty()) {
    cl_event oldest = events_.front();
    lock.unlock();
    const Time asked = Clock::now();
    if (status_of(oldest) > CL_COMPLETE) return;
    waited_ |= Clock::now() - asked > kBlockedQuery;
    next.clReleaseEvent(oldest);
    lock.lock();
    events_.pop_front();
    ++dropped_;
  }
}

}  // namespace gpuslice::guest::opencl
