//! What differs between a GPU and CPU threads: memory, and how a launch runs.

#[cfg(any(feature = "cuda", all(test, loom)))]
mod ahead;
mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
mod kernel;
mod memory;
mod open;
mod process;
mod streaming;
mod turns;

#[cfg(any(feature = "cuda", all(test, loom)))]
pub(crate) use ahead::{Ahead, LaunchStream};
pub use cpu::run_on_threads;
pub(crate) use kernel::{Kernel, Opened};
pub(crate) use memory::{ALIGN, Allocation, Memory, Place};
pub(crate) use open::open;
pub(crate) use process::Process;
pub(crate) use turns::Queue;

use crate::{Error, Module, Result};
use std::fmt;
use std::thread::{self, JoinHandle};

/// Where a runtime runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// The GPU if the `cuda` feature is on and the driver finds one, and else the CPU. The variable
    /// `PERENNIAL_BACKEND`, `cuda` or `cpu`, decides instead if it is set.
    #[default]
    Auto,
    /// The GPU, or an error.
    Cuda,
    /// A thread for each block. It runs the same scheduler and the same plans, and is slow.
    Cpu,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Auto => "auto",
            Self::Cuda => "cuda",
            Self::Cpu => "cpu",
        })
    }
}

/// The settings of a runtime that bear on its kernel.
#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    pub blocks: Option<u32>,
    pub cache_bytes: Option<usize>,
    /// The number before that of its first launch.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    pub last_id: u32,
}

impl Wanted {
    /// The sizes of cache to try, from the largest down to none.
    fn caches(self) -> impl Iterator<Item = usize> {
        let most = self.cache_bytes.unwrap_or(64 << 10).min(224 << 10) / 128 * 128;
        std::iter::successors(Some(most), |&bytes| {
            (bytes != 0).then(|| (bytes - 1) / 1024 * 1024)
        })
    }
}

/// What a runtime runs on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Info {
    /// [`Backend::Cuda`] or [`Backend::Cpu`].
    pub backend: Backend,
    /// The GPU's name, or `CPU`.
    pub device: String,
    /// Why [`Backend::Auto`] took the CPU, if it had no choice.
    pub fallback: Option<String>,
    /// Blocks that run tasks.
    pub blocks: u32,
    /// The most that [`Builder::blocks`](crate::Builder::blocks) could ask for.
    pub max_blocks: u32,
    /// Threads in a block.
    pub threads: u32,
    /// Registers that each thread of the kernel has.
    pub registers: u32,
    /// Bytes of local memory that each thread has, for its stack and for spills.
    pub local_bytes: u32,
    /// Bytes of shared memory that each block has: the scheduler's, and the largest scratch.
    pub shared_bytes: u32,
    /// Bytes that it has on top of those, in which it keeps parts of buffers.
    pub cache_bytes: u32,
    /// What each of the module's tasks needs. The kernel needs as much as the neediest.
    pub tasks: Vec<TaskUsage>,
}

impl Info {
    /// Where in a block's shared memory the cache lies.
    pub(crate) fn cache(&self) -> std::ops::Range<u32> {
        let start = self.shared_bytes.next_multiple_of(128);
        start..start + self.cache_bytes
    }

    /// The task to blame for the kernel's spills, or else for its registers, or else for its scratch.
    #[must_use]
    pub fn heaviest(&self) -> Option<&TaskUsage> {
        self.tasks
            .iter()
            .max_by_key(|task| (task.local_bytes, task.registers, task.scratch_bytes))
    }
}

/// What one task needs as a kernel of its own. On the CPU, only its scratch is known.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TaskUsage {
    /// The task's name.
    pub name: &'static str,
    /// Registers for each thread.
    pub registers: u32,
    /// Bytes of local memory for each thread: its stack and its spills.
    pub local_bytes: u32,
    /// Bytes of scratch for each block.
    pub scratch_bytes: u32,
}

impl TaskUsage {
    /// For each task but the scheduler's own, which is the first.
    fn of(module: &Module) -> Vec<Self> {
        let tasks = module.tasks[1..].iter();
        tasks
            .map(|task| Self {
                name: task.name,
                registers: 0,
                local_bytes: 0,
                scratch_bytes: task.scratch as u32,
            })
            .collect()
    }
}

/// A GPU, as the driver describes it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Gpu {
    /// Its number, for [`Builder::device`](crate::Builder::device).
    pub ordinal: u32,
    /// Its name.
    pub name: String,
    /// Its compute capability, major and minor. Perennial needs 7.0.
    pub capability: (u32, u32),
    /// The newest CUDA version that the driver supports, major and minor.
    pub driver: (u32, u32),
    /// Its multiprocessors.
    pub multiprocessors: u32,
    /// Bytes of memory.
    pub memory_bytes: u64,
    /// The most shared memory that a block can have.
    pub shared_bytes: u32,
    /// Whether it has cooperative launch, which Perennial needs.
    pub cooperative_launch: bool,
    /// Whether it sees pinned memory at the host's addresses, which Perennial needs.
    pub unified_addressing: bool,
    /// Whether a display watchdog limits how long a kernel may run.
    pub watchdog: bool,
    /// Whether it shares the host's memory, as a Jetson's does.
    pub integrated: bool,
}

impl Gpu {
    /// What would have to change for Perennial to run on it, if anything.
    #[must_use]
    pub fn remedy(&self) -> Option<&'static str> {
        if self.capability < (7, 0) {
            Some("use a GPU of compute capability 7.0 (Volta) or later")
        } else if self.driver < (11, 4) {
            Some("update the driver to one for CUDA 11.4 or later")
        } else if !self.cooperative_launch {
            Some("use a system that has cooperative launch, which Jetson lacks under MPS")
        } else if !self.unified_addressing {
            Some("use a system that has unified addressing")
        } else {
            None
        }
    }
}

/// Starts the thread `perennial-{name}`.
pub(crate) fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let started = thread::Builder::new()
        .name(format!("perennial-{name}"))
        .spawn(run);
    started.map_err(|error| Error::Config(format!("no thread for the runtime: {error}")))
}
