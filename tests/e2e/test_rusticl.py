"""Mesa's Rusticl on llvmpipe. Its clFinish skips flushed work, its queries block, and it has no timer."""

import json

import pytest
from harness import python

pytestmark = pytest.mark.test_driver_only


def test_finish_waits_for_work_that_the_pacer_has_flushed(rusticl):
    program = """
        from cl import *
        work, event = Work(items=1024), c_void_p()
        for _ in range(3):
            work.launch(50_000, event=byref(event))
            work.finish()
            print(info(cl.clGetEventInfo, event, 0x11D3, c_int))
        print(cl.clFinish(None))
    """
    complete, invalid_queue = "0", "-36"
    assert rusticl.run("--compute 50%", python(program)).split() == [complete] * 3 + [invalid_queue]


@pytest.mark.plain_build_only
def test_a_cap_holds(rusticl):
    rusticl.environment["LP_NUM_THREADS"] = "1"  # so that CPU time is device time
    program = """
        import time
        from cl import *
        work = Work(items=256)
        for seconds in (1, 3):
            cpu, wall = time.process_time(), time.monotonic()
            while time.monotonic() < wall + seconds:
                work.launch(50_000)
                work.finish()
        print(100 * (time.process_time() - cpu) / (time.monotonic() - wall))
    """
    assert float(rusticl.run("--compute 25%", python(program))) == pytest.approx(25, abs=9)


@pytest.mark.plain_build_only
def test_check_measures_the_cap(rusticl):
    [cap] = (line for line in json.loads(rusticl.gpuslice("check", "--json"))["checks"] if line["check"] == "cap")
    assert cap["result"] == "pass"
    assert float(cap["detail"].split("%")[0]) > 2


def test_bench_times_on_the_host(rusticl):
    [result] = json.loads(rusticl.gpuslice("bench", "-s", "0", "-d", "1", "-m", "1", "-v", "--json"))["results"]
    assert (result["timer"], result["verified"]) == ("host", True)
