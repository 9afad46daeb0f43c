"""Locating the table of neighbours and novelty that matches a published version."""

import json

from splusdist.core.errors import check_format_version
from splusdist.stores.run.paths import NEIGHBOURS_MARKER, get_neighbours_directory
from splusdist.stores.run.published import Published

NEIGHBOURS_FORMAT = 1
NO_NEIGHBOURS_MESSAGE = (
    "the table of neighbours and novelty has not been computed since the catalogue last changed: "
    "create it with `splusdist neighbours OUT`"
)


def list_neighbour_files(published: Published) -> list[str]:
    """Return the table's paths relative to OUT, or none if it is incomplete or stale."""
    if published.manifest.encoder is None:
        return []
    output_directory = published.output_directory
    directory = get_neighbours_directory(published.index.metadata.key)
    marker_path = f"{directory}/{NEIGHBOURS_MARKER}"
    if not output_directory.exists(marker_path):
        return []
    marker = json.loads(output_directory.read(marker_path))
    check_format_version(output_directory.get_url(directory), marker["format"], NEIGHBOURS_FORMAT)
    return [f"{directory}/{name}" for name in marker["files"]]
