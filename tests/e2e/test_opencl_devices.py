"""Which OpenCL devices a slice shows."""

import json
import shutil

import pytest
from harness import GIB, python

pytestmark = pytest.mark.test_driver_only

NAMES = python("from cl import *; import json; print(json.dumps([name(device) for device in devices()]))")


def test_twins_without_uuids_get_distinct_stable_ids(opencl):
    first, second = opencl.devices(), opencl.devices()
    assert len({device["uuid"] for device in first}) == 3
    assert [device["uuid"] for device in first] == [device["uuid"] for device in second]
    assert {(device["type"], *device["apis"]) for device in first} == {("cpu", "opencl")}


def test_a_platform_that_is_installed_twice_is_listed_once(opencl):
    shutil.copy("/etc/OpenCL/vendors/pocl.icd", opencl.home / "vendors/again.icd")
    assert len(opencl.devices()) == 3


def test_with_no_gpu_it_uses_the_cpu_and_says_so_in_one_line(opencl):
    process = opencl.start("", ["true"])
    assert process.finish() == ""
    assert process.errors_text.count("\n") == 1
    assert "no GPU found; using the OpenCL CPU device" in process.errors_text


def test_a_slice_on_a_cpu_device_shows_only_that_one(opencl, rusticl):
    for device in opencl.devices()[1:]:
        assert json.loads(opencl.run(f"--device {device['uuid']}", NAMES)) == [device["name"]]


@pytest.mark.plain_build_only  # Clover throws as it loads, which ASan in Python cannot follow
def test_platforms_with_no_device_to_show_are_left_out(opencl, rusticl):
    shutil.copy("/etc/OpenCL/vendors/mesa.icd", opencl.home / "vendors")  # it has no device at all
    program = python(
        "from cl import *; print(len(platforms()), len(listed(cl.clGetDeviceIDs, platforms()[0], c_uint64(ALL))))"
    )
    assert opencl.spawn(program).finish().split()[0] == "3"
    assert opencl.run("--device 1", program) == "1 1\n"


def test_a_slice_on_a_gpu_keeps_the_cpus_and_hides_other_vendors_gpus(opencl, cuda, rusticl):
    listing = opencl.devices()
    assert [device["type"] for device in listing] == ["gpu"] * 3 + ["cpu"] * 3
    names = [device["name"] for device in listing]
    assert sorted(json.loads(opencl.run("--device 0", NAMES))) == sorted(names[3:])
    assert sorted(json.loads(opencl.run("--device 2", NAMES))) == sorted(names[2:])
    assert opencl.run("--device 2", python("from gpu import *; print(uuids())")) == "[]\n"


def test_a_program_with_drivers_of_its_own_is_told_why_it_has_no_device(opencl):
    process = opencl.start("--device 0", ["env", "OCL_ICD_VENDORS=rusticl.icd", "RUSTICL_ENABLE=llvmpipe", *NAMES])
    assert process.finish() == "[]\n"
    assert f"drivers lack the slice's device, {opencl.devices()[0]['name']}," in process.errors_text
    assert "OCL_ICD_VENDORS" in process.errors_text

    process = opencl.start("--device 0", NAMES)
    assert process.finish() != "[]\n"
    assert process.errors_text == ""


def test_a_device_that_claims_every_type_is_hidden_as_a_gpu(opencl):
    (opencl.home / "vendors/oclgrind.icd").write_text("/usr/lib/oclgrind/liboclgrind-rt-icd.so\n")
    listing = opencl.devices()
    assert "Oclgrind" in listing[0]["name"]
    assert json.loads(opencl.run("--device 1", NAMES)) == [listing[1]["name"]]


