"""The documented commands, options and settings still exist."""

import re
from itertools import takewhile

import pyarrow.feather as feather
import pytest

from tests.compatibility.helpers import read_csv, read_json, run_command

# The options of each released command, followed by their choices.
COMMANDS = {
    "run": (
        "-o --out --drop-cubes --dry-run --config --zero-points --uncalibrated --mag-limit "
        "--targets --where --dust-map --until --model --device --workers --scheduler "
        "--worker-wait ingest measure infer auto cpu cuda"
    ),
    "status": "--csv",
    "verify": "--discard",
    "query": "--cone --table -o --output",
    "match": "--radius --columns --keep-unmatched -o --output",
    "stamps": (
        "-o --output --id --ids --where --cone --format --size --bands --overwrite fits png jpg"
    ),
    "report": "-o --output --compare --column --radius",
    "explore": "--port --votes --export-votes --export-labels",
    "similar": (
        "-k --where --columns -o --output --id --like --unlike --position --image --zero-points "
        "--model"
    ),
    "neighbours": "-k --workers --scheduler",
    "index": "-o --out --encoder --workers --scheduler",
    "train classifier": (
        "--images -o --out --where --zero-points --epochs --seed --set --name --device --labels "
        "--preset --subclass default convnext A B C D E morphometry"
    ),
    "train encoder": (
        "--images -o --out --where --zero-points --epochs --seed --set --name --device --tune "
        "--labels --hold-out --supervised --ablate"
    ),
    "classify": "-o --out --model --zero-points --device --explain --like",
    "jellyfish candidates": "-o --output --workers --scheduler --sigma",
    "jellyfish panels": "--workers --scheduler -o --folder",
    "jellyfish jclass": "-o --output --run --keep-last",
    "jellyfish recalibrate": "-o --output -k",
    "jellyfish search": "-o --output --workers --scheduler --examples",
    "jellyfish sfr": (
        "-o --output --ebv --cluster --clusters --workers --scheduler --imf --cigale --no-maps "
        "salpeter chabrier"
    ),
    "jellyfish cigale": "-o --output --ebv --cluster --clusters",
    "jellyfish environment": "-o --output --cluster --clusters --run --from-tail",
    "jellyfish statistics": "-o --output --run --max-error",
    "completeness": "-o --output --count --seed --workers --scheduler",
    "benchmark": (
        "-o --out --scratch --config --zero-points --size --fields-per-worker --until --model "
        "--no-scaling --workers --scheduler --device --worker-wait measure infer auto cpu cuda"
    ),
    "simulate": "-o --out --fields --size --galaxies --stars --seed --weights --bands --cluster",
    "demo": "-o --out",
}
SETTINGS_TOML = """
uncalibrated = false
targets = "none"
mag_limit = 19.5
dust_map = []
model = []
until = "measure"
device = "cpu"
workers = 1
worker_wait = 60
storage_wait = 10
lease_seconds = 30
drop_cubes = false
exact_cubes = false
match_radius = 2.0
tile_size = 2048
measure_batch = 32
infer_batch = 32
patches_in_flight = 2
partition_rows = 50000
"""


def find_defined_options(help_text):
    """Return the options that precede the description on a line of `help_text`.

    An option that only a description mentions is not included.
    """
    options = set()
    for line in re.sub(r"\x1b\[[\d;]*m", "", help_text).splitlines():
        tokens = takewhile(lambda token: not re.match(r"[A-Za-z][a-z]", token), line.split())
        options.update(re.findall(r"(?<![\w-])--?[a-z][\w-]*", " ".join(tokens)))
    return options


@pytest.mark.parametrize("command_name", COMMANDS)
def test_command_has_released_options(command_name):
    help_text = run_command(*command_name.split(), "--help", environment={"COLUMNS": "1000"}).stdout
    expected = set(COMMANDS[command_name].split())
    expected_options = {word for word in expected if word.startswith("-")}
    assert expected_options - find_defined_options(help_text) == set()
    assert expected - expected_options - set(re.findall(r"\w+", help_text)) == set()


def test_config_file_accepts_released_settings(extract_fixture, tmp_path):
    inputs = extract_fixture("inputs")
    config_path = tmp_path / "settings.toml"
    config_path.write_text(f'zero_points = "{inputs / "zero_points.csv"}"\n{SETTINGS_TOML}')
    run_command(
        "run", inputs / "SIM-0003", "--config", config_path, "--dry-run", "-o", tmp_path / "output"
    )


def test_id_option_accepts_several_values(extract_fixture, tmp_path):
    directory = extract_fixture("detection")
    galaxy_ids = list(read_json(directory / "expected/values.json")["embeddings"])
    run_command(
        *("similar", directory / "run", "--id", *galaxy_ids[:2], "--unlike", *galaxy_ids[2:4]),
        *("-k", len(galaxy_ids), "-o", tmp_path / "similar.csv"),
    )
    assert set(read_csv(tmp_path / "similar.csv")["id"].to_pylist()) == set(galaxy_ids[4:])


def test_cone_option_accepts_negative_declination(extract_fixture, tmp_path):
    directory = extract_fixture("detection")
    catalogue = feather.read_table(directory / "expected/catalogue.arrow", ["id", "ra", "dec"])
    galaxy = catalogue.sort_by("dec").to_pylist()[0]
    run_command(
        *("query", directory / "run", "--cone", galaxy["ra"], galaxy["dec"], "0.02arcmin"),
        *("-o", tmp_path / "cone.csv"),
    )
    assert read_csv(tmp_path / "cone.csv")["id"].to_pylist() == [galaxy["id"]]
