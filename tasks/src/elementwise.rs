//! Tasks in which each element stands alone. They are fastest where each tile starts on a multiple
//! of 16 bytes.

use perennial::bytemuck::Pod;
use perennial::task;
use perennial::task::math::{self, Real};
use perennial::task::{Block, In, InOut, Out};

/// `out = x`, for any plain data.
#[task]
pub fn copy<T: Pod>(block: &mut Block, x: In<T>, out: Out<T>) {
    block.map(out, x, |x| x);
}

/// `out = value`, for any plain data.
#[task]
pub fn fill<T: Pod + Sync>(block: &mut Block, value: T, out: Out<T>) {
    block.map(out, (), |()| value);
}

/// `out = a * x`
#[task]
pub fn scale<T: Real>(block: &mut Block, a: T, x: In<T>, out: Out<T>) {
    block.map(out, x, |x| a * x);
}

/// `y = a * x + y`, rounded once.
#[task]
pub fn axpy<T: Real>(block: &mut Block, a: T, x: In<T>, mut y: InOut<T>) {
    block.map_in_place(&mut y, x, |y, x| math::fma(a, x, y));
}

/// The one element that a tile has of `a`.
#[inline(always)]
#[track_caller]
fn factor<T: Real>(a: In<T>) -> T {
    assert!(a.range().len() == 1, "a factor is one element");
    a[a.range().start]
}

/// As [`scale()`], with a factor that an earlier node has worked out.
#[task]
pub fn scale_by<T: Real>(block: &mut Block, a: In<T>, x: In<T>, out: Out<T>) {
    let a = factor(a);
    block.map(out, x, |x| a * x);
}

/// As [`axpy()`], with a factor that an earlier node has worked out.
#[task]
pub fn axpy_by<T: Real>(block: &mut Block, a: In<T>, x: In<T>, mut y: InOut<T>) {
    let a = factor(a);
    block.map_in_place(&mut y, x, |y, x| math::fma(a, x, y));
}

/// `out = |x|`
#[task]
pub fn abs<T: Real>(block: &mut Block, x: In<T>, out: Out<T>) {
    block.map(out, x, math::abs);
}

/// `out = √x`
#[task]
pub fn sqrt<T: Real>(block: &mut Block, x: In<T>, out: Out<T>) {
    block.map(out, x, math::sqrt);
}

/// `out = x + y`
#[task]
pub fn add<T: Real>(block: &mut Block, x: In<T>, y: In<T>, out: Out<T>) {
    block.map(out, (x, y), |(x, y)| x + y);
}

/// `out = x - y`
#[task]
pub fn subtract<T: Real>(block: &mut Block, x: In<T>, y: In<T>, out: Out<T>) {
    block.map(out, (x, y), |(x, y)| x - y);
}

/// `out = x * y`
#[task]
pub fn multiply<T: Real>(block: &mut Block, x: In<T>, y: In<T>, out: Out<T>) {
    block.map(out, (x, y), |(x, y)| x * y);
}

/// `out = x / y`
#[task]
pub fn divide<T: Real>(block: &mut Block, x: In<T>, y: In<T>, out: Out<T>) {
    block.map(out, (x, y), |(x, y)| x / y);
}

/// `out` is the smaller of `x` and `y`, ignoring a NaN.
#[task]
pub fn minimum<T: Real>(block: &mut Block, x: In<T>, y: In<T>, out: Out<T>) {
    block.map(out, (x, y), |(x, y)| math::min(x, y));
}

/// `out` is the larger of `x` and `y`, ignoring a NaN.
#[task]
pub fn maximum<T: Real>(block: &mut Block, x: In<T>, y: In<T>, out: Out<T>) {
    block.map(out, (x, y), |(x, y)| math::max(x, y));
}

/// `out` is 1 where `x < limit`, and else 0. With one element, it can end a loop or choose a branch.
#[task]
pub fn less<T: Real, C: Pod + From<bool>>(block: &mut Block, x: In<T>, limit: T, out: Out<C>) {
    block.fill(out, |i| C::from(x[i] < limit));
}
