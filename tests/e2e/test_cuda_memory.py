"""Memory limits on CUDA. Most of these run on the real GPU too."""

import random
import signal
import time

import pytest
from harness import GIB, MIB, eventually, python


def test_sees_its_size_is_refused_past_it_and_goes_on(cuda):
    program = """
        from gpu import *
        use()
        assert free_and_total()[1] == out(c_size_t, cuda.cuDeviceTotalMem_v2, 0).value == 2048 * MIB
        blocks = list(iter(lambda: allocate(64 * MIB), None))
        assert 2048 * MIB - 64 * MIB < used() <= 2048 * MIB
        must(cuda.cuMemFree_v2(blocks.pop()))
        assert allocate(64 * MIB) and not allocate(2**50)
        print(used())
        input()
    """
    process = cuda.start("--name a --memory 2G", python(program))
    assert int(process.line()) == cuda.use("a")["memory_used_bytes"]
    assert cuda.use("a")["memory_limit_bytes"] == 2 * GIB


def test_without_a_limit_it_sees_the_whole_device_and_is_still_counted(cuda):
    process = cuda.start(
        "--name a", python("from gpu import *; use(); allocate(2**30); print(free_and_total()[1]); input()")
    )
    assert int(process.line()) == cuda.devices()[0]["memory_total_bytes"]
    assert cuda.use("a")["memory_limit_bytes"] is None
    assert cuda.devices()[0]["memory_used_bytes"] >= cuda.use("a")["memory_used_bytes"] > GIB
    assert cuda.devices()[0]["memory_reserved_bytes"] == 0


def test_stream_ordered_memory_comes_back(cuda):
    program = """
        from gpu import *
        use()
        on = stream()
        def rounds(count):
            for _ in range(count):
                must(cuda.cuMemFreeAsync(attempt(cuda.cuMemAllocAsync, 64 * MIB, on), on))
            trim()
            return used()
        print(rounds(1), rounds(10000))
    """
    before, after = cuda.run("--memory 1G", python(program)).split()
    assert before == after


def test_a_random_mix_of_allocators_stays_within_the_limit(cuda):
    program = """
        import random
        from gpu import *
        use()
        random.seed(5)
        on = stream()
        kinds = [
            (allocate, cuda.cuMemFree_v2),
            (create, cuda.cuMemRelease),
            (lambda size: attempt(cuda.cuMemAllocManaged, size, 1), cuda.cuMemFree_v2),
            (lambda size: attempt(cuda.cuMemAllocAsync, size, on), lambda block: cuda.cuMemFreeAsync(block, on)),
        ]
        for take, give in kinds:
            must(give(take(2 * MIB)))
        trim()
        held, refusals, base = [], 0, used()
        for _ in range(600):
            if held and random.random() < 0.4:
                give, block, _ = held.pop(random.randrange(len(held)))
                must(give(block))
            else:
                (take, give), size = random.choice(kinds), random.randint(1, 100) * 2 * MIB
                block = take(size)
                refusals += block is None
                held += [(give, block, size)] if block else []
            free, total = free_and_total()
            assert total == 2048 * MIB and base + sum(size for *_, size in held) <= total - free <= total
        for give, block, _ in held:
            must(give(block))
        trim()
        print(refusals, used() - base)
    """
    refusals, leaked = map(int, cuda.run("--memory 2G", python(program)).split())
    assert refusals > 10
    assert leaked == 0


def test_managed_memory_counts_until_it_is_freed_or_its_context_goes(cuda):
    program = """
        from gpu import *
        use()
        base = used()
        context = out(c_void_p, cuda.cuCtxCreate_v2, 0, 0)
        assert attempt(cuda.cuMemAllocManaged, 2048 * MIB, 1)
        assert not attempt(cuda.cuMemAllocManaged, 2048 * MIB, 1) and not allocate(2048 * MIB)
        must(cuda.cuCtxDestroy_v2(context))
        print(used() - base)

        pool, on = out(c_void_p, cuda.cuMemPoolCreate, (c_int * 22)(2, 0, 1, 0)), stream()
        block = attempt(cuda.cuMemAllocFromPoolAsync, 2048 * MIB, pool, on)
        assert block and not attempt(cuda.cuMemAllocFromPoolAsync, 2048 * MIB, pool, on)
        must(cuda.cuMemFreeAsync(block, on))
        must(cuda.cuCtxSynchronize())
        assert allocate(2048 * MIB)
    """
    assert int(cuda.run("--memory 4G", python(program))) < 16 * MIB


def test_of_two_who_ask_at_once_exactly_one_wins(cuda):
    program = """
        import sys, time
        from gpu import *
        use()
        print(used())
        for line in sys.stdin:
            while time.monotonic() < float(line):
                pass
            block = allocate(600 * MIB)
            print(int(bool(block)))
            input()
            print(cuda.cuMemFree_v2(block) if block else 0)
    """
    coordinator = """
        import subprocess, sys, time
        from subprocess import PIPE
        command = [sys.executable, "-uc", sys.argv[1]]
        rivals = [subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True, bufsize=1) for _ in "ab"]
        def everyone(line):
            for rival in rivals:
                print(line, file=rival.stdin)
            return [int(rival.stdout.readline()) for rival in rivals]
        [rival.stdout.readline() for rival in rivals]
        print("ready")
        input()
        for _ in range(200):
            print(sum(everyone(time.monotonic() + 0.002)))
            everyone("")
    """
    process = cuda.start("--name a --memory 4G", python(coordinator, python(program)[2]))
    process.line()
    cuda.gpuslice("set", "a", "--memory", f"{cuda.use('a')['memory_used_bytes'] + GIB}B")
    process.tell()
    assert process.finish().split() == ["1"] * 200


