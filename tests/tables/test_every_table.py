"""Tests of every kind of user table in every supported text format."""

import csv
import io
import json
import re
from contextlib import redirect_stderr
from pathlib import Path
from tempfile import mkdtemp
from unittest.mock import MagicMock

import pytest

import splusdist
from splusdist import jellyfish
from splusdist.cli.main import main
from splusdist.core.errors import InputError
from splusdist.core.settings import Settings
from splusdist.jellyfish.galaxies import REDSHIFT_COLUMNS, JoinedGalaxies
from splusdist.pipeline.plan import make_plan
from splusdist.reports import charts
from splusdist.reports.comparison import build_comparison_section
from splusdist.training.labels import GalaxyIdentifiers, read_labels

LONG_IDS = [str(587722953303916935 + offset) for offset in range(4)]  # all equal as floats


def format_csv(rows, **dialect):
    csv.writer(text := io.StringIO(), lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


def use_decimal_commas(rows):
    return [[re.sub(r"^(-?\d+)\.(\d+)$", r"\1,\2", cell) for cell in row] for row in rows]


def format_aligned(rows):
    lines = format_csv(rows, delimiter="\t").splitlines()
    return "".join("".join(f" {cell:>20}" for cell in line.split("\t")) + "\n" for line in lines)


EQUIVALENT_FORMATS = {
    "semicolons and decimal commas": lambda rows: format_csv(
        use_decimal_commas(rows), delimiter=";"
    ),
    "quoted decimal commas": lambda rows: format_csv(
        use_decimal_commas(rows), quoting=csv.QUOTE_ALL
    ),
    "tabs": lambda rows: format_csv(rows, delimiter="\t"),
    "aligned, under a #": lambda rows: "#" + format_aligned(rows),
    "byte-order mark and CRLF": lambda rows: "\ufeff" + format_csv(rows).replace("\n", "\r\n"),
    "a title": lambda rows: "My galaxies, as of May\n\n" + format_csv(rows),
    "a title in a cell": lambda rows: format_csv([["Galaxies"] + [""] * len(rows[0][1:]), *rows]),
    "Excel's first line": lambda rows: "sep=;\n" + format_csv(rows, delimiter=";"),
    "padded capitals": lambda rows: format_csv(
        [[f" {name.upper()} " for name in rows[0]], *rows[1:]]
    ),
    "blank rows": lambda rows: format_csv([*rows[:2], [], [""] * len(rows[0]), *rows[2:], [" "]]),
    "trailing separators": lambda rows: format_csv([*rows[:2], *([*row, ""] for row in rows[2:])]),
    "integers as floats": lambda rows: re.sub(
        r"(?<![^,\n])(\d)(?=[,\n])", r"\1.0", format_csv(rows)
    ),
}
INVALID_FORMATS = {
    "is not UTF-8": lambda rows: format_csv(rows, delimiter="\t").encode("utf-16"),
    "is empty": lambda rows: "",
    "line 2: . values under": lambda rows: format_csv([rows[0], [*rows[1], "5"], *rows[2:]]),
    "line 3: a quote is not closed": lambda rows: (
        format_csv(rows[:2]) + '"' + format_csv(rows[1:]).replace('"', "")
    ),
}


TABLE_KINDS = (
    *("zero points by field", "zero points by image", "targets", "S-PLUS catalogue", "labels"),
    *("Galaxy Zoo", "match", "query --table", "stamps --ids", "report --compare", "votes"),
    *("Zooniverse export", "classes to recalibrate", "redshifts", "trails", "clusters"),
)


@pytest.fixture(scope="module")
def tables(finished_run):
    """Maps each kind of table to its reference rows and a function that processes a file."""
    run, fields = splusdist.open_run(finished_run), finished_run / "simulated"
    galaxies = run.catalogue(["id", "ra", "dec"], "morph_class IS NOT NULL").slice(0, 4)
    ids, ra, dec = ([str(value) for value in column.to_pylist()] for column in galaxies.columns)
    positions = GalaxyIdentifiers(ids, (galaxies["ra"].to_numpy(), galaxies["dec"].to_numpy()))
    redshifts, classes = ["0.012", "0.0125", "0.011", "0.01"], ["spiral", "early"] * 2
    flags, zero_points = ["1", "0"] * 2, ["23.125", "23.5", "22.75", "23.25"]
    subjects = [json.dumps({"55": {"retired": None, "id": name}}) for name in LONG_IDS]
    answers = [json.dumps([{"task_label": "Tail?", "value": f"{n}, say"}]) for n in range(4)]
    clusters = {"name": ["Hydra", "B"], "ra": ra[:2], "dec": dec[:2], "z": redshifts[:2]}
    clusters |= {"distance": ["50.5", "60"], "r200": ["1.4", "0.7"], "sigma": ["690", "370"]}

    def plan_zero_points(path):
        plan = make_plan([fields / "*_R_swp.fz"], Settings(zero_points=path))
        return [job.zero_points for job in plan.jobs], plan.faults

    def plan_targets(path, where=None):
        settings = Settings(uncalibrated=True, targets=path, where=where)
        targets = make_plan([fields / "SIM-0001_R_swp.fz"], settings).targets
        return targets.ids, targets.ra.tolist(), targets.dec.tolist(), str(targets.ebv)

    def export_stamps(path):
        stamp_directory = Path(f"{path}.stamps")
        arguments = ["stamps", str(finished_run), "--ids", path, "-o", str(stamp_directory)]
        with redirect_stderr(stderr := io.StringIO()):
            if main([*arguments, "--size", "8", "--bands", "r"]):
                raise InputError(stderr.getvalue())
        return sorted(file.name for file in stamp_directory.iterdir())

    def get_values(table):
        return [column.to_pylist() for column in table.columns]

    def wrap_step(process_file):
        return lambda path: get_values(process_file(path).table)

    def compute_environment(path):
        members = run.rows(ids, ["id", "ra", "dec"])
        return jellyfish.environment(members, "Hydra", clusters=path)

    cases = {
        "zero points by field": (
            {"Field": run.fields, "ZP_g": zero_points[:2], "ZP_r": zero_points[2:]},
            plan_zero_points,
        ),
        "zero points by image": (
            {"field": run.fields * 2, "filter": [*"rrgg"], "zp": zero_points},
            plan_zero_points,
        ),
        "targets": ({"id": LONG_IDS, "ra": ra, "dec": dec, "ebv": redshifts}, plan_targets),
        "S-PLUS catalogue": (
            {"ID": LONG_IDS, "RA": ra, "DEC": dec, "r_petro": ["16.125", "-99", "17.5", "15.25"]},
            lambda path: plan_targets(path, "r_petro < 17"),
        ),
        "labels": (
            {"id": LONG_IDS, "label": classes},
            lambda path: read_labels([path], GalaxyIdentifiers(LONG_IDS)),
        ),
        "Galaxy Zoo": (
            {"objid": LONG_IDS, "ra": ra, "dec": dec, "spiral": flags, "elliptical": flags[::-1]},
            lambda path: read_labels([path], positions),
        ),
        "match": (
            {"name": LONG_IDS, "ra": ra, "dec": dec, "z": redshifts},
            lambda path: get_values(run.match(path, columns=["mag_r"])),
        ),
        "query --table": (
            {"id": ids, "objid": LONG_IDS, "z": redshifts},
            lambda path: get_values(
                run.query("SELECT objid, z FROM galaxies JOIN t USING (id) ORDER BY 1", t=path)
            ),
        ),
        "stamps --ids": ({"id": ids}, export_stamps),
        "report --compare": (
            {"ra": ra, "dec": dec, "TType": ["3.5", "-2", "5", "-4.25"]},
            lambda path: str(build_comparison_section(run, path, None, 2)[1:]).lower(),
        ),
        "votes": (
            {"id": LONG_IDS[:2] * 2, "voter": [*"aabb"], "jclass": [*"0314"], "merger": flags},
            wrap_step(jellyfish.jclass),
        ),
        "Zooniverse export": (
            {"user_name": [*"abab"], "annotations": answers, "subject_data": subjects},
            wrap_step(jellyfish.jclass),
        ),
        "classes to recalibrate": (
            {"id": ids, "jclass": ["1.5", "0", "3", "2"], "uncertain": ["true", *["false"] * 3]},
            wrap_step(lambda path: jellyfish.recalibrate(run, path, k=2)),
        ),
        "redshifts": (
            {"id": ids, "z": redshifts},
            lambda path: JoinedGalaxies(path, run, [REDSHIFT_COLUMNS]).read_redshifts().tolist(),
        ),
        "trails": (
            {
                "id": LONG_IDS,
                "ra": ra,
                "dec": dec,
                "z": redshifts,
                "trail_pa": ["10.5", "200", "95", "300"],
            },
            wrap_step(lambda path: jellyfish.environment(path, "Hydra")),
        ),
        "clusters": (clusters, wrap_step(compute_environment)),
    }
    assert tuple(cases) == TABLE_KINDS
    return {
        name: ([list(columns), *map(list, zip(*columns.values(), strict=True))], process_file)
        for name, (columns, process_file) in cases.items()
    }


@pytest.mark.parametrize("kind", TABLE_KINDS)
def test_format_variants_match_reference_or_raise_input_error(tables, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(charts, "create_axes", MagicMock())  # plotting dominates the run time
    monkeypatch.setattr(charts, "render_svg", lambda axes: "")
    rows, process_file = tables[kind]

    def process_content(content):
        path = Path(mkdtemp(dir=tmp_path), "mine.csv")
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return process_file(str(path))

    expected = process_content(format_csv(rows))
    # The result must depend on the rows, or the comparison below is vacuous.
    assert expected != process_content(format_csv(rows[:1] + rows[2:]))
    for variant, serialize in EQUIVALENT_FORMATS.items():
        assert process_content(serialize(rows)) == expected, variant
    for message, serialize in INVALID_FORMATS.items():
        with pytest.raises(InputError, match=rf"mine\.csv.*{message}"):
            process_content(serialize(rows))
    if LONG_IDS[0] in rows[1] and kind != "Galaxy Zoo":  # which is joined by position
        with pytest.raises(InputError, match=r"mine\.csv, line 2: .* has lost digits"):
            process_content(format_csv(rows).replace(LONG_IDS[0], "5.87723E+17"))
