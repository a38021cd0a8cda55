"""OpenSSH's server on loopback, with the settings that the package ships."""

import os
import shutil
import socket
import subprocess

import pytest
from harness import FILL, GIB, eventually, free_port, needs_root

pytestmark = [pytest.mark.test_driver_only, pytest.mark.plain_build_only, needs_root]


@pytest.fixture
def lab(people):
    home, port = people.cache, free_port()
    for key in ("host", "key", "restricted"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / key], check=True)
    keys = (home / "key.pub").read_text() + 'command="echo only this" ' + (home / "restricted.pub").read_text()
    (home / "keys").write_text(keys)
    (home / "policy").write_text("everyone: {default-memory: 3G, max-memory: 10G}")
    people.environment["GPUSLICE_POLICY"] = str(home / "policy")
    (home / "etc/sudoers").write_text("ann ALL=NOPASSWD: /usr/bin/id\n")
    (home / "etc/sudoers").chmod(0o440)
    # A server has one SetEnv, and this machine's drivers and state are not in their usual places.
    variables = " ".join(f"{name}={value}" for name, value in people.own_variables().items())
    (home / "gpuslice.conf").write_text(people.example("sshd.conf").replace("SetEnv", f"SetEnv {variables}"))
    (home / "sshd.conf").write_text(f"""
        Include {home}/gpuslice.conf
        ListenAddress 127.0.0.1:{port}
        HostKey {home}/host
        AuthorizedKeysFile {home}/keys
        PasswordAuthentication no
        StrictModes no
        PidFile none
        Subsystem sftp /usr/lib/openssh/sftp-server
    """)
    (home / "ssh.conf").write_text(f"""
        HostName 127.0.0.1
        Port {port}
        UserKnownHostsFile {home}/known
        StrictHostKeyChecking no
        KexAlgorithms curve25519-sha256
        LogLevel ERROR
    """)
    os.makedirs("/run/sshd", exist_ok=True)
    people.spawn([*people.namespace, "/usr/sbin/sshd", "-D", "-f", home / "sshd.conf"])
    eventually(lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0)
    people.options = ["-F", str(home / "ssh.conf"), "-i", str(home / "key")]
    people.ssh = lambda who, *words, flags=(): people.spawn(["ssh", *people.options, *flags, f"{who}@lab", *words])
    return people


def test_shells_remote_commands_and_tmux_share_their_users_slice(lab):
    shell = lab.ssh("ann", flags=["-tt"])
    shell.tell("""echo "$0 $GPUSLICE_NAME" | tr a-z A-Z""")
    eventually(lambda: shell.line().endswith("-BASH LOGIN-ANN"))
    tmux = f"tmux -S {lab.cache}/ann/tmux"
    hold = "/usr/bin/python3 -c 'from gpu import *; use(); allocate(2**30); input()'"
    lab.ssh("ann", f'{tmux} new-session -d "{hold}"').finish()
    try:
        eventually(lambda: lab.use("login-ann")["memory_used_bytes"] > GIB)
        assert [lab.ssh(who, FILL).finish() for who in ("ann", "bob")] == ["3.0 1\n", "3.0 2\n"]
        assert lab.ssh("root", "echo ${LD_PRELOAD:-none}").finish() == "none\n"
    finally:
        lab.ssh("ann", f"{tmux} kill-server").finish()
    shell.tell("exit 7")
    shell.finish(7)
    eventually(lambda: not lab.slices())


def test_copying_sudo_and_forced_commands_work_as_before(lab):
    (lab.home / "data").write_bytes(data := bytes(range(256)) * 4000)
    lab.spawn(["scp", *lab.options, lab.home / "data", "ann@lab:by-sftp"]).finish()
    lab.spawn(["scp", "-O", *lab.options, lab.home / "data", "ann@lab:by-scp"]).finish()
    lab.spawn(["rsync", "-e", " ".join(["ssh", *lab.options]), lab.home / "data", "ann@lab:by-rsync"]).finish()
    assert [path.read_bytes() == data for path in (lab.cache / "ann").glob("by-*")] == [True] * 3
    sudo = lab.ssh("ann", "sudo -n id -u")
    assert (sudo.finish(), "preload" in sudo.errors_text) == ("0\n", False)
    lab.options[-1] = str(lab.cache / "restricted")
    assert lab.ssh("ann", "id").finish() == "only this\n"


def test_run_in_a_login_starts_a_slice_of_its_own(lab):
    flags = "--name job --memory 6G --wait --swap --weight 300 --priority low"
    assert lab.ssh("ann", f"{lab.binary} run {flags} -- {FILL}; {FILL}").finish() == "6.0 5\n3.0 2\n"
    job = lab.ssh("ann", f"{lab.binary} run {flags} -- sh -c 'echo $GPUSLICE_NAME; cat'")
    assert (job.line(), lab.slices()["job"]["parent"]) == ("job", None)
    assert lab.ssh("ann", f"{lab.binary} exec job -- {FILL}").finish() == "6.0 5\n"
    refused = lab.ssh("ann", f"{lab.binary} run --memory 5G -- true")
    refused.finish(125)
    assert "max-memory 10G" in refused.errors_text


def test_an_idle_program_is_ended_and_its_shell_is_not(lab):
    (lab.cache / "policy").write_text("everyone: {idle-timeout: 1s}")
    shell = lab.ssh("ann", "/usr/bin/python3 -c 'from gpu import *; use(); input()'; echo $?")
    assert shell.line() == "143"
    shell.finish()
    assert "idle timeout of 1s" in shell.errors_text


@pytest.mark.parametrize("trouble", ["policy", "gpu", "state", "command"])
def test_nothing_locks_anyone_out_or_lifts_the_limit(lab, trouble):
    if trouble == "policy":
        (lab.cache / "policy").write_text("everyone: {max-memroy: 1G}")
    elif trouble == "gpu":
        lab.hold("--device 0,1 --memory 100%")
    elif trouble == "state":
        lab.state.mkdir(0o755)
    else:
        lab.binary.unlink()
    shell = lab.ssh("ann", f"echo in; {FILL} || echo refused")
    assert shell.finish() == "in\nrefused\n"
    assert ("reservations leave 0" if trouble == "gpu" else "this login has no GPU") in shell.errors_text


def test_with_gpuslice_removed_people_log_in_as_before(lab):
    shutil.rmtree(lab.home / "lib"), lab.binary.unlink()
    assert lab.ssh("ann", FILL).finish().startswith("16.0 ")
