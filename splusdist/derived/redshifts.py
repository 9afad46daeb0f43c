"""Reading a user's table of redshifts, and assigning at most one row to each galaxy."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from astropy.coordinates import angular_separation

from splusdist.core.derived_columns import DerivedFlag
from splusdist.core.errors import InputError
from splusdist.derived.distances import (
    DISTANCE_LIMITS_MPC,
    REDSHIFT_LIMITS,
    SPEED_OF_LIGHT_KM_S,
    DistanceTable,
)
from splusdist.derived.reddening import EBV_LIMITS
from splusdist.inputs.targets import EBV_ALIASES
from splusdist.query.match import find_nearest_galaxies
from splusdist.query.run import Run
from splusdist.query.user_table import load_user_table
from splusdist.stores.catalogue.locators import row_numbers_to_locators
from splusdist.tables import UserTable, normalize_column_name
from splusdist.tables.parsing import ID_COLUMNS, parse_bounded_numbers
from splusdist.tables.positions import DEC_ALIASES, RA_ALIASES, read_positions

JOIN_METHODS = ("id", "position")
# Each galaxy uses the first of these groups in which it has a value.
_SPECTROSCOPIC_COLUMNS = ("z_spec", "zspec", "spec_z", "specz")
_GENERIC_COLUMNS = ("redshift", "z")
_PHOTOMETRIC_COLUMNS = ("z_phot", "zphot", "photo_z", "photoz", "zml", "zb")
_COLUMN_GROUPS = (_SPECTROSCOPIC_COLUMNS, _GENERIC_COLUMNS, _PHOTOMETRIC_COLUMNS)
_ERROR_NAME_FORMATS = ("{}_err", "{}err", "{}_error", "e_{}", "err_{}", "{}_std", "sigma_{}")
_MAX_MAGNITUDE = 90  # larger values are codes for a blank
_ERROR_LIMITS = (-999, 2)
_MAX_ID_SEPARATION_ARCSEC = 60
_CONFLICT_TOLERANCE, _CONFLICT_SIGMA = 0.002, 3
# A supplied distance must agree with the redshift within a cluster's velocities and a factor.
_MAX_PECULIAR_REDSHIFT, _MAX_DISTANCE_FACTOR = 3000 / SPEED_OF_LIGHT_KM_S, 1.6


class MatchedRedshifts(NamedTuple):
    """The redshifts of a run's galaxies."""

    galaxies: pa.Table
    """By ascending `locator`: `redshift`, its `_err` and `_source`, `distance`, `ebv`, `flags`."""
    url: str
    join_method: str
    error_columns: dict[str, str | None]  # by redshift column
    row_count: int
    blank_count: int  # rows without a redshift
    unmatched_count: int


def match_redshifts(
    run: Run, source: Any, columns: Sequence[str], join_method: str | None, radius_arcsec: float
) -> MatchedRedshifts:
    """Read the redshift table `source`, and join it to `run`. See `derive` for the parameters."""
    if join_method not in (None, *JOIN_METHODS):
        raise InputError(f"by is {join_method!r}, but must be {' or '.join(JOIN_METHODS)}")
    all_aliases = (*_GENERIC_COLUMNS, *_SPECTROSCOPIC_COLUMNS, *_PHOTOMETRIC_COLUMNS)
    table = load_user_table(source, tuple(columns) or all_aliases)
    table.require_columns(*columns)
    names = _find_redshift_columns(table, columns)
    error_columns = {name: _find_error_column(table, name, len(names) == 1) for name in names}
    values = _read_redshifts(table, error_columns)
    has_redshift = np.isfinite(values["redshift"])
    if not has_redshift.any():
        raise InputError(f"{table.url} has no value in {' or '.join(names)}")
    values["distance"] = _read_distances(table, values["redshift"], values["redshift_err"])
    values["ebv"] = _read_optional_numbers(table, table.find_column(EBV_ALIASES), EBV_LIMITS)

    join_method, locators, separations = _locate_galaxies(
        run, table, has_redshift, join_method, radius_arcsec
    )
    rows = np.flatnonzero(has_redshift & (locators >= 0))
    if not len(rows):
        condition = "the id" if join_method == "id" else f"a position within {radius_arcsec:g}″"
        raise InputError(f"no redshift in {table.url} has {condition} of a galaxy in the run")
    values |= {"locator": locators, "separation": separations}
    galaxies = _select_best_rows({name: column[rows] for name, column in values.items()})
    galaxies = galaxies.append_column("redshift_source", pa.array(names).take(galaxies["rank"]))
    row_count, redshift_count = len(table), int(has_redshift.sum())
    counts = row_count, row_count - redshift_count, redshift_count - len(rows)
    return MatchedRedshifts(galaxies, table.url, join_method, error_columns, *counts)


