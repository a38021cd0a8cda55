"""`gpuslice history` and `gpuslice metrics`."""

import csv
import io
import json
import os
import signal
import socket
import sqlite3
import threading
import urllib.request
from contextlib import closing, suppress

import pytest
from harness import GIB, GPU_A, Metrics, eventually, needs_root, python, user

pytestmark = pytest.mark.test_driver_only

SCHEMA_1 = """
    CREATE TABLE jobs (id INTEGER NOT NULL UNIQUE, name TEXT, program TEXT, devices TEXT, boot TEXT, state_dir TEXT,
      started_ms INTEGER, seen_ms INTEGER, reason TEXT, queued_ms INTEGER, device_ms INTEGER, peak_bytes INTEGER,
      limit_bytes INTEGER, refusals INTEGER, mps_server_bytes INTEGER);
    PRAGMA user_version = 1;
    INSERT INTO jobs VALUES (1, 'old', 'python', 'GPU-1', 'an earlier boot', '/state', 1767225600000, 1767229200000,
      NULL, 2000, 3500, 10, 20, 4, 66);
"""


def database(machine):
    [path] = (machine.cache / "history").glob("*/jobs.db")
    return closing(sqlite3.connect(path, isolation_level=None))


def test_a_job_is_recorded_with_what_it_used(cuda):
    program = """
        from gpu import *
        use()
        cuda.cuMemFree_v2(allocate(2**30))
        allocate(2**32)
        Kernels().spin(0.5)
        cuda.cuCtxSynchronize()
    """
    first = cuda.hold("--device 0 --memory 16G")
    job = cuda.start("--name a --device 0 --memory 2G --wait", python(program))
    eventually(lambda: cuda.waiters() and cuda.waiters()[0]["waiting_seconds"] > 0.3)
    os.killpg(first.pid, signal.SIGKILL)
    job.finish()
    report = json.loads(cuda.gpuslice("history", "--json"))
    killed, entry = report["jobs"]
    assert [entry[key] for key in ("name", "reason", "devices", "memory_limit_bytes", "refused_allocations")] == [
        "a",
        "ended",
        GPU_A,
        2 * GIB,
        1,
    ]
    assert GIB < entry["peak_memory_bytes"] < 2 * GIB
    assert (entry["device_seconds"] > 0.3, entry["queued_seconds"] > 0.3, entry["start"] <= entry["end"]) == (True,) * 3
    assert (killed["reason"], killed["command"]) == ("ended", "sh -c 'echo started; exec cat'")
    assert [(each["jobs"], each["device_seconds"]) for each in report["totals"]] == [(2, entry["device_seconds"])]


def test_history_waits_for_the_end_of_a_slice_whose_files_are_gone(cuda):
    job = cuda.hold("--name a")
    cuda.history()
    [watcher], [directory] = cuda.helpers("gpuslice-watch"), cuda.state.glob("slice.*")
    os.kill(watcher, signal.SIGSTOP)
    job.finish()
    cuda.run("--name a", ["true"])
    threading.Timer(0.5, os.kill, (watcher, signal.SIGCONT)).start()
    assert not directory.exists()
    assert [each["reason"] for each in cuda.history()] == ["ended", "ended"]


def test_schema_1_opens_whole_and_a_job_of_an_earlier_boot_is_lost(cuda):
    (cuda.cache / "history/0").mkdir(parents=True)
    (cuda.cache / "history/0/jobs.db").touch()
    with database(cuda) as old:
        old.executescript(SCHEMA_1)
    [job] = cuda.history()
    del job["user"], job["uid"]
    assert list(job.values()) == [
        "old",
        "python",
        "GPU-1",
        "2026-01-01T00:00:00Z",
        "2026-01-01T01:00:00Z",
        "lost",
        2,
        3.5,
        10,
        20,
        4,
        True,
        66,
    ]
    utc = {"variables": {"TZ": "UTC"}}
    assert [len(cuda.history("--since", when, **utc)) for when in ("2026-01-01 00:30", "2026-01-02", "1h")] == [1, 0, 0]
    assert "is not a date" in cuda.refused("history", "--since", "2026-13-01")
    with database(cuda) as newer:
        newer.execute("PRAGMA user_version = 2")
    process = cuda.spawn([cuda.binary, "history"])
    process.finish()
    assert "upgrade it" in process.errors_text


