//! A broadcast starts a submission by giving each block of a partition the item of its rank, with no
//! tickets (rule 3).
//!
//! The front block first *announces* it with relaxed stores, so that workers can make their claims while
//! its fence is under way. It then *begins* it by storing the epoch, which a worker has to acquire before
//! it runs anything.

use super::ring::{self, Doorbell, PAYLOAD};
use crate::sys::{self, Word};
use perennial_shared::link::DOORBELL_WORDS;

/// How many words a worker polls: the [`Announcement`], the submission's number, and its doorbell. All but
/// the first have the low 16 bits of the broadcast's number as a tag, which shows whether they belong
/// together.
pub const WORDS: usize = 2 + DOORBELL_WORDS;

/// The cache line of the latest broadcast: the [`WORDS`], and then a word with the broadcast's number and
/// its bank's last epoch.
#[derive(Clone, Copy, Debug)]
pub struct Broadcast(pub(super) Word);

/// The first word of a broadcast, which says whom it concerns.
#[derive(Clone, Copy, Debug)]
pub struct Announcement(pub u64);

impl Announcement {
    /// The broadcast's number. It goes up by one for each, and wraps.
    #[inline(always)]
    #[must_use]
    pub fn number(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// Whether it has an item for the block of `rank` in `partition`.
    #[inline(always)]
    #[must_use]
    pub fn concerns(self, partition: u32, rank: u32) -> bool {
        (self.0 >> 16) as u32 & 0xff == partition && rank < u32::from(self.0 as u16)
    }

    /// Its submission's track.
    #[inline(always)]
    #[must_use]
    pub fn track(self) -> u32 {
        self.0 as u32 >> 24
    }

    /// Whether `word`, which is number `index` of the [`WORDS`], belongs to this broadcast.
    #[inline(always)]
    #[must_use]
    pub fn has(self, index: u32, word: u64) -> bool {
        (index == 0) | ring::is_of(word, self.number().into())
    }
}

/// The sequence number and the doorbell in the `words` of one broadcast.
#[inline(always)]
#[must_use]
pub fn unpack([_, sequence, bell @ ..]: [u64; WORDS]) -> (u64, Doorbell) {
    (sequence & PAYLOAD, ring::unpack(&bell))
}

impl Broadcast {
    /// One of the [`WORDS`], or the word after them.
    #[inline(always)]
    #[must_use]
    pub fn word(self, index: usize) -> Word {
        // SAFETY: `Map::broadcast` gave the start of a `Line` of the hub, which has sixteen words.
        unsafe { self.0.nth(index % 16) }
    }

    /// Says that submission `sequence` of `track`, whose doorbell is `words`, is about to begin as
    /// broadcast `number`. The front block calls it only while the workers have nothing to run.
    #[inline(always)]
    pub fn announce(self, number: u32, track: u32, sequence: u64, words: &[u64; DOORBELL_WORDS]) {
        let put = |index: usize, word: u64| {
            self.word(index)
                .store_relaxed_gpu(u64::from(number) << 48 | word & PAYLOAD);
        };
        put(1, sequence);
        (0..DOORBELL_WORDS).for_each(|index| put(2 + index, words[index]));
        let bell = ring::unpack(words);
        let whom = track << 24 | u32::from(bell.partition) << 16 | u32::from(bell.items);
        self.0
            .store_relaxed_gpu(u64::from(number) << 32 | u64::from(whom));
    }

    /// Begins the broadcast that has just been announced, in the epoch after `last` of its bank.
    #[inline(always)]
    pub fn begin(self, number: u32, last: u32) {
        // Release, GPU scope, for the store below: acquired by `epoch`. A release store could not start
        // until the caller's load of `last` had come back, but a separate fence can.
        sys::fence_release_gpu();
        self.word(WORDS)
            .store_relaxed_gpu(u64::from(number) << 32 | u64::from(last));
    }

    /// The epoch of broadcast `number`, which has an item for this block, if it has begun. The rest of the
    /// block may then touch the submission's memory, after the next barrier.
    #[inline(always)]
    #[must_use]
    pub fn epoch(self, number: u32) -> Option<u32> {
        // Acquire, GPU scope: pairs with `begin`.
        let word = self.word(WORDS).load_acquire_gpu();
        (Announcement(word).number() == number).then_some((word as u32).wrapping_add(1))
    }
}
