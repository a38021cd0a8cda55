"""`gpuslice topology` and `gpuslice bench`."""

import csv
import json
import os
import pty
import re

import pytest
from harness import GIB, MIB

stand_in = pytest.mark.test_driver_only


def bench(machine, flags, inside=None, status=0):
    command = [machine.binary, "bench", *flags.split(), "--json"]
    process = machine.spawn(command) if inside is None else machine.start(inside, command)
    results = json.loads(process.finish(status))["results"]
    machine.said = process.errors_text
    return results


def cases(results):
    return [(each["operation"], each["from"], each["to"]) for each in results]


def links(machine):
    whole = json.loads(machine.gpuslice("topology", "--json"))
    return {(each["agent"], each["pool"]): (each["access"], each["kind"]) for each in whole["links"]}


@pytest.fixture(params=["cuda", "opencl"])
def device(request):
    """A machine whose device 0 runs kernels through this API."""
    machine = request.getfixturevalue(request.param)
    machine.api = request.param
    return machine


@stand_in
def test_agents_are_the_host_and_then_the_devices(cuda, hsa, opencl):
    whole, devices = json.loads(cuda.gpuslice("topology", "--json")), cuda.devices()
    assert [agent["uuid"] for agent in whole["agents"]] == [None] + [each["uuid"] for each in devices]
    assert [agent["api"] for agent in whole["agents"]] == [None] + ["cuda"] * 2 + ["hsa"] * 3 + ["opencl"] * 3
    assert [pool["size_bytes"] // GIB for pool in whole["pools"][1:6]] == [16, 8, 16, 8, 8]
    assert [pool["grain"] for pool in whole["pools"]] == ["fine"] + ["coarse"] * 5 + ["fine"] * 3
    distances = {(each["agent"], each["pool"]): each["numa_distance"] for each in whole["links"]}
    assert (distances[3, 0], distances[3, 4]) == (20, 15)
    wanted = {(0, 1): ("copy", "pcie"), (1, 0): ("direct", "pcie"), (1, 2): ("direct", "nvlink")}
    wanted |= {(3, 4): ("direct", "xgmi"), (3, 5): ("none", None), (1, 3): ("none", None), (6, 7): ("direct", "memory")}
    assert wanted.items() <= links(cuda).items()


@stand_in
def test_the_listing_flags(cuda):
    assert cuda.gpuslice("bench", "-t") == cuda.gpuslice("topology")
    assert cuda.gpuslice("topology").startswith(cuda.gpuslice("bench", "-e"))
    assert cuda.gpuslice("bench", "-q") == cuda.gpuslice("--version")


def test_every_operation_moves_the_right_data(device):
    results = bench(device, f"--api {device.api} -s 0,1 -d 0,1 -b 0,1 -r 1,1 -w 1,1,0,0 -m 5 -v")
    assert cases(results) == [
        *[("copy", source, destination) for source in (0, 1) for destination in (0, 1)],
        *[("both_ways", 0, 1), ("read", 1, 1), ("write", 1, 1), ("write", 0, 0)],
    ]
    for each in results:
        on_host = each["from"] == each["to"] == 0
        assert (each["api"], each["timer"]) == (("host", "host") if on_host else (device.api, "device"))
        assert each["verified"] is (None if each["operation"] == "read" else True)
        assert 0 < each["best_seconds"] <= min(each["median_seconds"], each["mean_seconds"])
        twice = each["operation"] == "both_ways" or (each["operation"] == "copy" and each["from"] == each["to"])
        assert each["best_gb_per_s"] * each["best_seconds"] == pytest.approx(5 * MIB * (1 + twice) / 1e9)
        assert bool(each["balanced_gb_per_s"]) is (each["operation"] == "both_ways")


@stand_in
def test_kernels_reach_other_pools_and_cpu_devices_reach_each_other(opencl):
    results = bench(opencl, "-b 1,3 -w 0,1,2,3 -r 0,1 -m 1 -v -i -11.25 -c")
    assert cases(results) == [("both_ways", 1, 3), ("read", 0, 1), ("write", 1, 0), ("write", 3, 2)]
    assert [(each["verified"], each["timer"]) for each in results] == [(v, "host") for v in (True, None, True, True)]


@stand_in
def test_all_pairs_on_hsa_leave_out_those_without_access(hsa):
    results = bench(hsa, "-a -A -m 1 -v")
    one_way = {(a, b) for a in range(4) for b in range(4)} - {(0, 0), (1, 3), (3, 1), (2, 3), (3, 2)}
    assert set(cases(results)) == {("copy", *pair) for pair in one_way} | {
        ("both_ways", a, b) for a, b in one_way if a < b
    }
    assert {(each["api"], each["timer"], each["verified"]) for each in results} == {("hsa", "device", True)}


@stand_in
def test_hsa_failures_are_in_the_runtimes_words(hsa):
    assert "HSA cannot compile one" in hsa.refused("bench", "-r", "1,1")
    process = hsa.spawn([hsa.binary, "bench", "-s0", "-d1", "-m8"], variables={"TEST_HSAKMT_FULL": "1"})
    process.finish(125)
    assert "to pool 1: the HSA runtime failed to allocate a buffer: HSA_STATUS_ERROR_OUT_OF" in process.errors_text


@stand_in
def test_api_picks_the_route_and_kernels_on_hsa_go_through_opencl(hsa, faulty):
    hsa.environment["TEST_FAULT"] = "on_hsa"
    assert [each["api"] for each in bench(hsa, "-s 0 -d 2 -r 2,2 -m 1")] == ["hsa", "opencl"]
    assert [each["api"] for each in bench(hsa, "-s 0 -d 1,2 -m 1 --api OpenCL")] == ["hsa", "opencl"]
    assert "HSA cannot compile one" in hsa.refused("bench", "-r", "2,2", "--api", "hsa")


@stand_in
def test_the_rates_are_those_that_the_test_driver_has(cuda):
    copy, read = bench(cuda, "-s 0 -d 1 -r 1,1 -m 16")
    assert (copy["median_gb_per_s"], read["median_gb_per_s"]) == pytest.approx((20, 32), rel=0.25)


@stand_in
def test_the_matrix_and_the_csv(cuda):
    text = cuda.gpuslice("bench", "-a", "-m", "1")
    assert re.search(r"FROM\\TO +0 +1 +2\n0 +- +[\d.]+ +[\d.]+\n1( +[\d.]+){3}\n2( +[\d.]+){3}\n$", text)
    rows = list(csv.DictReader(cuda.gpuslice("bench", "-s", " 1 , 0", "-d1", "-m", "2,1\r", "--csv").splitlines()))
    assert [(row["from"], int(row["size_bytes"]) // MIB) for row in rows] == [("1", 1), ("1", 2), ("0", 1), ("0", 2)]
    assert list(rows[0]) == list(bench(cuda, "-s 0 -d 1 -m 1")[0])


def test_latency_is_of_single_small_copies(cuda):
    assert [each["size_bytes"] for each in bench(cuda, "-s 0 -d 1 -l")] == [2**power for power in range(20)]


@stand_in
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-s", "", "-d", "1"], "-s '': the list is empty"),
        (["-s", "0,", "-d", "1"], "-s 0,: the list ends in an empty item"),
        (["-s", "0,x", "-d", "1"], "'x' is not a whole number"),
        (["-s", "0," * 300 + "0", "-d", "1"], "more than 256 items"),
        (["-s", "0"], "-s 0: needs -d"),
        (["-d", "0"], "-d 0: needs -s"),
        (["-b", "1"], "-b 1: pool 1 needs another"),
        (["-b", "0,1,0"], "pool 0 is there twice"),
        (["-s", "0", "-d", "9"], "-d 9: there is no pool 9; the pools are 0 to 5"),
        (["-r", "1,1,2"], "-r 1,1,2: pool 2 has no agent"),
        (["-r", "1,1,1,1"], "pool 1 and agent 1 are there twice"),
        (["-w", "1,7"], "-w 1,7: there is no agent 7"),
        (["-r", "1,0"], "agent 0 has no direct access to pool 1"),
        (["-s", "0,1", "-d", "3"], "agent 1 has no access to pool 3"),
        (["-a", "-m", "4,0"], "-m 4,0: a size of 0 MiB"),
        (["-a", "-m", "-4"], "'-4' is not a whole number"),
        (["-a", "-m", "99999999999"], "'99999999999' is too large"),
        (["-s", "2", "-d", "2", "-m", "1,5000"], "5000 MiB is too large for a copy from pool 2 to pool 2"),
        (["-a", "-i", "1,5"], "-i 1,5: must be a number"),
        (["-a", "--api", "hsa"], "--api hsa: reaches no device"),
        (["-a", "--api", "metal"], "must be cuda, opencl, hsa or vulkan"),
        (["-t", "-a"], "-t: measures nothing, so it does not go with -a"),
        (["-r", "1,1", "-v"], "no data to verify"),
        (["-r", "1,1", "-l"], "-l: times copies"),
        (["queues", "-m", "4"], "takes no flag about pools, sizes or data"),
        (["queues", "--device", "8"], "--device 8: "),
        (["-a", "--html", "/nowhere/page.html"], "--html /nowhere/page.html: cannot write to it: No such file"),
    ],
)
def test_a_bad_request_is_refused_by_name(cuda, opencl, flags, message):
    assert message in cuda.refused("bench", *flags)


@stand_in
def test_one_wrong_byte_is_named_and_the_rest_still_runs(faulty):
    faulty.environment["TEST_FAULT"] = "corrupt"
    results = bench(faulty, "-s 1 -d 1,0 -m 6 -v", status=1)
    assert [(each["verified"], each["wrong_offset"]) for each in results] == [(False, 5_000_001), (True, None)]
    assert faulty.said == "gpuslice: copy from pool 1 to pool 1, 6 MiB: wrong data at offset 5000001\n"


@stand_in
def test_queues_that_really_run_at_once(cuda, opencl):
    basic = next(each["index"] for each in cuda.devices() if each["name"].startswith("basic"))
    results = bench(cuda, f"queues --device 0 --device {basic}")
    assert [each["queues"] for each in results] == [1, 2, 4, 8, 16, 32] * 2
    assert results[0]["concurrent_queues"] >= 2
    assert results[-1]["concurrent_queues"] == 1


@stand_in
def test_the_default_fits_a_small_slice_and_measures_only_it(cuda):
    results = bench(cuda, "", inside="--device 1 --memory 100M")
    assert {each["operation"] for each in results} == {"copy", "both_ways", "read", "write"}
    assert max(each["size_bytes"] for each in results if each["from"] == each["to"] == 1) == 32 * MIB
    assert max(each["to"] for each in results) == 1


@pytest.mark.plain_build_only
def test_a_cap_shows(cuda):
    [whole], [capped] = bench(cuda, "-r 1,1 -m 256"), bench(cuda, "-r 1,1 -m 256", inside="--compute 25%")
    assert 0.1 < capped["median_gb_per_s"] / whole["median_gb_per_s"] < 0.5


def test_a_baseline_finds_a_regression(cuda, tmp_path):
    flags, path = ["-s", "0", "-d", "1", "-m", "1"], tmp_path / "before.json"
    whole = json.loads(cuda.gpuslice("bench", *flags, "--json"))
    for factor, status in ((100, 0), (0.0001, 1)):
        whole["results"][0]["median_seconds"] *= factor
        path.write_text("\ufeff" + json.dumps(whole, indent=1), newline="\r\n")
        bench(cuda, f"{' '.join(flags)} --baseline {path}", status=status)
    assert re.match(r"gpuslice: regression: copy from pool 0 to pool 1, 1 MiB: [\d.]+% slower", cuda.said)
    bench(cuda, f"{' '.join(flags)} --baseline {path} --tolerance 100%")
    assert "has none of these measurements" in cuda.refused("bench", "-b", "0,1", "--baseline", path)


@stand_in
@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "is not the output of `gpuslice bench --json`"),
        (b'{"devices": []}', "key 'format' not found"),
        (b'{"format": 2}', "has format 2"),
        (b"[" * 100_000, "nested more than 8 deep"),
        (b" " * (17 * MIB), "larger than 16 MiB"),
        ("{}".encode("utf-16"), "save it as UTF-8"),
    ],
    ids=range(6),
)
def test_a_bad_baseline_is_refused_before_anything_runs(cuda, tmp_path, contents, message):
    (tmp_path / "file").write_bytes(contents)
    assert message in cuda.refused("bench", "--baseline", tmp_path / "file")


