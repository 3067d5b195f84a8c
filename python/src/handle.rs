//! One submission.

use crate::error::OrRaise;
use crate::runtime::Runtime;
use crate::wait;
use pyo3::prelude::*;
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

#[pyclass(frozen)]
pub struct Handle {
    pub inner: perennial::Handle,
    runtime: Py<Runtime>,
    watchers: OnceLock<Arc<Watchers>>,
}

impl Handle {
    pub fn new(inner: perennial::Handle, runtime: Py<Runtime>) -> Self {
        Self {
            inner,
            runtime,
            watchers: OnceLock::new(),
        }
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
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
        wait_for(py, &self.inner, timeout)
    }

    fn done(&self) -> PyResult<bool> {
        self.runtime.get().refuse_child()?;
        Ok(self.inner.try_wait().is_some())
    }

    fn cancel(&self) -> PyResult<()> {
        self.runtime.get().refuse_child()?;
        self.inner.cancel();
        Ok(())
    }

    /// A socket, for the caller to close, that reaches its end when the submission does.
    fn watch(&self) -> PyResult<RawFd> {
        self.runtime.get().refuse_child()?;
        let (ours, theirs) = UnixStream::pair()?;
        let watchers = self.watchers.get_or_init(Arc::default);
        watchers.lock().push(ours);
        let waker = Waker::from(Arc::clone(watchers));
        if pin!(&self.inner)
            .poll(&mut Context::from_waker(&waker))
            .is_ready()
        {
            waker.wake();
        }
        Ok(theirs.into_raw_fd())
    }
}
