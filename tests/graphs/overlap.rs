//! What may run at the same time does. A tile waits for one that a needless edge would hold back.

use crate::flags::Flags;
use crate::tasks::{RUNS, STOP, Stamp, glance, stamp, toil};
use crate::{builder, patience, run, runtime};
use perennial::{Binding, Buffer, Graph, Param, Runtime};
use std::time::Duration;

pub fn stamps<const N: usize>(runtime: &Runtime, len: usize) -> [Buffer<Stamp>; N] {
    [0; N].map(|_| runtime.buffer(len).unwrap())
}

cases! {
    fn a_consumer_tile_starts_before_its_producer_has_finished(backend) {
        let runtime = runtime(backend);
        // Through the queue, and pinned.
        for cost in [100, 4].map(Duration::from_micros) {
            let (cue, [x, y, z]) = (Flags::new(&runtime).cue(), stamps(&runtime, 2));
            let mut graph = Graph::new();
            graph.add(stamp(x.read(), y.chunks(1).write(), cue.waits(1, 1))).cost(cost);
            graph.add(stamp(y.chunks(1).read(), z.chunks(1).write(), cue.raises(1, 0))).cost(cost);
            run(&runtime, &graph).unwrap();
            let (y, z) = (y.download().unwrap(), z.download().unwrap());
            assert!(y[0].end <= z[0].start && z[0].start <= y[1].end, "{y:?} {z:?}");
            assert_eq!([z[0].depth, z[1].depth], [2, 2]);
        }
    }

    fn long_chains_of_short_nodes_get_a_block_each(backend) {
        let runtime = runtime(backend);
        let (cue, mut graph) = (Flags::new(&runtime).cue(), Graph::new());
        for name in ["first", "second"] {
            let pair: [_; 2] = stamps(&runtime, 1);
            for step in 0..20 {
                let call = stamp(pair[step % 2].read(), pair[1 - step % 2].write(), cue);
                graph.add(call).name(name).cost(Duration::from_nanos(800));
            }
        }
        let explanation = runtime.plan(&graph).unwrap().explain();
        let places = ["in item 0", "in item 1"].map(|place| explanation.matches(place).count());
        assert_eq!(places, [20, 20], "{explanation}");
    }

    fn a_tile_runs_iterations_ahead_of_one_that_it_does_not_read(backend) {
        let runtime = runtime(backend);
        let (mut cue, [a, b]) = (Flags::new(&runtime).cue().waits(1, 1), stamps(&runtime, 2));
        cue.raise = [1, 0, 4];
        let mut graph = Graph::new();
        graph
            .repeat(5, |body| {
                body.add(stamp(a.chunks(1).read(), b.chunks(1).write(), cue));
            })
            .swap(&a, &b);
        run(&runtime, &graph).unwrap();
        assert!(a.download().unwrap().iter().all(|last| last.depth == 5));
    }

    fn a_join_waits_for_the_taken_side_alone(backend) {
        let runtime = runtime(backend);
        for condition in [1, 0] {
            let (cue, [x, side, join, aside]) = (Flags::new(&runtime).cue(), stamps(&runtime, 1));
            let cell = runtime.buffer_from(&[condition]).unwrap();
            // The side that is not taken, and a bystander, could end only after the join has begun.
            let arm = |is_taken, arm: &mut Graph| {
                let cue = if is_taken { cue.spins(200) } else { cue.waits(1, 0) };
                arm.add(stamp(x.read(), side.write(), cue));
            };
            let mut graph = Graph::new();
            graph.add(stamp(x.read(), aside.write(), cue.waits(1, 0)));
            graph.if_else(&cell, |g| arm(condition == 1, g), |g| arm(condition == 0, g));
            graph.add(stamp(side.read(), join.write(), cue.raises(1, 0)));
            run(&runtime, &graph).unwrap();
            assert_eq!(join.download().unwrap()[0].depth, 2);
        }
    }

    fn an_edge_by_hand_orders_nodes_that_share_nothing(backend) {
        let runtime = runtime(backend);
        let (cue, [x, a, b, c]) = (Flags::new(&runtime).cue(), stamps(&runtime, 2));
        let mut part = Graph::new();
        let second = part.add(stamp(x.read(), b.chunks(1).write(), cue.spins(500))).id();
        let first = part.add(stamp(x.read(), a.chunks(1).write(), cue.spins(500))).id();
        part.edge(first, second);
        part.add(stamp(x.read(), c.chunks(1).write(), cue)).after(second);
        // Its edges move with it.
        let mut graph = Graph::new();
        graph.repeat(0, |_| {});
        graph.include(&part);
        run(&runtime, &graph).unwrap();
        let all = [a, b, c].map(|buffer| buffer.download().unwrap());
        for pair in all.windows(2) {
            let end = pair[0][0].end.max(pair[0][1].end);
            assert!(pair[1].iter().all(|next| next.start >= end), "{all:?}");
        }
    }

    fn the_next_frame_starts_beside_the_last_stage_of_this_one(backend) {
        let runtime = runtime(backend);
        let flags = Flags::new(&runtime);
        let cue = flags.cue();
        let [input, middle, output] = [0; 3].map(|_| Binding::new(1));
        let [first, last] = [0; 2].map(|_| Param::new(cue));
        let mut graph = Graph::new();
        graph.add(stamp(input.read(), middle.write(), &first));
        graph.add(stamp(middle.read(), output.write(), &last));
        let plan = runtime.plan(&graph).unwrap();

        let frames: [[_; 3]; 2] = [stamps(&runtime, 1), stamps(&runtime, 1)];
        let with = |[a, b, c]: &[Buffer<Stamp>; 3]| {
            plan.with().bind(&input, a).bind(&middle, b).bind(&output, c)
        };
        // Its last stage ends only when the next frame has begun.
        let this = with(&frames[0]).set(&last, cue.raises(1, 0).waits(2, 0)).submit();
        // Any sooner, and one block might take both frames.
        flags.wait(1);
        let next = with(&frames[1]).set(&first, cue.raises(2, 0)).submit();
        for (handle, [.., output]) in [this, next].into_iter().zip(&frames) {
            handle.unwrap().wait_timeout(patience(&runtime)).unwrap();
            assert_eq!(output.download().unwrap()[0].depth, 2);
        }
    }

    fn a_long_chain_does_not_hold_up_another_plan(backend) {
        const LINKS: u32 = 5000;
        let runtime = builder(backend).blocks(1).build().unwrap();
        let (flags, cell) = (Flags::new(&runtime), runtime.buffer(1).unwrap());
        let seen = runtime.buffer(1).unwrap();
        let (mut chain, mut other) = (Graph::new(), Graph::new());
        for _ in 0..LINKS {
            chain.add(toil(cell.write(), flags.address, 1_000_000));
        }
        other.add(glance(seen.write(), flags.address, 0));
        let chain = runtime.plan(&chain).unwrap();
        assert_eq!(chain.items(), 1);

        let handle = chain.submit().unwrap();
        flags.wait(RUNS);
        let outcome = run(&runtime, &other);
        flags.raise(STOP);
        outcome.and(handle.wait_timeout(patience(&runtime))).unwrap();
        let [_, links] = seen.download().unwrap()[0];
        assert!(links < LINKS.into(), "it ran after the whole chain");
    }

    fn an_urgent_submission_overtakes_where_an_ordinary_one_takes_turns(backend) {
        const TILES: usize = 32;
        let runtime = builder(backend).blocks(1).build().unwrap();
        let (flags, go_on) = (Flags::new(&runtime), runtime.buffer_from(&[1]).unwrap());
        let seen = runtime.buffer(TILES).unwrap();
        let (mut bulk, mut other) = (Graph::new(), Graph::new());
        bulk.repeat_while(&go_on, 1_000_000, |body| {
            body.add(toil(go_on.write(), flags.address, 30_000));
        });
        other.add(glance(seen.chunks(1).write(), flags.address, 30_000));
        let [bulk, other] = [bulk, other].map(|graph| runtime.plan(&graph).unwrap());

        let handle = bulk.submit().unwrap();
        flags.wait(RUNS);
        // The time from its first tile to its last, and the bulk tiles that ran in between.
        let spans = [other.with(), other.with().urgent()].map(|submission| {
            submission.submit()?.wait_timeout(patience(&runtime))?;
            let seen = seen.download()?;
            Ok::<_, perennial::Error>([0, 1].map(|n| seen[TILES - 1][n] - seen[0][n]))
        });
        flags.raise(STOP);
        handle.wait_timeout(patience(&runtime)).unwrap();
        let [[_, shared], [ns, let_in]] = spans.map(Result::unwrap);
        assert!(shared >= TILES as u64 / 2, "bulk work had only {shared} turns");
        // Bulk work is never starved: it still gets about one turn a millisecond.
        assert!(let_in <= 2 + ns / 500_000, "{let_in} bulk tiles got in, in {ns} ns");
    }
}
