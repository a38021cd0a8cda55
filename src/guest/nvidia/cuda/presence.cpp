#include "guest/nvidia/cuda/presence.h"

#include <climits>
#include <cstdlib>

namespace gpuslice::guest::nvidia {

Presence::Presence() {
  const AllocatingAs holding_the_pacer({.waits = false});
  if (const char* given = getenv("CUDA_DEVICE_MAX_CONNECTIONS")) channels_ = std::strtoul(given, nullptr, 10);
  // The driver clamps the priority to its highest.
  if (driver.cuStreamCreateWithPriority(&stream_, CU_STREAM_NON_BLOCKING, INT_MIN) != CUDA_SUCCESS ||
      driver.cuEventCreate(&event_, CU_EVENT_DEFAULT) != CUDA_SUCCESS)
    event_ = nullptr;
}

std::optional<bool> Presence::holds_for(Duration span, size_t busy_streams) {
  // With no channel free, ours would wait behind the program's work. Graphs take some that we do not count.
  if (event_ == nullptr || 2 * busy_streams > channels_) return std::nullopt;
  const Time began = Clock::now();
  if (driver.cuEventQuery(event_) == CUDA_ERROR_NOT_READY || !passes()) return false;
  if (span == Duration{}) return true;
  while (Clock::now() < began + span) __builtin_ia32_pause();
  return passes();
}

bool Presence::passes() {
  driver.cuEventRecord(event_, stream_);
  const Time deadline = Clock::now() + sched::kPresenceTimeout;
  // The clock is read first, so that being descheduled cannot hide an event that passed in time.
  for (bool late = false; !late;) {
    late = Clock::now() > deadline;
    if (driver.cuEventQuery(event_) != CUDA_ERROR_NOT_READY) return true;
  }
  return false;
}

}  // namespace gpuslice::guest::nvidia
