"""Pixel grids on the sky, stored as text: WCS objects for 56,000 images would take gigabytes."""

import re
import sys
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from astropy.io import fits
from astropy.wcs import WCS

from splusdist.core.coordinates import compute_unit_vectors
from splusdist.core.errors import InputError
from splusdist.inputs.fits.hdus import Cards

PIXEL_SCALE_RANGE_ARCSEC = 0.01, 60  # a header without a scale implies 3600
MESH_SPACING_PX = 32  # between the points at which a smooth function is evaluated
MAX_DISTORTION = 0.005  # relative deviation of a pixel's axes from the nominal pixel scale
MAX_AXIS_RATIO = 2  # between the longest and the shortest pixel axis in one image
STANDARD_EQUINOXES = 1900, 1950, 1975, 2000
# Keywords that determine a celestial WCS in wcslib or astropy. The others differ between bands,
# and would prevent bands from sharing a Grid.
_PLATE_SOLUTION = (
    r"C[PQ](?:DIS|ERR)[12]|D[PQ][12]|DVERR|D2IM\w*|AXISCORR"  # distortion functions and tables
    r"|WAT[12]_\d+"  # IRAF's TNX and ZPX
    r"|AMD[XY]\d+|PPO\d|CNPIX[12]|[XY]PIXELSZ|PLT(?:RA[HMS]|DEC(?:SN|[DMS]))|PLATEID"  # DSS
)
_WCS_KEYWORD = re.compile(
    r"C(?:TYPE|UNIT|RVAL|RPIX|DELT|ROTA)[12]|(?:CD|PC)(?:0*[12]_0*[12]|00[12]00[12])"
    r"|P[VS]0*[12]_\d+|PROJP\d|L(?:ON|AT)POLE|[AB]P?_(?:ORDER|\d+_\d+)"
    rf"|RADEC?SYS|EQUINOX|EPOCH|{_PLATE_SOLUTION}"
)
# astropy needs other HDUs for lookup tables, and ignores the other kinds of prior distortion.
_UNSUPPORTED_KEYWORD = re.compile(r"^(?:CPDIS[12]|D2IMDIS[12]|D2IMFILE|AXISCORR)", re.MULTILINE)
_FRAME_KEYWORD = re.compile(r"^(?:EQUINOX|RADEC?SYS)", re.MULTILINE)
_CARD_VALUE = re.compile(r"\s*('(?:[^']|'')*'|[^/]*)")


class UnsupportedWcsError(InputError):
    """A WCS cannot be used. The message is the reason, to be appended to the URL of the file."""


class Placement(NamedTuple):
    """The position and size of a grid on the sky."""

    key: tuple[float, ...]  # equal for grids whose pixels coincide
    centre: tuple[float, float]  # RA, Dec in degrees
    direction: tuple[float, ...]  # the centre as a unit vector
    scale: float  # arcsec per pixel
    radius: float  # of a circle of the same area, in radians
    rectified: "Grid | None" = None  # replaces a grid that is not regular, as a cube's grid


class Grid(NamedTuple):
    shape: tuple[int, int]
    cards: str  # the WCS cards, one per line

    @classmethod
    def from_cards(cls, shape: tuple[int, ...], cards: Cards) -> "Grid":
        """Return the grid of the last two axes of `shape`, with the WCS keywords of `cards`."""
        names = sorted(filter(_WCS_KEYWORD.fullmatch, cards))
        lines = [
            f"{name:8}= {_CARD_VALUE.findall(value)[0].strip()}"
            for name in names
            for value in cards[name].split("\n")
        ]
        return cls((shape[-2], shape[-1]), sys.intern("\n".join(lines)))

    @property
    def wcs(self) -> WCS:
        """A new WCS object on each access, since it is not thread-safe."""
        with warnings.catch_warnings(action="ignore"):  # about legacy keywords that it converts
            return WCS(fits.Header.fromstring(self.cards, sep="\n"))

    def compute_placement(self) -> Placement:
        """Validate the WCS and locate the grid. Raises UnsupportedWcsError, or a wcslib error."""
        if keyword := _UNSUPPORTED_KEYWORD.search(self.cards):
            raise UnsupportedWcsError(
                f"has a WCS with an unsupported distortion ({keyword[0]}): resample the image"
            )
        wcs, (height, width) = self.wcs, self.shape
        if not (wcs.has_celestial and wcs.wcs.lngtyp in ("RA", "GLON")):
            raise UnsupportedWcsError("has no WCS in equatorial or Galactic coordinates")
        if wcs.wcs.radesys == "GAPPT":
            raise UnsupportedWcsError(
                "has a WCS in apparent coordinates (GAPPT), which is not supported"
            )
        epoch = wcs.wcs.equinox  # from EPOCH, if there is no EQUINOX
        if (
            wcs.wcs.lngtyp == "RA"
            and not _FRAME_KEYWORD.search(self.cards)
            and not (np.isnan(epoch) or epoch in STANDARD_EQUINOXES)
        ):
            raise UnsupportedWcsError(
                f"has EPOCH = {epoch:g}, which is not a standard equinox and may be an observation "
                "date: set EQUINOX to the equinox of its coordinates, such as 2000"
            )
        matrix = wcs.pixel_scale_matrix
        scale = 3600 * abs(float(np.linalg.det(matrix))) ** 0.5
        if not PIXEL_SCALE_RANGE_ARCSEC[0] < scale < PIXEL_SCALE_RANGE_ARCSEC[1]:
            raise UnsupportedWcsError(f"has a WCS with pixels of {scale:g} arcsec")
        axes_arcsec = _measure_pixel_axes(wcs, self.shape)
        if abs(axes_arcsec / scale - 1).max() > MAX_DISTORTION or not _is_standard(wcs):
            if not axes_arcsec.max() <= MAX_AXIS_RATIO * axes_arcsec.min():
                raise UnsupportedWcsError(
                    f"has pixel axes of {axes_arcsec.min():.3g} to {axes_arcsec.max():.3g} arcsec; "
                    f"the limit is a ratio of {MAX_AXIS_RATIO}"
                )
            rectified = _rectify_grid(wcs, self.shape)
            placement = rectified.compute_placement()
            return placement._replace(key=(*placement.key, height, width), rectified=rectified)
        ra, dec = wcs.all_pix2world([[(width - 1) / 2, (height - 1) / 2]], 0)[0]
        key_parts = [wcs.wcs.crval.round(7), wcs.wcs.crpix.round(2), matrix.ravel().round(10)]
        return Placement(
            key=(height, width, *(np.concatenate(key_parts) + 0.0).tolist()),  # no -0.0
            centre=(float(ra), float(dec)),
            direction=tuple(compute_unit_vectors(ra, dec).tolist()),
            scale=scale,
            radius=float(np.radians(scale / 3600) * np.sqrt(height * width / np.pi)),
        )


