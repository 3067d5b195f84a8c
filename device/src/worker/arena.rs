//! The layout of a resident block's shared memory, its *arena*, and the ways to reach it.
//!
//! The threads of a block share its arena through plain loads and stores, which barrier 0 orders. Spliced
//! kernels use the other fifteen, and between tiles `sys::sync_some` uses one of those. No model checks this table, so each
//! `unsafe` block names the barriers that it needs.
//!
//! | Part of the arena | Written by | Read |
//! |---|---|---|
//! | `Common::decision` | the first thread, between the two barriers of `sys::decide` | after the second |
//! | `Active`, and the claims and tracks of `State` | between two barriers, never while a task runs. Each field has one writer there | during a turn, and by a thread that fails |
//! | The excerpt | all threads, between two barriers, as it moves or keeps an item | during a turn |
//! | A step's arguments | patches, its own or an earlier step's, and the setting up of a tile, before a barrier | by its action |
//! | The stage's first half, and passed words of the cache | receives, before the barrier that ends the wait | by the task |
//! | The stage's second half | the task; then sends clear it | by sends, after the barrier that ends the tile. `SYNC` holds the next step back until they have |
//! | The front block's polled words, and `heard` | each by one thread, during a poll, or once a ring has come | after the next barrier |
//! | The front block's `Watch` | in a decision; by the last thread once the block has voted that a submission is over, or that a ring has not come; its `polls` and `pace.late` by the first, after a poll | before a poll, and before that vote; `until` after the poll's first vote |

use super::active::Active;
use super::decision::{PREPARE, RUN};
use super::excerpt::Excerpt;
use super::front::Inbox;
use crate::protocol::{Map, broadcast};
use crate::sys::{self, Common};
use core::mem::offset_of;
use perennial_shared::STAGE_BYTES;
use perennial_shared::block::{CLAIMS, State};
use perennial_shared::hub::Launch;
use perennial_shared::program::ENTRY_BYTES;

/// The start of the arena. A [`Position`] for each thread follows, then the tasks' scratch, then the cache.
#[repr(C, align(128))]
pub struct Arena {
    pub(super) common: Common,
    /// Wire data and payloads for a task to read, then wire data that it writes.
    pub(super) stage: [[u32; STAGE_BYTES / 4]; 2],
    pub(super) excerpt: Excerpt,
    /// It is written between two barriers, and never while a task runs. So a thread that fails can save it.
    pub(super) state: State,
    /// The kernel's argument. Reading it from here saves registers, and a thread that fails has no other
    /// way to find it.
    pub(super) launch: Launch,
    pub(super) active: Active,
    pub(super) cached: CacheContents,
    /// The address of the block's board, or zero. It is set when a turn is renewed because that board is
    /// blank, and cleared when the block next chooses. Meanwhile every wait but a gate watches the board: see
    /// `Turn::wait`.
    pub(super) blank_board: u64,
    /// See [`stage_address`].
    pub(super) stage_address: u64,
    /// The words of a broadcast, as an idle worker last polled them.
    pub(super) heard: [u64; broadcast::WORDS],
    pub(super) inbox: Inbox,
}

// A step's lists may be read for an entry of each of 32 warps, however short they are.
const _: () = assert!(size_of::<Arena>() - offset_of!(Arena, state) >= 32 * ENTRY_BYTES);

impl Arena {
    #[inline(always)]
    pub(super) fn map(&self) -> Map {
        // SAFETY: `worker::run` stored its own argument here, whose addresses outlive the launch.
        unsafe { Map::new(self.launch) }
    }

    /// Makes `claim` the current one. Gives `RUN`, or `PREPARE` if its item has to be copied to the excerpt
    /// first.
    #[inline(always)]
    pub(super) fn hand_over(&mut self, map: &Map, claim: u32, is_alone: bool) -> u32 {
        let held = &self.state.claims[claim as usize % CLAIMS];
        self.active.begin(map, claim, &held.job, is_alone);
        if self.excerpt.turn_to(held) {
            RUN
        } else {
            PREPARE
        }
    }
}

