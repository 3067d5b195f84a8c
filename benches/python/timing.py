"""Times calls from Python, and prints the results as a table."""

import time
from collections.abc import Callable, Iterator

import numpy as np

Ways = dict[str, Callable[[], object]]
Groups = Iterator[Ways]
"""Each group is timed before the next is set up, because what else a process has run can slow a CUDA Graph."""


def microseconds(call: Callable[[], object], seconds: float) -> list[float]:
    """The time of each call that is made in `seconds`."""
    times, clock = [], time.perf_counter
    end = clock() + seconds
    while (began := clock()) < end:
        call()
        times.append((clock() - began) * 1e6)
    return times


def report(work: str, ways: Ways, rounds: int = 3, seconds: float = 0.05) -> None:
    """The ways take turns, and each has the median of its best round."""
    times: dict[str, list[list[float]]] = {name: [] for name in ways}
    for _ in range(rounds):
        for name, call in ways.items():
            # A resident kernel of the way before has parked by then.
            time.sleep(0.005)
            microseconds(call, seconds / 2)
            times[name].append(microseconds(call, seconds))
    for name, each_round in times.items():
        p50 = min(float(np.median(one)) for one in each_round)
        p99, most = np.percentile(np.concatenate(each_round), [99, 100])
        print(
            f"{work:12} {name:34} p50 {p50:8.2f}  p99 {p99:8.2f}  max {most:9.1f} us",
            flush=True,
        )
