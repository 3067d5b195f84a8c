//! The host's record of the submissions in one track.

use super::booking::Booking;
use perennial_device::protocol::ring::Command;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

pub(super) struct Track {
    /// They are taken out only at the front, which their [leases](super::lease) count on.
    pub bookings: VecDeque<Booking>,
    /// The sequence number of the next submission.
    pub next: u64,
    /// The last submission that may linger.
    lingerer: u64,
    /// The last submission that a CUDA stream waits for.
    pub for_stream: u64,
    /// For each buffer and bank: the last submission before number `indexed` that uses it, and the last
    /// that writes it. It is brought up to date only when a search needs it.
    users: FxHashMap<u64, [u64; 2]>,
    indexed: u64,
    /// How large `users` may grow before it is rebuilt without what is over.
    room: usize,
}

impl Track {
    pub fn new(first: u64) -> Self {
        Self {
            bookings: VecDeque::new(),
            next: first,
            lingerer: 0,
            for_stream: 0,
            users: FxHashMap::default(),
            indexed: 0,
            room: 0,
        }
    }

    /// The number of the oldest submission in flight, or of the next if there is none.
    pub fn head(&self) -> u64 {
        self.next - self.bookings.len() as u64
    }

    pub fn booking(&mut self, sequence: u64) -> Option<&mut Booking> {
        let index = sequence.checked_sub(self.head())?;
        self.bookings.get_mut(index as usize)
    }

    #[inline(always)]
    pub fn push(&mut self, booking: Booking) {
        debug_assert_eq!(booking.sequence, self.next, "it was placed under this lock");
        if booking.may_linger {
            self.lingerer = booking.sequence;
        }
        // It is changed only where it lies, as changing it first would take another copy.
        self.bookings.push_back(booking);
        let mut leases = self.bookings.iter_mut().rev().map(|it| &mut it.image);
        let own = leases.next().expect("it has just been pushed");
        // SAFETY: the earlier booking is taken out, and dropped, before this one.
        unsafe { own.secure(leases.next()) };
        self.next += 1;
    }

    /// Whether a submission in flight [may linger](Booking::may_linger).
    pub fn may_linger(&self) -> bool {
        self.lingerer >= self.head()
    }

    /// Marks a cancelled submission as void.
    pub fn void(&mut self, sequence: u64) {
        let booking = self
            .booking(sequence)
            .expect("its track has not come to it");
        debug_assert!(booking.command == Command::Cancel && !booking.is_void);
        booking.is_void = true;
        // `users` may name it, so the next search rebuilds that.
        self.room = 0;
    }

    /// The last submission that clashes with one which `touches` these, or zero.
    pub fn last_clash<T>(&mut self, touches: impl Fn() -> T) -> u64
    where
        T: Iterator<Item = (u64, bool)>,
    {
        match self.bookings.back() {
            Some(last) if last.clashes(touches()) => return last.sequence,
            _ if self.bookings.len() <= 1 => return 0,
            _ => self.index(),
        }
        let clash = |(id, writes): (u64, bool)| Some(self.users.get(&id)?[usize::from(!writes)]);
        let last = touches().filter_map(clash).max();
        last.filter(|&last| last >= self.head()).unwrap_or(0)
    }

    fn index(&mut self) {
        let is_rebuilt = self.users.len() >= self.room;
        if is_rebuilt {
            self.users.clear();
            self.indexed = 0;
        }
        let known = self.indexed.saturating_sub(self.head()) as usize;
        let mut fresh = self
            .bookings
            .range(known..)
            .filter(|booking| !booking.is_void)
            .peekable();
        while let Some(booking) = fresh.next() {
            // Of a run of replays of one plan, the last stands for all.
            let is_like = |next: &&Booking| next.bank_id() == booking.bank_id();
            if booking.bound().is_empty() && fresh.peek().is_some_and(is_like) {
                continue;
            }
            for (id, writes) in booking.names() {
                let users = self.users.entry(id).or_default();
                *users = [
                    booking.sequence,
                    if writes { booking.sequence } else { users[1] },
                ];
            }
        }
        self.indexed = self.next;
        if is_rebuilt {
            self.room = 2 * self.users.len() + 256;
        }
    }
}
