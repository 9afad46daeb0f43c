"""OUT/catalogue and the other public names, which programs without this package open.

A file there belongs to the pipeline only if a stored manifest lists its name and size. Any other
entry belongs to the user, and keeps its path unless the new version needs that path.
"""

import filecmp
import json
import os
import posixpath
import shutil
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from multiprocessing.pool import ThreadPool
from pathlib import Path, PurePosixPath

from pydantic import ValidationError

from splusdist.pipeline.publish.indexing import commit_index
from splusdist.storage.atomic import TEMPORARY_SUFFIX, write_atomically
from splusdist.storage.directory import Checksum, Directory
from splusdist.stores.run.manifest import Manifest, list_manifest_paths
from splusdist.stores.run.paths import (
    COPY_RECORD,
    CURRENT_LINK,
    DISPLACED,
    MANIFEST,
    PUBLIC_PATHS,
    get_manifest_path,
)
from splusdist.stores.run.remote import MAX_CONCURRENT_REQUESTS


def map_public_files(manifest: Manifest) -> dict[str, str]:
    """Map each public name to its stored file; rows first, then the files that describe them."""
    files = {
        name: path
        for name, path, _ in _list_files(manifest)
        if name.partition("/")[0] in PUBLIC_PATHS
    }
    return files | {MANIFEST: get_manifest_path(manifest.version)}


def read_manifests(
    output_directory: Directory, paths: Iterable[str]
) -> Iterator[tuple[Manifest, int]]:
    """Yield each manifest with its size in bytes. Missing and corrupt ones are skipped."""
    for path in paths:
        with suppress(FileNotFoundError, IsADirectoryError, ValidationError):
            content = output_directory.read(path)
            yield Manifest.model_validate_json(content), len(content)


class OwnedFiles:
    """The files that the stored manifests list, by their path in a version's directory."""

    def __init__(self, output_directory: Directory) -> None:
        self.versions: dict[str, int] = {}  # by directory
        self._sizes: dict[str, set[int]] = defaultdict(set)
        # The public copy still describes the active version if its manifest was discarded.
        for manifest, manifest_size in read_manifests(
            output_directory, [*list_manifest_paths(output_directory), MANIFEST]
        ):
            self.versions[manifest.directory] = manifest.version
            self._sizes[MANIFEST].add(manifest_size)
            for name, _, (size, _) in _list_files(manifest):
                self._sizes[name].add(size)
            del manifest  # before the next is parsed, since it has a record for each patch
        self.directories = _list_parents(self._sizes)

    def contains(self, name: str, size: int) -> bool:
        """Return whether a manifest lists a file with this `name` and `size` in bytes."""
        return size in self._sizes.get(name, ())


def activate_version(output_directory: Directory, manifest: Manifest) -> None:
    """Point the public names to this version, whatever their current state."""
    owned_files = OwnedFiles(output_directory)
    displaced_directory = f"{DISPLACED}/{manifest.version:06}-{uuid.uuid4().hex[:8]}"
    if output_directory.is_local:
        _LinkedVersion(
            Path(output_directory.root), manifest, owned_files, displaced_directory
        ).activate()
    else:
        _activate_by_copying(output_directory, manifest, owned_files, displaced_directory)
    commit_index(output_directory, manifest.index)


