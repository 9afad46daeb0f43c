"""The quantities measured in each band. Their catalogue columns are named `<name>_<band>`."""

from typing import NamedTuple

STATMORPH = "Rodriguez-Gomez et al. 2019 (statmorph)"
MORFOMETRYKA = "Ferrari et al. 2015 (Morfometryka)"
SPLUSDIST = "splusdist"

# Units. Lengths are pixels times the pixel scale; positions are zero-based cube pixels.
LENGTH, PIXEL, RADIAN, DEGREE, FLUX, MAG = "arcsec", "pix", "rad", "deg", "nanomaggy", "mag"
SURFACE_BRIGHTNESS, INTENSITY = "mag/arcsec2", "nanomaggy/arcsec2"


class Quantity(NamedTuple):
    """One per-band measurement."""

    name: str
    unit: str
    description: str
    source: str  # reference for the definition


def _define_quantities(source: str, *rows: tuple[str, str, str]) -> tuple[Quantity, ...]:
    """Create quantities with a common `source` from (name, unit, description) rows."""
    return tuple(Quantity(*row, source) for row in rows)


PHOTOMETRY = _define_quantities(
    SPLUSDIST,
    ("mag", MAG, "Observed AB magnitude in the shared Kron ellipse. No total: see mag_total"),
    ("mag_err", MAG, "1σ error of mag"),
    ("flux", FLUX, "Flux in the Kron ellipse; negative values are kept"),
    ("flux_err", FLUX, "1σ error of flux, with correlated noise and the sky's error"),
    ("mag_petro", MAG, "Observed AB magnitude in the shared ellipse of two Petrosian radii"),
    ("mag_petro_err", MAG, "1σ error of mag_petro"),
    ("flux_petro", FLUX, "Flux in the Petrosian ellipse; negative values are kept"),
    ("flux_petro_err", FLUX, "1σ error of flux_petro"),
)

# The non-parametric shapes that have a `<name>_err`, with their units.
SHAPE_ERROR_NAMES = {
    **dict.fromkeys(("rpetro_circ", "rpetro_ellip", "rhalf_circ", "rhalf_ellip", "r50"), LENGTH),
    **dict.fromkeys(("concentration", "gini", "m20", "asymmetry_debiased"), ""),
    **dict.fromkeys(("c1", "c2", "entropy"), ""),
}

