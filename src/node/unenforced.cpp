#include "node/unenforced.h"

#include <ctime>
#include <nlohmann/json.hpp>

#include "base/text.h"

namespace gpuslice::node {
namespace {

/// How long a container has to start its first process.
constexpr Duration kGrace = 5s;

constexpr std::string_view kCause =
    "no program in it has loaded gpuslice, so they see no device; the image needs glibc 2.28 or later, and SELinux "
    "must let it read the slice's mounts";

std::string timestamp(time_t when) {
  std::tm parts{};
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%FT%TZ", gmtime_r(&when, &parts))};
}

bool has_been_running(const Json& pod, const std::string& container) {
  for (const char* list : {"/status/containerStatuses", "/status/initContainerStatuses"}) {
    for (const Json& status : pod.value(Json::json_pointer(list), Json::array())) {
      const std::string since = status.value("/state/running/startedAt"_json_pointer, "");
      if (status.value("name", "") == container)
        return !since.empty() && since <= timestamp(time(nullptr) - kGrace / 1s);
    }
  }
  return false;
}

}  // namespace

UnenforcedWatch::UnenforcedWatch(const Options& options) : options_(options) {
  if (ApiServer::is_given(options.account_dir)) server_.emplace(options.account_dir);
}

bool UnenforcedWatch::has(uint64_t slice) const {
  const std::scoped_lock lock(mutex_);
  return found_.contains(slice);
}

bool UnenforcedWatch::report(const Owner& owner) const {
  if (server_) {
    const std::string base = "/api/v1/namespaces/" + checked_name(owner.name_space);
    const Json pod = server_->get(fmt::format("{}/pods/{}", base, checked_name(owner.pod)));
    if (pod.is_null() || !has_been_running(pod, owner.container)) return false;
    const std::string now = timestamp(time(nullptr));
    server_->send("POST", base + "/events",
                  {{"metadata", {{"generateName", "gpuslice-"}}},
                   {"involvedObject",
                    {{"apiVersion", "v1"},
                     {"kind", "Pod"},
                     {"namespace", owner.name_space},
                     {"name", owner.pod},
                     {"uid", pod.at("metadata").at("uid")}}},
                   {"type", "Warning"},
                   {"reason", "SliceNotEnforced"},
                   {"message", fmt::format("container {}: {}", owner.container, kCause)},
                   {"source", {{"component", "gpuslice"}, {"host", options_.node_name}}},
                   {"firstTimestamp", now},
                   {"lastTimestamp", now},
                   {"count", 1}});
  }
  say(printable(fmt::format("container {} of {}/{}: {}", owner.container, owner.name_space, owner.pod, kCause)));
  return true;
}

void UnenforcedWatch::look(const std::vector<PodSlice>& slices) {
  std::set<uint64_t> found;
  std::map<uint64_t, Time> asked_at;
  std::optional<Error> failure;
  for (const PodSlice& slice : slices) {
    const Time now = Clock::now();
    const uint64_t id = slice.dir.id();
    if (!slice.owner || !slice.in_use() || !slice.unjoined_since || now - *slice.unjoined_since < kGrace) continue;
    asked_at[id] = asked_at_.contains(id) ? asked_at_[id] : kLongAgo;
    if (has(id)) {
      found.insert(id);
    } else if (!failure && now - asked_at[id] > kGrace) {
      asked_at[id] = now;
      try {
        if (report(*slice.owner)) found.insert(id);
      } catch (const Error& error) {
        failure = error;
      }
    }
  }
  asked_at_ = asked_at;
  {
    const std::scoped_lock lock(mutex_);
    found_ = found;
  }
  if (failure) throw Error(*failure);
}

}  // namespace gpuslice::node
