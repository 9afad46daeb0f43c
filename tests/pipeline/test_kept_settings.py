"""A later run inherits the settings of the published catalogue, unless it overrides them."""

import contextlib
import shutil

import pyarrow.parquet as pq
import pytest

import splusdist
from splusdist.pipeline import preparation


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


def get_model_names(output_directory):
    manifest = splusdist.open_run(output_directory).manifest
    return manifest.classifier.name, manifest.encoder.name


def test_fields_added_without_options_match_single_run(
    run, bundles, write_dust_map, fields, output_directory, tmp_path
):
    write_dust_map(tmp_path / "dust.fits", 0.125)
    shutil.copytree(bundles.classifier, tmp_path / "bundle")
    (tmp_path / "a.toml").write_text("match_radius = 3.0\npartition_rows = 2\nexact_cubes = true")
    options = ["--zero-points", "fields/zero_points.csv", "--dust-map", "dust.fits"]
    options += ["--model", bundles.encoder, "--model", "bundle", "--config", "a.toml"]
    with contextlib.chdir(tmp_path):
        run(fields, "-o", "reference", "--mag-limit", 17, *options)
        run(fields / "SIM-0001_*", "-o", output_directory, "--mag-limit", 17, *options)
    first_catalogue = splusdist.open_run(output_directory).catalogue()

    result = run(fields / "SIM-0002_*", "-o", output_directory, "--until", "measure")
    assert result.status == 0 and "mag_limit = 17" in result.err
    assert (
        splusdist.open_run(output_directory).catalogue(where="field = 'SIM-0001'")
        == first_catalogue
    )
    assert len(splusdist.open_run(output_directory).index) == len(first_catalogue) == 2

    assert "(infer 2)" in run(fields / "SIM-0002_*", "-o", output_directory).out
    actual, expected = (
        splusdist.open_run(output_directory),
        splusdist.open_run(tmp_path / "reference"),
    )
    assert actual.catalogue() == expected.catalogue() and get_model_names(output_directory) == (
        "sorter",
        "narrow",
    )
    assert len(actual.manifest.partitions) == len(expected.manifest.partitions)
    assert actual.manifest.settings["match_radius"] == 3
    assert "done already" in run(fields, "-o", output_directory).out

    (tmp_path / "bundle").rename(tmp_path / "moved-bundle")  # the run has a copy
    assert "done already" in run(fields, "-o", output_directory).out
    assert "done already" in run("-o", output_directory, "--model", tmp_path / "moved-bundle").out
    for name, option in (
        ("dust.fits", "--dust-map"),
        ("fields/zero_points.csv", "--zero-points"),
    ):
        version = splusdist.open_run(output_directory).manifest.version
        moved_path = (tmp_path / name).rename(tmp_path / f"moved-{name.split('/')[-1]}")
        result = run(fields, "-o", output_directory)
        assert result.status == 2 and name in result.err and option in result.err
        assert splusdist.open_run(output_directory).manifest.version == version
        assert "done already" in run(fields, "-o", output_directory, option, moved_path).out
    assert splusdist.open_run(output_directory).catalogue() == expected.catalogue()

    shutil.copytree(bundles.other_encoder, tmp_path / "moved-bundle", dirs_exist_ok=True)
    assert "done already" in run("-o", output_directory).out
    run("-o", output_directory, "--model", bundles.classifier)
    run("-o", output_directory, "--model", bundles.other_encoder)
    assert get_model_names(output_directory) == ("sorter", "wide")
    run("-o", output_directory, "--model", "default", "--dust-map", "none")
    assert "done already" in run("-o", output_directory).out
    default_catalogue = splusdist.open_run(output_directory).catalogue()
    assert "p_spiral" in default_catalogue.column_names and default_catalogue["ebv"].null_count == 4
    assert len({*get_model_names(output_directory)}) == 1


def test_targets_are_inherited_with_their_condition(
    measure, undisturbed, fields, output_directory, tmp_path
):
    targets = undisturbed.select(["id", "ra", "dec", "mag_r"])
    pq.write_table(targets, table := tmp_path / "targets.parquet")
    measure("--targets", table, "--where", "mag_r < 17", inputs=[fields / "SIM-0001_*"])
    measure(inputs=[fields / "SIM-0002_*"])
    magnitudes = splusdist.open_run(output_directory).catalogue(["mag_r"])["mag_r"]
    assert len(magnitudes) == 4 and magnitudes.null_count == 0
    assert "add --targets none" in measure("--mag-limit", 18).err
    measure("--targets", "none", "--allow-loss")
    assert splusdist.open_run(output_directory).catalogue() == undisturbed


def test_model_without_any_cube_replaces_nothing(measure, run, bundles, fields, output_directory):
    measure("--until", "infer", "--model", bundles.classifier, "--drop-cubes")
    shutil.rmtree(fields)
    result = run("-o", output_directory, "--model", bundles.encoder, "--allow-loss")
    assert result.status == 2 and "its cube is gone" in result.err
    assert (
        get_model_names(output_directory) == ("sorter", "sorter")
        and len(splusdist.open_run(output_directory).index) == 8
    )


def test_version_published_during_planning_is_preserved(
    measure, fields, output_directory, monkeypatch
):
    def publish_then_plan(*args):
        monkeypatch.setattr(preparation, "make_plan", make_plan)
        measure("--mag-limit", 17, inputs=[fields / "SIM-0001_*"])
        return make_plan(*args)

    make_plan = preparation.make_plan
    monkeypatch.setattr(preparation, "make_plan", publish_then_plan)
    assert "another run has just published" in measure().err
    assert len(splusdist.open_run(output_directory).catalogue()) == 2
