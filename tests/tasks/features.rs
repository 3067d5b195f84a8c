//! Everything that a task has, with 1,024 threads a block and with 96.

use crate::common::on_both;
use crate::{Bench, each, numbers, same, tasks};
use perennial::bytemuck::Pod;
use perennial::task::Number;
use perennial::task::math::Real;
use perennial::{Backend, Graph};
use std::fmt::Debug;
use std::process::Command;
use std::{env, iter};

const LEN: usize = 5003;
const CHUNK: usize = 1201;
const TILES: usize = LEN.div_ceil(CHUNK);

fn filling(bench: &Bench) {
    let out = bench.zeros(LEN);
    bench.run(tasks::identify(out.chunks(CHUNK).write()));
    same(
        &out,
        (0..LEN).map(|i| [i / CHUNK, TILES, i].map(|n| n as u32)),
    );

    let xs = numbers(1, LEN);
    let x = bench.of(&xs);
    let (next, half, sum) = (bench.zeros(LEN), bench.zeros(LEN), bench.of(&[9; LEN]));
    bench.run(tasks::several(
        x.chunks(CHUNK).read(),
        next.chunks(CHUNK).write(),
        half.chunks(CHUNK).write(),
        sum.chunks(CHUNK).update(),
    ));
    same(&half, each(&xs, |x| x as f32 / 2.0));
    same(&sum, each(&xs, |x| u64::from(x) + 9));
    bench.run(tasks::exchange(
        x.chunks(CHUNK).update(),
        next.chunks(CHUNK).update(),
    ));
    same(&x, each(&xs, |x| x + 1));
    same(&next, xs);
}

fn scattering<T: Pod + PartialEq + Debug>(bench: &Bench, make: fn(u32) -> T) {
    let xs = each(&numbers(2, LEN), make);
    let places: Vec<u32> = (0..LEN).map(|i| (i * 37 % LEN) as u32).collect();
    let (x, to, out) = (bench.of(&xs), bench.of(&places), bench.zeros(LEN));
    bench.run(tasks::permute(
        x.chunks(CHUNK).read(),
        to.read(),
        out.scatter(),
    ));
    let mut expected = xs.clone();
    iter::zip(places, xs).for_each(|(place, x)| expected[place as usize] = x);
    same(&out, expected);
}

fn atomics<T: Number + Debug>(bench: &Bench, offset: i64, make: fn(i64) -> T) {
    let xs = each(&numbers(3, LEN), |n| i64::from(n) + offset);
    let (x, cells) = (
        bench.of(&each(&xs, make)),
        bench.of(&[0, offset + 500, offset + 500].map(make)),
    );
    bench.run(tasks::tally(x.chunks(CHUNK).read(), cells.atomic()));
    let (least, most) = (xs.iter().min().unwrap(), xs.iter().max().unwrap());
    same(&cells, [xs.iter().sum(), *least, *most].map(make));
}

fn tickets(bench: &Bench) {
    let xs = numbers(4, LEN);
    let mut odd: Vec<u32> = xs.iter().copied().filter(|x| x % 2 == 1).collect();
    let (cells, kept) = (bench.zeros(3), bench.zeros(odd.len()));
    bench.run(tasks::compact(
        bench.of(&xs).chunks(CHUNK).read(),
        cells.atomic(),
        kept.scatter(),
    ));
    same(&cells, [odd.len() as u32, (1 << TILES) - 1, 7]);
    let mut kept = kept.download().unwrap();
    kept.sort_unstable();
    odd.sort_unstable();
    assert!(kept == odd, "two lanes drew one ticket");
}

fn reductions(bench: &Bench) {
    let xs = numbers(5, LEN);
    let x = bench.of(&xs);
    // On both sides of each length at which a reduction takes another way.
    let parts = [
        0, 1, 2, 8, 9, 16, 17, 32, 33, 64, 65, 97, 128, 129, 256, 257, 2369,
    ]
    .map(|len| len..2 * len);
    let out = bench.zeros(1024 * parts.len());
    bench.run(tasks::summarise(
        x.ranges(parts.clone()).read(),
        out.chunks(1024).write(),
    ));
    let summary = |part: Vec<u64>| {
        let step = |chain| part.iter().map(|x| (x ^ chain) & 0xffff).sum::<u64>() + 1;
        [
            part.iter().sum(),
            part.iter().copied().min().unwrap_or(u64::MAX),
            part.iter().copied().max().unwrap_or(0),
            part.len() as u64,
            part.iter().fold(0, |a, b| a ^ b) & 0xff,
            (0..20).fold(0, |chain, _| step(chain)),
        ]
    };
    let copies = |part| iter::repeat_n(summary(each(&xs[part], u64::from)), 1024);
    same(&out, parts.into_iter().flat_map(copies));

    let (doubled, totals) = (bench.zeros(LEN), bench.zeros(TILES));
    bench.run(tasks::double_and_sum(
        x.read(),
        doubled.chunks(CHUNK).write(),
        totals.chunks(1).write(),
    ));
    same(&doubled, each(&xs, |x| 2 * x));
    same(
        &totals,
        xs.chunks(CHUNK).map(|part| part.iter().sum::<u32>().into()),
    );

    let rows = bench.zeros(11 * 17);
    bench.run(tasks::ragged(x.read(), rows.grid(11, [7, 9]).write()));
    same(
        &rows,
        (0..11 * 17).map(|i| xs[i % 11..][..7 * (i / 11)].iter().sum()),
    );
}

