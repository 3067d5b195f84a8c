//! One submission.

use crate::error::OrRaise;
use crate::runtime::Runtime;
use crate::wait;
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};
use std::os::fd::{IntoRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::{Context, Wake, Waker};

/// Sockets that asyncio's loops are watching, and that are closed to wake them. A callback into Python
/// would not do: the library's thread that wakes also parks the kernel, so it must never wait for the GIL.
#[derive(Default)]
struct Watchers(Mutex<Vec<UnixStream>>);

impl Watchers {
    fn lock(&self) -> MutexGuard<'_, Vec<UnixStream>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Wake for Watchers {
    fn wake(self: Arc<Self>) {
        for socket in self.lock().drain(..) {
            // A forked child may have the socket too, and then closing ours would not do.
            _ = socket.shutdown(std::net::Shutdown::Both);
        }
    }
}

/// A submission in flight. `await handle` waits for it in asyncio. Dropping it leaves it to run.
#[pyclass(frozen, weakref, module = "perennial")]
pub struct Handle {
    inner: Arc<perennial::Handle>,
    runtime: Py<Runtime>,
    /// Keeps the runtime open, and the plan's mailboxes and outboxes alive.
    plan: Py<PyAny>,
    watchers: OnceLock<Arc<Watchers>>,
}

impl Handle {
    pub fn new(inner: Arc<perennial::Handle>, runtime: Py<Runtime>, plan: Py<PyAny>) -> Self {
        Self {
            inner,
            runtime,
            plan,
            watchers: OnceLock::new(),
        }
    }

    /// The submission, unless it is a parent's.
    fn own(&self) -> PyResult<&perennial::Handle> {
        self.runtime.get().refuse_child().map(|()| &*self.inner)
    }
}

#[inline]
pub fn wait_for(py: Python<'_>, handle: &perennial::Handle, timeout: Option<f64>) -> PyResult<()> {
    match wait::eagerly(|| handle.try_wait()) {
        Some(outcome) => outcome.or_raise(),
        None => wait::in_slices(py, timeout, |slice| handle.wait_timeout(slice)),
    }
}

#[pymethods]
impl Handle {
    /// Waits for it to end, and raises its error if it has one.
    ///
    /// After `timeout` seconds it raises `WaitTimeoutError`. The work goes on then, as after Ctrl-C.
    #[pyo3(signature = (timeout=None))]
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
        wait_for(py, &self.inner, timeout)
    }

    /// Whether it has ended, well or not.
    fn done(&self) -> PyResult<bool> {
        Ok(self.own()?.try_wait().is_some())
    }

    /// Asks it to stop at the next tile boundary, or never to start. It may still finish first.
    fn cancel(&self) -> PyResult<()> {
        self.own().map(perennial::Handle::cancel)
    }

    fn __await__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let awaiting = this.py().import("perennial._awaiting")?;
        (awaiting.call_method1("end_of", (this,))?).call_method0("__await__")
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.plan)
    }

    /// A socket, for the caller to close, that reaches its end when the submission does.
    fn _watch(&self) -> PyResult<RawFd> {
        let (inner, (ours, theirs)) = (self.own()?, UnixStream::pair()?);
        let watchers = self.watchers.get_or_init(Arc::default);
        watchers.lock().push(ours);
        let waker = Waker::from(Arc::clone(watchers));
        if pin!(inner)
            .poll(&mut Context::from_waker(&waker))
            .is_ready()
        {
            waker.wake();
        }
        Ok(theirs.into_raw_fd())
    }
}
