"""Mistakes with the `with` blocks of loops and branches, and the graph that is left after them."""

from contextlib import contextmanager

import pytest

from perennial import Graph, tasks


class Counting:
    """A graph whose nodes each add something to a total."""

    def __init__(self, runtime):
        self.graph, self.cell = Graph(runtime), runtime.copy_of([1], "int32")
        self.one, self.total = runtime.copy_of([1.0]), runtime.copy_of([0.0])

    def add(self, amount, **options):
        return self.graph.add(tasks.axpy(amount, self.one, self.total), **options)

    def result(self, cell=1):
        self.cell.upload(cell)
        self.total.upload(0)
        self.graph.plan().run()
        return self.total.numpy()[0]


@pytest.fixture
def counting(cpu):
    return Counting(cpu)


@contextmanager
def interrupted(block):
    with pytest.raises(KeyError), block as given:
        yield given
        raise KeyError


def test_a_loop_that_an_exception_leaves_is_taken_back(counting):
    graph = counting.graph
    counting.add(1)
    with interrupted(graph.repeat(3)) as loop:
        counting.add(100)
    with pytest.raises(ValueError, match="`after`"):
        counting.add(1000, after=loop)
    with graph.repeat(3):
        counting.add(10)
        with interrupted(graph.when(counting.cell)):
            counting.add(100)
    assert counting.result() == 31


def test_an_arm_that_an_exception_leaves_can_be_written_again(counting):
    graph = counting.graph
    with graph.when(counting.cell), graph.switch(counting.cell) as case:
        with interrupted(case(1)):
            counting.add(100)
        with case(1):
            counting.add(1)
    with interrupted(graph.otherwise()):
        counting.add(200)
    with graph.otherwise():
        counting.add(2)
    assert [counting.result(cell) for cell in range(3)] == [2, 1, 0]
    with pytest.raises(ValueError, match="straight after"):
        graph.otherwise()


def test_an_otherwise_does_not_fall_to_an_earlier_when(counting):
    graph = counting.graph
    with graph.when(counting.cell):
        counting.add(1)
    with interrupted(graph.when(counting.cell)):
        counting.add(2)
    with pytest.raises(ValueError, match="straight after"):
        graph.otherwise()


def test_a_node_that_is_not_in_the_graph_leaves_no_mailbox_behind(cpu, counting):
    graph, mailbox, outbox = counting.graph, cpu.mailbox(1, float), cpu.outbox(1, float)
    with interrupted(graph.repeat(1)):
        graph.receive(mailbox, counting.one)
    with pytest.raises(TypeError, match="`name`"):
        graph.send(counting.one, outbox, name=1)
    counting.add(1)
    # With either, CUDA's streams would not wait for the plan.
    uses = graph.plan()._uses
    assert not uses.mailboxes and not uses.outboxes


@pytest.mark.parametrize("name", ["repeat", "when", "switch"])
@pytest.mark.parametrize("then", ["add", "plan", "block"])
def test_a_forgotten_with_is_an_error(counting, name, then):
    graph = counting.graph
    getattr(graph, name)(3 if name == "repeat" else counting.cell)
    calls = {"add": lambda: counting.add(100), "plan": graph.plan, "block": lambda: graph.repeat(1)}
    with pytest.raises(ValueError, match=f"`{name}` was called without `with`"):
        calls[then]()
    counting.add(1)
    assert counting.result() == 1


def test_a_forgotten_with_at_the_end_of_a_block_is_an_error(counting):
    graph = counting.graph
    with pytest.raises(ValueError, match="`case` was called"), graph.switch(counting.cell) as case:
        case(0)


def test_a_block_is_entered_once(counting):
    loop = counting.graph.repeat(2)
    with loop:
        counting.add(1)
    with pytest.raises(ValueError, match="a call of `repeat` of its own"), loop:
        counting.add(100)
    assert counting.result() == 2
