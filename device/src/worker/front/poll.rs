//! Reads the host's words until there is something to act on (rule 1).
//!
//! Serving every track takes one thread about as long as a trip over the bus. So while the tracks are at
//! rest, the threads that poll only compare, and vote.

use super::inbox::{BELL, ORDERS, TRACK_WORDS, WORDS, Watch, first_word};
use super::pace::Aim;
use super::phase::{PENDING, RUNNING};
use crate::protocol::ring;
use crate::sys::{self, Word};
use crate::worker::arena::{arena, map};
use perennial_shared::TRACKS;

/// Polls until a word changes or the idle time is up, or just once unless the `watch` is calm. Says whether
/// the doorbell that it expects of the `current` track has come, and nothing else has changed. A thread has
/// its `own` word, so that a poll costs one trip over the bus. One poll leaves at the `aim`, if there is one.
#[inline(always)]
pub(super) fn watch(
    mut watch: Watch,
    current: u32,
    own: Probe,
    thread: u32,
    aim: &mut Aim,
) -> bool {
    let (kept, count) = (arena(), watch.words());
    let has_come = loop {
        // `can_start` says that this thread's words allow a quick start, and `is_quiet` that they have no
        // news. The block votes on each below.
        let (mut can_start, mut is_quiet) = (watch.is_calm & watch.expects, watch.is_calm);
        let mut read = |probe: Probe, index: u32| {
            // SAFETY: each index below `count` has a probe, with a word that `Probe::new` got from the map.
            let word = unsafe { Word::at(probe.address) };
            let value = if watch.is_gentle {
                word.load_relaxed_sys()
            } else {
                // Acquire, system scope: pairs with the host's releases in `Slot::ring`, `Slot::command`
                // and `Request::set`, and with that of `ended`, at GPU scope, in `Track::retire`.
                word.load_acquire_sys()
            };
            // SAFETY: the index is below `count`, and so in the inbox. Each thread has its own indices, and
            // others read them only after the vote below.
            unsafe { inbox_word(index).write(value) };
            can_start &= (value ^ probe.wanted) & probe.mask == 0;
            is_quiet &= match probe.mask {
                u64::MAX => value == probe.wanted,
                _ => !ring::is_of(value, probe.wanted >> 48),
            };
        };
        // A calm poll mostly leaves out word 0, the host's request, as a second cache line over the bus
        // slows it.
        watch.polls = watch.polls.wrapping_add(1);
        let skips = watch.is_calm & !watch.polls.is_multiple_of(sys::POLLS_A_REQUEST);
        aim.hold();
        if (u32::from(skips)..count).contains(&thread) {
            read(own, thread);
        }
        // A small block has more words than threads.
        let mut index = thread + sys::THREADS;
        while WORDS as u32 > sys::THREADS && index < count {
            read(Probe::new(index, current, watch.expects, false), index);
            index += sys::THREADS;
        }
        // If one warp has all the words, it polls again with no barrier, until the request is due.
        if sys::warp_all(is_quiet & skips & (count.max(thread + 1) <= sys::WARP)) {
            continue;
        }
        if sys::vote(can_start) {
            break true;
        }
        // SAFETY: `until` was last written before the vote above.
        if !sys::vote(is_quiet & (sys::now() < unsafe { (*kept).inbox.watch.until })) {
            if watch.is_gentle && !sys::warp_all(thread >= count) {
                // Acquire, system scope, for the relaxed loads above: pairs with the same releases as the
                // acquire that they replace.
                sys::fence_acquire_sys();
            }
            break false;
        }
        sys::relax();
    };
    if thread == 0 {
        // SAFETY: other threads read the count before the votes above, or after the caller's next barrier.
        unsafe {
            (*kept).inbox.watch.polls = watch.polls;
            (*kept).inbox.watch.pace.late = if has_come { aim.late } else { i32::MAX };
        }
    }
    has_come
}

/// For one warp, while the `current` track is collected: whether all its threads find their words as the last
/// [`watch`] left them. Nothing is acquired or kept, as a change is for the next of those to find.
#[inline(always)]
pub(super) fn is_quiet(current: u32, thread: u32) -> bool {
    // SAFETY: the last write of the watch came before a barrier, and the next is this warp's.
    let watch = unsafe { (*arena()).inbox.watch };
    // The probes of the doorbell still point at the running submission's, so they show a cancel. The probe of the
    // `orders` is left out, as the last poll may have had it read another word.
    let (count, orders) = (watch.words(), first_word(current) + ORDERS as u32);
    let (mut is_same, mut first) = (watch.is_calm, 0);
    while first < count {
        #[allow(clippy::modulo_one, reason = "on the CPU a warp is one thread")]
        let index = (first + thread % sys::WARP).min(count - 1);
        let probe = Probe::new(index, current, false, false);
        // SAFETY: the index is below `count`, so `Probe::new` got its word from the map.
        let value = unsafe { Word::at(probe.address) }.load_relaxed_sys();
        is_same &= (value == probe.wanted) | (index == orders);
        first += sys::WARP;
        sys::keep_rolled();
    }
    is_same
}

/// One polled word, and how to judge its value. It is worked out before the loop, so that a poll is only a
/// load and two comparisons.
#[derive(Clone, Copy, Default)]
pub(super) struct Probe {
    address: u64,
    /// What the bits of `mask` are if the expected doorbell has come, and nothing else has changed. Only
    /// the words of that doorbell have a mask that leaves any out.
    wanted: u64,
    mask: u64,
}

impl Probe {
    /// That of word `index`. The `current` track's submission `has_ended` if the state has yet to show so.
    #[inline(always)]
    pub fn new(index: u32, current: u32, expects: bool, has_ended: bool) -> Self {
        let (map, track) = (map(), index.saturating_sub(2) / TRACK_WORDS);
        let part = (index.saturating_sub(2) % TRACK_WORDS) as usize;
        // SAFETY: a barrier parts each write of the tracks from this, and no other thread is writing the word.
        let (front, old) = unsafe {
            let front = (*arena()).state.tracks[track as usize % TRACKS];
            (front, inbox_word(index).read())
        };
        let (is_bell, in_bell) = (part >= BELL, part.saturating_sub(BELL));
        let has_ended = has_ended & (track == current);
        // While the workers have a submission, the doorbell that matters is the next one's.
        let sequence = front.sequence + u64::from(is_bell & (has_ended | (front.phase == RUNNING)));
        let mut word =
            (map.slot(track, sequence)).word(if is_bell { in_bell } else { ring::ORDERS });
        // A pending track has no orders to watch, so that probe reads `ended` too, which is not on the bus.
        let is_pinned = is_bell | (part == ORDERS) & (front.phase != PENDING) & !has_ended;
        word = if is_pinned {
            word
        } else {
            map.track(track).ended
        };
        word = if index == 1 { map.board(0).0 } else { word };
        word = if index == 0 { map.request().word } else { word };
        let (mut mask, mut wanted) = (u64::MAX, old);
        if is_bell & expects & (track == current) {
            (mask, wanted) = (ring::quick_start_mask(in_bell), sequence << 48);
        }
        let address = word.address();
        Self {
            address,
            wanted,
            mask,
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
