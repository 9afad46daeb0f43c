import os
import shutil
import socket
import tarfile
import threading
from contextlib import ExitStack, contextmanager

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uvicorn
from fastapi.testclient import TestClient

from splusdist import open_run
from splusdist.cli.main import main
from splusdist.explore.app import create_app
from splusdist.simulation.fields import simulate_fields
from tests.clusters import start_loopback_cluster
from tests.compatibility.conftest import FIXTURE_DIRECTORY

SPECIAL_CHARACTER_IDS = [
    '<img src=x onerror="window.ran=1">',
    "'); DROP TABLE votes; --",
    "../../etc/passwd?a=1&b=%2F#c",
    "=1+1 Ñ 007",
]
CHROMIUM_ARGUMENTS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]


@pytest.fixture(autouse=True)
def user_data_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    return tmp_path / "data"


@pytest.fixture(scope="session")
def create_client():
    def create_client(output_url, votes_path=None):
        return TestClient(create_app(str(output_url), votes_path), "http://localhost")

    return create_client


@pytest.fixture(scope="module")
def client(create_client, finished_run, tmp_path_factory):
    with create_client(finished_run, tmp_path_factory.mktemp("votes") / "votes.sqlite") as client:
        yield client


@pytest.fixture(scope="session")
def small_field(tmp_path_factory):
    """Four galaxies in g, r and i."""
    directory = tmp_path_factory.mktemp("field")
    simulate_fields(
        directory, fields=1, size=400, galaxies=4, stars=2, seed=3, bands=["g", "r", "i"]
    )
    return directory


@pytest.fixture(scope="session")
def run_measurement():
    """Return a function that runs the pipeline without models, on in-process workers."""

    def run_measurement(*arguments):
        with start_loopback_cluster(1) as cluster:
            options = ["--until", "measure", "--scheduler", cluster.scheduler_address]
            assert main(["run", *map(str, arguments), *options]) == 0

    return run_measurement


@pytest.fixture(scope="session")
def sparse_run(small_field, run_measurement, tmp_path_factory):
    """A run with three bands, no model, special characters in its ids and an uncovered target."""
    directory = tmp_path_factory.mktemp("sparse")
    inputs = small_field, "--zero-points", small_field / "zero_points.csv"
    run_measurement(*inputs, "-o", directory / "detected")
    detections = open_run(directory / "detected").catalogue(["ra", "dec"]).to_pydict()
    targets = {
        "id": [*SPECIAL_CHARACTER_IDS, "uncovered"],
        "ra": [*detections["ra"], 10],
        "dec": [*detections["dec"], 10],
    }
    pq.write_table(pa.table(targets), directory / "targets.parquet")
    run_measurement(*inputs, "--targets", directory / "targets.parquet", "-o", directory / "out")
    return directory / "out"


@pytest.fixture(scope="module")
def serve_app():
    """Return a function that serves an ASGI application on loopback and returns its URL."""

    @contextmanager
    def run_server(app):
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none"))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
            finally:
                server.should_exit = True
                thread.join()

    with ExitStack() as stack:
        yield lambda app: stack.enter_context(run_server(app))


@pytest.fixture(scope="module")
def run(finished_run):
    return open_run(finished_run)


@pytest.fixture(scope="module")
def votes_path(tmp_path_factory):
    return tmp_path_factory.mktemp("votes") / "votes.sqlite"


@pytest.fixture(scope="module")
def base_url(serve_app, finished_run, votes_path):
    return serve_app(create_app(str(finished_run), votes_path))


@pytest.fixture
def released_run(tmp_path):
    """A run written by 0.1.0, with superseded ids and votes."""
    with tarfile.open(FIXTURE_DIRECTORY / "0.1.0/detection.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "detection/run"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    if not (path := shutil.which("chromium")):
        assert not os.environ.get("CI"), "CI must install chromium"
        pytest.skip("chromium is not on the PATH")
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=CHROMIUM_ARGUMENTS)


@pytest.fixture
def open_page(browser):
    """Return a function that opens a URL in a new page.

    A console error or a request to another host fails the test, unless the test removes it from
    `page.errors`.
    """
    pages = []

    def open_page(url, width=1440, height=900, **options):
        page = browser.new_page(viewport={"width": width, "height": height}, **options)
        page.set_default_timeout(120_000)
        pages.append(page)
        page.errors = errors = []
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on(
            "request", lambda request: "//127.0.0.1:" in request.url or errors.append(request.url)
        )
        page.goto(url)
        return page

    yield open_page
    errors = [error for page in pages for error in page.errors]
    for page in pages:
        page.close()
    assert errors == []
