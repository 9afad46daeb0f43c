"""Parsing of delimited or space-aligned text, as editors and spreadsheets save it.

All cells remain text. A record is one parsed line (or several, if a quoted cell contains line
breaks); it may be a data row, a comment or blank. A ragged record has a different cell count from
the first data row.
"""

import io
import re
from collections.abc import Callable, Sequence
from itertools import islice, repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from splusdist.core.error_collection import reject_lines
from splusdist.core.errors import InputError
from splusdist.tables.columns import ColumnAliases, normalize_column_name
from splusdist.tables.header import (
    FILLER_CHARACTERS,
    MAX_HEADER_LINES,
    UNIT_REGEX,
    TextHeader,
    has_one_cell_per_column,
    is_comment,
    is_data_row,
    read_header,
    split_line,
)

_NUMERIC_CELL = r"^[-+]?[.\d][\d.,: ]*([eE][-+]?\d+|[hd][\d.ms ]+)?$"  # or sexagesimal
_CSV_BLOCK_BYTES = 2**30
RaggedRecords = dict[int, str]  # raw text by record index


def parse_text(
    url: str, content: bytes, required_columns: Sequence[ColumnAliases]
) -> tuple[pa.Table, np.ndarray, str]:
    """Parse a text table.

    Parameters
    ----------
    url
        Names the file in error messages.
    content
        UTF-8 with LF line endings.
    required_columns
        Columns that identify the header line.

    Returns
    -------
    table
        The data rows, as string columns.
    line_numbers
        One-based line of each row, of shape (row_count,).
    separator
        The detected cell separator.
    """
    first_lines = list(islice(io.BytesIO(content), MAX_HEADER_LINES))
    header = read_header(url, [line.decode() for line in first_lines], required_columns)
    body_offset = sum(map(len, first_lines[: header.line_count]))
    body = _strip_padding(content[body_offset:], header.separator)
    _reject_reordered_header(url, body, header)

    table, ragged_records = _parse_records(body, header)
    record_count = len(table) + len(ragged_records)
    record_indices = np.delete(np.arange(record_count), list(ragged_records))  # of `table`'s rows
    line_numbers = header.line_count + 1 + np.arange(record_count)
    if b'"' in body and body.count(b"\n", 0, -1) >= record_count:
        line_numbers += _count_quoted_line_breaks(
            url, header, table, record_indices, ragged_records, line_numbers
        )

    table = pa.table(list(map(pc.utf8_trim_whitespace, table.columns)), table.column_names)
    comments = _find_comments(content, header, line_numbers)
    is_data = _compute_data_mask(table, header.names)
    is_data &= ~np.isin(line_numbers[record_indices], list(comments))

    ragged_rows = _split_ragged_rows(ragged_records, header.separator)
    for row in _find_rows_with_extra_cells(table, header, is_data)[:1]:
        ragged_rows[int(record_indices[row])] = [column[row].as_py() for column in table.columns]
    ragged_rows = dict(sorted(ragged_rows.items()))
    _reject_wrong_cell_counts(url, header, ragged_rows, line_numbers)

    column_count = len(header.names)
    table = table.select(range(column_count))
    if ragged_rows:  # after validation, they differ from other rows only by trailing separators
        columns = islice(zip(*ragged_rows.values(), strict=False), column_count)
        ragged_table = pa.table(list(map(pa.array, columns)), table.column_names)
        table = pa.concat_tables([table, ragged_table])
        record_indices = np.append(record_indices, list(ragged_rows))
        is_data = np.append(is_data, _compute_data_mask(ragged_table, header.names))
    if ragged_rows or not is_data.all():
        order = np.flatnonzero(is_data)[np.argsort(record_indices[is_data], kind="stable")]
        table, record_indices = table.take(order), record_indices[order]
    _reject_ambiguous_comments(url, header, comments, table.column(0))
    return table.rename_columns(header.names), line_numbers[record_indices], header.separator


