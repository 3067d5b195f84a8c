//! Blocks keep their items of the plans in use, and nothing else about a replay differs.

use crate::rig::{Rig, assert_all, assert_says, builder, cases, sized, until};
use crate::tasks::{add, checked_step, mix, slow_step, step, whereabouts};
use perennial::{Backend, Binding, Builder, Error, Param, Result, Shortcut};
use std::time::Duration;

cases!(
    items_stay_on_their_blocks,
    eight_plans_stay_prepared,
    a_submission_that_the_workers_end_is_followed_by_a_quick_start,
    a_plan_that_leads_to_one_tile_is_whole_when_that_tells_the_host,
    parameters_and_bindings_change_nothing_that_is_prepared,
    steps_that_share_patches_keep_their_values_across_turns,
    replays_meet_every_kind_of_interruption
);

/// A runtime whose kernel stays, and whose plans keep their first layout.
fn steady(backend: Backend) -> Builder {
    let builder = builder(backend).park_after(None);
    builder.shortcut(Shortcut::Replanning, false)
}

fn eight_plans_stay_prepared(backend: Backend) -> Result<()> {
    let rig = Rig::of(steady(backend))?;
    let steppers = (0..8).map(|_| rig.stepper(sized(backend, 2, 16)));
    let steppers = steppers.collect::<Result<Vec<_>>>()?;
    let round = |k| steppers.iter().try_for_each(|one| one.submit(k)?.wait());
    round(0)?;
    let before = rig.stats()?;
    assert!(before.preparations >= 8);
    (1..10).try_for_each(round)?;
    let after = rig.stats()?;
    assert_eq!(after.preparations, before.preparations);
    let broadcasts = [before, after].map(|stats| stats.taken(Shortcut::Broadcast));
    assert_eq!(broadcasts, [8, 80]);
    steppers.iter().for_each(|one| one.check(0..10));
    Ok(())
}

fn a_submission_that_the_workers_end_is_followed_by_a_quick_start(backend: Backend) -> Result<()> {
    let rig = Rig::of(steady(backend).shortcut(Shortcut::Collecting, false))?;
    let (stepper, mut k) = (rig.stepper(2)?, 0);
    // A doorbell that comes in the same poll as the end has no need of one.
    until(|| {
        stepper.submit(k).unwrap().wait().unwrap();
        k += 1;
        std::thread::sleep(Duration::from_millis(2));
        rig.stats().unwrap().taken(Shortcut::QuickPolling) >= 3
    });
    stepper.check(0..k);
    Ok(())
}

/// The host reads pinned memory the moment that it is told: both what the last tile wrote, and what the others did.
fn a_plan_that_leads_to_one_tile_is_whole_when_that_tells_the_host(backend: Backend) -> Result<()> {
    let rig = Rig::of(steady(backend))?;
    let (tiles, rounds) = (sized(backend, 2, 100), sized(backend, 50, 20_000));
    let (x, k) = (rig.pinned::<u32>(tiles)?, Param::new(0));
    let sums = rig.pinned(tiles)?;
    let plan = rig.plan_of(|graph| {
        graph.add(step(x.chunks(1).update(), &k));
        graph.add(add(x.read(), x.read(), sums.write()));
    })?;
    let mut value = 0;
    for round in 0..rounds {
        plan.with().set(&k, round).submit()?.wait()?;
        value = mix(value, round);
        assert!(x.view(|x| x.iter().all(|&x| x == value))?);
        assert!(sums.view(|sums| sums.iter().all(|&sum| sum == value.wrapping_mul(2)))?);
    }
    assert!(rig.stats()?.taken(Shortcut::EarlyEnd) > u64::from(rounds / 2));
    Ok(())
}

fn parameters_and_bindings_change_nothing_that_is_prepared(backend: Backend) -> Result<()> {
    let rig = Rig::of(steady(backend))?;
    let len = 64 * sized(backend, 2, 16);
    let (x, k) = (Binding::new(len), Param::new(0));
    let plan = rig.plan_of(|graph| _ = graph.add(step(x.chunks(64).update(), &k)))?;
    let sets = (0..4).map(|_| rig.buffer(len));
    let sets = sets.collect::<Result<Vec<_>>>()?;
    let submit = |n: u32| plan.with().bind(&x, &sets[n as usize % 4]).set(&k, n);
    submit(0).submit()?.wait()?;
    let prepared = rig.stats()?.preparations;
    (1..40).try_for_each(|n| submit(n).submit()?.wait())?;
    assert_eq!(rig.stats()?.preparations, prepared);
    for (set, first) in sets.iter().zip(0..) {
        assert_all(set, (first..40).step_by(4).fold(0, mix));
    }
    Ok(())
}

