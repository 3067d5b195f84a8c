//! Mailboxes and outboxes.

use crate::data::Element;
use crate::error::OrRaise;
use crate::runtime::Runtime;
use crate::wait;
use perennial::untyped::{AnyMailbox, AnyOutbox};
use perennial::{Error, Handle};
use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

#[pyclass]
pub struct Mailbox {
    pub inner: AnyMailbox,
    runtime: Py<Runtime>,
}

#[pymethods]
impl Mailbox {
    #[new]
    fn new(py: Python<'_>, runtime: Py<Runtime>, element: &Element) -> PyResult<Self> {
        let (open, element) = (runtime.get().get()?, element.0);
        let inner = py.detach(|| open.mailbox_of(element)).or_raise()?;
        Ok(Self { inner, runtime })
    }

    fn post(&mut self, bytes: &[u8]) -> PyResult<()> {
        self.runtime.get().get()?;
        self.inner.post(bytes).or_raise()
    }
}

/// The submissions that send to an outbox: the latest, and those that were in flight when it began. A `run` is
/// not among them, as its caller gets its error.
#[derive(Default)]
pub struct Senders(Mutex<Vec<Arc<Handle>>>);

impl Senders {
    /// No thread waits for the GIL while it holds this.
    fn lock(&self) -> MutexGuard<'_, Vec<Arc<Handle>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Forgets those that have ended, as another is about to begin.
    pub fn renew(&self) {
        self.lock().retain(|sender| sender.try_wait().is_none());
    }

    pub fn add(&self, sender: Arc<Handle>) {
        self.lock().push(sender);
    }

    /// The first failure, if all have ended. A cancel is none: whoever made it may be about to submit again.
    fn failure(&self) -> Option<Error> {
        let outcomes: Option<Vec<_>> = self.lock().iter().map(|sender| sender.try_wait()).collect();
        let mut errors = outcomes?.into_iter().filter_map(Result::err);
        errors.find(|error| !matches!(error, Error::Cancelled))
    }
}

#[pyclass(frozen)]
pub struct Outbox {
    inner: AnyOutbox,
    senders: Senders,
    runtime: Py<Runtime>,
}

impl Outbox {
    /// One slice of a wait for a value, which is not waited for if its senders have failed.
    fn wait(&self, bytes: &mut [u8], slice: Duration) -> perennial::Result<()> {
        // This comes first, so that all that they have sent is there to be taken. A close fails them too, and has its own error.
        let failure = self.senders.failure().filter(|_| !self.inner.is_closed());
        let slice = if failure.is_some() {
            Duration::ZERO
        } else {
            slice
        };
        match (self.inner.recv_timeout(bytes, slice), failure) {
            (Err(Error::Timeout { .. }), Some(failure)) => Err(failure),
            (result, _) => result,
        }
    }

    /// Its senders, unless it is a parent's: a thread that the child lacks may have their lock.
    pub fn senders(&self) -> PyResult<&Senders> {
        self.own().map(|_| &self.senders)
    }

    /// The outbox, unless it is a parent's.
    pub fn own(&self) -> PyResult<&AnyOutbox> {
        self.runtime.get().refuse_child().map(|()| &self.inner)
    }
}

#[pymethods]
impl Outbox {
    #[new]
    fn new(
        py: Python<'_>,
        runtime: Py<Runtime>,
        element: &Element,
        capacity: usize,
    ) -> PyResult<Self> {
        let (open, element) = (runtime.get().get()?, element.0);
        let inner = py.detach(|| open.outbox_of(element, capacity)).or_raise()?;
        Ok(Self {
            inner,
            senders: Senders::default(),
            runtime,
        })
    }

    fn poll<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyByteArray>>> {
        let mut bytes = vec![0; self.inner.element().size()];
        let has_value = self.own()?.try_recv(&mut bytes).or_raise()?;
        Ok(has_value.then(|| PyByteArray::new(py, &bytes)))
    }

    fn get<'py>(&self, py: Python<'py>, timeout: Option<f64>) -> PyResult<Bound<'py, PyByteArray>> {
        let (inner, mut bytes) = (self.own()?, vec![0; self.inner.element().size()]);
        let look = || inner.try_recv(&mut bytes).ok()?.then_some(());
        if wait::eagerly(look).is_none() {
            wait::in_slices(py, timeout, |slice| self.wait(&mut bytes, slice))?;
        }
        Ok(PyByteArray::new(py, &bytes))
    }
}
