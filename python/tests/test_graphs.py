import json
import shutil

import numpy as np
import pytest

import perennial
from perennial import ITERATION, Binding, Graph, Param, Wire, tasks


def values(shape, dtype=np.float32):
    return np.random.default_rng(np.prod(shape)).integers(1, 9, shape).astype(dtype)


def result(runtime, make, shape, dtype):
    out, graph = runtime.zeros(shape, dtype), Graph(runtime)
    graph.add(make(out))
    graph.plan().run()
    return out.numpy()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_elementwise_tasks_agree_with_numpy(runtime, dtype):
    x, y = values(100, dtype), values(200, dtype)[100:]
    a, b = runtime.copy_of(x), runtime.copy_of(y)
    cases = [(name, (a, b), getattr(np, name)(x, y)) for name in BINARY]
    cases += [("abs", (runtime.copy_of(-x),), x), ("sqrt", (a,), np.sqrt(x)), ("copy", (a,), x)]
    cases += [("scale", (3, a), 3 * x), ("axpy", (3, a), 3 * x), ("fill", (2,), 0 * x + 2)]
    for name, arguments, wanted in cases:
        task = getattr(tasks, name)
        got = result(runtime, lambda out, f=task, a=arguments: f(*a, out.chunks(64)), 100, dtype)
        assert np.array_equal(got, wanted), name


BINARY = ["add", "subtract", "multiply", "divide", "minimum", "maximum"]


def test_sums_and_matrices_agree_with_numpy(runtime):
    def check(wanted, make):
        assert np.array_equal(result(runtime, make, np.shape(wanted), np.float32), wanted)

    x, m, n = values(50), values((3, 50)), values((50, 7))
    dx, dm, dn = map(runtime.copy_of, (x, m, n))
    check(x.sum(), lambda out: tasks.sum(dx, out))
    check(np.sqrt(x.sum()), lambda out: tasks.root_of_sum(dx, out))
    check(x @ x, lambda out: tasks.dot(dx, dx, out))
    check(m @ n, lambda out: tasks.matmul(dm, dn, out))
    check(m @ n, lambda out: tasks.matmul(dm, dn, out.grid(2, 4)))
    offsets = runtime.copy_of([0, 50, 100, 150], "uint32")
    columns = runtime.copy_of(np.tile(np.arange(50), 3), "uint32")
    check(m @ x, lambda out: tasks.csr(offsets, columns, dm, dx, out))
    check(m @ x, lambda out: tasks.csr_wide(offsets, columns, dm, dx, out))
    dot, kernel = np.zeros((5, 6), np.float32), values((3, 3))
    dot[2, 2] = 1
    image, weights = runtime.copy_of(dot).grid(2, 3).halo(1), runtime.copy_of(kernel)
    check(
        np.pad(kernel, ((1, 1), (1, 2))),
        lambda out: tasks.convolve(image, weights, 1, out.grid(2, 3)),
    )


def test_parameters_and_bindings(runtime):
    k, x, out = Param(1, "float32"), Binding(4, "float32"), runtime.zeros(4)
    graph = Graph(runtime)
    graph.add(tasks.scale(k, x, out))
    plan, given = graph.plan(), runtime.copy_of([1, 2, 3, 4], "float32")
    plan.run({k: 10, x: given})
    assert out.numpy().tolist() == [10, 20, 30, 40]
    plan.submit({x: given}, urgent=True).wait()
    assert out.numpy().tolist() == [1, 2, 3, 4]
    for wrong, error, words in [
        ({}, perennial.ArgumentError, "binding of 4 elements"),
        ({x: runtime.zeros(4, "int32")}, TypeError, r"Binding\(shape=\(4,\).* is int32"),
        ({x: runtime.zeros(3)}, ValueError, "too short"),
        ({x: out}, ValueError, "aliases"),
        ({x: given, k: "ten"}, TypeError, "takes float32, not str"),
        ({x: given, Param(0, "int32"): 1}, ValueError, "does not use"),
        ({x: runtime.zeros(5)}, ValueError, r"Binding\(shape=\(4,\).* has the shape \(5,\)"),
        ([given], TypeError, "`values` has to be a dict"),
        ({"x": given}, TypeError, "Param or a Binding"),
    ]:
        with pytest.raises(error, match=words):
            plan.run(wrong)


