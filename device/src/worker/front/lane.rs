//! Takes one lane's submissions through their phases (rules 2 and 7).

use super::encore;
use super::poll::{BELL, ENDED, ORDERS, first_word};
use crate::protocol::Map;
use crate::protocol::cue::Name;
use crate::protocol::lane::{End, Lane};
use crate::protocol::ring::{self, Command, Doorbell, flag};
use crate::sys::{self, Word};
use crate::worker::{Local, claim};
use perennial_shared::block::{Claim, Front};
use perennial_shared::hub::Job;
use perennial_shared::link::DOORBELL_WORDS;
use perennial_shared::program::{BANK_EPOCH, BANK_PARAMETERS, Header};
use perennial_shared::{LANES, PARTITIONS};

/// Nothing has come, or it waits for another lane.
pub(super) const OPEN: u32 = 0;
/// Its parameters have been copied to the bank.
pub(super) const LOADED: u32 = 1;
/// This block is running it.
pub(super) const OWN: u32 = 2;
/// The workers are running it.
pub(super) const RUNNING: u32 = 3;
/// Its queues are closed, and the workers are dropping their claims.
pub(super) const STOPPING: u32 = 4;
/// It stopped short, and its bank has been cleared.
pub(super) const CLEARED: u32 = 5;
/// The host has been told, and is working out what else must not run.
pub(super) const HALTED: u32 = 6;
/// The host has answered. One more poll is sure to show the cancels that came with the answer.
pub(super) const RELEASED: u32 = 7;

/// Puts the claim of a brief submission at its start.
#[inline(always)]
pub(super) fn rewind(claim: &mut Claim) {
    claim.begin(size_of::<Header>() as u32);
}

#[inline(always)]
pub(super) fn advance(front: &mut Front) {
    front.sequence += 1;
    front.phase = OPEN;
    front.awaited = 0;
}

/// Whether the lane stays as it is until one of its words changes.
#[inline(always)]
pub(super) fn is_at_rest(front: &Front) -> bool {
    matches!(front.phase, RUNNING | STOPPING | HALTED) || front.phase == OPEN && front.awaited == 0
}

/// The doorbell of `lane`, as it was last polled.
#[inline(always)]
pub(super) fn bell_words(local: &Local, lane: u32) -> [u64; DOORBELL_WORDS] {
    core::array::from_fn(|i| local.inbox.words[first_word(lane) as usize + BELL + i])
}

/// Puts the parameters that came in `bell` into its bank.
#[inline(always)]
pub(super) fn store_parameters(bell: &Doorbell) {
    // SAFETY: every bank has this much room, and its last user has ended.
    unsafe { ((bell.bank + BANK_PARAMETERS) as *mut [u64; 4]).write(bell.parameters) };
}

/// Moves one lane on. Says whether the block has to do `inbox.copy` first.
#[inline(always)]
pub(super) fn serve(
    map: &Map,
    local: &mut Local,
    lane: u32,
    aborted: bool,
    may_copy: bool,
) -> bool {
    let index = lane as usize % LANES;
    // A lane that has just been freed takes its next doorbell from the same poll.
    local.state.lanes[index].phase > LOADED && follow(map, local, lane, aborted, may_copy)
        || local.state.lanes[index].phase <= LOADED && answer(map, local, lane, may_copy)
}

/// Acts on the doorbell, if it has rung. Says whether the block has to do `inbox.copy` first.
#[inline(always)]
fn answer(map: &Map, local: &mut Local, lane: u32, may_copy: bool) -> bool {
    let words = bell_words(local, lane);
    let front = &mut local.state.lanes[lane as usize % LANES];
    if !ring::is_whole(&words, front.sequence) {
        return false;
    }
    if ring::command(words[ring::ORDERS], front.sequence) != Command::Run {
        map.lane(lane).stop(front.sequence);
        front.phase = HALTED;
        return false;
    }
    let flags = ring::unpack(&words).flags;
    let needs_copy = flags & flag::INDIRECT != 0 && front.phase == OPEN;
    let must_check = flags & flag::AFTER != 0 && front.phase == OPEN;
    if needs_copy && !may_copy || must_check && is_blocked(map, local, lane) {
        return false;
    }
    // Read anew, as the registers would not hold both it and the after-list.
    admit(map, local, lane, &ring::unpack(&bell_words(local, lane)))
}

