//! Fills in the arguments that are known only when a step runs.

use super::fault;
use super::step::StepRef;
use super::turn::{self, Turn};
use crate::sys;
use core::hint::{cold_path, select_unpredictable};
use perennial_shared::link;
use perennial_shared::program::{Before, ENTRY_BYTES, Frame, Patch, flag, patch};

/// Patch number `index` of the step. The early ones come first.
#[inline(always)]
fn nth(step: StepRef, before: Before, lists: u32, index: u32) -> Patch {
    step.entry(lists, (before.waits() + before.receives() + index) as i32)
}

/// Applies an `ADDRESS`, `IN_BANK`, `BOUND` or `SCALAR` patch. These do not use the value that late patches
/// hand on.
///
/// # Safety
/// The patch is one of the step's, and no other thread is using what it writes.
#[inline(always)]
unsafe fn fill_in(
    step: StepRef,
    Patch {
        kind,
        size,
        at,
        small,
        large,
    }: Patch,
) {
    // SAFETY: the planner aims each patch inside its step, and at parameters inside the bank.
    unsafe {
        let to = step.address().add(at.into()).cast::<u32>();
        let from = turn::parameter(small) as *const u32;
        // One path serves all four kinds, as a branch would cost more than all the rest. A kind that reads
        // no parameter reads its own target, and ignores that.
        let bank = select_unpredictable(kind == patch::IN_BANK, turn::bank(), 0);
        let source = select_unpredictable(kind >= patch::BOUND, from, to.cast_const());
        let last = usize::from(size != 1);
        let given = u64::from(source.read()) | u64::from(source.add(last).read()) << 32;
        let value = select_unpredictable(kind >= patch::BOUND, given, bank).wrapping_add(large);
        to.add(last).write((value >> 32) as u32);
        to.write(value as u32);
        for word in 2..usize::from(size) {
            cold_path();
            to.add(word).write(from.add(word).read());
            sys::keep_rolled();
        }
    }
}

/// Applies the step's early patches, with a thread for each. The caller has to pass a barrier before the
/// action.
#[inline(always)]
pub(super) fn apply_early(step: StepRef, before: Before, lists: u32, thread: u32) {
    // The last warp does it, as the first ones have the most to wait for.
    sys::each_from(sys::THREADS - 1 - thread, before.early(), |index| {
        // SAFETY: the planner gives each early patch a target of its own. The step's last run has passed a
        // barrier since it read that, or else it is a `NEXT`, whose count is rewritten with the same value.
        unsafe { fill_in(step, nth(step, before, lists, index)) };
    });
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
                let to = step.address().add(at.into());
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
                    _ => fill_in(step, patch),
                }
            }
            sys::keep_rolled();
        }
    }
    fault::sync_or_exit();
}
