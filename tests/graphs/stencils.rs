//! Long runs of one task, whose steps go from one to the next by the scheduler's shortcuts.

use crate::tasks::{blur, hash};
use crate::{builder, patience, refused, run};
use perennial::{Backend, Buffer, Graph, Region, Runtime, Wire};
use std::time::Duration;

/// More steps than a block's window holds.
const STEPS: usize = 150;
const ITERATIONS: usize = 3;
const NEVER: u32 = u32::MAX;

fn runtime(backend: Backend) -> (Runtime, usize) {
    let tiles = if backend == Backend::Cpu { 3 } else { 40 };
    (
        builder(backend).blocks(tiles).build().unwrap(),
        tiles as usize,
    )
}

/// Blurs `x` again and again. Step `failing` panics in the second iteration.
fn stencil(
    runtime: &Runtime,
    x: &Buffer<u32>,
    width: usize,
    is_wired: bool,
    failing: usize,
) -> Graph {
    let between = |_| match is_wired {
        true => Wire::new(x.len()).slice(..),
        false => runtime.buffer(x.len()).unwrap().slice(..),
    };
    let mut stages: Vec<Region<u32>> = (0..=STEPS).map(between).collect();
    (stages[0], stages[STEPS]) = (x.slice(..), x.slice(..));
    let mut graph = Graph::new();
    graph.repeat(ITERATIONS as u32, |body| {
        for (step, pair) in stages.windows(2).enumerate() {
            let (from, to) = (pair[0].chunks(width).halo(1), pair[1].chunks(width));
            let fails_in = if step == failing { 1 } else { NEVER };
            body.add(blur(from.read(), to.write(), fails_in))
                .name(format!("step {step}."))
                .cost(Duration::from_micros(1));
        }
    });
    graph
}

fn blurred(mut x: Vec<u32>) -> Vec<u32> {
    let last = x.len() - 1;
    for _ in 0..STEPS * ITERATIONS {
        let mix = |i: usize| hash(x[i.max(1) - 1], hash(x[i], x[(i + 1).min(last)]));
        x = (0..=last).map(mix).collect();
    }
    x
}

cases! {
    fn two_stencils_that_share_the_blocks_are_both_right(backend) {
        let (runtime, tiles) = runtime(backend);
        // A tile receives two more words than its width, and 256 take a thread each.
        for (width, is_wired) in [(1, true), (254, true), (255, true), (1100, true), (100, false)] {
            let data: Vec<u32> = (0..(tiles * width) as u32).collect();
            let pair = [(); 2].map(|()| {
                let x = runtime.buffer_from(&data).unwrap();
                (runtime.plan(&stencil(&runtime, &x, width, is_wired, STEPS)).unwrap(), x)
            });
            // The first has the blocks to itself for a while.
            let handles = [0, 0, 1].map(|index| pair[index].0.submit().unwrap());
            for handle in handles {
                handle.wait_timeout(patience(&runtime)).unwrap();
            }
            let once = blurred(data);
            assert!(pair[1].1.download().unwrap() == once, "width {width}");
            assert!(pair[0].1.download().unwrap() == blurred(once), "width {width}");
        }
    }

    fn a_short_node_between_two_steps_moves_neither(backend) {
        let (runtime, tiles) = (builder(backend).blocks(8).build().unwrap(), 3);
        let [x, y, seen] = [tiles, tiles, 1].map(|len| runtime.buffer::<u32>(len).unwrap());
        let mut graph = Graph::new();
        graph.repeat(2, |body| {
            let mut step = |from: Region<u32>, to: Region<u32>, ns| {
                body.add(blur(from.chunks(1).read(), to.chunks(1).write(), NEVER))
                    .cost(Duration::from_nanos(ns));
            };
            step(y.slice(..), x.slice(..), 1500);
            step(x.slice(..), y.slice(..), 1500);
            step(x.slice(..1), seen.slice(..), 100);
            step(y.slice(..), x.slice(..), 1500);
        });
        assert_eq!(runtime.plan(&graph).unwrap().items(), tiles);
    }

    fn a_failure_in_a_stencil_names_its_step(backend) {
        let (runtime, tiles) = runtime(backend);
        let data = vec![1; tiles * 64];
        let x = runtime.buffer_from(&data).unwrap();
        for is_wired in [true, false] {
            refused(run(&runtime, &stencil(&runtime, &x, 64, is_wired, 77)), "step 77.");
            x.upload(&data).unwrap();
            run(&runtime, &stencil(&runtime, &x, 64, is_wired, STEPS)).unwrap();
            assert!(x.download().unwrap() == blurred(data.clone()));
        }
    }
}
