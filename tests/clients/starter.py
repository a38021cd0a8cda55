"""starter.py WAY LOSS API: suffers a loss, starts a program in some way, and has it print how much it can allocate."""

import ctypes
import importlib
import os
import shlex
import subprocess
import sys


def probe(api):
    """In MiB, up to 512; or `refused`."""
    try:
        if api == "cuda":
            gpu = importlib.import_module("gpu")
            gpu.use()
            # Managed memory, which only the stand-in can charge.
            return 16 * sum(bool(gpu.attempt(gpu.cuda.cuMemAllocManaged, 16 << 20, 1)) for _ in range(32))
        cl = ctypes.CDLL("libOpenCL.so.1")
        platform, device = ctypes.c_void_p(), ctypes.c_void_p()
        assert cl.clGetPlatformIDs(1, ctypes.byref(platform), None) == 0
        assert cl.clGetDeviceIDs(platform, ctypes.c_uint64(2**32 - 1), 1, ctypes.byref(device), None) == 0
        cl.clCreateContext.restype = cl.clCreateBuffer.restype = ctypes.c_void_p
        context = ctypes.c_void_p(cl.clCreateContext(None, 1, ctypes.byref(device), None, None, None))
        assert context
        return 16 * sum(bool(cl.clCreateBuffer(context, 1, ctypes.c_size_t(16 << 20), None, None)) for _ in range(32))
    except (AssertionError, OSError):
        return "refused"


def in_fork(api):
    if os.fork() == 0:
        os.closerange(3, 1024)
        print(probe(api), flush=True)
        os._exit(0)
    os.wait()


def main(way, loss, api):
    subprocess.run(loss, shell=True, check=True)
    words = [sys.executable, __file__, "itself", ":", api]
    needed = {name: value for name, value in os.environ.items() if name.startswith(("TEST_", "OCL_", "POCL_", "ASAN"))}
    needed |= {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "LD_PRELOAD")}
    libc = ctypes.CDLL(None)
    libc.popen.restype = ctypes.c_void_p
    box = ["bwrap", "--bind", "/", "/", "--dev", "/dev", "--unshare-pid", "--proc", "/proc"]
    {
        "itself": lambda: print(probe(api)),
        "fork": lambda: in_fork(api),
        "exec": lambda: os.execve(words[0], words, needed),
        "subprocess": lambda: subprocess.run(words, env=needed | {"CUDA_VISIBLE_DEVICES": "0"}),
        "posix_spawn": lambda: os.waitpid(os.posix_spawn(words[0], words, needed), 0),
        "system": lambda: os.system(shlex.join(words)),
        "popen": lambda: libc.pclose(ctypes.c_void_p(libc.popen(shlex.join(words).encode(), b"w"))),
        "sandbox": lambda: subprocess.run([*box, *words], env=os.environ | {"OCL_ICD_VENDORS": "pocl.icd"}),
    }[way]()


if __name__ == "__main__":
    main(*sys.argv[1:])
