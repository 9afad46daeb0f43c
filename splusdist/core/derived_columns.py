"""The columns and flags of the side table `derived`. No name but `id` is also in the catalogue."""

from splusdist.core.columns import ColumnDefinition
from splusdist.core.flags import DescribedFlag
from splusdist.core.quantities import MAG, SPLUSDIST

REST_BANDS = ("u", "g", "r", "i", "z")
COLOURS = (("u", "r"), ("g", "r"), ("g", "i"))
COMPONENTS = ("bulge", "disc")
K_CORRECTION_SOURCE = "Blanton & Roweis 2007 (kcorrect)"
MASS_SOURCE = "Taylor et al. 2011"


class DerivedFlag(DescribedFlag):
    """The bits of `derived_flags`. They are stored in tables: never renumber one."""

    NO_DISTANCE = 0, "The redshift is under 0.001, and the table has no distance. Values are null."
    NO_K_CORRECTION = 1, "Under two calibrated broad bands, or z > 0.6. Magnitudes are null."
    NO_TOTAL = 2, "No total flux: magnitudes are Kron's, which miss light. Sizes may be null."
    NOT_DEREDDENED = 3, "E(B-V) is unknown: magnitudes include the Milky Way's extinction."
    HIGH_REDSHIFT = 4, "z > 0.2, beyond which the K-corrections have not been tested."
    CONFLICTING_REDSHIFTS = 5, "Another row of the table gives this galaxy a different redshift."
    NO_REDSHIFT_ERROR = 6, "A photometric redshift without an error: the errors are too small."
    FIT_ON_BOUND = 7, "The structure fit ended on a bound: sizes and totals are limits."


def _define_with_error(
    quantity: str, unit: str, description: str, source: str = SPLUSDIST, suffix: str = ""
) -> list[ColumnDefinition]:
    name = quantity + suffix
    return [
        ColumnDefinition(name, "float32", unit, description, source),
        ColumnDefinition(f"{quantity}_err{suffix}", "float32", unit, f"1σ error of {name}"),
    ]


def _define_component_columns(prefix: str, noun: str) -> list[ColumnDefinition]:
    columns = []
    for band in REST_BANDS:
        description = f"Absolute AB magnitude of the {noun} in rest-frame {band}, dereddened"
        columns += _define_with_error(
            f"{prefix}abs_mag", MAG, description, K_CORRECTION_SOURCE, f"_{band}"
        )
    for blue, red in COLOURS:
        description = f"Rest-frame {blue} - {red} of the {noun}, dereddened"
        columns += _define_with_error(
            f"{prefix}colour_{blue}_{red}", MAG, description, K_CORRECTION_SOURCE
        )
    description = f"log10 of the {noun}'s stellar mass in solar masses, for a Chabrier IMF"
    columns += _define_with_error(f"{prefix}log_mass", "", description, MASS_SOURCE)
    description = f"Half-light semi-major axis of the {noun}, in observed r"
    return columns + _define_with_error(f"{prefix}rhalf_kpc", "kpc", description)


DERIVED_COLUMNS = (
    ColumnDefinition("id", "string", "", "The galaxy"),
    ColumnDefinition("derived_flags", "int32", "", "Flags of the physical quantities; 0 is clean"),
    ColumnDefinition("redshift", "float64", "", "Redshift, as supplied"),
    ColumnDefinition("redshift_err", "float32", "", "1σ error of redshift, as supplied"),
    ColumnDefinition("redshift_source", "string", "", "The column that supplied the redshift"),
    ColumnDefinition("luminosity_distance", "float32", "Mpc", "As supplied, or from the redshift"),
    ColumnDefinition("kpc_per_arcsec", "float32", "kpc/arcsec", "Converts angles to proper sizes"),
    ColumnDefinition("applied_ebv", "float32", MAG, "The Galactic E(B-V) that was corrected for"),
    ColumnDefinition("sed_chi2_per_band", "float32", "", "χ² of the template fit, per band"),
    *_define_component_columns("", "galaxy"),
    *(column for name in COMPONENTS for column in _define_component_columns(f"{name}_", name)),
)
