"""Evaluation of a view: its galaxies and their order."""

import numpy as np
import pyarrow as pa

from splusdist.explore.caching import cache_results
from splusdist.explore.columns import ColumnCache
from splusdist.explore.expressions import evaluate_condition, evaluate_expression
from splusdist.explore.filters import Filter, combine_filters, explain_empty_selection
from splusdist.explore.maps import MapBuilder
from splusdist.explore.order import GalaxySelection, SortOrder
from splusdist.explore.search import search_galaxies
from splusdist.explore.view import GalleryView
from splusdist.query.similarity import build_query, find_similar_row_numbers

DEFAULT_SORT = "mag_r"
MAX_SIMILAR_COUNT = 480


class GalaxySelector:
    """Evaluates views. Each filter is cached, so changing one evaluates only that one."""

    def __init__(self, columns: ColumnCache, maps: MapBuilder) -> None:
        self._columns = columns
        self._maps = maps
        self._get_condition_mask = cache_results(
            lambda text: evaluate_condition(text, columns.get_column), max_size=24
        )
        self._get_order = cache_results(self._build_order, max_size=4)
        self._get_matches = cache_results(lambda text: search_galaxies(columns, text), max_size=4)
        self.select_galaxies = cache_results(self._evaluate_view, max_size=16)
        self.explain_empty_view = cache_results(self._explain_empty_view, max_size=4)

    def _evaluate_filters(self, view: GalleryView) -> list[Filter]:
        filters = [Filter("where", text, self._get_condition_mask(text)) for text in view.where]
        if view.sky:
            filters.append(Filter("sky", "", self._maps.select_rectangle("sky", view.sky)))
        if view.map:
            filters.append(Filter("map", "", self._maps.select_rectangle("map", view.map)))
        if search_text := view.q.strip():
            rows, _ = self._get_matches(search_text)
            filters.append(Filter("q", search_text, self._scatter_values(rows, np.True_)))
        return filters

    def _explain_empty_view(self, view: GalleryView) -> str:
        return explain_empty_selection(self._columns, self._evaluate_filters(view))

    def _evaluate_view(self, view: GalleryView) -> GalaxySelection:
        mask, order = combine_filters(self._evaluate_filters(view), len(self._columns)), None
        if (search_text := view.q.strip()) and not view.sort:
            rows, separations = self._get_matches(search_text)
            if separations is not None:
                order = SortOrder("separation", pa.array(self._scatter_values(rows, separations)))
        if view.like:
            allowed_mask = None if mask.all() else mask
            rows, scores = find_similar_rows(self._columns, view, MAX_SIMILAR_COUNT, allowed_mask)
            return GalaxySelection(
                self._scatter_values(rows, np.True_),
                SortOrder("similarity", pa.array(self._scatter_values(rows, scores))),
                descending=True,
                candidate_count=int(mask.sum()) if len(rows) == MAX_SIMILAR_COUNT else None,
            )
        if order:
            return GalaxySelection(mask, order)
        return GalaxySelection(mask, self._get_order(view.sort or DEFAULT_SORT), view.descending)

    def _build_order(self, expression: str) -> SortOrder:
        ranks = self._columns.read_id_ranks() if expression == "id" else None
        values = evaluate_expression(expression, self._columns.get_column)
        return SortOrder(expression, values, ranks)

    def _scatter_values(self, rows: np.ndarray, values: np.ndarray | np.generic) -> np.ndarray:
        """Return a full-length column with `values` at `rows` and zero elsewhere."""
        column = np.zeros(len(self._columns), values.dtype)
        column[rows] = values
        return column


def find_similar_rows(
    columns: ColumnCache, view: GalleryView, count: int, allowed_mask: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the row numbers and similarities of the `count` best matches to `view`'s examples."""
    query = build_query(columns.run, view.like, view.unlike, None, None)
    return find_similar_row_numbers(columns.run, query, count, allowed_mask)
