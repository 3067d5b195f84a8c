//! The tasks of the `newton` example. This file is compiled for both the GPU and the CPU.

use perennial::task;
use perennial::task::{Block, In, InOut, Out, math};

/// Takes one step towards `x³ = a`, and gives the tile's largest relative residual after it.
#[task]
pub fn improve(block: &mut Block, a: In<f64>, mut x: InOut<f64>, residual: Out<f64>) {
    block.update(&mut x, |i, x| (2.0 * x + a[i] / (x * x)) / 3.0);
    let off = |i| math::abs(x[i] * x[i] * x[i] / a[i] - 1.0);
    let worst = block.reduce(a.range(), 0.0, off, math::max);
    block.fill(residual, |_| worst);
}

/// Says whether every tile is within `tolerance`.
#[task]
pub fn judge(block: &mut Block, residuals: In<f64>, done: Out<u32>, tolerance: f64) {
    let worst = block.reduce(residuals.range(), 0.0, |i| residuals[i], math::max);
    block.fill(done, |_| u32::from(worst <= tolerance));
}

perennial::module!(pub NEWTON: improve, judge);
