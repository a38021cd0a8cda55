#include "node/metrics.h"

#include <httplib.h>
#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "state/use.h"

namespace gpuslice::node {
namespace {

using prometheus::Labels;

class Page {
 public:
  /// A name that ends in _total is a counter.
  void add(const std::string& name, const char* help, const Labels& labels, double value) {
    if (name.ends_with("_total")) {
      prometheus::BuildCounter().Name("gpuslice_" + name).Help(help).Register(registry_).Add(labels).Increment(value);
    } else {
      prometheus::BuildGauge().Name("gpuslice_" + name).Help(help).Register(registry_).Add(labels).Set(value);
    }
  }
  void add(const std::string& name, const char* help, const Labels& labels, Bytes bytes) {
    add(name, help, labels, static_cast<double>(bytes.count));
  }
  [[nodiscard]] std::string text() const { return prometheus::TextSerializer().Serialize(registry_.Collect()); }

 private:
  prometheus::Registry registry_;
};

/// dcgm-exporter's names.
Labels labels_of(const Card& card) {
  return {{"UUID", card.id}, {"gpu", card.index}, {"modelName", card.device.name()}};
}

void add_slice(Page& page, const Labels& labels, const LiveSlice& slice, const Uuid& device, const DeviceUse& use) {
  if (const auto limit = slice.limit(device)) page.add("slice_memory_limit_bytes", "The limit", labels, *limit);
  page.add("slice_memory_used_bytes", "Memory in use, wherever it is", labels, use.memory);
  page.add("slice_memory_swapped_bytes", "The part of it on the host", labels, use.swap.swapped);
  page.add("slice_compute_cap_ratio", "The cap; 1 for none", labels, slice.cap(device).value());
  page.add("slice_compute_min_ratio", "The minimum; 0 for none", labels, slice.minimum(device).value());
  page.add("slice_weight", "The weight", labels, slice.outermost().weight.get());
  page.add("slice_processes", "Processes that have loaded gpuslice; 0 in an image that cannot", labels,
           static_cast<double>(slice.dir.members().size()));
  if (!is_masked(slice.record.devices()[*slice.record.find(device)].device)) {
    page.add("slice_compute_used_ratio", "Its share of the device's time over the last 2 s", labels, use.compute);
    page.add("slice_device_seconds_total", "Device time used", labels, ratio(use.device_time, 1s));
  }
  page.add("slice_held_seconds_total", "Time held back by its cap or by other slices", labels, ratio(use.held, 1s));
  page.add("slice_moving_seconds_total", "Time spent swapping", labels, ratio(use.moving, 1s));
  page.add("slice_refused_allocations_total", "Allocations that the limit refused", labels,
           static_cast<double>(use.refusals));
}

std::string scrape(const Node& node, const Registry& registry) {
  const auto owned = node.slices.owned();
  std::vector<LiveSlice> slices = registry.list();
  for (const auto& [id, entry] : owned) {  // those with no process are not in the list
    const File file = File::try_open(entry.first.record().c_str(), O_RDONLY);
    const auto same = [wanted = id](const LiveSlice& slice) { return slice.record.id == wanted; };
    if (file && std::none_of(slices.begin(), slices.end(), same))
      slices.push_back({entry.first, Record::read(file, entry.first.record())});
  }

  Page page;
  std::map<const Card*, DeviceUse> totals;
  for (const LiveSlice& slice : slices) {
    if (slice.record.kind == SliceKind::kAdvert || !slice.enclosing.empty()) continue;
    const std::vector<DeviceUse> uses = read_use(slice);
    const auto found = owned.find(slice.record.id);
    const Owner owner = found != owned.end() ? found->second.second : Owner{};
    for (const Card& card : node.fleet.cards()) {
      const auto index = slice.record.find(card.device.uuid);
      if (!index) continue;
      Labels labels = labels_of(card);
      labels.insert({{"slice", slice.record.name()},
                     {"namespace", owner.name_space},
                     {"pod", owner.pod},
                     {"container", owner.container}});
      add_slice(page, labels, slice, card.device.uuid, uses[*index]);
      totals[&card].memory += uses[*index].memory;
      totals[&card].swap.swapped += uses[*index].swap.swapped;
      totals[&card].compute += uses[*index].compute;
    }
  }
  for (const Card& card : node.fleet.cards()) {
    const Labels labels = labels_of(card);
    page.add("device_healthy", "1 if it is offered to pods", labels, card.healthy ? 1 : 0);
    if (card.mig) continue;
    page.add("device_memory_bytes", "Its size", labels, card.device.total);
    page.add("device_memory_advertised_bytes", "What pods may have between them", labels, node.fleet.advertised(card));
    page.add("device_memory_used_bytes", "What slices have on it", labels, totals[&card].resident());
    page.add("device_memory_swapped_bytes", "What its slices have on the host", labels, totals[&card].swap.swapped);
    if (is_masked(card.device)) continue;
    page.add("device_compute_used_ratio", "The part of its time that slices used over the last 2 s", labels,
             std::min(1.0, totals[&card].compute));
  }
  return page.text();
}

}  // namespace

Monitoring::Monitoring(const Node& node, const Registry& registry, const Check& alive, const Check& ready)
    : server_(std::make_unique<httplib::Server>()) {
  server_->new_task_queue = [] { return new httplib::ThreadPool(4); };
  server_->set_payload_max_length(0).set_keep_alive_max_count(1);
  server_->Get("/metrics", [&](const httplib::Request&, httplib::Response& response) {
    response.set_content(scrape(node, registry), "text/plain; version=0.0.4");
  });
  for (const auto& [path, check] : {std::pair("/healthz", alive), std::pair("/readyz", ready)}) {
    server_->Get(path, [passes = check](const httplib::Request&, httplib::Response& response) {
      response.status = passes() ? 200 : 503;
      response.set_content(response.status == 200 ? "ok\n" : "no; see the log\n", "text/plain");
    });
  }
  // Not the library's SO_REUSEPORT, with which a second process would silently share the port.
  server_->set_socket_options([](int socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  });
  if (!server_->bind_to_port(node.options.listen_host, node.options.listen_port))
    throw Error("--listen-address: cannot listen on {}:{}", node.options.listen_host, node.options.listen_port);
  thread_ = std::thread([this] { server_->listen_after_bind(); });
  while (!server_->is_running()) std::this_thread::sleep_for(1ms);  // until then, `stop` would do nothing
}

Monitoring::~Monitoring() {
  server_->stop();
  thread_.join();
}

}  // namespace gpuslice::node
