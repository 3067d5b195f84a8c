//! Takes one track's submissions through their phases (rules 2, 3, 6 and 7).

use super::inbox::{self, Bell, ENDED, ORDERS};
use super::phase::*;
use crate::protocol::Map;
use crate::protocol::ring::{self, Command, Doorbell, flag};
use crate::protocol::track::{End, Telling, Track};
use crate::sys::{self, Word};
use crate::worker::arena::Arena;
use crate::worker::turn::TURN_TICKS;
use perennial_shared::block::{Front, State};
use perennial_shared::hub::Event;
use perennial_shared::program::{BANK_EPOCH, BANK_PARAMETERS, Header};
use perennial_shared::{PARTITIONS, TRACKS};

/// The thread that starts and ends submissions. In a block of the usual size, its warp does not poll.
pub(super) const LAST: u32 = sys::THREADS - 1;

/// How long the front block waits for the workers before it looks for news: at first one of their turns, and
/// then a few trips over the bus, during each of which it cannot see them end.
const COLLECT_TICKS: u32 = TURN_TICKS;
const LOOK_TICKS: u32 = COLLECT_TICKS / 4;

/// Moves one track on, by what the last poll found.
#[inline(always)]
pub(super) fn serve(arena: &mut Arena, track: u32, aborted: bool) {
    progress(&arena.map(), arena, track, aborted);
    // A track that has just been freed takes its next doorbell from the same poll.
    let words = inbox::doorbell(&arena.inbox.words, track);
    let front = &arena.state.tracks[track as usize % TRACKS];
    if front.phase != PENDING || !ring::is_whole(&words, front.sequence) {
        return;
    }
    let is_cancelled = ring::command(words[ring::ORDERS], front.sequence) != Command::Run;
    let flags = ring::unpack(&words).flags;
    if flags & flag::AFTER != 0 && is_blocked(&arena.map(), arena, track) {
        if is_cancelled {
            halt(&arena.map(), &mut arena.state, track);
        }
    } else if flags & flag::PARCEL != 0 {
        // The parcel is delivered even if the submission is cancelled, as later ones in the track count on
        // its uploads (rule 2).
        enter(&mut arena.state.tracks[track as usize % TRACKS], DELIVERING);
    } else {
        admit(&arena.map(), arena, track);
    }
}

/// Whether a submission of another track has to end first. It remembers one that does, and reads the
/// after-list over the bus again only when that has ended.
#[inline(always)]
fn is_blocked(map: &Map, arena: &mut Arena, track: u32) -> bool {
    let (tracks, index) = (&mut arena.state.tracks, track as usize % TRACKS);
    let front = tracks[index];
    if tracks[front.awaited_track as usize % TRACKS].sequence <= front.awaited {
        return true;
    }
    tracks[index].awaited = 0;
    arena.inbox.after = map.slot(track, front.sequence).after();
    for (other, &awaited) in arena.inbox.after.iter().enumerate() {
        sys::keep_rolled();
        if tracks[other % TRACKS].sequence <= awaited {
            (tracks[index].awaited, tracks[index].awaited_track) = (awaited, other as u32);
        }
    }
    tracks[index].awaited != 0
}

/// Starts a submission that has nothing left to wait for or to be copied. If it is cancelled, or its bank has
/// just been cleared, tells the host that it has stopped short instead.
#[inline(always)]
pub(super) fn admit(map: &Map, arena: &mut Arena, track: u32) {
    let (words, state) = (inbox::doorbell(&arena.inbox.words, track), &mut arena.state);
    let front = state.tracks[track as usize % TRACKS];
    let is_cancelled = ring::command(words[ring::ORDERS], front.sequence) != Command::Run;
    if front.phase == CLEARING || is_cancelled {
        return halt(map, state, track);
    }
    state.claims[track as usize % TRACKS].begin(0);
    start(map, state, track, &words, false);
}

