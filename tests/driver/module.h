// The test driver's requests to the kernel module. They are real ioctls, laid out here from NVIDIA's
// nvos.h and not from the product's headers; a seccomp filter answers them in the module's place.
#pragma once

#include <cstddef>
#include <cstdint>

namespace test_driver::module {

using Handle = uint32_t;

/// Opens a GPU and asks for its UUID, as the real driver does. Returns the device object.
Handle open_gpu(size_t gpu);
/// A context's channel group, with its time slice. It owns no memory itself.
Handle make_group(Handle parent);
/// Zero if it is refused.
Handle allocate(Handle parent, size_t size, bool on_host = false);
Handle duplicate(Handle parent, Handle original);
void free(Handle object);

}  // namespace test_driver::module
