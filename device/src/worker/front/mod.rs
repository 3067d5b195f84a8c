//! The front block: it alone polls the host, and serves the lanes (rules 1, 2, 7, 11 and 12).

mod encore;
mod lane;
mod poll;

use super::turn::Outcome;
use super::{AGAIN, COPY, LEAVE, Local, Quad, RUN, claim, copy, decide, local, map};
use crate::protocol::Map;
use crate::protocol::board::Notice;
use crate::protocol::ring::{self, Request, flag};
use crate::sys;
use core::hint::cold_path;
use lane::{HALTED, OPEN, OWN, RUNNING, STOPPING};
use perennial_shared::LANES;
use perennial_shared::block::{Front, State};
use poll::{Pace, Watch};

/// What the last poll found, and the front block's other short-lived state.
#[repr(C)]
pub(super) struct Inbox {
    /// The host's request, the default partition's board, and then each lane's words.
    words: [u64; poll::WORDS],
    watch: Watch,
    pace: Pace,
    last: encore::Last,
    /// The first lane that may ask for a copy.
    next_copier: u32,
    /// What a blocked lane waits for.
    after: [u64; LANES],
    /// When the kernel was first found with nothing to do, or zero.
    idle_since: u64,
    /// For `COPY`: the source (or zero, to clear), the destination and the size.
    copy: [u64; 3],
}

#[inline(always)]
pub(super) fn begin(map: &Map, local: &mut Local) {
    map.on_boards(|board| board.begin(map.launch().id));
    local.inbox.watch = Watch::FIRST;
    local.inbox.pace = Pace::default();
    local.inbox.last.forget();
    local.inbox.next_copier = 0;
    local.inbox.idle_since = 0;
    local.current = 0;
}

/// Records that this block is running the submission of `lane`. A repeat begins without saying so,
/// and says it only if it has to stop. On a worker, this has no meaning.
///
/// # Safety
/// No other thread is touching the lanes of `state`.
#[inline(always)]
pub(super) unsafe fn note_begun(state: *mut State, lane: u32) {
    // SAFETY: by the contract.
    unsafe { (*state).lanes[lane as usize % LANES].phase = OWN };
}

/// Records how the last turn ended, and waits for news. Says whether that is a brief repeat, which is
/// then the current claim. Any other is for [`serve`], and `outcome` then tells of an encore.
#[inline(always)]
pub(super) fn await_news(outcome: &mut Outcome) -> bool {
    if *outcome == Outcome::Ended {
        finish();
    } else if *outcome != Outcome::None {
        decide(|local| {
            // SAFETY: this is the only thread that is running.
            unsafe { note_begun(&raw mut local.state, local.current) };
            local.inbox.watch.stir();
            AGAIN
        });
    }
    // SAFETY: the watch is written only inside `decide`.
    let flags = unsafe { (*local()).inbox.watch.expected().1.flags() };
    let is_plain = flags & (flag::BRIEF | flag::INLINE) == flag::BRIEF;
    if !poll::watch() {
        return false;
    }
    if !is_plain {
        cold_path();
        if flags & flag::BRIEF == 0 {
            *outcome = Outcome::Encore;
            return false;
        }
        decide(take_parameters);
    }
    true
}

/// Does what [`serve`] asked for by deciding `COPY`.
#[inline(always)]
pub(super) fn copy_or_clear() {
    // SAFETY: `serve` named a bank that no one else is using, and parameters that the host keeps
    // until the submission is over. `inbox.copy` is written only inside `decide`.
    unsafe {
        let [from, to, bytes] = (*local()).inbox.copy;
        if from == 0 {
            sys::each((bytes / 16) as u32, |i| {
                (to as *mut Quad).add(i as usize).write(0)
            });
        } else {
            copy(from as *const u8, to as *mut u8, bytes as usize);
        }
    }
    sys::sync_threads();
}

/// Ends the submission that this block has run. The last thread tells the host, which takes a fence,
/// and meanwhile the first makes ready for a repeat.
#[inline(always)]
fn finish() {
    let (map, local) = (map(), local());
    // SAFETY: these are written only between barriers.
    let (index, sequence) = unsafe {
        let index = (*local).current % LANES as u32;
        (index, (*local).state.lanes[index as usize].sequence)
    };
    sys::sync_threads();
    if sys::thread_idx_x() == sys::THREADS - 1 {
        map.lane(index).finish(sequence);
        // SAFETY: no other thread touches the pace between these barriers.
        unsafe { (*local).inbox.pace.await_answer() };
    }
    if sys::is_first() {
        // SAFETY: nor these.
        let (state, watch, idle_since) = unsafe {
            (
                &mut (*local).state,
                &mut (*local).inbox.watch,
                &mut (*local).inbox.idle_since,
            )
        };
        claim::status(&map, index).store_relaxed_gpu(0);
        expect_repeat(state, watch, index);
        *idle_since = sys::now();
        watch.until = idle_since.saturating_add(map.launch().idle_ns);
        sys::stir();
    }
    sys::sync_threads();
}

