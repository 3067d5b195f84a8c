//! What the steps of one turn share, and how the turn ends.

use super::arena::{Arena, Position, arena, map, position};
use super::cursor::Cursor;
use crate::protocol::Map;
use crate::protocol::board::Board;
use crate::protocol::track::{End, Telling};
use crate::sys::{self, Word};
use core::hint::cold_path;
use perennial_shared::TRACKS;
use perennial_shared::block::{CLAIMS, Claim, Place};
use perennial_shared::program::Head;

/// How long a block runs steps before it looks at its board again.
pub(super) const TURN_TICKS: u32 = 20 * sys::TICKS_PER_US;

/// [`Place::resume`] of a step that has begun to wait.
pub(super) const WAITING: u32 = 1;
/// [`Place::resume`] of a tiled step is this plus its next tile, or its ticket for a child.
pub(super) const RESUME: u32 = 2;
/// [`Turn::resume`] once the item has ended.
const ENDED: u32 = u32::MAX;

/// What every thread keeps in registers during a turn. Each field takes a register from every task, so all
/// else is read from shared memory when it is needed.
pub(super) struct Turn {
    /// The running step.
    pub at: Cursor,
    /// These three are as in a [`Place`].
    pub resume: u32,
    pub epoch: u32,
    pub iteration: u32,
    /// This thread's index. Reading the special register each time would be slower.
    pub thread: u32,
    /// The tick at which the block last looked at its board.
    began: u32,
    /// The claim's word in `Record::status`.
    status: Word,
}

/// The running claim.
#[inline(always)]
pub(super) fn claim() -> *mut Claim {
    let arena: *mut Arena = arena();
    // SAFETY: `Active` is not written during a turn, and the index is reduced to the array.
    unsafe { &raw mut (*arena).state.claims[(*arena).active.claim as usize % CLAIMS] }
}

/// The running submission's bank.
#[inline(always)]
pub(super) fn bank() -> u64 {
    // SAFETY: `Active` was written before the barrier that began this turn, and is not written during it.
    unsafe { (*arena()).active.bank }
}

/// The address of the running submission's parameter that has this `offset` in the bank. It may be that of
/// a copy in shared memory.
#[inline(always)]
pub(super) fn parameter(offset: u32) -> u64 {
    // SAFETY: `Active` was written before the barrier that began this turn, and is not written during it.
    unsafe { (*arena()).active.parameters }.wrapping_add(offset.into())
}

/// How many more times a wait polls after its first try.
#[inline(always)]
pub(super) fn patience() -> u32 {
    // SAFETY: `Active` was written before the barrier that began this turn, and is not written during it.
    unsafe { (*arena()).active.patience }
}

/// As [`spin`], for a whole warp, which stays together until all its threads are `ready`.
#[inline(always)]
pub(super) fn spin_warp(mut ready: impl FnMut() -> bool) -> bool {
    spin(
        #[inline(always)]
        || sys::warp_all(ready()),
    )
}

/// Calls `ready` until it is true or the block's patience runs out, and says whether it was true. `ready`
/// gives the same answer to all threads of a warp.
#[inline(always)]
pub(super) fn spin(mut ready: impl FnMut() -> bool) -> bool {
    let mut tries = patience();
    loop {
        sys::keep_rolled();
        if ready() {
            return true;
        }
        if tries == 0 {
            return false;
        }
        tries -= 1;
    }
}

impl Turn {
    /// Begins a turn of the current claim, at the place where its last one ended.
    #[inline(always)]
    pub fn begin(thread: u32) -> Self {
        // SAFETY: the claim's place and `Active` were written before the barrier that led here, and the
        // place is written again only after a barrier in `renew`. `Active::begin` got the status word's
        // address from the map.
        let (place, status) = unsafe { ((*claim()).place, Word::at((*arena()).active.status)) };
        // SAFETY: the excerpt was pointed at the claim before that barrier too.
        let first = unsafe { (*arena()).excerpt.first };
        Self {
            at: Cursor::to(place.step.max(first)),
            resume: place.resume,
            epoch: place.epoch,
            iteration: place.iteration,
            thread,
            began: sys::ticks(),
            status,
        }
    }

