"""SDSS's catalogues of the Stripe 82 frame, as rows with positions in the pixels of its cube."""

import numpy as np
from astropy.io import fits

G_INDEX, R_INDEX, I_INDEX = 1, 2, 3  # in a five-band column
KINDS = {3: "galaxy", 6: "star"}  # by OBJC_TYPE
BRIGHT_FLAG, EDGE_FLAG = 1 << 1, 1 << 2  # of OBJC_FLAGS; a BRIGHT row duplicates another


def read_photo_objects(frame_directory, wcs):
    """Return the deblended sources of photoObj. `mag_r` is CMODELMAG; `g_i` is from MODELMAG."""
    table = fits.getdata(next(frame_directory.glob("catalogues/photoObj-*.fits")))
    table = table[(table["NCHILD"] == 0) & (table["OBJC_FLAGS"] & BRIGHT_FLAG == 0)]
    mags = table["CMODELMAG"][:, R_INDEX]
    return _build_rows(
        wcs.world_to_pixel_values(table["RA"], table["DEC"]),
        kind=np.array([KINDS.get(value, "unclassified") for value in table["OBJC_TYPE"]]),
        mag_r=np.where(mags > 0, mags, np.nan),  # -9999 where not measured
        g_i=table["MODELMAG"][:, G_INDEX] - table["MODELMAG"][:, I_INDEX],
        petrosian_radius=table["PETROTHETA"][:, R_INDEX],
        is_on_edge=table["OBJC_FLAGS"] & EDGE_FLAG != 0,
    )


def read_coadd_objects(frame_directory, wcs):
    """Return the sources of the deeper coadd catalogue."""
    table = fits.getdata(next(frame_directory.glob("catalogues/coadd_*.fits")))
    positions = wcs.world_to_pixel_values(table["ra"], table["dec"])
    is_star, dev_fraction = table["probpsf"] == 1, table["fracdev_r"]
    with np.errstate(over="ignore", invalid="ignore"):  # -9999 where not measured
        dev_flux, exp_flux = (10 ** (-0.4 * table[name]) for name in ("devmag_r", "expmag_r"))
        cmodel_mags = -2.5 * np.log10(dev_fraction * dev_flux + (1 - dev_fraction) * exp_flux)
    mags = np.where(is_star, table["psfmag_r"], cmodel_mags)
    kinds = np.where(is_star, "star", "galaxy")
    return _build_rows(positions, kind=kinds, mag_r=np.where(mags > 0, mags, np.nan))


def _build_rows(positions, **columns):
    columns = {"x": positions[0], "y": positions[1], **columns}
    values = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in values]
