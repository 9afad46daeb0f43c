"""Writing a numbered version. It is only new files until its manifest is committed."""

import posixpath
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from splusdist import __version__
from splusdist.core.progress import Observer
from splusdist.core.settings import MEASUREMENT_SETTINGS, PUBLICATION_SETTINGS, Settings
from splusdist.dask_runtime.timing import TimedFunction
from splusdist.pipeline.output.journal import get_timestamp
from splusdist.pipeline.publish.contents import VersionContents
from splusdist.pipeline.publish.dust import compute_dust_key, copy_dust_map
from splusdist.pipeline.publish.identities import (
    write_duplicates,
    write_footprint,
    write_identities,
)
from splusdist.pipeline.publish.indexing import update_index
from splusdist.pipeline.publish.overlaps import (
    ResolvedGroup,
    group_patches,
    resolve_group,
    resolve_uncovered_targets,
)
from splusdist.pipeline.publish.partitions import PartitionConfig, PatchRows, build_version_schema
from splusdist.pipeline.publish.regions import plan_regions, write_region
from splusdist.storage.directory import Checksum, Directory
from splusdist.storage.markers import (
    compute_checksum,
    compute_checksums,
    get_marker_path,
    has_expected_sizes,
)
from splusdist.stores.index.metadata import EmbeddingSource, IndexMetadata, Starmap
from splusdist.stores.run.catalogue_metadata import write_metadata
from splusdist.stores.run.catalogue_statistics import write_statistics
from splusdist.stores.run.manifest import Manifest, PartitionRecord, Scatter
from splusdist.stores.run.paths import (
    CATALOGUE,
    CHOICES,
    INDEX,
    PARTITIONS,
    VERSIONS,
    make_version_directory_path,
)

STAGE = "publish"
# The fractions of the stage's progress; the index and the checksums take the rest.
OVERLAP_FRACTION, PARTITION_FRACTION = 0.2, 0.6


def is_version_current(
    output_directory: Directory, previous: Manifest, contents: VersionContents, settings: Settings
) -> bool:
    """Return whether publishing would only repeat `previous`, whose files all exist."""
    sizes: dict[str, int] = {}
    for path in (PARTITIONS, previous.directory, INDEX):
        sizes |= output_directory.list_file_sizes(path)
    selection_files = {f"{CHOICES}/{name}" for name in output_directory.list_names(CHOICES)}
    values = settings.to_manifest_dict()
    setting_names = (*MEASUREMENT_SETTINGS, *PUBLICATION_SETTINGS, "model")
    return (
        previous.software == __version__
        and all(getattr(previous, name) == value for name, value in contents._asdict().items())
        and all(previous.settings.get(name) == values[name] for name in setting_names)
        and {*map(get_marker_path, previous.selection_paths)} <= selection_files
        and has_expected_sizes(previous.files, sizes)
        and all(has_expected_sizes(partition.files, sizes) for partition in previous.partitions)
    )


def write_version(
    output_directory: Directory,
    starmap: Starmap,
    previous: Manifest | None,
    contents: VersionContents,
    settings: Settings,
    observer: Observer,
) -> Manifest:
    """Write the files of the version after `previous`, and return its uncommitted manifest.

    Its directory has a unique name, so a writer whose lease has expired can overwrite nothing.

    Parameters
    ----------
    output_directory : Directory
    starmap : Starmap
        Runs calls on the workers, as `itertools.starmap` runs them in this process.
    previous : Manifest or None
    contents : VersionContents
    settings : Settings
    observer : Observer

    Returns
    -------
    Manifest
    """
    return _VersionWriter(
        output_directory, starmap, previous, contents, settings, observer
    ).write_files()


