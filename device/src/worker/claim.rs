//! How a worker block chooses what to run next (rules 3 and 4).

use super::arena::Arena;
use super::decision::{AGAIN, IDLE, LEAVE, News};
use super::listen;
use crate::protocol::Map;
use crate::protocol::board::Notice;
use crate::protocol::track::{End, Telling};
use crate::sys;
use perennial_shared::TRACKS;
use perennial_shared::block::{CLAIMS, Claim, State};
use perennial_shared::hub::Event;

/// How long urgent work can keep a block from ordinary work, which then gets one turn.
const URGENT_TICKS: u32 = 1000 * sys::TICKS_PER_US;
/// The mask of the claims on a block's own partition. Those above are borrowed from the default partition.
const OWN_PARTITION: u32 = (1 << TRACKS) - 1;

/// Counts the current claim's item as finished, which leaves the claim *spent*. While its queue has a ticket
/// left for every worker, it stays held in the hope of another, so that many items retire with one atomic.
/// One that came straight from a broadcast has retired already (rule 6).
#[inline(always)]
pub(super) fn end_item(arena: &mut Arena) {
    let (map, index) = (arena.map(), arena.active.claim);
    let claim = claim(&mut arena.state, index);
    claim.finished += 1;
    if arena.active.retires {
        free(&map, &mut arena.state, index);
        if arena.active.telling != Telling::Later {
            map.count(Event::EarlyEnd);
        }
    } else if claim.left < map.launch().workers {
        give_up(&map, &mut arena.state, index, End::Whole);
    }
}

/// Acts on the `last` news, looks at the board once, and decides what to do. After an idle wait, `awaited`
/// is what the board has just shown.
///
/// Each mask here has a bit for each claim, which is also a bit for the queue behind that claim.
#[inline(always)]
pub(super) fn choose(map: &Map, arena: &mut Arena, last: News, awaited: Notice) -> u32 {
    let state = &mut arena.state;
    let mut spent = u32::from(last == News::Ended) << arena.active.claim & state.held;
    // While the board was blank no ordinary work was kept waiting, so the time that urgent work may take
    // starts again.
    if last == News::Idle || core::mem::take(&mut arena.blank_board) != 0 {
        state.fair_at = sys::ticks();
    }
    let notice = if last == News::Idle {
        awaited
    } else {
        map.board(state.partition).read()
    };
    let (mut open, mut urgent, mut aborted) = (notice.open(), notice.urgent(), notice.aborted());
    if state.lent != 0 {
        aborted |= aborted << TRACKS;
        if (open | state.held & !spent) & OWN_PARTITION == 0 {
            let borrowed = map.board(0).read();
            open |= borrowed.open() << TRACKS;
            urgent |= borrowed.urgent() << TRACKS;
        }
    }
    if notice.leaving(map.launch().id) {
        retire(map, state, &mut spent);
        return LEAVE;
    }
    if state.held & aborted != 0 {
        retire(map, state, &mut spent);
        drop_claims(map, state, state.held & aborted);
    }

    // The candidates for the next turn are the `live` claims, which have an item, and the queues that are
    // `offered`.
    let live = state.held & !spent;
    open &= !live;
    urgent = urgent & open | state.urgent & live;
    // A busy block takes from an ordinary queue only if that was open at its last look too. So idle blocks
    // have the first chance.
    let mut offered = if live == 0 {
        open
    } else {
        open & (state.seen | urgent)
    };
    state.seen = open;
    // A lent block's own work comes before what it has borrowed.
    if state.lent != 0 && (live | offered) & !OWN_PARTITION != 0 {
        offered |= open & OWN_PARTITION;
        urgent |= (live | offered) & OWN_PARTITION;
    }
    let Some(index) = pick(state, live | offered, urgent) else {
        retire(map, state, &mut spent);
        if state.lent == 0 && notice.is_blank(map.launch().id) {
            return IDLE;
        }
        if !listen::accept_if_announced(map, state) {
            sys::relax();
        }
        return AGAIN;
    };
    let bit = 1 << index;
    if spent != bit {
        retire(map, state, &mut spent);
    }
    if live & bit != 0 {
        return arena.hand_over(map, index, (live | offered) == bit);
    }
    let is_new = state.held & bit == 0;
    let Some(first) = draw(map, state, index) else {
        retire(map, state, &mut spent);
        sys::relax();
        return AGAIN;
    };
    // The draw has acquired any broadcast that began before its queue opened. That may have a more urgent
    // item for this block, so look for it now, while the load of `first` is under way.
    let has_heard = is_new && listen::accept_if_announced(map, state);
    claim(state, index).begin(first);
    if has_heard {
        return AGAIN;
    }
    arena.hand_over(map, index, (live | offered) == bit)
}

