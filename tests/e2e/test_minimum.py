"""Which minimums are admitted, and how they are shown."""

import pytest
from harness import GPU_A, GPU_B

pytestmark = pytest.mark.test_driver_only


def minimum(machine, name):
    entry = machine.slices()[name]
    assert {device["compute_min_percent"] for device in entry["devices"]} == {entry["compute_min_percent"]}
    return entry["compute_min_percent"]


def test_a_devices_minimums_sum_to_95_percent_at_most(cuda):
    first = cuda.hold("--name a --device 0 --min-compute 60%")
    message = cuda.refused("run", "--device", "0", "--min-compute", "35.5%", "--", "true")
    assert all(figure in message for figure in ("--min-compute 35.5%", "60%", GPU_A, "95%", "leaves 35%"))
    cuda.hold("--name b --device 0 --min-compute 35%")
    assert "leaves 35%" in cuda.refused("set", "b", "--min-compute", "36%", "--weight", "7")
    assert (minimum(cuda, "b"), cuda.slices()["b"]["weight"]) == (35, 100)
    first.finish()
    cuda.gpuslice("set", "b", "--min-compute", "95%")
    assert minimum(cuda, "b") == 95


def test_a_slice_goes_to_a_device_that_has_the_time_or_waits_for_one(cuda):
    first = cuda.hold("--name a --min-compute 60%")
    cuda.hold("--name b --min-compute 60%")
    assert [cuda.use(name)["uuid"] for name in "ab"] == [GPU_A, GPU_B]
    waiter = cuda.start("--min-compute 60% --wait", ["echo", "ran"])
    assert "waiting" in waiter.stderr.readline()
    first.finish()
    assert waiter.finish() == "ran\n"


def test_a_minimum_above_the_cap_is_refused(cuda):
    assert "above the slice's cap of 30%" in cuda.refused("run", "--compute=30%", "--min-compute=31%", "--", "true")
    cuda.hold("--name a --compute 30% --min-compute 30%")
    assert "above the slice's cap of 30%" in cuda.refused("set", "a", "--min-compute", "40%")
    assert "below the slice's minimum of 30%" in cuda.refused("set", "a", "--compute", "20%")
    cuda.gpuslice("set", "a", "--compute", "20%", "--min-compute", "10%")


@pytest.mark.parametrize("none", ["0%", " 0 % ", "0", "0.0%"])
def test_ps_shows_it_until_it_is_lifted(cuda, none):
    cuda.hold("--name a --device 0 --device 1 --min-compute 12.5%")
    heading, row, _ = (line.split() for line in cuda.gpuslice("ps").splitlines())
    assert (heading[-2], row[-2], minimum(cuda, "a")) == ("MIN", "12.5%", 12.5)
    cuda.gpuslice("set", "a", "--min-compute", none)
    assert minimum(cuda, "a") is None
    assert "MIN" not in cuda.gpuslice("ps")


@pytest.mark.parametrize(
    ("value", "cause"),
    [("96%", "more than 95%"), ("40", "not a percentage"), ("-1%", "more than zero"), ("", "not a number")],
)
def test_a_bad_value_is_refused_with_its_cause(cuda, value, cause):
    assert cause in cuda.refused("run", "--min-compute", value, "--wait", "--", "true")


def test_a_slice_inside_another_has_its_minimum(cuda):
    outer = cuda.start(
        "--name a --min-compute 40%", [cuda.binary, "run", "--name", "b", "--", "sh", "-c", "echo; exec cat"]
    )
    outer.line()
    assert minimum(cuda, "b") == 40
    assert "gpuslice set a" in cuda.refused("set", "b", "--min-compute", "10%")


def test_an_hsa_device_refuses_one(hsa):
    assert "cannot be held back" in hsa.refused("run", "--min-compute", "10%", "--", "true")
