//! Handles, rings, threads and parking.

use crate::allocator::ALLOCATIONS;
use crate::rig::{MS, Rig, assert_all, assert_says, builder, cases, sized, until};
use crate::tasks::{add, mix, put, step};
use perennial::{Backend, Binding, Error, Param, Result, Wait};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::Duration;

cases!(
    a_handle_is_polled_timed_out_and_waited_on,
    a_handle_is_awaited,
    a_full_ring_makes_submit_wait_and_try_submit_say_so,
    a_view_keeps_a_replay_out,
    threads_share_a_plan,
    results_are_those_of_one_after_another,
    the_kernel_parks_and_comes_back,
    a_drop_finishes_the_work,
    replays_outlive_their_plans,
    an_outbox_ends_with_its_runtime,
    a_replay_allocates_nothing,
    a_long_wait_holds_no_core,
);

fn a_handle_is_polled_timed_out_and_waited_on(backend: Backend) -> Result<()> {
    for wait in [Wait::Spin, Wait::SpinThenSleep(MS)] {
        let rig = Rig::of(builder(backend).wait(wait))?;
        let (stepper, pause) = (rig.stepper(2)?, rig.pause());
        let handle = stepper.submit(5)?;
        assert_eq!(handle.try_wait(), None);
        let error = assert_says(handle.wait_timeout(3 * MS), &["paused"]);
        assert!(matches!(error, Error::Timeout { waited, .. } if waited >= 3 * MS));
        drop(pause);
        until(|| handle.try_wait().is_some());
        assert_eq!(
            [handle.wait(), handle.wait_timeout(Duration::ZERO)],
            [Ok(()), Ok(())]
        );
        stepper.check([5]);
    }
    Ok(())
}

fn a_handle_is_awaited(backend: Backend) -> Result<()> {
    struct Bell(mpsc::Sender<()>);

    impl Wake for Bell {
        fn wake(self: Arc<Self>) {
            let _ = self.0.send(());
        }
    }

    let rig = Rig::new(backend)?;
    let stepper = rig.stepper(2)?;
    for outcome in [Ok(()), Err(Error::Cancelled)] {
        let ((bell, rung), pause) = (mpsc::channel(), rig.pause());
        let waker = Waker::from(Arc::new(Bell(bell)));
        let mut handle = Box::pin(stepper.submit(1)?);
        // Only the waker of the latest poll counts.
        for waker in [Waker::noop(), &waker] {
            assert!(
                handle
                    .as_mut()
                    .poll(&mut Context::from_waker(waker))
                    .is_pending()
            );
        }
        if outcome.is_err() {
            handle.cancel();
        }
        drop(pause);
        rung.recv().unwrap();
        assert_eq!(
            handle.as_mut().poll(&mut Context::from_waker(&waker)),
            Poll::Ready(outcome)
        );
    }
    Ok(())
}

fn a_full_ring_makes_submit_wait_and_try_submit_say_so(backend: Backend) -> Result<()> {
    let rig = Rig::of(builder(backend).ring(4))?;
    let (stepper, other, pause) = (rig.stepper(2)?, rig.stepper(1)?, rig.pause());
    (1..=4).try_for_each(|k| stepper.submit(k).map(drop))?;
    assert!(matches!(
        assert_says(stepper.plan.try_submit(), &["ring is full"]),
        Error::Full(_)
    ));
    other.plan.try_submit()?;
    thread::scope(|scope| {
        let late = scope.spawn(|| (5..=40).try_for_each(|k| stepper.submit(k).map(drop)));
        thread::sleep(20 * MS);
        assert!(!late.is_finished());
        drop(pause);
        late.join().unwrap()
    })?;
    stepper.check(1..=40);
    other.check([1]);
    Ok(())
}

