//! Has the blocks that ran a submission run the same items again, with no tickets (rule 12).

use crate::sys::{self, Word};
use perennial_shared::LANES;

/// Names one submission among those of all lanes. None has the number zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name(pub u64);

impl Name {
    /// That of submission `sequence` of `lane`.
    #[inline(always)]
    #[must_use]
    pub fn of(lane: u32, sequence: u64) -> Self {
        Self(sequence * LANES as u64 + u64::from(lane) % LANES as u64)
    }

    /// Its lane.
    #[inline(always)]
    #[must_use]
    pub fn lane(self) -> u32 {
        (self.0 % LANES as u64) as u32
    }

    /// That of the next submission of its lane.
    #[inline(always)]
    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0 + LANES as u64)
    }
}

/// The word that names the latest encore, over a bit that says whether it has begun.
#[derive(Clone, Copy, Debug)]
pub struct Cue(pub Word);

impl Cue {
    /// Says that `encore` is about to begin. The front block calls it while the workers have nothing to
    /// run, and they make ready while its release is under way.
    #[inline(always)]
    pub fn announce(self, encore: Name) {
        self.0.store_relaxed_gpu(encore.0 << 1);
    }

    /// Begins the `encore` that has just been announced.
    #[inline(always)]
    pub fn give(self, encore: Name) {
        // Release, GPU scope: acquired by `await_given`.
        self.0.store_release_gpu(encore.0 << 1 | 1);
    }

    /// Whether an encore of `seat` has been announced. It orders nothing.
    #[inline(always)]
    #[must_use]
    pub fn follows(self, seat: Name) -> bool {
        self.0.load_relaxed_gpu() >> 1 == seat.next().0
    }

    /// Waits for the encore that the caller has seen announced, and has a seat in, to begin. A block
    /// barrier comes next.
    #[inline(always)]
    pub fn await_given(self) {
        // Acquire, GPU scope: pairs with `give`.
        while self.0.load_acquire_gpu() & 1 == 0 {
            sys::relax();
            sys::keep_rolled();
        }
    }
}
