//! What the host remembers of one submission in flight.

use super::image::BANKS;
use super::lease::Lease;
use crate::backend::Allocation;
use crate::planner::{Effect, Use};
use perennial_device::protocol::Map;
use perennial_device::protocol::ring::{Command, Doorbell, Slot, flag};
use smallvec::SmallVec;

/// A submission's track, and its sequence number there.
pub(super) type Name = (u32, u64);

/// What a submission was given that its doorbell does not hold.
#[derive(Default)]
pub(super) struct Given {
    /// The buffers behind its bindings.
    pub bound: SmallVec<[Use; 4]>,
    /// The same, as [`by_identity`](crate::planner::by_identity) gives them.
    pub sorted: SmallVec<[(u64, Effect); 4]>,
    /// Its parameters if they are large, and the small buffers that travel with it.
    pub parcel: Option<Allocation>,
}

/// A submission that is not yet known to be over.
pub(super) struct Booking {
    /// The identity of its plan.
    pub plan: u64,
    pub image: Lease,
    pub given: Option<Box<Given>>,
    pub bell: Doorbell,
    pub track: u8,
    pub sequence: u64,
    /// Its place among the submissions of all tracks.
    pub serial: u64,
    /// Which of its plan's banks it uses. Every image of the plan counts as having the same ones.
    pub bank: u8,
    pub command: Command,
    /// Whether its failure, and what follows from that, has been recorded.
    pub is_settled: bool,
    /// Whether it is sure never to begin, though its track has yet to come to it. It clashes with nothing.
    pub is_void: bool,
    pub has_handle: bool,
    /// Whether it may never end, or waits for one in another track that may not.
    pub may_linger: bool,
}

/// Names bank number `index` of the plan `source` as if it were a buffer.
pub(super) fn bank_id(source: u64, index: usize) -> u64 {
    !(source * BANKS as u64 + index as u64)
}

/// The parameters of a submission: in the `words` of its doorbell, or in its `parcel` if it has one.
pub(super) fn parameters<'a>(words: &'a [u64; 4], parcel: Option<&'a Allocation>) -> &'a [u8] {
    match parcel {
        // SAFETY: a parcel starts with this many bytes of parameters. The device only reads them, and the
        // host writes them only through the submission that is borrowed here.
        Some(parcel) => unsafe {
            std::slice::from_raw_parts(parcel.address() as *const u8, words[1] as usize)
        },
        None => bytemuck::bytes_of(words),
    }
}

impl Booking {
    pub fn name(&self) -> Name {
        (self.track.into(), self.sequence)
    }

    pub fn slot(&self, map: &Map) -> Slot {
        map.slot(self.track.into(), self.sequence)
    }

    /// Whether its doorbell has this [`flag`].
    pub fn has(&self, flag: u16) -> bool {
        self.bell.has(flag)
    }

    /// Changes its command, which the caller has yet to write to its slot. One that `is_queued` may become
    /// void, and then others use its bank and its buffers. So its parcel must no longer be delivered.
    pub fn cancel(&mut self, is_queued: bool) {
        debug_assert_eq!(self.command, Command::Run);
        self.command = Command::Cancel;
        if is_queued {
            self.bell.flags &= !flag::PARCEL;
        }
    }

    pub fn bound(&self) -> &[Use] {
        self.given.as_ref().map_or(&[], |given| &given.bound)
    }

    pub fn parcel(&self) -> Option<&Allocation> {
        self.given.as_ref()?.parcel.as_ref()
    }

    pub fn uses(&self) -> impl Iterator<Item = &Use> {
        self.image.program.inputs.buffers.iter().chain(self.bound())
    }

    pub fn bank_id(&self) -> u64 {
        bank_id(self.plan, self.bank.into())
    }

    /// All that it [names](Self::names), and each buffer that shares memory with one of those. Of two
    /// submissions, it is enough that one is asked for this, and the later knows all of the earlier's buffers.
    pub fn touches(&self) -> impl Iterator<Item = (u64, bool)> {
        self.names().chain(self.overlapping())
    }

    fn overlapping(&self) -> impl Iterator<Item = (u64, bool)> {
        self.uses().flat_map(|(storage, effect)| {
            storage
                .overlapping()
                .into_iter()
                .map(|id| (id, effect.writes))
        })
    }

    /// Whether it writes any memory of the buffer `id`, if it uses any.
    pub fn affects(&self, id: u64) -> Option<bool> {
        let shared = self.overlapping().filter(|(other, _)| *other == id);
        self.writes(id).max(shared.map(|(_, writes)| writes).max())
    }

    /// Its bank and its buffers, each with whether it writes that.
    pub fn names(&self) -> impl Iterator<Item = (u64, bool)> {
        let buffers = self
            .uses()
            .map(|(storage, effect)| (storage.id, effect.writes));
        [(self.bank_id(), true)].into_iter().chain(buffers)
    }

    /// Whether it writes the buffer or bank `id`, if it uses that.
    #[inline]
    pub fn writes(&self, id: u64) -> Option<bool> {
        if id == self.bank_id() {
            return Some(true);
        }
        let sorted = self.given.as_ref().map_or(&[][..], |given| &given.sorted);
        let bound = || {
            let found = sorted.binary_search_by_key(&id, |(id, _)| *id).ok();
            found.map(|index| sorted[index].1)
        };
        // A buffer that is used twice is only read.
        let effect = self.image.program.inputs.effect_on(id).or_else(bound);
        effect.map(|effect| effect.writes)
    }

    /// Whether it has to be ordered with one that `touches` these.
    pub fn clashes(&self, mut touches: impl Iterator<Item = (u64, bool)>) -> bool {
        !self.is_void
            && touches.any(|(id, writes)| self.writes(id).is_some_and(|own| own || writes))
    }
}
