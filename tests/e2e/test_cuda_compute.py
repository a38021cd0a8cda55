"""Caps, weights and priorities on CUDA. Tolerances allow for a busy test machine; bench/ has the figures."""

import os
import statistics
import time

import pytest
from harness import eventually, python

# The real GPU's timed kernel goes on counting while it is preempted, so shares are the benchmark's to show.
shares = pytest.mark.test_driver_only
pytestmark = [pytest.mark.plain_build_only, pytest.mark.wall_clock]


def measure(machine, *jobs, seconds=3):
    """Runs (flags, kernel microseconds, sync every, how) at once; each job's percent in every second."""
    machine.devices()
    start = time.monotonic() + 1.5
    running = [
        machine.start(f"--device 0 {flags}", machine.client("load", *job, start, start + seconds))
        for flags, *job in jobs
    ]
    return [[100 * float(line) for line in process.finish().split()] for process in running]


def means(machine, *jobs, **options):
    return [statistics.mean(timeline) for timeline in measure(machine, *jobs, **options)]


@pytest.mark.parametrize("how", ["eager", "graph", "per-thread"])
def test_a_cap_holds_in_every_second_however_work_is_launched(cuda, how):
    [timeline] = measure(cuda, ("--compute 30%", 200, 0, how))
    assert statistics.mean(timeline) == pytest.approx(30, abs=2)
    assert timeline == pytest.approx([30] * 3, abs=4)


@shares
@pytest.mark.parametrize("settings", [("--compute 30%", "--compute 70%"), ("--weight 30", "--weight 70")])
@pytest.mark.parametrize(("microseconds", "sync_every"), [(20, 0), (20, 1), (2000, 1), (50_000, 0), (50_000, 1)])
def test_30_to_70_for_any_kernel(cuda, settings, microseconds, sync_every):
    if sync_every and len(os.sched_getaffinity(0)) < 4:
        microseconds = max(microseconds, 500)  # two spinning jobs would be short of CPUs, not of the GPU
    first, second = means(cuda, *[(flags, microseconds, sync_every, "eager") for flags in settings])
    assert 100 * first / (first + second) == pytest.approx(30, abs=4), (first, second)
    assert first + second > 70


@shares
def test_unlike_jobs_share_by_weight(cuda):
    got = means(
        cuda, ("--weight 50", 50, 400, "eager"), ("--weight 30", 5000, 4, "eager"), ("--weight 20", 100, 8, "graph")
    )
    assert got == pytest.approx([50, 30, 20], abs=4)


@shares
def test_time_that_a_cap_leaves_goes_to_the_others(cuda):
    got = means(cuda, ("--weight 900 --compute 20%", 500, 0, "eager"), ("--weight 100", 500, 0, "eager"))
    assert got == pytest.approx([20, 80], abs=5)


@shares
def test_a_lower_priority_keeps_only_its_floor(cuda):
    high, low = means(cuda, ("--priority high --weight 1", 500, 40, "eager"), ("--weight 10000", 500, 40, "eager"))
    assert high > 88
    assert 1 < low < 8


@shares
def test_a_capped_high_priority_leaves_the_rest(cuda):
    got = means(cuda, ("--priority high --compute 40%", 500, 0, "eager"), ("--priority low", 2000, 0, "eager"))
    assert got == pytest.approx([40, 60], abs=8)


@shares
def test_slices_on_different_devices_do_not_meet(cuda):
    start = time.monotonic() + 1
    flags = ("--device 0 --priority high", "--device 1 --priority low")
    running = [cuda.start(each, cuda.client("load", 500, 0, "eager", start, start + 1)) for each in flags]
    assert [float(process.finish()) for process in running] == pytest.approx([1, 1], abs=0.1)


@shares
def test_a_slices_processes_share_one_cap_and_one_weight(cuda):
    start = time.monotonic() + 1.5
    load = cuda.client("load", 500, 0, "eager", start, start + 3)
    twice = ["sh", "-c", '"$@" & "$@"; wait', "sh", *load]
    running = [
        cuda.start("--device 0 --weight 5", twice),
        cuda.start("--device 0 --weight 5", load),
        cuda.start("--device 1 --compute 40%", twice),
    ]
    got = [100 * sum(map(float, process.finish().split())) / 3 for process in running]
    assert got == pytest.approx([50, 50, 40], abs=5)


def test_a_slice_inside_a_slice_is_held_to_both_caps(cuda):
    start = time.monotonic() + 1.5
    inner = [cuda.binary, "run", "--", *cuda.client("load", 500, 0, "eager", start, start + 2)]
    assert sum(map(float, cuda.run("--compute 25%", inner).split())) == pytest.approx(0.5, abs=0.06)


