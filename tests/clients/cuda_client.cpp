// A CUDA program for tests that Python is too slow or too serial for. It links to libcuda.so.1.
//
//   cuda_client PTX load MICROSECONDS SYNC_EVERY eager|graph|per-thread START END
//       runs kernels until END, and prints the seconds of work finished in each second from START
//   cuda_client PTX threads    many threads, streams, events, callbacks, captures and allocations
//   cuda_client PTX kills N    kills N workers at random moments, and prints the free memory before and after
//   cuda_client PTX crowd N    starts N processes at once; each waits for all to have a context
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cmath>
#include <csignal>
#include <iostream>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "devices/nvidia/cuda_api.h"

namespace {

void must(CUresult result, int line = __builtin_LINE()) {
  if (result == CUDA_SUCCESS) return;
  std::cerr << "cuda_client: error " << result << " at line " << line << std::endl;
  _exit(3);
}

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

std::atomic<uint32_t>* shared_words() {
  return static_cast<std::atomic<uint32_t>*>(
      mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
}

struct Gpu {
  explicit Gpu(const std::string& ptx) {
    CUmodule module = nullptr;
    must(cuInit(0));
    must(cuDevicePrimaryCtxRetain(&context, 0));
    must(cuCtxSetCurrent(context));
    must(cuModuleLoad(&module, ptx.c_str()));
    must(cuModuleGetFunction(&kernel, module, "spin"));
    must(cuMemHostRegister_v2(finished, 4096, CU_MEMHOSTREGISTER_DEVICEMAP));
    must(cuMemHostGetDevicePointer_v2(&counters, finished, 0));
  }

  void spin(CUstream stream, int64_t microseconds, size_t counter = 0) const {
    CUdeviceptr word = counters + counter * sizeof *finished;
    int64_t nanoseconds = microseconds * 1000;
    std::array<void*, 2> parameters{&word, &nanoseconds};
    must(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, parameters.data(), nullptr));
  }

  CUgraphExec capture(CUstream stream, int kernels, int64_t microseconds, size_t counter = 0) const {
    CUgraph graph = nullptr;
    CUgraphExec exec = nullptr;
    must(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    for (int i = 0; i < kernels; ++i) spin(stream, microseconds, counter);
    must(cuStreamEndCapture(stream, &graph));
    must(cuGraphInstantiateWithFlags(&exec, graph, 0));
    return exec;
  }

  CUcontext context = nullptr;
  CUfunction kernel = nullptr;
  std::atomic<uint32_t>* finished = shared_words();
  CUdeviceptr counters = 0;
};

CUstream new_stream() {
  CUstream stream = nullptr;
  must(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

void load(const Gpu& gpu, int64_t microseconds, int sync_every, const std::string& how, double start, double end) {
  CUstream stream = how == "per-thread" ? CU_STREAM_PER_THREAD : new_stream();
  CUgraphExec graph = how == "graph" ? gpu.capture(stream, 20, microseconds) : nullptr;
  std::thread([&] {
    uint32_t before = 0;
    for (int second = 0; second <= std::lround(end - start); ++second) {
      std::this_thread::sleep_for(std::chrono::duration<double>(start + second - now()));
      const uint32_t count = *gpu.finished;
      if (second != 0) std::cout << (count - before) * 1e-6 * static_cast<double>(microseconds) << std::endl;
      before = count;
    }
    _exit(0);
  }).detach();
  for (int launched = 1;; ++launched) {
    graph != nullptr ? must(cuGraphLaunch(graph, stream)) : gpu.spin(stream, microseconds);
    if (sync_every != 0 && launched % sync_every == 0) must(cuStreamSynchronize(stream));
  }
}

/// Returns how many kernels and callbacks it queued.
uint32_t churn(const Gpu& gpu, size_t thread, std::atomic<uint32_t>& callbacks) {
  must(cuCtxSetCurrent(gpu.context));
  uint32_t queued = 0;
  for (int round = 0; round < 30; ++round, queued += 9) {
    const std::array streams{new_stream(), new_stream()};
    CUevent event = nullptr;
    CUdeviceptr block = 0;
    must(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    must(cuMemAllocAsync(&block, 1 << 20, streams[0]));
    for (size_t turn = 0; turn < 4; ++turn) {
      gpu.spin(streams[turn % 2], 100, thread);
      must(cuEventRecord(event, streams[turn % 2]));
      must(cuStreamWaitEvent(streams[1 - turn % 2], event, 0));
    }
    must(cuGraphLaunch(gpu.capture(streams[0], 3, 50, thread), streams[0]));
    gpu.spin(CU_STREAM_PER_THREAD, 50, thread);
    must(cuLaunchHostFunc(
        streams[1], [](void* count) { ++*static_cast<std::atomic<uint32_t>*>(count); }, &callbacks));
    must(cuMemFreeAsync(block, streams[0]));
    must(cuEventDestroy_v2(event));
    for (CUstream stream : streams) must(cuStreamDestroy_v2(stream));
  }
  return queued;
}

void threads(const Gpu& gpu) {
  constexpr size_t kThreads = 8;
  std::atomic<uint32_t> queued{0};
  std::atomic<uint32_t> finished{0};
  {
    std::vector<std::jthread> running;
    for (size_t thread = 0; thread < kThreads; ++thread)
      running.emplace_back([&, thread] { queued += churn(gpu, thread, finished); });
  }
  must(cuCtxSynchronize());
  for (size_t thread = 0; thread < kThreads; ++thread) finished += gpu.finished[thread];
  std::cout << queued << " " << finished << std::endl;
}

template <class Body>
pid_t start(Body body) {
  const pid_t child = fork();
  if (child != 0) return child;
  body();
  _exit(0);
}

int status_of(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

void print_free_memory(const std::string& ptx) {
  status_of(start([&] {
    const Gpu gpu(ptx);
    size_t free = 0;
    size_t total = 0;
    CUdeviceptr all = 0;
    must(cuMemGetInfo_v2(&free, &total));
    must(cuMemAlloc_v2(&all, free >> 21 << 21));
    std::cout << free << std::endl;
  }));
}

[[noreturn]] void work_until_killed(const std::string& ptx, uint32_t seed, std::atomic<uint32_t>& ready) {
  const Gpu gpu(ptx);
  CUstream stream = new_stream();
  std::array<CUdeviceptr, 8> blocks{};
  ready = 1;
  for (std::minstd_rand random(seed);;) {
    CUdeviceptr& block = blocks.at(random() % blocks.size());
    if (block != 0) must(cuMemFree_v2(block));
    if (cuMemAlloc_v2(&block, (1 + random() % 128) << 20) != CUDA_SUCCESS) block = 0;
    if (random() % 16 == 0) gpu.spin(stream, 20);
  }
}

int kills(const std::string& ptx, int count) {
  print_free_memory(ptx);
  std::minstd_rand random(7);
  const pid_t survivor = start([&] { work_until_killed(ptx, 1, *shared_words()); });
  std::atomic<uint32_t>& ready = *shared_words();
  for (int i = 0; i < count; ++i) {
    ready = 0;
    const auto seed = static_cast<uint32_t>(random());
    const pid_t victim = start([&] { work_until_killed(ptx, seed, ready); });
    while (seed % 4 != 0 && ready == 0 && waitpid(victim, nullptr, WNOHANG) == 0) usleep(50);  // a quarter die starting
    usleep(static_cast<useconds_t>(random() % 800));
    kill(victim, SIGKILL);
    if (status_of(victim) != SIGKILL) return 1;
  }
  kill(survivor, SIGKILL);
  if (status_of(survivor) != SIGKILL) return 1;
  print_free_memory(ptx);
  return 0;
}

int crowd(const std::string& ptx, uint32_t count) {
  std::atomic<uint32_t>& arrived = *shared_words();
  std::vector<pid_t> children;
  for (uint32_t i = 0; i < count; ++i) {
    children.push_back(start([&] {
      alarm(120);
      const Gpu gpu(ptx);
      for (++arrived; arrived < count;) usleep(50'000);
    }));
  }
  int failures = 0;
  for (const pid_t child : children) failures |= status_of(child);
  std::cout << arrived << std::endl;
  return failures != 0 ? 1 : 0;
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const std::string& ptx = words[0];
  if (words[1] == "kills") return kills(ptx, std::stoi(words[2]));
  if (words[1] == "crowd") return crowd(ptx, std::stoi(words[2]));
  const Gpu gpu(ptx);
  if (words[1] == "load")
    load(gpu, std::stoi(words[2]), std::stoi(words[3]), words[4], std::stod(words[5]), std::stod(words[6]));
  threads(gpu);
}
