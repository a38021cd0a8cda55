"""The state directory: other users, damage, and files from earlier releases."""

import fcntl
import os
import shutil
import signal
import struct

import pytest
from harness import GIB, MIB, ROOT, eventually, needs_root, python, user

pytestmark = pytest.mark.test_driver_only


@needs_root
def test_users_share_reservations_and_only_owners_or_root_can_set(public):
    first = public.hold("--name a --device 1 --memory 6G", **user(4001))
    assert "2 GiB unreserved" in public.refused("run", "--device", "1", "--memory", "3G", "--", "true", **user(4002))
    assert "only its owner or root" in public.refused("set", "a", "--weight", "1", **user(4002))
    public.gpuslice("set", "a", "--weight", "2", **user(4001))
    public.gpuslice("set", "a", "--memory", "5G")
    assert "5 GiB" in public.gpuslice("ps", **user(4002))
    assert public.slices()["a"]["uid"] == 4001
    first.finish()
    public.run("--name a --device 1 --memory 8G", ["true"], **user(4002))


@needs_root
def test_a_read_only_state_directory_is_one_clear_error(public):
    public.state.mkdir(mode=0o755)
    message = public.refused("run", "--", "true", **user(4001))
    assert message.count("\n") == 1
    assert f"cannot create {public.state}" in message


@needs_root
def test_a_set_user_id_program_is_refused(public):
    program = shutil.copy(shutil.which("true"), public.home)
    os.chmod(program, 0o4755)
    assert "raised privileges" in public.refused("run", "--", program, **user(4001))


def test_a_missing_guest_is_an_error(public):
    (public.home / "lib/gpuslice/libgpuslice-opencl.so").unlink()
    assert "libgpuslice-opencl.so" in public.refused("run", "--", "true")


@pytest.mark.parametrize(
    ("path", "cause"), [("/nowhere/state", "No such file"), ("/dev/null", "Not a directory"), ("/tmp/a b", "space")]
)
def test_an_unusable_state_directory_is_one_clear_error(cuda, path, cause):
    message = cuda.refused("run", "--", "true", variables={"GPUSLICE_STATE_DIR": path})
    assert path in message
    assert cause in message


@pytest.mark.parametrize("file", ["record", "ledger"])
def test_a_damaged_slice_is_reported_and_harms_no_other(cuda, file):
    victim = cuda.start("--name a --memory 1G", python("print(); input(); from gpu import *; use()"))
    victim.line()
    [path] = cuda.state.glob(f"slice.*/{file}")
    path.write_bytes(b"\xff" * 100)
    cuda.hold("--name b --memory 1G")
    listing = cuda.spawn([cuda.binary, "ps"])
    assert "\nb " in listing.finish()
    assert f"{path} is damaged" in listing.errors_text
    victim.tell()
    victim.finish(1)
    assert f"{path} is damaged" in victim.errors_text


def test_a_damaged_device_cache_is_made_again(cuda):
    cuda.devices()
    [cache] = cuda.state.glob("devices-v1.*")
    cache.write_bytes(b"\x9f" * 50)
    assert cuda.run("", ["echo", "ran"]) == "ran\n"


def test_the_device_cache_is_bounded(cuda):
    for number in range(12):
        cuda.run("", ["true"], variables={"POCL_ANYTHING": str(number)})
    assert len(list(cuda.state.glob("devices-v1.*"))) == 8


def test_ended_slices_leave_nothing(cuda):
    cuda.hold("--memory 1M").kill()
    cuda.run("--memory 1M", ["true"])
    eventually(lambda: not list(cuda.state.glob("slice.*")))


@needs_root
def test_another_users_ended_slices_take_little_room_and_are_passed_over(public):
    running = [public.hold("--memory 1M", **user(4001)) for _ in range(70)]
    for watcher in public.helpers("gpuslice-watch"):
        os.kill(watcher, signal.SIGKILL)
    for process in running:
        process.finish()
    for _ in range(2):
        public.run("--device 0 --memory 100%", ["true"], **user(4002))
    assert sum(path.stat().st_blocks * 512 for path in public.state.glob("slice.*/*")) <= 71 * 16 * 1024
    assert (public.state / "ended-v1.4002").stat().st_size == 70 * 8