def test_a_loop_swaps_counts_and_moves_a_window(runtime):
    a, b = runtime.copy_of([1.0]), runtime.zeros(1, "float64")
    history, ran = runtime.zeros(6, "float64"), runtime.zeros(1, "int32")
    times, graph = Param(2, "uint32"), Graph(runtime)
    with graph.repeat(times, swap=[(a, b)], count_into=ran):
        graph.add(tasks.scale(2, a, b))
        graph.add(tasks.copy(b, history.window(ITERATION, 1, 1)))
    graph.plan().run({times: 5})
    assert (a.numpy(), ran.numpy()) == (32, 5)
    assert history.numpy().tolist() == [2, 4, 8, 16, 32, 0]


@pytest.mark.parametrize(
    ("how", "script", "iterations"), [("while_", [1, 1, 0, 1], 3), ("until", [0, 1, 0, 0], 2)]
)
def test_a_cell_ends_a_loop(runtime, how, script, iterations):
    script, cell = runtime.copy_of(script, "int32"), runtime.copy_of([1], "int32")
    ran, graph = runtime.zeros(1, "uint32"), Graph(runtime)
    with graph.repeat(4, count_into=ran, **{how: cell}):
        graph.add(tasks.copy(script.window(ITERATION, 1, 1), cell))
    graph.plan().run()
    assert ran.numpy() == iterations