def test_host_memory_costs_nothing(cuda):
    program = "from gpu import *; use(); base = used(); assert create(2048 * MIB, on_host=True); print(used() - base)"
    assert cuda.run("--memory 1G", python(program)) == "0\n"


def test_a_thread_without_a_context_is_charged_for_the_device_that_it_names(cuda):
    last = len(cuda.devices()) - 1
    flags = "--name a --memory 1G " + " ".join(f"--device {index}" for index in range(last + 1))
    program = (
        f"from gpu import *; uuids(); print(bool(create(600 * MIB, {last})), bool(create(600 * MIB, {last}))); input()"
    )
    process = cuda.start(flags, python(program))
    assert process.line() == "True False"
    assert [device["memory_used_bytes"] // MIB for device in cuda.slices()["a"]["devices"]] == [0] * last + [600]


def test_a_killed_workers_memory_returns(cuda):
    program = """
        import os, sys
        if worker := os.fork():
            input()
            from gpu import *
            use()
            print(worker, bool(allocate(2048 * MIB)))
            input()
            while not allocate(2048 * MIB):
                pass
            print("got it")
        else:
            from gpu import *
            use()
            print(bool(allocate(2048 * MIB)))
            while True:
                cuda.cuMemFree_v2(allocate(2 * MIB))
    """
    process = cuda.start("--name a --memory 4G", python(program))
    assert process.line() == "True"
    worker, fits = process.ask().split()
    assert fits == "False"
    time.sleep(random.Random(3).random() / 10)
    cuda.spawn(["sh", "-c", f"kill -{signal.SIGKILL.value} {worker}"]).finish()
    killed = time.monotonic()
    assert process.ask() == "got it"
    assert time.monotonic() - killed < 1


@pytest.mark.plain_build_only
def test_random_kills_lose_no_byte(cuda, pytestconfig):
    count = 6 if pytestconfig.getoption("--real-gpu") else 10_000
    limit = "4G" if pytestconfig.getoption("--real-gpu") else "1G"
    process = cuda.start(f"--memory {limit} --compute 80%", cuda.client("kills", count))
    before, after = process.line(), process.line()
    assert before == after


@pytest.mark.test_driver_only
@pytest.mark.plain_build_only
def test_256_processes_start_at_once(cuda):
    assert cuda.run("--memory 8G", cuda.client("crowd", 256)) == "256\n"


@pytest.mark.test_driver_only  # with the real driver, the child's descriptors do keep the memory, and it stays counted
def test_a_forked_child_neither_keeps_nor_frees_its_parents_memory(cuda):
    program = """
        import os, sys
        from gpu import *
        use()
        allocate(1024 * MIB)
        if not os.fork():
            sys.exit()
        os.wait()
        if not os.fork():
            input()
            os._exit(0)
        print("forked")
        import signal
        signal.pause()
    """
    process = cuda.start("--name a --memory 2G", python(program))
    process.line()
    assert cuda.use("a")["memory_used_bytes"] > GIB
    process.kill()
    eventually(lambda: cuda.use("a")["memory_used_bytes"] == 0)


def test_set_lowers_a_limit_without_taking_anything_and_raises_it_again(cuda):
    program = """
        import sys
        from gpu import *
        use()
        allocate(1024 * MIB)
        print()
        for _ in sys.stdin:
            print(bool(allocate(1024 * MIB)), free_and_total()[1] // MIB)
    """
    process = cuda.start("--name a --memory 3G", python(program))
    process.line()
    before = cuda.use("a")["memory_used_bytes"]
    cuda.gpuslice("set", "a", "--memory", "1G")
    assert process.ask() == "False 1024"
    assert cuda.use("a")["memory_used_bytes"] == before
    cuda.gpuslice("set", "a", "--memory", "4G")
    assert process.ask() == "True 4096"


def test_slices_inside_a_slice_share_its_budget(cuda):
    inner = python("from gpu import *; use(); print(free_and_total()[1] // MIB, bool(allocate(2048 * MIB))); input()")
    twice = """
        import subprocess, sys
        first = subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        print(first.stdout.readline().decode(), end="")
        subprocess.run(sys.argv[1:], input=b"\\n", check=True)
        first.communicate(b"\\n")
    """
    output = cuda.run("--memory 4G", python(twice, cuda.binary, "run", "--memory", "75%", "--", *inner))
    assert output.splitlines() == ["3072 True", "3072 False"]


@pytest.mark.test_driver_only
def test_a_driver_that_is_not_understood_is_refused(cuda):
    process = cuda.start("--memory 1G", python("from gpu import *; use()"), variables={"TEST_DRIVER_UNKNOWN": "1"})
    process.finish(1)
    assert "the memory limit cannot be enforced" in process.errors_text
