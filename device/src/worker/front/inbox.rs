//! What the front block's last poll found, and what the next one looks for (rule 1).

use super::pace::Pace;
use crate::sys;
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
    pub pace: Pace,
    /// Whether the current track's next doorbell may have a quick start.
    pub expects: bool,
    /// Whether no track needs serving until one of the words changes.
    pub is_calm: bool,
    /// Whether the polls are to load with no acquire. That spares the L1 cache of a worker on the same
    /// multiprocessor, but news then costs a fence.
    pub is_gentle: bool,
    /// When the kernel has been idle for long enough to leave.
    pub until: u64,
}

impl Watch {
    /// How many words are polled.
    #[inline(always)]
    pub fn words(&self) -> u32 {
        2 + TRACK_WORDS * self.tracks
    }

    /// Looks out for the next doorbell of the current track, whose submission this block ended at `now`.
    #[inline(always)]
    pub fn expect(&mut self, launch: &Launch, now: u64, pace: Pace) {
        (self.expects, self.until) = (true, now.saturating_add(launch.idle_ns));
        self.pace = pace;
        sys::reset_backoff();
    }
}
