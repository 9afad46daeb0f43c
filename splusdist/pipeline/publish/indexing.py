"""A run's index: updated while a version is published, and committed after its manifest."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress

from splusdist.storage.directory import Directory
from splusdist.stores.index.metadata import (
    INDEX_METADATA_FILE,
    EmbeddingSource,
    IndexMetadata,
    Starmap,
    write_index_metadata,
)
from splusdist.stores.run.manifest import ModelRecord
from splusdist.stores.run.paths import (
    INDEX,
    NEIGHBOURS,
    NEIGHBOURS_MARKER,
    get_neighbours_directory,
)


def update_index(
    output_directory: Directory,
    sources: Sequence[EmbeddingSource],
    previous: IndexMetadata | None,
    encoder: ModelRecord,
    starmap: Starmap,
) -> IndexMetadata:
    """Build the index of `sources`, reusing the valid files of `previous`; return its metadata."""
    from splusdist.stores.index.building import salvage_index, update_index_files

    encoder_identity = {"name": encoder.name, "key": encoder.key}
    if previous is None or previous.encoder != encoder_identity:
        previous = IndexMetadata(dimension=encoder.dimension, encoder=encoder_identity)
    return update_index_files(
        output_directory / INDEX,
        salvage_index(output_directory / INDEX, previous),
        sources,
        starmap,
    )


def commit_index(output_directory: Directory, metadata: IndexMetadata | None) -> None:
    """Make `metadata` the version that `open_index("OUT/index")` opens; None removes the index."""
    if metadata:
        write_index_metadata(output_directory / INDEX, metadata)
    else:
        output_directory.remove(f"{INDEX}/{INDEX_METADATA_FILE}")


def list_unused_files(
    output_directory: Directory, index_versions: Iterable[IndexMetadata | None]
) -> list[str]:
    """Return the pending index files and the neighbour tables that these versions do not use.

    Paths are relative to OUT. A neighbour table is its marker and the files that the marker lists.
    """
    versions = [version for version in index_versions if version]
    used_names = {name for version in versions for name in version.files}
    unused_paths = [
        f"{INDEX}/{name}"
        for name in (output_directory / INDEX).list_pending()
        if name not in used_names
    ]
    directories = {f"{NEIGHBOURS}/{name}" for name in output_directory.list_names(NEIGHBOURS)}
    used_directories = {get_neighbours_directory(version.key) for version in versions}
    for directory in directories - used_directories:
        with suppress(FileNotFoundError, NotADirectoryError, ValueError, KeyError):
            names = json.loads(output_directory.read(f"{directory}/{NEIGHBOURS_MARKER}"))["files"]
            unused_paths += [f"{directory}/{name}" for name in (NEIGHBOURS_MARKER, *names)]
    return unused_paths
