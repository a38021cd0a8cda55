"""Servers, and training to put beside them. Each function builds a job's step, on the current device."""

import random
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import torchvision

Step = Callable[[], object]
#: The pause after a job's nth step.
Pause = Callable[[int, random.Random], float]


class Graphed:
    def __init__(self, body: Callable[[], Any]) -> None:
        body(), body()
        self.body = body  # which keeps the weights alive
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.out = body()

    def __call__(self, replays: int = 1) -> object:
        for _ in range(replays):
            self.graph.replay()
        return self.out.item()


def _training(model: Any, batch: Any) -> Step:
    optimiser = torch.optim.SGD(model.parameters(), 1e-6)

    def step(queued: int = 1) -> object:
        for _ in range(queued):
            with torch.enable_grad():
                with torch.autocast("cuda", torch.bfloat16):
                    loss = model(batch).float().square().mean()
                loss.backward()
            optimiser.step()
            optimiser.zero_grad()
        return loss.item()

    return step


def _classifier(name: str, batch: int) -> Callable[[], Any]:
    model, images = torchvision.models.get_model(name).eval(), torch.randn(batch, 3, 224, 224)
    return lambda: model(images).argmax()


def _eager(body: Callable[[], Any]) -> Step:
    return lambda: body().item()


def _resnet50_training() -> Step:
    parts = torchvision.models.resnet50(), torch.randn(128, 3, 224, 224)
    return _training(*(part.to(memory_format=torch.channels_last) for part in parts))


def _transformer_training() -> Step:
    layers = [
        torch.nn.TransformerEncoderLayer(4096, 32, 16384, 0, batch_first=True, dtype=torch.bfloat16) for _ in range(2)
    ]
    return _training(torch.nn.Sequential(*layers), torch.randn(8, 2048, 4096, dtype=torch.bfloat16))


def _gpt2() -> Step:
    """Decodes eagerly, and is bound by the host."""
    import transformers  # slow to load, and only this job needs it

    model = transformers.GPT2LMHeadModel(transformers.GPT2Config()).half().eval()
    token, cache = torch.zeros(1, 1, dtype=torch.long), None

    def step() -> object:
        nonlocal cache
        out = model(token, past_key_values=cache, use_cache=True)
        cache = out.past_key_values if out.past_key_values.get_seq_length() < 16 else None
        return out.logits[:, -1].argmax().item()

    return step


def _llm(tokens: int) -> Callable[[], Any]:
    """A pass of a decoder with a billion weights over this many tokens, in each of 8 sequences."""
    shapes = ((6144, 2048), (2048, 2048), (16384, 2048), (2048, 8192))
    layers = [[torch.randn(shape, dtype=torch.bfloat16) / 90 for shape in shapes] for _ in range(16)]
    first = torch.randn(8 * tokens, 2048, dtype=torch.bfloat16)
    cache = torch.randn(8, 16, 512, 128, dtype=torch.bfloat16)

    def body() -> Any:
        state = first
        for qkv, out, up, down in layers:
            query = F.linear(F.rms_norm(state, (2048,)), qkv)[:, :2048].reshape(8, 16, tokens, 128)
            state = state + F.linear(F.scaled_dot_product_attention(query, cache, cache).reshape(-1, 2048), out)
            gate, value = F.linear(F.rms_norm(state, (2048,)), up).chunk(2, -1)
            state = state + F.linear(F.silu(gate) * value, down)
        return state.argmax()

    return body


def _between(least: float, most: float, every: int = 1) -> Pause:
    return lambda steps, chance: 0 if steps % every else chance.uniform(least, most)


BUILDERS: dict[str, Callable[[], Step]] = {
    "resnet50-train": _resnet50_training,
    "transformer-train": _transformer_training,
    "gpt2-eager": _gpt2,
    "llm-graph": lambda: Graphed(_llm(1)),
    "llm-prefill": lambda: _eager(_llm(384)),
    "resnet50-serve": lambda: Graphed(_classifier("resnet50", 4)),
    "resnet18-graph": lambda: Graphed(_classifier("resnet18", 1)),
    "resnet18-pausing": lambda: _eager(_classifier("resnet18", 1)),
}
PAUSES: dict[str, Pause] = {
    "llm-graph": _between(0.03, 0.09, every=32),
    "llm-prefill": _between(0.02, 0.06),
    "resnet50-serve": _between(0.002, 0.010),
    "resnet18-pausing": _between(0.002, 0.010),
}


def build(name: str) -> Step:
    with torch.device("cuda"), torch.no_grad():
        step = BUILDERS[name]()
    return torch.no_grad()(step)  # type: ignore[no-any-return]
