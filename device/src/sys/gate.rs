//! What the worker hands to a spliced kernel.

/// A wait for counters that a spliced kernel makes itself, as late as it can. The default is no wait.
#[derive(Clone, Copy, Default)]
#[cfg_attr(
    not(target_os = "cuda"),
    allow(dead_code, reason = "only a GPU has kernels")
)]
pub struct Gate {
    /// The address of the counter that this thread polls, or zero, and the count that it waits for.
    pub counter: u64,
    pub target: u32,
    /// The most polls, which is the same on all threads. With none, there is no barrier either.
    /// Afterwards it is zero, unless this warp was turned back. A warp with no part in the tile never is.
    pub tries: u32,
}
