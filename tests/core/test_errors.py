"""Tests of the exception hierarchy and its helpers."""

import pickle

import pytest

from splusdist.core.error_collection import ErrorCollector, MultipleInputError
from splusdist.core.errors import (
    ClusterUnavailableError,
    ExpiredVersionError,
    FatalError,
    InputError,
    LockHeldError,
    SplusdistError,
    StorageUnavailableError,
    UnsupportedFormatError,
    check_format_version,
    wrap_read_errors,
)

INPUT_ERRORS = [
    InputError("invalid"),
    UnsupportedFormatError("format 9"),
    ExpiredVersionError("version 1"),
    MultipleInputError("first", "second"),
]
INFRASTRUCTURE_ERRORS = [
    FatalError("disk full"),
    LockHeldError("s3://bucket/run"),
    StorageUnavailableError("timeout", worker="tcp://127.0.0.1:1"),
    ClusterUnavailableError("no workers"),
]


@pytest.mark.parametrize("error", INPUT_ERRORS + INFRASTRUCTURE_ERRORS, ids=repr)
def test_error_round_trips_through_pickle(error):
    restored_error = pickle.loads(pickle.dumps(error))
    assert isinstance(restored_error, SplusdistError) and type(restored_error) is type(error)
    assert (str(restored_error), vars(restored_error)) == (str(error), vars(error))


def test_only_input_errors_are_value_errors():
    assert all(isinstance(error, InputError) for error in INPUT_ERRORS)
    assert issubclass(InputError, ValueError)
    assert not any(isinstance(error, ValueError) for error in INFRASTRUCTURE_ERRORS)


@pytest.mark.parametrize("error", INPUT_ERRORS + INFRASTRUCTURE_ERRORS, ids=repr)
def test_wrap_read_errors_propagates_splusdist_errors(error):
    with pytest.raises(SplusdistError) as raised, wrap_read_errors("a.csv"):
        raise error
    assert raised.value is error


def test_cause_is_preserved_through_wrapper_and_collector():
    cause = ConnectionResetError(104, "Connection reset")
    with (
        pytest.raises(InputError, match=r"cannot read a\.csv: Connection reset") as raised,
        ErrorCollector() as collector,
        collector.capture_errors(),
        wrap_read_errors("a.csv"),
    ):
        raise cause
    assert raised.value.__cause__ is cause


def test_collector_propagates_storage_outage():
    with pytest.raises(StorageUnavailableError), ErrorCollector() as collector:
        with collector.capture_errors():
            raise InputError("invalid")
        with collector.capture_errors():
            raise StorageUnavailableError("timeout")


def test_only_newer_format_versions_are_rejected():
    check_format_version("a.json", 1, 2)
    check_format_version("a.json", 2, 2)
    with pytest.raises(UnsupportedFormatError, match=r"a\.json .* \(format 3; .* format 2 "):
        check_format_version("a.json", 3, 2)
