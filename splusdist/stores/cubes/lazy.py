"""A stored array as a lazy xarray variable, so that a slice reads only the selected pixels."""

import numpy as np
import xarray
from xarray.backends import BackendArray
from xarray.core import indexing

from splusdist.stores.cubes.windows import WindowReader

DASK_CHUNK_PX = 512


def create_lazy_variable(reader: WindowReader) -> xarray.Variable:
    """Return a Dask-backed float32 (band, y, x) variable that reads through `reader`."""
    attributes = {"units": reader.unit} if reader.unit else {}
    array = indexing.LazilyIndexedArray(_WindowBackendArray(reader))
    variable = xarray.Variable(("band", "y", "x"), array, attributes)
    return variable.chunk({"y": DASK_CHUNK_PX, "x": DASK_CHUNK_PX})


class _WindowBackendArray(BackendArray):
    def __init__(self, reader: WindowReader) -> None:
        self.reader = reader
        self.shape = reader.shape
        self.dtype = np.dtype(np.float32)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read_selection)

    def _read_selection(self, key: tuple[int | slice, ...]) -> np.ndarray:
        axis_indices = [np.arange(size)[part] for size, part in zip(self.shape, key, strict=True)]
        shape = [len(indices) for indices in axis_indices if indices.ndim]
        if not all(shape):
            return np.empty(shape, self.dtype)
        band_indices, y, x = map(np.atleast_1d, axis_indices)
        bounds = y.min(), y.max() + 1, x.min(), x.max() + 1
        window = self.reader.read_window(tuple(map(int, bounds)), band_indices)
        y_step, x_step = (getattr(part, "step", None) for part in key[1:])
        return window[:, ::y_step, ::x_step].reshape(shape)
