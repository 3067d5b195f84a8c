//! Times the same tasks on Perennial and as CUDA Graphs.

use crate::model::Model;
use crate::tensors::Weight;
use anyhow::{Result, ensure};
use perennial::baseline::{Baseline, Way};
use perennial::{Error, Graph, Runtime};
use std::time::{Duration, Instant};

/// Timed runs, of which the median counts.
const RUNS: usize = 5;

/// A way to run the tokens, the most tiles of a product, and the time a token.
pub type Row = (String, usize, Duration);

/// Times `count` tokens after `prompt`, which is in the cache. Perennial's row comes first.
///
/// A CUDA Graph cannot send tokens or stop at the end of the text without a node more, so these runs do
/// neither. Each node waits for the one before, so the ways that differ only at a fork are left out.
pub fn run<W: Weight>(
    runtime: &Runtime,
    model: &Model<W>,
    prompt: &[u32],
    count: usize,
) -> Result<Vec<Row>> {
    let (known, blocks) = (prompt.len() - 1, runtime.info().blocks as usize);
    let graph = |tiles: usize| {
        let mut graph = Graph::new();
        graph.repeat(count as u32, |body| model.write(body, known, tiles));
        graph
    };
    let measure = |run: &mut dyn FnMut() -> perennial::Result<Duration>| {
        let mut times = Vec::new();
        for _ in 0..Baseline::WARM_UP + RUNS {
            model.token.upload(&prompt[known..])?;
            times.push(run()? / count as u32);
        }
        times[Baseline::WARM_UP..].sort_unstable();
        anyhow::Ok((
            times[Baseline::WARM_UP + RUNS / 2],
            model.logits.download()?,
        ))
    };

    let mut rows = Vec::new();
    // Ordinary kernels also have the multiprocessor of the front block, and may fit two blocks on each.
    for tiles in [
        blocks,
        blocks.div_ceil(2),
        blocks.div_ceil(4),
        2 * (blocks + 1),
    ] {
        let (graph, mut expected) = (graph(tiles), None);
        if tiles <= blocks {
            let plan = runtime.plan(&graph)?;
            let run = &mut || {
                let start = Instant::now();
                plan.submit()?.wait().map(|()| start.elapsed())
            };
            // A plan's first submissions try other schedules, which are not what it goes on to run.
            measure(run)?;
            while runtime.stats()?.learning != 0 {
                run()?;
            }
            let (time, logits) = measure(run)?;
            rows.push(("perennial".to_owned(), tiles, time));
            expected = Some(logits);
        }
        for way in [Way::GraphLine, Way::GraphPdl] {
            let mut baseline = match Baseline::new(runtime, &graph, way) {
                Err(Error::Config(why)) => {
                    eprintln!("{way}: {why}");
                    continue;
                }
                baseline => baseline?,
            };
            let (time, logits) = measure(&mut || baseline.run())?;
            ensure!(
                *expected.get_or_insert_with(|| logits.clone()) == logits,
                "{way} with {tiles} tiles gave other logits"
            );
            rows.push((way.to_string(), tiles, time));
        }
    }
    Ok(rows)
}
