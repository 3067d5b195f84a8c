//! Runs a tile, and goes on to further tasks by the short ways that the planner has marked.
//!
//! Each short way does what [`item`](super::item) would do between the same two steps, without the tests
//! that cannot come true there. The planner's `emit/chain.rs` chooses them, and they are tried in this
//! order:
//!
//! | Hop or flag | Between the two steps | Taken in |
//! |---|---|---|
//! | `Hop::SAME` | A barrier, and the task is the same | `tiles` |
//! | `FEW`, or signals alone | Short sends or the signals, and then any of the rest | `tiles` |
//! | `DIRECT` | Signals and waits, or after `FEW` short receives, and the task is the same | `tiles` |
//! | `ROUND` | A `NEXT`, with or without such transfers, and the task is the same | `tiles` |
//! | A task in `Hop::chain` | A barrier | `run` |
//! | Any action in `Hop::chain` | Sends, receives, and a loop's `TEST` and `NEXT` | `follow` |
//!
//! A spliced kernel's step that is `GATED` may begin before its counters have come, and the kernel waits
//! for them. A Rust task has too little to do first for that to pay. An item whose last step is a kernel ends in `tiles`.
//!
//! Before a kernel, the block *looks ahead*: it finds the step's signals, and if the step is `AHEAD` applies the next
//! one's patches. A `SAME` hop skips that, so the planner has none lead to a kernel with signals.
//!
//! None of these takes anything out of a step, so the long way is always open. It is taken when the turn's
//! time is up, or the next step is not in the excerpt.

use super::arena::{Arena, scheduler_bytes};
use super::cursor::Cursor;
use super::step::StepRef;
use super::turn::Turn;
use super::{control, patch, transfer};
use crate::abi::{Arguments, Task, Tasks, Visitor};
use crate::protocol::counter::Counter;
use crate::sys::{self, Common, Gate, Word};
use crate::task::Block;
use core::hint::cold_path;
use core::mem::{offset_of, take};
use perennial_shared::program::{After, Before, ENTRY_BYTES, Frame, Hop, Step, action, flag};
use perennial_shared::view::View;

/// The bits of an `After` that count its signals, those that give `tiles` more to do, and those that leave all
/// to the long way, unless the sends are few.
const SIGNALS: u32 = After::new(0, u8::MAX as usize).0;
const LEADS_ON: u32 = SIGNALS | flag::DIRECT | flag::ROUND;
const LONG_WAY: u32 = After::new(u8::MAX as usize, 0).0 | flag::TILED | flag::TRACED;

/// The state of a run of chained steps: the turn, the frame of the step that ran last, whether the turn
/// may go on, and whether the first step's wait is left to its gate.
struct Chain<'a> {
    turn: &'a mut Turn,
    frame: Frame,
    has_time: bool,
    is_gated: bool,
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
/// at a step that has not begun, and gives an empty frame. If the turn is then over, that step's wait has given up.
///
/// If the step that ran last has nothing after it but `LAST`, the item may have been [ended](Turn::end_item), and the plan
/// freed. The caller then touches neither the plan nor `turn.resume`.
///
/// # Safety
/// The plan was made for `T`, the running step is ready to run `task` but for a wait that `is_gated`, and the whole block
/// calls this.
#[inline(always)]
pub(super) unsafe fn run<T: Tasks>(
    mut task: u32,
    is_gated: bool,
    turn: &mut Turn,
) -> (Frame, bool) {
    let mut chain = Chain {
        turn,
        frame: Frame::default(),
        has_time: true,
        is_gated,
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
        match chain.follow(next, task) {
            Some(next) => task = next,
            None => return (chain.frame, chain.has_time),
        }
    }
}

/// The code that runs a tile: that of a task, or of the spliced kernels.
trait Code {
    /// Bytes of arguments, if the step can have transfers.
    const ARGUMENTS: usize;
    /// Whether it waits for counters itself, at a gate.
    const HAS_GATE: bool;
    /// Its own [`LONG_WAY`].
    const LONG_WAY: u32 = LONG_WAY;

    /// Runs the tile of `step`, unless it leaves the `gate` shut.
    ///
    /// # Safety
    /// The planner laid out the step for this code, and the whole block calls this.
    unsafe fn run(step: StepRef, turn: &Turn, gate: &mut Gate);
}

impl<K: Task> Code for K {
    const ARGUMENTS: usize = K::ARGUMENTS;
    const HAS_GATE: bool = false;

    #[inline(always)]
    unsafe fn run(step: StepRef, turn: &Turn, _: &mut Gate) {
        let scratch = sys::arena().wrapping_add(scheduler_bytes(sys::THREADS));
        // SAFETY: the planner laid out its arguments for this task, and ordered this tile against
        // every other that touches its regions. The arena has room for the scratch.
        unsafe {
            let head = step.head();
            let mut block = Block::new(head.tile, head.tiles, turn.iteration, turn.thread);
            let arguments = Arguments::new(step.arguments(), head.tile, turn.epoch, scratch);
            K::run(&mut block, &arguments, || turn.begin_tile(head));
            block.end();
        }
    }
}

struct Spliced;

