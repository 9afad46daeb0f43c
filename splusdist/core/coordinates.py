"""Conversion of sky positions to unit vectors and to IAU names."""

import numpy as np

_NAME_TEMPLATE = b"J000000.00+000000.0"
_RA_CENTISECONDS_PER_DEGREE = 24_000  # seconds of time
_DEC_DECIARCSEC_PER_DEGREE = 36_000


def compute_unit_vectors(ra: np.ndarray | float, dec: np.ndarray | float) -> np.ndarray:
    """Convert positions to Cartesian unit vectors.

    Distances between the vectors are chord lengths, so RA = 0 and the poles need no special case.

    Parameters
    ----------
    ra, dec
        Scalars or arrays of shape (n,), in degrees.

    Returns
    -------
    Array of shape (3,) or (n, 3).
    """
    ra, dec = np.radians(ra), np.radians(dec)
    return np.stack([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)], axis=-1)


def format_position_names(ra: np.ndarray, dec: np.ndarray) -> list[str]:
    """Format positions as `Jhhmmss.ss+ddmmss.s`, truncated as the IAU specifies.

    Parameters
    ----------
    ra, dec
        Arrays of shape (n,), in degrees.
    """
    hhmmssss = _pack_sexagesimal((ra % 360 * _RA_CENTISECONDS_PER_DEGREE).astype(int), 100)
    ddmmsss = _pack_sexagesimal((abs(dec) * _DEC_DECIARCSEC_PER_DEGREE).astype(int), 10)
    digits = hhmmssss * 10**7 + ddmmsss

    # Fill one character position of all names at a time, from the right.
    characters = np.tile(np.frombuffer(_NAME_TEMPLATE, np.uint8), (len(ra), 1))
    for position in np.flatnonzero(np.all(characters == ord("0"), axis=0))[::-1]:
        digits, last_digit = np.divmod(digits, 10)
        characters[:, position] = ord("0") + last_digit
    characters[dec < 0, _NAME_TEMPLATE.index(b"+")] = ord("-")
    names = characters.view(f"S{len(_NAME_TEMPLATE)}").ravel()
    return [name.decode() for name in names.tolist()]


def _pack_sexagesimal(ticks: np.ndarray, ticks_per_second: int) -> np.ndarray:
    """Return integers whose decimal digits are hours (or degrees), minutes, seconds and ticks."""
    total_minutes, remaining_ticks = np.divmod(ticks, 60 * ticks_per_second)
    hours, minutes = np.divmod(total_minutes, 60)
    return (hours * 100 + minutes) * 100 * ticks_per_second + remaining_ticks
