//! A worker keeps the last item that it drew, and runs it again in an encore (rule 12).

use crate::protocol::Map;
use crate::protocol::cue::Name;
use core::hint::cold_path;
use perennial_shared::block::{CLAIMS, State};

/// Makes the item that claim `index` has just drawn the block's seat. Says whether it had to take the
/// old seat first.
#[inline(always)]
pub(super) fn keep(map: &Map, state: &mut State, index: u32) -> bool {
    let claim = &mut state.claims[index as usize % CLAIMS];
    let name = Name::of(index, claim.job.sequence).0;
    claim.is_second = (name == state.seat).into();
    if name == state.seat {
        return false;
    }
    // The draw has acquired any cue that came before its queue, and none for the old seat can come after.
    let is_taken = take_if_cued(map, state);
    (state.seat, state.seat_claim) = (name, index.into());
    is_taken
}

/// Takes the seat if its encore has been announced, and says whether it has.
#[inline(always)]
pub(super) fn take_if_cued(map: &Map, state: &mut State) -> bool {
    let is_cued = map.cue().follows(Name(state.seat));
    if is_cued {
        cold_path();
        take(state);
        map.cue().await_given();
    }
    is_cued
}

/// Makes the seat a claim on its encore, and gives that claim. It may not run until the cue is given.
#[inline(always)]
pub(super) fn take(state: &mut State) -> u32 {
    let index = state.seat_claim as usize % CLAIMS;
    state.seat = Name(state.seat).next().0;
    state.held |= 1 << index;
    let claim = &mut state.claims[index];
    claim.job.sequence += 1;
    claim.job.epoch = claim.job.epoch.wrapping_add(1);
    claim.finished = 0;
    claim.begin(claim.first);
    index as u32
}
