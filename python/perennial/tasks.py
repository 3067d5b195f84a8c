"""The ready-made tasks. Each function gives a call for `Graph.add`.

They take float32 or float64, and `copy` and `fill` also int32 and uint32. An array is one of PyTorch,
CuPy or NumPy, or a `Region`. A number can be a `Param`. Nothing is broadcast or converted, and an output
cannot overlap an input: only `axpy` works in place.

A task runs on one block unless its output is cut into tiles, as by `runtime.borrow(out).chunks(1024)`.
"""

from __future__ import annotations

from typing import Any

from . import _shapes
from ._call import Call
from ._data import Param
from ._launch import is_array as _is_array
from ._task import Task as _Task


def copy(x: Any, out: Any) -> Call:
    """`out = x`"""
    return _Task("copy", _shapes.ELEMENTWISE, x, out)


def fill(value: float | Param, out: Any) -> Call:
    """`out = value`"""
    return _Task("fill", _shapes.ELEMENTWISE, value, out)


def _scaled(name: str, a: Any, x: Any, out: Any) -> Call:
    if _is_array(a):
        return _Task(f"{name}_by", _shapes.SCALED, a, x, out)
    return _Task(name, _shapes.ELEMENTWISE, a, x, out)


def scale(a: Any, x: Any, out: Any) -> Call:
    """`out = a * x`, where `a` is a number, or an array of one element that is read when the node runs.

    With an array, errors and traces call it `scale_by`.
    """
    return _scaled("scale", a, x, out)


def axpy(a: Any, x: Any, y: Any) -> Call:
    """`y = a * x + y`, rounded once. `a` is as for `scale`."""
    return _scaled("axpy", a, x, y)


def abs(x: Any, out: Any) -> Call:
    """`out = |x|`"""
    return _Task("abs", _shapes.ELEMENTWISE, x, out)


def sqrt(x: Any, out: Any) -> Call:
    """`out = √x`"""
    return _Task("sqrt", _shapes.ELEMENTWISE, x, out)


def add(x: Any, y: Any, out: Any) -> Call:
    """`out = x + y`"""
    return _Task("add", _shapes.ELEMENTWISE, x, y, out)


def subtract(x: Any, y: Any, out: Any) -> Call:
    """`out = x - y`"""
    return _Task("subtract", _shapes.ELEMENTWISE, x, y, out)


def multiply(x: Any, y: Any, out: Any) -> Call:
    """`out = x * y`"""
    return _Task("multiply", _shapes.ELEMENTWISE, x, y, out)


def divide(x: Any, y: Any, out: Any) -> Call:
    """`out = x / y`"""
    return _Task("divide", _shapes.ELEMENTWISE, x, y, out)


def minimum(x: Any, y: Any, out: Any) -> Call:
    """`out` is the smaller of `x` and `y`, ignoring a NaN."""
    return _Task("minimum", _shapes.ELEMENTWISE, x, y, out)


def maximum(x: Any, y: Any, out: Any) -> Call:
    """`out` is the larger of `x` and `y`, ignoring a NaN."""
    return _Task("maximum", _shapes.ELEMENTWISE, x, y, out)


def less(x: Any, limit: float | Param, out: Any) -> Call:
    """`out` is 1 where `x < limit`, and else 0. It is int32 or uint32, so it can be a loop's cell."""
    return _Task("less", _shapes.ELEMENTWISE, x, limit, out)


def sum(x: Any, out: Any) -> Call:
    """Sets each tile's one element of `out` to the sum of its part of `x`.

    With no tiles, that is the sum of all. For a sum of each row, give `x.chunks(columns)` and
    `out.chunks(1)`.
    """
    return _Task("sum", _shapes.ANY, x, out)


def dot(x: Any, y: Any, out: Any) -> Call:
    """Sets each tile's one element of `out` to the dot product of its parts of `x` and `y`."""
    return _Task("dot", _shapes.DOT, x, y, out)


def root_of_sum(x: Any, out: Any) -> Call:
    """Sets each tile's one element of `out` to the square root of the sum of its part of `x`."""
    return _Task("root_of_sum", _shapes.ANY, x, out, 0)


def csr(offsets: Any, columns: Any, values: Any, x: Any, y: Any) -> Call:
    """`y = A x` in compressed sparse rows, with uint32 indices and a thread for each row."""
    return _Task("csr", _shapes.SPARSE, offsets, columns, values, x, y)


def csr_wide(offsets: Any, columns: Any, values: Any, x: Any, y: Any) -> Call:
    """As `csr`, with a warp for each row, for rows of more than about 32 entries."""
    return _Task("csr_wide", _shapes.SPARSE, offsets, columns, values, x, y)


def matmul(a: Any, b: Any, c: Any) -> Call:
    """`c = a @ b` for small matrices. Tile `c` with `grid`.

    `c` has two dimensions, so for `y = a @ x` give `y[:, None]`.
    """
    return _Task("matmul", _shapes.PRODUCT, a, b, c)


def convolve(image: Any, weights: Any, radius: int | Param, out: Any) -> Call:
    """The 2-D convolution with `2 * radius + 1` rows of weights. Beyond its edges the image is zero.

    For tiles, give `image.grid(rows, columns).halo(radius)` and `out.grid(rows, columns)`.
    """
    return _Task("convolve", _shapes.CONVOLUTION, image, weights, radius, out)
