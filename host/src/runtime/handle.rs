//! The host's hold on one submission.

use super::Core;
use super::booking::Name;
use crate::{Error, Result};
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

/// A submission, which ends in exactly one of done, failed or cancelled.
///
/// It can be waited on, polled or awaited, and gives the same outcome each time. Dropping it leaves
/// the work to run.
pub struct Handle {
    pub(crate) core: Arc<Core>,
    pub(super) name: Name,
    has_waker: AtomicBool,
    /// How many times submissions had become void when it last found that it had not.
    voids: AtomicU32,
}

impl Handle {
    pub(super) fn new(core: Arc<Core>, name: Name) -> Self {
        Self {
            core,
            name,
            has_waker: AtomicBool::new(false),
            voids: AtomicU32::new(0),
        }
    }

    /// Waits for it to end.
    ///
    /// # Errors
    /// Why it failed, or [`Error::Cancelled`].
    #[inline]
    pub fn wait(&self) -> Result<()> {
        self.wait_for(None)
    }

    /// Waits for it to end, for at most `timeout`.
    ///
    /// # Errors
    /// As for [`wait`](Self::wait), or [`Error::Timeout`], which says what is
    /// running and what is waiting on what. The submission then goes on.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        self.wait_for(Some(timeout))
    }

    #[inline]
    fn wait_for(&self, timeout: Option<Duration>) -> Result<()> {
        self.core
            .wait_until(timeout, || self.has_ended().then_some(()))?;
        self.outcome()
    }

    /// How it ended, or `None` if it has not.
    #[inline]
    #[must_use]
    pub fn try_wait(&self) -> Option<Result<()>> {
        if self.core.process.has_forked() {
            return Some(Err(Error::Forked));
        }
        self.has_ended().then(|| self.outcome())
    }

    #[inline]
    fn has_ended(&self) -> bool {
        let voids = || self.core.alarms.voids.load(Ordering::Relaxed);
        self.is_over() || voids() != self.voids.load(Ordering::Relaxed) && self.is_void()
    }

    /// How it has ended. An error is recorded before its track is released, or as it becomes void.
    #[inline]
    fn outcome(&self) -> Result<()> {
        if !self.core.alarms.has_errors.load(Ordering::Acquire) {
            return Ok(());
        }
        self.core.lock().outcomes.of(self.name)
    }

    /// Whether its track has moved past it. One that is void has ended before that.
    #[inline]
    pub(super) fn is_over(&self) -> bool {
        self.core.map.track(self.name.0).finished() >= self.name.1
    }

    /// Looks under the lock whether it has ended, after some submission has become void.
    #[cold]
    fn is_void(&self) -> bool {
        let mut ledger = self.core.lock();
        let has_ended = ledger.flight.has_ended(self.name);
        if !has_ended {
            let voids = self.core.alarms.voids.load(Ordering::Relaxed);
            self.voids.store(voids, Ordering::Relaxed);
        }
        has_ended
    }

    /// Asks it to stop at the next tile boundary, or never to start. It may still finish first.
    ///
    /// If it does stop, the buffers that it was to write are unfinished until they are rewritten.
    pub fn cancel(&self) {
        let ledger = &mut *self.core.lock();
        ledger.outcomes.cancel(&mut ledger.flight, self.name);
        self.core.call_service();
    }

    /// Takes out of the ledger what is kept there for this handle. A waker may run any code when it is
    /// dropped, so that is left to the caller, after the lock.
    fn forget(&self) -> Option<Waker> {
        let ledger = &mut *self.core.lock();
        ledger.outcomes.forget(&mut ledger.flight, self.name)
    }
}

/// The runtime's service thread wakes the task, so any executor will do. That adds a sleep's delay.
impl Future for Handle {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut &*self).poll(context)
    }
}

/// Only the task that has polled it last is woken.
impl Future for &Handle {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        if self.try_wait().is_none() {
            // Relaxed: only `drop` reads it, once this borrow has ended.
            self.has_waker.store(true, Ordering::Relaxed);
            let waker = context.waker().clone();
            // The waker that it replaces is dropped after the lock.
            let _replaced = self.core.lock().outcomes.wakers.insert(self.name, waker);
            self.core.call_service();
        }
        self.try_wait().map_or(Poll::Pending, Poll::Ready)
    }
}

impl Drop for Handle {
    #[inline]
    fn drop(&mut self) {
        if self.core.process.has_forked() {
            return;
        }
        let has_waker = *self.has_waker.get_mut();
        if !self.is_over() || has_waker || self.core.alarms.has_errors.load(Ordering::Acquire) {
            self.forget();
        }
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handle").field(&self.try_wait()).finish()
    }
}
