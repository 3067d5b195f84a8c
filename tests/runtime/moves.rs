//! Data that blocks keep and pass is never stale, never lost, and accounted for.

use crate::rig::{Rig, assert_all, assert_says, builder, cases, sized, until};
use crate::tasks::{add, checked_step, count, mix, put, put_once, relax, reverse, step, wild};
use perennial::{
    Backend, Binding, Buffer, Builder, Error, Graph, Param, Plan, Region, Result, Shortcut, Value,
};
use std::thread;
use std::time::Duration;

cases!(
    kept_weights_follow_every_kind_of_write,
    a_block_that_only_receives_takes_the_cache_too,
    a_bound_buffer_is_loaded_each_time,
    what_a_task_leaves_unwritten_keeps_its_value,
    solvers_share_blocks_through_every_interruption,
    a_pinned_graph_moves_once_it_has_measured_itself,
    a_plan_says_what_moved_and_why_not,
);

/// So that the weights are too large to be taken for an input.
const TILE: usize = 512;

/// A loop of `relax`, with the host's own copy of its state.
struct Solver {
    x: Buffer<u32>,
    steps: Param<u32>,
    /// The plan fails at its end unless this is zero.
    guard: Param<u32>,
    plan: Plan,
    expected: Vec<u32>,
}

impl Solver {
    fn len(rig: &Rig) -> usize {
        TILE * sized(rig.info().backend, 3, 100)
    }

    fn new(rig: &Rig, weights: &Region<u32>) -> Result<Self> {
        let expected = Vec::from_iter(0..Self::len(rig) as u32);
        let (x, y) = (rig.buffer_from(&expected)?, rig.buffer(expected.len())?);
        let (steps, guard, zero) = (Param::new(0), Param::new(0), rig.buffer(1)?);
        let plan = rig.plan_of(|graph| {
            let [w, from, to] = [weights, &x, &y].map(|region| region.chunks(TILE));
            let call = relax(w.read(), from.halo(1).read(), to.write());
            graph.repeat(&steps, |body| _ = body.add(call)).swap(&x, &y);
            graph.add(put(zero.write(), 0));
            graph.add(checked_step(zero.update(), &guard, 0));
        })?;
        Ok(Self {
            x,
            steps,
            guard,
            plan,
            expected,
        })
    }

    /// Checks `x` after so many more `steps` with these `weights`.
    #[track_caller]
    fn check(&mut self, weights: &[u32], steps: u32) -> Result<()> {
        for _ in 0..steps {
            let (x, last) = (&self.expected, weights.len() - 1);
            let next = |i: usize| mix(x[i.max(1) - 1] ^ weights[i], x[last.min(i + 1)]);
            self.expected = (0..=last).map(next).collect();
        }
        assert!(self.x.download()? == self.expected, "after {steps} steps");
        Ok(())
    }

    #[track_caller]
    fn run(&mut self, weights: &[u32], steps: u32) -> Result<()> {
        self.plan.with().set(&self.steps, steps).submit()?.wait()?;
        self.check(weights, steps)
    }
}

/// Neither a park nor a new plan makes its blocks load their caches again.
fn undisturbed(backend: Backend) -> Builder {
    builder(backend)
        .park_after(None)
        .shortcut(Shortcut::Replanning, false)
}

fn kept_weights_follow_every_kind_of_write(backend: Backend) -> Result<()> {
    let rig = Rig::of(undisturbed(backend))?;
    let mut host = vec![1; Solver::len(&rig)];
    let (weights, spare) = (rig.buffer_from(&host)?, rig.buffer(1)?);
    let mut solver = Solver::new(&rig, &weights)?;
    let mut replay = |host: &[u32]| (2..5).try_for_each(|steps| solver.run(host, steps));
    replay(&host)?;

    host.fill(2);
    weights.upload(&host)?;
    replay(&host)?;
    host[TILE] = 3;
    weights.upload_at(TILE, &[3])?;
    replay(&host)?;
    // Nothing waits for the writer, on the host.
    rig.plan_of(|graph| _ = graph.add(step(weights.update(), 4)))?
        .submit()?;
    host.iter_mut().for_each(|w| *w = mix(*w, 4));
    replay(&host)?;
    assert_eq!(rig.stats()?.taken(Shortcut::Passing), 12);

    // A write through its pointer is one that the runtime cannot see.
    for at in [5, TILE + 7] {
        let address = weights.device_ptr() + 4 * at as u64;
        rig.plan_of(|graph| _ = graph.add(wild(spare.write(), address)))?
            .submit()?
            .wait()?;
        host[at] = 1;
        replay(&host)?;
    }

    let pinned = rig.pinned(host.len())?;
    let mut solver = Solver::new(&rig, &pinned)?;
    (6..9).try_for_each(|w| {
        pinned.view_mut(|all| all.fill(w))?;
        solver.run(&vec![w; host.len()], 3)
    })
}

