"""Write the stored-data fixtures with the splusdist release on PYTHONPATH. See README.md."""

import argparse
import csv
import json
import lzma
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
from astropy.io import fits
from helpers import (
    COMMAND,
    STAMP_SIZE_PX,
    run_command,
    summarise_array,
    summarise_cube,
    summarise_mask,
    summarise_stamps,
)

import splusdist

# Whole seconds survive a tar archive, so extracted images match the stamps in the manifest.
MODIFICATION_TIME = 1_700_000_000
FOUR_BANDS = ("G", "R", "F660", "I")
ZERO_POINTS = Path("inputs/zero_points.csv")
LABELS = Path("inputs/labels.csv")
TARGETS = Path("inputs/targets.csv")

ADAPTER_SETTINGS = ["--set", "rank=1", "--set", "size=32", "--set", "dimension=8"]
BUNDLE_SETTINGS = {
    "perceptron": ["--preset", "morphometry", "--set", "bands=g,r,i"],
    "resnet18": ADAPTER_SETTINGS,
    "convnext_pico": [*ADAPTER_SETTINGS, "--set", "architecture=convnext_pico"],
}
SPLIT_SETTINGS = ["--set", "folds=2", "--set", "fits=1", "--set", "test_percent=0"]
CHECKPOINT_EPOCH_COUNT = 40

INDEX_DIMENSION = 8
INDEX_ENCODER = "fixture-encoder"


def write_json(path, value):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(value, indent=1) + "\n")


def write_csv(path, rows):
    with Path(path).open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def write_field(source_field, field, x_range, filters=None, weights=False):
    """Copy the pixel columns `x_range` of a simulated field to `inputs/<field>`."""
    directory = Path("inputs", field)
    directory.mkdir(parents=True)
    for source in sorted(Path("simulated").glob(f"{source_field}_*.fz")):
        _, filter_name, suffix = source.name.split("_")
        if (filters and filter_name not in filters) or ("weight" in suffix and not weights):
            continue
        pixels, header = fits.getdata(source, header=True)
        path = directory / f"{field}_{filter_name}_{suffix}"
        header["OBJECT"], header["FILENAME"] = field, path.name
        header["CRPIX1"] -= x_range.start
        fits.CompImageHDU(
            pixels[:, x_range], header, quantize_level=4, quantize_method=1, dither_seed=1
        ).writeto(path)
        os.utime(path, (MODIFICATION_TIME, MODIFICATION_TIME))


def generate_inputs():
    """Write two overlapping fields, a separate third field and their zero points."""
    run_command(
        *("simulate", "-o", "simulated", "--fields", 2, "--size", 208),
        *("--galaxies", 9, "--stars", 2, "--weights", "--seed", 3),
    )
    write_field("SIM-0001", "SIM-0001", slice(0, 136), FOUR_BANDS, weights=True)
    write_field("SIM-0001", "SIM-0002", slice(72, 208))
    write_field("SIM-0002", "SIM-0003", slice(0, 136), FOUR_BANDS)
    with Path("simulated/zero_points.csv").open() as file:
        first_row, second_row = csv.DictReader(file)
    write_csv(
        ZERO_POINTS,
        [first_row, first_row | {"Field": "SIM-0002"}, second_row | {"Field": "SIM-0003"}],
    )