def test_text_stays_text(cuda):
    odd = cuda.home / "=cmd"
    odd.symlink_to("/bin/true")
    cuda.run("--name=-2", ["=cmd", 'a"b,\n', "'); DROP TABLE jobs; --\033[2J"], variables={"PATH": str(cuda.home)})
    [job] = cuda.history()
    assert job["command"] == """=cmd 'a"b,\n' ''\\''); DROP TABLE jobs; --\033[2J'"""
    [row] = csv.DictReader(io.StringIO(cuda.gpuslice("history", "--csv")))
    assert (row["name"], row["command"]) == ("'-2", "'" + job["command"])
    assert "\033" not in cuda.gpuslice("history")


@needs_root
def test_users_see_each_others_programs_but_no_arguments_and_can_erase_nothing(public):
    (public.cache / "history/4001").mkdir()  # root has taken the name
    public.run("", ["true", "--token=secret"], **user(4001))
    public.run("", ["true"], **user(4002))
    assert [job["command"] for job in public.history("--user", "4001")] == ["true --token=secret"]
    assert [(job["uid"], job["command"]) for job in public.history(**user(4002))] == [(4001, "true"), (4002, "true")]
    assert public.spawn(["grep", "-rs", "secret", public.cache / "history"], **user(4002)).communicate()[0] == ""
    public.spawn(["find", public.cache / "history", "-delete"], **user(4002)).wait()
    assert [job["uid"] for job in public.history()] == [4001]


def test_many_writers_and_a_held_database_delay_no_job_and_lose_no_row(cuda):
    cuda.run("", ["true"])
    cuda.history()
    with database(cuda) as other:
        other.execute("BEGIN EXCLUSIVE")
        for process in [cuda.start("", ["true"]) for _ in range(30)]:
            process.finish()
    eventually(lambda: [job["reason"] for job in cuda.history()] == ["ended"] * 31)


def test_a_place_that_cannot_be_written_costs_only_the_history(cuda):
    nowhere = {"variables": {"GPUSLICE_HISTORY": "/dev/null/history"}}
    job = cuda.start("", ["echo", "ran"], **nowhere)
    assert (job.finish(), job.errors_text) == ("ran\n", "")
    reader = cuda.spawn([cuda.binary, "history"], **nowhere)
    reader.finish()
    assert "are not recorded" in reader.errors_text


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as unused:
        return unused.getsockname()[1]


def test_metrics_once(cuda):
    cuda.hold("--name a --device 0 --memory 16G")
    cuda.queue("--device 0 --memory 1G")
    metrics, name = Metrics(cuda.gpuslice("metrics")), cuda.slices()["a"]["user"]
    assert metrics.one("gpuslice_slice_memory_limit_bytes", user=name, slice="a", UUID=GPU_A) == 16 * GIB
    assert metrics.one("gpuslice_device_memory_reserved_bytes", gpu="0") == 16 * GIB
    assert metrics.one("gpuslice_waiters", user=name) == 1


@pytest.mark.plain_build_only
def test_prometheus_scrapes_them_from_loopback(cuda, tmp_path):
    ours, theirs = free_port(), free_port()
    cuda.hold("--name a --memory 1G")
    assert "on 127.0.0.1 port" in cuda.spawn([cuda.binary, "metrics", "--listen", f":{ours}"]).stderr.readline()
    assert "in use" in cuda.refused("metrics", "--listen", ours)
    job = {"job_name": "gpuslice", "scrape_interval": "200ms", "static_configs": [{"targets": [f"127.0.0.1:{ours}"]}]}
    (tmp_path / "config").write_text(json.dumps({"scrape_configs": [job]}))
    cuda.spawn(
        ["prometheus", "--config.file=config", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{theirs}"],
        cwd=tmp_path,
    )

    def by_user():
        query = f"http://127.0.0.1:{theirs}/api/v1/query?query=sum(gpuslice_slice_memory_limit_bytes)by(user)"
        with suppress(OSError), urllib.request.build_opener(urllib.request.ProxyHandler({})).open(query) as reply:
            return json.load(reply)["data"]["result"]

    [result] = eventually(by_user, 60)
    assert (result["metric"], result["value"][1]) == ({"user": cuda.slices()["a"]["user"]}, str(GIB))
