//! Runs the steps of one item, until it ends or has to give way. This is the *long way* from a step to the
//! next, which suits any step. `chain` has the short ones.
//!
//! A warp takes about five cycles for an instruction, and twenty for a branch. So the commonest step, with
//! one tile and nothing to wait for, passes as few tests as it can, and all else lies off that path.

use super::cursor::Cursor;
use super::decision::News;
use super::step::StepRef;
use super::tiles::{self, Next};
use super::turn::{self, RESUME, Turn, WAITING};
use super::{cache, chain, control, patch, port};
use crate::abi::Tasks;
use crate::sys;
use core::hint::cold_path;
use core::mem::take;
use perennial_shared::block::status;
use perennial_shared::program::{After, Before, action, flag};

/// A step that has only these bits in its `Before` has nothing to wait for or to patch, and skips that
/// barrier.
const UNSYNCED: u32 = flag::OWN | flag::TILED | flag::CHILDREN;
/// The bits that count a step's early patches.
const EARLY: u32 = Before::new(0, 0, u8::MAX as usize).0;
/// Flags that call for something between the wait and the action.
const SPECIAL: u32 = UNSYNCED | flag::TRACED | flag::LATE;

/// Gives the current claim a turn. If its first step `is_patched` already, its early patches alone call for no barrier.
///
/// # Safety
/// The block holds that claim, whose plan was made for `T`, and all its threads call this.
#[inline(always)]
pub(super) unsafe fn run<T: Tasks>(thread: u32, mut is_patched: bool) -> News {
    let mut turn = Turn::begin(thread);
    loop {
        // SAFETY: the block still holds the claim, and all its threads go round this loop together.
        let Err(state) = (unsafe { steps::<T>(&mut turn, take(&mut is_patched)) }) else {
            turn.end_item(false);
            return News::Ended;
        };
        if state == status::WAITING {
            sys::relax();
        } else {
            sys::reset_backoff();
        }
        if !turn.renew(state) {
            cache::pause(turn.own_thread());
            return News::Paused;
        }
    }
}

