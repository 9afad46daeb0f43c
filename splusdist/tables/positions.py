"""Parsing of sky positions in user tables."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from splusdist.core.error_collection import ErrorCollector
from splusdist.tables.cells import clean_text, parse_numbers
from splusdist.tables.table import UserTable

_SUFFIXES = ("", "_d", "_deg", "deg", "j2000", "_j2000", "_icrs", "_1", "_", "_dual")
RA_ALIASES = (*(f"ra{suffix}" for suffix in _SUFFIXES), "alpha_j2000", "right_ascension")
DEC_ALIASES = (
    *(f"{stem}{suffix}" for suffix in _SUFFIXES for stem in ("dec", "de")),
    "delta_j2000",
    "declination",
)
_SEXAGESIMAL = (
    r"^(?P<sign>[-+−–]?)\s*(?P<leading>\d+(?:\.\d*)?)(?P<unit_symbol>[ :hdʰ°º])\s*"
    r"(?:(?P<minutes>\d+(?:\.\d*)?)(?:[ :mᵐ'′’]+"
    r"(?:(?P<seconds>\d+(?:\.\d*)?)\s*(?:[sˢ\"″”]|'')?)?)?)?$"
)
_DEGREES_PER_HOUR = 15
_DEGREES_PER_UNIT = {r"h|hrs?|hours?|hourangle": _DEGREES_PER_HOUR, r"rad\w*": 180 / np.pi}


def read_positions(table: UserTable) -> tuple[np.ndarray, np.ndarray]:
    """Parse the position columns of `table`.

    Cells are decimal (in degrees, unless the column has another unit) or sexagesimal (in hours
    for RA and degrees for Dec).

    Returns
    -------
    ra, dec
        Arrays of shape (row_count,), in degrees. RA is wrapped to [0, 360).

    Raises
    ------
    InputError
        Naming all rows whose position is blank, malformed or out of range.
    """
    with ErrorCollector() as collector:
        with collector.capture_errors():
            ra = _read_angles(table, RA_ALIASES, _DEGREES_PER_HOUR, min_deg=-180, max_deg=360)
        with collector.capture_errors():
            dec = _read_angles(table, DEC_ALIASES, 1, min_deg=-90, max_deg=90)
    return ra % 360, dec


def _read_angles(
    table: UserTable,
    aliases: tuple[str, ...],
    sexagesimal_unit_deg: int,
    min_deg: int,
    max_deg: int,
) -> np.ndarray:
    table.require_columns(aliases)
    name, unit = str(table.find_column(aliases)), table.get_unit(aliases)
    angles, is_not_decimal = parse_numbers(table.columns[name], is_small=True)
    if re.fullmatch(r"[hd]+:?m+:?s+", unit.strip('"')):  # a plain number would be hhmmss
        decimal_rows = np.flatnonzero(np.isfinite(angles))
        table.reject_rows(decimal_rows, lambda row: f"{name} has lost its separators")
    for unit_pattern, degrees_per_unit in _DEGREES_PER_UNIT.items():
        if re.fullmatch(unit_pattern, unit):
            angles *= degrees_per_unit
    if (text_rows := np.flatnonzero(is_not_decimal)).size:
        cells = clean_text(table.columns[name].take(text_rows)).combine_chunks()
        angles[text_rows] = _parse_sexagesimal(cells, sexagesimal_unit_deg)

    def format_message(row: int) -> str:
        cell = table.get_cell(aliases, row)
        if not np.isnan(angles[row]):
            return f"{name} is {cell}, outside {min_deg} to {max_deg} degrees"
        return f"{name} is {cell!r}, not an angle" if is_not_decimal[row] else f"{name} is blank"

    is_in_range = (min_deg <= angles) & (angles <= max_deg)
    table.reject_rows(np.flatnonzero(~is_in_range), format_message)
    return angles


def _parse_sexagesimal(cells: pa.Array, default_unit_deg: int) -> np.ndarray:
    """Return degrees, or NaN if invalid. astropy's parser would take minutes per million rows."""
    groups = pc.extract_regex(pc.utf8_lower(pc.replace_substring(cells, ",", ".")), _SEXAGESIMAL)
    sign, leading, unit_symbol, minutes, seconds = groups.flatten()  # null where there is no match

    def is_one_of(group: pa.Array, *symbols: str) -> np.ndarray:
        return pc.is_in(group, pa.array(symbols)).to_numpy(zero_copy_only=False)

    leading, minutes, seconds = (
        pc.utf8_lpad(group, 1, "0").cast(pa.float64()).to_numpy(zero_copy_only=False)
        for group in (leading, minutes, seconds)
    )
    unit_deg = np.select(
        [is_one_of(unit_symbol, *"hʰ"), is_one_of(unit_symbol, *"d°º")],
        [_DEGREES_PER_HOUR, 1],
        default_unit_deg,
    )
    absolute_deg = (leading + minutes / 60 + seconds / 3600) * unit_deg
    # Rounding can produce 60.0. Hours are invalid for a declination.
    is_valid = (minutes <= 60) & (seconds <= 60) & (unit_deg <= default_unit_deg)
    signed_deg = np.where(is_one_of(sign, "", "+"), absolute_deg, -absolute_deg)
    return np.where(is_valid, signed_deg, np.nan)
