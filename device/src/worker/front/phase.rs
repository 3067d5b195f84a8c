//! How far the submission at the head of a track has come. [`enter`] lists which phase may follow which,
//! and the order of the numbers matters to [`needs_front_block`] and [`is_at_rest`].

use perennial_shared::block::Front;

/// Its doorbell has not come, or it waits for another track.
pub(super) const PENDING: u16 = 0;
/// The front block is to deliver its parcel.
pub(super) const DELIVERING: u16 = 1;
/// The front block is running it.
pub(super) const IN_FRONT: u16 = 2;
/// The workers are running it, and the front block has a share, with which it waits for them.
pub(super) const COLLECTING: u16 = 3;
/// The workers have ended it, and the front block is to return its buffers.
pub(super) const RETURNING: u16 = 4;
/// It stopped short, and the front block is to clear its bank.
pub(super) const CLEARING: u16 = 5;
/// The workers are running it.
pub(super) const RUNNING: u16 = 6;
/// Its queues are closed, and the workers are dropping their claims.
pub(super) const STOPPING: u16 = 7;
/// The host has been told that it stopped, and is working out what else must not run.
pub(super) const HALTED: u16 = 8;
/// The host has answered. One more poll is sure to show the cancels that came with the answer.
pub(super) const RELEASED: u16 = 9;

/// Moves a track to the phase `to`.
#[inline(always)]
pub(super) fn enter(front: &mut Front, to: u16) {
    let from = core::mem::replace(&mut front.phase, to);
    let is_next = match from {
        PENDING | DELIVERING => {
            to != from && matches!(to, DELIVERING | IN_FRONT | COLLECTING | RUNNING | HALTED)
        }
        IN_FRONT => matches!(to, PENDING | CLEARING),
        COLLECTING => matches!(to, PENDING | RUNNING),
        RUNNING | STOPPING => to != from && matches!(to, PENDING | RETURNING | CLEARING | STOPPING),
        CLEARING => to == HALTED,
        HALTED => to == RELEASED,
        _ => to == PENDING,
    };
    debug_assert!(is_next, "a track cannot go from phase {from} to {to}");
}

#[inline(always)]
pub(super) fn needs_front_block(front: &Front) -> bool {
    (DELIVERING..=CLEARING).contains(&front.phase)
}

/// Whether the track is *at rest*: it stays as it is until one of its polled words changes.
#[inline(always)]
pub(super) fn is_at_rest(front: &Front) -> bool {
    (RUNNING..=HALTED).contains(&front.phase) || front.phase == PENDING && front.awaited == 0
}
