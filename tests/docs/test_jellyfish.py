"""The guide's commands, run as written on a simulated cluster, against its truth."""

import contextlib
import itertools
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS
from PIL import Image

import splusdist
from splusdist import InputError, jellyfish
from splusdist.cli.main import main
from splusdist.core.halpha_flags import HalphaFlag
from splusdist.core.settings import Settings
from splusdist.jellyfish.transmission import REDSHIFT_RANGE
from tests.clusters import start_loopback_cluster

GUIDE = (Path(__file__).parents[2] / "docs/guides/jellyfish.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def settings():
    """Share one in-process cluster, so that no step starts worker processes."""
    with start_loopback_cluster(1) as cluster:
        yield Settings(scheduler=cluster.scheduler_address)


@pytest.fixture(scope="module")
def guide_directory(tmp_path_factory, settings):
    """Run the guide like `run_examples`, but once for the module and in this process."""
    directory = tmp_path_factory.mktemp("study")
    with contextlib.chdir(directory):
        for line in "".join(re.findall(r"```sh\n(.*?)```", GUIDE, re.S)).splitlines():
            arguments = shlex.split(line)[1:]
            if {"run", "candidates", "panels", "sfr"} & set(arguments[:2]):
                arguments += ["--scheduler", settings.scheduler]
            assert main(arguments) == 0, line
    return directory


@pytest.fixture(scope="module")
def run(guide_directory):
    return splusdist.open_run(guide_directory / "out")


def convert_to_arrays(table):
    return {name: np.array(table[name]) for name in table.column_names}


@pytest.fixture(scope="module")
def truth(guide_directory):
    table = pq.read_table(guide_directory / "sky" / "truth.parquet")
    return convert_to_arrays(table.filter(np.array(table["kind"]) != "star"))


@pytest.fixture(scope="module")
def read_output(guide_directory):
    return lambda name: convert_to_arrays(
        pyarrow.csv.read_csv(guide_directory / "study" / f"{name}.csv")
    )


def test_guide_writes_all_tables_and_plots(guide_directory):
    common_stems = [
        "candidates",
        "jclass",
        "recalibrated",
        "recalibrated_neighbours",
        "search",
        "sfr",
    ]
    common_stems += ["environment", "statistics_counts", "statistics_shapes"]
    tables = [*common_stems, "recalibrated_check", "environment_counts", "statistics"]
    plots = [*common_stems, "sfr_maps", "cigale", "environment_map", "statistics_sfr"]
    assert {path.stem for path in (guide_directory / "study").glob("*.csv")} == set(tables)
    assert {path.stem for path in (guide_directory / "study").glob("*.png")} == set(plots)
    with contextlib.chdir(guide_directory):
        exec(re.search(r"```python\n(.*?)```", GUIDE, re.S)[1], namespace := {})
    assert set(namespace["infalling"]["infalling"].to_pylist()) == {True}
    assert namespace["figure"].axes


def test_guide_statements_match_results(truth, read_output):
    jellyfish_ids = truth["id"][truth["kind"] == "jellyfish"]
    assert len(jellyfish_ids) == 7 and set(read_output("search")["id"][:2]) < set(jellyfish_ids)
    agreement = read_output("recalibrated_check")
    assert (
        agreement["agree"][0] > 0.8 * agreement["galaxies"][0] > 10 * agreement["agree"][1:].sum()
    )
    assert read_output("environment_counts")["p_value"][0] > 0.05
    assert np.sum(read_output("sfr")["distance_source"] == "cluster") > 60


def test_fluxes_match_truth(truth, read_output):
    actual = read_output("sfr")
    assert actual["id"].tolist() == truth["id"].tolist()
    flux, error = actual["total_halpha_nii_flux"], actual["total_halpha_nii_flux_err"]
    for name in ("halpha_nii_flux", "sfr"):
        parts = actual[name] + actual[f"tail_{name}"]
        total = actual[f"total_{name}"]
        # A total of pure noise may be nearly 0, so its error bounds the scale of the rounding.
        scale = np.fmax(abs(total), actual[f"total_{name}_err"])
        assert np.nanmax(abs(parts - total) / scale) < 1e-4
    is_single_disc = np.isin(truth["kind"], ("jellyfish", "spiral", "irregular")) & np.isfinite(
        flux
    )
    is_single_disc &= actual["halpha_flags"] & HalphaFlag.SHARED == 0
    relative_error = flux[is_single_disc] / truth["halpha_nii_flux"][is_single_disc] - 1
    # The pixel and zero-point errors, without the method's systematic error of 3%.
    parts = [
        actual[f"{prefix}halpha_nii_flux{suffix}"]
        for prefix in ("", "tail_")
        for suffix in ("", "_err")
    ]
    relative_noise = (
        np.sqrt(np.square(parts).T @ [-(0.03**2), 1, -(0.03**2), 1])[is_single_disc]
        / flux[is_single_disc]
    )
    assert np.sum(relative_noise < 0.05) >= 8
    assert (abs(relative_error[relative_noise < 0.05]) < 0.1).all()
    assert np.mean(abs(relative_error) < 2 * (error / flux)[is_single_disc]) > 0.9
    assert np.mean(abs(relative_error) < np.maximum(0.1, 2 * relative_noise)) > 0.95
    for field in set(truth["field"]):  # north up, mirrored, rotated, both
        assert abs(np.median(relative_error[truth["field"][is_single_disc] == field])) < 0.1


def test_passive_galaxies_have_no_detection(truth, read_output):
    sfr_result, candidates = read_output("sfr"), read_output("candidates")
    is_passive = truth["kind"] == "elliptical"
    assert not candidates["emitter"][is_passive].astype(bool).any()
    assert np.isnan(sfr_result["sfr"][is_passive]).all()
    assert np.isnan(sfr_result["tail_sfr"][is_passive]).all()
    has_limit = is_passive & np.isfinite(sfr_result["sfr_limit"])
    assert has_limit.sum() > 15
    assert (sfr_result["halpha_flags"][has_limit] & HalphaFlag.NOT_DETECTED).all()


def test_flux_is_null_without_redshift_in_filter(read_output):
    actual = read_output("sfr")
    for rows, flag in (
        (np.isnan(actual["z"]), HalphaFlag.NO_REDSHIFT),
        (actual["z"] > REDSHIFT_RANGE[1], HalphaFlag.OUTSIDE_FILTER),
    ):
        assert rows.sum() > 3 and (actual["halpha_flags"][rows] == flag).all()
        assert np.isnan([actual[name][rows] for name in ("halpha_nii_flux", "sfr")]).all()


def test_samples_are_matched_and_have_panels(guide_directory, truth, read_output):
    actual, manifest = read_output("candidates"), read_output("subjects/manifest")
    is_main, is_control = (actual["selection"] == name for name in ("main", "control"))
    is_star_forming = truth["member"].astype(bool) & (truth["kind"] != "elliptical")
    assert is_main[is_star_forming].mean() > 0.95
    assert not is_main[read_output("sfr")["z"] > REDSHIFT_RANGE[1]].any()
    assert is_control.sum() > 15 and not is_control[is_star_forming].any()
    assert abs(np.median(actual["mag_r"][is_main]) - np.median(actual["mag_r"][is_control])) < 0.4
    assert manifest["id"].tolist() == actual["id"][is_main | is_control].tolist()
    for name in manifest["image"]:
        path = guide_directory / "study" / "subjects" / name
        assert path.stat().st_size < 1e6 and Image.open(path).size == (1200, 800)


def test_directions_match_truth_in_all_orientations(guide_directory, run, truth, read_output):
    is_jellyfish = truth["kind"] == "jellyfish"
    assert len(set(truth["field"][is_jellyfish])) == 4
    tables = [guide_directory / "study/candidates.csv"]
    actual = convert_to_arrays(
        jellyfish.environment(
            tables, "Mock", guide_directory / "sky/cluster.csv", from_tail=True
        ).table
    )
    tail_errors, trail_errors = (
        abs((table["trail_pa"] - truth["trail_pa"] + 180) % 360 - 180)[is_jellyfish]
        for table in (actual, read_output("environment"))
    )
    assert tail_errors.max() < 20
    error = np.array(run.rows(truth["id"][is_jellyfish], ["trail_pa_err_r"])[0])
    assert np.sum(trail_errors < 20) >= 6 and (trail_errors < np.maximum(20, 2 * error)).all()
    bearing = SkyCoord(truth["ra"], truth["dec"], unit="deg").position_angle(
        SkyCoord(0.3, -33, unit="deg")
    )
    approach_cosine = np.cos(np.radians(truth["trail_pa"]) - bearing.rad)
    is_unambiguous = abs(approach_cosine) > 0.6
    assert (
        actual["infalling"][is_unambiguous].tolist()
        == (approach_cosine[is_unambiguous] > 0).tolist()
    )


def test_search_recovers_jellyfish_from_any_five_examples(guide_directory, run, truth):
    jellyfish_ids, is_recovered = truth["id"][truth["kind"] == "jellyfish"], []
    for examples in list(itertools.combinations(jellyfish_ids, 5))[::5]:
        ranked = jellyfish.search(
            run, pa.table({"id": examples}), guide_directory / "study/candidates.csv"
        )
        top_ids = ranked.table["id"][: len(truth["id"]) // 20].to_pylist()
        assert not set(examples) & set(top_ids)
        is_recovered += [name in top_ids for name in set(jellyfish_ids) - set(examples)]
    assert np.mean(is_recovered) >= 0.8


def test_map_sums_to_table_flux_and_is_centred_on_galaxy(guide_directory, truth, read_output):
    actual = read_output("sfr")
    for row in np.flatnonzero((truth["kind"] == "jellyfish") & np.isfinite(actual["sfr"])):
        with fits.open(
            guide_directory / "study" / "sfr_maps" / f"{actual['id'][row]}.fits"
        ) as hdus:
            flux, region, wcs = hdus[0].data, hdus["REGION"].data, WCS(hdus[0].header)
            for region_code, name in enumerate(("halpha_nii_flux", "tail_halpha_nii_flux"), 1):
                assert flux[region == region_code].sum() / actual[name][row] == pytest.approx(
                    1, abs=1e-3
                )
            position = wcs.world_to_pixel_values(truth["ra"][row], truth["dec"][row])
            assert np.argwhere(region == 1).mean(axis=0)[::-1] == pytest.approx(
                np.array(position), abs=2
            )


def test_stale_maps_are_removed_and_user_files_kept(guide_directory, run, settings, tmp_path):
    maps = shutil.copytree(guide_directory / "study/sfr_maps", tmp_path / "sfr_maps")
    first, second, *_ = sorted(maps.iterdir())
    user_files = {
        shutil.copy(second, maps / "smoothed.fits"),
        maps / "user.fits",
        maps / "notes.fits",
    }
    fits.writeto(maps / "user.fits", np.ones((2, 2)), fits.Header({"OBJECT": "user"}))
    (maps / "notes.fits").write_text("no FITS")
    options = {"ebv": 0.0, "maps": maps, "settings": settings}
    with pytest.raises(InputError):
        jellyfish.sfr(run, pa.table({"id": ["NGC 0"], "z": [0.009]}), **options)
    assert second.exists()
    for z, expected in ((0.009, {first}), (0.1, set())):
        result = jellyfish.sfr(run, pa.table({"id": [first.stem], "z": [z]}), **options)
        result.save(tmp_path / "sfr.csv")
        assert set(maps.iterdir()) == user_files | expected
        assert (tmp_path / "sfr_maps.png").exists() == bool(expected)


def test_statistics_removes_stale_outputs(guide_directory, tmp_path):
    study = shutil.copytree(guide_directory / "study", tmp_path / "study")
    written_paths = jellyfish.statistics(study / "jclass.csv").save(study / "statistics.csv")
    assert set(map(str, study.glob("statistics*"))) == set(written_paths)


def test_gini_medians_are_in_physical_range(read_output):
    actual = read_output("statistics_shapes")
    medians = actual["median"][actual["quantity"] == "gini"]
    assert len(medians) > 2 and ((medians > 0.35) & (medians < 0.7)).all()


def test_only_uncertain_galaxies_are_recalibrated(read_output):
    actual, pairs = read_output("recalibrated"), read_output("recalibrated_neighbours")
    is_confident = ~actual["uncertain"]
    np.testing.assert_array_equal(
        actual["jclass_recalibrated"][is_confident], actual["jclass"][is_confident]
    )
    assert set(pairs["neighbour"]) <= set(actual["id"][is_confident])
    assert len(pairs["id"]) == 4 * sum(~is_confident)
    mean = np.average(pairs["neighbour_jclass"][:4], weights=pairs["similarity"][:4])
    assert actual["jclass_recalibrated"][~is_confident][0] == pytest.approx(mean)


def test_distance_reddening_and_imf_options(guide_directory, run, truth, settings):
    ids = truth["id"][truth["kind"] == "irregular"][:3].tolist()
    table = pa.table({"id": ids, "z": [0.009, 0.009, 0.002], "distance": [80.0, None, None]})
    options = {
        "cluster": "Mock",
        "clusters": guide_directory / "sky/cluster.csv",
        "settings": settings,
    }
    salpeter = convert_to_arrays(jellyfish.sfr(run, table, ebv=0.0, **options).table)
    assert salpeter["distance_source"].tolist() == ["supplied", "cluster", "cosmology"]
    assert salpeter["distance"] == pytest.approx([80, 40, 8.579], rel=1e-3)
    luminosity = 4 * np.pi * (salpeter["distance"] * 3.0857e24) ** 2 * salpeter["halpha_flux"]
    assert salpeter["sfr"] == pytest.approx(7.9e-42 * luminosity, rel=1e-3)
    chabrier = convert_to_arrays(
        jellyfish.sfr(run, table, ebv=0.0, imf="chabrier", **options).table
    )
    assert chabrier["sfr"] / salpeter["sfr"] == pytest.approx(0.63)
    assert chabrier["log_mass"] - salpeter["log_mass"] == pytest.approx(np.log10(0.61))
    # Dereddened this much they are blue, so they have no internal dust: only [NII] is subtracted.
    reddened = convert_to_arrays(jellyfish.sfr(run, table, ebv=0.5, **options).table)
    dereddened_flux = reddened["halpha_nii_flux"] * 10 ** (0.4 * 0.798 * 3.1 * 0.5)
    assert np.log10(reddened["halpha_flux"]) == pytest.approx(
        0.989 * np.log10(dereddened_flux) - 0.193
    )


def test_cigale_input_and_masses(guide_directory, run, truth):
    cigale_input = Table.read(guide_directory / "study" / "cigale.fits")
    assert cigale_input.colnames[:5] == ["id", "redshift", "distance", "splus.g", "splus.g_err"]
    mag = dict(zip(truth["id"], truth["mag_r"] - 0.05 * 3.1 * 0.864, strict=True))
    expected_flux = 3.631e6 * 10 ** (-0.4 * np.array([mag[name] for name in cigale_input["id"]]))
    assert np.ma.median(cigale_input["splus.r"] / expected_flux) == pytest.approx(1, abs=0.07)

    ids = truth["id"][:3].tolist()
    results = {"id": ids[1::-1], "bayes.stellar.m_star": [1e9, 1e10], "best.stellar.imf": [0, 1]}
    distant_galaxies = pa.table({"id": ids, "z": [0.1] * 3})
    masses = (
        jellyfish.sfr(run, distant_galaxies, cigale=pa.table(results)).table["log_mass"].to_pylist()
    )
    assert masses == pytest.approx([10 - np.log10(0.61), 9, None])


def test_unknown_id_is_reported_with_line_number(guide_directory, truth, command, tmp_path):
    (table := tmp_path / "in.csv").write_text(
        f"id,voter,jclass,uncertain,z\n{truth['id'][0]},a,1,0,0.01\nNGC 0,a,1,0,0.01\n"
    )
    output_directory = guide_directory / "out"
    for arguments in (
        ("jclass", table, "--run", output_directory),
        ("environment", table, "--run", output_directory, "--cluster", "Hydra"),
        ("search", output_directory, "--examples", table),
        *(
            (step, output_directory, table)
            for step in ("candidates", "recalibrate", "sfr", "cigale")
        ),
    ):
        result = command("jellyfish", *arguments)
        assert result.status == 2
        assert "line 3: the run has no galaxy with the id 'NGC 0'" in result.err


def test_field_error_does_not_affect_other_fields(
    guide_directory, run, truth, settings, command, tmp_path
):
    output_directory = shutil.copytree(guide_directory / "out", tmp_path / "out")
    ids = [truth["id"][truth["field"] == field][0] for field in sorted(set(truth["field"]))[:3]]
    _, unmarked_cube, corrupt_cube = (
        output_directory / run.manifest.patches[patch].cube
        for patch in run.rows(ids, ["patch"])[0].to_pylist()
    )
    Path(f"{unmarked_cube}.done").unlink()
    for chunk in filter(Path.is_file, (corrupt_cube / "image" / "c").rglob("*")):
        chunk.write_bytes(b"corrupt")
    table, output_path = tmp_path / "in.parquet", tmp_path / "found.parquet"
    arguments = (
        "jellyfish",
        "candidates",
        output_directory,
        table,
        "-o",
        output_path,
        "--scheduler",
        settings.scheduler,
    )
    pq.write_table(pa.table({"id": ids[1:]}), table)
    assert command(*arguments).status == 2 and not output_path.exists()
    pq.write_table(pa.table({"id": ids}), table)
    result = command(*arguments)
    assert result.status == 1
    assert re.findall(r"(\S+) failed: ", result.err) == ["MOCK-0002", "MOCK-0003"]
    actual = convert_to_arrays(pq.read_table(output_path))
    assert np.isfinite(actual["significance"]).tolist() == [True, False, False]
    assert (actual["halpha_flags"][1:] == HalphaFlag.NOT_MEASURED).all()


def test_real_galaxies_with_and_without_calibration(real_data, settings, tmp_path):
    """A nearby spiral is an emitter; in a distant one, H-alpha is outside the filter."""
    directories = [real_data / "splus-s24s32", real_data / "splus-stripe82-0001"]
    zero_points = real_data / "splus-tables/zero-points/iDR4_zero-points.csv"
    files = [
        path
        for directory in directories
        for band in ("R", "F660", "I")
        for path in directory.glob(f"*_{band}.fits*")
    ]
    for index, calibration in enumerate((["--zero-points", zero_points], ["--uncalibrated"])):
        output_directory = tmp_path / str(index)
        options = ["--until", "measure", "--scheduler", settings.scheduler, *calibration]
        arguments = ["run", *files, "-o", output_directory, *options]
        assert main([str(argument) for argument in arguments]) == 0
        run = splusdist.open_run(output_directory)
        ids = [
            run.cone(*position, 5)["id"][0].as_py()
            for position in ((48.7533, -30.708), (0.1286, -1.213))
        ]
        actual = jellyfish.candidates(run, pa.table({"id": ids}), settings=settings).table
        nearby, distant = actual.to_pylist()
        assert not distant["emitter"] and nearby["excess"] > distant["excess"]
        # A cut-out's few objects constrain the scale of r only to 14%, which the error includes.
        assert nearby["emitter"] == (index == 0)


def test_unmeasurable_galaxies_still_produce_tables_and_plots(run, truth, tmp_path):
    table = pa.table({"id": truth["id"][:2].tolist(), "z": pa.nulls(2), "jclass": [1, None]})
    sfr_result = jellyfish.sfr(run, table)
    assert sfr_result.table["sfr"].null_count == 2
    for result in (
        sfr_result,
        jellyfish.cigale(run, table),
        jellyfish.statistics([table, sfr_result], run),
    ):
        assert len(result.save(tmp_path / "out.parquet")) > 1
    with pytest.raises(InputError, match="k is 4"):
        jellyfish.recalibrate(run, table.append_column("uncertain", [[False, False]]))


def test_fluxes_and_maps_are_corrected_for_transmission(run, truth, settings, tmp_path):
    ids = truth["id"][truth["kind"] == "jellyfish"][:1].tolist()
    plateau, edge = (
        jellyfish.sfr(
            run, pa.table({"id": ids, "z": [z]}), ebv=0.0, maps=tmp_path, settings=settings
        ).table.to_pylist()[0]
        for z in (0.008, 0.017)
    )
    flux_ratio = edge["halpha_nii_flux"] / plateau["halpha_nii_flux"]
    assert 1.2 < flux_ratio == pytest.approx(plateau["transmission"] / edge["transmission"])
    assert edge["halpha_nii_flux_err"] > 0.1 * edge["halpha_nii_flux"]
    (path,) = tmp_path.iterdir()
    assert np.nansum(fits.getdata(path)) == pytest.approx(edge["total_halpha_nii_flux"], 1e-3, 0)
