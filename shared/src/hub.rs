//! The device memory through which a runtime's blocks find work.

use crate::link::MIRRORS;
use crate::{Line, PARTITIONS, TRACKS};
use bytemuck::{Pod, Zeroable};
use static_assertions::const_assert_eq;

/// The kernel's one argument.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Launch {
    /// The address of the [`Hub`].
    pub hub: u64,
    /// The address of the [`Link`](crate::link::Link).
    pub link: u64,
    /// The address of the tracks' rings, in pinned memory: `TRACKS * capacity`
    /// [`Slot`](crate::link::Slot)s.
    pub rings: u64,
    /// The address of a [`Record`](crate::block::Record) for each block.
    pub records: u64,
    /// How long the kernel stays with nothing to do.
    pub idle_ns: u64,
    /// Slots in a ring, a power of two.
    pub capacity: u32,
    /// The number of worker blocks. It is also the index of the front block, which comes after them.
    pub workers: u32,
    /// Partitions in use.
    pub partitions: u32,
    /// Counts launches, from 1, and wraps around.
    pub id: u32,
    /// 1 if the front block may take its shortcuts in polling the host.
    pub has_quick_polls: u64,
}

/// What all blocks share.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Hub {
    /// What each partition's blocks poll.
    pub boards: [Line; PARTITIONS],
    /// The latest broadcast.
    pub broadcast: Line,
    /// A word for each [`Event`], which counts it.
    pub events: Line,
    /// Counts the debug prints that have begun, which gives each its place in the ring of prints.
    pub prints: Line,
    /// The running submissions.
    pub tracks: [Track; TRACKS],
}

/// What the blocks count, for the host's statistics.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// The front block began a submission with a broadcast.
    Broadcast,
    /// The front block waited for the workers after a broadcast, and saw the end itself.
    Collect,
    /// The front block began a submission straight from the poll that found it.
    QuickStart,
    /// A block had to fetch an item of a prepared plan.
    Prepare,
    /// The block that ran a plan's one end told the host, before it retired its item.
    EarlyEnd,
    /// The front block heard a knock.
    Knock,
}

/// The running submission of one track.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Track {
    /// From the low bits up: the shares that have not been retired, a count of the drops, and who is to
    /// tell the host of the end.
    pub remaining: Line,
    /// The last submission whose items have all retired, doubled, plus one if any was dropped.
    pub ended: Line,
    /// Not zero once a task has failed.
    pub faulted: Line,
    /// The small buffers that go back to the host at its end, if its doorbell says so. An empty entry ends the
    /// list, which stays until a parcel brings another.
    pub returns: [Return; MIRRORS],
    /// Its work in each partition.
    pub queues: [Queue; PARTITIONS],
}

/// A buffer that the front block copies to one of the [`Link::mirrors`](crate::link::Link::mirrors).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct Return {
    /// Its address.
    pub from: u64,
    /// Which mirror.
    pub mirror: u32,
    /// Its size in 4-byte words, rounded up.
    pub words: u32,
}

/// The items of one submission in one partition.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Queue {
    /// From the low bits up: the next ticket, the number of items, and a bit that says that they are
    /// urgent.
    pub cursor: Line,
    /// The words of a [`Job`].
    pub job: [u64; JOB_WORDS],
    unused: [u64; 16 - JOB_WORDS],
}

/// Size of a [`Job`] in words.
pub const JOB_WORDS: usize = 5;

/// What a block needs to know of a submission to run its items.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Job {
    /// The plan's image.
    pub image: u64,
    /// The bank.
    pub bank: u64,
    /// The address of the queue's table, which has the offset of each item's first step.
    pub table: u64,
    /// The submission's number in its track.
    pub sequence: u64,
    /// Tells this plan from an earlier one at the same address.
    pub plan: u32,
    /// How many submissions have used the bank, this one included. The front block's record of a broadcast leaves it out.
    pub epoch: u32,
}

const_assert_eq!(size_of::<Launch>(), 64);
const_assert_eq!(size_of::<Job>(), 8 * JOB_WORDS);
const_assert_eq!(size_of::<Queue>(), 256);
const_assert_eq!(size_of::<Track>(), 512 + 256 * PARTITIONS);
const_assert_eq!(size_of::<[Return; MIRRORS]>(), crate::link::ROW_BYTES);
