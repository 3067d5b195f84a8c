//! The front block: it alone polls the host, and serves the tracks (rules 1, 2, 7 and 11).
//!
//! It goes round a loop. All its threads [`poll`], and leave what they read in the [`inbox`]. Then one
//! thread *serves* every [`track`], which moves it on to its next [`phase`]. That thread also picks a track
//! whose submission needs the whole block: to run it, or to copy for it ([`parcel`]). That is the *current*
//! track.

mod inbox;
mod knock;
mod pace;
mod parcel;
mod phase;
mod poll;
mod track;

use super::arena::{Arena, arena, map};
use super::decision::{AGAIN, COPY, FINISH, LEAVE, News};
use super::prepared::Kept;
use crate::protocol::Map;
use crate::protocol::board::Notice;
use crate::protocol::ring::{self, Asked, flag};
use crate::protocol::track::{End, Telling};
use crate::sys;
pub(super) use inbox::Inbox;
use inbox::{ENDED, ORDERS, WORDS};
use perennial_shared::TRACKS;
use perennial_shared::block::Front;
use perennial_shared::hub::Event;
use phase::*;
use poll::Probe;
use track::LAST;

/// Sets the front block up, at the start of a launch.
#[inline(always)]
pub(super) fn begin(map: &Map, arena: &mut Arena) {
    map.on_boards(|board| board.begin(map.launch().id));
    (arena.inbox.watch, arena.active.claim) = Default::default();
    (arena.inbox.watch.tracks, arena.inbox.watch.until) = (TRACKS as u32, u64::MAX);
}

/// Acts on the `last` news, and polls. A submission that has `Ended` is finished first. If the poll then
/// finds just that track's next doorbell, this makes a quick start or answers its [`knock`], and serves no track.
///
/// Says whether this block can run that submission at once. If not, `last` is left as what [`consider`] has
/// to act on.
#[inline(always)]
pub(super) fn await_news(last: &mut News, thread: u32) -> bool {
    if *last == News::Copied {
        return false;
    }
    let (arena, (index, front), has_ended) = (arena(), current(), *last == News::Ended);
    // The polling warps make ready while the last one sees to the end.
    let is_finisher = has_ended && finish(index, &front, thread);
    // SAFETY: the last write of the watch came before a barrier, and so will the next.
    let (mut watch, kept) = (unsafe { (*arena).inbox.watch }, Kept::read(thread));
    watch.expects |= has_ended;
    watch.is_calm &= core::mem::replace(last, News::None) != News::Paused;
    watch.is_gentle &= watch.is_calm & !watch.expects;
    // With no value in the other case, the assembler would hold registers for these throughout the kernel.
    let now = if is_finisher { sys::now() } else { 0 };
    let own = match thread < watch.words() {
        true => Probe::new(thread, index, watch.expects, has_ended),
        false => Probe::default(),
    };
    let pace = watch.pace.learned();
    if has_ended && !sys::vote(is_finisher | (thread != LAST)) {
        *last = News::Overdue;
        return false;
    }
    let mut aim = pace.aim(has_ended);
    if is_finisher {
        // SAFETY: the poll that is under way meanwhile touches only the inbox's words, until its vote. In a
        // small block it also reads the tracks, but after the barrier below.
        let (state, watch) = unsafe { (&mut (*arena).state, &mut (*arena).inbox.watch) };
        track::advance(&map(), state, index, now);
        watch.expect(map().launch(), now, pace);
    }
    if WORDS as u32 > sys::THREADS {
        sys::sync_threads();
    }
    if !poll::watch(watch, index, own, thread, &mut aim) {
        return false;
    }
    *last = News::Started;
    // SAFETY: the poll ended with a barrier after it wrote the words, and another comes before the next.
    let words = inbox::doorbell(unsafe { &(*arena).inbox.words }, index);
    if ring::is_knock(&words) {
        *last = knock::answer(index, &words, &kept, aim, thread);
        return *last == News::Ready;
    }
    let bell = ring::unpack(&words);
    if bell.has(flag::PARCEL) {
        parcel::deliver(index);
        sys::sync_threads();
    }
    // SAFETY: until the barrier below, the last thread has the state and `Active`, and `find` the excerpt.
    let is_found = unsafe {
        if thread == LAST {
            // The short way of a brief plan is compiled apart from the rest.
            if bell.has(flag::BRIEF) {
                track::start(&map(), &mut (*arena).state, index, &words, false);
                (*arena).active.begin_brief(&map(), index, &bell);
            } else {
                track::start(&map(), &mut (*arena).state, index, &words, false);
            }
        }
        if thread == sys::THREADS / 4 {
            map().count(Event::QuickStart);
        }
        bell.has(flag::BRIEF) && kept.find(bell.plan, thread)
    };
    sys::sync_threads();
    is_found
}