/// Begins the submission whose doorbell is `words`: leaves it for this block to run, broadcasts it if the
/// workers are idle, or opens its queues. If it `is_early`, a broadcast is only made ready.
#[inline(always)]
pub(super) fn start(map: &Map, state: &mut State, track: u32, words: &Bell, is_early: bool) {
    let (bell, front) = (
        ring::unpack(words),
        &mut state.tracks[track as usize % TRACKS],
    );
    if bell.has(flag::TIMED) {
        front.began = sys::now();
    }
    if bell.has(flag::INLINE) {
        // SAFETY: every bank has room for these parameters, and its last user has ended, as submissions that
        // share a bank clash (rule 2).
        unsafe { ((bell.bank + BANK_PARAMETERS) as *mut [u64; 4]).write(bell.parameters) };
    }
    let mut job = bell.job(front.sequence);
    let phase = if bell.has(flag::BRIEF) {
        IN_FRONT
    } else if is_early | bell.has(flag::BROADCAST) & (state.running == 0) {
        // This load is not waited for until the stores and the fence below are under way.
        job.epoch = count_epoch(&bell);
        let (collects, number) = (bell.has(flag::COLLECT), state.broadcasts.wrapping_add(1));
        map.broadcast()
            .announce(number, track, front.sequence, words, is_early);
        let shares = u32::from(bell.items) + u32::from(collects);
        map.track(track).begin(shares, Telling::of(&bell));
        if is_early {
            // Release, GPU scope, for the store in `Broadcast::begin_lightly`.
            sys::fence_release_gpu();
        } else {
            map.broadcast().begin(number, job.epoch);
            map.count(Event::Broadcast);
        }
        state.broadcasts = number;
        if collects { COLLECTING } else { RUNNING }
    } else {
        open_queues(map, track, &bell, front.sequence);
        RUNNING
    };
    enter(front, phase);
    state.running |= u32::from(phase != IN_FRONT) << track;
    front.flags = bell.flags;
    state.claims[track as usize % TRACKS].job = job;
}

#[inline(always)]
fn open_queues(map: &Map, track: u32, bell: &Doorbell, sequence: u64) {
    let (mut job, header) = (bell.job(sequence), bell.image as *const Header);
    // SAFETY: the host keeps the plan until the submission is over, which cannot be before its last queue
    // is open.
    let (items, queues, mut queue) =
        unsafe { ((*header).items, (*header).queue_count, (*header).queues[0]) };
    job.epoch = count_epoch(bell).wrapping_add(1);
    map.track(track).begin(items, Telling::of(bell));
    for next in 1..=queues {
        job.table = bell.image + queue.table;
        map.queue(track, queue.partition)
            .open(job, queue.items, bell.has(flag::URGENT));
        if next < queues {
            // SAFETY: a queue is still to be opened, so the host still keeps the plan.
            queue = unsafe { (*header).queues[next as usize % PARTITIONS] };
        }
        sys::keep_rolled();
    }
}

/// The word that counts the submissions in the `bank` of one that has yet to begin. Only this block uses it.
#[inline(always)]
pub(super) fn epochs(bank: u64) -> Word {
    // SAFETY: the host keeps the bank until the submission is over.
    unsafe { Word::at(bank + BANK_EPOCH) }
}

/// Counts a submission in the bank of `bell`, and gives how many came before.
#[inline(always)]
fn count_epoch(bell: &Doorbell) -> u32 {
    let word = epochs(bell.bank);
    let before = word.load_relaxed_gpu() as u32;
    word.add_relaxed_gpu(1);
    before
}

/// Tells the host that a submission which this block has run, collected or returned is over.
#[inline(always)]
pub(super) fn tell_host(map: &Map, track: u32, front: &Front) {
    let (track, is_light) = (map.track(track), front.flags & flag::LIGHT != 0);
    match is_light {
        // The workers have released their results already.
        true if front.phase != IN_FRONT => track.finish_lightly(front.sequence),
        true => _ = track.tell(front.sequence, Telling::Light),
        false => track.finish(front.sequence),
    }
}

