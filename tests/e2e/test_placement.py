"""Which of the test driver's GPUs, A of 16 GiB and B of 8 GiB, a job gets with no --device."""

import collections

import pytest
from harness import python

pytestmark = pytest.mark.test_driver_only


def places(machine, *all_flags):
    for number, flags in enumerate(all_flags):
        machine.hold(f"--name {number} {flags}")
    return "".join(machine.use(str(number))["name"][-1] for number in range(len(all_flags)))


@pytest.mark.parametrize(
    ("all_flags", "expected"),
    [
        (["--compute 50%"] * 4, "ABAB"),
        (["--compute 90%", "--compute 10%", "--min-compute 10%", ""], "ABBB"),
        (["", "", ""], "ABA"),
        (["--memory 10G", "--memory 1G", "--memory 1G"], "ABB"),
        (["--memory 1G", "--memory 9G", "--memory 7G"], "AAB"),
    ],
)
def test_least_compute_promised_then_fewest_slices_then_most_room(cuda, all_flags, expected):
    assert places(cuda, *all_flags) == expected


@pytest.mark.parametrize("flags", ["--memory 2G", ""])
def test_a_gpu_that_a_program_in_no_slice_has_filled_is_passed_over(cuda, flags):
    cuda.spawn(
        python("from gpu import *; use(); create(free_and_total()[0] // 2**27 * 2**27); print(); input()")
    ).line()
    assert places(cuda, flags, flags) == "BB"


def test_jobs_that_start_at_once_are_spread_too(cuda):
    cuda.devices()
    for job in [cuda.start("--compute 10%", ["sh", "-c", "echo; exec cat"]) for _ in range(16)]:
        job.line()
    assert set(collections.Counter(each["devices"][0]["name"] for each in cuda.slices().values()).values()) == {8}
