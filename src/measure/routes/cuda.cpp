// NVIDIA's devices, through the driver API.
#include <cstring>
#include <deque>
#include <map>

#include "devices/nvidia/driver.h"
#include "measure/route.h"
#include "measure/routes/cuda_kernels.h"
#include "measure/routes/release.h"

namespace gpuslice::measure {
namespace {

const devices::Library& driver() {
  static const devices::Library library("libcuda.so.1");
  if (!library) throw Error("cannot load NVIDIA's driver, libcuda.so.1");
  return library;
}

void check(CUresult result, std::string_view doing) {
  if (result == CUDA_ERROR_OUT_OF_MEMORY) throw OutOfMemory("NVIDIA's driver failed to {}: out of memory", doing);
  devices::check_cuda(driver(), result, doing);
}

#define CU(name) GPUSLICE_ENTRY(driver(), name)

struct Stream {
  CUstream handle = nullptr;
  CUevent began = nullptr;
  CUevent ended = nullptr;
};

/// Lasts as long as the process.
struct Context {
  explicit Context(CUdevice device) {
    check(CU(cuDevicePrimaryCtxRetain)(&handle, device), "start a context");
    enter();
    check(CU(cuDeviceGetAttribute)(&units, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device), "describe a device");
  }

  void enter() const { check(CU(cuCtxSetCurrent)(handle), "enter a context"); }

  const Stream& stream(size_t index) {
    enter();
    while (streams.size() <= index) {
      Stream made;
      check(CU(cuStreamCreate)(&made.handle, CU_STREAM_NON_BLOCKING), "create a stream");
      for (CUevent* event : {&made.began, &made.ended}) check(CU(cuEventCreate)(event, 0), "create an event");
      streams.push_back(made);
    }
    return streams[index];
  }

  CUfunction kernel(Job::Kind kind) {
    if (kernels.empty()) {
      CUmodule module = nullptr;
      check(CU(cuModuleLoadData)(&module, kCudaKernels), "compile the kernels");
      check(CU(cuModuleGetFunction)(&kernels[Job::kRead], module, "read_words"), "find a kernel");
      check(CU(cuModuleGetFunction)(&kernels[Job::kWrite], module, "write_words"), "find a kernel");
      check(CU(cuModuleGetFunction)(&kernels[Job::kSpin], module, "take_steps"), "find a kernel");
    }
    return kernels.at(kind);
  }

  CUcontext handle = nullptr;
  int units = 0;
  std::deque<Stream> streams;
  std::map<Job::Kind, CUfunction> kernels;
};

struct CudaBuffer final : Buffer {
  explicit CudaBuffer(Context& owner) : context(owner) {}

  void put(size_t offset, std::span<const std::byte> bytes) override {
    if (host != nullptr) return void(std::memcpy(static_cast<char*>(host) + offset, bytes.data(), bytes.size()));
    CUstream stream = context.stream(0).handle;
    check(CU(cuMemcpyHtoDAsync_v2)(address + offset, bytes.data(), bytes.size(), stream), "fill a buffer");
    check(CU(cuStreamSynchronize)(stream), "fill a buffer");
  }

  void get(size_t offset, std::span<std::byte> bytes) override {
    if (host != nullptr) return void(std::memcpy(bytes.data(), static_cast<char*>(host) + offset, bytes.size()));
    context.enter();
    check(CU(cuMemcpyDtoH_v2)(bytes.data(), address + offset, bytes.size()), "read a buffer back");
  }

  Context& context;
  CUdeviceptr address = 0;
  void* host = nullptr;
  Release release;
};

CUresult copy(const CudaBuffer& to, const CudaBuffer& from, size_t size, CUstream stream) {
  if (from.host != nullptr) return CU(cuMemcpyHtoDAsync_v2)(to.address, from.host, size, stream);
  if (to.host != nullptr) return CU(cuMemcpyDtoHAsync_v2)(to.host, from.address, size, stream);
  return CU(cuMemcpyDtoDAsync_v2)(to.address, from.address, size, stream);
}

void start(const Job& job, Context& context, CUstream stream) {
  const auto* from = static_cast<CudaBuffer*>(job.from);
  const auto* to = static_cast<CudaBuffer*>(job.to);
  if (job.kind == Job::kCopy) return check(copy(*to, *from, job.size, stream), "start a copy");

  constexpr unsigned kThreads = 256;
  constexpr unsigned kBlocksPerUnit = 8;
  const bool spins = job.kind == Job::kSpin;
  CUdeviceptr address = (job.kind == Job::kRead ? from : to)->address;
  uint64_t count = spins ? Job::kSpinSteps : job.size / sizeof(Word);
  Word value = job.value;
  std::array<void*, 3> parameters{&address, &count, &value};
  check(CU(cuLaunchKernel)(context.kernel(job.kind), spins ? 1 : context.units * kBlocksPerUnit, 1, 1,
                           spins ? 1 : kThreads, 1, 1, 0, stream, parameters.data(), nullptr),
        "launch a kernel");
}

class CudaRoute final : public Route {
 public:
  CudaRoute() {
    for (const devices::CudaDevice& found : devices::cuda_census(driver())) {
      handles_.push_back(found.handle);
      const auto part = [&](CUdevice_attribute name) { return static_cast<uint32_t>(attribute(found.handle, name)); };
      devices_.push_back(
          {found.device,
           {},
           found.device.uuid,
           devices::PciAddress::at(part(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID), part(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID),
                                   part(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID))});
    }
  }

