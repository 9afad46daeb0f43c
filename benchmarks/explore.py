"""The web page, timed through HTTP and Chromium; `benchmarks.interfaces.sizing` runs this.

The large run is synthetic, with an index of 128-d embeddings. Each of its fields has its own patch,
which refers to a cube of the demo, so each thumbnail opens a cube, as it would in a survey. The
server is a new process, and no timed request has been sent to it before.
"""

import itertools
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import httpx2 as httpx
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from playwright.sync_api import sync_playwright

from benchmarks.interfaces.timing import Cost, print_row, time_call
from benchmarks.query.synthetic import write_run
from splusdist import open_run
from splusdist.explore.votes import Vote, VoteLog
from splusdist.pipeline.publish.indexing import update_index
from splusdist.stores.catalogue import hats
from splusdist.stores.index.metadata import EmbeddingSource
from splusdist.stores.index.vectors import convert_to_list_array
from splusdist.stores.run.manifest import ModelRecord, commit_manifest

ROW_COUNT = 5_000_000
VOTE_COUNT = 10_000
DIMENSION = 128
LATENT_DIMENSION = 16
GIANT_RADIUS_ARCSEC = 85  # larger galaxies keep their radius, and get the maximum stamp size
CHROMIUM_ARGUMENTS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]
LOAD_THUMBNAILS_SCRIPT = """(url) => new Promise((resolve) => {
  const oldCard = document.querySelector(".card");
  new MutationObserver(() => {
    const loadedCount = !oldCard.isConnected && document.querySelectorAll(".card .loaded").length;
    if (loadedCount === 48) requestAnimationFrame(resolve);
  }).observe(document.body, { subtree: true, attributes: true });
  document.body.appendChild(Object.assign(document.createElement("a"), { href: url })).click();
})"""


def build_synthetic_run(directory, row_count):
    """Write the demo to `directory/demo`, and a run of `row_count` rows to `directory/run`."""
    if not (directory / "demo" / "manifest.json").exists():
        subprocess.run(
            [sys.executable, "-m", "splusdist", "demo", "-o", directory / "demo"], check=True
        )
    shutil.rmtree(directory / "run", ignore_errors=True)
    write_run(directory / "run", row_count)
    (directory / "run" / "patches").symlink_to("../demo/patches")
    run, demo = open_run(directory / "run"), open_run(directory / "demo")
    output_directory = run.published.output_directory
    demo_rows = demo.catalogue(["patch", "x", "y", "radius"])
    rng = np.random.default_rng(0)
    mixing = np.float32(
        rng.normal(size=(LATENT_DIMENSION, DIMENSION)) / np.arange(1, LATENT_DIMENSION + 1)[:, None]
    )
    patches, partitions, sources = {}, [], []
    for index, partition in enumerate(run.manifest.partitions):
        table = run.read_partition(index)
        templates = demo_rows.take(rng.integers(len(demo_rows), size=len(table)))
        names = pc.binary_join_element_wise(table["field"], templates["patch"], "/")
        for name in names.unique().to_pylist():
            field, patch = name.split("/")
            patches[name] = demo.manifest.patches[patch].model_copy(update={"field": field})
        columns = dict(zip(table.column_names, table.columns, strict=True))
        is_giant = pc.greater(table["radius"], GIANT_RADIUS_ARCSEC)
        for name, giant_value in (("x", 512), ("y", 512), ("radius", table["radius"])):
            columns[name] = pc.if_else(is_giant, giant_value, templates[name])
        columns["patch"] = names
        hats.write_rows(output_directory, partition.rows_path, pa.table(columns, table.schema))

        latent = rng.standard_normal((len(table), LATENT_DIMENSION), np.float32)
        latent[:, 0] += 3 * table["p_spiral"].to_numpy()
        vectors = np.maximum(latent @ mixing + 0.5, 0) + 0.01
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        embeddings = pa.table(
            {"id": table["id"], "embedding": convert_to_list_array(vectors.astype("f2"))}
        )
        Path(url := output_directory.get_url(partition.embeddings_path)).parent.mkdir(exist_ok=True)
        pq.write_table(embeddings, url, compression="none", use_dictionary=False)
        partitions.append(partition.model_copy(update={"vector_count": len(table)}))
        catalogue_url = output_directory.get_url(partition.rows_path)
        sources.append(EmbeddingSource(partition.cell.name, "0", url, len(table), catalogue_url))
    encoder = ModelRecord(name="synthetic", key="0", classes=[], dimension=DIMENSION)
    index_metadata = update_index(output_directory, sources, None, encoder, itertools.starmap)
    changes = {
        "patches": patches,
        "partitions": partitions,
        "encoder": encoder,
        "index": index_metadata,
    }
    commit_manifest(output_directory, run.manifest.model_copy(update=changes | {"version": 2}))
    (directory / f"made-{row_count}").touch()


def write_votes(votes_path, run):
    """Write one voter's votes on random galaxies, and return their count."""
    rows = run.query(f"SELECT id, ra, dec FROM galaxies USING SAMPLE {VOTE_COUNT} ROWS").to_pylist()
    first_vote = Vote("a", **rows[0], jclass=0, merger=False)
    VoteLog(votes_path).append_vote(first_vote)  # creates the table
    with closing(sqlite3.connect(votes_path)) as database, database:
        names = "voter, id, ra, dec, jclass, merger, run_version"
        values = "'a', :id, :ra, :dec, 0, 0, ''"
        database.executemany(f"INSERT INTO votes ({names}) VALUES ({values})", rows[1:])
    return len(rows)


