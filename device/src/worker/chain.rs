//! Runs a tile, and goes on to further tasks by the short ways that the planner has marked.
//!
//! Each short way does what [`item`](super::item) would do between the same two steps, without the tests
//! that cannot come true there. The planner's `emit/chain.rs` chooses them, and they are tried in this
//! order:
//!
//! | Hop or flag | Between the two steps | Taken in |
//! |---|---|---|
//! | `Hop::SAME` | A barrier, and the task is the same | `visit` |
//! | `FEW`, or signals alone | Short sends or the signals, and then any of the rest | `visit` |
//! | `DIRECT` | Signals and waits, or after `FEW` short receives, and the task is the same | `visit` |
//! | `ROUND` | A `NEXT`, with or without such transfers, and the task is the same | `visit` |
//! | A task in `Hop::chain` | A barrier, or with `PATCHED` early patches too | `run` |
//! | Any action in `Hop::chain` | Sends, receives, and a loop's `TEST` and `NEXT` | `follow` |
//!
//! None of these takes anything out of a step, so the long way is always open. It is taken when the turn's
//! time is up, or the next step is not in the excerpt.

use super::arena::scheduler_bytes;
use super::cursor::Cursor;
use super::step::StepRef;
use super::turn::Turn;
use super::{control, patch, transfer};
use crate::abi::{Arguments, Task, Tasks, Visitor};
use crate::sys;
use crate::task::Block;
use core::hint::cold_path;
use perennial_shared::program::{After, Before, ENTRY_BYTES, Frame, Hop, Step, action, flag};
use perennial_shared::view::View;

/// The bits of an `After` that count its signals, those that give `visit` more to do, and those that leave all
/// to the long way, unless the sends are few.
const SIGNALS: u32 = After::new(0, u8::MAX as usize).0;
const LEADS_ON: u32 = SIGNALS | flag::DIRECT | flag::ROUND;
const LONG_WAY: u32 = After::new(u8::MAX as usize, 0).0 | flag::TILED | flag::TRACED;

/// The state of a run of chained steps: the turn, the frame of the step that ran last, and whether the turn
/// may go on.
struct Chain<'a> {
    turn: &'a mut Turn,
    frame: Frame,
    has_time: bool,
}

