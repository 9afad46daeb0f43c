"""The losses of a classifier's heads. A galaxy contributes to those for which it has labels."""

import torch
from torch import Tensor
from torch.nn import functional

from splusdist.models.config import Heads
from splusdist.models.outputs import (
    Logits,
    compute_log_answer_probabilities,
    compute_vote_fractions,
)
from splusdist.networks.constants import get_constant
from splusdist.training.labels import UNLABELLED

# Relative to the cross-entropy of the classes.
VOTE_WEIGHT, VOTE_SQUARED_ERROR_WEIGHT = 2.0, 6.0
CONSENSUS_WEIGHT = 0.5
VALUE_WEIGHT = 0.3  # its gradient does not vanish at the optimum, so more would add noise


def compute_class_loss(
    logits: Tensor, labels: Tensor, class_weights: Tensor, smoothing: float = 0
) -> Tensor:
    """Compute the weighted mean cross-entropy, in which an UNLABELLED galaxy counts as 0."""
    total = functional.cross_entropy(
        logits,
        labels,
        class_weights,
        ignore_index=UNLABELLED,
        reduction="sum",
        label_smoothing=smoothing,
    )
    return total / torch.where(labels == UNLABELLED, 1, class_weights[labels]).sum()


def compute_numeric_loss(heads: Heads, logits: Logits, targets: Tensor) -> Tensor:
    """Compute the mean loss of the other heads, for (n, `heads.columns`) `targets` with NaN."""
    widths = [len(heads.consensus), 2 * len(heads.values), len(heads.votes)]
    consensus, values, votes = targets.nan_to_num().split(widths, 1)
    has_consensus, has_value, has_vote = targets.isfinite().split(widths, 1)

    # A question's fractions sum to that of the volunteers who reached it, which is its weight.
    log_probabilities = compute_log_answer_probabilities(heads, logits.votes)
    vote_errors = (compute_vote_fractions(heads, log_probabilities) - votes) * has_vote
    loss = VOTE_SQUARED_ERROR_WEIGHT * vote_errors.square().sum()
    loss -= VOTE_WEIGHT * (votes * log_probabilities).sum()

    loss += CONSENSUS_WEIGHT * functional.binary_cross_entropy_with_logits(
        logits.consensus, consensus, has_consensus.float(), reduction="sum"
    )

    # Laplace's likelihood: its centre is the median, which minimises the absolute error.
    means = get_constant(tuple(value.mean for value in heads.values), targets)
    stds = get_constant(tuple(value.std for value in heads.values), targets)
    residuals = (values[:, ::2] - means) / stds - logits.values
    value_losses = residuals.abs() * (-logits.log_errors).exp() + logits.log_errors
    loss += VALUE_WEIGHT * (value_losses * has_value[:, ::2]).sum()
    return loss / len(targets)