/// Which `LOAD` filled the cache last, and for which claim. The first thread writes it after the barrier
/// that ends the copy.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub(super) struct CacheContents {
    pub(super) plan: u32,
    /// The offset of the `LOAD` in that plan's image.
    pub(super) step: u32,
    pub(super) claim: u32,
}

impl CacheContents {
    pub const NOTHING: Self = Self {
        plan: 0,
        step: 0,
        claim: u32::MAX,
    };
}

/// Sixteen bytes that move as one.
pub(super) type Quad = u128;

/// The step and the tile that a thread is running, as in the step's `Head`. A thread that fails reports
/// them.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub(super) struct Position {
    pub(super) place: u32,
    pub(super) tile: u32,
}

/// Bytes of shared memory that the scheduler needs in a block of `threads`. The scratch follows.
#[must_use]
pub const fn scheduler_bytes(threads: u32) -> usize {
    (size_of::<Arena>() + threads as usize * size_of::<Position>()).next_multiple_of(128)
}

// A task may have all the shared memory that is left. So if this grew, some released programs would not load.
const _: () = assert!(scheduler_bytes(256) <= 35_968);

/// Turns an `offset` in a block's shared memory into one from the stage, which is how steps address the
/// cache.
#[must_use]
pub const fn from_stage(offset: usize) -> usize {
    offset - offset_of!(Arena, stage)
}

#[inline(always)]
pub(super) fn arena() -> *mut Arena {
    sys::arena().cast()
}

#[inline(always)]
pub(super) fn position(thread: u32) -> *mut Position {
    arena()
        .wrapping_add(1)
        .cast::<Position>()
        .wrapping_add(thread as usize)
}

/// The block's stage: what a task is given to read, and then what it is to send.
#[inline(always)]
pub(crate) fn stage() -> *mut u32 {
    arena()
        .cast::<u8>()
        .wrapping_add(offset_of!(Arena, stage))
        .cast()
}

/// The stage's address as a task would be given it. Working that out at each use would hold two registers
/// throughout the kernel.
#[inline(always)]
pub(super) fn stage_address() -> u64 {
    // SAFETY: `worker::run` stored it before the first decision, and nothing changes it.
    unsafe { (*arena()).stage_address }
}

/// Runs `f` on one thread, with the block's shared memory to itself.
#[inline(always)]
pub(super) fn decide(f: impl FnOnce(&mut Arena) -> u32) -> u32 {
    // SAFETY: only the resident kernel calls this, so the arena starts with an `Arena`. `sys::decide` keeps
    // the other threads at a barrier while `f` has it.
    sys::decide(|| f(unsafe { &mut *arena() }))
}

/// Where the runtime's shared words are. Reading it anew keeps it out of registers.
#[inline(always)]
pub(super) fn map() -> Map {
    // SAFETY: `worker::run` stored its argument there before the first decision, and nothing changes it.
    unsafe { Map::new((*arena()).launch) }
}

#[inline(always)]
pub(super) fn is_front() -> bool {
    sys::block_idx_x() == map().launch().workers
}

/// Copies `bytes`, a multiple of 16, with the whole block. There is no barrier.
///
/// # Safety
/// Both ranges are valid and aligned to 16, and nothing else touches them meanwhile.
#[inline(always)]
pub(super) unsafe fn copy(from: *const u8, to: *mut u8, bytes: usize) {
    sys::each((bytes / 16) as u32, |i| {
        // SAFETY: `each` gives every index below `bytes / 16` to one thread, and the caller promises that
        // both ranges are that long, aligned, and not in use.
        unsafe {
            to.cast::<Quad>()
                .add(i as usize)
                .write(from.cast::<Quad>().add(i as usize).read())
        };
    });
}
