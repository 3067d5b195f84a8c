//! A resident kernel, and the host's side of everything that runs on it.
//!
//! One submission goes through these files:
//!
//! 1. [`submission`] checks its arguments, takes the one lock in [`Core`], and makes a [`booking`].
//! 2. [`placement`] gives it a track, and finds the earlier ones that it has to wait for.
//! 3. [`ledger`] adds its small transfers ([`mirrors`]). Its doorbell rings, and it joins the [`flight`].
//! 4. Its [`handle`] polls the track's `done` word, in [`wait`].
//! 5. If it stops short, [`outcome`] records why, and cancels what depends on it.
//!
//! The host's reads and writes of buffers take their turn among submissions in [`access`].
//! Three [`threads`] sleep beside all this: one launches the kernel whenever [`parking`] says so, one does
//! what no waiter is there to do, and one plans again with measured costs ([`replanner`]).

mod access;
mod booking;
mod borrowing;
mod buffer;
mod builder;
mod channel;
mod core;
mod exposed;
mod flight;
mod handle;
mod holds;
mod image;
#[cfg(feature = "cuda")]
mod interop;
mod kept;
mod launches;
mod learner;
mod lease;
mod ledger;
mod messages;
mod mirrors;
mod outcome;
mod parking;
mod partition;
mod pause;
mod placement;
mod plan;
mod poison;
mod prefetch;
mod replanner;
mod report;
mod requests;
mod residency;
mod shortcuts;
#[cfg(feature = "cuda")]
mod splices;
#[cfg(feature = "cuda")]
mod splicing;
mod submission;
mod threads;
mod track;
mod tune;
mod wait;

pub(crate) use self::core::Core;
pub use buffer::Buffer;
pub use builder::{Builder, Wait};
pub use channel::{Mailbox, Outbox};
pub use handle::Handle;
pub(crate) use holds::Hold;
#[cfg(feature = "cuda")]
pub use interop::Stream;
pub use partition::Blocks;
pub use pause::Pause;
pub use plan::Plan;
pub use shortcuts::{Shortcut, Stats};
#[cfg(feature = "cuda")]
pub(crate) use splices::Spliced;
pub use submission::Submission;

use crate::backend::Place;
use crate::{Graph, Info, Module, Result};
use bytemuck::Pod;
use std::fmt;
use std::sync::Arc;
use std::thread::JoinHandle;

/// One resident kernel on one GPU, or its like on CPU threads.
///
/// The kernel is launched by the first submission, parks when it has been idle for a while, and
/// comes back by itself. Dropping the runtime finishes the work that was submitted, and stops it.
/// If its thread is panicking, that work is cancelled instead.
pub struct Runtime {
    pub(crate) core: Arc<Core>,
    threads: Vec<JoinHandle<()>>,
}

impl Builder {
    /// Loads the module. The kernel is not launched until there is work.
    ///
    /// # Errors
    /// If a setting is wrong, the GPU that was asked for is missing, or the module does not fit it.
    pub fn build(self) -> Result<Runtime> {
        let (jobs, taken) = std::sync::mpsc::channel();
        let (core, threads) = (Arc::new(Core::new(self, jobs)?), Vec::new());
        core.memory.count_runtime(1);
        // If a thread cannot be started, dropping this stops the others.
        let mut runtime = Runtime { core, threads };
        threads::start(&runtime.core, taken, &mut runtime.threads)?;
        Ok(runtime)
    }
}

impl Runtime {
    /// A runtime for the tasks of `module`, with default settings.
    ///
    /// # Errors
    /// As for [`Builder::build`].
    pub fn new(module: &Module) -> Result<Self> {
        Self::builder(module).build()
    }

    /// Settings for a runtime for the tasks of `module`.
    pub fn builder(module: &Module) -> Builder {
        Builder::new(*module)
    }

    /// What it runs on.
    #[must_use]
    pub fn info(&self) -> &Info {
        &self.core.info
    }

    /// The blocks of a partition, if there is one of that name.
    #[must_use]
    pub fn partition(&self, name: &str) -> Option<&[u32]> {
        self.core.partitions[1..]
            .iter()
            .find(|partition| &*partition.name == name)
            .map(|partition| partition.blocks.as_slice())
    }

