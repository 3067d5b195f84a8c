"""Memory that a runtime knows: its own, and that of other libraries' arrays."""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _core
from ._checks import Shape, shape_of
from ._data import Region
from ._engine import CPU, CUDA, MANAGED, PINNED, Engine
from ._errors import ArgumentError
from ._types import BY_DLPACK, Type, type_of

_ALIGNED = 256
"""Stands for the address of a runtime's own buffer, whose alignment is all that matters."""


class Array(Region):
    """Contiguous memory of one runtime. `Runtime.zeros`, `copy_of` and `borrow` make one.

    `torch.from_dlpack`, `cupy.from_dlpack` and `numpy.from_dlpack` see it with no copy.
    """

    def __init__(
        self,
        engine: Engine,
        buffer: _core.Buffer,
        element: Type,
        shape: tuple[int, ...],
        device: tuple[int, int],
        lent: _core.Tensor | None = None,
    ) -> None:
        address, is_read_only = (lent.address, lent.is_read_only) if lent else (_ALIGNED, False)
        super().__init__(buffer.region(), element, shape, address, is_read_only)
        self._engine = engine
        self._buffer = buffer
        self._device = device
        # Whether work in another library's stream may be using it.
        self._is_shared = lent is not None

    def _check_runtime(self, engine: Engine, what: str) -> None:
        if self._engine is not engine:
            raise ValueError(f"{what} belongs to another runtime")

    def numpy(self) -> NDArray[Any]:
        """A copy on the host, taken once the work that writes it has ended."""
        dtype = self._type.numpy()
        if self._is_shared:
            self._engine.core.drain()
        return np.frombuffer(self._buffer.download(self._engine.core), dtype).reshape(self.shape)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("this makes a copy: `numpy.from_dlpack` shares the memory")
        return np.asarray(self.numpy(), dtype)

    def upload(self, values: ArrayLike) -> None:
        """Replaces all elements, once the work that uses them has ended.

        This also mends an array that a failed submission left unfinished.
        """
        if self._is_read_only:
            raise ValueError("the array is read-only")
        data = to_bytes(values, self._type, self.shape, "`values`")
        if self._is_shared:
            self._engine.core.drain()
        self._buffer.upload(self._engine.core, data)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        # There is nothing to make `stream` wait for: `submit` has made the current streams wait.
        self._is_shared = True
        layout = SimpleNamespace(
            shape=self.shape,
            dtype=self._type.dlpack,
            device=self._device,
            is_read_only=self._is_read_only,
        )
        return self._buffer.export(layout, max_version, dl_device, copy)


def to_bytes(values: ArrayLike, element: Type, shape: tuple[int, ...], what: str) -> bytes:
    """`values` as elements of that type and shape. A float may be rounded, and nothing else changes."""
    given, dtype = np.asarray(values), element.numpy()
    if given.shape != shape and not given.size == math.prod(shape) == 1:
        raise ValueError(f"{what} has the shape {given.shape}, and {shape} is needed")
    if given.dtype == dtype:
        return given.tobytes()
    are_integers = given.dtype.kind in "iu" and element.is_integer
    try:
        with np.errstate(over="raise"):
            converted = given.astype(dtype, casting="unsafe" if are_integers else "same_kind")
        if not are_integers or np.array_equal(converted, given):
            return converted.tobytes()
    except TypeError:
        raise TypeError(f"{what} has to be {element.name}, and is {given.dtype}") from None
    except FloatingPointError:
        pass
    raise OverflowError(f"{what} has a number that does not fit {element.name}")


def allocate(engine: Engine, shape: Shape, dtype: Any, is_pinned: bool) -> Array:
    """An array of zeros."""
    element, lengths = type_of(dtype), shape_of(shape)
    buffer = _core.Buffer(engine.core, element.core, math.prod(lengths), is_pinned)
    return Array(engine, buffer, element, lengths, (CPU, 0) if is_pinned else engine.device)


def _place(device: tuple[int, int]) -> str:
    places = {
        CPU: "the CPU",
        PINNED: "the CPU",
        CUDA: f"GPU {device[1]}",
        MANAGED: "managed memory",
    }
    return places.get(device[0], f"a device of DLPack's type {device[0]}")


def borrow(engine: Engine, array: Any, what: str) -> Array:
    """Another library's array, with no copy. An error begins with `what`."""
    if isinstance(array, Array):
        array._check_runtime(engine, what)
        return array
    if not hasattr(array, "__dlpack__"):
        raise TypeError(f"{what} has to be an array, and is {type(array).__name__}")
    # PyTorch exports such a view as if it were the plain tensor.
    if any(getattr(array, flag, bool)() for flag in ("is_conj", "is_neg")):
        raise ValueError(f"{what} is a conjugated or negated view: resolve it first")
    try:
        # PyTorch's export holds the tensor and not its memory, which `tensor.data = other` would free.
        # No such assignment can reach a detached view.
        tensor = _core.Tensor(array.detach() if hasattr(array, "detach") else array)
    except (BufferError, RuntimeError) as error:
        # PyTorch's message goes on with a C++ backtrace.
        cause = str(error).partition("\n")[0]
        raise TypeError(f"{what} cannot be shared by DLPack: {cause}") from None
    element, shape = BY_DLPACK.get(tensor.dtype), tuple(tensor.shape)
    if element is None:
        raise TypeError(f"{what} has the dtype {array.dtype}, which Perennial lacks")
    if _place(tensor.device) != _place(engine.device):
        remedy = ': move it, or use `Runtime(backend="cpu")`' if tensor.device[0] == CPU else ""
        here, there = _place(tensor.device), _place(engine.device)
        raise ValueError(f"{what} is on {here}, and the runtime is on {there}{remedy}")
    if not tensor.is_contiguous:
        strides = tuple(tensor.strides)
        raise ValueError(
            f"{what} is not contiguous: its shape is {shape}, and its strides are {strides} elements"
        )
    # The same memory is the same buffer, however often it is given. A loop's `swap` needs that.
    key = tensor.address, math.prod(shape), element.name
    if (first := engine.borrowed.get(key)) is not None:
        again = Array(engine, first._buffer, element, shape, engine.device, tensor)
        again._whole = first
        return again
    try:
        buffer = _core.Buffer.borrow(engine.core, element.core, tensor)
    except ArgumentError as error:
        error.args = (f"{what}: {error}",)
        raise
    engine.borrowed[key] = first = Array(engine, buffer, element, shape, engine.device, tensor)
    return first
