"""A real Slurm of two nodes on loopback, with the files that the package ships. Each GPU has 8 shards."""

import json
import os
import socket

import pytest
from harness import FILL, GIB, GPU_A, GPU_B, eventually, free_port, needs_root, user

pytestmark = [pytest.mark.test_driver_only, pytest.mark.plain_build_only, needs_root]


class Cluster:
    def __init__(self, machine):
        self.machine, home, host = machine, machine.cache, socket.gethostname().split(".")[0]
        self.variables = {"SLURM_CONF": str(home / "slurm.conf")}
        (home / "shipped-hook").write_text(machine.example("slurm-hook"))
        # The nodes share a host, so each is given its own state directory.
        exports = "".join(f"export {name}={value}\n" for name, value in machine.own_variables().items())
        (home / "slurm-hook").write_text(
            f"#!/bin/sh\n[ $SLURM_SCRIPT_CONTEXT = prolog_task ] || {{\n{exports}}}\n"
            f"GPUSLICE_STATE_DIR={machine.home}/$SLURMD_NODENAME exec /bin/sh {home}/shipped-hook\n"
        )
        (home / "slurm-hook").chmod(0o755)
        (home / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\nName=shard Count=16\n")
        node = f"NodeHostname={host} NodeAddr=127.0.0.1 Sockets=1 CoresPerSocket=8 Gres=gpu:2,shard:16"
        (home / "slurm.conf").write_text(
            machine.example("slurm.conf").replace("/etc/slurm/", f"{home}/")
            + f"""
            ClusterName=test
            SlurmctldHost={host}(127.0.0.1)
            SlurmctldPort={free_port()}
            CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
            AuthInfo=socket={home}/munge
            StateSaveLocation={home}/saved
            SlurmdSpoolDir={home}/spool-%n
            SlurmctldPidFile={home}/controller.pid
            SlurmdPidFile={home}/%n.pid
            SlurmctldLogFile={home}/controller.log
            SlurmdLogFile={home}/%n.log
            SlurmdParameters=config_overrides
            SchedulerParameters=sched_interval=1,batch_sched_delay=0
            ProctrackType=proctrack/linuxproc
            SelectType=select/cons_tres
            SelectTypeParameters=CR_Core
            GresTypes=gpu,shard
            NodeName=n1 Port={free_port()} {node}
            NodeName=n2 Port={free_port()} {node}
            PartitionName=all Nodes=ALL Default=YES
            """
        )
        (home / "munge.key").write_bytes(os.urandom(128))
        (home / "munge.key").chmod(0o600)
        files = [f"--{name}-file={home}/munge.{name}" for name in ("key", "pid", "seed", "log")]
        self.daemon("munged", "--foreground", "--force", f"--socket={home}/munge", *files)
        eventually((home / "munge").exists)
        self.daemon("slurmctld", "-D")
        eventually(lambda: self.start("scontrol ping").wait() == 0)
        self.daemon("slurmd", "-D", "-N", "n1"), self.daemon("slurmd", "-D", "-N", "n2")
        eventually(lambda: self.run("sinfo -h -o %t") == "idle\n")

    def daemon(self, name, *words):
        with open(self.machine.cache / "daemons.log", "a") as log:
            self.machine.spawn([*self.machine.namespace, f"/usr/sbin/{name}", *words], self.variables, stderr=log)

    def start(self, script):
        """As the user ann."""
        ann = ["setpriv", "--reuid=4001", "--regid=4001", "--clear-groups", "bash", "-c", script]
        return self.machine.spawn([*self.machine.namespace, *ann], self.variables, cwd=self.machine.cache / "ann")

    def run(self, script):
        return self.start(script).finish()

    def batch(self, flags, script):
        """The output of its jobs."""
        (self.machine.cache / "ann/job").write_text(f"#!/bin/sh\n{script}\n")
        job = self.run(f"sbatch --parsable -w n1 -o out-%A-%a {flags} job").strip()
        eventually(lambda: self.run("squeue -h") == "", 60)
        return [path.read_text() for path in sorted((self.machine.cache / "ann").glob(f"out-{job}-*"))]

    def slices(self, node="n1"):
        text = self.machine.gpuslice("ps", "--json", variables={"GPUSLICE_STATE_DIR": f"{self.machine.home}/{node}"})
        return {entry["name"]: entry for entry in json.loads(text)["slices"]}


@pytest.fixture
def slurm(people):
    people.state = people.home / "n1"
    people.environment["GPUSLICE_STATE_DIR"] = str(people.state)
    cluster = Cluster(people)
    yield cluster
    cluster.run("scancel --me")
    eventually(lambda: cluster.run("squeue -h") == "", 60)
    print(*(path.read_text() for path in people.cache.glob("n?.log")))


def test_shards_become_a_slice_and_other_jobs_run_as_before(slurm):
    assert slurm.run(f"srun -w n1 --gres=shard:2 {FILL}") == "4.0 3\n"
    assert slurm.batch("--gres=shard:1", f"echo $GPUSLICE_NAME; {FILL}; srun {FILL}")[0].count("2.0 1\n") == 2
    script = f"test $GPUSLICE_NAME = slurm-$SLURM_JOB_ID && GPUSLICE_QUIET=1 {FILL}"
    assert slurm.batch("--array=1-3 --gres=shard:2", script) == ["4.0 3\n"] * 3
    for flags in ("--gres=gpu:1", ""):
        assert slurm.run(f"srun -w n1 {flags} sh -c 'echo ${{LD_PRELOAD:-none}}'") == "none\n"
    assert slurm.run(f"srun -w n1 --gres=gpu:1 {FILL}") == "16.0 15\n"
    eventually(lambda: not slurm.slices())
    jobs = slurm.machine.history()
    assert [(job["uid"], job["reason"]) for job in jobs] == [(4001, "ended")] * 5
    assert (jobs[0]["name"], jobs[0]["memory_limit_bytes"], jobs[0]["peak_memory_bytes"] > 3 * GIB) == (
        "slurm-1",
        4 * GIB,
        True,
    )


def test_steps_and_tasks_share_one_slice_which_ends_with_the_job(slurm):
    hold = (
        "/usr/bin/python3 -uc 'from gpu import *; import time; use(); print(bool(allocate(3 << 29))); time.sleep(99)'"
    )
    job = slurm.start(f'salloc -Q -w n1 -n 3 --gres=shard:2 sh -c "srun true; echo; read _; srun {hold}"')
    job.line()
    [device] = slurm.slices()["slurm-1"]["devices"]
    assert (device["uuid"], device["compute_cap_percent"], slurm.slices()["slurm-1"]["kind"]) == (GPU_A, 25, "slurm")
    job.tell()
    assert sorted(job.line() for _ in range(3)) == ["False", "True", "True"]
    assert "only root can change it" in slurm.machine.refused("set", "slurm-1", "--memory", "9G", **user(4001))
    second = slurm.start("srun -w n1 --gres=shard:7 sh -c 'echo; cat'")
    second.line()
    assert [slurm.slices()["slurm-2"]["devices"][0][key] for key in ("uuid", "memory_limit_bytes")] == [GPU_B, 7 * GIB]
    slurm.run("scancel 1")
    eventually(lambda: list(slurm.slices()) == ["slurm-2"])


def test_a_step_never_inherits_another_nodes_slice_or_a_logins(slurm):
    where = "echo $SLURMD_NODENAME $(basename $(dirname ${GPUSLICE_SLICE:-none/x}))"
    [output] = slurm.batch("-N 2 --gres=shard:2", f"srun sh -c '{where}' | sort")
    assert output == "n1 n1\nn2 n2\n"
    from_login = slurm.start(f"{slurm.machine.binary} login srun -w n2 sh -c '{where} $LD_PRELOAD'")
    assert (from_login.finish(), "gpuslice" in from_login.errors_text) == ("n2 none\n", False)


def test_a_job_waits_for_a_reservation_and_never_runs_without_its_slice(slurm):
    reservation = slurm.machine.hold("--device 0 --memory 15G")
    job = slurm.start(f"srun -w n1 --gres=shard:2 {FILL}")
    assert eventually(slurm.machine.waiters)[0]["name"] == "slurm-1"
    eventually(lambda: "waiting" in (slurm.machine.state / "slurm-v1.1").read_text())
    reservation.finish()
    assert job.finish().endswith("1 GiB unreserved; waiting\n4.0 3\n")

    eventually(lambda: slurm.run("squeue -h") == "", 60)  # its epilog cannot run the hook while that is being written
    hook = slurm.machine.cache / "slurm-hook"
    hook.write_text(hook.read_text().replace("export ", "export TEST_DRIVER_BROKEN=1 NVIDIA_ANOTHER=1 ", 1))
    output = slurm.start(f"srun -w n1 --gres=shard:2 {FILL}").finish(125)
    assert ("the test driver failed as asked" in output, "has shards and no slice" in output) == (True, True)
    assert slurm.run("srun -w n1 echo not drained") == "not drained\n"


def test_a_newer_slurm_says_what_part_of_each_gpu_a_job_has(cuda):
    record = "JobId={} JobName=a\n     Nodes=n1 CPU_IDs=0 Mem=0 GRES=shard:a100:3({})\n"
    (cuda.cache / "scontrol").write_text(
        f"#!/bin/sh\necho '{record.format(8, '3/4,0/2') + record.format(7, '2/8,1/2')}'"
    )
    (cuda.cache / "scontrol").chmod(0o755)
    job = {"SLURM_JOB_ID": "7", "SLURM_JOB_UID": "0", "SLURMD_NODENAME": "n1", "PATH": f"{cuda.cache}:/usr/bin"}
    cuda.gpuslice("slurm", variables=job | {"SLURM_SCRIPT_CONTEXT": "prolog_slurmd"})
    try:
        devices = eventually(cuda.slices)["slurm-7"]["devices"]
        assert [device["memory_limit_bytes"] for device in devices] == [4 * GIB] * 2
    finally:
        cuda.gpuslice("slurm", variables=job | {"SLURM_SCRIPT_CONTEXT": "epilog_slurmd"})
    assert cuda.slices() == {}
