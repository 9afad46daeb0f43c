"""Reading a patch's calibrated (band, y, x) cube."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import zarr
from astropy.io import fits
from astropy.wcs import WCS
from astropy.wcs.utils import proj_plane_pixel_area
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore

from splusdist.core.errors import InputError, check_format_version
from splusdist.storage.filesystems import open_filesystem

if TYPE_CHECKING:
    import xarray

    from splusdist.stores.cubes.windows import WindowReader

CUBE_FORMAT = 1
FORMAT_ATTRIBUTE = "splusdist_cube"
PER_BAND_UNITS = {
    "zero_point": "mag",
    "sky_sigma": "nanomaggy",
    "psf_fwhm": "arcsec",
    "psf_beta": "",
    "gain": "electron / nanomaggy",
    "saturation": "nanomaggy",
}


class Box(NamedTuple):
    """A half-open rectangle of pixels."""

    y0: int
    y1: int
    x0: int
    x1: int


@dataclass(frozen=True, eq=False)
class CubeInfo:
    """The metadata of a cube. Arrays have one value per band, which is NaN if unknown.

    Their units are in `PER_BAND_UNITS`. An uncalibrated cube has the unit of its images instead of
    nanomaggies.
    """

    field: str
    bands: tuple[str, ...]
    shape: tuple[int, int]
    wcs: WCS
    calibrated: bool
    zero_point: np.ndarray  # of the input images
    sky_sigma: np.ndarray
    psf_fwhm: np.ndarray
    psf_beta: np.ndarray
    gain: np.ndarray
    saturation: np.ndarray

    @cached_property
    def pixel_scale(self) -> float:
        """The pixel scale in arcsec per pixel."""
        return float(np.sqrt(proj_plane_pixel_area(self.wcs)) * 3600)

    def select_bands(self, bands: Sequence[str]) -> "CubeInfo":
        """Return the metadata of some of the bands."""
        indices = [self.bands.index(band) for band in bands]
        arrays = {name: getattr(self, name)[indices] for name in PER_BAND_UNITS}
        return CubeInfo(self.field, tuple(bands), self.shape, self.wcs, self.calibrated, **arrays)

    def to_attributes(self) -> dict[str, Any]:
        """Return the JSON attributes of the Zarr group, with null for non-finite values."""
        return {
            FORMAT_ATTRIBUTE: CUBE_FORMAT,
            "field": self.field,
            "bands": list(self.bands),
            "shape": list(self.shape),
            "wcs": self.wcs.to_header_string(relax=True),
            "calibrated": self.calibrated,
            **{
                name: [float(value) if np.isfinite(value) else None for value in vars(self)[name]]
                for name in PER_BAND_UNITS
            },
        }

    @classmethod
    def from_attributes(cls, attributes: dict[str, Any], **subclass_fields: Any) -> Self:
        """Construct an instance from the result of `to_attributes`."""
        return cls(
            field=attributes["field"],
            bands=tuple(attributes["bands"]),
            shape=tuple(attributes["shape"]),
            wcs=WCS(fits.Header.fromstring(attributes["wcs"]), fix=False),
            calibrated=attributes["calibrated"],
            **{name: np.array(attributes[name], dtype=float) for name in PER_BAND_UNITS},
            **subclass_fields,
        )


@dataclass(frozen=True, eq=False)
class Cube(CubeInfo):
    """A stored cube, whose pixels are read on demand."""

    url: str
    group: zarr.Group

    def read_window(
        self, box: Box, bands: Sequence[str] | None = None, out: np.ndarray | None = None
    ) -> np.ndarray:
        """Read a rectangle of the image.

        Parameters
        ----------
        box
            The pixels to read. It may extend beyond the cube.
        bands
            The names of the bands to read; all by default.
        out
            A float32 (band, y, x) array to fill instead of a new one.

        Returns
        -------
        ndarray
            float32 (band, y, x), in nanomaggies if the cube is calibrated; NaN where unexposed or
            outside the cube.
        """
        return self._image_reader.read_window(box, self._get_band_indices(bands), out)

    def read_sky_variance(self, box: Box, bands: Sequence[str] | None = None) -> np.ndarray | None:
        """Return the float32 (band, y, x) sky variance, or None if the patch had no weight maps."""
        if self._variance_reader is None:
            return None
        return self._variance_reader.read_window(box, self._get_band_indices(bands))

    def read_overview(self) -> np.ndarray:
        """Return the deepest band's 8 × 8 means, in units of `sky_sigma`; NaN where unexposed."""
        return np.asarray(self._open_array("overview")[:])

    def to_xarray(self) -> "xarray.Dataset":
        """Return the cube as a lazy Dataset, with the per-band properties as variables."""
        import xarray

        from splusdist.stores.cubes.lazy import create_lazy_variable

        attributes = self.group.attrs.asdict()
        dataset = xarray.Dataset(coords={"band": list(self.bands)}, attrs=attributes)
        dataset["image"] = create_lazy_variable(self._image_reader)
        if self._variance_reader:
            dataset["sky_variance"] = create_lazy_variable(self._variance_reader)
        for name, units in PER_BAND_UNITS.items():
            dataset[name] = ("band", getattr(self, name), {"units": units})
            del dataset.attrs[name]
        return dataset

    @cached_property
    def _image_reader(self) -> "WindowReader":
        return self._create_reader(self._open_array("image"))

    @cached_property
    def _variance_reader(self) -> "WindowReader | None":
        array = self.group.get("sky_variance")
        return self._create_reader(array) if isinstance(array, zarr.Array) else None

    def _get_band_indices(self, bands: Sequence[str] | None) -> list[int] | None:
        return None if bands is None else [self.bands.index(band) for band in bands]

    def _open_array(self, name: str) -> zarr.Array:
        return zarr.open_array(self.group.store, path=name, mode="r", zarr_format=3)

    def _create_reader(self, array: zarr.Array) -> "WindowReader":
        from splusdist.stores.cubes.windows import WindowReader

        return WindowReader(self.url, array)


def open_store(url: str) -> Store:
    """Return the Zarr store at a path or URL.

    Passed a string, zarr would parse a `?`, `#` or `|` in a directory name as URL syntax.
    """
    if "://" not in url:
        return LocalStore(url)
    fs, root = open_filesystem(url)  # zarr would open a session and never close it
    return FsspecStore(AsyncFileSystemWrapper(fs, asynchronous=True), path=root)


def open_cube(url: str) -> Cube:
    """Open the cube at a path or URL, reading only its metadata."""
    url = str(url)
    group = zarr.open_group(open_store(url), mode="r", zarr_format=3, use_consolidated=False)
    attributes: dict[str, Any] = group.attrs.asdict()
    format_version = attributes.get(FORMAT_ATTRIBUTE)
    if format_version is None:
        raise InputError(f"{url} is not a splusdist cube: it has no attribute {FORMAT_ATTRIBUTE}")
    check_format_version(url, format_version, CUBE_FORMAT)
    return Cube.from_attributes(attributes, url=url, group=group)
