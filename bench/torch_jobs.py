"""A worker (see workers.py) with ordinary PyTorch jobs. The models have random weights."""

import functools
import json
import random
import sys
import time
from collections.abc import Callable

import pair_jobs
import torch
import torchvision

Step = pair_jobs.Step


def train(batch: int = 256) -> Step:
    """ResNet-50 in mixed precision."""
    model = torchvision.models.resnet50().cuda().to(memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    images = torch.randn(batch, 3, 224, 224, device="cuda").to(memory_format=torch.channels_last)
    labels = torch.randint(1000, (batch,), device="cuda")

    def step() -> None:
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(model(images), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        loss.item()

    return step


def serve() -> Step:
    """ResNet-18 at batch 1, eagerly: bound by the host."""
    model = torchvision.models.resnet18().cuda().eval()
    image = torch.randn(1, 3, 224, 224, device="cuda")

    def step() -> None:
        with torch.inference_mode():
            model(image).argmax().item()

    return step


def layers(gib: int) -> Step:
    """A request that reads every one of this many GiB of weights, and checks its answer."""
    weights = [torch.randn(8192, 8192, device="cuda", dtype=torch.half).div_(90) for _ in range(8 * gib)]
    request = torch.randn(1, 8192, device="cuda", dtype=torch.half)
    answer = functools.reduce(torch.matmul, weights, request).cpu()

    def step() -> None:
        assert torch.equal(functools.reduce(torch.matmul, weights, request).cpu(), answer)

    return step


def upload() -> Step:
    """1 GiB from pinned memory."""
    host, device = torch.empty(2**28, pin_memory=True), torch.empty(2**28, device="cuda")

    def step() -> None:
        device.copy_(host)

    return step


filling: list[object] = []


def fill(size: int) -> Step:
    """Holds this many bytes, in place of those that it held before."""

    def step() -> None:
        filling.clear()
        torch.cuda.empty_cache()
        filling.append(torch.empty(max(size, 1), dtype=torch.uint8, device="cuda"))

    return step


JOBS: dict[str, Callable[..., Step]] = {job.__name__: job for job in (train, serve, layers, upload, fill)}


@functools.cache
def prepared(job: str) -> Step:
    """A job's argument follows a colon. That of a job from pair_jobs is how many steps it queues at once."""
    name, *arguments = job.split(":")
    if arguments and name not in JOBS:
        return functools.partial(prepared(name), *map(int, arguments))
    step = JOBS[name](*map(int, arguments)) if name in JOBS else pair_jobs.build(name)
    for _ in range(20 if job == "gpt2-eager" else 3):  # every shape once
        step()
    return step


def main() -> None:
    torch.set_num_threads(1)
    torch.backends.cuda.enable_cudnn_sdp(False)  # it compiles a plan for each new length
    for line in sys.stdin:
        job, end, least = [*line.split(), "1"][:3]
        step = prepared(job)
        cpu = time.process_time()
        chance = random.Random(1)
        steps: list[tuple[float, float]] = []
        while len(steps) < int(least) or time.monotonic() < float(end):
            began = time.monotonic()
            step()
            steps.append((began, time.monotonic()))
            if job in pair_jobs.PAUSES and (pause := pair_jobs.PAUSES[job](len(steps), chance)):
                time.sleep(pause)
        print(json.dumps({"cpu_s": time.process_time() - cpu, "steps": steps}), flush=True)


if __name__ == "__main__":
    main()