def _find_redshift_columns(table: UserTable, requested_names: Sequence[str]) -> list[str]:
    names = list(filter(None, map(table.find_column, requested_names or _COLUMN_GROUPS)))
    if not requested_names and len(names) > 1 and _is_z_a_magnitude(table):
        return [name for name in names if name != table.find_column("z")]
    return names


def _is_z_a_magnitude(table: UserTable) -> bool:
    if not (table.find_column("z") and table.find_column("r") and table.find_column("i")):
        return False
    values = table.get_numbers("z")
    values = values[abs(values) < _MAX_MAGNITUDE]
    return bool(len(values) and np.median(values) > REDSHIFT_LIMITS[1])


def _find_error_column(table: UserTable, name: str, is_only_redshift: bool) -> str | None:
    """Return the error of the column `name`. `z_err` belongs to a column `z` if there is one."""
    aliases = [pattern.format(normalize_column_name(name)) for pattern in _ERROR_NAME_FORMATS]
    if is_only_redshift:
        aliases += [
            pattern.format(stem)
            for stem in _GENERIC_COLUMNS
            for pattern in _ERROR_NAME_FORMATS
            # Beside `err_r` or `mag_z`, `err_z` is the error of a magnitude.
            if not any(map(table.find_column, (stem, f"mag_{stem}", pattern.format("r"))))
        ]
    return table.find_column(tuple(aliases))


def _read_optional_numbers(
    table: UserTable, name: str | None, limits: tuple[float, float]
) -> np.ndarray:
    if name is None or table.find_column(name) is None:
        return np.full(len(table), np.nan)
    return parse_bounded_numbers(table, name, *limits)


def _parse_redshifts(table: UserTable, name: str) -> np.ndarray:
    values = parse_bounded_numbers(table, name, -1, REDSHIFT_LIMITS[1])
    values[np.isin(values, (-1, 0))] = np.nan  # surveys' codes for no redshift
    table.reject_rows(
        np.flatnonzero(values < REDSHIFT_LIMITS[0]),
        lambda row: f"{name} is {values[row]:g}, under {REDSHIFT_LIMITS[0]}",
    )
    return values


def _read_redshifts(
    table: UserTable, error_columns: dict[str, str | None]
) -> dict[str, np.ndarray]:
    """Return each row's first redshift, its error, its column's `rank`, and `flags`."""
    z, z_err = np.full((2, len(table)), np.nan)
    ranks, flags = np.zeros((2, len(table)), int)
    for rank, (name, error_name) in enumerate(error_columns.items()):
        is_blank = np.isnan(z)
        values = _parse_redshifts(table, name)
        errors = _read_optional_numbers(table, error_name, _ERROR_LIMITS)
        errors[errors < 0] = np.nan  # a code for a failed estimate
        z[is_blank], z_err[is_blank], ranks[is_blank] = values[is_blank], errors[is_blank], rank
        is_photometric = normalize_column_name(name) in _PHOTOMETRIC_COLUMNS
        lacks_error = is_photometric & np.isnan(z_err[is_blank])
        flags[is_blank] = lacks_error * int(DerivedFlag.NO_REDSHIFT_ERROR)
    return {"redshift": z, "redshift_err": z_err, "rank": ranks, "flags": flags}


