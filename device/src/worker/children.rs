//! Takes spawned children from a node's pool (rule 9). A block draws a child's number first, as a ticket,
//! and then waits for that child to be spawned or for the pool to drain.

use super::arena::{Quad, stage};
use super::step::StepRef;
use super::turn::{self, Turn};
use crate::protocol::pool::{Pool, Prospect};
use crate::sys;
use perennial_shared::view;

/// A child's payload is in the stage.
pub(super) const TAKEN: u32 = 0;
/// There will be no more children.
pub(super) const DRAINED: u32 = 1;
/// There is none yet.
const NOT_YET: u32 = 2;
/// There is none yet, but it is being spawned.
const COMING: u32 = 3;

#[inline(always)]
fn layout(step: StepRef) -> view::Pool {
    step.entry(step.frame().offsets.sends(), -2)
}

#[inline(always)]
fn pool(step: StepRef, turn: &Turn) -> Pool {
    // SAFETY: the planner reserved the pool in the bank, and has each run of the node finish on all its
    // blocks before the next begins.
    unsafe { Pool::new(layout(step), turn.epoch) }
}

/// Whether this item is in the children's partition, and not only in the parent's.
#[inline(always)]
fn takes_children(step: StepRef) -> bool {
    step.tiles().end != 0
}

/// Says that this item's tiles of the parent are finished, and draws its first ticket.
#[inline(always)]
pub(super) fn begin(step: StepRef, turn: &Turn) -> u32 {
    if step.tiles().first == 0 && sys::is_first() {
        pool(step, turn).clear_next_header();
    }
    finish(step, turn)
}

/// Says that a child is finished, and draws the next ticket.
#[inline(always)]
pub(super) fn finish(step: StepRef, turn: &Turn) -> u32 {
    // This loop runs once, and is here only for the assembler. That takes the innermost loop around an
    // atomic for a spin, and unless a vote ends the loop, it doubts from there on that warps are together.
    loop {
        let ticket = sys::decide(|| {
            let pool = pool(step, turn);
            let ticket = if takes_children(step) { pool.draw() } else { 0 };
            pool.finish();
            ticket
        });
        sys::keep_rolled();
        if sys::warp_all(sys::opaque(1) != 0) {
            return ticket;
        }
    }
}

/// Waits a little for child number `ticket`, and gives [`TAKEN`] or [`DRAINED`] unless it has to wait on.
#[inline(always)]
pub(super) fn take(step: StepRef, turn: &Turn, ticket: u32) -> u32 {
    if !takes_children(step) {
        return DRAINED;
    }
    let look = |known: u32| {
        let pool = pool(step, turn);
        let Some(payload) = pool.take(ticket) else {
            // A child that is coming is polled for twice as often, with no look at the tally between.
            if known == COMING {
                return COMING;
            }
            return match pool.prospect(ticket, step.tile_count()) {
                Prospect::Drained => DRAINED,
                Prospect::Coming => COMING,
                Prospect::Unknown => NOT_YET,
            };
        };
        let quads = (layout(step).stride - view::Pool::PAYLOAD as u32) / 16;
        // SAFETY: `Pool::take` acquired the payload, and only this block has its ticket. The host's
        // `Children` allows no payload that is larger than the stage. Both are aligned to 16 bytes, and the
        // other threads stand in `decide`.
        sys::serially(quads, |i| unsafe {
            let quad = payload.cast::<Quad>().add(i as usize).read();
            stage().cast::<Quad>().add(i as usize).write(quad);
        });
        TAKEN
    };
    let mut verdict = NOT_YET;
    turn::spin(|| {
        verdict = sys::decide(|| look(verdict));
        verdict < NOT_YET
    });
    verdict
}
