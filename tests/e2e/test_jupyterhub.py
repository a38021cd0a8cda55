"""A real JupyterHub on loopback, with the lines that the package ships."""

import json
import secrets
import sys
import urllib.request
from pathlib import Path

import pytest
from harness import GIB, ROOT, eventually, free_port, needs_root

PROXY = ROOT / "build/proxy/bin"
pytestmark = [
    pytest.mark.test_driver_only,
    pytest.mark.plain_build_only,
    needs_root,
    pytest.mark.skipif(not PROXY.exists(), reason="configurable-http-proxy needs micromamba"),
]


def test_a_kernel_sees_its_size_and_shows_why_it_is_refused(people):
    import websocket

    home, port, token = people.cache, free_port(), secrets.token_hex(16)
    (home / "policy").write_text("everyone: {default-memory: 3G}")
    people.environment["GPUSLICE_POLICY"] = str(home / "policy")
    # The checkout may be closed to other users.
    (home / "venv").mkdir()
    path = f"{home}/venv/bin:{PROXY}:/usr/bin"
    for script in ("jupyterhub", "jupyterhub-singleuser"):
        (home / script).write_text(f'#!/bin/sh\nexec {home}/venv/bin/python {home}/venv/bin/{script} "$@"\n')
        (home / script).chmod(0o755)
    (home / "config.py").write_text(
        people.example("jupyterhub_config.py")
        + f"""
c.JupyterHub.bind_url = "http://127.0.0.1:{port}"
c.JupyterHub.hub_bind_url = "http://127.0.0.1:{free_port()}"
c.ConfigurableHTTPProxy.api_url = "http://127.0.0.1:{free_port()}"
c.JupyterHub.authenticator_class = "null"
c.JupyterHub.services = [{{"name": "test", "api_token": "{token}"}}]
c.JupyterHub.load_roles = [
    {{"name": "test", "services": ["test"], "scopes": ["admin:users", "admin:servers", "access:servers"]}}
]
c.Spawner.environment = {people.own_variables() | {"PATH": f"{home}:{path}"}!r}
"""
    )
    start = f"mount --bind {Path(sys.executable).parents[1]} venv; exec ./jupyterhub -f config.py 2> hub.log"
    hub = people.spawn([*people.namespace, "sh", "-ec", start], {"PATH": path}, cwd=home)
    headers = {"Authorization": f"token {token}"}

    def ask(path, method="GET"):
        request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", None, headers, method=method)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
                return json.loads(answer.read() or "true")
        except OSError:
            return None

    try:
        eventually(lambda: ask("/hub/api/users/ann", "POST"), 90)
        ask("/hub/api/users/ann/server", "POST")
        eventually(lambda: ask("/hub/api/users/ann")["server"], 90)
        kernel = ask("/user/ann/api/kernels", "POST")["id"]
        url = f"ws://127.0.0.1:{port}/user/ann/api/kernels/{kernel}/channels"
        channel = websocket.create_connection(url, header=headers, http_no_proxy=["127.0.0.1"])
        header = {"msg_id": "1", "msg_type": "execute_request", "session": "1", "username": "", "version": "5.3"}
        cell = {"code": "from gpu import *; use(); print(free_and_total()[1], allocate(2**32))", "silent": False}
        channel.send(json.dumps({"header": header, "parent_header": {}, "metadata": {}, "content": cell}))
        shown = {}
        while len(shown) < 2:
            message = json.loads(channel.recv())
            if message["msg_type"] == "stream" and message["parent_header"]["msg_id"] == "1":
                shown[message["content"]["name"]] = message["content"]["text"]
        channel.close()
        assert shown["stdout"].startswith(str(3 * GIB))
        assert "slice login-ann is out of memory: 4 GiB more was refused" in shown["stderr"]
    finally:
        hub.terminate(), hub.wait()
        print((home / "hub.log").read_text())
    eventually(lambda: not people.slices())
