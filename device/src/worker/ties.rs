//! What a step does around its action: it waits, records its times, and tells others.

use super::step::StepRef;
use super::turn::{self, Turn, WAITING};
use super::{patch, transfer};
use crate::protocol::counter::{self, Counter};
use crate::sys::{self, Gate, Word};
use core::hint::{cold_path, select_unpredictable};
use perennial_shared::program::{Frame, Mark, Signal, Trace, Wait, flag};

impl StepRef {
    /// Calls `write`, on the first thread, with the mark of this step in this epoch.
    #[inline(always)]
    fn trace(self, turn: &Turn, write: impl FnOnce(&mut Mark)) {
        if sys::is_first() {
            let trace: Trace = self.entry(self.frame().hop.size(), -1);
            let marks = (turn::bank() + trace.marks) as *mut Mark;
            // SAFETY: the planner reserved `mask + 1` marks in the bank for this step alone, and only this
            // thread writes them.
            write(unsafe { &mut *marks.add((u64::from(turn.epoch) & trace.mask) as usize) });
        }
    }

    #[inline(always)]
    pub fn trace_start(self, turn: &Turn) {
        self.trace(turn, |mark| {
            (mark.started, mark.block, mark.epoch) = (sys::now(), sys::block_idx_x(), turn.epoch);
        });
    }

    #[inline(always)]
    pub fn trace_end(self, turn: &Turn) {
        self.trace(turn, |mark| mark.ended = sys::now());
    }

    /// Applies the step's early patches, waits a little for its counters and its receives, and ends with a
    /// barrier. Says whether they all came. If the wait `is_gated`, this sees only to the patches.
    #[inline(always)]
    pub fn wait(self, frame: Frame, turn: &mut Turn, is_gated: bool) -> bool {
        let before = frame.before;
        if before.0 & flag::TRACED != 0 {
            cold_path();
            // Reading the clock first keeps the two tests apart, so that other steps make only one.
            let now = sys::now();
            if turn.resume == 0 {
                self.trace(turn, |mark| mark.arrived = now);
            }
        }
        patch::apply_early(self, frame, turn.own_thread(), sys::WARPS);
        let ready = is_gated | (before.waits() | before.receives() == 0)
            || turn.wait(
                #[inline(always)]
                |turn| {
                    let mut ready = self.await_counters(frame, turn);
                    if before.receives() != 0 {
                        cold_path();
                        ready &= transfer::receive::<false>(self, frame, turn);
                    }
                    ready
                },
            );
        if sys::sync_all(ready) {
            return true;
        }
        cold_path();
        turn.resume = turn.resume.max(WAITING);
        false
    }

    /// Counter number `index` of those that the step waits for, and the count that it has to reach.
    #[inline(always)]
    fn counter(self, frame: Frame, index: u32, turn: &Turn) -> (Counter, u32) {
        let wait: Wait = self.entry(frame.offsets.waits(), index as i32);
        // SAFETY: callers poll only a counter of the list. The planner reserved that at its offset in the
        // bank, which the claim keeps alive.
        let word = unsafe { Word::at(turn::bank().wrapping_add(wait.counter)) };
        let target = counter::target(wait.per_epoch, turn.epoch, wait.lag);
        (Counter(word), target)
    }

    /// The wait for the step's counters, which are at most one for each thread of a warp, as a spliced kernel
    /// makes it. It lasts for about a whole turn, as giving up and waiting again would make the block late.
    #[inline(always)]
    pub fn gate(self, turn: &Turn) -> Gate {
        let (frame, thread) = (self.frame(), turn.own_thread());
        // Past the list lies the next step, whose patches may be under way.
        let polls = thread < frame.before.waits();
        let (counter, target) = self.counter(frame, select_unpredictable(polls, thread, 0), turn);
        Gate {
            counter: select_unpredictable(polls, counter.0.address(), 0),
            target,
            tries: 4 * turn::patience() + 1,
        }
    }

    /// Waits a little for this thread's counters, and says whether they came.
    #[inline(always)]
    pub fn await_counters(self, frame: Frame, turn: &Turn) -> bool {
        let (count, mut ready) = (frame.before.waits(), true);
        sys::rounds(count, |first| {
            let i = first + turn.own_thread();
            let (counter, target) = self.counter(frame, i.min(count - 1), turn);
            // A thread with no counter of its own polls the last, so that its warp stays together. A warp
            // with none skips the wait.
            if !sys::warp_all(i >= count) {
                ready &= turn::spin_warp(|| counter.has_reached(target));
            }
        });
        ready
    }

    /// Makes the step's sends, and signals its counters. The caller has passed a barrier since the action's
    /// writes.
    #[inline(always)]
    pub fn publish(self, frame: Frame, turn: &Turn) {
        // Sends go first, or those of a warp that signals would wait for its fence.
        if frame.after.sends() != 0 {
            cold_path();
            transfer::send(self, frame, turn);
        }
        self.signal(frame, turn);
    }

    #[inline(always)]
    pub fn signal(self, frame: Frame, turn: &Turn) {
        // The last warp signals, so that its fence does not delay the first warp's next wait.
        let first = sys::THREADS - 1 - turn.own_thread();
        sys::each_from(first, frame.after.signals(), |i| {
            self.signalled(frame, i).signal();
        });
    }

    /// The address of the first counter that this thread would [`signal`](Self::signal). It is zero if there is
    /// none, or if any of the bits `but` follow the step.
    #[inline(always)]
    pub fn own_signal(self, but: u32, turn: &Turn) -> u64 {
        let (frame, index) = (self.frame(), sys::THREADS - 1 - turn.own_thread());
        let exists = (index < frame.after.signals()) & (frame.after.0 & but == 0);
        let counter = self.signalled(frame, select_unpredictable(exists, index, 0));
        let address = counter.0.address();
        let halves: [u32; 2] = bytemuck::cast(select_unpredictable(exists, address, 0));
        // The compiler would otherwise put off the work until the address is used.
        bytemuck::cast(halves.map(sys::opaque))
    }

    /// Counter number `index` of those that the step signals. The list is found from its end, as `after` no longer
    /// counts sends that have been made.
    #[inline(always)]
    fn signalled(self, frame: Frame, index: u32) -> Counter {
        let signal: Signal = self.entry(frame.offsets.waits(), -1 - index as i32);
        // SAFETY: callers signal only a counter of the list. The planner reserved that counter at its offset in the
        // bank, which the claim keeps alive.
        Counter(unsafe { Word::at(turn::bank().wrapping_add(signal.counter)) })
    }
}
