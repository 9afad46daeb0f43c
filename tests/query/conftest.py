import pyarrow as pa
import pytest
from astropy.coordinates import SkyCoord

from benchmarks.query.synthetic import write_run
from splusdist import open_run


@pytest.fixture(scope="session")
def run_directory(tmp_path_factory):
    """Return a synthetic run with many partitions across RA = 0. Its path has glob characters."""
    directory = tmp_path_factory.mktemp("run_directory") / "it's [1]"
    write_run(directory, 6000, partition_rows=700)
    return directory


@pytest.fixture(scope="session")
def run(run_directory):
    return open_run(run_directory)


@pytest.fixture(scope="session")
def all_rows(run):
    """Return the catalogue as a DataFrame, read without SQL."""
    return pa.concat_tables(
        map(run.read_partition, range(len(run.manifest.partitions)))
    ).to_pandas()


@pytest.fixture(scope="session")
def positions(all_rows):
    return SkyCoord(all_rows.ra.to_numpy(), all_rows.dec.to_numpy(), unit="deg")