    /// This thread's index, for arithmetic. What follows from it is worked out at each use, where the compiler
    /// would otherwise keep that in registers throughout the kernel.
    #[inline(always)]
    pub fn own_thread(&self) -> u32 {
        // SAFETY: `begin` was given this thread's index.
        unsafe { sys::same_thread(self.thread) }
    }

    /// A barrier that says whether the turn may go on. It is false if the time is up, and also if a thread
    /// has failed. So after a task, [`exit_if_damaged`] has to come before anything is published.
    #[inline(always)]
    pub fn has_time(&self) -> bool {
        sys::sync_all(self.is_early())
    }

    /// Whether the turn has time left, by this thread's clock.
    #[inline(always)]
    pub fn is_early(&self) -> bool {
        sys::ticks().wrapping_sub(self.began) < TURN_TICKS
    }

    /// Renews a turn that is half over, while the block has a gate to wait at (rule 4). One warp looks at the
    /// board, and only its clock goes on running if that shows anything.
    #[inline(always)]
    pub fn prolong(&mut self) {
        let now = sys::ticks();
        if sys::warp_all(now.wrapping_sub(self.began) >= TURN_TICKS / 2) {
            cold_path();
            // SAFETY: the state is not being written. Other threads read `blank_board` only in `wait`, and
            // barriers part this from the last and the next.
            let is_blank = || unsafe { patience() != 0 && is_undisturbed(&map(), arena()) };
            if sys::warp_all(self.thread != sys::WARPS / 2 * sys::WARP || is_blank()) {
                self.began = now;
            }
        }
    }

    /// Calls `poll`, which waits a little for other blocks, and says whether this warp is ready to go on.
    ///
    /// If `Arena::blank_board` is set, the last warp reads the board while the polls are under way (rule
    /// 4). If it is still blank, the turn starts afresh. If not, the wait gives up, so that the block
    /// chooses again.
    #[inline(always)]
    pub fn wait(&mut self, poll: impl FnOnce(&Self) -> bool) -> bool {
        // SAFETY: `blank_board` is written only in `renew`, `prolong` and a decision, each with a barrier
        // before the next wait. It is zero or a board's address, and `read_if` does not touch it if it is zero.
        let board = unsafe { Word::at((*arena()).blank_board) };
        let is_watched = board.address() != 0;
        let is_last_warp = self.own_thread() + sys::WARP >= sys::THREADS;
        let notice = Board(board).read_if(is_watched & is_last_warp);
        if is_watched {
            self.began = sys::ticks();
        }
        let is_ready = poll(self);
        if is_ready {
            sys::reset_backoff();
        }
        // The notice and the poll's result go into one test. If the notice had a test of its own, the
        // assembler would wait for its load before it began the first poll.
        let late = sys::opaque((!is_ready).into());
        sys::warp_all(notice.0 as u32 | (notice.0 >> 32) as u32 | late == 0)
    }

    /// Notes in shared memory which step and tile this thread is running, for the report of a failure.
    #[inline(always)]
    pub fn set_position(&self, place: u32, tile: u32) {
        // SAFETY: the arena has a `Position` for each thread, and only that thread touches it.
        unsafe { position(self.own_thread()).write(Position { place, tile }) };
    }

    /// Notes and reports that the tile of `head` is running.
    #[inline(always)]
    pub fn begin_tile(&self, head: Head) {
        self.set_position(head.place, head.tile);
        self.report(head.place, head.tile);
    }

    /// The tile that was last given to [`set_position`](Self::set_position).
    #[inline(always)]
    pub fn tile(&self) -> u32 {
        // SAFETY: the arena has a `Position` for each thread, and only that thread touches it.
        sys::uniform(unsafe { (*position(self.thread)).tile })
    }

