"""Train a classifier over K folds, calibrate it and write its bundle."""

from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from splusdist.core.columns import get_catalogue_columns
from splusdist.core.errors import InputError
from splusdist.models import weights
from splusdist.models.config import Heads, ModelConfig
from splusdist.models.results import assign_classes
from splusdist.training import calibration, card, metrics, plots
from splusdist.training.examples import TrainingExample
from splusdist.training.labels import UNLABELLED, Label, TrainingLabels, encode_labels
from splusdist.training.limits import fit_limits
from splusdist.training.loop import History, select_epoch, train_task
from splusdist.training.scoring import score_test_split
from splusdist.training.settings import TrainingSettings
from splusdist.training.splits import compute_test_mask, split_folds
from splusdist.training.supervised import SupervisedTargets, SupervisedTask
from splusdist.training.task import build_model_config
from splusdist.training.workspace import open_workspace

POST_TRAINING_SETTINGS = {"threshold", "faintest", "smallest"}  # no checkpoint depends on them
MAX_LISTED_CLASSES = 12


class FoldResult(NamedTuple):
    history: History
    labels: np.ndarray  # of the validation galaxies that have a class
    probabilities: np.ndarray


def train_classifier(
    examples: Iterable[TrainingExample],
    labels: TrainingLabels,
    settings: TrainingSettings,
    output_directory: Path,
    device: str = "auto",
    name: str | None = None,
) -> ModelConfig:
    """Train a classifier, and write the first fold's model with the scores of all folds.

    Parameters
    ----------
    examples
        Stamps extracted with `settings.build_preprocessing()`.
    labels
        A class, votes or a number for every example.
    output_directory
        The bundle: new, empty, or that of an interrupted training to resume.
    name
        The model's name; by default that of `output_directory`.
    """
    labels.numeric.build_heads(sorted(labels.ids))  # reports invalid labels before any stamp is cut
    checkpoint_inputs = settings.model_dump_json(exclude=POST_TRAINING_SETTINGS)
    checkpoint_inputs += labels.serialise()
    with open_workspace(output_directory, examples, checkpoint_inputs, device) as context:
        dataset = context.dataset
        test_mask = compute_test_mask(dataset.ids, settings.test_percent)
        rows = np.flatnonzero(~test_mask)
        heads = labels.numeric.build_heads([dataset.ids[row] for row in rows])
        classes, targets = _encode_targets(labels, heads, dataset.ids)
        _validate_outputs(classes, heads, SupervisedTargets(*(t[rows] for t in targets)), settings)
        splits = split_folds(rows, _compute_strata(targets), settings.folds, settings.seed)
        for split in splits[: settings.fits]:
            _require_numeric_labels(heads, targets.numeric, split)
        repeats = _count_repeats(labels, dataset.ids, settings.oversampling)
        name = name or output_directory.resolve().name
        config = build_model_config(name, settings, dataset, rows, classes, heads)

        folds = []
        for fold_number, split in enumerate(splits[: settings.fits], 1):
            training_rows, validation_rows = split
            build_task = partial(SupervisedTask, config, settings, context, targets, split)
            epoch_rows = np.repeat(training_rows, repeats[training_rows])
            task, history = train_task(
                build_task, epoch_rows, settings, context, f"fold {fold_number}"
            )
            probabilities = calibration.calibrate_heads(task)
            validation_labels = targets.classes[validation_rows]
            has_class = validation_labels != UNLABELLED
            folds.append(
                FoldResult(history, validation_labels[has_class], probabilities[has_class])
            )
            if fold_number == 1:
                calibration.fit_embedding(task)
                limits, skills = fit_limits(task, rows)
                config = weights.save_weights(output_directory, task.network, config)
                counts = _count_labels(config, targets, training_rows)
                epoch = select_epoch(history, settings) + 1

        config = config.model_copy(
            update={
                "threshold": _select_threshold(settings, folds) if len(classes) == 2 else None,
                "limits": limits,
                "training": config.training | {"galaxies": counts, "epoch": epoch},
            }
        )
        scores: dict[str, Any] = {"validation": [_score_fold(config, f, settings) for f in folds]}
        scores |= {"skill": skills} if skills else {}
        if test_mask.any():
            scores["test"] = score_test_split(
                output_directory, config, context, labels, settings.test_percent
            )
        config = config.model_copy(update={"metrics": scores})
        report_path = output_directory / card.REPORT_FILE
        plots.plot_classifier_report(report_path, config, *zip(*folds, strict=True))
        card.write_card(output_directory, config)
        weights.save_config(output_directory, config)
    return config


