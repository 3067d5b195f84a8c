//! Ways in which resident kernels go wrong with no other CUDA code in sight.

use crate::allocator::{DIRT, DIRTIED};
use crate::rig::{MS, Rig, assert_all, assert_says, builder, cases, sized, until};
use crate::soak::memory;
use crate::tasks::{add, count, expect, fail, how, mix, put_late, put_slowly, step};
use perennial::{Backend, Error, Graph, Param, Result, Runtime};
use std::time::{Duration, Instant};

cases!(
    dropping_buffers_never_waits_for_the_kernel,
    dropped_buffers_do_not_pile_up_under_a_busy_kernel,
    an_idle_kernel_parks_by_default,
    a_pause_keeps_a_busy_kernel_away,
    rewritten_data_is_never_stale_even_if_a_warp_is_late,
    a_late_block_does_not_disturb_later_replays,
    one_block_too_many_is_a_named_error,
    two_runtimes_both_finish,
    the_heaviest_task_is_named,
    counters_wrap_around,
    launch_ids_wrap_around,
    mailbox_versions_wrap_around,
    starts_and_stops_do_not_lock_up,
    submissions_race_the_parking,
    a_busy_kernel_leaves_within_its_limit_and_goes_on,
    a_display_watchdog_sets_a_limit,
    atomics_on_pinned_memory_need_nothing_of_the_host,
    a_timeout_names_what_runs_and_what_waits,
);

pub fn spin(ns: u64) {
    let start = Instant::now();
    while start.elapsed() < Duration::from_nanos(ns) {
        std::hint::spin_loop();
    }
}

fn dropping_buffers_never_waits_for_the_kernel(backend: Backend) -> Result<()> {
    let rig = Rig::of(builder(backend).park_after(None))?;
    let busy = rig.busy()?;
    for len in [1, 1 << 20, 1 << 20] {
        drop((rig.buffer::<u32>(len)?, rig.pinned::<u32>(len)?));
        // The submission keeps its plan and its buffer alive.
        let handle = rig.stepper(2)?.submit(1)?;
        handle.wait()?;
    }
    assert!(rig.is_resident());
    busy.finish()
}

fn dropped_buffers_do_not_pile_up_under_a_busy_kernel(backend: Backend) -> Result<()> {
    let rig = Rig::of(builder(backend).park_after(None))?;
    let busy = rig.busy()?;
    let in_use = || memory(backend)[sized(backend, 0, 1)];
    let before = in_use();
    // 1,360 MiB, in sizes that cannot stand in for each other.
    for mib in (64..=96).step_by(2) {
        drop(rig.buffer::<u8>(mib << 20)?);
        rig.feed();
    }
    until(|| in_use() < before + (700 << 20));
    busy.finish()
}

fn an_idle_kernel_parks_by_default(backend: Backend) -> Result<()> {
    let rig = Rig::new(backend)?;
    rig.stepper(2)?.submit(1)?.wait()?;
    until(|| !rig.is_resident());
    Ok(())
}

fn a_pause_keeps_a_busy_kernel_away(backend: Backend) -> Result<()> {
    let rig = Rig::new(backend)?;
    let (busy, pause) = (rig.busy()?, rig.pause());
    assert!(!rig.is_resident(), "the kernel has not left");
    let launches = rig.launches();
    assert_says(busy.handle.wait_timeout(20 * MS), &["paused"]);
    assert_eq!(rig.launches(), launches);
    drop(pause);
    busy.finish()
}

fn rewritten_data_is_never_stale_even_if_a_warp_is_late(backend: Backend) -> Result<()> {
    let rig = Rig::new(backend)?;
    let (tiles, iterations) = sized(backend, (3, 20), (32, 5000));
    let x = rig.buffer(tiles * 512)?;
    // Pinned to blocks, and drawn by ticket.
    for (cost, late) in [(2, 200), (100, 512 + 33)] {
        let cost = Duration::from_micros(cost);
        let plan = rig.plan_of(|graph| {
            graph.repeat(iterations, |body| {
                body.add(put_slowly(x.chunks(512).write(), 1, late, 500))
                    .cost(cost);
                body.add(expect(x.read(), 1)).tiles(tiles).cost(cost);
            });
        })?;
        plan.submit()?.wait()?;
        assert_all(&x, iterations);
    }
    // The control: the check does notice a value that is one iteration old.
    let stale = rig.plan_of(|graph| _ = graph.add(expect(x.read(), iterations + 1)))?;
    assert_says(stale.submit()?.wait(), &["a stale value"]);
    Ok(())
}