/// Ends the submission of `track`, and says whether this thread is the one that has. The last warp first
/// collects it if need be, and gives up if news comes first. A barrier has followed all that this
/// block wrote for it: every action that writes ends with one, and a brief item has no signals and no trace.
#[inline(always)]
fn finish(track: u32, front: &Front, thread: u32) -> bool {
    // The commonest case comes first: a brief plan's turn has told the host.
    // SAFETY: `Active` was last written before the turn, or the decision, that has just ended.
    if (front.phase == IN_FRONT) & (unsafe { (*arena()).active.telling } != Telling::Later) {
        return thread == LAST;
    }
    let waits = (thread + sys::WARP > LAST) & (front.phase == COLLECTING);
    let end = || match sys::warp_all(waits) {
        true => track::collect(&map(), track, || poll::is_quiet(track, thread)),
        false => Some(End::Whole),
    };
    let end = match front.flags & flag::RETURNS {
        0 => end(),
        _ => parcel::send_back(track, front.sequence, || end().is_some()).then_some(End::Whole),
    };
    if (end == Some(End::Whole)) & (thread == LAST) {
        track::tell_host(&map(), track, front);
    }
    end.is_some() & (thread == LAST)
}

/// Delivers the parcel of the current track's submission, or clears its bank, as its phase asks.
#[inline(always)]
pub(super) fn copy() -> News {
    match current() {
        (_, front) if front.phase == CLEARING => parcel::clear_bank(),
        (index, _) => parcel::deliver(index),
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

/// Decides what the block does after `news`.
#[inline(always)]
pub(super) fn consider(arena: &mut Arena, news: News) -> u32 {
    match news {
        News::Started => {}
        News::Copied => track::admit(&arena.map(), arena, arena.active.claim),
        News::Overdue => track::stop_collecting(&arena.map(), &mut arena.state, arena.active.claim),
        _ if let Some(decision) = serve(arena) => return decision,
        _ => {}
    }
    match arena.state.tracks[arena.active.claim as usize % TRACKS].phase {
        IN_FRONT => arena.hand_over(&arena.map(), arena.active.claim, false),
        DELIVERING | CLEARING => COPY,
        COLLECTING | RETURNING => FINISH,
        // It has halted or gone to the workers. Either changes which words to poll, so the next poll must not
        // count on the last one's values.
        _ => {
            let watch = &mut arena.inbox.watch;
            (watch.is_calm, watch.expects, watch.until) = (false, false, u64::MAX);
            AGAIN
        }
    }
}

/// Serves every track by what the last poll found, answers a recall, and decides whether to leave. Gives the
/// decision, unless it has made a track that needs this block the current one.
#[inline(always)]
fn serve(arena: &mut Arena) -> Option<u32> {
    let asked = Asked::of(arena.inbox.words[0]);
    let notice = Notice(arena.inbox.words[1]);
    let is_recalled = u32::from(asked.recall) != arena.state.recalls;
    let mut tracks = u32::from(asked.tracks).min(TRACKS as u32);
    // `busy` says that the kernel has work. `needy` has a bit for each track that needs this block, `restless`
    // for each that has to be served again even if no word changes, and `freed` for one that has just ended.
    let (mut busy, mut needy, mut restless, mut freed) = (false, 0u32, 0u32, 0u32);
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
            (has_moved, freed, inbox.watch.until) = (false, 1 << index, u64::MAX);
        }
        busy |= has_moved || !matches!(front.phase, PENDING | HALTED);
        restless |= u32::from(has_moved || !is_at_rest(front)) << index;
        needy |= u32::from(needs_front_block(front)) << index;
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
    let (launch, watch, current) = (
        map.launch(),
        &mut arena.inbox.watch,
        &mut arena.active.claim,
    );
    // Polls are not gentle where submissions overlap or blocks are reserved, as a quick answer to the next
    // doorbell matters more there.
    watch.is_gentle = arena.state.running.is_power_of_two() && launch.partitions == 1;
    if needy != 0 {
        // Tracks that need this block take turns.
        *current = (*current + 1 + needy.rotate_right(*current + 1).trailing_zeros()) % u32::BITS;
    } else if freed != 0 && !watch.is_gentle {
        (*current, watch.expects) = (freed.trailing_zeros(), true);
    }
    watch.expects &= needy == 0 && *current < tracks && restless >> *current & 1 == 0;
    let is_calm = restless & !(needy & 1 << *current) == 0 && tracks == watch.tracks;
    watch.is_calm = is_calm && launch.has_quick_polls != 0;
    watch.tracks = tracks;

    let mut leaving = asked.leave == launch.id || notice.leaving(launch.id);
    // A track that was waiting for the freed one begins at the next serving.
    if busy || freed != 0 && restless != 0 {
        watch.until = u64::MAX;
        sys::reset_backoff();
    } else {
        let now = sys::now();
        watch.until = watch.until.min(now.saturating_add(launch.idle_ns));
        leaving |= now >= watch.until;
    }
    if leaving {
        map.leave();
        return Some(LEAVE);
    }
    (needy == 0).then(|| {
        sys::relax();
        AGAIN
    })
}
