//! A broadcast starts a submission by giving each block of a partition the item of its rank, with no
//! tickets (rule 3).
//!
//! The front block first *announces* it with relaxed stores, so that workers can make their claims while
//! its fence is under way. It then *begins* it by storing the epoch, which a worker has to acquire before
//! it runs anything. Until then it can *withdraw* it.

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

/// What has become of a broadcast.
#[derive(Clone, Copy, Debug)]
pub struct Fate {
    /// Whether it has begun, or has been withdrawn.
    pub is_settled: bool,
    /// Its epoch, if it has begun. The rest of the block may then touch the submission's memory, after the next barrier.
    pub epoch: Option<u32>,
}

/// The announcement or the epoch's word of broadcast `number`, which says `what`.
#[inline(always)]
fn numbered(number: u32, what: u32) -> u64 {
    u64::from(number) << 32 | u64::from(what)
}

impl Announcement {
    /// The broadcast's number. It goes up by one for each, or by two after a withdrawal, and wraps.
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
        self.0 as u32 >> 24 & 0x7f
    }

    /// Whether the host has only knocked. The broadcast then begins a little later, or is withdrawn.
    #[inline(always)]
    #[must_use]
    pub fn is_early(self) -> bool {
        self.0 as u32 >> 31 != 0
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
    pub fn announce(
        self,
        number: u32,
        track: u32,
        sequence: u64,
        words: &[u64; DOORBELL_WORDS],
        is_early: bool,
    ) {
        let put = |index: usize, word: u64| {
            self.word(index)
                .store_relaxed_gpu(u64::from(number) << 48 | word & PAYLOAD);
        };
        put(1, sequence);
        (0..DOORBELL_WORDS).for_each(|index| put(2 + index, words[index]));
        let bell = ring::unpack(words);
        let whom = u32::from(bell.partition) << 16 | u32::from(bell.items);
        let whom = u32::from(is_early) << 31 | track << 24 | whom;
        self.0.store_relaxed_gpu(numbered(number, whom));
    }

    /// Begins the broadcast that has just been announced, in the epoch after `last` of its bank.
    #[inline(always)]
    pub fn begin(self, number: u32, last: u32) {
        // Release, GPU scope, for the store below: acquired by `fate`. A release store could not start
        // until the caller's load of `last` had come back, but a separate fence can.
        sys::fence_release_gpu();
        self.word(WORDS).store_relaxed_gpu(numbered(number, last));
    }

    /// As [`begin`](Self::begin), for a light submission, if this thread has made its fence already. What the host or a
    /// stream has written to device memory since then is in the L2 cache, and needs none.
    #[inline(always)]
    pub fn begin_lightly(self, number: u32, last: u32) {
        self.word(WORDS).store_light_gpu(numbered(number, last));
    }

    /// Takes back broadcast `number`, which has not begun. That uses up the next number, which it gives.
    #[inline(always)]
    #[must_use]
    pub fn withdraw(self, number: u32) -> u32 {
        let next = number.wrapping_add(1);
        self.word(WORDS).store_relaxed_gpu(numbered(next, 0));
        next
    }

    /// What has become of broadcast `number`, which has an item for this block. One that has begun is not followed by another
    /// until this block has retired that, so a later number means that it never will.
    #[inline(always)]
    #[must_use]
    pub fn fate(self, number: u32) -> Fate {
        // Acquire, GPU scope: pairs with `begin` and `begin_lightly`.
        let word = self.word(WORDS).load_acquire_gpu();
        let since = Announcement(word).number().wrapping_sub(number) as i32;
        Fate {
            is_settled: since >= 0,
            epoch: (since == 0).then_some((word as u32).wrapping_add(1)),
        }
    }
}
