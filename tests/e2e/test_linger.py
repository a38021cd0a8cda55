"""The barriers that keep a higher slice's context on the device. The simulator tests when they pay."""

import time

import pytest
from harness import python

BARRIERS_EACH = 510
#: For each line of input, it launches a while and says how many barriers the test driver has been given.
DECODER = """
    import sys, time
    from gpu import *
    use()
    kernels = Kernels()
    for _ in sys.stdin:
        for _ in range(300):
            kernels.spin(0.001)
            must(cuda.cuCtxSynchronize())
            time.sleep(0.003)
        print(c_uint.in_dll(cuda, "test_driver_barriers").value)
"""


def start_training(machine):
    now = time.monotonic()
    machine.start("--device 0", machine.client("load", 500, 20, "eager", now, now + 600)).line()


@pytest.mark.test_driver_only
def test_only_a_higher_slice_lingers_and_seldom_if_it_comes_back_late(time_slices):
    start_training(time_slices)
    decoder = time_slices.start("--device 0 --name decoder", python(DECODER))
    assert decoder.ask("") == "0"
    time_slices.gpuslice("set", "decoder", "--priority", "high")
    assert 0 < int(decoder.ask("")) / BARRIERS_EACH < 20  # of 300 launches


@pytest.mark.threaded
def test_captures_and_contexts_that_come_and_go_are_not_disturbed(time_slices):
    program = """
        import time
        from gpu import *
        use()
        for _ in range(4):
            context = out(c_void_p, cuda.cuCtxCreate_v2, 0, 0)
            kernels, on, captured = Kernels(), stream(), stream()
            for _ in range(5):
                kernels.spin(0.001, on, word=1)
                must(cuda.cuStreamSynchronize(on))
                time.sleep(0.02)
            must(cuda.cuStreamBeginCapture_v2(captured, 0))
            for _ in range(130):
                kernels.spin(0.001, on, word=1)
                kernels.spin(0.00001, captured)
                time.sleep(0.004)
            graph = c_void_p()
            must(cuda.cuStreamEndCapture(captured, byref(graph)))
            runnable = out(c_void_p, cuda.cuGraphInstantiateWithFlags, graph, c_uint64(0))
            for _ in range(20):
                must(cuda.cuGraphLaunch(runnable, on))
                must(cuda.cuStreamSynchronize(on))
            print(kernels.words[0], kernels.words[1])
            must(cuda.cuCtxDestroy_v2(context))
    """
    start_training(time_slices)
    assert time_slices.run("--device 0 --priority high", python(program)).splitlines() == ["2600 135"] * 4


def test_the_barriers_do_not_come_between_streams_that_wait_on_each_other(time_slices):
    program = """
        import time
        from gpu import *
        use()
        kernels, streams = Kernels(), [stream(), stream()]
        for word in range(1, 51):
            must(cuda.cuStreamSynchronize(kernels.wait_across(streams, word)))
            time.sleep(0.005)
        print(sum(kernels.words))
    """
    start_training(time_slices)
    assert time_slices.run("--device 0 --priority high", python(program)) == "50\n"
