//! How a worker hears a broadcast, and makes a claim of it (rule 3).

use super::arena::{arena, map};
use super::decision::News;
use super::patch;
use super::prepared::Kept;
use crate::protocol::Map;
use crate::protocol::board::Notice;
use crate::protocol::broadcast::{self, Announcement, WORDS};
use crate::protocol::ring::{Doorbell, flag};
use crate::protocol::track::Telling;
use crate::sys::{self, WARP};
use core::hint::cold_path;
use perennial_shared::block::{CLAIMS, Place, State};

/// Waits until a broadcast has an item for this block, or the board shows something. Says whether the block
/// can run that item at once. If not, `last` and `notice` are left as what `claim::choose` has to act on.
#[inline(always)]
pub(super) fn await_work(last: &mut News, notice: &mut Notice) -> bool {
    let (thread, mut has_heard) = (sys::thread_idx_x(), false);
    let kept = Kept::read(thread);
    if sys::warp_all(thread < WARP) {
        (has_heard, *notice) = poll(thread);
    }
    if sys::warp_all(sys::sync_threads_count(has_heard) == 0) {
        *last = News::Idle;
        return false;
    }
    // Three warps work side by side: the last makes the claim, the first points it at its item, and one
    // between them waits for the broadcast to begin.
    let (map, arena) = (map(), arena());
    // SAFETY: `poll` wrote it before the barrier above.
    let heard = unsafe { (*arena).heard };
    let (announcement, mut is_withdrawn) = (Announcement(heard[0]), false);
    // SAFETY: `find` writes only the excerpt, and the waiting warp only where the claim has come to. The last thread
    // writes the rest of the state, and `Active`. The next barrier ends all three.
    let is_found = unsafe {
        let claim = &raw mut (*arena).state.claims[announcement.track() as usize % CLAIMS];
        if thread == sys::THREADS - 1 {
            let bell = accept(&raw mut (*arena).state, heard);
            (*arena).state.fair_at = sys::ticks();
            (*arena)
                .active
                .begin(&map, announcement.track(), &(*claim).job, true);
            (*arena).active.keep_parameters(&bell);
            (*arena).active.retires = true;
            if bell.has_one_end & ((*arena).state.rank + 1 == u32::from(bell.items)) {
                (*arena).active.telling = Telling::of(&bell);
            }
        }
        let is_found = kept.find(broadcast::unpack(heard).1.plan, thread);
        if is_found & announcement.is_early() {
            sys::sync_threads();
            patch::apply_first(thread, sys::WARPS);
        }
        if sys::warp_all(thread / WARP == sys::WARPS / 2) {
            let epoch = await_epoch(&map, announcement, sys::warp_all);
            if thread == sys::WARPS / 2 * WARP {
                is_withdrawn = epoch.is_none();
                // As `Claim::begin`, which would borrow what the last thread is writing.
                (*claim).place = Place {
                    epoch: epoch.unwrap_or(0),
                    ..Place::default()
                };
                ((*claim).is_prepared, (*claim).loaded, (*claim).depth) = (1, 0, 0);
            }
        }
        is_found
    };
    // A board that was not blank may show an abort of the track's last submission, as it was read before
    // the broadcast was acquired. So the block chooses as after any turn, and reads it again (rule 4). Only
    // the first warp has a notice, and the others' is blank.
    let can_run = sys::vote(is_found & !is_withdrawn & notice.is_blank(map.launch().id));
    if !can_run && is_withdrawn {
        // SAFETY: only one thread comes here, between the vote and the barrier that begins the decision.
        unsafe { (*arena).state.held &= !(1 << announcement.track()) };
    }
    *last = match can_run & announcement.is_early() {
        true => News::Ready,
        false => News::None,
    };
    can_run
}