#[inline(always)]
fn claim(state: &mut State, index: u32) -> &mut Claim {
    &mut state.claims[index as usize % CLAIMS]
}

/// Chooses one of `candidates`, in rotation. `urgent` ones come first, unless they have held up ordinary
/// ones for [`URGENT_TICKS`].
#[inline(always)]
fn pick(state: &mut State, candidates: u32, urgent: u32) -> Option<u32> {
    let now = sys::ticks();
    let ordinary = candidates & !urgent;
    let hurry = urgent != 0 && (ordinary == 0 || now.wrapping_sub(state.fair_at) < URGENT_TICKS);
    if !hurry || ordinary == 0 {
        state.fair_at = now;
    }
    let among = if hurry { urgent } else { ordinary };
    let turn = &mut state.turn[usize::from(hurry)];
    (among != 0).then(|| {
        *turn = (*turn + 1 + among.rotate_right(*turn + 1).trailing_zeros()) % 32;
        *turn
    })
}

/// Draws a ticket from the queue behind claim `index`, which is free or spent. If there is one, holds the
/// claim, and gives the offset of the item's first step.
#[inline(always)]
fn draw(map: &Map, state: &mut State, index: u32) -> Option<u32> {
    let queue = map.queue(
        index % TRACKS as u32,
        if index < TRACKS as u32 {
            state.partition
        } else {
            0
        },
    );
    let ticket = queue.draw()?;
    let bit = 1 << index;
    let is_new = state.held & bit == 0;
    state.held |= bit;
    state.urgent = state.urgent & !bit | u32::from(ticket.is_urgent()) << index;
    let claim = claim(state, index);
    if is_new {
        claim.job = queue.job();
        claim.finished = 0;
    }
    // SAFETY: the planner wrote an entry of the table for each item, and `Queue::draw` gives only tickets
    // below their number. The host keeps the plan until this ticket has been retired.
    let step = unsafe {
        (claim.job.table as *const u32)
            .add(ticket.index() as usize)
            .read()
    };
    claim.left = ticket.left();
    sys::reset_backoff();
    Some(step)
}

/// Retires the finished items of the `spent` claim, if there is one, and frees it.
#[inline(always)]
fn retire(map: &Map, state: &mut State, spent: &mut u32) {
    if *spent != 0 {
        give_up(map, state, spent.trailing_zeros(), End::Whole);
        *spent = 0;
    }
}

/// Frees each claim in the mask `claims`, and retires its item as dropped.
#[inline(always)]
fn drop_claims(map: &Map, state: &mut State, mut claims: u32) {
    while claims != 0 {
        give_up(map, state, claims.trailing_zeros(), End::Short);
        claims &= claims - 1;
    }
}

/// Frees claim `index`, and retires the items that it has finished. If the `end` is short, it retires the
/// unfinished one too.
#[inline(always)]
fn give_up(map: &Map, state: &mut State, index: u32, end: End) {
    let claim = claim(state, index);
    let items = claim.finished + u32::from(end == End::Short);
    map.track(index % TRACKS as u32)
        .retire(claim.job.sequence, items, end);
    free(map, state, index);
}

#[inline(always)]
fn free(map: &Map, state: &mut State, index: u32) {
    state.held &= !(1 << index);
    map.status(sys::block_idx_x(), index).store_relaxed_gpu(0);
}
