"""The choice among the sources of the Milky Way's E(B-V)."""

import numpy as np

from splusdist.core.errors import InputError

EBV_LIMITS = (0, 5)


def validate_reddening(ebv: float | None) -> None:
    """Raise InputError if the option `ebv` is set and outside `EBV_LIMITS`."""
    if ebv is not None and not EBV_LIMITS[0] <= ebv <= EBV_LIMITS[1]:
        raise InputError(f"ebv is {ebv}, outside {EBV_LIMITS[0]} to {EBV_LIMITS[1]}")


def select_reddening(
    table_values: np.ndarray | float, ebv: float | None, run_values: np.ndarray
) -> np.ndarray:
    """Return E(B-V) from the user's table, else the option `ebv`, else the run; or else NaN."""
    default_values = run_values if ebv is None else np.full_like(run_values, ebv)
    return np.where(np.isnan(table_values), default_values, table_values)
