"""Ids from users' tables as file names, in every command that writes one file per galaxy."""

import csv
import re

import pyarrow as pa
import pytest
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st

import splusdist
from splusdist import jellyfish
from splusdist.cli.main import main
from splusdist.core.settings import Settings
from splusdist.jellyfish.maps import MapDirectory
from splusdist.query.file_names import is_stem_of, make_file_stems
from splusdist.tables import read_table
from splusdist.tables.writers.csv import FORMULA_PATTERN
from tests.clusters import start_loopback_cluster

IDS = ["Ñandú 1", "-12 345", "=A1", "+40 12", "x" * 300, "x" * 299 + "y", "a/b", "A/B", "#7"]


@given(st.sets(st.text("aA./\\-+=@Ñ%2F ", min_size=1) | st.sampled_from(["é" * 99, "é" * 100])))
def test_stems_are_distinct_short_and_safe(ids):
    stems = make_file_stems(sorted(ids))
    assert len({stem.lower() for stem in stems.values()}) == len(ids)
    for id, stem in stems.items():
        assert re.fullmatch(r"[\w%][\w%.+~-]{0,220}", stem, re.ASCII)
        assert not re.match(FORMULA_PATTERN, stem)
        assert is_stem_of(stem, id) and not is_stem_of(stem, f"{id}a")


@pytest.fixture(scope="module")
def settings():
    with start_loopback_cluster(1) as cluster:
        yield Settings(scheduler=cluster.scheduler_address)


@pytest.fixture(scope="module")
def run(tmp_path_factory, settings):
    """Return a run of simulated cluster galaxies that have `IDS` as their ids."""
    directory = tmp_path_factory.mktemp("ids")
    images, targets = directory / "sky", directory / "targets.csv"
    options = "--cluster --fields 1 --size 1024 --galaxies 30 --bands g r j0660 i --seed 7"
    assert main(["simulate", "-o", str(images), *options.split()]) == 0
    truth = read_table(images / "truth.parquet").columns.to_pylist()
    members = [row for row in truth if row["member"]]
    emitters = sorted(members, key=lambda row: -row["halpha_nii_flux"])
    with targets.open("w", encoding="utf-8", newline="") as file:
        rows = [(id, row["ra"], row["dec"]) for id, row in zip(IDS, emitters, strict=False)]
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows([("id", "ra", "dec"), *rows])
    arguments = ["run", images, "--zero-points", images / "zero_points.csv", "--targets", targets]
    arguments += ["--until", "measure", "--scheduler", settings.scheduler, "-o", directory / "out"]
    assert main(list(map(str, arguments))) == 0
    return splusdist.open_run(directory / "out")


def test_panels_manifest_names_existing_files(run, settings, tmp_path):
    jellyfish.panels(run, pa.table({"id": IDS}), tmp_path, settings)
    with (tmp_path / "manifest.csv").open(encoding="utf-8") as file:
        images = [row["image"] for row in csv.DictReader(file)]
    assert len(images) == len(IDS)
    assert sorted(images) == sorted(path.name for path in tmp_path.glob("*.jpg"))
    assert read_table(tmp_path / "manifest.csv", "id").get_ids("id") == IDS


def test_sfr_writes_and_later_removes_a_map_for_each_id(run, settings, tmp_path):
    for redshift, expected_count in ((0.009, len(IDS)), (0.1, 0)):
        table = pa.table({"id": IDS, "z": [redshift] * len(IDS)})
        jellyfish.sfr(run, table, ebv=0, maps=tmp_path, settings=settings)
        assert len(list(tmp_path.iterdir())) == expected_count


def test_stamps_are_saved_for_each_id(run, tmp_path):
    saved = run.save_stamps(tmp_path, IDS, size=8, bands=["r"])
    assert sorted(saved["file"].to_pylist()) == sorted(map(str, tmp_path.iterdir()))
    assert len(saved) == len(IDS)


def test_map_named_by_previous_release_is_removed(tmp_path):
    for name in ("NGC=20=1316.fits", "copy.fits"):
        header = fits.Header({"SPLUSMAP": 1, "OBJECT": "NGC%201316"})
        fits.PrimaryHDU(header=header).writeto(tmp_path / name)
    MapDirectory(str(tmp_path), {}).remove_stale_maps()
    assert [path.name for path in tmp_path.iterdir()] == ["copy.fits"]