def test_device_lists(opencl):
    program = """
        from cl import *
        [platform], [ours] = platforms(), devices()
        assert [device.value for device in devices(DEFAULT) + devices(CPU)] == [ours.value] * 2

        handles, count = (c_void_p * 2)(7, 7), c_uint(7)
        ask = lambda kind, *rest: cl.clGetDeviceIDs(platform, c_uint64(kind), *rest)
        assert ask(ALL, 0, handles, byref(count)) == ask(ALL, 1, None, None) == INVALID_VALUE
        assert (*handles, count.value) == (7, 7, 7)
        assert ask(GPU, 2, handles, None) == NOT_FOUND and ask(0, 2, handles, None) != 0
        assert cl.clGetDeviceIDs(None, c_uint64(ALL), 2, handles, None) == 0 and list(handles) == [ours.value, 7]

        for properties in (None, (c_void_p * 3)(0x1084, platform, 0)):
            by_type = lambda kind: attempt(cl.clCreateContextFromType, properties, c_uint64(kind), None, None)
            assert by_type(GPU) == NOT_FOUND
            for context in map(by_type, (DEFAULT, CPU, ALL)):
                assert info(cl.clGetContextInfo, context, 0x1083, c_uint) == 1
                assert info(cl.clGetContextInfo, context, 0x1081) == ours.value
                assert info(cl.clGetContextInfo, context, 0x1080, c_uint) == 1

        small = c_uint(7)
        assert cl.clGetContextInfo(context, 0x1081, c_size_t(4), byref(small), None) == INVALID_VALUE
        assert cl.clGetDeviceInfo(ours, MEMORY_SIZE, c_size_t(4), byref(small), None) == INVALID_VALUE
        print(small.value, name(ours))
    """
    wanted = opencl.devices()[2]
    assert opencl.run("--device 2 --memory 1G", python(program)) == f"7 {wanted['name']}\n"


def test_fewer_entries_than_devices_gives_a_prefix(opencl):
    program = """
        from cl import *
        handles, count = (c_void_p * 2)(7, 7), c_uint()
        must(cl.clGetDeviceIDs(platforms()[0], c_uint64(ALL), 1, handles, byref(count)))
        print(count.value, list(handles) == [devices()[0].value, 7])
    """
    assert opencl.run("--device 1 --device 2", python(program)) == "2 True\n"


@pytest.mark.plain_build_only  # ASan finds an overflow in clinfo itself
def test_clinfo_differs_only_in_memory(opencl):
    opencl.environment["POCL_DEVICES"] = "pthread"
    outside = opencl.spawn(["clinfo", "--raw"]).finish().splitlines()
    inside = opencl.run("--memory 1G", ["clinfo", "--raw"]).splitlines()
    changed = [ours.split()[1:] for ours, theirs in zip(inside, outside, strict=True) if ours != theirs]
    assert sorted(changed) == [["CL_DEVICE_GLOBAL_MEM_SIZE", str(GIB)], ["CL_DEVICE_MAX_MEM_ALLOC_SIZE", str(GIB)]]


@pytest.mark.parametrize("change", ["del os.environ['OPENCL_LAYERS']", "os.environ['OPENCL_LAYERS'] = '/nowhere.so'"])
@pytest.mark.plain_build_only  # ASan hides who calls dlopen
def test_a_program_that_changes_the_layer_list_stays_in_its_slice(opencl, change):
    program = f"import os; {change}; from cl import *; print(info(cl.clGetDeviceInfo, devices()[0], MEMORY_SIZE))"
    assert opencl.run("--memory 1G", python(program)) == f"{GIB}\n"


@pytest.mark.plain_build_only  # the sanitizers' own dlopen hides the caller
def test_a_loader_that_ignores_layers_is_refused(opencl):
    command = python(
        "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).can_open(b'libm.so.6') & 1)",
        opencl.build / "tests/libOpenCL-old.so",
    )
    assert opencl.spawn(command).finish() == "1\n"
    process = opencl.start("--memory 1G", command)
    assert process.finish() == "0\n"
    assert "libOpenCL-old.so ignores OpenCL layers" in process.errors_text
