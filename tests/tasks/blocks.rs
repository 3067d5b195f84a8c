//! Each ready-made task against a plain loop. The inputs are small integers wherever the order of a
//! sum could matter, so every comparison is exact.

use crate::common::on_both;
use crate::{Bench, each, numbers, same};
use perennial::task::math::Real;
use perennial::{Arg, Call, Graph, Wire, kind};
use perennial_cli::kernel::MODULE;
use perennial_tasks as ready;
use std::fmt::Debug;

trait Float: Real + Debug + Into<f64> {}
impl<T: Real + Debug + Into<f64>> Float for T {}

type Binary<T> = fn(Arg<T, kind::In>, Arg<T, kind::In>, Arg<T, kind::Out>) -> Call;
type Reference = fn(f64, f64) -> f64;

/// Integers from -8 to 8.
fn small<T: Float>(seed: u32, len: usize) -> Vec<T> {
    each(&numbers(seed, len), |n| {
        T::from_f64(f64::from(n % 17) - 8.0)
    })
}

fn elementwise<T: Float>(bench: &Bench) {
    // The long tiles take the batched, the grouped and the single path, and every other one is not
    // aligned.
    for (len, chunk) in [(1, 1), (16_003, 5_331)] {
        println!("{len} of {}", std::any::type_name::<T>());
        let real = |n: u32| T::from_f64(f64::from(n) / 7.0 - 70.1);
        let (xs, ys) = (each(&numbers(1, len), real), each(&numbers(2, len), real));
        let (x, y) = (bench.of(&xs).chunks(chunk), bench.of(&ys).chunks(chunk));
        let result = bench.zeros::<T>(len);
        let out = result.chunks(chunk);
        // One operation in `f64`, rounded to `f32`, is that operation in `f32`.
        let expect = |f: Reference| {
            let pairs = xs.iter().zip(&ys);
            pairs.map(move |(&x, &y)| T::from_f64(f(x.into(), y.into())))
        };
        let binary: [(Binary<T>, Reference); 6] = [
            (ready::add, |x, y| x + y),
            (ready::subtract, |x, y| x - y),
            (ready::multiply, |x, y| x * y),
            (ready::divide, |x, y| x / y),
            (ready::minimum, f64::min),
            (ready::maximum, f64::max),
        ];
        for (task, reference) in binary {
            let call = task(x.read(), y.read(), out.write());
            println!("{call:?}");
            bench.run(call);
            same(&result, expect(reference));
        }
        bench.run(ready::fill(T::from_f64(2.5), out.write()));
        same(&result, expect(|_, _| 2.5));
        bench.run(ready::scale(T::from_f64(3.0), x.read(), out.write()));
        same(&result, expect(|x, _| 3.0 * x));
        bench.run(ready::copy(y.read(), out.write()));
        same(&result, expect(|_, y| y));
        bench.run(ready::axpy(T::from_f64(3.0), x.read(), out.update()));
        same(&result, expect(|x, y| x.mul_add(3.0, y)));
        bench.run(ready::abs(x.read(), out.write()));
        same(&result, expect(|x, _| x.abs()));
        let roots = bench.zeros(len);
        bench.run(ready::sqrt(out.read(), roots.chunks(chunk).write()));
        same(&roots, expect(|x, _| x.abs().sqrt()));
    }
}

fn sums<T: Float>(bench: &Bench) {
    for (len, tiles) in [(0, 3), (1, 1), (5, 4), (777, 1), (10_007, 13)] {
        println!("{len} of {} in {tiles} tiles", std::any::type_name::<T>());
        let (xs, ys) = (small::<T>(3, len), small::<T>(4, len));
        let (x, y, out) = (bench.of(&xs), bench.of(&ys), bench.zeros(3));
        let mut graph = Graph::new();
        ready::add_dot(&mut graph, &x, &y, &bench.zeros(tiles), &out.slice(0..1));
        ready::add_dot(&mut graph, &x, &y, &Wire::new(tiles), &out.slice(1..2));
        ready::add_norm(&mut graph, &x, &bench.zeros(tiles), &out.slice(2..3));
        bench.attempt(&graph).unwrap();
        let dot = |a: &[T], b: &[T]| a.iter().zip(b).map(|(&a, &b)| (a * b).into()).sum::<f64>();
        let expected = [dot(&xs, &ys), dot(&xs, &ys), dot(&xs, &xs).sqrt()];
        same(&out, expected.map(T::from_f64));
    }

    let xs = each(&numbers(5, 10_007), |n| T::from_f64(1.0 / f64::from(n + 1)));
    let (x, out) = (bench.of(&xs), bench.zeros::<T>(10));
    let mut graph = Graph::new();
    for run in 0..10 {
        ready::add_dot(&mut graph, &x, &x, &bench.zeros(13), &out.slice(run..=run));
    }
    bench.attempt(&graph).unwrap();
    let first = out.download().unwrap()[0];
    same(&out, [first; 10]);
    let exact: f64 = xs.iter().map(|&x| x.into().powi(2)).sum();
    assert!(
        (first.into() / exact - 1.0).abs() < 1e-5,
        "{first:?} for {exact}"
    );

    bench.refuses(
        ready::dot(x.slice(1..).read(), x.read(), out.slice(..1).write()),
        &["dot", "same length"],
    );
    let mut graph = Graph::new();
    ready::add_norm(&mut graph, &x, &out.slice(..0), &out.slice(..1));
    assert!(
        bench.0.plan(&graph).is_err(),
        "a norm with no partial results was planned"
    );
    bench.refuses(ready::sum(x.read(), out.write()), &["sum", "one element"]);
}