fn a_block_that_only_receives_takes_the_cache_too(backend: Backend) -> Result<()> {
    let rig = Rig::of(undisturbed(backend))?;
    let host = vec![1; Solver::len(&rig)];
    let mut solver = Solver::new(&rig, &rig.buffer_from(&host)?.slice(..))?;
    // It covers all that the solver has in a cache.
    let (x, y, zeros) = (rig.buffer(4000)?, rig.buffer(4000)?, rig.pinned(4000)?);
    let size = 4000usize.div_ceil(host.len() / TILE);
    let other = rig.plan_of(|graph| {
        graph.repeat(2, |body| {
            body.add(put(x.write(), 9));
            body.add(add(x.read(), zeros.read(), y.chunks(size).write()));
        });
    })?;
    assert!(other.to_dot().contains("passed: a"));
    for _ in 0..20 {
        solver.run(&host, 2)?;
        other.submit()?.wait()?;
    }
    assert_all(&y, 9);
    Ok(())
}

fn a_bound_buffer_is_loaded_each_time(backend: Backend) -> Result<()> {
    let rig = Rig::new(backend)?;
    let (len, weights) = (Solver::len(&rig), Binding::new(Solver::len(&rig)));
    let mut solver = Solver::new(&rig, &weights)?;
    let sets = [
        rig.buffer_from(&vec![0; len])?,
        rig.buffer_from(&vec![1; len])?,
    ];
    for turn in [0, 0, 1, 0, 1, 1] {
        let submission = solver.plan.with().set(&solver.steps, 3);
        submission.bind(&weights, &sets[turn]).submit()?.wait()?;
        solver.check(&vec![turn as u32; len], 3)?;
    }
    assert_ne!(rig.stats()?.taken(Shortcut::Passing), 0);
    Ok(())
}

fn what_a_task_leaves_unwritten_keeps_its_value(backend: Backend) -> Result<()> {
    let rig = Rig::new(backend)?;
    let (x, sum, when) = (rig.buffer_from(&[7; 192])?, rig.buffer(192)?, Param::new(0));
    let plan = rig.plan_of(|graph| {
        graph.repeat(3, |body| {
            body.add(put_once(x.chunks(64).write(), 9, &when));
            body.add(add(x.read(), x.read(), sum.chunks(64).write()));
        });
    })?;
    for (iteration, value) in [(3, 7), (1, 9), (3, 9)] {
        plan.with().set(&when, iteration).submit()?.wait()?;
        assert_all(&x, value);
        assert_all(&sum, 2 * value);
    }
    assert_eq!(rig.stats()?.taken(Shortcut::Passing), 3);
    Ok(())
}

/// Three threads have a solver each, and so take each other's place in the caches.
fn solvers_share_blocks_through_every_interruption(backend: Backend) -> Result<()> {
    let rig = Rig::of(builder(backend).max_residency(Duration::from_millis(2)))?;
    let work = |seed: u64| {
        let mut dice = fastrand::Rng::with_seed(seed);
        let mut host = vec![seed as u32; Solver::len(&rig)];
        let weights = rig.buffer_from(&host)?;
        let mut solver = Solver::new(&rig, &weights)?;
        for _ in 0..sized(backend, 30, 200) {
            rig.feed();
            let submission = solver.plan.with();
            match dice.u32(..8) {
                0 => {
                    host.fill(dice.u32(..));
                    weights.upload(&host)?;
                }
                1 => drop(rig.pause()),
                2 => {
                    let endless = submission.set(&solver.steps, u32::MAX).submit()?;
                    thread::sleep(Duration::from_micros(dice.u64(..500)));
                    endless.cancel();
                    assert_eq!(endless.wait(), Err(Error::Cancelled));
                }
                3 => {
                    let failing = submission.set(&solver.steps, 5).set(&solver.guard, 1);
                    assert_says(failing.submit()?.wait(), &["not the expected value"]);
                }
                _ => {
                    solver.run(&host, dice.u32(..24))?;
                    continue;
                }
            }
            // The other buffer of the swap may be unfinished too, so this starts afresh.
            if solver.x.download().is_err() {
                solver = Solver::new(&rig, &weights)?;
            }
        }
        Ok(())
    };
    thread::scope(|scope| {
        let threads = [1, 2, 3].map(|seed| scope.spawn(move || work(seed)));
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap())
    })
}