class TimedServer:
    """A server process. Each cost is the client's wall time and the server's CPU time."""

    def __init__(self, process, input_label):
        self.process, self.input_label = psutil.Process(process.pid), input_label
        cost = self.measure_cost(lambda: setattr(self, "url", process.stdout.readline().strip()))
        self.client = httpx.Client(base_url=f"{self.url}api/", timeout=600, trust_env=False)
        print_row("`explore`, until it listens", input_label, cost)

    def measure_cost(self, function):
        start_cpu_seconds = sum(self.process.cpu_times()[:2])
        return Cost(
            time_call(function).seconds, sum(self.process.cpu_times()[:2]) - start_cpu_seconds
        )

    def time_request(self, path, **parameters):
        return self.measure_cost(
            lambda: self.client.get(path, params=parameters).raise_for_status()
        )

    def print_median(self, label, costs, peer=None):
        print_row(f"`explore`: {label}", self.input_label, sorted(costs)[len(costs) // 2], peer)


def time_requests(server, run, vote_count):
    time_request, print_median = server.time_request, server.print_median

    def build_conditions(index):
        kind = ("spiral", "early")[index % 2]
        return [f"morph_class = '{kind}'", f"mag_r < 19.{index}", f"flags & {2 ** (index + 1)} = 0"]

    def time_duckdb(index):
        where = " AND ".join(build_conditions(index))
        statement = f"SELECT id, mag_r, morph_class, flags FROM galaxies WHERE {where}"
        return time_call(
            lambda: (run.count(where), run.query(f"{statement} ORDER BY radius LIMIT 48"))
        )

    def wait_for_map():
        while server.client.get("maps/map").raise_for_status().json() is None:
            pass

    def cast_vote(id):
        request_body = {"voter": "a", "id": id, "jclass": 1}
        server.client.post("votes", json=request_body).raise_for_status()
        server.client.get("votes/queue", params={"voter": "a"}).raise_for_status()

    print_median(
        "the first page",
        [server.measure_cost(lambda: (time_request("run"), time_request("galaxies")))],
    )
    print_median("the map of embeddings, once a start", [server.measure_cost(wait_for_map)])
    pages = [
        time_request("galaxies", where=build_conditions(index), sort="radius") for index in range(7)
    ]
    peer = "DuckDB", sorted(map(time_duckdb, range(3)))[1]
    print_median("a page under three new filters, sorted (target 300 ms)", pages, peer)
    uncached_costs = [time_request("galaxies", where=f"mag_r - mag_{band} < 0") for band in "ugiz"]
    print_median("a page that needs a column from the disk (300 ms)", uncached_costs)
    ids = run.read_partition(0, ["id"])["id"][:21].to_pylist()
    print_median("a galaxy's measurements", [time_request("galaxy", id=id) for id in ids[:7]])
    print_median(
        "a galaxy's neighbours (300 ms)", [time_request("neighbours", id=id) for id in ids[:7]]
    )
    ranked = [
        time_request(
            "galaxies",
            like=ids[index + 7 : index + 10],
            unlike=ids[index + 14],
            where=f"mag_r < 1{index + 3}.5",
        )
        for index in range(7)
    ]
    print_median("a ranking by four examples, under a filter (300 ms)", ranked)
    print_median(
        "a search for part of an id",
        [time_request("galaxies", q=f"{index}4321") for index in range(3)],
    )
    print_median(
        f"loading a voter's {vote_count:,} votes", [time_request("votes/queue", voter="a")]
    )
    print_median(
        "one more vote, and the next galaxy",
        [server.measure_cost(partial(cast_vote, id)) for id in ids[:5]],
    )


def time_thumbnails(server):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=CHROMIUM_ARGUMENTS
        )
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.set_default_timeout(600_000)
        page.goto(server.url)
        costs = []
        giant_query = f"radius>{GIANT_RADIUS_ARCSEC}&page=3"
        for where in ("mag_r>15", "mag_r>16", "mag_r>17", giant_query):
            page.wait_for_selector("main[aria-busy=false]")
            page.wait_for_selector(".image:not(.loaded), .map[aria-busy=true]", state="detached")
            load_thumbnails = partial(page.evaluate, LOAD_THUMBNAILS_SCRIPT, f"?where={where}")
            costs.append(server.measure_cost(load_thumbnails))
    server.print_median("from a click to 48 uncached thumbnails (1.5 s)", costs[:-1])
    server.print_median("the same for giants, of 768² pixels (1.5 s)", costs[-1:])


def time_explorer(output_directory):
    run = open_run(output_directory)
    with tempfile.TemporaryDirectory() as temporary_directory:
        vote_count = write_votes(votes_path := Path(temporary_directory, "votes.sqlite"), run)
        command = [sys.executable, "-m", "splusdist", "explore", output_directory]
        command += ["--port", "0", "--votes", votes_path]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, text=True, **pipes) as process:
            try:
                server = TimedServer(process, f"{run.manifest.row_count:,} galaxies")
                time_requests(server, run, vote_count)
                if run.manifest.row_count == ROW_COUNT:
                    time_thumbnails(server)
                memory = server.process.memory_info()
                private_mb = (memory.rss - memory.shared) / 1e6
                label = "`explore`: the server's memory"
                print(f"| {label} | {server.input_label} | {private_mb:,.0f} MB | |")
            finally:
                process.terminate()
