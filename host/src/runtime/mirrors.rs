//! The host's copies of small buffers, through which uploads and downloads travel with submissions
//! (rule 2 of the protocol).
//!
//! An upload only fills the buffer's *mirror*. Each submission that uses the buffer then carries the data in
//! its parcel, until one is known to have delivered it. A download is served from the mirror if that is
//! current, and else teaches it to ask for the buffer back next time.

use super::booking::{Booking, Name};
use super::flight::bits;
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
    /// The same for those that may give the next submission a duty. No other is looked at before its doorbell.
    due: u8,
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

    /// Whether the buffer's next writer is to return it.
    fn is_wanted(&self) -> bool {
        self.writers[0] + 1 == self.writers[1]
    }
}

/// What travels with one submission. The masks have a bit for each slot.
#[derive(Clone, Copy, Default)]
pub(super) struct Duties {
    delivers: u8,
    returns: u8,
    /// Whether it has to bring its track the list of what it returns.
    has_new_list: bool,
}

impl Duties {
    pub fn needs_parcel(self) -> bool {
        self.delivers != 0 || self.has_new_list
    }

    /// The flag for its doorbell, if it needs one.
    pub fn flag(self) -> u16 {
        if self.returns == 0 { 0 } else { flag::RETURNS }
    }

    /// How many buffers travel.
    pub fn count(self) -> u32 {
        self.delivers.count_ones() + self.returns.count_ones()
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
            due: 0,
            lists: Default::default(),
        }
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
        self.due |= 1 << index;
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
        self.due |= 1 << index;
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

    /// The mirrors whose slots have their bits in `mask`, each with its index.
    fn among(&self, mask: u8) -> impl Iterator<Item = (u32, &Mirror)> {
        bits(mask).filter_map(|index| Some((index, self.slots[index as usize].as_ref()?)))
    }

    /// The list of the buffers whose mirrors have their bits in `mask`.
    fn list(&self, mask: u8) -> List {
        let mut list = List::default();
        for (entry, (index, mirror)) in list.iter_mut().zip(self.among(mask)) {
            *entry = Return {
                from: mirror.address,
                mirror: index,
                words: mirror.bytes.div_ceil(4) as u32,
            };
        }
        list
    }

    /// What travels with `booking`, which has been placed.
    #[inline(always)]
    pub fn duties(&self, booking: &Booking) -> Duties {
        match self.due {
            0 => Duties::default(),
            _ => self.find_duties(booking),
        }
    }

    fn find_duties(&self, booking: &Booking) -> Duties {
        let mut duties = Duties::default();
        for (index, mirror) in self.among(self.due) {
            let Some(writes) = booking.writes(mirror.buffer) else {
                continue;
            };
            let follows =
                matches!(mirror.state, State::Sent((track, _)) if track == booking.name().0);
            duties.delivers |= u8::from(!follows && mirror.is_newer(&self.map)) << index;
            duties.returns |= u8::from(writes && mirror.is_wanted()) << index;
        }
        duties.has_new_list = duties.returns != 0
            && self.list(duties.returns) != self.lists[usize::from(booking.track)];
        duties
    }

    /// Packs what `booking` has to carry for its `duties`. It `is_first` if it has nothing to wait for.
    pub fn pack(&mut self, booking: &mut Booking, duties: Duties, is_first: bool) {
        let parcel = booking.parcel().expect("it has been given a parcel");
        let (start, mut rows) = (parcel.address() + booking.bell.parameters[1], 0);
        let mut put = |to: u64, is_again: bool, data: [u8; ROW_BYTES]| {
            let is_again = is_again.into();
            // SAFETY: a parcel has room for `most_rows`, and this one is not in flight yet.
            unsafe {
                (start as *mut Row)
                    .add(rows)
                    .write(Row { to, is_again, data })
            };
            rows += 1;
        };
        if duties.has_new_list {
            let (list, track) = (self.list(duties.returns), booking.name().0);
            put(self.map.returns(track), false, bytemuck::cast(list));
            self.lists[track as usize] = if is_first { list } else { List::default() };
        }
        for index in bits(duties.delivers) {
            let mirror = self.slots[index as usize].as_mut().expect("it has a duty");
            let is_again = mirror.state != State::Unsent { is_again: false };
            let addresses = (mirror.address..).step_by(ROW_BYTES);
            for (&data, to) in mirror.rows.iter().zip(addresses) {
                put(to, is_again, data);
            }
            mirror.state = match is_first {
                true => State::Sent(booking.name()),
                false => State::Unsent { is_again: true },
            };
        }
        booking.bell.parameters[2] = rows as u64;
    }

    pub fn is_empty(&self) -> bool {
        self.used == 0
    }

    /// Takes note of `booking`, which has rung with these `duties`.
    pub fn note(&mut self, booking: &Booking, duties: Duties) {
        self.due = 0;
        for index in bits(self.used) {
            let slot = &mut self.slots[index as usize];
            let Some(mirror) = slot else { continue };
            if booking.writes(mirror.buffer) == Some(true) {
                mirror.writers[0] = mirror.writers[0].saturating_add(1).min(LIFE);
                let (track, sequence) = booking.name();
                mirror.state = match duties.returns >> index & 1 {
                    0 => State::Stale,
                    _ => State::Returned(Returned::tag(track, sequence)),
                };
            }
            let is_newer = mirror.is_newer(&self.map);
            if !is_newer && matches!(mirror.state, State::Sent(_)) {
                mirror.state = State::Current;
            }
            self.due |= u8::from(is_newer || mirror.is_wanted()) << index;
            mirror.age = LIFE.min(mirror.age + 1);
            if mirror.age == LIFE && (!is_newer || mirror.storage.strong_count() == 0) {
                (*slot, self.used) = (None, self.used & !(1 << index));
            }
        }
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
