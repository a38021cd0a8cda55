"""Whatever a program or its neighbours do, everyone goes on. All of these run on the real GPU too."""

import itertools
import random
import signal
import time

import pytest
from harness import python

#: Afterwards, the slice is over its cap for about two seconds.
IN_DEBT = """
    import os, sys, threading, time
    from gpu import *
    context = use()
    kernels, used_stream = Kernels(), stream()
    kernels.spin(0.11, used_stream)
    must(cuda.cuCtxSynchronize())

    def launch_in_background(on=None):
        def launch():
            must(cuda.cuCtxSetCurrent(context))
            kernels.spin(0, on)
        thread = threading.Thread(target=launch, daemon=True)
        thread.start()
        thread.join(0.1)
        assert thread.is_alive(), "the launch was not held"
        return thread
"""
CAPPED = "--compute 5%"

#: Prints when each kernel ends.
TICKER = """
    import time
    from gpu import *
    use()
    kernels = Kernels()
    while True:
        kernels.spin(0.002)
        must(cuda.cuCtxSynchronize())
        print(time.monotonic())
"""


def next_tick(process, after):
    while (tick := float(process.line())) < after:
        pass
    return tick


@pytest.mark.plain_build_only
@pytest.mark.parametrize("advantage", ["--weight 10000", "--priority high"])
@pytest.mark.parametrize("fate", ["killed", "stopped", "debugged"])
def test_others_go_on_when_the_slice_with_the_turn_does_not(cuda, advantage, fate):
    other = cuda.start("--device 0 --weight 1", python(TICKER))
    other.line()
    start = time.monotonic()
    holder = cuda.start(f"--device 0 {advantage}", cuda.client("load", 500, 0, "eager", start, start + 100))
    while float(holder.line()) < 0.3:
        pass
    if fate == "debugged":
        debugger = cuda.spawn(python(DEBUGGER, holder.pid))
        debugger.line()
    else:
        holder.send_signal(signal.SIGKILL if fate == "killed" else signal.SIGSTOP)
    ended = time.monotonic()
    # Held for good, it would take 5 s a tick.
    next_tick(other, ended)
    assert [float(other.line()) for _ in range(100)][-1] - ended < 3


#: Stops every thread, as gdb does.
DEBUGGER = """
    import ctypes, os, sys
    ATTACH, ALL_THREADS = 16, 0x40000000
    for thread in map(int, os.listdir(f"/proc/{sys.argv[1]}/task")):
        assert ctypes.CDLL(None).ptrace(ATTACH, thread, 0, 0) == 0
        os.waitpid(thread, ALL_THREADS)
    print()
    input()
"""


@pytest.mark.parametrize(
    "ending",
    [
        "launch_in_background()",
        """launch_in_background()
    if not os.fork():
        ctypes.CDLL(None).exit(0)
    assert os.wait()[1] == 0""",
        """thread = launch_in_background(stream())
    must(cuda.cuStreamDestroy_v2(used_stream))
    thread.join()""",
        """launch_in_background()
    must(cuda.cuMemcpyDtoH_v2(byref(c_int()), block := allocate(MIB), c_size_t(4)))
    must(cuda.cuMemFree_v2(block))
    assert kernels.words[0] == 1""",
    ],
    ids=["exit", "fork", "destroy-stream", "copy-and-free"],
)
def test_a_program_goes_on_while_one_of_its_threads_is_held(cuda, ending):
    assert cuda.run(CAPPED, python(f"{IN_DEBT}\n    {ending}\n    print('done')")) == "done\n"


@pytest.mark.parametrize(
    "destroy", ["cuCtxDestroy_v2(own)", "cuDevicePrimaryCtxReset_v2(0)", "cuDevicePrimaryCtxRelease_v2(0)"]
)
def test_a_context_is_destroyed_with_work_in_flight(cuda, destroy):
    program = f"""
        from gpu import *
        must(cuda.cuInit(0))
        for _ in range(3):
            own = out(c_void_p, cuda.cuCtxCreate_v2, 0, 0) if "own" in "{destroy}" else use()
            kernels, on = Kernels(), stream()
            for target in (None, on, c_void_p(2)) * 4:
                kernels.spin(0.005, target)
            must(cuda.{destroy})
        use()
        kernels = Kernels()
        kernels.spin(0)
        must(cuda.cuCtxSynchronize())
        print(kernels.words[0])
    """
    assert cuda.run("--compute 30%", python(program)) == "1\n"


@pytest.mark.threaded
def test_many_threads_streams_events_and_callbacks_beside_other_slices(cuda):
    settings = ("--compute 40%", "--weight 300", "--priority low", "--priority high --compute 50%")
    for process in [cuda.start(f"--device 0 --memory 3G {flags}", cuda.client("threads")) for flags in settings]:
        queued, finished = process.finish().split()
        assert queued == finished


@pytest.mark.threaded
def test_many_threads_alone(cuda):
    queued, finished = cuda.run("", cuda.client("threads")).split()
    assert queued == finished


def test_two_streams_that_wait_on_each_other_finish_under_a_cap(cuda):
    program = """
        from gpu import *
        use()
        kernels, streams = Kernels(), [stream(), stream()]
        for word in range(1, 51):
            kernels.wait_across(streams, word)
        must(cuda.cuCtxSynchronize())
        print(sum(kernels.words))
    """
    assert cuda.run("--compute 50%", python(program)) == "50\n"


