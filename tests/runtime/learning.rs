//! Plans measure themselves and plan again, and the results stay the same.

use crate::rig::{Rig, assert_all, builder, cases, sized};
use crate::tasks::{mix, slow_step, step};
use perennial::{Backend, Blocks, Buffer, Graph, Param, Plan, Result, Shortcut};
use std::time::Duration;

cases!(
    a_plan_follows_its_tasks_when_their_time_changes,
    a_wrong_hint_is_corrected,
    a_plan_that_may_not_learn_keeps_its_layout,
    a_plan_with_a_mailbox_learns_without_extra_runs,
    one_long_task_leaves_the_rest_as_it_was,
    a_task_that_turns_long_does_not_hold_up_a_reserved_partition,
);

/// Three tasks that have nothing to do with each other, and take as long as a submission says.
struct Branches {
    buffers: Vec<Buffer<u32>>,
    ns: Param<u32>,
    plan: Plan,
    runs: u32,
}

impl Branches {
    fn new(rig: &Rig, hint: Option<Duration>) -> Result<Self> {
        let buffers = (0..3).map(|_| rig.buffer(1)).collect::<Result<Vec<_>>>()?;
        let ns = Param::new(0);
        let plan = rig.plan_of(|graph| {
            for x in &buffers {
                let node = graph.add(slow_step(x.update(), 1, &ns));
                hint.map(|hint| node.cost(hint));
            }
        })?;
        let runs = 0;
        Ok(Self {
            buffers,
            ns,
            plan,
            runs,
        })
    }

    fn run(&mut self, ns: u32) -> Result<()> {
        self.runs += 1;
        self.plan.with().set(&self.ns, ns).submit()?.wait()
    }

    /// The watchdog bounds it.
    fn run_until(&mut self, ns: u32, items: usize) -> Result<()> {
        while self.plan.items() != items {
            self.run(ns)?;
        }
        Ok(())
    }

    /// Checks that the tasks ran once for each submission, and no more.
    fn check(&self) {
        let expected = (0..self.runs).fold(0, |x, _| mix(x, 1));
        self.buffers.iter().for_each(|x| assert_all(x, expected));
    }
}

/// Long enough to be worth a block of its own, even on a busy CPU.
const LONG: u32 = 2_000_000;

fn a_plan_follows_its_tasks_when_their_time_changes(backend: Backend) -> Result<()> {
    let rig = Rig::new(backend)?;
    let mut branches = Branches::new(&rig, None)?;
    let short = sized(backend, 100_000, 0);
    // No rival need win here, as the first schedule may be the fastest.
    while branches.runs < 2 || rig.stats()?.learning != 0 {
        branches.run(short)?;
    }
    // A settled plan is timed seldom, and needs a few times to know what is usual.
    (0..sized(backend, 100, 1000)).try_for_each(|_| branches.run(short))?;
    while rig.stats()?.learning == 0 {
        branches.run(LONG)?;
    }
    branches.run_until(LONG, 3)?;
    branches.check();
    Ok(())
}

fn a_wrong_hint_is_corrected(backend: Backend) -> Result<()> {
    let rig = Rig::new(backend)?;
    let mut branches = Branches::new(&rig, Some(Duration::from_nanos(1)))?;
    assert_eq!(branches.plan.items(), 1);
    branches.run_until(LONG, 3)?;
    branches.check();
    Ok(())
}

fn a_plan_that_may_not_learn_keeps_its_layout(backend: Backend) -> Result<()> {
    let rig = Rig::of(builder(backend).shortcut(Shortcut::Replanning, false))?;
    let mut branches = Branches::new(&rig, Some(Duration::from_nanos(1)))?;
    for _ in 0..30 {
        branches.run(LONG / 10)?;
        assert_eq!((branches.plan.items(), rig.stats()?.learning), (1, 0));
    }
    branches.check();
    Ok(())
}

fn a_plan_with_a_mailbox_learns_without_extra_runs(backend: Backend) -> Result<()> {
    let rig = Rig::new(backend)?;
    let (x, mut orders) = (rig.buffer(1)?, rig.mailbox::<u32>()?);
    let mut answers = rig.outbox::<u32>(4)?;
    let plan = rig.plan_of(|graph| {
        graph.receive(&orders, &x);
        graph.add(step(x.update(), 7));
        graph.send(&x, &answers);
    })?;
    for n in 0.. {
        orders.post(n);
        plan.submit()?.wait()?;
        assert_eq!(
            [answers.try_recv(), answers.try_recv()],
            [Some(mix(n, 7)), None]
        );
        if rig.stats()?.taken(Shortcut::Replanning) != 0 {
            break;
        }
    }
    Ok(())
}

fn one_long_task_leaves_the_rest_as_it_was(backend: Backend) -> Result<()> {
    let rig = Rig::new(backend)?;
    let (x, y) = (rig.buffer(128)?, rig.buffer(1)?);
    let chain = |graph: &mut Graph| {
        for k in 0..20 {
            let node = graph.add(step(x.chunks(64).update(), k));
            node.cost(Duration::from_micros(3));
        }
    };
    let alone = rig.plan_of(chain)?;
    let with_long = rig.plan_of(|graph| {
        chain(graph);
        graph
            .add(step(y.update(), 1))
            .cost(Duration::from_millis(5));
    })?;
    assert_eq!([alone.items(), with_long.items()], [2, 3]);
    Ok(())
}

fn a_task_that_turns_long_does_not_hold_up_a_reserved_partition(backend: Backend) -> Result<()> {
    let rig = Rig::of(builder(backend).partition("reserved", Blocks::count(1)))?;
    let (x, y, ns) = (rig.buffer(1)?, rig.buffer(1)?, Param::new(0));
    let mut started = rig.outbox::<u32>(256)?;
    let fickle = rig.plan_of(|graph| {
        graph.send(&x, &started);
        graph.add(slow_step(x.update(), 1, &ns));
    })?;
    let silent = rig.plan_of(|graph| _ = graph.add(slow_step(x.update(), 1, &ns)))?;
    let other = rig.plan_of(|graph| _ = graph.add(step(y.update(), 1)).on("reserved"))?;
    for (plan, speaks) in [(&fickle, true), (&silent, false)] {
        (0..200).try_for_each(|_| plan.submit()?.wait())?;
        while started.try_recv().is_some() {}
        let long = plan
            .with()
            .set(&ns, sized(backend, 2_000_000_000, 300_000_000));
        let long = long.submit()?;
        if speaks {
            started.recv_timeout(Duration::MAX)?;
        }
        (0..10).try_for_each(|_| other.submit()?.wait())?;
        assert_eq!(long.try_wait(), None, "the reserved block waited for it");
        long.wait()?;
    }
    Ok(())
}
