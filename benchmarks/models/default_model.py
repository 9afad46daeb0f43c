"""Score the default model on the test split, as the tables of its card.

python -m benchmarks.models.default_model DATA PREPARED GALAXY_ZOO_2_IMAGES [--model BUNDLE]

DATA contains `galaxy-zoo-1/` and `galaxy-zoo-2/`, and PREPARED is the output of `default_data`.
Images are degraded whole and then framed, as a survey's are; training degrades framed stamps.
A null class counts as wrong, and a null number as the mean.
"""

import argparse
import csv
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from sklearn.metrics import roc_auc_score
from torch.nn import functional

from splusdist.core.bands import MEDIAN_SEEING_ARCSEC
from splusdist.models.framing import frame_galaxy
from splusdist.models.predictor import Predictor
from splusdist.models.results import Predictions, SourceProperties, build_result_columns
from splusdist.models.rgb_images import estimate_pixel_scale, read_rgb_image
from splusdist.models.stamps import extract_rgb_stamp
from splusdist.networks.observing import (
    compute_added_blur,
    compute_scale_at_magnitude,
    simulate_observation,
)
from splusdist.networks.resampling import resize_images, warp_images
from splusdist.training.labels import GalaxyIdentifiers, TrainingLabels, read_training_labels
from splusdist.training.metrics import compute_calibration_error, compute_neighbour_purity
from splusdist.training.scoring import score_results
from splusdist.training.splits import compute_test_mask

POOR_SEEING_ARCSEC = 2.18  # the 95th percentile of S-PLUS
DEGRADED_SIZE_PX = 128  # of an image before it is degraded
MIN_FIELD_ARCSEC = 20  # a smaller image is padded with sky

ImageReader = Callable[[Path], np.ndarray]


class LabelledImage(NamedTuple):
    path: Path
    label: str
    class5: str  # "" in Galaxy Zoo 1


def read_galaxy_zoo_labels(data_directory: Path) -> list[LabelledImage]:
    samples = []
    for directory in (data_directory / "galaxy-zoo-2", data_directory / "galaxy-zoo-1"):
        with (directory / "labels.csv").open() as file:
            for row in csv.DictReader(file):
                path = directory / "images" / f"{row['id']}.jpg"
                samples.append(LabelledImage(path, row["label"], row.get("class5", "")))
    return samples


def read_degraded_image(
    path: Path, seeing: float = MEDIAN_SEEING_ARCSEC, magnitude: float | None = None
) -> np.ndarray:
    """Read the image, blur it to `seeing` arcsec and add the survey's noise.

    A galaxy brighter than `magnitude` is first scaled down to that r magnitude.
    """
    image = read_rgb_image(path)
    width = native_width = estimate_pixel_scale(image) * image.shape[-1]
    if magnitude and (framed := frame_galaxy(image, 96)):
        stamps = torch.from_numpy(framed.stamp[None])
        stamp_scale = compute_scale_at_magnitude(stamps, torch.tensor(magnitude)).item()
        width = min(native_width, 96 * stamp_scale / framed.relative_width)
    images = resize_images(torch.from_numpy(image[None]), DEGRADED_SIZE_PX)
    images = images - images.flatten(2).median(2).values[:, :, None, None]
    margin_px = max(round(DEGRADED_SIZE_PX * (MIN_FIELD_ARCSEC / width - 1) / 2), 0)
    blur = compute_added_blur(torch.tensor(seeing), torch.tensor(width / native_width))
    conditions = torch.tensor([[width / DEGRADED_SIZE_PX], [blur], [1]], dtype=torch.float32)
    return simulate_observation(functional.pad(images, [margin_px] * 4), *conditions)[0].numpy()


def read_rotated_image(path: Path) -> np.ndarray:
    """Read the image, mirror it and rotate it by a random angle."""
    angle = torch.rand(()) * 2 * torch.pi
    matrix = torch.tensor([[-angle.cos(), -angle.sin(), 0], [-angle.sin(), angle.cos(), 0]])
    images = torch.from_numpy(read_rgb_image(path)[None])
    return warp_images(images, matrix[None], images.shape[-1], "bilinear", "border")[0].numpy()


VIEWS: dict[str, ImageReader] = {
    "Original": read_rgb_image,
    f"S-PLUS depth, {MEDIAN_SEEING_ARCSEC}″ seeing": read_degraded_image,
    f"S-PLUS depth, {POOR_SEEING_ARCSEC}″ seeing": partial(
        read_degraded_image, seeing=POOR_SEEING_ARCSEC
    ),
    **{
        f"Moved to r = {magnitude}": partial(read_degraded_image, magnitude=magnitude)
        for magnitude in (17, 18, 19, 19.5)
    },
}


def predict_images(predictor: Predictor, paths: list[Path], read_image: ImageReader) -> Predictions:
    torch.manual_seed(0)
    preprocessing = predictor.config.preprocessing
    return predictor.predict(paths, lambda path: extract_rgb_stamp(read_image(path), preprocessing))


def build_results(predictor: Predictor, predictions: Predictions) -> pa.Table:
    """Apply no limit on magnitude or size, so that the scores show what lies beyond them."""
    return pa.table(build_result_columns(predictor.config, predictions, SourceProperties()))


