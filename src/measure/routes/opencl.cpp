// OpenCL devices. Each has a context of its own, so that a buffer stays where it was put.
#include <algorithm>
#include <cstring>
#include <map>

#include "devices/opencl/census.h"
#include "measure/route.h"
#include "measure/routes/release.h"

namespace gpuslice::measure {
namespace {

// Each item takes `run` words in a row, a whole grid apart: one on a GPU, and many on a CPU.
constexpr const char* kKernels = R"(
#define EACH_WORD \
  for (ulong first = get_global_id(0) * run; first < count; first += get_global_size(0) * run) \
    for (ulong i = first, end = min(first + run, count); i < end; ++i)

kernel void read_words(global uint4* words, ulong count, uint4 value, ulong run) {
  uint4 sum = 0;
  EACH_WORD sum += words[i];
  if (sum.x + sum.y + sum.z + sum.w == 0x9e3779b9) words[0] = sum;  // or the loads are dropped
}

kernel void write_words(global uint4* words, ulong count, uint4 value, ulong run) { EACH_WORD words[i] = value; }

kernel void take_steps(global uint4* words, ulong count, uint4 value, ulong run) {
  float x = value.x;
  for (ulong i = 0; i < count; ++i) x = x * 0.999f + 0.25f;
  if (x < 0) words[0] = value;
}
)";

#define CL(name) GPUSLICE_ENTRY(devices::opencl_loader(), name)

void check(cl_int result, std::string_view doing) {
  if (result == CL_MEM_OBJECT_ALLOCATION_FAILURE) throw OutOfMemory("OpenCL failed to {}: out of memory", doing);
  if (result != CL_SUCCESS) throw Error("OpenCL failed to {}: error {}", doing, result);
}

template <class Function, class... Args>
auto make(std::string_view doing, Function function, Args... arguments) {
  cl_int result = CL_SUCCESS;
  auto* made = function(arguments..., &result);
  check(result, doing);
  return made;
}

template <class T>
T ask(cl_device_id device, cl_device_info parameter) {
  return devices::value_of<T>(devices::opencl_queries(), device, parameter);
}

struct Context {
  Context(cl_device_id its_device, bool is_cpu)
      : device(its_device),
        cpu(is_cpu),
        units(ask<cl_uint>(device, CL_DEVICE_MAX_COMPUTE_UNITS)),
        has_timer(ask<size_t>(device, CL_DEVICE_PROFILING_TIMER_RESOLUTION) != 0),
        handle(make("start a context", CL(clCreateContext), nullptr, 1, &device, nullptr, nullptr)) {
    release.later(CL(clReleaseContext), handle);
  }

  cl_command_queue queue(size_t index) {
    while (queues.size() <= index) {
      queues.push_back(make("create a queue", CL(clCreateCommandQueue), handle, device, CL_QUEUE_PROFILING_ENABLE));
      release.later(CL(clReleaseCommandQueue), queues.back());
    }
    return queues[index];
  }

  cl_kernel kernel(Job::Kind kind) {
    if (kernels.empty()) {
      const char* source = kKernels;
      cl_program program = make("load the kernels", CL(clCreateProgramWithSource), handle, 1, &source, nullptr);
      release.later(CL(clReleaseProgram), program);
      check(CL(clBuildProgram)(program, 0, nullptr, nullptr, nullptr, nullptr), "compile the kernels");
      for (const auto& [each, name] :
           {std::pair(Job::kRead, "read_words"), {Job::kWrite, "write_words"}, {Job::kSpin, "take_steps"}}) {
        release.later(CL(clReleaseKernel), kernels[each] = make("find a kernel", CL(clCreateKernel), program, name));
      }
    }
    return kernels.at(kind);
  }

  cl_device_id device;
  bool cpu;
  size_t units;
  /// Without one, Rusticl 22.3 makes up the times of events.
  bool has_timer;
  cl_context handle;
  std::vector<cl_command_queue> queues;
  std::map<Job::Kind, cl_kernel> kernels;
  Release release;
};

/// To its user it is an object of its own context, or an address in the host's memory.
struct OpenClBuffer final : Buffer {
  explicit OpenClBuffer(Context& its_user) : user(its_user) {}

