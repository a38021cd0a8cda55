"""An administrator's policy, for users 4001 and 4002, on GPUs of 16 and 8 GiB."""

import json
import shutil
import time

import pytest
from harness import GIB, PTX, ROOT, needs_root, parts, user

pytestmark = [pytest.mark.test_driver_only, needs_root]

A, B = user(4001), user(4002)


@pytest.fixture
def lab(public):
    def set_policy(text):
        (public.home / "policy.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())

    public.environment["GPUSLICE_POLICY"] = str(public.home / "policy.yaml")
    public.set_policy = set_policy
    return public


def refusal(lab, flags, **who):
    message = lab.refused("run", *flags.split(), "--", "true", **who or A)
    assert "policy.yaml" in message
    return message


def test_a_users_slices_together_keep_to_max_memory(lab):
    lab.set_policy("everyone: {default-memory: 2G, max-memory: 5G}")
    lab.hold("--name a", **A)
    assert lab.use("a")["memory_limit_bytes"] == 2 * GIB
    lab.hold("--name b --device 1 --memory 2G", **A)
    assert "have 4 GiB of the 5 GiB" in refusal(lab, "")
    assert "is 6 GiB in all" in refusal(lab, "--wait --device 0,1 --memory 3G")
    assert "must have a limit" in refusal(lab, "--memory none")
    for size in ("4G", "none"):
        assert "max-memory 5G for everyone" in lab.refused("set", "a", "--memory", size, **A)
    lab.gpuslice("set", "a", "--memory", "3G", **A)
    lab.run("--memory 5G", ["true"], **B)
    lab.run("--memory 10G", ["true"])
    lab.gpuslice("set", "a", "--memory", "6G")


def test_racing_commands_keep_to_a_quota(lab):
    lab.set_policy("everyone: {max-memory: 4G}")
    racers = [lab.start("--memory 1G", ["sh", "-c", "echo in; exec cat"], **A) for _ in range(12)]
    assert sum(racer.stdout.readline() == "in\n" for racer in racers) == 4


def test_the_other_bounds(lab):
    lab.set_policy(
        "everyone: {max-priority: low, max-time: 1h, idle-timeout: 10m, max-min-compute: 30%, max-memory: 3G}"
    )
    lab.hold("--name a --device 0 --memory 1G --min-compute 20%", **A)
    entry = lab.slices()["a"]
    assert [entry[key] for key in ("priority", "time_limit_seconds", "idle_timeout_seconds")] == ["low", 3600, 600]
    for flags in ("--priority normal", "--time 61m", "--time none", "--idle-timeout 1h", "--min-compute 40%"):
        assert refusal(lab, flags).startswith(f"gpuslice: {flags}: line 1 of ")
    assert "minimums of 20%" in refusal(lab, "--device 0 --memory 1G --min-compute 20%")
    assert "max-priority low" in lab.refused("set", "a", "--priority", "high", **A)
    lab.hold("--name b", **B)
    assert lab.use("b")["memory_limit_bytes"] == 3 * GIB


def test_a_user_overrides_a_group_which_overrides_everyone(lab):
    lab.set_policy(
        b"\xef\xbb\xbfEveryone: {Max_Memory: 2g, SHARE: 50, max-time: 1H}\r\n"
        b"groups:\r\n  NoGroup: {max-memory: 50%, share: 200}\r\n  65534: {max-memory: 1G}\r\n"
        b"users:\r\n  NOBODY: {max-time: None}\r\n  ghost:\r\n"
    )
    process = lab.spawn([lab.binary, "policy", "--user", "nobody", "--json"])
    values = json.loads(process.finish())["values"]
    assert values["max-memory"] == {"value": "50%", "from": "group NoGroup", "line": 3, "bytes": 12 * GIB}
    assert (values["max-time"]["from"], values["share"]["value"]) == ("user NOBODY", "200")
    assert "has no user ghost" in process.errors_text
    assert "everyone, line 1" in lab.gpuslice("policy", **A)
    assert "Root is exempt" in lab.gpuslice("policy")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("everyone:\n  max-memroy: 1G", "line 2: there is no key 'max-memroy'"),
        ("users:\n  other:\n    max-time: 5", "line 3: max-time 5: needs a unit"),
        ("everyone: {share: 1, Share: 2}", "line 1: everyone has 'Share' twice"),
        ("everybody: {}", "no key 'everybody'"),
        ("groups: [staff]", "groups must be a map"),
        ("everyone: {max-memory: }", "needs one value"),
        ("everyone: {", "line 1"),
        pytest.param("#" * 70000, "larger than 65536 bytes", id="large"),
    ],
)
def test_a_bad_file_is_an_error_with_its_line_for_all_but_root(lab, text, message):
    lab.set_policy(text)
    assert message in refusal(lab, "")
    assert message in lab.refused("policy", lab.home / "policy.yaml")
    lab.run("", ["true"])
    lab.gpuslice("ps", **A)


