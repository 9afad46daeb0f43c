"""`Run`, the Python interface to a published run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import wraps
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from splusdist.core.errors import ExpiredVersionError, InputError
from splusdist.query import similarity
from splusdist.query.arguments import Ids, normalise_ids
from splusdist.query.cone import Cone
from splusdist.query.database import Database
from splusdist.query.rows import RowReader
from splusdist.stores.catalogue.locators import LOCATOR_SQL, row_numbers_to_locators
from splusdist.stores.catalogue.schema import SEPARATION, copy_field_metadata
from splusdist.stores.run.published import Published
from splusdist.tables.column_search import ColumnListing, resolve_columns
from splusdist.tables.sql import quote_identifier

if TYPE_CHECKING:
    import xarray
    from PIL.Image import Image

    from splusdist.kernels.segmentation.masks import Masks
    from splusdist.stages.conditions import ModelledCube
    from splusdist.stores.index.search import Index
    from splusdist.stores.run.manifest import ModelRecord

Columns = Sequence[str] | None
Circle = tuple[float, float, float] | None  # RA and Dec in degrees, and a radius in arcsec
MAIN_COLUMNS = ("id", "ra", "dec", "mag_r", "morph_class", "p_spiral", "radius", "flags", "field")
MAX_SUGGESTED_CUBES = 10


def _detect_expiry_in_methods[T: type](run_class: T) -> T:
    """Run each public method and property of the class under `Published.detect_expiry`."""

    def wrap_method(method: Callable) -> Callable:
        @wraps(method)
        def call_method(self: "Run", /, *args: Any, **kwargs: Any) -> Any:
            with self.published.detect_expiry():
                return method(self, *args, **kwargs)

        return call_method

    for name, member in list(vars(run_class).items()):
        if isinstance(member, property) and member.fget:
            setattr(run_class, name, property(wrap_method(member.fget)))
        elif callable(member) and not name.startswith("_"):
            setattr(run_class, name, wrap_method(member))
    return run_class


@_detect_expiry_in_methods
class Run:
    """The version of a run that was the newest when it was opened. It is thread-safe.

    Tables are returned as `pyarrow.Table`, which has `.to_pandas()`. In every method, `ids` is an
    id, an iterable of ids or a table with the column `id`; `columns` are names or patterns with `*`
    and `?`; `where` is an SQL condition; and `cone` is (RA, Dec, radius) in degrees and arcsec.

    Parameters
    ----------
    url
        The path or URL of the output directory.
    low_memory
        Keep few Parquet footers in memory, and none between queries. They take 4 MB per partition.
    """

    def __init__(self, url: str, *, low_memory: bool = False) -> None:
        self.published = Published(url)
        self.manifest = self.published.manifest
        self._url = self.published.output_directory.get_url()
        self._row_reader = RowReader(self.published)
        self._database = Database(self.published, self._row_reader, low_memory)

    def __repr__(self) -> str:
        model = self.manifest.classifier
        classes = f"classes {', '.join(model.classes)}" if model else "no classes"
        size = f"{self.manifest.row_count:,} galaxies in {len(self.fields):,} fields"
        with suppress(ExpiredVersionError):
            size += f", {len(self.schema):,} columns"
        return f"<Run {self._url}: {size}; {classes}>"

    @property
    def fields(self) -> list[str]:
        """The sorted names of the fields."""
        return sorted({patch.field for patch in self.manifest.patches.values()})

    @property
    def schema(self) -> pa.Schema:
        """The columns, each with a `unit` and a `description` in its metadata."""
        return self._row_reader.schema

    @property
    def main_columns(self) -> list[str]:
        """The columns that the commands print by default."""
        return [name for name in MAIN_COLUMNS if self.schema.get_field_index(name) >= 0]

    @property
    def index(self) -> "Index":
        """The index of the embeddings."""
        return self.published.index

    def columns(self, words: str = "") -> list[str]:
        """Return the names of the columns whose name or description contains `words`."""
        return ColumnListing(self.schema, words)

    def catalogue(
        self, columns: Columns = None, where: str | None = None, cone: Circle = None
    ) -> pa.Table:
        """Return `columns` (all by default) of the galaxies that satisfy `where` and are in `cone`.

        Without a condition, the rows are in the order of their row numbers.
        """
        table = self._database.select_rows(
            self._build_select_list(columns), where, _parse_cone(cone)
        )
        return table.cast(copy_field_metadata(table.schema, self.schema))

    def cone(
        self,
        ra: float,
        dec: float,
        radius: float,
        columns: Columns = None,
        where: str | None = None,
    ) -> pa.Table:
        """Return the galaxies in a circle, nearest first, with their `separation` in arcsec.

        `ra` and `dec` are in degrees and `radius` is in arcsec, unless they are astropy quantities.
        """
        cone = Cone(ra, dec, radius)
        expressions = [*self._build_select_list(columns), f"{cone.separation_sql} AS separation"]
        table = self._database.select_rows(expressions, where, cone).sort_by("separation")
        return table.cast(copy_field_metadata(table.schema, self.schema.append(SEPARATION)))

    def count(self, where: str | None = None) -> int:
        """Return the number of galaxies that satisfy `where`."""
        return self._database.select_rows(["count(*)"], where).column(0)[0].as_py()

    def query(self, statement: str, cone: Circle = None, **tables: Any) -> pa.Table:
        """Execute one SQL SELECT over `galaxies`, `aliases`, `neighbours`, `derived` and `tables`.

        Parameters
        ----------
        statement
            A SELECT in DuckDB's dialect.
        cone
            If set, restricts `galaxies` and adds the column `separation`, in arcsec.
        **tables
            Your own tables by name: files, DataFrames, dictionaries, or Arrow or astropy tables.
        """
        return self._database.execute_query(
            statement, _parse_cone(cone), _prepare_tables(tables, statement)
        )

    def stream(
        self, statement: str, cone: Circle = None, tables: Mapping[str, Any] | None = None
    ) -> AbstractContextManager[pa.RecordBatchReader]:
        """Execute a SELECT like `query`, in batches: `with run.stream(sql) as batches: ...`."""
        return self._database.stream_query(
            statement, _parse_cone(cone), _prepare_tables(tables or {}, statement)
        )

    def match(
        self, table: Any, radius: float = 2, columns: Columns = None, keep_unmatched: bool = False
    ) -> pa.Table:
        """Join each row of `table` to the nearest galaxy.

        Parameters
        ----------
        table
            A file, DataFrame, dictionary, Arrow or astropy table with RA and Dec, or a SkyCoord.
        radius
            The maximum separation, in arcsec or as an astropy quantity.
        columns
            The catalogue's columns to include; `main_columns` by default.
        keep_unmatched
            Include the rows without a match, with nulls in the catalogue's columns.

        Returns
        -------
        pyarrow.Table
            `id`, `separation` (arcsec), `candidates`, `columns`, and the columns of `table`.
        """
        from splusdist.query.match import match_table

        return match_table(self, table, radius, columns, keep_unmatched)

    def rejected(self, fields: str | Sequence[str] | None = None) -> pa.Table:
        """Return the detections brighter than the limit that got no row, each with its `reason`.

        `fields` is the name of a field, or several; all by default. Raises InputError if they
        contain only targets, or a patch that splusdist 0.1.0 measured.
        """
        from splusdist.query.rejections import stream_rejections

        return stream_rejections(self, [fields] if isinstance(fields, str) else fields).read_all()

    def resolve(self, ids: Ids) -> list[str]:
        """Return each id, or the id that has superseded it."""
        return self._row_reader.resolve_ids(ids).to_pylist()

    def rows(self, ids: Ids, columns: Columns = None) -> pa.Table:
        """Return the galaxies with these ids or aliases, in order. Raise if an id is unknown."""
        ids = normalise_ids(ids)
        row_numbers = self.find_row_numbers(ids)
        if (row_numbers < 0).any():
            unknown_id = ids[row_numbers.argmin()]
            raise InputError(f"{self._url} has no galaxy with the id {unknown_id!r}")
        locators = row_numbers_to_locators(row_numbers, self.manifest.partition_starts)
        return self.take_rows(locators, columns)

    def find_row_numbers(self, ids: Ids) -> np.ndarray:
        """Return the position in `catalogue()` of each id or alias, or -1 if it is unknown."""
        return self._row_reader.find_row_numbers(ids)

    def find_row_locators(self, where: str | None) -> np.ndarray:
        """Return the row locators of the galaxies that satisfy `where`, without reading ids."""
        return self._database.select_rows([LOCATOR_SQL], where).column(0).to_numpy()

    def take_rows(self, locators: np.ndarray, columns: Columns = None) -> pa.Table:
        """Return the galaxies at the row locators `locators`, in that order."""
        names = resolve_columns(columns, self.schema.names)
        return self._row_reader.take_rows(np.asarray(locators), names)

    def read_partition(self, partition_index: int, columns: Columns = None) -> pa.Table:
        """Return the galaxies of `manifest.partitions[partition_index]`."""
        names = resolve_columns(columns, self.schema.names)
        return self._row_reader.read_partition(partition_index, names)

    def cube(self, name: str) -> "xarray.Dataset":
        """Return the lazy cube of a field, or of a patch if the field has several."""
        from splusdist.inputs.names import normalise_field_name

        field = normalise_field_name(name)
        matches = [
            patch
            for patch, record in self.manifest.patches.items()
            if patch == name or record.field == field
        ]
        if len(matches) == 1:
            return self.published.open_cube(matches[0]).to_xarray()
        problem = "has several cubes of" if matches else "has no field"
        suggestions = ", ".join((matches or self.fields)[:MAX_SUGGESTED_CUBES])
        raise InputError(f"{self._url} {problem} {name}; choose among: {suggestions}")

    def stamps(self, ids: Ids, size: int = 256) -> "xarray.DataArray":
        """Return float32 (id, band, y, x) stamps of `size` pixels, centred on pixel `size // 2`.

        Pixels without data are NaN. `x0` and `y0` are the origin of each stamp in its cube.
        """
        from splusdist.stores.cubes.stamps import cut_stamps

        galaxies = self.rows(ids, ["id", "patch", "x", "y"]).to_pydict()
        patches = galaxies["patch"]
        cubes_by_patch = {patch: self.published.open_cube(patch) for patch in set(patches) if patch}
        cubes = [cubes_by_patch.get(patch) for patch in patches]
        return cut_stamps(galaxies["id"], cubes, galaxies["x"], galaxies["y"], size)

    def save_stamps(
        self,
        folder: str,
        ids: Ids = None,
        where: str | None = None,
        *,
        format: str = "fits",
        size: int | None = None,
        bands: Sequence[str] | None = None,
        overwrite: bool = False,
    ) -> pa.Table:
        """Write FITS stamps or colour images of the galaxies that match `ids` and `where`.

        Parameters
        ----------
        folder
            The path or URL of the destination directory.
        format
            "fits" for one file per band, or "png" or "jpg".
        size
            The width in pixels; by default it follows each galaxy's radius.
        bands
            The bands to use; all by default.
        overwrite
            Replace existing files whose content differs, instead of raising InputError.

        Returns
        -------
        pyarrow.Table
            `id` and `file`, which is null for a galaxy that is in no image of those bands.
        """
        from splusdist.query.stamps import save_stamps

        return save_stamps(self, str(folder), ids, where, format, size, bands, overwrite)

    def pictures(self, ids: Ids) -> "Image":
        """Return a montage of colour images, numbered from 0, as a Pillow image."""
        from splusdist.query.montage import render_montage

        return render_montage(self, ids)

    def mask(self, id: str) -> "Masks":
        """Return the masks `.target` and `.neighbours`, at `.origin` (y, x) in the cube."""
        from splusdist.kernels.segmentation.masks import Masks

        (galaxy,) = self.rows([id], ["id", "patch"]).to_pylist()
        if galaxy["patch"]:
            masks = self.published.read_measurements(galaxy["patch"], ["id", "mask"])
            if content := masks.filter(pc.field("id") == galaxy["id"])["mask"][0].as_py():
                return Masks.from_bytes(content)
        raise InputError(f"{id} could not be measured, so it has no mask")

    def profile(self, id: str) -> pa.Table:
        """Return the elliptical surface-brightness profiles, with a row for each band and annulus.

        The columns are `band`, `radius`, `intensity`, `surface_brightness`, their errors, and the
        intensities of the best model and its components. Neighbours are subtracted or masked.
        """
        from splusdist.stages.profile import measure_profiles

        (galaxy,) = self.rows([id]).to_pylist()
        if not galaxy["patch"] or galaxy["radius"] is None:
            raise InputError(f"{id} could not be measured, so it has no profile")
        return measure_profiles(self.open_modelled_cube(galaxy["patch"]), galaxy)

    def open_modelled_cube(self, patch: str) -> "ModelledCube":
        """Open the cube of `patch` with the sky and PSF models with which it was measured."""
        from splusdist.stages.stored_conditions import apply_stored_conditions

        published, galaxies_path = self.published, self.manifest.patches[patch].galaxies
        cube = published.open_cube(patch)
        with published.detect_expiry():
            return apply_stored_conditions(published.output_directory, cube, galaxies_path)

    def find_bundle(self, model: "ModelRecord") -> str:
        """Return the URL of the bundle of the manifest's classifier or encoder."""
        from splusdist.models.run_bundles import find_bundle

        bundle_urls = self.manifest.settings.get("model", ())
        return find_bundle(self.published.output_directory, model, bundle_urls)

    def iterate_by_cube(
        self, ids: Ids = None, where: str | None = None
    ) -> Iterator[tuple["ModelledCube", pa.Table]]:
        """Yield each cube with the measure stage's rows of the selected galaxies in it."""
        for patch, galaxies in self.iterate_by_patch(ids, where):
            yield self.open_modelled_cube(patch), galaxies

    def iterate_by_patch(
        self, ids: Ids = None, where: str | None = None
    ) -> Iterator[tuple[str, pa.Table]]:
        """Yield each patch's name with the measure stage's rows of the selected galaxies in it."""
        selection = self.catalogue(["id", "patch"], where).drop_null()
        if ids is not None:
            selection = selection.filter(pc.is_in(selection["id"], self.rows(ids, ["id"])["id"]))
        groups = selection.group_by("patch").aggregate([("id", "list")]).sort_by("patch")
        for patch, patch_ids in zip(groups["patch"].to_pylist(), groups["id_list"], strict=True):
            galaxies = self.published.read_measurements(patch)
            yield patch, galaxies.filter(pc.is_in(galaxies["id"], patch_ids.values))

    def embeddings(self, ids: Ids = None) -> pa.Table:
        """Return `id` and `embedding` of the galaxies that have one: all, or those in `ids`."""
        return similarity.read_embeddings(self, ids)

    def similar(
        self,
        id: Ids = None,
        k: int = 10,
        where: str | None = None,
        *,
        unlike: Ids = None,
        among: Ids = None,
        position: tuple[float, float] | None = None,
        vectors: ArrayLike | None = None,
        columns: Columns = None,
    ) -> pa.Table:
        """Find the `k` galaxies most similar to the positive examples.

        Parameters
        ----------
        id, position, vectors
            The positive examples: ids, the (RA, Dec) of a galaxy in degrees, and embeddings.
        unlike
            The ids of negative examples.
        where, among
            An SQL condition and a set of ids that restrict the results.
        columns
            The catalogue's columns to include; a few by default.

        Returns
        -------
        pyarrow.Table
            `id`, the cosine `similarity` in descending order, and `columns`. Examples are excluded.
        """
        query = similarity.build_query(self, id, unlike, position, vectors)
        return similarity.find_similar(self, query, k, where, among, columns)

    def strangest(self, k: int = 10, where: str | None = None, columns: Columns = None) -> pa.Table:
        """Return the `k` galaxies of highest `novelty`, which `splusdist neighbours` computes."""
        return similarity.find_outliers(self, self._database, k, where, columns)

    def _build_select_list(self, columns: Columns) -> list[str]:
        if columns is None:
            return ["galaxies.*"]
        return [quote_identifier(name) for name in resolve_columns(columns, self.schema.names)]


def _parse_cone(circle: Circle) -> Cone | None:
    return None if circle is None else Cone(*circle)


def _prepare_tables(tables: Mapping[str, Any], statement: str) -> dict[str, pa.Table]:
    if not tables:
        return {}
    from splusdist.query.user_table import load_user_table, prepare_for_query

    return {
        name: prepare_for_query(load_user_table(table), statement) for name, table in tables.items()
    }


def open_run(url: Any) -> Run:
    """Open the newest published version of the output of `splusdist run`, at a path or URL."""
    return Run(str(url))


def ensure_run(run: Any) -> Run:
    """Return `run` if it is a Run; otherwise open it as a path or URL."""
    return run if isinstance(run, Run) else open_run(run)
