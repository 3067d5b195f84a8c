//! Plans, and submissions that are ordered with CUDA streams.

use crate::channel::{Outbox, Senders};
use crate::data::{Binding, Buffer, Param};
use crate::error::OrRaise;
use crate::graph::Graph;
use crate::handle::{Handle, wait_for};
use crate::runtime::{Runtime, stream};
use crate::streams::{self, Streams};
use crate::trace::Trace;
use crate::wait;
use perennial::untyped::{AnyBinding, AnyBuffer, AnyParam};
use perennial::{Error, Submission};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

/// How long an interrupted `run` waits for its tiles to end, so that they do not outlive its arrays.
const GRACE: Duration = Duration::from_secs(1);

/// How many submissions assume that the stream is busy, once a plan has found it so twice in a row.
const UNASKED: u32 = 7;

/// One parameter or binding, as a submission sets it.
pub enum Given<'p> {
    Pointer(&'p AnyParam, u64),
    Value(AnyParam, Vec<u8>),
    Buffer(AnyBinding, AnyBuffer),
}

impl Given<'_> {
    /// The `values` that a user gives to a submission of `plan`.
    #[inline]
    fn of(plan: &Bound<'_, Plan>, values: Option<&Bound<'_, PyAny>>) -> PyResult<Vec<Self>> {
        match values {
            Some(values) => Self::all(&plan.call_method1(intern!(plan.py(), "_given"), (values,))?),
            None => Ok(Vec::new()),
        }
    }

    /// From a parameter and its bytes, or from a binding and its buffer.
    fn all(pairs: &Bound<'_, PyAny>) -> PyResult<Vec<Self>> {
        let one = |pair: PyResult<Bound<'_, PyAny>>| {
            let (key, value): (Bound<'_, PyAny>, Bound<'_, PyAny>) = pair?.extract()?;
            if let Ok(param) = key.cast_exact::<Param>() {
                let bytes = value.cast::<PyBytes>()?.as_bytes();
                return Ok(Self::Value(param.get().0.clone(), bytes.to_vec()));
            }
            let (binding, buffer) = (key.cast::<Binding>()?, value.cast::<Buffer>()?);
            Ok(Self::Buffer(
                binding.get().0.clone(),
                buffer.get().0.clone(),
            ))
        };
        pairs.try_iter()?.map(one).collect()
    }
}