fn a_view_keeps_a_replay_out(backend: Backend) -> Result<()> {
    let rig = Rig::new(backend)?;
    let x = rig.pinned::<u32>(64)?;
    let plan = rig.plan_of(|graph| _ = graph.add(step(x.update(), 1)))?;
    plan.submit()?;
    x.view(|_| {
        assert_says(plan.submit(), &["this thread is viewing"]);
        let other = thread::scope(|scope| scope.spawn(|| plan.try_submit()).join().unwrap());
        assert_says(other, &["the host is reading"]);
    })?;
    plan.submit()?;
    assert_all(&x, mix(mix(0, 1), 1));
    Ok(())
}

fn threads_share_a_plan(backend: Backend) -> Result<()> {
    let (rig, rounds) = (
        Rig::of(builder(backend).ring(16))?,
        sized(backend, 30, 2000),
    );
    let (shared, slot, k) = (rig.stepper(2)?, Binding::new(128), Param::new(0));
    let plan = rig.plan_of(|graph| _ = graph.add(step(slot.chunks(64).update(), &k)))?;
    let work = || {
        let own = rig.buffer(128)?;
        for round in 0..rounds {
            plan.with().bind(&slot, &own).set(&k, round).submit()?;
            shared.submit(1)?;
        }
        assert_all(&own, (0..rounds).fold(0, mix));
        Ok(())
    };
    // More threads than there are tracks.
    thread::scope(|scope| {
        [(); 20]
            .map(|()| scope.spawn(work))
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap())
    })?;
    shared.check((0..20 * rounds).map(|_| 1));
    Ok(())
}

fn results_are_those_of_one_after_another(backend: Backend) -> Result<()> {
    let (rig, mut random) = (Rig::new(backend)?, fastrand::Rng::with_seed(1));
    let mut values: Vec<u32> = (1..=12).collect();
    let buffers = values
        .iter()
        .map(|&value| rig.buffer_from(&[value; 128]))
        .collect::<Result<Vec<_>>>()?;
    let mut plans = Vec::new();
    for _ in 0..24 {
        let mut order: Vec<usize> = (0..values.len()).collect();
        random.shuffle(&mut order);
        let [a, b, c] = [0, 1, 2].map(|n| buffers[order[n]].chunks(64));
        let plan = rig.plan_of(|graph| {
            graph.add(add(a.read(), b.read(), c.write()));
            graph.add(step(c.update(), 7));
        })?;
        plans.push((plan, order));
    }
    for _ in 0..sized(backend, 400, 50_000) {
        let ((plan, order), any) = (
            &plans[random.usize(..plans.len())],
            random.usize(..values.len()),
        );
        let submission = if random.u8(..8) == 0 {
            plan.with().urgent()
        } else {
            plan.with()
        };
        submission.submit()?;
        values[order[2]] = mix(values[order[0]].wrapping_add(values[order[1]]), 7);
        match random.u8(..100) {
            0 => assert_all(&buffers[any], values[any]),
            1 => {
                values[any] = random.u32(..);
                buffers[any].upload(&[values[any]; 128])?;
            }
            _ => {}
        }
    }
    buffers
        .iter()
        .zip(values)
        .for_each(|(buffer, value)| assert_all(buffer, value));
    Ok(())
}

fn the_kernel_parks_and_comes_back(backend: Backend) -> Result<()> {
    let rig = Rig::of(builder(backend).park_after(MS))?;
    let stepper = rig.stepper(2)?;
    assert_eq!((rig.is_resident(), rig.launches()), (false, 0));
    for k in 1..=3 {
        stepper.submit(k)?.wait()?;
        until(|| !rig.is_resident());
        assert!(rig.launches() >= k);
    }
    stepper.check(1..=3);

    let rig = Rig::of(builder(backend).park_after(None))?;
    rig.stepper(1)?.submit(1)?.wait()?;
    thread::sleep(150 * MS);
    assert_eq!((rig.is_resident(), rig.launches()), (true, 1));
    Ok(())
}

