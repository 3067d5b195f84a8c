//! A runtime that can be closed while Python still has references to it.

use crate::error::{OrRaise, exception};
use crate::{streams, wait};
use perennial::cuda::Stream;
use perennial::{Backend, Error, Gpu, Module};
use perennial_modules::{EMPTY, EMPTY_WIDE, READY_MADE, READY_MADE_WIDE};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};

/// The stream behind a handle that [`streams`] gave this thread. Use it only within the call.
pub fn stream(raw: usize) -> Stream<'static> {
    // SAFETY: PyTorch and CuPy keep a thread's current stream alive, and the thread cannot choose another
    // before this call of the extension returns.
    unsafe { Stream::from_raw(raw as _) }
}

#[derive(FromPyObject)]
struct Settings {
    backend: String,
    device: u32,
    has_tasks: bool,
    is_wide: bool,
    blocks: Option<u32>,
    partitions: Vec<(String, String)>,
    park_after: Option<f64>,
    max_residency: Option<f64>,
}

/// A task's name, and the name, the kind and the type of each parameter.
type Signature = (String, Vec<(&'static str, String, &'static str)>);

#[pyclass(frozen)]
pub struct Runtime {
    /// The runtime, or why it cannot be used. Only a thread with the GIL locks it, and `os.fork` holds the
    /// GIL, so a child finds it unlocked.
    state: Mutex<perennial::Result<Arc<perennial::Runtime>>>,
    pub module: &'static Module,
    /// The number of its GPU, if it is on one.
    pub gpu: Option<u32>,
}

impl Runtime {
    fn state(&self) -> MutexGuard<'_, perennial::Result<Arc<perennial::Runtime>>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The runtime, unless it has been closed or is a parent's.
    #[inline]
    pub fn get(&self) -> PyResult<Arc<perennial::Runtime>> {
        let state = self.state().clone();
        state.or_raise()
    }

    /// Fails in a forked child, where the library would panic. Unlike `get`, it allows a closed runtime.
    pub fn refuse_child(&self) -> PyResult<()> {
        let has_forked = matches!(*self.state(), Err(Error::Forked));
        match has_forked {
            true => Err(exception(&Error::Forked)),
            false => Ok(()),
        }
    }

    /// Waits until a stream is empty.
    pub fn wait_for_stream(&self, py: Python<'_>, raw: usize) -> PyResult<()> {
        let runtime = self.get()?;
        let is_idle = || runtime.is_stream_idle(stream(raw)).or_raise();
        wait::until(py, || Ok(is_idle()?.then_some(())))
    }

    /// Makes a call that waits for the work in flight. If there is any, Ctrl-C can end the wait.
    pub fn after_work<T: Send + 'static>(
        &self,
        py: Python<'_>,
        call: impl FnOnce() -> perennial::Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let state = self.state().clone();
        match state.is_ok_and(|runtime| !runtime.is_idle()) {
            true => wait::on_own_thread(py, call),
            false => py.detach(call).or_raise(),
        }
    }
}

#[pymethods]
impl Runtime {
    #[new]
    fn new(py: Python<'_>, settings: Settings) -> PyResult<Self> {
        let module = match (settings.has_tasks, settings.is_wide) {
            (true, false) => &READY_MADE,
            (true, true) => &READY_MADE_WIDE,
            (false, false) => &EMPTY,
            (false, true) => &EMPTY_WIDE,
        };
        let backend = match settings.backend.as_str() {
            "cuda" => Backend::Cuda,
            "cpu" => Backend::Cpu,
            _ => Backend::Auto,
        };
        let idle = (settings.park_after).map(|seconds| wait::duration("keep_warm", seconds));
        let builder = perennial::Runtime::builder(module).backend(backend);
        let mut builder = builder
            .device(settings.device)
            .park_after(idle.transpose()?);
        if let Some(seconds) = settings.max_residency {
            builder = builder.max_residency(wait::duration("max_residency", seconds)?);
        }
        if let Some(blocks) = settings.blocks {
            builder = builder.blocks(blocks);
        }
        for (name, blocks) in settings.partitions {
            builder = builder.partition(name, blocks.parse().or_raise()?);
        }
        let runtime = py.detach(|| builder.build()).or_raise()?;
        Ok(Self {
            gpu: (runtime.info().backend == Backend::Cuda).then_some(settings.device),
            state: Mutex::new(Ok(Arc::new(runtime))),
            module,
        })
    }

    /// The multiprocessors of each GPU. With no driver there are none.
    #[staticmethod]
    fn gpus(py: Python<'_>) -> Vec<u32> {
        let gpus = py.detach(Gpu::all).into_iter().flatten();
        gpus.map(|gpu| gpu.multiprocessors).collect()
    }

    fn info<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (runtime, fields) = (self.get()?, PyDict::new(py));
        let info = runtime.info();
        fields.set_item("backend", info.backend.to_string())?;
        fields.set_item("device", &info.device)?;
        fields.set_item("fallback", &info.fallback)?;
        fields.set_item("blocks", info.blocks)?;
        fields.set_item("threads", info.threads)?;
        Ok(fields)
    }

    /// Each instance of the task `name`.
    fn signatures(&self, name: &str) -> Vec<Signature> {
        let signatures = self.module.signatures(Some(name)).into_iter().map(|task| {
            let parameters = task.parameters.iter().map(|(name, kind, element)| {
                (
                    *name,
                    format!("{kind:?}"),
                    element.map_or("()", |element| element.name()),
                )
            });
            (task.name, parameters.collect())
        });
        signatures.collect()
    }

    fn is_resident(&self) -> PyResult<bool> {
        Ok(self.get()?.is_resident())
    }

    fn launches(&self) -> PyResult<u32> {
        Ok(self.get()?.launches())
    }

    /// Waits for the work in this thread's current streams.
    fn drain(&self, py: Python<'_>) -> PyResult<()> {
        let mut streams = streams::current(py, self.gpu)?.into_iter();
        streams.try_for_each(|raw| self.wait_for_stream(py, raw))
    }

    fn pause(&self, py: Python<'_>) -> PyResult<Pause> {
        let runtime = self.get()?;
        let ((resume, resumed), (confirm, confirmed)) = (mpsc::channel(), mpsc::channel());
        // The library's pause borrows the runtime, so no Python object can hold it. A thread holds it, until
        // `resume` sends or its sender is dropped.
        std::thread::Builder::new().spawn(move || {
            let _pause = runtime.pause();
            _ = confirm.send(());
            _ = resumed.recv();
        })?;
        wait::until(py, || Ok(confirmed.try_recv().ok()))?;
        Ok(Pause(resume))
    }

    /// Waits for the work in flight, and stops the kernel. With `cancels`, or after a signal, it cancels
    /// the work instead.
    fn close(&self, py: Python<'_>, cancels: bool) -> PyResult<()> {
        let Ok(runtime) = self.state().clone() else {
            return Ok(());
        };
        runtime.close();
        let finished = match cancels {
            true => Ok(()),
            false => wait::until(py, || Ok(runtime.is_idle().then_some(()))),
        };
        runtime.cancel_all();
        *self.state() = Err(Error::Stopped);
        py.detach(|| drop(runtime));
        finished
    }

    /// Makes each later use an [`Error::Forked`]. A forked child calls it.
    fn abandon(&self) {
        *self.state() = Err(Error::Forked);
    }
}

#[pyclass(frozen)]
pub struct Pause(mpsc::Sender<()>);

#[pymethods]
impl Pause {
    fn resume(&self) {
        _ = self.0.send(());
    }
}
