"""The result of a step: its tables and plots, and how they are saved."""

import io
import posixpath
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from splusdist.core.errors import InputError
from splusdist.storage.directory import Directory
from splusdist.tables.export import export_table, get_export_format

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PLOT_DPI = 110


@dataclass(frozen=True)
class Result:
    """The output of one step.

    Attributes
    ----------
    table : Table
        The main table.
    plots : dict of callables
        Each returns a figure. The key is the suffix of its file's stem; '' for the main plot.
    summary : str
    tables : dict of Table
        Additional tables, keyed like `plots`.
    source_urls : tuple of str
        The input files, which `save` never overwrites.
    faults : dict of str
        The error message of each field that failed. Its galaxies have nulls.
    optional_outputs : tuple of str
        The keys that the step produces only for some inputs; a plot's key ends in `.png`.
    """

    table: pa.Table
    plots: "dict[str, Callable[[], Figure]]"
    summary: str
    tables: dict[str, pa.Table] = field(default_factory=dict)
    source_urls: tuple[str, ...] = ()
    faults: dict[str, str] = field(default_factory=dict)
    optional_outputs: tuple[str, ...] = ()

    def save(self, output: object) -> list[str]:
        """Write all tables and plots, and remove stale optional outputs of an earlier call.

        Parameters
        ----------
        output : path or URL
            `NAME.csv`, `.parquet` or `.fits`, for the main table. The other files are written
            beside it, as `NAME_counts.csv`, `NAME.png` and so on.

        Returns
        -------
        list of str
            The paths or URLs written.
        """
        output_url = str(output)
        stem, extension = posixpath.splitext(output_url)[0], get_export_format(output_url)
        tables = {output_url: self.table}
        tables |= {f"{stem}_{key}{extension}": table for key, table in self.tables.items()}
        plots = {
            f"{stem}_{key}.png" if key else f"{stem}.png": plot for key, plot in self.plots.items()
        }
        source_urls = {_resolve_url(url) for url in self.source_urls}
        for url in tables:
            if _resolve_url(url) in source_urls:
                raise InputError(
                    f"{url} is an input, and would be overwritten: choose another output"
                )
        for url, table in tables.items():
            export_table(table, url)
        directory = Directory(posixpath.dirname(output_url) or ".")
        for url, plot in plots.items():
            buffer = io.BytesIO()
            plot().savefig(buffer, format="png", dpi=_PLOT_DPI)
            directory.write(posixpath.basename(url), buffer.getvalue())
        written_urls = [*tables, *plots]
        for key in self.optional_outputs:
            url = f"{stem}_{key}" if key.endswith(".png") else f"{stem}_{key}{extension}"
            if url not in written_urls and _resolve_url(url) not in source_urls:
                directory.remove(posixpath.basename(url))
        return written_urls


def _resolve_url(url: str) -> str:
    return url if "://" in url else posixpath.realpath(posixpath.expanduser(url))


def build_table(**columns: np.ndarray | pa.Array | list[str]) -> pa.Table:
    """Build a table from `columns`. In NumPy arrays, NaN and '' become null."""
    return pa.table({name: _convert_to_arrow(values) for name, values in columns.items()})


def _convert_to_arrow(values: Any) -> Any:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, list):
        return pa.array(values, pa.string())
    if values.dtype.kind == "U":
        return pa.array(values, pa.string(), mask=values == "")
    return pa.array(values, from_pandas=True)


def build_nullable_booleans(values: np.ndarray, valid_mask: np.ndarray) -> pa.Array:
    """Build a boolean column that is null outside `valid_mask`."""
    return pa.array(values, pa.bool_(), mask=~valid_mask)
