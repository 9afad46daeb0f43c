"""The footprints of all sources, by hysteresis thresholding of the detection image."""

import numpy as np
from scipy.ndimage import label

from splusdist.kernels.image.filters import dilate_mask, smooth_gaussian
from splusdist.kernels.jit import Image, Mask, f32
from splusdist.kernels.segmentation.detection_image import (
    COARSE_SIGMA_PX,
    FINE_SIGMA_PX,
    DetectionImage,
)

FOOTPRINT_MARGIN_PX = 3.0  # includes the flux below the detection threshold
MIN_PEAK_SNR = 4.5  # in the finely smoothed image

_CLIP_LEVEL = 3  # in units of the sky noise
_LOW_THRESHOLD_SNR, _HIGH_THRESHOLD_SNR = 2, 4  # in the coarsely smoothed image


def smooth_clipped_image(image: Image) -> Image:
    """Smooth coarsely after clipping bright pixels, so that cores do not spread into the sky."""
    return smooth_gaussian(np.minimum(image, f32(_CLIP_LEVEL)), COARSE_SIGMA_PX)


def find_source_mask(detection: DetectionImage) -> Mask:
    """Return the footprints of all sources, with their margins."""
    smoothed = smooth_gaussian(detection.image, FINE_SIGMA_PX)
    return dilate_mask(find_footprints(detection, detection.image, smoothed), FOOTPRINT_MARGIN_PX)


def find_footprints(detection: DetectionImage, image: Image, smoothed: Image) -> Mask:
    """Return the components above 2σ after coarse smoothing that contain a secure detection.

    `image` is the detection image or a residual of it, and `smoothed` is `image` smoothed by
    FINE_SIGMA_PX.
    """
    coarse, noise = smooth_clipped_image(image), detection.compute_smoothed_noise(COARSE_SIGMA_PX)
    point_mask = smoothed > MIN_PEAK_SNR * detection.compute_smoothed_noise(FINE_SIGMA_PX)
    labels, count = label((coarse > _LOW_THRESHOLD_SNR * noise) | point_mask, np.ones((3, 3)))
    is_detected = np.zeros(count + 1, bool)
    is_detected[labels[(coarse > _HIGH_THRESHOLD_SNR * noise) | point_mask]] = True
    return is_detected.take(labels)
