#include "node/webhook/server.h"

#include <httplib.h>
#include <openssl/evp.h>

#include <filesystem>

#include "node/api_server.h"
#include "node/chore.h"
#include "node/http.h"
#include "node/quantity.h"
#include "node/webhook/translation.h"

namespace gpuslice::node::webhook {
namespace {

/// The API server's own limit on an object. A review of an update has two.
constexpr size_t kMaxBody = size_t{6} << 20;
constexpr int kMaxDepth = 100;
constexpr Duration kSizesPeriod = 5s;
/// A connection that is kept open has a thread.
constexpr size_t kThreads = 128;

std::string base64(const std::string& text) {
  std::string encoded((text.size() + 2) / 3 * 4 + 1, '\0');
  encoded.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(encoded.data()),
                                 reinterpret_cast<const unsigned char*>(text.data()), static_cast<int>(text.size())));
  return encoded;
}

Sizes read_sizes(const ApiServer& server) {
  const Json slices = server.get(fmt::format("{}/resourceslices?fieldSelector=spec.driver=gpuslice", kResourceApi));
  if (slices.is_null()) throw Error("the API server has no ResourceSlices; claims need Kubernetes 1.34 or later");
  const auto bytes = [](const Json& device, const Json::json_pointer& place) {
    return Bytes{static_cast<uint64_t>(parse_quantity(device.at(place).get<std::string>()))};
  };
  Sizes sizes;
  for (const Json& slice : slices.at("items")) {
    for (const Json& device : slice.value("/spec/devices"_json_pointer, Json::array())) {
      const Bytes most = bytes(device, "/capacity/memory/requestPolicy/validRange/max"_json_pointer);
      Bytes& least_most = sizes.try_emplace(bytes(device, "/capacity/memory/value"_json_pointer), most).first->second;
      least_most = std::min(least_most, most);
    }
  }
  return sizes;
}

class Reviewer {
 public:
  explicit Reviewer(const Options& options) : options_(options), server_(options.account_dir) {}

  void refresh_sizes() {
    const Sizes sizes = read_sizes(server_);
    const std::scoped_lock lock(mutex_);
    sizes_ = sizes;
  }

  [[nodiscard]] std::optional<Sizes> sizes() const {
    const std::scoped_lock lock(mutex_);
    return sizes_;
  }

  /// Throws if the body is no AdmissionReview.
  Json review(const std::string& body) {
    const auto shallow = [](int depth, Json::parse_event_t, Json&) {
      if (depth > kMaxDepth) throw Error("it is nested more than {} deep", kMaxDepth);
      return true;
    };
    const Json request = std::move(Json::parse(body, shallow).at("request"));
    Json response{{"uid", request.at("uid")}, {"allowed", true}};
    try {
      const Json patch = request.at("kind").at("kind") == "Pod" ? edit_pod(request) : check_workload(request);
      if (!patch.empty()) response.update({{"patchType", "JSONPatch"}, {"patch", base64(patch.dump())}});
    } catch (const std::exception& error) {
      response.update(
          {{"allowed", false}, {"status", {{"code", 400}, {"message", fmt::format("gpuslice: {}", error.what())}}}});
    }
    return {{"apiVersion", "admission.k8s.io/v1"}, {"kind", "AdmissionReview"}, {"response", response}};
  }

 private:
  /// A node may have joined since the sizes were read, so they are read again before a refusal.
  std::vector<Json> translate_by_sizes(Json& pod) {
    const Json original = pod;
    if (const std::optional<Sizes> known = sizes()) {
      try {
        return translate(pod, &*known, options_.kept_schedulers);
      } catch (const Error&) {
        translate(pod = original, nullptr, options_.kept_schedulers);
      }
    }
    refresh_sizes();
    const std::optional<Sizes> known = sizes();
    return translate(pod = original, &*known, options_.kept_schedulers);
  }