/// Four submissions take turns with one block's copy of the steps. A slow step ends a turn, wherever it is in a run.
fn steps_that_share_patches_keep_their_values_across_turns(backend: Backend) -> Result<()> {
    const STEPS: u32 = 30;
    let rig = Rig::of(steady(backend).blocks(1))?;
    let (x, k) = (Binding::new(8), Param::new(0));
    let plan = rig.plan_of(|graph| {
        for n in 0..STEPS {
            match n % 7 {
                3 => graph.add(slow_step(x.update(), &k, 30_000)),
                5 => graph.add(step(x.update(), n)),
                _ => graph.add(step(x.update(), &k)),
            };
        }
    })?;
    let sets = (0..4).map(|_| rig.buffer(8)).collect::<Result<Vec<_>>>()?;
    for (set, value) in sets.iter().zip(1..) {
        plan.with().bind(&x, set).set(&k, value).submit()?;
    }
    for (set, value) in sets.iter().zip(1..) {
        assert_all(
            set,
            (0..STEPS)
                .map(|n| if n % 7 == 5 { n } else { value })
                .fold(0, mix),
        );
    }
    assert_eq!(rig.stats()?.taken(Shortcut::Chaining), 4);
    Ok(())
}

fn items_stay_on_their_blocks(backend: Backend) -> Result<()> {
    let rig = Rig::of(steady(backend))?;
    let tiles = sized(backend, 3, 100);
    let (blocks, x) = (rig.buffer(tiles)?, rig.buffer(tiles)?);
    // Each iteration waits for all of the last, so no block can take two of the loop's items.
    let plan = rig.plan_of(|graph| {
        graph.repeat(2, |body| {
            body.add(whereabouts(x.read(), blocks.chunks(1).write()));
            body.add(add(blocks.read(), blocks.read(), x.chunks(1).write()));
        });
    })?;
    assert_eq!(plan.items(), tiles);
    plan.submit()?.wait()?;
    let first = blocks.download()?;
    for queued in [1, 1, 20, 1] {
        blocks.upload(&vec![u32::MAX; tiles])?;
        (0..queued).try_for_each(|_| plan.submit().map(drop))?;
        assert_eq!(blocks.download()?, first);
    }
    Ok(())
}

/// One plan is replayed, with and without a wait between, and now and then something else happens.
fn replays_meet_every_kind_of_interruption(backend: Backend) -> Result<()> {
    let rig = Rig::new(backend)?;
    let (tiles, mut random) = (sized(backend, 2, 40), fastrand::Rng::with_seed(12));
    let (x, expected, k) = (rig.buffer(64 * tiles)?, Param::new(0), Param::new(0));
    let plan =
        rig.plan_of(|graph| _ = graph.add(checked_step(x.chunks(64).update(), &expected, &k)))?;
    let (beside, mut steps) = (rig.stepper(tiles)?, 0);
    let y = rig.buffer(1)?;
    let brief = rig.plan_of(|graph| {
        _ = graph
            .add(step(y.update(), 1))
            .cost(Duration::from_nanos(100))
    })?;
    let (mut value, mut briefs) = (0, 0);
    for round in 0..sized(backend, 600, 100_000) {
        let event = random.u32(..sized(backend, 16, 64));
        // A failure and a pause each take a launch, so only the early rounds have them.
        let told = value ^ u32::from(event == 0 && round < 2000);
        let next = mix(value, round);
        let handle = plan.with().set(&expected, told).set(&k, round).submit()?;
        let is_wrong = told != std::mem::replace(&mut value, next);
        match event {
            0 if is_wrong => {
                assert_says(handle.wait(), &["not the expected value"]);
                x.upload(&vec![value; x.len()])?;
            }
            1 => {
                handle.cancel();
                match handle.wait() {
                    Err(Error::Cancelled) => x.upload(&vec![value; x.len()])?,
                    outcome => outcome?,
                }
            }
            2 if round < 2000 => drop(rig.pause()),
            3 => steps += beside.submit(1).map(|_| 1)?,
            4 => briefs += brief.submit().map(|_| 1)?,
            _ if event % 2 == 0 => handle.wait()?,
            _ => {}
        }
        rig.feed();
    }
    assert_all(&x, value);
    assert_all(&y, (0..briefs).fold(0, |y, _| mix(y, 1)));
    beside.check((0..steps).map(|_| 1));
    Ok(())
}
