"""`release`: a frozen, citable directory of one published version."""

import hashlib
import json
import re
import shutil
import zlib
from collections import ChainMap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from splusdist import __version__
from splusdist.core.errors import InputError
from splusdist.core.progress import Observer
from splusdist.query.run import Run
from splusdist.releases.collection import write_collection
from splusdist.releases.description import DERIVED_FILE, render_description
from splusdist.reports.report import report
from splusdist.storage.atomic import make_temporary_name
from splusdist.storage.directory import Checksum, Directory
from splusdist.storage.markers import READ_BLOCK_BYTES, read_marker
from splusdist.stores.index.metadata import write_index_metadata
from splusdist.stores.run import paths
from splusdist.stores.run.catalogue_metadata import DEFAULT_TITLE, build_provenance
from splusdist.stores.run.derived import DerivedRecord, read_derived_record
from splusdist.stores.run.neighbours import list_neighbour_files

RELEASE_FORMAT = 1
CHECKSUM_FILE = "SHA256SUMS"
STAGE = "release"
_COPY_FRACTION, _METADATA_FRACTION = 0.4, 0.4  # of the progress; checksums take the rest


class Release(NamedTuple):
    """What `release` wrote."""

    row_count: int
    size_bytes: int
    digest: str  # the SHA-256 of the file of checksums


def release(
    out: Any,
    directory: Any,
    *,
    title: str | None = None,
    authors: Sequence[str] = (),
    doi: str | None = None,
    observer: Observer | None = None,
) -> Release:
    """Write a frozen copy of a run's catalogue. The same version and arguments give the same bytes.

    Parameters
    ----------
    out : path, URL or Run
    directory : path
        A local directory that is new or empty. Its files appear only once all are complete.
    title, authors, doi : optional
        For the citation in the data description.
    observer : optional
        Receives progress, and a note if a stale side table is omitted.

    Returns
    -------
    Release
        The row count, the size in bytes, and a digest of all files.
    """
    if doi and not re.fullmatch(r"10\.\d{4,9}/\S+", doi):
        raise InputError(f"doi is {doi!r}, but must be like 10.5281/zenodo.123")
    destination = _validate_destination(str(directory))
    run = out if isinstance(out, Run) else Run(str(out), low_memory=True)
    if not run.manifest.row_count:
        raise InputError(f"{run.published.output_directory.get_url()} has no galaxy to release")
    citation = {
        "title": title or DEFAULT_TITLE,
        "authors": [authors] if isinstance(authors, str) else list(authors),
        "doi": doi,
    }
    temporary_path = destination.with_name(make_temporary_name())
    temporary_path.mkdir(parents=True)
    try:
        with run.published.detect_expiry():
            _write_files(run, Directory(str(temporary_path)), citation, observer or Observer())
        size_bytes, digest = _write_checksums(temporary_path)
        temporary_path.rename(destination)  # replaces only an empty directory
    finally:
        shutil.rmtree(temporary_path, ignore_errors=True)
    if observer:
        observer.advance(STAGE, 1 - _COPY_FRACTION - _METADATA_FRACTION)
    return Release(run.manifest.row_count, size_bytes, digest)


def _validate_destination(url: str) -> Path:
    if "://" in url:
        raise InputError(f"{url}: a release is written to a local directory; upload it afterwards")
    path = Path(url).expanduser().resolve()
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{url} exists, and a release is never modified: choose a new directory")
    if path == Path.cwd() or path.is_mount():
        raise InputError(f"{url} cannot be replaced: choose a new directory inside it")
    return path