fn scans(bench: &Bench) {
    let mut xs = each(&numbers(12, LEN), |n| n % 4);
    xs[LEN - 9] = u32::MAX;
    let parts = [0..0, 0..1, 1..34, 34..130, 130..1154, 1154..LEN];
    let (places, totals) = (bench.zeros(LEN), bench.zeros(parts.len()));
    let x = bench.of(&xs).ranges(parts.clone());
    bench.run(tasks::allot(
        x.read(),
        places.scatter(),
        totals.chunks(1).write(),
    ));
    let sum = |part: &[u32]| part.iter().fold(0, |sum: u32, x| sum.wrapping_add(*x));
    let own = |start: usize, i: usize| [sum(&xs[start..i]), sum(&xs[start..=i])];
    same(
        &places,
        parts
            .iter()
            .flat_map(|part| part.clone().map(|i| own(part.start, i))),
    );
    same(&totals, parts.map(|part| sum(&xs[part])));
}

fn scratch(bench: &Bench) {
    let mut xs = numbers(6, LEN);
    let x = bench.of(&xs);
    bench.run(tasks::scan(x.chunks(tasks::SCANNED).update()));
    for i in (0..LEN).filter(|i| i % tasks::SCANNED != 0) {
        xs[i] += xs[i - 1];
    }
    same(&x, xs);

    // There are more tiles than blocks, so some find the arena as another left it.
    let (large, less) = (bench.zeros(7), bench.zeros(7));
    let mut graph = Graph::new();
    graph.add(tasks::soil::<{ tasks::LARGE }>(large.chunks(1).write()));
    graph.add(tasks::soil::<{ tasks::LESS }>(less.chunks(1).write()));
    bench.attempt(&graph).unwrap();
    same(&large, [[0, (1..=tasks::LARGE as u32).sum()]; 7]);
    same(&less, [[0, (1..=tasks::LESS as u32).sum()]; 7]);
    let arena = bench.0.info().shared_bytes as usize;
    let shared = 4 * tasks::LARGE..4 * (tasks::LARGE + tasks::LESS);
    assert!(shared.contains(&arena), "the arena has {arena} bytes");
}

fn maths<T: Real + Into<f64>>(bench: &Bench, tolerance: f64) {
    let xs: Vec<T> = (1..=301)
        .map(|n| T::from_f64(f64::from(n) / 97.0))
        .collect();
    let out = bench.zeros(xs.len());
    bench.run(tasks::maths(bench.of(&xs).read(), out.write()));
    for (x, found) in iter::zip(xs, out.download().unwrap()) {
        let (square, x, found): (f64, f64, [f64; 12]) =
            ((x * x).into(), x.into(), found.map(T::into));
        // Unless it is fused, the second is zero.
        let exact = [
            x.sqrt(),
            x.mul_add(x, -square),
            (-x).floor(),
            x,
            x.min(1.0),
            x.max(1.0),
        ];
        assert_eq!(found[..6], exact.map(|y| T::from_f64(y).into()), "at {x}");
        // The neighbours of the nearest reciprocal are this far from it, at most.
        let unit = if size_of::<T>() == 4 {
            f32::EPSILON.into()
        } else {
            f64::EPSILON
        };
        let nearest: f64 = T::from_f64(x.recip()).into();
        assert!((found[11] - nearest).abs() <= unit * nearest, "1 / {x}");
        let near = [x.exp(), x.ln(), x.sin(), x.cos(), x.tanh()];
        let close = |(a, b): (&f64, f64)| (a - b).abs() <= tolerance * b.abs().max(1.0);
        assert!(
            iter::zip(&found[6..], near).all(close),
            "at {x}: {found:?} for {near:?}"
        );
    }
}

