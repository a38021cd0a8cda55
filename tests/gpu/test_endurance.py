"""Real programs keep every byte through hundreds of swaps."""

import sys
import time
from pathlib import Path

import pytest
from harness import MIB, eventually

pytestmark = pytest.mark.real_gpu_only

ALLOCATOR = "PYTORCH_CUDA_ALLOC_CONF"
CASES = {
    "torch-native": ("torch_rounds", {}),
    "torch-expandable": ("torch_rounds", {ALLOCATOR: "expandable_segments:True"}),
    "torch-async": ("torch_rounds", {ALLOCATOR: "backend:cudaMallocAsync"}),
    "jax": ("jax_rounds", {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.1"}),
}


@pytest.mark.parametrize("case", CASES)
def test_two_hundred_swaps(cuda, case):
    program, variables = CASES[case]
    command = [sys.executable, Path(__file__).with_name("enduring.py"), program]
    process = cuda.start(
        "--name a --swap --memory 3G", command, variables=variables | {"OMP_NUM_THREADS": "1", "GPUSLICE_QUIET": "1"}
    )
    process.line()
    for _ in range(200):
        cuda.gpuslice("suspend", "a")
        assert process.poll() is not None or cuda.use("a")["memory_swapped_bytes"] >= 64 * MIB
        cuda.gpuslice("resume", "a")
        eventually(lambda: process.poll() is not None or cuda.use("a")["memory_swapped_bytes"] == 0)
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.003)
    assert int(process.finish()) > 20
    assert "gpuslice:" not in process.errors_text
