"""OpenGL on a real GPU is refused under a cap, whether or not CUDA came first."""

import ctypes.util
from pathlib import Path

import pytest
from harness import python

pytestmark = [
    pytest.mark.real_gpu_only,
    pytest.mark.skipif(not ctypes.util.find_library("EGL"), reason="there is no libEGL.so.1"),
]


@pytest.mark.parametrize("first", ["", "import gpu; gpu.use();"])
@pytest.mark.parametrize(("flags", "renders"), [("--memory 2G", True), ("--compute 25%", False)])
def test_rendering(cuda, first, flags, renders):
    program = f"import sys; sys.path.append(sys.argv[1]); {first} import egl; print(egl.renders())"
    process = cuda.start(flags, python(program, Path(__file__).parent))
    assert process.finish() == f"{renders}\n"
    assert ("OpenGL" in process.errors_text) != renders
