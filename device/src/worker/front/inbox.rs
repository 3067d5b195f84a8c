//! What the front block's last poll found, and what the next one looks for (rule 1).

use super::phase::queueless;
use crate::protocol::Map;
use crate::sys;
use perennial_shared::TRACKS;
use perennial_shared::link::DOORBELL_WORDS;

/// The indices of the words that are polled for each track: its `ended` word, the orders of the submission
/// that has begun, if any, and the doorbell that it is to take next. Where one thread reads them all, it is
/// in this order.
pub(super) const ENDED: usize = 0;
pub(super) const ORDERS: usize = 1;
pub(super) const BELL: usize = 2;
pub(super) const TRACK_WORDS: u32 = (BELL + DOORBELL_WORDS) as u32;
pub(super) const WORDS: usize = 2 + TRACK_WORDS as usize * TRACKS;
pub(super) const NO_TRACK: u32 = u32::MAX;
pub(super) type Bell = [u64; DOORBELL_WORDS];

#[repr(C)]
pub(in crate::worker) struct Inbox {
    /// The host's request, the default partition's board, and then each track's words.
    pub(super) words: [u64; WORDS],
    pub(super) watch: Watch,
    pub(super) pace: Pace,
    /// Room for an after-list while `is_blocked` reads it. An array on the stack would be in local memory.
    pub(super) after: [u64; TRACKS],
}

/// Where among the polled words those of `track` begin.
#[inline(always)]
pub(super) fn first_word(track: u32) -> u32 {
    2 + TRACK_WORDS * (track % TRACKS as u32)
}

/// The doorbell of `track`, as it was last polled.
#[inline(always)]
pub(super) fn doorbell(inbox: &Inbox, track: u32) -> Bell {
    core::array::from_fn(|i| inbox.words[first_word(track) as usize + BELL + i])
}

/// What the next poll looks for. One thread writes it between polls, with a barrier on each side.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub(super) struct Watch {
    /// How many tracks to poll.
    pub tracks: u32,
    /// The track whose next doorbell may have a quick start, or [`NO_TRACK`].
    pub expected: u32,
    /// 1 if no track needs serving until one of the words changes.
    pub is_calm: u32,
    /// 1 if the polls are to load with no acquire. That spares the L1 cache of a worker on the same
    /// multiprocessor, but news then costs a fence.
    pub is_gentle: u32,
    /// The flags with which the expected doorbell can start with no queue.
    pub queueless: u16,
    /// When the kernel has been idle for long enough to leave.
    pub until: u64,
}

impl Watch {
    pub const FIRST: Self = Self {
        tracks: TRACKS as u32,
        expected: NO_TRACK,
        is_calm: 0,
        is_gentle: 0,
        queueless: 0,
        until: u64::MAX,
    };

    /// Makes the next poll return at once, so that the tracks are served whatever it finds.
    #[inline(always)]
    pub fn force_serving(&mut self) {
        (self.is_calm, self.expected, self.until) = (0, NO_TRACK, u64::MAX);
    }

    /// Looks out for the next doorbell of `track`, whose submission this block has just ended.
    #[inline(always)]
    pub fn expect(&mut self, map: &Map, track: u32, running: u32) {
        (self.expected, self.is_gentle, self.queueless) = (track, 0, queueless(running));
        self.is_calm &= map.launch().has_quick_polls as u32;
    }

    /// Sets up the next poll, of so many `tracks`, once they have been served. The masks have a bit for
    /// each track: the `restless` ones have moved or are about to, this block is to work for the `chosen`
    /// one, and the workers have the `running` ones. The track that they have just `freed`, if any, may
    /// have a quick start.
    #[inline(always)]
    pub fn review(
        &mut self,
        map: &Map,
        tracks: u32,
        restless: u32,
        chosen: u32,
        running: u32,
        freed: u32,
    ) {
        let is_calm = restless & !chosen == 0 && tracks == self.tracks;
        // Polls are not gentle where submissions overlap or blocks are reserved, as a quick answer to the
        // next doorbell matters more there.
        let is_alone = running.is_power_of_two() && map.launch().partitions == 1;
        if freed != NO_TRACK && !is_alone {
            self.expected = freed;
        }
        if chosen != 0 || self.expected >= tracks || restless >> self.expected & 1 != 0 {
            self.expected = NO_TRACK;
        }
        self.is_gentle = (is_calm && is_alone && self.expected == NO_TRACK).into();
        self.is_calm = u32::from(is_calm) & map.launch().has_quick_polls as u32;
        (self.tracks, self.queueless) = (tracks, queueless(running));
    }
}

/// When to poll after a write of `done`. The first thread counts the polls, and the last reads the count.
#[derive(Default)]
pub(super) struct Pace {
    /// Polls so far, and how many there had been at the last `done`.
    pub polls: u32,
    polls_before: u32,
    /// How long the host takes to answer a `done` with its next submission.
    answer_ticks: u32,
}

impl Pace {
    /// Holds back the next poll until the host could have answered the `done` that has just been written.
    ///
    /// A poll that leaves at once arrives just behind that write, finds nothing, and keeps the next
    /// from leaving for a whole trip. The delay grows when the second poll is the one that finds the
    /// answer, and otherwise shrinks: slowly if the first did, and fast if the host is in no hurry.
    #[inline(always)]
    pub fn await_answer(&mut self, map: &Map) {
        const STEP: u32 = sys::BUS_TICKS / 24;
        let (told_at, delay) = (sys::ticks(), self.answer_ticks);
        self.answer_ticks = match self.polls.wrapping_sub(self.polls_before) {
            1 => delay.saturating_sub(STEP / 40),
            2 if (..sys::BUS_TICKS).contains(&delay) => delay + STEP,
            _ => delay / 2,
        } * map.launch().has_quick_polls as u32;
        self.polls_before = self.polls;
        while delay != 0 && sys::ticks().wrapping_sub(told_at) < self.answer_ticks {
            sys::keep_rolled();
        }
    }
}
