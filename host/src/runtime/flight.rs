//! The submissions in flight, track by track: the host's record of what it has put in the rings.

use super::booking::{Booking, Given, Name};
use super::prefetch;
use super::requests::Requests;
use super::track::Track;
use perennial_device::protocol::Map;
use perennial_device::protocol::ring::{Command, Doorbell, flag};
use perennial_shared::TRACKS;
use perennial_shared::link::Row;

/// How many slots ahead a doorbell's cache line is fetched. The device had it last, a lap ago, and
/// will not poll it for a while yet.
const LOOKAHEAD: u64 = 4;

/// For each track, a submission that has to end first, or zero.
pub(super) type After = [u64; TRACKS];

/// The indices of the bits that are set in `mask`.
#[inline]
pub(super) fn bits<T: Into<u32>>(mask: T) -> impl Iterator<Item = u32> + use<T> {
    let mut left = mask.into();
    std::iter::from_fn(move || {
        let index = (left != 0).then(|| left.trailing_zeros())?;
        left &= left - 1;
        Some(index)
    })
}

pub(super) struct Flight {
    pub map: Map,
    pub tracks: [Track; TRACKS],
    /// A bit for each track with anything in flight.
    pub busy: u32,
    /// Submissions so far, in all tracks.
    pub submissions: u64,
    pub requests: Requests,
    /// Whether any submission has ever waited for a CUDA stream, or a stream for one.
    pub uses_streams: bool,
    /// Whether any has ever been entered without its doorbell being rung.
    pub has_gates: bool,
    /// Empty boxes from submissions that are over, so that new ones need not allocate.
    #[allow(clippy::vec_box, reason = "it is the boxes that are kept")]
    pub spare: Vec<Box<Given>>,
}

impl Flight {
    /// Sets up the rings of `map`. The first submission of each track has the number `first`.
    pub fn new(map: Map, first: u64) -> Self {
        let capacity = u64::from(map.launch().capacity);
        for track in 0..TRACKS as u32 {
            // As if a lap had been run, so that no slot's tag is one that is still to come.
            for sequence in first..first + capacity {
                let slot = map.slot(track, sequence.wrapping_sub(capacity));
                slot.ring(&Doorbell::default(), Command::Run);
            }
            map.track(track).finish(first - 1);
        }
        Self {
            map,
            tracks: std::array::from_fn(|_| Track::new(first)),
            busy: 0,
            submissions: 0,
            requests: Requests::new(map.request()),
            uses_streams: false,
            has_gates: false,
            // A submission takes its box before the last one is retired, so a plain loop needs two.
            spare: vec![Box::default(), Box::default()],
        }
    }

    /// The tracks with anything in flight.
    pub fn busy_tracks(&self) -> impl Iterator<Item = u32> + use<> {
        bits(self.busy)
    }

    pub fn is_idle(&self) -> bool {
        self.busy == 0
    }

    /// Every submission in flight, track by track.
    pub fn bookings(&self) -> impl Iterator<Item = &Booking> {
        self.tracks.iter().flat_map(|track| &track.bookings)
    }

    pub fn booking(&mut self, (track, sequence): Name) -> Option<&mut Booking> {
        self.tracks[track as usize].booking(sequence)
    }

    /// Whether the submission before this one in its track has yet to end, so that this has not begun.
    #[inline]
    pub fn is_queued(&self, (track, sequence): Name) -> bool {
        self.map.track(track).finished() + 1 < sequence
    }

    /// Whether a submission is over, or is sure never to begin.
    pub fn has_ended(&mut self, name: Name) -> bool {
        self.map.track(name.0).finished() >= name.1
            || self.booking(name).is_some_and(|it| it.is_void)
    }

    /// Takes note of a submission that has just been [pushed](Track::push).
    #[inline(always)]
    pub fn note(&mut self, (track, sequence): Name) {
        self.submissions += 1;
        debug_assert_eq!(
            self.booking((track, sequence)).map(|it| it.serial),
            Some(self.submissions),
            "it was made under this lock"
        );
        self.busy |= 1 << track;
        let ahead = self.map.slot(track, sequence + LOOKAHEAD);
        prefetch::line(ahead.word(0).address());
        self.requests.poll(self.busy.ilog2() as u8 + 1);
    }

