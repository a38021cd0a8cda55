#include "guest/process/restart.h"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <climits>

#include "base/program.h"
#include "state/environment.h"

namespace gpuslice::guest {

void restart_with(std::string_view list, std::string_view item, char** words) {
  const char* value = variable_in(environ, list);
  const std::string_view rest = value != nullptr ? value : "";
  const std::string start = fmt::format("{}=", list);
  std::vector<std::string> environment = copy_of(environ);
  std::erase_if(environment, [&](const std::string& entry) { return entry.starts_with(start); });
  environment.push_back(fmt::format("{}{}{}{}", start, item, rest.empty() ? "" : ":", rest));
  std::array<char, PATH_MAX> program{};
  if (realpath("/proc/self/exe", program.data()) != nullptr)
    execve(program.data(), words, pointers_to(environment).data());
}

}  // namespace gpuslice::guest
