import subprocess
from pathlib import Path

import pytest

from tests import clusters


@pytest.fixture(scope="session")
def deploy():
    return Path(__file__).parents[2] / "deploy"


@pytest.fixture(scope="session")
def until():
    return clusters.wait_until


@pytest.fixture
def new_key(deploy, tmp_path):
    def create_key(name="cluster.pem"):
        subprocess.run([deploy / "new-key.sh", tmp_path / name], check=True)
        return tmp_path / name

    return create_key


@pytest.fixture
def empty_cluster():
    """A scheduler without workers. It and any added workers run in this process."""
    with clusters.start_loopback_cluster(0) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def small_job(tmp_path_factory):
    """The arguments of `splusdist run`, except -o, that measure two small fields in g, r and i."""
    directory = clusters.simulate_small_fields(tmp_path_factory.mktemp("small"))
    images, table = directory / "*.fz", directory / "zero_points.csv"
    return [str(images), "--zero-points", str(table), "--until", "measure"]
