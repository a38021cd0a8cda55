"""Real programs on a real NVIDIA GPU give the same results in a capped slice, and in one that is
swapped out again and again, as outside one."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

pytestmark = pytest.mark.real_gpu_only

LIMIT = 4 * 2**30
ALLOCATOR = "PYTORCH_CUDA_ALLOC_CONF"
WAYS = {"bare": [], "capped": ["--compute", "50%"], "swapped": ["--swap"]}
CASES = {
    "torch-native": ("torch_allocator", {}),
    "torch-expandable": ("torch_allocator", {ALLOCATOR: "expandable_segments:True"}),
    "torch-async": ("torch_allocator", {ALLOCATOR: "backend:cudaMallocAsync"}),
    "torch-compile": ("torch_compile", {"TORCHINDUCTOR_COMPILE_THREADS": "1"}),
    "torch-graphs": ("torch_graphs", {}),
    "torch-workers": ("torch_workers", {}),
    "torch-sharing": ("torch_sharing", {}),
    "torch-nccl": ("torch_nccl", {"NCCL_SOCKET_IFNAME": "lo"}),
    "jax": ("jax", {}),
    "cupy": ("cupy", {}),
    "pynvml": ("pynvml", {}),
    "nvidia-smi": ("nvidia_smi", {}),
}


@pytest.fixture(scope="module")
def outcomes(build, request):
    """All at once, because they are slow to start."""

    gpuslice = build / "bin/gpuslice"

    def run(case, way):
        program, variables = CASES[case]
        launcher = [gpuslice, "run", "--name", f"{case}-{way}", "--memory", "4G", *WAYS[way], "--"] if WAYS[way] else []
        variables = variables | {"GPUSLICE_QUIET": "1"}  # they meet their limits, and are suspended, on purpose
        if not launcher:  # bare JAX would take three quarters of the card from the others
            variables = variables | {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.05"}
        command = ["timeout", "120", *launcher, sys.executable, Path(__file__).with_name("programs.py"), program]
        with ThreadPoolExecutor(1) as pool:
            outcome = pool.submit(subprocess.run, command, env=os.environ | variables, capture_output=True, text=True)
            while way == "swapped" and not outcome.done():
                for verb in ("suspend", "resume"):
                    subprocess.run([gpuslice, verb, f"{case}-{way}"], capture_output=True, check=False)
                time.sleep(0.25)
        return outcome.result()

    chosen = {item.callspec.params["case"] for item in request.session.items if item.module is request.module}
    with ThreadPoolExecutor(len(WAYS) * len(CASES)) as pool:
        return {(case, way): pool.submit(run, case, way) for case in chosen for way in WAYS}


@pytest.mark.parametrize("way", ["capped", "swapped"])
@pytest.mark.parametrize("case", CASES)
def test_same_result_on_a_smaller_gpu(outcomes, case, way):
    inside, outside = outcomes[case, way].result(), outcomes[case, "bare"].result()
    assert outside.returncode == 0, outside.stderr[-1500:]
    assert inside.returncode == 0, inside.stderr[-1500:]
    assert "gpuslice:" not in inside.stderr
    result, size = json.loads(inside.stdout.splitlines()[-1])
    assert result == json.loads(outside.stdout.splitlines()[-1])[0]
    assert size == pytest.approx(LIMIT, rel=0.001)