@contextmanager
def serve_explorer(run_directory):
    """Start `splusdist explore`, and yield a function that posts JSON to one of its routes."""
    arguments = [*COMMAND, "explore", run_directory, "--port", "0"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as server:
        base_url = server.stdout.readline().strip()

        def post_json(route, **body):
            headers = {"Content-Type": "application/json"}
            request = urllib.request.Request(base_url + route, json.dumps(body).encode(), headers)
            with urllib.request.urlopen(request, timeout=60) as response:
                return json.load(response)

        try:
            yield post_json
        finally:
            server.send_signal(signal.SIGINT)


def read_ids(run_directory):
    return splusdist.open_run(run_directory).catalogue(["id"])["id"].to_pylist()


def generate_detection_run():
    """Publish two versions with the default model; add votes, neighbours and H-alpha maps."""
    output_directory = "detection/run"
    run_command("run", "inputs/SIM-0001", "--zero-points", ZERO_POINTS, "-o", output_directory)
    with serve_explorer(output_directory) as post_json:
        # Version 2 supersedes the ids in the overlap, because its field has more bands.
        for index, galaxy_id in enumerate(read_ids(output_directory)):
            post_json("api/votes", voter="voter one", id=galaxy_id, jclass=index % 6)
    run_command("run", "inputs/SIM-0002", "-o", output_directory)
    galaxy_ids = read_ids(output_directory)
    with serve_explorer(output_directory) as post_json:
        for index, galaxy_id in enumerate(galaxy_ids):
            post_json("api/votes", voter="voter two", id=galaxy_id, jclass=index % 3)
        post_json("api/votes", voter="voter two", id=galaxy_ids[0], jclass=5)
        post_json("api/votes", voter="votante três", id=galaxy_ids[1], merger=True)
        vote = post_json("api/votes", voter="voter two", id=galaxy_ids[2], jclass=4)
        post_json("api/votes/undo", voter="voter two", number=vote["number"])
    run_command("neighbours", output_directory, "-k", 3)
    write_csv("inputs/redshifts.csv", [{"id": id, "z": 0.005, "ebv": 0.05} for id in galaxy_ids])
    run_command(
        *("jellyfish", "sfr", output_directory, "inputs/redshifts.csv"),
        *("-o", f"{output_directory}/study/sfr.csv"),
    )

    expected_directory = write_expected_run_values("detection")
    run = splusdist.open_run(output_directory)
    assert run.query("SELECT * FROM aliases").num_rows > 0, "the overlap produced no alias"
    neighbours = run.query("SELECT * FROM neighbours ORDER BY id")
    write_json(expected_directory / "neighbours.json", neighbours.to_pylist())
    run_command(
        *("explore", output_directory, "--export-votes", expected_directory / "votes.csv"),
        *("--export-labels", expected_directory / "labels.csv"),
    )
    run_command(
        *("jellyfish", "jclass", expected_directory / "votes.csv", "--run", output_directory),
        *("-o", expected_directory / "jclass.csv"),
    )


def generate_targets_run():
    """Publish targets, one of them outside the images, with a custom model and float32 cubes."""
    galaxies = splusdist.open_run("detection/run").catalogue(["ra", "dec"], "field = 'SIM-0001'")
    positions = [*galaxies.to_pylist(), {"ra": 10.0, "dec": 5.0}]
    write_csv(TARGETS, [{"id": f"00{index}"} | row for index, row in enumerate(positions)])
    Path("inputs/targets.toml").write_text("exact_cubes = true\n")
    run_command(
        *("run", *(f"inputs/SIM-0001/SIM-0001_{name}_swp.fz" for name in "GRI")),
        *("--zero-points", ZERO_POINTS, "--targets", TARGETS, "--config", "inputs/targets.toml"),
        *("--model", "bundles/perceptron", "-o", "targets/run"),
    )
    write_expected_run_values("targets")


def write_expected_run_values(name):
    """Record what the release reads from `<name>/run` in `<name>/expected`."""
    expected_directory = Path(name, "expected")
    run_command("verify", f"{name}/run")
    run = splusdist.open_run(f"{name}/run")
    galaxy_ids = read_ids(f"{name}/run")
    embeddings = run.embeddings()
    write_json(
        expected_directory / "values.json",
        {
            "aliases": run.query("SELECT alias, id FROM aliases ORDER BY alias").to_pylist(),
            "cubes": {field: summarise_cube(run.cube(field)) for field in run.fields},
            "stamps": summarise_stamps(run.stamps(galaxy_ids, size=STAMP_SIZE_PX)),
            "masks": {id: summarise_mask(run, id) for id in galaxy_ids},
            "embeddings": {row["id"]: row["embedding"] for row in embeddings.to_pylist()},
            "similar": {
                id: run.similar(id, k=3).select(["id", "similarity"]).to_pydict()
                for id in embeddings["id"].to_pylist()
            },
        },
    )
    feather.write_feather(run.catalogue(), expected_directory / "catalogue.arrow", "uncompressed")
    return expected_directory


def generate_bundles():
    """Train one bundle for each entry of BUNDLE_SETTINGS, and record its predictions."""
    galaxy_ids = read_ids("detection/run")
    write_csv(
        LABELS,
        [{"id": id, "label": ("disc", "round")[index % 2]} for index, id in enumerate(galaxy_ids)],
    )
    for name, settings in BUNDLE_SETTINGS.items():
        run_command(
            *("train", "classifier", "detection/run", "--labels", LABELS, "--epochs", 6),
            *(*settings, *SPLIT_SETTINGS, "--device", "cpu", "-o", f"bundles/{name}"),
        )
    run_command(
        "stamps", "detection/run", "--where", "true", "--format", "png", "-o", "bundles/pictures"
    )
    Path("bundles/expected").mkdir()
    for name in ("resnet18", "convnext_pico"):
        run_command(
            *("classify", "bundles/pictures", "--model", f"bundles/{name}", "--device", "cpu"),
            *("--like", galaxy_ids[0], "-o", f"bundles/expected/{name}.csv"),
        )


def generate_checkpoint():
    """Kill a training after its second epoch, and record the result of resuming a copy."""
    options = [
        *("--epochs", str(CHECKPOINT_EPOCH_COUNT), "--name", "resumed", "--device", "cpu"),
        *("--preset", "morphometry", "--set", "bands=r", *SPLIT_SETTINGS),
    ]
    arguments = ["train", "classifier", "detection/run", "--labels", str(LABELS), *options]
    with subprocess.Popen(
        [*COMMAND, *arguments, "-o", "checkpoint/interrupted"], stderr=subprocess.PIPE, text=True
    ) as training:
        next(line for line in training.stderr if "epoch 2:" in line)
        training.kill()
    assert not Path("checkpoint/interrupted/model.json").exists(), "the training was not killed"
    write_json("checkpoint/options.json", options)
    shutil.copytree("checkpoint/interrupted", "checkpoint/expected")
    run_command(*arguments, "-o", "checkpoint/expected")


def write_embeddings(path, ids, vectors):
    embeddings = pa.FixedSizeListArray.from_arrays(vectors.ravel(), INDEX_DIMENSION)
    pq.write_table(pa.table({"id": ids, "embedding": embeddings}), path)


def generate_index():
    """Build an index above the 50,000-row limit of exact search, then replace one source file."""
    random = np.random.default_rng(0)

    def draw_vectors(count):
        return random.normal(size=(count, INDEX_DIMENSION)).astype(np.float32)

    def update_index():
        run_command("index", "embeddings", "-o", "index/index", "--encoder", INDEX_ENCODER)

    Path("embeddings").mkdir()
    # Repeated vectors keep the archive small.
    filler_vectors = draw_vectors(800).repeat(63, axis=0)
    write_embeddings("embeddings/filler.parquet", np.arange(len(filler_vectors)), filler_vectors)
    ids = {prefix: [f"{prefix}-{n}" for n in range(20)] for prefix in ("live", "deleted", "added")}
    vectors = {prefix: draw_vectors(20) for prefix in ids}
    write_embeddings("embeddings/constant.parquet", ids["live"], vectors["live"])
    write_embeddings("embeddings/replaced.parquet", ids["deleted"], vectors["deleted"])
    update_index()
    write_embeddings("embeddings/replaced.parquet", ids["added"], vectors["added"])
    update_index()

    index = splusdist.open_index("index/index")
    queries = np.concatenate(list(vectors.values()))
    similarities, _ = index.search(queries, k=5, effort=8)
    write_json(
        "index/expected.json",
        {
            "encoder": INDEX_ENCODER,
            "recall": index.recall,
            "filler_count": len(filler_vectors),
            "filler_vectors": summarise_array(
                index.vectors([str(n) for n in range(len(filler_vectors))])
            ),
            "query_ids": [id for group in ids.values() for id in group],
            "queries": queries.tolist(),
            "similarities": similarities.tolist(),
        },
    )


def normalise_member(member):
    """Remove the owner and the time from a tar member; omit plots, which no command reads."""
    if member.name.endswith(".html") or (
        member.name.endswith(".png") and not member.name.startswith("bundles/pictures/")
    ):
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=MODIFICATION_TIME, deep=False)


def write_archive(name, output_directory):
    path = output_directory / f"{name}.tar.xz"
    with tarfile.open(path, "w:xz", preset=9 | lzma.PRESET_EXTREME) as archive:
        archive.add(name, filter=normalise_member)
    content = lzma.decompress(path.read_bytes())
    local_paths = (sys.prefix, Path(splusdist.__file__).parents[1], Path.home(), Path(__file__))
    for text in (f"{local_path}/" for local_path in local_paths):
        assert text.encode() not in content, f"{path} contains {text!r}"
    print(f"{path}: {path.stat().st_size:,} bytes")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path, help="receives the archives")
    output_directory = parser.parse_args().output_directory.resolve()
    if any(Path.cwd().iterdir()):
        parser.error(f"the working directory {Path.cwd()} is not empty")
    output_directory.mkdir(parents=True, exist_ok=True)
    generate_inputs()
    generate_detection_run()
    generate_bundles()
    generate_targets_run()
    generate_checkpoint()
    generate_index()
    for name in ("inputs", "detection", "targets", "bundles", "checkpoint", "index"):
        write_archive(name, output_directory)


if __name__ == "__main__":
    main()
