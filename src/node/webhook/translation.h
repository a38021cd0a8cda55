// Turns what a pod asks for into claims.
#pragma once

#include <map>

#include "node/webhook/asks.h"

namespace gpuslice::node::webhook {

/// The sizes of the cluster's devices: for each that is advertised, the most that one claim can have of it.
using Sizes = std::map<Bytes, Bytes>;

/// Edits the pod, and returns the ResourceClaimTemplates that it then needs. Kubernetes makes a claim from each, which
/// ends with the pod. A template is named by its contents, so pods that ask for the same share one.
/// Throws, naming the field, if the pod cannot be given what it asks for. With null `sizes` it checks only the form.
std::vector<Json> translate(Json& pod, const Sizes* sizes, const std::vector<std::string>& kept_schedulers);

}  // namespace gpuslice::node::webhook
