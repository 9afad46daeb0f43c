"""The job behind `splusdist index`: build or extend an index of any embeddings."""

import itertools
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from splusdist.core.errors import InputError, wrap_read_errors
from splusdist.core.progress import Observer
from splusdist.core.settings import Settings
from splusdist.core.urls import reject_url_credentials
from splusdist.storage.directory import Directory
from splusdist.storage.lock import LOCK_FILE, acquire_write_lock
from splusdist.stores.index.extending import extend_index, find_embedding_files, plan_extension
from splusdist.stores.index.metadata import (
    INDEX_FILES_DIRECTORY,
    INDEX_METADATA_FILE,
    IndexMetadata,
    Starmap,
    read_index_metadata,
    write_index_metadata,
)
from splusdist.stores.run.paths import INDEX

LOCK_DIRECTORY = "writer"  # it also identifies the directory as an index from the start
MAX_LOCAL_ROWS = 500_000  # these are indexed in this process before a cluster would start
FILE_NAME_PATTERN = r"[0-9a-f]{32}\."


def build_index(
    inputs: Sequence[str], url: str, encoder: str | None, settings: Settings, observer: Observer
) -> IndexMetadata:
    """Add the embeddings in `inputs` to the index at `url`, which is created if necessary.

    Parameters
    ----------
    inputs : Sequence[str]
        Parquet files with `id` and `embedding`, or directories or globs of them.
    url : str
    encoder : str or None
        The name of the model that made the embeddings, if the files do not record it.
    settings : Settings
        They select the cluster.
    observer : Observer

    Returns
    -------
    IndexMetadata
    """
    reject_url_credentials(url, *inputs)
    directory, files = _validate_index_directory(url), find_embedding_files(inputs)
    if not directory.exists(INDEX_METADATA_FILE):  # so that invalid input creates nothing
        plan_extension(files, None, url, encoder)
    with acquire_write_lock(directory / LOCK_DIRECTORY, settings, observer) as check_lock:
        previous = read_index_metadata(directory)
        previous_files = previous.files if previous else ()
        plan = plan_extension(files, previous, url, encoder)
        try:
            with _start_starmap(plan.row_count, settings, observer) as starmap:
                metadata = extend_index(directory, plan, starmap)
        except Exception:
            check_lock()
            for path in set(directory.list_pending()).difference(previous_files):
                directory.remove(path)
            directory.clear_pending()
            raise
        if metadata != previous:
            check_lock()
            write_index_metadata(directory, metadata)
            # A reader may have just opened the previous version.
            _delete_unused_files(directory, {*metadata.files, *previous_files})
    for source in plan.changed_sources:
        if previous and source.name in previous.sources:
            observer.note(f"{source.name} has changed, so its new rows replace its old ones")
    return metadata


@contextmanager
def _start_starmap(row_count: int, settings: Settings, observer: Observer) -> Iterator[Starmap]:
    if not (settings.scheduler or settings.workers or row_count > MAX_LOCAL_ROWS):
        yield itertools.starmap
        return
    from splusdist.dask_runtime.executor import Executor
    from splusdist.dask_runtime.start import start_workers

    with start_workers(settings, observer) as pool:
        yield Executor(pool).starmap


def _delete_unused_files(directory: Directory, used_paths: set[str]) -> None:
    for name in directory.list_names(INDEX_FILES_DIRECTORY):
        path = f"{INDEX_FILES_DIRECTORY}/{name}"
        if path not in used_paths and re.match(FILE_NAME_PATTERN, name):  # else it is the user's
            directory.remove(path)
    directory.clear_pending()


def _validate_index_directory(url: str) -> Directory:
    with wrap_read_errors(url):
        directory = Directory(url)
        parent_url, name = posixpath.split(directory.get_url().rstrip("/"))
        if directory.fs.isfile(directory.root):
            raise InputError(f"{url} is a file: choose a new or empty directory for the index")
        entries = [e for e in directory.list_names() if e not in ("lost+found", ".DS_Store")]
        is_index = directory.exists(f"{LOCK_DIRECTORY}/{LOCK_FILE}")
        if name == INDEX and Directory(parent_url).exists(LOCK_FILE):
            raise InputError(
                f"{url} belongs to a run, which maintains it: choose another directory"
            )
    if entries and not is_index:
        raise InputError(
            f"{url} contains something other than an index made by this command ({entries[0]}): "
            "choose a new or empty directory"
        )
    return directory