impl Chain<'_> {
    /// Hands `next`, which has not begun, to the long way. The empty frame makes `item` publish nothing and
    /// move on by no bytes.
    #[inline(always)]
    fn leave_at(&mut self, next: Cursor) {
        (self.turn.at, self.frame) = (next, Frame::default());
    }

    /// Ends a wait with a barrier, and says whether every thread was `ready` for `next`. If not, the
    /// turn is over, and the next one begins by waiting again.
    #[inline(always)]
    fn arrive(&mut self, next: Cursor, ready: bool) -> bool {
        if sys::sync_all(ready) {
            self.turn.at = next;
            return true;
        }
        cold_path();
        self.leave_at(next);
        self.has_time = false;
        false
    }

    /// Makes the sends of the step that has just run, and waits for the receives of the next task. Their hop
    /// is chained, to the action `task` at `next`, which is in the excerpt. Gives the task once it is ready
    /// to run. `None` leaves the rest to the long way.
    #[inline(always)]
    fn follow(&mut self, mut next: Cursor, mut task: u32) -> Option<u32> {
        let (frame, turn) = (self.frame, &mut *self.turn);
        let has_sent = frame.after.0 != 0;
        if frame.after.sends() != 0 {
            // SAFETY: the cursor is at the step that has just run, and the excerpt has not moved since.
            transfer::send(unsafe { StepRef::at(turn.at) }, frame, turn);
        }
        if task > action::NONE {
            next = self.go_round(next, task)?;
            // SAFETY: `go_round` gives a step that is in the excerpt.
            let first = unsafe { StepRef::at(next) };
            task = first.action();
            if !has_sent & (first.frame().before.0 == 0) {
                self.turn.at = next;
                return Some(task);
            }
        }
        // SAFETY: the caller, or else `go_round`, found `next` in the excerpt.
        let (turn, following) = (&mut *self.turn, unsafe { StepRef::at(next) });
        let ready = turn.wait(
            #[inline(always)]
            |turn| transfer::receive::<false>(following, following.frame(), turn),
        );
        self.arrive(next, ready).then_some(task)
    }

    /// Runs the end of a loop's body from the step at `end`, whose `action` is a `NEXT` or the `TEST`
    /// before one. Gives the first step of the next iteration, if that is a task which waits for nothing
    /// but its receives. Otherwise it leaves the turn where the long way has to go on.
    #[inline(always)]
    fn go_round(&mut self, mut end: Cursor, action: u32) -> Option<Cursor> {
        if action == action::TEST {
            cold_path();
            // SAFETY: `run` found `end` in the excerpt.
            let test = unsafe { StepRef::at(end) };
            let next = end.plus(test.frame().hop.size());
            // SAFETY: another step follows a test, and it is read only if it is in the excerpt.
            let last = unsafe { StepRef::at(next) };
            let is_next = next.is_in_excerpt()
                && last.action() == action::NEXT
                && last.frame().before.0 == flag::OWN;
            // The long way makes the test again, and deals with any other answer.
            if !(is_next && control::goes_on(test, self.turn)) {
                self.leave_at(end);
                return None;
            }
            end = next;
        }
        // SAFETY: `run`, or the test above, found `end` in the excerpt.
        let top = Cursor::to(control::next(unsafe { StepRef::at(end) }, self.turn));
        let receives = Before::new(0, u8::MAX.into(), 0).0 | flag::SYNC;
        // SAFETY: the planner points every jump at a step, and it is read only if it is in the excerpt.
        if top.is_in_excerpt() && unsafe { StepRef::at(top) }.frame().before.0 & !receives == 0 {
            return Some(top);
        }
        // The `NEXT` was run without its `SYNC` barrier. This one takes its place, so that the next step
        // cannot overwrite words that are still being sent.
        sys::sync_threads();
        self.leave_at(top);
        None
    }
}

/// Runs one tile of `task`, and then as many further steps as short ways lead to. Gives a frame, and
/// whether the turn may go on, as [`Turn::has_time`] does.
///
/// It leaves `turn.at` at the last step that it ran, whose frame the caller has to publish. Or it leaves it
/// at a step that has not begun, and gives an empty frame.
///
/// # Safety
/// The plan was made for `T`, the running step is ready to run `task`, and the whole block calls this.
#[inline(always)]
pub(super) unsafe fn run<T: Tasks>(mut task: u32, turn: &mut Turn) -> (Frame, bool) {
    let mut chain = Chain {
        turn,
        frame: Frame::default(),
        has_time: true,
    };
    loop {
        // SAFETY: the caller promises that the plan was made for `T` and that the first step is ready. This
        // loop goes round only once it has waited for the next.
        unsafe { T::visit(task, &mut chain) };
        // `follow` could take this hop too. It is the commonest, and has a test of its own because the
        // exits of `follow` cost several more branches.
        let Frame { after, hop, .. } = chain.frame;
        let next = chain.turn.at.plus(hop.size());
        task = hop.chain().wrapping_sub(1);
        let is_chained =
            chain.has_time & next.is_in_excerpt() & (hop.chain() != Hop::UNCHAINED as u32);
        if chain.has_time & next.is_in_excerpt() & (after.0 == 0) & (task < action::NONE) {
            chain.turn.at = next;
            continue;
        }
        if !is_chained {
            return (chain.frame, chain.has_time);
        }
        if after.0 == flag::PATCHED {
            // SAFETY: `is_chained` found `next` in the excerpt, and a step with `PATCHED` has another
            // after it.
            let following = unsafe { StepRef::at(next) };
            let Frame {
                before, offsets, ..
            } = following.frame();
            patch::apply_early(following, before, offsets.waits(), chain.turn.own_thread());
            sys::sync_threads();
            chain.turn.at = next;
            continue;
        }
        match chain.follow(next, task) {
            Some(next) => task = next,
            None => return (chain.frame, chain.has_time),
        }
    }
}

