// Files of settings, as people really save them.
#pragma once

#include <yaml-cpp/yaml.h>

#include <string>
#include <string_view>

namespace gpuslice::config {

constexpr size_t kMaxFile = size_t{64} << 10;

/// A map, or null if the file is empty. Throws, without the file's name, if it is anything else or is too large.
YAML::Node load_yaml(const std::string& path);

/// So that max-memory, Max_Memory and maxMemory are one key.
std::string plain_key(std::string_view key);

}  // namespace gpuslice::config
