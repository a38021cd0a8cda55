"""The man page and the completions keep up with the command."""

import re
import subprocess

import pytest
from harness import ROOT, eventually

pytestmark = [pytest.mark.test_driver_only, pytest.mark.plain_build_only]


def test_the_man_page_has_every_command_and_long_flag(machine):
    rendered = subprocess.run(
        ["man", "--warnings", "--no-hyphenation", "-l", ROOT / "packaging/gpuslice.1"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert rendered.stderr == ""
    commands = re.findall(r"^  ([a-z]+) ", machine.gpuslice("--help"), re.MULTILINE)
    flags = {flag for command in commands for flag in re.findall(r"--[a-z-]+", machine.gpuslice(command, "--help"))}
    assert len(commands) > 10
    assert [word for word in [*commands, *flags] if word not in rendered.stdout] == []


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_completion(cuda, shell):
    cuda.hold("--name training")
    (cuda.home / "_gpuslice").symlink_to(ROOT / "packaging/gpuslice.zsh")
    start, load = {
        "bash": ("bash --norc", f". {ROOT}/packaging/gpuslice.bash"),
        "zsh": ("zsh -f", f"fpath+=({cuda.home}); autoload compinit; compinit -u -D"),
    }[shell]

    def tmux(*words):
        environment = cuda.environment | {"PATH": f"{cuda.binary.parent}:{cuda.environment['PATH']}", "HISTFILE": ""}
        return subprocess.check_output(["tmux", "-S", cuda.home / "tmux", *words], env=environment, text=True)

    tmux("-f", "/dev/null", "new-session", "-d", *start.split())
    try:
        tmux("send-keys", f"{load}; echo loaded $((1 + 1))", "Enter")
        eventually(lambda: "loaded 2" in tmux("capture-pane", "-p"))
        for typed, completed in {
            "gpuslice se\tt\t--pri\th\t": "gpuslice set training --priority high",
            "gpuslice --ver\t": "gpuslice --version",
            "gpuslice run --sw\t-- clpea\t": "gpuslice run --swap -- clpeak",
        }.items():
            tmux("send-keys", "C-u", typed)
            eventually(lambda completed=completed: completed in tmux("capture-pane", "-p"))
    finally:
        tmux("kill-server")
