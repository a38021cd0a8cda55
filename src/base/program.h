// Running another tool's command, for its answer.
#pragma once

#include <string>
#include <vector>

#include "base/clock.h"

namespace gpuslice {

/// The file that execvp would run; empty if there is none.
std::string find_program(const std::string& command);

/// As exec takes them, with a null at the end.
std::vector<char*> pointers_to(const std::vector<std::string>& strings);
std::vector<std::string> copy_of(char* const* strings);

struct Answer {
  bool succeeded = false;
  /// Its standard output and error together, trimmed; or why there is none.
  std::string text;
  bool timed_out = false;
};

/// It is killed after `patience`.
Answer ask_program(const std::vector<std::string>& words, char* const* environment, std::string_view input,
                   Duration patience);

}  // namespace gpuslice