/// Runs steps until the item ends. If it has to stop sooner, the error is the status to report: `WAITING`
/// or `PAUSED`.
///
/// # Safety
/// As for [`run`].
#[inline(always)]
unsafe fn steps<T: Tasks>(turn: &mut Turn, is_patched: bool) -> Result<(), u32> {
    let mut done = if is_patched { EARLY } else { 0 };
    'steps: loop {
        if !turn.at.is_in_excerpt() {
            cold_path();
            done = 0;
            // SAFETY: the planner points every jump and every item at a step. The cursor is the same on all
            // threads.
            turn.at = unsafe { turn.at.move_excerpt() };
        }
        // SAFETY: the cursor is at a step, which has just been found in the excerpt or brought there.
        let step = unsafe { StepRef::at(turn.at) };
        let (action, mut frame) = (step.action(), step.frame());
        // A `jump` of zero means none, as the header is at that offset.
        let (before, mut jump, mut has_time) = (frame.before, 0, true);
        // A wait that has once given up is made here, so that the status word says `WAITING` throughout.
        let is_gated = (before.0 & flag::GATED != 0) & (turn.resume == 0);
        'action: {
            let due = before.0 & !take(&mut done) & if is_gated { EARLY } else { !UNSYNCED };
            if due != 0 && !step.wait(frame, turn, is_gated) {
                return Err(status::WAITING);
            }
            if before.0 & SPECIAL != 0 {
                // `NEXT` is tested for first, as every iteration runs one. The planner gives it no sends or
                // signals.
                if action == action::NEXT {
                    (turn.at, turn.resume) = (Cursor::to(control::next(step, turn)), 0);
                    // A loop whose steps run no tile still has to give way.
                    if turn.iteration % 64 == 63 && !turn.has_time() {
                        return Err(status::PAUSED);
                    }
                    continue 'steps;
                }
                // These two are on the path of a short round trip, and are neither traced nor patched.
                if matches!(action, action::LOAD | action::SAVE) {
                    cache::load_or_save(step, turn);
                    if frame.after.0 == flag::LAST {
                        return Ok(());
                    }
                    if frame.after.0 != 0 {
                        break 'action;
                    }
                    (turn.at, turn.resume) = (turn.at.plus(frame.hop.size()), 0);
                    continue 'steps;
                }
                cold_path();
                if before.0 & flag::TRACED != 0 && turn.resume < RESUME {
                    step.trace_start(turn);
                }
                if before.0 & flag::LATE != 0 {
                    patch::apply_late(step, turn);
                }
                if before.0 & flag::OWN != 0 {
                    match action {
                        action::NONE => {}
                        action::TEST => {
                            if let Some(target) = control::test(step) {
                                (jump, frame.after) = (target, After::default());
                            }
                        }
                        action::ENTER | action::EXIT => {
                            jump = control::enter_or_exit(step, turn);
                        }
                        action::FETCH => cache::prefetch(step),
                        _ if port::run(step, turn) => {}
                        _ => return Err(status::WAITING),
                    }
                    break 'action;
                }
                if before.0 & flag::TILED != 0 {
                    let first = tiles::first(step, turn);
                    match tiles::set_up(step, turn, first, true) {
                        Next::Run => {}
                        Next::Done => break 'action,
                        Next::Leave(state) => return Err(state),
                    }
                }
            }
            let (mut task, mut has_gate) = (action, is_gated);
            loop {
                // SAFETY: the caller promises that the plan was made for `T`. The whole block has waited
                // for this step, or leaves that to its gate, and the arguments are filled in.
                (frame, has_time) = unsafe { chain::run::<T>(task, has_gate, turn) };
                // `chain::run` may have gone on to later steps, so `frame` and `turn.at` are those of the
                // last that it came to.
                if has_time && frame.after.0 & (flag::TILED | flag::TRACED | flag::LAST) == 0 {
                    // SAFETY: `chain::run` leaves the cursor at the step that ran last, which is in the
                    // excerpt. Or it gives an empty frame, with which `publish` reads nothing.
                    unsafe { StepRef::at(turn.at) }.publish(frame, turn);
                    (turn.at, turn.resume) = (turn.at.plus(frame.hop.size()), 0);
                    // The top of the loop makes this test too. It is repeated here to give the warp that
                    // signals a place to come together before that, or the assembler would doubt that it
                    // does.
                    if turn.at.is_in_excerpt() {
                        continue 'steps;
                    }
                    cold_path();
                    // SAFETY: the step had no `LAST` flag, so the planner put another after it.
                    turn.at = unsafe { turn.at.move_excerpt() };
                    continue 'steps;
                }
                if has_time && frame.after.0 == flag::LAST {
                    return Ok(());
                }
                cold_path();
                turn::exit_if_damaged();
                if frame.hop.0 == 0 {
                    turn.resume = WAITING;
                    // As one of two constants, the status would become a predicate, and the kernel would spill.
                    return Err(sys::opaque(status::WAITING));
                }
                if frame.after.0 & flag::TILED == 0 {
                    break;
                }
                // A tiled step is never chained, to another or from one.
                // SAFETY: the step is in the excerpt, as `chain::run` moves neither that nor the cursor of
                // a tiled step.
                let step = unsafe { StepRef::at(turn.at) };
                let tile = tiles::after(step, turn, turn.tile());
                match tiles::set_up(step, turn, tile, has_time) {
                    // Reading the action again keeps it out of a register while the task runs.
                    Next::Run => (task, has_gate) = (step.action(), false),
                    Next::Done => break,
                    Next::Leave(state) => return Err(state),
                }
            }
        }
        // SAFETY: the excerpt has not moved since the step's action began. If `chain::run` stopped at a
        // step that has not begun, the frame is empty, and nothing is read.
        let step = unsafe { StepRef::at(turn.at) };
        if frame.after.0 & flag::TRACED != 0 {
            step.trace_end(turn);
        }
        step.publish(frame, turn);
        if frame.after.0 & flag::LAST != 0 {
            return Ok(());
        }
        turn.at = match jump {
            0 => turn.at.plus(frame.hop.size()),
            target => Cursor::to(target),
        };
        turn.resume = 0;
        if !has_time {
            return Err(status::PAUSED);
        }
    }
}