  cl_mem create(Context& in, cl_mem_flags flags, size_t size, void* over = nullptr) {
    cl_mem made = make("allocate a buffer", CL(clCreateBuffer), in.handle, flags, size, over);
    release.later(CL(clReleaseMemObject), made);
    return made;
  }

  /// Drivers pin what they allocate on the host themselves.
  void* create_mapped(Context& in, size_t size) {
    cl_mem made = create(in, CL_MEM_ALLOC_HOST_PTR, size);
    void* address = make("map a buffer", CL(clEnqueueMapBuffer), in.queue(0), made, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE,
                         0, size, 0, nullptr, nullptr);
    release.later(CL(clFinish), in.queue(0));
    release.later(CL(clEnqueueUnmapMemObject), in.queue(0), made, address, 0, nullptr, nullptr);
    return address;
  }

  cl_mem for_kernels() { return object != nullptr ? object : object = create(user, CL_MEM_USE_HOST_PTR, length, host); }

  void put(size_t offset, std::span<const std::byte> bytes) override {
    if (object == nullptr) return void(std::memcpy(static_cast<char*>(host) + offset, bytes.data(), bytes.size()));
    check(CL(clEnqueueWriteBuffer)(user.queue(0), object, CL_TRUE, offset, bytes.size(), bytes.data(), 0, nullptr,
                                   nullptr),
          "fill a buffer");
  }

  void get(size_t offset, std::span<std::byte> bytes) override {
    if (object == nullptr) return void(std::memcpy(bytes.data(), static_cast<char*>(host) + offset, bytes.size()));
    check(CL(clEnqueueReadBuffer)(user.queue(0), object, CL_TRUE, offset, bytes.size(), bytes.data(), 0, nullptr,
                                  nullptr),
          "read a buffer back");
  }

  Context& user;
  size_t length = 0;
  cl_mem object = nullptr;
  void* host = nullptr;
  Release release;
};

cl_int copy(const OpenClBuffer& to, const OpenClBuffer& from, size_t size, cl_command_queue queue, cl_event* event) {
  if (from.host != nullptr)
    return CL(clEnqueueWriteBuffer)(queue, to.object, CL_FALSE, 0, size, from.host, 0, nullptr, event);
  if (to.host != nullptr)
    return CL(clEnqueueReadBuffer)(queue, from.object, CL_FALSE, 0, size, to.host, 0, nullptr, event);
  return CL(clEnqueueCopyBuffer)(queue, from.object, to.object, 0, 0, size, 0, nullptr, event);
}

void start(const Job& job, Context& context, cl_command_queue queue, cl_event* event) {
  auto* from = static_cast<OpenClBuffer*>(job.from);
  auto* to = static_cast<OpenClBuffer*>(job.to);
  if (job.kind == Job::kCopy) return check(copy(*to, *from, job.size, queue, event), "start a copy");

  constexpr size_t kGpuItemsPerUnit = 2048;
  const bool spins = job.kind == Job::kSpin;
  const size_t one = 1;
  const size_t items = spins ? 1 : context.units * (context.cpu ? 1 : kGpuItemsPerUnit);
  const cl_ulong count = spins ? Job::kSpinSteps : job.size / sizeof(Word);
  const cl_ulong run = context.cpu ? (count + items - 1) / items : 1;
  cl_kernel kernel = context.kernel(job.kind);
  cl_uint index = 0;
  const auto pass = [&]<class T>(const T& value) {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): a buffer is passed as its handle
    check(CL(clSetKernelArg)(kernel, index++, sizeof(T), &value), "pass an argument");
  };
  pass((job.kind == Job::kRead ? from : to)->for_kernels());
  pass(count);
  pass(job.value);
  pass(run);
  check(CL(clEnqueueNDRangeKernel)(queue, kernel, 1, nullptr, &items, context.cpu ? &one : nullptr, 0, nullptr, event),
        "launch a kernel");
}

Duration time_of(cl_event event, cl_profiling_info moment) {
  cl_ulong nanoseconds = 0;
  check(CL(clGetEventProfilingInfo)(event, moment, sizeof nanoseconds, &nanoseconds, nullptr), "time its work");
  return Duration(nanoseconds);
}