    /// Writes the claim's status word, by which the host explains a timeout. `place` is a step's offset
    /// plus a status, and `detail` is the tile or the epoch.
    #[inline(always)]
    pub fn report(&self, place: u32, detail: u32) {
        // The last thread does it, as its warp has least to do in a small tile.
        if self.thread == sys::THREADS - 1 {
            self.status
                .store_relaxed_gpu(u64::from(detail) << 32 | u64::from(place));
        }
    }

    /// Does what others are waiting for, as soon as the item has ended: it tells the host and retires the item's share, if
    /// `Active` says so (rule 6). What it leaves is done after the turn, by `claim::end_item` or the front block.
    ///
    /// It begins with a barrier, unless the block `has_met` at one since the item's last write. A second call does nothing.
    #[inline(always)]
    pub fn end_item(&mut self, has_met: bool) {
        // SAFETY: `Active` and the claim's job were written before the barrier that began this turn.
        let (active, sequence) = unsafe { (&(*arena()).active, (*claim()).job.sequence) };
        let (telling, retires) = (active.telling, active.retires);
        let track = map().track(active.claim % TRACKS as u32);
        let is_first = core::mem::replace(&mut self.resume, ENDED) != ENDED;
        if is_first & (retires | (telling != Telling::Later)) {
            if !has_met {
                sys::sync_threads();
            }
            if self.thread == sys::THREADS - 1 {
                let is_told = track.tell(sequence, telling);
                if retires {
                    track.retire(sequence, 1, if is_told { End::Told } else { End::Whole });
                }
            }
        }
        // The vote gives the last warp a place to come together, or the assembler would doubt that it does.
        _ = sys::warp_all(true);
    }

    /// Reports `state`, and says whether the claim can have another turn at once: the block has no other
    /// work, and its board shows nothing (rule 4). If not, saves the claim's place for its next turn.
    #[inline(always)]
    pub fn renew(&mut self, state: u32) -> bool {
        let (step, arena) = (self.at.offset(), arena());
        self.report(step | state, self.epoch);
        // SAFETY: `Active` and the state are not being written. Other threads read `blank_board` only in
        // `wait`, and a barrier has followed every wait. The vote below comes before the next.
        let goes_on = unsafe {
            (*arena).active.patience != 0 && (!sys::is_first() || is_undisturbed(&map(), arena))
        };
        if sys::vote(goes_on) {
            self.began = sys::ticks();
            return true;
        }
        if sys::is_first() {
            // SAFETY: other threads read the place only in `begin`, which was before the vote above, and
            // the barrier below comes before the next `begin`.
            unsafe {
                (*claim()).place = Place {
                    step,
                    resume: self.resume,
                    epoch: self.epoch,
                    iteration: self.iteration,
                };
            }
        }
        sys::sync_threads();
        false
    }
}

/// Whether a block with just one claim may give it another turn without choosing, because its board is
/// blank. If so, sets `blank_board`, so that later waits watch the board.
///
/// # Safety
/// No other thread writes the block's state, or touches `blank_board`, during the call.
#[inline(always)]
unsafe fn is_undisturbed(map: &Map, arena: *mut Arena) -> bool {
    // SAFETY: the caller promises that no other thread writes the state or touches `blank_board`.
    let (state, blank_board) = unsafe { (&(*arena).state, &mut (*arena).blank_board) };
    let board = map.board(state.partition);
    // A lent block always chooses again, as it has a second board to look at.
    let is_quiet = state.lent == 0 && board.read().0 == 0;
    if is_quiet {
        *blank_board = board.0.address();
    }
    is_quiet
}

/// Ends this thread if another of its block has failed. Call it after a barrier.
#[inline(always)]
pub(super) fn exit_if_damaged() {
    // SAFETY: a thread that fails sets `damaged` before it exits, and the caller's barrier waited for that
    // exit.
    if unsafe { (*arena()).common.damaged } != 0 {
        sys::exit();
    }
}
