import io
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.table import Table
from hypothesis import example, given, settings
from hypothesis import strategies as st

from benchmarks.query.synthetic import write_run
from splusdist import Flag, InputError, open_run
from splusdist.query.cone import Cone
from splusdist.stores.catalogue.hats import FINEST_ORDER, Cell, compute_healpix_index
from splusdist.tables import sql


@given(st.floats(-4, 4), st.floats(-3, 3), st.floats(1, 4))
@example(0, 0, 3.3)
@example(0, 0, np.log10(179 * 3600))
def test_cone_search_equals_astropy(run, all_rows, positions, ra, dec, log_radius):
    radius = 10**log_radius
    distance = positions.separation(SkyCoord(ra, dec, unit="deg")).arcsec
    rows = run.cone(ra, dec, radius, ["id"])
    assert set(rows["id"].to_pylist()) == set(all_rows.id[distance <= radius])
    np.testing.assert_allclose(rows["separation"], np.sort(distance[distance <= radius]), atol=1e-6)


@settings(max_examples=150)
@given(
    st.floats(0, 360) | st.sampled_from([0, 45, 90, 360]),
    st.floats(-90, 90) | st.sampled_from([0, 41.8103149, -90, 90]),
    st.floats(-3, 5.81),
    st.integers(0, 12),
)
@example(287.3138, -38.143, 5.7732, 3)
def test_cone_selects_all_overlapping_cells(ra, dec, log_radius, order):
    radius = 10**log_radius
    angles, fractions = np.arange(120) * 3.05, np.tile([1, 1, 0.6, 0.1], 30)
    members = SkyCoord(ra, dec, unit="deg").directional_offset_by(
        angles * u.deg, fractions * radius * u.arcsec
    )
    pixels = set(
        compute_healpix_index(members.ra.deg, members.dec.deg) >> 2 * (FINEST_ORDER - order)
    )
    assert Cone(ra, dec, radius).select_cells([Cell(order, pixel) for pixel in pixels]).all()


@pytest.mark.parametrize(
    ("ra", "dec", "radius", "order"),
    [
        (134.9930079713531, -89.9676375584359, 121.0134819926869, 15),
        (45.51697674192448, -84.33698247207136, 22567.966371905633, 8),
        (261.5388274811736, 20.68422778337917, 35296.39607871716, 7),
    ],
)
def test_cone_selects_cells_that_cdshealpix_omits(ra, dec, radius, order):
    boundary = SkyCoord(ra, dec, unit="deg").directional_offset_by(
        np.linspace(0, 360, 20_000) * u.deg, radius * u.arcsec
    )
    pixels = set(
        compute_healpix_index(boundary.ra.deg, boundary.dec.deg) >> 2 * (FINEST_ORDER - order)
    )
    assert Cone(ra, dec, radius).select_cells([Cell(order, pixel) for pixel in pixels]).all()


def test_cone_and_id_lookup_read_only_matching_partition(run_directory, run, all_rows, tmp_path):
    copy = open_run(shutil.copytree(run_directory, tmp_path / "copy", symlinks=True))
    last_partition = copy.manifest.partitions[-1]
    galaxy = all_rows.iloc[-last_partition.row_count // 2]
    for partition in copy.manifest.partitions[:-1]:
        assert copy.schema  # cached from the first footer
        (tmp_path / "copy" / partition.rows_path).unlink()
    assert copy.cone(galaxy.ra, galaxy.dec, 1)["id"].to_pylist() == [galaxy.id]
    assert copy.rows([galaxy.id])["ra"].to_pylist() == [galaxy.ra]
    with pytest.raises(InputError, match=r"Npix=\d+"):
        copy.count("mag_r < 17")


def test_empty_region_and_empty_catalogue_keep_columns(run, tmp_path):
    assert run.cone(180, 60, 60, ["id"]).to_pydict() == {"id": [], "separation": []}
    assert run.query("SELECT count(*) n FROM galaxies", (180, 60, 60)).to_pylist() == [{"n": 0}]
    write_run(tmp_path, 0)
    empty = open_run(tmp_path)
    assert empty.catalogue().shape == (0, len(run.schema)) and not len(empty.cone(0, 0, 9e4))
    assert empty.find_row_numbers(["a"]).tolist() == [-1] and not len(empty.rows([]))


def test_rows_are_returned_in_requested_order(run, all_rows):
    numbers = np.random.default_rng(0).integers(6000, size=300)
    ids = all_rows.id[numbers].tolist()
    assert run.find_row_numbers([*ids, "", "zz"]).tolist() == [*numbers, -1, -1]
    pd.testing.assert_frame_equal(
        run.rows(ids).to_pandas(), all_rows.iloc[numbers].reset_index(drop=True)
    )
    assert run.catalogue(["id"])["id"].to_pylist() == all_rows.id.tolist()
    bright = run.take_rows(run.find_row_locators("mag_r < 16"), ["id"])["id"].to_pylist()
    assert sorted(bright) == sorted(all_rows.id[all_rows.mag_r < 16])
    with pytest.raises(InputError, match="no galaxy with the id 'nobody'"):
        run.rows([ids[0], "nobody"])


def test_id_lookup_finds_each_row_of_demo_run(finished_run):
    run = open_run(finished_run)
    galaxies = run.catalogue(["id", "ra"]).sort_by("id")
    assert run.rows(galaxies["id"].to_pylist(), ["id", "ra"]) == galaxies


def test_run_is_thread_safe(run, all_rows):
    def compare_cone_with_lookup(row):
        galaxy = all_rows.iloc[row]
        members = run.query("SELECT id FROM galaxies", (galaxy.ra, galaxy.dec, 0.01))
        return members["id"].to_pylist() == run.rows([galaxy.id])["id"].to_pylist()

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(compare_cone_with_lookup, range(0, 6000, 250)))


