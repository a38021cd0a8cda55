#include "guest/nvidia/rm/rdma.h"

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>

#include <span>

#include "guest/process/slice_paths.h"
#include "guest/slice.h"

namespace gpuslice::guest::nvidia {

void pin_if_registered(unsigned long request, const void* argument) noexcept {
  if (static_cast<uint32_t>(request) != RDMA_VERBS_IOCTL || slice_paths() == nullptr) return;
  const auto& header = *static_cast<const ib_uverbs_ioctl_hdr*>(argument);
  if (header.object_id != UVERBS_OBJECT_DEVICE || header.method_id != UVERBS_METHOD_INVOKE_WRITE) return;
  bool registers = false;
  const ib_uverbs_reg_mr* region = nullptr;
  for (const ib_uverbs_attr& attribute :
       std::span(static_cast<const ib_uverbs_attr*>(header.attrs), header.num_attrs)) {
    if (attribute.attr_id == UVERBS_ATTR_WRITE_CMD) registers = attribute.data == IB_USER_VERBS_CMD_REG_MR;
    if (attribute.attr_id == UVERBS_ATTR_CORE_IN && attribute.len >= sizeof *region)
      region = reinterpret_cast<const ib_uverbs_reg_mr*>(attribute.data);
  }
  const Slice* slice = registers && region != nullptr ? gpuslice_slice_3() : nullptr;
  if (const auto pin = slice != nullptr ? slice->pin_range.load() : nullptr) pin(region->start, region->length);
}

}  // namespace gpuslice::guest::nvidia