SHAPES = (
    *_define_quantities(
        STATMORPH,
        ("xc_centroid", PIXEL, "x of the segment's centre of light"),
        ("yc_centroid", PIXEL, "y of the segment's centre of light"),
        ("ellipticity_centroid", "", "1 - b/a from second moments about the centroid"),
        ("elongation_centroid", "", "a/b from second moments about the centroid"),
        ("orientation_centroid", RADIAN, "Major axis about the centroid, from +x towards +y"),
        ("xc_asymmetry", PIXEL, "x of the centre that minimises the asymmetry"),
        ("yc_asymmetry", PIXEL, "y of the centre that minimises the asymmetry"),
        ("ellipticity_asymmetry", "", "1 - b/a about the asymmetry centre"),
        ("elongation_asymmetry", "", "a/b about the asymmetry centre"),
        ("orientation_asymmetry", RADIAN, "Major axis about the asymmetry centre, from +x"),
        ("flux_circ", FLUX, "Flux within 2 rpetro_circ"),
        ("flux_ellip", FLUX, "Flux within 2 rpetro_ellip"),
        ("rpetro_circ", LENGTH, "Petrosian radius (η = 0.2) in circles"),
        ("rpetro_ellip", LENGTH, "Petrosian semi-major axis (η = 0.2)"),
        ("rmax_circ", LENGTH, "Distance to the farthest pixel 1σ above the sky"),
        ("rmax_ellip", LENGTH, "Semi-major axis through the farthest pixel 1σ above the sky"),
        ("rhalf_circ", LENGTH, "Radius holding half the flux within rmax_circ"),
        ("rhalf_ellip", LENGTH, "Semi-major axis holding half the flux within rmax_ellip"),
        ("r20", LENGTH, "Radius holding 20% of the flux within 1.5 rpetro_circ"),
        ("r50", LENGTH, "Radius holding 50% of the flux within 1.5 rpetro_circ"),
        ("r80", LENGTH, "Radius holding 80% of the flux within 1.5 rpetro_circ"),
        ("gini", "", "Gini coefficient of the absolute pixel values in the Gini segment"),
        ("m20", "", "log share of the second moment in the brightest 20% of the flux"),
        ("gini_m20_bulge", "", "-0.693 M20 + 4.95 G - 3.96"),
        ("gini_m20_merger", "", "0.139 M20 + 0.990 G - 0.327"),
        ("sn_per_pixel", "", "Mean S/N of the non-negative pixels of the Gini segment"),
        ("concentration", "", "5 log10(r80 / r20)"),
        ("asymmetry", "", "Share of light that differs after a half turn, less the sky's"),
        ("smoothness", "", "Share of light in clumps smaller than rpetro_circ / 4"),
        ("multimode", "", "Area of the second largest clump over that of the largest"),
        ("intensity", "", "Flux of the second brightest basin over that of the brightest"),
        ("deviation", "", "Distance from the centroid to the brightest basin, in radii"),
        ("rms_asymmetry2", "", "Square of the root-mean-square asymmetry"),
        ("outer_asymmetry", "", "Asymmetry between rhalf_ellip and rmax_ellip"),
        ("shape_asymmetry", "", "Asymmetry of the outline 1σ above the sky"),
        ("sersic_amplitude", FLUX, "Sérsic brightness at sersic_rhalf, per pixel"),
        ("sersic_rhalf", LENGTH, "Sérsic half-light semi-major axis"),
        ("sersic_n", "", "Sérsic index"),
        ("sersic_xc", PIXEL, "x of the Sérsic centre"),
        ("sersic_yc", PIXEL, "y of the Sérsic centre"),
        ("sersic_ellip", "", "Sérsic 1 - b/a"),
        ("sersic_theta", RADIAN, "Sérsic major axis, from +x towards +y"),
        ("sersic_chi2_dof", "", "χ² of the Sérsic fit per degree of freedom"),
        ("sersic_aic", "", "Akaike information criterion of the Sérsic fit"),
        ("sersic_bic", "", "Bayesian information criterion of the Sérsic fit"),
        ("sky_mean", FLUX, "Mean pixel of the sky box"),
        ("sky_median", FLUX, "Median pixel of the sky box"),
        ("sky_sigma", FLUX, "Standard deviation of the sky box"),
        ("xmin_stamp", PIXEL, "First column of the measured cut-out"),
        ("ymin_stamp", PIXEL, "First row of the measured cut-out"),
        ("xmax_stamp", PIXEL, "Last column of the measured cut-out"),
        ("ymax_stamp", PIXEL, "Last row of the measured cut-out"),
        ("nx_stamp", PIXEL, "Width of the measured cut-out"),
        ("ny_stamp", PIXEL, "Height of the measured cut-out"),
    ),
    *_define_quantities(
        MORFOMETRYKA,
        ("c1", "", "log10(R80 / R20) in ellipses, of the flux within two Petrosian radii"),
        ("c2", "", "log10(R90 / R50) in ellipses, of the flux within two Petrosian radii"),
        ("r90_ellip", LENGTH, "Semi-major axis holding 90% of the flux in two Petrosian radii"),
        ("entropy", "", "Shannon entropy H of the pixel values, in 200 bins, from 0 to 1"),
        ("spirality", RADIAN, "Scatter σψ of the gradient's direction in polar coordinates"),
        ("gini_mfmtk", "", "Gini coefficient of the signed pixels in the Petrosian region"),
        ("a3", "", "1 - Spearman correlation of the image and its half turn"),
        ("s3", "", "1 - Spearman correlation of the image and its strong residuals"),
        ("x_peak", PIXEL, "x of the peak of the smoothed light"),
        ("y_peak", PIXEL, "y of the peak of the smoothed light"),
        ("x_col", PIXEL, "x of the centre of light"),
        ("y_col", PIXEL, "y of the centre of light"),
        ("trail_pa", DEGREE, "Direction from the centre of light to the peak, east of north"),
        ("trail_length", LENGTH, "Distance from the centre of light to the peak"),
    ),
    *_define_quantities(
        SPLUSDIST,
        ("trail_pa_err", DEGREE, "1σ error of trail_pa; 104 where it could point anywhere"),
        ("trail_length_err", LENGTH, "1σ error of trail_length"),
        ("asymmetry_debiased", "", "The asymmetry that the galaxy would have without noise"),
        ("sersic_mag", MAG, "AB magnitude of the whole Sérsic profile, to infinite radius"),
        ("sersic_mag_err", MAG, "1σ error of sersic_mag"),
        ("sersic_pa", DEGREE, "Sérsic major axis, east of north, from 0 to 180"),
        ("sersic_amplitude_err", FLUX, "1σ error of sersic_amplitude"),
        ("sersic_rhalf_err", LENGTH, "1σ error of sersic_rhalf"),
        ("sersic_n_err", "", "1σ error of sersic_n"),
        ("sersic_xc_err", PIXEL, "1σ error of sersic_xc"),
        ("sersic_yc_err", PIXEL, "1σ error of sersic_yc"),
        ("sersic_ellip_err", "", "1σ error of sersic_ellip"),
        ("sersic_theta_err", RADIAN, "1σ error of sersic_theta"),
    ),
    *(
        Quantity(
            f"{name}_err", unit, f"1σ error of {name}, without the bias due to noise", SPLUSDIST
        )
        for name, unit in SHAPE_ERROR_NAMES.items()
    ),
)

