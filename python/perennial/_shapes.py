"""Which shapes fit together.

Tasks see only rows of elements. Without these rules, a transposed or a longer array would give a wrong
result and no error.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import NamedTuple

Lengths = tuple[int, ...]


def alike(a: Lengths, b: Lengths) -> bool:
    """Whether two shapes are the same, apart from lengths of 1.

    A flat shape is like any other of its size, because slices and windows are always flat.
    """
    if min(len(a), len(b)) <= 1:
        return prod(a) == prod(b)
    return [length for length in a if length != 1] == [length for length in b if length != 1]


def can_bind(array: Lengths, binding: Lengths) -> bool:
    """Whether an array suits a binding. It may have fewer rows, if the tiles that run need no more."""
    return alike(array, binding) or (array[1:] == binding[1:] and prod(array) < prod(binding))


class Rule(NamedTuple):
    """What a task needs of its arrays. `holds` is given their shapes, in the order of the arguments."""

    words: str
    holds: Callable[..., bool]


def _is_product(a: Lengths, b: Lengths, c: Lengths) -> bool:
    rows, columns = c
    inner = prod(b) // max(columns, 1)
    return alike(a, (rows, inner)) and alike(b, (inner, columns))


ANY = Rule("", lambda *_: True)
ELEMENTWISE = Rule(
    "arrays of one shape, as it does not broadcast",
    lambda *shapes: all(alike(a, b) for a in shapes for b in shapes),
)
SCALED = Rule(
    "one element in `a`, and the other arrays of one shape",
    lambda a, x, out: prod(a) == 1 and alike(x, out),
)
DOT = Rule("`x` and `y` of one shape", lambda x, y, _: alike(x, y))
PRODUCT = Rule("the shapes (m, k), (k, n) and (m, n)", _is_product)
SPARSE = Rule(
    "one more offset than `y` has elements, and a column for each value",
    lambda offsets, columns, values, _, y: prod(offsets) == prod(y) + 1 and alike(columns, values),
)
CONVOLUTION = Rule(
    "square `weights`, and `image` and `out` of one shape",
    lambda image, weights, out: len(set(weights)) <= 1 and image == out,
)
