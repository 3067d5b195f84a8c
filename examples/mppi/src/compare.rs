//! Other ways to run the same ticks.

use crate::controller::{Controller, Source, Tick, WARM_UP, drive};
use crate::tasks::{STEPS, fetch};
use perennial::baseline::{Baseline, Way};
use perennial::{Graph, Result, Runtime};
use std::time::{Duration, Instant};

/// How a baseline gets its reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feed {
    /// Each tile reads pinned memory.
    Pinned,
    /// A first kernel copies it from there.
    Fetched,
    /// It is on the GPU before the clock starts, which no real controller can do.
    Untimed,
}

/// Each node waits for the one before, so the ways that differ only at a fork are left out.
pub const RIVALS: [(Way, Feed); 6] = [
    (Way::Stream, Feed::Pinned),
    (Way::GraphLine, Feed::Pinned),
    (Way::GraphLine, Feed::Fetched),
    (Way::GraphPdl, Feed::Pinned),
    (Way::GraphPdl, Feed::Fetched),
    (Way::GraphPdl, Feed::Untimed),
];

/// A whole run as one submission: a loop between a mailbox and an outbox.
pub fn looped(
    runtime: &Runtime,
    controller: &Controller<'_>,
    ticks: u32,
    seed: u32,
) -> Result<Vec<Tick>> {
    let (mut readings, mut answers) = (runtime.mailbox()?, runtime.outbox(1)?);
    let (reading, answer, mut graph) = (runtime.buffer(1)?, runtime.buffer(1)?, Graph::new());
    graph.repeat(WARM_UP + ticks, |body| {
        body.receive_new(&readings, &reading);
        controller.tick(body, Source::Buffer(&reading), &answer);
        body.send(&answer, &answers);
    });
    controller.plan.upload(&[0.0; STEPS])?;
    let running = runtime.plan(&graph)?.submit()?;
    let run = drive(ticks, seed, |reading| {
        let start = Instant::now();
        readings.post(reading);
        Ok((
            answers.recv_timeout(Duration::from_secs(60))?,
            start.elapsed(),
        ))
    })?;
    running.wait().map(|()| run)
}

/// A run with a baseline for each tick. Reading the answer is timed, as it is for Perennial, and writing the
/// reading is not.
pub fn rival(
    runtime: &Runtime,
    controller: &Controller<'_>,
    (way, feed): (Way, Feed),
    ticks: u32,
    seed: u32,
) -> Result<Vec<Tick>> {
    let (pinned, device, answer) = (runtime.pinned(1)?, runtime.buffer(1)?, runtime.pinned(1)?);
    let mut graph = Graph::new();
    if feed == Feed::Fetched {
        graph.add(fetch(pinned.read(), device.write()));
    }
    let source = if feed == Feed::Pinned {
        &pinned
    } else {
        &device
    };
    controller.tick(&mut graph, Source::Buffer(source), &answer);
    controller.plan.upload(&[0.0; STEPS])?;
    let mut baseline = Baseline::new(runtime, &graph, way)?;
    drive(ticks, seed, |reading| {
        if feed == Feed::Untimed {
            &device
        } else {
            &pinned
        }
        .upload(&[reading])?;
        let (time, start) = (baseline.run()?, Instant::now());
        Ok((answer.view(|answer| answer[0])?, time + start.elapsed()))
    })
}
