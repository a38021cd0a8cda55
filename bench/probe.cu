// An ordinary CUDA program that knows nothing of GPU sharing. The benchmark runs it in a slice and
// judges from outside. Each answer is one line of JSON.
//
//   probe take PATH MIB   allocate through PATH until refused or MIB is reached, then hold
//   probe idle            start and end without touching the GPU
//   probe calls           make a context; then, for each line of input, time a launch and an allocation
//   probe work [sleepy]   run jobs as bench/workers.py asks; with "sleepy", wait for the GPU without spinning
#include <cuda.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <functional>
#include <iostream>
#include <map>
#include <random>
#include <string>
#include <thread>
#include <vector>

#define MUST(call)                                                          \
  do {                                                                      \
    if (int code = static_cast<int>(call)) {                                \
      std::fprintf(stderr, "probe: %s failed with code %d\n", #call, code); \
      std::exit(3);                                                         \
    }                                                                       \
  } while (0)

namespace {

constexpr size_t kMiB = size_t{1} << 20;
constexpr size_t kChunk = 64 * kMiB;

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

double quantile(std::vector<double> values, double q) {
  std::sort(values.begin(), values.end());
  return values.at(static_cast<size_t>(q * static_cast<double>(values.size() - 1)));
}

__global__ void nothing() {}

// A fixed amount of work, not a fixed time, so that a preempted kernel takes longer.
__global__ void work(float* out, int steps) {
  float x = static_cast<float>(threadIdx.x);
  for (int i = 0; i < steps; ++i) x = fmaf(x, 0.999f, 0.25f);
  if (x < 0) *out = x;
}

// In a module of its own, because merely loading a kernel that calls malloc reserves memory.
constexpr char kHeapKernel[] = R"(.version 7.0
.target sm_75
.address_size 64
.extern .func (.param .b64 result) malloc(.param .b64 size);
.visible .global .u64 kept;
.visible .entry use_heap() {
  .reg .b64 block;
  .param .b64 size;
  .param .b64 result;
  st.param.b64 [size], 64;
  call.uni (result), malloc, (size);
  ld.param.b64 block, [result];
  st.global.u64 [kept], block;
  ret;
})";

int size_heap(size_t bytes) {
  CUmodule module;
  CUfunction kernel;
  if (int code = cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, bytes)) return code;
  if (int code = cuModuleLoadData(&module, kHeapKernel)) return code;
  if (int code = cuModuleGetFunction(&kernel, module, "use_heap")) return code;
  return cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr);
}

CUmemAllocationProp device_memory() {
  CUmemAllocationProp prop{};
  prop.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  prop.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
  return prop;
}

