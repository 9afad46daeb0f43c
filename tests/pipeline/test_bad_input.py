"""Bad input gets one line that names the file and the cause, exit status 2, and no output."""

import json
import subprocess
import sys

import pytest
from astropy.io import fits

ZERO_POINTS = "--zero-points fields/zero_points.csv"
FILES = {
    "empty/notes.txt": "no pixels here",
    "broken/a_R.fits": "<html>Please log in</html>",
    "other.csv": "Field,ZP_r\nHYDRA-0011,22.7\n",
    "names.csv": "name,redshift\nNGC 1365,0.005\n",
    "typo.toml": "mag_limt = 18\n",
}


@pytest.fixture
def working_directory(fields, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


@pytest.mark.parametrize(
    ("command_line", "expected_name", "expected_message"),
    [
        ("run nowhere -o out", "nowhere", "no images found"),
        ("run empty -o out", "empty", "no images found"),
        ("run fields/*.fits -o out", "fields/*.fits", "no images found"),
        ("run nope://fields -o out", "nope://fields", "Protocol not known"),
        ("run fields --zero-points nope://a -o out", "nope://a", "Protocol not known"),
        ("query nope://run SELECT", "nope://run", "Protocol not known"),
        ("run broken -o out", "a_R.fits", "not a FITS file"),
        ("run fields -o out", "SIM-0001_G_swp.fz", "no zero point"),
        ("run fields --zero-points other.csv -o out", "other.csv", "no zero point"),
        ("run fields --zero-points absent.csv -o out", "absent.csv", "No such file"),
        ("run fields --zero-points empty -o out", "empty", "no zero-point model"),
        (f"run fields {ZERO_POINTS} --targets names.csv -o out", "names.csv", "no column 'ra'"),
        (f"run fields {ZERO_POINTS} --config typo.toml -o out", "typo.toml", "unknown setting"),
        (f"run fields {ZERO_POINTS} --workers 0 -o out", "workers", "greater than or equal to 1"),
        (f"run fields {ZERO_POINTS} --model empty -o out", "empty", "not a model bundle"),
        (f"run fields {ZERO_POINTS} -o empty", "notes.txt", "something other than a splusdist run"),
        (f"run fields {ZERO_POINTS} -o other.csv", "other.csv", "is a file"),
        (f"run fields {ZERO_POINTS} -o memory://out", "memory://out", "local directory"),
        ("demo -o empty", "notes.txt", "something other than a splusdist run"),
        ("query nowhere SELECT", "nowhere", "does not exist"),
        ("similar empty --id 1", "empty", "contains no published catalogue"),
    ],
)
def test_bad_input_reports_one_line_and_writes_nothing(
    command, working_directory, command_line, expected_name, expected_message
):
    before = {path: path.stat().st_mtime_ns for path in working_directory.rglob("*")}
    result = command(*command_line.split())
    assert result.status == 2
    (line,) = result.err.splitlines()
    assert expected_name in line and expected_message in line
    assert {path: path.stat().st_mtime_ns for path in working_directory.rglob("*")} == before


def test_invalid_queries_in_directory_with_special_characters(run, command, fields, tmp_path):
    output_directory = tmp_path / "it's [run] 1? #2|%41"
    calibration = "--zero-points", fields / "zero_points.csv"
    assert (
        run(fields / "*1_R_*", *calibration, "--until", "measure", "-o", output_directory).status
        == 0
    )
    assert command(
        "query", output_directory, "SELECT DISTINCT field FROM galaxies"
    ).out.split() == [
        '"field"',
        '"SIM-0001"',
    ]
    for statement, expected_message in {
        "SELECT mag_rr FROM galaxies": "did you mean mag_r",
        "SELECT FROM WHERE": "Parser Error",
        f"COPY galaxies TO '{tmp_path}/copy.csv'": "must be one SELECT",
        "": "must be one SELECT",
    }.items():
        result = command("query", output_directory, statement)
        assert result.status == 2 and expected_message in result.err and result.err.count("\n") == 1

    manifest = json.loads((output_directory / "manifest.json").read_text())
    (output_directory / "manifest.json").write_text(json.dumps(manifest | {"format": 99}))
    assert "newer splusdist" in command("query", output_directory, "SELECT 1").err


def test_help_and_open_run_import_no_heavy_module():
    script = (
        "import sys, splusdist, splusdist.cli.main as cli; cli.build_parser();"
        "print('numpy' in sys.modules); splusdist.open_run;"
        "print(*{'torch', 'faiss', 'dask', 'numba', 'astropy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False"]


def test_fields_without_zero_points_share_one_message(command, working_directory):
    (working_directory / "fields/SIM-0003_R.fits").write_text("404")
    result = command("run", "fields", "--zero-points", "other.csv", "-o", "out")
    assert result.status == 2 and result.err.count("no zero point for") == 1
    assert "of SIM-0001" in result.err and "(nor for SIM-0002)" in result.err
    assert "SIM-0003_R.fits" in result.err


def test_all_input_errors_are_reported_together(command, working_directory):
    (working_directory / "fields/SIM-0001_G_swp.fz").write_text("404")
    (working_directory / "fields/SIM-0001_I_swp.fz").write_bytes(b"")
    result = command(
        "run", "fields", "--zero-points", "other.csv", "--targets", "names.csv", "-o", "out"
    )
    assert result.status == 2 and not (working_directory / "out").exists()
    assert "4 problems" in result.err
    for fragment in ("names.csv has no column", "G_swp.fz is", "I_swp.fz is", "g r i of SIM-0002"):
        assert fragment in result.err
    result = command("run", "here", "there", "--zero-points", "absent.csv", "-o", "out")
    assert all(name in result.err for name in ("here does", "there does", "absent.csv"))


def test_run_detects_flipped_bit_that_still_decodes(measure, fields):
    path = fields / "SIM-0002_G_swp.fz"
    with fits.open(path, disable_image_compression=True, mode="update") as hdus:
        hdus[1].add_datasum()
        table, width = hdus.fileinfo(1)["datLoc"], hdus[1].header["NAXIS1"]
    assert measure("--until", "ingest").status == 0
    content = bytearray(path.read_bytes())
    content[table + 200 * width - 1] ^= 1  # the last byte of a row's ZZERO
    path.write_bytes(content)
    result = measure("--until", "ingest")
    assert result.status == 1 and f"{path.name} is corrupt" in result.out + result.err
