"""Grad-CAM (Selvaraju et al. 2017): the image regions that increase a network's score."""

import math
from collections.abc import Callable
from contextlib import ExitStack

import torch
from torch import Tensor
from torch.nn import functional

from splusdist.networks.network import FLIP_AXES, Network, NetworkOutputs

ScoreFunction = Callable[[NetworkOutputs], Tensor]

SKY_QUANTILE = 0.25
MIN_LAST_MAP_CELLS = 4  # across; fewer cannot locate anything
MIN_FINE_MAP_CELLS = 6


def compute_grad_cam(network: Network, images: Tensor, compute_score: ScoreFunction) -> Tensor:
    """Compute a heat map for each of the preprocessed (n, channel, y, x) `images`.

    Returns
    -------
    Tensor
        (n, y, x) contributions to `compute_score(outputs)`, scaled to the range 0 to 1.
    """
    with torch.no_grad():
        is_coarse = network.encoder(images[:1])[1].shape[-1] < MIN_LAST_MAP_CELLS
    uses_middle_maps = is_coarse or network.encoder.mixes_last_maps
    attribute_score = _attribute_to_middle_maps if uses_middle_maps else _attribute_to_last_maps
    # The flips also cancel the offset of coarse cells from the pixels that they are drawn on.
    attributions = [
        attribute_score(network, images.flip(axes), compute_score).flip(axes)
        for axes in (FLIP_AXES if network.mirrored or is_coarse else FLIP_AXES[:1])
    ]
    heat_maps = torch.stack(attributions).mean(0).relu()
    return heat_maps / heat_maps.amax((1, 2), keepdim=True).clamp(min=1e-12)


def _attribute_to_last_maps(
    network: Network, images: Tensor, compute_score: ScoreFunction
) -> Tensor:
    """Weight the last maps by their mean gradients, which are uninformative for earlier maps."""
    with torch.no_grad():
        middle_maps, last_maps = network.encoder(images)
    with torch.enable_grad():
        score = compute_score(network.apply_heads(middle_maps, last_maps.requires_grad_())).sum()
    (gradient,) = torch.autograd.grad(score, last_maps)
    heat_maps = (gradient.mean((2, 3), keepdim=True) * last_maps.detach()).sum(1, keepdim=True)
    # A strided convolution centres its first cell on the first pixel, and ends before the last.
    size_px, cell_count = images.shape[-1], last_maps.shape[-1]
    heat_maps = functional.pad(heat_maps, (0, 1, 0, 1), "replicate")
    stride = 2 ** math.ceil(math.log2(size_px / cell_count))
    heat_maps = functional.interpolate(
        heat_maps, cell_count * stride + 1, mode="bilinear", align_corners=True
    )
    return heat_maps[:, 0, :size_px, :size_px]


def _attribute_to_middle_maps(
    network: Network, images: Tensor, compute_score: ScoreFunction
) -> Tensor:
    """Weight each cell of the middle maps by its own gradient.

    Cells are taken relative to blank sky, because the following norm is invariant to their scale.
    """
    with torch.no_grad():
        sky = images.flatten(2).quantile(SKY_QUANTILE, 2)[:, :, None, None]
        sky_maps, _ = _run_to_fine_maps(network, sky.expand_as(images))
    with torch.enable_grad():
        maps, outputs = _run_to_fine_maps(network, images.detach().requires_grad_())
        (gradient,) = torch.autograd.grad(compute_score(outputs).sum(), maps)
    heat_maps = (gradient * (maps.detach() - sky_maps)).sum(1, keepdim=True)
    return functional.interpolate(heat_maps, images.shape[-1], mode="bilinear")[:, 0]


def _run_to_fine_maps(network: Network, images: Tensor) -> tuple[Tensor, NetworkOutputs]:
    """Return the middle maps, or the last finer ones if those are coarse, and the outputs."""
    layer_maps: list[Tensor] = []
    with ExitStack() as hooks:
        for layer in network.encoder.children():
            hooks.enter_context(
                layer.register_forward_hook(lambda *call: layer_maps.append(call[2]))
            )
        middle_maps, last_maps = network.encoder(images)
    fine_maps = (
        maps
        for maps in [middle_maps, *reversed(layer_maps)]
        if maps.shape[-1] >= MIN_FINE_MAP_CELLS
    )
    return next(fine_maps, middle_maps), network.apply_heads(middle_maps, last_maps)
