#include "node/api_server.h"

#include <curl/curl.h>

#include <fstream>
#include <memory>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"

namespace gpuslice::node {
namespace {

size_t collect(char* data, size_t /*one*/, size_t size, void* text) {
  static_cast<std::string*>(text)->append(data, size);
  return size;
}

}  // namespace

ApiServer::ApiServer(std::string account_dir) : account_dir_(std::move(account_dir)) {
  const char* host = getenv("KUBERNETES_SERVICE_HOST");
  const char* port = getenv("KUBERNETES_SERVICE_PORT");
  if (host == nullptr || port == nullptr)
    throw Error("dra needs KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT, as a pod has");
  address_ = std::string_view(host).find(':') != std::string_view::npos ? fmt::format("https://[{}]:{}", host, port)
                                                                        : fmt::format("https://{}:{}", host, port);
  curl_global_init(CURL_GLOBAL_DEFAULT);
}

Json ApiServer::get(const std::string& path) const { return request("GET", path, ""); }

void ApiServer::send(const char* method, const std::string& path, const Json& body) const {
  if (request(method, path, body.dump(-1, ' ', false, Json::error_handler_t::replace)).is_null())
    throw Error("the API server has no {}; dra needs Kubernetes 1.34 or later", path);
}

Json ApiServer::request(const char* method, const std::string& path, const std::string& body) const {
  std::string token;  // read each time, because the kubelet replaces it
  if (!(std::ifstream(account_dir_ + "/token") >> token)) throw system_error("read", account_dir_ + "/token");
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl(curl_easy_init(), curl_easy_cleanup);
  const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
      curl_slist_append(curl_slist_append(nullptr, ("Authorization: Bearer " + token).c_str()),
                        "Content-Type: application/json"),
      curl_slist_free_all);
  std::string text;
  curl_easy_setopt(curl.get(), CURLOPT_URL, (address_ + path).c_str());
  curl_easy_setopt(curl.get(), CURLOPT_CUSTOMREQUEST, method);
  curl_easy_setopt(curl.get(), CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl.get(), CURLOPT_CAINFO, (account_dir_ + "/ca.crt").c_str());
  curl_easy_setopt(curl.get(), CURLOPT_CAPATH, nullptr);
  curl_easy_setopt(curl.get(), CURLOPT_TIMEOUT, 10L);
  curl_easy_setopt(curl.get(), CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEFUNCTION, collect);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEDATA, &text);
  if (!body.empty()) curl_easy_setopt(curl.get(), CURLOPT_POSTFIELDS, body.c_str());
  if (const CURLcode failure = curl_easy_perform(curl.get()))
    throw Error("cannot reach the API server at {}: {}", address_, curl_easy_strerror(failure));

  long status = 0;
  curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &status);
  if (status == 404) return nullptr;
  Json reply = Json::parse(text, nullptr, false);
  if (status / 100 == 2 && reply.is_object()) return reply;
  throw Error("the API server refuses {} {} ({}): {}", method, path, status,
              printable(reply.is_object() ? reply.value("message", "") : text.substr(0, 200)));
}

}  // namespace gpuslice::node
