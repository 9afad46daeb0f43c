"""The settings of a run. Command-line options, `--config` keys and the reference derive from them.

The docstring of each field is its help text.
"""

import difflib
import os
import tomllib
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from splusdist.core.errors import InputError
from splusdist.core.urls import reject_url_credentials

# A later run into the same OUT inherits these settings and the models, unless it overrides them.
MEASUREMENT_SETTINGS = ("zero_points", "targets", "where", "mag_limit", "exact_cubes")
PUBLICATION_SETTINGS = ("match_radius", "partition_rows")
INHERITED_SETTINGS = (*MEASUREMENT_SETTINGS, *PUBLICATION_SETTINGS, "dust_map")
# Inherited from a first run that published no version.
RESUMED_SETTINGS = (*INHERITED_SETTINGS, "model", "uncalibrated")
# Values that replace a path, to clear an inherited setting.
NONE, DEFAULT_MODEL = "none", "default"
_LIST_SETTINGS = ("model", "dust_map")  # a single string is accepted too


class Settings(BaseModel):
    """The settings of `splusdist run`."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        strict=True,
        hide_input_in_errors=True,
        use_attribute_docstrings=True,
    )

    zero_points: str | None = None
    """Table of zero points, or directory of iDR6 `FIELD_BAND_zp.json` models; or `none`."""
    uncalibrated: bool = False
    """Measure shapes, without magnitudes, in fields that have no zero point."""
    targets: str | None = None
    """Table of positions to measure, instead of detecting galaxies; or `none`."""
    where: str | None = None
    """SQL condition that selects rows of `targets`."""
    mag_limit: float = Field(default=19.5, ge=5, le=25)
    """Keep detected galaxies brighter than this r magnitude."""
    dust_map: list[str] = []
    """E(B-V) maps for the `ebv` column: FITS images with a WCS, or a HEALPix table; or `none`."""
    model: list[str] = Field(default=[], max_length=2)
    """Model bundles: a classifier, an encoder or one of each. `default` clears those of OUT."""
    allow_loss: bool = False
    """Publish even if rows, bands or classes of the current version would be dropped."""
    allow_mixed: bool = False
    """Publish even if patches would differ in zero points, targets or magnitude limit."""
    until: Literal["ingest", "measure", "infer"] = "infer"
    """Last stage to run."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Device for inference. `auto` uses GPUs if there are any; `cuda` requires them."""
    workers: int | None = Field(default=None, ge=1, le=1024)
    """Number of local CPU workers. By default one per core, limited so that each has 2 GB."""
    scheduler: str | None = None
    """Address of a running Dask scheduler, to use instead of a local cluster."""
    worker_wait: float = Field(default=60, gt=0)
    """Timeout in minutes while the cluster has no worker that can run the pending tasks."""
    storage_wait: float = Field(default=10, ge=0)
    """Timeout in minutes for retries while S3 is unavailable."""
    lease_seconds: float = Field(default=30, ge=1)
    """Seconds without renewal after which a run's write lease on S3 expires."""
    drop_cubes: bool = False
    """Delete each cube when its field is complete. Stamps and new models then need the images."""
    exact_cubes: bool = False
    """Store pixels as float32, instead of rounding them by at most 1/32 of the sky noise."""
    match_radius: float = Field(default=2.0, gt=0, le=10)
    """Radius in arcsec for merging detections from two patches; increased for large galaxies."""
    tile_size: int = Field(default=2048, ge=64)
    """Width and height of a detection tile, in pixels. It does not affect the result."""
    measure_batch: int = Field(default=32, ge=1)
    """Maximum number of positions per measurement task. It does not affect the result."""
    infer_batch: int | None = Field(default=None, ge=1)
    """Maximum number of galaxies per inference task. By default 32 on a CPU and 512 on a GPU."""
    patches_in_flight: int | None = Field(default=None, ge=1, le=4096)
    """Maximum number of patches processed concurrently. By default 1.5 per worker."""
    partition_rows: int = Field(default=50_000, ge=1)
    """Maximum number of rows per catalogue file."""

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        reject_url_credentials(
            *self.model, *self.dust_map, self.zero_points, self.targets, self.scheduler
        )
        if self.drop_cubes and self.until == "ingest":
            raise ValueError("drop_cubes would delete the only output of `until = ingest`")
        if self.where and self.targets in (None, "", NONE):
            raise ValueError("where selects rows of a targets table, but targets is not set")
        if self.workers and self.scheduler:
            raise ValueError(
                "workers sets the size of a local cluster, so it cannot be combined with scheduler"
            )
        return self

    def to_manifest_dict(self) -> dict[str, Any]:
        """Return the values with absolute paths: a later run may have another working directory."""
        values = self.model_dump()
        for name in ("zero_points", "targets"):
            values[name] = values[name] and _make_absolute_path(values[name])
        values["dust_map"] = [_make_absolute_path(path) for path in self.dust_map]
        values["model"] = [
            path if path == DEFAULT_MODEL else _make_absolute_path(path) for path in self.model
        ]
        return values


def load_settings(config: str | None = None, **options: Any) -> Settings:
    """Load and validate the settings of a run.

    Parameters
    ----------
    config
        Path of a TOML file, whose keys may use hyphens or underscores.
    **options
        Values that override the file. Those that are None are ignored.

    Raises
    ------
    InputError
        If the file is unreadable, or a setting is unknown or invalid.
    """
    file_values = _read_config_file(config) if config else {}
    overrides = {name: value for name, value in options.items() if value is not None}
    values = file_values | overrides
    values |= {name: [values[name]] for name in _LIST_SETTINGS if type(values.get(name)) is str}
    try:
        return Settings(**values)
    except ValidationError as error:
        messages = [
            _format_validation_error(detail, config, overrides) for detail in error.errors()
        ]
        raise InputError("; ".join(messages)) from None


def _make_absolute_path(path: str) -> str:
    return path if "://" in path else os.path.abspath(os.path.expanduser(path))


def _read_config_file(path: str) -> dict[str, Any]:
    try:
        values = tomllib.loads(Path(path).read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it in UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    names = [name.replace("-", "_") for name in values]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"{path} sets {name} twice")
    return dict(zip(names, values.values(), strict=True))


def _format_validation_error(detail: Any, config: str | None, overrides: dict[str, Any]) -> str:
    """Format one entry of `ValidationError.errors()`, naming `config` if it set the value."""
    if not detail["loc"]:  # raised by the model validator
        return str(detail["ctx"]["error"])
    name = detail["loc"][0]
    prefix = "" if name in overrides else f"{config}: "
    if detail["type"] != "extra_forbidden":
        return f"{prefix}{name} is {detail['input']!r}, but {detail['msg'].lower()}"
    if suggestions := difflib.get_close_matches(name.lower(), Settings.model_fields, n=1):
        hint = f"did you mean {suggestions[0]}?"
    else:
        hint = f"known: {', '.join(Settings.model_fields)}"
    return f"{prefix}unknown setting {name!r} ({hint})"