def _encode_targets(
    labels: TrainingLabels, heads: Heads, ids: list[str]
) -> tuple[tuple[str, ...], SupervisedTargets]:
    """Return the class names, and the labels of `ids` as arrays."""
    names, subclass_names = zip(*(labels.classes.get(id, Label("")) for id in ids), strict=True)
    classes, class_indices = encode_labels(names)
    numeric = labels.numeric.build_targets(heads, ids)
    return classes, SupervisedTargets(class_indices, encode_labels(subclass_names)[1], numeric)


def _compute_strata(targets: SupervisedTargets) -> np.ndarray:
    """Number the combinations of class, subclass and the heads for which there are labels."""
    keys = np.column_stack([targets.classes, targets.subclasses, np.isfinite(targets.numeric)])
    return np.unique(keys, axis=0, return_inverse=True)[1]


def _count_repeats(labels: TrainingLabels, ids: list[str], exponent: float) -> np.ndarray:
    """Return each galaxy's repeats in an epoch, so that a large table does not dominate."""
    sizes = np.array([labels.table_sizes.get(id, 1) for id in ids])
    return np.rint((sizes.max() / sizes) ** exponent).astype(int)


def _count_labels(
    config: ModelConfig, targets: SupervisedTargets, rows: np.ndarray
) -> dict[str, int]:
    counts = Counter(config.classes[i] for i in targets.classes[rows] if i != UNLABELLED)
    label_counts = dict(
        zip(config.heads.columns, np.isfinite(targets.numeric[rows]).sum(0), strict=True)
    )
    names = {value.name: value.name for value in config.heads.values}
    if votes := config.heads.votes:
        names["votes"] = votes[0]
    return dict(counts) | {f"with {name}": int(label_counts[c]) for name, c in names.items()}


def _validate_outputs(
    classes: tuple[str, ...], heads: Heads, targets: SupervisedTargets, settings: TrainingSettings
) -> None:
    """Raise InputError unless each output has its own column, and each class enough galaxies."""
    counts = [int((targets.classes == index).sum()) for index in range(len(classes))]
    if (classes or not heads) and (len(classes) < 2 or min(counts) < settings.folds):
        summaries = [f"{count} {name}" for name, count in zip(classes, counts, strict=True)]
        raise InputError(
            f"A classifier needs two classes or more, with a galaxy of each in all "
            f"{settings.folds} folds. Outside the test split there are: "
            f"{', '.join(summaries[:MAX_LISTED_CLASSES])}."
        )
    column_counts = Counter(c.name for c in get_catalogue_columns(classes, heads.columns))
    if duplicates := [name for name, count in column_counts.items() if count > 1]:
        raise InputError(
            f"The catalogue would have two columns named {duplicates[0]}: rename that label."
        )


def _require_numeric_labels(
    heads: Heads, labels: np.ndarray, split: tuple[np.ndarray, np.ndarray]
) -> None:
    """Raise InputError unless each value has labels to learn from and to calibrate its error."""
    for value in heads.values:
        column = labels[:, heads.columns.index(value.name)]
        if not all(np.isfinite(column[rows]).any() for rows in split):
            raise InputError(
                f"{value.name} has too few labels for every fold to have one: reduce folds."
            )


def _select_threshold(settings: TrainingSettings, folds: list[FoldResult]) -> float:
    scores = np.concatenate([fold.probabilities[:, 1] for fold in folds])
    is_positive = np.concatenate([fold.labels == 1 for fold in folds])
    return settings.threshold or metrics.compute_curves(scores, is_positive).best_threshold


def _score_fold(
    config: ModelConfig, fold: FoldResult, settings: TrainingSettings
) -> dict[str, float]:
    scores: dict[str, float] = {}
    if config.classes:
        scores = {
            "galaxies": len(fold.labels),
            "accuracy": float((assign_classes(config, fold.probabilities) == fold.labels).mean()),
            "auc": metrics.compute_macro_scores(fold.labels, fold.probabilities)["auc"],
            "calibration_error": metrics.compute_calibration_error(fold.labels, fold.probabilities),
        }
    epoch_scores = fold.history[select_epoch(fold.history, settings)]
    return scores | {
        name.removeprefix("validation_"): score
        for name, score in epoch_scores.items()
        if name.endswith(("_rmse", "_error"))
    }
