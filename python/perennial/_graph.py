"""Graphs. Nodes are recorded as they are added, and handed to the extension when they are planned."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial
from numbers import Real
from types import NoneType, SimpleNamespace
from typing import Any

from . import _core
from ._call import Call, Scope
from ._channels import Mailbox, Outbox
from ._checks import constant, count, expect, pairs
from ._data import ITERATION, Param, Region, check_counter, number
from ._drawing import Drawn
from ._nodes import After, Body, Labels, Node, Recording, Switch, lower
from ._plan import Plan
from ._runtime import Runtime

_MOST_CASES = 4096


class Graph(Drawn):
    """Nodes, in the order whose results they give.

    A node waits for the earlier ones that touch the same memory, if either writes it. Each kind of
    node takes `name`, for errors, drawings and traces; `on`, the name of a partition; and `after`,
    nodes of the same block that it waits for whatever they touch.

    A *cell* is an array of one int32 or uint32, which is read on the device. A `with` block that an
    exception leaves is taken out of the graph again.
    """

    def __init__(self, runtime: Runtime) -> None:
        expect(runtime, Runtime, "`runtime`", "a Runtime")
        self._scope = Scope(runtime._engine)
        self._nodes = Recording(self._scope)

    def _cell(self, value: Any, what: str, is_written: bool = False) -> _core.Region:
        region = self._written(value, what) if is_written else self._scope.region(value, what)
        check_counter(region, what)
        return region._region

    def _written(self, value: Any, what: str) -> Region:
        region = self._scope.region(value, what)
        self._scope.uses.note_write(region, what)
        return region

    def add(
        self,
        call: Call,
        *,
        name: str | None = None,
        on: str | None = None,
        after: After = (),
        tiles_from: Any = None,
        cost: float | None = None,
    ) -> Node:
        """Adds a node that runs a ready-made task or a kernel.

        With `tiles_from`, a cell, a `Param` or `ITERATION`, only that many of its tiles run. `cost` is a
        first guess at the seconds that one tile takes.
        """
        expect(call, Call, "`call`", "a task or a kernel with its arguments")
        expect(cost, (Real, NoneType), "`cost`", "a number of seconds")
        finish, running = call._prepare(self._scope), None
        if tiles_from is ITERATION or isinstance(tiles_from, Param):
            running = (number(tiles_from, "`tiles_from`"),)
        elif tiles_from is not None:
            running = (self._cell(tiles_from, "`tiles_from`"),)
        tiles = SimpleNamespace(running=running, seconds=cost)
        return self._nodes.add(
            lambda graph, labels: graph.add(finish(), tiles, labels), name, on, after
        )

    def repeat(
        self,
        times: int | Param,
        *,
        while_: Any = None,
        until: Any = None,
        swap: Iterable[tuple[Any, Any]] = (),
        count_into: Any = None,
        name: str | None = None,
        on: str | None = None,
        after: After = (),
    ) -> AbstractContextManager[Node]:
        """A `with` block whose nodes run `times` times, with no help from the host.

        Args:
            times: A number, or a `Param` of uint32. With `while_` or `until`, it is the most.
            while_: A cell that is read before each iteration, and ends the loop by being zero.
            until: A cell that is read after each iteration, and ends the loop by not being zero.
            swap: Pairs of arrays that exchange their contents after each iteration.
            count_into: A cell that gets the number of iterations that ran.
        """
        if while_ is not None and until is not None:
            raise TypeError("a loop takes `while_` or `until`, not both")
        # A negative int32 would be read as billions of iterations.
        if isinstance(times, Param) and times.dtype != "uint32":
            raise TypeError(f"`times` has to be uint32, and is {times.dtype}")
        most = (
            times._core
            if isinstance(times, Param)
            else count(constant(times, "`times`"), "`times`", 32)
        )
        how = SimpleNamespace(
            count=most,
            while_=None if while_ is None else self._cell(while_, "`while_`"),
            until=None if until is None else self._cell(until, "`until`"),
            swaps=pairs(swap, "`swap`", lambda array, what: self._written(array, what)._region),
            count_into=None if count_into is None else self._cell(count_into, "`count_into`", True),
        )
        body: Body = []

        def emit(graph: _core.Graph, labels: Labels) -> _core.NodeId:
            return graph.repeat(lower(body), how, labels)

        return self._nodes.block("repeat", body, lambda: self._nodes.add(emit, name, on, after))

    def when(
        self, cell: Any, *, name: str | None = None, on: str | None = None, after: After = ()
    ) -> AbstractContextManager[Node]:
        """A `with` block whose nodes run if `cell` is not zero. `otherwise` may follow it."""
        condition = self._cell(cell, "the cell of `when`")
        then: Body = []
        otherwise: Body = []

        def emit(graph: _core.Graph, labels: Labels) -> _core.NodeId:
            return graph.if_else(condition, lower(then), lower(otherwise), labels)

        def begin() -> Node:
            node = self._nodes.add(emit, name, on, after)
            node._otherwise = otherwise
            return node

        return self._nodes.block("when", then, begin)

    def otherwise(self) -> AbstractContextManager[Node]:
        """A `with` block whose nodes run if those of the `when` just before it do not."""
        last = next(reversed(self._nodes.current()), None)
        if last is None or last._otherwise is None or last._otherwise:
            raise ValueError("`otherwise` has to come straight after a `when` block")
        return self._nodes.block("otherwise", last._otherwise, lambda: last)

    def switch(
        self, cell: Any, *, name: str | None = None, on: str | None = None, after: After = ()
    ) -> AbstractContextManager[Callable[[int], AbstractContextManager[Node]]]:
        """A `with` block that gives `case`. The nodes of `with case(n):` run if `cell` is `n`."""
        selector = self._cell(cell, "the cell of `switch`")
        between = Switch()
        arms: dict[int, Body] = {}

        def emit(graph: _core.Graph, labels: Labels) -> _core.NodeId:
            bodies = [lower(arms.get(arm, [])) for arm in range(max(arms, default=0) + 1)]
            return graph.switch(selector, bodies, labels)

        def case(node: Node, value: int) -> AbstractContextManager[Node]:
            if self._nodes.current() is not between:
                raise ValueError("a case has to be directly inside its `switch`")
            value = count(constant(value, "a case"), "a case")
            if arms.get(value) or value >= _MOST_CASES:
                raise ValueError(f"case {value} comes twice, or is not below {_MOST_CASES}")
            return self._nodes.block("case", arms.setdefault(value, []), lambda: node)

        return self._nodes.block(
            "switch", between, lambda: partial(case, self._nodes.add(emit, name, on, after))
        )

    def receive(
        self,
        mailbox: Mailbox,
        into: Any,
        *,
        new: bool = False,
        name: str | None = None,
        on: str | None = None,
        after: After = (),
    ) -> Node:
        """Copies the mailbox's latest value, at first zeros. With `new` it waits for an unseen one."""
        expect(mailbox, Mailbox, "`mailbox`", "a Mailbox")
        region = self._written(into, "`into`")
        mailbox._check(region, "`into`")

        def emit(graph: _core.Graph, labels: Labels) -> _core.NodeId:
            return graph.receive(mailbox._core, region._region, bool(new), labels)

        node = self._nodes.add(emit, name, on, after)
        self._scope.uses.mailboxes.add(mailbox)
        return node

    def send(
        self,
        value: Any,
        outbox: Outbox,
        *,
        name: str | None = None,
        on: str | None = None,
        after: After = (),
    ) -> Node:
        """Appends the array `value` to the outbox, and waits while that is full."""
        expect(outbox, Outbox, "`outbox`", "an Outbox")
        region = self._scope.region(value, "`value`")
        outbox._check(region, "`value`")

        def emit(graph: _core.Graph, labels: Labels) -> _core.NodeId:
            return graph.send(region._region, outbox._core, labels)

        node = self._nodes.add(emit, name, on, after)
        self._scope.uses.outboxes.add(outbox)
        return node

    def plan(self) -> Plan:
        """Checks and schedules it, and loads its kernels. Later changes do not reach the plan."""
        return Plan(self._scope.engine, self._nodes.lowered(), self._scope.uses.copy())

    def to_dot(self) -> str:
        """The nodes and the edges between them, in Graphviz's DOT language."""
        return self._nodes.lowered().to_dot()
