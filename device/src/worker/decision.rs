//! The input and the result of `consider`, which decides on one thread what its block does next.

/// What has happened since the last decision.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum News {
    /// Nothing.
    None,
    /// A worker has decided to be [`IDLE`].
    Waiting,
    /// An idle worker has seen something on its board.
    Idle,
    /// The front block has just begun a submission with a quick start.
    Started,
    /// The block has a claim that it can run at once, and has applied the first step's early patches.
    Ready,
    /// The front block has waited long enough for a submission that it is collecting.
    Overdue,
    /// The front block has made any copy that the current track needs before it goes on.
    Copied,
    /// The current claim's item is finished. On the front block it also follows a [`FINISH`].
    Ended,
    /// The current claim's turn is over, and its item is to go on from the claim's place.
    Paused,
}

/// Give the current claim a turn. Decisions are plain numbers, as they reach the block through one word of
/// shared memory.
pub(super) const RUN: u32 = 0;
/// Copy the current claim's item into the excerpt, to keep, and then give the claim a turn.
pub(super) const PREPARE: u32 = 1;
/// Save the block's state, and end the launch.
pub(super) const LEAVE: u32 = 2;
/// There is nothing to run yet, so decide again.
pub(super) const AGAIN: u32 = 3;
/// For a worker: there is nothing to run, so wait until the board shows something or a broadcast comes.
pub(super) const IDLE: u32 = 4;
/// For the front block: deliver the current track's parcel, or clear its bank.
pub(super) const COPY: u32 = 5;
/// For the front block: end the current track's submission, once it has been collected if need be.
pub(super) const FINISH: u32 = 6;
