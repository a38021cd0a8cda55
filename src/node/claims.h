// The Kubernetes objects of Dynamic Resource Allocation, and the CDI spec that a claim becomes.
#pragma once

#include "node/api_server.h"
#include "node/service.h"

namespace gpuslice::node {

/// The `spec` of this node's ResourceSlice, without its pool's generation.
Json offer(const Options& options, const Fleet& fleet);

/// The results in an allocated ResourceClaim that are this driver's.
Json our_results(const Json& claim);

/// Throws with a message for the pod's owner if the claim cannot be honoured.
Grant read_claim(const Options& options, const Fleet& fleet, const Json& claim);

Json cdi_spec(const std::string& uid, const Edits& edits, const std::string& hook);

}  // namespace gpuslice::node