fn a_late_block_does_not_disturb_later_replays(backend: Backend) -> Result<()> {
    let (rig, replays) = (Rig::new(backend)?, sized(backend, 60, 5000));
    let (x, count, value, ns) = (
        rig.buffer(512)?,
        rig.buffer(512)?,
        Param::new(0),
        Param::new(0),
    );
    let plan = rig.plan_of(|graph| {
        graph.add(put_late(x.chunks(64).write(), &value, 70, &ns));
        graph.add(expect(x.read(), &value)).tiles(4);
        graph.add(step(count.chunks(64).update(), &value));
    })?;
    for replay in 0..replays {
        plan.with()
            .set(&value, replay)
            .set(&ns, if replay % 7 == 0 { 100_000 } else { 0 })
            .submit()?;
    }
    assert_all(&count, (0..replays).fold(0, mix));
    Ok(())
}

fn one_block_too_many_is_a_named_error(backend: Backend) -> Result<()> {
    let most = Rig::new(backend)?.info().max_blocks;
    let error = assert_says(
        builder(backend).blocks(most + 1).build(),
        &["blocks", &(most + 1).to_string(), &most.to_string()],
    );
    assert!(matches!(error, Error::Limit { .. }));

    let rig = Rig::of(builder(backend).blocks(sized(backend, 6, most)))?;
    let stepper = rig.stepper(2 * rig.info().blocks as usize)?;
    stepper.submit(3)?.wait()?;
    stepper.check([3]);
    Ok(())
}

fn two_runtimes_both_finish(backend: Backend) -> Result<()> {
    // Each would fill the GPU, and neither ever parks.
    let blocks = sized(backend, 2, Rig::new(backend)?.info().max_blocks);
    let greedy = || Rig::of(builder(backend).blocks(blocks).park_after(None));
    let first = greedy()?;
    first.stepper(2)?.submit(1)?.wait()?;
    let second = greedy()?;
    let busy = second.busy()?;
    let steppers = [first.stepper(4)?, second.stepper(4)?];
    for k in 0..10 {
        steppers
            .iter()
            .try_for_each(|stepper| stepper.submit(k)?.wait())?;
    }
    steppers.iter().for_each(|stepper| stepper.check(0..10));
    // Loading another module waits for all kernels. A small one compiles within the rigs' patience.
    Runtime::builder(&crate::small::DIAMOND)
        .backend(backend)
        .build()?;
    drop(first);
    busy.finish()
}

fn the_heaviest_task_is_named(backend: Backend) -> Result<()> {
    let rig = Rig::new(backend)?;
    let (info, heaviest) = (rig.info(), rig.info().heaviest().unwrap());
    assert_eq!(heaviest.name, sized(backend, "roomy", "heavy"), "{info:?}");
    assert!(
        info.tasks
            .iter()
            .all(|task| task.scratch_bytes == if task.name == "roomy" { 4096 } else { 0 }),
        "{info:?}"
    );
    assert!(
        info.shared_bytes > 4096 && info.blocks <= info.max_blocks,
        "{info:?}"
    );
    if backend == Backend::Cuda {
        assert!(
            heaviest.local_bytes >= 1024 && info.local_bytes >= 1024,
            "{info:?}"
        );
        assert!(
            info.registers > 0 && info.tasks.iter().all(|task| task.registers > 0),
            "{info:?}"
        );
    }
    Ok(())
}

