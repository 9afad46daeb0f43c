"""The scores of a stored classifier on the test split, as `run` would use it."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from splusdist.models.config import ModelConfig
from splusdist.models.predictor import Predictor
from splusdist.models.results import SourceProperties, build_result_columns
from splusdist.training import metrics
from splusdist.training.labels import Label, TrainingLabels
from splusdist.training.splits import compute_test_mask
from splusdist.training.task import TrainingContext


def score_test_split(
    bundle_directory: Path,
    config: ModelConfig,
    context: TrainingContext,
    labels: TrainingLabels,
    test_percent: int,
) -> dict[str, float]:
    """Score the test split, including its galaxies without a stamp."""
    dataset = context.dataset
    all_ids = [*dataset.ids, *dataset.unusable_ids]
    rows = np.flatnonzero(compute_test_mask(all_ids, test_percent))
    predictor = Predictor(str(bundle_directory), str(context.device), config)
    predictions = predictor.predict(
        rows, lambda row: dataset.stamps[row] if row < len(dataset.ids) else None
    )
    sources = SourceProperties()
    if not dataset.is_rgb:
        magnitudes, relative_sizes = (
            np.pad(values, (0, len(dataset.unusable_ids)))[rows]
            for values in (dataset.magnitudes, dataset.relative_sizes)
        )
        sources = SourceProperties(magnitudes, relative_sizes)
    results = pa.table(build_result_columns(config, predictions, sources))
    return score_results(config, results, [all_ids[row] for row in rows], labels)


def score_results(
    config: ModelConfig, results: pa.Table, ids: list[str], labels: TrainingLabels
) -> dict[str, float]:
    """Score a model's columns. A null class counts as wrong, and a null number as the mean."""
    scores: dict[str, float] = {"galaxies": len(ids)}
    expected = np.array([labels.classes.get(id, Label("")).name for id in ids])
    if (has_class := expected != "").any():
        predicted = np.array(results["morph_class"].to_pylist())
        scores["accuracy"] = float((predicted == expected)[has_class].mean())
    scores["abstentions"] = len(ids) - results["unclassified_reason"].null_count
    if heads := config.heads:
        outputs = np.column_stack([results[name].to_numpy() for name in heads.columns])
        means = [
            np.mean(list(labels.numeric.columns.get(name, {"": np.nan}).values()))
            for name in heads.columns
        ]
        targets = labels.numeric.build_targets(heads, ids)
        outputs = np.where(np.isnan(outputs), means, outputs)
        scores |= metrics.compute_numeric_errors(heads, outputs, targets)
    return scores