    /// A buffer of `len` zeros on the device.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory).
    pub fn buffer<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        Buffer::zeroed(&self.core, len, size_of::<T>(), Place::Device)
    }

    /// A buffer on the device that holds `data`.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory).
    pub fn buffer_from<T: Pod>(&self, data: &[T]) -> Result<Buffer<T>> {
        Ok(Buffer::over(
            &self.core,
            data.len(),
            size_of::<T>(),
            self.core.allocate_from(bytemuck::cast_slice(data))?,
        ))
    }

    /// A buffer of `len` zeros in pinned memory, which the host can [view](Buffer::view) in place.
    /// Tasks reach it over the bus, so it suits inputs and results that are touched once.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory).
    pub fn pinned<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        Buffer::zeroed(&self.core, len, size_of::<T>(), Place::Pinned)
    }

    /// A mailbox for values whose size is a multiple of 4 bytes.
    ///
    /// # Errors
    /// If a value is over [`MESSAGE_BYTES`](crate::limits::MESSAGE_BYTES).
    pub fn mailbox<T: Pod>(&self) -> Result<Mailbox<T>> {
        Mailbox::new(&self.core, value_bytes::<T>())
    }

    /// A ring for `capacity` values whose size is a multiple of 4 bytes.
    ///
    /// # Errors
    /// If `capacity` is zero, or there is no memory for it.
    pub fn outbox<T: Pod>(&self, capacity: usize) -> Result<Outbox<T>> {
        Outbox::new(&self.core, capacity, value_bytes::<T>(), false)
    }

    /// An [`outbox`](Self::outbox) whose sender never waits. When it is full, its oldest value makes way,
    /// and is [counted](Outbox::dropped).
    ///
    /// # Errors
    /// As for `outbox`.
    pub fn lossy_outbox<T: Pod>(&self, capacity: usize) -> Result<Outbox<T>> {
        Outbox::new(&self.core, capacity, value_bytes::<T>(), true)
    }

    /// Checks `graph`, schedules it and uploads it.
    ///
    /// # Errors
    /// One that names the node at fault, the cycle or the limit.
    pub fn plan(&self, graph: &Graph) -> Result<Plan> {
        Plan::new(&self.core, graph, self.core.options.clone())
    }

    /// Makes the kernel leave the GPU, once the tiles that are running have ended, and keeps it away
    /// until the result is dropped. Unfinished work then goes on where it was.
    ///
    /// CUDA calls that wait for all kernels, such as a free, can be made meanwhile. Submissions are
    /// still taken, but do not wait for one.
    pub fn pause(&self) -> Pause<'_> {
        self.core.pause()
    }

    /// Does what dropping it begins with, and does not wait: it takes no more work, and a submission
    /// that is left waiting for a mailbox or an outbox fails. Other work goes on.
    pub fn close(&self) {
        self.core.close();
    }

    /// [Cancels](Handle::cancel) every submission in flight, whether or not it still has a handle.
    pub fn cancel_all(&self) {
        let ledger = &mut *self.core.lock();
        ledger.outcomes.cancel_all(&mut ledger.flight);
        self.core.call_service();
    }

    /// Whether every submission is over.
    #[must_use]
    pub fn is_idle(&self) -> bool {
        self.core.is_idle()
    }

    /// Whether the kernel is on the GPU now.
    #[must_use]
    pub fn is_resident(&self) -> bool {
        self.core.lock().is_resident()
    }

    /// How many submissions it has taken, and how often each [`Shortcut`]. This reads the device's memory.
    ///
    /// # Errors
    /// If the GPU has been lost.
    pub fn stats(&self) -> Result<Stats> {
        self.core.stats()
    }

    /// How many times the kernel has been launched.
    #[must_use]
    pub fn launches(&self) -> u32 {
        self.core.lock().launches()
    }
}

/// The size of a value for a mailbox or an outbox.
const fn value_bytes<T>() -> usize {
    const {
        assert!(
            size_of::<T>() != 0 && size_of::<T>().is_multiple_of(4),
            "a value that crosses the bus is whole 4-byte words"
        )
    };
    size_of::<T>()
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if self.core.process.has_forked() {
            return std::mem::forget(std::mem::take(&mut self.threads));
        }
        threads::stop(&self.core);
        for thread in self.threads.drain(..) {
            // A waker that drops the runtime runs on one of these threads.
            if thread.thread().id() != std::thread::current().id() {
                // A thread that panicked has said so already.
                let _ = thread.join();
            }
        }
        self.core.memory.count_runtime(-1);
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Runtime").field(self.info()).finish()
    }
}