/// Each slice starts at every place within 16 bytes, and its neighbours must be left alone.
fn misaligned_maps(bench: &Bench) {
    const ALL: usize = 22_000;
    const PART: usize = ALL - 9;
    let (bytes, words) = (each(&numbers(7, ALL), |n| n as u8), numbers(8, ALL));
    let longs = each(&numbers(9, ALL), u64::from);
    let (a, b, c) = (bench.of(&bytes), bench.of(&words), bench.of(&longs));
    for [i, j, k, o] in [
        [0; 4],
        [1, 4, 2, 4],
        [0, 1, 0, 0],
        [0, 0, 1, 0],
        [0, 0, 0, 2],
        [3; 4],
    ] {
        println!("slices from {:?}", [i, j, k, o]);
        let out = bench.of(&[u32::MAX; ALL]);
        bench.run(tasks::blend(
            a.slice(i..i + PART).read(),
            b.slice(j..j + PART).read(),
            c.slice(k..k + PART).read(),
            out.slice(o..o + PART).write(),
        ));
        let blend = |n: usize| u32::from(bytes[i + n]) + 3 * words[j + n] + 5 * longs[k + n] as u32;
        let inside = |n: usize| n.checked_sub(o).filter(|&n| n < PART);
        same(&out, (0..ALL).map(|n| inside(n).map_or(u32::MAX, blend)));
    }
}

fn other_crates(bench: &Bench) {
    fn copy<T: Pod + PartialEq + Debug>(bench: &Bench, xs: Vec<T>) {
        let out = bench.zeros(xs.len());
        bench.run(perennial_tasks::copy(bench.of(&xs).read(), out.write()));
        same(&out, xs);
    }
    copy(
        bench,
        each(&numbers(10, 9001), |n| [n as u8, 1, (n / 4) as u8]),
    );
    copy(bench, each(&numbers(11, 9001), |n| [n, n + 1, n + 2]));

    let (x, y) = (bench.zeros(LEN), bench.of(&[1.0; LEN]));
    let mut graph = Graph::new();
    graph.add(tasks::from_a_macro(x.write(), 2.0));
    graph.add(perennial_tasks::axpy(
        3.0,
        x.read(),
        y.chunks(CHUNK).update(),
    ));
    bench.attempt(&graph).unwrap();
    same(&y, [7.0; LEN]);
}

on_both! {
    fn collectives_effects_scratch_and_maths_match_plain_loops(backend) {
        Bench::each(backend, |bench| {
            filling(bench);
            scattering(bench, |n| [n as u8, 1, (n / 4) as u8]);
            scattering(bench, |n| n);
            scattering(bench, |n| [u64::from(n) << 40, n.into()]);
            atomics(bench, 0, |n| n as u32);
            atomics(bench, -600, |n| n as i32);
            atomics(bench, 1 << 40, |n| n as u64);
            atomics(bench, -600, |n| n as f32);
            atomics(bench, 1 << 30, |n| n as f64);
            tickets(bench);
            reductions(bench);
            scans(bench);
            scratch(bench);
            maths::<f32>(bench, 4e-6);
            maths::<f64>(bench, 1e-14);
            misaligned_maps(bench);
            other_crates(bench);
        });
    }

    /// The test runs itself again, to read what that process prints.
    fn prints_reach_standard_error(backend) {
        if env::var_os("PERENNIAL_TEST_SPEAK").is_some() {
            let bench = Bench::new(&tasks::TASKS, backend);
            return bench.run(tasks::speak(bench.of(&[1.5, -0.25]).chunks(1).read()));
        }
        let twin = if backend == Backend::Cpu { "cpu" } else { "gpu" };
        let output = Command::new(env::current_exe().unwrap())
            .args(["--include-ignored", "--nocapture", "--exact"])
            .arg(format!("features::prints_reach_standard_error::{twin}"))
            .env("PERENNIAL_TEST_SPEAK", "1")
            .output()
            .unwrap();
        let text = String::from_utf8_lossy(&output.stderr);
        for line in ["tile 0] x[0] = 1.5, -3 0.1\n", "tile 1] x[1] = -0.25, -3 0.1\n"] {
            assert!(output.status.success() && text.matches(line).count() == 1, "{text}");
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_module_has_its_own_threads_and_registers_on_the_gpu() {
    let wide = Bench::new(&tasks::TASKS, Backend::Cuda);
    for (bench, threads, registers) in [(wide, 1024, 64), (Bench::checked(Backend::Cuda), 96, 80)] {
        let info = bench.0.info();
        assert!(
            info.threads == threads && info.registers <= registers,
            "{info:?}"
        );
        let out = bench.zeros(threads as usize);
        bench.run(tasks::lanes(out.write()));
        let lane = |t: u64| [t, (t + 1).min(t | 31), t & !31 | 5, threads.into()];
        same(&out, (0..threads.into()).map(lane));
    }
}
