//! Running totals, which give each index a place of its own in a list.

use super::block::{in_rounds, length};
use super::{Block, Lane};
use crate::sys::{self, WARP, WARPS};
use core::ops::Range;

/// The sum of `value` over a warp's threads up to and including `lane`.
#[inline(always)]
fn scan_warp(mut value: u32, lane: u32) -> u32 {
    // The rounds are written out: the compiler would keep a loop's counter in local memory.
    macro_rules! double {
        ($($delta:literal)*) => {$(
            if $delta < WARP {
                let below = sys::warp_shuffle_idx(value, lane.wrapping_sub($delta));
                value = value.wrapping_add(if lane >= $delta { below } else { 0 });
            }
        )*};
    }
    double!(1 2 4 8 16);
    value
}

impl Block {
    /// [`for_each`](Self::for_each), where `f` is also given a range of numbers as long as `count` of
    /// its index. The ranges follow each other from zero, in the order of the indices, so they suit the
    /// places in a compacted list. It gives their total. Sums wrap around at 2³².
    #[inline(always)]
    #[track_caller]
    #[allow(clippy::modulo_one, reason = "on the CPU a warp is one thread")]
    pub fn scan(
        &mut self,
        range: Range<usize>,
        count: impl Fn(usize) -> u32 + Sync,
        f: impl Fn(&Lane, usize, Range<u32>) + Sync,
    ) -> u32 {
        self.settle();
        self.check();
        let (mut first, mut left, mut total) = (range.start, length(&range), 0u32);
        in_rounds(
            #[inline(always)]
            || {
                let (thread, sums) = (self.thread(), self.partials().cast::<u32>());
                let (warp, lane, index) = (
                    thread / WARP,
                    thread % WARP,
                    first.wrapping_add(thread as usize),
                );
                let own = if thread < left { count(index) } else { 0 };
                let mut end = scan_warp(own, lane).wrapping_add(total);
                if lane == WARP - 1 {
                    // SAFETY: the row has a word for each warp, and its last readers have since passed a barrier.
                    unsafe { sums.add(warp as usize).write(end.wrapping_sub(total)) };
                }
                self.sync();
                for other in 0..WARPS {
                    // SAFETY: every warp wrote its word before the barrier above.
                    let sum = unsafe { sums.add(other as usize).read() };
                    end = end.wrapping_add(if other < warp { sum } else { 0 });
                    total = total.wrapping_add(sum);
                }
                if thread < left {
                    f(&self.lane(), index, end.wrapping_sub(own)..end);
                }
                first = first.wrapping_add(sys::THREADS as usize);
                left = left.saturating_sub(sys::THREADS);
                left == 0
            },
        );
        self.sync();
        total
    }
}
