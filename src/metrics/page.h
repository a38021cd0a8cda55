// Metrics of devices and slices, in Prometheus's text format. The command and the node give the same ones.
#pragma once

#include <functional>
#include <map>

#include "state/use.h"

namespace gpuslice::metrics {

constexpr const char* kContentType = "text/plain; version=0.0.4";

using Labels = std::map<std::string, std::string>;

class Page {
 public:
  /// A name that ends in _total is a counter.
  void add(const std::string& name, std::string_view help, const Labels& labels, double value);
  void add(const std::string& name, std::string_view help, const Labels& labels, Bytes bytes) {
    add(name, help, labels, static_cast<double>(bytes.count));
  }
  [[nodiscard]] std::string text() const;

 private:
  struct Family {
    std::string_view help;
    std::map<std::string, double> series;
  };
  std::map<std::string, Family> families_;
};

struct Subject {
  Device device;
  std::string id;
  std::string index;

  /// dcgm-exporter's names.
  [[nodiscard]] Labels labels() const { return {{"UUID", id}, {"gpu", index}, {"modelName", device.name()}}; }
};

/// For each slice on each device. `describe` may add to its labels, and series of its own.
void add_use(Page& page, std::span<const Subject> devices, std::span<const LiveSlice> slices,
             const std::function<void(const LiveSlice&, Labels&)>& describe);

}  // namespace gpuslice::metrics