def _strip_padding(body: bytes, separator: str) -> bytes:
    """Remove alignment spaces, which pyarrow would parse as separators or as part of a cell."""
    is_space_separated = separator == " "
    body = body.replace(b"\t", b" ") if is_space_separated else body
    padding_sequences = (b"  ", b"\n ", b" \n") if is_space_separated else (b' "',)
    if not any(sequence in body for sequence in padding_sequences):
        return body.strip(b" ")
    padding_pattern = rf'(?m) +$|(^|{re.escape(separator)}) *("(?:[^"\n]|"")*")?'
    body_scalar = pa.scalar(body, pa.large_binary())
    return pc.replace_substring_regex(body_scalar, padding_pattern, r"\1\2").as_py()


def _reject_reordered_header(url: str, body: bytes, header: TextHeader) -> None:
    """Reject a commented header with permuted columns, which concatenated files may contain."""
    expected_names = [name.casefold() for name in header.names]
    for comment in re.finditer(rb"\n#+(.*)", body):
        cells = split_line(comment[1].decode().strip(), header.separator)
        names = [cell.casefold() for cell in cells]
        if names != expected_names and sorted(names) == sorted(expected_names):
            line_number = header.line_count + 2 + body.count(b"\n", 0, comment.start())
            raise InputError(
                f"{url}, line {line_number}: the header is repeated with a different column order"
            )


def _parse_records(body: bytes, header: TextHeader) -> tuple[pa.Table, RaggedRecords]:
    """Return a table of the records that have `header.cell_count` cells, and the other records."""
    names = [str(index) for index in range(header.cell_count)]
    ragged_records = RaggedRecords()

    def collect_ragged_record(record: csv.InvalidRow) -> str:
        ragged_records[record.number - 1] = record.text
        return "skip"

    # pyarrow numbers records only when single-threaded. With one block it does not fail on an
    # unclosed quote, which `_count_quoted_line_breaks` reports with its line number.
    read_options = csv.ReadOptions(
        column_names=names, use_threads=False, block_size=_CSV_BLOCK_BYTES
    )
    parse_options = csv.ParseOptions(
        delimiter=header.separator,
        newlines_in_values=True,
        ignore_empty_lines=False,
        invalid_row_handler=collect_ragged_record,
    )
    convert_options = csv.ConvertOptions(
        column_types=dict.fromkeys(names, pa.string()), check_utf8=False
    )
    source = pa.BufferReader(body or b"\n")
    return csv.read_csv(source, read_options, parse_options, convert_options), ragged_records


def _count_quoted_line_breaks(
    url: str,
    header: TextHeader,
    table: pa.Table,
    record_indices: np.ndarray,
    ragged_records: RaggedRecords,
    line_numbers: np.ndarray,
) -> np.ndarray:
    """Return the number of quoted line breaks before each record. Reject an unclosed quote."""
    separators_per_row = len(header.names) - 1
    # Each entry is (record index, column index, text).
    entries = [(index, separators_per_row, text) for index, text in ragged_records.items()]
    for column_index, column in enumerate(table.columns):
        is_multiline = pc.match_substring(column, "\n")
        entries += zip(
            record_indices[is_multiline.to_numpy()],
            repeat(column_index),
            column.filter(is_multiline).to_pylist(),
        )
    break_counts = np.zeros(len(line_numbers), int)
    for record_index, column_index, text in sorted(entries):
        first_count, *later_counts = (line.count(header.separator) for line in text.split("\n"))
        if not later_counts:
            continue
        contains_full_row = max(later_counts) >= separators_per_row
        # Two ditto marks in one column enclose the end of one row and the start of the next.
        is_between_ditto_marks = (
            first_count == separators_per_row - column_index and later_counts[-1] == column_index
        )
        if contains_full_row or is_between_ditto_marks:
            line_number = line_numbers[record_index] + break_counts.sum()
            raise InputError(f"{url}, line {line_number}: a quote is not closed")
        break_counts[record_index] += len(later_counts)
    return break_counts.cumsum() - break_counts


def _find_comments(content: bytes, header: TextHeader, line_numbers: np.ndarray) -> dict[int, str]:
    """Return the comments after line 1, by line number.

    `line_numbers` has the first line of each record. The raw `content` is searched because parsed
    cells do not preserve quoting.
    """
    if b"#" not in content:
        return {}
    comments, line_number, offset = {}, 2, 0
    for match in re.finditer(rb'\n(?:[ \t]|\xc2\xa0)*"?#.*', content):
        line_number += content.count(b"\n", offset, match.start())
        offset = match.start()
        if is_comment(line := match[0][1:].decode(), header.separator):
            comments[line_number] = line
    if comments:
        for line_number in np.setdiff1d(list(comments), line_numbers):
            if line_number > header.line_count:  # a continuation line of a quoted cell
                del comments[line_number]
    return comments


