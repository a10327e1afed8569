"""Locks that let one thread fork while another loads a library.

The child has only the thread that forked, so whatever the others held stays held there.
"""

import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")

# No fork starts while a thread holds this.
postponed = threading.RLock()
os.register_at_fork(
    before=postponed.acquire, after_in_parent=postponed.release, after_in_child=postponed.release
)


class Lock:
    """A lock between threads that is free in a forked child."""

    def __init__(self) -> None:
        self._by_process: dict[int, threading.Lock] = {}

    def __enter__(self) -> None:
        lock = self._by_process.setdefault(os.getpid(), threading.Lock())
        lock.acquire()
        self._held = lock

    def __exit__(self, *exception: object) -> None:
        self._held.release()


class cached_property(Generic[T]):
    """Replaces functools.cached_property, which before Python 3.12 shares one lock."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            raise AttributeError(self._compute.__name__)
        value: T = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value