@needs_root
@pytest.mark.parametrize("harm", ["chmod -R go-rwx", "shred --exact", "truncate --size=1"])
def test_what_one_user_does_to_their_files_costs_another_nothing(public, harm):
    public.state.mkdir()
    public.state.chmod(0o1777)
    public.hold("--device 1 --memory 8G", **user(4001))
    public.queue("--device 1 --memory 8G", **user(4001)).send_signal(signal.SIGSTOP)
    public.run("--device 0", ["true"], **user(4001))
    everything = ["find", public.state, "-user", "4001", "-type", "f", "-exec", *harm.split(), "{}", "+"]
    eventually(lambda: len(list(public.state.glob("slice.*"))) == 1)  # or files would go while they are harmed
    public.spawn(everything, {"LD_PRELOAD": ""}, **user(4001)).finish()  # ASan objects to shred
    shutil.copy(ROOT / "tests/clients/gpu.py", public.home)
    _, *program = python("from gpu import *; use(); print(free_and_total()[1])")
    variables = {"PYTHONPATH": str(public.home)}
    job = public.start(
        "--device 0 --memory 1G --weight 7", ["/usr/bin/python3", *program], variables=variables, **user(4002)
    )
    assert (job.finish(), job.errors_text) == (f"{GIB}\n", "")


def test_a_record_with_only_minimums_in_its_extension_is_read_whole(cuda):
    cuda.hold("--name a --device 1 --memory 1G --min-compute 10%")
    [path] = cuda.state.glob("slice.*/record")
    with path.open("r+b") as record:
        record.seek(2240)
        record.write(struct.pack("I", 64))
        record.truncate(2312)
    cuda.gpuslice("set", "a", "--min-compute", "20%", "--memory", "2G")
    assert [cuda.use("a")[key] for key in ("compute_min_percent", "memory_limit_bytes")] == [20, 2 * GIB]


def lock_byte(file, offset, kind):
    fcntl.fcntl(file, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", kind, os.SEEK_SET, offset, 1, 0))


def test_a_running_slice_of_format_1_is_read_whole(cuda):
    """The layout is written out from docs/architecture.md. Later formats add a test and keep this one."""
    cuda.devices()
    directory = cuda.state / "slice.0000000100000002"
    directory.mkdir()
    head = struct.pack("12sIQqIIIB19x64s", b"gpuslice-rc", 1, 0x100000002, 0, 1, 250_000, 300, 2, b"old")
    device = struct.pack("16sQII88sQ", b"a" + b"b" * 15, 8 * GIB, 1, 0, b"Test GPU B", 3 * GIB)
    (directory / "record").write_bytes((head + device).ljust(2176, b"\0") + struct.pack("I", 10**6) * 16)
    meter = struct.pack("3qd2q", 0, 0, 0, 0, 7 * 10**9, 2 * 10**9)
    ledger = (
        struct.pack("12sII", b"gpuslice-lg", 1, 1).ljust(256, b"\0")
        + meter.ljust(4096, b"\0")
        + struct.pack("i4xQ", 77, 6 * MIB)
    )
    (directory / "ledger").write_bytes(ledger.ljust(471_296, b"\0"))

    with open(directory / "record") as record, open(directory / "ledger", "r+") as accounts:
        lock_byte(record, (2 << 24) + 77, fcntl.F_RDLCK)
        lock_byte(accounts, 0, fcntl.F_WRLCK)
        cuda.gpuslice("set", "old", "--weight", "301")
        assert "restart the slice" in cuda.refused("set", "old", "--min-compute", "10%")
        entry = cuda.slices()["old"]
        assert entry["compute_min_percent"] is None
        assert [entry[key] for key in ("compute_cap_percent", "weight", "priority", "processes")] == [
            25,
            301,
            "high",
            [os.getpid()],
        ]
        keys = ("memory_used_bytes", "memory_limit_bytes", "device_seconds", "held_seconds")
        assert [entry["devices"][0][key] for key in keys] == [6 * MIB, 3 * GIB, 7, 2]
        assert cuda.devices()[1]["memory_reserved_bytes"] == 3 * GIB
    eventually(lambda: not cuda.slices())


def test_a_process_that_joins_a_slice_with_no_extension_keeps_its_limit_and_cap(cuda):
    program = """
        import time
        from gpu import *
        use()
        kernels, began = Kernels(), time.monotonic()
        for _ in range(20):
            kernels.spin(0.01)
            must(cuda.cuCtxSynchronize())
        print(free_and_total()[1], time.monotonic() - began)
    """
    process = cuda.start("--memory 1G --compute 10%", ["sh", "-c", 'echo; read -r _; "$@"', "-", *python(program)])
    process.line()
    [record] = cuda.state.glob("slice.*/record")
    os.truncate(record, 2240)
    total, seconds = map(float, process.ask().split())
    assert total == GIB
    assert seconds > 1
