"""A graph's nodes as they are recorded, and the `with` blocks that nest them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import NoneType, TracebackType
from typing import Generic, TypeVar

from . import _core
from ._call import Scope
from ._checks import expect

Labels = tuple[str | None, str | None]
"""A node's name and its partition."""
Emit = Callable[[_core.Graph, Labels], _core.NodeId]
"""Adds one node to a graph of the extension."""
T = TypeVar("T")


class Node:
    """A node of a graph, for another node's `after=`."""

    def __init__(self, emit: Emit, labels: Labels, after: list[Node], body: Body) -> None:
        self._emit = emit
        self._labels = labels
        self._after = after
        # Where it is, unless it has been taken back.
        self._body: Body | None = body
        # If it is a `when`: its second body, until another node follows.
        self._otherwise: Body | None = None


Body = list[Node]
After = Node | Iterable[Node]


class Switch(Body):
    """What is open between the cases of a `switch`. It takes no node."""


def lower(body: Body) -> _core.Graph:
    """The recorded nodes as a graph of the extension."""
    graph, ids = _core.Graph(), {}
    for node in body:
        ids[node] = node._emit(graph, node._labels)
        for earlier in node._after:
            graph.edge(ids[earlier], ids[node])
    return graph


def _take_back(body: Body, start: int) -> None:
    for node in body[start:]:
        node._body = None
    del body[start:]


class Recording:
    """The nodes of one graph, as far as it has been built."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        # The graph itself, and then the `with` blocks that are open.
        self._bodies: list[Body] = [[]]
        # A block that has been made, and that has to be entered next.
        self.unentered: Block[object] | None = None

    def _report_forgotten(self) -> None:
        """Raises once for a block that was made and not entered. The graph is as if it never had been."""
        forgotten, self.unentered = self.unentered, None
        if forgotten is not None:
            raise ValueError(f"`{forgotten.name}` was called without `with`, and so did nothing")

    def current(self) -> Body:
        """Where the next node goes, unless a `with` has been forgotten."""
        self._report_forgotten()
        return self._bodies[-1]

    def add(self, emit: Emit, name: str | None, on: str | None, after: After) -> Node:
        """Appends a node."""
        expect(name, (str, NoneType), "`name`", "text")
        expect(on, (str, NoneType), "`on`", "the name of a partition")
        body, earlier = self.current(), list(after) if isinstance(after, Iterable) else [after]
        if isinstance(body, Switch):
            raise ValueError("a node inside a `switch` has to be in one of its cases")  # noqa: TRY004
        if not all(isinstance(node, Node) and node._body is body for node in earlier):
            raise ValueError("`after` takes nodes of the same graph, loop body or arm")
        if body:
            # Even if this node is taken back, an `otherwise` is then not meant for the one before.
            body[-1]._otherwise = None
        body.append(Node(emit, (name, on), earlier, body))
        return body[-1]

    def block(self, name: str, body: Body, begin: Callable[[], T]) -> Block[T]:
        """A `with` block that fills `body`. It gives the result of `begin`, which may add a node."""
        self._report_forgotten()
        block = self.unentered = Block(self, name, self._inside(body, begin))
        return block

    @contextmanager
    def _inside(self, body: Body, begin: Callable[[], T]) -> Iterator[T]:
        outer, restore = self._bodies[-1], self._scope.checkpoint()
        length, given = len(outer), begin()
        self._bodies.append(body)
        try:
            yield given
            self._report_forgotten()
        except BaseException:
            # Half a body would run, and a notebook's cell that is run again would add it twice.
            _take_back(body, 0)
            _take_back(outer, length)
            restore()
            self.unentered = None
            raise
        finally:
            self._bodies.pop()

    def lowered(self) -> _core.Graph:
        """All of it as a graph of the extension."""
        if self.current() is not self._bodies[0]:
            raise ValueError("the graph is not finished: one of its `with` blocks is still open")
        return lower(self._bodies[0])


T_co = TypeVar("T_co", covariant=True)


class Block(Generic[T_co]):
    """A loop's body or a branch's arm, for a `with` statement."""

    def __init__(self, nodes: Recording, name: str, inside: AbstractContextManager[T_co]) -> None:
        self._nodes = nodes
        self.name = name
        self._inside = inside

    def __enter__(self) -> T_co:
        if self._nodes.unentered is not self:
            raise ValueError(f"each `with` needs a call of `{self.name}` of its own")
        self._nodes.unentered = None
        return self._inside.__enter__()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._inside.__exit__(kind, error, traceback)
