//! Reads the host's words until there is something to act on (rule 1).
//!
//! Serving every track takes one thread about as long as a trip over the bus. So while the tracks are at
//! rest, the threads that poll only compare, and vote at a barrier.

use super::inbox::{BELL, NO_TRACK, ORDERS, TRACK_WORDS, WORDS, Watch};
use super::phase::{PENDING, RUNNING};
use crate::protocol::ring;
use crate::sys::{self, Word};
use crate::worker::arena::{arena, map};
use perennial_shared::TRACKS;

/// Polls until a word changes or the idle time is up. It polls just once if the tracks are not at rest, or
/// if the block `is_busy` with an item. Says whether the expected doorbell has come, and nothing else changed.
#[inline(always)]
pub(super) fn watch(is_busy: bool) -> bool {
    // SAFETY: the watch is written only in a decision or in `finish`, and barriers part both from this
    // poll.
    let watch = unsafe { &(*arena()).inbox.watch };
    let (until, count) = (watch.until, 2 + TRACK_WORDS * watch.tracks);
    let is_calm = watch.is_calm != 0 && !is_busy;
    // An acquire empties the multiprocessor's L1 cache, which a worker shares.
    let is_gentle = is_calm && watch.is_gentle != 0;
    // A thread a word, so that it costs one trip over the bus.
    let own = Probe::new(sys::thread_idx_x(), watch);
    loop {
        // `can_start` says that this thread's words allow a quick start, and `is_quiet` that they have no
        // news. The block votes on each below.
        let (mut can_start, mut is_quiet) = (is_calm && watch.expected != NO_TRACK, is_calm);
        // A calm poll mostly leaves out word 0, the host's request, as a second cache line over the bus
        // slows it.
        let mut first = 0;
        if sys::is_first() {
            // SAFETY: only this thread touches the pace during a poll. Its other use is between the
            // barriers of `finish`.
            let polls = unsafe { &mut (*arena()).inbox.pace.polls };
            *polls = polls.wrapping_add(1);
            first = u32::from(is_calm && !polls.is_multiple_of(sys::POLLS_A_REQUEST));
        }
        let mut read = |probe: Probe| {
            let value = if is_gentle {
                probe.word.load_relaxed_sys()
            } else {
                // Acquire, system scope: pairs with the host's releases in `Slot::ring`, `Slot::command`
                // and `Request::set`, and with that of `ended`, at GPU scope, in `Track::retire`.
                probe.word.load_acquire_sys()
            };
            // SAFETY: the index is below `count`, and so in the inbox. Each thread has its own indices, and
            // others read them only after the vote below.
            unsafe { inbox_word(probe.index).write(value) };
            can_start &= (value ^ probe.wanted) & probe.mask == 0;
            is_quiet &= if probe.is_expected {
                !ring::is_of(value, probe.wanted >> 48)
            } else {
                value == probe.wanted
            };
        };
        if (first..count).contains(&own.index) {
            read(own);
        }
        // A small block has more words than threads.
        let mut index = own.index + sys::THREADS;
        while WORDS as u32 > sys::THREADS && index < count {
            read(Probe::new(index, watch));
            index += sys::THREADS;
        }
        if sys::vote(can_start) {
            return true;
        }
        if !sys::vote(is_quiet & (sys::now() < until)) {
            break;
        }
        sys::relax();
    }
    if is_gentle && !sys::warp_all(own.index >= count) {
        // Acquire, system scope, for the relaxed loads above: pairs with the same releases as the acquire
        // that they replace.
        sys::fence_acquire_sys();
    }
    false
}

/// One polled word, and how to judge its value. It is worked out before the loop, so that a poll is only a
/// load and two comparisons.
#[derive(Clone, Copy)]
struct Probe {
    word: Word,
    index: u32,
    /// What the bits of `mask` are if the expected doorbell has come, and nothing else has changed.
    wanted: u64,
    mask: u64,
    /// Whether it is a word of that doorbell.
    is_expected: bool,
}

impl Probe {
    #[inline(always)]
    fn new(index: u32, watch: &Watch) -> Self {
        let (map, track) = (map(), index.saturating_sub(2) / TRACK_WORDS);
        let part = (index.saturating_sub(2) % TRACK_WORDS) as usize;
        // SAFETY: no thread writes the tracks during a poll. The inbox's word is read only if there is one,
        // and only this thread writes it.
        let (front, old) = unsafe {
            let is_word = index < WORDS as u32;
            let old = if is_word { inbox_word(index).read() } else { 0 };
            ((*arena()).state.tracks[track as usize % TRACKS], old)
        };
        let (is_bell, in_bell) = (part >= BELL, part.saturating_sub(BELL));
        // While the workers have a submission, the doorbell that matters is the next one's.
        let ahead = u64::from(is_bell & (front.phase == RUNNING));
        let slot = map.slot(track, front.sequence + ahead);
        let mut word = slot.word(if is_bell { in_bell } else { ring::ORDERS });
        let is_pinned = is_bell | (part == ORDERS) & (front.phase != PENDING);
        // A pending track has no orders to watch, so that probe reads `ended` too, which is not on the bus.
        let ended = map.track(track).ended;
        word = if is_pinned { word } else { ended };
        word = if index == 1 { map.board(0).0 } else { word };
        word = if index == 0 { map.request().word } else { word };
        let is_expected = is_bell && track == watch.expected;
        let (mut mask, mut wanted) = (u64::MAX, old);
        if is_expected {
            mask = 0xffff << 48 | ring::quick_start_blockers(in_bell);
            wanted = front.sequence << 48;
        }
        Self {
            word,
            index,
            wanted,
            mask,
            is_expected,
        }
    }
}

/// Where the inbox keeps word `index`, which is below [`WORDS`].
#[inline(always)]
fn inbox_word(index: u32) -> *mut u64 {
    // SAFETY: the arena starts with an `Arena`, and this only forms the address of a field.
    unsafe { &raw mut (*arena()).inbox.words }
        .cast::<u64>()
        .wrapping_add(index as usize)
}
