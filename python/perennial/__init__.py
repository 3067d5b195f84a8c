"""Graphs of short GPU steps on one resident kernel, for PyTorch, CuPy and Triton.

Make a `Runtime`, add `tasks` and `Kernel`s to a `Graph`, and run its `Plan` as often as you like.
`compile` does all that for a PyTorch function. With no GPU, the ready-made tasks run on the CPU.
"""

from . import _core, tasks
from ._array import Array
from ._call import Call
from ._channels import Mailbox, Outbox
from ._compile import Compiled, compile
from ._core import Handle
from ._data import ITERATION, Binding, Param, Region, Wire
from ._errors import (
    ArgumentError,
    CancelledError,
    ClosedError,
    Error,
    FallbackWarning,
    ForkError,
    NoGpuError,
    OutOfMemoryError,
    PoisonedError,
    TaskError,
    UnsupportedError,
    WaitTimeoutError,
)
from ._graph import Graph
from ._kernels import Kernel, read, write
from ._nodes import Node
from ._plan import Plan
from ._runtime import Info, Runtime
from ._trace import NodeTime, Trace

__version__ = _core.VERSION
__all__ = [
    "ITERATION",
    "ArgumentError",
    "Array",
    "Binding",
    "Call",
    "CancelledError",
    "ClosedError",
    "Compiled",
    "Error",
    "FallbackWarning",
    "ForkError",
    "Graph",
    "Handle",
    "Info",
    "Kernel",
    "Mailbox",
    "NoGpuError",
    "Node",
    "NodeTime",
    "OutOfMemoryError",
    "Outbox",
    "Param",
    "Plan",
    "PoisonedError",
    "Region",
    "Runtime",
    "TaskError",
    "Trace",
    "UnsupportedError",
    "WaitTimeoutError",
    "Wire",
    "compile",
    "read",
    "tasks",
    "write",
]