def test_flag_macros_use_flag_names(run, all_rows):
    is_flagged = all_rows["flags"] & int(Flag.EDGE | Flag.SKY) > 0
    assert 0 < run.count("has_flag(flags, 'edge|SKY')") == is_flagged.sum()
    flag_names = run.query("SELECT flag_names(0) a, flag_names(96) b, flag_names(NULL::INT) c")
    assert flag_names.to_pylist() == [{"a": "", "b": "EDGE|BLENDED", "c": None}]
    with pytest.raises(InputError, match=r"no flag is called EGDE; known: .*EDGE"):
        run.count("has_flag(flags, 'EGDE')")


@pytest.mark.parametrize(
    ("unknown_name", "suggestion"),
    [("magr", "mag_r"), ("r_auto", "mag_r"), ("mag_F660", "mag_j0660"), ("gini", "gini_r")],
)
def test_unknown_column_error_suggests_closest_name(run, unknown_name, suggestion):
    for call in (
        lambda: run.catalogue([unknown_name]),
        lambda: run.count(f"{unknown_name} > 1"),
        lambda: run.query(f"SELECT g.{unknown_name} FROM galaxies g"),
    ):
        with pytest.raises(InputError, match=f"'{unknown_name}'; did you mean {suggestion}"):
            call()


def test_neighbour_names_are_usable_without_neighbour_table(run):
    assert run.query("SELECT count(*) AS neighbours FROM galaxies")["neighbours"][0].as_py() == 6000
    assert run.count("id = 'novelty'") == 0
    with pytest.raises(InputError, match="splusdist neighbours"):
        run.count("novelty > 1")


def test_sql_cannot_access_other_files(run, tmp_path):
    (secret := tmp_path / "secret.csv").write_text("a\n1\n")
    new_path, copy_statement = tmp_path / "new", f"COPY (SELECT 1) TO '{tmp_path}/new'"
    tables = [
        f"'{secret}'",
        f"enable_logging(storage = 'file', storage_path = '{new_path}')",
        f"query('{sql.quote_literal(copy_statement)[1:-1]}')",
    ]
    for where in [
        f"true; {copy_statement}",
        f"true); {copy_statement} --",
        *(f"EXISTS (FROM {t})" for t in tables),
    ]:
        with pytest.raises(InputError):
            run.count(where)
    for statement in [
        copy_statement,
        f"SELECT 1; {copy_statement}",
        f"ATTACH '{new_path}'",
        *(f"FROM {t}" for t in tables),
    ]:
        with pytest.raises(InputError):
            run.query(statement)
    assert list(tmp_path.iterdir()) == [secret]


def test_condition_cannot_widen_cone(run):
    with pytest.raises(InputError, match="the condition"):
        run.cone(0, 0, 60, where="false) OR (true")
    assert len(run.cone(0, 0, 600, where="false OR true -- all")) == len(run.cone(0, 0, 600))


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0") | st.sampled_from("'\";\\-")))
def test_quoted_literals_round_trip(run, text):
    assert run.query(f"SELECT {sql.quote_literal(text)} AS a")["a"].to_pylist() == [text]
    assert run.count(f"id = {sql.quote_literal(text)}") == 0


def test_only_unmodified_columns_keep_units(run_directory, command, tmp_path):
    statement = "SELECT id, ra, radius / 60 AS radius, mag_err_r FROM galaxies ORDER BY ra LIMIT 3"
    for name in ("a.fits", "a.parquet"):
        assert command("query", run_directory, "-o", tmp_path / name, statement).status == 0
    table, schema = Table.read(tmp_path / "a.fits"), pq.read_schema(tmp_path / "a.parquet")
    assert [column.unit for column in table.itercols()] == [None, u.deg, None, u.mag]
    assert table.meta["TCOMM4"] == "1 sigma error of mag"
    assert schema.field("ra").metadata[b"unit"] == b"deg" and not schema.field("radius").metadata