def test_work_in_destroyed_streams_is_charged(cuda):
    program = """
        import time
        from gpu import *
        use()
        kernels, began = Kernels(), time.monotonic()
        while time.monotonic() < began + 2:
            on = stream()
            kernels.spin(0.01, on)
            must(cuda.cuStreamDestroy_v2(on))
            must(cuda.cuCtxSynchronize())
        print(kernels.words[0])
    """
    assert int(cuda.run("--compute 25%", python(program))) == pytest.approx(55, abs=8)


STEPS = """
    import sys, time
    from gpu import *
    use()
    kernels = Kernels()
    print()
    while True:
        kernels.spin(0.002)
        must(cuda.cuCtxSynchronize())
        time.sleep(float(sys.argv[1]))
"""


def test_ps_estimates_an_ungated_slice_and_measures_a_capped_one(cuda):
    process = cuda.start("--name a", python(STEPS, 0.002))
    process.line()
    time.sleep(2.3)
    use = cuda.use("a")
    assert (use["compute_estimated"], use["held_seconds"], use["share_percent"]) == (True, 0, 100)
    assert use["compute_used_percent"] == pytest.approx(48, abs=6)
    assert " ~" in cuda.gpuslice("ps")

    cuda.gpuslice("set", "a", "--compute", "10%")
    time.sleep(2.3)
    use = cuda.use("a")
    assert not use["compute_estimated"]
    assert use["compute_used_percent"] == pytest.approx(10, abs=2)
    assert use["held_seconds"] > 1
    assert cuda.slices()["a"]["compute_cap_percent"] == 10


def test_lifting_a_cap_frees_a_slice_that_is_deep_in_debt(cuda):
    program = """
        import time
        from gpu import *
        use()
        kernels = Kernels()
        kernels.spin(0.3)
        must(cuda.cuCtxSynchronize())
        print()
        kernels.spin(0)
        print(time.monotonic())
    """
    process = cuda.start("--name a --compute 1%", python(program))
    process.line()
    eventually(lambda: cuda.use("a")["held_seconds"] > 0.2)
    cuda.gpuslice("set", "a", "--compute", "2%")
    changed = time.monotonic()
    assert float(process.line()) - changed < 0.1


@shares
def test_set_changes_weights_and_priorities_of_running_slices(cuda):
    cuda.devices()
    start = time.monotonic() + 1
    running = [
        cuda.start(f"--device 0 --name {name}", cuda.client("load", 500, 0, "eager", start, start + 3)) for name in "ab"
    ]

    def next_second():
        return [100 * float(process.line()) for process in running]

    assert next_second() == pytest.approx([50, 50], abs=8)
    cuda.gpuslice("set", "a", "--weight", "400")
    assert next_second() == pytest.approx([80, 20], abs=8)
    cuda.gpuslice("set", "a", "--priority", "LOW")
    assert next_second() == pytest.approx([4, 95], abs=8)


def test_a_lower_slices_queued_work_stops_for_a_higher_one(cuda):
    program = """
        import os, statistics, sys, time
        from gpu import *
        use()
        kernels = Kernels(os.open(sys.argv[1], os.O_RDWR))
        print()
        while sys.argv[2] == "low":
            kernels.spin(100e-6)
        overlaps = []
        for _ in range(30):
            time.sleep(0.02)
            before = kernels.words[0]
            kernels.spin(0.008, word=1)
            must(cuda.cuCtxSynchronize())
            overlaps.append(kernels.words[0] - before)
        print(statistics.median(overlaps), kernels.words[0])
    """
    words = cuda.home / "words"
    words.write_bytes(bytes(4096))
    cuda.start("--device 0 --priority low", python(program, words, "low")).line()
    during, in_all = map(float, cuda.run("--device 0", python(program, words, "high")).split())
    assert during < 10  # of about 60 that it has queued
    assert in_all > 3000


def test_a_slice_that_nothing_holds_still_cannot_queue_seconds_of_work(cuda):
    program = """
        import select, sys, time
        from gpu import *
        use()
        kernels = Kernels()
        print()
        while not select.select([sys.stdin], [], [], 0.002)[0]:
            for _ in range(50):
                kernels.spin(5e-6)
        began = time.monotonic()
        for _ in range(30):
            kernels.spin(0.05, width=2)
        print(time.monotonic() - began)
    """
    process = cuda.start("--name a --weight 50", python(program))
    process.line()
    time.sleep(2.3)
    assert cuda.use("a")["compute_estimated"]
    assert float(process.ask()) > 1
