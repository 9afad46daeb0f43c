"""Vectorised conversion of a column's cells to numbers or normalised text."""

import unicodedata
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

BLANK_VALUES = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-", "--")
NUMBER_PATTERN = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)$"
_LEADING_GROUP = r"^[+-]?[1-9]\d{0,2}"
AMBIGUOUS_NUMBER_PATTERN = rf"{_LEADING_GROUP}([.,])\d{{3}}$"  # 1,200 may be 1200 or 1.2
_COMMA_GROUPED = rf"{_LEADING_GROUP}(,\d{{3}}){{1,3}}(\.\d*|,\d{{3}})$"  # 1,200.5 or 1,200,000
_POINT_GROUPED = rf"{_LEADING_GROUP}(\.\d{{3}}){{1,3}}(,\d*|\.\d{{3}})$"  # 1.200,5 or 1.200.000
_POINT_DECIMAL = r"^[+-]?\d*\.\d+([eE][+-]?\d+)?$"
_COMMA_DECIMAL = r"^[+-]?\d*,\d+([eE][+-]?\d+)?$"
_INVISIBLE = (
    "[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]"  # soft hyphen, zero width, direction
)
_CAST_SAMPLE_ROWS = 1000
_EXPORT_ARTEFACTS = {
    r"^'([=+\-@])": r"\1",  # the apostrophe that escapes a spreadsheet formula
    r"^b'\s*(.*?)\s*'$": r"\1",  # the repr of Python bytes, in some catalogue exports
}


def parse_numbers(
    column: pa.ChunkedArray, is_small: bool = False, decimal_commas: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Parse a column of any scalar type as float64.

    Parameters
    ----------
    column
        The cells, of length n.
    is_small
        Whether the quantity never reaches 1,000. If so 1,200 is 1.2, unless another cell has a
        thousands separator.
    decimal_commas
        Whether the table uses decimal commas. If so 1.200 is ambiguous too.

    Returns
    -------
    values
        Array of shape (n,), with NaN for blank and invalid cells.
    is_invalid
        Mask of shape (n,), true for the cells that are neither numeric nor blank.
    """
    if column.type != pa.float64():  # via text, so that float32 17.1 becomes float64 17.1
        column = column.cast(pa.string())
    if not decimal_commas and (values := _try_cast_to_float(column)) is not None:
        return values, np.zeros(len(column), bool)
    cells = pc.utf8_trim_whitespace(normalize_text(column).fill_null(""))
    cells = pc.replace_substring(cells, "−", "-")
    if decimal_commas or pc.any(pc.match_substring(cells, ",")).as_py():
        cells = _normalize_separators(cells, is_small, decimal_commas)
    cells = pc.ascii_lower(cells)
    cells = pc.if_else(pc.is_in(cells, pa.array(BLANK_VALUES)), None, cells)
    if (values := _try_cast_to_float(cells)) is not None:
        return values, np.zeros(len(column), bool)
    is_invalid = pc.invert(match_regex(cells, NUMBER_PATTERN)).fill_null(False)
    return pc.if_else(is_invalid, None, cells).cast(
        pa.float64()
    ).to_numpy().copy(), is_invalid.to_numpy()


def has_decimal_commas(cells: pa.ChunkedArray, small_cells: pa.ChunkedArray) -> bool:
    """Return whether a number has an unambiguous decimal comma, and none a decimal point.

    1,200 or 1.200 is evidence only in `small_cells`, whose quantities never reach 1,000.
    """
    unambiguous_cells = cells.filter(pc.invert(match_regex(cells, AMBIGUOUS_NUMBER_PATTERN)))
    evidence = pa.chunked_array([*unambiguous_cells.chunks, *small_cells.chunks], pa.string())
    return bool(
        pc.any(match_regex(evidence, _COMMA_DECIMAL)).as_py()
        and not pc.any(match_regex(evidence, _POINT_DECIMAL)).as_py()
    )


def clean_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a column as text without padding or export artefacts, with "" for blank cells."""
    cells = pc.utf8_trim(normalize_text(column.cast(pa.string()).fill_null("")), " \t\r\n\0")
    if pc.any(pc.match_substring(cells, "'")).as_py():
        for pattern, replacement in _EXPORT_ARTEFACTS.items():
            cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def normalize_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Normalise text to NFC, with plain spaces and without invisible characters."""
    if pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        return cells
    cells = pc.replace_substring_regex(cells, _INVISIBLE, "")
    cells = pc.replace_substring_regex(cells, r"\p{Zs}", " ")
    if not pc.any(match_regex(cells, r"\p{M}")).as_py():
        return cells
    composed_cells = [cell and unicodedata.normalize("NFC", cell) for cell in cells.to_pylist()]
    return pa.chunked_array([composed_cells], pa.string())


def match_regex(cells: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    """Return a mask of the `cells` that contain a match of the RE2 `pattern`."""
    return pc.match_substring_regex(cells, pattern)


def _normalize_separators(
    cells: pa.ChunkedArray, is_small: bool, decimal_commas: bool
) -> pa.ChunkedArray:
    """Rewrite numbers with a decimal point and no grouping. An ambiguous cell keeps a comma.

    The unambiguous cells of the column determine the meaning of the separator in 1,200 or 1.200.
    """
    is_comma_grouped = match_regex(cells, _COMMA_GROUPED)
    is_point_grouped = match_regex(cells, _POINT_GROUPED)
    has_grouping = bool(pc.any(pc.or_(is_comma_grouped, is_point_grouped)).as_py())
    is_ambiguous = pc.and_(
        match_regex(cells, AMBIGUOUS_NUMBER_PATTERN), has_grouping or not is_small
    )
    is_comma_decimal = pc.or_(
        pc.and_not(match_regex(cells, _COMMA_DECIMAL), is_ambiguous), is_point_grouped
    )
    without_commas = pc.replace_substring(cells, ",", "")
    with_points = pc.replace_substring(cells, ",", ".")
    without_point_grouping = pc.replace_substring(pc.replace_substring(cells, ".", ""), ",", ".")
    unresolved = pc.replace_substring(cells, ".", ",")
    # Among decimal commas 1,200 is 1.2, but 1.200 may be in either convention.
    commas_resolved = pc.if_else(pc.match_substring(cells, ","), with_points, unresolved)
    if not pc.any(is_comma_decimal).as_py():
        default = unresolved if decimal_commas else cells
        resolved = without_commas if pc.any(is_comma_grouped).as_py() else default
    elif pc.any(is_comma_grouped).as_py():
        resolved = unresolved
    elif pc.any(is_point_grouped).as_py():
        resolved = without_point_grouping
    else:
        resolved = commas_resolved
    cells = pc.if_else(is_point_grouped, without_point_grouping, with_points)
    return pc.if_else(is_ambiguous, resolved, pc.if_else(is_comma_grouped, without_commas, cells))


def _try_cast_to_float(column: pa.ChunkedArray) -> np.ndarray | None:
    """Return `column` as float64, or None if Arrow cannot parse a cell."""
    with suppress(pa.ArrowInvalid):
        # Fail early: a cast processes the whole column before it raises.
        column[:_CAST_SAMPLE_ROWS].cast(pa.float64())
        return column.cast(pa.float64()).to_numpy().copy()
    return None
