#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

namespace gpuslice::node {

using Json = nlohmann::json;

/// The Kubernetes API server, as a pod reaches it.
class ApiServer {
 public:
  explicit ApiServer(std::string account_dir);

  /// Null if there is no such object. Other failures throw, with the server's message.
  [[nodiscard]] Json get(const std::string& path) const;
  void send(const char* method, const std::string& path, const Json& body) const;

 private:
  [[nodiscard]] Json request(const char* method, const std::string& path, const std::string& body) const;

  std::string account_dir_;
  std::string address_;
};

}  // namespace gpuslice::node
