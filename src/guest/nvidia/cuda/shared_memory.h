// Memory that passes between processes stays charged for as long as any of them keeps it alive.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "guest/nvidia/cuda/driver.h"
#include "guest/per_process.h"

namespace gpuslice::guest::nvidia {

/// What this process has exported and imported. The calls that note an import fail if the limit refuses it.
class SharedMemory {
 public:
  using Handle = CUmemGenericAllocationHandle;

  static SharedMemory& get() { return PerProcess<SharedMemory>::get(); }
  static SharedMemory* if_used() { return PerProcess<SharedMemory>::peek(); }

  // By an IPC handle, which is the same for the same allocation.
  void note_export(const CUipcMemHandle& handle, CUdeviceptr address);
  [[nodiscard]] bool note_open(const CUipcMemHandle& handle, CUdeviceptr address);
  void note_close(CUdeviceptr address);
  void note_free(CUdeviceptr address);
  void lose_context(CUcontext context);

  // By virtual memory management, where memory lasts until its last handle and its last mapping have gone.
  /// `fd` is negative for a handle of another kind.
  void note_export(Handle handle, int fd);
  void note_import(Handle handle, int fd);
  [[nodiscard]] bool note_map(CUdeviceptr address, size_t size, Handle handle);
  void note_unmap(CUdeviceptr address, size_t size);
  void note_retain(Handle handle, CUdeviceptr address);
  void note_release(Handle handle);

  // From another API.
  CUresult import_external(CUresult (*real)(CUexternalMemory*, const CUDA_EXTERNAL_MEMORY_HANDLE_DESC*),
                           CUexternalMemory* made, const CUDA_EXTERNAL_MEMORY_HANDLE_DESC* given);
  void note_destroy(CUexternalMemory memory);

 private:
  struct Held {
    Held() = default;
    Held(const Held&) = delete;
    Held& operator=(const Held&) = delete;
    ~Held();
    bool take(size_t device, Bytes size);

    SharedBlock block;
    CUcontext context = nullptr;
    /// Set while it is in the ledger.
    Slice* slice = nullptr;
  };

  std::shared_ptr<Held> of_handle(Handle handle);

  std::mutex mutex_;
  std::map<CUdeviceptr, Held> exported_;
  std::multimap<CUdeviceptr, Held> opened_;
  std::multimap<Handle, std::shared_ptr<Held>> handles_;
  std::map<CUdeviceptr, std::shared_ptr<Held>> mappings_;
  std::map<CUexternalMemory, std::shared_ptr<Held>> external_;
};

}  // namespace gpuslice::guest::nvidia