def test_query_command_accepts_cone_and_table(run_directory, run, command, tmp_path):
    rows = pd.read_csv(
        io.StringIO(command("query", run_directory, "--cone", 0, -0.5, "6arcmin").out)
    )
    assert len(rows) > 5 and rows.id.tolist() == run.cone(0, -0.5, 360)["id"].to_pylist()
    (user_table := tmp_path / "z.csv").write_text(f"id;z\n{rows.id[0]};0,25\n")
    arguments = (
        "query",
        run_directory,
        "SELECT 2 * z FROM galaxies JOIN t USING (id)",
        "--table",
        f"t={user_table}",
    )
    assert command(*arguments).out.split()[-1] == "0.5"
    assert "would replace" in command(*arguments, "-o", user_table).err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--cone", 0, 91, 1], "not a position"),
        (["--cone", "nan", 0, 1], "not a position"),
        (["--cone", 0, 0, 0], "radius of 0"),
        (["--cone", "1:2:3", 0, 1], "decimal degrees"),
        (["SELECT id::INT FROM galaxies"], "Could not convert"),
        (["SELECT if(range < 900000, 1, error('late')) FROM range(1000000)"], "failed: .*late"),
        ([""], "one SELECT"),
        (["FROM galaxy"], "no table is called galaxy; there are galaxies, aliases"),
        (['FROM galaxies WHERE morph_class = "spiral"'], "single quotes"),
        (["FROM galaxies WHERE morph_class = spiral"], "single quotes"),
        (["FROM galaxies WHERE (mag_r < 17) & (flags = 0)"], "AND, OR and NOT"),
        (["SELECT novelty FROM galaxies"], "JOIN neighbours"),
        (["FROM neighbours"], "splusdist neighbours"),
        (["SELECT galaxies / 2 FROM galaxies"], "^.{9,700}$"),
    ],
)
def test_invalid_query_prints_one_line_and_writes_no_file(
    run_directory, command, tmp_path, arguments, message
):
    result = command("query", run_directory, *arguments, "-o", tmp_path / "a.parquet")
    assert result.status == 2 and result.err.count("\n") == 1 and not list(tmp_path.iterdir())
    assert pd.Series([result.err]).str.contains(message).all()


def test_sigint_ends_query_without_traceback(run_directory, command):
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.08)  # of CPU time, so that the query has started
    try:
        assert (
            command("query", run_directory, "SELECT sum(hash(range)) FROM range(200000000)").status
            == 130
        )
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def test_terminal_output_is_table_with_flag_names(run_directory, command, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    result = command(
        "query", run_directory, "SELECT flags, chr(27) || '[2J' a FROM galaxies WHERE flags = 32"
    )
    assert result.out.count("EDGE") == 50 and "The first 50 rows" in result.out
    assert "\x1b[2J" not in result.out
    monkeypatch.setenv("COLUMNS", "80")
    lines = command("query", run_directory, "FROM galaxies LIMIT 3").out.splitlines()
    assert len(lines) == 6 and " columns" in lines[-1]  # no number is wrapped


def test_arithmetic_on_column_pattern_drops_units(run):
    plain, scaled = (
        run.query(f"SELECT COLUMNS('^radius$') {change} FROM galaxies LIMIT 1").field(0).metadata
        for change in ("", "/ 60")
    )
    assert plain[b"unit"] == b"arcsec" and not scaled


def test_nan_in_user_table_satisfies_no_condition(run, tmp_path):
    pq.write_table(pa.table({"z": [np.nan, 0.5]}), tmp_path / "z.parquet")
    for user_table in (tmp_path / "z.parquet", Table({"z": [np.nan, 0.5]})):
        assert run.query("FROM user_table WHERE z > 0.1", user_table=user_table).to_pydict() == {
            "z": [0.5]
        }


def test_user_table_ids_are_normalised_for_joins(run, all_rows, tmp_path):
    first, second = all_rows.id[:2]
    (tmp_path / "a.csv").write_text(f"ID,z\nb'{first}',1\n'-x,2\n,3\n")
    assert run.query("SELECT id FROM t", t=tmp_path / "a.csv")[0].to_pylist() == [first, "-x", None]
    assert len(run.query("FROM galaxies JOIN t USING (id)", t={"id": [f"{second}  "]})) == 1


def test_terminal_output_does_not_decode_user_flag_columns(
    run_directory, command, monkeypatch, tmp_path
):
    Table({"ra": [180.0], "dec": [60.0], "flags_r": [32]}).write(tmp_path / "a.fits")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    output = command(
        "match", run_directory, tmp_path / "a.fits", "--keep-unmatched", "--columns", "id"
    ).out
    assert output.split()[-1] == "32"


def test_numeric_column_with_text_cell_is_rejected_without_cast(run, tmp_path):
    (user_table := tmp_path / "user.csv").write_text("id,cz\n1,950\n2,12000\nc,#VALUE!\n")
    with pytest.raises(InputError, match="line 4: cz is '#VALUE!', not a number"):
        run.query("SELECT max(cz) FROM user_table", user_table=user_table)
    cast = "SELECT max(TRY_CAST(cz AS DOUBLE)) AS top, count(id) AS n FROM user_table"
    assert run.query(cast, user_table=user_table).to_pylist() == [{"top": 12000, "n": 3}]
    assert len(run.query("FROM user_table", user_table=user_table)) == 3
