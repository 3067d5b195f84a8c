"""The inputs of a compiled function: what each has to be, and where the kernels find it."""

from __future__ import annotations

import sys
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from . import _core
from ._types import BY_NAME


def _span(tensor: torch.Tensor) -> range:
    storage = tensor.untyped_storage()
    return range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())


class Constant:
    """An input that is no tensor. It is compiled in."""

    def __init__(self, index: int, example: Any) -> None:
        if any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(example)):
            raise TypeError(f"input {index} holds tensors: give each as an input of its own")
        self.index = index
        self.own = example

    def check(self, given: Any) -> None:
        """Refuses another value."""
        if given is not self.own and (type(given) is not type(self.own) or given != self.own):
            raise ValueError(f"input {self.index} is {given!r}, and was compiled as {self.own!r}")


class TensorInput:
    """A tensor. Kernels get the caller's address as a parameter, or else that of a copy in `own`."""

    def __init__(self, index: int, example: torch.Tensor) -> None:
        self.index = index
        self.own = example.detach().clone()
        self._span = _span(self.own)
        self._version = self.own._version
        # The parameters that point into it, by their offset in bytes.
        self._pointers: dict[int, _core.Param] = {}

    @property
    def is_written(self) -> bool:
        """Whether the function writes it. Ask once that has run, and before anything is copied."""
        return self.own._version != self._version

    def pointer(self, argument: bytes) -> _core.Param | None:
        """The parameter to put in the place of a kernel's argument, if that points into this input."""
        address = int.from_bytes(argument, sys.byteorder)
        if len(argument) != 8 or address not in self._span:
            return None
        made = _core.Param(BY_NAME["uint64"].core, argument)
        return self._pointers.setdefault(address - self._span.start, made)

    def holds(self, tensor: torch.Tensor) -> bool:
        """Whether `tensor` is a view of `own`."""
        return tensor.data_ptr() in self._span

    def demands(self, outputs: Any) -> _core.Input:
        """What a tensor has to be for the kernels to use it in place."""
        # The last call's output would be overwritten while it is being read.
        barred = [_span(leaf) for leaf in tree_leaves(outputs) if isinstance(leaf, torch.Tensor)]
        # An output that is a view of this input is a view of `own`, so only that will do.
        if self._span in barred:
            barred = [range(2**64 - 1)]
        ranges = [(span.start, span.stop) for span in barred]
        return _core.Input(self.index, self.own, ranges, list(self._pointers.items()))

    def check(self, given: Any) -> None:
        """Refuses what not even a copy would make fit."""
        own, name = self.own, f"input {self.index}"
        if not isinstance(given, torch.Tensor):
            raise TypeError(f"{name} is {type(given).__name__}, and was compiled as a tensor")
        if given.dtype is not own.dtype:
            raise TypeError(f"{name} is {given.dtype}, and was compiled as {own.dtype}")
        if given.shape != own.shape:
            shapes = f"{tuple(given.shape)}, and was compiled for {tuple(own.shape)}"
            raise ValueError(f"{name} has the shape {shapes}")
        if given.device != own.device:
            raise ValueError(f"{name} is on {given.device}, and was compiled for {own.device}")
