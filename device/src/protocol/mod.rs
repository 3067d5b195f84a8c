//! Every word that two parties share, and the orders and scopes that make it safe.
//!
//! `README.md` beside this file describes the protocol, and numbers the rules that comments cite.

pub mod board;
pub mod broadcast;
pub mod channel;
pub mod counter;
#[cfg(all(test, loom))]
mod models;
pub mod pool;
pub mod queue;
pub mod ring;
pub mod track;
pub mod wire;

use crate::sys::Word;
use core::mem::offset_of;
use perennial_shared::block::{CLAIMS, Record};
use perennial_shared::hub::{self, Event, Hub, Launch};
use perennial_shared::link::{Link, MIRROR_BYTES, MIRRORS, Slot, TIMES};
use perennial_shared::{Line, PARTITIONS, TRACKS};

/// Finds the shared words of one runtime, for the host and for the blocks. A track, a partition, a mirror
/// or a claim is taken modulo their number, so no such index can lead outside the runtime's memory.
#[derive(Clone, Copy, Debug)]
pub struct Map(Launch);

impl Map {
    /// # Safety
    /// The addresses in `launch` are as its fields describe, and outlive every use of the result.
    #[inline(always)]
    #[must_use]
    pub unsafe fn new(launch: Launch) -> Self {
        Self(launch)
    }

    /// The kernel's argument, which has the addresses and the sizes.
    #[inline(always)]
    #[must_use]
    pub fn launch(&self) -> &Launch {
        &self.0
    }

    #[inline(always)]
    fn word(base: u64, offset: usize) -> Word {
        // SAFETY: each caller passes an address of the launch, which the caller of `new` keeps alive, and
        // the offset of a word in the structure there.
        unsafe { Word::at(base + offset as u64) }
    }

    #[inline(always)]
    fn in_track(&self, track: u32, offset: usize) -> Word {
        let track = track as usize % TRACKS * size_of::<hub::Track>();
        Self::word(self.0.hub, offset_of!(Hub, tracks) + track + offset)
    }

    /// The board of `partition`.
    #[inline(always)]
    #[must_use]
    pub fn board(&self, partition: u32) -> board::Board {
        let line = partition as usize % PARTITIONS * size_of::<Line>();
        board::Board(Self::word(self.0.hub, offset_of!(Hub, boards) + line))
    }

    /// The latest broadcast.
    #[inline(always)]
    #[must_use]
    pub fn broadcast(&self) -> broadcast::Broadcast {
        broadcast::Broadcast(Self::word(self.0.hub, offset_of!(Hub, broadcast)))
    }

    /// Counts `event`. It orders nothing, so the models leave out all but the one that they wait for.
    #[inline(always)]
    pub fn count(&self, event: Event) {
        if !cfg!(loom) || matches!(event, Event::Knock) {
            self.events(event).add_relaxed_gpu(1);
        }
    }

    #[inline(always)]
    fn events(&self, event: Event) -> Word {
        Self::word(self.0.hub, offset_of!(Hub, events) + 8 * event as usize)
    }

    /// Where the front block says how long a submission of the plan at `image` took.
    #[inline(always)]
    #[must_use]
    pub fn timer(&self, image: u64) -> ring::Timer {
        // Images are aligned to 128 bytes or more, so their addresses are hashed to spread them over the
        // words.
        let name = ((image >> 7) as u32)
            .wrapping_mul(0x9e37_79b9)
            .rotate_left(8);
        let word = offset_of!(Link, times) + 8 * (name as usize % TIMES);
        ring::Timer(Self::word(self.0.link, word), name)
    }

    /// The address of the list of buffers that the submission of `track` returns.
    #[inline(always)]
    #[must_use]
    pub fn returns(&self, track: u32) -> u64 {
        self.in_track(track, offset_of!(hub::Track, returns))
            .address()
    }

    /// Where a buffer is returned to the host.
    #[inline(always)]
    #[must_use]
    pub fn mirror(&self, index: u32) -> wire::Returned {
        let offset = offset_of!(Link, mirrors) + index as usize % MIRRORS * 2 * MIRROR_BYTES;
        wire::Returned(Self::word(self.0.link, offset))
    }

    /// The running submission of `track`.
    #[inline(always)]
    #[must_use]
    pub fn track(&self, track: u32) -> track::Track {
        let index = track as usize % TRACKS;
        track::Track {
            remaining: self.in_track(track, offset_of!(hub::Track, remaining)),
            ended: self.in_track(track, offset_of!(hub::Track, ended)),
            faulted: self.in_track(track, offset_of!(hub::Track, faulted)),
            done: Self::word(
                self.0.link,
                offset_of!(Link, done) + index * size_of::<Line>(),
            ),
            stopped: Self::word(self.0.link, offset_of!(Link, stopped) + index * 8),
        }
    }

    /// The items that `track` has for `partition`.
    #[inline(always)]
    #[must_use]
    pub fn queue(&self, track: u32, partition: u32) -> queue::Queue {
        let queue = partition as usize % PARTITIONS * size_of::<hub::Queue>();
        queue::Queue {
            cursor: self.in_track(track, offset_of!(hub::Track, queues) + queue),
            board: self.board(partition),
            track,
        }
    }

    /// The place in `track`'s ring of submission number `sequence`.
    #[inline(always)]
    #[must_use]
    pub fn slot(&self, track: u32, sequence: u64) -> ring::Slot {
        let index =
            track % TRACKS as u32 * self.0.capacity + (sequence as u32 & (self.0.capacity - 1));
        ring::Slot {
            first: Self::word(self.0.rings, index as usize * size_of::<Slot>()),
            sequence,
        }
    }

    /// The host's standing request to the front block.
    #[inline(always)]
    #[must_use]
    pub fn request(&self) -> ring::Request {
        ring::Request {
            word: Self::word(self.0.link, offset_of!(Link, request)),
            answer: Self::word(self.0.link, offset_of!(Link, recalled)),
        }
    }

    /// The debug prints.
    #[inline(always)]
    #[must_use]
    pub fn prints(&self) -> channel::Prints {
        channel::Prints {
            begun: Self::word(self.0.hub, offset_of!(Hub, prints)),
            taken: Self::word(self.0.link, offset_of!(Link, printed)),
            records: self.0.link + offset_of!(Link, prints) as u64,
        }
    }

    /// The record of `block`, which is at most the number of workers.
    #[inline(always)]
    #[must_use]
    pub fn record(&self, block: u32) -> *mut Record {
        (self.0.records as *mut Record).wrapping_add(block as usize)
    }

    /// Where `block` tells the host what its claim number `claim` is doing.
    #[inline(always)]
    #[must_use]
    pub fn status(&self, block: u32, claim: u32) -> Word {
        let word = offset_of!(Record, status) + 8 * (claim as usize % CLAIMS);
        Self::word(self.record(block) as u64, word)
    }

    /// Tells every block to drop its claims on `track`.
    #[inline(always)]
    pub fn abort(&self, track: u32) {
        self.on_boards(|board| board.abort(track));
    }

    /// Tells every block to leave this launch.
    #[inline(always)]
    pub fn leave(&self) {
        self.on_boards(|board| board.leave(self.0.id));
    }

    /// Calls `f` with the board of each partition.
    #[inline(always)]
    pub fn on_boards(&self, f: impl Fn(board::Board)) {
        for partition in 0..self.0.partitions {
            f(self.board(partition));
            crate::sys::keep_rolled();
        }
    }
}
