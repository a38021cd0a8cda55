#include "node/api_server.h"

#include <httplib.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"

namespace gpuslice::node {
namespace {

constexpr Duration kTimeout = 8s;
constexpr int kNotFound = 404;
constexpr int kConflict = 409;

}  // namespace

std::string checked_name(const std::string& name) {
  if (name.empty() || name.front() == '.' || !std::all_of(name.begin(), name.end(), is_name_character))
    throw Error("'{}' is not a Kubernetes name", printable(name.substr(0, 80)));
  return name;
}

ApiServer::ApiServer(std::string account_dir) : account_dir_(std::move(account_dir)) {
  const char* host = getenv("KUBERNETES_SERVICE_HOST");
  const char* port = getenv("KUBERNETES_SERVICE_PORT");
  if (host == nullptr || port == nullptr)
    throw Error("this mode needs KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT, as a pod has");
  host_ = host;
  port_ = static_cast<int>(parse_count(port, UINT16_MAX));
}

ApiServer::~ApiServer() = default;

bool ApiServer::is_given(const std::string& account_dir) {
  return getenv("KUBERNETES_SERVICE_HOST") != nullptr && std::filesystem::exists(account_dir + "/token");
}

Json ApiServer::get(const std::string& path) const { return request("GET", path, ""); }

void ApiServer::send(const char* method, const std::string& path, const Json& body) const {
  if (request(method, path, body.dump(-1, ' ', false, Json::error_handler_t::replace)).is_null())
    throw Error("the API server has no {}; claims need Kubernetes 1.34 or later", path);
}

Json ApiServer::request(const char* method, const std::string& path, const std::string& body) const {
  std::string token;  // read each time, because the kubelet replaces it
  if (!(std::ifstream(account_dir_ + "/token") >> token)) throw system_error("read", account_dir_ + "/token");
  std::unique_ptr<httplib::SSLClient> client;
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    client = std::move(idle_.back());
    idle_.pop_back();
  } else {
    client = std::make_unique<httplib::SSLClient>(host_, port_);
    client->set_ca_cert_path(account_dir_ + "/ca.crt");
    client->set_keep_alive(true);
    client->set_tcp_nodelay(true);
    client->set_url_encode(false);
    client->set_connection_timeout(kTimeout);
    client->set_read_timeout(kTimeout);
  }
  const std::string address =
      host_.find(':') != std::string::npos ? fmt::format("[{}]:{}", host_, port_) : fmt::format("{}:{}", host_, port_);
  httplib::Request request;
  request.method = method;
  request.path = path;
  request.body = body;
  request.headers = {{"Host", address}, {"Authorization", "Bearer " + token}, {"Content-Type", "application/json"}};
  const httplib::Result result = client->send(request);
  if (!result) throw Error("cannot reach the API server at {}: {}", address, httplib::to_string(result.error()));
  {
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(client));
  }

  if (result->status == kNotFound) return nullptr;
  Json reply = Json::parse(result->body, nullptr, false);
  if (reply.is_object() && (result->status / 100 == 2 || (result->status == kConflict && request.method == "POST")))
    return reply;
  throw Error("the API server refuses {} {} ({}): {}", method, path, result->status,
              printable(reply.is_object() ? reply.value("message", "") : result->body.substr(0, 200)));
}

}  // namespace gpuslice::node
