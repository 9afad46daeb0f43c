"""Thread-safe memoisation."""

import threading
from collections.abc import Callable
from typing import Any, cast

from cachetools import LRUCache, cached


def cache_results[Function: Callable[..., Any]](function: Function, max_size: int) -> Function:
    """Wrap `function` in an LRU cache. Concurrent calls with equal arguments compute once."""
    return cast(Function, cached(LRUCache(max_size), condition=threading.Condition())(function))
