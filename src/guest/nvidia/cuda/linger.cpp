#include "guest/nvidia/cuda/linger.h"

namespace gpuslice::guest::nvidia {

Linger::Linger() {
  barriers_.fill({.memoryBarrier = {CU_STREAM_MEM_OP_BARRIER, CU_STREAM_MEMORY_BARRIER_TYPE_GPU}});
  const AllocatingAs holding_the_pacer({.waits = false});
  if (driver.cuStreamCreate(&own_, CU_STREAM_NON_BLOCKING) != CUDA_SUCCESS ||
      driver.cuEventCreate(&launch_ended_, CU_EVENT_DISABLE_TIMING) != CUDA_SUCCESS)
    launch_ended_ = nullptr;
}

void Linger::after(CUstream stream, Duration cost) {
  // Behind a program that queues ahead, the barriers could pile up.
  if (launch_ended_ == nullptr || driver.cuEventQuery(launch_ended_) == CUDA_ERROR_NOT_READY) return;
  if (!predictor_.should_linger(Clock::now(), cost, driver.cuStreamQuery(own_) == CUDA_ERROR_NOT_READY)) return;
  driver.cuEventRecord(launch_ended_, stream);
  driver.cuStreamWaitEvent(own_, launch_ended_, 0);
  driver.cuStreamBatchMemOp_v2(own_, kBarriers, barriers_.data(), 0);
}

}  // namespace gpuslice::guest::nvidia
