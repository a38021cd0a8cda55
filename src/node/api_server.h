#pragma once

#include <memory>
#include <mutex>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

namespace httplib {
class SSLClient;
}

namespace gpuslice::node {

using Json = nlohmann::json;

constexpr std::string_view kResourceApi = "/apis/resource.k8s.io/v1";

/// Throws unless it can go into a path, here or on the API server.
std::string checked_name(const std::string& name);

/// The Kubernetes API server, as a pod reaches it.
class ApiServer {
 public:
  explicit ApiServer(std::string account_dir);
  ~ApiServer();

  /// Whether this process has been given its address and an account.
  static bool is_given(const std::string& account_dir);

  /// Null if there is no such object. Other failures throw, with the server's message.
  [[nodiscard]] Json get(const std::string& path) const;
  /// Making an object that exists is no failure.
  void send(const char* method, const std::string& path, const Json& body) const;

 private:
  [[nodiscard]] Json request(const char* method, const std::string& path, const std::string& body) const;

  std::string account_dir_;
  std::string host_;
  int port_ = 0;
  mutable std::mutex mutex_;
  /// Connections that are open, and not in use.
  mutable std::vector<std::unique_ptr<httplib::SSLClient>> idle_;
};

}  // namespace gpuslice::node
