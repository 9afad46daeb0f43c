import shutil

import numpy as np
import pandas as pd
import pytest
from astropy.cosmology import FlatLambdaCDM
from astropy.table import Table


def assert_relations_match_truth(namespace):
    rows = namespace["sample"].merge(namespace["matches"].query("kind != 'star'"), on="id")
    kpc_per_arcsec = FlatLambdaCDM(70, 0.3).kpc_proper_per_arcmin(rows.z.to_numpy()).value / 60
    rows["true_log_radius"] = np.log10(kpc_per_arcsec * rows.sersic_rhalf)
    assert len(rows) > 30 and set(namespace["relations"]) == {"early", "spiral"}
    for name, group in rows.groupby("morph_class"):
        expected = namespace["theilslopes"](group.true_log_radius, group.log_mass - 10)
        assert namespace["relations"][name][:2] == pytest.approx(expected[:2], abs=0.05)


def test_analysis_guide_finds_galaxies_and_trains_classifier(run_examples, finished_run, tmp_path):
    shutil.copytree(finished_run, tmp_path / "OUT", symlinks=True)
    replacements = {"splusdist demo -o OUT": "", "--model shapes": "--model shapes --workers 1"}
    namespace = run_examples("docs/guides/analysis.md", replacements).namespace
    run, matches = namespace["run"], namespace["matches"]
    assert namespace["fractions"].n.sum() == run.count()

    assert_relations_match_truth(namespace)
    columns = ["morph_class", "multiband_ellip", "p_bar"]
    rows = pd.read_parquet(tmp_path / "release-1/catalogue/dataset", columns=columns).dropna()
    p_bar = rows.query("morph_class == 'spiral' and multiband_ellip < 0.5").p_bar
    assert namespace["bars"].spirals.sum() == len(p_bar) > 5
    assert namespace["barred_fraction"] == pytest.approx(p_bar.mean(), 1e-4)
    assert Table.read(tmp_path / "sample.vot")["rhalf_kpc"].unit == "kpc"
    assert len(namespace["released"]) == matches.id.nunique()
    assert {*namespace["released"].morph_class.dropna()} == {"early", "spiral"}

    similar, refined, outliers = (
        namespace[name].to_pandas() for name in ("similar", "refined", "outliers")
    )
    assert len(similar) == len(refined) == 10 and (similar.mag_r < 18.5).all()
    assert not set(refined.id) & {*namespace["examples"].id, similar.id[0], *similar.id[-2:]}
    assert outliers.novelty.is_monotonic_decreasing and not (outliers["flags"] & 32).any()
    assert len(list(tmp_path.glob("candidates/*.fits"))) == 20

    assert "p_spiral" in pd.read_parquet(tmp_path / "default-classes.parquet")
    is_predicted_flat = matches.id.isin(namespace["flat"]["id"].to_pylist())
    assert is_predicted_flat[matches.label == "flat"].mean() > 0.7
    assert is_predicted_flat[matches.label == "round"].mean() < 0.3
