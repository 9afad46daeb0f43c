"""Conversion of a batch of stamps to the network's input, on the network's device."""

import torch
from torch import Tensor

from splusdist.models.config import Preprocessing
from splusdist.networks.colour import compute_asinh, convert_to_rgb
from splusdist.networks.constants import get_constant
from splusdist.networks.resampling import foveate_images, resize_images

COLOUR_SOFTENING = 0.15  # fraction of white: a second stretch, which enhances faint arms


def preprocess_batch(stamps: Tensor, preprocessing: Preprocessing) -> Tensor:
    """Resize, stretch and standardise (n, channel, y, x) stamps. NaN becomes the channel's mean.

    Returns
    -------
    Tensor
        (n, channel, `preprocessing.size`, `preprocessing.size`), in channels-last memory format.
    """
    resample = foveate_images if preprocessing.rendering == "foveated" else resize_images
    images = resample(stamps, preprocessing.size)
    if preprocessing.is_framed:
        images = compute_asinh(convert_to_rgb(images).clamp(-1, 1) / COLOUR_SOFTENING)
    mean = get_constant(preprocessing.mean, images)[:, None, None]
    std = get_constant(preprocessing.std, images)[:, None, None]
    images = ((images - mean) / std).nan_to_num(0, 0, 0)
    return images.contiguous(memory_format=torch.channels_last)
