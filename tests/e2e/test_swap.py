"""Swappable slices: what moves, when, and that nothing is lost."""

import json
import random
import signal
import sys
import time

import pytest
from harness import GIB, MIB, ROOT, eventually, python

KINDS = ("plain", "ordered", "mapped")
OUT_OF_MEMORY = 2
HEADROOM = 256


class Tenant:
    """tests/clients/tenant.py in a slice."""

    def __init__(self, machine, name, flags="--swap"):
        self.machine, self.name = machine, name
        command = [sys.executable, ROOT / "tests/clients/tenant.py"]
        memory = "" if "--memory" in flags or not flags else "--memory 2G"
        self.process = machine.start(f"--name {name} --device 0 {memory} {flags}", command)
        self.process.line()

    def __call__(self, code):
        self.process.tell(code)
        return self.answer()

    def answer(self):
        return json.loads(self.process.line())

    def mib(self, what):
        return self.machine.use(self.name)[f"memory_{what}_bytes"] / MIB


def crowd(machine, free_mib):
    """A program outside any slice fills the device but for this much and the headroom."""
    program = """
        import sys
        from gpu import *
        use()
        assert allocate(free_and_total()[0] - int(sys.argv[1]) * MIB)
        print()
        input()
    """
    process = machine.spawn(python(program, free_mib + HEADROOM))
    process.line()
    return process


@pytest.mark.parametrize("kind", KINDS)
def test_suspend_gives_memory_back_and_holds_work_until_resume(cuda, kind):
    a = Tenant(cuda, "a")
    assert a(f"hold(160, '{kind}'), step()") == [True, 0]
    used, before = a.mib("used"), cuda.devices()[0]["memory_used_bytes"]
    cuda.gpuslice("suspend", "a")
    assert [a.mib(what) for what in ("used", "swapped", "resident", "fixed")] == [used, 160, used - 160, used - 160]
    assert (before - cuda.devices()[0]["memory_used_bytes"]) / MIB == pytest.approx(160, abs=8)
    assert "160 MiB (suspended)" in cuda.gpuslice("ps")

    a.process.tell("step(), time.monotonic()")
    time.sleep(0.3)
    resumed = time.monotonic()
    cuda.gpuslice("resume", "a")
    result, when = a.answer()
    assert (result, when > resumed, a("intact()"), a.mib("swapped")) == (0, True, True, 0)
    assert cuda.use("a")["moving_seconds"] > 0
    a.process.finish()


@pytest.mark.threaded
def test_every_byte_survives_hundreds_of_swaps_amid_copies_graphs_and_allocations(cuda, pytestconfig):
    swaps, least_added = (40, 5) if "tsan" in pytestconfig.getoption("--sanitizer") else (200, 30)
    a = Tenant(cuda, "a")
    assert all(a(f"hold(4, '{kind}') and hold(0.25)") for kind in KINDS)
    a("churn(1)")
    chance = random.Random(1)
    for _ in range(swaps):
        cuda.gpuslice("suspend", "a")
        cuda.gpuslice("resume", "a")
        assert a("cuda.cuPointerGetAttribute(byref(c_int()), 2, buffers[0].address)") == 0  # returns once it is back
        time.sleep(chance.random() / 200)
    assert a("stop(), intact()") == [True, True]
    assert a("buffers[0].added") > least_added
    a.process.finish()
    assert all("is suspended" in line for line in a.process.errors_text.splitlines())


@pytest.mark.parametrize("kind", KINDS)
def test_the_limit_holds_wherever_the_memory_is(cuda, kind):
    a = Tenant(cuda, "a", "--swap --memory 1G")
    room = int(a("free_and_total()[0]") / MIB) // 32 * 32
    assert a(f"bool(allocate({room - 64} * MIB)), hold(32, '{kind}'), hold(128, '{kind}')") == [True, True, False]
    assert cuda.use("a")["refused_allocations"] > 0
    assert a("step(), intact(), free_and_total()[1]") == [0, True, GIB]


