// The OpenCL loader's layer: turns calls.def into a dispatch table, and into extension addresses.
#include <CL/cl_layer.h>
#include <dlfcn.h>

#include <cstring>
#include <string_view>

#include "guest/opencl/command_queue.h"
#include "guest/opencl/memory.h"

namespace gpuslice::guest::opencl {
namespace {

#define CORE ROW
#define EXTENSION ROW

enum Row : size_t {
#define ROW(name, handler) kRow_##name,
#include "guest/opencl/calls.def"
#undef ROW
  kRows
};

constexpr std::array<std::string_view, kRows> kNames{
#define ROW(name, handler) #name,
#include "guest/opencl/calls.def"
#undef ROW
};

/// What each hook calls: the loader's next function, or the one that a driver gave for an extension.
constinit std::array<std::atomic<void*>, kRows> reals{};

template <Row kRow, class Handler, class Signature>
struct Hook;

template <Row kRow, class Handler, class Result, class... Args>
struct Hook<kRow, Handler, Result(Args...)> {
  static Result call(Args... args) noexcept {
    const Uncancellable uncancellable;
    if (trace == nullptr) [[likely]]
      return Handler::call(real(), args...);
    TracedCall traced(*trace, kNames[kRow]);
    if constexpr (std::is_void_v<Result>) {
      Handler::call(&in_driver, args...);
    } else if constexpr (std::is_pointer_v<Result>) {
      // The status comes through an argument, which the program may have left null.
      cl_int status = CL_SUCCESS;
      const Result made = Handler::call(&in_driver, replacing(&status, args)...);
      if (auto* wanted = among<cl_int*>(args...)) *wanted = status;
      traced.returns(made == nullptr && status == CL_SUCCESS ? -1 : status);
      return made;
    } else {
      return traced.returns(Handler::call(&in_driver, args...));
    }
  }

  static Result in_driver(Args... args) {
    const TracedCall::InDriver timed(kNames[kRow]);
    return real()(args...);
  }

  static auto real() { return reinterpret_cast<Result (*)(Args...)>(reals[kRow].load()); }
};

/// A handler that is one plain function.
template <auto kFunction>
struct Plain {
  static auto call(auto... args) noexcept { return kFunction(args...); }
};

void* swap_for_hook(cl_platform_id platform, std::string_view name, void* function);

struct LookUp {
  template <class Real, class... Args>
  static void* call(Real real, Args... args) noexcept {
    void* function = real(args...);
    if (function == nullptr) return nullptr;
    return guarded<void*>(
        nullptr, [&] { return swap_for_hook(among<cl_platform_id>(args...), among<const char*>(args...), function); });
  }
};

#define HOOK(name, handler) (&Hook<kRow_##name, handler, decltype(::name)>::call)

#undef CORE
#undef EXTENSION

struct Entry {
  void* hook;
  bool extension;
};

void* swap_for_hook(cl_platform_id platform, std::string_view name, void* function) {
  const std::array<Entry, kRows> entries{
#define CORE(name, handler) Entry{reinterpret_cast<void*>(HOOK(name, handler)), false},
#define EXTENSION(name, handler) Entry{reinterpret_cast<void*>(HOOK(name, handler)), true},
#include "guest/opencl/calls.def"
#undef CORE
#undef EXTENSION
  };
  for (size_t row = 0; row < kRows; ++row) {
    if (kNames[row] != name) continue;
    if (!entries[row].extension) return entries[row].hook;
    if (platform != nullptr && !has_slice_device(platform)) return function;
    void* earlier = nullptr;
    if (!reals[row].compare_exchange_strong(earlier, function) && earlier != function) {
      throw Error("withholding {}: it can be held to the slice's limits on only one platform at a time", name);
    }
    return entries[row].hook;
  }
  return function;
}

constinit cl_icd_dispatch dispatch{};
constinit std::atomic<bool> started{false};

cl_int start(cl_uint entries, const cl_icd_dispatch* target, cl_uint* count, const cl_icd_dispatch** result) {
  if (target == nullptr || count == nullptr || result == nullptr) return CL_INVALID_VALUE;
  constexpr cl_uint kEntries = sizeof(cl_icd_dispatch) / sizeof(void*);
  // A second loader in the process, or a second mention of us, shares the first one's tables. Loaders
  // reach drivers through the objects that they are given, so either serves.
  if (!started.exchange(true)) {
    // So the first must stay, although the plug-in that brought it in is unloaded.
    for (const auto* part :
         {reinterpret_cast<const void*>(target), reinterpret_cast<const void*>(target->clGetPlatformIDs)}) {
      if (Dl_info loader{}; dladdr(part, &loader) != 0)
        dlopen(loader.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    }
    std::memcpy(&next, target, std::min(entries, kEntries) * sizeof(void*));
#define CORE(name, handler)                                      \
  reals[kRow_##name] = reinterpret_cast<void*>(next.name);       \
  if (next.name != nullptr) dispatch.name = HOOK(name, handler); \
  if (next.name != nullptr && trace != nullptr) next.name = Hook<kRow_##name, handler, decltype(::name)>::in_driver;
#define EXTENSION(name, handler)
#include "guest/opencl/calls.def"
#undef CORE
#undef EXTENSION
  }
  guarded(false, [] { return slice().launches_paced = true; });
  *count = std::min(entries, kEntries);
  *result = &dispatch;
  return CL_SUCCESS;
}

}  // namespace
}  // namespace gpuslice::guest::opencl

GPUSLICE_EXPORT cl_int clGetLayerInfo(cl_layer_info param_name, size_t param_value_size, void* param_value,
                                      size_t* param_value_size_ret) {
  static constexpr cl_layer_api_version kVersion = CL_LAYER_API_VERSION_100;
  static constexpr std::array<char, 9> kName{"gpuslice"};
  if (param_name != CL_LAYER_API_VERSION && param_name != CL_LAYER_NAME) return CL_INVALID_VALUE;
  const auto answer = param_name == CL_LAYER_NAME ? gpuslice::bytes_of(kName) : gpuslice::bytes_of(kVersion);
  if (param_value != nullptr && param_value_size < answer.size()) return CL_INVALID_VALUE;
  if (param_value != nullptr) std::memcpy(param_value, answer.data(), answer.size());
  if (param_value_size_ret != nullptr) *param_value_size_ret = answer.size();
  return CL_SUCCESS;
}

GPUSLICE_EXPORT cl_int clInitLayer(cl_uint num_entries, const cl_icd_dispatch* target_dispatch,
                                   cl_uint* num_entries_ret, const cl_icd_dispatch** layer_dispatch_ret) {
  return gpuslice::guest::opencl::start(num_entries, target_dispatch, num_entries_ret, layer_dispatch_ret);
}

/// Newer Khronos loaders skip, in silence, a layer that lacks this.
GPUSLICE_EXPORT cl_int clInitLayerWithProperties(cl_uint num_entries, const cl_icd_dispatch* target_dispatch,
                                                 cl_uint* num_entries_ret, const cl_icd_dispatch** layer_dispatch_ret,
                                                 const cl_properties* /*properties*/) {
  return gpuslice::guest::opencl::start(num_entries, target_dispatch, num_entries_ret, layer_dispatch_ret);
}
