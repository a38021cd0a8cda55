"""A vendor's new call cannot slip by: each that may allocate, launch or touch memory is hooked, or excused."""

import re
import subprocess
from pathlib import Path

import pytest
from harness import ROOT

pytestmark = [pytest.mark.test_driver_only, pytest.mark.plain_build_only]

CUDA_VERBS = r"Alloc|Create|Launch|Load|Import|Instantiate|Upload|Memcpy|Cpy|Memset|Prefetch|Decompress|Begin\w*apture"
TAKES_MEMORY = r"(?=\s*\([^)]*\b(?:CUdeviceptr|CUmemGenericAllocationHandle|CUtensorMap)\b)"
CUDA = rf"cu\w*(?:{CUDA_VERBS})\w*|cu\w+{TAKES_MEMORY}"
OPENCL = r"cl(?:Create|Enqueue|Import|Command[A-Z]|\w*Alloc)\w*"
VULKAN = (
    r"vk(?:Queue\w+|\w+WaitIdle|AllocateMemory|EnumeratePhysicalDevice(?:s|Groups\w*)|GetPhysicalDeviceMemoryProp\w+)"
)


def declared(header, pattern, *flags):
    source = subprocess.check_output(["c++", "-E", "-P", "-xc++", *flags, "-"], input=f"#include <{header}>", text=True)
    return set(re.findall(rf"\b({pattern})\s*\(", source))


def hooked():
    tables = "".join(path.read_text() for path in (ROOT / "src/guest").rglob("calls.def"))
    twins = {f"{name}_{suffix}" for name, suffix in re.findall(r"^TWO\((\w+), (\w+)", tables, re.MULTILINE)}
    return twins | set(re.findall(r"^[A-Z]+\((\w+)", tables, re.MULTILINE))


def test_every_call_that_allocates_launches_or_takes_an_address_is_classified(build):
    include = re.search(r"GPUSLICE_NVIDIA_INCLUDE:PATH=(.*)", (build / "CMakeCache.txt").read_text())[1]
    per_thread = declared("cuda.h", CUDA, f"-I{include}", "-DCUDA_API_PER_THREAD_DEFAULT_STREAM")
    calls = (
        declared("cuda.h", CUDA, f"-I{include}")
        | per_thread
        | declared("CL/cl_icd.h", OPENCL, "-DCL_TARGET_OPENCL_VERSION=300")
        | declared("vulkan/vulkan_core.h", VULKAN)
    )
    assert len(calls) > 250

    reasons = re.sub(r"#.*", "", Path(__file__).with_name("unhooked_calls.txt").read_text())
    excused, ours = set(reasons.split()), hooked()
    assert sorted(call for call in calls - ours if call.partition("_")[0] not in excused) == []
    assert excused & ours == set()


def test_every_hsa_call_that_allocates_or_makes_a_queue_is_hooked():
    calls = declared("hsa/hsa_ext_amd.h", r"hsa_\w*(?:allocate|queue_create|handle_create|cu_set_mask)")
    assert len(calls) >= 4
    # A soft queue is run by the program's own threads.
    assert {re.sub("^hsa_(amd_)?", "", call) for call in calls} - hooked() == {"soft_queue_create"}
