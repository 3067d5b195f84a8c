"""A,B→C on 4,096 floats."""

from collections.abc import Callable
from typing import Any

import bare
import cupy
import numpy as np
import torch
from perennial import Graph, Kernel, Runtime, read, write
from timing import Groups, Ways

N, THREADS = 4096, 256
BLOCKS = N // THREADS
SOURCE = """
#define I (blockIdx.x * blockDim.x + threadIdx.x)
extern "C" __global__ void twice(const float *x, float *a) { a[I] = 2 * x[I]; }
extern "C" __global__ void square(const float *x, float *b) { b[I] = x[I] * x[I]; }
extern "C" __global__ void add(const float *a, const float *b, float *c) { c[I] = a[I] + b[I]; }
"""


def _captured(stream: Any, launches: Callable[[], None]) -> Callable[[], object]:
    with stream:
        stream.begin_capture()
        launches()
        launch, wait = stream.end_capture().launch, stream.synchronize
    return lambda: (launch(stream), wait())


def _function(x: torch.Tensor) -> torch.Tensor:
    return 2 * x + x * x


def groups() -> Groups:
    x = cupy.asarray(np.arange(N, dtype=np.float32))
    a, b, c = (cupy.zeros(N, np.float32) for _ in range(3))
    raw = [cupy.RawKernel(SOURCE, name) for name in ("twice", "square", "add")]
    steps = list(zip(raw, [(x, a), (x, b), (a, b, c)], strict=True))
    stream, side = (
        cupy.cuda.Stream(non_blocking=True),
        cupy.cuda.Stream(non_blocking=True),
    )

    def launch(index: int) -> None:
        steps[index][0]((BLOCKS,), (THREADS,), steps[index][1])

    def line() -> None:
        for index in range(3):
            launch(index)

    def fork() -> None:
        side.wait_event(stream.record())
        launch(0)
        with side:
            launch(1)
        stream.wait_event(side.record())
        launch(2)

    line()
    wanted = c.get()

    def checked(ways: Ways) -> Ways:
        for name, way in ways.items():
            c.set(np.zeros_like(wanted))
            cupy.cuda.Device().synchronize()
            way()
            assert np.array_equal(c.get(), wanted), name
        return ways

    yield checked(
        {
            "CuPy's graph, as a line": _captured(stream, line),
            "CuPy's graph, with a fork": _captured(stream, fork),
        }
    )

    graph = Graph(Runtime(backend="cuda", tasks=False))
    for kernel, (*inputs, output) in steps:
        launched = Kernel.from_cupy(kernel)[BLOCKS, THREADS]
        graph.add(launched(*map(read, inputs), write(output)))
    run = graph.plan().run
    yield checked(
        {
            "perennial": run,
            "perennial, not ordered": lambda: run(ordered=False),
            "floor": bare.floor((x, a, b, c), BLOCKS, THREADS),
        }
    )

    tensor, wait = torch.from_dlpack(x), torch.cuda.current_stream().synchronize
    reduced = torch.compile(_function, mode="reduce-overhead", dynamic=False)
    for _ in range(3):
        reduced(tensor)
    yield {
        "eager": lambda: (_function(tensor), wait()),
        "reduce-overhead": lambda: (reduced(tensor), wait()),
    }