#[inline]
fn submission<'p>(plan: &'p perennial::Plan, given: &[Given<'_>]) -> Submission<'p> {
    given.iter().fold(plan.with(), |with, given| match given {
        Given::Pointer(param, address) => with.set_any(param, &address.to_ne_bytes()),
        Given::Value(param, bytes) => with.set_any(param, bytes),
        Given::Buffer(binding, buffer) => with.bind_any(binding, buffer),
    })
}

/// The base of `perennial.Plan`. Its `run` and `submit` are here, as a frame of Python would add several percent to a round trip.
#[pyclass(frozen, subclass)]
pub struct Plan {
    inner: perennial::Plan,
    runtime: Py<Runtime>,
    outboxes: Vec<Py<Outbox>>,
    /// Whether later work in the current streams waits for what is submitted.
    holds_streams: bool,
    /// How many more submissions wait for their stream without asking the driver whether it is busy. Asking
    /// takes a microsecond or two, which is wasted on a plan that always follows other work in the stream.
    unasked: AtomicU32,
    /// Whether a stream was busy when it last asked.
    was_busy: AtomicBool,
}

impl Plan {
    /// Tells each outbox that it sends to that another submission is about to begin.
    #[inline]
    fn renew_senders(&self) -> PyResult<()> {
        (self.outboxes.iter()).try_for_each(|outbox| outbox.get().senders().map(Senders::renew))
    }

    /// The streams whose work comes before a submission, if that `is_ordered`.
    #[inline]
    fn streams(&self, py: Python<'_>, is_ordered: bool) -> PyResult<Streams> {
        streams::current(py, self.runtime.get().gpu.filter(|_| is_ordered))
    }

    /// The one of `streams` that a submission is to wait for on the GPU. The host waits here for any other.
    #[inline]
    fn gate(&self, py: Python<'_>, streams: &[usize]) -> PyResult<Option<usize>> {
        let (runtime, &[first, second]) = (self.runtime.get(), streams) else {
            return Ok(streams.first().copied());
        };
        if (runtime.get()?.is_stream_idle(stream(second))).or_raise()? {
            return Ok(Some(first));
        }
        runtime.wait_for_stream(py, first).map(|()| Some(second))
    }

    /// Submits `with` to start after the work in the stream `raw`. Waiting for a stream calls the driver, which blocks while
    /// another thread frees memory, so that lets go of the GIL.
    #[inline]
    fn submit_after(
        &self,
        py: Python<'_>,
        with: Submission<'_>,
        raw: usize,
    ) -> perennial::Result<perennial::Handle> {
        // Relaxed: these are only guesses, and waiting for a stream is always right.
        if let unasked @ 1.. = self.unasked.load(Ordering::Relaxed) {
            self.unasked.store(unasked - 1, Ordering::Relaxed);
            return py.detach(|| with.try_submit_after(stream(raw)));
        }
        let mut is_busy = false;
        let result = with.try_submit_asking(stream(raw), |call| {
            is_busy = true;
            py.detach(call);
        });
        if self.was_busy.swap(is_busy, Ordering::Relaxed) && is_busy {
            self.unasked.store(UNASKED, Ordering::Relaxed);
        }
        result
    }

    /// Submits it to start after the work that is in `streams`. The library refuses if the runtime is closed or a parent's.
    #[inline]
    fn start(
        &self,
        py: Python<'_>,
        streams: &[usize],
        given: &[Given<'_>],
        is_urgent: bool,
    ) -> PyResult<perennial::Handle> {
        self.renew_senders()?;
        let gate = self.gate(py, streams)?;
        let attempt = || {
            let with = submission(&self.inner, given);
            let with = if is_urgent { with.urgent() } else { with };
            let result = match gate {
                Some(raw) => self.submit_after(py, with, raw),
                None => with.try_submit(),
            };
            match result {
                Err(Error::Full(_)) => Ok(None),
                result => result.or_raise().map(Some),
            }
        };
        attempt()?.map_or_else(|| wait::until(py, attempt), Ok)
    }

    /// Runs it and waits. A signal cancels it.
    #[inline]
    pub fn run_with(
        &self,
        py: Python<'_>,
        streams: &[usize],
        given: &[Given<'_>],
        is_urgent: bool,
    ) -> PyResult<()> {
        let handle = self.start(py, streams, given, is_urgent)?;
        wait_for(py, &handle, None).inspect_err(|_| {
            if handle.try_wait().is_none() {
                handle.cancel();
                _ = py.detach(|| handle.wait_timeout(GRACE));
            }
        })
    }
}

#[pymethods]
impl Plan {
    #[new]
    fn new(
        py: Python<'_>,
        runtime: Py<Runtime>,
        graph: &Graph,
        outboxes: Vec<Py<Outbox>>,
        has_mailboxes: bool,
    ) -> PyResult<Self> {
        let (open, graph) = (runtime.get().get()?, graph.0.clone());
        let inner = wait::on_own_thread(py, move || open.plan(&graph))?;
        Ok(Self {
            inner,
            runtime,
            holds_streams: !has_mailboxes && outboxes.is_empty(),
            outboxes,
            unasked: 0.into(),
            was_busy: false.into(),
        })
    }

    /// Runs it and waits. This is the fastest round trip. Ctrl-C cancels the work.
    #[pyo3(signature = (values=None, *, urgent=false, ordered=true))]
    fn run(
        this: &Bound<'_, Self>,
        values: Option<&Bound<'_, PyAny>>,
        urgent: bool,
        ordered: bool,
    ) -> PyResult<()> {
        let (py, plan, given) = (this.py(), this.get(), Given::of(this, values)?);
        plan.run_with(py, &plan.streams(py, ordered)?, &given, urgent)
    }

    /// Starts it, and returns at once unless too many submissions are in flight.
    ///
    /// Later work in the current streams waits for it. That is not so for a plan with a mailbox or an
    /// outbox, which may need that very work in order to end.
    #[pyo3(signature = (values=None, *, urgent=false, ordered=true))]
    fn submit(
        this: &Bound<'_, Self>,
        values: Option<&Bound<'_, PyAny>>,
        urgent: bool,
        ordered: bool,
    ) -> PyResult<Handle> {
        let (py, plan, given) = (this.py(), this.get(), Given::of(this, values)?);
        let streams = plan.streams(py, ordered)?;
        let handle = Arc::new(plan.start(py, &streams, &given, urgent)?);
        for raw in streams.into_iter().filter(|_| plan.holds_streams) {
            py.detach(|| handle.before(stream(raw))).or_raise()?;
        }
        for outbox in &plan.outboxes {
            outbox.get().senders()?.add(Arc::clone(&handle));
        }
        let runtime = plan.runtime.clone_ref(py);
        Ok(Handle::new(
            handle,
            runtime,
            this.clone().into_any().unbind(),
        ))
    }

    fn _trace(&self, given: &Bound<'_, PyAny>, warm_up: u32) -> PyResult<Trace> {
        self.runtime.get().get()?;
        let (py, plan, given) = (given.py(), self.inner.clone(), Given::all(given)?);
        self.renew_senders()?;
        wait::on_own_thread(py, move || submission(&plan, &given).traced(warm_up)).map(Trace)
    }

    /// The nodes, their edges and what runs them, in Graphviz's DOT language.
    fn to_dot(&self) -> String {
        self.inner.to_dot()
    }
}
