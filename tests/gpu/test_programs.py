"""Real programs on a real NVIDIA GPU give the same results in a capped slice as outside one."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

pytestmark = pytest.mark.real_gpu_only

LIMIT = 4 * 2**30
ALLOCATOR = "PYTORCH_CUDA_ALLOC_CONF"
CASES = {
    "torch-native": ("torch_allocator", {}),
    "torch-expandable": ("torch_allocator", {ALLOCATOR: "expandable_segments:True"}),
    "torch-async": ("torch_allocator", {ALLOCATOR: "backend:cudaMallocAsync"}),
    "torch-compile": ("torch_compile", {"TORCHINDUCTOR_COMPILE_THREADS": "1"}),
    "torch-graphs": ("torch_graphs", {}),
    "torch-workers": ("torch_workers", {}),
    "torch-sharing": ("torch_sharing", {}),
    "jax": ("jax", {}),
    "cupy": ("cupy", {}),
    "pynvml": ("pynvml", {}),
    "nvidia-smi": ("nvidia_smi", {}),
}


@pytest.fixture(scope="module")
def outcomes(build):
    """All at once, because they are slow to start."""

    def run(case, sliced):
        program, variables = CASES[case]
        launcher = [build / "bin/gpuslice", "run", "--memory", "4G", "--compute", "50%", "--"] if sliced else []
        if not sliced:  # bare JAX would take three quarters of the card from the others
            variables = variables | {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.05"}
        command = [*launcher, sys.executable, Path(__file__).with_name("programs.py"), program]
        return subprocess.run(
            command, env=os.environ | variables, capture_output=True, text=True, timeout=120, check=False
        )

    with ThreadPoolExecutor(2 * len(CASES)) as pool:
        return {(case, sliced): pool.submit(run, case, sliced) for case in CASES for sliced in (True, False)}


@pytest.mark.parametrize("case", CASES)
def test_same_result_on_a_smaller_gpu(outcomes, case):
    inside, outside = (outcomes[case, sliced].result() for sliced in (True, False))
    assert outside.returncode == 0, outside.stderr[-1500:]
    assert inside.returncode == 0, inside.stderr[-1500:]
    assert "gpuslice:" not in inside.stderr
    result, size = json.loads(inside.stdout.splitlines()[-1])
    assert result == json.loads(outside.stdout.splitlines()[-1])[0]
    assert size == pytest.approx(LIMIT, rel=0.001)
