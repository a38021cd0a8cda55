// The test driver's devices, contexts and look-up.
#include <dlfcn.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <sstream>
#include <string>

#include "state.h"

using namespace test_driver;

namespace {

constexpr size_t kContextSize = 16 * kMiB;

thread_local std::array<CUcontext, 16> stack;
thread_local size_t depth = 0;

bool has_mps = false;
int multiprocessors = 100;

/// The daemon of nvidia-cuda-mps-control answers with an error's number. The connection lasts as long as the process.
CUresult connect_to_mps() {
  const char* pipes = getenv("CUDA_MPS_PIPE_DIRECTORY");
  if (pipes == nullptr) return CUDA_SUCCESS;
  sockaddr_un address{.sun_family = AF_UNIX};
  (std::string(pipes) + "/control").copy(static_cast<char*>(address.sun_path), sizeof address.sun_path - 1);
  const int daemon = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  constexpr std::string_view kRequest = "client\n";
  std::array<char, 16> answer{};
  if (connect(daemon, reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 ||
      write(daemon, kRequest.data(), kRequest.size()) < 0 || read(daemon, answer.data(), answer.size() - 1) <= 0)
    return CUDA_SUCCESS;  // as the real one does, it goes on alone
  const auto result = static_cast<CUresult>(std::stoi(answer.data()));
  has_mps = result == CUDA_SUCCESS;
  if (const char* share = getenv("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE")) multiprocessors = std::stoi(share);
  return result;
}

CUresult start(CUcontext context, CUdevice device) {
  context->device = device;
  context->group = module::make_group(devices().at(device).object);
  context->alive = module::allocate(context->group, kContextSize) != 0;
  return context->alive ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

void stop(std::unique_lock<std::recursive_mutex>& held, CUcontext context) {
  Engine::get().wait(held, [&] { return idle(context); });
  forget_streams(context);
  forget_memory(context);
  module::free(context->group);  // and with it, everything in the context
  context->alive = false;
}

}  // namespace

std::deque<Device>& test_driver::devices() {
  static auto* const all = new std::deque<Device>;
  return *all;
}

CUcontext test_driver::current() { return depth != 0 ? stack.at(depth - 1) : nullptr; }

API cuInit(unsigned) {
  const auto held = lock();
  if (!devices().empty()) return CUDA_SUCCESS;
  if (getenv("TEST_DRIVER_BROKEN") != nullptr) return CUDA_ERROR_SYSTEM_DRIVER_MISMATCH;
  if (const char* order = getenv("CUDA_DEVICE_ORDER");
      order != nullptr && std::string_view(order) != "PCI_BUS_ID" && std::string_view(order) != "FASTEST_FIRST")
    return CUDA_ERROR_INVALID_DEVICE;
  if (const CUresult failure = connect_to_mps()) return failure;
  const char* visible = getenv("TEST_DRIVER_SHOWS_ALL") == nullptr ? getenv("CUDA_VISIBLE_DEVICES") : nullptr;
  std::istringstream list(visible != nullptr ? visible : "0,1");
  for (std::string item; std::getline(list, item, ',');) {
    size_t gpu = 0;
    while (gpu < kGpus.size() && item != std::to_string(gpu) && item != kGpus[gpu].id) ++gpu;
    if (gpu == kGpus.size()) break;
    devices().push_back({gpu, module::open_gpu(gpu), {}});
  }
  return devices().empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

API cuDriverGetVersion(int* version) {
  const char* given = getenv("TEST_DRIVER_VERSION");
  *version = given != nullptr ? std::stoi(given) : CUDA_VERSION;
  return CUDA_SUCCESS;
}

API cuGetErrorString(CUresult, const char** text) {
  *text = "the test driver failed as asked";
  return CUDA_SUCCESS;
}

API cuDeviceGetCount(int* count) {
  *count = static_cast<int>(devices().size());
  return CUDA_SUCCESS;
}

API cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return static_cast<size_t>(ordinal) < devices().size() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

API cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  kGpus[devices().at(device).gpu].uuid_bytes.copy(uuid->bytes, sizeof uuid->bytes);
  return CUDA_SUCCESS;
}

API cuDeviceGetName(char* name, int size, CUdevice device) {
  const char* given = getenv("TEST_DRIVER_NAME");
  std::strncpy(name, given != nullptr ? given : kGpus[devices().at(device).gpu].name, size);
  return CUDA_SUCCESS;
}

API cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  *value = attribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED ? 1 : 0;
  if (attribute == CU_DEVICE_ATTRIBUTE_MPS_ENABLED) *value = has_mps ? 1 : 0;
  if (attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *value = multiprocessors;
  if (attribute == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID) *value = static_cast<int>(devices().at(device).gpu) + 1;
  return CUDA_SUCCESS;
}

API cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  *can = device != peer ? 1 : 0;
  return CUDA_SUCCESS;
}

API cuDeviceGetP2PAttribute(int* value, CUdevice_P2PAttribute, CUdevice, CUdevice) {
  *value = 1;
  return CUDA_SUCCESS;
}

API cuCtxEnablePeerAccess(CUcontext peer, unsigned) {
  return peer != current() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

API cuDeviceTotalMem_v2(size_t* total, CUdevice device) {
  *total = kGpus[devices().at(device).gpu].total;
  return CUDA_SUCCESS;
}

API cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  const auto held = lock();
  *context = &devices().at(device).primary;
  const CUresult result = (*context)->alive ? CUDA_SUCCESS : start(*context, device);
  if (result == CUDA_SUCCESS) ++(*context)->retained;
  return result;
}

API cuDevicePrimaryCtxRelease_v2(CUdevice device) {
  auto held = lock();
  CUcontext context = &devices().at(device).primary;
  if (--context->retained == 0 && context->alive) stop(held, context);
  return CUDA_SUCCESS;
}

API cuDevicePrimaryCtxRelease(CUdevice device) { return cuDevicePrimaryCtxRelease_v2(device); }

API cuDevicePrimaryCtxReset_v2(CUdevice device) {
  auto held = lock();
  if (devices().at(device).primary.alive) stop(held, &devices().at(device).primary);
  return CUDA_SUCCESS;
}

API cuDevicePrimaryCtxGetState(CUdevice device, unsigned*, int* active) {
  const auto held = lock();
  *active = devices().at(device).primary.alive ? 1 : 0;
  return CUDA_SUCCESS;
}

API cuCtxPushCurrent_v2(CUcontext context) {
  const auto held = lock();
  require(context != nullptr && context->alive, "a destroyed context was made current");
  stack.at(depth++) = context;
  return CUDA_SUCCESS;
}

API cuCtxPopCurrent_v2(CUcontext* context) {
  *context = stack.at(--depth);
  return CUDA_SUCCESS;
}

API cuCtxSetCurrent(CUcontext context) {
  depth = std::max<size_t>(depth, 1);
  stack.at(depth - 1) = context;
  return CUDA_SUCCESS;
}

API cuCtxGetCurrent(CUcontext* context) {
  *context = current();
  return CUDA_SUCCESS;
}

API cuCtxGetDevice(CUdevice* device) {
  *device = current()->device;
  return CUDA_SUCCESS;
}

API cuCtxCreate_v2(CUcontext* context, unsigned, CUdevice device) {
  const auto held = lock();
  *context = new CUctx_st;
  const CUresult result = start(*context, device);
  return result == CUDA_SUCCESS ? cuCtxPushCurrent_v2(*context) : result;
}

API cuCtxDestroy_v2(CUcontext context) {
  auto held = lock();
  stop(held, context);
  if (current() == context) --depth;
  return CUDA_SUCCESS;
}

// A green context is a part of the primary one, which owns what is allocated in it.
API cuGreenCtxCreate(CUgreenCtx* green, CUdevResourceDesc, CUdevice device, unsigned) {
  CUcontext primary = nullptr;
  const CUresult result = cuDevicePrimaryCtxRetain(&primary, device);
  *green = reinterpret_cast<CUgreenCtx>(new CUctx_st{.device = device, .alive = true, .group = primary->group});
  return result;
}

API cuCtxFromGreenCtx(CUcontext* context, CUgreenCtx green) {
  *context = reinterpret_cast<CUcontext>(green);
  return CUDA_SUCCESS;
}

API cuGreenCtxDestroy(CUgreenCtx green) {
  return cuDevicePrimaryCtxRelease_v2(reinterpret_cast<CUcontext>(green)->device);
}

API cuCtxSynchronize() {
  auto held = lock();
  spoil_captures(current());
  // Only for what has been launched so far.
  const auto left = std::make_shared<size_t>(0);
  for (const std::shared_ptr<Lane>& lane : busy_lanes(current())) {
    ++*left;
    Engine::get().submit(lane, {.finish = [left] { --*left; }});
  }
  Engine::get().wait(held, [&] { return *left == 0; });
  return CUDA_SUCCESS;
}

/// Second versions arrived with CUDA 3.2, for all that this driver knows.
API cuGetProcAddress_v2(const char* name, void** function, int version, cuuint64_t flags,
                        CUdriverProcAddressQueryResult* status) {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&stop), &self);
  void* library = dlopen(self.dli_fname, RTLD_NOLOAD | RTLD_LAZY);
  *function = nullptr;
  for (const char* suffix : {version >= 3020 ? "_v2" : "", ""}) {
    for (const char* flavour : {(flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) != 0 ? "_ptsz" : "", ""}) {
      if (*function == nullptr) *function = dlsym(library, (std::string(name) + suffix + flavour).c_str());
    }
  }
  if (status != nullptr)
    *status = *function != nullptr ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  return version > CUDA_VERSION ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}