fn counters_wrap_around(backend: Backend) -> Result<()> {
    // A doorbell has 16 bits of the sequence number, and a counter of two producers counts double.
    for first in [u32::from(u16::MAX), u32::MAX / 4, u32::MAX / 2, u32::MAX] {
        let rig = Rig::of(builder(backend).ring(4).first_count(first - 5))?;
        let (a, b, c) = (rig.buffer(192)?, rig.buffer(192)?, rig.buffer(192)?);
        let plan = rig.plan_of(|graph| {
            graph.add(step(a.chunks(64).update(), 1));
            graph.repeat(3, |body| {
                body.add(step(b.chunks(96).update(), 2));
                body.add(add(a.read(), b.read(), c.write()));
            });
        })?;
        let (mut x, mut y) = (0, 0);
        for _ in 0..12 {
            plan.submit()?;
            (x, y) = (mix(x, 1), [2; 3].into_iter().fold(y, mix));
        }
        assert_all(&c, x.wrapping_add(y));

        // A wait that ends early does so only in the epoch of the wrap, so each epoch is checked.
        let (d, value, ns) = (
            rig.buffer(192)?,
            Param::new(0),
            sized(backend, 3_000_000, 50_000),
        );
        for (iterations, replays) in [(1, 12), (12, 1)] {
            let checked = |graph: &mut Graph| {
                graph.add(put_late(d.chunks(64).write(), &value, 70, ns));
                graph.add(expect(d.read(), &value)).tiles(3);
            };
            let plan = rig.plan_of(|graph| match iterations {
                1 => checked(graph),
                _ => _ = graph.repeat(iterations, checked),
            })?;
            for replay in 1..=replays {
                plan.with().set(&value, replay).submit()?.wait()?;
            }
        }
    }
    Ok(())
}

fn launch_ids_wrap_around(backend: Backend) -> Result<()> {
    for first in [u32::MAX / 2 - 2, u32::MAX - 2] {
        // Only a request ends a launch here, and it has to end that launch alone.
        let rig = Rig::of(builder(backend).park_after(None).first_count(first))?;
        let (busy, stepper) = (rig.busy()?, rig.stepper(2)?);
        for k in 1..=6 {
            stepper.submit(k)?.wait()?;
            let _pause = rig.pause();
            assert_eq!(rig.launches(), k);
        }
        stepper.check(1..=6);
        busy.finish()?;
    }

    // Until a launch is asked to leave, the request names launch 0. That one ends for no reason, and
    // the next has to do its work.
    let rig = Rig::of(builder(backend).park_after(None).first_count(u32::MAX))?;
    let stepper = rig.stepper(2)?;
    for k in 1..=3 {
        stepper.submit(k)?.wait()?;
    }
    stepper.check(1..=3);
    assert_eq!(rig.launches(), 2);
    Ok(())
}

fn mailbox_versions_wrap_around(backend: Backend) -> Result<()> {
    for first in [u32::MAX / 2 - 2, u32::MAX - 2] {
        let rig = Rig::of(builder(backend).first_count(first))?;
        let (mut mailbox, into) = (rig.mailbox()?, rig.buffer::<[u32; 3]>(1)?);
        let plan = rig.plan_of(|graph| _ = graph.receive_new(&mailbox, &into))?;
        for value in 1..=6 {
            let handle = plan.submit()?;
            // The value that it has had is not new, whatever its version.
            until(|| {
                let report = assert_says(handle.wait_timeout(MS), &["lane"]).to_string();
                report.contains("post to its mailbox")
            });
            mailbox.post([value; 3]);
            handle.wait()?;
            assert_eq!(into.download()?, [[value; 3]]);
        }
    }
    Ok(())
}

fn starts_and_stops_do_not_lock_up(backend: Backend) -> Result<()> {
    for k in 0..sized(backend, 20, 1000) {
        // Parking would make up for a stop that is lost.
        let rig = Rig::of(builder(backend).ring(4).park_after(None))?;
        let stepper = rig.stepper(2)?;
        let handle = stepper.submit(k)?;
        if k % 2 == 0 {
            handle.wait()?;
        }
        drop(rig);
        stepper.check([k]);
    }
    Ok(())
}

