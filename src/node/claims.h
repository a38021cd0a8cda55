// The Kubernetes objects of Dynamic Resource Allocation, and the CDI spec that a claim becomes.
#pragma once

#include "node/api_server.h"
#include "node/service.h"

namespace gpuslice::node {

/// Each device has a pool and a ResourceSlice of its own, both with this name: the scheduler of Kubernetes 1.34
/// gives up on a ResourceSlice whose first device is full.
std::string pool_name(const Options& options, const Card& card);

/// The `spec` of that ResourceSlice, without its pool's generation.
Json offer(const Options& options, const Fleet& fleet, const Card& card);

/// The results in an allocated ResourceClaim that are this driver's.
Json our_results(const Json& claim);

/// Throws with a message for the pod's owner if the claim cannot be honoured.
Grant read_claim(const Options& options, const Fleet& fleet, const Json& claim);

}  // namespace gpuslice::node
