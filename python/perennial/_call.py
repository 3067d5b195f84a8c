"""A task or a kernel with its arguments, on its way into a graph."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from . import _core
from ._array import Array, borrow
from ._data import Region
from ._engine import Engine
from ._plan import Uses


class Scope:
    """What the nodes of one graph share."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.uses = Uses()
        # These stay in `Engine.borrowed`, so that an array that is given again is the same buffer.
        self._regions: list[Region] = []
        # Each kernel's code, and once it is loaded the kernel.
        self._kernels: dict[_core.Code, _core.Kernel | None] = {}

    def checkpoint(self) -> Callable[[], None]:
        """Gives a function that forgets what later nodes have used."""
        uses, kernels = self.uses.copy(), set(self._kernels)

        def restore() -> None:
            self.uses = uses
            self._kernels = {code: one for code, one in self._kernels.items() if code in kernels}

        return restore

    def need(self, code: _core.Code) -> None:
        """Notes a kernel of the graph, to be loaded with all the others."""
        self._kernels.setdefault(code, None)

    def kernel(self, code: _core.Code) -> _core.Kernel:
        """Loads the kernels that are missing. That costs one compilation however many they are."""
        if (kernel := self._kernels[code]) is not None:
            return kernel
        missing = [one for one, kernel in self._kernels.items() if kernel is None]
        self._kernels.update(
            zip(missing, _core.Kernel.load(self.engine.core, missing), strict=True)
        )
        return self.kernel(code)

    def region(self, value: Any, what: str) -> Region:
        """A region as it is, or all of another library's array."""
        region = whole = value if isinstance(value, Region) else borrow(self.engine, value, what)
        while whole._whole is not None:
            whole = whole._whole
        if isinstance(whole, Array):
            whole._check_runtime(self.engine, what)
        self._regions.append(region)
        return region


class Call(ABC):
    """A task or a kernel with its arguments. It does nothing until it is given to `Graph.add`."""

    @abstractmethod
    def _prepare(self, scope: Scope) -> Callable[[], _core.Call]:
        """Checks the arguments. The result is called when the graph is planned or drawn."""