/// Waits for the workers to end the submission of `track` whole, and says how if they have. If they take long, it
/// goes on only while the host and the board are `quiet`.
#[inline(always)]
pub(super) fn collect(map: &Map, track: u32, quiet: impl Fn() -> bool) -> Option<End> {
    let (track, mut looked, mut period) = (map.track(track), sys::ticks(), COLLECT_TICKS);
    loop {
        // An acquire empties the L1 cache of a worker on this multiprocessor, so a long wait makes only one.
        if period == COLLECT_TICKS || sys::warp_all(track.seems_collected()) {
            let end = track.collected();
            if sys::warp_all(end.is_some()) {
                return end;
            }
        }
        if !sys::warp_all(sys::ticks().wrapping_sub(looked) < period) {
            if !sys::warp_all(quiet()) {
                return None;
            }
            (looked, period) = (sys::ticks(), LOOK_TICKS);
        }
        sys::relax();
        sys::keep_rolled();
    }
}

/// Leaves the submission of `track`, which this block has been collecting, to the workers to end.
#[inline(always)]
pub(super) fn stop_collecting(map: &Map, state: &mut State, track: u32) {
    let front = &mut state.tracks[track as usize % TRACKS];
    map.track(track).retire(front.sequence, 1, End::Whole);
    enter(front, RUNNING);
}

/// Moves a submission that has begun towards its end: notices that it has ended, stops it on a cancel or an
/// abort, or lets its halted track go on (rule 7).
#[inline(always)]
fn progress(map: &Map, arena: &mut Arena, track: u32, aborted: bool) {
    let polled = |part: usize| arena.inbox.words[inbox::first_word(track) as usize + part];
    let state = &mut arena.state;
    let front = &mut state.tracks[track as usize % TRACKS];
    let command = ring::command(polled(ORDERS), front.sequence);
    let must_stop = aborted || command != Command::Run;
    let end = match front.phase {
        IN_FRONT => must_stop.then_some(End::Short),
        RUNNING | STOPPING => Track::ended(polled(ENDED), front.sequence),
        _ => None,
    };
    if let Some(end) = end {
        state.running &= !(1 << track);
        if front.phase == STOPPING || end == End::Short {
            map.on_boards(|board| board.clear_abort(track));
        }
        if end == End::Short {
            map.status(sys::block_idx_x(), track).store_relaxed_gpu(0);
            enter(front, CLEARING);
        } else if front.flags & flag::RETURNS != 0 {
            enter(front, RETURNING);
        } else {
            advance(map, state, track, sys::now());
        }
    } else if front.phase == RUNNING && must_stop {
        map.abort(track);
        let close = |partition| map.queue(track, partition).close();
        let unclaimed = (0..map.launch().partitions).map(close).sum();
        if unclaimed != 0 {
            map.track(track)
                .retire(front.sequence, unclaimed, End::Short);
        }
        enter(front, STOPPING);
    } else if front.phase == HALTED && command == Command::Release {
        enter(front, RELEASED);
    } else if front.phase == RELEASED {
        map.track(track).finish(front.sequence);
        advance(map, state, track, sys::now());
    }
}

/// Tells the host that the submission has stopped short, and holds the track until it answers.
#[inline(always)]
fn halt(map: &Map, state: &mut State, track: u32) {
    let front = &mut state.tracks[track as usize % TRACKS];
    map.track(track).stop(front.sequence);
    enter(front, HALTED);
    front.flags = 0;
}

/// Moves past a submission that was over at the time `now`.
#[inline(always)]
pub(super) fn advance(map: &Map, state: &mut State, track: u32, now: u64) {
    let front = &mut state.tracks[track as usize % TRACKS];
    if front.flags & flag::TIMED != 0 {
        let timer = map.timer(state.claims[track as usize % TRACKS].job.image);
        timer.report(front.sequence, now.wrapping_sub(front.began));
    }
    if front.phase == COLLECTING {
        map.count(Event::Collect);
    }
    map.status(sys::block_idx_x(), track).store_relaxed_gpu(0);
    enter(front, PENDING);
    (front.sequence, front.awaited) = (front.sequence + 1, 0);
    state.running &= !(1 << track);
    state.claims[track as usize % TRACKS].begin(0);
}