class _LinkedVersion:
    """A version on disk. Its public names resolve through one symlink, so they change atomically.

    What a user saves in OUT/catalogue is therefore in the directory of the active version, and has
    to be moved to the next one.
    """

    def __init__(
        self, root: Path, manifest: Manifest, owned_files: OwnedFiles, displaced_directory: str
    ) -> None:
        self._root, self._manifest, self._owned_files = root, manifest, owned_files
        self._directory, self._displaced_directory = (
            root / manifest.directory,
            root / displaced_directory,
        )
        # A fixed name, so that the next activation removes what an interrupted one left.
        self._temporary_path = root / f"{CURRENT_LINK}{TEMPORARY_SUFFIX}"
        self._files = {MANIFEST, *(name for name, _, _ in _list_files(manifest))}
        self._directories = _list_parents(self._files)

    def activate(self) -> None:
        """Hard-link the files into the version's directory, and switch the symlinks to it."""
        for name, source in map_public_files(self._manifest).items():
            self._link_file(self._root / source, name)
        for directory in self._find_earlier_directories():
            self._move_user_entries(directory, "")
        self._set_symlink(CURRENT_LINK, self._manifest.directory)
        for name in PUBLIC_PATHS:
            path, target = self._root / name, f"{CURRENT_LINK}/{name}"
            if _is_real_directory(path) and name in self._owned_files.directories:
                # The run was copied without its links, or the user created this directory.
                _make_outward_links_absolute(path)
                self._move_user_entries(path, name)
                shutil.rmtree(path)
            is_linked = path.is_symlink() and path.readlink() == Path(target)
            if (self._root / target).exists():
                if not is_linked:
                    self._displace_unless_owned(path, name)
                    self._set_symlink(name, target)
            elif is_linked:
                path.unlink()

    def _link_file(self, source: Path, name: str) -> None:
        target = self._directory / name
        if not (target.exists() and target.samefile(source)):
            self._displace_unless_owned(target, name)
            target.parent.mkdir(parents=True, exist_ok=True)
            self._temporary_path.unlink(missing_ok=True)
            os.link(source, self._temporary_path)
            self._temporary_path.replace(target)

    def _find_earlier_directories(self) -> list[Path]:
        """Return the active version's directory, and those whose activation was interrupted."""
        current, versions = self._root / CURRENT_LINK, self._owned_files.versions
        active_directory = os.readlink(current) if current.is_symlink() else CURRENT_LINK
        later_directories = [
            name
            for name, version in versions.items()
            if version > versions.get(active_directory, 0)
        ]
        paths = (self._root / name for name in (active_directory, *later_directories))
        return [path for path in paths if path != self._directory and path.is_dir()]

    def _move_user_entries(self, directory: Path, prefix: str) -> None:
        """Move the user's entries in `directory` to `prefix` in this version's directory."""
        for entry in list(directory.iterdir()):
            name = posixpath.join(prefix, entry.name)
            target = self._directory / name
            if _is_real_directory(entry) and (
                name in self._owned_files.directories or _is_real_directory(target)
            ):
                self._move_user_entries(entry, name)
            elif self._is_owned(entry, name):
                continue
            elif name in self._files or name in self._directories:
                _move(entry, self._displaced_directory / name)
            else:
                if not (entry.is_file() and target.is_file() and filecmp.cmp(entry, target, False)):
                    self._displace_unless_owned(target, name)
                _move(entry, target)

    def _is_owned(self, path: Path, name: str) -> bool:
        is_regular_file = path.is_file() and not path.is_symlink()
        return is_regular_file and self._owned_files.contains(name, path.stat().st_size)

    def _displace_unless_owned(self, path: Path, name: str) -> None:
        if os.path.lexists(path) and not self._is_owned(path, name):
            _move(path, self._displaced_directory / name)

    def _set_symlink(self, name: str, target: str) -> None:
        link = self._root / name
        if link.is_symlink() and link.readlink() == Path(target):
            return
        self._temporary_path.unlink(missing_ok=True)
        self._temporary_path.symlink_to(target)
        if _is_real_directory(link):  # `current` in a copy, after the user's entries have left
            shutil.rmtree(link)
        self._temporary_path.replace(link)


def _activate_by_copying(
    output_directory: Directory,
    manifest: Manifest,
    owned_files: OwnedFiles,
    displaced_directory: str,
) -> None:
    """Copy the changed files on the server. Until that completes, two versions are mixed."""
    sources = map_public_files(manifest)
    sizes = {
        name: size
        for public_path in PUBLIC_PATHS
        for name, size in output_directory.list_file_sizes(public_path).items()
    }
    owned_names = {name for name, size in sizes.items() if owned_files.contains(name, size)}
    copy_record = (
        json.loads(output_directory.read(COPY_RECORD))
        if output_directory.exists(COPY_RECORD)
        else {}
    )
    up_to_date = {name: path for name, path in sources.items() if copy_record.get(name) == path}
    changed_names = [name for name in sources if name not in up_to_date or name not in owned_names]
    if changed_names:
        output_directory.write(COPY_RECORD, json.dumps(up_to_date).encode())

    def copy_file(name: str) -> None:
        if name in sizes and name not in owned_names:
            output_directory.fs.cp_file(
                output_directory.get_path(name),
                output_directory.get_path(f"{displaced_directory}/{name}"),
            )
        output_directory.fs.cp_file(
            output_directory.get_path(sources[name]), output_directory.get_path(name)
        )

    metadata_names = {
        name for name in changed_names if sources[name].startswith(manifest.directory)
    }
    metadata_names |= {MANIFEST}.intersection(changed_names)
    with ThreadPool(MAX_CONCURRENT_REQUESTS) as pool:
        pool.map(copy_file, [name for name in changed_names if name not in metadata_names])
        pool.map(copy_file, metadata_names)
        pool.map(output_directory.remove_file, owned_names - sources.keys())
    if changed_names:
        output_directory.write(COPY_RECORD, json.dumps(sources).encode())


def _list_files(manifest: Manifest) -> list[tuple[str, str, Checksum]]:
    """Return the name in the version's directory, path in OUT and checksum of each file there."""
    files = [
        (name, path, checksum)
        for partition in manifest.partitions
        for path, checksum in partition.files.items()
        if (name := path.removeprefix(f"{partition.directory}/")).partition("/")[0] in PUBLIC_PATHS
    ]
    return files + [
        (name, path, checksum)
        for path, checksum in manifest.files.items()
        if (name := path.removeprefix(f"{manifest.directory}/")) != path
    ]


def _list_parents(names: Iterable[str]) -> set[str]:
    return {str(parent) for name in names for parent in PurePosixPath(name).parents}


def _is_real_directory(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)


def _make_outward_links_absolute(directory: Path) -> None:
    """Keep the relative symlinks that leave `directory` valid when it moves to another depth."""
    directory = directory.resolve()
    for parent, directories, files in os.walk(directory):
        for link in filter(Path.is_symlink, (Path(parent, name) for name in directories + files)):
            target = Path(os.path.normpath(link.parent / link.readlink()))
            if not target.is_relative_to(directory):
                with write_atomically(link) as temporary_path:
                    temporary_path.symlink_to(target)
