"""A galaxy's H-alpha + [NII] map in Voronoi bins, as a FITS file."""

import io
from urllib.parse import quote

import numpy as np
from astropy.io import fits

from splusdist.jellyfish.halpha.line_images import LineImages
from splusdist.kernels.image.regions import find_bounding_box
from splusdist.kernels.image.three_filter import LINE_FLUX
from splusdist.kernels.image.voronoi import compute_voronoi_bins
from splusdist.stores.cubes.cube import Cube

FORMAT_VERSION = 1
_TARGET_SNR = 20.0  # of each bin, in J0660
_DISC_REGION, _TAIL_REGION = 1, 2
_MARGIN_PX = 2


def encode_line_map(cube: Cube, images: LineImages, id: str) -> bytes:
    """Encode the binned map, in erg/s/cm² per pixel, as the primary HDU of a FITS file.

    The extensions are ERROR, UNBINNED, BINS and REGION (1 within r90, 2 in the tail). No bin
    crosses r90, so binning conserves the flux of each region.
    """
    rows, columns = box = find_bounding_box(images.galaxy_mask, _MARGIN_PX)
    regions = _DISC_REGION * images.disc_mask[box] + _TAIL_REGION * images.tail_mask[box]
    regions, excess = regions.astype(np.uint8), images.excess[box]
    narrow, narrow_variance = images.narrow[box], images.narrow_variance[box]
    disc_bins = compute_voronoi_bins(narrow, narrow_variance, regions == _DISC_REGION, _TARGET_SNR)
    tail_bins = compute_voronoi_bins(narrow, narrow_variance, regions == _TAIL_REGION, _TARGET_SNR)
    bins = np.where(tail_bins > 0, disc_bins.max() + tail_bins, disc_bins)
    bin_fluxes = np.bincount(bins.ravel(), excess.ravel())
    bin_errors = np.bincount(bins.ravel(), images.excess_variance[box].ravel()) ** 0.5
    bin_areas = np.r_[np.nan, np.bincount(bins.ravel())[1:]]  # bin 0 is outside the galaxy
    flux_map = (LINE_FLUX * bin_fluxes / bin_areas).astype("f4")[bins]
    error_map = (LINE_FLUX * bin_errors / bin_areas).astype("f4")[bins]

    wcs = cube.wcs[images.box.y0 + rows.start :, images.box.x0 + columns.start :]
    wcs_header = wcs.to_header(relax=True)
    flux_header = wcs_header.copy()
    ascii_id = quote(id, "+")
    flux_header.update(BUNIT="erg/s/cm2", SPLUSMAP=FORMAT_VERSION, OBJECT=ascii_id)
    hdus = fits.HDUList(
        [
            fits.PrimaryHDU(flux_map, flux_header),
            fits.ImageHDU(error_map, flux_header, "ERROR"),
            fits.ImageHDU((LINE_FLUX * excess).astype("f4"), flux_header, "UNBINNED"),
            fits.ImageHDU(bins, wcs_header, "BINS"),
            fits.ImageHDU(regions, wcs_header, "REGION"),
        ]
    )
    return _encode_hdus(hdus)


def correct_line_map(content: bytes, transmission: float) -> bytes:
    """Divide the fluxes of an encoded map by `transmission`, and record that as TRANSMIS."""
    with fits.open(io.BytesIO(content)) as hdus:
        for hdu in hdus:
            if "BUNIT" in hdu.header:
                hdu.data = hdu.data / transmission
                hdu.header["TRANSMIS"] = transmission
        return _encode_hdus(hdus)


def _encode_hdus(hdus: fits.HDUList) -> bytes:
    buffer = io.BytesIO()
    hdus.writeto(buffer, output_verify="ignore")  # verification takes longer than the binning
    return buffer.getvalue()
