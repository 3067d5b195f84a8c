//! Seeded random programs, against a sequential interpreter.
//!
//! Every tile folds all that it read into a witness of its own, so a stale read shows even if what
//! the tile wrote is later overwritten. `PERENNIAL_SEEDS=100..900` runs other seeds.

mod case;
mod dice;
mod generate;
mod host;
mod interpret;
mod lower;
mod program;

use crate::common::on_both;
use crate::{builder, patience};
use case::Style;
use host::Host;
use interpret::Machine;
use lower::Lowering;
use perennial::{Backend, Blocks, Builder, Graph, Handle, Runtime, Shortcut, Stats};
use program::{Case, Event};
use std::error::Error;
use std::io::Write;
use std::ops::Range;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

/// Runs `case`, and gives the number of items in each of its plans.
fn run(runtime: &Runtime, case: &Case) -> Result<Vec<usize>, Box<dyn Error>> {
    let mut machine = Machine {
        buffers: case.buffers.clone(),
        messages: Vec::new(),
    };
    let buffers = case.buffers.iter().map(|data| runtime.buffer_from(data));
    let buffers = buffers.collect::<Result<Vec<_>, _>>()?;
    let mut host = Host::new(runtime)?;
    let delay_ns = match runtime.info().backend {
        Backend::Cpu => 40_000,
        _ => 10_000,
    };

    let mut plans: Vec<_> = case.programs.iter().map(|_| None).collect();
    // All are planned first, so that the submissions come close together.
    for event in &case.events {
        if let Event::Submit(given) = event
            && plans[given.program].is_none()
        {
            let program = &case.programs[given.program];
            let lengths = given.buffers.iter().map(|&n| buffers[n].len()).collect();
            let lowering = Lowering::new(program, &buffers, lengths, delay_ns);
            let mut graph = Graph::new();
            lowering.body(&program.body, &host, &mut graph);
            plans[given.program] = Some((runtime.plan(&graph)?, lowering));
        }
    }
    // So are the results found first.
    let mut expected = Vec::new();
    for event in &case.events {
        match event {
            Event::Submit(given) => machine.submit(&case.programs[given.program], given),
            Event::Upload(n, at, data) => {
                machine.buffers[*n][*at..][..data.len()].copy_from_slice(data)
            }
            Event::Wait => {}
            Event::Compare(n) => expected.push(machine.buffers[*n].clone()),
        }
    }
    let compare = |n: usize, expected: &[u32], when: &str| -> Result<(), Box<dyn Error>> {
        let found = buffers[n].download()?;
        let wrong: Vec<_> = (0..found.len())
            .filter(|&i| found[i] != expected[i])
            .collect();
        match wrong.is_empty() {
            true => Ok(()),
            false => Err(format!("{when}, buffer {n} is wrong at {wrong:?}").into()),
        }
    };

    let (messages, limit) = (machine.messages, patience(runtime));
    // A host that fails drops its ends, which fails the submissions that wait for it.
    let host = std::thread::spawn(move || host.talk(&messages, limit).map(|()| host));
    let (mut handles, mut expected) = (Vec::<Handle>::new(), expected.into_iter());
    for event in &case.events {
        match event {
            Event::Submit(given) => {
                let (plan, lowering) = plans[given.program].as_ref().unwrap();
                handles.push(lowering.arguments(plan.with(), given).submit()?);
            }
            Event::Wait => handles
                .drain(..)
                .try_for_each(|one| one.wait_timeout(limit))?,
            Event::Upload(n, at, data) => buffers[*n].upload_at(*at, data)?,
            Event::Compare(n) => compare(*n, &expected.next().unwrap(), "midway")?,
        }
    }
    let mut host = host.join().unwrap()?;
    for handle in handles {
        handle.wait_timeout(patience(runtime))?;
    }
    for (n, expected) in machine.buffers.iter().enumerate() {
        compare(n, expected, "at the end")?;
    }
    let items = plans.into_iter().flatten().map(|(plan, _)| plan.items());
    let items = items.collect();
    if let Some(extra) = host
        .outboxes
        .iter_mut()
        .find_map(|outbox| outbox.try_recv())
    {
        return Err(format!("it sent {extra} as well").into());
    }
    Ok(items)
}

/// Ends the process if a case takes over `limit`, since an upload or a download has no timeout.
fn watchdog(limit: Duration) -> Sender<String> {
    let (sender, cases) = mpsc::channel();
    std::thread::spawn(move || {
        let mut case = String::new();
        loop {
            match cases.recv_timeout(limit) {
                Ok(next) => case = next,
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    let _ = writeln!(std::io::stderr(), "{case}: it hangs");
                    std::process::abort();
                }
            }
        }
    });
    sender
}

/// Runs a case for each seed. Gives the number of items in each plan, and what the runtime did.
fn check(setting: &str, builder: Builder, seeds: Range<u64>, style: Style) -> (Vec<usize>, Stats) {
    let seeds = std::env::var("PERENNIAL_SEEDS").map_or(seeds, |text| {
        let (start, end) = text.split_once("..").expect("seeds are START..END");
        start.parse().unwrap()..end.parse().unwrap()
    });
    let runtime = builder.build().unwrap();
    let mut items = Vec::new();
    let watchdog = watchdog(2 * patience(&runtime));
    for seed in seeds {
        watchdog.send(format!("seed {seed}, {setting}")).unwrap();
        let case = case::case(seed, style);
        match run(&runtime, &case) {
            Ok(more) => items.extend(more),
            Err(error) => {
                // Dropping it would wait for work that may never end.
                std::mem::forget(runtime);
                panic!("seed {seed}, {setting}: {error}");
            }
        }
    }
    (items, runtime.stats().unwrap())
}

