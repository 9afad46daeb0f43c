"""An encoder with its heads: one forward pass returns the embedding, logits and features."""

from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

FLIP_AXES = ((), (-1,), (-2,), (-2, -1))
MAX_NOVELTY_AXES = 128
NOVELTY_REGULARISATION = 0.01  # fraction of the mean variance that is added to each variance


class PerceptronEncoder(nn.Module):
    """An encoder of catalogue columns, which are passed as the channels of a single pixel."""

    middle_width, width = 128, 64

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channel_count, self.middle_width, 1)
        self.dropout = nn.Dropout(0.2)
        self.second = nn.Conv2d(self.middle_width, self.width, 1)

    def forward(self, columns: Tensor) -> tuple[Tensor, Tensor]:
        middle_maps = nn.functional.silu(self.first(columns))
        return middle_maps, nn.functional.silu(self.second(self.dropout(middle_maps)))


def build_encoder(architecture: str, channel_count: int) -> Any:
    """Build an encoder with random weights on the default device.

    Returns
    -------
    nn.Module
        Maps (n, `channel_count`, y, x) images to the middle and last feature maps, which have
        `middle_width` and `width` channels.
    """
    if architecture == "perceptron":
        return PerceptronEncoder(channel_count)

    from splusdist.networks import timm_encoders

    match architecture:
        case "convnext_pico" | "convnext_tiny":
            return timm_encoders.ConvNeXtEncoder(architecture, channel_count)
        case "efficientnet_b2":
            return timm_encoders.EfficientNetEncoder(architecture, channel_count)
        case "resnet18" | "resnet34":
            return timm_encoders.ResNetEncoder(architecture, channel_count)
        case "resnet34_fine":
            return timm_encoders.ResNetEncoder("resnet34", channel_count, has_fine_stem=True)
    raise ValueError(f"unknown architecture {architecture!r}")


class NetworkOutputs(NamedTuple):
    features: Tensor  # pooled middle maps: the last maps do not separate non-galaxies from galaxies
    embedding: Tensor  # (n, dimension), not normalised
    logits: Tensor  # (n, logit); (n, 0) for an encoder


class Novelty(nn.Module):
    """The Mahalanobis distance of normalised features from those of the training set.

    The covariance is that of probabilistic PCA: principal axes, and one residual variance.
    """

    # The buffer names are state-dict keys.
    centre: Tensor
    axes: Tensor
    spreads: Tensor  # standard deviation along each axis, then of the residual

    def __init__(self, width: int) -> None:
        super().__init__()
        axis_count = min(MAX_NOVELTY_AXES, width // 2)
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("axes", torch.zeros(width, axis_count))
        self.register_buffer("spreads", torch.ones(axis_count + 1))

    def fit_distribution(self, features: Tensor) -> None:
        """Estimate the mean and covariance from (n, width) training features."""
        directions = nn.functional.normalize(features.double())
        variances, axes = torch.linalg.eigh(directions.T.cov())
        residual_count = len(axes) - self.axes.shape[1]
        residual_variance = variances[:residual_count].mean(0, keepdim=True)
        variances = torch.cat([variances[residual_count:], residual_variance])
        self.centre.copy_(directions.mean(0))
        self.axes.copy_(axes[:, residual_count:])
        self.spreads.copy_((variances + NOVELTY_REGULARISATION * variances.mean() + 1e-12).sqrt())

    def forward(self, features: Tensor) -> Tensor:
        offsets = nn.functional.normalize(features) - self.centre
        projections = offsets @ self.axes
        residuals = (offsets - projections @ self.axes.T).norm(dim=1, keepdim=True)
        return (torch.cat([projections, residuals], 1) / self.spreads).norm(dim=1)


class Network(nn.Module):
    """An encoder, an embedding layer and, if `logit_count` > 0, prediction and novelty heads.

    With `mirrored`, the outputs in `eval` mode are means over the four flips of each image.
    """

    def __init__(
        self,
        architecture: str,
        channel_count: int,
        dimension: int,
        logit_count: int,
        mirrored: bool = False,
    ) -> None:
        super().__init__()
        self.mirrored = mirrored
        self.encoder = build_encoder(architecture, channel_count)
        width = self.encoder.width
        self.embed = nn.Identity() if dimension == width else nn.Linear(width, dimension)
        self.head = nn.Linear(width, logit_count) if logit_count else None
        self.novelty = Novelty(self.encoder.middle_width) if logit_count else None

    def forward(self, images: Tensor) -> NetworkOutputs:
        if self.training or not self.mirrored:
            return self.apply_heads(*self.encoder(images))
        flipped_images = torch.cat([images.flip(axes) for axes in FLIP_AXES])
        outputs = self.apply_heads(*self.encoder(flipped_images))
        shape = len(FLIP_AXES), len(images)
        return NetworkOutputs(*(output.unflatten(0, shape).mean(0) for output in outputs))

    def apply_heads(self, middle_maps: Tensor, last_maps: Tensor) -> NetworkOutputs:
        """Pool the encoder's feature maps and apply the heads, always in float32."""
        with torch.autocast(last_maps.device.type, enabled=False):
            pooled = last_maps.float().mean((2, 3))
            logits = self.head(pooled) if self.head else pooled[:, :0]
            return NetworkOutputs(middle_maps.float().mean((2, 3)), self.embed(pooled), logits)

    def convert_pretrained_weights(self, pretrained: dict[str, Tensor]) -> dict[str, Tensor]:
        """Convert an ImageNet state dict to this network's keys, shapes and channel count."""
        stem_key = f"{self.encoder.stem_name}.weight"
        weights = {  # some pretrained models store linear layers as 1 × 1 convolutions
            key: pretrained[key] if key == stem_key else pretrained[key].view(tensor.shape)
            for key, tensor in self.encoder.state_dict().items()
        }
        channel_count = self.encoder.get_parameter(stem_key).shape[1]
        # Distributing the three colour filters over the bands preserves the response to grey.
        repeated_filters = weights[stem_key].repeat_interleave(channel_count, 1)
        weights[stem_key] = repeated_filters.unflatten(1, (-1, 3)).sum(2) / channel_count
        return {f"encoder.{key}": tensor for key, tensor in weights.items()}


def zero_residual_branches(network: nn.Module) -> None:
    """Initialise each ResNet block to equal its shortcut (Goyal et al. 2017).

    After 16 random blocks, two views of a galaxy have little in common but their total flux.
    """
    for module in network.modules():
        if zero_last_norm := getattr(module, "zero_init_last", None):
            zero_last_norm()


def fold_normalisation(encoder: nn.Module) -> None:
    """Fold each batch norm of an encoder in `eval` mode into the preceding convolution."""
    for parent in list(encoder.modules()):
        # timm registers each batch norm directly after the convolution that it normalises.
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                # timm's BatchNormAct2d also contains the activation.
                setattr(parent, norm_name, getattr(norm, "act", nn.Identity()))
