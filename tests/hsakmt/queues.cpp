// Queues and events. A copy engine's queue is run by a thread; a compute queue only keeps its mask.
#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "machine.h"

using namespace test_hsakmt;
using namespace std::chrono_literals;

namespace {

template <class T>
T* address_at(const uint32_t* words) {
  return reinterpret_cast<T*>(uint64_t{words[1]} << 32U | words[0]);
}

/// Runs one packet of a gfx9 SDMA engine, and returns its length in words; zero while it waits.
size_t run(const uint32_t* packet) {
  enum : uint8_t { kCopy = 1, kFence = 5, kTrap = 6, kPoll = 8, kAtomicAdd = 10, kTimestamp = 13 };
  switch (packet[0] & 0xffU) {
    case kCopy: std::memcpy(address_at<void>(packet + 5), address_at<void>(packet + 3), packet[1] + 1); return 7;
    case kFence: *address_at<std::atomic<uint32_t>>(packet + 1) = packet[3]; return 4;
    case kTrap: return 2;
    case kPoll:  // of memory, or of a register
      return packet[0] >> 31U == 0 || *address_at<std::atomic<uint32_t>>(packet + 1) == packet[3] ? 6 : 0;
    case kAtomicAdd: *address_at<std::atomic<uint64_t>>(packet + 1) += uint64_t{packet[4]} << 32U | packet[3]; return 8;
    case kTimestamp: *address_at<uint64_t>(packet + 1) = ticks(); return 3;
    default: return 1;
  }
}

struct Queue {
  void copy(const std::stop_token& stop, std::span<const uint32_t> ring) {
    while (!stop.stop_requested()) {
      const size_t words = read < doorbell ? run(&ring[read / sizeof(uint32_t) % ring.size()]) : 0;
      read += words * sizeof(uint32_t);
      if (words == 0) std::this_thread::sleep_for(100us);
    }
  }

  std::atomic<uint64_t> doorbell{0};
  std::atomic<uint64_t> read{0};
  uint64_t written = 0;
  std::jthread engine;
};

std::atomic<uint64_t> last_mask{0};

struct Mailbox {
  HsaEvent event{};
  uint64_t word = 0;
};

}  // namespace

/// For tests: the first 64 bits of the mask that was last set on any queue.
extern "C" __attribute__((visibility("default"))) uint64_t test_last_mask() { return last_mask; }

API hsaKmtCreateQueue(HSAuint32 /*NodeId*/, HSA_QUEUE_TYPE Type, HSAuint32 /*QueuePercentage*/,
                      HSA_QUEUE_PRIORITY /*Priority*/, void* QueueAddress, HSAuint64 QueueSizeInBytes,
                      HsaEvent* /*Event*/, HsaQueueResource* QueueResource) {
  auto* queue = new Queue;
  QueueResource->QueueId = reinterpret_cast<uint64_t>(queue);
  QueueResource->QueueDoorBell = reinterpret_cast<uint64_t>(&queue->doorbell);
  if (Type == HSA_QUEUE_COMPUTE_AQL) return HSAKMT_STATUS_SUCCESS;
  QueueResource->QueueRptrValue = reinterpret_cast<uint64_t>(&queue->read);
  QueueResource->QueueWptrValue = reinterpret_cast<uint64_t>(&queue->written);
  const std::span ring(static_cast<const uint32_t*>(QueueAddress), QueueSizeInBytes / sizeof(uint32_t));
  queue->engine = std::jthread([queue, ring](const std::stop_token& stop) { queue->copy(stop, ring); });
  return HSAKMT_STATUS_SUCCESS;
}

API hsaKmtDestroyQueue(HSA_QUEUEID QueueId) {
  delete reinterpret_cast<Queue*>(QueueId);
  return HSAKMT_STATUS_SUCCESS;
}

/// TEST_HSAKMT_NO_MASKS stands for a kernel that refuses them.
API hsaKmtSetQueueCUMask(HSA_QUEUEID /*QueueId*/, HSAuint32 CUMaskCount, HSAuint32* QueueCUMask) {
  if (getenv("TEST_HSAKMT_NO_MASKS") != nullptr) return HSAKMT_STATUS_ERROR;
  last_mask = (CUMaskCount > 32 ? uint64_t{QueueCUMask[1]} << 32U : 0) | QueueCUMask[0];
  return HSAKMT_STATUS_SUCCESS;
}

API hsaKmtCreateEvent(HsaEventDescriptor* EventDesc, bool /*ManualReset*/, bool /*IsSignaled*/, HsaEvent** Event) {
  auto* made = new Mailbox;
  made->event.EventData.EventType = EventDesc->EventType;
  made->event.EventData.HWData2 = reinterpret_cast<uint64_t>(&made->word);
  *Event = &made->event;
  return HSAKMT_STATUS_SUCCESS;
}

API hsaKmtDestroyEvent(HsaEvent* Event) {
  delete reinterpret_cast<Mailbox*>(Event);
  return HSAKMT_STATUS_SUCCESS;
}

// The runtime looks at its signals again after each wait.
API hsaKmtWaitOnEvent(HsaEvent* /*Event*/, HSAuint32 /*Milliseconds*/) {
  std::this_thread::sleep_for(100us);
  return HSAKMT_STATUS_WAIT_TIMEOUT;
}

API hsaKmtWaitOnMultipleEvents(HsaEvent** /*Events*/, HSAuint32 /*NumEvents*/, bool /*WaitOnAll*/,
                               HSAuint32 /*Milliseconds*/) {
  std::this_thread::sleep_for(2ms);
  return HSAKMT_STATUS_WAIT_TIMEOUT;
}

API hsaKmtWaitOnEvent_Ext() { return hsaKmtWaitOnEvent(nullptr, 0); }
API hsaKmtWaitOnMultipleEvents_Ext() { return hsaKmtWaitOnMultipleEvents(nullptr, 0, false, 0); }
