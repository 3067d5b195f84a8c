//! Submissions that follow a stream while the blocks make ready.

use crate::foreign::{self, Kernel};
use crate::rig::{Rig, assert_all, builder, gpu_cases};
use crate::tasks::{mix, step};
use perennial::{Backend, Binding, Blocks, Param, Result, Shortcut};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

gpu_cases!(
    a_submission_follows_the_stream_whether_that_is_idle_or_busy,
    a_stream_rings_for_blocks_that_stand_ready,
    no_one_knocks_with_the_shortcut_off_or_blocks_reserved,
    the_stream_is_waited_for_even_if_the_call_is_not_made,
);

/// Runs a chain of so many `steps` and `tiles` on two buffers in turn, and now and then a foreign kernel just before. That ends at
/// once, or after the blocks have stopped waiting for it.
fn mixed(rig: &Rig, steps: u32, tiles: usize, is_pinned: bool, rounds: u32) -> Result<()> {
    let (stream, kernel, len) = (foreign::stream(), Kernel::load(), 64 * tiles);
    let (x, k) = (Binding::new(len), Param::new(0));
    let plan = rig.plan_of(|graph| {
        for _ in 0..steps {
            graph
                .add(step(x.chunks(64).update(), &k))
                .cost(Duration::from_micros(1) / steps);
        }
    })?;
    let buffer = || {
        if is_pinned {
            rig.pinned(len)
        } else {
            rig.buffer(len)
        }
    };
    let (buffers, mut wanted, mut busy) = ([buffer()?, buffer()?], [0; 2], 0);
    for round in 0..rounds {
        rig.feed();
        let side = round as usize % 2;
        let delay = [0, 0, 30]
            .get(round as usize % 11)
            .map(|&us| Duration::from_micros(us));
        if let Some(delay) = delay.filter(|_| round % 3 != 0) {
            kernel.step(&stream, &buffers[side], !round, delay);
            wanted[side] = mix(wanted[side], !round);
        }
        let submission = plan.with().bind(&x, &buffers[side]).set(&k, round);
        let if_busy = |call: &mut (dyn FnMut() + Send)| {
            busy += 1;
            call();
        };
        submission.try_submit_asking(&stream, if_busy)?.wait()?;
        wanted[side] = (0..steps).fold(wanted[side], |value, _| mix(value, round));
    }
    assert!(
        (1..=rounds / 4).contains(&busy),
        "the stream was busy {busy} times"
    );
    (buffers.iter().zip(wanted)).for_each(|(buffer, wanted)| assert_all(buffer, wanted));
    Ok(())
}

fn a_submission_follows_the_stream_whether_that_is_idle_or_busy(backend: Backend) -> Result<()> {
    let rig = Rig::new(backend)?;
    // The first of six steps has more patches to apply before the ring than the block has warps.
    for (steps, tiles, is_pinned) in [
        (1, 1, false),
        (1, 1, true),
        (6, 1, false),
        (1, 40, false),
        (1, 40, true),
    ] {
        let before = rig.stats()?;
        mixed(&rig, steps, tiles, is_pinned, 600)?;
        let after = rig.stats()?;
        let way = if tiles == 1 {
            Shortcut::FrontBlock
        } else {
            Shortcut::Broadcast
        };
        for shortcut in [Shortcut::Knocking, way] {
            assert!(
                after.taken(shortcut) > before.taken(shortcut),
                "{shortcut:?}, {steps} steps of {tiles} tiles"
            );
        }
    }
    Ok(())
}

/// A plan, a foreign kernel and the plan again. The kernel ends before the blocks stop waiting, about then, or later.
fn a_stream_rings_for_blocks_that_stand_ready(backend: Backend) -> Result<()> {
    let (rig, stream, kernel) = (Rig::new(backend)?, foreign::stream(), Kernel::load());
    for tiles in [1, 40] {
        let (stepper, before) = (rig.stepper(tiles)?, rig.stats()?);
        for round in 0..600 {
            rig.feed();
            let with = |k| stepper.plan.with().set(&stepper.k, 3 * round + k);
            with(0).submit()?.before(&stream)?;
            let delay = Duration::from_micros(u64::from(round % 30));
            kernel.step(&stream, &stepper.x, 3 * round + 1, delay);
            with(2).submit_after(&stream)?.wait()?;
        }
        stepper.check(0..1800);
        let knocks = rig.stats()?.taken(Shortcut::Knocking) - before.taken(Shortcut::Knocking);
        assert_ne!(knocks, 0, "{tiles} tiles");
    }
    Ok(())
}

fn no_one_knocks_with_the_shortcut_off_or_blocks_reserved(backend: Backend) -> Result<()> {
    let off = builder(backend).shortcut(Shortcut::Knocking, false);
    for builder in [
        off,
        builder(backend).partition("reserved", Blocks::count(1)),
    ] {
        let rig = Rig::of(builder)?;
        mixed(&rig, 1, 4, false, 300)?;
        assert_eq!(rig.stats()?.taken(Shortcut::Knocking), 0);
    }
    Ok(())
}

fn the_stream_is_waited_for_even_if_the_call_is_not_made(backend: Backend) -> Result<()> {
    let (rig, stream, kernel) = (Rig::new(backend)?, foreign::stream(), Kernel::load());
    let stepper = rig.stepper(4)?;
    kernel.step(&stream, &stepper.x, 1, Duration::from_millis(20));
    let submission = stepper.plan.with().set(&stepper.k, 2);
    submission.try_submit_asking(&stream, |_| ())?.wait()?;
    kernel.step(&stream, &stepper.x, 3, Duration::from_millis(20));
    let submission = stepper.plan.with().set(&stepper.k, 4);
    let panics = || submission.try_submit_asking(&stream, |_| panic!("before the call"));
    assert!(catch_unwind(AssertUnwindSafe(panics)).is_err());
    stepper.check(1..=4);
    Ok(())
}
