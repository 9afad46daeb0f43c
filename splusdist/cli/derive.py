"""`splusdist derive`: the table of physical quantities."""

import argparse
import shlex

from splusdist.cli import exit_status
from splusdist.cli.tables import add_run_argument, parse_angle_option

EXAMPLE_QUERY = "SELECT id, log_mass, rhalf_kpc, multiband_n FROM galaxies JOIN derived USING (id)"


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Join your redshifts to a catalogue, and write the SQL table `derived`: absolute "
        "magnitudes, rest-frame colours, sizes in kpc and stellar masses, of each galaxy and its "
        "bulge and disc. It replaces an earlier table."
    )
    parser.set_defaults(handler=derive_quantities)
    add_run_argument(parser)
    add_argument = parser.add_argument
    add_argument(
        "--redshifts",
        required=True,
        metavar="TABLE",
        help="id, or ra and dec; z, z_spec or z_phot; optionally their _err, distance (Mpc), ebv",
    )
    add_argument(
        "--column",
        action="append",
        metavar="NAME",
        help="the redshift column; repeat it in order of preference (default: by its name)",
    )
    add_argument(
        "--by",
        choices=("id", "position"),
        help="how to join (default: by id if any id of TABLE is in the run)",
    )
    add_argument(
        "--radius",
        type=parse_angle_option,
        default=2.0,
        help="the maximum separation of a join by position, in arcsec (default: %(default)g)",
    )
    add_argument(
        "--ebv", type=float, help="the Milky Way's E(B-V) where TABLE has none (default: the run's)"
    )
    add_argument(
        "--cosmology",
        metavar="MODEL",
        help="H0,Om0 of a flat universe, or an astropy name such as Planck18 (default: 70,0.3)",
    )


def derive_quantities(args: argparse.Namespace) -> int:
    from splusdist.cli.progress import ProgressBars
    from splusdist.core.derived_columns import DerivedFlag
    from splusdist.derived.job import derive

    options = {name: getattr(args, name) for name in ("by", "radius", "ebv", "cosmology")}
    with ProgressBars() as progress:
        result = derive(args.out, args.redshifts, columns=args.column, observer=progress, **options)
    assumptions = result.assumptions
    print(
        f"Derived the quantities of {result.galaxy_count:,} galaxies, joined by "
        f"{assumptions['join']}. Of the table's {assumptions['table_rows']:,} rows, "
        f"{assumptions['rows_without_redshift']:,} have no redshift, and "
        f"{assumptions['rows_without_galaxy']:,} match no galaxy."
    )
    for name, error_name in assumptions["redshift_and_error_columns"].items():
        print(f"  Redshifts from {name!r}, with {repr(error_name) if error_name else 'no'} errors.")
    for flag, count in result.flag_counts.items():
        print(f"  {count:,} are {flag.name}. {flag.meaning}")
    if DerivedFlag.NOT_DEREDDENED in result.flag_counts:
        print(
            "To deredden them, pass --ebv, add a column `ebv`, or use `splusdist run --dust-map`."
        )
    print(f'Next:\n  splusdist query {shlex.quote(args.out)} "{EXAMPLE_QUERY}"')
    return exit_status.SUCCESS
