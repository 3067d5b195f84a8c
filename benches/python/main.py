"""Round trips from Python. It needs the package, PyTorch, CuPy and a GPU that nothing else is using."""

import argparse
import subprocess
import sys
from collections.abc import Callable
from functools import partial

import compiled
import neighbours
import raw_kernels
import stage
import torch
from timing import Groups, report

GROUPS: dict[str, Callable[[], Groups]] = {
    "diamond": raw_kernels.groups,
    **{name: partial(compiled.groups, work) for name, work in compiled.WORKS.items()},
    "stage": stage.groups,
}
NAMES = [*GROUPS, "neighbours"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    names = parser.parse_args().only
    if len(names) > 1:
        # Each has a process of its own, where no other's runtime has slowed its CUDA Graph.
        for name in names:
            subprocess.run([sys.executable, __file__, "--only", name], check=True)
        return
    (name,) = names
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    if name == "neighbours":
        neighbours.report()
    else:
        for ways in GROUPS[name]():
            report(name, ways)


if __name__ == "__main__":
    main()
