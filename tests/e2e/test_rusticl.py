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
    program = """
        import statistics, time
        from cl import *
        work, lengths = Work(items=256), []
        start = time.monotonic()
        while (began := time.monotonic()) < start + 3:
            work.launch(50_000)
            work.finish()
            lengths.append(time.monotonic() - began)
        print(100 * len(lengths) * statistics.quantiles(lengths, n=10)[0] / (began - start))
    """
    assert 3 < float(rusticl.run("--compute 25%", python(program))) < 50


@pytest.mark.plain_build_only
def test_check_measures_the_cap(rusticl):
    [cap] = (line for line in json.loads(rusticl.gpuslice("check", "--json"))["checks"] if line["check"] == "cap")
    assert cap["result"] == "pass"
    assert float(cap["detail"].split("%")[0]) > 2


def test_bench_times_on_the_host(rusticl):
    [result] = json.loads(rusticl.gpuslice("bench", "-s", "0", "-d", "1", "-m", "1", "-v", "--json"))["results"]
    assert (result["timer"], result["verified"]) == ("host", True)