def _read_distances(table: UserTable, z: np.ndarray, z_err: np.ndarray) -> np.ndarray:
    """Return the column `distance` in Mpc. Cross-match tools use that name for a separation."""
    hint = "rename the column unless it is the luminosity distance in Mpc"
    if table.find_column("distance") is None:
        return np.full(len(table), np.nan)
    if (unit := table.get_unit("distance")) not in ("", "mpc"):
        raise InputError(f"{table.url}: distance is in {unit}: {hint}")
    distance_mpc = parse_bounded_numbers(table, "distance", *DISTANCE_LIMITS_MPC)
    tolerance = _MAX_PECULIAR_REDSHIFT + _CONFLICT_SIGMA * np.nan_to_num(z_err)
    min_mpc, max_mpc = DistanceTable().compute_distances(np.array([z - tolerance, z + tolerance]))
    table.reject_rows(
        np.flatnonzero(
            (distance_mpc < min_mpc / _MAX_DISTANCE_FACTOR)
            | (distance_mpc > max_mpc * _MAX_DISTANCE_FACTOR)
        ),
        lambda row: f"distance is {distance_mpc[row]:g}, but the redshift is {z[row]:g}: {hint}",
    )
    return distance_mpc


def _locate_galaxies(
    run: Run,
    table: UserTable,
    has_redshift: np.ndarray,
    join_method: str | None,
    radius_arcsec: float,
) -> tuple[str, np.ndarray, np.ndarray]:
    """Return the method used, and each row's locator (-1 if none) and separation in arcsec."""
    has_ids = bool(table.find_column(ID_COLUMNS))
    has_positions = bool(table.find_column(RA_ALIASES) and table.find_column(DEC_ALIASES))
    locators, separations = np.full(len(table), -1), np.zeros(len(table))
    if not (has_ids or has_positions or join_method):
        raise InputError(f"{table.url} has neither a column 'id', nor the columns 'ra' and 'dec'")
    if join_method == "id" or (join_method is None and has_ids):
        row_numbers = run.find_row_numbers(table.get_ids(ID_COLUMNS, unique=False))
        rows = np.flatnonzero((row_numbers >= 0) & has_redshift)
        locators[rows] = row_numbers_to_locators(row_numbers[rows], run.manifest.partition_starts)
        if len(rows) and has_positions and not join_method:
            _reject_distant_rows(run, table.take_rows(rows), locators[rows])
        if len(rows) or join_method or not has_positions:
            return "id", locators, separations
    rows = np.flatnonzero(has_redshift)
    positions = read_positions(table.take_rows(rows))
    locators[rows], separations[rows], _ = find_nearest_galaxies(run, *positions, radius_arcsec)
    return "position", locators, separations


def _reject_distant_rows(run: Run, table: UserTable, locators: np.ndarray) -> None:
    """Reject ids that equal the run's by chance, as serial numbers do."""
    galaxy_positions = map(np.asarray, run.take_rows(locators, ["ra", "dec"]).columns)
    angles_rad = np.radians([*read_positions(table), *galaxy_positions])
    separations_arcsec = 3600 * np.degrees(angular_separation(*angles_rad))
    table.reject_rows(
        np.flatnonzero(separations_arcsec > _MAX_ID_SEPARATION_ARCSEC),
        lambda row: (
            f"the run's galaxy {table.get_cell(ID_COLUMNS, row)!r} is "
            f"{separations_arcsec[row]:,.0f}″ from this position: pass --by position or --by id"
        ),
    )


def _select_best_rows(values: dict[str, np.ndarray]) -> pa.Table:
    """Keep one row for each galaxy, whatever the table's order, and flag conflicts with others."""
    priorities = ("locator", "rank", "separation", "redshift_err", "redshift", "distance", "ebv")
    order = np.lexsort([values[name] for name in reversed(priorities)])
    values = {name: column[order] for name, column in values.items()}
    _, best_rows, galaxy_indices = np.unique(
        values["locator"], return_index=True, return_inverse=True
    )
    z, z_err, ranks = values["redshift"], np.nan_to_num(values["redshift_err"]), values["rank"]
    references = best_rows[galaxy_indices]
    tolerance = _CONFLICT_TOLERANCE + _CONFLICT_SIGMA * np.hypot(z_err, z_err[references])
    is_conflicting = (abs(z - z[references]) > tolerance) & (ranks == ranks[references])
    values["flags"][references[is_conflicting]] |= int(DerivedFlag.CONFLICTING_REDSHIFTS)
    return pa.table(values).take(best_rows)
