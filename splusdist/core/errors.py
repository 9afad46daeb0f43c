"""The exception hierarchy. The command line reports these errors without a traceback.

Handlers classify errors by type, never by message. All classes are picklable, because Dask sends
them from workers to the client.
"""

from collections.abc import Iterator
from contextlib import contextmanager


class SplusdistError(Exception):
    """Base class of the errors that splusdist raises deliberately."""

    def _render_traceback_(self) -> list[str]:
        """Return the lines that IPython displays: the message, without stack frames."""
        class_name = "InputError" if isinstance(self, InputError) else type(self).__name__
        return [f"{class_name}: {self}"]


class InputError(SplusdistError, ValueError):
    """A user-supplied input is invalid. The message names the input and the reason."""


class UnsupportedFormatError(InputError):
    """A stored format version cannot be read, or a file format cannot represent the data."""


class ExpiredVersionError(InputError):
    """Data were read through a version whose files a later run has deleted.

    The only argument names the deleted data.
    """

    def __str__(self) -> str:
        return (
            f"{self.args[0]} has been deleted by a later run since it was opened: reopen the run "
            "with `open_run`, or reload the explorer's page"
        )


class FatalError(SplusdistError):
    """No field can continue, so the run aborts without recording a field error."""


class LockHeldError(FatalError):
    """Another process has the write lock. The only argument is the output directory's URL."""

    def __str__(self) -> str:
        return f"another run is writing to {self.args[0]}: wait for it to finish"


class StorageUnavailableError(SplusdistError):
    """The storage is unreachable or returns server errors. A retry may succeed.

    Attributes
    ----------
    worker
        Address of the Dask worker on which the error occurred, or None for the client.
    """

    def __init__(self, message: str, worker: str | None = None) -> None:
        super().__init__(message)
        self.worker = worker


class ClusterUnavailableError(SplusdistError):
    """The Dask cluster cannot run tasks. The error is not attributed to a field."""


@contextmanager
def wrap_read_errors(url: str) -> Iterator[None]:
    """Convert any library exception into an InputError that names `url`.

    Each filesystem and file format raises different types. A SplusdistError propagates unchanged.
    The original exception becomes `__cause__`, in which the retry policy detects storage outages.
    """
    try:
        yield
    except SplusdistError:
        raise
    except Exception as error:
        reason = " ".join(str(getattr(error, "strerror", None) or error).split())
        raise InputError(f"cannot read {url}: {reason}") from error


def check_format_version(source: str, version: int, supported_version: int) -> None:
    """Raise UnsupportedFormatError if `version` is greater than `supported_version`.

    Parameters
    ----------
    source
        Path or URL of the stored data, for the error message.
    version
        Format version recorded in the stored data.
    supported_version
        Highest format version that the caller can read.
    """
    if version > supported_version:
        raise UnsupportedFormatError(
            f"{source} was written by a newer splusdist (format {version}; this version reads "
            f"format {supported_version} or older): upgrade splusdist"
        )
