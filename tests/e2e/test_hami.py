"""HAMi's variables, for a program that loads the guest and is in no slice."""

import pytest
from harness import GIB, MIB, python

pytestmark = [pytest.mark.test_driver_only, pytest.mark.plain_build_only]

SIZES = python("""
    from gpu import *
    print(*[use(i) and free_and_total()[1] // MIB for i in range(len(uuids()))], bool(allocate(3072 * MIB)))
""")


def preloaded(machine, **variables):
    settings = {f"CUDA_DEVICE_{name}": value for name, value in variables.items()}
    return settings | {"LD_PRELOAD": str(machine.build / "lib/gpuslice/libgpuslice.so")}


@pytest.mark.parametrize(
    ("variables", "printed"),
    [
        ({"MEMORY_LIMIT": "2g"}, "2048 2048 False"),
        ({"MEMORY_LIMIT": str(GIB), "MEMORY_LIMIT_0": "3000m"}, "3000 1024 False"),
        ({"MEMORY_LIMIT_1": " 1048576K\r", "MEMORY_LIMIT_0": "0m"}, "16384 1024 False"),
        ({"MEMORY_LIMIT": "12G", "SM_LIMIT": "0"}, "12288 8192 True"),
    ],
)
def test_memory_limits(cuda, variables, printed):
    assert cuda.spawn(SIZES, preloaded(cuda, **variables)).finish() == f"{printed}\n"


def test_indices_count_the_visible_devices(cuda):
    variables = preloaded(cuda, MEMORY_LIMIT_0="1g") | {"CUDA_VISIBLE_DEVICES": "1"}
    assert cuda.spawn(SIZES, variables).finish() == "1024 False\n"


def test_the_program_keeps_its_pid_and_its_words_and_has_the_cap(cuda):
    script = "tr '\\0' '|' </proc/$$/cmdline | cut -d '|' -f 1,4-; read -r _"
    process = cuda.spawn(["alias", "-c", script, "a b", "--"], preloaded(cuda, SM_LIMIT="30"), executable="/bin/sh")
    assert process.line().startswith("alias|") and cuda.slices()["alias-1"]["compute_cap_percent"] == 30
    assert process.pid in cuda.slices()["alias-1"]["processes"]


@pytest.mark.parametrize(("name", "value"), [("MEMORY_LIMIT", "lots"), ("MEMORY_LIMIT_1", "-1g"), ("SM_LIMIT", "half")])
def test_a_bad_value_stops_the_program(cuda, name, value):
    process = cuda.spawn(["echo", "ran"], preloaded(cuda, **{name: value}))
    assert process.finish(125) == ""
    assert f"CUDA_DEVICE_{name} {value}: " in process.errors_text


def test_inside_a_slice_they_are_ignored(cuda):
    variables = preloaded(cuda, MEMORY_LIMIT=str(100 * MIB))
    assert cuda.run("--memory 4G", SIZES, variables=variables) == "4096 True\n"
    words = [f"{name}={value}" for name, value in variables.items()]
    assert cuda.run("--memory 4G", ["env", *words, *SIZES]) == "4096 True\n"


def test_a_limit_that_does_not_fit_names_its_variable(cuda):
    cuda.spawn(["sh", "-c", "echo held; read -r _"], preloaded(cuda, MEMORY_LIMIT="6g")).line()
    process = cuda.spawn(["echo", "ran"], preloaded(cuda, MEMORY_LIMIT="6g"))
    assert process.finish(125) == ""
    assert "CUDA_DEVICE_MEMORY_LIMIT: device 1 " in process.errors_text
