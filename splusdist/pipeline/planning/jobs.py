"""A job: the images, zero points and selection of one patch, and the outputs that they key."""

from dataclasses import dataclass

from splusdist import __version__
from splusdist.core.hashing import compute_digest
from splusdist.inputs.patches import Patch
from splusdist.inputs.targets import Targets
from splusdist.inputs.zero_point_models import VaryingZeroPoint, ZeroPoint
from splusdist.pipeline.planning.calibration import Calibration, get_zero_points
from splusdist.stages import ingest, measure
from splusdist.stores.run.manifest import BandRecord, GridRecord, InputRecord, PatchRecord
from splusdist.stores.run.paths import get_cube_path, get_galaxies_path, get_rejections_path

type Selection = Targets | float  # the targets on a patch, or the magnitude limit of detection


@dataclass(frozen=True, eq=False)
class Job:
    """The work that takes one patch from its images to its galaxies."""

    patch: Patch
    calibration: Calibration
    targets: Targets | None
    record: PatchRecord
    drop_cube: bool
    predecessors: tuple[str, ...] = ()  # the published patches that it updates or replaces

    @property
    def mag_limit(self) -> float:
        """The limit of a job that detects its galaxies."""
        assert self.record.mag_limit is not None
        return self.record.mag_limit

    @property
    def zero_points(self) -> tuple[ZeroPoint, ...] | None:
        return get_zero_points(self.calibration)


def compute_cube_key(
    patch: Patch, calibration: Calibration, exact: bool, version: int = ingest.VERSION
) -> str:
    """Return the digest of all that a cube depends on. It excludes directories and URLs."""
    zero_points = get_zero_points(calibration)
    zero_point_keys = zero_points and [
        (value.median, value.key) if isinstance(value, VaryingZeroPoint) else value
        for value in zero_points
    ]
    return compute_digest(version, [file.identity for file in patch.files], zero_point_keys, exact)


def describe_selection(selection: Selection) -> dict[str, float | str | None]:
    """Return the fields of a PatchRecord that record `selection`."""
    if isinstance(selection, Targets):
        return {"mag_limit": None, "targets": selection.key}
    return {"mag_limit": selection, "targets": None}


def describe_images(patch: Patch, calibration: Calibration) -> dict[str, object]:
    """Return the fields of a PatchRecord that record the images and calibration of `patch`."""
    files, bands = patch.files, {}
    for image, weights in zip(patch.images, patch.weights, strict=True):
        value, source, _ = calibration.get(image.band) or (None, None, False)
        bands[image.band] = BandRecord(
            image=files.index(image.file),
            weights=files.index(weights.file) if weights else None,
            reduction=image.reduction,
            zero_point=value.median if isinstance(value, VaryingZeroPoint) else value,
            source=source,
            offset_grid=(value.key, value.url) if isinstance(value, VaryingZeroPoint) else None,
        )
    return {
        "inputs": [InputRecord(file.url, file.size, file.revision) for file in files],
        "bands": bands,
        "grid": GridRecord(*patch.grid) if patch.grid.cards else None,
    }


def create_job(
    patch: Patch, calibration: Calibration, selection: Selection, cube_key: str, drop_cube: bool
) -> Job:
    """Return the job that measures `selection` in the cube with `cube_key`."""
    targets = selection if isinstance(selection, Targets) else None
    galaxies_key = compute_digest(measure.VERSION, cube_key, targets.key if targets else selection)
    record = PatchRecord.model_validate(
        {
            "field": patch.field,
            "cube": get_cube_path(patch.name, cube_key),
            "galaxies": get_galaxies_path(patch.name, galaxies_key),
            "rejections": None if targets else get_rejections_path(patch.name, galaxies_key),
            "software": __version__,
            "exact_cube": cube_key == compute_cube_key(patch, calibration, exact=True),
            **describe_selection(selection),
            **describe_images(patch, calibration),
        }
    )
    return Job(patch, calibration, targets, record, drop_cube)
