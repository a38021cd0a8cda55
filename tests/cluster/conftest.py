import shutil
import tempfile
from pathlib import Path

import pytest
from cluster import Cluster


@pytest.fixture(scope="session")
def running_cluster(build, tmp_path_factory):
    result = Cluster(build, Path(tempfile.mkdtemp(prefix="gpuslice-test-", dir="/dev/shm")))
    try:
        result.script("up")
        root = tmp_path_factory.mktemp("image")
        root.chmod(0o755)
        result.import_own_image(root)
        yield result
    finally:
        result.script("down")
        shutil.rmtree(result.state)


@pytest.fixture
def cluster(running_cluster):
    yield running_cluster
    running_cluster.clear()
