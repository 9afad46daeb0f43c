"""The HATS metadata of a release: a collection of the catalogue and its margin."""

from collections import Counter
from collections.abc import Sequence

import pyarrow.parquet as pq

from splusdist.core.columns import HEALPIX
from splusdist.query.run import Run
from splusdist.releases.margin import MARGIN_ARCSEC, iterate_margins
from splusdist.storage.directory import Directory
from splusdist.stores.catalogue.hats import Cell, write_rows
from splusdist.stores.run.catalogue_metadata import (
    write_metadata,
    write_partition_metadata,
    write_properties,
)
from splusdist.stores.run.catalogue_statistics import (
    count_sky_cells,
    write_footers,
    write_sky_map,
)
from splusdist.stores.run.paths import CATALOGUE

MARGIN = "margin"


def write_collection(run: Run, directory: Directory) -> None:
    """Complete the catalogue whose partitions are in `directory`.

    The metadata are computed from the rows, since a run of release 0.1.0 lacks some of them.
    """
    catalogue, cells = directory / CATALOGUE, [part.cell for part in run.manifest.partitions]
    write_metadata(catalogue, run.schema, run.manifest)
    _write_cell_footers(catalogue, cells)
    sky_map = Counter[int]()
    for cell in cells:
        sky_map.update(count_sky_cells(catalogue.read_table(cell.path, [HEALPIX])))
    write_sky_map(catalogue, sky_map)
    _write_margin(run, directory / MARGIN)
    properties = {
        "obs_collection": "splusdist",
        "hats_primary_table_url": CATALOGUE,
        "all_margins": MARGIN,
        "default_margin": MARGIN,
    }
    write_properties(directory, "collection.properties", properties)


def _write_margin(run: Run, directory: Directory) -> None:
    row_counts = {}
    for cell, rows in iterate_margins(run):
        write_rows(directory, cell.path, rows)
        row_counts[cell] = len(rows)
    if not row_counts:  # readers need one file for the schema
        cell = run.manifest.partitions[0].cell
        write_rows(directory, cell.path, run.schema.empty_table())
        row_counts[cell] = 0
    row_counts = dict(sorted(row_counts.items()))
    properties = {
        "obs_collection": "splusdist_margin",
        "dataproduct_type": "margin",
        "hats_primary_table_url": CATALOGUE,
        "hats_margin_threshold": MARGIN_ARCSEC,
    }
    write_partition_metadata(directory, run.schema, run.manifest, row_counts, properties)
    _write_cell_footers(directory, list(row_counts))


def _write_cell_footers(directory: Directory, cells: Sequence[Cell]) -> None:
    footers = ((cell, pq.read_metadata(directory.get_path(cell.path))) for cell in cells)
    write_footers(directory, footers)
