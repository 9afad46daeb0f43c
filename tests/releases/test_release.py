"""A release, read by lsdb and hats after its run has been deleted."""

import hashlib
import json
import re
import shutil
import subprocess
import warnings

import lsdb
import numpy as np
import pandas as pd
import pytest
from astropy import units
from astropy.coordinates import SkyCoord
from hats.io.validation import is_valid_catalog, is_valid_collection

import splusdist
from benchmarks.query.synthetic import write_run
from splusdist import InputError
from splusdist.releases import margin
from splusdist.stores.catalogue.hats import Cell, compute_healpix_index

TITLE = "Bars | *rings* <b>\n# São Paulo"
OPTIONS = {"title": TITLE, "authors": ["A. Author"], "doi": "10.5281/zenodo.1"}


@pytest.fixture(scope="module")
def demo_releases(finished_run, tmp_path_factory):
    """Return a directory with two releases of one run, made at different paths."""
    directory = tmp_path_factory.mktemp("releases")
    path = shutil.copytree(finished_run, directory / "out", symlinks=True)
    splusdist.derive(path, splusdist.open_run(path).catalogue(["id"]).to_pandas().assign(z=0.05))
    (path / "catalogue/notes.txt").write_text("a user's file")
    splusdist.release(path, directory / "first", **OPTIONS)
    splusdist.release(path.rename(directory / "moved"), directory / "second", **OPTIONS)
    shutil.rmtree(directory / "moved")
    return directory


@pytest.fixture(scope="module")
def wide_release(tmp_path_factory):
    """Return the release of a synthetic run that has many partitions across RA = 0."""
    directory = tmp_path_factory.mktemp("wide")
    write_run(directory / "out", 6000, partition_rows=2000)
    splusdist.release(directory / "out", directory / "release")
    shutil.rmtree(directory / "out")
    return directory / "release"


@pytest.fixture
def small_run(tmp_path):
    write_run(tmp_path / "out", 50)
    return tmp_path / "out"


def assert_valid_without_warning(path, caplog):
    with warnings.catch_warnings(action="error"):
        assert is_valid_collection(path, strict=True)
        assert is_valid_catalog(path / "catalogue", strict=True)
    assert [record.message for record in caplog.records if record.name == "root"] == []


def test_hats_strict_validation_passes(demo_releases, wide_release, caplog):
    assert_valid_without_warning(demo_releases / "first", caplog)
    assert_valid_without_warning(wide_release, caplog)


def test_same_run_gives_same_bytes_without_links_or_paths(demo_releases):
    first, second = demo_releases / "first", demo_releases / "second"
    checksums = (first / "SHA256SUMS").read_text()
    assert checksums == (second / "SHA256SUMS").read_text()
    subprocess.run(["sha256sum", "--quiet", "-c", "SHA256SUMS"], cwd=first, check=True)
    files = [path for path in first.rglob("*") if not path.is_dir()]
    assert len(files) == len(checksums.splitlines()) + 1 and "notes.txt" not in checksums
    for path in files:
        assert not path.is_symlink() and path.stat().st_nlink == 1
        assert str(demo_releases).encode() not in path.read_bytes()


def test_corrupt_derived_table_is_not_released(finished_run, tmp_path):
    path = shutil.copytree(finished_run, tmp_path / "out", symlinks=True)
    splusdist.derive(path, splusdist.open_run(path).catalogue(["id"]).to_pandas().assign(z=0.05))
    (table_path,) = path.glob("derived/*.parquet")
    table_path.write_bytes(table_path.read_bytes()[:-100])
    with pytest.raises(InputError, match="is corrupt"):
        splusdist.release(path, tmp_path / "release")


def test_index_finds_same_galaxies_as_run(demo_releases, finished_run):
    embeddings = pd.read_parquet(demo_releases / "first/embeddings")
    index = splusdist.open_index(demo_releases / "first/index")
    _, ids = index.search(np.stack(embeddings.embedding[:1]), k=6)
    expected = splusdist.open_run(finished_run).similar(embeddings.id[0], k=5)["id"].to_pylist()
    key = splusdist.open_run(finished_run).manifest.encoder.key
    assert (demo_releases / f"first/models/{key}/weights.safetensors").stat().st_size
    assert list(ids[0]) == [embeddings.id[0], *expected]