impl Code for Spliced {
    const ARGUMENTS: usize = 0;
    const HAS_GATE: bool = true;
    /// A step with more signals than the block has threads goes the long way too.
    const LONG_WAY: u32 = LONG_WAY | SIGNALS & SIGNALS << (sys::THREADS + 1).ilog2();

    #[inline(always)]
    unsafe fn run(step: StepRef, turn: &Turn, gate: &mut Gate) {
        const ARGUMENTS: usize = offset_of!(Arena, excerpt.quads) + size_of::<Step>();
        const DAMAGED: usize = offset_of!(Common, damaged);
        let head = step.head();
        turn.begin_tile(head);
        sys::splice_point::<ARGUMENTS, DAMAGED>(turn.at.0, head.tile, turn.own_thread(), gate);
    }
}

impl Visitor for Chain<'_> {
    #[inline(always)]
    unsafe fn visit<K: Task>(&mut self) {
        // SAFETY: the caller promises that the step is one of this task.
        unsafe { self.tiles::<K>(Gate::default()) }
    }

    #[inline(always)]
    unsafe fn visit_spliced(&mut self) {
        // SAFETY: the caller promises that the step at the cursor, in the excerpt, is one of a spliced kernel.
        unsafe {
            let gate = take(&mut self.is_gated).then(|| StepRef::at(self.turn.at).gate(self.turn));
            self.tiles::<Spliced>(gate.unwrap_or_default());
        }
    }
}

impl Chain<'_> {
    /// Does before a spliced kernel what would delay other blocks after it. It applies the next step's patches, and
    /// gives the address of the counter that this thread signals by a short way, or zero.
    #[inline(always)]
    fn look_ahead(&self, address: *mut u8) -> u64 {
        // SAFETY: the caller gives the address of `turn.at`, which is in the excerpt.
        let step = unsafe { StepRef::from(address) };
        let Frame { after, hop, .. } = step.frame();
        let counter = step.own_signal(Spliced::LONG_WAY, self.turn);
        if after.0 & flag::AHEAD != 0 {
            cold_path();
            patch::apply_ahead(self.turn.at.plus(hop.size()), self.turn.own_thread());
        }
        counter
    }

    /// Runs a tile of `C`, and goes on while short ways lead to steps of the same code. Each task has its
    /// own copy of this loop, so such steps need no jump through the table of tasks.
    ///
    /// # Safety
    /// The planner laid out the step at the turn's cursor for `C`, and the whole block calls this.
    #[inline(always)]
    unsafe fn tiles<C: Code>(&mut self, mut gate: Gate) {
        // A task that both receives and sends has at least two views. Any other is compiled without the
        // code for direct transfers.
        let may_relay = C::ARGUMENTS >= 2 * size_of::<View>();
        let sends = (size_of::<Step>() + C::ARGUMENTS).next_multiple_of(ENTRY_BYTES) as u32;
        // The step's address is kept as well as the cursor, so that its first loads wait for no addition.
        let mut address = self.turn.at.address();
        loop {
            let counter = if C::HAS_GATE {
                self.look_ahead(address)
            } else {
                0
            };
            let (step, has_run) = loop {
                // SAFETY: `address` is that of `turn.at`, which the caller or the last round found in the
                // excerpt.
                let step = unsafe { StepRef::from(address) };
                // SAFETY: the caller promises that the first step is for `C`, and each hop below says so of the next.
                unsafe { C::run(step, self.turn, &mut gate) };
                let (has_run, is_early) = (gate.tries == 0, self.turn.is_early());
                // This load comes before the barrier, so that it is under way during that.
                self.frame = step.frame();
                self.has_time = sys::sync_all(is_early & has_run);
                // On a `SAME` hop the whole word is just the size. On any other it is so large that it leads
                // out of the excerpt.
                let next = self.turn.at.plus(self.frame.hop.0);
                if !(self.has_time & next.is_in_excerpt()) {
                    break (step, has_run);
                }
                self.turn.at = next;
                address = address.wrapping_add(self.frame.hop.0 as usize);
            };
            // Other blocks are waiting for the sends and the signals, so those go before all else.
            if self.has_time & (counter != 0) {
                // SAFETY: `look_ahead` gave it for this step, as one with a `SAME` hop has no signals.
                Counter(unsafe { Word::at(counter) }).signal();
            }
            let Frame { after, hop, .. } = self.frame;
            // The host may be waiting too, and the way out of here would take a third of a microsecond.
            if C::HAS_GATE && self.has_time & (after.0 == flag::LAST) {
                return self.turn.end_item(true);
            }
            let has_few = may_relay & self.has_time & (after.0 & flag::FEW != 0);
            if has_few {
                transfer::send_short(step, self.frame, sends, self.turn);
                self.frame.after.0 -= after.sends();
            } else if !self.has_time | (after.0 & LEADS_ON == 0) | (after.0 & C::LONG_WAY != 0) {
                // A warp with no part in the tile has not been to the gate.
                if C::HAS_GATE && !self.has_time && !sys::vote(has_run) {
                    self.leave_at(self.turn.at);
                }
                return;
            } else {
                if !C::HAS_GATE {
                    step.signal(self.frame, self.turn);
                }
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
            if C::HAS_GATE {
                (self.turn.at, gate) = (next, following.gate(self.turn));
                self.turn.prolong();
                continue;
            }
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
