//! All that is behind a runtime's one lock. Each part has a file, and this has what concerns several.

use super::booking::Booking;
use super::flight::Flight;
use super::holds::Holds;
use super::launches::{Launches, Workload};
use super::learner::Learner;
use super::mirrors::{Duties, Mirrors};
use super::outcome::Outcomes;
use super::parking::Work;
use super::shortcuts::{Shortcut, Stats};
use crate::Error;
use crate::data::Port;
use perennial_device::protocol::Map;
use perennial_device::protocol::ring::flag;
use rustc_hash::FxHashMap;
use std::sync::Weak;

pub(super) struct Ledger {
    pub flight: Flight,
    pub outcomes: Outcomes,
    pub holds: Holds,
    pub mirrors: Mirrors,
    /// By the identity of their plans.
    pub learners: FxHashMap<u64, Learner>,
    pub launches: Launches,
    /// The counts that the host keeps.
    pub stats: Stats,
    /// The mailboxes and outboxes, which are closed when the runtime stops.
    pub ports: Vec<Weak<Port>>,
}

impl Ledger {
    /// Submissions and launches are numbered from the one after `first_count`.
    pub fn new(map: Map, first_count: u32) -> Self {
        Self {
            flight: Flight::new(map, u64::from(first_count) + 1),
            outcomes: Outcomes::default(),
            holds: Holds::default(),
            mirrors: Mirrors::new(map),
            learners: FxHashMap::default(),
            launches: Launches::after(first_count),
            stats: Stats::default(),
            ports: Vec::new(),
        }
    }

    /// Completes the doorbell of `booking`, which has been [placed](super::placement::place) and is sure to ring.
    #[inline(always)]
    pub fn complete(&mut self, booking: &mut Booking, duties: Duties) {
        let flight = &self.flight;
        if !self.outcomes.poisoned.is_empty() {
            self.outcomes.meet_poison(flight, booking);
        }
        if !booking.is_void {
            booking.bell.flags |= duties.flag();
            if duties.needs_parcel() {
                let is_first = !booking.has(flag::AFTER) && !flight.is_queued(booking.name());
                self.mirrors.pack(booking, duties, is_first);
            }
        }
        let image = &booking.image;
        booking.bell.plan = image.number.next(&image.program.moved.constants);
    }

    /// Counts the shortcuts that `booking` takes, and notes that the buffers which it writes have changed.
    #[inline(always)]
    pub fn count(&mut self, booking: &Booking, duties: Duties) {
        let stats = &mut self.stats;
        if !booking.is_void && !self.mirrors.is_empty() {
            self.mirrors.note(booking, duties);
            stats.add(Shortcut::SmallTransfers, duties.count());
        }
        stats.add(Shortcut::FrontBlock, booking.has(flag::BRIEF));
        stats.add(Shortcut::LightFence, booking.has(flag::LIGHT));
        stats.add(Shortcut::Chaining, booking.image.program.is_chained);
        let moved = &booking.image.program.moved;
        stats.add(Shortcut::Keeping, moved.keeps);
        stats.add(Shortcut::Passing, moved.passes);
        stats.add(Shortcut::FetchingAhead, moved.fetches);
        for uses in [&booking.image.program.inputs.buffers[..], booking.bound()] {
            let written = uses.iter().filter(|(_, effect)| effect.writes);
            written.for_each(|(storage, _)| storage.count_writer());
        }
    }

    /// Whether the kernel would find anything to do, and no free has to come first.
    pub fn work(&self) -> Work {
        let is_put_off = self.launches.frees > 0 && !self.holds_up_stream();
        match self.flight.busy {
            0 => Work::None,
            _ if !is_put_off && self.flight.can_begin() => Work::Now,
            _ => Work::Later,
        }
    }
}

impl Workload for Ledger {
    fn launches(&mut self) -> &mut Launches {
        &mut self.launches
    }

    fn is_idle(&self) -> bool {
        self.flight.is_idle()
    }

    fn holds_up_stream(&self) -> bool {
        self.flight.holds_up_stream()
    }

    fn ask_to_leave(&mut self) {
        self.flight.requests.leave(self.launches.id());
    }

    fn die(&mut self, error: Error) {
        self.outcomes.die(&mut self.flight, error);
    }
}
