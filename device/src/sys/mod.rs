//! Every hardware primitive, once each for PTX, CPU threads and loom.
//!
//! Code above this module is *block-uniform*: on the GPU all threads of a block run it in step, and
//! share out work with the helpers here. On the CPU a block is one thread, so barriers do nothing.
//!
//! `ptxas` has to be able to prove that the threads of a warp stay together. If it doubts one branch around
//! a barrier, it guards every later barrier, which slows every step (see "Keeping warps together" in
//! `docs/toolchain.md`). It trusts branches on shared memory at a uniform address, on the clock, and on the
//! results of [`vote`], [`warp_all`] and [`uniform`]. Many votes and shuffles in this crate change no
//! value, and are there only for that proof.

#[cfg(not(target_os = "cuda"))]
mod cpu;
mod gate;
#[cfg(loom)]
pub mod model;
#[cfg(target_os = "cuda")]
mod ptx;
mod word;

#[cfg(not(target_os = "cuda"))]
pub use cpu::*;
pub use gate::Gate;
#[cfg(target_os = "cuda")]
pub use ptx::*;
pub use word::Word;

/// Warps in a block.
pub const WARPS: u32 = THREADS / WARP;

/// Threads in a block.
#[inline(always)]
#[must_use]
pub const fn block_dim_x() -> u32 {
    THREADS
}

/// Whether this thread acts for the block.
#[inline(always)]
#[must_use]
pub fn is_first() -> bool {
    thread_idx_x() == 0
}

/// A barrier that says whether every thread is alive and has a true `predicate`.
#[inline(always)]
#[must_use]
pub fn sync_all(predicate: bool) -> bool {
    sync_threads_count(predicate) == block_dim_x()
}

/// As [`sync_all`], for a `predicate` that differs between the threads of a warp. The added warp vote shows
/// the assembler that a branch on the result is uniform.
#[inline(always)]
#[must_use]
pub fn vote(predicate: bool) -> bool {
    warp_all(sync_all(predicate))
}

/// Gives back a value that all threads of a warp have, in a way that tells the assembler so.
#[inline(always)]
#[must_use]
pub fn uniform(value: u32) -> u32 {
    warp_shuffle_idx(value, 0)
}

/// Calls `f` on every thread with 0, [`THREADS`], twice that and so on, while that is below `count`. Unlike
/// in [`each`], all threads make the same calls, so `f` may vote or have a barrier.
#[inline(always)]
pub fn rounds(count: u32, mut f: impl FnMut(u32)) {
    let mut first = 0;
    while first < count {
        f(first);
        first += THREADS;
        keep_rolled();
    }
}

/// Shares out `0..count` among the block's threads. There is no barrier.
#[inline(always)]
pub fn each(count: u32, f: impl FnMut(u32)) {
    each_from(thread_idx_x(), count, f);
}

/// Calls `f` for `0..count` on this thread, in a loop that no compiler unrolls.
#[inline(always)]
pub fn serially(count: u32, mut f: impl FnMut(u32)) {
    let mut i = 0;
    while i < count {
        keep_rolled();
        f(i);
        i = opaque(i + 1);
    }
}

/// As [`each`], but this thread starts at index `first`. The threads' values of `first` are `0..THREADS`,
/// in any order.
#[inline(always)]
pub fn each_from(first: u32, count: u32, mut f: impl FnMut(u32)) {
    // The remainder changes nothing, but shows that a small count takes one round.
    #[allow(clippy::modulo_one, reason = "on the CPU a block is one thread")]
    let mut i = first % THREADS;
    while i < count {
        f(i);
        i += block_dim_x();
        keep_rolled();
    }
}

/// Runs `f` on one thread while the others stand between two barriers, and gives all its result.
#[inline(always)]
pub fn decide(f: impl FnOnce() -> u32) -> u32 {
    decide_and(f, || ())
}

/// As [`decide`], for an `f` that has atomics in a loop, after which the assembler doubts that the warp is
/// together. A warp barrier after `f` removes the doubt, but only if it is the kernel's only one. So call
/// this from one place alone.
#[inline(always)]
pub fn decide_and_gather(f: impl FnOnce() -> u32) -> u32 {
    decide_and(f, sync_warp)
}

#[inline(always)]
fn decide_and(f: impl FnOnce() -> u32, then: impl FnOnce()) -> u32 {
    // SAFETY: every kernel is launched with an arena that starts with a `Common`. This only forms an
    // address.
    let slot = unsafe { &raw mut (*arena().cast::<Common>()).decision };
    sync_threads();
    if is_first() {
        let decision = f();
        // SAFETY: only this thread writes the word, and every thread read the last decision before it came
        // to the barrier above.
        unsafe { slot.write(decision) };
    }
    then();
    sync_threads();
    // SAFETY: the barrier above follows the write, and the next write follows the next call's first
    // barrier.
    unsafe { slot.read() }
}

/// The start of a block's shared memory, in the resident kernel and in an ordinary one.
#[repr(C, align(128))]
pub struct Common {
    /// Two rows, of a partial result for each warp. Collectives use them in turn, so that one can write its
    /// row while slower threads still read the other.
    pub partials: [[Partial; 32]; 2],
    /// The result of [`decide`].
    pub decision: u32,
    /// In checked mode, a number for the source line of the collective that the first thread has come to.
    pub site: u32,
    /// Set by the first thread that fails.
    pub damaged: u32,
    /// 1 in the resident kernel, and 0 in an ordinary one.
    pub resident: u32,
}

/// Room for the largest value that can be reduced.
#[repr(C, align(32))]
pub struct Partial(pub [u32; 8]);