/// `seeds` on the CPU. A GPU runs those and, being faster, more.
fn seeds(backend: Backend, seeds: Range<u64>) -> Range<u64> {
    let times = if backend == Backend::Cpu { 1 } else { 4 };
    seeds.start..seeds.start + times * (seeds.end - seeds.start)
}

/// All blocks, of which `a` has a quarter and `b` lends a quarter.
fn whole(backend: Backend) -> Builder {
    builder(backend)
        .partition("a", Blocks::stride(1, 4))
        .partition("b", Blocks::share(0.25).lend())
}

on_both! {
    fn plain_graphs(backend) {
        let blocks = builder(backend).build().unwrap().info().blocks as usize;
        let (items, _) = check("all blocks", builder(backend), seeds(backend, 0..60), Style::Plain);
        for kind in [1..2, 2..blocks + 1, blocks + 1..usize::MAX] {
            assert!(items.iter().any(|n| kind.contains(n)), "no plan had {kind:?} items");
        }
    }

    fn sparse_loops(backend) {
        // Counters are shared only among more blocks than the CPU may have by default.
        let wide = match backend {
            Backend::Cpu => builder(backend).blocks(8),
            _ => builder(backend),
        };
        check("all blocks", wide, seeds(backend, 0..80), Style::Sparse);
    }

    fn mixed_programs_on_all_blocks(backend) {
        check("all blocks", whole(backend), seeds(backend, 0..30), Style::Mixed);
    }

    fn mixed_programs_on_few_blocks(backend) {
        let [a, b] = [Blocks::count(1), Blocks::count(1)];
        let single = builder(backend).blocks(3).partition("a", a).partition("b", b);
        check("one block a partition", single, seeds(backend, 0..20), Style::Mixed);
        let [a, b] = [Blocks::count(1), Blocks::count(6).lend()];
        let reserved = builder(backend).blocks(7).partition("a", a).partition("b", b);
        check("no block left over", reserved, seeds(backend, 1000..1010), Style::Mixed);
    }

    fn programs_with_joins(backend) {
        let eager = builder(backend).blocks(12).join_eagerly();
        let eager = eager.partition("a", Blocks::count(2)).partition("b", Blocks::count(2));
        for (style, first) in [(Style::Plain, 0), (Style::Sparse, 0), (Style::Mixed, 3000), (Style::Talkative, 4000)] {
            check("joins", eager.clone(), seeds(backend, first..first + 15), style);
        }
    }

    fn programs_that_talk_to_the_host(backend) {
        check("all blocks", whole(backend), seeds(backend, 0..20), Style::Talkative);
        let [a, b] = [Blocks::count(1), Blocks::count(1)];
        let single = builder(backend).blocks(3).partition("a", a).partition("b", b);
        check("one block a partition", single, seeds(backend, 100..130), Style::Talkative);
    }

    fn programs_whose_data_moves(backend) {
        let eager = builder(backend).blocks(6).move_eagerly();
        let restless = eager.clone().park_after(Duration::from_micros(1));
        let settings = [
            ("moves", eager.clone(), 40),
            ("moves on all blocks", builder(backend).move_eagerly(), 10),
            ("moves with little room", eager.clone().cache_bytes(384), 10),
            ("moves the long way", eager.clone().shortcut(Shortcut::Chaining, false), 10),
            ("moves near 2^32", eager.clone().first_count(u32::MAX - 5), 10),
            ("moves, parking often", restless.max_residency(Duration::from_micros(200)), 10),
        ];
        for ((setting, builder, count), first) in settings.into_iter().zip((0..).step_by(1000)) {
            let (_, stats) = check(setting, builder, seeds(backend, first..first + count), Style::Regular);
            assert_ne!(stats.taken(Shortcut::Passing), 0, "{setting}");
        }
        check("moves", eager, seeds(backend, 0..20), Style::Sparse);
    }

    fn replays_with_each_shortcut_on_and_off(backend) {
        let mut all = builder(backend).park_after(None).move_eagerly().cache_bytes(512);
        if backend == Backend::Cpu {
            all = all.blocks(4);
        }
        let (_, stats) = check("every shortcut", all.clone(), seeds(backend, 0..16), Style::Replayed);
        // A knock needs a CUDA stream, and is tested with those.
        let shortcuts = Shortcut::ALL.iter().filter(|&&shortcut| shortcut != Shortcut::Knocking);
        for (&shortcut, first) in shortcuts.zip((100..).step_by(100)) {
            assert_ne!(stats.taken(shortcut), 0, "{shortcut:?} was never taken");
            let (setting, without) = (format!("no {shortcut:?}"), all.clone().shortcut(shortcut, false));
            let (_, stats) = check(&setting, without, seeds(backend, first..first + 3), Style::Replayed);
            assert_eq!(stats.taken(shortcut), 0, "{setting}");
        }
    }

    fn mixed_programs_in_odd_settings(backend) {
        let restless = whole(backend)
            .park_after(Duration::from_micros(1))
            .max_residency(Duration::from_micros(500))
            .ring(2);
        let settings = [
            ("serial", whole(backend).serial(true)),
            ("counts near 2^31", whole(backend).first_count((1 << 31) - 3)),
            ("counts near 2^32", whole(backend).first_count(u32::MAX - 2)),
            ("parking often", restless),
        ];
        for ((setting, builder), first) in settings.into_iter().zip((2000..).step_by(100)) {
            check(setting, builder, seeds(backend, first..first + 6), Style::Mixed);
        }
    }
}
