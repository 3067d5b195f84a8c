//! The host's copies of small buffers, through which uploads and downloads travel with submissions
//! (rule 2 of the protocol).
//!
//! An upload only fills the buffer's *mirror*. Each submission that uses the buffer then carries the data in
//! its parcel, until one is known to have delivered it. A download is served from the mirror if that is
//! current, and else teaches it to ask for the buffer back next time.

use super::booking::{Booking, Name};
use crate::data::Storage;
use perennial_device::protocol::Map;
use perennial_device::protocol::ring::flag;
use perennial_device::protocol::wire::Returned;
use perennial_shared::TRACKS;
use perennial_shared::hub::Return;
use perennial_shared::link::{MIRRORS, ROW_BYTES, Row};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

/// Submissions after which a mirror that the host has not used is given up, so that they need not look at it.
const LIFE: u32 = 1024;
/// Looks at a returned buffer that has not all come, before it is copied from the device instead. Its words
/// are less than a microsecond behind the end of their submission.
const TRIES: u32 = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// The device has newer data.
    Stale,
    /// The mirror has newer data. A submission in flight may have been given it, or none.
    Unsent { is_again: bool },
    /// The same, but this submission will deliver it, even if it is cancelled.
    Sent(Name),
    /// The buffer's last writer returns it, in words with this tag.
    Returned(u32),
    /// Both are the same.
    Current,
}

struct Mirror {
    storage: Weak<Storage>,
    buffer: u64,
    address: u64,
    bytes: usize,
    /// Whole rows, as the buffer's allocation is.
    rows: Vec<[u8; ROW_BYTES]>,
    state: State,
    /// Submissions that have written the buffer since the last download, and between the last two. When
    /// the first comes to equal the second, the buffer is returned.
    writers: [u32; 2],
    /// Submissions since the host last used it.
    age: u32,
}

/// Buffers to return, and then empty entries.
type List = [Return; MIRRORS];

pub(super) struct Mirrors {
    map: Map,
    slots: [Option<Mirror>; MIRRORS],
    /// A bit for each slot that is in use.
    used: u8,
    /// For each track: the list of buffers to return that its next submission is sure to find on the device.
    /// It is empty if that is not known.
    lists: [List; TRACKS],
}

impl Mirror {
    fn data(&mut self) -> &mut [u8] {
        &mut self.rows.as_flattened_mut()[..self.bytes]
    }

    /// Fills it from the words that the device has returned to mirror `index`, if they all have `tag`.
    fn take_returned(&mut self, map: &Map, index: u32, tag: u32) -> bool {
        let (words, _) = self.rows.as_flattened_mut().as_chunks_mut();
        let (words, returned) = (&mut words[..self.bytes.div_ceil(4)], map.mirror(index));
        (0..TRIES).any(|_| returned.take(tag, words))
    }

    fn is_newer(&self, map: &Map) -> bool {
        match self.state {
            State::Sent((track, sequence)) => map.track(track).finished() < sequence,
            state => matches!(state, State::Unsent { .. }),
        }
    }

    /// If `booking` uses the buffer: whether it has to deliver the mirror, and whether it returns the buffer.
    fn duties(&self, map: &Map, booking: &Booking) -> Option<[bool; 2]> {
        let returns = booking.writes(self.buffer)? && self.writers[0] + 1 == self.writers[1];
        let follows = matches!(self.state, State::Sent((track, _)) if track == booking.name().0);
        Some([!follows && self.is_newer(map), returns])
    }
}

/// The most rows that a submission with this many buffers and bindings can have.
pub(super) fn most_rows(buffers: usize) -> usize {
    1 + buffers.min(MIRRORS) * perennial_shared::link::MIRROR_BYTES / ROW_BYTES
}