def test_the_longest_idle_goes_out_first_and_only_as_far_as_needed(cuda):
    a, b = Tenant(cuda, "a"), Tenant(cuda, "b")
    cuda.environment["TEST_DRIVER_SLOW"] = "1"  # so that the others look while c's allocation is under way
    c = Tenant(cuda, "c")
    crowd(cuda, 200)
    for tenant in (a, b):
        assert tenant("all(hold(16) for _ in range(6))")
        time.sleep(0.2)
    assert c("hold(48)")
    assert [tenant.mib("swapped") for tenant in (a, b, c)] == [pytest.approx(48, abs=16), 0, 0]
    assert [tenant("step(), intact()") for tenant in (a, b, c)] == [[0, True]] * 3


def test_a_low_priority_goes_out_before_an_older_idle_slice(cuda):
    a, low, c = Tenant(cuda, "a"), Tenant(cuda, "low", "--swap --priority low"), Tenant(cuda, "c")
    crowd(cuda, 150)
    assert [a("hold(64)"), low("hold(64)"), time.sleep(0.2), c("hold(64)")] == [True, True, None, True]
    assert (a.mib("swapped"), low.mib("swapped")) == (0, 64)


@pytest.mark.parametrize("flags", ["--memory 1G", ""])
def test_a_slice_without_swap_gets_room_and_is_never_moved(cuda, flags):
    a, fixed = Tenant(cuda, "a"), Tenant(cuda, "fixed", flags)
    crowd(cuda, 140)
    assert a("hold(128)")
    assert fixed(f"hold({HEADROOM + 64})")
    assert a.mib("swapped") == 128
    assert "without --swap" in cuda.refused("suspend", "fixed")
    a.process.tell("step()")
    time.sleep(0.5)
    assert (fixed("step(), intact()"), fixed.mib("swapped")) == ([0, True], 0)
    fixed.process.finish()
    assert (a.answer(), a("intact()")) == (0, True)


def test_an_allocation_that_no_move_could_help_fails_and_the_program_goes_on(cuda):
    a = Tenant(cuda, "a")
    crowd(cuda, 64)
    assert a("hold(16), hold(512), step(), intact()") == [True, False, 0, True]
    a.process.finish()
    assert "full of memory that cannot move" in a.process.errors_text


@pytest.mark.plain_build_only
def test_busy_slices_that_do_not_fit_together_take_turns_by_weight(cuda):
    tenants = [Tenant(cuda, f"w{weight}", f"--swap --weight {weight}") for weight in (75, 25)]
    crowd(cuda, 24)
    assert all(tenant("hold(16)") for tenant in tenants)
    start = time.monotonic() + 1
    for tenant in tenants:
        tenant.process.tell(f"busy({start}, {start + 9})")
    first, second = (tenant.answer() for tenant in tenants)
    assert first / (first + second) == pytest.approx(0.75, abs=0.15)
    assert all(tenant("intact()") and cuda.use(tenant.name)["moving_seconds"] > 0 for tenant in tenants)


@pytest.mark.plain_build_only
def test_a_signal_gets_a_waiting_slice_the_next_turn(cuda):
    low, high = Tenant(cuda, "low", "--swap --priority low"), Tenant(cuda, "high", "--swap --priority high")
    crowd(cuda, 24)
    low(f"bool(__import__('signal').signal({int(signal.SIGUSR1)}, lambda *_: None))")
    assert low("hold(16)")
    assert high("hold(16)")
    high.process.tell(f"busy(0, {time.monotonic() + 60})")
    time.sleep(0.5)
    low.process.tell("intact()")
    eventually(lambda: cuda.use("low")["held_seconds"] > 0.5)
    low.process.send_signal(signal.SIGUSR1)
    assert low.answer()
    assert cuda.use("low")["held_seconds"] < 8  # the floor gives it a turn after 9.5 s at the soonest


