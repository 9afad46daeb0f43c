"""The fields that a benchmark processes: the user's, or simulated ones."""

import csv
import io
import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from astropy.io import fits

from splusdist.core.settings import Settings
from splusdist.inputs.patches import Patch
from splusdist.pipeline.models import choose_models
from splusdist.pipeline.plan import make_plan
from splusdist.simulation.fields import ZERO_POINTS_FILE, simulate_fields
from splusdist.simulation.frames import FULL_SIZE
from splusdist.storage.directory import Directory

# Copies of a field are placed on a grid whose spacing prevents any overlap.
GRID_COLUMN_COUNT = 100
GRID_DEC_STEP_DEG = 2.0
GRID_MIN_DEC_DEG = -47


class Workload(NamedTuple):
    """The inputs and settings of a timed run."""

    fields: list[Patch]
    settings: Settings

    @property
    def file_urls(self) -> list[str]:
        return [file.url for field in self.fields for file in field.files]

    @property
    def area(self) -> float:
        """The total area, in units of a full field."""
        return sum(math.prod(field.shape) for field in self.fields) / FULL_SIZE**2

    def take_fields(self, field_count: int) -> "Workload":
        """Return the workload of the first `field_count` fields."""
        return Workload(self.fields[:field_count], self.settings)

    def list_model_urls(self, output_directory: Directory) -> list[str | None]:
        """Return the bundle URLs that the workers of a run into `output_directory` load."""
        if self.settings.until != "infer":
            return []
        models = choose_models(self.settings.model).distinct
        if self.settings.scheduler:
            models = [model.share_files(output_directory) for model in models]
        return [model.url for model in models]


def load_workload(inputs: Sequence[str], settings: Settings) -> Workload:
    """Return the workload of the valid fields in `inputs`."""
    return Workload([job.patch for job in make_plan(inputs, settings).jobs], settings)


def simulate_workload(
    directory: Directory,
    settings: Settings,
    distinct_count: int,
    copy_count: int = 1,
    **simulation_options: Any,
) -> Workload:
    """Write `copy_count` copies of `distinct_count` simulated fields into `directory`.

    With a copy for each worker, all workers have the same load. `simulation_options` are passed to
    `simulate_fields`.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        simulate_fields(temporary_directory, distinct_count, **simulation_options)
        with Path(temporary_directory, ZERO_POINTS_FILE).open(newline="") as file:
            original_rows = list(csv.DictReader(file))
        rows = [
            _copy_field(Path(temporary_directory), row, directory, index)
            for index, row in enumerate(original_rows * copy_count)
        ]
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, rows[0])
    writer.writeheader()
    writer.writerows(rows)
    directory.write(ZERO_POINTS_FILE, buffer.getvalue().encode())
    settings = settings.model_copy(update={"zero_points": directory.get_url(ZERO_POINTS_FILE)})
    return load_workload([directory.get_url()], settings)


def _copy_field(
    source_directory: Path, zero_point_row: dict[str, str], directory: Directory, index: int
) -> dict[str, object]:
    """Copy a field to a new name and position without decoding it; return its zero-point row."""
    old_name, new_name = zero_point_row["Field"], f"SIM-{index + 1:04d}"
    grid_row, grid_column = divmod(index, GRID_COLUMN_COUNT)
    ra = 360 / GRID_COLUMN_COUNT * grid_column
    dec = GRID_DEC_STEP_DEG * grid_row + GRID_MIN_DEC_DEG
    for path in source_directory.glob(f"{old_name}_*.fz"):
        buffer = io.BytesIO()
        with fits.open(path, disable_image_compression=True) as hdus:
            hdus[1].header.update(OBJECT=new_name, CRVAL1=ra, CRVAL2=dec)
            hdus.writeto(buffer)
        directory.write(path.name.replace(old_name, new_name), buffer.getbuffer())
    return {**zero_point_row, "Field": new_name, "RA": ra, "DEC": dec}
