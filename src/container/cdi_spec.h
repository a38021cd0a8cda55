#pragma once

#include <nlohmann/json.hpp>

#include "container/edits.h"

namespace gpuslice::container {

/// A spec for the Container Device Interface, with one device, which runtimes call KIND=NAME.
struct CdiSpec {
  void add(const Edits& edits);
  /// One that stops a container whose programs would run outside their slice.
  void add_hook(const Libraries& libraries);
  /// A runtime never sees half of the file.
  void write(const std::string& path, std::string_view kind, const std::string& name) const;

  std::string version = "0.5.0";
  nlohmann::json edits = nlohmann::json::object();
};

}  // namespace gpuslice::container