def test_description_lists_every_column_and_escapes_text(demo_releases, monkeypatch):
    monkeypatch.chdir(demo_releases / "first")
    text = (demo_releases / "first/README.md").read_text()
    assert text.startswith(r"# Bars \| \*rings\* \<b\> \# São Paulo" + "\n")
    assert "r \\< 19.5" in text and "doi:10.5281/zenodo.1" in text and "H0=70" in text
    assert re.search(r"`vote_11_6` .*stat.probability \| Willett", text)
    assert "<b>\n" not in (demo_releases / "first/report.html").read_text()
    assert json.loads((demo_releases / "first/release.json").read_text())["title"] == TITLE
    patterns = [name.replace("<band>", r"\w+") for name in re.findall(r"^\| `(\S+)`", text, re.M)]
    for path in ("catalogue/dataset", "derived.parquet"):
        for name in set(pd.read_parquet(path).columns) - {"Norder", "Dir"}:
            assert re.fullmatch("|".join(patterns), name)
    exec(re.search(r"```python\n(.*?)```", text, re.S)[1], namespace := {})
    galaxies, catalogue = namespace["galaxies"], namespace["catalogue"]
    assert len(catalogue.cone_search(150, -30, 3600).compute()) > 30
    unclassified_count = (galaxies["flags"] & splusdist.Flag.UNCLASSIFIED.value > 0).sum()
    assert re.search(rf"`UNCLASSIFIED` .*\| {unclassified_count} \|", text)


def test_lsdb_cross_matches_across_partition_edges(wide_release):
    galaxies = pd.read_parquet(wide_release / "catalogue/dataset", columns=["id", "ra", "dec"])
    positions = SkyCoord(galaxies.ra.to_numpy(), galaxies.dec.to_numpy(), unit="deg")
    angles = np.random.default_rng(0).uniform(0, 360, len(galaxies)) * units.deg
    shifted = positions.directional_offset_by(angles, 14 * units.arcsec)
    sources = pd.DataFrame({"row": galaxies.index, "ra": shifted.ra.deg, "dec": shifted.dec.deg})
    left = lsdb.from_dataframe(sources, margin_threshold=None, highest_order=6, partition_rows=2500)

    def cross_match(path):
        right = lsdb.open_catalog(path, columns=["id", "ra", "dec"])
        options = {"suffixes": ("", "_galaxy"), "suffix_method": "overlapping_columns"}
        return left.crossmatch(right, radius_arcsec=15, **options).compute().sort_values("row")

    expected_ids = galaxies.id[shifted.match_to_catalog_sky(positions)[0]].tolist()
    assert cross_match(wide_release)["id"].tolist() == expected_ids
    with pytest.warns(RuntimeWarning, match="margin"):
        assert len(cross_match(wide_release / "catalogue")) < len(galaxies)


def test_lsdb_samples_and_reads_statistics(wide_release):
    catalogue = lsdb.open_catalog(wide_release)
    magnitudes = pd.read_parquet(wide_release / "catalogue/dataset", columns=["mag_r"]).mag_r
    assert len(catalogue.random_sample(20, seed=1)) == 20
    statistics = catalogue.aggregate_column_statistics(include_columns=["mag_r"]).loc["mag_r"]
    assert float(statistics.min_value) == pytest.approx(magnitudes.min())
    assert int(statistics.row_count) == 6000


@pytest.mark.parametrize("order", [0, 8, 15])
@pytest.mark.parametrize("centre", [(45, 0), (0, 41.8103), (45, 89.999)])
def test_margin_covers_empty_sky_and_cells_smaller_than_margin(order, centre):
    position = SkyCoord(*centre, unit="deg").directional_offset_by(1 * units.rad, 3 * units.arcsec)
    healpix = compute_healpix_index(position.ra.deg[None], position.dec.deg[None])
    cells = margin._tile_sky([Cell(order, int(healpix[0]) >> 2 * (29 - order))])
    starts = np.array([pixel << 2 * (29 - order) for order, pixel in cells])
    circle = position.directional_offset_by(
        np.arange(360) * units.deg, margin.MARGIN_ARCSEC * units.arcsec
    )
    nearby_cells = starts.searchsorted(
        compute_healpix_index(circle.ra.deg, circle.dec.deg), "right"
    )
    expected = set(nearby_cells - 1) - {starts.searchsorted(healpix[0], "right") - 1}
    assert expected and expected <= margin._select_border_rows(healpix, starts).keys()


def test_existing_directory_is_never_modified(small_run, command, tmp_path):
    for url, message in ((small_run, "never modified"), ("s3://bucket/dr1", "local directory")):
        result = command("release", small_run, "-o", url)
        assert result.status == 2 and message in result.err
    (tmp_path / "empty").mkdir()
    result = command("release", small_run, "-o", tmp_path / "empty")
    assert hashlib.sha256((tmp_path / "empty/SHA256SUMS").read_bytes()).hexdigest() in result.out


def test_corrupt_run_is_rejected_and_leaves_no_files(small_run, tmp_path):
    path = next(small_run.glob("partitions/**/*.parquet"))
    content = bytearray(path.read_bytes())
    content[100] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="is corrupt"):
        splusdist.release(small_run, tmp_path / "release")
    assert list(tmp_path.iterdir()) == [small_run]
