"""The evaluated filters of a view, and the explanation of an empty selection."""

from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from splusdist.explore.columns import ColumnCache
from splusdist.explore.expressions import list_identifiers
from splusdist.explore.search import explain_empty_search

MAX_LISTED_VALUES = 5


class Filter(NamedTuple):
    parameter: Literal["where", "sky", "map", "q"]  # of the URL
    text: str  # the condition or the search text
    mask: np.ndarray

    @property
    def label(self) -> str:
        labels = {"sky": "the sky region", "map": "the embedding region", "q": "the search"}
        return labels.get(self.parameter, f"“{self.text}”")


def combine_filters(filters: list[Filter], row_count: int) -> np.ndarray:
    """Return the mask of the rows that pass all `filters`."""
    mask = np.ones(row_count, bool)
    for filter in filters:
        mask &= filter.mask
    return mask


def explain_empty_selection(columns: ColumnCache, filters: list[Filter]) -> str:
    """Return sentences that name the cause of an empty selection, which has these `filters`."""
    if not (row_count := len(columns)):
        return "The catalogue is empty."
    if empty_filters := [filter for filter in filters if not filter.mask.any()]:
        return " ".join(_explain_empty_filter(columns, filter) for filter in empty_filters)
    if match_count := combine_filters(filters, row_count).sum():
        removal_hint = f" Remove {filters[-1].label} to rank others." if filters else ""
        return (
            f"The filters select {_format_galaxy_count(match_count)}, but a ranking omits its "
            f"examples and galaxies without an embedding.{removal_hint}"
        )
    for search in (filter for filter in filters if filter.parameter == "q"):
        if labels := [other.label for other in filters if not other.mask[search.mask].any()]:
            count_text = _format_galaxy_count(search.mask.sum())
            return f"The search finds {count_text}, hidden by {' and by '.join(labels)}."
    sentences = ["Each filter selects galaxies, but none passes all of them."]
    for index, filter in enumerate(filters):
        if match_count := combine_filters(filters[:index] + filters[index + 1 :], row_count).sum():
            sentences.append(f"Removing {filter.label} leaves {_format_galaxy_count(match_count)}.")
    return " ".join(sentences)


def _explain_empty_filter(columns: ColumnCache, filter: Filter) -> str:
    if filter.parameter == "q":
        return explain_empty_search(columns, filter.text)
    if filter.parameter != "where":
        return f"No galaxy is in {filter.label}."
    names = dict.fromkeys(identifier.lower() for identifier in list_identifiers(filter.text))
    descriptions = [
        _describe_values(name, columns.get_column(name)) for name in names if name in columns
    ]
    return " ".join([f"No galaxy satisfies {filter.label}.", *descriptions])


def _describe_values(name: str, values: pa.Array) -> str:
    """Return a sentence with the range or the first distinct values of the column `name`."""
    if values.null_count == len(values):
        return f"{name} is null for every galaxy."
    if pa.types.is_floating(values.type) or pa.types.is_integer(values.type):
        limits = pc.min_max(values).as_py()
        return f"{name} ranges from {limits['min']:.6g} to {limits['max']:.6g}."
    distinct_values = values.drop_null().unique()
    listing = ", ".join(sorted(map(repr, distinct_values[:MAX_LISTED_VALUES].to_pylist())))
    verb = "include" if len(distinct_values) > MAX_LISTED_VALUES else "are"
    return f"The values of {name} {verb} {listing}."


def _format_galaxy_count(count: int) -> str:
    return f"{count:,} {'galaxy' if count == 1 else 'galaxies'}"
