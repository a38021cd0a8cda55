#include "guest/nvidia/rm/objects.h"

#include <vector>

namespace gpuslice::guest::nvidia {

void RmObjects::add(Name name, rm::Handle parent, std::optional<uint32_t> gpu, std::shared_ptr<Charge> memory) {
  const std::scoped_lock lock(mutex_);
  insert(name, {.parent = parent, .gpu = gpu, .memory = std::move(memory)});
}

void RmObjects::duplicate(Name name, rm::Handle parent, Name original) {
  const std::scoped_lock lock(mutex_);
  const Object* source = find(original);
  insert(name, source != nullptr ? Object{parent, source->gpu, 0, source->memory} : Object{.parent = parent});
}

void RmObjects::remove(Name name) {
  const std::scoped_lock lock(mutex_);
  if (name.object == name.client) {
    std::erase_if(objects_, [&](const auto& entry) { return entry.first >> 32 == name.client; });
  } else {
    erase(name);
  }
}

void RmObjects::attach(Name name, std::shared_ptr<void> attachment) {
  const std::scoped_lock lock(mutex_);
  if (Object* object = find(name)) object->attachment = std::move(attachment);
}

void RmObjects::identify(Name name, const Uuid& uuid) {
  const std::scoped_lock lock(mutex_);
  const Object* object = find(name);
  if (object != nullptr && object->gpu) uuids_[*object->gpu] = uuid;
}

std::optional<Uuid> RmObjects::uuid_of(Name name) {
  const std::scoped_lock lock(mutex_);
  const Object* object = find(name);
  const auto known = object != nullptr && object->gpu ? uuids_.find(*object->gpu) : uuids_.end();
  return known != uuids_.end() ? std::optional(known->second) : std::nullopt;
}

RmObjects::Object* RmObjects::find(Name name) {
  const auto found = objects_.find(key(name));
  return found != objects_.end() ? &found->second : nullptr;
}

void RmObjects::insert(Name name, Object object) {
  erase(name);  // the module may have freed an earlier object of this name along with something else
  if (Object* parent = find({name.client, object.parent})) {
    ++parent->children;
    if (!object.gpu) object.gpu = parent->gpu;
  }
  objects_.emplace(key(name), std::move(object));
}

void RmObjects::erase(Name name) {
  const auto node = objects_.extract(key(name));
  if (node.empty()) return;
  Object* parent = find({name.client, node.mapped().parent});
  if (parent != nullptr && parent->children != 0) --parent->children;
  if (node.mapped().children == 0) return;
  std::vector<rm::Handle> children;
  for (const auto& [child, object] : objects_) {
    if (child >> 32 == name.client && object.parent == name.object) children.push_back(static_cast<rm::Handle>(child));
  }
  for (const rm::Handle child : children) erase({name.client, child});
}

}  // namespace gpuslice::guest::nvidia
