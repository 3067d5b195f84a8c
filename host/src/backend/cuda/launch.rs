//! The CUDA stream on which the resident kernel is launched.
//!
//! A launch that is [queued ahead](Ahead) notes in the word `ended` that the one before is over, and
//! is then held back by the word `go`.

use super::Context;
use super::driver::{
    self, Shared, call, cuEventCreate, cuEventDestroy_v2, cuEventRecord, cuEventSynchronize,
    cuLaunchCooperativeKernel, cuStreamDestroy_v2,
};
use super::signal::Signals;
use crate::backend::{Ahead, Allocation, Kernel, LaunchStream, Memory, Place};
use crate::{Error, Result};
use cust::sys::{CUevent, CUfunction, CUstream};
use perennial_shared::hub::Launch;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

const EVENT_BLOCKING_AND_UNTIMED: u32 = 1 | 2;
/// The bounds of the time between looks at `ended`.
const LOOKS: (Duration, Duration) = (Duration::from_micros(20), Duration::from_millis(1));
/// Offsets of the two words.
const GO: u64 = 0;
const ENDED: u64 = 128;

pub(super) struct Resident {
    context: Context,
    function: Shared<CUfunction>,
    threads: u32,
    shared_bytes: u32,
    stream: Shared<CUstream>,
    /// It follows the last launch. Waiting on it sleeps, where waiting on the stream may spin.
    event: Shared<CUevent>,
    words: Allocation,
    watcher: Mutex<Option<Watcher>>,
}

/// A thread that waits for the event, as that call too may be stuck behind the driver's lock.
struct Watcher {
    launches: Sender<u64>,
    ends: Receiver<Result<u64>>,
    thread: JoinHandle<()>,
}

impl Watcher {
    fn start(context: Context, event: Shared<CUevent>) -> Result<Self> {
        let ((launches, asked), (answers, ends)) = (mpsc::channel(), mpsc::channel());
        let watch = move || {
            // The whole of it, since the handle inside is not `Send`.
            let event = event;
            for launch in asked {
                let wait = || {
                    // SAFETY: the event outlives this thread.
                    let code = unsafe { cuEventSynchronize(event.0) };
                    driver::check("the resident kernel", code)
                };
                // No one listens once the runtime is gone.
                let _ = answers.send(context.enter(wait).map(|()| launch));
            }
        };
        let thread = thread::Builder::new()
            .name("perennial-watcher".into())
            .spawn(watch);
        let thread =
            thread.map_err(|error| Error::Config(format!("no thread for the runtime: {error}")))?;
        Ok(Self {
            launches,
            ends,
            thread,
        })
    }
}

impl Resident {
    pub fn new(
        context: Context,
        memory: &Arc<Memory>,
        function: CUfunction,
        threads: u32,
        shared_bytes: u32,
    ) -> Result<Self> {
        let mut kernel = Self {
            context,
            function: Shared(function),
            threads,
            shared_bytes,
            words: memory.allocate(2 * ENDED as usize, Place::Pinned)?,
            stream: context.stream()?,
            event: Shared(std::ptr::null_mut()),
            watcher: Mutex::default(),
        };
        // SAFETY: the words have just been allocated, and the context is current.
        context.enter(|| unsafe {
            kernel.words.zero(2 * ENDED as usize)?;
            call!(cuEventCreate(
                &raw mut kernel.event.0,
                EVENT_BLOCKING_AND_UNTIMED
            ))
        })?;
        kernel.watcher = Mutex::new(Some(Watcher::start(context, kernel.event)?));
        Ok(kernel)
    }

    fn word(&self, offset: u64) -> &AtomicU64 {
        // SAFETY: it is in pinned memory that `self` keeps, and is only ever accessed whole.
        unsafe { AtomicU64::from_ptr((self.words.address() + offset) as *mut u64) }
    }
}

impl LaunchStream for Resident {
    unsafe fn launch(&self, mut launch: Launch) -> Result<()> {
        let stream = self.stream.0;
        let blocks = launch.workers + 1;
        let mut arguments = [(&raw mut launch).cast()];
        // SAFETY: by the contract. A cooperative launch makes all blocks resident, or fails.
        self.context.enter(|| unsafe {
            call!(cuLaunchCooperativeKernel(
                self.function.0,
                blocks,
                1,
                1,
                self.threads,
                1,
                1,
                self.shared_bytes,
                stream,
                arguments.as_mut_ptr()
            ))
        })
    }

    fn mark_end(&self) -> Result<()> {
        // SAFETY: the context is current, and both are its own.
        self.context
            .enter(|| unsafe { call!(cuEventRecord(self.event.0, self.stream.0)) })
    }

    fn hold_back(&self, number: u64) -> Result<()> {
        let (signals, stream, words) = (Signals::get()?, self.stream.0, self.words.address());
        // SAFETY: the context is current, and the words outlive the stream's work.
        self.context.enter(|| unsafe {
            signals.write(stream, words + ENDED, number - 1)?;
            signals.wait(stream, words + GO, number)
        })
    }

    fn let_go(&self, number: u64) {
        // Release, system scope: acquired by the stream's wait.
        self.word(GO).store(number, Ordering::Release);
    }

    fn wait(&self, number: u64, has_successor: impl Fn() -> bool) -> Result<()> {
        let watcher = self.watcher.lock().unwrap_or_else(PoisonError::into_inner);
        let watcher = watcher.as_ref().expect("it is there until the drop");
        watcher
            .launches
            .send(number)
            .expect("the watcher runs until the drop");
        let started = Instant::now();
        // Acquire, system scope: pairs with the stream's write, which follows the launch.
        while self.word(ENDED).load(Ordering::Acquire) < number {
            let look = if has_successor() {
                (started.elapsed() / 8).clamp(LOOKS.0, LOOKS.1)
            } else {
                LOOKS.1
            };
            if let Ok(end) = watcher.ends.recv_timeout(look)
                && end? >= number
            {
                break;
            }
        }
        Ok(())
    }
}

impl Kernel for Ahead<Resident> {
    unsafe fn run(&self, launch: Launch) -> Result<()> {
        // SAFETY: by the contract.
        unsafe { Ahead::run(self, launch) }
    }

    unsafe fn queue_until(&self, last: Launch) -> Result<()> {
        // SAFETY: by the contract.
        unsafe { Ahead::queue_until(self, last) }
    }
}

impl Drop for Resident {
    fn drop(&mut self) {
        let watcher = self
            .watcher
            .get_mut()
            .unwrap_or_else(PoisonError::into_inner);
        if let Some(Watcher {
            launches, thread, ..
        }) = watcher.take()
        {
            drop(launches);
            // A thread that panicked has said so already.
            let _ = thread.join();
        }
        // SAFETY: nothing uses them any more. This fails only once the context is gone.
        let _ = self.context.enter(|| unsafe {
            call!(cuStreamDestroy_v2(self.stream.0)).and(call!(cuEventDestroy_v2(self.event.0)))
        });
    }
}
