"""Deleting the files that no retained version uses.

A file is deleted only if the pipeline has a record of writing it: an expired manifest, a completion
marker, a pending marker, or a key in its name. Files of the user's have none of these.
"""

import re
from collections.abc import Collection, Sequence
from functools import partial
from multiprocessing.pool import ThreadPool

from splusdist.core.errors import InputError
from splusdist.pipeline.publish.indexing import list_unused_files
from splusdist.pipeline.publish.public import map_public_files, read_manifests
from splusdist.storage.atomic import TEMPORARY_NAME_PATTERN
from splusdist.storage.directory import Directory
from splusdist.storage.markers import get_dropped_marker_path, get_marker_path, read_marker
from splusdist.stores.run.manifest import Manifest, list_manifest_paths
from splusdist.stores.run.paths import (
    CHOICES,
    INDEX,
    PARTITIONS,
    PARTS_SUFFIX,
    UNCOVERED,
    VERSIONS,
    get_manifest_path,
    get_output_key,
    get_patch_directory,
)
from splusdist.stores.run.remote import MAX_CONCURRENT_REQUESTS

# A stage output, named by one or two keys of 20 hexadecimal digits, or a temporary file.
_OUTPUT_NAME_PATTERN = re.compile(
    r"(?:(?:cube|galaxies|conditions|rejections|footprint|stamps|predictions|\d+-\d+)-)?"
    r"[0-9a-f]{20}(?:-[0-9a-f]{20})?"
    rf"(?:\.(?:zarr|arrow|np[yz]|parquet))?(?:{re.escape(PARTS_SUFFIX)})?|{TEMPORARY_NAME_PATTERN}"
)


def delete_unused_files(
    output_directory: Directory,
    retained_manifests: Sequence[Manifest],
    skipped_patches: Collection[str],
) -> None:
    """Delete the files of expired versions and of interrupted publishes.

    Parameters
    ----------
    output_directory : Directory
    retained_manifests : Sequence[Manifest]
        The manifests of the versions to keep, newest first.
    skipped_patches : Collection[str]
        The patches that have unpublished work, in which nothing is deleted.
    """
    retained_paths = {get_manifest_path(manifest.version) for manifest in retained_manifests}
    expired_paths = [
        path for path in list_manifest_paths(output_directory) if path not in retained_paths
    ]
    expired_manifests = [
        manifest for manifest, _ in read_manifests(output_directory, expired_paths)
    ]

    used_paths = set(retained_manifests[0].selection_paths)
    for manifest in retained_manifests:
        used_paths |= {
            manifest.target_list_path or "",
            *(partition.directory for partition in manifest.partitions),
        }
    # A patch that no version has is work in progress.
    removed_patches = {name for manifest in expired_manifests for name in manifest.patches}
    removed_patches.difference_update(*(manifest.patches for manifest in retained_manifests))
    patches = removed_patches.union(retained_manifests[0].patches).difference(skipped_patches)
    with ThreadPool(MAX_CONCURRENT_REQUESTS) as pool:
        pool.map(
            partial(
                _delete_unused_patch_outputs,
                output_directory,
                retained_manifests,
                expired_manifests,
            ),
            patches,
        )
        for directory in (PARTITIONS, CHOICES, UNCOVERED):
            names = output_directory.list_names(directory)
            outputs = _list_completed_outputs(directory, names)
            pool.map(
                output_directory.remove, _list_incomplete_outputs(directory, names) - used_paths
            )
            pool.map(
                partial(_delete_output, output_directory),
                [path for path in outputs if path not in used_paths],
            )

        unused_paths = set(
            list_unused_files(output_directory, [manifest.index for manifest in retained_manifests])
        )
        unused_paths.update(*map(_list_version_files, expired_manifests))
        pool.map(
            output_directory.remove_file,
            unused_paths.difference(*map(_list_version_files, retained_manifests)),
        )
    (output_directory / INDEX).clear_pending()

    versions = output_directory / VERSIONS
    committed_directories = {
        manifest.directory for manifest in (*retained_manifests, *expired_manifests)
    }
    for name in versions.list_pending():
        if (
            f"{VERSIONS}/{name}" not in committed_directories
        ):  # it was never active, so no user wrote there
            versions.remove(name)
    versions.clear_pending()
    for manifest in expired_manifests:  # last, so that an interrupted sweep can be completed
        output_directory.remove_file(get_manifest_path(manifest.version))


def _delete_unused_patch_outputs(
    output_directory: Directory,
    retained_manifests: Sequence[Manifest],
    expired_manifests: Sequence[Manifest],
    patch: str,
) -> None:
    """Delete a patch's unused outputs. Every model's predictions for retained galaxies stay.

    Switching back to an earlier model then needs no inference.
    """
    records = [
        manifest.patches[patch] for manifest in retained_manifests if patch in manifest.patches
    ]
    keys = {get_output_key(path) for record in records for path in (record.cube, record.galaxies)}
    directory = get_patch_directory(patch)
    names = output_directory.list_names(directory)
    for path in _list_completed_outputs(directory, names):
        if get_output_key(path) not in keys:
            _delete_output(output_directory, path)
    for path in _list_incomplete_outputs(directory, names):
        if get_output_key(path) not in keys or path.endswith(PARTS_SUFFIX):
            output_directory.remove(path)
    for cube in {
        manifest.patches[patch].cube for manifest in expired_manifests if patch in manifest.patches
    }:
        if get_output_key(cube) not in keys:
            output_directory.remove_file(get_dropped_marker_path(cube))


def _list_completed_outputs(directory: str, names: Sequence[str]) -> list[str]:
    suffix = get_marker_path("")
    return [f"{directory}/{name.removesuffix(suffix)}" for name in names if name.endswith(suffix)]


def _list_incomplete_outputs(directory: str, names: Sequence[str]) -> set[str]:
    """Return the outputs of killed or failed stages: names with a complete key but no marker."""
    unmarked_names = {*names} - {
        name.removesuffix(get_marker_path(""))
        for name in names
        if name.endswith(get_marker_path(""))
    }
    return {
        f"{directory}/{name}" for name in unmarked_names if _OUTPUT_NAME_PATTERN.fullmatch(name)
    }


def _delete_output(output_directory: Directory, path: str) -> None:
    """Delete a stage output's completion marker, and then the files that it lists."""
    try:
        marker = read_marker(output_directory, path)
    except (InputError, IsADirectoryError):  # not a marker, in spite of its name
        return
    if marker and all(f"{file}/".startswith(f"{path}/") for file in marker.files):
        # In reverse order a cube loses its metadata first, so no reader mistakes it for blank sky.
        for file in (get_marker_path(path), *sorted(marker.files, reverse=True)):
            output_directory.remove_file(file)


def _list_version_files(manifest: Manifest) -> set[str]:
    """Return the files that a manifest lists, and the hard links to them in its directory."""
    files = {f"{manifest.directory}/{name}" for name in map_public_files(manifest)}
    return files.union(manifest.files, *(partition.files for partition in manifest.partitions))
