//! Makes a submission ready between the host's knock and its ring (rule 1).

use super::inbox::{BELL, Bell, first_word};
use super::pace::Aim;
use super::phase::{IN_FRONT, PENDING, enter};
use super::track::{self, LAST};
use crate::protocol::Map;
use crate::protocol::ring::{self, Doorbell, Slot, flag};
use crate::sys;
use crate::worker::arena::{arena, map};
use crate::worker::decision::News;
use crate::worker::patch;
use crate::worker::prepared::Kept;
use crate::worker::turn::TURN_TICKS;
use perennial_shared::TRACKS;
use perennial_shared::block::State;
use perennial_shared::hub::Event;

/// How long the blocks stand ready for the ring: as long as a turn, which is time for a short kernel in a stream.
const READY_TICKS: u32 = TURN_TICKS;

/// How many of the last warps make ready. The first only waits for the ring, unless there is no other.
const HELPERS: u32 = if sys::WARPS > 1 { sys::WARPS - 1 } else { 1 };

/// Does all of a quick start of track `index` that can be taken back, and waits a little for the ring. `words` is the
/// doorbell with its knock. The news is `Ready` if this block can run the submission at once, and `None` if that has not
/// begun.
#[inline(always)]
pub(super) fn answer(index: u32, words: &Bell, kept: &Kept, aim: Aim, thread: u32) -> News {
    let (arena, bell) = (arena(), ring::unpack(words));
    // SAFETY: the state was last written before the poll's vote. Until the barrier below, the last thread has `Active`,
    // and `find` the excerpt.
    let (slot, can_start, is_found) = unsafe {
        let sequence = (*arena).state.tracks[index as usize % TRACKS].sequence;
        if bell.has(flag::BRIEF) & (thread == LAST) {
            (*arena).active.begin_brief(&map(), index, &bell);
        }
        (
            map().slot(index, sequence),
            // An open queue could not be taken back.
            bell.has(flag::BRIEF) | ((*arena).state.running == 0),
            bell.has(flag::BRIEF) && kept.find(bell.plan, thread),
        )
    };
    let helps = sys::warp_all(thread / sys::WARP + HELPERS >= sys::WARPS);
    sys::sync_some(helps);
    // SAFETY: from this barrier to the function's last, only the last thread touches the state and `expects`.
    let state = move || unsafe { &mut (*arena).state };
    // Side by side, the last thread starts, the last warps patch, and the first warp waits. The ring is often there already.
    let (map, mut cue) = (map(), (0, 0));
    if helps {
        if can_start & (thread == LAST) {
            track::start(&map, state(), index, words, true);
            map.count(Event::Knock);
            // These are read now, so that the broadcast follows the ring at once.
            cue = (
                state().broadcasts,
                state().claims[index as usize % TRACKS].job.epoch,
            );
        }
        if is_found {
            patch::apply_first(thread, HELPERS);
        }
    }
    let has_rung =
        !sys::warp_all((thread < sys::WARP) & can_start) || await_ring(slot, words, aim, thread);
    let (goes, word) = (
        sys::vote(has_rung & can_start),
        first_word(index) + BELL as u32,
    );
    #[allow(clippy::modulo_one, reason = "on the CPU a block is one thread")]
    if goes & (thread == word % sys::THREADS) {
        // SAFETY: this thread polls that word. Others have read it before the vote, and pass a barrier before they do again.
        unsafe { (*arena).inbox.words[word as usize] = ring::rung(words[0]) };
    }
    if goes & is_found & !bell.has(flag::TIMED) {
        return News::Ready;
    }
    if goes & (thread == LAST) {
        let_go(&map, state(), index, &bell, cue);
    } else if thread == LAST {
        if can_start {
            take_back(&map, state(), index);
        }
        // SAFETY: as for `state`. The knock may stay for long, and is not to be answered again.
        unsafe { (*arena).inbox.watch.expects = false };
    }
    sys::sync_threads();
    match (goes, is_found) {
        (true, true) => News::Ready,
        (true, false) => News::Started,
        (false, _) => News::None,
    }
}

/// For one warp: polls `slot` for a while, and says whether the `knock` there has become a ring, with the
/// same orders.
#[inline(always)]
fn await_ring(slot: Slot, knock: &Bell, mut aim: Aim, thread: u32) -> bool {
    let (began, rung) = (sys::ticks(), ring::rung(knock[0]));
    loop {
        aim.hold();
        let (mut has_rung, mut is_same) = (true, true);
        // The threads read one word each, so that both cost one trip. On the CPU, one reads word 0 and then the orders.
        for k in 0..2u32.div_ceil(sys::WARP) {
            let (index, old, wanted) = match (thread + k) % 2 {
                0 => (0, knock[0], rung),
                _ => (ring::ORDERS, knock[ring::ORDERS], knock[ring::ORDERS]),
            };
            // Acquire, system scope: pairs with `Slot::finish`, or with a stream's write.
            let word = slot.word(index).load_acquire_sys();
            (has_rung, is_same) = (has_rung & (word == wanted), is_same & (word == old));
        }
        if sys::warp_all(has_rung) {
            if thread == 0 {
                // SAFETY: other threads read the pace before the poll's vote, and after the caller's.
                unsafe { (*arena()).inbox.watch.pace.late = aim.late };
            }
            return true;
        }
        if !sys::warp_all(is_same & (sys::ticks().wrapping_sub(began) < READY_TICKS)) {
            return false;
        }
        sys::relax();
        sys::keep_rolled();
    }
}

/// Begins the submission of `bell` in `track`, which was started early. If it is a broadcast, it has this `number`, and
/// follows the `last` epoch.
#[inline(always)]
fn let_go(map: &Map, state: &mut State, track: u32, bell: &Doorbell, (number, last): (u32, u32)) {
    if !bell.has(flag::BRIEF) {
        match bell.has(flag::LIGHT) {
            true => map.broadcast().begin_lightly(number, last),
            false => map.broadcast().begin(number, last),
        }
        map.count(Event::Broadcast);
    }
    if bell.has(flag::TIMED) {
        state.tracks[track as usize % TRACKS].began = sys::now();
    }
}

/// Leaves `track` as it was before its submission was started early.
#[inline(always)]
fn take_back(map: &Map, state: &mut State, track: u32) {
    let front = &mut state.tracks[track as usize % TRACKS];
    if front.phase != IN_FRONT {
        state.broadcasts = map.broadcast().withdraw(state.broadcasts);
        state.running = 0;
        track::epochs(state.claims[track as usize % TRACKS].job.bank).add_relaxed_gpu(u64::MAX);
    }
    enter(front, PENDING);
}
