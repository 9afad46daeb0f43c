"""The working files of a training in progress: its lock, stamps and checkpoints."""

import fcntl
import hashlib
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from splusdist.core.errors import InputError
from splusdist.models import bundle
from splusdist.networks.devices import select_device
from splusdist.training.examples import TrainingExample, write_dataset
from splusdist.training.task import TrainingContext

WORK_DIRECTORY = "unfinished"


@contextmanager
def open_workspace(
    output_directory: Path,
    examples: Iterable[TrainingExample],
    checkpoint_inputs: str,
    device_name: str,
) -> Iterator[TrainingContext]:
    """Lock `output_directory` and write the stamps to it; delete the working files on success.

    Checkpoints are resumed only for the same stamps and the same `checkpoint_inputs`, which are the
    serialised settings and labels.
    """
    device = select_device(device_name)
    _validate_output_directory(output_directory)
    work_directory = output_directory / WORK_DIRECTORY
    work_directory.mkdir(parents=True, exist_ok=True)
    console = Console(stderr=True)
    progress = Progress(console=console, transient=True, disable=not console.is_terminal)
    with (work_directory / "lock").open("w") as lock_file, progress:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another training is writing to {output_directory}.") from None
        progress_id = progress.add_task("extracting stamps", total=None)
        dataset = write_dataset(examples, work_directory / "stamps")
        progress.remove_task(progress_id)
        key = hashlib.sha256((dataset.digest + checkpoint_inputs).encode()).hexdigest()
        key_path = work_directory / "key"
        if any(work_directory.glob("*.checkpoint")) and key_path.read_text() != key:
            raise InputError(
                f"{output_directory} contains an unfinished training with other galaxies, labels "
                "or settings. Repeat its command to finish it, or choose another directory."
            )
        key_path.write_text(key)
        yield TrainingContext(dataset, work_directory, device, progress)
    shutil.rmtree(work_directory)


def _validate_output_directory(path: Path) -> None:
    if path.parts and path.parts[0].endswith(":"):
        raise InputError("--out must be a local directory, not a URL; copy the bundle afterwards.")
    if (path / bundle.CONFIG_FILE).exists():
        raise InputError(f"{path} already contains a model; delete it or choose another directory.")
    is_resumable = (path / WORK_DIRECTORY).exists()
    if path.exists() and not is_resumable and (path.is_file() or any(path.iterdir())):
        raise InputError(f"{path} is not an empty directory; choose a new or empty one.")