QUANTITIES = {quantity.name: quantity for quantity in (*PHOTOMETRY, *SHAPES)}


def _define_with_errors(*rows: tuple[str, str, str]) -> tuple[Quantity, ...]:
    """Create each (name, unit, description) quantity, followed by its `<name>_err`."""
    return tuple(
        quantity
        for name, unit, description in rows
        for quantity in _define_quantities(
            SPLUSDIST, (name, unit, description), (f"{name}_err", unit, f"1σ error of {name}")
        )
    )


# The results of the fits to all bands at once. STRUCTURE has one column for each galaxy.
BAND_STRUCTURE = _define_with_errors(
    ("mag_total", MAG, "Observed AB magnitude of the galaxy's best model, to infinite radius"),
    ("flux_total", FLUX, "Flux of the galaxy's best model; negative values are kept"),
    ("bulge_fraction", "", "Flux of the bulge over flux_total; null for one component"),
)
STRUCTURE = (
    *_define_with_errors(
        ("multiband_n", "", "Index of one Sérsic profile fitted to all bands, at r"),
        ("multiband_rhalf", LENGTH, "Half-light semi-major axis of that profile, at r"),
        ("multiband_ellip", "", "1 - b/a of that profile"),
        ("multiband_pa", DEGREE, "Major axis of that profile, east of north, from 0 to 180"),
        ("multiband_n_slope", "", "d ln n / d ln λ of that profile; null at low S/N"),
        ("multiband_rhalf_slope", "", "d ln R / d ln λ of that profile; null at low S/N"),
        ("bulge_n", "", "Sérsic index of the bulge"),
        ("bulge_rhalf", LENGTH, "Half-light semi-major axis of the bulge"),
        ("bulge_ellip", "", "1 - b/a of the bulge"),
        ("bulge_pa", DEGREE, "Major axis of the bulge, east of north, from 0 to 180"),
        ("disc_rhalf", LENGTH, "Half-light semi-major axis of the exponential disc"),
        ("disc_ellip", "", "1 - b/a of the disc"),
        ("disc_pa", DEGREE, "Major axis of the disc, east of north, from 0 to 180"),
        ("model_rhalf", LENGTH, "Half-light semi-major axis of the best model, in r"),
        ("surface_brightness", SURFACE_BRIGHTNESS, "Mean of the best model in r, in model_rhalf"),
        ("colour_gradient", MAG, "g - i from 1 to 2 model_rhalf minus g - i within 1; PSF-free"),
    ),
    *_define_quantities(
        SPLUSDIST,
        ("model_x", PIXEL, "x of the centre of the best model"),
        ("model_y", PIXEL, "y of the centre of the best model"),
    ),
    Quantity(
        "component_count",
        "",
        "2 if the pixels support a bulge plus a disc; 1 if not, and their columns are null",
        SPLUSDIST,
    ),
)

# The columns of `Run.profile`, which has a row for each band and elliptical annulus.
PROFILE = (
    *_define_quantities(
        SPLUSDIST,
        ("band", "", "The name of the band"),
        ("radius", LENGTH, "Mean semi-major axis of the pixels used"),
        ("inner_radius", LENGTH, "Semi-major axis of the inner border"),
        ("outer_radius", LENGTH, "Semi-major axis of the outer border"),
        ("pixel_count", "", "Number of pixels used"),
    ),
    *_define_with_errors(
        ("intensity", INTENSITY, "Mean as observed, with the band's PSF; negative values are kept"),
        ("surface_brightness", SURFACE_BRIGHTNESS, "intensity in AB magnitudes; null below 2σ"),
    ),
    *_define_quantities(
        SPLUSDIST,
        ("model_intensity", INTENSITY, "Mean of the best model in the same pixels, with the PSF"),
        ("bulge_intensity", INTENSITY, "The bulge's part of model_intensity"),
        ("disc_intensity", INTENSITY, "The disc's part of model_intensity"),
    ),
)

# Observing conditions, which the pipeline adds to the measurements.
CONDITIONS = _define_quantities(
    SPLUSDIST,
    ("seeing", LENGTH, "FWHM of the PSF at the galaxy, which the fit and the colours allow for"),
    ("psf_ellip", "", "Ellipticity of the PSF at the galaxy, 1 - b/a"),
    ("depth", MAG, "Magnitude of 5σ of the local sky's noise in a circle 3 arcsec across"),
)
PER_BAND_QUANTITIES = (*QUANTITIES.values(), *CONDITIONS, *BAND_STRUCTURE)
