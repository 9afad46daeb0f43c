"""Commands that are newer than a stored run."""

import lsdb
import pytest
from hats.io.validation import is_valid_collection

import splusdist
from splusdist.core.derived_columns import DerivedFlag


@pytest.mark.parametrize("name", ["detection", "targets"])
def test_stored_run_is_derived_and_released(extract_fixture, tmp_path, name):
    run = splusdist.open_run(extract_fixture(name) / "run")
    result = splusdist.derive(run, run.catalogue(["id"]).to_pandas().assign(z=0.01), ebv=0)
    assert result.flag_counts[DerivedFlag.NO_TOTAL] == run.count()
    rows = run.query("FROM galaxies JOIN derived USING (id) WHERE mag_r < 18").to_pandas()
    assert (rows.mag_r - rows.abs_mag_r).median() == pytest.approx(33.18, abs=0.03)

    splusdist.release(run, tmp_path / "release")
    assert is_valid_collection(tmp_path / "release", strict=True)
    assert len(lsdb.open_catalog(tmp_path / "release", columns=["id"]).random_sample(2)) == 2
