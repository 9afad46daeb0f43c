"""The stretch of `core.sdss_colours`, on batches of stamps."""

from torch import Tensor

from splusdist.core.sdss_colours import BAND_WEIGHTS, SLOPE, SOFTENING
from splusdist.networks.constants import get_constant


def compute_asinh(values: Tensor) -> Tensor:
    """Compute asinh several times faster than `torch.asinh`, which is not vectorised on a CPU."""
    squares = values * values
    return (values.abs() + squares / (1 + (1 + squares).sqrt())).log1p().copysign(values)


def convert_to_rgb(gri: Tensor) -> Tensor:
    """Convert (..., gri, y, x) in nanomaggies per square arcsec to (..., RGB, y, x); 1 is white.

    Negative values are not clipped, so the sky level stays at zero for any noise level.
    """
    weighted = gri * get_constant(BAND_WEIGHTS, gri)[:, None, None]
    intensity = weighted.mean(-3, keepdim=True).abs().clamp(min=1e-6)
    return (weighted * (SLOPE * compute_asinh(intensity / SOFTENING) / intensity)).flip(-3)
