"""Classification of the astropy unit of pixel values. astropy loads slowly and is not imported."""

import math
from typing import Any

from splusdist.core.bands import NANOMAGGY_ZERO_POINT
from splusdist.core.errors import InputError

type Unit = Any  # an astropy unit; kernel packages must not import astropy

_FLUX_ZERO_POINTS = {"Jy": 8.9, "mgy": 0.0}  # AB magnitude of one unit
_COUNT_UNITS = ("adu", "ct", "DN", "electron", "ph")
MAX_CONVERSION_MAG = 90  # a larger factor to nanomaggies does not fit float32


def is_logarithmic(unit: Unit) -> bool:
    """Return whether `unit` is a magnitude, dex or decibel unit."""
    return hasattr(unit, "function_unit") or any(
        base.is_equivalent("mag") for base in unit.decompose().bases
    )


def get_unit_zero_point(unit: Unit, error_prefix: str) -> float:
    """Return the AB magnitude of a pixel value of 1, or NaN for counts and counts per second.

    Parameters
    ----------
    unit
        An astropy unit, optionally per pixel.
    error_prefix
        Names the input and its unit in the error message, such as "image is in K".

    Raises
    ------
    InputError
        If `unit` is neither counts nor a linear flux density per unit frequency.
    """
    for pixel_suffix in () if is_logarithmic(unit) else ("", " pix-1"):
        count_units = (name + rate for name in _COUNT_UNITS for rate in ("", " s-1"))
        if any(unit == name + pixel_suffix for name in count_units):
            return math.nan
        for name, base_zero_point in _FLUX_ZERO_POINTS.items():
            base_unit = name + pixel_suffix
            if unit.is_equivalent(base_unit) and (scale := unit.to(base_unit)) > 0:
                # Cube keys contain the zero point, so remove the conversion's rounding error.
                zero_point = round(base_zero_point - 2.5 * math.log10(scale), 10)
                if abs(zero_point - NANOMAGGY_ZERO_POINT) <= MAX_CONVERSION_MAG:
                    return zero_point
    raise InputError(
        f"{error_prefix}, which is not a supported pixel unit: expected counts (ADU or electrons, "
        "optionally per second) or a flux density per pixel (such as nanomaggy, uJy or W m-2 Hz-1)"
    )
