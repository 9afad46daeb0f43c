"""The copies of its bundles that a run keeps, so that it outlives them and the default model."""

from collections.abc import Iterable

from splusdist.core.errors import InputError
from splusdist.models import bundle
from splusdist.storage.directory import Directory
from splusdist.storage.markers import read_valid_marker, write_marker
from splusdist.stores.run.manifest import ModelRecord
from splusdist.stores.run.paths import get_bundle_directory


def copy_bundle(output_directory: Directory, bundle_url: str | None, key: str) -> str:
    """Copy a bundle and its base weights to a run, unless it has them. Return the copy's URL."""
    directory = get_bundle_directory(key)
    if not read_valid_marker(output_directory, directory):
        checksums = {
            f"{directory}/{name}": output_directory.write(f"{directory}/{name}", content)
            for name, content in bundle.read_files(bundle_url).items()
        }
        write_marker(output_directory, directory, known_checksums=checksums)
    return output_directory.get_url(directory)


def find_bundle(output_directory: Directory, model: ModelRecord, bundle_urls: Iterable[str]) -> str:
    """Return the URL of the bundle of a run's `model`.

    A run of release 0.1 has no copy: its model is then a built-in one, or among `bundle_urls`.
    Raises InputError if no bundle is that model.
    """
    directory = get_bundle_directory(model.key)
    if read_valid_marker(output_directory, directory):
        return output_directory.get_url(directory)
    reason = "it is not a built-in model"
    for url in (*map(str, bundle.BUILT_IN_BUNDLE_DIRECTORIES), *bundle_urls):
        try:
            if bundle.read_config(url).key == model.key:
                return url
            reason = f"{url} now contains another model"
        except InputError as error:
            reason = str(error).rstrip(".")
    raise InputError(
        f"{output_directory.get_url()} was made with the model {model.name} ({model.key}) and has "
        f"no copy of it, and {reason}"
    )
