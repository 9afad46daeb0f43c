"""Validation and conversion of user-supplied arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from splusdist.core.errors import InputError
from splusdist.core.units import Unit, is_logarithmic

MAX_SIZE_PX = 12_000  # a full S-PLUS field is 11,000 × 11,000 pixels
_SHAPE_NAMES = {0: "a number", 2: "(y, x)", 3: "(band, y, x)"}


def convert_to_floats(
    array: ArrayLike, name: str, allowed_ndims: tuple[int, ...] = (2,)
) -> np.ndarray:
    """Convert an array to native-endian, C-ordered floats, with NaN where it is masked.

    Parameters
    ----------
    array
        A plain or masked array, a Quantity, NDData, or a list of these.
    name
        The parameter name to use in an InputError.
    allowed_ndims
        The accepted numbers of dimensions.

    Returns
    -------
    numpy.ndarray
        Values in the unit that `get_unit` returns. It may share memory with `array`.
    """
    if (unit := get_unit(array)) is not None:
        if is_logarithmic(unit):
            raise InputError(f"{name} is in {unit}, but its values must be linear in flux")
        if isinstance(array, list | tuple):
            array = [
                np.where(np.ma.getmask(plane), np.nan, convert_to_unit(plane, name, [unit]))
                for plane in array
            ]
    values = np.asarray(array)
    if values.dtype.kind not in "fiub":
        raise InputError(f"{name} must contain real numbers, not {values.dtype}")
    if values.ndim not in allowed_ndims or values.size == 0:
        expected = " or ".join(_SHAPE_NAMES[ndim] for ndim in allowed_ndims)
        raise InputError(f"{name} must be {expected}, but its shape is {values.shape}")
    if max(values.shape, default=0) > MAX_SIZE_PX:
        raise InputError(f"{name} has shape {values.shape}; the limit is {MAX_SIZE_PX} per axis")
    values = np.asarray(values, np.float32 if values.itemsize <= 4 else np.float64, order="C")
    return np.where(np.ma.getmask(array), np.nan, values) if np.ma.is_masked(array) else values


def get_unit(array: Any) -> Unit | None:
    """Return the unit of a Quantity or NDData, or of the first in a list; None if it has none."""
    if isinstance(array, list | tuple):
        return next((unit for unit in map(get_unit, array) if unit is not None), None)
    unit = getattr(array.data if np.ma.isMaskedArray(array) else array, "unit", None)
    return unit if hasattr(unit, "is_equivalent") and unit != "" else None


def convert_to_unit(value: Any, name: str, units: Sequence[Unit | str]) -> Any:
    """Return a Quantity's values in the first equivalent of `units`, or a plain `value` as is."""
    if (unit := get_unit(value)) is None:
        return value
    for target_unit in units:
        if unit.is_equivalent(target_unit):
            return unit.to(target_unit, np.asarray(value))
    raise InputError(f"{name} is in {unit}, which cannot be converted to {units[0]}")


def validate_pixel_map(array: ArrayLike, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Return `array` with 0 where masked; raise InputError unless it has the image's `shape`."""
    values = np.asarray(np.ma.filled(array, 0), order="C")
    if values.shape != shape:
        raise InputError(f"{name} has shape {values.shape}, but the image has {shape}")
    return values
