//! The pool through which a node's tasks hand spawned children to the blocks that run them (rule 9).

use crate::sys::Word;
use perennial_shared::view;

const ONE_FINISHED: u64 = 1 << 32;

/// The pool of one node in one epoch. Each slot is used at most once in an epoch.
#[derive(Clone, Copy, Debug)]
pub struct Pool {
    layout: view::Pool,
    epoch: u32,
}

/// What will become of a ticket whose child is not there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prospect {
    /// Every child has finished, and every item has finished its tiles of the parent. So no task is left
    /// that could spawn.
    Drained,
    /// Its spawner has taken the slot, and is filling it.
    Coming,
    /// A task may yet spawn it.
    Unknown,
}

impl Pool {
    /// # Safety
    /// `layout` describes a pool that outlives every use of the result, and every user of the pool
    /// in the epoch before `epoch` has finished.
    #[inline(always)]
    #[must_use]
    pub unsafe fn new(layout: view::Pool, epoch: u32) -> Self {
        Self { layout, epoch }
    }

    /// The two words of the header of `epoch`. The first counts spawned children in its low half, and
    /// finishes in its high half. The second is the next ticket.
    #[inline(always)]
    fn header(self, epoch: u32) -> (Word, Word) {
        let header = self.layout.address + u64::from(epoch & 1) * view::Pool::HEADER;
        // SAFETY: both words lie in one of the pool's two headers, and the caller of `new` keeps the pool
        // alive.
        unsafe { (Word::at(header), Word::at(header + view::Pool::HEADER / 2)) }
    }

    /// The flag and the payload of a slot.
    #[inline(always)]
    fn slot(self, index: u32) -> Option<(Word, *mut u8)> {
        let slot = self.layout.address
            + 2 * view::Pool::HEADER
            + u64::from(index) * u64::from(self.layout.stride);
        (index < self.layout.capacity).then(|| {
            // SAFETY: the index is below the capacity, so the slot is in the pool, which the caller of
            // `new` keeps alive.
            let full = unsafe { Word::at(slot) };
            (full, (slot + view::Pool::PAYLOAD) as *mut u8)
        })
    }

    /// Adds a child, whose payload `write` stores. Says whether there was room.
    #[inline(always)]
    #[must_use]
    pub fn push(self, write: impl FnOnce(*mut u8)) -> bool {
        let index = self.header(self.epoch).0.fetch_add_relaxed_gpu(1) as u32;
        let Some((full, payload)) = self.slot(index) else {
            return false;
        };
        write(payload);
        // Release, GPU scope: acquired by `take`.
        full.store_release_gpu(1);
        true
    }

    /// Draws the number of the next child to run. That child may not have been spawned yet, and may never
    /// be.
    #[inline(always)]
    #[must_use]
    pub fn draw(self) -> u32 {
        self.header(self.epoch).1.fetch_add_relaxed_gpu(1) as u32
    }

    /// Says that a child, or one item's share of the parent, has finished.
    #[inline(always)]
    pub fn finish(self) {
        // Release, GPU scope: acquired by `prospect`.
        self.header(self.epoch).0.add_release_gpu(ONE_FINISHED);
    }

    /// The payload of child number `ticket`, if it has been spawned.
    #[inline(always)]
    #[must_use]
    pub fn take(self, ticket: u32) -> Option<*const u8> {
        let (full, payload) = self.slot(ticket)?;
        // Acquire, GPU scope: pairs with `push`.
        (full.load_acquire_gpu() != 0).then(|| {
            full.store_relaxed_gpu(0);
            payload.cast_const()
        })
    }

    /// What a taker that has found no child number `ticket` has to expect. `items` share the pool.
    #[inline(always)]
    #[must_use]
    pub fn prospect(self, ticket: u32, items: u32) -> Prospect {
        // Acquire, GPU scope: pairs with `finish`.
        let tally = self.header(self.epoch).0.load_acquire_gpu();
        if (tally >> 32) as u32 == (tally as u32).wrapping_add(items) {
            Prospect::Drained
        } else if tally as u32 > ticket {
            Prospect::Coming
        } else {
            Prospect::Unknown
        }
    }

    /// Clears the header that the next epoch will use. One item does it in each epoch.
    #[inline(always)]
    pub fn clear_next_header(self) {
        let (tally, tickets) = self.header(self.epoch ^ 1);
        tally.store_relaxed_gpu(0);
        tickets.store_relaxed_gpu(0);
    }
}