  // The driver names no link, but only NVLink carries atomic operations.
  [[nodiscard]] Link link(Place device, Place pool) const override {
    int reaches = 1;
    int atomic = attribute(handles_[device], CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED);
    if (pool != kHost) {
      check(CU(cuDeviceCanAccessPeer)(&reaches, handles_[device], handles_[pool]), "describe a link");
      if (reaches == 0) return {};
      check(CU(cuDeviceGetP2PAttribute)(&atomic, CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED, handles_[device],
                                        handles_[pool]),
            "describe a link");
    }
    return {Access::kDirect, atomic != 0 ? "nvlink" : "pcie"};
  }

  Room room(Place device) override {
    context(device).enter();
    size_t free = 0;
    size_t total = 0;
    check(CU(cuMemGetInfo_v2)(&free, &total), "tell what memory is free");
    return {{free}, {free}};
  }

  std::unique_ptr<Buffer> allocate(Place pool, Place user, size_t size) override {
    auto buffer = std::make_unique<CudaBuffer>(context(pool == kHost ? user : pool));
    if (pool != kHost && pool != user) {
      context(user).enter();
      const CUresult result = CU(cuCtxEnablePeerAccess)(buffer->context.handle, 0);
      if (result != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) check(result, "let a device reach its peer");
    }
    buffer->context.enter();
    if (pool == kHost) {
      check(CU(cuMemHostAlloc)(&buffer->host, size, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP),
            "pin host memory");
      buffer->release.later(CU(cuMemFreeHost), buffer->host);
      check(CU(cuMemHostGetDevicePointer_v2)(&buffer->address, buffer->host, 0), "map host memory");
    } else {
      check(CU(cuMemAlloc_v2)(&buffer->address, size), "allocate a buffer");
      buffer->release.later(CU(cuMemFree_v2), buffer->address);
    }
    buffer->release.later(CU(cuCtxSetCurrent), buffer->context.handle);
    return buffer;
  }

  // The first stream's events enclose every stream's work, so one device's clock times it all.
  std::optional<Duration> run(std::span<const Job> jobs, size_t repeats) override {
    const auto stream = [&](size_t job) -> const Stream& { return context(jobs[job].agent).stream(job); };
    for (size_t job = 0; job < jobs.size(); ++job) stream(job);
    const Stream& first = stream(0);
    check(CU(cuEventRecord)(first.began, first.handle), "record an event");
    for (size_t job = 1; job < jobs.size(); ++job)
      check(CU(cuStreamWaitEvent)(stream(job).handle, first.began, 0), "start streams together");
    for (size_t i = 0; i < repeats * jobs.size(); ++i) {
      const size_t job = i % jobs.size();
      start(jobs[job], context(jobs[job].agent), stream(job).handle);
    }
    for (size_t job = 1; job < jobs.size(); ++job) {
      CUevent ended = stream(job).ended;
      check(CU(cuEventRecord)(ended, stream(job).handle), "record an event");
      check(CU(cuStreamWaitEvent)(stream(0).handle, ended, 0), "join streams");
    }
    check(CU(cuEventRecord)(first.ended, stream(0).handle), "record an event");
    check(CU(cuStreamSynchronize)(first.handle), "finish its work");
    float milliseconds = 0;
    check(CU(cuEventElapsedTime)(&milliseconds, first.began, first.ended), "time its work");
    return scale(1ms, milliseconds);
  }

 private:
  static int attribute(CUdevice device, CUdevice_attribute name) {
    int value = 0;
    check(CU(cuDeviceGetAttribute)(&value, name, device), "describe a device");
    return value;
  }

  Context& context(Place device) { return contexts_.try_emplace(device, handles_.at(device)).first->second; }

  std::vector<CUdevice> handles_;
  std::map<Place, Context> contexts_;
};

}  // namespace

std::unique_ptr<Route> cuda_route() { return std::make_unique<CudaRoute>(); }

}  // namespace gpuslice::measure
