import shutil
from types import SimpleNamespace

import pytest
from astropy.io import fits

import splusdist
from splusdist.core.settings import Settings
from splusdist.pipeline.driver import run_pipeline
from tests.clusters import simulate_small_fields, start_loopback_cluster


@pytest.fixture(scope="package")
def cluster():
    with start_loopback_cluster(2) as cluster:
        yield cluster


@pytest.fixture
def run(command, cluster, monkeypatch):
    """`splusdist run` on the test cluster, without the report, which is slower than these runs."""
    monkeypatch.setattr("splusdist.cli.run.ensure_report", lambda *args: None)
    return lambda *arguments: command("run", *arguments, "--scheduler", cluster.scheduler_address)


@pytest.fixture(scope="package")
def simulated(tmp_path_factory):
    return simulate_small_fields(tmp_path_factory.mktemp("simulated"))


@pytest.fixture
def fields(simulated, tmp_path):
    """A copy of the simulated fields that a test may modify."""
    return shutil.copytree(simulated, tmp_path / "fields")


@pytest.fixture
def measure(run, fields, tmp_path):
    """Run up to the measure stage into tmp_path/out, by default on both fields."""

    def run_measure(*options, inputs=(fields,)):
        common_options = ["--zero-points", fields / "zero_points.csv", "--until", "measure"]
        return run(*inputs, *common_options, "-o", tmp_path / "out", *options)

    return run_measure


@pytest.fixture(scope="package")
def bundles(tmp_path_factory):
    """Small untrained models: a classifier with custom classes, and two encoders."""
    from splusdist.models import weights
    from splusdist.models.config import ModelConfig, Preprocessing

    def create_bundle(name, dimension, classes=()):
        preprocessing = Preprocessing(rendering="clipped", bands=("g", "r"), size=32, field=32)
        config = ModelConfig(
            name=name,
            architecture="resnet18",
            preprocessing=preprocessing,
            dimension=dimension,
            classes=classes,
        )
        directory = tmp_path_factory.mktemp(name)
        config = weights.save_weights(directory, weights.build_network(config), config)
        weights.save_config(directory, config)
        return directory

    return SimpleNamespace(
        classifier=create_bundle("sorter", 16, ("round", "flat")),
        encoder=create_bundle("narrow", 8),
        other_encoder=create_bundle("wide", 24),
    )


@pytest.fixture(scope="package")
def measured(simulated, cluster, tmp_path_factory):
    """The output directory of a fault-free run on both fields, up to the measure stage."""
    settings = Settings(
        zero_points=str(simulated / "zero_points.csv"),
        until="measure",
        scheduler=cluster.scheduler_address,
    )
    output_directory = tmp_path_factory.mktemp("out")
    assert not run_pipeline([simulated], output_directory, settings).faults
    return output_directory


@pytest.fixture(scope="package")
def undisturbed(measured):
    """The reference catalogue: that of `measured`."""
    catalogue = splusdist.open_run(measured).catalogue()
    assert len(catalogue) == 8
    return catalogue


@pytest.fixture
def write_dust_map():
    def write_map(path, ebv):
        """Write a HEALPix table with one value for the whole sky."""
        table = fits.BinTableHDU.from_columns([fits.Column("EBV", "E", array=[ebv] * 12)])
        table.header.update(NSIDE=1, ORDERING="RING", COORDSYS="G")
        table.writeto(path, overwrite=True)

    return write_map
