//! How driver calls are made: in the primary context, unseen by other code's stream captures.
//!
//! While a stream is captured into a CUDA Graph, the driver by default refuses allocations, frees
//! and waits on every thread, and spoils the capture as it does so. It lets them through on a thread
//! in *relaxed* capture mode, so all our calls are made in that mode. Two things spoil a capture in
//! any mode: synchronising the context, which we never do, and using the default stream, which we do
//! only for a caller who names it.

use super::driver::{self, Shared};
use crate::backend::Process;
use crate::{Error, ErrorKind, Result};
use cust::sys::{CUcontext, CUevent, CUstream};
use std::ops::Deref;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

const STREAM_NON_BLOCKING: u32 = 1;
const EVENT_UNTIMED: u32 = 2;
const CAPTURE_MODE_RELAXED: u32 = 2;
/// For how long, and how often, [`Context::retry`] makes a call again.
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(1);

/// Calls its function when it is dropped, and so on a panic too.
pub(crate) struct Undo<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for Undo<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// Puts this thread in relaxed capture mode until the result is dropped.
fn relax_capture_mode() -> Option<impl Drop> {
    let mut mode = CAPTURE_MODE_RELAXED;
    // SAFETY: it swaps the thread's mode with a local, so a second call undoes the first.
    let mut swap = move || unsafe { driver::cuThreadExchangeStreamCaptureMode(&raw mut mode) };
    // It fails only if the driver is unusable, which the next call reports.
    swap().ok().map(|()| Undo(move || _ = swap()))
}

/// A stream, an event or a graph, which is destroyed in its context when it is dropped.
pub(crate) struct Owned<T: Copy> {
    handle: Shared<T>,
    context: &'static Context,
    destroy: unsafe fn(T) -> Result<()>,
}

impl<T: Copy> Deref for Owned<T> {
    type Target = Shared<T>;

    fn deref(&self) -> &Shared<T> {
        &self.handle
    }
}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the caller of `own` paired the function with the handle, and only this calls it.
        // The driver lets work that is still queued end first. After an error, the handle is leaked.
        _ = self
            .context
            .enter(|| unsafe { (self.destroy)(self.handle.0) });
    }
}

/// A primary context, retained for as long as the process lives.
pub(crate) struct Context {
    pub handle: Shared<CUcontext>,
    pub process: Process,
    has_stray_work: AtomicBool,
}

impl Context {
    pub(super) fn retain(ordinal: u32) -> Result<&'static Self> {
        let (_relaxed, mut handle) = (relax_capture_mode(), null_mut());
        // SAFETY: the pointer is to a local.
        unsafe { driver::cuDevicePrimaryCtxRetain(&raw mut handle, ordinal as i32) }?;
        Ok(Box::leak(Box::new(Self {
            handle: Shared(handle),
            process: Process::current(),
            has_stray_work: false.into(),
        })))
    }

    /// Runs `calls` with this context current and in relaxed capture mode, and then gives the thread
    /// its own context and mode back.
    pub fn enter<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        self.process.check()?;
        let mut current = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { driver::cuCtxGetCurrent(&raw mut current) }?;
        let is_pushed = current != self.handle.0;
        if is_pushed {
            // SAFETY: the context is never released.
            unsafe { driver::cuCtxPushCurrent_v2(self.handle.0) }?;
        }
        // SAFETY: this undoes the push, and the pointer is to a temporary.
        let pop = || _ = unsafe { driver::cuCtxPopCurrent_v2(&mut null_mut()) };
        let _pop = is_pushed.then(|| Undo(pop));
        let _relaxed = relax_capture_mode();
        calls()
    }

    /// As [`enter`](Self::enter), but it tries again for a while if memory has run out or a
    /// capture is in the way. Other code may soon put an end to either.
    pub fn retry(&self, mut call: impl FnMut() -> Result<()>) -> Result<()> {
        let mut first_failure = None;
        loop {
            match self.enter(&mut call) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::Busy)
                        && first_failure.get_or_insert_with(Instant::now).elapsed() < PATIENCE => {}
                result => return result,
            }
            std::thread::sleep(RETRY);
        }
    }

    /// The handle that `create` writes, to be given to `destroy` when the result is dropped.
    ///
    /// # Safety
    /// `destroy` is the driver's function for the handles that `create` makes.
    pub unsafe fn own<T>(
        &'static self,
        create: impl FnOnce(*mut *mut T) -> Result<()>,
        destroy: unsafe fn(*mut T) -> Result<()>,
    ) -> Result<Owned<*mut T>> {
        let mut handle = null_mut();
        self.enter(|| create(&raw mut handle))?;
        Ok(Owned {
            handle: Shared(handle),
            context: self,
            destroy,
        })
    }

    /// A stream that does not wait for the default one, nor it for this.
    pub fn stream(&'static self) -> Result<Owned<CUstream>> {
        self.stream_with(STREAM_NON_BLOCKING)
    }

    pub(super) fn stream_with(&'static self, flags: u32) -> Result<Owned<CUstream>> {
        // SAFETY: the two functions are a pair, and `own` gives a pointer to its local.
        unsafe {
            self.own(
                |new| driver::cuStreamCreate(new, flags),
                driver::cuStreamDestroy_v2,
            )
        }
    }

    /// An event that keeps no time. A wait for one that `sleeps` leaves the CPU free.
    pub fn event(&'static self, sleeps: bool) -> Result<Owned<CUevent>> {
        let flags = EVENT_UNTIMED | u32::from(sleeps);
        // SAFETY: the two functions are a pair, and `own` gives a pointer to its local.
        unsafe {
            self.own(
                |new| driver::cuEventCreate(new, flags),
                driver::cuEventDestroy_v2,
            )
        }
    }

    /// Waits until `stream` is empty. An error names `work`, which is what the stream holds.
    ///
    /// After an error that ends the context, that work has ended too. After any other it may still
    /// be running, which [`has_stray_work`](Self::has_stray_work) says from then on.
    ///
    /// # Safety
    /// The stream is alive.
    pub unsafe fn drain(&self, stream: Shared<CUstream>, work: &'static str) -> Result<()> {
        // SAFETY: the caller keeps the stream alive.
        let drained = self.retry(|| unsafe { driver::cuStreamSynchronize(stream.0) });
        drained.map_err(|mut error| {
            if error.kind() != ErrorKind::ContextLost {
                // Relaxed: memory that the work uses is dropped only by those who learn of the error.
                self.has_stray_work.store(true, Ordering::Relaxed);
            }
            if let Error::Cuda { call, .. } = &mut error {
                *call = work;
            }
            error
        })
    }

    /// Whether a kernel or a copy may be running whose end we cannot learn.
    pub fn has_stray_work(&self) -> bool {
        self.has_stray_work.load(Ordering::Relaxed)
    }
}
