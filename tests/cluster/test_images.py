"""Images with other C libraries."""

import shutil
import subprocess

import pytest
from harness import eventually


def start(cluster, image, command, **fields):
    asks = {"claims": ["pod"]} if cluster.mode == "dra" else {"parts": 1}
    pod = cluster.pod("pod", image=image, command=command, volumeMounts=[], stdin=True, **asks, **fields)
    cluster.create(cluster.claim("pod", [{"memory": "64Mi"}]), pod)


def import_glibc(cluster, directory, version):
    """conda-forge's build of that glibc, with its own few programs."""
    create = ["micromamba", "create", "-qy", "--no-deps", "--override-channels", "-c", "conda-forge"]
    subprocess.run([*create, "-p", directory / "conda", f"sysroot_linux-64={version}"], check=True)
    root = directory / "conda/x86_64-conda-linux-gnu/sysroot"
    for unused in ("usr/include", "usr/share", "usr/lib64/locale", "usr/lib/locale"):
        shutil.rmtree(root / unused, ignore_errors=True)
    cluster.script("image", root, f"localhost/glibc:{version}")
    return f"localhost/glibc:{version}"


def test_the_guests_load_on_glibc_2_28(cluster, tmp_path):
    cluster.install("dra", "pocl")
    layer = {"name": "LD_PRELOAD", "value": "/.gpuslice/libraries/libgpuslice-opencl.so"}
    start(cluster, import_glibc(cluster, tmp_path, "2.28"), ["/usr/bin/iconv"], env=[layer])
    eventually(lambda: "default.pod.main" in cluster.slices() and cluster.phases() == {"pod": "Running"}, 60)
    assert cluster.execute("pod", "/usr/bin/getconf", "GNU_LIBC_VERSION") == "glibc 2.28\n"
    assert cluster.kubectl("logs", "pod") == ""


def test_an_older_glibc_is_stopped_with_the_reason(cluster, tmp_path):
    cluster.install("dra", "pocl")
    start(cluster, import_glibc(cluster, tmp_path, "2.17"), ["/usr/bin/iconv"])
    eventually(lambda: "glibc is older than 2.28" in cluster.describe("pod"), 60)


@pytest.mark.parametrize("mode", ["dra", "device-plugin"])
def test_musl_is_stopped_with_the_reason(cluster, tmp_path, mode):
    cluster.install(mode, "pocl")
    (tmp_path / "lib").mkdir()
    shutil.copy("/lib/ld-musl-x86_64.so.1", tmp_path / "lib")
    cluster.script("image", tmp_path, "localhost/musl:dev")
    start(cluster, "localhost/musl:dev", ["/lib/ld-musl-x86_64.so.1"])
    eventually(lambda: "this image uses musl" in cluster.describe("pod"), 60)


@pytest.mark.parametrize("mode", ["device-plugin", "dra"])
def test_a_container_that_loads_no_guest_has_an_event_and_a_metric(cluster, mode):
    cluster.install(mode, "pocl")
    start(cluster, "localhost/busybox:dev", ["cat"])
    eventually(lambda: "SliceNotEnforced" in cluster.describe("pod"), 60)
    eventually(lambda: cluster.metrics().all("gpuslice_slice_unenforced", pod="pod") == [1])
    assert "OCL_ICD_VENDORS=hidden" in cluster.execute("pod", "env")