fn a_pinned_graph_moves_once_it_has_measured_itself(backend: Backend) -> Result<()> {
    let rig = Rig::new(backend)?;
    // On a GPU a few such tiles are faster on one block, where nothing is passed.
    let len = 64 * sized(backend, 3, 48);
    let (x, y) = (rig.buffer_from(&vec![1; len])?, rig.buffer(len)?);
    let plan = rig.plan_of(|graph| {
        for [from, to] in [[&x, &y], [&y, &x]] {
            let call = relax(
                from.chunks(64).read(),
                from.chunks(64).halo(1).read(),
                to.chunks(64).write(),
            );
            graph.add(call).cost(Duration::from_micros(2));
        }
    })?;
    assert!(plan.explain().contains("once the plan has measured itself"));
    let mut expected = 1;
    until(|| {
        plan.submit().unwrap().wait().unwrap();
        expected = mix(0, mix(0, expected));
        let stats = rig.stats().unwrap();
        // On a busy CPU it may find its tasks too long to pin.
        stats.taken(Shortcut::Keeping) != 0 || stats.submissions > 50 && stats.learning == 0
    });
    assert_all(&x, expected);
    let has_passed = rig.stats()?.taken(Shortcut::Passing) != 0;
    assert!(backend == Backend::Cpu || has_passed, "{}", plan.explain());
    Ok(())
}

fn a_plan_says_what_moved_and_why_not(backend: Backend) -> Result<()> {
    let rig = Rig::of(builder(backend).cache_bytes(16 << 10))?;
    let solver = Solver::new(&rig, &rig.buffer(Solver::len(&rig))?.slice(..))?;
    let moved = "kept: weights; passed: x, out";
    assert!(solver.plan.to_dot().contains(moved));
    let mut json = Vec::new();
    let trace = solver.plan.with().set(&solver.steps, 2).traced(0)?;
    trace.write_json(&mut json).unwrap();
    assert!(String::from_utf8(json).unwrap().contains(moved));

    let (x, y, large) = (rig.buffer(192)?, rig.buffer(192)?, rig.buffer(1 << 14)?);
    let (pinned, ring) = (rig.pinned(192)?, rig.buffer(400)?);
    let says = |text: &str, body: &dyn Fn(&mut Graph)| {
        let explanation = rig.plan_of(|graph| _ = graph.repeat(2, body))?.explain();
        assert!(explanation.contains(text), "{explanation}");
        Ok(())
    };
    let reading = |region: Region<u32>| {
        let call = add(region.read(), x.read(), y.chunks(64).write());
        move |body: &mut Graph| _ = body.add(call.clone())
    };
    says("`b` is kept in shared memory.", &reading(x.slice(..)))?;
    says(
        "`out` is not moved: nothing here reads",
        &reading(x.slice(..)),
    )?;
    says(
        "`a` is not moved: it does not fit",
        &reading(large.slice(..)),
    )?;
    // Where a loop reads more than the L2 cache holds, only a long part is worth asking for.
    let far = rig.buffer(5 << 20)?;
    says("`a` is fetched ahead", &reading(far.slice(..8 << 10)))?;
    says(
        "`a` is not moved: it does not fit",
        &reading(far.slice(1..8 << 10)),
    )?;
    says(
        "`a` is not moved: other code could",
        &reading(pinned.slice(..)),
    )?;
    let window = ring.window(Value::ITERATION, 1, 192);
    says(
        "`a` is not moved: a node takes a `window`",
        &reading(window),
    )?;
    // Its buffer may end with the first tile, or start on any byte.
    let (bound, bytes) = (Binding::new(192), Binding::new(64));
    says("takes it through a binding", &|body| {
        body.add(step(bound.chunks(64).update(), 1))
            .tiles_from(&Param::new(1));
    })?;
    says("in a binding to less than 4", &|body| {
        _ = body.add(reverse(bytes.update()))
    })?;
    says("`atomic` or `scatter`", &|body| {
        _ = body.add(count(x.atomic(), 1))
    })?;
    says("two blocks write the same", &|body| {
        body.add(step(x.chunks(64).update(), 1));
        body.add(step(x.update(), 1));
    })
}
