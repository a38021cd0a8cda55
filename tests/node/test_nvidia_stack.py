"""What NVIDIA's toolkit needs of the node, and leaves on it. The specs have the form that toolkit 1.20 writes."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import GIB, GPU_A, GPU_B, eventually, needs_root, python, user

pytestmark = [pytest.mark.test_driver_only, pytest.mark.plain_build_only, pytest.mark.usefixtures("cuda")]

DRIVER = """
containerEdits:
  env: [NVIDIA_VISIBLE_DEVICES=void]
  hooks:
    - {hookName: createContainer, path: /toolkit/hook, args: [nvidia-cdi-hook, update-ldcache, --folder, /usr/lib64]}
  mounts:
    - {hostPath: /driver/libcuda.so.580.10, containerPath: /usr/lib64/libcuda.so.580.10, options: [ro, rbind]}
"""
OPERATORS = """
cdiVersion: 0.5.0
kind: management.nvidia.com/gpu
devices:
  - name: all
    containerEdits:
      deviceNodes:
        - {path: /dev/nvidia0}
        - {path: /dev/nvidia1, major: 195, minor: 1}
        - {path: /dev/nvidia10}
        - {path: /dev/nvidia-caps/nvidia-cap1}
        - {path: /dev/nvidiactl}
"""
TOOLKITS = f"""
cdiVersion: 0.7.0
kind: nvidia.com/gpu
devices:
  - {{name: "0", containerEdits: {{deviceNodes: [{{path: /dev/nvidia0}}]}}}}
  - {{name: {GPU_B}, containerEdits: {{deviceNodes: [{{path: /dev/nvidia1}}], additionalGids: [44]}}}}
