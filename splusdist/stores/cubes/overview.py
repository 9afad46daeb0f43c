"""A cube's deepest band binned 8 × 8, from which bright stars and the footprint are derived."""

import numpy as np
import zarr

from splusdist.kernels.image.filters import bin_image
from splusdist.kernels.segmentation.detection_image import sort_bands_by_depth

ARRAY_NAME = "overview"
OVERVIEW_CELL_PX = 8


def create_overview(group: zarr.Group, shape: tuple[int, int], shard_rows: int) -> None:
    """Create the empty overview. A chunk spans the rows of one shard, so it has a single writer."""
    height, width = (-(-size_px // OVERVIEW_CELL_PX) for size_px in shape)
    group.create_array(
        ARRAY_NAME,
        shape=(height, width),
        dtype=np.float32,
        fill_value=np.nan,
        chunks=(shard_rows // OVERVIEW_CELL_PX, width),
        compressors=None,
        dimension_names=["y_cell", "x_cell"],
    )


def write_overview(group: zarr.Group, rows: range, image: np.ndarray) -> None:
    """Write the cells of the shard `image` (band, row, x) at `rows`, in units of `sky_sigma`."""
    attributes: dict = group.attrs.asdict()
    sky_sigma = np.array(attributes["sky_sigma"], float)
    band_index = sort_bands_by_depth(attributes["bands"], sky_sigma)[0]
    cells = bin_image(image[band_index], OVERVIEW_CELL_PX) / np.float32(sky_sigma[band_index])
    array = zarr.open_array(group.store, path=ARRAY_NAME, mode="r+", zarr_format=3)
    first_row = rows.start // OVERVIEW_CELL_PX
    array[first_row : first_row + len(cells)] = cells
