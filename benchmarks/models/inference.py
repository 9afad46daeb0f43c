"""Time inference and SimCLR against eager torch on the same device and cores.

OMP_NUM_THREADS=1 python -m benchmarks.models.inference DIRECTORY

The galaxies are simulated, and cached in DIRECTORY. Each timing is the minimum of several passes,
after one warm-up pass.
"""

import argparse
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
from rich.progress import Progress
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from splusdist.inputs.discovery import find_files
from splusdist.inputs.patches import group_images
from splusdist.inputs.zero_points import ZeroPointTable, resolve_zero_points
from splusdist.models import bundle, weights
from splusdist.models.predictor import VIEWS_PER_BATCH, Predictor
from splusdist.models.preprocessing import preprocess_batch
from splusdist.models.stamps import extract_cube_stamp
from splusdist.networks.augment import sample_simclr_views
from splusdist.networks.contrast import compute_nt_xent
from splusdist.simulation.fields import TRUTH_FILE, ZERO_POINTS_FILE, simulate_fields
from splusdist.stages.conditions import build_header_conditions, model_cube
from splusdist.stages.infer import run_inference
from splusdist.stages.ingest import ingest_patch
from splusdist.stages.model_stamps import append_stamp_column, view_stamp_column
from splusdist.stores.cubes.cube import Cube, open_cube
from splusdist.training.contrastive import ContrastiveTask
from splusdist.training.examples import TrainingExample, write_dataset
from splusdist.training.loop import run_epoch
from splusdist.training.settings import TrainingSettings
from splusdist.training.task import TrainingContext, build_model_config

PASS_COUNT = 3
TOLERANCE = 0.02  # of a probability


class MappedDataset(Dataset):
    def __init__(self, function: Callable, items: list | np.ndarray) -> None:
        self.function, self.items = function, items

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> Tensor:
        return self.function(self.items[index])


def build_loader(dataset: Dataset, batch_size: int, device: str) -> DataLoader:
    """Use one loader process per core for a GPU, and none for a CPU."""
    worker_count = 0 if device == "cpu" else len(os.sched_getaffinity(0))
    worker_options = {"pin_memory": True, "persistent_workers": True} if worker_count else {}
    return DataLoader(dataset, batch_size, num_workers=worker_count, **worker_options)


def measure_min_seconds(function: Callable[[], object], device: str) -> float:
    durations = []
    for _ in range(1 + PASS_COUNT):
        start = time.perf_counter()
        function()
        torch.get_device_module(device).synchronize(device)
        durations.append(time.perf_counter() - start)
    return min(durations[1:])


def compare_timings(
    run_baseline: Callable, run_optimised: Callable, galaxy_count: int, device: str
) -> dict[str, float]:
    baseline_ms, optimised_ms = (
        1e3 * measure_min_seconds(function, device) / galaxy_count
        for function in (run_baseline, run_optimised)
    )
    return {
        "plain_ms": baseline_ms,
        "splusdist_ms": optimised_ms,
        "speed_up": baseline_ms / optimised_ms,
    }


def simulate_cube(directory: Path, size_px: int, galaxy_count: int) -> tuple[Cube, pa.Table]:
    """Simulate a 12-band cube, and derive rows like the measure stage's from its truth table."""
    url = str(directory / "cube")
    if not (directory / "done").exists():
        simulate_fields(
            str(directory / "fits"), size=size_px, galaxies=galaxy_count, stars=galaxy_count
        )
        (patch,) = group_images(find_files([str(directory / "fits")])).patches
        zero_points = resolve_zero_points(
            patch, ZeroPointTable(str(directory / "fits" / ZERO_POINTS_FILE))
        )
        ingest_patch(url, patch, zero_points)
        (directory / "done").touch()
    truth = pq.read_table(directory / "fits" / TRUTH_FILE).filter(pc.field("kind") != "star")
    radius = 2 * np.hypot(truth["sersic_rhalf"], 0.8)
    galaxies = truth.append_column("radius", [radius])
    for name in ("flags", "flags_g", "flags_r", "flags_i"):
        galaxies = galaxies.append_column(name, [[0] * len(truth)])
    cube, preprocessing = open_cube(url), bundle.read_config(None).preprocessing
    cube = model_cube(cube, build_header_conditions(cube))
    is_usable = [
        extract_cube_stamp(cube, row, preprocessing) is not None for row in galaxies.to_pylist()
    ]
    return cube, galaxies.filter(is_usable)


@torch.inference_mode()
def time_network(
    cube: Cube, galaxies: pa.Table, bundle_url: str | None, device: str
) -> dict[str, float]:
    """Time stamps on the device to probabilities, against eager float32."""
    predictor = Predictor(bundle_url, device)
    config, class_count = predictor.config, len(predictor.config.classes)
    stamps = np.stack(
        [extract_cube_stamp(cube, row, config.preprocessing) for row in galaxies.to_pylist()]
    )
    stamps = torch.from_numpy(stamps).to(device)
    baseline = weights.load_network(bundle_url, config).to(device)
    images = preprocess_batch(stamps, config.preprocessing).contiguous()

    def run_baseline() -> Tensor:
        return torch.cat(
            [
                baseline(batch).logits[:, :class_count].softmax(1)
                for batch in images.split(predictor.batch_size)
            ]
        )

    difference = (
        predictor.predict_batch(stamps)[:, config.dimension :][:, :class_count] - run_baseline()
    )
    timings = compare_timings(
        run_baseline, lambda: predictor.predict_batch(stamps), len(stamps), device
    )
    return timings | {"largest_probability_difference": difference.abs().max().item()}


