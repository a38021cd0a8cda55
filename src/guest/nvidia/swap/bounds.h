// The driver refuses a copy or a fill that runs past the end of an allocation. It cannot see the ends of those in our
// heaps, so they are checked here.
#pragma once

#include "guest/nvidia/swap/handlers.h"

namespace gpuslice::guest::nvidia {

template <class Handler, size_t kUnit = 1>
struct Bounded : Handler {
  template <bool kPerThread, class Real, class... Args>
  static CUresult call(Real real, Args... args) noexcept {
    if (Swap* swap = Swap::if_on(); swap != nullptr && overruns(swap->heaps, args...)) return CUDA_ERROR_INVALID_VALUE;
    return Handler::template call<kPerThread>(real, args...);
  }

 private:
  /// One run of elements, at each of the call's addresses.
  template <class... Args>
  static bool overruns(Heaps& heaps, Args... args) {
    std::array<size_t, 3> sizes{};
    size_t count = 0;
    const auto note = [&]<class T>(T argument) {
      if constexpr (std::is_same_v<T, size_t>) sizes.at(count++) = argument;
    };
    (note(args), ...);
    // A two-dimensional fill has a pitch, a width and a height.
    const size_t extent = count == 3 ? span(sizes[1] * kUnit, sizes[2], sizes[0]) : sizes[0] * kUnit;
    const auto check = [&]<class T>(T argument) {
      if constexpr (std::is_same_v<T, CUdeviceptr>) return heaps.overruns(argument, extent);
      if constexpr (requires { argument->WidthInBytes; }) return argument != nullptr && box_overruns(heaps, *argument);
      return false;
    };
    return (check(args) || ...);
  }

  template <class... Rest>
  static bool overruns(Heaps& heaps, CUdeviceptr* to, CUdeviceptr* from, size_t* sizes, size_t count,
                       Rest... /*rest*/) {
    for (size_t i = 0; to != nullptr && from != nullptr && sizes != nullptr && i < count; ++i) {
      if (heaps.overruns(to[i], sizes[i]) || heaps.overruns(from[i], sizes[i])) return true;
    }
    return false;
  }

  // To an array and from one, whose offset is no size.
  static bool overruns(Heaps& heaps, CUarray /*to*/, size_t /*offset*/, CUdeviceptr from, size_t size) {
    return heaps.overruns(from, size);
  }
  static bool overruns(Heaps& heaps, CUdeviceptr to, CUarray /*from*/, size_t /*offset*/, size_t size) {
    return heaps.overruns(to, size);
  }

  static size_t span(size_t width, size_t rows, size_t pitch) {
    return width == 0 || rows == 0 ? 0 : (rows - 1) * pitch + width;
  }

  template <class Copy>
  static bool box_overruns(Heaps& heaps, const Copy& copy) {
    std::array<size_t, 2> first_row{copy.srcY, copy.dstY};
    std::array<size_t, 2> rows{copy.Height, copy.Height};
    if constexpr (requires { copy.Depth; }) {
      if (copy.Depth == 0 || copy.Height == 0) return false;
      first_row = {copy.srcY + copy.srcZ * copy.srcHeight, copy.dstY + copy.dstZ * copy.dstHeight};
      rows = {copy.Height + (copy.Depth - 1) * copy.srcHeight, copy.Height + (copy.Depth - 1) * copy.dstHeight};
    }
    const auto side = [&](size_t which, CUmemorytype type, CUdeviceptr address, size_t x, size_t pitch) {
      return (type == CU_MEMORYTYPE_DEVICE || type == CU_MEMORYTYPE_UNIFIED) &&
             heaps.overruns(address + first_row.at(which) * pitch + x, span(copy.WidthInBytes, rows.at(which), pitch));
    };
    return side(0, copy.srcMemoryType, copy.srcDevice, copy.srcXInBytes, copy.srcPitch) ||
           side(1, copy.dstMemoryType, copy.dstDevice, copy.dstXInBytes, copy.dstPitch);
  }
};

using Copy = Bounded<Launch>;
using CopyAcross = Bounded<Transfer>;
template <size_t kUnit>
using Fill = Bounded<Launch, kUnit>;

}  // namespace gpuslice::guest::nvidia
