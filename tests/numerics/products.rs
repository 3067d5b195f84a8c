//! Matrix products, at sizes on both sides of each width that their loops have.

use crate::common::on_both;
use crate::{Bench, close, numbers, tasks};
use perennial::task::math::{Float, bf16, f16};
use perennial::{Arg, Call, Graph, Shortcut, kind};
use perennial_tasks::{gemm, gemm_transposed, gemv};

fn matrix<T: Float>(seed: u64, len: usize) -> Vec<T> {
    numbers(seed, len).into_iter().map(T::narrow).collect()
}

fn dot(len: usize, a: impl Fn(usize) -> f32, b: impl Fn(usize) -> f32) -> f64 {
    (0..len).map(|k| f64::from(a(k)) * f64::from(b(k))).sum()
}

type In<T> = Arg<T, kind::In>;

fn check_gemv<T: Float>(bench: &Bench, task: fn(In<T>, In<f32>, Arg<f32, kind::Out>) -> Call) {
    let rows = 45;
    // An offset leaves the matrix unaligned.
    for (width, offset) in [
        (1, 0),
        (8, 0),
        (13, 0),
        (128, 1),
        (264, 0),
        (576, 0),
        (1032, 0),
        (2600, 0),
    ] {
        let (a, x) = (matrix::<T>(1, offset + rows * width), numbers(2, width));
        let (stored, y) = (
            bench.of(&a).slice(offset..).chunks(40 * width),
            bench.zeros(rows),
        );
        let found = bench.run(
            task(stored.read(), bench.of(&x).read(), y.chunks(40).write()),
            &y,
        );
        let row = |row: usize| dot(width, |k| a[offset + row * width + k].widen(), |k| x[k]);
        close(&found, (0..rows).map(row), 3e-5);
    }
}

fn check_gemm<T: Float>(
    bench: &Bench,
    is_transposed: bool,
    task: fn(In<T>, In<T>, Arg<f32, kind::Out2>) -> Call,
) {
    for (height, width, depth) in [(1, 1, 1), (16, 32, 64), (70, 75, 40), (19, 9, 37)] {
        let (a, b) = (
            matrix::<T>(3, height * depth),
            matrix::<T>(4, depth * width),
        );
        let c = bench.zeros(height * width);
        let call = task(
            bench.of(&a).read(),
            bench.of(&b).read(),
            c.grid(width, [72, 66]).write(),
        );
        let element = |i: usize| {
            let (y, x) = (i / width, i % width);
            let at = |k| {
                if is_transposed {
                    x * depth + k
                } else {
                    k * width + x
                }
            };
            dot(depth, |k| a[y * depth + k].widen(), |k| b[at(k)].widen())
        };
        close(&bench.run(call, &c), (0..height * width).map(element), 1e-5);
    }
}

on_both! {
    fn a_matrix_times_a_vector(backend) {
        let bench = Bench::new(backend);
        check_gemv::<f32>(&bench, gemv);
        check_gemv::<bf16>(&bench, gemv);
        check_gemv::<f32>(&bench, tasks::layer);
        let (a, x) = (bench.zeros::<f32>(64), bench.zeros(8));
        bench.refuses(gemv(a.read(), x.read(), bench.zeros(7).write()), "do not fit");
        bench.refuses(gemv(a.ranges([0..31, 31..64]).read(), x.read(), bench.zeros(8).chunks(4).write()), "0..31");
    }

    fn columns_that_are_left_out_do_not_count(backend) {
        let (bench, width) = (Bench::new(backend), 2560);
        for used in [0, 7, 8, 75, 600, 1024, 2501] {
            let mut a = matrix::<f16>(5, 10 * width);
            a.chunks_mut(width).for_each(|row| row[used..].fill(f16::NAN));
            let (x, y) = (numbers(6, width), bench.zeros(5));
            let call = tasks::pairs(bench.of(&a).read(), width as u32, bench.of(&x).slice(..used).read(), y.write());
            let row = |row: usize| dot(used, |k| a[row * width + k].widen(), |k| x[k]);
            close(bench.run(call, &y).as_flattened(), (0..10).map(row), 1e-5);
        }
        let (a, x) = (bench.zeros(64), bench.zeros(9));
        bench.refuses(tasks::pairs(a.read(), 8, x.read(), bench.zeros(1).write()), "column 8");
    }

    fn streamed_rows_give_the_same_bits_from_the_cache(backend) {
        let (bench, width) = (Bench::new(backend), 2304);
        let (a, x, y) = (bench.of(&matrix::<f16>(7, 2 * width)), bench.of(&numbers(8, width)), bench.zeros(1));
        let call = || tasks::pairs(a.read(), width as u32, x.read(), y.write());
        let expected = bench.run(call(), &y);
        y.upload(&[[0.0; 2]]).unwrap();
        let mut graph = Graph::new();
        graph.repeat(4, |body| _ = body.add(call()));
        let kept = || bench.0.stats().unwrap().taken(Shortcut::Keeping);
        let before = kept();
        bench.0.plan(&graph).unwrap().submit().unwrap().wait().unwrap();
        assert_eq!((y.download().unwrap(), kept()), (expected, before + 1));
    }

    fn a_matrix_times_a_matrix(backend) {
        let bench = Bench::new(backend);
        check_gemm::<bf16>(&bench, false, gemm);
        check_gemm::<f16>(&bench, true, gemm_transposed);
    }

    fn rectangles_are_updated_in_place_and_in_order(backend) {
        let (bench, size, depth) = (Bench::new(backend), 40, 24);
        let (a, mut expected) = (numbers(7, size * depth), vec![0.0; size * size]);
        let (factor, c) = (bench.of(&a), bench.zeros(size * size));
        let mut graph = Graph::new();
        for from in [4, 3] {
            graph.add(tasks::downdate(factor.grid(depth, [depth, size]).read(), from as u32, c.grid(size, [size, size]).update()));
            for (i, element) in expected.iter_mut().enumerate() {
                *element -= dot(depth - from, |k| a[i / size * depth + from + k], |k| a[i % size * depth + from + k]);
            }
            let corner = expected[0];
            expected.iter_mut().for_each(|element| *element += corner);
        }
        bench.0.plan(&graph).unwrap().submit().unwrap().wait().unwrap();
        close(&c.download().unwrap(), expected, 1e-5);

        let (halves, c) = (factor.grid(depth, [depth, size / 2]), c.grid(size, [size, size / 2]));
        bench.refuses(tasks::downdate(halves.read(), 0, c.update()), "row");
    }
}