def _split_ragged_rows(ragged_records: RaggedRecords, separator: str) -> dict[int, list[str]]:
    """Return the cells of the ragged records that are data rows, by record index."""
    return {
        record_index: split_line(text, separator)
        for record_index, text in ragged_records.items()
        if is_data_row(text, separator)
    }


def _find_rows_with_extra_cells(
    table: pa.Table, header: TextHeader, is_data: np.ndarray
) -> np.ndarray:
    """Return the indices of the data rows that have a value after the last named column."""
    if not (extra_columns := table.columns[len(header.names) :]):
        return np.empty(0, int)
    is_empty = _match_all_columns(extra_columns, lambda _, cells: pc.equal(cells, ""))
    return np.flatnonzero(is_data & ~is_empty)


def _reject_wrong_cell_counts(
    url: str, header: TextHeader, rows: dict[int, list[str]], line_numbers: np.ndarray
) -> None:
    invalid_indices = [
        index for index, cells in rows.items() if not has_one_cell_per_column(header.names, cells)
    ]

    def format_message(position: int) -> str:
        cell_count = len(rows[invalid_indices[position]])
        return f"{cell_count} values under {len(header.names)} column names"

    reject_lines(url, line_numbers[invalid_indices], format_message)


def _reject_ambiguous_comments(
    url: str, header: TextHeader, comments: dict[int, str], first_column: pa.ChunkedArray
) -> None:
    """Reject full rows that start like `#G1`, unless they are disabled rows of a numeric column.

    Spreadsheets and pandas do not quote such a value.
    """
    if not comments:
        return
    is_numeric = pc.all(pc.match_substring_regex(first_column, _NUMERIC_CELL)).as_py()
    header_keys = list(map(normalize_column_name, header.names))
    line_numbers, first_cells = [], []
    for line_number, line in comments.items():
        cells = split_line(line, header.separator)
        uncommented_cells = [cells[0].lstrip("#"), *cells[1:]]
        if (
            line_number > header.line_number
            and re.match(r"#+\S*\w", cells[0])
            and has_one_cell_per_column(header.names, cells)
            and list(map(normalize_column_name, cells[: len(header.names)])) != header_keys
            and not all(UNIT_REGEX.fullmatch(cell) for cell in uncommented_cells if cell)
            and not (is_numeric and re.match(_NUMERIC_CELL, uncommented_cells[0]))
        ):
            line_numbers.append(line_number)
            first_cells.append(cells[0])
    reject_lines(
        url,
        np.array(line_numbers, int),
        lambda position: (
            f"{first_cells[position]} may be a value of {header.names[0]} or start a comment: "
            "quote the value, or put a space after the #"
        ),
    )


def _compute_data_mask(table: pa.Table, names: list[str]) -> np.ndarray:
    """Return a row mask that excludes blank rows and the repeated headers of concatenated files."""
    is_blank = _match_all_columns(
        table.columns, lambda _, cells: pc.equal(pc.utf8_trim(cells, FILLER_CHARACTERS), "")
    )
    is_header = _match_all_columns(
        table.columns[: len(names)], lambda index, cells: pc.equal(cells, names[index])
    )
    return ~(is_blank | is_header)


def _match_all_columns(
    columns: list[pa.ChunkedArray], predicate: Callable[[int, pa.ChunkedArray], pa.ChunkedArray]
) -> np.ndarray:
    """Return a mask of the rows for which `predicate(column_index, cells)` is true in all columns.

    Most rows fail in the first column, so only the remaining rows are tested in the others.
    """
    mask = predicate(0, columns[0]).to_numpy().copy()
    candidate_rows = np.flatnonzero(mask)
    for column_index, column in enumerate(columns[1:], 1):
        mask[candidate_rows] &= predicate(column_index, column.take(candidate_rows)).to_numpy()
    return mask
