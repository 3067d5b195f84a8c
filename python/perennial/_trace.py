"""The timeline of one submission."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from . import _core


class NodeTime(NamedTuple):
    """The times of one node in seconds. `running` and `waiting` are added up over its blocks."""

    name: str
    start: float
    end: float
    running: float
    waiting: float


class Trace:
    """What ran when, on the device's clock. It prints as a summary. `Plan.trace` makes one.

    Attributes:
        duration: The seconds until the last tile ended, without the way to the device and back.
        nodes: A `NodeTime` for each node that ran, in the order in which they were added.
        critical_path: Those that the end of the submission waited for, first to last.
    """

    def __init__(self, core: _core.Trace) -> None:
        self._core = core
        self.duration = core.duration()
        self.nodes = [NodeTime(*times) for times in core.nodes()]
        self.critical_path = [NodeTime(*times) for times in core.critical_path()]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes it as JSON, for Perfetto."""
        Path(path).write_bytes(self._core.json())

    def __repr__(self) -> str:
        return self._core.summary()
