//! A task for each feature. `build.rs` compiles this file twice, with different settings.

use core::sync::atomic::{AtomicBool, Ordering};
use perennial::bytemuck::Pod;
use perennial::task::math::{self, Real};
use perennial::task::{Atomic, Block, In, In2, InOut, Number, Out, Out2, Scatter, Scratch, raw};
use perennial::{debug, task};

/// Elements in a tile of [`scan`].
pub const SCANNED: usize = 1500;
/// Words of scratch in the two uses of [`soil`]. Each is over 48 KB.
pub const LARGE: usize = 14_000;
pub const LESS: usize = 13_000;

#[task]
pub fn identify(block: &mut Block, out: Out<[u32; 3]>) {
    let (tile, tiles) = (block.tile() as u32, block.tiles() as u32);
    block.fill(out, |i| [tile, tiles, i as u32]);
}

#[task]
pub fn several(block: &mut Block, x: In<u32>, next: Out<u32>, half: Out<f32>, mut sum: InOut<u64>) {
    block.fill((next, half), |i| (x[i] + 1, x[i] as f32 / 2.0));
    block.update(&mut sum, |i, old| old + u64::from(x[i]));
}

#[task]
pub fn exchange(block: &mut Block, mut a: InOut<u32>, mut b: InOut<u32>) {
    block.update((&mut a, &mut b), |_, (a, b)| (b, a));
}

#[task]
pub fn permute<T: Pod>(block: &mut Block, x: In<T>, to: In<u32>, out: Scatter<T>) {
    block.for_each(x.range(), |lane, i| out.set(lane, to[i] as usize, x[i]));
}

/// `cells` holds the sum, the least and the greatest.
#[task]
pub fn tally<T: Number>(block: &mut Block, x: In<T>, cells: Atomic<T>) {
    block.for_each(x.range(), |lane, i| {
        cells.add(lane, 0, x[i]);
        cells.min(lane, 1, x[i]);
        cells.max(lane, 2, x[i]);
    });
}

/// Appends the odd elements to `kept`. `cells` holds their count, the tiles seen, and a mark.
#[task]
pub fn compact(block: &mut Block, x: In<u32>, cells: Atomic<u32>, kept: Scatter<u32>) {
    block.for_each(x.range(), |lane, i| {
        if x[i] % 2 == 1 {
            kept.set(lane, cells.add(lane, 0, 1) as usize, x[i]);
        }
    });
    let tile = block.tile();
    block.single(|lane| {
        cells.update(lane, 1, |seen| Some(seen ^ 1 << tile));
        cells.store(lane, 2, 7);
    });
}

/// Many collectives back to back, with values of several sizes. Every thread's copy is written out.
#[task]
pub fn summarise(block: &mut Block, x: In<u32>, out: Out<[u64; 6]>) {
    let [sum, least, most, count] = block.reduce(
        x.range(),
        [0, u64::MAX, 0, 0],
        |i| [x[i].into(), x[i].into(), x[i].into(), 1],
        |a, b| [a[0] + b[0], a[1].min(b[1]), a[2].max(b[2]), a[3] + b[3]],
    );
    let parity = block.reduce(x.range(), 0, |i| x[i] as u8, |a, b| a ^ b);
    let mut chain = 0u64;
    for _ in 0..20 {
        chain = block.sum(x.range(), |i| (u64::from(x[i]) ^ chain) & 0xffff);
        chain = block.single(|_| chain + 1);
    }
    block.fill(out, |_| [sum, least, most, count, parity.into(), chain]);
}

#[task]
pub fn double_and_sum(block: &mut Block, x: In<u32>, out: Out<u32>, total: Out<u64>) {
    let sum = block.fill_reduce(out, 0, |i| (2 * x[i], u64::from(x[i])), |a, b| a + b);
    block.fill(total, |_| sum);
}

/// Copies `x`, and adds it up in the same pass.
#[task]
pub fn copy_and_sum(block: &mut Block, x: In<f32>, out: Out<f32>, total: Out<f32>) {
    let sum = block.fill_reduce(out, 0.0, |i| (x[i], x[i]), |a, b| a + b);
    block.fill(total, |_| sum);
}

/// Gives each element of `x` that many places, and writes where they start and end, and their total.
#[task]
pub fn allot(block: &mut Block, x: In<u32>, places: Scatter<[u32; 2]>, total: Out<u32>) {
    let sum = block.scan(
        x.range(),
        |i| x[i],
        |lane, i, own| places.set(lane, i, [own.start, own.end]),
    );
    block.fill(total, |_| sum);
}

/// The elements of `x` at three places, and then those of `image` in two columns and two rows.
#[task]
pub fn pick(block: &mut Block, x: In<u32>, image: In2<u32>, at: [u32; 7], out: Out<[u32; 7]>) {
    block.fill(out, |_| {
        let [a, b, c] = x.gather([at[0], at[1], at[2]]);
        let [[d, e], [f, g]] = image.gather([at[3], at[4]], [at[5], at[6]]);
        [a, b, c, d, e, f, g]
    });
}

/// The number of indices in `start..end`.
#[task]
pub fn measure(block: &mut Block, out: Out<u32>, start: u64, end: u64) {
    let count = block.sum(start as usize..end as usize, |_| 1);
    block.fill(out, |_| count);
}

/// `out[(a, b)]` is the sum of `x[a..a + 7 * b]`.
#[task]
pub fn ragged(block: &mut Block, x: In<u32>, out: Out2<u32>) {
    block.reduce_rows(out, |(a, b)| a..a + 7 * b, 0, |_, j| x[j], |a, b| a + b);
}

