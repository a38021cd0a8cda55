"""OpenCL through ctypes, for programs that tests run inside slices. It can make calls that pyopencl would refuse."""

import ctypes
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64, c_void_p

MIB = 2**20
DEFAULT, CPU, GPU, ALL = 1, 2, 4, 0xFFFFFFFF
NOT_FOUND, ALLOCATION_FAILURE, INVALID_VALUE, INVALID_BUFFER_SIZE = -1, -4, -30, -61
MAX_ALLOCATION, MEMORY_SIZE, NAME, PLATFORM = 0x1010, 0x101F, 0x102B, 0x1031
READ_WRITE = c_uint64(1)
cl = ctypes.CDLL("libOpenCL.so.1")


def must(result):
    assert result == 0, f"OpenCL error {result}"


def attempt(function, *arguments):
    """The new object, or the error."""
    error = c_int()
    function.restype = c_void_p
    made = function(*arguments, byref(error))
    return c_void_p(made) if made else error.value


def make(function, *arguments):
    made = attempt(function, *arguments)
    assert isinstance(made, c_void_p), f"OpenCL error {made}"
    return made


def listed(function, *arguments):
    handles, count = (c_void_p * 16)(), c_uint()
    result = function(*arguments, 16, handles, byref(count))
    assert result in (0, NOT_FOUND, -1001), result
    return [c_void_p(handle) for handle in handles[: count.value]]


def platforms():
    return listed(cl.clGetPlatformIDs)


def devices(kind=ALL):
    return [device for platform in platforms() for device in listed(cl.clGetDeviceIDs, platform, c_uint64(kind))]


def info(function, handle, parameter, kind=c_uint64):
    value = kind()
    must(function(handle, parameter, c_size_t(ctypes.sizeof(value)), byref(value), None))
    return value.value


def name(device):
    return info(cl.clGetDeviceInfo, device, NAME, ctypes.c_char * 256).decode()


def platform_of(device):
    return c_void_p(info(cl.clGetDeviceInfo, device, PLATFORM))


def extension(device, call):
    cl.clGetExtensionFunctionAddressForPlatform.restype = c_void_p
    return ctypes.CFUNCTYPE(c_int)(cl.clGetExtensionFunctionAddressForPlatform(platform_of(device), call.encode()) or 0)


def context_on(*chosen):
    return make(cl.clCreateContext, None, len(chosen), (c_void_p * len(chosen))(*chosen), None, None)


class Work:
    """A context, a queue and a kernel that takes a fixed amount of work."""

    SOURCE = b"""kernel void work(global float* out, int steps) {
        float x = get_global_id(0);
        for (int i = 0; i < steps; ++i) x = x * 0.999f + 0.25f;
        out[get_global_id(0)] = x;
    }"""

    def __init__(self, items=64):
        self.device, self.items = devices()[0], items
        self.context = context_on(self.device)
        self.queue = make(cl.clCreateCommandQueue, self.context, self.device, c_uint64(0))
        program = make(cl.clCreateProgramWithSource, self.context, 1, byref(ctypes.c_char_p(self.SOURCE)), None)
        must(cl.clBuildProgram(program, 0, None, None, None, None))
        self.kernel = make(cl.clCreateKernel, program, b"work")
        self.out = self.buffer(4 * items)
        must(cl.clSetKernelArg(self.kernel, 0, c_size_t(8), byref(self.out)))
        self.launch(1)
        self.finish()

    def buffer(self, size):
        return attempt(cl.clCreateBuffer, self.context, READ_WRITE, c_size_t(size), None)

    def touch(self, buffer):
        """Some drivers allocate only now."""
        return cl.clEnqueueFillBuffer(
            self.queue, buffer, byref(c_int()), *map(c_size_t, (4, 0, 4096)), 0, None, None
        ) or cl.clFinish(self.queue)

    def launch(self, steps, after=None, event=None):
        must(cl.clSetKernelArg(self.kernel, 1, c_size_t(4), byref(c_int(steps))))
        waits = (1, byref(after)) if after else (0, None)
        must(
            cl.clEnqueueNDRangeKernel(
                self.queue, self.kernel, 1, None, byref(c_size_t(self.items)), byref(c_size_t(8)), *waits, event
            )
        )

    def finish(self):
        must(cl.clFinish(self.queue))
