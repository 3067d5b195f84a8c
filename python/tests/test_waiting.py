"""Waits, signals, threads, exit and fork. The work waits for a mailbox, so no test depends on a time."""

import asyncio
import subprocess
import sys
import threading

import pytest

import perennial
from perennial import Graph, tasks


def blocked(runtime):
    """A plan that ends when its mailbox gets a value, and the array that it puts that in."""
    mailbox, x, graph = runtime.mailbox(), runtime.zeros(1), Graph(runtime)
    graph.receive(mailbox, x, new=True, name="listener")
    return graph.plan(), mailbox, x


def prologue(runtime):
    return f"""
        import os, signal, threading, time
        import numpy as np
        import perennial
        runtime = perennial.Runtime(backend={runtime.info.backend!r}, blocks=2)
        mailbox, outbox, x = runtime.mailbox(), runtime.outbox(), runtime.zeros(1)
        graph = perennial.Graph(runtime)
        graph.receive(mailbox, x, new=True)
        plan = graph.plan()
    """


def test_a_timeout_says_what_is_waiting_and_the_work_goes_on(runtime):
    plan, mailbox, x = blocked(runtime)
    handle = plan.submit()
    with pytest.raises(TimeoutError, match="listener"):
        handle.wait(0.2)
    with pytest.raises(ValueError, match="`timeout`"):
        handle.wait(-1)
    assert not handle.done()
    mailbox.post(5)
    handle.wait()
    assert handle.done() and x.numpy() == 5


def test_a_cancel_ends_a_submission(runtime):
    handle = blocked(runtime)[0].submit()
    handle.cancel()
    with pytest.raises(perennial.CancelledError):
        handle.wait()


def sending(runtime, outbox, fails=False, mailbox=None):
    """A plan that sends 1 and 2, after a post to `mailbox` if there is one, and then perhaps fails."""
    x, graph = runtime.copy_of([1, 2], "float32"), Graph(runtime)
    first = [graph.receive(mailbox, runtime.zeros(1), new=True)] if mailbox else []
    sends = [graph.send(x.slice(index, index + 1), outbox, after=first) for index in range(2)]
    graph.add(tasks.sum(x, runtime.zeros(1 + fails)), name="culprit", after=sends)
    return graph.plan()


@pytest.mark.parametrize("again", ["run", "submit"])
def test_an_outbox_raises_its_senders_failure_until_another_begins(runtime, again):
    outbox = runtime.outbox()
    sending(runtime, outbox, fails=True).submit()
    assert [outbox.get(60), outbox.get(60)] == [1, 2]
    for _ in range(2):
        with pytest.raises(perennial.TaskError, match="culprit"):
            outbox.get(60)
    getattr(sending(runtime, outbox), again)()
    assert [outbox.get(60), outbox.get(60)] == [1, 2]
    with pytest.raises(perennial.WaitTimeoutError):
        outbox.get(0.01)


def test_an_outbox_waits_after_a_cancel_and_while_any_sender_is_in_flight(cpu):
    mailbox, outbox = cpu.mailbox(), cpu.outbox()
    plan = sending(cpu, outbox, mailbox=mailbox)
    cancelled = plan.submit()
    cancelled.cancel()
    with pytest.raises(perennial.CancelledError):
        cancelled.wait()
    with pytest.raises(perennial.WaitTimeoutError):
        outbox.get(0.01)
    sending(cpu, outbox, fails=True, mailbox=mailbox).submit()
    other = cpu.mailbox()
    sending(cpu, outbox, mailbox=other).submit()
    mailbox.post(1)
    assert [outbox.get(60), outbox.get(60)] == [1, 2]
    with pytest.raises(perennial.WaitTimeoutError):
        outbox.get(0.1)
    other.post(1)
    assert [outbox.get(60), outbox.get(60)] == [1, 2]
    with pytest.raises(perennial.TaskError, match="culprit"):
        outbox.get(60)


def test_a_close_ends_a_wait_for_a_value_with_its_own_error(cpu):
    outbox = cpu.outbox()
    handle = sending(cpu, outbox, mailbox=cpu.mailbox()).submit()
    threading.Timer(0.02, cpu.close).start()
    with pytest.raises(perennial.ClosedError):
        outbox.get(60)
    assert handle.done()


def test_other_threads_run_during_a_wait(runtime):
    plan, mailbox, x = blocked(runtime)
    threading.Timer(0.05, mailbox.post, [7]).start()
    plan.run()
    assert x.numpy() == 7


def test_handles_are_awaited_while_the_event_loop_runs(runtime):
    plan, mailbox, x = blocked(runtime)

    async def main():
        handle = plan.submit()
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(handle, 0.02)
        asyncio.get_running_loop().call_later(0.02, mailbox.post, 3)
        await asyncio.gather(asyncio.ensure_future(handle), asyncio.ensure_future(handle))
        await handle
        assert x.numpy() == 3
        cancelled = plan.submit()
        asyncio.get_running_loop().call_later(0.02, cancelled.cancel)
        with pytest.raises(perennial.CancelledError):
            await cancelled

    asyncio.run(main())


