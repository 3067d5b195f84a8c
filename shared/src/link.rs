//! The pinned memory through which the host and the device talk. Each word has one writer at a time.

use crate::{Line, TRACKS};
use bytemuck::{Pod, Zeroable};
use core::mem::offset_of;
use static_assertions::const_assert_eq;

/// Words in a doorbell.
pub const DOORBELL_WORDS: usize = 8;
/// Bytes of parameters that travel in the doorbell.
pub const INLINE_BYTES: usize = 30;
/// Small buffers of which the host can have a copy at once.
pub const MIRRORS: usize = 8;
/// The size of a mirror, and so of the largest buffer that can have one.
pub const MIRROR_BYTES: usize = 4096;
/// Bytes of data in a [`Row`].
pub const ROW_BYTES: usize = 128;
/// Words in [`Link::times`].
pub const TIMES: usize = 256;
/// Debug prints that can await the host.
pub const PRINTS: usize = 256;

/// One submission in a track's ring. The host writes it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Slot {
    /// Each word has 48 bits of data, and above them the low 16 bits of the submission's number. By those
    /// the front block tells a whole doorbell from one that is half written.
    pub doorbell: [u64; DOORBELL_WORDS],
    unused: [u64; 8],
    /// For each track, the submission that has to end first, or zero.
    pub after: [u64; TRACKS],
}

/// The fixed part of a runtime's pinned memory.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Link {
    /// From the host: the launch that is asked to leave, a count of recalls, and the tracks to poll.
    pub request: Line,
    /// From the host: debug prints that it has taken.
    pub printed: Line,
    /// From the device: each track's last submission that is over.
    pub done: [Line; TRACKS],
    /// From the device: each track's last submission that stopped short, doubled, plus one if a
    /// task failed.
    pub stopped: [u64; TRACKS],
    /// From the device: the last recall that the front block has answered.
    pub recalled: Line,
    /// From the device: how long recent submissions took. A hash of the image's address chooses the word.
    pub times: [u64; TIMES],
    /// From the device: small buffers that it returns. Each word has four bytes of one, below a tag.
    pub mirrors: [[u64; MIRROR_BYTES / 4]; MIRRORS],
    /// From the device: why a task failed.
    pub faults: [Fault; TRACKS],
    /// From the device: the ring of debug prints.
    pub prints: [Print; PRINTS],
}

/// Data that the front block puts in device memory before a submission begins. A *parcel* is the
/// submission's parameters, and then any number of these.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct Row {
    /// The address in device memory that `data` is copied to.
    pub to: u64,
    /// 1 if an earlier submission may have delivered the same row, and may still be reading it. The front
    /// block then writes only what differs.
    pub is_again: u64,
    /// The data.
    pub data: [u8; ROW_BYTES],
}

/// The start of a mailbox or an output ring. The data follows.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Channel {
    /// From the host: not zero once it will post, or take, no more values.
    pub closed: Line,
    /// From the host: values taken from a ring.
    pub taken: Line,
    /// From the device: values put into a ring.
    pub sent: Line,
}

/// A copy of a string in the device's code. If the string is too long, this is its end.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Text {
    /// Bytes in use.
    pub len: u64,
    /// UTF-8, perhaps cut inside a character.
    pub bytes: [u8; 248],
}

/// Why a task failed.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Fault {
    /// One of [`fault`].
    pub kind: u32,
    /// Offset of the step in the image.
    pub step: u32,
    /// The tile.
    pub tile: u32,
    /// The source line.
    pub line: u32,
    /// Numbers for the message. Each kind in [`fault`] says what they are.
    pub values: [u64; 4],
    /// The source file.
    pub file: Text,
    /// The panic's message, where it is known.
    pub message: Text,
}

/// Kinds of [`Fault`].
pub mod fault {
    /// A panic.
    pub const PANIC: u32 = 0;
    /// An index was outside the tile's region. The values are the index, the region's start and end, and
    /// the axis: 0 for a slice, 1 for x, 2 for y.
    pub const INDEX: u32 = 1;
    /// An offset or a count of tiles, known only at run time, was over its bound. The values are it and the
    /// bound.
    pub const BOUND: u32 = 2;
    /// A node spawned more children than its pool holds. The value is the pool's capacity.
    pub const CHILDREN: u32 = 3;
    /// The host closed a mailbox or ring that the step was waiting for.
    pub const CLOSED: u32 = 4;
    /// The threads of a block came to different barriers.
    pub const DIVERGED: u32 = 5;
}

/// One debug print.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Print {
    /// Its ticket plus one, written last.
    pub ready: u64,
    /// The block.
    pub block: u32,
    /// The tile.
    pub tile: u32,
    /// Bits of the numbers.
    pub values: [u64; 8],
    /// For each number: `b'u'`, `b'i'`, `b'f'` (single) or `b'd'` (double). Zero past the last.
    pub kinds: [u8; 8],
    /// Text with `{}` for each number.
    pub format: Text,
}

const_assert_eq!(size_of::<Slot>(), 128 + 8 * TRACKS);
const_assert_eq!(offset_of!(Slot, doorbell), 0);
const_assert_eq!(size_of::<Fault>(), 560);
const_assert_eq!(size_of::<Print>(), 344);
const_assert_eq!(offset_of!(Print, ready), 0);
const_assert_eq!(size_of::<Channel>(), 384);
const_assert_eq!(offset_of!(Link, done), 256);
const_assert_eq!(offset_of!(Link, mirrors) % 16, 0);
