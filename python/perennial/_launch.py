"""A kernel's launch, and its arguments as the parameters in its PTX want them."""

from __future__ import annotations

import numbers
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from . import _core
from ._call import Call, Scope
from ._checks import Shape, count, shape_of, speaks_dlpack
from ._data import Param, Region
from ._errors import exception
from ._types import BY_NAME


@dataclass(frozen=True)
class Marked:
    """An array or a region, and how a kernel uses it: `"In"`, `"Out"` or `"InOut"`."""

    array: Any
    kind: str


class Parameter(NamedTuple):
    """A kernel's parameter. Its `kind` is PTX's: `f`, `u`, `s`, `b` for any of those, or `struct`."""

    kind: str
    size: int


def parameters(code: _core.Code) -> list[Parameter]:
    """The parameters of the one kernel in `code`."""
    ptx = re.sub(r"//[^\n]*|/\*.*?\*/", "", code.ptx(), flags=re.DOTALL)
    entry = re.search(rf"\.entry\s+{re.escape(code.names()[0])}\s*\(([^)]*)\)", ptx)
    found = re.findall(r"\.([fusb])(\d+)\b[^,\[]*(?:\[\s*(\d+)\s*\])?", entry[1] if entry else "")
    return [
        Parameter("struct" if length else kind, int(bits) // 8 * int(length or 1))
        for kind, bits, length in found
    ]


def is_array(value: Any) -> bool:
    """Whether it is passed as a pointer."""
    return isinstance(value, Marked | Region) or speaks_dlpack(value)


def mark(scope: Scope, value: Any, what: str) -> Marked:
    """An array as a region with its use, which is to read and write unless it says otherwise."""
    marked = value if isinstance(value, Marked) else Marked(value, "InOut")
    region = scope.region(marked.array, what)
    if marked.kind != "In":
        scope.uses.note_write(region, what)
    if marked.kind == "InOut" and region._region.is_grid:
        raise ValueError(f"{what} is a grid, and has to be marked with `read` or `write`")
    return Marked(region, marked.kind)


def _value(value: Any, parameter: Parameter, what: str) -> bytes:
    kind, size = parameter
    if kind == "struct" or isinstance(value, bytes | np.void):
        if not isinstance(value, bytes | np.generic):
            raise TypeError(f"{what} is a struct: give its bytes, or a NumPy scalar or record")
        data = bytes(value) if isinstance(value, bytes) else value.tobytes()
        if len(data) != size:
            raise TypeError(f"{what} takes {size} bytes, and is given {len(data)}")
        return data
    if isinstance(value, np.generic):
        value = value.item()
    if kind == "f" or kind == "b" and size > 1 and isinstance(value, float):
        return BY_NAME[f"float{8 * size}"].encode(value, what)
    if value is None and size == 8:
        return bytes(size)
    # PTX does not say which integers have a sign, so a number may fit either the signed or the unsigned type.
    is_unsigned = isinstance(value, numbers.Integral) and int(value) >> 8 * size - 1 > 0
    return BY_NAME[f"{'u' * is_unsigned}int{8 * size}"].encode(value, what)


def _argument(scope: Scope, value: Any, parameter: Parameter, what: str) -> _core.Arg | bytes:
    if is_array(value):
        if parameter.size != 8 or parameter.kind == "f":
            raise TypeError(f"{what} is no pointer, and is given an array")
        marked = mark(scope, value, what)
        region: Region = marked.array
        return region._region.arg(marked.kind)
    if isinstance(value, Param):
        kinds = ("f" if value.dtype.startswith("float") else "us") + "b"
        if value._type.size != parameter.size or parameter.kind not in (*kinds, "struct"):
            wanted = f"{parameter.kind}{8 * parameter.size}"
            raise TypeError(f"{what} is a .{wanted} in the PTX, and is given {value!r}")
        return value._core.arg()
    return _value(value, parameter, what)


def dimensions(sizes: Shape, what: str) -> tuple[int, ...]:
    """A grid or a block, in three dimensions."""
    given = shape_of(sizes, what, 32)
    if not 1 <= len(given) <= 3:
        raise ValueError(f"{what} has one to three dimensions, not {len(given)}")
    return (*given, 1, 1)[:3]


class Launch(Call):
    """A kernel with its grid, block and shared bytes. Each argument comes with its name, for errors."""

    def __init__(
        self,
        code: _core.Code,
        name: str,
        sizes: tuple[Shape, Shape, int],
        arguments: Sequence[tuple[str, Any]],
    ) -> None:
        self._code = code
        self._name = name
        self._grid = dimensions(sizes[0], "a grid")
        self._block = dimensions(sizes[1], "a block")
        self._shared = count(sizes[2], "the size of shared memory", 32)
        self._arguments = arguments

    def encode(self, scope: Scope) -> list[_core.Arg | bytes]:
        """Checks the arguments, and gives them as the extension takes them."""
        wanted = parameters(self._code)
        if len(wanted) != len(self._arguments):
            given = len(self._arguments)
            raise TypeError(f"`{self._name}` takes {len(wanted)} arguments, and is given {given}")
        return [
            _argument(scope, value, parameter, f"argument {name} of `{self._name}`")
            for (name, value), parameter in zip(self._arguments, wanted, strict=True)
        ]

    def _prepare(self, scope: Scope) -> Callable[[], _core.Call]:
        code, arguments = self._code, self.encode(scope)
        if scope.engine.gpu is None:
            raise exception("NoGpu", f"`{self._name}` needs a GPU, and the runtime is on the CPU")
        scope.need(code)
        return lambda: scope.kernel(code).call(self._grid, self._block, self._shared, arguments)