def test_a_capture_stays_valid_while_others_want_the_room(cuda):
    a, b = Tenant(cuda, "a"), Tenant(cuda, "b")
    crowd(cuda, 8)
    assert a("hold(0.01), hold(160), cuda.cuStreamBeginCapture_v2(buffers[0].on, 0)") == [True, True, 0]
    b.process.tell("hold(160)")
    assert a("[buffers[0].add() or time.sleep(1e-4) for _ in range(5000)].count(None)") == 5000
    assert a(
        "bool(block := attempt(cuda.cuMemAllocAsync, MIB, buffers[0].on)), cuda.cuMemFreeAsync(block, buffers[0].on)"
    ) == [True, 0]
    assert a("cuda.cuStreamEndCapture(buffers[0].on, byref(graph := c_void_p()))") == 0
    assert b.answer()
    assert a.mib("swapped") > 0
    assert (
        a("cuda.cuGraphLaunch(out(c_void_p, cuda.cuGraphInstantiateWithFlags, graph, c_uint64(0)), buffers[0].on)") == 0
    )
    assert a("intact()")


def test_work_that_waits_for_a_held_thread_does_not_hang(cuda):
    a = Tenant(cuda, "a")
    assert a("hold(16), kernels.await_flag(1, stream())") == [True, None]
    suspend = cuda.spawn([cuda.binary, "suspend", "a"])
    time.sleep(0.3)
    assert a("buffers[0].add(), kernels.words.__setitem__(1, 1)") == [0, None]
    suspend.finish()
    cuda.gpuslice("resume", "a")
    assert a("intact()")


@pytest.mark.parametrize("flags", ["--swap", ""])
def test_shared_memory_stays_put_and_keeps_working(cuda, flags):
    a, b = Tenant(cuda, "a"), Tenant(cuda, "b", flags)
    fixed = a.mib("fixed")
    assert a("hold(32), hold(130)") == [True, True]
    ticket = a("offer()")
    assert b(f"accept('{ticket}', 130)") == 0
    cuda.gpuslice("suspend", "a")
    assert (a.mib("swapped"), a.mib("fixed") - fixed) == (32, pytest.approx(130, abs=4))
    assert b("step(), intact(), cuda.cuIpcCloseMemHandle(buffers.pop().address)") == [0, True, 0]
    cuda.gpuslice("resume", "a")
    assert a("setattr(buffers[1], 'added', 1), intact(), buffers.pop().free(), hold(130)") == [None, True, None, True]
    assert b(f"accept('{ticket}', 130)") != 0


@pytest.mark.parametrize(
    "registration",
    [
        "cuda.cuMemExportToShareableHandle("
        "byref(c_int()), out(c_uint64, cuda.cuMemRetainAllocationHandle, at), 1, c_uint64(0))",
        "cuda.cuMemGetHandleForAddressRange(byref(c_int()), at, c_size_t(2 * MIB), 1, c_uint64(0)) * 0",
    ],
    ids=["descriptor", "dma-buf"],
)
def test_memory_that_is_registered_as_nccl_does_stays_put(cuda, registration):
    a = Tenant(cuda, "a")
    assert a("hold(8, 'mapped'), hold(16, 'mapped'), bool(at := buffers[0].address)") == [True] * 3
    assert a(registration) == 0
    cuda.gpuslice("suspend", "a")
    assert a.mib("swapped") == 16


def test_a_handle_moves_while_it_is_mapped_nowhere_or_twice(cuda):
    a = Tenant(cuda, "a")
    assert a("hold(4, 'mapped'), hold(8, 'mapped'), cuda.cuMemUnmap(buffers[0].address, c_size_t(4 * MIB))") == [
        True,
        True,
        0,
    ]
    a("(alias := map_handle(buffers[1].handle, 8 * MIB)), cuda.cuMemRelease(buffers[1].handle)")
    cuda.gpuslice("suspend", "a")
    assert a.mib("swapped") == 12
    cuda.gpuslice("resume", "a")
    a("map_handle(buffers[0].handle, 4 * MIB, buffers[0].address), step(), setattr(buffers[1], 'address', alias)")
    assert a("intact()")


