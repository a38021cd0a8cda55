"""OpenGL on a real GPU is refused under a cap, whether or not CUDA or Vulkan came first."""

import ctypes.util
from pathlib import Path

import pytest
from harness import python

pytestmark = [
    pytest.mark.real_gpu_only,
    pytest.mark.skipif(not ctypes.util.find_library("EGL"), reason="there is no libEGL.so.1"),
]


@pytest.mark.parametrize("first", ["", "import gpu; gpu.use();", "import vk; vk.use();"])
@pytest.mark.parametrize(("flags", "renders"), [("--memory 2G", True), ("--compute 25%", False)])
def test_rendering(vulkan, first, flags, renders):
    program = f"import sys; sys.path.append(sys.argv[1]); {first} import egl; print(egl.renders())"
    process = vulkan.start(flags, python(program, Path(__file__).parent))
    assert process.finish() == f"{renders}\n"
    assert ("OpenGL" in process.errors_text) != renders


@pytest.mark.parametrize(("then", "status"), [("", 0), ("import egl; egl.renders();", 125)])
def test_a_cap_can_be_set_on_vulkan_but_not_on_opengl(vulkan, then, status):
    program = f"import sys; sys.path.append(sys.argv[1]); import vk; vk.use(); {then} print(); input()"
    vulkan.start("--name a", python(program, Path(__file__).parent)).line()
    vulkan.spawn([vulkan.binary, "set", "a", "--compute", "25%"]).finish(status)
