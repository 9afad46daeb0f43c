"""The metadata with which a catalogue can be read and cited without the rest of its run."""

import json
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from splusdist.core.columns import HEALPIX
from splusdist.storage.directory import Directory
from splusdist.stores.catalogue.hats import FINEST_ORDER, Cell
from splusdist.stores.run.catalogue_statistics import SKY_MAP_ORDER
from splusdist.stores.run.manifest import HEADER_SOURCE, PIXEL_UNIT_SOURCE, Manifest

# The other settings are omitted: catalogues are shared, and those contain paths and addresses.
RESULT_SETTINGS = ("mag_limit", "match_radius", "uncalibrated", "where", "exact_cubes")
TABLE_SETTINGS = ("zero_points", "targets")
UNCALIBRATED = "uncalibrated"
DEFAULT_TITLE = "Galaxy morphology measured by splusdist"


def build_provenance(manifest: Manifest) -> dict[str, Any]:
    """Return the software, models, settings and fields of a version, as JSON values."""
    settings = {name: manifest.settings.get(name) for name in RESULT_SETTINGS}
    field_groups = _group_fields(manifest) if manifest.format > 2 else {}
    if field_groups:  # the last command's settings need not be those of every patch
        tables = field_groups["calibration"].keys() - {
            HEADER_SOURCE,
            PIXEL_UNIT_SOURCE,
            UNCALIBRATED,
        }
        limits = {patch.mag_limit for patch in manifest.patches.values()} - {None}
        settings["uncalibrated"] = UNCALIBRATED in field_groups["calibration"]
        settings["exact_cubes"] = _collapse_values(
            patch.exact_cube for patch in manifest.patches.values()
        )
        settings["mag_limit"] = _collapse_values(limits)
        settings["zero_points"] = _collapse_values(tables)
        settings["targets"] = _collapse_values(map(_get_file_name, manifest.target_tables))
    else:
        settings |= {name: _get_file_name(manifest.settings.get(name)) for name in TABLE_SETTINGS}
    settings["dust_maps"] = [posixpath.basename(file.url) for file in manifest.dust_maps]
    models = {"classifier": manifest.classifier, "encoder": manifest.encoder}
    return {
        "software": f"splusdist {manifest.software}",
        "version": manifest.version,
        "created": manifest.created,
        "settings": settings,
        **{
            role: model and {"name": model.name, "key": model.key} for role, model in models.items()
        },
        "fields": sorted({patch.field for patch in manifest.patches.values()}),
        "failed_fields": sorted({fault.field for fault in manifest.faults}),
        **field_groups,
    }


def _group_fields(manifest: Manifest) -> dict[str, dict[str, list[str]]]:
    """Return the fields that have each source of zero points, and each selection."""
    calibration, selection = defaultdict(set), defaultdict(set)
    for patch in manifest.patches.values():
        for source in {band.source for band in patch.bands.values()}:
            calibration[_get_file_name(source) or UNCALIBRATED].add(patch.field)
        limit = patch.mag_limit
        selection["targets" if limit is None else f"r < {limit:g}"].add(patch.field)
    return {
        name: {key: sorted(fields) for key, fields in sorted(groups.items())}
        for name, groups in (("calibration", calibration), ("selection", selection))
    }


def _get_file_name(url: str | None) -> str | None:
    return url and posixpath.basename(url.partition("?")[0].rstrip("/"))


def _collapse_values(values: Iterable[Any]) -> Any:
    """Return None for no value, the value if there is one, and otherwise a sorted list."""
    distinct = sorted(set(values))
    return distinct if len(distinct) > 1 else next(iter(distinct), None)


def write_metadata(catalogue_directory: Directory, schema: pa.Schema, manifest: Manifest) -> None:
    """Write the HATS properties, the partition list, and `schema` with the provenance."""
    row_counts = {partition.cell: partition.row_count for partition in manifest.partitions}
    properties = {"hats_skymap_order": SKY_MAP_ORDER}
    write_partition_metadata(catalogue_directory, schema, manifest, row_counts, properties)


def write_partition_metadata(
    directory: Directory,
    schema: pa.Schema,
    manifest: Manifest,
    row_counts: Mapping[Cell, int],
    extra_properties: Mapping[str, object],
) -> None:
    """Implement `write_metadata` for any cells. `extra_properties` override the catalogue's."""
    properties = {
        "obs_collection": "splusdist",
        "obs_title": DEFAULT_TITLE,
        "obs_regime": "Optical",
        "dataproduct_type": "object",
        "hats_version": "v1.0",
        "hats_builder": f"splusdist v{manifest.software}",
        "hats_creation_date": f"{manifest.created[:16]}UTC",
        "hats_nrows": sum(row_counts.values()),
        "hats_max_rows": max(row_counts.values()),
        "hats_order": max(cell.order for cell in row_counts),
        "hats_col_ra": "ra",
        "hats_col_dec": "dec",
        "hats_col_healpix": HEALPIX,
        "hats_col_healpix_order": FINEST_ORDER,
        "hats_cols_sort": HEALPIX,
        "hats_npix_suffix": ".parquet",
    }
    write_properties(directory, "hats.properties", properties | dict(extra_properties))
    listing = "".join(f"{cell.order},{cell.pixel}\n" for cell in row_counts)
    directory.write("partition_info.csv", f"Norder,Npix\n{listing}".encode())
    # Partitions are shared between versions, so only this file can name the version.
    metadata = {**schema.metadata, b"provenance": json.dumps(build_provenance(manifest))}
    directory.write_table("dataset/_common_metadata", schema.with_metadata(metadata).empty_table())


def write_properties(directory: Directory, name: str, properties: Mapping[str, object]) -> None:
    """Write a Java properties file. The values must need no escaping."""
    directory.write(name, "".join(f"{key}={value}\n" for key, value in properties.items()).encode())
