"""Drives the cluster of cluster.sh as its users would."""

import json
import os
import shutil
import subprocess
import textwrap
from pathlib import Path

from harness import ROOT, Metrics, eventually

IMAGE = "gpuslice:0.2.0"
PORT = 9410
# The image has no programs of its own. It borrows this machine's, which saves packing a gigabyte.
USR_VOLUME = {"name": "usr", "hostPath": {"path": "/usr"}}
USR_MOUNT = {"name": "usr", "mountPath": "/usr", "readOnly": True}


class Cluster:
    def __init__(self, build, state):
        self.build, self.state = build, state
        self.setup = None

    def script(self, *words, text=None, status=0):
        command = [Path(__file__).with_name("cluster.sh"), *map(str, words)]
        done = subprocess.run(command, input=text or "", capture_output=True, text=True, timeout=600, check=False)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout if status == 0 else done.stderr

    def kubectl(self, *words, **options):
        return self.script("exec", "kubectl", *words, **options)

    def get(self, *words):
        return json.loads(self.kubectl("get", "-o", "json", *words))

    def create(self, *objects):
        self.kubectl("create", "-f", "-", text=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))

    def import_own_image(self, root):
        subprocess.run(["cmake", "--install", self.build, "--prefix", root / "opt/gpuslice"], check=True)
        for name in ("bin", "lib", "lib64"):
            (root / name).symlink_to(f"usr/{name}")
        for name in ("usr", "tmp", "etc/OpenCL/vendors", "etc/gpuslice"):
            (root / name).mkdir(parents=True)
        (root / "tmp").chmod(0o1777)
        shutil.copy("/etc/OpenCL/vendors/pocl.icd", root / "etc/OpenCL/vendors")
        shutil.copytree("/etc/alternatives", root / "etc/alternatives", symlinks=True)
        shutil.copytree(ROOT / "tests/clients", root / "clients")
        shutil.copytree(self.build / "tests/driver", root / "driver")
        shutil.copytree(self.build / "tests/no_gpu", root / "no_gpu")
        shutil.copy(self.build / "tests/cuda_client", root / "clients")
        self.script("image", root, IMAGE)

    def install(self, mode, devices, webhook=False, **settings):
        """The chart, on "pocl" or on the test driver's "gpus"."""
        if self.setup == (mode, devices, webhook, settings):
            return
        host = "::1" if webhook else "127.0.0.1"  # so that both families are tested
        variables = {"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": "6443", "HOME": "/tmp"}
        variables["LD_LIBRARY_PATH"] = "/no_gpu" if devices == "pocl" else "/driver"
        values = {
            "mode": mode,
            "settings": settings | {"allow-cpu": devices == "pocl"},
            "webhook": {"enabled": webhook, "replicas": 1},
            "stateDir": str(self.state),
            "hostNetwork": True,  # there is no kube-proxy
            "extraEnv": [{"name": name, "value": value} for name, value in variables.items()],
            "extraVolumes": [USR_VOLUME],
            "extraVolumeMounts": [USR_MOUNT],
        }
        self.setup = None
        helm = ["helm", "upgrade", "--install", "--namespace=kube-system", "gpuslice", ROOT / "deploy/chart"]
        self.script("exec", *helm, "--values", "-", text=json.dumps(values))
        self.kubectl("rollout", "status", "--namespace=kube-system", "--timeout=90s", "daemonset/gpuslice")
        if webhook:
            own = ["--namespace=kube-system"]
            self.kubectl("rollout", "status", *own, "--timeout=90s", "deployment/gpuslice-webhook")
            address = self.get(*own, "service", "gpuslice-webhook")["spec"]["clusterIP"]
            self.script("exec", "ip", "address", "replace", f"{address}/32", "dev", "lo")
        for key in self.state.glob("slice.*/key-v1"):  # the last test's, which the device plugin had yet to reclaim
            shutil.rmtree(key.parent, ignore_errors=True)
        self.mode, self.setup = mode, (mode, devices, webhook, settings)
        if mode == "device-plugin":
            wanted = str(settings.get("device-split-count", 2) * (1 if devices == "pocl" else 2))
            eventually(lambda: self.get("nodes")["items"][0]["status"]["allocatable"].get("nvidia.com/gpu") == wanted)
        else:
            eventually(lambda: self.published() == (["cpu"] if devices == "pocl" else ["gpu", "gpu"]))

    def published(self):
        """The type of each device in the ResourceSlices."""
        slices = self.get("resourceslices")["items"]
        return [device["attributes"]["type"]["string"] for each in slices for device in each["spec"]["devices"]]

    def claim(self, name, requests=({},), parameters=None):
        exactly = [{"deviceClassName": "gpuslice", "capacity": {"requests": each}} for each in requests]
        devices = {"requests": [{"name": f"r{i}", "exactly": each} for i, each in enumerate(exactly)]}
        if parameters is not None:
            devices["config"] = [{"opaque": {"driver": "gpuslice", "parameters": parameters}}]
        head = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": {"name": name}}
        return head | {"spec": {"devices": devices}}

    def pod(self, name, script="", parts=0, claims=(), init=None, **fields):
        """It runs the script, says "done" and stays. `init` is an init container's script."""
        resources = {"limits": {"nvidia.com/gpu": parts}} if parts else {"claims": [{"name": each} for each in claims]}
        variables = [{"name": "PYTHONPATH", "value": "/clients"}, {"name": "HOME", "value": "/tmp"}]
        container = {"image": IMAGE, "resources": resources, "volumeMounts": [USR_MOUNT]} | fields
        container["env"] = variables + fields.get("env", [])
        script = f"{textwrap.dedent(script)}\necho done; exec sleep infinity"
        spec = {
            "containers": [{"name": "main", "command": ["sh", "-ec", script]} | container],
            "initContainers": [{"name": "first", "command": ["sh", "-ec", init]} | container] if init else [],
            "resourceClaims": [{"name": claim, "resourceClaimName": claim} for claim in claims],
            "volumes": [USR_VOLUME],
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": False,
        }
        return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}

    def phases(self):
        return {pod["metadata"]["name"]: pod["status"]["phase"] for pod in self.get("pods")["items"]}

    def output(self, name):
        """The words that a pod's script printed."""

        def finished():
            phase = self.phases()[name]
            text = "" if phase == "Pending" else self.kubectl("logs", name, "--container=main")
            assert phase != "Failed", text + self.describe(name)
            return text.endswith("done\n") and text

        return eventually(finished, 120).split()[:-1]

    def describe(self, name):
        return self.kubectl("describe", "pod", name)

    def execute(self, name, *command, **options):
        return self.kubectl("exec", name, "--container=main", "--", *command, **options)

    def rights(self, account):
        """Beyond those that every account has."""

        def listed(name):
            listing = self.kubectl("auth", "can-i", "--list", f"--as=system:serviceaccount:kube-system:{name}")
            return {" ".join(line.split()) for line in listing.splitlines()}

        return listed(account) - listed("nobody")

    def own_container(self):
        return self.get("pods", "--namespace=kube-system", "-l", "app.kubernetes.io/name=gpuslice")["items"][0][
            "status"
        ]["containerStatuses"][0]

    def kill_own_process(self):
        before = self.own_container()
        self.script("exec", "ctr", "task", "kill", "--signal=KILL", before["containerID"].split("//")[1])
        eventually(lambda: (now := self.own_container())["ready"] and now["restartCount"] > before["restartCount"], 90)

    def restart_kubelet(self):
        """Returns once it has admitted its pods again."""
        self.script("restart-kubelet")
        self.create(self.pod("witness"))
        self.output("witness")
        self.kubectl("delete", "pod", "witness")

    def metrics(self):
        fetch = f"import urllib.request as r; print(r.urlopen('http://127.0.0.1:{PORT}/metrics').read().decode())"
        return Metrics(self.script("exec", "python3", "-c", fetch))

    def slices(self):
        """As `gpuslice ps` on the host shows them."""
        environment = os.environ | {"GPUSLICE_STATE_DIR": str(self.state)}
        text = subprocess.check_output([self.build / "bin/gpuslice", "ps", "--json"], env=environment)
        return {entry["name"]: entry for entry in json.loads(text)["slices"]}

    def clear(self):
        self.kubectl(
            "delete", "deployments,jobs,pods,resourceclaims,resourceclaimtemplates", "--all", "--grace-period=1"
        )
        eventually(lambda: not self.slices(), 180)
        if self.setup and self.mode == "dra":
            eventually(lambda: not list(self.state.glob("slice.*/key-v1")), 60)