/// Moves `lane` past the brief submission that has just ended, and looks out for another like it.
#[inline(always)]
fn expect_repeat(state: &mut State, watch: &mut Watch, lane: u32) {
    let (front, claim) = (
        &mut state.lanes[lane as usize],
        &mut state.claims[lane as usize],
    );
    lane::advance(front);
    lane::rewind(claim);
    let (job, flags) = (claim.job, front.flags as u8);
    if flags & (flag::AFTER | flag::INDIRECT) == 0 {
        watch.expect(
            lane,
            ring::Likeness::of(job.image, job.bank, job.plan, flags),
        );
    } else {
        watch.stir();
    }
}

#[inline(always)]
fn take_parameters(local: &mut Local) -> u32 {
    lane::store_parameters(&ring::unpack(&lane::bell_words(local, local.current)));
    RUN
}

/// Acts on a poll.
#[inline(always)]
pub(super) fn serve(local: &mut Local, is_encore: bool) -> u32 {
    if is_encore && encore::begin_expected(&local.map(), local) {
        local.inbox.idle_since = 0;
        local.inbox.watch.stir();
        return AGAIN;
    }
    let (wanted, leave) = Request::parts(local.inbox.words[0]);
    let notice = Notice(local.inbox.words[1]);
    let (mut brief, mut running) = (0u32, 0u32);
    let mut lanes = wanted.min(LANES as u32);
    let (mut busy, mut has_copy, mut restless) = (false, false, 0u32);
    for index in 0..local.inbox.watch.lanes {
        let Front {
            phase: was,
            sequence,
            ..
        } = local.state.lanes[index as usize % LANES];
        // There is one copy a poll. Lanes take turns at it, and each round ends in a poll with none.
        let may_copy = !has_copy && index >= local.inbox.next_copier;
        let aborted = notice.aborted() >> index & 1 != 0;
        let map = local.map();
        if lane::serve(&map, local, index, aborted, may_copy) {
            (has_copy, local.inbox.next_copier) = (true, index + 1);
        }
        let front = &local.state.lanes[index as usize % LANES];
        let has_moved = front.phase != was || front.sequence != sequence;
        busy |= has_moved || !matches!(was, OPEN | HALTED);
        restless |= u32::from(has_moved || !lane::is_at_rest(front)) << index;
        if front.phase != OPEN {
            lanes = lanes.max(index + 1);
        }
        brief |= u32::from(front.phase == OWN) << index;
        running |= u32::from(matches!(front.phase, RUNNING | STOPPING)) << index;
        sys::keep_rolled();
    }
    // Of several brief items, the first after the one that ran last.
    let after = local.current + 1;
    let own = (after + brief.rotate_right(after).trailing_zeros()) % u32::BITS;
    let map = &local.map();
    let (launch, inbox) = (map.launch(), &mut local.inbox);
    // A lane may have been passed over for a copy.
    if inbox.next_copier != 0 {
        (busy, restless) = (true, u32::MAX);
    }
    inbox.last.review(running);
    // Where submissions overlap, or blocks are reserved, the next doorbell matters more.
    let is_gentle = running.is_power_of_two() && launch.partitions == 1;
    inbox
        .watch
        .review(lanes, restless, brief & 1 << own, is_gentle);
    if has_copy {
        inbox.idle_since = 0;
        return COPY;
    }
    inbox.next_copier = 0;

    let mut leaving = leave == launch.id || notice.leaving(launch.id);
    if busy {
        (inbox.idle_since, inbox.watch.until) = (0, u64::MAX);
        sys::stir();
    } else {
        let now = sys::now();
        if inbox.idle_since == 0 {
            inbox.idle_since = now;
        }
        inbox.watch.until = inbox.idle_since.saturating_add(launch.idle_ns);
        leaving |= now >= inbox.watch.until;
    }
    if leaving {
        map.leave();
        return LEAVE;
    }
    if brief == 0 {
        encore::expect(local);
        sys::relax();
        return AGAIN;
    }
    local.hand_over(map, own, false)
}