def test_waiters_go_by_priority_and_one_at_its_quota_blocks_nobody(lab):
    lab.set_policy("users: {4001: {max-memory: 7G}}")
    lab.hold("--device 0 --memory 7G", **A)
    first = lab.hold("--device 1 --memory 4G", **B)
    lab.queue("--device 1 --memory 7G --name capped", **A)
    lab.run("--device 1 --memory 4G", ["true"], **B)
    early = lab.queue("--device 1 --memory 8G --name early", **B)
    urgent = lab.queue("--device 1 --memory 8G --name urgent --priority high", **B)
    assert [(each["name"], each["waits_for"]) for each in lab.waiters()] == [
        ("urgent", "memory"),
        ("capped", "quota"),
        ("early", "memory"),
    ]
    first.finish()
    assert urgent.line() == "started"
    urgent.finish()
    assert early.line() == "started"


@pytest.mark.plain_build_only
@pytest.mark.parametrize(("share", "expected"), [(100, 50), (300, 75)])
def test_time_is_shared_between_people_first(lab, share, expected):
    lab.set_policy(f"users: {{4002: {{share: {share}}}}}")
    client, kernels = (shutil.copy(path, lab.home) for path in (lab.build / "tests/cuda_client", PTX))
    lab.spawn(["sh", "-c", 'umask 0; : > "$TEST_DRIVER_GPUS"']).finish()
    for who in (A, B):
        lab.devices(**who)
    start = time.monotonic() + 3
    load = [client, kernels, "load", 1000, 20, "eager", start, start + 5]
    jobs = [lab.start("--device 0", load, **B | {"umask": 0})]
    jobs += [lab.start(f"--device 0 --weight {weight}", load, **A | {"umask": 0}) for weight in [900] + [100] * 9]
    theirs, heavy, *_ = parts([sum(map(float, job.finish().split())) for job in jobs])
    assert (theirs, heavy) == pytest.approx((expected, (100 - expected) / 2), abs=7)


def test_the_manuals_lab_runs_under_the_systems_policy(lab):
    """In a mount namespace, with its own /etc and /dev/shm/gpuslice."""
    manual = (ROOT / "docs/shared-machine.md").read_text()
    (lab.home / "system.yaml").write_text(manual.split("```yaml")[1].split("```")[0])
    lab.set_policy("")
    script = f"""
        mount -t tmpfs none /mnt; mount --bind {lab.home} /mnt; mount -t tmpfs none /dev/shm; mount -t tmpfs none /etc
        mkdir -m 1777 /dev/shm/gpuslice; mkdir /etc/gpuslice; cp /mnt/system.yaml /etc/gpuslice/policy.yaml
        export LD_LIBRARY_PATH=/mnt/tests/driver GPUSLICE_POLICY=/mnt/policy.yaml TEST_DRIVER_GPUS=/dev/shm/gpus
        as() {{ who=$1; shift; setpriv --reuid $who --regid $who --clear-groups /mnt/bin/gpuslice "$@"; }}
        as 4001 run --memory 15G --name big -- sleep 60 & until as 4002 ps big >/dev/null 2>&1; do sleep 0.1; done
        GPUSLICE_STATE_DIR=/dev/shm/other as 4001 run -- true 2>&1
        as 4002 run --name other -- true
        /mnt/bin/gpuslice stop big; as 4002 history --csv | cut -d, -f1,3,8,12
    """
    refused, *history = lab.spawn(["unshare", "--mount", "sh", "-c", script], cwd="/").finish().splitlines()
    assert "have 15 GiB of the 20 GiB" in refused
    assert "/etc/gpuslice/policy.yaml" in refused
    assert history[1:] == [f"big,4001,stopped,{15 * GIB}", f"other,4002,ended,{8 * GIB}"]
