"""Constant tensors that are copied to a device once."""

from functools import cache

import torch
from torch import Tensor


def get_constant(values: tuple[float, ...], like: Tensor) -> Tensor:
    """Return `values` as a shared, read-only tensor with the dtype and device of `like`.

    `like.new_tensor(values)` synchronises a CUDA stream, which a CUDA graph cannot capture.
    """
    return _create_constant(values, like.dtype, like.device)


@cache
def _create_constant(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    # Never evicted: a captured CUDA graph keeps the address of the tensor, not a reference.
    with torch.inference_mode(False):  # autograd rejects inference tensors
        return torch.tensor(values, dtype=dtype, device=device)