def time_cube_inference(
    cube: Cube, galaxies: pa.Table, bundle_url: str | None, device: str
) -> dict[str, float]:
    """Time a cube to embeddings, against a DataLoader that feeds eager float32."""
    config = bundle.read_config(bundle_url)
    baseline = weights.load_network(bundle_url, config).to(device)
    extract_stamp = partial(extract_cube_stamp, cube, preprocessing=config.preprocessing)
    batches = build_loader(
        MappedDataset(extract_stamp, galaxies.to_pylist()),
        Predictor(bundle_url, device).batch_size,
        device,
    )

    @torch.inference_mode()
    def run_baseline() -> None:
        for stamps in batches:
            images = preprocess_batch(stamps.to(device), config.preprocessing).contiguous()
            baseline(images).embedding.cpu()

    return compare_timings(
        run_baseline,
        lambda: run_inference(cube, galaxies, bundle_url, device),
        len(galaxies),
        device,
    )


def time_stored_inference(
    cube: Cube, galaxies: pa.Table, bundle_url: str | None, device: str
) -> dict[str, float]:
    """Time stored stamps to embeddings, against a DataLoader that feeds eager float32."""
    predictor, column = Predictor(bundle_url, device), append_stamp_column(cube, galaxies)["stamp"]
    has_stamp, stamps = view_stamp_column(column)
    baseline = weights.load_network(bundle_url, predictor.config).to(device)
    batches = build_loader(MappedDataset(np.float32, stamps), predictor.batch_size, device)

    @torch.inference_mode()
    def run_baseline() -> None:
        for batch in batches:
            images = preprocess_batch(batch.to(device), predictor.config.preprocessing)
            baseline(images.contiguous()).embedding.cpu()

    timings = compare_timings(
        run_baseline,
        lambda: run_inference(column, galaxies, bundle_url, device),
        len(stamps),
        device,
    )
    # The host's share: everything up to the network, on the device's batches.
    width = predictor.predict_batch(torch.zeros(1, *stamps.shape[1:])).shape[1]
    predictor.predict_batch = lambda batch, gains: gains.new_zeros(len(batch), width)
    predictor.batch_size = VIEWS_PER_BATCH["cuda"]
    gains = np.ones((len(has_stamp), 3, 1, 1), np.float32)
    seconds = measure_min_seconds(
        lambda: predictor.predict_stored(has_stamp, stamps, gains), device
    )
    return timings | {"fed_stamps_per_second": len(stamps) / seconds}


def sample_view_pair(size_px: int, stamp: np.ndarray) -> list[Tensor]:
    return [sample_simclr_views(torch.tensor(stamp)[None], size_px)[0] for _ in range(2)]


def time_simclr(
    directory: Path, settings: TrainingSettings, galaxy_count: int, device: str
) -> dict[str, float]:
    """Time an epoch on noise stamps, against eager float32 with per-stamp augmentation."""
    shape = len(settings.bands), settings.field, settings.field
    dataset = write_dataset(
        (TrainingExample(str(index), torch.randn(shape).numpy()) for index in range(galaxy_count)),
        directory / "noise",
    )
    rows = np.arange(galaxy_count)
    context = TrainingContext(dataset, directory, torch.device(device), Progress(disable=True))
    config = build_model_config("timing", settings, dataset, rows, ())
    baseline, task = (ContrastiveTask(config, settings, context).to(device) for _ in range(2))
    task.to(memory_format=torch.channels_last)
    optimisers = [torch.optim.AdamW(module.parameters(), 1e-4) for module in (baseline, task)]
    batches = build_loader(
        MappedDataset(partial(sample_view_pair, settings.size), dataset.stamps),
        settings.batch,
        device,
    )

    def run_baseline() -> None:
        for views in batches:
            projected = baseline.projection(baseline.network(torch.cat(views).to(device)).embedding)
            optimisers[0].zero_grad()
            compute_nt_xent(projected, settings.temperature).backward()
            optimisers[0].step()

    return compare_timings(
        run_baseline, lambda: run_epoch(task, optimisers[1], rows, 0), galaxy_count, device
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--float32", action="store_true", help="as on a CPU without BF16")
    args = parser.parse_args()
    if args.float32:
        mock.patch(
            "splusdist.models.predictor.select_inference_dtype", lambda _: torch.float32
        ).start()
    cube, galaxies = simulate_cube(args.directory, 1536, 128)
    print(f"{len(galaxies)} galaxies, {torch.get_num_threads()} thread(s); ms per galaxy")
    network_timings, cube_timings = (
        time_stage(cube, galaxies, args.model, "cpu")
        for time_stage in (time_network, time_cube_inference)
    )
    template = "{splusdist_ms:.1f}, eager float32 {plain_ms:.1f}: {speed_up:.2f}×"
    print(f"The network: {template.format(**network_timings)} (target 2×)")
    print(f"Cube to embedding: {template.format(**cube_timings)}")
    stored_timings = time_stored_inference(cube, galaxies, args.model, "cpu")
    print(f"Stored stamp to embedding: {template.format(**stored_timings)}")
    print(f"Feeding alone: {stored_timings['fed_stamps_per_second']:,.0f} stamps a second")
    released_url = str(bundle.BUILT_IN_BUNDLE_DIRECTORIES[1])
    released_ms = time_cube_inference(cube, galaxies, released_url, "cpu")["splusdist_ms"]
    speed_up = released_ms / cube_timings["splusdist_ms"]
    print(f"Cube to embedding with 0.1's model: {released_ms:.1f}: {speed_up:.1f}× (target 5×)")
    difference = network_timings["largest_probability_difference"]
    print(f"Largest difference of a probability: {difference:.4f} (target {TOLERANCE})")


if __name__ == "__main__":
    main()
