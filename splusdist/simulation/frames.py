"""The survey's image format: WCS, unexposed margin, header and compression."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from astropy.io import fits

from splusdist.core.bands import BANDS
from splusdist.simulation.conditions import EXPOSURE_COUNT, PIXEL_SCALE, BandConditions

FULL_SIZE = 11000  # pixels
_EXPOSED_SIZE_PX = 9200  # of FULL_SIZE
_DITHER_PX = 18  # offset between exposures


class FieldFrame(NamedTuple):
    """The pixel grid of one square field."""

    field: str
    ra: float
    dec: float
    size: int  # pixels
    rotation: float = 0.0  # degrees
    mirrored: bool = False

    @property
    def margin(self) -> int:
        """The distance in pixels from each edge to the region that all exposures cover."""
        return self.size * (FULL_SIZE - _EXPOSED_SIZE_PX) // (2 * FULL_SIZE)

    def compute_coverage(self, rows: slice) -> np.ndarray:
        """Return the fraction of the exposures that cover each pixel of `rows`, as (y, x)."""
        dither_px = min(_DITHER_PX, self.margin // 4)
        pixels = np.arange(self.size)
        starts = self.margin - dither_px * np.arange(EXPOSURE_COUNT)[:, None]
        stops = starts + self.size - 2 * (self.margin - dither_px)
        is_covered = (starts <= pixels) & (pixels < stops)  # (exposure, pixel), on either axis
        exposure_counts = is_covered[:, rows].T.astype(np.float32) @ is_covered.astype(np.float32)
        return exposure_counts / EXPOSURE_COUNT

    def build_wcs_header(self) -> fits.Header:
        """Return the WCS cards: north up and east left, unless rotated or mirrored."""
        centre, scale_deg = (self.size + 1) / 2, PIXEL_SCALE / 3600
        rotation_rad = np.radians(self.rotation)
        cos, sin = scale_deg * float(np.cos(rotation_rad)), scale_deg * float(np.sin(rotation_rad))
        east_sign = 1 if self.mirrored else -1
        return fits.Header(
            {"EQUINOX": 2000.0, "RADESYS": "ICRS"}
            | {"CTYPE1": "RA---TAN", "CUNIT1": "deg", "CRVAL1": self.ra, "CRPIX1": centre}
            | {"CD1_1": east_sign * cos, "CD1_2": 0.0 - east_sign * sin}
            | {"CTYPE2": "DEC--TAN", "CUNIT2": "deg", "CRVAL2": self.dec, "CRPIX2": centre}
            | {"CD2_1": sin, "CD2_2": cos}
        )

    def build_header(self, band: str, conditions: BandConditions) -> fits.Header:
        """Return a header like the survey's: no zero point, and an underscore in OBJECT."""
        header = self.build_wcs_header()
        header.update(
            {
                "EXPTIME": 1.0,
                "GAIN": float(conditions.gain),
                "SATURATE": float(conditions.saturation),
                "ORIGIN": "splusdist simulate",
                "COMBINET": "WEIGHTED",
                "OBJECT": self.field.replace("-", "_"),
                "TELESCOP": "T80",
                "INSTRUME": "T80Cam",
                "FILTER": BANDS[band].filter,
                "RESAMPT1": "LANCZOS3",
                "RESAMPT2": "LANCZOS3",
                "HIERARCH OAJ QC NCNOISE": round(conditions.sky_sigma, 5),
                "HIERARCH OAJ PRO FWHMMEAN": conditions.fwhm,
                "HIERARCH OAJ PRO FWHMBETA": conditions.beta,
                "PIXSCALE": PIXEL_SCALE,
                "FILENAME": f"{self.field}_{BANDS[band].filter}_swp.fits",
                "NCOMBINE": EXPOSURE_COUNT,
                "TEXPOSED": float(conditions.exposure),
            }
        )
        return header


def write_compressed_image(
    path: Path, image: np.ndarray, header: fits.Header, rng: np.random.Generator
) -> None:
    """Write `image` like the survey's fpack: Rice-coded rows, quantised at σ/4 with dithering."""
    fits.CompImageHDU(
        image,
        header,
        compression_type="RICE_1",
        tile_shape=(1, image.shape[1]),
        quantize_level=4,
        quantize_method=1,
        dither_seed=int(rng.integers(1, 10001)),
    ).writeto(path)
