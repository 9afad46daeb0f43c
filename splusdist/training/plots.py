"""The plots of a training. Shaded intervals are standard deviations over the folds."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from splusdist.models.config import ModelConfig
from splusdist.models.results import assign_classes
from splusdist.training import metrics
from splusdist.training.loop import History

RATE_GRID = np.linspace(0, 1, 401)  # on which the folds' curves are averaged
RELIABILITY_BIN_COUNT = 7
DPI = 80

FoldPredictions = list[tuple[np.ndarray, np.ndarray]]  # each fold's labels and probabilities


def plot_classifier_report(
    path: Path,
    config: ModelConfig,
    histories: Sequence[History],
    labels: Sequence[np.ndarray],
    probabilities: Sequence[np.ndarray],
) -> None:
    """Write the validation plots to `path`. Each sequence has one item per fold."""
    figure = Figure((13, 8), layout="constrained")
    figure.suptitle(f"{config.name}: validation, {len(labels)} fold(s)", parse_math=False)
    (loss_axes, roc_axes, precision_axes), (accuracy_axes, confusion_axes, calibration_axes) = (
        figure.subplots(2, 3)
    )
    folds = list(zip(labels, probabilities, strict=True))
    _plot_history(loss_axes, histories, "loss", "validation_loss")
    if config.classes:
        _plot_history(accuracy_axes, histories, "validation_accuracy")
        _plot_curves(roc_axes, precision_axes, config, folds)
        _plot_confusion_matrix(confusion_axes, config, folds)
        _plot_calibration(calibration_axes, np.concatenate(labels), np.concatenate(probabilities))
    else:
        for axes in (roc_axes, precision_axes, accuracy_axes, confusion_axes, calibration_axes):
            axes.remove()
    figure.savefig(path, dpi=DPI)


def plot_encoder_report(path: Path, config: ModelConfig, history: History) -> None:
    """Write the loss and top-5 accuracy by epoch to `path`."""
    figure = Figure((9, 4), layout="constrained")
    figure.suptitle(config.name, parse_math=False)
    loss_axes, accuracy_axes = figure.subplots(1, 2)
    _plot_history(loss_axes, [history], "loss")
    _plot_history(accuracy_axes, [history], "top5_accuracy")
    figure.savefig(path, dpi=DPI)


def _plot_mean_and_std(axes: Axes, x: np.ndarray, y_by_fold: Sequence, label: str) -> None:
    mean, std = np.mean(y_by_fold, 0), np.std(y_by_fold, 0)
    (line,) = axes.plot(x, mean, label=label, marker="o" if len(x) < 5 else "")
    axes.fill_between(x, mean - std, mean + std, color=line.get_color(), alpha=0.25, linewidth=0)
    axes.legend()


def _plot_history(axes: Axes, histories: Sequence[History], *score_names: str) -> None:
    epochs = np.arange(len(histories[0])) + 1
    for name in score_names:
        values = [[scores[name] for scores in history] for history in histories]
        _plot_mean_and_std(axes, epochs, values, name.replace("_", " "))
    axes.set(xlabel="epoch")


def _plot_curves(
    roc_axes: Axes, precision_axes: Axes, config: ModelConfig, folds: FoldPredictions
) -> None:
    for index, name in enumerate(config.classes):
        curves = [
            metrics.compute_curves(probabilities[:, index], labels == index)
            for labels, probabilities in folds
        ]
        aucs = [curve.auc for curve in curves]
        recalls = [
            np.interp(RATE_GRID, np.r_[0, curve.false_positive_rate], np.r_[0, curve.recall])
            for curve in curves
        ]
        precisions = [curve.precision[np.searchsorted(curve.recall, RATE_GRID)] for curve in curves]
        uncertainty = f" ± {np.std(aucs):.3f}" if len(folds) > 1 else ""
        roc_label = f"{name}: AUC {np.mean(aucs):.3f}{uncertainty}"
        _plot_mean_and_std(roc_axes, RATE_GRID, recalls, roc_label)
        _plot_mean_and_std(precision_axes, RATE_GRID, precisions, name)
    roc_axes.set(xlabel="false positive rate", ylabel="recall")
    precision_axes.set(xlabel="recall", ylabel="precision")


def _plot_confusion_matrix(axes: Axes, config: ModelConfig, folds: FoldPredictions) -> None:
    class_count = len(config.classes)
    matrices = [
        metrics.compute_confusion_matrix(labels, assign_classes(config, probabilities), class_count)
        for labels, probabilities in folds
    ]
    mean, std = np.mean(matrices, 0), np.std(matrices, 0)
    axes.imshow(mean, cmap="Blues", vmax=2 * mean.max(), vmin=0)
    for (row, column), count in np.ndenumerate(mean):
        text = f"{count:.1f} ± {std[row, column]:.1f}" if len(folds) > 1 else f"{count:.0f}"
        axes.text(column, row, text, ha="center", va="center", size=min(11, 36 / class_count))
    axes.set_xticks(range(class_count), config.classes)
    axes.set_yticks(range(class_count), config.classes)
    axes.set(xlabel="predicted", ylabel="true")


def _plot_calibration(axes: Axes, labels: np.ndarray, probabilities: np.ndarray) -> None:
    one_hot_labels = np.eye(probabilities.shape[1])[labels].ravel()
    bins = (probabilities.ravel() * RELIABILITY_BIN_COUNT).astype(int)
    bins = bins.clip(max=RELIABILITY_BIN_COUNT - 1)
    counts = np.bincount(bins)
    is_occupied = counts > 0
    predicted, observed = (
        np.bincount(bins, values)[is_occupied] / counts[is_occupied]
        for values in (probabilities.ravel(), one_hot_labels)
    )
    standard_errors = np.sqrt(predicted * (1 - predicted) / counts[is_occupied])
    axes.plot((0, 1), (0, 1), ":", color="grey")
    axes.errorbar(predicted, observed, standard_errors, fmt="o")
    axes.set(xlabel="predicted probability", ylabel="observed frequency")