/// Both back ends share the code that clears it.
#[test]
fn a_runtime_starts_on_dirty_memory() -> Result<()> {
    // In the link, 3 says that the first submission has failed.
    for dirt in [0x0101_0101_0101_0101, u64::MAX, 3] {
        DIRT.set(Some(dirt));
        DIRTIED.set(0);
        let rig = Rig::new(Backend::Cpu)?;
        // The records, the hub, the link and the rings.
        assert!(DIRTIED.get() >= 4, "the back end was given no dirty memory");

        let stepper = rig.stepper(4)?;
        let (pause, first) = (rig.pause(), stepper.submit(1)?);
        assert_says(first.wait_timeout(MS), &["paused"]);
        drop(pause);
        first.wait()?;
        stepper.check([1]);
        let (busy, x, y) = (rig.busy()?, rig.buffer(8)?, rig.pinned(8)?);
        assert_all(&x, 0);
        assert_all(&y, 0);
        let failing =
            rig.plan_of(|graph| _ = graph.add(fail(x.read(), y.write(), how::ONE_THREAD, 0, 0)))?;
        assert_says(failing.submit()?.wait(), &["one thread"]);
        busy.finish()?;
    }
    Ok(())
}

fn submissions_race_the_parking(backend: Backend) -> Result<()> {
    let (idle, rounds) = sized(backend, (200_000, 100), (30_000, 3000));
    let (rig, mut random) = (
        Rig::of(builder(backend).park_after(Duration::from_nanos(idle)))?,
        fastrand::Rng::with_seed(3),
    );
    let stepper = rig.stepper(2)?;
    for k in 0..rounds {
        stepper.submit(k)?.wait()?;
        rig.feed();
        match k % 25 {
            0 => until(|| !rig.is_resident()),
            _ => spin(random.u64(idle / 2..2 * idle)),
        }
    }
    stepper.check(0..rounds);
    assert!(rig.launches() >= rounds / 25);
    Ok(())
}

fn a_busy_kernel_leaves_within_its_limit_and_goes_on(backend: Backend) -> Result<()> {
    let rig = Rig::of(builder(backend).park_after(None).max_residency(10 * MS))?;
    let busy = rig.busy()?;
    until(|| rig.launches() > 5);
    busy.finish()
}

fn a_display_watchdog_sets_a_limit(backend: Backend) -> Result<()> {
    let patient = builder(backend).park_after(None);
    let rig = Rig::of(patient.max_residency(Duration::MAX).as_if_on_a_display())?;
    let (busy, launches) = (rig.busy()?, rig.launches());
    until(|| rig.launches() > launches);
    busy.finish()
}

fn atomics_on_pinned_memory_need_nothing_of_the_host(backend: Backend) -> Result<()> {
    let rig = Rig::new(backend)?;
    let total = rig.pinned(1)?;
    let plan = rig.plan_of(|graph| _ = graph.add(count(total.atomic(), 100)).tiles(64))?;
    plan.submit()?.wait()?;
    total.view_mut(|total| total[0] *= 2)?;
    plan.submit()?.wait()?;
    assert_all(&total, 3 * 6400);
    Ok(())
}

fn a_timeout_names_what_runs_and_what_waits(backend: Backend) -> Result<()> {
    let rig = Rig::new(backend)?;
    let (a, b, c, mailbox) = (
        rig.buffer(2)?,
        rig.buffer(1)?,
        rig.buffer(1)?,
        rig.mailbox::<u32>()?,
    );
    let slow = rig.plan_of(|graph| {
        graph
            .add(put_late(
                a.chunks(1).write(),
                1,
                1,
                sized(backend, 1_000_000_000, 300_000_000),
            ))
            .name("slow");
        graph.add(expect(a.read(), 1)).tiles(2).name("eager");
    })?;
    let handle = slow.submit()?;
    let mut last = String::new();
    while !(last.contains("`slow` is running: tile 1")
        && last.contains("waits for `slow`")
        && last.contains("`eager`"))
    {
        let Err(Error::Timeout { report, .. }) = handle.wait_timeout(5 * MS) else {
            panic!("the last report was: {last}")
        };
        last = report;
    }
    handle.wait()?;

    let listener = rig
        .plan_of(|graph| _ = graph.receive_new(&mailbox, &b).name("listener"))?
        .submit()?;
    let behind = rig
        .plan_of(|graph| _ = graph.add(add(b.read(), b.read(), c.write())))?
        .submit()?;
    until(|| {
        let report = assert_says(behind.wait_timeout(5 * MS), &["with 1 behind it"]).to_string();
        report.contains("`listener`") && report.contains("post to its mailbox")
    });
    drop(mailbox);
    assert_says(listener.wait(), &["listener", "closed"]);
    Ok(())
}
