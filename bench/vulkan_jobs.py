"""A worker for Vulkan jobs; see workers.py. It needs tests/clients on its path."""

import json
import sys
import time
from collections.abc import Callable
from functools import cache


def _submissions(with_fence: bool) -> Callable[[], object]:
    import vk

    return lambda: (vk.submit(1 if with_fence else 100, fence=with_fence), vk.client.finish(with_fence))


@cache
def _step(job: str) -> Callable[[], object]:
    if job in ("compute", "render"):
        import webgpu

        return webgpu.compute(65535, 16000) if job == "compute" else webgpu.render(2048, 500)  # type: ignore[no-any-return]
    _device()
    if job != "mixed":
        return _submissions(job == "round-trip")
    import gpu
    import vk

    gpu.use()
    vk.client.record(8, 60000)
    kernels, submit = gpu.Kernels(), _submissions(True)
    return lambda: (submit(), kernels.spin(0.004), gpu.cuda.cuCtxSynchronize())


@cache
def _device() -> None:
    import vk

    vk.use()


def main() -> None:
    for line in sys.stdin:
        job, end = line.split()
        step, steps = _step(job), list[tuple[float, float]]()
        while not steps or time.monotonic() < float(end):
            began = time.monotonic()
            took = step()
            # Of "submit", only the calls themselves count.
            steps.append((began, began + took[0] if job == "submit" and isinstance(took, tuple) else time.monotonic()))
        print(json.dumps({"steps": steps, "cpu_s": 0}), flush=True)


if __name__ == "__main__":
    main()
