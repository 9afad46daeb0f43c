"""Detection of a text table's header and separator, which may follow titles and comments."""

import csv
import re
from bisect import bisect
from collections.abc import Sequence
from typing import NamedTuple

from splusdist.core.errors import InputError
from splusdist.tables.cells import NUMBER_PATTERN
from splusdist.tables.columns import ColumnAliases, find_matching_columns

SEPARATORS = ",;\t| "
MAX_HEADER_LINES = 500  # the header must be within this many lines of the start
FILLER_CHARACTERS = "-=+:` \t\xa0"  # of an empty row, a horizontal rule or a code fence
UNIT_REGEX = re.compile(r"[(\[]?(mag|deg(ree)?s?|h+:m+:s+|[+±]?d+:m+:s+)[)\]]?", re.IGNORECASE)
_SAMPLE_ROW_COUNT = 3  # trailing rows with which a header candidate is compared
_COMMENT = re.compile(
    r"#(?!N/A\b|[A-Z/0]+[!?])"  # but #N/A or #REF! is a spreadsheet's error value
    r'|"# [^"]*[,;][^"]*"[,;\t]*$'  # a spreadsheet quotes a comment that contains a separator
)


class TextHeader(NamedTuple):
    """The header and layout of a text table."""

    names: list[str]
    separator: str
    line_count: int  # lines before the first data row
    cell_count: int  # per row; exceeds len(names) if rows end in a separator
    line_number: int  # of the names, one-based


def read_header(
    url: str, lines: list[str], required_columns: Sequence[ColumnAliases]
) -> TextHeader:
    """Parse the header from the first `lines` of a file, skipping a following line of units."""
    header_index, separator = _find_header_line(url, lines, required_columns)
    names = _parse_column_names(lines[header_index], separator)
    for line_index in range(header_index + 1, len(lines)):
        cells = split_line(lines[line_index], separator)
        is_unit_line = sum(bool(UNIT_REGEX.fullmatch(cell)) for cell in cells) > 1  # as in VizieR
        if is_data_row(lines[line_index], separator) and not is_unit_line:
            names = _drop_absent_true_class(names, cells)
            cell_count = max(len(names), len(cells))
            return TextHeader(names, separator, line_index, cell_count, header_index + 1)
    return TextHeader(names, separator, len(lines), len(names), header_index + 1)


def split_line(line: str, separator: str) -> list[str]:
    """Split `line` into stripped cells, with CSV quoting rules."""
    line = line.strip().replace("\t", " ") if separator == " " else line
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def is_comment(line: str, separator: str) -> bool:
    """Return whether the raw `line` is a comment. A quoted cell that starts with # is data."""
    return bool(_COMMENT.match(line.lstrip(" \xa0" if separator == "\t" else None)))


def is_data_row(line: str, separator: str) -> bool:
    """Return whether the raw `line` is neither blank, a horizontal rule nor a comment."""
    has_content = bool(line.strip(f'{FILLER_CHARACTERS}{separator}"\n'))
    return has_content and not is_comment(line, separator)


def has_one_cell_per_column(names: list[str], cells: list[str]) -> bool:
    """Return whether `cells` has one entry for each of `names`, followed only by empty cells."""
    return len(cells) >= len(names) and not any(cells[len(names) :])


def _find_header_line(
    url: str, lines: list[str], required_columns: Sequence[ColumnAliases]
) -> tuple[int, str]:
    """Return the line index and separator that best match `required_columns` and the data rows."""
    row_indices = [
        index for index, line in enumerate(lines) if is_data_row(line.strip(SEPARATORS + "\n"), " ")
    ]
    sample_indices = row_indices[-_SAMPLE_ROW_COUNT:]
    sample_rows = {
        separator: [split_line(lines[index], separator) for index in sample_indices]
        for separator in SEPARATORS
    }
    candidates = []
    for line_index, line in enumerate(lines):
        if lines.index(line) < line_index:  # in concatenated files, use the first header
            continue
        next_position = bisect(row_indices, line_index)
        next_row = lines[row_indices[next_position]] if next_position < len(row_indices) else ""
        precedes_row = line_index + 1 < len(lines) and is_data_row(lines[line_index + 1], " ")
        for separator in SEPARATORS:
            names = _parse_column_names(line, separator)
            match_count = _count_required_columns(names, required_columns)
            has_all_required = match_count == len(required_columns)
            later_rows = sample_rows[separator][bisect(sample_indices, line_index) :]
            is_plausible = _is_plausible_header(names, later_rows)
            # A title may mention the column names too, but separated by spaces.
            is_delimited = separator != " " and len(names) > 1
            if has_all_required and is_plausible and precedes_row and (is_delimited or match_count):
                return line_index, separator
            if match_count and has_all_required and len(names) > 1:
                cells = split_line(next_row, separator)
                if (
                    has_one_cell_per_column(names, cells)
                    and _count_required_columns(cells, required_columns) < match_count
                ):
                    return line_index, separator  # a later header would drop `next_row`
            if "".join(names).strip(FILLER_CHARACTERS):
                score = (  # in descending order of importance
                    match_count,
                    is_plausible,
                    is_delimited and (is_plausible or match_count > 0),
                    is_plausible and precedes_row,
                    -line_index,
                    is_delimited,
                )
                candidates.append((score, line_index, separator))
    if not candidates:
        raise InputError(f"{url} is empty")
    _, line_index, separator = max(candidates, key=lambda candidate: candidate[0])
    return line_index, separator


def _count_required_columns(names: list[str], required_columns: Sequence[ColumnAliases]) -> int:
    return sum(bool(find_matching_columns(names, aliases)) for aliases in required_columns)


def _is_plausible_header(names: list[str], rows: list[list[str]]) -> bool:
    """Return whether `names` are non-empty, non-numeric and as many as the cells of some row."""
    has_names = len(names) > 1 and all(names[1:])  # pandas leaves the first name blank
    has_numbers = any(re.match(NUMBER_PATTERN, name) for name in names)
    return (
        has_names
        and not has_numbers
        and any(has_one_cell_per_column(names, cells) for cells in rows)
    )


def _parse_column_names(line: str, separator: str) -> list[str]:
    names = split_line(line.lstrip(" ").lstrip("#").lstrip(" "), separator)
    while names and not names[-1]:
        names.pop()
    return names


def _drop_absent_true_class(names: list[str], cells: list[str]) -> list[str]:
    """Drop True_Class, which the blind catalogues of Bom et al. (2021) have only in the header."""
    if {"True_Class", "Prediction_Elliptical"} <= {*names} and len(cells) == len(names) - 1:
        return [name for name in names if name != "True_Class"]
    return names
