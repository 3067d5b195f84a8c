//! The tasks of the `cg` example. This file is compiled for both the GPU and the CPU.
//!
//! This is the Chronopoulos–Gear form of conjugate gradients, which takes all its dot products at
//! one point. With `D` the diagonal of `A` and `r` the residual, it keeps `u = D⁻¹r`, and an
//! iteration is
//!
//! ```text
//! multiply   w = D⁻¹A u,  and the sums r·u, u·Au and r·r
//! advance    p = u + βp,  s = w + βs,  x = x + αp,  u = u − αs
//! ```
//!
//! A tile has a *slot* for each of its own rows, and one for each other row that they refer to. It
//! advances all of them, so `w` and the sums are all that passes between tiles.

use perennial::bytemuck::{Pod, Zeroable};
use perennial::task;
use perennial::task::math::fma;
use perennial::task::{Block, In, InOut, Out};

/// Rows in a [`Sheet`]: those of one warp.
pub const LANES: usize = 32;

/// Four entries of `D⁻¹A` for each of [`LANES`] rows, laid out so that a warp's loads coalesce. The
/// diagonal of ones is left out, and zeros fill the gaps.
#[derive(Clone, Copy, Pod, Zeroable)]
#[bytemuck(crate = "perennial::bytemuck")]
#[repr(C, align(16))]
pub struct Sheet {
    /// Used only in a row's first sheet, whose index is that of the row over `LANES`.
    pub rows: [Row; LANES],
    /// The slots of the entries' columns.
    pub slots: [[u32; 4]; LANES],
    /// The first two values, and the last two.
    pub values: [[[f64; 2]; LANES]; 2],
}

/// What there is to know about a row, besides its entries.
#[derive(Clone, Copy, Pod, Zeroable)]
#[bytemuck(crate = "perennial::bytemuck")]
#[repr(C, align(16))]
pub struct Row {
    /// Its element of `D`.
    pub diagonal: f64,
    /// Where its further sheets start and end.
    pub more: [u32; 2],
}

/// A slot, but for its `u`, which is kept apart for [`multiply`] to gather.
#[derive(Clone, Copy, Pod, Zeroable)]
#[bytemuck(crate = "perennial::bytemuck")]
#[repr(C, align(16))]
pub struct Slot {
    /// The direction.
    pub p: f64,
    /// `D⁻¹A p`
    pub s: f64,
    /// The solution so far.
    pub x: f64,
    /// The row that it stands for.
    pub row: u64,
}

/// `r·u`, `u·Au` and `r·r`.
pub type Sums = [f64; 3];

/// How far the solve has come. Each tile keeps a copy, and all copies have the same bits.
#[derive(Clone, Copy, Pod, Zeroable)]
#[bytemuck(crate = "perennial::bytemuck")]
#[repr(C, align(16))]
pub struct State {
    /// `r·u`
    pub energy: f64,
    /// `p·Ap`
    pub curvature: f64,
    /// `r·r`
    pub residual: f64,
    /// Updates of `x`.
    pub iterations: u32,
    /// [`RUNNING`], or why it has stopped.
    pub status: u32,
}

/// The solve goes on.
pub const RUNNING: u32 = 0;
/// The residual is small enough.
pub const CONVERGED: u32 = 1;
/// The iterations are used up.
pub const EXHAUSTED: u32 = 2;
/// `p·Ap` is not a positive number.
pub const BROKEN: u32 = 3;

#[inline(always)]
fn add(a: Sums, b: Sums) -> Sums {
    [a[0] + b[0], a[1] + b[1], a[2] + b[2]]
}

/// Begins at `x = 0`.
#[task]
pub fn start(
    block: &mut Block,
    first_u: In<f64>,
    rows: In<u32>,
    u: Out<f64>,
    slots: Out<Slot>,
    state: Out<State>,
) {
    block.fill((u, slots), |i| {
        let row = rows[i].into();
        (
            first_u[i],
            Slot {
                row,
                ..Slot::zeroed()
            },
        )
    });
    // This makes the first β zero.
    block.fill(state, |_| State {
        energy: f64::INFINITY,
        ..State::zeroed()
    });
}

/// `w = D⁻¹A u` for the tile's rows, and their part of the sums.
#[task]
pub fn multiply(block: &mut Block, sheets: In<Sheet>, u: In<f64>, w: Out<f64>, part: Out<Sums>) {
    let to_slot = u.range().start - w.range().start;
    let row = |i: usize| {
        let (first, lane) = (&sheets[i / LANES], i % LANES);
        let four = |sheet: &Sheet| {
            let (at, a, b) = (
                sheet.slots[lane],
                sheet.values[0][lane],
                sheet.values[1][lane],
            );
            let u = |n: usize| u[at[n] as usize];
            fma(a[0], u(0), a[1] * u(1)) + fma(b[0], u(2), b[1] * u(3))
        };
        let (Row { diagonal, more }, own) = (first.rows[lane], u[i + to_slot]);
        let mut w = own + four(first);
        for sheet in more[0]..more[1] {
            w += four(&sheets[sheet as usize]);
        }
        let r = diagonal * own;
        (w, [r * own, r * w, r * r])
    };
    let sums = block.fill_reduce(w, [0.0; 3], row, add);
    block.fill(part, |_| sums);
}

/// Stops once `r·r` is at most `goal`, and else takes one step. After a stop, `x` stays as it is.
#[task]
pub fn advance(
    block: &mut Block,
    parts: In<Sums>,
    w: In<f64>,
    u: InOut<f64>,
    slots: InOut<Slot>,
    state: InOut<State>,
    goal: f64,
    most: u32,
) {
    let last = state[block.tile()];
    let [energy, product, residual] = block.reduce(parts.range(), [0.0; 3], |t| parts[t], add);
    let beta = energy / last.energy;
    let curvature = product - beta * beta * last.curvature;
    let alpha = energy / curvature;
    let status = if last.status != RUNNING {
        last.status
    } else if residual <= goal {
        CONVERGED
    } else if last.iterations == most {
        EXHAUSTED
    } else if alpha > 0.0 && alpha < f64::INFINITY {
        RUNNING
    } else {
        BROKEN
    };
    // The tests are inside the collectives, as a branch on a loaded value around one slows them all.
    let pick = |new: f64, old: f64| if status == RUNNING { new } else { old };
    block.update((u, slots), |_, (u, old)| {
        let (p, s) = (fma(beta, old.p, u), fma(beta, old.s, w[old.row as usize]));
        let x = pick(fma(alpha, p, old.x), old.x);
        (pick(fma(-alpha, s, u), u), Slot { p, s, x, ..old })
    });
    block.fill(state, |_| State {
        energy,
        curvature: if last.status == RUNNING {
            curvature
        } else {
            last.curvature
        },
        residual,
        iterations: last.iterations + u32::from(status == RUNNING),
        status,
    });
}

/// The loop's condition.
#[task]
pub fn check(block: &mut Block, state: In<State>, done: Out<u32>) {
    block.fill(done, |_| u32::from(state[0].status != RUNNING));
}

perennial::module!(pub CG: start, multiply, advance, check);
