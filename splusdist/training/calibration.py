"""Adjust a trained network's heads on held-out galaxies, and fit its embedding."""

import numpy as np
import torch
from torch import Tensor, nn

from splusdist.models.outputs import decode_outputs, split_logits
from splusdist.training import metrics
from splusdist.training.labels import UNLABELLED
from splusdist.training.supervised import SupervisedTask

ONE_SIGMA_FRACTION = 0.6827
MAX_EMBEDDING_SAMPLE_SIZE = 3072  # training galaxies
EMBEDDING_REGULARISATION = 0.1  # fraction of the mean variance between the views of a galaxy


@torch.no_grad()
def calibrate_heads(task: SupervisedTask) -> np.ndarray:
    """Calibrate the class probabilities and the errors of values, in the head's parameters.

    Returns
    -------
    np.ndarray
        (validation row, class) calibrated probabilities.
    """
    config, rows, head = task.config, task.validation_rows, task.network.head
    assert head
    all_logits = task.compute_outputs(rows).logits
    logits = split_logits(config, all_logits)
    weights, biases = split_logits(config, head.weight.T), split_logits(config, head.bias[None])

    temperature = 1.0
    if config.classes:
        labels = task.targets.classes[rows]
        class_logits = logits.classes.cpu().numpy()[labels != UNLABELLED]
        temperature = metrics.fit_temperature(class_logits, labels[labels != UNLABELLED])
        weights.classes.div_(temperature)
        biases.classes.div_(temperature)

    outputs = decode_outputs(config.heads, logits).cpu().numpy()
    for index, value in enumerate(config.heads.values):
        column = config.heads.columns.index(value.name)
        residuals = outputs[:, column] - task.targets.numeric[rows, column]
        factor = np.nanquantile(np.abs(residuals) / outputs[:, column + 1], ONE_SIGMA_FRACTION)
        biases.log_errors[0, index] += np.log(factor)
    return (logits.classes / temperature).softmax(1).cpu().numpy()


@torch.no_grad()
def fit_embedding(task: SupervisedTask) -> None:
    """If no loss trained the embedding, project the features on their most repeatable axes.

    Those vary most between galaxies relative to the variation between two views of one galaxy, as
    in a linear discriminant analysis.
    """
    network, settings = task.network, task.settings
    layer = network.embed
    if settings.contrast or task.subclass_head or not isinstance(layer, nn.Linear):
        return
    rows = task.sample_training_rows(MAX_EMBEDDING_SAMPLE_SIZE)
    network.embed = nn.Identity()
    first, second = (task.compute_outputs(rows, augment=True).embedding.double() for _ in range(2))
    network.embed = layer

    within = _compute_covariance(first - second) / 2
    floor = EMBEDDING_REGULARISATION * within.diagonal().mean() + 1e-12
    variances, axes = torch.linalg.eigh(within)
    whitening = axes * (variances + floor).rsqrt()
    features = torch.cat([first, second])
    _, principal_axes = torch.linalg.eigh(_compute_covariance(features @ whitening))
    projection = (whitening @ principal_axes.flip(1)).T[: layer.out_features]
    layer.weight.zero_()[: len(projection)] = projection
    layer.bias.copy_(-layer.weight @ features.mean(0).float())


def _compute_covariance(samples: Tensor) -> Tensor:
    return samples.T.cov(correction=0)
