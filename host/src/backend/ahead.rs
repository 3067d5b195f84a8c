//! Puts launches on a stream, now or ahead of need (rule 11 of the protocol).
//!
//! A free, or the first launch of a kernel, waits for all streams and holds the driver's lock
//! meanwhile. If one of those streams waits for a submission, and our kernel is away, no launch of
//! ours could get past that lock. So *spare* launches are queued before a stream is made to wait.
//! Each notes that the one before is over, and is then held back until the launcher lets it go. So
//! going from one launch to the next takes no CUDA call.

use crate::Result;
#[cfg(loom)]
use loom::sync::{Condvar, Mutex, MutexGuard};
use perennial_shared::hub::Launch;
use std::sync::PoisonError;
#[cfg(not(loom))]
use std::sync::{Condvar, Mutex, MutexGuard};

/// The stream that launches run on. They are numbered, and a [`Launch::id`] is the number's low half.
pub(crate) trait LaunchStream {
    /// Appends a launch. It may be stuck behind the driver's lock.
    ///
    /// # Safety
    /// As for [`Kernel::run`](super::Kernel::run), by the time that the stream comes to it.
    unsafe fn launch(&self, launch: Launch) -> Result<()>;

    /// Appends what tells the end of the last launch. It may be stuck behind the driver's lock.
    fn mark_end(&self) -> Result<()>;

    /// Appends a note that the launch before `number` is over, and a wait for `number` to be
    /// [let go](Self::let_go). It may be stuck behind the driver's lock.
    fn hold_back(&self, number: u64) -> Result<()>;

    /// Lets the launches up to `number` start. It makes no CUDA call.
    fn let_go(&self, number: u64);

    /// Waits for launch `number` to end. If it `has_successor`, the note tells without a CUDA call.
    fn wait(&self, number: u64, has_successor: impl Fn() -> bool) -> Result<()>;
}

/// A stream, and how far its launches have been queued.
pub(crate) struct Ahead<S> {
    pub stream: S,
    /// It is never held during a CUDA call.
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    /// The last launch that is on the stream.
    queued: u64,
    /// Whether a thread is adding the next.
    is_adding: bool,
    /// Whether the launcher has failed to add one. It then lets no more go, so none may be added.
    is_dead: bool,
}

impl<S: LaunchStream> Ahead<S> {
    /// The first launch is the one after `last_id`.
    pub fn new(stream: S, last_id: u32) -> Self {
        let state = State {
            queued: last_id.into(),
            is_adding: false,
            is_dead: false,
        };
        Self {
            stream,
            state: Mutex::new(state),
            changed: Condvar::new(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The number of the launch with this `id`, which is near the last that was queued.
    fn number(&self, id: u32) -> u64 {
        let queued = self.lock().queued;
        queued.wrapping_add_signed((id.wrapping_sub(queued as u32) as i32).into())
    }

    /// Sees to it that the launches up to number `last` are on the stream.
    ///
    /// # Safety
    /// As for [`Kernel::run`](super::Kernel::run): now, or if they `are_spares`, when each is let go.
    unsafe fn fill(&self, last: u64, launch: Launch, are_spares: bool) -> Result<()> {
        let mut state = self.lock();
        while state.queued < last && !state.is_dead {
            // That thread may add `last`, and then be stuck behind the driver's lock with a later
            // one. So this waits for one launch at a time.
            if state.is_adding {
                state = (self.changed.wait(state)).unwrap_or_else(PoisonError::into_inner);
                continue;
            }
            let number = state.queued + 1;
            state.is_adding = true;
            drop(state);

            let id = number as u32;
            let held = if are_spares {
                self.stream.hold_back(number)
            } else {
                Ok(())
            };
            // SAFETY: by the contract.
            let launched =
                held.and_then(|()| unsafe { self.stream.launch(Launch { id, ..launch }) });
            let is_queued = launched.is_ok();
            let added = launched.and_then(|()| self.stream.mark_end());

            state = self.lock();
            state.queued += u64::from(is_queued);
            state.is_adding = false;
            state.is_dead = added.is_err() && !are_spares;
            self.changed.notify_all();
            added?;
        }
        Ok(())
    }

    /// Runs one launch, queued already or not, and returns when it has ended.
    ///
    /// # Safety
    /// As for [`Kernel::run`](super::Kernel::run).
    pub unsafe fn run(&self, launch: Launch) -> Result<()> {
        let number = self.number(launch.id);
        // First, as a free may be waiting for a launch that has been held back and is half added.
        self.stream.let_go(number);
        // SAFETY: by the contract.
        unsafe { self.fill(number, launch, false) }?;
        self.stream.wait(number, || self.lock().queued > number)
    }

    /// Queues the launches up to `last`, each held back. Once [`run`](Self::run) has failed to
    /// queue one, it queues none.
    ///
    /// # Safety
    /// Each of them will be run, unless an earlier one fails.
    pub unsafe fn queue_until(&self, last: Launch) -> Result<()> {
        // SAFETY: only `run` lets them go, and it has that contract.
        unsafe { self.fill(self.number(last.id), last, true) }
    }
}
