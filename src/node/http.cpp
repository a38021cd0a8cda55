#include "node/http.h"

#include <httplib.h>

#include "base/error.h"

namespace gpuslice::node {

HttpListener::HttpListener(std::unique_ptr<httplib::Server> server, const Options& options, size_t threads)
    : server_(std::move(server)) {
  server_->new_task_queue = [threads] { return new httplib::ThreadPool(threads); };
  server_->set_tcp_nodelay(true);
  // Not the library's SO_REUSEPORT, with which a second process would silently share the port.
  server_->set_socket_options([](int socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  });
  const auto bind = [&](const std::string& host) { return server_->bind_to_port(host, options.listen.port); };
  // The first takes IPv4 too, where the kernel has IPv6 at all.
  if (options.listen.host.empty() ? !bind("::") && !bind("0.0.0.0") : !bind(options.listen.host))
    throw Error("--listen-address: cannot listen on {}:{}", options.listen.host, options.listen.port);
  thread_ = std::thread([this] { server_->listen_after_bind(); });
  while (!server_->is_running()) std::this_thread::sleep_for(1ms);  // until then, `stop` would do nothing
}

HttpListener::~HttpListener() {
  server_->stop();
  thread_.join();
}

}  // namespace gpuslice::node