"""
TOTAL = python("from gpu import *; use(); print(free_and_total()[1])")
SEES_NO_DEVICE = python("from gpu import *; print(cuda.cuInit(0) != 0)")
LOADED = python("import gpu; print(*{line.split()[-1] for line in open('/proc/self/maps') if 'libcuda.so.5' in line})")


def leave_spec(machine, text):
    (machine.home / "cdi").mkdir(exist_ok=True)
    (machine.home / "cdi/nvidia.yaml").write_text(text + DRIVER)


def spec_of(machine, allocation):
    [path] = (machine.home / "cdi").glob("gpuslice-*.json")
    spec = json.loads(path.read_text())
    [device] = spec["devices"]
    assert [each.name for each in allocation.cdi_devices] == [f"{spec['kind']}={device['name']}"]
    return device["containerEdits"] | {"version": spec["cdiVersion"]}


def test_under_the_operator_a_container_gets_the_driver_and_only_its_gpu(kubelet, cuda):
    leave_spec(cuda, OPERATORS)
    kubelet.plugin("--device-list-strategy envvar,cdi-annotations,cdi-cri")
    allocation = kubelet.allocate(f"{GPU_B}-0")
    edits = spec_of(cuda, allocation)
    assert edits["deviceNodes"] == [{"path": "/dev/nvidia1", "major": 195, "minor": 1}, {"path": "/dev/nvidiactl"}]
    assert edits["env"] == ["NVIDIA_VISIBLE_DEVICES=void"]
    compat, cache, ours = edits["hooks"]
    assert compat["args"][1:] == ["enable-cuda-compat", "--host-driver-version=580.10"]
    assert (cache["args"][1], ours["path"].endswith("gpuslice-hook")) == ("update-ldcache", True)
    [(key, value)] = allocation.annotations.items()
    assert (key.startswith("cdi.k8s.io/gpuslice_"), value) == (True, allocation.cdi_devices[0].name)
    # Its runtime could not resolve a bare UUID.
    assert allocation.variables["NVIDIA_VISIBLE_DEVICES"] == f"runtime.nvidia.com/gpu={GPU_B}"


def test_the_toolkits_own_spec_serves_too_and_is_read_again_for_a_restart(kubelet, cuda):
    leave_spec(cuda, TOOLKITS)
    kubelet.plugin("--device-list-strategy cdi-cri")
    allocation = kubelet.allocate(f"{GPU_A}-0", f"{GPU_B}-0")
    edits = spec_of(cuda, allocation)
    assert [node["path"] for node in edits["deviceNodes"]] == ["/dev/nvidia0", "/dev/nvidia1"]
    assert (edits["version"], edits["additionalGids"]) == ("0.7.0", [44])
    assert "NVIDIA_VISIBLE_DEVICES" not in allocation.variables
    shutil.rmtree(cuda.home / "cdi")
    kubelet.pre_start(f"{GPU_A}-0", f"{GPU_B}-0")
    assert spec_of(cuda, allocation)["env"] == [f"NVIDIA_VISIBLE_DEVICES={GPU_A},{GPU_B}"]


def test_a_runtime_that_ignores_cdi_still_gives_the_slice(kubelet):
    kubelet.plugin("--device-list-strategy cdi-cri")
    assert kubelet.container(kubelet.allocate(f"{GPU_B}-0"), TOTAL).finish() == f"{4 * GIB}\n"


@pytest.mark.parametrize("ids", [[f"{GPU_A}-0"], [f"{GPU_A}-0", f"{GPU_B}-0"]])
def test_a_container_that_loads_no_guest_sees_no_device(kubelet, ids):
    kubelet.plugin()
    allocation = kubelet.allocate(*ids)
    del allocation.mounts[:]
    assert kubelet.container(allocation, SEES_NO_DEVICE).finish() == "True\n"


def test_a_loader_that_reads_only_nixs_list_still_gives_the_slice(kubelet, tmp_path):
    loader = Path("/lib64/ld-linux-x86-64.so.2").resolve()
    patched = Path(shutil.copy(loader, tmp_path))
    # Nix's own name is too long to fit in its place.
    patched.write_bytes(loader.read_bytes().replace(b"/etc/ld.so.preload", b"/etc/other.preload"))
    image = ["--ro-bind", patched, loader]
    kubelet.plugin()
    allocation = kubelet.allocate(f"{GPU_B}-0")
    assert kubelet.container(allocation, SEES_NO_DEVICE, image=image).finish() == "True\n"
    image += ["--symlink", "ld-nix.so.preload", "/etc/other.preload"]
    assert kubelet.container(allocation, TOTAL, image=image).finish() == f"{4 * GIB}\n"


@pytest.mark.parametrize("way", ["search path", "cache", None])
def test_an_images_own_driver_is_used_where_it_would_be_without_gpuslice(kubelet, cuda, tmp_path, way):
    compat = tmp_path / "local/cuda/compat"
    compat.mkdir(parents=True)
    shutil.copy(cuda.build / "tests/driver/libcuda.so.1", compat / "libcuda.so.599.1")
    (compat / "libcuda.so.1").symlink_to("libcuda.so.599.1")
    image = ["--bind", tmp_path / "local", "/usr/local"]
    if way == "cache":
        (tmp_path / "conf").write_text("/usr/local/cuda/compat\n")
        write = ["/sbin/ldconfig", "-X", "-f", tmp_path / "conf", "-C", tmp_path / "cache"]
        subprocess.run(["bwrap", "--dev-bind", "/", "/", *image, *write], check=True)
        image += ["--ro-bind", tmp_path / "cache", "/etc/ld.so.cache", "--unsetenv", "LD_LIBRARY_PATH"]
    if way == "search path":
        image += ["--setenv", "LD_LIBRARY_PATH", "/usr/local/cuda/compat"]
    kubelet.plugin()
    allocation = kubelet.allocate(f"{GPU_B}-0")
    expected = "/usr/local/cuda/compat/libcuda.so.599.1\n" if way else "\n"
    for launcher in ([], ["sh", "-c", '"$@"', "-"]):
        assert kubelet.container(allocation, [*launcher, *LOADED], image=image).finish() == expected
    assert kubelet.container(allocation, TOTAL, image=image).finish() == f"{4 * GIB}\n"


def test_after_a_driver_upgrade_new_pods_get_its_libraries(kubelet, cuda, tmp_path):
    driver = shutil.copytree(cuda.build / "tests/driver", tmp_path / "driver")
    kubelet.plugin(variables={"LD_LIBRARY_PATH": driver})
    mark = ["tail", "--bytes=3", "/.gpuslice/libraries/libgpuslice-real-cuda.so"]
    old = kubelet.allocate(f"{GPU_A}-0")
    (driver / "next").write_bytes((driver / "libcuda.so.1").read_bytes() + b"new")
    (driver / "next").replace(driver / "libcuda.so.1")
    new = kubelet.allocate(f"{GPU_A}-1")
    assert [kubelet.container(each, mark).finish() == "new" for each in (old, new)] == [False, True]


@needs_root
def test_a_pod_that_is_not_root_is_limited_and_no_user_of_the_host_can_write_its_ledger(kubelet, public):
    shutil.copy(public.environment["PYTHONPATH"] + "/gpu.py", public.home)
    kubelet.plugin()
    _, *program = python("from gpu import *; use(); allocate(2**30); print(free_and_total()[1]); input()")
    image = ["--setenv", "PYTHONPATH", public.home, "--chdir", "/"]
    pod = kubelet.container(kubelet.allocate(f"{GPU_B}-0"), ["/usr/bin/python3", *program], image=image, uid=4001)
    assert pod.line() == str(4 * GIB)
    found = public.spawn(["find", public.state, "-name", "ledger", "-writable"], **user(4001))
    assert found.communicate()[0] == ""

    def seen_by_another():
        [entry] = json.loads(public.gpuslice("ps", "--json", **user(4002)))["slices"]
        return entry["devices"][0]["memory_used_bytes"]

    eventually(lambda: seen_by_another() > GIB)
