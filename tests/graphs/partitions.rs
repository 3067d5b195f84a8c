//! Tasks stay on the blocks of their partitions, which run side by side.

use crate::flags::Flags;
use crate::overlap::stamps;
use crate::tasks::{root, stamp, twig};
use crate::{builder, refused, run};
use perennial::{Backend, Blocks, Children, Graph, Result, Runtime};
use std::time::Duration;

cases! {
    fn tasks_stay_in_their_partitions_and_run_at_the_same_time(backend) {
        let runtime = builder(backend)
            .partition("odd", Blocks::stride(1, 2))
            .partition("one", Blocks::count(1))
            .build()
            .unwrap();
        let blocks = runtime.info().blocks;
        let [odd, one] = ["odd", "one"].map(|name| runtime.partition(name).unwrap());
        let rest: Vec<u32> = (0..blocks).filter(|n| !odd.contains(n) && !one.contains(n)).collect();
        // Through the queue, pinned, and in a loop.
        for (cost, is_looped) in [(100, false), (4, false), (100, true)] {
            let cue = Flags::new(&runtime).cue().spins(5);
            let [x, left, right, join] = stamps(&runtime, 3 * blocks as usize);
            let build = |graph: &mut Graph| {
                let cost = Duration::from_micros(cost);
                let [to_left, to_right] = [&left, &right].map(|out| out.chunks(1).write());
                let meets = |mine, other| cue.raises(mine, 0).waits(other, 0);
                graph.add(stamp(x.read(), to_left, meets(1, 2))).on("odd").cost(cost);
                graph.add(stamp(x.read(), to_right, meets(2, 1))).on("one").cost(cost);
                graph.add(stamp(left.read(), join.chunks(1).write(), cue)).cost(cost);
            };
            let mut graph = Graph::new();
            if is_looped {
                graph.repeat(1, build);
            } else {
                build(&mut graph);
            }
            run(&runtime, &graph).unwrap();

            let [left, right, join] = [left, right, join].map(|out| out.download().unwrap());
            for (stamps, own) in [(&left, odd), (&right, one), (&join, &rest)] {
                let stray = stamps.iter().find(|stamp| !own.contains(&stamp.block));
                assert_eq!(stray, None, "it belongs on {own:?}");
            }
            let (a, b) = (left[0], right[0]);
            assert!(a.start < b.end && b.start < a.end, "{a:?} and {b:?} do not overlap");
            assert!(join.iter().all(|stamp| stamp.depth == 2));
        }
    }

    fn a_chain_can_end_in_an_earlier_partition(backend) {
        let runtime = builder(backend).partition("one", Blocks::count(1)).build().unwrap();
        let (cue, [x, y, z]) = (Flags::new(&runtime).cue(), stamps(&runtime, 1));
        let mut graph = Graph::new();
        graph.add(stamp(x.read(), y.write(), cue)).on("one");
        graph.add(stamp(y.read(), z.write(), cue));
        run(&runtime, &graph).unwrap();
        assert_eq!(z.download().unwrap()[0].depth, 2);
    }

    fn a_partition_that_lends_runs_what_the_rest_cannot_get_to(backend) {
        let lender = Blocks::range(1..2).lend();
        let runtime = builder(backend).blocks(2).partition("spare", lender).build().unwrap();
        let (cue, [x, out]) = (Flags::new(&runtime).cue(), stamps(&runtime, 2));
        let mut graph = Graph::new();
        graph.add(stamp(x.read(), out.chunks(1).write(), cue.waits(1, 0).raises(1, 1)));
        run(&runtime, &graph).unwrap();
        let out = out.download().unwrap();
        assert_eq!(out[0].block + out[1].block, 1, "{out:?}");
    }

    fn children_stay_in_their_own_partition(backend) {
        let runtime = builder(backend).partition("odd", Blocks::stride(1, 2)).build().unwrap();
        let census = runtime.buffer(runtime.info().blocks as usize + 1).unwrap();
        let tree = Children::new(255);
        let mut graph = Graph::new();
        graph
            .add(root(tree.spawner(), 7))
            .spawns(twig(tree.each(), tree.spawner(), census.atomic()))
            .children_on("odd");
        run(&runtime, &graph).unwrap();
        let census = census.download().unwrap();
        let on = |first| census.iter().skip(first).step_by(2).sum::<u32>();
        assert_eq!([on(0), on(1)], [0, 255], "{census:?}");
    }
}

/// A runtime of 8 blocks, with partitions as the command line gives them.
fn parted(partitions: &[(&str, &str)]) -> Result<Runtime> {
    let mut builder = builder(Backend::Cpu).blocks(8);
    for (name, blocks) in partitions {
        builder = builder.partition(*name, blocks.parse()?);
    }
    builder.build()
}

#[test]
fn each_way_to_name_blocks_gives_those_blocks() {
    for (text, blocks) in [
        ("3", &[5, 6, 7][..]),
        ("25%", &[6, 7]),
        ("2..5", &[2, 3, 4]),
        ("even", &[0, 2, 4, 6]),
        ("odd,lend", &[1, 3, 5, 7]),
        ("1/3", &[1, 4, 7]),
    ] {
        let runtime = parted(&[("p", text)]).unwrap();
        assert_eq!(runtime.partition("p"), Some(blocks), "{text}");
    }
    let runtime = parted(&[("counted", "2"), ("strided", "odd")]).unwrap();
    assert_eq!(runtime.partition("counted"), Some(&[4, 6][..]));
}

#[test]
fn a_wrong_partition_is_named() {
    for (blocks, message) in [
        ("0", "partition `p` is empty"),
        ("5%", "partition `p` is empty"),
        ("3..3", "partition `p` is empty"),
        ("8/2", "partition `p` is empty"),
        (
            "9",
            "`p` asks for 9 blocks, and 8 of the runtime's 8 are free",
        ),
        ("150%", "`p` asks for 150% of the blocks"),
        ("4..9", "`p` asks for blocks 4..9, and the runtime has 8"),
        ("1/0", "`p` has a stride of 0"),
        ("some", "`some` names no blocks"),
    ] {
        refused(parted(&[("p", blocks)]), message);
    }
    let overlap = "partition `q` overlaps partition `p` at block 3";
    refused(parted(&[("p", "odd"), ("q", "2..4")]), overlap);
    refused(
        parted(&[("p", "odd"), ("q", "5")]),
        "`q` asks for 5 blocks, and 4",
    );
    refused(
        parted(&[("p", "1"), ("p", "1")]),
        "`p` needs a name of its own",
    );
}

#[test]
fn a_node_with_nowhere_to_run_is_named() {
    let plan = |runtime: Runtime, partition: Option<&str>| {
        let (cue, [x, y]) = (Flags::new(&runtime).cue(), stamps(&runtime, 1));
        let mut graph = Graph::new();
        let node = graph.add(stamp(x.read(), y.write(), cue)).name("lost");
        partition.map(|name| node.on(name));
        runtime.plan(&graph)
    };
    let halves = || parted(&[("p", "odd"), ("q", "even")]).unwrap();
    let unknown = "node `lost`: there is no partition `r`: the runtime has";
    refused(plan(halves(), Some("r")), &format!("{unknown} `p`, `q`"));
    refused(
        plan(parted(&[]).unwrap(), Some("r")),
        &format!("{unknown} none"),
    );
    let reserved = "node `lost`: it names no partition, and every block is reserved for `p`, `q`";
    refused(plan(halves(), None), reserved);
}
