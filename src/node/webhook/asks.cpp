#include "node/webhook/asks.h"

#include <cmath>

#include "base/flag.h"
#include "node/options.h"
#include "node/quantity.h"
#include "state/record.h"

namespace gpuslice::node::webhook {
namespace {

constexpr double kMostMiB = 1 << 24;

struct Field {
  std::string path;
  std::string text;

  [[nodiscard]] Error refusal(std::string_view cause) const { return flag_error(path + ":", text, cause); }
  [[nodiscard]] double number() const { return *parse_flag(path + ":", text, parse_quantity); }
  [[nodiscard]] double whole(double least, double most, std::string_view what) const {
    const double value = number();
    if (value != std::floor(value) || value < least || value > most)
      throw refusal(fmt::format("must be {}, from {} to {}", what, least, most));
    return value;
  }
  [[nodiscard]] Bytes mib(double least) const {
    return {static_cast<uint64_t>(whole(least, kMostMiB, "a whole number of MiB, with no unit")) * kMiB};
  }
  [[nodiscard]] Fraction part() const {
    const double value = number();
    if (value < 1e-4 || value > 1) throw refusal("must be a part of one GPU, above 0 and at most 1, as in 0.5");
    return {static_cast<uint32_t>(std::lround(value * Fraction::kOne))};
  }
  [[nodiscard]] uint32_t count() const {
    return static_cast<uint32_t>(whole(0, kMaxDevices, "a whole number of GPUs"));
  }
  [[nodiscard]] std::string quoted() const { return fmt::format("{}: {}", path, printable(text)); }
};

std::optional<Field> take(Json& object, const std::string& path, const std::string& key) {
  if (!object.is_object() || !object.contains(key)) return std::nullopt;
  Field field{fmt::format("{}[{}]", path, printable(key)),
              object[key].is_string() ? object[key].get<std::string>() : object[key].dump()};
  object.erase(key);
  return field;
}

struct Container {
  Json::json_pointer place;
  std::string path;
  std::string name;
};

std::vector<Container> containers_of(const Json& pod) {
  std::vector<Container> all;
  for (const char* list : {"containers", "initContainers"}) {
    const Json::json_pointer place = "/spec"_json_pointer / list;
    for (size_t i = 0; pod.contains(place) && i < pod.at(place).size(); ++i)
      all.push_back({place / i, fmt::format("spec.{}[{}]", list, i), pod.at(place / i).value("name", "")});
  }
  return all;
}

/// HAMi and Volcano mean the same by their names. Zero memory, and zero cores, are none.
std::optional<Ask> take_resources(Json& pod, const Container& container) {
  const auto resource = [&](std::initializer_list<const char*> names) {
    std::optional<Field> found;
    for (const char* name : names) {
      std::optional<Field> field;
      for (const char* kind : {"requests", "limits"}) {
        const Json::json_pointer list = container.place / "resources" / kind;
        if (!pod.contains(list)) continue;
        if (auto one = take(pod[list], fmt::format("{}.resources.{}", container.path, kind), name)) field = one;
      }
      if (found && field) throw field->refusal(fmt::format("says the same as {}; keep one", found->path));
      if (field) found = field;
    }
    return found;
  };
  const auto count = resource({"nvidia.com/gpu", "volcano.sh/vgpu-number"});
  const auto memory = resource({"nvidia.com/gpumem", "volcano.sh/vgpu-memory"});
  const auto percent = resource({"nvidia.com/gpumem-percentage", "volcano.sh/vgpu-memory-percentage"});
  const auto cores = resource({"nvidia.com/gpucores", "volcano.sh/vgpu-cores"});
  const auto priority = resource({"nvidia.com/priority"});
  if (!count && !memory && !percent && !cores) {
    if (priority) throw priority->refusal("needs a GPU; add nvidia.com/gpu");
    return std::nullopt;
  }

  Ask ask{container.place, container.path, count ? count->count() : 1};
  const double part = percent ? percent->whole(0, 100, "a whole percentage") : 0;
  if (memory && memory->mib(0).count != 0) {
    ask.memory = memory->mib(0);
    ask.source = memory->quoted();
  } else if (part != 0 && part != 100) {
    ask.memory = Fraction{static_cast<uint32_t>(part * Fraction::kOne / 100)};
    ask.source = percent->quoted();
  }
  // Whoever has all of the memory has the device alone, even where memory is scaled.
  ask.cap = cores ? cores->whole(0, 100, "a whole percentage") : ask.memory ? 0 : 100;
  if (priority) ask.priority = priority->whole(0, 1, "0 for high or 1 for low") == 0 ? Priority::kHigh : Priority::kLow;
  return ask.count != 0 ? std::optional(ask) : std::nullopt;
}

/// KAI's, of each container. A slice's limit is also its reservation, so a limit comes before a request.
void take_container_annotations(Json& annotations, const Container& container, std::optional<Ask>& ask) {
  const auto field = [&](const char* name) {
    return take(annotations, "metadata.annotations", fmt::format("nvidia.com/container.{}.{}", container.name, name));
  };
  std::optional<Bytes> request;
  for (const auto& memory : {field("gpu-memory.request"), field("gpu-memory.limit")}) {
    if (!memory) continue;
    if (memory->number() < kMiB || memory->number() > kMostMiB * kMiB)
      throw memory->refusal("must be a quantity of at least 1Mi, as in 8Gi");
    const Bytes bytes{static_cast<uint64_t>(memory->number())};
    if (request > bytes) throw memory->refusal("is less than the request");
    if (!ask) ask = Ask{container.place};
    ask->memory = *(request = bytes);
    ask->source = memory->quoted();
  }
  if (const auto compute = field("gpu-compute.request")) {
    if (!ask) throw compute->refusal("needs the container's gpu-memory too");
    ask->cap = compute->part().percent();
  }
}

std::vector<Ask> take_annotations(Json& annotations, const std::vector<Container>& containers) {
  const auto field = [&](const char* name) { return take(annotations, "metadata.annotations", name); };
  const auto fraction = field("gpu-fraction");
  const auto memory = field("gpu-memory");
  const auto count = field("gpu-fraction-num-devices");
  const auto named = field("gpu-fraction-container-name");
  if (fraction && memory) throw memory->refusal("cannot go with gpu-fraction; keep one");
  if (count && count->count() == 0) throw count->refusal("must be at least 1");
  const auto chosen = named ? std::ranges::find(containers, trim(named->text), &Container::name) : containers.begin();
  if (named && chosen == containers.end()) throw named->refusal("the pod has no such container");

  std::vector<Ask> asks;
  for (auto container = containers.begin(); container != containers.end(); ++container) {
    std::optional<Ask> ask;
    if (container == chosen && fraction) ask = Ask{container->place, fraction->quoted(), 1, fraction->part()};
    if (container == chosen && memory) ask = Ask{container->place, memory->quoted(), 1, memory->mib(1)};
    take_container_annotations(annotations, *container, ask);
    if (ask && count) ask->count = count->count();
    if (ask) asks.push_back(*ask);
  }
  if (count && asks.empty()) throw count->refusal("needs gpu-fraction or gpu-memory");
  for (const auto& [key, value] : annotations.items()) {
    if (key.starts_with("nvidia.com/container.") && key.find(".gpu-memory.") != std::string::npos)
      throw Error(
          "metadata.annotations[{}]: the pod has no such container, or this is neither its request nor its limit",
          printable(key));
  }
  return asks;
}

}  // namespace

std::vector<Ask> take_asks(Json& pod) {
  const std::vector<Container> containers = containers_of(pod);
  std::vector<Ask> asks;
  if (const auto place = "/metadata/annotations"_json_pointer; pod.contains(place))
    asks = take_annotations(pod[place], containers);
  for (const Container& container : containers) {
    const std::optional<Ask> ask = take_resources(pod, container);
    if (!ask) continue;
    if (const auto other = std::ranges::find(asks, container.place, &Ask::container); other != asks.end())
      throw Error("{}.resources: asks for a GPU, and so does {}; keep one", container.path, other->source);
    asks.push_back(*ask);
  }
  return asks;
}

Choice read_choice(const Json& pod) {
  Json annotations = pod.value("/metadata/annotations"_json_pointer, Json::object());
  const auto field = [&](const std::string& name) { return take(annotations, "metadata.annotations", name); };
  Choice choice;
  // A UUID must be equal, and a type need only be part of the model's name.
  for (const auto& [name, test] : {std::pair("gpuuuid", R"(device.attributes["gpuslice"].uuid.lowerAscii() == {})"),
                                   {"gputype", R"(device.attributes["gpuslice"].model.lowerAscii().contains({}))"}}) {
    for (const bool wanted : {true, false}) {
      const auto list = field(fmt::format("nvidia.com/{}use-{}", wanted ? "" : "no", name));
      std::vector<std::string> tests;
      for (std::string_view rest = list ? std::string_view(list->text) : ""; !rest.empty();) {
        const std::string item = lower(trim(take_item(rest, ",")));
        if (!item.empty()) tests.push_back(fmt::format(fmt::runtime(test), Json(item).dump()));
      }
      constexpr size_t kMostItems = 64;
      if (tests.size() > kMostItems) throw list->refusal(fmt::format("has more than {} items", kMostItems));
      if (!tests.empty())
        choice.selectors.push_back(fmt::format("{}({})", wanted ? "" : "!", fmt::join(tests, " || ")));
    }
  }
  for (const char* name : {"nvidia.com/vgpu-mode", "volcano.sh/vgpu-mode"}) {
    if (const auto mode = field(name); mode && lower(mode->text).find("hami-core") == std::string::npos)
      throw mode->refusal("gpuslice gives only slices, which are like hami-core; remove it");
  }
  if (const auto bind = field("nvidia.com/numa-bind"))
    choice.one_numa_node = *parse_flag(bind->path + ":", bind->text, parse_switch);
  return choice;
}

}  // namespace gpuslice::node::webhook