/// The first warp's part of [`await_work`]. Gives whether there is an item, and what the board last showed.
/// For an item, it leaves the broadcast's words in `Arena::heard`.
#[inline(always)]
fn poll(thread: u32) -> (bool, Notice) {
    let (map, arena) = (map(), arena());
    // SAFETY: between the last decision and the caller's barrier, only this warp touches the state and
    // `heard`. Each thread has its own words of that, and only the first uses what changes in the state.
    unsafe {
        let (state, heard) = (&raw mut (*arena).state, &raw mut (*arena).heard);
        let (partition, rank) = ((*state).partition, (*state).rank);
        let mut known = sys::uniform(if thread == 0 { (*state).broadcasts } else { 0 });
        // A thread a word, so that the whole broadcast costs one trip to memory.
        let read = |index: u32| map.broadcast().word(index as usize).load_relaxed_gpu();
        loop {
            let (notice, own) = (map.board(partition).read(), read(thread));
            let halves = [own as u32, (own >> 32) as u32].map(sys::uniform);
            let first = Announcement(bytemuck::cast(halves));
            let is_own = (first.number() != known) & first.concerns(partition, rank);
            let (mut is_whole, mut index) = (is_own, thread);
            // On the CPU, one thread reads the rest too.
            while is_own & (index < WORDS as u32) {
                let word = if index < WARP { own } else { read(index) };
                (*heard)[index as usize] = word;
                is_whole &= first.has(index, word);
                index += WARP;
            }
            // Words that were read before they were written are read again in the next round.
            let is_whole = sys::warp_all(is_whole);
            if is_whole | !is_own {
                known = first.number();
            }
            if is_whole | !sys::warp_all(notice.is_blank(map.launch().id)) {
                if thread == 0 {
                    (*state).broadcasts = known;
                }
                return (is_whole, notice);
            }
            sys::relax();
        }
    }
}

/// Holds the claim on this block's item of the broadcast whose words were `heard`, and gives its doorbell.
///
/// # Safety
/// No other thread is touching `state`, but for where the claim has come to.
#[inline(always)]
unsafe fn accept(state: *mut State, heard: [u64; WORDS]) -> Doorbell {
    let (index, (sequence, bell)) = (Announcement(heard[0]).track(), broadcast::unpack(heard));
    let is_urgent = bell.has(flag::URGENT);
    // SAFETY: the caller keeps other threads off these fields.
    unsafe {
        (*state).held |= 1 << index;
        (*state).urgent = (*state).urgent & !(1 << index) | u32::from(is_urgent) << index;
        let claim = &raw mut (*state).claims[index as usize % CLAIMS];
        ((*claim).job, (*claim).finished, (*claim).left) = (bell.job(sequence), 0, 0);
    }
    sys::reset_backoff();
    bell
}

/// Waits for a broadcast to begin, and gives its epoch, unless it is withdrawn. `all` says whether something holds for every thread
/// that waits with this one.
#[inline(always)]
fn await_epoch(map: &Map, announcement: Announcement, all: impl Fn(bool) -> bool) -> Option<u32> {
    loop {
        let fate = map.broadcast().fate(announcement.number());
        if all(fate.is_settled) {
            return fate.epoch;
        }
        sys::relax();
        sys::keep_rolled();
    }
}

/// For a block that is not idle: looks for a new broadcast, and says whether that has given it a claim.
#[inline(always)]
pub(super) fn accept_if_announced(map: &Map, state: &mut State) -> bool {
    let read = |index| map.broadcast().word(index).load_relaxed_gpu();
    let announcement = Announcement(read(0));
    let known = core::mem::replace(&mut state.broadcasts, announcement.number());
    if announcement.number() == known || !announcement.concerns(state.partition, state.rank) {
        return false;
    }
    cold_path();
    // Once the broadcast has begun its words are all there, and they stay until this block has retired its
    // item.
    let Some(epoch) = await_epoch(map, announcement, |own| own) else {
        return false;
    };
    // SAFETY: the exclusive borrow shows that no other thread is touching the state.
    unsafe { accept(state, core::array::from_fn(read)) };
    let claim = &mut state.claims[announcement.track() as usize % CLAIMS];
    claim.job.epoch = epoch;
    claim.begin(0);
    true
}
