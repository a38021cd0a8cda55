"""JAX takes three quarters of the GPU that it sees as it starts, which must leave a reservation whole."""

import pytest
from harness import GIB, eventually, python

pytestmark = pytest.mark.real_gpu_only

OWNER = """
    import sys
    from gpu import *
    input()
    use()
    print(bool(allocate(int(sys.argv[1]))))
"""
JAX = """
    import jax
    jax.numpy.ones(8).block_until_ready()
    print(jax.devices()[0].memory_stats()["bytes_limit"])
    input()
"""


def test_jax_with_no_limit_takes_only_what_is_unreserved(cuda):
    whole = cuda.devices()[0]["memory_total_bytes"]
    reserved = whole // GIB // 2 * GIB
    owner = cuda.start(f"--name owner --memory {reserved // GIB}G", python(OWNER, reserved - GIB))
    eventually(lambda: "owner" in cuda.slices())
    taken = int(cuda.start("--name jax", python(JAX)).line())
    assert taken == pytest.approx(0.75 * (whole - reserved), abs=GIB)
    assert cuda.use("jax")["memory_used_bytes"] > taken
    assert owner.ask() == "True"
