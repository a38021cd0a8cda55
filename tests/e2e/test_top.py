"""`gpuslice top`, in tmux."""

import re
import shlex
import subprocess

import pytest
from harness import GIB, eventually, python

pytestmark = pytest.mark.test_driver_only

HOLDER = "from gpu import *; import sys; use(); allocate(int(sys.argv[1]) * MIB); print(); input()"


class Screen:
    def __init__(self, machine):
        self.machine = machine

    def tmux(self, *words):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", self.machine.home / "tmux", *map(str, words)]
        environment = {
            name: value for name, value in self.machine.environment.items() if name not in ("LD_PRELOAD", "NO_COLOR")
        }
        return subprocess.check_output(command, env=environment | {"LC_ALL": "C.UTF-8"}, text=True)

    def start(self, before="", rows=24):
        top = f"{before} {shlex.quote(str(self.machine.binary))} top; echo ended with $?; stty -a; cat"
        self.tmux("new-session", "-d", "-x", 80, "-y", rows, "sh", "-c", f"trap : INT; {top}")
        self.shows("q quit")

    def text(self, *flags):
        return self.tmux("capture-pane", "-p", *flags)

    def shows(self, pattern):
        return eventually(lambda: re.search(pattern, self.text(), re.MULTILINE))

    def keys(self, *keys):
        self.tmux("send-keys", *keys)


@pytest.fixture
def screen(cuda):
    cuda.start("--name zebra --device 0 --memory 2G --compute 25% --weight 300", python(HOLDER, 1024)).line()
    cuda.start("--name api --device 0 --memory 4G --priority high --swap", python(HOLDER, 16)).line()
    result = Screen(cuda)
    result.tmux("start-server", ";", "set", "-s", "exit-empty", "off")
    yield result
    result.tmux("kill-server")


def test_it_shows_slices_and_other_processes_in_80_columns(cuda, screen):
    outsider = cuda.spawn(python(HOLDER, 512))
    outsider.line()
    screen.start()
    screen.shows(r"^0 Test GPU A .* 1\.\dG/16\.0G .* 6\.0G reserved")
    screen.shows(r"^>zebra .* ■■■·· +1\.0G/2\.0G +0% +25% +300 +- +0\.0s +- +▁+$")
    screen.shows(r"^ api .*M/4\.0G +0% +- +100 high +0\.0s +0M")
    screen.shows(rf"^ {outsider.pid} py.* 528M/- +in no slice")
    assert screen.text().count("in no slice") == 1
    assert "\x1b[32m" in screen.text("-e")


def test_keys_sort_filter_and_change_the_selected_slice(cuda, screen):
    screen.start()
    screen.keys("s")
    screen.shows(r"^ api.*\n>zebra(.*\n)*.*sort:name")
    screen.keys("Up", "m", "3G", "Enter", "w", "7x", "BSpace", "Enter", "c", "10%", "Escape")
    eventually(lambda: cuda.slices()["api"]["weight"] == 7)
    assert (cuda.use("api")["memory_limit_bytes"], cuda.use("api")["compute_cap_percent"]) == (3 * GIB, None)
    screen.keys("m", "99G", "Enter")
    screen.shows("--memory 99G: device 0")
    screen.keys("/", "ZEB", "Enter", "p", "low", "Enter")
    screen.shows(r"^>zebra.* low .*\n1 Test GPU B")
    assert "api" not in screen.text()


@pytest.mark.parametrize("key", ["q", "C-c"])
def test_it_gives_the_terminal_back(screen, key):
    screen.start()
    screen.keys(key)
    screen.shows(r"ended with 0(.*\n)*.* icanon .* echo ")
    assert "zebra" not in screen.text()


def test_it_follows_resizes_scrolls_and_honours_no_color(screen):
    screen.start("NO_COLOR=1 LC_ALL=C", rows=4)
    assert not re.search(r"\x1b\[3[1-7]m|[^\0-\x7f]", screen.text("-e"))
    screen.keys("Down")
    screen.shows(r"\ASLICE.*\n zebra.*\n>api.*\nq quit")
    screen.tmux("resize-window", "-x", 140, "-y", 10)
    screen.shows(r"^>api {30,}\S.*_$(.*\n){6}q quit")
    screen.tmux("resize-window", "-x", 20, "-y", 2)
    screen.tmux("resize-window", "-x", 80, "-y", 24)
    screen.shows(r"^1 Test GPU B")


def test_piped_it_prints_once(cuda, screen):
    text = cuda.gpuslice("top")
    assert [line.split()[0] for line in text.splitlines()] == ["SLICE", "0", "zebra", "api", "1"]
    assert "\x1b" not in text