def print_table(header: list[str], rows: list[list[str]]) -> None:
    print()
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(cells)} |", flush=True)


def print_class_scores(predictor: Predictor, samples: list[LabelledImage]) -> None:
    paths, labels, class5 = (np.array(values) for values in zip(*samples, strict=True))
    subsets = np.isin(class5, ("round", "in-between", "spiral")), class5 != "", class5 == ""
    subsets += labels == "spiral", labels == "early"
    rows, embeddings = [], []
    for name, read_image in VIEWS.items():
        predictions = predict_images(predictor, paths, read_image)
        classes = np.array(build_results(predictor, predictions)["morph_class"].to_pylist())
        has_class = classes.astype(bool)
        error = compute_calibration_error(
            (labels == "spiral")[has_class].astype(int), predictions.probabilities[has_class]
        )
        accuracies = [f"{(classes == labels)[mask].mean():.1%}" for mask in subsets]
        rows.append([name, *accuracies, str((~has_class).sum()), f"{error:.3f}"])
        embeddings.append(np.nan_to_num(predictions.embeddings))
    names = "GZ2 round, in-between, spiral", "GZ2, all", "GZ1", "Spiral recall", "Early recall"
    header = [f"{name} ({mask.sum()})" for name, mask in zip(names, subsets, strict=True)]
    print_table(["Images", *header, "Abstentions", "Calibration error"], rows)

    purity = compute_neighbour_purity(embeddings[0][class5 != ""], class5[class5 != ""])
    print(f"\nOf the 10 nearest test galaxies in GZ2, {purity:.1%} share the class5.")
    rotated = predict_images(predictor, paths, read_rotated_image).embeddings
    for name, queries in {"Mirrored and rotated": rotated, "At depth": embeddings[1]}.items():
        is_top_match = (queries @ embeddings[0].T).argmax(1) == np.arange(len(samples))
        print(f"{name}, {is_top_match.mean():.1%} are their own top match among {len(samples)}.")


def format_probability_scores(probabilities: np.ndarray, is_positive: np.ndarray) -> str:
    """Format the AUC, and the sum of the probabilities over the true count."""
    probabilities = np.nan_to_num(probabilities, nan=is_positive.mean())
    auc = roc_auc_score(is_positive, probabilities)
    return f"{auc:.3f}, {probabilities.sum() / is_positive.sum():.2f}"


def print_numeric_scores(
    predictor: Predictor, paths: list[Path], labels: TrainingLabels, max_degraded_count: int
) -> None:
    heads, rows = predictor.config.heads, []
    for name, read_image in VIEWS.items():
        selected = paths if read_image is read_rgb_image else paths[:max_degraded_count]
        ids = [path.stem for path in selected]
        results = build_results(predictor, predict_images(predictor, selected, read_image))
        scores = score_results(predictor.config, results, ids, labels)
        targets = dict(zip(heads.columns, labels.numeric.build_targets(heads, ids).T, strict=True))
        cells = [name, str(len(ids)), str(scores["abstentions"])]
        if "vote_rmse" in scores:
            header = ["Vote RMSE", *(consensus.column for consensus in heads.consensus)]
            cells.append(f"{scores['vote_rmse']:.4f}")
            cells += [
                format_probability_scores(results[column].to_numpy(), targets[column])
                for column in header[1:]
            ]
        else:
            header = ["Mean absolute error", "Bias", "Within `t_type_err`"]
            residuals = results["t_type"].to_numpy() - targets["t_type"]
            coverage = np.mean(abs(residuals) < results["t_type_err"].to_numpy())
            cells += [f"{scores['t_type_error']:.2f}", f"{np.nanmean(residuals):+.2f}"]
            cells.append(f"{coverage:.0%}")
        rows.append(cells)
    print_table(["Images", "Galaxies", "Abstentions", *header], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "prepared", "galaxy_zoo_2_images"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--model")
    parser.add_argument("--degraded-count", type=int, default=1500)
    args = parser.parse_args()
    predictor = Predictor(args.model, "auto")
    test_percent = predictor.config.training["settings"]["test_percent"]

    samples = read_galaxy_zoo_labels(args.data)
    test_mask = compute_test_mask([sample.path.stem for sample in samples], test_percent)
    print_class_scores(predictor, [samples[row] for row in np.flatnonzero(test_mask)])
    for directory, table, value_columns in (
        (args.galaxy_zoo_2_images, args.data / "galaxy-zoo-2/vote_fractions.csv.gz", []),
        (args.prepared / "efigi", args.prepared / "t_types.csv", ["t_type"]),
    ):
        paths = {path.stem: path for path in sorted(directory.iterdir())}
        galaxies = GalaxyIdentifiers(list(paths))
        labels = read_training_labels([str(table)], galaxies, value_columns=value_columns)
        ids = np.array(sorted(labels.ids))
        test_paths = [paths[id] for id in ids[compute_test_mask(ids, test_percent)]]
        print_numeric_scores(predictor, test_paths, labels, args.degraded_count)


if __name__ == "__main__":
    main()
