"""A sandboxed DuckDB connection, and helpers that build SQL safely."""

import glob
import os
import re
import tempfile
import textwrap
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import duckdb

from splusdist.core.errors import InputError
from splusdist.core.flags import Flag
from splusdist.tables.column_search import format_unknown_column_error

MAX_MESSAGE_LENGTH = 600  # characters: DuckDB may list every column
LOW_MEMORY_THREAD_COUNT = 4
_FLAG_VALUE_CASES = " ".join(f"WHEN '{flag.name}' THEN {flag.value}" for flag in Flag)
_FLAG_NAME_CASES = ", ".join(
    f"CASE WHEN bits & {flag.value} > 0 THEN '{flag.name}' END" for flag in Flag
)
MACROS = {
    # An unknown name fails a cast. With error(), the names would be resolved again for each row.
    "has_flag": f"""(bits, names) AS bits & list_bit_or([
        CASE upper(name) {_FLAG_VALUE_CASES} ELSE ('flag ' || name)::INTEGER END
        FOR name IN regexp_split_to_array(trim(names), '[|, ]+')]) > 0""",
    "flag_names": (
        f"(bits) AS CASE WHEN bits IS NOT NULL THEN concat_ws('|', {_FLAG_NAME_CASES}) END"
    ),
}
# These extract details from DuckDB's messages, only to reword them.
_UNKNOWN_FLAG = re.compile(r"convert string 'flag (.*?)' to")
_BITWISE_ON_BOOLEAN = re.compile(r"'[&|~]\(BOOLEAN")  # pandas syntax
_UNKNOWN_COLUMN = re.compile(r'[Cc]olumn (?:named )?"([^"]+)"( not found| does not| in EXCLUDE|$)')


def connect_sandbox(
    files: Sequence[str] = (), filesystem: Any = None, low_memory: bool = False
) -> duckdb.DuckDBPyConnection:
    """Open an in-memory connection with a locked configuration and no external access.

    Parameters
    ----------
    files
        The only paths or URLs that SQL may read.
    filesystem
        An fsspec filesystem to register, for remote `files`.
    low_memory
        Cache neither Parquet footers nor file content, and open few local files at a time, since
        each has its footer in memory. Remote files are still read ahead, to hide their latency.
    """
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,  # else Python variables resolve as tables
            "temp_directory": f"{tempfile.gettempdir()}/splusdist-{uuid.uuid4().hex}",
        }
    )
    if filesystem:
        connection.register_filesystem(filesystem)
    elif low_memory:
        connection.execute(
            "SET async_threads = 0; "
            f"SET threads = {min(LOW_MEMORY_THREAD_COUNT, os.process_cpu_count() or 1)}"
        )
    cache = not low_memory
    allowed_paths = ", ".join(map(quote_literal, {*files, *map(glob.escape, files)}))
    connection.execute(
        f"SET allowed_paths = [{allowed_paths}]; SET GLOBAL parquet_metadata_cache = {cache}; "
        f"SET GLOBAL enable_external_file_cache = {cache}; "
        "SET enable_external_access = false; SET lock_configuration = true"
    )
    return connection


def contains_identifier(statement: str, name: str) -> bool:
    """Return whether the regex `name` matches a complete word of `statement`, ignoring case."""
    return bool(re.search(rf"\b{name}\b", statement, re.IGNORECASE))


@contextmanager
def wrap_sql_errors(
    context: str, columns: Iterable[str] = (), statement: str = ""
) -> Iterator[None]:
    """Convert a DuckDB error in user-supplied SQL into an InputError.

    Parameters
    ----------
    context
        Prefix of the error message.
    columns
        Valid column names, from which replacements for an unknown name are suggested.
    statement
        The SQL, which is inspected for string literals without single quotes.
    """
    try:
        yield
    except RuntimeError as error:
        # DuckDB reports Ctrl-C as a plain RuntimeError without a cause, so only the text differs.
        if "Query interrupted" in str(error):
            raise KeyboardInterrupt from None
        raise
    except duckdb.Error as error:
        message = textwrap.shorten(_format_sql_error(error, columns, statement), MAX_MESSAGE_LENGTH)
        raise InputError(f"{context}: {message}") from None


def validate_sql_expression(where: str) -> str:
    """Return `where` in parentheses. Raise InputError unless it is a single SQL expression."""
    where = where.rstrip().rstrip(";")
    with wrap_sql_errors(f"the condition {where!r}"):
        duckdb.SQLExpression(where)
    return f"(\n{where}\n)"  # the newline terminates a trailing -- comment


def build_parquet_scan(files: Sequence[str]) -> str:
    """Return an SQL table expression that reads the Parquet `files`."""
    path_literals = ", ".join(quote_literal(glob.escape(file)) for file in files)
    return f"read_parquet([{path_literals}], hive_partitioning = false)"


def quote_identifier(name: str) -> str:
    """Return `name` as an escaped SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def quote_literal(text: str) -> str:
    """Return `text` as an escaped SQL string literal."""
    return "'" + text.replace("'", "''") + "'"


def _format_sql_error(error: duckdb.Error, columns: Iterable[str], statement: str) -> str:
    message = " ".join(re.split(r"\nLINE |\s+Candidate functions:", str(error))[0].split())
    if column_match := _UNKNOWN_COLUMN.search(message):
        name, available_columns = column_match[1], list(columns)
        if available_columns and name not in available_columns:
            return _format_column_hint(name, available_columns, statement)
    if flag_match := _UNKNOWN_FLAG.search(message):
        return f"no flag is called {flag_match[1]}; known: {', '.join(Flag.__members__)}"
    if _BITWISE_ON_BOOLEAN.search(message):
        return "SQL has AND, OR and NOT instead of &, | and ~"
    if isinstance(error, duckdb.PermissionException):
        return f"{message.partition(' - ')[0]}: SQL can access only the registered tables"
    return message


def _format_column_hint(name: str, available_columns: list[str], statement: str) -> str:
    if name.lower() == "novelty":
        return "novelty is in another table: write FROM galaxies JOIN neighbours USING (id)"
    message = format_unknown_column_error(name, available_columns)
    pattern = re.escape(name)
    if re.search(rf'"{pattern}"|(morph_class|field|id)\s*[=!<>]+\s*{pattern}\b', statement):
        message += " (String literals need single quotes.)"
    return message
