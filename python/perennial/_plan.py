"""Plans, and the values that their submissions are given."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from . import _core
from ._array import borrow
from ._channels import Mailbox, Outbox
from ._checks import count, expect
from ._data import Binding, Param, Region
from ._drawing import Drawn
from ._engine import Engine
from ._shapes import can_bind
from ._trace import Trace

Values = Mapping[Any, Any]


@dataclass
class Uses:
    """What a plan has to know of its graph's nodes."""

    # The bindings that a node writes, which take no read-only array.
    written: set[_core.Binding] = field(default_factory=set)
    # These are kept alive, because dropping one would fail the submissions that use it.
    mailboxes: set[Mailbox] = field(default_factory=set)
    outboxes: set[Outbox] = field(default_factory=set)
    # For a compiled function, what owns the memory that its kernels use.
    capture: object = None

    def copy(self) -> Uses:
        """One that later nodes do not change."""
        return Uses(set(self.written), set(self.mailboxes), set(self.outboxes), self.capture)

    def note_write(self, region: Region, what: str) -> None:
        """Refuses a region that is read-only, and remembers a binding that must not be."""
        if region._is_read_only:
            raise ValueError(f"{what} is read-only, and would be written")
        if region._binding is not None:
            self.written.add(region._binding)


class Plan(_core.Plan, Drawn):
    """A graph that is ready to run any number of times. `Graph.plan` makes one.

    `values` maps each `Binding` to an array, and any `Param` to a number. A submission starts after
    the work that is in PyTorch's and CuPy's current streams, unless `ordered` is false. An `urgent`
    one overtakes others that do not clash with it.
    """

    _engine: Engine
    _uses: Uses

    def __new__(cls, engine: Engine, graph: _core.Graph, uses: Uses) -> Plan:  # noqa: PYI034
        outboxes = [box._core for box in uses.outboxes]
        plan = super().__new__(cls, engine.core, graph, outboxes, bool(uses.mailboxes))
        plan._engine, plan._uses = engine, uses
        return plan

    def _given(self, values: Values) -> _core.Given:
        expect(values, (dict, Mapping), "`values`", "a dict, as in `{binding: array}`")
        return [
            (key._core, key._type.encode(value, "a Param"))
            if isinstance(key, Param)
            else self._bound(key, value)
            for key, value in values.items()
        ]

    def _bound(self, binding: Any, value: Any) -> tuple[_core.Binding, _core.Buffer]:
        if not isinstance(binding, Binding):
            raise TypeError(f"a key of `values` is a Param or a Binding, not {binding!r}")
        array = borrow(self._engine, value, binding._what)
        if array._type is not binding._type:
            raise TypeError(f"{binding._what} is {array.dtype}")
        if array.shape != binding.shape and not can_bind(array.shape, binding.shape):
            raise ValueError(f"{binding._what} has the shape {array.shape}")
        if array._is_read_only and binding._core in self._uses.written:
            raise ValueError(f"{binding._what} is read-only, and would be written")
        return binding._core, array._buffer

    def trace(self, values: Values | None = None, *, warm_up: int = 10) -> Trace:
        """Runs it `warm_up` times and then once more, and gives the timeline of the last run.

        Each run waits for its mailboxes and outboxes, which another thread has to serve.
        """
        given = self._given({} if values is None else values)
        self._engine.core.drain()
        return Trace(self._trace(given, count(warm_up, "`warm_up`", 32)))
