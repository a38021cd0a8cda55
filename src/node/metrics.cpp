#include "node/metrics.h"

#include <httplib.h>

#include "metrics/page.h"

namespace gpuslice::node {
namespace {

std::string scrape(const Node& node, const UnenforcedWatch& unenforced) {
  metrics::Page page;
  std::map<uint64_t, Owner> owners;
  size_t damaged = 0;
  for (const PodSlice& slice : node.slices.all()) {
    if (slice.owner) owners.emplace(slice.dir.id(), *slice.owner);
    if (!slice.damage.empty()) ++damaged;
  }
  page.add("damaged_slices", "Pods' slices whose files could not be mended", {}, static_cast<double>(damaged));

  std::vector<metrics::Subject> devices;
  for (const Card& card : node.fleet.cards()) {
    const metrics::Subject subject{card.device, card.id, card.index};
    page.add("device_healthy", "1 if it is offered to pods", subject.labels(), card.healthy ? 1 : 0);
    if (card.mig) continue;
    page.add("device_memory_advertised_bytes", "What pods may have between them", subject.labels(),
             node.fleet.advertised(card));
    devices.push_back(subject);
  }

  std::vector<LiveSlice> slices = list_slices(node.options.state_dir).slices;
  std::erase_if(slices, [&](const LiveSlice& slice) {
    return slice.record.kind == SliceKind::kPod && !slice.running && !owners.contains(slice.record.id);
  });
  add_use(page, devices, slices, [&](const LiveSlice& slice, metrics::Labels& labels) {
    const Owner& owner = owners[slice.record.id];
    labels.insert({{"namespace", owner.name_space}, {"pod", owner.pod}, {"container", owner.container}});
    page.add("slice_unenforced", "1 if its container runs with no process in the slice", labels,
             unenforced.has(slice.record.id) ? 1 : 0);
  });
  return page.text();
}

}  // namespace

HttpListener serve_monitoring(const Node& node, const UnenforcedWatch& unenforced, const Check& alive,
                              const Check& ready) {
  auto server = std::make_unique<httplib::Server>();
  server->set_payload_max_length(0).set_keep_alive_max_count(1);
  server->Get("/metrics", [&](const httplib::Request&, httplib::Response& response) {
    response.set_content(scrape(node, unenforced), metrics::kContentType);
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
