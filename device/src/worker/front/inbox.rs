//! What the front block's last poll found, and what the next one looks for (rule 1).

use crate::sys;
use core::cmp::Ordering;
use perennial_shared::TRACKS;
use perennial_shared::hub::Launch;
use perennial_shared::link::DOORBELL_WORDS;

/// The indices of the words that are polled for each track: its `ended` word, the orders of the submission
/// that has begun, if any, and the doorbell that it is to take next. Where one thread reads them all, it is
/// in this order.
pub(super) const ENDED: usize = 0;
pub(super) const ORDERS: usize = 1;
pub(super) const BELL: usize = 2;
pub(super) const TRACK_WORDS: u32 = (BELL + DOORBELL_WORDS) as u32;
pub(super) const WORDS: usize = 2 + TRACK_WORDS as usize * TRACKS;
pub(super) type Bell = [u64; DOORBELL_WORDS];

#[repr(C)]
pub(in crate::worker) struct Inbox {
    /// The host's request, the default partition's board, and then each track's words.
    pub(super) words: [u64; WORDS],
    pub(super) watch: Watch,
    /// Room for an after-list while `is_blocked` reads it. An array on the stack would be in local memory.
    pub(super) after: [u64; TRACKS],
}

/// Where among the polled words those of `track` begin.
#[inline(always)]
pub(super) fn first_word(track: u32) -> u32 {
    2 + TRACK_WORDS * (track % TRACKS as u32)
}

/// The doorbell of `track`, among the polled `words`.
#[inline(always)]
pub(super) fn doorbell(words: &[u64; WORDS], track: u32) -> Bell {
    core::array::from_fn(|i| words[first_word(track) as usize + BELL + i])
}

/// What the next poll looks for. Every thread takes a copy, and then passes a vote before it can change.
#[derive(Clone, Copy, Default)]
#[repr(C, align(16))]
pub(super) struct Watch {
    /// How many tracks to poll.
    pub tracks: u32,
    /// Counts the polls.
    pub polls: u32,
    /// Whether the current track's next doorbell may have a quick start.
    pub expects: bool,
    /// Whether no track needs serving until one of the words changes.
    pub is_calm: bool,
    /// Whether the polls are to load with no acquire. That spares the L1 cache of a worker on the same
    /// multiprocessor, but news then costs a fence.
    pub is_gentle: bool,
    /// When the kernel has been idle for long enough to leave.
    pub until: u64,
    pub pace: Pace,
}

impl Watch {
    /// Looks out for the next doorbell of the current track, whose submission this block ended at `now`.
    #[inline(always)]
    pub fn expect(&mut self, launch: &Launch, now: u64) {
        (self.expects, self.until) = (true, now.saturating_add(launch.idle_ns));
        if launch.has_quick_polls != 0 {
            self.pace.learn(self.polls);
        }
        sys::reset_backoff();
    }
}

/// Times the polls that follow a write of `done`, so that one arrives just after the host has answered with
/// its next submission. A poll that arrives just before keeps the next from leaving for a whole trip.
#[derive(Clone, Copy, Default)]
pub(super) struct Pace {
    /// How many polls there had been at the last `done`.
    polls: u32,
    /// How long the host takes to answer. Polls fill the whole trips of that, and a pause the rest.
    ticks: u32,
}

impl Pace {
    /// Holds back the next poll, and gives the time at which it began to.
    #[inline(always)]
    pub fn pause(&self) -> u64 {
        #[allow(clippy::modulo_one, reason = "on the CPU there is no bus")]
        let (told_at, now, pause) = (sys::ticks(), sys::now(), self.ticks % sys::BUS_TICKS);
        while pause != 0 && sys::ticks().wrapping_sub(told_at) < pause {
            sys::keep_rolled();
        }
        now
    }

    /// Learns from the count of `polls` at another `done`. It aims ever sooner until it misses, and starts
    /// afresh for a host that has become much quicker, or is in no hurry.
    #[inline(always)]
    fn learn(&mut self, polls: u32) {
        const STEP: u32 = sys::BUS_TICKS / 24;
        let taken = polls.wrapping_sub(core::mem::replace(&mut self.polls, polls));
        self.ticks = match taken.cmp(&(self.ticks / sys::BUS_TICKS + 1)) {
            Ordering::Equal => self.ticks.saturating_sub(STEP / 16),
            Ordering::Greater if taken <= 8 => self.ticks + STEP,
            _ => self.ticks / 2,
        };
    }
}
