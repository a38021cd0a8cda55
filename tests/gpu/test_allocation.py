"""What the device plugin's Allocate returns holds PyTorch on a real GPU, with no cluster."""

import pytest
from harness import MIB, python

pytestmark = pytest.mark.real_gpu_only

PROGRAM = """
    import torch
    size, held = torch.cuda.mem_get_info()[1], []
    try:
        while len(held) * 2**28 < 2 * size:
            held.append(torch.ones(2**26, device="cuda"))
    except torch.OutOfMemoryError:
        print(size, len(held) * 2**28, int(held.pop()[:1000].sum()))
"""


def test_pytorch_is_held_to_its_virtual_device(kubelet, cuda):
    kubelet.plugin("--device-split-count 20")
    part = cuda.devices("--split", "20")[0]
    size, held, total = map(int, kubelet.container(kubelet.allocate(part["id"]), python(PROGRAM)).finish().split())
    assert (size, total) == (part["memory_total_bytes"], 1000)
    assert size - 1200 * MIB < held < size
