"""Run every GPU check and timing, without network access.

python -m benchmarks.gpu [-o results.json]

It trains its own classifier on a simulated field, so it needs no hub weights. The exit status is
1 if a check fails or a speed-up misses its target. `--device cpu --small` tests only the logic.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from benchmarks.models import inference
from splusdist.cli.main import main as run_splusdist
from splusdist.core.errors import InputError
from splusdist.models.predictor import COMPILE_VARIABLE, Predictor
from splusdist.models.stamps import extract_cube_stamp
from splusdist.networks.devices import select_device
from splusdist.query.run import open_run
from splusdist.simulation.fields import TRUTH_FILE, ZERO_POINTS_FILE
from splusdist.stages.infer import run_inference
from splusdist.stores.cubes.cube import Cube
from splusdist.training.classifier import train_classifier
from splusdist.training.examples import TrainingExample
from splusdist.training.labels import Label, TrainingLabels
from splusdist.training.settings import CLASSIFIER_PRESETS, ENCODER_PRESET

SPEED_UP_TARGETS = {"network": 3, "stamps": 3, "simclr": 2}


def train_test_classifier(
    cube: Cube, galaxies: pa.Table, output_directory: Path, device: str, is_small: bool
) -> float:
    """Train the default network from random weights, and return its validation AUC."""
    overrides = {"epochs": 1} if is_small else {"epochs": 30}
    settings = CLASSIFIER_PRESETS["galaxy_zoo"].replace_values(
        pretrained=False, batch=24, learning_rate=1e-3, test_percent=0, folds=2, **overrides
    )
    rows = galaxies.to_pylist()
    stamps = (
        TrainingExample(row["id"], extract_cube_stamp(cube, row, settings.build_preprocessing()))
        for row in rows
    )
    labels = {row["id"]: Label("early" if row["sersic_n"] > 2.5 else "spiral") for row in rows}
    config = train_classifier(stamps, TrainingLabels(labels), settings, output_directory, device)
    return config.metrics["validation"][0]["auc"]


def check_consistency(
    cube: Cube, galaxies: pa.Table, bundle_url: str, device: str
) -> dict[str, bool]:
    on_device, on_cpu = (
        run_inference(cube, galaxies, bundle_url, name) for name in (device, "cpu")
    )
    actual, expected = (np.array(table["embedding"].to_pylist()) for table in (on_device, on_cpu))
    subset_rows = list(range(len(galaxies)))[::-3]
    on_subset = run_inference(cube, galaxies.take(subset_rows), bundle_url, device)
    return {
        "embeddings agree with the CPU's": bool((actual * expected).sum(1).min() > 0.995),
        "a result does not depend on its batch": on_subset.equals(on_device.take(subset_rows)),
    }


def check_batch_halving(cube: Cube, galaxies: pa.Table, bundle_url: str, device: str) -> bool:
    """Repeat a batch with half its peak memory, and check that the batch size is reduced."""
    predictor = Predictor(bundle_url, device)
    preprocessing, batch_size = predictor.config.preprocessing, predictor.batch_size
    stamps = np.stack(
        [extract_cube_stamp(cube, row, preprocessing) for row in galaxies[:batch_size].to_pylist()]
    )
    stamps = torch.from_numpy(stamps)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats(device)
    idle_bytes = torch.cuda.memory_reserved(device)
    expected = predictor.predict_batch(stamps).cpu()
    allowed_bytes = (idle_bytes + torch.cuda.max_memory_allocated(device)) / 2
    torch.cuda.empty_cache()
    total_bytes = torch.cuda.get_device_properties(device).total_memory
    torch.cuda.set_per_process_memory_fraction(
        allowed_bytes / total_bytes, torch.device(device).index
    )
    try:
        actual = predictor.predict_batch(stamps).cpu()
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, torch.device(device).index)
    is_close = torch.allclose(actual[:, :-1], expected[:, :-1], atol=inference.TOLERANCE)
    return predictor.batch_size < batch_size and is_close


def check_pipeline_on_gpu(directory: Path, bundle_url: str, device: str) -> bool:
    """Run the pipeline on the local cluster's dask-cuda workers."""
    fits_directory, output_directory = directory / "fits", directory / "out"
    spirals = pq.read_table(fits_directory / TRUTH_FILE, filters=[("kind", "=", "spiral")])
    pq.write_table(spirals.sort_by("mag_r")[:8], directory / "targets.parquet")
    argv = ["run", fits_directory, "--zero-points", fits_directory / ZERO_POINTS_FILE]
    argv += ["--model", bundle_url, "-o", output_directory]
    argv += ["--targets", directory / "targets.parquet", "--device", device.partition(":")[0]]
    if run_splusdist([str(argument) for argument in argv]):
        return False
    return open_run(str(output_directory)).catalogue(["p_spiral"])["p_spiral"].null_count < 8


def run_benchmarks(directory: Path, device: str, is_small: bool) -> dict:
    cube, galaxies = inference.simulate_cube(directory, *((512, 16) if is_small else (3072, 512)))
    bundle_url = str(directory / "model")
    auc = train_test_classifier(cube, galaxies, Path(bundle_url), device, is_small)
    passed = check_consistency(cube, galaxies, bundle_url, device) | {"training learns": auc > 0.8}
    if device != "cpu":
        passed["the batch size is halved when out of memory"] = check_batch_halving(
            cube, galaxies, bundle_url, device
        )
    if not is_small:
        passed["`run` uses the device"] = check_pipeline_on_gpu(directory, bundle_url, device)

    timed_galaxies = galaxies if is_small else pa.concat_tables([galaxies] * 8)
    encoder_settings = (
        ENCODER_PRESET.replace_values(architecture="resnet18", size=16, field=16)
        if is_small
        else ENCODER_PRESET
    )
    timings = {
        "network": inference.time_network(cube, timed_galaxies, bundle_url, device),
        "stamps": inference.time_stored_inference(cube, timed_galaxies, bundle_url, device),
        "simclr": inference.time_simclr(
            directory, encoder_settings, 8 if is_small else 1024, device
        ),
    }
    if not is_small:
        with mock.patch.dict(os.environ, {COMPILE_VARIABLE: "1"}):
            timings["network, compiled"] = inference.time_network(
                cube, timed_galaxies, bundle_url, device
            )
    difference = timings["network"]["largest_probability_difference"]
    tolerance = inference.TOLERANCE
    passed[f"probabilities are within {tolerance} of float32"] = difference <= tolerance
    for name, target in SPEED_UP_TARGETS.items():
        passed[f"{name} is {target}× eager torch"] = timings[name]["speed_up"] >= target
    hardware = "CPU" if device == "cpu" else torch.cuda.get_device_name(device)
    return {"device": hardware, "torch": torch.__version__, "timings": timings, "passed": passed}


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--out", type=Path, dest="output_path")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--small", action="store_true")
    args = parser.parse_args(argv)
    try:
        device = str(select_device(args.device))
    except InputError as error:
        parser.error(str(error))
    with tempfile.TemporaryDirectory() as directory:
        results = run_benchmarks(Path(directory), device, args.small)
    text = json.dumps(results, indent=1, ensure_ascii=False)
    print(text)
    if args.output_path:
        args.output_path.write_text(text + "\n", encoding="utf-8")
    return 0 if all(results["passed"].values()) else 1


if __name__ == "__main__":
    sys.exit(main())