def test_a_factor_in_an_array_is_read_when_its_node_runs(cpu):
    x, y, total = np.arange(8.0), np.zeros(8), np.zeros(())
    graph = Graph(cpu)
    graph.add(tasks.sum(x, total))
    graph.add(tasks.scale(total, x, cpu.borrow(y).chunks(3)))
    graph.add(tasks.axpy(total, x, y))
    graph.add(tasks.axpy(np.float64(2), x, y))
    graph.plan().run()
    assert np.array_equal(y, (28 + 28 + 2) * x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("cell", ["int32", "uint32"])
def test_a_solver_ends_its_own_loop(runtime, dtype, cell):
    """Steepest descent."""
    matrix, b = np.diag(np.arange(8, 16)) + 0.5, values(8, dtype)
    a, r = runtime.copy_of(matrix, dtype), runtime.copy_of(b[:, None])
    x, ar, rr, rar, step, back = (runtime.zeros(n, dtype) for n in [(8, 1), (8, 1), 1, 1, 1, 1])
    has_converged, ran = runtime.zeros(1, cell), runtime.zeros(1, cell)
    tolerance, graph = Param(1e-10, dtype), Graph(runtime)
    with graph.repeat(100, until=has_converged, count_into=ran):
        graph.add(tasks.matmul(a, r, ar))
        graph.add(tasks.dot(r, r, rr))
        graph.add(tasks.dot(r, ar, rar))
        graph.add(tasks.divide(rr, rar, step))
        graph.add(tasks.scale(-1, step, back))
        graph.add(tasks.axpy(step, r, x))
        graph.add(tasks.axpy(back, ar, r))
        graph.add(tasks.less(rr, tolerance, has_converged))
    graph.plan().run()
    assert 5 < ran.numpy() < 30
    assert np.allclose(x.numpy()[:, 0], np.linalg.solve(matrix, b), atol=1e-5)


def test_branches_nest(runtime):
    cell, out, graph = runtime.zeros(1, "int32"), runtime.zeros(1), Graph(runtime)
    graph.add(tasks.fill(-1, out))
    with graph.when(cell), graph.switch(cell) as case:
        for number in (3, 1):
            with case(number):
                graph.add(tasks.fill(10 * number, out))
    with graph.otherwise():
        graph.add(tasks.fill(7, out))
    plan = graph.plan()
    for selector, wanted in enumerate([7, 10, -1, 30, -1]):
        cell.upload(selector)
        plan.run()
        assert out.numpy() == wanted


def test_tiles_are_counted_at_run_time_and_meet_on_a_wire(runtime):
    x, parts, total = runtime.zeros(8), Wire(4, "float32"), runtime.zeros(1)
    tiles, graph = Param(0, "int32"), Graph(runtime)
    graph.add(tasks.fill(1, x.chunks(2)), tiles_from=tiles)
    graph.add(tasks.sum(x.ranges([(0, 1), (1, 2), (2, 5), (5, 8)]), parts.chunks(1)))
    graph.add(tasks.sum(parts, total))
    graph.plan().run({tiles: 3})
    assert total.numpy() == 6


def test_a_running_loop_talks_to_the_host(runtime):
    x, y, total = runtime.zeros(3), runtime.zeros(3), runtime.zeros(1)
    mailbox, doubles, totals = runtime.mailbox(3), runtime.outbox(3), runtime.outbox()
    graph = Graph(runtime)
    with graph.repeat(3):
        graph.receive(mailbox, x, new=True)
        graph.add(tasks.scale(2, x, y))
        graph.add(tasks.sum(x, total))
        graph.send(y, doubles)
        graph.send(total, totals)
    handle = graph.plan().submit()
    assert doubles.poll() is None
    for step in range(3):
        mailbox.post([step, 1, 2])
        assert doubles.get(np.inf).tolist() == [2 * step, 2, 4]
        assert totals.get(60) == step + 3
    handle.wait()
    with pytest.raises(perennial.WaitTimeoutError):
        totals.get(0.01)


def test_a_value_has_to_suit_its_mailbox_or_outbox(cpu):
    graph, x = Graph(cpu), cpu.zeros((2, 3))
    for build, error, words in [
        (lambda: graph.receive(cpu.mailbox(5), x), ValueError, r"`into`.*mailbox has \(5,\)"),
        (lambda: graph.send(x, cpu.outbox((3, 2))), ValueError, r"`value`.*outbox has \(3, 2\)"),
        (lambda: graph.receive(cpu.mailbox(6, "int32"), x), TypeError, "`into`.*has int32"),
        (lambda: graph.receive(cpu.outbox(6), x), TypeError, "`mailbox` has to be a Mailbox"),
        (lambda: graph.send(x, cpu.mailbox(6)), TypeError, "`outbox` has to be an Outbox"),
        (lambda: cpu.mailbox(4, "uint8"), TypeError, "`dtype` has to have 4 bytes"),
        (lambda: cpu.mailbox().post(1e40), OverflowError, "`value`.*does not fit float32"),
        (lambda: cpu.mailbox().post("1"), TypeError, "`value` has to be float32"),
    ]:
        with pytest.raises(error, match=words):
            build()


def test_a_binding_takes_fewer_rows_and_no_other_shape(cpu):
    batch, rows, graph = Binding((4, 3), "float32"), Param(4, "uint32"), Graph(cpu)
    graph.add(tasks.fill(1, batch.chunks(3)), tiles_from=rows)
    plan, short = graph.plan(), np.zeros((2, 3), np.float32)
    plan.run({batch: short, rows: 2})
    assert short.all()
    with pytest.raises(ValueError, match=r"has the shape \(3, 4\)"):
        plan.run({batch: cpu.zeros((3, 4))})


def test_partitions_and_traces(tmp_path):
    with perennial.Runtime(backend="cpu", blocks=3, partitions={"fast": 1}) as runtime:
        x, y, graph = runtime.zeros(4), runtime.zeros(4), Graph(runtime)
        first = graph.add(tasks.fill(1, x), name="première", on="fast")
        graph.add(tasks.fill(2, y), name="second", after=first, cost=1e-6)
        trace = graph.plan().trace(warm_up=1)
        graph.add(tasks.fill(2, y), on="slow")
        with pytest.raises(perennial.ArgumentError, match="slow"):
            graph.plan()
    assert [node.name for node in trace.critical_path] == ["première", "second"]
    assert trace.nodes[0].end <= trace.nodes[1].start <= trace.duration
    assert "fast" in repr(trace)
    trace.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text(encoding="utf-8"))["traceEvents"]
    assert "première" in [event.get("name") for event in events]


def test_a_failure_names_its_node_and_poisons_what_it_wrote(runtime):
    x, out, graph = runtime.zeros(4), runtime.zeros(2), Graph(runtime)
    graph.add(tasks.sum(x, out), name="culprit")
    with pytest.raises(perennial.TaskError, match="writes one element") as caught:
        graph.plan().run()
    assert (caught.value.node, caught.value.kind) == ("culprit", "Task")
    with pytest.raises(perennial.PoisonedError):
        out.numpy()
    out.upload([1, 2])
    assert out.numpy().tolist() == [1, 2]


