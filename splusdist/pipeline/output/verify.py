"""Verifying every output of a version against its manifest and its completion markers."""

from collections.abc import Iterator, Mapping
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import NamedTuple

from splusdist.core.errors import InputError
from splusdist.core.progress import Observer
from splusdist.pipeline.publish.public import OwnedFiles, map_public_files
from splusdist.storage.directory import Checksum, Directory
from splusdist.storage.markers import (
    compute_checksum,
    get_dropped_marker_path,
    get_marker_path,
    read_marker,
)
from splusdist.stores.index.metadata import INDEX_METADATA_FILE, read_index_metadata
from splusdist.stores.run.manifest import Manifest
from splusdist.stores.run.paths import (
    CATALOGUE,
    EMBEDDINGS,
    HAS_CONDITIONS,
    INDEX,
    get_bundle_directory,
    get_conditions_path,
    get_manifest_path,
    get_stamps_path,
)
from splusdist.stores.run.remote import MAX_CONCURRENT_REQUESTS


class FileProblem(NamedTuple):
    """A file that differs from its record. Paths are relative to OUT."""

    path: str
    kind: str  # missing, altered or unexpected
    discard_path: str | None  # remove this, and the next run rebuilds the file; None if the user's


class VerificationResult(NamedTuple):
    """The count and total size of the files that were checked, and their problems."""

    file_count: int
    size_bytes: int
    problems: list[FileProblem]


def verify_version(
    output_directory: Directory, manifest: Manifest, observer: Observer
) -> VerificationResult:
    """Read every file of a version, cubes included, and compare its size and CRC-32.

    Nothing is modified. The problems are sorted by path.
    """
    artifact_paths = list(_list_artifacts(manifest))
    artifact_paths += [
        path
        for path in _list_optional_artifacts(manifest)
        if output_directory.exists(path) or output_directory.exists(get_marker_path(path))
    ]
    observer.expect("verify", len(artifact_paths) + 1)
    results = []
    with ThreadPool(MAX_CONCURRENT_REQUESTS) as pool:
        for result in pool.imap(partial(_verify_artifact, output_directory), artifact_paths):
            results.append(result)
            observer.advance("verify", 1)
        checksums = _collect_published_checksums(output_directory, manifest)
        results += pool.starmap(partial(_verify_file, output_directory), checksums.items())
        observer.advance("verify", 1)
    problems = [problem for result in results for problem in result.problems]
    problems += _find_metadata_problems(output_directory, manifest)
    problems += _find_unexpected_files(output_directory, manifest)
    return VerificationResult(
        sum(result.file_count for result in results),
        sum(result.size_bytes for result in results),
        sorted(problems),
    )


def _list_artifacts(manifest: Manifest) -> Iterator[str]:
    """Yield the path of each stage output that has a completion marker."""
    for patch in manifest.patches.values():
        yield from (patch.cube, *patch.measure_outputs)
        yield from patch.predictions.values()
    yield from manifest.selection_paths
    if manifest.target_list_path:
        yield manifest.target_list_path


def _list_optional_artifacts(manifest: Manifest) -> set[str]:
    """Return the outputs that a run may lack: stamps, and the copies of its bundles."""
    models = filter(None, [manifest.classifier, manifest.encoder])
    return {get_bundle_directory(model.key) for model in models} | {
        get_stamps_path(patch.galaxies) for patch in manifest.patches.values()
    }


def _verify_artifact(output_directory: Directory, artifact_path: str) -> VerificationResult:
    marker_path = get_marker_path(artifact_path)
    try:
        marker = read_marker(output_directory, artifact_path)
    except InputError:
        return VerificationResult(0, 0, [FileProblem(marker_path, "altered", artifact_path)])
    if marker is None:
        if output_directory.exists(get_dropped_marker_path(artifact_path)):
            return VerificationResult(0, 0, [])
        missing_path = marker_path if output_directory.exists(artifact_path) else artifact_path
        return VerificationResult(0, 0, [FileProblem(missing_path, "missing", artifact_path)])

    results = [_verify_file(output_directory, *entry) for entry in marker.files.items()]
    problems = [
        problem._replace(discard_path=artifact_path)
        for result in results
        for problem in result.problems
    ]
    problems += [
        FileProblem(path, "unexpected", artifact_path)
        for path in output_directory.list_file_sizes(artifact_path)
        if path not in marker.files and _is_zarr_chunk(path)
    ]
    if marker.metadata.get(HAS_CONDITIONS):
        results.append(_verify_artifact(output_directory, get_conditions_path(artifact_path)))
        problems += results[-1].problems
    return VerificationResult(
        sum(result.file_count for result in results),
        sum(result.size_bytes for result in results),
        problems,
    )


def _is_zarr_chunk(path: str) -> bool:
    return "/c/" in path and path[-1].isdigit()


def _collect_published_checksums(
    output_directory: Directory, manifest: Manifest
) -> Mapping[str, Checksum]:
    """Return the expected checksums of the version's files, its partitions and its public names."""
    checksums = dict(manifest.files)
    for partition in manifest.partitions:
        checksums |= partition.files
    manifest_path = get_manifest_path(manifest.version)
    sources = checksums | {manifest_path: compute_checksum(output_directory, manifest_path)}
    return checksums | {name: sources[path] for name, path in map_public_files(manifest).items()}


def _verify_file(output_directory: Directory, path: str, expected: Checksum) -> VerificationResult:
    try:
        kind = None if compute_checksum(output_directory, path) == expected else "altered"
    except FileNotFoundError:
        kind = "missing"
    size_bytes, _ = expected
    return VerificationResult(1, size_bytes, [FileProblem(path, kind, path)] if kind else [])


def _find_metadata_problems(
    output_directory: Directory, manifest: Manifest
) -> Iterator[FileProblem]:
    if manifest != manifest.with_checksum():
        path = get_manifest_path(manifest.version)
        yield FileProblem(path, "altered", path)
    try:
        is_index_valid = read_index_metadata(output_directory / INDEX) == manifest.index
    except InputError:
        is_index_valid = False
    if not is_index_valid:
        path = f"{INDEX}/{INDEX_METADATA_FILE}"
        yield FileProblem(path, "altered" if output_directory.exists(path) else "missing", path)


def _find_unexpected_files(
    output_directory: Directory, manifest: Manifest
) -> Iterator[FileProblem]:
    """Yield the files that a program that ignores the manifest would read as rows."""
    owned_files, expected = OwnedFiles(output_directory), map_public_files(manifest)
    sizes = output_directory.list_file_sizes(f"{CATALOGUE}/dataset")
    sizes |= output_directory.list_file_sizes(f"{EMBEDDINGS}/")
    for path, size in sizes.items():
        is_stale = owned_files.contains(path, size)
        if path not in expected and (is_stale or path.startswith(f"{CATALOGUE}/")):
            yield FileProblem(path, "unexpected", path if is_stale else None)
