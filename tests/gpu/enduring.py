"""Programs that check every byte of their memory, round after round, until their input ends."""

import select
import sys


def torch_rounds():
    import torch

    streams = [torch.cuda.Stream() for _ in range(3)]
    hosts = [torch.randint(2**30, (2**21,), dtype=torch.int32).pin_memory() for _ in streams]
    start = torch.randint(2**30, (2**23,), dtype=torch.int32)
    counted, scratch = start.cuda(), torch.empty(2**23, dtype=torch.int32, device="cuda")
    model = torch.nn.Sequential(torch.nn.Conv2d(16, 64, 3), torch.nn.Flatten(), torch.nn.LazyLinear(256)).cuda().half()
    images = torch.randn(32, 16, 16, 16, device="cuda").half()
    answer = model(images).detach().cpu()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        scratch.copy_(counted)
        counted.copy_(scratch + 1)

    while True:
        graph.replay()
        start += 1
        returned = []
        for stream, host in zip(streams, hosts, strict=True):
            with torch.cuda.stream(stream):
                returned.append((host.cuda(non_blocking=True) + 1).to("cpu", non_blocking=True))
        output = model(images)
        output.sum().backward()
        torch.cuda.synchronize()
        assert torch.equal(counted.cpu(), start)
        assert torch.equal(output.cpu(), answer)
        assert all(torch.equal(back, host + 1) for back, host in zip(returned, hosts, strict=True))
        yield


def jax_rounds():
    import jax
    import numpy

    start = numpy.random.default_rng(0).integers(2**30, size=2**23, dtype=numpy.int32)
    counted, square = jax.device_put(start.copy()), jax.numpy.ones((256, 256))
    step = jax.jit(lambda words, matrix: (words + 1, (matrix @ matrix).sum()))
    while True:
        counted, total = step(counted, square)
        start += 1
        assert (numpy.asarray(counted) == start).all()
        assert total == 256**3
        yield


if __name__ == "__main__":
    for count, _ in enumerate(globals()[sys.argv[1]]()):
        if count == 0:
            print("started", flush=True)
        if select.select([sys.stdin], [], [], 0)[0]:
            print(count)
            break