impl Mirrors {
    pub fn new(map: Map) -> Self {
        Self {
            map,
            slots: Default::default(),
            used: 0,
            lists: Default::default(),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.used == 0
    }

    fn find(&self, buffer: u64) -> Option<usize> {
        let has =
            |slot: &Option<Mirror>| slot.as_ref().is_some_and(|mirror| mirror.buffer == buffer);
        self.slots.iter().position(has)
    }

    /// Copies a part of `buffer`, which nothing is writing, from its mirror. Says whether there is a current one.
    pub fn read(&mut self, buffer: u64, start: usize, out: &mut [u8]) -> bool {
        let Some(index) = self.find(buffer) else {
            return false;
        };
        let mirror = self.slots[index].as_mut().expect("it has been found");
        if mirror.writers[0] != 0 {
            mirror.writers = [0, mirror.writers[0]];
        }
        mirror.age = 0;
        if let State::Returned(tag) = mirror.state {
            let has_come = mirror.take_returned(&self.map, index as u32, tag);
            mirror.state = if has_come {
                State::Current
            } else {
                State::Stale
            };
        }
        let is_current = mirror.state != State::Stale;
        if is_current {
            out.copy_from_slice(&mirror.data()[start..][..out.len()]);
        }
        is_current
    }

    /// Puts all the `data` of `storage`, which nothing is changing, in a mirror, and says whether it could.
    /// The data `is_new` unless it came from the device.
    pub fn fill(&mut self, storage: &Arc<Storage>, data: &[u8], is_new: bool) -> bool {
        // Relaxed: whoever sets it takes the lock next, and removes the mirror.
        if storage.is_exposed.load(Ordering::Relaxed) {
            return false;
        }
        let Some(index) = self.find(storage.id).or_else(|| self.vacate()) else {
            return false;
        };
        self.used |= 1 << index;
        let mirror = self.slots[index].get_or_insert_with(|| Mirror {
            storage: Arc::downgrade(storage),
            buffer: storage.id,
            address: storage.memory.address(),
            bytes: storage.bytes,
            rows: vec![[0; ROW_BYTES]; storage.bytes.div_ceil(ROW_BYTES)],
            state: State::Stale,
            writers: [0, (!is_new).into()],
            age: 0,
        });
        debug_assert!(
            is_new || !mirror.is_newer(&self.map),
            "an upload would be lost"
        );
        mirror.age = 0;
        mirror.state = if is_new {
            State::Unsent { is_again: false }
        } else {
            State::Current
        };
        mirror.data().copy_from_slice(data);
        true
    }

    /// Gives an empty slot, for which it gives up the oldest mirror that it can, if it must.
    fn vacate(&mut self) -> Option<usize> {
        let age = |index: usize| match &self.slots[index] {
            Some(mirror) if mirror.storage.strong_count() > 0 => {
                (!mirror.is_newer(&self.map)).then_some(mirror.age)
            }
            _ => Some(u32::MAX),
        };
        let (_, index) = (0..MIRRORS)
            .filter_map(|index| Some((age(index)?, index)))
            .max()?;
        self.slots[index] = None;
        Some(index)
    }

    /// The data of `buffer`, if the device may not have it yet.
    pub fn unsent(&mut self, buffer: u64) -> Option<Vec<u8>> {
        let index = self.find(buffer)?;
        let mirror = self.slots[index].as_mut()?;
        mirror.is_newer(&self.map).then(|| mirror.data().to_vec())
    }

    /// Gives up the mirror of `buffer`, whose data the device has.
    pub fn remove(&mut self, buffer: u64) {
        if let Some(index) = self.find(buffer) {
            (self.slots[index], self.used) = (None, self.used & !(1 << index));
        }
    }

    /// Whether `booking` has a mirror to deliver, and which buffers it returns.
    fn duties(&self, booking: &Booking) -> (bool, List) {
        let (mut delivers_any, mut list, mut count) = (false, List::default(), 0);
        for (slot, index) in self.slots.iter().zip(0..) {
            let Some(mirror) = slot else { continue };
            let [delivers, returns] = mirror.duties(&self.map, booking).unwrap_or_default();
            delivers_any |= delivers;
            if returns {
                list[count] = Return {
                    from: mirror.address,
                    mirror: index,
                    words: mirror.bytes.div_ceil(4) as u32,
                };
                count += 1;
            }
        }
        (delivers_any, list)
    }

    /// Whether `booking` has to bring its track this `list`.
    fn is_new(&self, list: &List, booking: &Booking) -> bool {
        list[0].words != 0 && *list != self.lists[usize::from(booking.track)]
    }

    /// Whether `booking` has anything to carry to the device.
    pub fn needs_parcel(&self, booking: &Booking) -> bool {
        let (delivers, list) = self.duties(booking);
        delivers || self.is_new(&list, booking)
    }

    /// Takes note of `booking`, and packs what it [has to carry](Self::needs_parcel). It `is_first` if it has
    /// nothing to wait for. Gives the number of buffers that travel.
    pub fn pack(&mut self, booking: &mut Booking, is_first: bool) -> u32 {
        let (map, mut rows, mut travelling) = (self.map, 0, 0);
        let start = booking
            .parcel()
            .map(|parcel| parcel.address() + booking.bell.parameters[1]);
        let mut put = |to: u64, is_again: bool, data: [u8; ROW_BYTES]| {
            let (start, is_again) = (start.expect("it has been given a parcel"), is_again.into());
            // SAFETY: a parcel has room for `most_rows`, and this one is not in flight yet.
            unsafe {
                (start as *mut Row)
                    .add(rows)
                    .write(Row { to, is_again, data })
            };
            rows += 1;
        };
        let (list, (track, sequence)) = (self.duties(booking).1, booking.name());
        if self.is_new(&list, booking) {
            put(map.returns(track), false, bytemuck::cast(list));
            self.lists[track as usize] = if is_first { list } else { List::default() };
        }
        for (slot, index) in self.slots.iter_mut().zip(0..) {
            let Some(mirror) = slot else { continue };
            if let Some([delivers, is_returned]) = mirror.duties(&map, booking) {
                if delivers {
                    let is_again = mirror.state != State::Unsent { is_again: false };
                    for (&data, to) in mirror
                        .rows
                        .iter()
                        .zip((mirror.address..).step_by(ROW_BYTES))
                    {
                        put(to, is_again, data);
                    }
                    travelling += 1;
                    mirror.state = match is_first {
                        true => State::Sent(booking.name()),
                        false => State::Unsent { is_again: true },
                    };
                }
                if booking.writes(mirror.buffer) == Some(true) {
                    mirror.writers[0] = mirror.writers[0].saturating_add(1).min(LIFE);
                    mirror.state = State::Stale;
                }
                if is_returned {
                    mirror.state = State::Returned(Returned::tag(track, sequence));
                    booking.bell.flags |= flag::RETURNS;
                    travelling += 1;
                }
            }
            mirror.age = LIFE.min(mirror.age + 1);
            if mirror.age == LIFE && (!mirror.is_newer(&map) || mirror.storage.strong_count() == 0)
            {
                (*slot, self.used) = (None, self.used & !(1 << index));
            }
        }
        if rows != 0 {
            booking.bell.parameters[2] = rows as u64;
        }
        travelling
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use bytemuck::Zeroable;
    use perennial_shared::hub::Launch;
    use perennial_shared::link::Link;

    #[test]
    fn a_returned_buffer_is_taken_only_if_every_word_has_its_tag() {
        let mut link = vec![0u64; size_of::<Link>() / 8];
        let launch = Launch {
            link: link.as_mut_ptr() as u64,
            ..Launch::zeroed()
        };
        // SAFETY: only the link is used, and it outlives the map.
        let map = unsafe { Map::new(launch) };
        let mut mirror = Mirror {
            storage: Weak::new(),
            buffer: 1,
            address: 0,
            bytes: 5,
            rows: vec![[0; ROW_BYTES]],
            state: State::Returned(7),
            writers: [0; 2],
            age: 0,
        };
        map.mirror(2).send(0, 7, 0x0403_0201);
        map.mirror(2).send(1, 6, 9);
        assert!(!mirror.take_returned(&map, 2, 7));
        map.mirror(2).send(1, 7, 5);
        assert!(mirror.take_returned(&map, 2, 7));
        assert_eq!(mirror.data(), [1, 2, 3, 4, 5]);
    }
}
