"""A plan, another library's kernel in a stream, and a second plan. Each adds one to a number.

The floor is a resident kernel that does nothing else, with the same calls of the driver: the question
whether the stream is empty, a wait and a write.
"""

from collections.abc import Callable

import cupy
import cupyx
import numpy as np
from cuda.bindings import driver
from perennial import Graph, Kernel, Runtime
from timing import Groups, Ways

SOURCE = """
extern "C" __global__ void bump(unsigned *x) { *x += 1; }

// Says whether `word` reaches `value` within about a millisecond.
__device__ bool reaches(volatile unsigned *word, unsigned value) {
    for (long long end = clock64() + 2000000; clock64() < end;)
        if (*word >= value) return true;
    return false;
}

// `done` counts the half rounds. It leaves when it is idle, and goes on from there when it is launched.
extern "C" __global__ void bare(volatile unsigned *bell, volatile unsigned *first, volatile unsigned *gate,
                                volatile unsigned *second, volatile unsigned *x, unsigned *done) {
    for (unsigned half = *done, round; reaches(half % 2 ? gate : bell, round = half / 2 + 1); *done = ++half) {
        *x += 1;
        __threadfence();
        *(half % 2 ? second : first) = round;
    }
}
"""
BUMP, BARE = cupy.RawKernel(SOURCE, "bump"), cupy.RawKernel(SOURCE, "bare")


def _floor(is_on_device: bool) -> Callable[[], None]:
    """The words that the stream waits on and writes are in device memory, or else pinned."""
    pinned, device = cupyx.zeros_pinned(256, np.uint32), cupy.zeros(256, np.uint32)
    words, base = memoryview(pinned), pinned.ctypes.data
    first, gate = (
        at + (device.data.ptr if is_on_device else base) for at in (256, 512)
    )
    x, done = device[:1], device[192:]
    arguments = (*map(np.uint64, (base, first, gate, base + 768)), x, done)
    own, stream = cupy.cuda.Stream(non_blocking=True), driver.CUstream(0)
    is_busy, count = cupy.cuda.runtime.streamQuery, 0
    BARE.compile()
    BUMP.compile()

    def call() -> None:
        nonlocal count
        while is_busy(0):
            pass
        words[0] = count = count + 1
        driver.cuStreamWaitValue32(stream, first, count, 0)
        BUMP((1,), (1,), (x,))
        driver.cuStreamWriteValue32(stream, gate, count, 0)
        spins = 0
        while words[192] != count:
            if (spins := spins + 1) % 4096 == 0 and own.done:
                with own:
                    BARE((1,), (1,), arguments)

    for _ in range(10):
        call()
    assert int(x[0]) == 30
    return call


def groups() -> Groups:
    x, wait = cupy.zeros(1, np.uint32), cupy.cuda.get_current_stream().synchronize

    def launches(count: int) -> None:
        for _ in range(count):
            BUMP((1,), (1,), (x,))
        wait()

    yield {
        "the stage alone, synchronised": lambda: launches(1),
        "three launches, synchronised": lambda: launches(3),
    }

    x.fill(0)
    graph = Graph(Runtime(backend="cuda", tasks=False))
    graph.add(Kernel.from_cupy(BUMP)[1, 1](x))
    first, second = graph.plan(), graph.plan()

    def staged(start: Callable[[], object]) -> None:
        start()
        BUMP((1,), (1,), (x,))
        second.run()

    ours: Ways = {
        "perennial, submit and run": lambda: staged(first.submit),
        "perennial, run and run": lambda: staged(first.run),
    }
    for way in ours.values():
        way()
    assert int(x[0]) == 6
    yield {
        "floor, pinned words": _floor(False),
        "floor, device words": _floor(True),
        **ours,
    }
