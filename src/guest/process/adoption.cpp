// A program that is in no slice, and is a login or has HAMi's variables, is started again in one before it runs.
#include <dlfcn.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <vector>

#include "base/text.h"
#include "guest/boundary.h"
#include "guest/process/slice_paths.h"
#include "state/environment.h"

namespace gpuslice::guest {
namespace {

std::string resolved(const std::string& path) {
  std::array<char, PATH_MAX> room{};
  return realpath(path.c_str(), room.data()) != nullptr ? room.data() : path;
}

bool asks_for_limits() {
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (text.starts_with("CUDA_DEVICE_MEMORY_LIMIT=") || text.starts_with("CUDA_DEVICE_MEMORY_LIMIT_") ||
        text.starts_with("CUDA_DEVICE_SM_LIMIT="))
      return true;
  }
  return false;
}

bool hand_over(std::string verb, std::string_view purpose, std::span<char*> words) {
  // Loaded later than at the start, it is too late: the program has already run.
  if (dlsym(dlopen(nullptr, RTLD_LAZY), "gpuslice_slice_dir") == nullptr)
    throw Error("{} must be preloaded to {}", kPreloadName, purpose);
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&asks_for_limits), &self);
  std::string command = resolved(fmt::format("{}/../../bin/gpuslice", dir_name(resolved(self.dli_fname))));
  std::string program = resolved("/proc/self/exe");
  if (program == command) return true;
  std::vector<char*> arguments{command.data(), verb.data(), program.data()};
  arguments.insert(arguments.end(), words.begin(), words.end());
  arguments.push_back(nullptr);
  execv(command.c_str(), arguments.data());
  throw system_error(fmt::format("{} without", purpose), command);
}

/// Whatever has become of the command, the login goes on.
void log_in(std::span<char*> words) {
  // In place, since bash has an unsetenv of its own.
  char** kept = environ;
  for (char** each = environ; *each != nullptr; ++each) {
    if (std::string_view entry = *each; take_item(entry, "=") != kLoginVariable) *kept++ = *each;
  }
  *kept = nullptr;
  if (slice_paths() != nullptr || guarded(false, [&] { return hand_over("adopt-login", "limit a login", words); }))
    return;
  say("this login has no GPU");
  std::vector<char*> room(confined_size(environ, {}));
  execve(resolved("/proc/self/exe").c_str(), words.data(), confine(environ, {}, room));
}

[[gnu::constructor]] void on_load(int count, char** words) {
  constexpr int kFailed = 125;
  const std::span command(words, static_cast<size_t>(count));
  if (getauxval(AT_SECURE) != 0) return;
  if (getenv(kLoginVariable) != nullptr) return log_in(command);
  if (slice_paths() != nullptr || !asks_for_limits()) return;
  const char* deviceless = getenv(kDevicelessVariable);
  if (deviceless != nullptr && std::to_string(getpid()) == deviceless)
    return static_cast<void>(unsetenv(kDevicelessVariable));
  if (!guarded(false, [&] { return hand_over("adopt", "enforce HAMi's variables", command); })) _exit(kFailed);
}

}  // namespace
}  // namespace gpuslice::guest