def test_a_kernel_that_waits_for_the_host_which_has_more_to_launch(cuda):
    program = """
        from gpu import *
        use()
        kernels = Kernels()
        kernels.spin(0)
        kernels.await_flag(1)
        for _ in range(20):
            kernels.spin(0)
        kernels.words[1] = 1
        must(cuda.cuCtxSynchronize())
        print(kernels.words[0])
    """
    assert cuda.run("--compute 50%", python(program)) == "21\n"


@pytest.mark.parametrize("advantage", ["--weight 10000", "--priority high"])
def test_a_kernel_that_waits_for_a_slice_that_it_holds_back(cuda, advantage):
    program = """
        import os, sys
        from gpu import *
        use()
        kernels = Kernels(os.open(sys.argv[1], os.O_RDWR))
        if sys.argv[2] == "wait":
            kernels.await_flag(1)
            print()
        else:
            for word in [0] * 10 + [1]:
                kernels.spin(0.001, word=word)
        must(cuda.cuCtxSynchronize())
        print(kernels.words[0])
    """
    words = cuda.home / "words"
    words.write_bytes(bytes(4096))
    waiter = cuda.start(f"--device 0 {advantage}", python(program, words, "wait"))
    waiter.line()
    assert cuda.run("--device 0 --weight 1", python(program, words, "set")) == "10\n"
    assert waiter.line() == "10"


@pytest.mark.plain_build_only
def test_a_kernel_that_runs_for_seconds_does_not_stop_a_neighbour(cuda):
    other = cuda.start("--device 0", python(TICKER))
    other.line()
    program = """
        import time
        from gpu import *
        use()
        kernels = Kernels()
        print(time.monotonic())
        kernels.spin(2)
        must(cuda.cuCtxSynchronize())
    """
    began = float(cuda.run("--device 0", python(program)))
    ticks = [next_tick(other, began)]
    while ticks[-1] < began + 2:
        ticks.append(float(other.line()))
    assert max(later - earlier for earlier, later in itertools.pairwise(ticks)) < 1


def test_work_that_was_queued_while_alone_is_not_taken_for_a_stall(cuda):
    program = """
        from gpu import *
        use()
        kernels = Kernels()
        for _ in range(700):
            kernels.spin(0.008)
        print()
        input()
        for _ in range(200):
            kernels.spin(0, word=1)
        print(kernels.words[0])
    """
    process = cuda.start("--device 0 --name deep", python(program))
    process.line()
    cuda.gpuslice("set", "deep", "--compute", "99%")
    time.sleep(0.3)
    process.tell("")
    assert (process.finish(), process.errors_text) == ("700\n", "")


@pytest.mark.parametrize("flags", ["", "--compute 20%"])
def test_a_long_capture_in_global_mode_stays_valid(cuda, flags):
    program = """
        import time
        from gpu import *
        use()
        kernels, on, side = Kernels(), stream(), stream()
        fork, join = (out(c_void_p, cuda.cuEventCreate, 2) for _ in "ab")
        for busy in (None, on, side):  # so that all three are being watched
            kernels.spin(0.02, busy, word=1)
        must(cuda.cuStreamBeginCapture_v2(on, 0))
        must(cuda.cuEventRecord(fork, on))
        must(cuda.cuStreamWaitEvent(side, fork, 0))
        for i in range(5000):
            kernels.spin(0, side if i % 2 else on)
            if i % 100 == 0:
                must(cuda.cuMemFreeAsync(attempt(cuda.cuMemAllocAsync, MIB, on), on))
                time.sleep(0.002)
        must(cuda.cuEventRecord(join, side))
        must(cuda.cuStreamWaitEvent(on, join, 0))
        graph = c_void_p()
        must(cuda.cuStreamEndCapture(on, byref(graph)))
        runnable = out(c_void_p, cuda.cuGraphInstantiateWithFlags, graph, c_uint64(0))
        for _ in range(3):
            print(kernels.words[0])
            must(cuda.cuGraphLaunch(runnable, on))
            must(cuda.cuCtxSynchronize())
    """
    assert cuda.run(f"--memory 2G {flags}", python(program)).split() == ["0", "5000", "10000"]


@pytest.mark.plain_build_only
def test_garbage_in_the_devices_file_costs_only_a_moment(cuda):
    cuda.devices()
    start = time.monotonic() + 1.5
    load = cuda.client("load", 2000, 0, "eager", start, start + 4)
    running = [cuda.start(f"--device 0 --weight {weight}", load) for weight in (75, 25)]
    time.sleep(start - time.monotonic())
    [board] = cuda.state.glob("turns-v1.*")
    noise = random.Random(11)
    while time.monotonic() < start + 1:
        board.write_bytes(noise.choice([b"", noise.randbytes(noise.randrange(100_000)), b"\xff" * 4096]))
        time.sleep(0.002)
    board.unlink()
    first, second = ([float(line) for line in process.finish().split()] for process in running)
    assert min(first + second) > 0
    assert first[-1] / (first[-1] + second[-1]) == pytest.approx(0.75, abs=0.15)