    /// Forgets the submissions that are over.
    #[inline]
    pub fn retire(&mut self) {
        for track in self.busy_tracks() {
            let finished = self.map.track(track).finished();
            let bookings = &mut self.tracks[track as usize].bookings;
            // They are dropped where they lie, as popping would copy each.
            let mut over = 0;
            for booking in (bookings.iter_mut()).take_while(|booking| booking.sequence <= finished)
            {
                over += 1;
                if let Some(mut given) = booking.given.take() {
                    given.bound.clear();
                    if let Some(parcel) = given.parcel.take() {
                        // The device has read it, and the next submission is likely to fill as much of it.
                        let [start, bytes, rows, _] = booking.bell.parameters;
                        prefetch::for_writing(start, bytes + rows * size_of::<Row>() as u64);
                        booking.image.source.parcels().push(parcel);
                    }
                    self.spare.push(given);
                }
            }
            bookings.drain(..over);
            self.busy &= !(u32::from(bookings.is_empty()) << track);
        }
    }

    /// For each track, its last submission that clashes with one which `touches` these.
    pub fn after<T: Iterator<Item = (u64, bool)>>(&mut self, touches: impl Fn() -> T) -> After {
        let mut after = [0; TRACKS];
        for track in self.busy_tracks() {
            after[track as usize] = self.tracks[track as usize].last_clash(&touches);
        }
        after
    }

    /// What one who uses the buffer or bank `id` has to wait for.
    pub fn after_user(&mut self, id: u64, writes: bool) -> After {
        self.retire();
        self.after(|| [(id, writes)].into_iter())
    }

    /// What the host has to wait for before it uses `storage`.
    pub fn after_host(&mut self, storage: &crate::data::Storage, writes: bool) -> After {
        self.retire();
        let overlapping = storage.overlapping();
        self.after(|| {
            overlapping
                .iter()
                .chain([&storage.id])
                .map(|&id| (id, writes))
        })
    }

    /// Has each submission that waits for a void one wait for the last before it that it clashes with.
    pub fn skip_void(&mut self) {
        for booking in self.bookings().filter(|booking| booking.has(flag::AFTER)) {
            let slot = booking.slot(&self.map);
            let mut after = slot.after();
            for (last, other) in after.iter_mut().zip(&self.tracks) {
                let count = (*last + 1).saturating_sub(other.head()) as usize;
                let mut earlier = other.bookings.range(..count).rev().peekable();
                if earlier.peek().is_some_and(|last| last.is_void) {
                    let clash = earlier.find(|earlier| earlier.clashes(booking.touches()));
                    *last = clash.map_or(0, |clash| clash.sequence);
                }
            }
            slot.set_after(&after);
        }
        // The front block reads an after-list again only at a recall.
        self.requests.recall();
    }

    /// The tracks, and their submissions, that the head of `track` is still waiting for.
    pub fn awaited(&self, track: u32) -> impl Iterator<Item = (u32, u64)> {
        let waits = |head: &&Booking| head.has(flag::AFTER) && head.command == Command::Run;
        let head = self.tracks[track as usize].bookings.front().filter(waits);
        let after = head.map_or([0; TRACKS], |head| head.slot(&self.map).after());
        let is_to_come = |&(track, sequence): &_| self.map.track(track).finished() < sequence;
        (0..).zip(after).filter(is_to_come)
    }

    /// Whether the front block would find a submission that waits for nothing.
    pub fn can_begin(&self) -> bool {
        self.busy_tracks().any(|track| {
            let head = self.tracks[track as usize].head();
            self.map.slot(track, head).has_rung() && self.awaited(track).next().is_none()
        })
    }

    /// Whether `track` holds work that may keep what is put behind it waiting for ever.
    pub fn may_linger(&self, track: u32) -> bool {
        self.tracks[track as usize].may_linger() || self.gates(track).next().is_some()
    }

    /// The *gates* of `track`: the submissions whose doorbells have yet to be rung, by a CUDA stream or by a thread
    /// that is asking after one.
    pub fn gates(&self, track: u32) -> impl Iterator<Item = &Booking> {
        let bookings = self.tracks[track as usize].bookings.iter();
        let bookings = bookings.take_while(|_| self.has_gates);
        bookings.filter(|booking| !booking.slot(&self.map).has_rung())
    }

    /// Whether a CUDA stream is waiting for a submission that is not over.
    pub fn holds_up_stream(&self) -> bool {
        self.busy_tracks()
            .any(|track| self.map.track(track).finished() < self.tracks[track as usize].for_stream)
    }
}
