//! Every byte that crosses between Perennial's host and its device.
//!
//! This crate is an implementation detail of `perennial`, with no stable interface. Each type is
//! `#[repr(C)]` and [`Pod`](bytemuck::Pod), and its size is pinned at compile time on both targets.
//! Addresses are `u64`: with unified addressing, one number is valid on both sides.
//!
//! | Module | Lays out | In |
//! |---|---|---|
//! | [`link`] | What the host and the device tell each other | Pinned memory |
//! | [`hub`] | What the blocks tell each other | Device memory |
//! | [`block`] | What one block remembers | Shared memory, and device memory between launches |
//! | [`program`], [`view`] | A plan's steps, and a task's arguments in a step | Device memory |
//!
//! The glossary in `docs/architecture.md` explains the words that are used here.

#![no_std]

pub mod block;
pub mod hub;
pub mod link;
pub mod program;
mod sizes;
pub mod view;

pub use sizes::SIZES;

/// Submissions that can run at once. Each track has a ring, and runs it in order.
pub const TRACKS: usize = if cfg!(loom) { 2 } else { 16 };
/// Partitions of a runtime, the default one included.
pub const PARTITIONS: usize = if cfg!(loom) { 2 } else { 16 };
/// How deep loops and branches nest.
pub const DEPTH: usize = 8;
/// Bytes of wire data that one tile can receive, and that it can send.
pub const STAGE_BYTES: usize = 8192;
/// Size of the *excerpt*: the part of a plan's image that a block copies to shared memory to run it.
pub const EXCERPT_BYTES: usize = 8192;
/// The longest step, with its arguments and lists.
pub const STEP_BYTES: usize = 1024;
/// The most bytes that a task's arguments can take in a step.
pub const ARGUMENT_BYTES: usize = 512;

/// One word alone on a cache line, so that its pollers disturb nothing else.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Line {
    /// The word.
    pub word: u64,
    rest: [u64; 15],
}

static_assertions::const_assert_eq!(size_of::<Line>(), 128);
static_assertions::assert_eq_size!(usize, u64);
static_assertions::const_assert!(cfg!(target_endian = "little"));

/// The version of all that a module and the host agree on: these layouts, the protocol and the
/// manifest. A release that changes any of them raises it, so that older saved modules are refused.
pub const ABI: u32 = 3;