def test_freed_memory_and_a_destroyed_contexts_are_given_back(cuda):
    a = Tenant(cuda, "a")
    empty = a.mib("used")
    assert a("all(hold(64, 'ordered') and not buffers.pop().free() for _ in range(20)), trim()") == [True, None]
    assert a.mib("used") == pytest.approx(empty, abs=4)
    assert a("hold(64)")
    cuda.gpuslice("suspend", "a")
    assert a("cuda.cuDevicePrimaryCtxReset_v2(0)") == 0
    assert (a.mib("swapped"), a.mib("used") < 64) == (0, True)
    a.process.finish()


def test_sigkill_at_any_point_of_a_swap_harms_no_other_slice(cuda):
    survivor, chance = Tenant(cuda, "survivor", "--swap --priority high"), random.Random(2)
    first = Tenant(cuda, "first")
    filler = crowd(cuda, 48)
    first.process.finish()  # leaves room for the victims' contexts
    assert survivor("hold(32)")
    for number in range(12):
        victim = Tenant(cuda, f"victim{number}")
        victim.process.tell("hold(32), [step() for _ in range(10**6)]")
        time.sleep(chance.random() / 5)
        survivor.process.tell("step(), intact()")
        time.sleep(chance.random() / 30)
        victim.process.kill()
        assert survivor.answer() == [0, True]
    assert (filler.poll(), cuda.use("survivor")["moving_seconds"] > 0) == (None, True)


@pytest.mark.plain_build_only
def test_whoever_waits_for_a_stopped_slice_gets_out_of_memory_and_its_name(cuda):
    frozen, away, fixed = Tenant(cuda, "frozen"), Tenant(cuda, "away"), Tenant(cuda, "fixed", "")
    crowd(cuda, 200)
    assert (away(f"hold({HEADROOM + 100})"), frozen(f"hold({HEADROOM + 100})")) == (True, True)
    frozen.process.send_signal(signal.SIGSTOP)
    away.process.tell("buffers[0].add()")
    assert fixed("hold(300), hold(300)") == [False, False]
    assert away.answer() == OUT_OF_MEMORY
    frozen.process.send_signal(signal.SIGCONT)
    assert [tenant("step(), intact()") for tenant in (away, frozen)] == [[0, True]] * 2
    for tenant in (away, fixed):
        tenant.process.finish()
        assert tenant.process.errors_text.count(f"waited 30 s for slice frozen (process {frozen.process.pid})") == 1
        assert "it is stopped" in tenant.process.errors_text


@pytest.mark.plain_build_only
def test_without_host_memory_an_allocation_fails_and_data_stays_whole(cuda):
    a = Tenant(cuda, "a")
    assert a("hold(16)")
    data = "int(open('/proc/self/statm').read().split()[5]) * 4096"
    a(f"(resource := __import__('resource')).setrlimit(resource.RLIMIT_DATA, ({data} + 200 * MIB, -1))")
    assert a("allocate(512 * MIB)") is None
    cuda.gpuslice("suspend", "a")
    cuda.gpuslice("resume", "a")
    assert a("step(), intact()") == [0, True]
    a.process.finish()
    assert "the host will not back" in a.process.errors_text


def test_garbage_in_the_swap_file_costs_no_data(cuda):
    a, b = Tenant(cuda, "a"), Tenant(cuda, "b")
    crowd(cuda, 24)
    chance = random.Random(3)
    assert (a("hold(16)"), b("hold(16)")) == (True, True)
    for tenant in (a, b) * 4:
        tenant.process.tell("step(), intact()")
        (cuda.state / "swap-v1").write_bytes(chance.randbytes(chance.randrange(4000)))
        assert tenant.answer() == [0, True]
