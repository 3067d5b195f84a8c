//! How a submission ends (rules 6 and 7).
//!
//! A submission has a *share* for each item. A block *retires* an item's share when it has finished or
//! dropped the item, and whoever retires the last share ends the submission.

use super::ring::{Doorbell, flag};
use crate::sys::{self, Word};

/// The words of a track's running submission.
#[derive(Clone, Copy, Debug)]
pub struct Track {
    pub(super) remaining: Word,
    /// Polled by the front block, with acquire. [`Track::ended`] says what a value means.
    pub ended: Word,
    pub(super) faulted: Word,
    /// Pinned. The host, or a CUDA stream, waits for it to reach a submission's number.
    pub done: Word,
    pub(super) stopped: Word,
}

/// Whether items were run to their end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// All were.
    Whole,
    /// All were, and the block that ran them has [told](Track::tell) the host that the submission is over.
    Told,
    /// Some were dropped.
    Short,
}

/// Why a submission stopped short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The host asked.
    Cancelled,
    /// A task failed, and the track's fault says how.
    Failed,
}

/// How a worker that ends a submission tells the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Telling {
    /// Behind a fence of system scope.
    Fenced,
    /// With no fence of system scope, as the submission touches device memory alone.
    Light,
    /// It leaves that to another. So does every worker if the front block has buffers to return first.
    Later,
}

impl Telling {
    /// That of the submission which `bell` begins.
    #[inline(always)]
    #[must_use]
    pub fn of(bell: &Doorbell) -> Self {
        match bell.flags & (flag::RETURNS | flag::LIGHT) {
            0 => Self::Fenced,
            flag::LIGHT => Self::Light,
            _ => Self::Later,
        }
    }
}

/// The bits of `remaining` at which its count of drops, the mark of [`End::Told`] and its [`Telling`] start.
/// The shares are in the low half.
const DROPS: u32 = 32;
const TOLD: u32 = 61;
const TELLING: u32 = 62;

/// Whether a value of `remaining` has one share left, and no drop.
#[inline(always)]
fn has_one_share(remaining: u64) -> bool {
    remaining & ((1 << TOLD) - 1) == 1
}

impl Track {
    /// Sets the number of shares to be retired: one for each item, and one for a front block that
    /// collects. The release in `Queue::open` or `Broadcast::begin` publishes it, or the fence before `begin_lightly`.
    #[inline(always)]
    pub fn begin(self, shares: u32, telling: Telling) {
        self.remaining
            .store_relaxed_gpu((telling as u64) << TELLING | u64::from(shares));
    }

    /// Retires `shares` shares, at least one. Whoever retires the last ends the submission.
    #[inline(always)]
    pub fn retire(self, sequence: u64, shares: u32, end: End) {
        let marks = u64::from(end == End::Short) << DROPS | u64::from(end == End::Told) << TOLD;
        let change = marks.wrapping_sub(shares.into());
        // Release and acquire, GPU scope: the last to retire acquires from all the others.
        let remaining = self
            .remaining
            .fetch_add_acq_rel_gpu(change)
            .wrapping_add(change);
        if remaining as u32 == 0 {
            // Both comparisons fail if the host has been told, and also if an item was dropped. The front
            // block then tells the host, once it has dealt with the stop.
            if remaining == (Telling::Fenced as u64) << TELLING {
                self.finish(sequence);
            } else if remaining == (Telling::Light as u64) << TELLING {
                self.finish_lightly(sequence);
            }
            let is_short = remaining << (u64::BITS - TOLD) != 0;
            // Release, GPU scope: acquired by the front block's poll, in `front::poll::watch`. The track's
            // next submission starts only after that, so its write of `done` cannot be overtaken by the one
            // above.
            self.ended
                .store_release_gpu(sequence << 1 | u64::from(is_short));
        }
    }

    /// Tells the host that submission `sequence` is over, for a block that has made or acquired all its
    /// writes. Says whether the `telling` allowed that.
    #[inline(always)]
    pub fn tell(self, sequence: u64, telling: Telling) -> bool {
        match telling {
            Telling::Fenced => self.finish(sequence),
            Telling::Light => {
                // Release, GPU scope, of this block's own results, as `retire` makes. No acquire in this
                // kernel pairs with it: the reader is a copy or a kernel that the host starts after `done`.
                sys::fence_release_gpu();
                self.finish_lightly(sequence);
            }
            Telling::Later => return false,
        }
        true
    }

    /// For a front block that collects: how the items have ended, if none was dropped and only its share is
    /// left.
    #[inline(always)]
    #[must_use]
    pub fn collected(self) -> Option<End> {
        // Acquire, GPU scope: pairs with every `retire`.
        let remaining = self.remaining.load_acquire_gpu();
        let end = if remaining >> TOLD & 1 == 0 {
            End::Whole
        } else {
            End::Told
        };
        has_one_share(remaining).then_some(end)
    }

    /// Whether [`collected`](Self::collected) is worth asking. It acquires nothing.
    #[inline(always)]
    #[must_use]
    pub fn seems_collected(self) -> bool {
        has_one_share(self.remaining.load_relaxed_gpu())
    }

    /// How submission `sequence` ended, if the value of the `ended` word says that it has.
    #[inline(always)]
    #[must_use]
    pub fn ended(word: u64, sequence: u64) -> Option<End> {
        (word >> 1 == sequence).then_some(if word & 1 == 0 {
            End::Whole
        } else {
            End::Short
        })
    }

    /// Tells the host that submission `sequence` is over.
    #[inline(always)]
    pub fn finish(self, sequence: u64) {
        // Release, system scope: acquired by `finished`.
        self.done.store_release_sys(sequence);
    }

    /// As [`finish`](Self::finish), but with no fence of system scope. Every write of the submission has to
    /// have been released at GPU scope. That is enough if only the GPU can read them: in a copy or a kernel
    /// that the host starts after `finished`.
    #[inline(always)]
    pub fn finish_lightly(self, sequence: u64) {
        self.done.store_light_sys(sequence);
    }

    /// Whether the caller's task is the submission's first to fail.
    #[inline(always)]
    #[must_use]
    pub fn is_first_fault(self) -> bool {
        self.faulted.fetch_add_relaxed_gpu(1) == 0
    }

    /// Tells the host that submission `sequence` stopped short, and whether a task failed. The front block
    /// calls it once no block holds an item of it.
    #[inline(always)]
    pub fn stop(self, sequence: u64) {
        let failed = u64::from(self.faulted.fetch_and_relaxed_gpu(0) != 0);
        // Release, system scope: acquired by `stopped`.
        self.stopped.store_release_sys(sequence << 1 | failed);
    }

    /// For the host: the last submission that is over.
    #[inline]
    #[must_use]
    pub fn finished(self) -> u64 {
        // Acquire, system scope: pairs with `finish`.
        self.done.load_acquire_sys()
    }

    /// For the host: the last submission that stopped short, and why.
    #[must_use]
    pub fn stopped(self) -> (u64, Stop) {
        // Acquire, system scope: pairs with `stop`.
        let word = self.stopped.load_acquire_sys();
        (
            word >> 1,
            if word & 1 == 0 {
                Stop::Cancelled
            } else {
                Stop::Failed
            },
        )
    }
}