impl Visitor for Chain<'_> {
    /// Runs a tile of `K`, and goes on while short ways lead to steps of the same task. Each task has its
    /// own copy of this loop, so such steps need no jump through the table of tasks.
    #[inline(always)]
    unsafe fn visit<K: Task>(&mut self) {
        // A task that both receives and sends has at least two views. Any other is compiled without the
        // code for direct transfers.
        let may_relay = K::ARGUMENTS >= 2 * size_of::<View>();
        let sends = (size_of::<Step>() + K::ARGUMENTS).next_multiple_of(ENTRY_BYTES) as u32;
        // The step's address is kept as well as the cursor, so that its first loads wait for no addition.
        let mut address = self.turn.at.address();
        loop {
            let scratch = sys::arena().wrapping_add(scheduler_bytes(sys::THREADS));
            // SAFETY: `address` is that of `turn.at`, which the caller or the last round found in the
            // excerpt.
            let step = unsafe { StepRef::from(address) };
            // SAFETY: the planner laid out its arguments for this task, and ordered this tile against
            // every other that touches its regions. The arena has room for the scratch.
            unsafe {
                let head = step.head();
                let mut block =
                    Block::new(head.tile, head.tiles, self.turn.iteration, self.turn.thread);
                let arguments =
                    Arguments::new(step.arguments(), head.tile, self.turn.epoch, scratch);
                K::run(&mut block, &arguments, || {
                    self.turn.set_position(head.place, head.tile);
                    self.turn.report(head.place, head.tile);
                });
                block.end();
            }
            let is_early = self.turn.is_early();
            // This load comes before the barrier, so that it is under way during that.
            self.frame = step.frame();
            self.has_time = sys::sync_all(is_early);

            let Frame { after, hop, .. } = self.frame;
            // On a `SAME` hop the whole word is just the size. On any other it is so large that it leads
            // out of the excerpt.
            let next = self.turn.at.plus(hop.0);
            if self.has_time & next.is_in_excerpt() {
                self.turn.at = next;
                address = address.wrapping_add(hop.0 as usize);
                continue;
            }
            // Other blocks are waiting for the sends and the signals, so those go before all else.
            let has_few = may_relay & self.has_time & (after.0 & flag::FEW != 0);
            if has_few {
                transfer::send_short(step, self.frame, sends, self.turn);
                self.frame.after.0 -= after.sends();
            } else if !self.has_time | (after.0 & LEADS_ON == 0) | (after.0 & LONG_WAY != 0) {
                return;
            } else {
                step.signal(self.frame, self.turn);
                self.frame.after.0 &= !SIGNALS;
            }
            let size = sys::opaque(hop.0) & 0xffff;
            let mut next = self.turn.at.plus(size);
            if (after.0 & (flag::DIRECT | flag::ROUND) == 0) | !next.is_in_excerpt() {
                return;
            }
            address = address.wrapping_add(size as usize);
            if after.0 & flag::ROUND != 0 {
                // SAFETY: `address` is that of the `NEXT` at `next`, which is in the excerpt.
                let end = unsafe { StepRef::from(address) };
                let Some(top) = control::next_in_excerpt(end, self.turn) else {
                    return;
                };
                (next, address) = (top, top.address());
                if !has_few {
                    self.turn.at = top;
                    continue;
                }
            }
            // SAFETY: the test above, or else `next_in_excerpt`, found the step at `address` in the excerpt.
            let following = unsafe { StepRef::from(address) };
            let ready = self.turn.wait(
                #[inline(always)]
                |turn| match has_few {
                    true => transfer::receive::<true>(following, following.frame(), turn),
                    false => following.await_counters(following.frame(), turn),
                },
            );
            if !self.arrive(next, ready) {
                return;
            }
        }
    }
}
