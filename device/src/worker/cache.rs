//! The parts of buffers that a block has in shared memory (rule 12).
//!
//! Between an item's `LOAD` and its `SAVE`, tasks use the cache in place of those parts. Another claim
//! may take the cache whenever a turn ends, so the item writes back then, and loads again if one has.

use super::arena::{CacheContents, Quad, arena, stage_address};
use super::step::StepRef;
use super::turn::{self, Turn};
use crate::sys;
use core::hint::cold_path;
use perennial_shared::block::status;
use perennial_shared::program::{Piece, Pieces, Step, action};

/// Runs a `LOAD` or a `SAVE`.
#[inline(always)]
pub(super) fn load_or_save(step: StepRef, turn: &Turn) {
    let offset = step.head().place & !status::MASK;
    let loaded = if step.action() == action::LOAD {
        offset
    } else {
        0
    };
    // SAFETY: the planner gives both actions a list of pieces as their arguments. The whole block runs the
    // step, after the barrier that ended the last task or the last sends.
    unsafe { copy(step.arguments().cast(), loaded, turn.own_thread()) };
    if turn.thread == 0 {
        // SAFETY: other threads read `loaded` only as a turn begins, which was before the barrier in
        // `copy`, and as it ends, which is after a barrier in `renew`.
        unsafe { (*turn::claim()).loaded = loaded };
    }
}

/// If the running claim is between a `LOAD` and its `SAVE`, the offset of that `LOAD` and its list in the
/// image. Otherwise the offset is zero.
#[inline(always)]
fn active_load() -> (u32, *const Pieces) {
    // SAFETY: both callers run just after a barrier that follows the last write of either field.
    let (loaded, image) = unsafe { ((*turn::claim()).loaded, (*arena()).active.image) };
    let list = image + u64::from(loaded) + size_of::<Step>() as u64;
    (loaded, list as *const Pieces)
}

/// As a turn begins: fills the cache again, if another claim has used it or the launch has ended since the
/// last turn.
#[inline(always)]
pub(super) fn resume(thread: u32) {
    let (loaded, list) = active_load();
    if !sys::warp_all(loaded == 0) {
        cold_path();
        // SAFETY: `cached` is written only after the barrier in `copy`, and `Active` not during a turn. The
        // list is in the claim's image, and the whole block takes the same branch, just after the barrier
        // that began the turn.
        unsafe {
            if sys::warp_all((*arena()).cached.claim != (*arena()).active.claim) {
                copy(list, loaded, thread);
            }
        }
    }
}

/// As a turn ends: writes back what the item has changed in the cache, which another claim may now take.
#[inline(always)]
pub(super) fn pause(thread: u32) {
    let (loaded, list) = active_load();
    if !sys::warp_all(loaded == 0) {
        cold_path();
        // SAFETY: the list is in the claim's image. The whole block comes here, just after the barrier that
        // ends `renew`.
        unsafe { copy(list, 0, thread) };
    }
}

/// Fills the cache with the pieces of `list`, for the `LOAD` at offset `loaded`. If `loaded` is zero, it
/// writes the written pieces back instead. It ends with a barrier.
///
/// # Safety
/// The list is of the running plan, the whole block calls this, and a barrier has passed since the
/// cache was last used.
#[inline(always)]
unsafe fn copy(list: *const Pieces, loaded: u32, thread: u32) {
    // SAFETY: the planner gave each piece a place of its own in the cache. Between the `LOAD` and the
    // `SAVE`, no other item writes its part of the buffer, or reads one that this item writes.
    unsafe {
        let (arena, plan) = (arena(), (*turn::claim()).job.plan);
        let (pieces, held) = (list.read(), (*arena).cached);
        let count = match loaded {
            0 => pieces.written,
            // The same `LOAD` filled the cache last, so the constants are still there.
            _ if (held.plan == plan) & (held.step == loaded) => pieces.changing,
            _ => pieces.count,
        };
        // A warp a piece, so that several small ones cost one trip to memory.
        let mut index = thread / sys::WARP;
        while index < count {
            let piece = list.add(1).cast::<Piece>().add(index as usize).read();
            let ends = [address(piece), stage_address() + u64::from(piece.cached)];
            let [from, to] = if loaded == 0 {
                [ends[1], ends[0]]
            } else {
                ends
            };
            let words = u32::from(piece.words);
            if (from | to | u64::from(4 * words)) % 16 == 0 {
                copy_by_warp::<Quad>(from, to, words / 4, thread);
            } else {
                copy_by_warp::<u32>(from, to, words, thread);
            }
            index += sys::WARPS;
            sys::keep_rolled();
        }
        sys::sync_threads();
        if (thread == 0) & (loaded != 0) {
            let (step, claim) = (loaded, (*arena).active.claim);
            (*arena).cached = CacheContents { plan, step, claim };
        }
    }
}

/// The address of `piece` in its buffer.
#[inline(always)]
fn address(piece: Piece) -> u64 {
    let base = match piece.binding {
        0 => 0,
        // SAFETY: the planner set `binding` to the offset of a parameter that holds the bound buffer's
        // address.
        at => unsafe { (turn::parameter(at.into()) as *const u64).read() },
    };
    base + piece.address
}

/// Copies `count` values, with four loads of each thread under way at once.
///
/// # Safety
/// Both ranges are valid and aligned, and this warp has them to itself.
#[inline(always)]
unsafe fn copy_by_warp<T: Copy>(from: u64, to: u64, count: u32, thread: u32) {
    #[allow(clippy::modulo_one, reason = "on the CPU a block is one thread")]
    let mut first = thread % sys::WARP;
    while first < count {
        let index = |k: u32| first + k * sys::WARP;
        // SAFETY: loads are clamped to below `count`, and stores are skipped past it. The caller promises
        // both ranges, and each index is stored by one thread.
        unsafe {
            let load = |k| {
                (from as *const T)
                    .add(index(k).min(count - 1) as usize)
                    .read()
            };
            let store = |k, value| {
                if index(k) < count {
                    (to as *mut T).add(index(k) as usize).write(value);
                }
            };
            let (a, b, c, d) = (load(0), load(1), load(2), load(3));
            store(0, a);
            store(1, b);
            store(2, c);
            store(3, d);
        }
        first += 4 * sys::WARP;
        sys::keep_rolled();
    }
}

/// Runs a `FETCH`.
#[inline(always)]
pub(super) fn prefetch(step: StepRef) {
    const LINE: u32 = 128;
    sys::serially(step.operands::<Pieces>().count, |index| {
        let piece: Piece = step.entry(size_of::<Step>() as u32, 1 + index as i32);
        let (start, bytes) = (address(piece), 4 * u32::from(piece.words));
        sys::each(bytes.div_ceil(LINE), |line| {
            sys::prefetch(start + u64::from(line * LINE))
        });
    });
}