fn sparse<T: Float>(bench: &Bench) {
    let (rows, width) = (613, 401);
    let mut offsets = vec![0];
    for (row, length) in numbers(6, rows).into_iter().enumerate() {
        offsets.push(offsets[row] + if row % 5 == 0 { 0 } else { length % 75 });
    }
    let columns = each(&numbers(7, offsets[rows] as usize), |n| n % width as u32);
    let (values, xs) = (small::<T>(8, columns.len()), small::<T>(9, width));
    let expected = offsets.windows(2).map(|row| {
        let entries = row[0] as usize..row[1] as usize;
        entries.fold(T::ZERO, |sum, k| sum + values[k] * xs[columns[k] as usize])
    });
    let (o, c, v, x) = (
        bench.of(&offsets),
        bench.of(&columns),
        bench.of(&values),
        bench.of(&xs),
    );
    for task in [ready::csr::<T>, ready::csr_wide::<T>] {
        let y = bench.of(&vec![T::ONE; rows]);
        let call = |offsets, x| task(offsets, c.read(), v.read(), x, y.chunks(300).write());
        bench.run(call(o.read(), x.read()));
        same(&y, expected.clone());
        bench.refuses(call(o.read(), x.slice(..9).read()), &["csr", "0..9"]);
        let falling = bench.of(&Vec::from_iter(offsets.iter().rev().copied()));
        bench.refuses(call(falling.read(), x.read()), &["csr", "never fall"]);
    }
}

fn dense<T: Float>(bench: &Bench) {
    for (height, inner, width) in [(1, 1, 1), (37, 19, 45)] {
        let (a, b) = (
            small::<T>(10, height * inner),
            small::<T>(11, inner * width),
        );
        let c = bench.zeros(height * width);
        let (left, right, grid) = (bench.of(&a), bench.of(&b), c.grid(width, [20, 15]));
        bench.run(ready::matmul(left.read(), right.read(), grid.write()));
        let element = |row: usize, column: usize| {
            (0..inner).fold(T::ZERO, |sum, k| {
                sum + a[row * inner + k] * b[k * width + column]
            })
        };
        same(
            &c,
            (0..height * width).map(|i| element(i / width, i % width)),
        );
        let long = bench.zeros(a.len() + 1);
        bench.refuses(
            ready::matmul(long.read(), right.read(), grid.write()),
            &["do not fit"],
        );
    }
}

fn convolution<T: Float>(bench: &Bench) {
    for (width, height, radius) in [(5, 3, 0), (2, 1, 3), (53, 41, 2)] {
        let side = 2 * radius + 1;
        let (pixels, weights) = (small::<T>(12, width * height), small::<T>(13, side * side));
        // Each pixel spreads a copy of the weights around itself.
        let mut expected = vec![T::ZERO; pixels.len()];
        for (i, &pixel) in pixels.iter().enumerate() {
            for (k, &weight) in weights.iter().enumerate() {
                let x = (i % width + k % side).wrapping_sub(radius);
                let y = (i / width + k / side).wrapping_sub(radius);
                if x < width && y < height {
                    expected[y * width + x] += pixel * weight;
                }
            }
        }
        let (image, kernel, out) = (
            bench.of(&pixels),
            bench.of(&weights),
            bench.zeros(pixels.len()),
        );
        let call = |radius: usize| {
            let image = image.grid(width, [24, 13]).halo(radius).read();
            ready::convolve(
                image,
                kernel.read(),
                radius as u32,
                out.grid(width, [24, 13]).write(),
            )
        };
        bench.run(call(radius));
        same(&out, expected);
        bench.refuses(call(radius + 1), &["convolve", "weights"]);
    }
}

on_both! {
    fn the_ready_made_tasks_match_plain_loops(backend) {
        fn all<T: Float>(bench: &Bench) {
            elementwise::<T>(bench);
            sums::<T>(bench);
            sparse::<T>(bench);
            dense::<T>(bench);
            convolution::<T>(bench);
        }
        let bench = Bench::new(&MODULE, backend).announce();
        all::<f32>(&bench);
        all::<f64>(&bench);
    }

    fn a_factor_is_read_from_a_buffer_and_a_comparison_is_written_to_one(backend) {
        Bench::each(backend, |bench| {
            let (xs, factors) = (small::<f32>(5, 1000), [3.0, -2.0, 0.5]);
            let (x, a) = (bench.of(&xs).chunks(334), bench.of(&factors));
            let (y, flags) = (bench.zeros(1000), bench.zeros::<u32>(1000));
            let scaled = || xs.iter().enumerate().map(|(i, x)| factors[i / 334] * x);
            bench.run(ready::scale_by(a.chunks(1).read(), x.read(), y.chunks(334).write()));
            same(&y, scaled());
            bench.run(ready::axpy_by(a.slice(1..2).read(), x.read(), y.chunks(334).update()));
            same(&y, scaled().zip(&xs).map(|(y, x)| x.mul_add(-2.0, y)));
            bench.run(ready::less(x.read(), 2.0, flags.chunks(334).write()));
            same(&flags, xs.iter().map(|&x| u32::from(x < 2.0)));
            let call = ready::scale_by(a.read(), x.read(), y.chunks(334).write());
            bench.refuses(call, &["scale_by", "one element"]);
        });
    }
}
