//! Knows when the workers' last submission can be run again from their seats, and begins that (rule 12).

use super::lane::{self, OPEN, RUNNING};
use crate::protocol::Map;
use crate::protocol::cue::Name;
use crate::protocol::ring::{self, Doorbell, Likeness, flag};
use crate::sys::{self, Word};
use crate::worker::Local;
use perennial_shared::LANES;
use perennial_shared::program::BANK_EPOCH;

/// The last submission that the workers were given.
pub(super) struct Last {
    /// It is zero once that can have no encore.
    name: Name,
    likeness: Likeness,
    items: u32,
    epoch: u32,
}

impl Last {
    /// Takes note of a submission whose queues have been opened.
    #[inline(always)]
    pub fn opened(&mut self, map: &Map, name: Name, bell: &Doorbell, items: u32, epoch: u32) {
        let may_be_seated = items <= map.launch().workers;
        *self = Self {
            name: if may_be_seated { name } else { Name(0) },
            likeness: likeness(bell),
            items,
            epoch,
        };
    }

    /// Rules out an encore.
    #[inline(always)]
    pub fn forget(&mut self) {
        self.name = Name(0);
    }

    /// Takes note of the lanes that the workers are `running`, with a bit for each.
    #[inline(always)]
    pub fn review(&mut self, running: u32) {
        if running & !(1 << self.name.lane()) != 0 {
            self.forget();
        }
    }

    #[inline(always)]
    fn is_followed_by(&self, lane: u32, sequence: u64) -> bool {
        self.name != Name(0) && self.name.next() == Name::of(lane, sequence)
    }
}

#[inline(always)]
fn likeness(bell: &Doorbell) -> Likeness {
    let flags = bell.flags & !(flag::AFTER | flag::INDIRECT);
    Likeness::of(bell.image, bell.bank, bell.plan, flags)
}

/// Has the threads that poll look out for an encore, if the next submission of its lane can be one.
#[inline(always)]
pub(super) fn expect(local: &mut Local) {
    let (last, watch) = (&local.inbox.last, &mut local.inbox.watch);
    let lane = last.name.lane();
    let front = &local.state.lanes[lane as usize];
    if front.phase == OPEN && last.is_followed_by(lane, front.sequence) && !watch.expects() {
        watch.expect(lane, last.likeness);
    }
}

/// Begins the encore that those threads have found, unless it has been ruled out since. Says which.
#[inline(always)]
pub(super) fn begin_expected(map: &Map, local: &mut Local) -> bool {
    let (lane, likeness) = local.inbox.watch.expected();
    let sequence = local.state.lanes[lane as usize % LANES].sequence;
    if !local.inbox.last.is_followed_by(lane, sequence) {
        return false;
    }
    if likeness.has_parameters() {
        lane::store_parameters(&ring::unpack(&lane::bell_words(local, lane)));
    }
    begin(map, local, lane);
    true
}

/// Begins the head of `lane`, whose parameters are in its bank, if it can be an encore. Says whether it could.
#[inline(always)]
pub(super) fn begin_if_alike(map: &Map, local: &mut Local, lane: u32, bell: &Doorbell) -> bool {
    let (last, front) = (&local.inbox.last, &local.state.lanes[lane as usize % LANES]);
    let is_encore = last.is_followed_by(lane, front.sequence) && last.likeness.is(&likeness(bell));
    if is_encore {
        begin(map, local, lane);
    }
    is_encore
}

#[inline(always)]
fn begin(map: &Map, local: &mut Local, lane: u32) {
    let last = &mut local.inbox.last;
    let front = &mut local.state.lanes[lane as usize % LANES];
    (last.name, last.epoch) = (last.name.next(), last.epoch.wrapping_add(1));
    map.cue().announce(last.name);
    // SAFETY: the bank is that of the submission before, and lives until this one is over.
    unsafe { Word::at(front.bank + BANK_EPOCH) }.store_relaxed_gpu(last.epoch.into());
    map.lane(lane).begin(last.items);
    map.cue().give(last.name);
    front.phase = RUNNING;
    sys::stir();
}
