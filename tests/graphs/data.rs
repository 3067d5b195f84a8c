//! Buffers, and what a submission can change without a new plan.

use crate::flags::Flags;
use crate::overlap::stamps;
use crate::tasks::{LARGE, accumulate, bump, mirror, plus, recite, scatter, spell, stamp};
use crate::{patience, refused, run, runtime};
use perennial::{Backend, Binding, Graph, Param, Region};

cases! {
    fn ranges_of_one_buffer_clash_only_where_they_share_an_element(backend) {
        let runtime = runtime(backend);
        let (data, seen) = ([1, 2, 3, 4, 5, 6, 7, 8], runtime.buffer(2).unwrap());
        for is_atomic in [true, false] {
            let [x, copy, apart] = [0; 3].map(|_| runtime.buffer_from(&data).unwrap());
            let run_with = |from: &Region<u32>, to: Region<u32>| {
                let (from, seen) = (from.ranges([2..4, 6..8]), seen.chunks(1).update());
                let mut graph = Graph::new();
                graph.add(match is_atomic {
                    true => accumulate(from.read(), from.read(), to.atomic(), seen, 1, 0),
                    false => scatter(from.read(), from.read(), to.scatter(), seen, 1, 0),
                });
                run(&runtime, &graph)
            };
            run_with(&x, x.ranges([0..2, 4..6])).unwrap();
            run_with(&copy, apart.ranges([0..2, 4..6])).unwrap();
            assert_eq!(x.download().unwrap(), apart.download().unwrap());
            assert_ne!(x.download().unwrap(), data);
            refused(run_with(&x, x.ranges([0..2, 3..6])), "through another argument");
        }
        // A loop's count can lie between them too.
        let (x, mut graph) = (runtime.buffer(3).unwrap(), Graph::new());
        let ends = x.ranges([0..1, 2..3]);
        graph.repeat(2, |body| _ = body.add(bump(ends.update(), 5))).count_into(&x.slice(1..2));
        run(&runtime, &graph).unwrap();
        assert_eq!(x.download().unwrap(), [10, 2, 10]);
    }

    fn device_and_pinned_buffers_hold_elements_of_any_size(backend) {
        let runtime = runtime(backend);
        let data: Vec<[u8; 3]> = (0..=250).map(|n| [n, n / 2, !n]).collect();
        let (input, output) = (runtime.pinned(251).unwrap(), runtime.pinned(251).unwrap());
        let middle = runtime.buffer(251).unwrap();
        input.view_mut(|elements| elements.copy_from_slice(&data)).unwrap();
        let mut graph = Graph::new();
        graph.add(mirror(input.chunks(7).read(), middle.chunks(7).write()));
        graph.add(mirror(middle.chunks(50).read(), output.chunks(50).write()));
        // An odd count moves them, byte by byte.
        graph.repeat(1, |_| {}).swap(&middle, &input);
        run(&runtime, &graph).unwrap();
        assert_eq!(output.view(<[_]>::to_vec).unwrap(), data);
        assert_eq!(middle.download().unwrap(), data);
        let mirrored: Vec<_> = data.iter().map(|&[a, b, c]| [c, b, a]).collect();
        assert_eq!(input.download().unwrap(), mirrored);
    }

    fn bytes_of_any_alignment_replace_the_start_of_a_buffer(backend) {
        let runtime = runtime(backend);
        let bytes: Vec<u8> = (0..40_003u32).map(|i| (i % 251) as u8).collect();
        let old = vec![u64::MAX; 5001];
        for buffer in [runtime.buffer(5001).unwrap(), runtime.pinned(5001).unwrap()] {
            buffer.upload(&old).unwrap();
            buffer.upload_bytes(&bytes[1..]).unwrap();
            let error = buffer.upload_bytes(&[0; 40_009]).unwrap_err().to_string();
            assert!(error.contains("40009 bytes") && error.contains("40008"), "{error}");
            let found = buffer.download().unwrap();
            assert_eq!(bytemuck::cast_slice::<_, u8>(&found), [&bytes[1..], &[0xff; 6]].concat());
        }
    }

    fn buffers_come_and_go_while_a_tile_is_running(backend) {
        let runtime = runtime(backend);
        let (flags, [x, y, z]) = (Flags::new(&runtime), stamps(&runtime, 1));
        let mut graph = Graph::new();
        graph.add(stamp(x.read(), y.write(), flags.cue().raises(1, 0).waits(2, 0)));
        graph.add(stamp(y.read(), z.write(), flags.cue()));
        let handle = runtime.plan(&graph).unwrap().submit().unwrap();
        // The work keeps them alive. If it did not, the buffers below would take their place.
        drop((graph, x, y));
        flags.wait(1);
        let kept = [8, 8, 8, 8].map(|len| runtime.buffer_from(&vec![77u32; len]).unwrap());
        for len in [1, 1000, 1 << 20] {
            let other = runtime.buffer::<u32>(len).unwrap();
            other.upload_at(len - 1, &[7]).unwrap();
            assert_eq!(other.download().unwrap().iter().rposition(|&n| n == 7), Some(len - 1));
        }
        assert_eq!(handle.try_wait(), None);
        flags.raise(2);
        handle.wait_timeout(patience(&runtime)).unwrap();
        assert_eq!(z.download().unwrap()[0].depth, 2);
        assert!(kept.iter().all(|buffer| buffer.download().unwrap() == [77; 8]));
    }

    fn the_host_and_other_plans_take_their_turn_on_a_buffer(backend) {
        let runtime = runtime(backend);
        let (cue, [x, y, z]) = (Flags::new(&runtime).cue(), stamps(&runtime, 1));
        let plans = [(&x, &y, 3000), (&y, &z, 0)].map(|(from, to, micros)| {
            let mut graph = Graph::new();
            graph.add(stamp(from.read(), to.write(), cue.spins(micros)));
            runtime.plan(&graph).unwrap()
        });
        let mut next = x.download().unwrap();
        for depth in [0, 10, 20] {
            plans.iter().for_each(|plan| drop(plan.submit().unwrap()));
            // The first plan reads `x` only after its spin.
            next[0].depth = depth + 10;
            x.upload(&next).unwrap();
            assert_eq!(z.download().unwrap()[0].depth, depth + 2);
        }
    }

    fn a_tile_that_leaves_its_region_fails(backend) {
        let runtime = runtime(backend);
        let [x, y] = [0; 2].map(|_| runtime.buffer(8).unwrap());
        let mut graph = Graph::new();
        graph.add(plus(x.ranges([0..4, 4..7]).read(), y.chunks(4).write(), 1)).name("greedy");
        let outcome = run(&runtime, &graph);
        refused(outcome.clone(), "node `greedy`, tile 1, failed at");
        refused(outcome, "index 7 is outside the tile's region 4..7");
    }

    fn scalars_of_64_kb_change_with_each_submission(backend) {
        let runtime = runtime(backend);
        let table = |k: u32| -> [u32; LARGE] { std::array::from_fn(|i| i as u32 * k) };
        let (param, out) = (Param::new(table(1)), Binding::new(LARGE));
        let mut graph = Graph::new();
        graph.add(spell(&param, out.chunks(1000).write()));
        let plan = runtime.plan(&graph).unwrap();
        let outputs = [0; 12].map(|_| runtime.buffer(LARGE).unwrap());
        // All are in flight together, and every third takes the default.
        let factor = |n: u32| if n % 3 == 2 { 1 } else { n + 2 };
        let handles = (0..).zip(&outputs).map(|(n, buffer)| match factor(n) {
            1 => plan.with().bind(&out, buffer).submit(),
            k => plan.with().bind(&out, buffer).set(&param, table(k)).submit(),
        });
        for (n, handle) in (0..).zip(handles.collect::<Vec<_>>()) {
            handle.unwrap().wait_timeout(patience(&runtime)).unwrap();
            assert!(outputs[n as usize].download().unwrap() == table(factor(n)), "submission {n}");
        }

        let mut fixed = Graph::new();
        fixed.add(spell(table(99), outputs[0].write()));
        run(&runtime, &fixed).unwrap();
        assert!(outputs[0].download().unwrap() == table(99));
    }

    fn parameters_by_value_arrive_whole_at_every_size(backend) {
        let runtime = runtime(backend);
        let (a, b, c) = (Param::new([0; 3]), Param::new([0; 5]), Param::new([0; 64]));
        let (out, mut graph) = (runtime.buffer(72).unwrap(), Graph::new());
        graph.add(recite(&a, &b, &c, out.write()));
        let plan = runtime.plan(&graph).unwrap();
        for first in [100, 200] {
            let from = |start: u32| move |i: usize| first + start + i as u32;
            let with = plan.with().set(&a, std::array::from_fn(|i| from(0)(i) as u16));
            let with = with.set(&b, std::array::from_fn(from(3))).set(&c, std::array::from_fn(from(8)));
            with.submit().unwrap().wait_timeout(patience(&runtime)).unwrap();
            assert_eq!(out.download().unwrap(), Vec::from_iter(first..first + 72));
        }
    }

    fn a_graph_can_be_a_part_of_another_many_times(backend) {
        let runtime = runtime(backend);
        let x = runtime.buffer(1).unwrap();
        let (mut part, mut graph) = (Graph::new(), Graph::new());
        part.add(bump(x.update(), 1));
        graph.include(&part);
        graph.repeat(10, |body| body.include(&part));
        graph.include(&graph.clone());
        run(&runtime, &graph).unwrap();
        assert_eq!(x.download().unwrap(), [22]);
    }
}

