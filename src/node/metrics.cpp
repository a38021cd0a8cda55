#include "node/metrics.h"

#include <httplib.h>
#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <nlohmann/json.hpp>

#include "state/use.h"

namespace gpuslice::node {
namespace {

using prometheus::Labels;

class Page {
 public:
  /// A name that ends in _total is a counter.
  void add(const std::string& name, const char* help, Labels labels, double value) {
    // One label that is not UTF-8 would fail the whole scrape.
    for (auto& [key, text] : labels)
      text = Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace));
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

std::string scrape(const Node& node, const UnenforcedWatch& unenforced) {
  std::map<uint64_t, Owner> owners;
  size_t damaged = 0;
  for (const PodSlice& slice : node.slices.all()) {
    if (slice.owner) owners.emplace(slice.dir.id(), *slice.owner);
    if (!slice.damage.empty()) ++damaged;
  }
  const std::vector<LiveSlice> slices = list_slices(node.options.state_dir).slices;

  Page page;
  page.add("damaged_slices", "Pods' slices whose files could not be mended", {}, static_cast<double>(damaged));
  std::map<const Card*, DeviceUse> totals;
  for (const LiveSlice& slice : slices) {
    if (slice.record.kind == SliceKind::kAdvert || !slice.enclosing.empty()) continue;
    if (slice.record.kind == SliceKind::kPod && !slice.running && !owners.contains(slice.record.id)) continue;
    const std::vector<DeviceUse> uses = read_use(slice);
    const Owner& owner = owners[slice.record.id];
    for (const Card& card : node.fleet.cards()) {
      const auto index = slice.record.find(card.device.uuid);
      if (!index) continue;
      Labels labels = labels_of(card);
      labels.insert({{"slice", slice.record.name()},
                     {"namespace", owner.name_space},
                     {"pod", owner.pod},
                     {"container", owner.container}});
      add_slice(page, labels, slice, card.device.uuid, uses[*index]);
      page.add("slice_unenforced", "1 if its container runs with no process in the slice", labels,
               unenforced.has(slice.record.id) ? 1 : 0);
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

HttpListener serve_monitoring(const Node& node, const UnenforcedWatch& unenforced, const Check& alive,
                              const Check& ready) {
  auto server = std::make_unique<httplib::Server>();
  server->set_payload_max_length(0).set_keep_alive_max_count(1);
  server->Get("/metrics", [&](const httplib::Request&, httplib::Response& response) {
    response.set_content(scrape(node, unenforced), "text/plain; version=0.0.4");
  });
  for (const auto& [path, check] : {std::pair("/healthz", alive), std::pair("/readyz", ready)}) {
    server->Get(path, [passes = check](const httplib::Request&, httplib::Response& response) {
      response.status = passes() ? 200 : 503;
      response.set_content(response.status == 200 ? "ok\n" : "no; see the log\n", "text/plain");
    });
  }
  return {std::move(server), node.options, 4};
}

}  // namespace gpuslice::node
