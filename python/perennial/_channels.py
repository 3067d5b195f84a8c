"""Values between the host and a loop that is running."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _core
from ._array import to_bytes
from ._checks import Shape, count, shape_of
from ._data import Region
from ._engine import Engine
from ._shapes import alike
from ._types import type_of


class _Channel:
    def __init__(self, engine: Engine, shape: Shape, dtype: Any) -> None:
        self._engine = engine
        self._type = type_of(dtype)
        if self._type.size < 4:
            raise TypeError(f"`dtype` has to have 4 bytes or more, and is {self._type.name}")
        self.shape = shape_of(shape)
        size = math.prod(self.shape)
        self._element = self._type.core if size == 1 else self._type.core.array(size)

    def _check(self, region: Region, what: str) -> None:
        """Refuses an array that is not one value of this mailbox or outbox."""
        ours = f"and the {type(self).__name__.lower()} has"
        if region._type is not self._type:
            raise TypeError(f"{what} has the dtype {region.dtype}, {ours} {self._type.name}")
        if not alike(region.shape, self.shape):
            raise ValueError(f"{what} has the shape {region.shape}, {ours} {self.shape}")


class Mailbox(_Channel):
    """The latest value from the host, for `Graph.receive`. `Runtime.mailbox` makes one."""

    def __init__(self, engine: Engine, shape: Shape, dtype: Any) -> None:
        super().__init__(engine, shape, dtype)
        self._core = _core.Mailbox(engine.core, self._element)

    def post(self, value: ArrayLike) -> None:
        """Replaces the value. It never waits, and the GPU never sees a mix of two values."""
        self._core.post(to_bytes(value, self._type, self.shape, "`value`"))


class Outbox(_Channel):
    """A bounded queue of the values of `Graph.send`. `Runtime.outbox` makes one.

    A value is a NumPy array, or a NumPy scalar if the shape is `()`.
    """

    def __init__(self, engine: Engine, shape: Shape, dtype: Any, capacity: int) -> None:
        super().__init__(engine, shape, dtype)
        self._dtype = self._type.numpy()
        self._core = _core.Outbox(engine.core, self._element, count(capacity, "`capacity`"))

    def _value(self, data: bytearray) -> Any:
        return np.ndarray(self.shape, self._dtype, data)[()]

    def get(self, timeout: float | None = None) -> Any:
        """Waits for the oldest value. After `timeout` seconds it raises `WaitTimeoutError`.

        If none is left, and the submissions that send here have ended with a failure, it raises that,
        until another begins. A cancel is no failure.
        """
        return self._value(self._core.get(timeout))

    def poll(self) -> Any | None:
        """The oldest value, or `None` if there is none yet."""
        data = self._core.poll()
        return None if data is None else self._value(data)
