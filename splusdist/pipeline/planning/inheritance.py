"""The settings that a run inherits from the published version or an unpublished first run."""

from typing import Any

from splusdist.core.errors import InputError, wrap_read_errors
from splusdist.core.settings import INHERITED_SETTINGS, NONE, RESUMED_SETTINGS, Settings
from splusdist.inputs.discovery import list_files
from splusdist.stores.run.manifest import Manifest

# The value that `none` stands for, by setting.
DISABLED_VALUES: dict[str, Any] = {"zero_points": None, "targets": None, "dust_map": []}


def get_published_settings(manifest: Manifest) -> dict[str, Any]:
    """Return the values that a later run inherits from `manifest`, by setting name."""
    values = manifest.settings | {"dust_map": [file.url for file in manifest.dust_maps]}
    return {name: values[name] for name in INHERITED_SETTINGS}


def inherit_settings(requested: Settings, defaults: dict[str, Any], has_inputs: bool) -> Settings:
    """Fill in the settings that the command does not specify.

    Parameters
    ----------
    requested : Settings
        The command's settings; `model_fields_set` names those that it specifies.
    defaults : dict
        Values of an earlier run into the same output directory, by setting name.
    has_inputs : bool
        Whether the command has images. Without them, inherited tables are not read.

    Returns
    -------
    Settings
        The effective settings, with `none` replaced by the value that it stands for.
    """
    explicit = requested.model_fields_set
    inherited = {name: value for name, value in defaults.items() if name not in explicit}
    if "targets" in explicit:  # a condition belongs to its table
        inherited.pop("where", None)
    disabled = {
        name: value
        for name, value in DISABLED_VALUES.items()
        if getattr(requested, name) in (NONE, [NONE])
    }
    settings = requested.model_copy(update=inherited | disabled)

    changed = {
        name for name in explicit & defaults.keys() if getattr(settings, name) != defaults[name]
    }
    if "exact_cubes" in changed and not has_inputs:
        raise InputError("changing exact_cubes requires the images: pass them as INPUT")
    if "mag_limit" in changed and inherited.get("targets"):
        raise InputError(
            f"mag_limit is for detection, but OUT measures the targets of {inherited['targets']}: "
            f"add --targets {NONE}"
        )
    for name in DISABLED_VALUES if has_inputs else ["dust_map"]:
        _require_readable(name, inherited.get(name))
    return settings


def describe_inherited_settings(requested: Settings, settings: Settings) -> list[str]:
    """Return a note with the inherited values that differ from the defaults, if there are any."""
    assignments = [
        f"{name} = {getattr(settings, name)!r}"
        for name in sorted({*RESUMED_SETTINGS} - requested.model_fields_set)
        if getattr(settings, name) != getattr(requested, name)
    ]
    return [f"As in the previous run: {', '.join(assignments)}"] if assignments else []


def _require_readable(setting_name: str, urls: str | list[str] | None) -> None:
    option = f"--{setting_name.replace('_', '-')}"
    for url in [urls] if isinstance(urls, str) else urls or []:
        try:
            with wrap_read_errors(url):
                next(list_files(url, ("",), "file"), None)
        except InputError as error:
            raise InputError(
                f"{option} {url}, inherited from the previous run, cannot be read ({error}): pass "
                f"{option} with its new path, or {option} {NONE}"
            ) from None
