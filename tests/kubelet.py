"""A stand-in for the kubelet, for what the real one in tests/cluster cannot be made to ask."""

import importlib
import os
import queue
import socket
import sys
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from harness import Metrics


def container_command(allocation, command, image=(), uid=None):
    """Runs `command` as a runtime would: with this machine's files as its image, and what Allocate returned.

    `image` has more of bwrap's words, which change those files.
    """
    words = ["bwrap", "--unshare-pid", "--die-with-parent"]
    for directory in ("/etc", "/.gpuslice"):
        words += ["--perms", "0755", "--dir", directory]
    for path in [*Path("/").iterdir(), *Path("/etc").iterdir()]:
        if path.is_symlink():
            words += ["--symlink", os.readlink(path), path]
        elif path.name not in ("etc", "proc", "ld.so.preload"):
            words += ["--dev-bind", path, path]
    words += image
    for mount in allocation.mounts:
        words += ["--ro-bind" if mount.read_only else "--bind", mount.host_path, mount.container_path]
    for name, value in allocation.variables.items():
        words += ["--setenv", name, value]
    if uid is not None:
        command = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups", *command]
    return [*words, "--proc", "/proc", *command]


class Kubelet:
    """It also starts the plugin, as the real one does."""

    def __init__(self, machine, data):
        sys.path.append(str(machine.build / "generated"))
        self.api, self.pod_api = map(importlib.import_module, ("device_plugin_pb2", "pod_resources_pb2"))
        self.machine, self.data, self.directory = machine, data, machine.home / "kubelet"
        self.announcements, self.pods = queue.Queue(), self.pod_api.Pods()
        for name in ("device-plugins", "pod-resources"):
            (self.directory / name).mkdir(parents=True)
        with socket.create_server(("127.0.0.1", 0)) as unused:
            self.port = unused.getsockname()[1]
        self.channel = None
        self.start()

    def start(self):
        for path in (self.directory / "device-plugins").iterdir():
            path.unlink()
        self.server = grpc.server(ThreadPoolExecutor(2))
        register = grpc.unary_unary_rpc_method_handler(
            lambda request, _: self.announcements.put(request) or b"", self.api.Announcement.FromString
        )
        listing = grpc.unary_unary_rpc_method_handler(lambda *_: self.pods.SerializeToString())
        self.server.add_generic_rpc_handlers(
            [
                grpc.method_handlers_generic_handler("v1beta1.Registration", {"Register": register}),
                grpc.method_handlers_generic_handler("v1.PodResourcesLister", {"List": listing}),
            ]
        )
        for name in ("device-plugins", "pod-resources"):
            self.server.add_insecure_port(f"unix:{self.directory}/{name}/kubelet.sock")
        self.server.start()

    def stop(self):
        if self.channel:
            self.channel.close()
        self.server.stop(0).wait()

    def spawn(self, *flags, variables=None):
        places = {
            "KUBELET_DIR": self.directory,
            "GPUSLICE_DATA_DIR": self.data,
            "CDI_DIR": self.machine.home / "cdi",
            "LISTEN_ADDRESS": f"127.0.0.1:{self.port}",
        }
        variables = {name: str(value) for name, value in (places | (variables or {})).items()}
        return self.machine.spawn([self.machine.build / "bin/gpuslice-node", *flags], variables)

    def plugin(self, flags="", variables=None):
        process = self.spawn("device-plugin", *flags.split(), variables=variables)
        self.accept()
        return process

    def refused(self, *flags, variables=None):
        process = self.spawn(*flags, variables=variables)
        assert process.finish(125) == ""
        return process.errors_text

    def accept(self, seconds=20):
        """Waits for a plugin to register, and watches its devices."""
        self.announcement = self.announcements.get(timeout=seconds)
        address = f"unix:{self.directory}/device-plugins/{self.announcement.endpoint}"
        self.channel = grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)])
        stream = self.channel.unary_stream("/v1beta1.DevicePlugin/ListAndWatch", None, self.api.Listing.FromString)(b"")
        self.listing = next(stream)
        threading.Thread(target=self._watch, args=(stream,), daemon=True).start()

    def _watch(self, stream):
        try:
            for listing in stream:
                self.listing = listing
        except grpc.RpcError:
            return

    def health(self):
        return {device.id: device.health for device in self.listing.devices}

    def call(self, method, request, reply):
        stub = self.channel.unary_unary(f"/v1beta1.DevicePlugin/{method}", None, reply.FromString)
        return stub(request.SerializeToString(), timeout=20)

    def allocate(self, *ids):
        return self.call("Allocate", self.api.Containers(containers=[{"ids": ids}]), self.api.Allocations).containers[0]

    def pre_start(self, *ids):
        self.call("PreStartContainer", self.api.Ids(ids=ids), self.api.Empty)

    def prefer(self, available, count, required=()):
        choices = self.api.Choices(containers=[{"available": available, "required": required, "count": count}])
        return list(self.call("GetPreferredAllocation", choices, self.api.Containers).containers[0].ids)

    def list_pod(self, name, *ids):
        devices = [{"resource": self.announcement.resource, "ids": [each]} for each in ids]
        self.pods.pods.add(name=name, name_space="team", containers=[{"name": "main", "devices": devices}])

    def container(self, allocation, command, **options):
        return self.machine.spawn(container_command(allocation, command, **options))

    def get(self, path, host="127.0.0.1"):
        """The status and the text."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://{host}:{self.port}{path}", timeout=20) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, ""

    def metrics(self):
        return Metrics(self.get("/metrics")[1])
