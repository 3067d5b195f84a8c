"""Checks of arguments, for errors that name them. `what` is the name that an error begins with."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, SupportsIndex, TypeVar

import numpy as np

Shape = SupportsIndex | Iterable[SupportsIndex]
T = TypeVar("T")


def expect(value: object, classes: type | tuple[type, ...], what: str, wanted: str) -> None:
    """Refuses a value that is of none of `classes`, which `wanted` puts into words."""
    if not isinstance(value, classes):
        raise TypeError(f"{what} has to be {wanted}, and is {type(value).__name__}")


def speaks_dlpack(value: object) -> bool:
    """Whether it is an array. NumPy's scalars are not, though some have the method."""
    return hasattr(value, "__dlpack__") and not isinstance(value, np.generic)


def constant(value: T, what: str) -> T:
    """Refuses an array for a number that is built into a graph, where later writes would not reach it."""
    if speaks_dlpack(value):
        raise TypeError(f"{what} has to be a number, and is an array, which may yet change")
    return value


def count(value: SupportsIndex, what: str, bits: int = 63) -> int:
    """A whole number that is not negative, and that fits `bits`."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{what} has to be a whole number, and is {type(value).__name__}") from None
    if number < 0:
        raise ValueError(f"{what} cannot be negative, and is {number}")
    if number >> bits:
        raise OverflowError(f"{what} has to be below 2**{bits}, and is {number}")
    return number


def shape_of(shape: Shape, what: str = "`shape`", bits: int = 63) -> tuple[int, ...]:
    """A length, or several, as a tuple."""
    given = shape if isinstance(shape, Iterable) else [shape]
    lengths = tuple(count(length, f"a length of {what}", bits) for length in given)
    count(math.prod(lengths), f"the size of {what}")
    return lengths


def pairs(given: Iterable[Any], what: str, check: Callable[[Any, str], T]) -> list[tuple[T, T]]:
    """Pairs of what `check` makes of each member."""
    try:
        members = [(first, second) for first, second in given]
    except (TypeError, ValueError) as error:
        raise TypeError(f"{what} takes pairs, as in `[(a, b)]`") from error
    what = f"a member of {what}"
    return [(check(first, what), check(second, what)) for first, second in members]
