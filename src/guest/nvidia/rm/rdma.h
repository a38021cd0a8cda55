#pragma once

namespace gpuslice::guest::nvidia {

/// Given the arguments of an ioctl. With nvidia-peermem, one that registers memory with a network card gives the card
/// its physical pages, and no CUDA call tells of it. That memory must never move again.
void pin_if_registered(unsigned long request, const void* argument) noexcept;

}  // namespace gpuslice::guest::nvidia
