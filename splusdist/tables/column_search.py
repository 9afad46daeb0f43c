"""Column lookup by name, glob pattern or description, with suggestions for unknown names."""

import difflib
import fnmatch
import re
from collections.abc import Sequence

import pyarrow as pa

from splusdist.core.bands import BANDS
from splusdist.core.errors import InputError

# Maps tokens in the survey's column names to those in splusdist's column names.
SURVEY_TOKENS = {band.filter.lower(): name for name, band in BANDS.items()}
SURVEY_TOKENS |= {"auto": "mag", "magnitude": "mag", "e": "err", "error": "err", "flag": "flags"}
MIN_SUGGESTION_SIMILARITY = 0.65  # difflib's ratio
_SQL_OPERATOR = re.compile(r"[<>=(]| [-+/*] ")


class ColumnListing(list[str]):
    """A list of column names whose `repr` includes their units and descriptions."""

    def __init__(self, schema: pa.Schema, words: str = "") -> None:
        """Select the columns whose name or description contains each of `words`."""
        search_terms = _normalize_search_text(words).split()
        self._fields = {}
        for field in schema:
            text = _normalize_search_text(f"{field.name} {get_field_metadata(field)}")
            if all(term in text for term in search_terms):
                self._fields[field.name] = field
        super().__init__(self._fields)

    def __repr__(self) -> str:
        fields = {name: self._fields.get(name) for name in self}
        details = {}
        for name, field in fields.items():
            stem, _, band = name.rpartition("_")
            has_all_bands = band in BANDS and all(f"{stem}_{other}" in fields for other in BANDS)
            label = f"{stem}_<band>" if has_all_bands else name
            details[label] = f"{get_field_metadata(field, 'unit'):11} {get_field_metadata(field)}"
        width = max(map(len, details), default=0)
        return "\n".join(f"{label:{width}}  {detail}" for label, detail in details.items()) or "[]"


def resolve_columns(columns: Sequence[str] | None, available_columns: Sequence[str]) -> list[str]:
    """Expand requested column names, without duplicates.

    Parameters
    ----------
    columns
        Names or glob patterns, as a sequence or a comma-separated string. None selects all.
    available_columns
        The table's column names.

    Raises
    ------
    InputError
        If `columns` is empty, or an entry matches no column.
    """
    if columns is None:
        return list(available_columns)
    patterns = re.split(r"\s*,\s*", columns.strip()) if isinstance(columns, str) else columns
    exact_names = set(available_columns)
    names: list[str] = []
    for pattern in map(str, patterns):
        if pattern in exact_names:
            names.append(pattern)
        elif matches := fnmatch.filter(available_columns, pattern):
            names += matches
        elif _SQL_OPERATOR.search(pattern):
            hint = "give a condition as `where`, and arithmetic to `query`"
            raise InputError(f"{format_unknown_column_error(pattern, ())}; {hint}")
        else:
            raise InputError(format_unknown_column_error(pattern, available_columns))
    if not names:
        raise InputError("columns is empty: specify at least one column")
    return list(dict.fromkeys(names))


def format_unknown_column_error(name: str, available_columns: Sequence[str]) -> str:
    """Return the message for the unknown column `name`, with similar `available_columns`."""
    tokens = {SURVEY_TOKENS.get(token, token) for token in re.split(r"[_\W]+", name.lower())}
    token_sets = (tokens, tokens | {"r"}, tokens | {"mag"})
    suggestions = [column for column in available_columns if set(column.split("_")) in token_sets]
    suggestions = suggestions or difflib.get_close_matches(
        name.lower(), available_columns, cutoff=MIN_SUGGESTION_SIMILARITY
    )
    hint = f"; did you mean {' or '.join(suggestions)}?" if suggestions else ""
    return f"no column is called {name!r}{hint}"


def get_field_metadata(field: pa.Field | None, key: str = "description") -> str:
    """Return the "description" or "unit" of a column, or "" if it has none."""
    metadata = (field and field.metadata) or {}
    return metadata.get(key.encode(), b"").decode()


def _normalize_search_text(text: str) -> str:
    return text.lower().replace("é", "e")  # so that "sersic" matches "Sérsic"
