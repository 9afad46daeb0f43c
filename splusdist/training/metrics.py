"""Scores of a classifier and of an embedding.

scikit-learn is slow to import, so each function that uses it imports it.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from splusdist.models.config import Heads

CALIBRATION_BIN_COUNT = 10
LOG_TEMPERATURE_BOUNDS = -2, 3


class ClassifierCurves(NamedTuple):
    """The ROC and precision-recall curves, for the rule `score >= threshold`."""

    thresholds: np.ndarray  # the distinct scores, in descending order
    false_positive_rate: np.ndarray
    recall: np.ndarray
    precision: np.ndarray

    @property
    def auc(self) -> float:
        """The area under the ROC curve."""
        from sklearn.metrics import auc

        return float(auc(np.r_[0, self.false_positive_rate], np.r_[0, self.recall]))

    @property
    def best_threshold(self) -> float:
        """The midpoint of the threshold nearest (0, 1) on the ROC curve and the next lower one."""
        index = np.hypot(self.false_positive_rate, 1 - self.recall).argmin()
        return float(np.r_[self.thresholds, 0][index : index + 2].mean())


def compute_curves(scores: np.ndarray, is_positive: np.ndarray) -> ClassifierCurves:
    """Compute the curves of (n,) finite `scores` against the boolean labels `is_positive`."""
    from sklearn.metrics import confusion_matrix_at_thresholds

    _, false_positives, _, true_positives, thresholds = confusion_matrix_at_thresholds(
        is_positive, scores
    )
    # scikit-learn may count in the dtype of `scores`.
    false_positives, true_positives = false_positives.astype(int), true_positives.astype(int)
    return ClassifierCurves(
        thresholds,
        false_positives / false_positives[-1],
        true_positives / true_positives[-1],
        true_positives / (true_positives + false_positives),
    )


def compute_confusion_matrix(
    labels: np.ndarray, predicted: np.ndarray, class_count: int
) -> np.ndarray:
    """Count the galaxies by true class (rows) and predicted class (columns)."""
    from sklearn.metrics import confusion_matrix

    return confusion_matrix(labels, predicted, labels=np.arange(class_count))


def compute_macro_scores(labels: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    """Compute precision, recall, F1 and one-vs-rest AUC, averaged over the classes in `labels`."""
    from sklearn.metrics import precision_recall_fscore_support

    classes = np.unique(labels)
    precision, recall, f1, _ = precision_recall_fscore_support(
        labels, probabilities.argmax(1), labels=classes, average="macro", zero_division=0
    )
    aucs = [compute_curves(probabilities[:, index], labels == index).auc for index in classes]
    return {
        "precision": float(precision),
        "recall": float(recall),
        "f1": float(f1),
        "auc": float(np.mean(aucs)),
    }


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """Fit the divisor of (n, class) `logits` that best calibrates them for balanced classes.

    As in Platt scaling, the targets are smoothed by the rule of succession, so that a small
    validation set without errors does not drive the probabilities to 0 and 1.
    """
    class_count = logits.shape[1]
    class_sizes = np.bincount(labels)[labels, None]
    targets = (np.eye(class_count)[labels] * class_sizes + 1) / (class_sizes + class_count)

    def compute_loss(log_temperature: float) -> float:
        log_probabilities = log_softmax(logits / np.exp(log_temperature), axis=1)
        return -(targets / class_sizes * log_probabilities).sum()

    result = minimize_scalar(compute_loss, bounds=LOG_TEMPERATURE_BOUNDS, method="bounded")
    return float(np.exp(result.x))


def compute_calibration_error(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """Compute the expected calibration error: the mean |accuracy - confidence| over ten bins."""
    confidence = probabilities.max(1)
    residuals = (probabilities.argmax(1) == labels) - confidence
    bins = (confidence * CALIBRATION_BIN_COUNT).astype(int).clip(max=CALIBRATION_BIN_COUNT - 1)
    return float(np.abs(np.bincount(bins, residuals)).sum()) / len(labels)


def compute_numeric_errors(
    heads: Heads, outputs: np.ndarray, targets: np.ndarray
) -> dict[str, float]:
    """Compute the RMSE of all votes and the mean absolute error of each value that has labels.

    `outputs` and `targets` are (n, `heads.columns`); `targets` is NaN where there is no label.
    """
    residuals = dict(zip(heads.columns, np.abs(outputs - targets).T, strict=True))
    groups = {f"{value.name}_error": ([value.name], 1) for value in heads.values}
    errors = {}
    for name, (columns, power) in ({"vote_rmse": (list(heads.votes), 2)} | groups).items():
        values = np.array([residuals[column] for column in columns])
        if len(values := values[np.isfinite(values)]):
            errors[name] = float(np.mean(values**power) ** (1 / power))
    return errors


def compute_neighbour_purity(embeddings: np.ndarray, labels: np.ndarray, k: int = 10) -> float:
    """Compute the fraction of each unit vector's `k` nearest neighbours that have its label."""
    similarities = embeddings @ embeddings.T
    np.fill_diagonal(similarities, -np.inf)
    neighbour_indices = np.argsort(-similarities, axis=1)[:, :k]
    return float((labels[neighbour_indices] == labels[:, None]).mean())
