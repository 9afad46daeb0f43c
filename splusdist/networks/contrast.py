"""The contrastive loss of SimCLR (Chen et al. 2020), and its accuracy."""

import torch
from torch import Tensor
from torch.nn import functional


def compute_nt_xent(views: Tensor, temperature: float) -> Tensor:
    """Compute NT-Xent of (2n, dimension) embeddings: n first views, then n second views."""
    similarities, positive_indices = _compute_similarities(views)
    return functional.cross_entropy(similarities / temperature, positive_indices)


def compute_top5_accuracy(views: Tensor) -> Tensor:
    """Compute the fraction of views whose positive is among their five most similar views."""
    similarities, positive_indices = _compute_similarities(views)
    ranks = (similarities > similarities.gather(1, positive_indices[:, None])).sum(1)
    return (ranks < 5).float().mean()


def _compute_similarities(views: Tensor) -> tuple[Tensor, Tensor]:
    """Return the cosine similarities, -inf on the diagonal, and each view's positive's index."""
    unit_vectors = functional.normalize(views.float())
    indices = torch.arange(len(views), device=views.device)
    is_diagonal = indices[:, None] == indices
    similarities = (unit_vectors @ unit_vectors.T).masked_fill(is_diagonal, -torch.inf)
    return similarities, indices.roll(len(views) // 2)
