"""An RPATH to the driver's directory comes before the slice's own."""

import pytest
from harness import python

pytestmark = [pytest.mark.test_driver_only, pytest.mark.plain_build_only]

#: Prints what cuInit returns, and how many GiB of managed memory it gets.
SOURCE = """
    #include <stdio.h>
    int main() {
        void *context, *block;
        int started = cuInit(0), count = 0;
        if (started == 0) cuDevicePrimaryCtxRetain(&context, 0), cuCtxSetCurrent(context);
        while (started == 0 && count < 8 && cuMemAllocManaged(&block, 1L << 30, 1) == 0) ++count;
        return printf("%d %d\\n", started, count) < 0;
    }
"""


def linked(machine, name, *flags):
    driver = machine.build / "tests/driver"
    return machine.compile(name, SOURCE, *flags, driver / "libcuda.so.1", f"-Wl,--disable-new-dtags,-rpath,{driver}")


def calling(library):
    return python("import ctypes, sys; ctypes.CDLL(sys.argv[1]).main()", library)


def test_a_program_and_a_plug_in_keep_their_limits(cuda):
    for command in ([linked(cuda, "program")], calling(linked(cuda, "plug-in.so", "-shared", "-fPIC"))):
        assert cuda.run("--memory 3G --compute 50%", command) == "0 2\n"


def test_a_program_that_preloads_the_driver_keeps_its_limits(cuda):
    driver = cuda.build / "tests/driver/libcuda.so.1"
    assert cuda.run("--memory 3G", ["env", f"LD_PRELOAD={driver}", cuda.compile("plain", SOURCE, driver)]) == "0 2\n"


def test_a_plug_ins_dependency_is_refused_with_a_way_out(cuda):
    inner = linked(cuda, "inner.so", "-shared", "-fPIC")
    outer = cuda.compile("outer.so", "", "-shared", "-Wl,--no-as-needed", inner)
    process = cuda.start("--memory 3G", calling(outer))
    assert process.finish() == "100 0\n"
    way_out = process.errors_text.split("with ")[-1].strip()
    assert cuda.run("--memory 3G", ["env", way_out, *calling(outer)]) == "0 2\n"
