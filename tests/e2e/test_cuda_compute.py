"""Caps, weights, priorities and minimums reach a CUDA program. The margins hold on a loaded machine, and tell the
right result from that with no slice; tests/sim has the rules, and bench/ the figures."""

import time

import pytest
from harness import eventually, parts, python

# The real GPU's timed kernel goes on counting while it is preempted, so shares are the benchmark's to show.
shares = pytest.mark.test_driver_only
pytestmark = pytest.mark.plain_build_only


@pytest.mark.parametrize("how", ["eager", "graph", "per-thread"])
def test_a_cap_holds_however_work_is_launched(cuda, how):
    [share] = cuda.loads(("--compute 30%", 500, 0, how))
    assert 15 < share < 36


@shares
def test_unlike_jobs_share_by_weight(any_driver):
    got = any_driver.loads(
        ("--weight 60", 500, 400, "eager"), ("--weight 30", 20_000, 4, "eager"), ("--weight 10", 100, 8, "graph")
    )
    assert parts(got) == pytest.approx([60, 30, 10], abs=10)


@shares
def test_a_lower_priority_keeps_only_its_floor(any_driver):
    got = any_driver.loads(("--priority high --weight 1", 2000, 40, "eager"), ("--weight 10000", 2000, 40, "eager"))
    assert 1 < parts(got)[1] < 20


@shares
@pytest.mark.parametrize("minimum", [25, 75])
def test_a_minimum_holds_below_a_busy_slice(any_driver, minimum):
    got = any_driver.loads(("", 2000, 20, "eager"), (f"--priority low --min-compute {minimum}%", 2000, 20, "eager"))
    assert parts(got)[1] == pytest.approx(minimum, abs=12)


@shares
@pytest.mark.parametrize("channels", [{}, {"TEST_DRIVER_ONE_CHANNEL": "1"}], ids=["own-channel", "one-channel"])
def test_a_cap_holds_above_a_busy_slice(any_driver, channels):
    any_driver.environment |= channels
    program = """
        import time
        from gpu import *
        use()
        kernels, began = Kernels(), time.monotonic()
        while time.monotonic() < began + 3:
            kernels.spin(0.002)
        print(kernels.words[0] * 0.2 / (time.monotonic() - began))
    """
    now = time.monotonic()
    any_driver.start("--device 0", any_driver.client("load", 2000, 0, "eager", now, now + 60)).line()
    assert 5 < float(any_driver.run("--device 0 --priority high --compute 20%", python(program))) < 30


@shares
def test_device_seconds_are_true_beside_kernels_that_cannot_be_held(any_driver):
    program = """
        import sys, time
        from gpu import *
        use()
        kernels, length = Kernels(), float(sys.argv[1])
        print(); input()
        began = time.monotonic()
        while time.monotonic() < began + 3:
            for _ in range(4):
                kernels.spin(length)
            must(cuda.cuCtxSynchronize())
        print(kernels.words[0] * length, time.monotonic() - began); input()
    """
    lengths = {"high": 0.005, "low": 0.2}
    running = {
        name: any_driver.start(f"--device 0 --name {name} --priority {name}", python(program, length))
        for name, length in lengths.items()
    }
    for step in ("line", "tell"):
        for process in running.values():
            getattr(process, step)()
    for name, process in running.items():
        counted, elapsed = map(float, process.line().split())
        assert any_driver.use(name)["device_seconds"] == pytest.approx(counted, abs=0.2 * elapsed)


@shares
def test_slices_on_different_devices_do_not_meet(cuda):
    start = time.monotonic() + 1
    for device, priority in enumerate(("high", "low")):
        load = cuda.client("load", 2000, 0, "eager", start, start + 60)
        cuda.start(f"--name {priority} --device {device} --priority {priority}", load).line()
    assert [cuda.use(name)["held_seconds"] for name in ("high", "low")] == [0, 0]


@shares
def test_a_slices_processes_share_one_cap_and_one_weight(time_slices):
    start = time.monotonic() + 3
    load = time_slices.client("load", 2000, 0, "eager", start, start + 3)
    four = ["sh", "-c", '"$@" & "$@" & "$@" & "$@"; wait', "sh", *load]
    # With no neighbour yet, the four would queue more work than the test has time for.
    running = [time_slices.start("--device 0 --name one", load)]
    eventually(lambda: "one" in time_slices.slices() and time_slices.use("one")["device_seconds"] > 0)
    running += [time_slices.start(flags, four) for flags in ("--device 0", "--device 1 --compute 30%")]
    *rivals, capped = (100 * sum(map(float, process.finish().split())) / 3 for process in running)
    assert parts(rivals) == pytest.approx([50, 50], abs=12)
    assert 15 < capped < 40


def test_a_slice_inside_a_slice_is_held_to_both_caps(cuda):
    start = time.monotonic() + 1.5
    inner = [cuda.binary, "run", "--", *cuda.client("load", 500, 0, "eager", start, start + 2)]
    assert 0.2 < sum(map(float, cuda.run("--compute 25%", inner).split())) < 0.7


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
    assert 20 < int(cuda.run("--compute 25%", python(program))) < 80  # of 200


STEPS = """
    import sys, time
    from gpu import *
    use()
    kernels = Kernels()
    print()
    while True:
        kernels.spin(0.02)
        must(cuda.cuCtxSynchronize())
        time.sleep(float(sys.argv[1]))
"""


def test_ps_estimates_a_free_slice_and_measures_a_capped_one(cuda):
    process = cuda.start("--name a", python(STEPS, 0.02))
    process.line()
    time.sleep(2.3)
    use = cuda.use("a")
    assert (use["compute_estimated"], use["held_seconds"], use["share_percent"]) == (True, 0, 100)
    assert use["compute_used_percent"] == pytest.approx(48, abs=20)
    assert " ~" in cuda.gpuslice("ps")

    cuda.gpuslice("set", "a", "--compute", "10%")
    time.sleep(2.3)
    use = cuda.use("a")
    assert not use["compute_estimated"]
    assert use["compute_used_percent"] == pytest.approx(10, abs=5)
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
    assert float(process.line()) - changed < 3  # of the 30 s that it owed


@shares
def test_set_changes_the_shares_of_running_slices(time_slices):
    start = time.monotonic() + 1
    load = time_slices.client("load", 2000, 10, "eager", start, start + 60)
    running = [time_slices.start(f"--device 0 --name {name}", load) for name in "ab"]

    def comes_to(least, most):
        """The part that `a` gets, in some second soon."""
        return any(least < parts([float(process.line()) for process in running])[0] < most for _ in range(6))

    assert comes_to(40, 60)
    time_slices.gpuslice("set", "a", "--weight", "400")
    assert comes_to(72, 88)
    time_slices.gpuslice("set", "a", "--priority", "LOW")
    assert comes_to(1, 15)
    time_slices.gpuslice("set", "a", "--min-compute", "70%")
    assert comes_to(60, 80)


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