def _write_files(
    run: Run, directory: Directory, citation: dict[str, Any], observer: Observer
) -> None:
    manifest, output_directory = run.manifest, run.published.output_directory
    derived = read_derived_record(run.published)
    sources = _map_copied_files(run, derived)
    for name, command in ((paths.DERIVED, "derive"), (paths.NEIGHBOURS, "neighbours")):
        is_included = any(path.startswith(f"{name}/") for path in sources.values())
        if output_directory.list_names(name) and not is_included:
            observer.note(f"The table `{name}` is stale and omitted: repeat `splusdist {command}`.")

    observer.expect(STAGE, 1)
    checksums = ChainMap(manifest.files, *(partition.files for partition in manifest.partitions))
    checksums.maps.append(_list_bundle_checksums(run))
    if derived and derived.checksum:
        checksums.maps.append({derived.path: derived.checksum})
    for name, path in sources.items():
        _copy_file(output_directory, path, Path(directory.get_path(name)), checksums.get(path))
        observer.advance(STAGE, _COPY_FRACTION / len(sources))

    if manifest.index:
        write_index_metadata(directory / paths.INDEX, manifest.index)
    write_collection(run, directory)
    report(run, directory.get_path(paths.REPORT), title=citation["title"])
    record = {
        "format": RELEASE_FORMAT,
        "software": f"splusdist {__version__}",
        **citation,
        "row_count": manifest.row_count,
        "provenance": build_provenance(manifest),
        "derived": derived and derived.assumptions,
    }
    directory.write("release.json", json.dumps(record, indent=1).encode() + b"\n")
    directory.write("README.md", render_description(run, directory, record).encode())
    observer.advance(STAGE, _METADATA_FRACTION)


def _copy_file(
    output_directory: Directory, path: str, target_path: Path, expected_checksum: Checksum | None
) -> None:
    """Copy a file of the run. A corrupt one is rejected, since it would get a valid checksum."""
    url, size, crc = output_directory.get_url(path), 0, 0
    if not output_directory.exists(path):
        raise InputError(f"{url} is missing: see `splusdist verify`")
    target_path.parent.mkdir(parents=True, exist_ok=True)
    with (
        output_directory.fs.open(output_directory.get_path(path), "rb") as source,
        target_path.open("wb") as target,
    ):
        while block := source.read(READ_BLOCK_BYTES):
            size, crc = size + target.write(block), zlib.crc32(block, crc)
    if expected_checksum not in (None, (size, crc)):
        raise InputError(f"{url} is corrupt: see `splusdist verify`")


def _list_bundle_checksums(run: Run) -> dict[str, Checksum]:
    """Return the files of the run's copies of its models. Release 0.1.0 stored none."""
    checksums: dict[str, Checksum] = {}
    for model in filter(None, [run.manifest.classifier, run.manifest.encoder]):
        bundle_path = paths.get_bundle_directory(model.key)
        if marker := read_marker(run.published.output_directory, bundle_path):
            checksums |= marker.files
    return checksums


def _map_copied_files(run: Run, derived: DerivedRecord | None) -> dict[str, str]:
    """Return the path in OUT of each file that is copied unchanged, by its name in the release."""
    manifest = run.manifest
    sources = {paths.ALIASES: run.published.aliases_path}
    for partition in manifest.partitions:
        sources[f"{paths.CATALOGUE}/{partition.cell.path}"] = partition.rows_path
        if partition.vector_count:
            sources[f"{paths.EMBEDDINGS}/{partition.cell.name}.parquet"] = partition.embeddings_path
    if (footprint_path := f"{manifest.directory}/{paths.FOOTPRINT}") in manifest.files:
        sources[paths.FOOTPRINT] = footprint_path
    for name in manifest.index.files if manifest.index else ():
        sources[f"{paths.INDEX}/{name}"] = f"{paths.INDEX}/{name}"
    sources |= {path: path for path in _list_bundle_checksums(run)}
    for index, path in enumerate(list_neighbour_files(run.published)):
        sources[f"{paths.NEIGHBOURS}/{index:05}.parquet"] = path
    if derived:
        sources[DERIVED_FILE] = derived.path
    return sources


def _write_checksums(root: Path) -> tuple[int, str]:
    """Write the file for `sha256sum -c`. Return the total size, and that file's own SHA-256."""
    lines, size_bytes = [], 0
    for path in sorted(filter(Path.is_file, root.rglob("*"))):
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        lines.append(f"{digest}  {path.relative_to(root)}\n")
        size_bytes += path.stat().st_size
    content = "".join(lines).encode()
    (root / CHECKSUM_FILE).write_bytes(content)
    return size_bytes + len(content), hashlib.sha256(content).hexdigest()
