// gpuslice metrics
#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>

#include <csignal>

#include "admission/queue.h"
#include "base/address.h"
#include "cli/command_context.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "metrics/page.h"
#include "state/mps_server.h"
#include "state/reservations.h"

namespace gpuslice::cli {
namespace {

constexpr int kLongestHeaders = 16384;
constexpr int kTimeoutSeconds = 10;

struct Scraper {
  CommandContext context;
  std::vector<Device> devices = context.inventory(false).devices;

  [[nodiscard]] std::string scrape() const {
    const std::vector<LiveSlice> slices = context.registry().list();
    std::vector<Device> all = devices;
    add_devices_of(slices, all);
    metrics::Page page;
    std::vector<metrics::Subject> subjects;
    for (const Device& device : all) {
      subjects.push_back({device, device.id(), std::to_string(subjects.size())});
      page.add("device_memory_reserved_bytes", "What slices have reserved", subjects.back().labels(),
               Reservations(slices, device).total());
    }
    add_use(page, subjects, slices,
            [](const LiveSlice& slice, metrics::Labels& labels) { labels["user"] = user_name(slice.owner()); });
    for (const MpsServer& server : list_mps_servers(context.registry().path())) {
      for (const metrics::Subject& subject : subjects) {
        if (subject.device.uuid != server.device.uuid) continue;
        metrics::Labels labels = subject.labels();
        labels["user"] = user_name(server.user);
        page.add("mps_server_memory_bytes", "What the server of a user's concurrent slices itself has", labels,
                 server.memory);
      }
    }
    std::map<uid_t, double> waiting;
    for (const admission::Waiter& waiter : admission::read_waiters(context.registry().path())) ++waiting[waiter.user()];
    for (const auto& [user, count] : waiting)
      page.add("waiters", "Commands in the queue", {{"user", user_name(user)}}, count);
    return page.text();
  }
};

void answer(evhttp_request* request, void* scraper) {
  try {
    const std::string text = static_cast<const Scraper*>(scraper)->scrape();
    evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type", metrics::kContentType);
    evbuffer_add(evhttp_request_get_output_buffer(request), text.data(), text.size());
    evhttp_send_reply(request, HTTP_OK, "OK", nullptr);
  } catch (const std::exception& error) {
    say(error.what());
    evhttp_send_error(request, HTTP_INTERNAL, nullptr);
  }
}

}  // namespace

void show_metrics(const Flag& listen) {
  const std::optional<Address> address = parse_flag("--listen", listen, parse_address);
  Scraper scraper;
  if (!address) return print_text(scraper.scrape());

  (void)signal(SIGPIPE, SIG_IGN);
  event_set_log_callback([](int, const char*) {});
  event_base* loop = event_base_new();
  evhttp* server = loop != nullptr ? evhttp_new(loop) : nullptr;
  const std::string host = address->host.empty() ? "127.0.0.1" : address->host;
  errno = EADDRNOTAVAIL;
  if (server == nullptr || evhttp_bind_socket(server, host.c_str(), address->port) != 0)
    throw flag_error("--listen", *listen, system_error("listen on", printable(host)).what());
  evhttp_set_allowed_methods(server, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
  evhttp_set_max_headers_size(server, kLongestHeaders);
  evhttp_set_max_body_size(server, 0);
  evhttp_set_timeout(server, kTimeoutSeconds);
  evhttp_set_cb(server, "/metrics", answer, &scraper);
  say(fmt::format("serving /metrics on {} port {}", host, address->port));
  event_base_dispatch(loop);
}

}  // namespace gpuslice::cli
