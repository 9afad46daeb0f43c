"""Timings of `splusdist benchmark`, and of the web page on the demo and on 5 million galaxies."""

import json
import tempfile
from pathlib import Path

from benchmarks.interfaces.timing import Cost, print_row, start_benchmark, time_command


def time_benchmark():
    with tempfile.TemporaryDirectory() as output_directory:
        cost = time_command("benchmark", "--no-scaling", "-o", output_directory)
        report = json.loads(Path(output_directory, "benchmark.json").read_text())
    component = "the timed round", Cost(report["total"]["seconds"], 0)
    print_row(
        "`benchmark --no-scaling`",
        f"{report['cluster']['workers']} workers",
        cost,
        component=component,
    )


def main(directory):
    time_benchmark()
    from benchmarks import explore  # later, since a child's peak memory includes this process's

    if not (directory / f"made-{explore.ROW_COUNT}").exists():
        explore.build_synthetic_run(directory, explore.ROW_COUNT)
    explore.time_explorer(directory / "demo")
    explore.time_explorer(directory / "run")


if __name__ == "__main__":
    main(start_benchmark(__doc__))
