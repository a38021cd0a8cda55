"""`gpuslice cdi`, with its spec applied by hand. tests/cluster has containerd apply it."""

import json
from types import SimpleNamespace

import pytest
from harness import GIB, python
from kubelet import container_command

pytestmark = [pytest.mark.test_driver_only, pytest.mark.plain_build_only]


def flags(directory, more):
    return ["cdi", "--spec-dir", directory / "specs", "--data-dir", directory / "data", *more.split()]


def in_container(spec, command):
    mounts = [
        SimpleNamespace(
            host_path=each["hostPath"], container_path=each["containerPath"], read_only="ro" in each["options"]
        )
        for each in json.loads(spec.read_text())["devices"][0]["containerEdits"]["mounts"]
    ]
    return container_command(SimpleNamespace(mounts=mounts, variables={}), command)


def test_a_container_has_the_vulkan_layer(vulkan, tmp_path):
    vulkan.gpuslice(*flags(tmp_path, "--memory 300M"))
    [spec] = (tmp_path / "specs").iterdir()
    assert f"size   = {300 * 2**20} " in vulkan.spawn(in_container(spec, ["vulkaninfo"])).finish()


def test_the_slice_stands_from_its_spec_until_it_is_removed(cuda, tmp_path):
    assert cuda.gpuslice(*flags(tmp_path, "--name web --device 1 --memory 6G")) == "gpuslice.local/slice=web\n"
    assert "2 GiB unreserved" in cuda.refused("run", "--device", "1", "--memory", "3G", "--", "true")
    assert "has that name" in cuda.refused(*flags(tmp_path, "--name web"))
    cuda.run("", ["true"])  # which sweeps
    cuda.gpuslice("set", "web", "--memory", "5G")

    [spec] = (tmp_path / "specs").iterdir()
    program = python("from gpu import *; use(); print(len(uuids()), free_and_total()[1]); input()")
    container = cuda.spawn(in_container(spec, program))
    assert container.line() == f"1 {5 * GIB}"
    assert "still in that slice" in cuda.refused("cdi", "--remove", "web")
    container.tell()
    container.finish()

    cuda.gpuslice("cdi", "--remove", "web")
    assert (cuda.slices(), spec.exists()) == ({}, False)


def test_a_refusal_leaves_nothing(cuda, tmp_path):
    assert "a letter or a digit at each end" in cuda.refused(*flags(tmp_path, "--name _web"))
    (tmp_path / "specs").touch()
    assert "give --spec-dir and --data-dir" in cuda.refused(*flags(tmp_path, "--memory 1G"))
    assert cuda.slices() == {}
    cuda.hold("--name job")
    assert "was not made by `gpuslice cdi`" in cuda.refused("cdi", "--remove", "job")
