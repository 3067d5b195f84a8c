"""A runtime, and the memory and mailboxes that it makes."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real
from types import NoneType, SimpleNamespace, TracebackType
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from . import _core
from ._array import Array, allocate, borrow
from ._channels import Mailbox, Outbox
from ._checks import Shape, count, expect
from ._engine import Engine

if TYPE_CHECKING:
    from typing_extensions import Self

_RESIDENCY = 0.005
"""The default of `max_residency`."""


@dataclass(frozen=True)
class Info:
    """What a runtime runs on."""

    backend: str
    """`"cuda"` or `"cpu"`."""
    device: str
    """The GPU's name, or `"CPU"`."""
    fallback: str | None
    """Why it took the CPU, if it had no choice."""
    blocks: int
    threads: int


def _default_blocks(backend: str, device: int) -> int | None:
    """Leaves a few multiprocessors free, so that a framework's kernels never wait for ours."""
    chosen = os.environ.get("PERENNIAL_BACKEND") if backend == "auto" else backend
    if chosen == "cpu" or os.environ.get("PERENNIAL_BLOCKS"):
        return None
    gpus = _core.Runtime.gpus()
    if device >= len(gpus):
        return None
    multiprocessors = gpus[device]
    return max(1, multiprocessors - max(1, multiprocessors // 32))


class Runtime:
    """One resident kernel on one GPU, or its like on CPU threads. Use one for each GPU.

    It closes at the end of a `with` block, or when nothing that was made with it is left. Both wait for
    the work in flight. An exception that leaves the block cancels that work, and so does Python's exit.

    Args:
        backend: `"auto"` takes the GPU if there is one, unless `PERENNIAL_BACKEND` says otherwise.
        device: Which GPU.
        tasks: Whether it has the ready-made tasks. Without them, it and its kernels compile far sooner.
        threads: The threads in each block. A kernel with barriers cannot have more in its own.
        blocks: How many blocks run tasks. The default leaves a few multiprocessors to other kernels.
        partitions: Blocks that are reserved for the nodes that name them in `on=`: a count, or text
            such as `"25%"`, `"0..8"` or `"even"`.
        keep_warm: The seconds for which an idle kernel stays. Make it longer than the period of a
            paced loop. `math.inf` is for ever.
        max_residency: The seconds after which the kernel leaves for a moment, even if it is busy.
            Calls such as `torch.cuda.synchronize()` wait for that. The default is 5 ms, or no limit
            if `keep_warm` is longer than that.
    """

    def __init__(
        self,
        *,
        backend: Literal["auto", "cuda", "cpu"] = "auto",
        device: int = 0,
        tasks: bool = True,
        threads: Literal[256, 1024] = 256,
        blocks: int | None = None,
        partitions: Mapping[str, int | str] | None = None,
        keep_warm: float = 0.001,
        max_residency: float | None = None,
    ) -> None:
        if backend not in ("auto", "cuda", "cpu"):
            raise ValueError(f"`backend` is 'auto', 'cuda' or 'cpu', not {backend!r}")
        if threads not in (256, 1024):
            raise ValueError(f"`threads` is 256 or 1024, not {threads!r}")
        expect(keep_warm, Real, "`keep_warm`", "a number of seconds")
        expect(max_residency, (Real, NoneType), "`max_residency`", "a number of seconds")
        expect(partitions, (Mapping, NoneType), "`partitions`", "a dict")
        for name in partitions or {}:
            expect(name, str, "a key of `partitions`", "text")
        device = count(device, "`device`", 32)
        if blocks is None:
            blocks = _default_blocks(backend, device)
        if max_residency is None:
            max_residency = _RESIDENCY if keep_warm <= _RESIDENCY else math.inf
        settings = SimpleNamespace(
            backend=backend,
            device=device,
            has_tasks=bool(tasks),
            is_wide=threads == 1024,
            blocks=None if blocks is None else count(blocks, "`blocks`", 32),
            partitions=[(name, str(share)) for name, share in (partitions or {}).items()],
            park_after=None if keep_warm == math.inf else keep_warm,
            max_residency=None if max_residency == math.inf else max_residency,
        )
        core = _core.Runtime(settings)
        self.info = Info(**core.info())
        self._engine = Engine(core, device if self.info.backend == "cuda" else None)

    def borrow(self, array: Any) -> Array:
        """An array of PyTorch, CuPy or NumPy, with no copy. It is kept alive while it is in use.

        Nodes and bindings take such arrays as they are. Borrow one to cut it into tiles, or to save the
        time that this takes in each submission.
        """
        return borrow(self._engine, array, "the array")

    def zeros(self, shape: Shape, dtype: Any = "float32", *, pinned: bool = False) -> Array:
        """A new array on the device. If it is `pinned`, it is on the host, and tasks reach it there."""
        return allocate(self._engine, shape, dtype, pinned)

    def copy_of(self, values: ArrayLike, dtype: Any = None) -> Array:
        """A new array on the device, with values from the host."""
        given = np.asarray(values)
        array = self.zeros(given.shape, given.dtype.name if dtype is None else dtype)
        array.upload(given)
        return array

    def mailbox(self, shape: Shape = (), dtype: Any = "float32") -> Mailbox:
        """A mailbox for values of up to 8 KiB, whose elements have 4 bytes or more."""
        return Mailbox(self._engine, shape, dtype)

    def outbox(self, shape: Shape = (), dtype: Any = "float32", *, capacity: int = 64) -> Outbox:
        """A queue for `capacity` values whose elements have 4 bytes or more."""
        return Outbox(self._engine, shape, dtype, capacity)

    @property
    def is_resident(self) -> bool:
        """Whether the kernel is on the GPU now."""
        return self._engine.core.is_resident()

    @property
    def launches(self) -> int:
        """How many times the kernel has been launched."""
        return self._engine.core.launches()

    @contextmanager
    def pause(self) -> Iterator[None]:
        """Keeps the kernel off the GPU during a `with` block. Do not wait for a submission in it."""
        pause = self._engine.core.pause()
        try:
            yield
        finally:
            pause.resume()

    def close(self, *, cancel: bool = False) -> None:
        """Finishes the work in flight, or cancels it, and stops the kernel. Arrays stay readable.

        A submission that is left waiting for a mailbox or an outbox fails, as its handle will say.
        """
        self._engine.core.close(cancel)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close(cancel=error is not None)

    def __repr__(self) -> str:
        return f"<perennial.Runtime on {self.info.device}, {self.info.blocks} blocks>"
