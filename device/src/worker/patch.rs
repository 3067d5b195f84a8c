//! Fills in the arguments that are known only when a step runs.

use super::arena::arena;
use super::cursor::Cursor;
use super::fault;
use super::step::StepRef;
use super::turn::{self, Turn};
use crate::abi::SCALAR_BYTES;
use crate::sys::{self, WARP};
use core::hint::select_unpredictable;
use perennial_shared::link;
use perennial_shared::program::{Before, ENTRY_BYTES, Frame, Patch, flag, patch};

/// Patch number `index` of the step. The early ones come first.
#[inline(always)]
fn nth(step: StepRef, before: Before, lists: u32, index: u32) -> Patch {
    step.entry(lists, (before.waits() + before.receives() + index) as i32)
}

/// Writes two words of an `ADDRESS`, `IN_BANK`, `BOUND` or `SCALAR` patch, from number `word` on, or the last
/// one alone. These kinds do not use the value that late patches hand on.
///
/// # Safety
/// The patch is one of the step's, counts from `base` and has that word. No other thread is using what it writes.
#[inline(always)]
unsafe fn fill_in(base: *mut u8, patch: Patch, word: u32) {
    // SAFETY: the planner aims each patch within `STEP_BYTES` of its step, and at parameters inside the bank.
    unsafe {
        let to = (base.offset(patch.at.into()).cast::<u32>()).add(word as usize);
        let from = turn::parameter(patch.small + 4 * word) as *const u32;
        let last = usize::from(word + 1 != patch.size.into());
        let mut value = select_unpredictable(patch.kind == patch::IN_BANK, turn::bank(), 0);
        if patch.kind >= patch::BOUND {
            value = u64::from(from.read()) | u64::from(from.add(last).read()) << 32;
        }
        value = value.wrapping_add(patch.large);
        to.add(last).write((value >> 32) as u32);
        to.write(value as u32);
    }
}

/// Applies the step's early patches, which may take in those of the next few. The block's last `warps` call it, and take one
/// each in turn. The caller has to pass a barrier before the action.
#[inline(always)]
pub(super) fn apply_early(step: StepRef, frame: Frame, thread: u32, warps: u32) {
    let (before, lists) = (frame.before, frame.offsets.waits());
    // The last warps begin, as the first ones have the most to wait for.
    let thread = sys::THREADS - 1 - thread;
    let mut index = thread / WARP;
    while index < before.early() {
        let patch = nth(step, before, lists, index);
        #[allow(clippy::modulo_one, reason = "on the CPU a warp is one thread")]
        let mut word = 2 * (thread % WARP);
        while word < u32::from(patch.size).max(1) {
            // SAFETY: the planner gives each early patch a target of its own. The step that reads that has
            // passed a barrier since it last did, or else it is a `NEXT`, whose count is rewritten with the same
            // value.
            unsafe { fill_in(step.address().add(lists as usize), patch, word) };
            word += 2 * WARP;
            // A warp of the GPU writes the largest scalar in one round, which `Operands::datum` checks.
            if 8 * WARP as usize >= SCALAR_BYTES {
                break;
            }
        }
        index += warps;
        sys::keep_rolled();
    }
}

/// Applies the early patches of the step at `at` ahead of its time, if that is in the excerpt.
///
/// # Safety
/// A step starts there.
#[inline(always)]
unsafe fn apply_at(at: Cursor, thread: u32, warps: u32) {
    if at.is_in_excerpt() {
        // SAFETY: the caller promises a step, and it is in the excerpt.
        let step = unsafe { StepRef::at(at) };
        apply_early(step, step.frame(), thread, warps);
    }
}

/// Applies those of the `next` step, before the running step's tile. The middle warps begin, as the first has a gate to
/// poll, and the last may be making a signal.
#[inline(always)]
pub(super) fn apply_ahead(next: Cursor, thread: u32) {
    #[allow(clippy::modulo_one, reason = "on the CPU a block is one thread")]
    let turned = (thread + sys::WARPS / 2 * WARP) % sys::THREADS;
    // SAFETY: the planner marks a step `AHEAD` only if another follows it.
    unsafe { apply_at(next, turned, sys::WARPS) };
}

/// Applies those of the first step of a prepared item, whose submission has yet to begin, on the last `warps`.
#[inline(always)]
pub(super) fn apply_first(thread: u32, warps: u32) {
    // SAFETY: the caller has passed a barrier since the excerpt was pointed at the item, which starts with a step.
    unsafe { apply_at(Cursor::to((*arena()).excerpt.first), thread, warps) };
}

/// Applies the step's late patches in order, on one thread, and ends with a barrier. The caller has passed
/// the barrier of the wait. A step that goes on in a later turn applies them again, with the same result.
#[inline(always)]
pub(super) fn apply_late(step: StepRef, turn: &Turn) {
    if sys::is_first() {
        let (
            Frame {
                before,
                offsets,
                hop,
                ..
            },
            mut value,
        ) = (step.frame(), 0);
        let traces = u32::from(before.0 & flag::TRACED != 0);
        let entries = (hop.size() - offsets.waits()) / ENTRY_BYTES as u32 - traces;
        for index in before.early()..entries - before.waits() - before.receives() {
            let patch @ Patch {
                kind,
                at,
                small,
                large,
                ..
            } = nth(step, before, offsets.waits(), index);
            // SAFETY: the planner aims each patch inside its step, and at cells that the step has
            // waited for. The other threads stand at the barrier.
            unsafe {
                let to = step.address().offset(at.into());
                match kind {
                    patch::SHIFT => *to.cast::<u64>() += u64::from(value) * large,
                    patch::VALUE => to.cast::<u32>().write(value),
                    patch::LOAD | patch::ITERATION => {
                        value = if kind == patch::LOAD {
                            (large as *const u32).read()
                        } else {
                            turn.iteration.saturating_add(value * large as u32)
                        };
                        if value > small {
                            turn.set_position(step.head().place, step.head().tile);
                            fault::refuse(link::fault::BOUND, value, small);
                        }
                    }
                    _ => fill_in(step.address(), patch, 0),
                }
            }
            sys::keep_rolled();
        }
    }
    fault::sync_or_exit();
}