class _VersionWriter:
    def __init__(
        self,
        output_directory: Directory,
        starmap: Starmap,
        previous: Manifest | None,
        contents: VersionContents,
        settings: Settings,
        observer: Observer,
    ) -> None:
        self._output_directory, self._starmap, self._previous = output_directory, starmap, previous
        self._contents, self._settings, self._observer = contents, settings, observer
        self._version = previous.version + 1 if previous else 1
        self._path = make_version_directory_path(self._version)
        self._seconds: Counter[str] = Counter()  # that the workers spent, by step
        for patch in contents.patches.values():
            self._seconds.update(patch.seconds)

    def write_files(self) -> Manifest:
        directory, catalogue_path = self._output_directory, f"{self._path}/{CATALOGUE}"
        (directory / VERSIONS).mark_pending(posixpath.basename(self._path))
        schema = build_version_schema(self._contents.classifier)
        self._observer.expect(STAGE, 1)

        groups, scatter = self._resolve_overlaps()
        partitions = self._write_partitions(groups)
        self._run_task(write_statistics, directory, catalogue_path, partitions)
        index = self._update_index(partitions)
        manifest = Manifest(
            version=self._version,
            created=get_timestamp(),
            software=__version__,
            settings=self._settings.to_manifest_dict(),
            seconds={step: round(seconds, 3) for step, seconds in self._seconds.items()},
            scatter=scatter,
            directory=self._path,
            index=index,
            selection_paths=[group.directory for group in groups],
            partitions=partitions,
            **self._contents._asdict(),
        )
        write_metadata(directory / catalogue_path, schema, manifest)

        index_paths = [f"{INDEX}/{name}" for name in index.files] if index else []
        known_files = self._previous.files if self._previous else {}
        files = {path: known_files[path] for path in index_paths if path in known_files}
        new_paths = sorted({*index_paths} - known_files.keys())
        files |= self._run_task(_checksum_files, directory, self._path, new_paths)
        self._observer.advance(STAGE, 1 - OVERLAP_FRACTION - PARTITION_FRACTION)
        return manifest.model_copy(update={"files": files}).with_checksum()

    def _resolve_overlaps(self) -> tuple[list[ResolvedGroup], list[Scatter]]:
        """Select each galaxy's primary detection, and write the tables that follow from that."""
        directory, previous = self._output_directory, self._previous
        radius_arcsec = self._settings.match_radius
        arguments = [
            (directory, members, radius_arcsec) for members in group_patches(self._contents.patches)
        ]
        groups = self._run_tasks(resolve_group, arguments, OVERLAP_FRACTION)
        paths = [group.directory for group in groups]
        scatter = self._run_task(write_duplicates, directory, self._path, paths)
        self._run_task(write_footprint, directory, self._path, paths)
        if target_list_path := self._contents.target_list_path:
            groups.append(
                self._run_task(resolve_uncovered_targets, directory, target_list_path, paths)
            )
            paths.append(groups[-1].directory)
        previous_path = previous.directory if previous else None
        outdated_paths = sorted({*previous.selection_paths} - {*paths}) if previous else []
        self._run_task(
            write_identities,
            directory,
            self._path,
            paths,
            previous_path,
            outdated_paths,
            radius_arcsec,
        )
        return groups, scatter

    def _write_partitions(self, groups: list[ResolvedGroup]) -> list[PartitionRecord]:
        directory, max_rows = self._output_directory, self._settings.partition_rows
        encoder, dust_maps = self._contents.encoder, self._contents.dust_maps
        config = PartitionConfig(
            classifier=self._contents.classifier,
            encoder=f"{encoder.name} {encoder.key}" if encoder else "",
            dust_maps=[
                copy_dust_map(directory, file) if self._settings.scheduler else file.url
                for file in dust_maps
            ],
            dust_key=compute_dust_key(dust_maps),
        )
        arguments = [
            (directory, region, self._list_row_sources(region.patches), config, max_rows)
            for region in plan_regions(groups, max_rows)
        ]
        regions = self._run_tasks(write_region, arguments, PARTITION_FRACTION)
        return [partition for partitions in regions for partition in partitions]

    def _list_row_sources(self, patch_names: set[str | None]) -> dict[str | None, PatchRows]:
        """Return the files of each patch; under None, those of the targets that no patch has."""
        contents = self._contents
        sources: dict[str | None, PatchRows] = {
            None: PatchRows(None, None, [], str(contents.target_list_path))
        }
        for name in filter(None, patch_names):
            patch = contents.patches[name]
            classes_path, embeddings_path = (
                patch.predictions.get(model.key) if model else None
                for model in (contents.classifier, contents.encoder)
            )
            sources[name] = PatchRows(
                patch.field, name, [], patch.galaxies, classes_path, embeddings_path, patch.crc
            )
        return sources

    def _update_index(self, partitions: list[PartitionRecord]) -> IndexMetadata | None:
        if not (encoder := self._contents.encoder):
            return None
        directory = self._output_directory
        sources = [
            EmbeddingSource(
                partition.cell.name,
                partition.key,
                directory.get_url(partition.embeddings_path),
                partition.vector_count,
                directory.get_url(partition.rows_path),
            )
            for partition in partitions
            if partition.vector_count
        ]
        previous_index = self._previous.index if self._previous else None
        return update_index(directory, sources, previous_index, encoder, self._run_tasks)

    def _run_task(self, function: Callable, *args: Any) -> Any:
        return self._run_tasks(function, [args])[0]

    def _run_tasks(
        self, function: Callable, arguments: Iterable[tuple], progress_fraction: float = 0
    ) -> list[Any]:
        calls, results = list(arguments), []
        for result in self._starmap(TimedFunction(STAGE, function), calls):
            results.append(result.value)
            self._seconds.update(result.seconds)
            if progress_fraction:
                self._observer.advance(STAGE, progress_fraction / len(calls))
        return results


def _checksum_files(
    output_directory: Directory, version_path: str, other_paths: list[str]
) -> dict[str, Checksum]:
    others = {path: compute_checksum(output_directory, path) for path in other_paths}
    return compute_checksums(output_directory, version_path) | others
