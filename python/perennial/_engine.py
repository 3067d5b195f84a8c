"""A runtime as its arrays, plans and mailboxes see it, and the end of its life."""

from __future__ import annotations

import atexit
import os
import weakref
from typing import Any

from . import _core

CPU, CUDA, PINNED, MANAGED = 1, 2, 3, 13
"""DLPack's types of device."""


class Engine:
    """Keeps a runtime open for as long as anything that was made with it is alive."""

    def __init__(self, core: _core.Runtime, gpu: int | None) -> None:
        self.core = core
        self.gpu = gpu
        self.device = (CPU, 0) if gpu is None else (CUDA, gpu)
        # The arrays that are borrowed, by their address, length and type.
        self.borrowed: weakref.WeakValueDictionary[tuple[int, int, str], Any]
        self.borrowed = weakref.WeakValueDictionary()
        _ALIVE.add(self)
        # At exit `_close_all` takes over, because finishing the work in flight might never end.
        weakref.finalize(self, core.close, False).atexit = False


_ALIVE: weakref.WeakSet[Engine] = weakref.WeakSet()


def _abandon_all() -> None:
    """Makes each use of the parent's runtimes in a forked child a `ForkError`."""
    for engine in _ALIVE:
        engine.core.abandon()


@atexit.register
def _close_all() -> None:
    """Cancels what is in flight, which may be endless, while its arrays still exist."""
    for engine in list(_ALIVE):
        engine.core.close(True)
    _core.stop_releasing()


os.register_at_fork(after_in_child=_abandon_all)
