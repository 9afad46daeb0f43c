"""Tests of error handling in the SQL sandbox."""

import signal
import threading

import duckdb
import pytest

from splusdist.tables.sql import wrap_sql_errors


def test_interrupted_query_raises_keyboard_interrupt():
    timer = threading.Timer(0.5, signal.raise_signal, [signal.SIGINT])
    # A process that a shell starts in the background inherits an ignored SIGINT.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    # Single-threaded, so that the query runs in the thread that polls for signals.
    with duckdb.connect(config={"threads": 1}) as connection:
        try:
            with pytest.raises(KeyboardInterrupt), wrap_sql_errors("query"):
                timer.start()
                connection.execute("SELECT max(hash(range)) FROM range(20000000000)").fetchall()
        finally:
            timer.cancel()
            signal.signal(signal.SIGINT, previous_handler)
