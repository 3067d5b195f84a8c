//! The actions of loops and branches. Each member block of a loop runs them for itself, and all come to the
//! same result.

use super::cursor::Cursor;
use super::step::StepRef;
use super::transfer;
use super::turn::{self, Turn};
use crate::sys::{self, Word};
use perennial_shared::DEPTH;
use perennial_shared::program::{Control, action};

/// Runs a `NEXT`, and gives the step to go to.
#[inline(always)]
pub(super) fn next(step: StepRef, turn: &mut Turn) -> u32 {
    let control: Control = step.operands();
    turn.iteration = turn.iteration.wrapping_add(1);
    turn.epoch = turn.epoch.wrapping_add(1);
    if turn.iteration < control.value {
        control.target
    } else {
        control.other
    }
}

/// Runs a `NEXT` only if it begins another iteration, at a step that is in the excerpt, and gives that
/// step. Otherwise it changes nothing.
#[inline(always)]
pub(super) fn next_in_excerpt(step: StepRef, turn: &mut Turn) -> Option<Cursor> {
    let control: Control = step.operands();
    let top = Cursor::to(control.target);
    let goes_on = (turn.iteration.wrapping_add(1) < control.value) & top.is_in_excerpt();
    goes_on.then(|| Cursor::to(next(step, turn)))
}

/// Runs a `TEST`, and gives the step to go to, if that is not the next one.
#[inline(always)]
pub(super) fn test(step: StepRef) -> Option<u32> {
    let control: Control = step.operands();
    // SAFETY: the planner gave the step a cell that the plan keeps alive, and ordered the step after the
    // cell's writer and before its next one.
    let value = unsafe { (control.cell as *const u32).read() };
    sys::vote(jumps(control, value)).then_some(control.target)
}

#[inline(always)]
fn jumps(control: Control, value: u32) -> bool {
    u32::from(value == control.value) == control.other
}

/// Waits a little for the condition of a `TEST` to come over its wire, and says whether it has come and the
/// loop goes on. It changes nothing, so the long way can make the test again. It ends with a barrier.
#[inline(always)]
pub(super) fn goes_on(step: StepRef, turn: &Turn) -> bool {
    let condition = step.entry(step.frame().offsets.waits(), 0);
    let value = transfer::peek(condition, turn);
    sys::vote(value.is_some_and(|value| !jumps(step.operands(), value)))
}

/// Runs an `ENTER` or an `EXIT`, and gives the step to go to.
#[inline(always)]
pub(super) fn enter_or_exit(step: StepRef, turn: &mut Turn) -> u32 {
    let (control, kind): (Control, _) = (step.operands(), step.action());
    // The tally is where the item keeps the body's epoch between runs. As an `Option` its address could be
    // undefined, and the assembler would hold two registers for it throughout the kernel.
    // SAFETY: the planner reserved this word of the bank for this item alone, and it is accessed only if
    // `has_tally`.
    let (tally, has_tally) = (
        unsafe { Word::at(turn::bank() + control.tally) },
        control.tally != 0,
    );
    let claim = turn::claim();
    // SAFETY: during a turn, `depth` and `frames` are written only between the two barriers below.
    let depth = unsafe { (*claim).depth };
    let [epoch, iteration] = [turn.epoch, turn.iteration];
    if kind == action::ENTER {
        // An arm begins its next epoch now. A loop goes to its `NEXT` first, which adds one to the epoch
        // and to the iteration.
        let before = if has_tally {
            tally.load_relaxed_gpu()
        } else {
            0
        };
        turn.epoch = sys::uniform(before as u32).wrapping_add(control.arm);
        if control.arm == 0 {
            turn.iteration = u32::MAX;
        }
    } else {
        // SAFETY: during a turn, `depth` and `frames` are written only between the two barriers below.
        [turn.epoch, turn.iteration] =
            unsafe { (*claim).frames[depth.wrapping_sub(1) as usize % DEPTH] };
    }
    sys::sync_threads();
    if sys::is_first() {
        // SAFETY: the other threads stand at the barrier, and the planner ordered this step
        // against every other user of the cell.
        unsafe {
            if kind == action::ENTER {
                (*claim).frames[depth as usize % DEPTH] = [epoch, iteration];
                (*claim).depth = depth + 1;
            } else {
                (*claim).depth = depth - 1;
                if control.cell != 0 {
                    (control.cell as *mut u32).write(iteration);
                }
                if has_tally {
                    // A loop's last `NEXT` has moved on to an epoch that is never run, so that one is not
                    // counted.
                    tally.store_relaxed_gpu(epoch.wrapping_sub(1 - control.arm).into());
                }
            }
        }
    }
    sys::sync_threads();
    control.target
}
