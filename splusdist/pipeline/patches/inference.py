"""What the inference tasks of a patch read: its galaxies, and their stored stamps or its cube."""

from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from splusdist.core.errors import InputError
from splusdist.models.bundle import read_config
from splusdist.pipeline.publish.dust import fill_reddening
from splusdist.stages.conditions import ModelledCube
from splusdist.stages.infer import run_inference
from splusdist.stages.stored_conditions import apply_stored_conditions
from splusdist.storage.directory import Directory
from splusdist.storage.markers import read_valid_marker
from splusdist.stores.cubes.cube import open_cube
from splusdist.stores.run.stamps import STAMP_COLUMN, has_stamps, read_stamps


@dataclass
class PatchInference:
    """Runs a model on rows of one patch. Its inputs are read once, on the worker."""

    output_directory: Directory
    galaxies_path: str
    cube_path: str
    bundle_url: str | None
    device: str
    dust_urls: tuple[str, ...] = ()

    def predict_rows(self, rows: range) -> pa.Table:
        """Return the result of `run_inference` for `rows` of the table of galaxies."""
        if self._takes_stamps:
            pixels = read_stamps(self.output_directory, self.galaxies_path, rows)[STAMP_COLUMN]
        else:
            pixels = self._cube
        galaxies = self._galaxies.slice(rows.start, len(rows))
        return run_inference(pixels, galaxies, self.bundle_url, self.device)

    @cached_property
    def _galaxies(self) -> pa.Table:
        return fill_reddening(self.output_directory.read_table(self.galaxies_path), self.dust_urls)

    @cached_property
    def _takes_stamps(self) -> bool:
        takes_stamps = read_config(self.bundle_url).preprocessing.takes_stored_stamps
        return takes_stamps and has_stamps(self.output_directory, self.galaxies_path)

    @cached_property
    def _cube(self) -> ModelledCube:
        directory = self.output_directory
        if not read_valid_marker(directory, self.cube_path):
            raise InputError(
                "its cube is gone, and the model needs it: give the field's images among the inputs"
            )
        cube = open_cube(directory.get_url(self.cube_path))
        return apply_stored_conditions(directory, cube, self.galaxies_path)