  Json edit_pod(const Json& request) {
    if (request.value("operation", "CREATE") != "CREATE") return {};
    Json pod = request.at("object");
    for (const Json& wanted : translate_by_sizes(pod)) {
      if (request.value("dryRun", false)) break;
      const std::string all = fmt::format("{}/namespaces/{}/resourceclaimtemplates", kResourceApi,
                                          checked_name(request.at("namespace").get<std::string>()));
      if (server_.get(fmt::format("{}/{}", all, wanted.at("metadata").at("name").get<std::string>())).is_null())
        server_.send("POST", all, wanted);
    }
    return Json::diff(request.at("object"), pod);
  }

  /// Only so that `kubectl apply` shows a refusal. Its pods are edited when they are made.
  Json check_workload(const Json& request) {
    for (const std::string path : {"/spec/template", "/spec/jobTemplate/spec/template"}) {
      const Json::json_pointer place("/object" + path);
      const Json::json_pointer before("/oldObject" + path);
      if (!request.contains(place) || (request.contains(before) && request.at(before) == request.at(place))) continue;
      Json pod = request.at(place);
      try {
        // It may be applied before the first node has a GPU.
        if (sizes().value_or(Sizes{}).empty())
          translate(pod, nullptr, {});
        else
          translate_by_sizes(pod);
      } catch (const Error& error) {
        throw Error("in the pod's template, {}", error.what());
      }
    }
    return {};
  }

  const Options& options_;
  const ApiServer server_;
  mutable std::mutex mutex_;
  std::optional<Sizes> sizes_;
};

std::unique_ptr<httplib::Server> make_server(const std::string& tls_dir, Reviewer& reviewer) {
  auto server = std::make_unique<httplib::SSLServer>((tls_dir + "/tls.crt").c_str(), (tls_dir + "/tls.key").c_str());
  if (!server->is_valid()) throw Error("--tls-dir {}: needs a tls.crt and its tls.key, in PEM", tls_dir);
  server->set_keep_alive_max_count(SIZE_MAX).set_keep_alive_timeout(2);
  server->Get("/(healthz|readyz)", [&](const httplib::Request& request, httplib::Response& response) {
    response.status = request.path == "/healthz" || reviewer.sizes() ? 200 : 503;
  });
  // The library would read all of a large body before it refused it, and has no limit for one that comes in chunks.
  server->Post("/mutate", [&](const httplib::Request& request, httplib::Response& response,
                              const httplib::ContentReader& read) {
    std::string body;
    const auto add = [&](const char* data, size_t size) { return body.append(data, size).size() <= kMaxBody; };
    if (request.get_header_value<uint64_t>("Content-Length") > kMaxBody || request.is_multipart_form_data() ||
        !read(add)) {
      response.status = 413;
      response.set_header("Connection", "close");
      return response.set_content(fmt::format("the body must be JSON of at most {} bytes\n", kMaxBody), "text/plain");
    }
    try {
      response.set_content(reviewer.review(body).dump(-1, ' ', false, Json::error_handler_t::replace),
                           "application/json");
    } catch (const std::exception& error) {
      response.status = 400;
      response.set_content(fmt::format("the body is no AdmissionReview: {:.200}\n", error.what()), "text/plain");
    }
  });
  return server;
}

}  // namespace

void serve(const Options& options, const std::function<bool()>& rest) {
  Reviewer reviewer(options);
  const Chore sizing([&] { return reviewer.refresh_sizes(), kSizesPeriod; }, 1s);
  const auto written = [&] {
    std::error_code missing;
    return std::filesystem::last_write_time(options.tls_dir + "/tls.crt", missing);
  };
  for (;;) {
    const auto served = written();
    const HttpListener listener(make_server(options.tls_dir, reviewer), options, kThreads);
    while (written() == served) {
      if (!rest()) return;
    }
    if (!rest()) return;  // by when the key has been replaced too
    say("the certificate has changed; loading it");
  }
}

}  // namespace gpuslice::node::webhook
