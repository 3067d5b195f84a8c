//! Tasks whose results depend on the order in which they run.

use perennial::task;
use perennial::task::{Block, In, InOut, Out};

/// Mixes each element with its neighbours, the iteration and `k`.
#[task]
pub fn blur(block: &mut Block, x: In<u32>, out: Out<u32>, k: u32) {
    let (last, iteration) = (x.total() - 1, block.iteration());
    block.fill(out, |i| {
        let around = x[i.saturating_sub(1)] ^ x[(i + 1).min(last)].rotate_left(7);
        x[i].wrapping_mul(k).wrapping_add(around ^ iteration)
    });
}

/// `out = 3 out + a ^ b`
#[task]
pub fn join(block: &mut Block, a: In<u32>, b: In<u32>, mut out: InOut<u32>) {
    block.update(&mut out, |i, old| {
        old.wrapping_mul(3).wrapping_add(a[i] ^ b[i])
    });
}

/// Gives each tile's first element of `x`.
#[task]
pub fn sample(block: &mut Block, x: In<u32>, out: Out<u32>) {
    block.fill(out, |_| x[x.range().start]);
}

/// Adds all of `parts`, and an entry of `table`, to each element.
#[task]
pub fn spread(block: &mut Block, parts: In<u32>, mut out: InOut<u32>, table: &[u32; 128]) {
    block.update(&mut out, |i, old| {
        let sum = |sum: u32, part: usize| sum.wrapping_add(parts[part]);
        parts.range().fold(old ^ table[i % 128], sum)
    });
}

/// Sets each element.
#[task]
pub fn assign(block: &mut Block, out: Out<u32>, value: u32) {
    block.fill(out, |_| value);
}

/// Takes one from each element.
#[task]
pub fn decrement(block: &mut Block, mut out: InOut<u32>) {
    block.update(&mut out, |_, old| old.wrapping_sub(1));
}

/// One for each zero, and zero for the rest.
#[task]
pub fn is_zero(block: &mut Block, x: In<u32>, out: Out<u32>) {
    block.fill(out, |i| u32::from(x[i] == 0));
}

perennial::module!(pub BASELINE: blur, join, sample, spread, assign, decrement, is_zero);
