//! The front block: it alone polls the host, and serves the tracks (rules 1, 2, 7 and 11).
//!
//! It goes round a loop. All its threads [`poll`], and leave what they read in the [`inbox`]. Then one
//! thread *serves* every [`track`], which moves it on to its next [`phase`]. That thread also picks a track
//! whose submission needs the whole block: to run it, or to copy for it ([`parcel`]). That is the *current*
//! track.

mod inbox;
mod parcel;
mod phase;
mod poll;
mod track;

use super::arena::{Arena, arena, map};
use super::decision::{AGAIN, LEAVE, News};
use super::prepared::Kept;
use crate::protocol::Map;
use crate::protocol::board::Notice;
use crate::protocol::ring::{self, Asked, flag};
use crate::sys;
pub(super) use inbox::Inbox;
use inbox::{ENDED, NO_TRACK, ORDERS, Pace, Watch};
use perennial_shared::TRACKS;
use perennial_shared::block::Front;
use perennial_shared::hub::Event;
use phase::{CLEARING, COLLECTING, HALTED, PENDING, RUNNING};

/// Sets the front block up, at the start of a launch.
#[inline(always)]
pub(super) fn begin(map: &Map, arena: &mut Arena) {
    map.on_boards(|board| board.begin(map.launch().id));
    (arena.inbox.watch, arena.inbox.pace) = (Watch::FIRST, Pace::default());
    arena.active.claim = 0;
}

/// Acts on the `last` news, and polls. A submission that has `Ended` is finished first. If the poll then
/// finds just that track's next doorbell, this makes a quick start, and serves no track.
///
/// Says whether this block can run that submission at once. If not, `last` is left as what [`consider`] has
/// to act on.
#[inline(always)]
pub(super) fn await_news(last: &mut News) -> bool {
    match *last {
        News::Ended => finish(),
        News::Copied => return false,
        _ => {}
    }
    let (arena, thread) = (arena(), sys::thread_idx_x());
    // SAFETY: the watch is written only in a decision or in `finish`, and both end with a barrier.
    let (watch, kept) = (unsafe { (*arena).inbox.watch }, Kept::read(thread));
    if !poll::watch(core::mem::replace(last, News::None) == News::Paused) {
        return false;
    }
    // SAFETY: the poll ended with a barrier after it wrote the words, and another comes before the next.
    let words = inbox::doorbell(unsafe { &(*arena).inbox }, watch.expected);
    let (index, bell) = (watch.expected, ring::unpack(&words));
    if bell.has(flag::PARCEL) {
        parcel::deliver(index);
        sys::sync_threads();
    }
    let (begins, is_own) = (bell.has(watch.queueless), bell.has(flag::BRIEF));
    *last = if begins { News::Started } else { News::Copied };
    // SAFETY: several warps work side by side, until the barrier below. `start` writes the state, but for the
    // claim's place, which `advance` has put at its start. `find` writes that and the excerpt.
    let is_found = unsafe {
        if begins & (thread == sys::THREADS - 1) {
            track::start(&map(), &raw mut (*arena).state, index, &words);
        }
        if begins & (thread == sys::THREADS / 4) {
            map().count(Event::QuickStart);
        }
        if is_own & (thread == sys::THREADS / 2) {
            (*arena).active.begin(&map(), index, &bell.job(0), false);
            (*arena).active.keep_parameters(&bell);
        }
        let claim = &raw mut (*arena).state.claims[index as usize % TRACKS];
        is_own && kept.find(bell.plan, claim, thread)
    };
    sys::sync_threads();
    is_found
}

/// Delivers the parcel of the current track's submission, or clears its bank, as its phase asks.
#[inline(always)]
pub(super) fn copy() -> News {
    let (index, front) = current();
    if front.phase == CLEARING {
        parcel::clear_bank();
    } else {
        parcel::deliver(index);
    }
    News::Copied
}

/// The index and the state of the current track.
#[inline(always)]
fn current() -> (u32, Front) {
    // SAFETY: one thread writes these, with a barrier on each side, and both callers read them before their
    // first barrier.
    unsafe {
        let index = (*arena()).active.claim % TRACKS as u32;
        (index, (*arena()).state.tracks[index as usize])
    }
}

