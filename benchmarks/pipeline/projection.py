"""Check `splusdist benchmark`'s projection against a full field: projection.py DIRECTORY

DIRECTORY contains one simulated full field, which is created if it is missing.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from splusdist.simulation.fields import TRUTH_FILE, ZERO_POINTS_FILE, simulate_fields
from splusdist.simulation.frames import FULL_SIZE

MAX_CORE_HOURS = 200


def run_benchmark(*options: object) -> dict:
    with tempfile.TemporaryDirectory() as output_directory:
        arguments = [
            sys.executable,
            "-m",
            "splusdist",
            "benchmark",
            "--workers",
            2,
            "-o",
            output_directory,
        ]
        subprocess.run([str(argument) for argument in (*arguments, *options)], check=True)
        return json.loads(Path(output_directory, "benchmark.json").read_text())


def main(directory: Path) -> None:
    if not (directory / TRUTH_FILE).exists():
        simulate_fields(directory, size=FULL_SIZE)
    small_report = run_benchmark()
    full_report = run_benchmark(
        directory, "--zero-points", directory / ZERO_POINTS_FILE, "--no-scaling"
    )
    print(f"\nSeconds      projected   full field of {full_report['input']['galaxies']} galaxies")
    for name, stage in full_report["stages"].items():
        projected = small_report["stages"][name]["full_field_seconds"]
        print(f"{name:12} {projected:9.1f} {stage['worker_seconds']:12.1f}")
    projected, measured = (
        report["footprint"]["core_hours"] for report in (small_report, full_report)
    )
    print(f"Core-hours   {projected:9.0f} {measured:12.0f}   (target: at most {MAX_CORE_HOURS})")
    scheduler_fraction = full_report["cpu_seconds"]["scheduler_share"]
    projected_fraction = 1 / small_report["footprint"]["workers_per_scheduler"]
    print(
        f"The scheduler's share of CPU time (target: under 0.1%): "
        f"{scheduler_fraction:.3%} on the full field"
    )
    print(f"alone; {projected_fraction:.3%} projected for many")
    print(f"Two workers reach {2 * small_report['strong_scaling'][-1]['efficiency']:.2f} times one")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