#[test]
fn a_wrong_submission_is_refused_and_does_nothing() {
    let (runtime, other) = (runtime(Backend::Cpu), runtime(Backend::Cpu));
    let [x, y, fixed, long, short] = [4, 4, 4, 5, 3].map(|len| runtime.buffer(len).unwrap());
    let [from, to, unused] = [0; 3].map(|_| Binding::new(4));
    let mut graph = Graph::new();
    graph.add(plus(from.read(), to.write(), 1));
    graph.add(bump(fixed.update(), 1));
    let plan = runtime.plan(&graph).unwrap();
    let with = |a, b| plan.with().bind(&from, a).bind(&to, b);

    refused(with(&x, &x).submit(), "aliases");
    refused(with(&fixed, &y).submit(), "aliases");
    refused(with(&x, &fixed).submit(), "aliases");
    refused(
        with(&x, &short).submit(),
        "3 elements is too short for a binding of 4",
    );
    let foreign = other.buffer(4).unwrap();
    refused(with(&x, &foreign).submit(), "another runtime");
    refused(plan.with().bind(&from, &x).submit(), "no buffer was bound");
    refused(
        with(&x, &y).bind(&unused, &long).submit(),
        "a binding was given that",
    );
    refused(
        with(&x, &y).set(&Param::new(0), 1).submit(),
        "a parameter was set that",
    );

    with(&x, &long).submit().unwrap().wait().unwrap();
    assert_eq!(long.download().unwrap(), [1, 1, 1, 1, 0]);
    assert_eq!(fixed.download().unwrap(), [1; 4]);
}

#[test]
fn a_wrong_access_by_the_host_is_refused() {
    let runtime = runtime(Backend::Cpu);
    let x = runtime.buffer::<u32>(4).unwrap();
    refused(x.upload(&[1; 3]), "3 elements were given for a buffer of 4");
    refused(x.upload_at(3, &[1; 2]), "2 elements from 3 on do not fit");
    refused(x.download_at(usize::MAX, &mut [0; 2]), "do not fit");
    refused(x.view(|_| ()), "only a pinned buffer");
    refused(runtime.outbox::<u32>(0), "at least one value");
    assert_eq!(x.download().unwrap(), [0; 4]);
}
