//! The device memory through which a runtime's blocks find work.

use crate::{LANES, Line, PARTITIONS};
use bytemuck::{Pod, Zeroable};
use static_assertions::const_assert_eq;

/// The kernel's one argument.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Launch {
    /// A [`Hub`].
    pub hub: u64,
    /// A [`Link`](crate::link::Link).
    pub link: u64,
    /// `LANES * capacity` [`Slot`](crate::link::Slot)s.
    pub rings: u64,
    /// A [`Record`](crate::block::Record) for each block.
    pub records: u64,
    /// How long the kernel stays with nothing to do.
    pub idle_ns: u64,
    /// Slots in a ring, a power of two.
    pub capacity: u32,
    /// Blocks that pull from queues. The one after them is the front block.
    pub workers: u32,
    /// Partitions in use.
    pub partitions: u32,
    /// Counts launches, from 1, and wraps around.
    pub id: u32,
}

/// What all blocks share.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Hub {
    /// What each partition's blocks poll.
    pub boards: [Line; PARTITIONS],
    /// Names the latest encore.
    pub cue: Line,
    /// Debug prints begun.
    pub prints: Line,
    /// The running submissions.
    pub lanes: [Lane; LANES],
}

/// The running submission of one lane.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Lane {
    /// Items not yet retired, under 16 bits each that count drops, and blocks' second items.
    pub remaining: Line,
    /// The last submission whose items have all retired, over two bits that say how they ended.
    pub ended: Line,
    /// Not zero once a task has failed.
    pub faulted: Line,
    /// Its work in each partition.
    pub queues: [Queue; PARTITIONS],
}

/// The items of one submission in one partition.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Queue {
    /// Whether it is urgent, the number of items, and the next ticket.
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
    /// The queue's item table.
    pub table: u64,
    /// The submission's number in its lane.
    pub sequence: u64,
    /// Tells this plan from an earlier one at the same address.
    pub plan: u32,
    /// The bank's epoch.
    pub epoch: u32,
}

const_assert_eq!(size_of::<Launch>(), 56);
const_assert_eq!(size_of::<Job>(), 8 * JOB_WORDS);
const_assert_eq!(size_of::<Queue>(), 256);
const_assert_eq!(size_of::<Lane>(), 384 + 256 * PARTITIONS);
