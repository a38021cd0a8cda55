"""Ordinary GPU programs. `programs.py NAME` prints a result that must not depend on being in a slice,
and the memory size that it saw."""

import json
import subprocess
import sys
import time

GIB = 2**30


def trained(prepare=lambda model: model):
    import torch

    torch.manual_seed(1)
    model = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.GELU(), torch.nn.Linear(512, 8)).cuda()
    forward = prepare(model)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.05)
    x, y = torch.randn(1024, 256, device="cuda"), torch.randn(1024, 8, device="cuda")
    for _ in range(30):
        optimiser.zero_grad()
        loss = (forward(x) - y).square().mean()
        loss.backward()
        optimiser.step()
    assert torch.cuda.device_count() == 1
    assert torch.cuda.get_device_properties(0).total_memory == torch.cuda.mem_get_info()[1]
    return loss.item(), torch.cuda.mem_get_info()[1]


def torch_allocator():
    """Runs out of memory on purpose where the device is small, and goes on."""
    import torch

    if torch.cuda.mem_get_info()[1] <= 8 * GIB:
        held = []
        try:
            while len(held) < 40:
                held.append(torch.empty(GIB // 4, dtype=torch.uint8, device="cuda"))
        except torch.OutOfMemoryError:
            pass
        assert 8 <= len(held) < 16, len(held)
        held.clear()
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
    return trained()


def torch_compile():
    import torch

    return trained(torch.compile)


def torch_graphs():
    import torch

    return trained(lambda model: torch.cuda.make_graphed_callables(model, (torch.zeros(1024, 256, device="cuda"),)))


def torch_workers():
    import torch

    total = torch.zeros((), device="cuda")
    data = torch.utils.data.TensorDataset(torch.arange(4096.0).reshape(512, 8))
    for (batch,) in torch.utils.data.DataLoader(data, batch_size=16, num_workers=2, pin_memory=True):
        total += batch.cuda(non_blocking=True).sum()
    return total.item(), torch.cuda.mem_get_info()[1]


def double(tensor):
    import torch

    tensor *= 2
    torch.cuda.synchronize()


def torch_sharing():
    import torch

    tensor = torch.arange(2**20, device="cuda")
    child = torch.multiprocessing.get_context("spawn").Process(target=double, args=(tensor,))
    child.start()
    child.join()
    assert child.exitcode == 0
    return tensor.sum().item(), torch.cuda.mem_get_info()[1]


def torch_nccl():
    """One rank, with a registered buffer."""
    from ctypes import CDLL, byref, c_size_t, c_void_p

    import torch

    values, sums = torch.arange(2**20, device="cuda"), torch.zeros(2**20, dtype=torch.int64, device="cuda")
    source, target = c_void_p(values.data_ptr()), c_void_p(sums.data_ptr())
    nccl, group, registration, int64 = CDLL("libnccl.so.2"), c_void_p(), c_void_p(), 4
    assert nccl.ncclCommInitAll(byref(group), 1, None) == 0
    assert nccl.ncclCommRegister(group, source, c_size_t(values.nbytes), byref(registration)) == 0
    for _ in range(1000):
        assert nccl.ncclAllReduce(source, target, c_size_t(len(values)), int64, 0, group, None) == 0
        values.copy_(sums + 1)
        time.sleep(0.001)
    result = values.sum().item(), torch.cuda.mem_get_info()[1]
    assert nccl.ncclCommDeregister(group, registration) == nccl.ncclCommDestroy(group) == 0
    return result


def jax():
    import jax

    x = jax.random.randint(jax.random.key(0), (512, 512), 0, 4)  # whole numbers: sums of floats vary from run to run
    result = int(jax.jit(lambda v: (v @ v.T).sum())(x))
    return result, jax.devices("gpu")[0].memory_stats()["bytes_limit"] / 0.75


def cupy():
    import cupy

    x = cupy.arange(2**20, dtype=cupy.float64)
    return float(cupy.sqrt(x).sum()), cupy.cuda.Device().mem_info[1]


def pynvml():
    import pynvml

    pynvml.nvmlInit()
    device = pynvml.nvmlDeviceGetHandleByIndex(0)
    return pynvml.nvmlDeviceGetUUID(device), pynvml.nvmlDeviceGetMemoryInfo(device).total


def nvidia_smi():
    query = ["nvidia-smi", "--query-gpu=uuid,memory.total", "--format=csv,noheader,nounits"]
    uuid, mib = subprocess.check_output(query, text=True).splitlines()[0].split(", ")
    assert f"{mib}MiB" in subprocess.check_output(["nvidia-smi"], text=True)
    return uuid, int(mib) * 2**20


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]]()))