def test_the_page_is_whole_and_has_a_line_for_each_pair(cuda, tmp_path):
    bench(cuda, f"-s 0,1 -d 1 -b 0,1 -m 1,2,4 --html {tmp_path}/page.html")
    page = (tmp_path / "page.html").read_text()
    assert [len(points.split()) for points in re.findall(r'<polyline points="(.*?)"', page)] == [3, 3, 3]
    assert not re.search(r"src=|href=|<script|nan|inf\b", page)


@stand_in
def test_a_devices_name_stays_text_on_the_page(faulty, tmp_path):
    faulty.environment["TEST_FAULT"] = "markup"
    bench(faulty, f"-s 0 -d 1 -m 1 --html {tmp_path}/page.html")
    assert "<td>&#60;b&#62;&#38;</td>" in (tmp_path / "page.html").read_text()


def test_progress_shows_only_on_a_terminal(cuda):
    bench(cuda, "-s 0 -d 1 -m 1,2")
    assert cuda.said == ""
    ours, theirs = pty.openpty()
    assert cuda.spawn([cuda.binary, "bench", "-s0", "-d1", "-m1,2"], stderr=theirs).wait() == 0
    shown = b""
    while b"[2/2] copy from pool 0 to pool 1\r\x1b[K" not in shown:
        shown += os.read(ours, 4096)
    assert shown.startswith(b"\r\x1b[K[1/2] ")
    os.close(ours)
    os.close(theirs)
