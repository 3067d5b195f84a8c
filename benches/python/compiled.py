"""PyTorch functions: eager, compiled, as a CUDA Graph, and on the resident kernel."""

from collections.abc import Callable
from typing import Any

import perennial
import torch
from perennial._steering import steered
from timing import Groups
from torch import Tensor, nn

Work = tuple[Callable[..., Any], list[Tensor]]


def solver() -> Work:
    """Four iterations of conjugate gradients for Poisson's equation on a 32×32 grid."""

    def step(b: Tensor) -> Tensor:
        x, r, p, norm = torch.zeros_like(b), b, b, (b * b).sum()
        for _ in range(4):
            q = nn.functional.pad(p, (1, 1, 1, 1))
            product = 4 * p - q[:-2, 1:-1] - q[2:, 1:-1] - q[1:-1, :-2] - q[1:-1, 2:]
            alpha = norm / (p * product).sum()
            x, r, old = x + alpha * p, r - alpha * product, norm
            norm = (r * r).sum()
            p = r + norm / old * p
        return x

    return step, [torch.randn(32, 32)]


def policy() -> Work:
    """Four layers of width 256 at batch 1."""
    sizes = [(64, 256), (256, 256), (256, 256), (256, 16)]
    layers = [layer for size in sizes for layer in (nn.Linear(*size), nn.Tanh())]
    return nn.Sequential(*layers), [torch.randn(1, 64)]


def gru() -> Work:
    """Eight steps of a GRU of width 64."""
    cell = nn.GRUCell(64, 64)

    def steps(inputs: Tensor, state: Tensor) -> Tensor:
        for x in inputs:
            state = cell(x, state)
        return state

    return steps, [torch.randn(8, 1, 64), torch.randn(1, 64)]


class Layer(nn.Module):
    """A transformer layer for one token: width 256, four heads, and a cache of 128 tokens."""

    def __init__(self) -> None:
        super().__init__()
        self.query, self.out = (
            nn.Linear(256, 256, bias=False),
            nn.Linear(256, 256, bias=False),
        )
        self.up, self.down = (
            nn.Linear(256, 1024, bias=False),
            nn.Linear(1024, 256, bias=False),
        )
        self.first, self.second = nn.RMSNorm(256), nn.RMSNorm(256)
        self.keys, self.values = torch.randn(1, 4, 128, 64), torch.randn(1, 4, 128, 64)

    def forward(self, x: Tensor) -> Tensor:
        query = self.query(self.first(x)).view(1, 4, 1, 64)
        seen = nn.functional.scaled_dot_product_attention(query, self.keys, self.values)
        x = x + self.out(seen.reshape(1, 256))
        return x + self.down(nn.functional.silu(self.up(self.second(x))))


def transformer() -> Work:
    return nn.Sequential(Layer(), Layer()), [torch.randn(1, 256)]


WORKS = {work.__name__: work for work in (solver, policy, gru, transformer)}


def groups(work: Callable[[], Work]) -> Groups:
    """Each way returns when the result is there. The graph reads its inputs in place, with no copy."""
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    with torch.device("cuda"):
        function, inputs = work()
    # This is what `perennial.compile` gives as `reference`, and it starts no runtime.
    reference = steered(function)
    reference(*inputs)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        output = reference(*inputs)
    wait, replay = torch.cuda.current_stream().synchronize, graph.replay
    yield {"a CUDA Graph, before any runtime": lambda: (replay(), wait())}

    fast = perennial.compile(function, *inputs)
    plan = fast.plan
    assert plan is not None
    assert torch.equal(fast(*inputs), output), "the bits differ"
    yield {
        "a CUDA Graph": lambda: (replay(), wait()),
        "perennial": lambda: fast(*inputs),
        "perennial's plan, not ordered": lambda: plan.run(ordered=False),
    }

    reduced = torch.compile(function, mode="reduce-overhead", dynamic=False)
    for _ in range(3):
        torch.testing.assert_close(reduced(*inputs), output, rtol=1e-3, atol=1e-3)
    yield {
        "eager": lambda: (function(*inputs), wait()),
        "reduce-overhead": lambda: (reduced(*inputs), wait()),
    }