def is_icrs(wcs: WCS) -> bool:
    """Return whether the world axes are (RA, Dec) in ICRS, or in FK5 J2000, within 0.03" of it."""
    if abs(wcs.wcs.equinox - 2000) > 0.01:  # the equinox of ICRS is NaN
        return False
    return wcs.wcs.ctype[0].startswith("RA") and wcs.wcs.radesys in ("ICRS", "FK5")


def _is_standard(wcs: WCS) -> bool:
    """Return whether cubes and stamps can store `wcs` as it is."""
    return is_icrs(wcs) and "CQDIS1" not in wcs.to_header(relax=True)


def _sample_pixels(shape: tuple[int, int], count: int, margin: float = 0) -> list[np.ndarray]:
    """Return x and y of `count` × `count` points, to `margin` beyond the outer pixel centres."""
    x, y = (np.linspace(-margin, length - 1 + margin, count) for length in shape[::-1])
    return [axis.ravel() for axis in np.meshgrid(x, y)]


def _measure_pixel_axes(wcs: WCS, shape: tuple[int, int]) -> np.ndarray:
    """Return the principal axes of a pixel on the sky at 3 × 3 positions, (9, 2) arcsec."""
    x, y = (axis[:, None] for axis in _sample_pixels(shape, 3))
    world = wcs.all_pix2world(x + np.array([0, 1, 0]), y + np.array([0, 0, 1]), 0)
    if not np.isfinite(world).all():
        raise UnsupportedWcsError("has a WCS that maps its pixels to undefined sky coordinates")
    vectors = compute_unit_vectors(world[wcs.wcs.lng].ravel(), world[wcs.wcs.lat].ravel()).reshape(
        9, 3, 3
    )
    return 3600 * np.degrees(np.linalg.svdvals(vectors[:, 1:] - vectors[:, :1]))


def _rectify_grid(wcs: WCS, shape: tuple[int, int]) -> Grid:
    """Return an ICRS TAN grid of square pixels that covers the image.

    It has the image's centre, orientation and finer pixel scale, so that an image that differs
    only in its coordinate frame needs no resampling.
    """
    size = np.array(shape[::-1])
    centre_px = (size - 1) / 2
    centre = wcs.pixel_to_world(*centre_px).icrs
    tangent = WCS(naxis=2)
    tangent.wcs.ctype, tangent.wcs.radesys = ["RA---TAN", "DEC--TAN"], "ICRS"
    tangent.wcs.crval, tangent.wcs.crpix = [centre.ra.deg, centre.dec.deg], [1, 1]

    def project_pixels(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return (2, n) degrees in the tangent plane."""
        return np.array(tangent.world_to_pixel(wcs.pixel_to_world(x, y)))

    left, scales, right = np.linalg.svd(project_pixels(*centre_px[:, None] + np.eye(2)))
    matrix = scales.min() * left @ right
    extent = 2 * abs(np.linalg.solve(matrix, project_pixels(*_sample_pixels(shape, 9, 0.5))))
    width, height = (size + 2 * np.rint((extent.max(axis=1) - size) / 2)).astype(int).tolist()
    tangent.wcs.pc, tangent.wcs.crpix = matrix, [(width + 1) / 2, (height + 1) / 2]
    cards = {card.keyword: card.image[9:] for card in tangent.to_header().cards}
    return Grid.from_cards((height, width), Cards(cards))


def interpolate_from_mesh(
    function: Callable[[np.ndarray, np.ndarray], np.ndarray], rows: range, columns: range
) -> np.ndarray:
    """Evaluate a smooth function on a coarse mesh, and interpolate it bilinearly to all pixels.

    Parameters
    ----------
    function
        Maps 2-D arrays of x and y to values of that shape, optionally with leading axes.
    rows, columns
        The pixels to return.

    Returns
    -------
    np.ndarray
        (..., row, column), in the dtype that `function` returns.
    """
    mesh_y, mesh_x = (
        np.linspace(axis[0], axis[-1], len(axis) // MESH_SPACING_PX + 2) for axis in (rows, columns)
    )
    mesh_values = function(*np.meshgrid(mesh_x, mesh_y))
    lines = [np.interp(columns, mesh_x, line) for line in mesh_values.reshape(-1, mesh_x.size)]
    row_weights = np.column_stack([np.interp(rows, mesh_y, basis) for basis in np.eye(mesh_y.size)])
    shape = (*mesh_values.shape[:-1], len(columns))
    return row_weights.astype(mesh_values.dtype) @ np.array(lines, mesh_values.dtype).reshape(shape)
