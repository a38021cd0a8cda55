"""A worker (see workers.py) with ordinary PyTorch jobs. The models have random weights."""

import functools
import json
import sys
import time
from collections.abc import Callable

import torch
import torchvision

Step = Callable[[], None]


def train() -> Step:
    """ResNet-50 at batch 256, in mixed precision."""
    model = torchvision.models.resnet50().cuda().to(memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    images = torch.randn(256, 3, 224, 224, device="cuda").to(memory_format=torch.channels_last)
    labels = torch.randint(1000, (256,), device="cuda")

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


def decode() -> Step:
    """One token of a transformer the size of GPT-2, with its key and value cache."""
    import transformers  # slow to load, and only this job needs it

    with torch.device("cuda"):
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config()).half().eval()
    token, cache, length = torch.zeros(1, 1, dtype=torch.long, device="cuda"), None, 0

    def step() -> None:
        nonlocal token, cache, length
        with torch.inference_mode():
            output = model(token, past_key_values=cache, use_cache=True)
        token = output.logits[:, -1:].argmax(-1)
        token.item()
        length = (length + 1) % 64
        cache = output.past_key_values if length else None

    return step


@functools.cache
def prepared(job: str) -> Step:
    step = {"train": train, "serve": serve, "decode": decode}[job]()
    for _ in range(70 if job == "decode" else 3):  # every shape once
        step()
    return step


def main() -> None:
    torch.set_num_threads(1)
    torch.backends.cuda.enable_cudnn_sdp(False)  # it compiles a plan for each new length
    for line in sys.stdin:
        job, end = line.split()
        step = prepared(job)
        cpu = time.process_time()
        steps: list[tuple[float, float]] = []
        while not steps or time.monotonic() < float(end):
            began = time.monotonic()
            step()
            steps.append((began, time.monotonic()))
        print(json.dumps({"cpu_s": time.process_time() - cpu, "steps": steps}), flush=True)


if __name__ == "__main__":
    main()
