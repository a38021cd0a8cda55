#pragma once

#include <functional>
#include <thread>

#include "node/service.h"

namespace httplib {
class Server;
}

namespace gpuslice::node {

/// Serves /metrics, /healthz and /readyz for as long as it lives.
class Monitoring {
 public:
  using Check = std::function<bool()>;

  Monitoring(const Node& node, const Registry& registry, const Check& alive, const Check& ready);
  ~Monitoring();

 private:
  std::unique_ptr<httplib::Server> server_;
  std::thread thread_;
};

}  // namespace gpuslice::node
