"""The layout of a network's logits, and their conversion to a model's numeric columns."""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from splusdist.models.config import Heads, ModelConfig
from splusdist.networks.constants import get_constant

MAX_VOTE_LOGIT = 30  # keeps the exponential within float32


class Logits(NamedTuple):
    """The logits of each head, as (n, its width)."""

    classes: Tensor
    votes: Tensor
    consensus: Tensor
    values: Tensor  # standardised
    log_errors: Tensor  # of the standardised values


def split_logits(config: ModelConfig, logits: Tensor) -> Logits:
    """Split (n, `config.logit_count`) `logits` by head."""
    heads = config.heads
    widths = [len(config.classes), len(heads.votes), len(heads.consensus), *[len(heads.values)] * 2]
    return Logits(*logits.split(widths, 1))


def compute_log_answer_probabilities(heads: Heads, vote_logits: Tensor) -> Tensor:
    """Compute the log-softmax of (n, vote) logits within each question."""
    clamped = vote_logits.clamp(-MAX_VOTE_LOGIT, MAX_VOTE_LOGIT)
    same_question, _ = _build_tree_matrices(heads)
    return clamped - (clamped.exp() @ _get_matrix(same_question, clamped)).log()


def compute_vote_fractions(heads: Heads, log_answer_probabilities: Tensor) -> Tensor:
    """Multiply each answer's probability by those of the answers that lead to it."""
    _, is_on_path = _build_tree_matrices(heads)
    return (log_answer_probabilities @ _get_matrix(is_on_path, log_answer_probabilities)).exp()


def decode_outputs(heads: Heads, logits: Logits) -> Tensor:
    """Return the (n, column) values of `heads.columns`."""
    votes = compute_vote_fractions(heads, compute_log_answer_probabilities(heads, logits.votes))
    means = get_constant(tuple(value.mean for value in heads.values), votes)
    stds = get_constant(tuple(value.std for value in heads.values), votes)
    values_and_errors = torch.stack(
        [logits.values * stds + means, logits.log_errors.exp() * stds], 2
    )
    return torch.cat([logits.consensus.sigmoid(), values_and_errors.flatten(1), votes], 1)


@cache
def _build_tree_matrices(heads: Heads) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return two flat (vote, vote) matrices: the same question, and row on the path to column."""
    questions = {vote: question for question in heads.questions for vote in question.votes}
    pairs = [(row, column) for row in heads.votes for column in heads.votes]
    return (
        tuple(float(questions[row] == questions[column]) for row, column in pairs),
        tuple(float(row in heads.get_path(column)) for row, column in pairs),
    )


def _get_matrix(flat_values: tuple[float, ...], like: Tensor) -> Tensor:
    return get_constant(flat_values, like).view(like.shape[1], like.shape[1])
