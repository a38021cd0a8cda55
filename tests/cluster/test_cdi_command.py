"""containerd applies the spec of `gpuslice cdi`. Its own client cannot name a CDI device, so a plugin does."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from harness import eventually


def field(number, value):
    return bytes([number << 3 | 2, len(value)]) + value


def offer(plugins, cdi_device, ended):
    def watch(*_):
        yield field(1, field(1, b"one") + field(2, b"Healthy"))
        ended.wait()

    answer = field(1, field(5, field(1, cdi_device.encode())))
    calls = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(lambda *_: answer),
    }
    server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", calls)])
    server.add_insecure_port(f"unix:{plugins}/test.sock")
    server.start()
    with grpc.insecure_channel(f"unix:{plugins}/kubelet.sock") as channel:
        request = field(1, b"v1beta1") + field(2, b"test.sock") + field(3, b"example.com/cdi")
        channel.unary_unary("/v1beta1.Registration/Register")(request)
    return server


def test_a_container_gets_the_slice(cluster, tmp_path):
    variables = [f"GPUSLICE_STATE_DIR={cluster.state}", f"LD_LIBRARY_PATH={cluster.build}/tests/no_gpu"]
    cdi = ["exec", "env", *variables, "OCL_ICD_VENDORS=pocl.icd", cluster.build / "bin/gpuslice", "cdi"]
    cluster.script("exec", "helm", "uninstall", "--namespace=kube-system", "--ignore-not-found", "--wait", "gpuslice")
    cluster.setup = None
    device = cluster.script(*cdi, "--name=web", "--memory=256M", "--data-dir", tmp_path).strip()
    ended = threading.Event()
    server = offer(
        Path(cluster.script("exec", "printenv", "HOME").strip(), "var-lib/kubelet/device-plugins"), device, ended
    )
    try:
        cluster.create(
            cluster.pod("pod", "python3 /clients/fill.py opencl", resources={"limits": {"example.com/cdi": 1}})
        )
        assert cluster.output("pod") == ["256", "256"]
        assert cluster.slices()["web"]["processes"]
    finally:
        ended.set()
        server.stop(0)
        cluster.kubectl("delete", "pods", "--all")
        eventually(lambda: not cluster.slices()["web"]["processes"])
        cluster.script(*cdi, "--remove=web")
