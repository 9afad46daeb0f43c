"""The sky and PSF models that a run stores beside each table of galaxies."""

from splusdist.core.errors import InputError
from splusdist.stages.conditions import (
    Conditions,
    ModelledCube,
    build_header_conditions,
    model_cube,
)
from splusdist.storage.directory import Directory
from splusdist.storage.markers import read_marker
from splusdist.stores.cubes.cube import Cube
from splusdist.stores.run.paths import HAS_CONDITIONS, get_conditions_path


def apply_stored_conditions(
    output_directory: Directory, cube: Cube, galaxies_path: str
) -> ModelledCube:
    """Return `cube` with the models with which the table at `galaxies_path` is measured."""
    path = get_conditions_path(galaxies_path)
    url = output_directory.get_url(path)
    try:
        content = output_directory.read(path)
    except FileNotFoundError:
        marker = read_marker(output_directory, galaxies_path)
        if marker is None or marker.metadata.get(HAS_CONDITIONS):
            raise InputError(
                f"{url} is missing: repeat `splusdist run` on the images of {cube.field}"
            ) from None
        return model_cube(cube, build_header_conditions(cube))  # measured without models
    return model_cube(cube, Conditions.from_bytes(content, url))