/// Running sums within a tile, in which every step reads what other warps have just written.
#[task]
pub fn scan(
    block: &mut Block,
    mut x: InOut<u32>,
    mut a: Scratch<u32, SCANNED>,
    mut b: Scratch<u32, SCANNED>,
) {
    let (start, len) = (x.range().start, x.range().len());
    block.fill(&mut a, |i| if i < len { x[start + i] } else { 0 });
    let mut step = 1;
    while step < len {
        block.fill(&mut b, |i| a[i] + i.checked_sub(step).map_or(0, |j| a[j]));
        block.fill(&mut a, |i| b[i]);
        step *= 2;
    }
    block.fill(&mut x, |i| a[i - start]);
}

/// Gives the scratch's sum as the tile finds it, and again after writing all of it.
#[task]
pub fn soil<const N: usize>(block: &mut Block, out: Out<[u32; 2]>, mut room: Scratch<u32, N>) {
    let found = block.sum(0..N, |i| room[i]);
    block.update(&mut room, |i, old| old + i as u32 + 1);
    let left = block.sum(0..N, |i| room[N - 1 - i]);
    block.fill(out, |_| [found, left]);
}

#[task]
pub fn maths<T: Real>(block: &mut Block, x: In<T>, out: Out<[T; 12]>) {
    block.fill(out, |i| {
        let x = x[i];
        [
            math::sqrt(x),
            math::fma(x, x, -(x * x)),
            math::floor(-x),
            math::abs(-x),
            math::min(x, T::ONE),
            math::max(x, T::ONE),
            math::exp(x),
            math::ln(x),
            math::sin(x),
            math::cos(x),
            math::tanh(x),
            math::recip(x),
        ]
    });
}

#[task]
pub fn blend(block: &mut Block, a: In<u8>, b: In<u32>, c: In<u64>, out: Out<u32>) {
    block.map(out, (a, b, c), |(a, b, c)| {
        u32::from(a) + 3 * b + 5 * c as u32
    });
}

#[task]
pub fn speak(block: &mut Block, x: In<f32>) {
    block.for_each(x.range(), |lane, i| {
        debug!(lane, "x[{}] = {}, {} {}", i, x[i], -3i8, 0.1f64);
    });
}

/// Only the first thread sees the flag set, so on the GPU only it comes to the sum.
#[task]
pub fn diverge(block: &mut Block, out: Out<u32>) {
    let flag = AtomicBool::new(false);
    block.single(|_| flag.store(true, Ordering::Relaxed));
    let mut sum = 0;
    if flag.load(Ordering::Relaxed) {
        sum = block.sum(0..9, |i| i as u32);
    }
    block.fill(out, |_| sum);
}

/// Loops on a sum of a few terms, one of which is outside `x`.
#[task]
pub fn search(block: &mut Block, x: In<u32>) {
    let mut bound = 0u32;
    while block.sum(0..8, |i| u32::from(x[15 * i] <= bound)) != 9 {
        bound = bound.wrapping_add(1);
    }
}

/// Loops on the word of one thread, which fails in the fourth round.
#[task]
pub fn abandon(block: &mut Block, rounds: Atomic<u32>) {
    let next = |lane: &_| {
        assert!(rounds.add(lane, 0, 1) < 3, "the fourth round");
        0
    };
    while block.single(next) != u32::MAX {}
}

#[task]
pub fn shift(block: &mut Block, x: In<u32>, out: Out<u32>, by: u32) {
    block.fill(out, |i| x[i + by as usize]);
}

/// The sum of `x[start..end]`.
#[task]
pub fn stretch(block: &mut Block, x: In<u32>, out: Out<u32>, start: u64, end: u64) {
    block.fill(out, |_| x[start as usize..end as usize].iter().sum());
}

/// On the CPU, tries to carry on after reading outside its region.
#[task]
pub fn persist(_block: &mut Block, x: In<u32>) {
    let outside = || assert!(x[x.total()] != 1);
    #[cfg(target_os = "cuda")]
    outside();
    #[cfg(not(target_os = "cuda"))]
    drop(std::panic::catch_unwind(outside));
}

/// For each thread: its number, the next lane's, lane 5's, and the size of the block.
#[task(gpu_only)]
pub fn lanes(_block: &mut Block, out: Out<[u64; 4]>) {
    // SAFETY: every thread comes to both shuffles, and writes only its own element of the region.
    unsafe {
        let thread = u64::from(raw::thread_idx_x());
        let next = raw::warp_shuffle_down(thread << 32, 1) >> 32;
        let fifth = raw::warp_shuffle_idx(thread, 5);
        if out.range().contains(&(thread as usize)) {
            let value = [thread, next, fifth, raw::block_dim_x().into()];
            out.as_ptr().add(thread as usize).write(value);
        }
    }
}

macro_rules! constant {
    ($name:ident, $out:ty, $value:ty) => {
        #[task]
        pub fn $name(block: &mut Block, out: $out, value: $value) {
            block.fill(out, |_| value);
        }
    };
}

constant!(from_a_macro, Out<f32>, f32);

perennial::module! {
    pub TASKS:
    identify, several, exchange, permute<[u8; 3]>, permute<u32>, permute<[u64; 2]>,
    tally<u32>, tally<i32>, tally<u64>, tally<f32>, tally<f64>, compact,
    summarise, double_and_sum, copy_and_sum, allot, pick, measure, ragged, scan, soil<LARGE>, soil<LESS>, maths<f32>, maths<f64>, blend,
    speak, diverge, abandon, search, shift, stretch, persist, lanes, from_a_macro,
    perennial_tasks::copy<[u8; 3]>, perennial_tasks::copy<[u32; 3]>, perennial_tasks::axpy<f32>,
    perennial_tasks::scale_by<f32>, perennial_tasks::axpy_by<f32>, perennial_tasks::less<f32, u32>,
}