fn a_drop_finishes_the_work(backend: Backend) -> Result<()> {
    let rig = Rig::of(builder(backend).park_after(None))?;
    let stepper = rig.stepper(2)?;
    let handles = (0..100)
        .map(|k| stepper.submit(k))
        .collect::<Result<Vec<_>>>()?;
    drop(rig);
    assert!(
        handles
            .iter()
            .all(|handle| handle.try_wait() == Some(Ok(())))
    );
    stepper.check(0..100);
    assert_eq!(stepper.submit(0).err(), Some(Error::Stopped));
    Ok(())
}

/// Runs of one plan share a count of its image, which has to last until the last of them has ended.
fn replays_outlive_their_plans(backend: Backend) -> Result<()> {
    let rig = Rig::new(backend)?;
    let (x, pause) = (rig.buffer(64)?, rig.pause());
    let plans = [1, 2].map(|k| rig.plan_of(|graph| _ = graph.add(step(x.update(), k))));
    let order = [0, 0, 0, 1, 1, 0, 0];
    let handles = order.map(|index| plans[index].as_ref().unwrap().submit());
    drop(plans);
    // An image that had been freed would now have another in its place.
    let others = [3, 4].map(|k| rig.plan_of(|graph| _ = graph.add(step(x.update(), k))));
    drop(pause);
    handles.into_iter().try_for_each(|handle| handle?.wait())?;
    assert_all(
        &x,
        order.iter().fold(0, |x, &index| mix(x, index as u32 + 1)),
    );
    others.into_iter().try_for_each(|plan| plan.map(drop))
}

fn an_outbox_ends_with_its_runtime(backend: Backend) -> Result<()> {
    let rig = Rig::new(backend)?;
    let (value, mut outbox) = (rig.buffer_from(&[7u32])?, rig.outbox(1)?);
    let plan = rig.plan_of(|graph| _ = graph.send(&value, &outbox))?;
    assert_says(outbox.recv_timeout(Duration::ZERO), &["not finished"]);
    plan.submit()?;
    drop(rig);
    assert_eq!(outbox.recv_timeout(Duration::ZERO), Ok(7));
    assert_eq!(outbox.recv_timeout(1000 * MS), Err(Error::Stopped));
    Ok(())
}

fn a_replay_allocates_nothing(backend: Backend) -> Result<()> {
    let rig = Rig::new(backend)?;
    let (slot, x) = (Binding::new(128), rig.buffer(128)?);
    // One parameter travels in the doorbell, and sixteen do not.
    for count in [1, 16] {
        let (before, params) = (
            ALLOCATIONS.get(),
            (0..count).map(Param::new).collect::<Vec<_>>(),
        );
        let plan = rig.plan_of(|graph| {
            params
                .iter()
                .for_each(|k| _ = graph.add(put(slot.chunks(64).write(), k)))
        })?;
        let given = |k| {
            plan.with()
                .bind(&slot, &x)
                .set(&params[params.len() - 1], k)
        };
        let replay = |k| given(k).submit()?.wait();
        // A replay takes room for its parameters before the last one's is free, so it needs two parcels.
        // All else is warmed up in the least helpful way: each submission is retired before the next.
        for submission in [given(0), given(0)] {
            submission.submit()?.wait()?;
            assert!(rig.is_idle());
        }
        let warm = ALLOCATIONS.get();
        assert!(warm > before, "the allocator counts nothing");
        (0..=50).try_for_each(replay)?;
        assert_eq!(ALLOCATIONS.get() - warm, 0, "with {count} parameters");
        assert_all(&x, 50);
    }
    Ok(())
}

fn a_long_wait_holds_no_core(backend: Backend) -> Result<()> {
    let used_ms = || {
        let mut time = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        // SAFETY: it writes only `time`.
        unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
        time.tv_sec * 1000 + time.tv_nsec / 1_000_000
    };
    let rig = Rig::new(backend)?;
    let (stepper, _pause) = (rig.stepper(1)?, rig.pause());
    let (handle, before) = (stepper.submit(1)?, used_ms());
    assert_says(handle.wait_timeout(300 * MS), &["not finished"]);
    let used = used_ms() - before;
    assert!(used < 150, "a wait of 300 ms used {used} ms of its core");
    Ok(())
}
