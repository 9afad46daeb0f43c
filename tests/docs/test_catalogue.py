"""The examples in the reference pages about reading a run."""

import pandas as pd
import pytest
from astropy.table import Table


@pytest.fixture(autouse=True)
def linked_run(finished_run, tmp_path):
    (tmp_path / "OUT").symlink_to(finished_run)


def test_catalogue_page_examples(run_examples, tmp_path):
    namespace = run_examples("docs/catalogue.md").namespace
    assert namespace["stamps"].id[0] == namespace["first"].id
    ids = namespace["bright"]["id"].to_pylist()
    assert list(Table.read(tmp_path / "bright.fits")["id"]) == ids
    assert {file.stem for file in tmp_path.glob("pictures/*.jpg")} == set(ids)
    assert set(ids) <= set(pd.read_csv(tmp_path / "joined.csv").id)


def test_search_page_examples(run_examples):
    namespace = run_examples("docs/search.md").namespace
    assert namespace["ids"][:, 0].tolist() == [namespace["first"], namespace["second"]]


def test_report_page_examples(run_examples, tmp_path):
    run_examples(
        "docs/report.md", {"splusdist report OUT\n": ""}
    )  # it would write into the shared run
    assert "Classes by kind" in (tmp_path / "against-truth.html").read_text()
