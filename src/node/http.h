#pragma once

#include <memory>
#include <thread>

#include "node/options.h"

namespace httplib {
class Server;
}

namespace gpuslice::node {

/// Serves at --listen-address for as long as it lives.
class HttpListener {
 public:
  HttpListener(std::unique_ptr<httplib::Server> server, const Options& options, size_t threads);
  ~HttpListener();

 private:
  std::unique_ptr<httplib::Server> server_;
  std::thread thread_;
};

}  // namespace gpuslice::node
