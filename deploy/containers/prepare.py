"""Cache the kernels and weights that a worker needs at start-up: prepare.py DIRECTORY"""

import os
import shutil
import sys
import tempfile
from pathlib import Path


def populate_cache(cache_directory: Path, scratch_directory: str) -> None:
    """Write compiled kernels to `cache_directory`/kernels, and weights to its `weights`."""
    # Both libraries read their variable when they are imported.
    os.environ |= {
        "NUMBA_CACHE_DIR": str(cache_directory / "kernels"),
        "HF_HOME": f"{scratch_directory}/hub",
    }
    os.environ.pop("SPLUSDIST_WEIGHTS", None)
    from splusdist.core.settings import Settings
    from splusdist.models import hub
    from splusdist.pipeline.driver import run_pipeline
    from splusdist.simulation.fields import ZERO_POINTS_FILE, simulate_fields

    # A full run compiles more kernels than the warm-up, and verifies that the image works.
    image_directory = f"{scratch_directory}/images"
    simulate_fields(image_directory, size=1024, galaxies=36, stars=40, weights=True)
    settings = Settings(
        zero_points=f"{image_directory}/{ZERO_POINTS_FILE}", until="measure", workers=1
    )
    run_pipeline([image_directory], f"{scratch_directory}/run", settings)

    (cache_directory / "weights").mkdir(exist_ok=True)
    # For training, and for the default model of the runs of release 0.1.
    weights_path = hub.fetch_weights(hub.IMAGENET_WEIGHTS["resnet18"])
    shutil.copyfile(weights_path, cache_directory / "weights" / hub.WEIGHTS_FILE)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch_directory:
        populate_cache(Path(sys.argv[1]), scratch_directory)