/// Takes a submission that has begun towards its end. Says whether the block has to do `inbox.copy`.
#[inline(always)]
fn follow(map: &Map, local: &mut Local, lane: u32, aborted: bool, may_copy: bool) -> bool {
    let polled = |part: usize| local.inbox.words[first_word(lane) as usize + part];
    let (front, shared) = (
        &mut local.state.lanes[lane as usize % LANES],
        map.lane(lane),
    );
    let sequence = front.sequence;
    let orders = polled(if front.phase == RUNNING {
        ORDERS
    } else {
        BELL + ring::ORDERS
    });
    let command = ring::command(orders, sequence);
    let halt = aborted || command != Command::Run;
    let end = match front.phase {
        OWN => halt.then_some(End::Short),
        RUNNING | STOPPING => Lane::ended(polled(ENDED), sequence),
        _ => None,
    };
    match (front.phase, end) {
        (_, Some(End::Short)) if !may_copy => {}
        (_, Some(end)) => {
            if !Lane::was_seated(polled(ENDED)) {
                local.inbox.last.forget();
            }
            if front.phase == STOPPING || end == End::Short {
                map.on_boards(|board| board.forgive(lane));
            }
            if end == End::Short {
                claim::status(map, lane).store_relaxed_gpu(0);
                front.phase = CLEARED;
                // SAFETY: the plan lives until the host hears that the submission is over.
                local.inbox.copy = [0, front.bank, unsafe {
                    (*(front.image as *const Header)).bank_bytes
                }];
                return true;
            }
            advance(front);
        }
        (RUNNING, _) if halt => {
            map.abort(lane);
            let unclaimed = (0..map.launch().partitions)
                .map(|partition| map.queue(lane, partition).close())
                .sum();
            if unclaimed != 0 {
                shared.retire(sequence, unclaimed, End::Short, false);
            }
            front.phase = STOPPING;
        }
        (CLEARED, _) => {
            shared.stop(sequence);
            front.phase = HALTED;
        }
        (HALTED, _) if command == Command::Release => front.phase = RELEASED,
        (RELEASED, _) => {
            shared.finish(sequence);
            advance(front);
        }
        _ => {}
    }
    false
}

/// Whether a submission of another lane has to end first.
#[inline(always)]
fn is_blocked(map: &Map, local: &mut Local, lane: u32) -> bool {
    let lanes = &mut local.state.lanes;
    let index = lane as usize % LANES;
    let Front {
        sequence,
        awaited,
        awaited_lane,
        ..
    } = lanes[index];
    if lanes[awaited_lane as usize % LANES].sequence <= awaited {
        return true;
    }
    let mut blocked = false;
    local.inbox.after = map.slot(lane, sequence).after();
    for (other, &awaited) in local.inbox.after.iter().enumerate() {
        sys::keep_rolled();
        if lanes[other % LANES].sequence <= awaited {
            (lanes[index].awaited, lanes[index].awaited_lane) = (awaited, other as u32);
            blocked = true;
        }
    }
    blocked
}

/// Starts a submission. Says whether the block has to do `inbox.copy` first.
#[inline(always)]
fn admit(map: &Map, local: &mut Local, lane: u32, bell: &Doorbell) -> bool {
    let index = lane as usize % LANES;
    if bell.flags & (flag::INLINE | flag::INDIRECT) != 0 && local.state.lanes[index].phase == OPEN {
        if bell.flags & flag::INDIRECT != 0 {
            local.state.lanes[index].phase = LOADED;
            let [from, bytes, ..] = bell.parameters;
            local.inbox.copy = [from, bell.bank + BANK_PARAMETERS, bytes];
            return true;
        }
        if bell.flags & flag::INLINE != 0 {
            store_parameters(bell);
        }
    }
    if encore::begin_if_alike(map, local, lane, bell) {
        return false;
    }
    let front = &mut local.state.lanes[index];
    (front.image, front.bank, front.flags) = (bell.image, bell.bank, bell.flags.into());
    let mut job = Job {
        image: bell.image,
        bank: bell.bank,
        table: 0,
        sequence: front.sequence,
        plan: bell.plan,
        epoch: 0,
    };
    if bell.flags & flag::BRIEF != 0 {
        front.phase = OWN;
        let claim = &mut local.state.claims[index];
        claim.job = job;
        rewind(claim);
        return false;
    }
    front.phase = RUNNING;
    // SAFETY: the plan and its bank live until the submission is over, which cannot be before its
    // last queue is open. The header is not read after that.
    let (header, epoch) = unsafe {
        (
            bell.image as *const Header,
            Word::at(bell.bank + BANK_EPOCH),
        )
    };
    // SAFETY: as above.
    let (items, queues, mut queue) =
        unsafe { ((*header).items, (*header).queue_count, (*header).queues[0]) };
    job.epoch = (epoch.load_relaxed_gpu() as u32).wrapping_add(1);
    epoch.store_relaxed_gpu(job.epoch.into());
    map.lane(lane).begin(items);
    for next in 1..=queues {
        job.table = bell.image + queue.table;
        map.queue(lane, queue.partition)
            .open(job, queue.items, bell.flags & flag::URGENT != 0);
        if next < queues {
            // SAFETY: as above.
            queue = unsafe { (*header).queues[next as usize % PARTITIONS] };
        }
        sys::keep_rolled();
    }
    let name = Name::of(lane, job.sequence);
    local.inbox.last.opened(map, name, bell, items, job.epoch);
    false
}