def diamond(runtime):
    x, a, b, c = (runtime.zeros(4) for _ in range(4))
    graph = Graph(runtime)
    graph.add(tasks.scale(2, x, a), name="A")
    graph.add(tasks.multiply(x, x, b), name="B <&>")
    graph.add(tasks.add(a, b, c), name="C")
    return graph


def test_edges_follow_from_the_arrays(cpu):
    for drawn in (diamond(cpu), diamond(cpu).plan()):
        edges = [line.strip() for line in drawn.to_dot().splitlines() if "->" in line]
        assert edges == ["n0 -> n2;", "n1 -> n2;"]


@pytest.mark.skipif(not shutil.which("dot"), reason="NOT RUN, as Graphviz is missing")
def test_a_graph_draws_itself(cpu):
    svg = diamond(cpu)._repr_svg_()
    assert svg.count('class="edge"') == 2 and "B &lt;&amp;&gt;" in svg


def test_a_graph_that_is_built_wrongly_says_so(cpu):
    graph, cell, x = Graph(cpu), cpu.zeros(1, "int32"), cpu.zeros(1)
    outer = graph.add(tasks.fill(0, x))
    bare = perennial.Runtime(backend="cpu", blocks=1, tasks=False)

    def enter(block, inside=lambda _: None):
        with block as given:
            inside(given)

    def twice(case):
        for _ in range(2):
            with case(1):
                graph.add(tasks.fill(0, x))

    for build, error, words in [
        (graph.otherwise, ValueError, "straight after"),
        (lambda: graph.when(x), TypeError, "int32 or uint32"),
        (lambda: graph.when(cpu.zeros(2, "int32")), ValueError, "one element"),
        (lambda: graph.repeat(-1), ValueError, "`times`"),
        (lambda: graph.repeat(2**32), OverflowError, "`times`"),
        (lambda: graph.repeat(Param(-1, "int32")), TypeError, "`times` has to be uint32"),
        (lambda: graph.repeat(1, swap=(x, cell)), TypeError, "`swap` takes pairs"),
        (lambda: graph.repeat(1, while_=cell, until=cell), TypeError, "not both"),
        (lambda: enter(graph.repeat(1), lambda _: graph.plan()), ValueError, "still open"),
        (
            lambda: enter(graph.when(cell), lambda _: graph.add(tasks.fill(0, x), after=outer)),
            ValueError,
            "same graph",
        ),
        (
            lambda: enter(graph.switch(cell), lambda _: graph.add(tasks.fill(0, x))),
            ValueError,
            "one of its cases",
        ),
        (lambda: enter(graph.switch(cell), twice), ValueError, "twice"),
        (lambda: graph.add(tasks.fill), TypeError, "`call`.*with its arguments"),
        (lambda: graph.add(tasks.fill(0, x), name=1), TypeError, "`name`"),
        (lambda: graph.add(tasks.fill(0, x), on=1), TypeError, "`on`"),
        (lambda: graph.add(tasks.fill(0, x), cost="1"), TypeError, "`cost`"),
        (lambda: graph.add(tasks.fill(0, x), after=None), ValueError, "`after`"),
        (lambda: Graph(bare).add(tasks.fill(0, x)), ValueError, "no `fill`.*`tasks=False`"),
        (lambda: graph.add(tasks.fill(0.5, cell)), TypeError, "`value` of `fill` takes int32"),
        (lambda: graph.add(tasks.scale(Param(1, "int32"), x, x)), TypeError, "`a` of `scale`"),
        (lambda: graph.add(tasks.scale(cpu.zeros(2), x, x)), ValueError, "one element in `a`"),
        (lambda: graph.add(tasks.less(x, 1, x)), TypeError, "`out`.*uint32 or int32"),
        (lambda: graph.add(tasks.fill(np.zeros(()), x)), TypeError, "`value`.*is an array"),
        (lambda: graph.add(tasks.less(x, x, cell)), TypeError, "`limit`.*is an array"),
        (lambda: graph.repeat(np.ones((), np.uint32)), TypeError, "`times`.*is an array"),
        (lambda: x.slice(0, 2), IndexError, "outside 1 elements"),
        (lambda: x.chunks(-1), ValueError, "negative"),
        (lambda: x.ranges([(-1, 1)]), ValueError, "`ranges` cannot be negative"),
        (lambda: cpu.zeros((2**40, 2**40)), OverflowError, "`shape`"),
    ]:
        with pytest.raises(error, match=words):
            build()