class OpenClRoute final : public Route {
 public:
  OpenClRoute() {
    const cl_icd_dispatch& cl = devices::opencl_queries();
    for (const devices::OpenClDevice& found : devices::opencl_census(cl)) {
      handles_.push_back(found.handle);
      Sighting& seen = devices_.emplace_back(Sighting{found.device, found.alias});
      seen.platform = reinterpret_cast<uintptr_t>(found.platform);
      if (devices::has_extension(cl, found.handle, "cl_khr_device_uuid"))
        seen.stated = ask<Uuid>(found.handle, CL_DEVICE_UUID_KHR);
      if (devices::has_extension(cl, found.handle, "cl_khr_pci_bus_info")) {
        const auto pci = ask<cl_device_pci_bus_info_khr>(found.handle, CL_DEVICE_PCI_BUS_INFO_KHR);
        seen.pci = devices::PciAddress::at(pci.pci_domain, pci.pci_bus, pci.pci_device, pci.pci_function);
      }
    }
  }

  // A CPU device's memory is the host's. OpenCL has no way from one GPU's memory to another's.
  [[nodiscard]] Link link(Place device, Place pool) const override {
    if (pool != kHost && !(is_cpu(device) && is_cpu(pool))) return {};
    if (is_cpu(device) || ask<cl_bool>(handles_[device], CL_DEVICE_HOST_UNIFIED_MEMORY) != CL_FALSE)
      return {Access::kDirect, "memory"};
    return {Access::kCopy, devices_[device].pci ? "pcie" : ""};
  }

  Room room(Place device) override {
    return {devices_[device].device.total, {ask<cl_ulong>(handles_[device], CL_DEVICE_MAX_MEM_ALLOC_SIZE)}};
  }

  std::unique_ptr<Buffer> allocate(Place pool, Place user, size_t size) override {
    constexpr std::align_val_t kPage{4096};
    auto buffer = std::make_unique<OpenClBuffer>(context(user));
    buffer->length = size;
    if (pool == user) {
      buffer->object = buffer->create(context(user), CL_MEM_READ_WRITE, size);
    } else if (pool == kHost && is_cpu(user)) {
      buffer->host = operator new(size, kPage);
      buffer->release.later([](void* address) { operator delete(address, kPage); }, buffer->host);
    } else {
      buffer->host = buffer->create_mapped(context(pool == kHost ? user : pool), size);
    }
    return buffer;
  }

  std::optional<Duration> run(std::span<const Job> jobs, size_t repeats) override {
    Release release;
    std::vector<cl_event> ends;
    const auto queue = [&](size_t job) { return context(jobs[job].agent).queue(job); };
    for (size_t i = 0; i < repeats * jobs.size(); ++i) {
      const size_t job = i % jobs.size();
      const bool timed = i < jobs.size() || i >= (repeats - 1) * jobs.size();
      start(jobs[job], context(jobs[job].agent), queue(job), timed ? &ends.emplace_back() : nullptr);
      if (!timed) continue;
      release.later(CL(clReleaseEvent), ends.back());
      check(CL(clFlush)(queue(job)), "start its work");
    }
    // Rusticl 22.3's clFinish does not wait for flushed work.
    for (cl_event event : ends) check(CL(clWaitForEvents)(1, &event), "finish its work");
    if (jobs.front().agent != jobs.back().agent) return std::nullopt;  // two devices' clocks need not agree
    if (!context(jobs.front().agent).has_timer) return std::nullopt;
    Duration first = Duration::max();
    Duration last{};
    for (cl_event event : ends) {
      first = std::min(first, time_of(event, CL_PROFILING_COMMAND_START));
      last = std::max(last, time_of(event, CL_PROFILING_COMMAND_END));
    }
    return last - first;
  }

 private:
  [[nodiscard]] bool is_cpu(Place device) const { return devices_[device].device.cpu != 0; }

  Context& context(Place device) {
    return contexts_.try_emplace(device, handles_.at(device), is_cpu(device)).first->second;
  }

  std::vector<cl_device_id> handles_;
  std::map<Place, Context> contexts_;
};

}  // namespace

std::unique_ptr<Route> opencl_route() { return std::make_unique<OpenClRoute>(); }

}  // namespace gpuslice::measure