/// Ends the current track's submission. The last thread tells the host, which may take a fence, and
/// meanwhile the first makes ready for the next doorbell.
#[inline(always)]
fn finish() {
    let (map, arena, (index, front)) = (map(), arena(), current());
    if front.flags & flag::RETURNS != 0 {
        parcel::send_back(index, front.sequence);
    }
    sys::sync_threads();
    if sys::thread_idx_x() == sys::THREADS - 1 {
        // `work_for` has already told the host of a submission that it collected.
        if front.phase != COLLECTING {
            track::tell_host(&map, index, &front);
        }
        // SAFETY: the only other use of the pace is in a poll, which is outside this function's two
        // barriers.
        unsafe { (*arena).inbox.pace.await_answer(&map) };
    }
    if sys::is_first() {
        // SAFETY: between this function's two barriers, no other thread touches the state or the watch.
        let (state, watch) = unsafe { (&mut (*arena).state, &mut (*arena).inbox.watch) };
        map.status(sys::block_idx_x(), index).store_relaxed_gpu(0);
        track::advance(&map, state, index);
        watch.expect(&map, index, state.running);
        watch.until = sys::now().saturating_add(map.launch().idle_ns);
        sys::reset_backoff();
    }
    sys::sync_threads();
}

/// Decides what the block does after `news`.
#[inline(always)]
pub(super) fn consider(arena: &mut Arena, news: News) -> u32 {
    let mut index = arena.active.claim;
    if news == News::Copied {
        track::admit(&arena.map(), arena, index);
    } else if news != News::Started {
        match serve(arena) {
            Ok(chosen) => index = chosen,
            Err(decision) => return decision,
        }
    }
    // If the track needs nothing of this block, it has halted or gone to the workers. Either changes which
    // words to poll, so the next poll must not count on the last one's values.
    track::work_for(&arena.map(), arena, index).unwrap_or_else(|| {
        arena.inbox.watch.force_serving();
        AGAIN
    })
}

/// Serves every track by what the last poll found, answers a recall, and decides whether to leave. Gives a
/// track that needs this block, or else the decision as an error.
#[inline(always)]
fn serve(arena: &mut Arena) -> Result<u32, u32> {
    let asked = Asked::of(arena.inbox.words[0]);
    let notice = Notice(arena.inbox.words[1]);
    let is_recalled = u32::from(asked.recall) != arena.state.recalls;
    let mut tracks = u32::from(asked.tracks).min(TRACKS as u32);
    // `busy` says that the kernel has work. `needy` has a bit for each track that needs this block, and
    // `restless` for each that has to be served again even if no word changes.
    let (mut busy, mut needy, mut restless, mut freed) = (false, 0u32, 0u32, NO_TRACK);
    for index in 0..arena.inbox.watch.tracks {
        let front = &mut arena.state.tracks[index as usize % TRACKS];
        let (was, sequence) = (front.phase, front.sequence);
        if is_recalled {
            front.awaited = 0;
        }
        track::serve(arena, index, notice.aborted() >> index & 1 != 0);
        let front = &arena.state.tracks[index as usize % TRACKS];
        let mut has_moved = front.phase != was || front.sequence != sequence;
        // A track that the workers have just left is at rest at once. With no orders to watch, that probe
        // goes back to reading `ended`.
        if (was, front.phase) == (RUNNING, PENDING) {
            let (inbox, first) = (&mut arena.inbox, inbox::first_word(index) as usize);
            inbox.words[first + ORDERS] = inbox.words[first + ENDED];
            (has_moved, freed, inbox.watch.until) = (false, index, u64::MAX);
        }
        busy |= has_moved || !matches!(front.phase, PENDING | HALTED);
        restless |= u32::from(has_moved || !phase::is_at_rest(front)) << index;
        needy |= u32::from(phase::needs_front_block(front)) << index;
        if front.phase != PENDING {
            tracks = tracks.max(index + 1);
        }
        sys::keep_rolled();
    }
    // Reading the launch and the request again saves the loop the registers that would hold them.
    let (map, asked) = (&arena.map(), Asked::of(arena.inbox.words[0]));
    if is_recalled {
        arena.state.recalls = asked.recall.into();
        map.request().answer(asked.recall);
    }
    // Tracks that need this block take turns.
    let after = arena.active.claim + 1;
    let chosen = (after + needy.rotate_right(after).trailing_zeros()) % u32::BITS;
    let (launch, watch) = (map.launch(), &mut arena.inbox.watch);
    let (worked_for, running) = (needy & 1 << chosen, arena.state.running);
    watch.review(map, tracks, restless, worked_for, running, freed);
    if watch.expected != NO_TRACK {
        arena.active.claim = watch.expected;
    }

    let mut leaving = asked.leave == launch.id || notice.leaving(launch.id);
    // A track that was waiting for the freed one begins at the next serving.
    if busy || freed != NO_TRACK && restless != 0 {
        watch.until = u64::MAX;
        sys::reset_backoff();
    } else {
        let now = sys::now();
        watch.until = watch.until.min(now.saturating_add(launch.idle_ns));
        leaving |= now >= watch.until;
    }
    if leaving {
        map.leave();
        return Err(LEAVE);
    }
    if needy == 0 {
        sys::relax();
        return Err(AGAIN);
    }
    Ok(chosen)
}
