"""What every check is given."""

import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from workers import Run, Worker, accounted, together, warm_up


@dataclass
class Rig:
    gpuslice: str
    probe: str
    seconds: float
    #: Whether to repeat the sharing checks on the bare driver.
    compare: bool
    rounds: int
    _alone: dict[str, float] = field(default_factory=dict)

    def sides(self) -> dict[str, str | None]:
        return {"gpuslice": self.gpuslice, **({"bare": None} if self.compare else {})}

    def share(
        self,
        jobs: Sequence[tuple[str, dict[str, object]]],
        gpuslice: str | None,
        seconds: float | None = None,
        sleepy: bool = False,
        settle: float = 0.6,
    ) -> list[Run]:
        """Runs one new probe for each job at once, each with its settings."""
        command = [self.probe, "work", *(["sleepy"] if sleepy else [])]
        with ExitStack() as stack:
            running = [(stack.enter_context(Worker(command, gpuslice, **settings)), job) for job, settings in jobs]
            warm_up(running)
            return accounted(running, seconds or self.seconds, settle)

    def alone(self, job: str) -> float:
        """The job's rate with the bare GPU to itself."""
        if not self._alone:
            with Worker([self.probe, "work"]) as worker:
                for each in ("short", "long", "huge", "graph", "synced", "gappy"):
                    warm_up([(worker, each)])
                    self._alone[each] = together([(worker, each)], 0.6, 0.1)[0].rate()
        return self._alone[job]

    def percent(self, job: str, run: Run) -> float:
        return round(100 * run.rate() / self.alone(job), 1)

    def start_ms(self, mode: str, gpuslice: str | None, **settings: object) -> float:
        """From the start of the probe's command to its first answer."""
        began = time.monotonic()
        with Worker([self.probe, mode], gpuslice, memory="2GiB", **settings) as worker:
            worker.answer()
            return 1e3 * (time.monotonic() - began)

    def torch_worker(self, gpuslice: str | None, **settings: object) -> Worker:
        return Worker([sys.executable, Path(__file__).with_name("torch_jobs.py")], gpuslice, **settings)
