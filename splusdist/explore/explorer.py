"""The server's state for one version of a run."""

from contextlib import suppress

import numpy as np

from splusdist.core.errors import SplusdistError
from splusdist.explore import responses
from splusdist.explore.columns import ColumnCache
from splusdist.explore.images import STAMP_COLUMNS, ImageRenderer
from splusdist.explore.maps import MapBuilder
from splusdist.explore.selection import MAX_SIMILAR_COUNT, GalaxySelector
from splusdist.explore.vote_queue import VoteResolver
from splusdist.query.run import Run
from splusdist.query.similarity import build_query, find_similar_row_numbers
from splusdist.stores.run.manifest import list_manifest_paths
from splusdist.stores.run.neighbours import list_neighbour_files
from splusdist.stores.run.paths import get_manifest_path


class Explorer:
    """The caches of one version. The constructor fills those that every page needs."""

    def __init__(self, run: Run) -> None:
        self.detect_expiry = run.published.detect_expiry
        self.columns = ColumnCache(run)
        self.maps = MapBuilder(self.columns)
        selector = GalaxySelector(self.columns, self.maps)
        self.select_galaxies = selector.select_galaxies
        self.explain_empty_view = selector.explain_empty_view
        self.renderer = ImageRenderer(self.columns)
        self.vote_resolver = VoteResolver(self.columns)
        self._neighbour_files = list_neighbour_files(run.published)
        self.columns.get_records([], (*responses.CARD_COLUMNS, *STAMP_COLUMNS, "ra", "dec"))
        if responses.has_embeddings(self.columns):
            _warm_up_search(run)
        self.overview = responses.describe_run(self.columns, self.renderer)

    def is_current(self) -> bool:
        """Return whether no newer version or neighbour table exists. No manifest is parsed."""
        published, manifest = self.columns.run.published, self.columns.run.manifest
        output_directory = published.output_directory
        return (
            list_manifest_paths(output_directory)[-1:] == [get_manifest_path(manifest.version)]
            and output_directory.exists(manifest.directory)  # false if OUT was recreated
            and list_neighbour_files(published) == self._neighbour_files
        )


def _warm_up_search(run: Run) -> None:
    """Run a search whose filter passes all rows: it has most candidates, and loads every kernel."""
    allowed_mask = np.ones(run.manifest.row_count, bool)
    with suppress(SplusdistError):  # a corrupt index is reported by the neighbours route
        query = build_query(run, None, (), None, np.ones(run.index.dimension))
        find_similar_row_numbers(run, query, MAX_SIMILAR_COUNT, allowed_mask)
