#include "guest/nvidia/cuda/linger.h"

namespace gpuslice::guest::nvidia {

Linger::Linger() {
  barriers_.fill({.memoryBarrier = {CU_STREAM_MEM_OP_BARRIER, CU_STREAM_MEMORY_BARRIER_TYPE_GPU}});
  const AllocatingAs holding_the_pacer({.waits = false});
  for (CUstream& spare : spares_) {
    if (driver.cuStreamCreate(&spare, CU_STREAM_NON_BLOCKING) != CUDA_SUCCESS) return;
  }
  if (driver.cuEventCreate(&launch_ended_, CU_EVENT_DISABLE_TIMING) != CUDA_SUCCESS) launch_ended_ = nullptr;
}

void Linger::after(CUstream stream, Duration cost) {
  // Behind a program that queues ahead, the barriers could pile up.
  if (launch_ended_ == nullptr || driver.cuEventQuery(launch_ended_) == CUDA_ERROR_NOT_READY) return;
  const bool bridged = driver.cuStreamQuery(spares_[predictor_.stream()]) == CUDA_ERROR_NOT_READY;
  if (!predictor_.should_linger(Clock::now(), cost, bridged)) return;
  CUstream spare = spares_[predictor_.stream()];
  driver.cuEventRecord(launch_ended_, stream);
  driver.cuStreamWaitEvent(spare, launch_ended_, 0);
  for (int batch = 0; batch < kBatches; ++batch) driver.cuStreamBatchMemOp_v2(spare, kBarriers, barriers_.data(), 0);
}

}  // namespace gpuslice::guest::nvidia