def test_ctrl_c_ends_every_wait(runtime, python):
    script = """
        def interrupt(wait):
            threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
            try:
                wait()
            except KeyboardInterrupt:
                print("interrupted")

        def flood():
            while True:
                plan.submit()

        signal.signal(signal.SIGINT, signal.default_int_handler)
        interrupt(plan.run)
        handle = plan.submit()
        interrupt(handle.wait)
        interrupt(x.numpy)
        interrupt(outbox.get)
        interrupt(plan.trace)
        interrupt(flood)
    """
    assert python(prologue(runtime), script) == ["interrupted"] * 6


ENDLESS = """
    y = np.zeros(4, np.float32) if runtime.info.backend == "cpu" else runtime.zeros(4)
    endless = perennial.Graph(runtime)
    with endless.repeat(2**32 - 1), endless.repeat(2**31):
        endless.add(perennial.tasks.fill(1, y))
    handle = endless.plan().submit()
"""


def test_ctrl_c_cancels_what_a_close_is_waiting_for(runtime, python):
    script = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            runtime.close()
        except KeyboardInterrupt:
            try:
                handle.wait()
            except perennial.CancelledError:
                print("cancelled")
    """
    assert python(prologue(runtime), ENDLESS, script) == ["cancelled"]


def test_the_interpreter_exits_with_work_in_flight(runtime, python):
    script = """
        def wait():
            try:
                plan.run()
            except perennial.Error:
                pass

        threading.Thread(target=wait, daemon=True).start()
        del handle, endless, y
        time.sleep(0.05)
        print("leaving")
    """
    assert python(prologue(runtime), ENDLESS, script) == ["leaving"]


def test_use_after_a_fork_is_an_error_and_harms_neither_side(runtime, python):
    script = """
        handle = plan.submit()
        if os.fork() == 0:
            uses = [plan.run, plan.submit, plan.trace, handle.wait, handle.done, handle.cancel]
            uses += [x.numpy, graph.plan, outbox.get, outbox.poll, lambda: mailbox.post(1)]
            uses += [lambda: runtime.zeros(1), lambda: runtime.launches, runtime.pause().__enter__]
            for use in uses:
                try:
                    use()
                    print("allowed", use)
                except perennial.ForkError as error:
                    message = error.args[0]
            print("fork first" in message)
            raise SystemExit
        print(os.wait()[1])
        mailbox.post(2)
        print(x.numpy()[0])
    """
    assert python(prologue(runtime), script) == ["True", "0", "2.0"]


def test_a_close_finishes_the_work_and_leaves_the_results(cpu):
    x, outbox, graph = cpu.zeros(1), cpu.outbox(), Graph(cpu)
    graph.add(tasks.fill(4, x))
    graph.send(x, outbox)
    plan, waiting = graph.plan(), blocked(cpu)[0].submit()
    plan.submit()
    cpu.close()
    assert x.numpy() == 4 and outbox.get() == 4
    with pytest.raises(perennial.TaskError):
        waiting.wait()
    for use in (plan.run, graph.plan, outbox.get, lambda: cpu.zeros(1)):
        with pytest.raises(perennial.ClosedError):
            use()


def test_a_plan_keeps_its_runtime_and_threads_share_it():
    runtime = perennial.Runtime(backend="cpu", blocks=2)
    one, total, graph = runtime.copy_of([1.0]), runtime.zeros(1, float), Graph(runtime)
    graph.add(tasks.axpy(1, one, total))
    plan = graph.plan()
    del runtime, graph
    threads = [threading.Thread(target=lambda: [plan.run() for _ in range(20)]) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert total.numpy() == 60


def test_a_kernel_that_is_kept_warm_is_launched_once():
    with perennial.Runtime(backend="cpu", blocks=1, keep_warm=float("inf")) as runtime:
        plan, mailbox, _ = blocked(runtime)
        for _ in range(3):
            threading.Timer(0.02, mailbox.post, [1]).start()
            plan.run()
        assert runtime.is_resident and runtime.launches == 1
        with runtime.pause():
            assert not runtime.is_resident


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"backend": "gpu"}, "`backend`"),
        ({"keep_warm": -1}, "`keep_warm`"),
        ({"keep_warm": float("nan")}, "`keep_warm`"),
        ({"keep_warm": None}, "`keep_warm`"),
        ({"max_residency": "1"}, "`max_residency`"),
        ({"device": 2**32}, "`device`"),
        ({"threads": 100}, "`threads`"),
        ({"partitions": ["a"]}, "`partitions`"),
        ({"blocks": 0}, "at least one block"),
        ({"partitions": {"a": "most"}}, "`most` names no blocks"),
    ],
)
def test_a_wrong_setting_is_named(settings, words):
    with pytest.raises((ValueError, TypeError, OverflowError), match=words):
        perennial.Runtime(**{"backend": "cpu", **settings})


def test_the_command_says_where_it_ran(runtime, tmp_path):
    command = [sys.executable, "-m", "perennial", "--backend", runtime.info.backend]
    said = subprocess.run(command, capture_output=True, text=True, check=True, cwd=tmp_path).stdout
    assert runtime.info.device in said and "the result is right" in said


def test_an_import_loads_no_driver_and_no_framework(python):
    script = """
        import sys, perennial
        print("libcuda" in open("/proc/self/maps").read(), {"torch", "cupy"} & set(sys.modules))
    """
    assert python(script) == ["False set()"]
