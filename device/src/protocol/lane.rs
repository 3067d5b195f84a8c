//! How a submission ends (rules 6 and 7).

use crate::sys::Word;

/// The words of a lane's running submission.
#[derive(Clone, Copy, Debug)]
pub struct Lane {
    pub(super) remaining: Word,
    /// Read by the front block with acquire, and judged by [`Lane::ended`].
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
    /// Some were dropped.
    Short,
}

/// Why a submission stopped short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The host asked.
    Cancelled,
    /// A task failed, and the lane's fault says how.
    Failed,
}

impl Lane {
    /// Sets the number of items. The release in `Queue::open` or `Cue::give` publishes it.
    #[inline(always)]
    pub fn begin(self, items: u32) {
        self.remaining.store_relaxed_gpu(items.into());
    }

    /// Gives up `items` items, at least one. Whoever gives up the last ends the submission. A block
    /// that has drawn more than one says that it `is_crowded`.
    #[inline(always)]
    pub fn retire(self, sequence: u64, items: u32, end: End, is_crowded: bool) {
        let marks = u64::from(end == End::Short) << 32 | u64::from(is_crowded) << 48;
        let change = marks.wrapping_sub(items.into());
        // Release and acquire, GPU scope: the last to retire acquires from all the others.
        let remaining = self
            .remaining
            .fetch_add_acq_rel_gpu(change)
            .wrapping_add(change);
        if remaining as u32 == 0 {
            let (is_short, is_crowded) = (remaining << 16 != 0, remaining >> 48 != 0);
            if !is_short {
                self.finish(sequence);
            }
            let how = u64::from(is_crowded) << 1 | u64::from(is_short);
            // Release, GPU scope: acquired by the front block's poll. It follows `finish`, so the
            // next submission's `finish` cannot be overwritten by this one's.
            self.ended.store_release_gpu(sequence << 2 | how);
        }
    }

    /// How submission `sequence` ended, if the value of the `ended` word says that it has.
    #[inline(always)]
    #[must_use]
    pub fn ended(word: u64, sequence: u64) -> Option<End> {
        (word >> 2 == sequence).then_some(if word & 1 == 0 {
            End::Whole
        } else {
            End::Short
        })
    }

    /// Whether that value says that every item ended whole, on a block of its own. A count wraps, so it
    /// may be wrong if there were 65,536 items or more.
    #[inline(always)]
    #[must_use]
    pub fn was_seated(word: u64) -> bool {
        word & 3 == 0
    }

    /// Tells the host that submission `sequence` is over.
    #[inline(always)]
    pub fn finish(self, sequence: u64) {
        // Release, system scope: acquired by `finished`.
        self.done.store_release_sys(sequence);
    }

    /// Whether the caller's task is the submission's first to fail.
    #[inline(always)]
    #[must_use]
    pub fn is_first_fault(self) -> bool {
        self.faulted.fetch_add_relaxed_gpu(1) == 0
    }

    /// Tells the host that submission `sequence` stopped short. No block holds an item of it.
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