int map_chunk(bool release_handle) {
  const CUmemAllocationProp prop = device_memory();
  CUmemGenericAllocationHandle handle;
  if (int code = cuMemCreate(&handle, kChunk, &prop, 0)) return code;
  CUdeviceptr address;
  MUST(cuMemAddressReserve(&address, kChunk, 0, 0, 0));
  MUST(cuMemMap(address, kChunk, 0, handle, 0));
  const CUmemAccessDesc access{prop.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  MUST(cuMemSetAccess(address, kChunk, &access, 1));
  if (release_handle) MUST(cuMemRelease(handle));  // the mapping keeps the memory alive
  return 0;
}

int captured_chunk(cudaStream_t stream) {
  void* p;
  cudaGraph_t graph;
  cudaGraphExec_t exec;
  MUST(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  const int refused = cudaMallocAsync(&p, kChunk, stream);
  const int ended = cudaStreamEndCapture(stream, &graph);
  if (refused || ended) return refused ? refused : ended;
  if (int code = cudaGraphInstantiate(&exec, graph, 0)) return code;
  if (int code = cudaGraphLaunch(exec, stream)) return code;
  return cudaStreamSynchronize(stream);
}

int take(const std::string& path, size_t ceiling) {
  cudaStream_t stream;
  MUST(cudaStreamCreate(&stream));
  cudaDeviceProp device;
  MUST(cudaGetDeviceProperties(&device, 0));
  const size_t threads = size_t{1} * device.multiProcessorCount * device.maxThreadsPerMultiProcessor;
  const cudaChannelFormatDesc floats = cudaCreateChannelDesc<float>();
  cudaMemPool_t pool = nullptr;
  size_t taken = 0, pitch = 0;
  void* p = nullptr;

  const std::map<std::string, std::function<int()>> paths = {
      {"malloc", [&] { return cudaMalloc(&p, kChunk); }},
      {"driver",
       [&] {
         CUdeviceptr d;
         return cuMemAlloc(&d, kChunk);
       }},
      {"small",
       [&] {  // each block occupies more than was asked for
         for (size_t n = 0; n < kChunk; n += kMiB)
           if (int code = cudaMalloc(&p, kMiB + 4096)) return code;
         return 0;
       }},
      {"pitch", [&] { return cudaMallocPitch(&p, &pitch, 8192, 8192); }},
      {"array",
       [&] {
         cudaArray_t a;
         return cudaMallocArray(&a, &floats, 4096, 4096);
       }},
      {"mipmap",
       [&] {
         cudaMipmappedArray_t a;
         return cudaMallocMipmappedArray(&a, &floats, {4096, 4096, 0}, 1);
       }},
      {"async", [&] { return cudaMallocAsync(&p, kChunk, stream); }},
      {"async-per-thread", [&] { return cudaMallocAsync(&p, kChunk, cudaStreamPerThread); }},
      {"pool",
       [&] {
         cudaMemPoolProps props{};
         props.allocType = cudaMemAllocationTypePinned;
         props.location = {cudaMemLocationTypeDevice, 0};
         if (!pool) MUST(cudaMemPoolCreate(&pool, &props));
         return cudaMallocFromPoolAsync(&p, kChunk, pool, stream);
       }},
      {"vmm", [&] { return map_chunk(false); }},
      {"vmm-released", [&] { return map_chunk(true); }},
      {"graph", [&] { return captured_chunk(stream); }},
      {"stack",
       [&] {
         const int code = cudaDeviceSetLimit(cudaLimitStackSize, 1024 + (taken + kChunk) / threads);
         if (code) cudaDeviceSetLimit(cudaLimitStackSize, 1024 + taken / threads);
         return code;
       }},
      {"heap",
       [&] {  // the heap can be sized only once, so ask for everything
         const int code = size_heap(ceiling);
         if (!code) taken = ceiling - kChunk;
         return code;
       }},
      {"contexts",
       [&]() -> int {  // a context takes about 8 chunks
         CUcontext context;
         if (int code = cuCtxCreate(&context, nullptr, 0, 0)) return code;
         taken += 7 * kChunk;
         return static_cast<int>(cuCtxPopCurrent(&context));
       }},
  };

  const auto launches = [] {
    cudaGetLastError();
    nothing<<<1, 1>>>();
    return cudaGetLastError() == cudaSuccess && cudaDeviceSynchronize() == cudaSuccess;
  };
  MUST(!launches());
  int refusal = 0;
  while (taken < ceiling && !(refusal = paths.at(path)())) taken += kChunk;
  const bool usable = launches();
  size_t free_bytes = 0, total = 0;
  cudaMemGetInfo(&free_bytes, &total);
  std::printf("{\"taken_mib\": %zu, \"refusal\": %d, \"usable\": %s, \"free_mib\": %zu, \"total_mib\": %zu}\n",
              taken / kMiB, refusal, usable ? "true" : "false", free_bytes / kMiB, total / kMiB);
  std::fflush(stdout);
  std::getchar();  // hold the memory while the caller reads the driver's own count
  return 0;
}

double median_seconds(int rounds, const std::function<void()>& body) {
  std::vector<double> times;
  for (int i = 0; i < rounds; ++i) {
    const double begin = now();
    body();
    times.push_back(now() - begin);
    MUST(cudaDeviceSynchronize());
  }
  return quantile(times, 0.5);
}

int calls() {
  MUST(cudaFree(nullptr));
  std::puts("{}");
  std::fflush(stdout);
  cudaStream_t stream;
  MUST(cudaStreamCreate(&stream));
  for (int i = 0; i < 10000; ++i) {
    void* p;
    MUST(cudaMalloc(&p, 1024));
  }
  const auto launches = [&] {
    for (int i = 0; i < 256; ++i) nothing<<<1, 1, 0, stream>>>();
  };
  const auto launch_and_wait = [&] {
    nothing<<<1, 1, 0, stream>>>();
    cudaStreamSynchronize(stream);
  };
  const auto pair = [](size_t bytes) {
    void* p;
    MUST(cudaMalloc(&p, bytes));
    MUST(cudaFree(p));
  };
  for (std::string line; std::getline(std::cin, line);) {
    const double launch = median_seconds(40, launches) / 256;
    const double round_trip = median_seconds(1000, launch_and_wait);
    const double large = median_seconds(50, [&] { pair(kChunk); });
    const double small = median_seconds(1000, [&] { pair(1024); });
    std::printf("{\"launch_us\": %.3f, \"round_trip_us\": %.3f, \"alloc_64m_us\": %.2f, \"alloc_1k_us\": %.3f}\n",
                launch * 1e6, round_trip * 1e6, large * 1e6, small * 1e6);
    std::fflush(stdout);
  }
  return 0;
}

// On an H100, kSteps takes about 25 microseconds on every multiprocessor at once.
constexpr int kSteps = 5000;

struct Gpu {
  cudaStream_t stream;
  float* out;
  int blocks;
  Gpu() {
    MUST(cudaStreamCreate(&stream));
    MUST(cudaMalloc(&out, sizeof(float)));
    MUST(cudaDeviceGetAttribute(&blocks, cudaDevAttrMultiProcessorCount, 0));
  }
  void run(int kernels, int steps) const {
    for (int i = 0; i < kernels; ++i) work<<<blocks, 1024, 0, stream>>>(out, steps);
  }
  void wait() const { MUST(cudaStreamSynchronize(stream)); }
};

// One step takes about 20 ms, and is queued and then awaited, as a training step is.
std::map<std::string, std::function<void()>> jobs(const Gpu& gpu) {
  cudaGraph_t graph;
  cudaGraphExec_t exec;
  MUST(cudaStreamBeginCapture(gpu.stream, cudaStreamCaptureModeGlobal));
  gpu.run(100, kSteps);
  MUST(cudaStreamEndCapture(gpu.stream, &graph));
  MUST(cudaGraphInstantiate(&exec, graph, 0));
  return {
      {"short", [&] { gpu.run(800, kSteps); }},
      {"long", [&] { gpu.run(4, 200 * kSteps); }},
      {"huge", [&] { gpu.run(1, 2000 * kSteps); }},
      {"graph",
       [&gpu, exec] {
         for (int i = 0; i < 8; ++i) MUST(cudaGraphLaunch(exec, gpu.stream));
       }},
      {"synced",
       [&] {
         for (int i = 0; i < 600; ++i) {
           gpu.run(1, kSteps);
           gpu.wait();
         }
       }},
      {"gappy",
       [&] {  // bound by the host, as eager PyTorch often is: the GPU is a fifth busy
         for (int i = 0; i < 160; ++i) {
           gpu.run(1, kSteps);
           for (const double until = now() + 125e-6; now() < until;) {
           }
         }
       }},
      {"serve", [&] { gpu.run(40, kSteps); }},  // a request of 1 ms, 50 times a second
  };
}

int work_as_asked(bool sleepy) {
  if (sleepy) MUST(cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync));
  const Gpu gpu;
  const auto steps = jobs(gpu);
  std::mt19937 random(1);
  std::uniform_real_distribution<double> pause(0.009, 0.029);
  std::string job;
  for (double end = 0; std::cin >> job >> end;) {
    std::string spans;
    const std::clock_t cpu = std::clock();
    do {
      if (job == "serve") std::this_thread::sleep_for(std::chrono::duration<double>(pause(random)));
      const double from = now();
      steps.at(job)();
      gpu.wait();
      spans += (spans.empty() ? "[" : ",[") + std::to_string(from) + "," + std::to_string(now()) + "]";
    } while (now() < end);
    std::printf("{\"cpu_s\": %f, \"steps\": [%s]}\n", static_cast<double>(std::clock() - cpu) / CLOCKS_PER_SEC,
                spans.c_str());
    std::fflush(stdout);
  }
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> a(argv + 1, argv + argc);
  if (a.size() == 3 && a[0] == "take") return take(a[1], std::stoul(a[2]) * kMiB);
  if (a.size() == 1 && a[0] == "idle") return std::puts("{}") < 0;
  if (a.size() == 1 && a[0] == "calls") return calls();
  if (!a.empty() && a[0] == "work") return work_as_asked(a.size() == 2);
  std::fputs("usage: see the head of probe.cu\n", stderr);
  return 2;
}
