// gpuslice-node dra
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "dra.grpc.pb.h"
#include "node/claims.h"
#include "node/rpc.h"
#include "registration.grpc.pb.h"

namespace gpuslice::node {
namespace {

namespace api = k8s::io::kubelet::pkg::apis::dra::v1;
namespace fs = std::filesystem;
using grpc::ServerContext;
using grpc::Status;

/// A kubelet that starts deletes its node's ResourceSlices, so ours are looked for this often.
constexpr Duration kCheckPeriod = 3s;

class Registration final : public pluginregistration::Registration::Service {
 public:
  std::atomic<bool> registered{false};

  Status GetInfo(ServerContext*, const pluginregistration::Empty*, pluginregistration::Plugin* plugin) override {
    plugin->set_type("DRAPlugin");
    plugin->set_name(std::string(kDriverName));
    plugin->add_versions("v1.DRAPlugin");
    return Status::OK;
  }

  Status NotifyRegistrationStatus(ServerContext*, const pluginregistration::Outcome* outcome,
                                  pluginregistration::Empty*) override {
    registered = outcome->registered();
    say(registered ? "registered with the kubelet" : "the kubelet refuses this driver: " + printable(outcome->error()));
    return Status::OK;
  }
};

class Calls final : public api::DRAPlugin::Service {
 public:
  Calls(const Node& node, const ApiServer& server) : node_(node), server_(server) {}

  Status NodePrepareResources(ServerContext*, const api::Claims* request, api::Prepared* reply) override {
    return each(*request, *reply,
                [&](const api::Claims::Claim& claim, api::Prepared::Claim& result) { prepare(claim, result); });
  }

  Status NodeUnprepareResources(ServerContext*, const api::Claims* request, api::Unprepared* reply) override {
    return each(*request, *reply, [&](const api::Claims::Claim& claim, api::Unprepared::Claim&) {
      fs::remove(spec_path(claim));
      node_.slices.remove({claim.uid()});
    });
  }

 private:
  /// One claim's failure is that claim's alone.
  template <class Reply, class Body>
  static Status each(const api::Claims& request, Reply& reply, Body body) {
    for (const api::Claims::Claim& claim : request.claims()) {
      auto& result = (*reply.mutable_claims())[claim.uid()];
      try {
        body(claim, result);
      } catch (const std::exception& error) {
        const std::string message =
            printable(fmt::format("claim {}/{}: {}", claim.name_space(), claim.name(), error.what()));
        say(message);
        result.set_error("gpuslice: " + message);
      }
    }
    return Status::OK;
  }

  [[nodiscard]] std::string spec_path(const api::Claims::Claim& claim) const {
    return fmt::format("{}/gpuslice-claim-{}.json", node_.options.cdi_dir, checked_name(claim.uid()));
  }

  void prepare(const api::Claims::Claim& name, api::Prepared::Claim& result) {
    const Json claim = server_.get(fmt::format("{}/namespaces/{}/resourceclaims/{}", kResourceApi,
                                               checked_name(name.name_space()), checked_name(name.name())));
    if (claim.is_null() || claim.at("metadata").at("uid") != name.uid()) throw Error("it no longer exists");
    const Grant grant = read_claim(node_.options, node_.fleet, claim);
    const Edits edits = node_.slices.ensure(grant);
    CdiSpec spec = driver_spec(node_.options, grant);
    spec.add(edits);
    spec.add_hook(node_.slices.libraries());
    spec.write(spec_path(name), kCdiKind, name.uid());
    for (const Json& allocated : our_results(claim)) {
      api::Prepared::Device& device = *result.add_devices();
      const std::string request = allocated.at("request");
      device.add_requests(request.substr(0, request.find('/')));
      device.set_pool(allocated.at("pool").get<std::string>());
      device.set_name(allocated.at("device").get<std::string>());
      device.add_cdi_ids(fmt::format("{}={}", kCdiKind, name.uid()));
    }
  }

  const Node& node_;
  const ApiServer& server_;
};

class Dra final : public Service {
 public:
  explicit Dra(const Node& node) : node_(node), server_(node.options.account_dir) { endpoint_.emplace(node_, server_); }

  void tend() override {
    if (!endpoint_ || endpoint_->listener.removed()) endpoint_.emplace(node_, server_);
    const uint64_t generation = node_.fleet.generation();
    if (Clock::now() - checked_at_ > kCheckPeriod || (published_ != 0 && published_ != generation)) {
      checked_at_ = Clock::now();
      const bool changed = std::exchange(published_, 0) != generation;
      if (changed) withdraw_absent();
      for (const Card& card : node_.fleet.cards()) {
        if (!card.mig) publish(card, changed);
      }
      published_ = generation;
    }
    ready_ = published_ != 0 && endpoint_->registration.registered;
  }

  [[nodiscard]] bool ready() const override { return ready_; }

 private:
  struct Endpoint {
    Endpoint(const Node& node, const ApiServer& server)
        : calls(node, server),
          listener(node.options.kubelet_dir + "/plugins_registry/gpuslice.sock", {&registration, &calls}) {}

    Registration registration;
    Calls calls;
    Listener listener;
  };

  /// Those of devices that an earlier process had, and this one has not.
  void withdraw_absent() {
    const std::string all = fmt::format("{}/resourceslices", kResourceApi);
    const Json ours = server_.get(
        fmt::format("{}?fieldSelector=spec.nodeName={},spec.driver={}", all, node_.options.node_name, kDriverName));
    if (ours.is_null()) return;
    for (const Json& slice : ours.at("items")) {
      const std::string name = slice.at("metadata").at("name");
      const auto has_it = [&](const Card& card) { return !card.mig && pool_name(node_.options, card) == name; };
      if (std::none_of(node_.fleet.cards().begin(), node_.fleet.cards().end(), has_it))
        server_.send("DELETE", fmt::format("{}/{}", all, name), Json::object());
    }
  }

  void publish(const Card& card, bool changed) {
    const std::string& node = node_.options.node_name;
    const std::string name = pool_name(node_.options, card);
    const std::string all = fmt::format("{}/resourceslices", kResourceApi);
    Json slice = server_.get(all + "/" + name);
    const bool exists = !slice.is_null();
    if (exists && !changed) return;
    if (!exists) {
      const Json owner = server_.get("/api/v1/nodes/" + node);
      if (owner.is_null()) throw Error("--node-name {}: the cluster has no such node", node);
      slice = {{"apiVersion", "resource.k8s.io/v1"}, {"kind", "ResourceSlice"}, {"metadata", {{"name", name}}}};
      slice["metadata"]["ownerReferences"].push_back(
          {{"apiVersion", "v1"}, {"kind", "Node"}, {"name", node}, {"uid", owner.at("metadata").at("uid")}});
    }
    const int64_t generation = slice.value("/spec/pool/generation"_json_pointer, int64_t{0}) + 1;
    slice["spec"] = offer(node_.options, node_.fleet, card);
    slice["spec"]["pool"]["generation"] = generation;
    server_.send(exists ? "PUT" : "POST", exists ? all + "/" + name : all, slice);
    say(fmt::format("{} {}", slice["spec"]["devices"].empty() ? "withdrew" : "published", card.id));
  }

  const Node node_;
  const ApiServer server_;
  std::optional<Endpoint> endpoint_;
  Time checked_at_ = kLongAgo;
  /// The fleet's generation; zero after a failure.
  uint64_t published_ = 0;
  std::atomic<bool> ready_{false};
};

}  // namespace

std::unique_ptr<Service> serve_dra(const Node& node) { return std::make_unique<Dra>(node); }

}  // namespace gpuslice::node
