"""Compare a briefly trained SimCLR encoder with an untrained one at detecting H-alpha tails.

python -m benchmarks.models.encoder_tails DIRECTORY [options of `splusdist train encoder`]

It simulates three fields, trains on the first without labels, and tests on the other two.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from splusdist.cli.main import main as run_splusdist
from splusdist.simulation.fields import TRUTH_FILE, ZERO_POINTS_FILE, simulate_fields

# The preset, on smaller stamps and batches and with a higher learning rate.
SHORT_TRAINING_SETTINGS = "epochs=20", "size=16", "field=80", "batch=32", "learning_rate=5e-4"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    args, options = parser.parse_known_args()
    fields, run_url, labels_path = (
        str(args.directory / name) for name in ("fits", "run", "labels.parquet")
    )
    if not Path(labels_path).exists():
        simulate_fields(fields, fields=3, size=2560, galaxies=480, stars=100, seed=2)
        truth = pq.read_table(f"{fields}/{TRUTH_FILE}")
        truth = truth.filter((pc.field("kind") != "star") & (pc.field("mag_r") < 18))
        # Keep a third of the others, so that a quarter have tails, as in the paper's sample.
        has_tail = truth["kind"].to_numpy() == "jellyfish"
        truth = truth.filter(has_tail | (np.arange(len(truth)) % 3 == 0))
        label = pc.if_else(pc.equal(truth["kind"], "jellyfish"), "tail", "plain")
        split = pc.if_else(pc.equal(truth["field"], "SIM-0001"), "training", "test")
        pq.write_table(
            truth.append_column("label", label).append_column("split", split), labels_path
        )
    run_argv = [
        "run",
        fields,
        "--zero-points",
        f"{fields}/{ZERO_POINTS_FILE}",
        "--targets",
        labels_path,
    ]
    train_argv = ["train", "encoder", run_url, "--labels", labels_path, "--hold-out", "split=test"]
    train_argv += [
        argument for setting in SHORT_TRAINING_SETTINGS for argument in ("--set", setting)
    ]
    run_argv += ["--until", "measure", "--workers", "1", "-o", run_url]
    train_argv += ["-o", str(args.directory / "encoder"), *options]
    return run_splusdist(run_argv) or run_splusdist(train_argv)


if __name__ == "__main__":
    raise SystemExit(main())
