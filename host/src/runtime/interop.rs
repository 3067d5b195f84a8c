//! Memory and streams that belong to other CUDA code.

use super::{Core, Handle, Runtime, Submission};
use crate::backend::cuda::{Context, Device, Undo, driver, is_idle};
use crate::{Buffer, ErrorKind, Result, Shortcut};
use bytemuck::Pod;
use cust::memory::{DeviceBuffer, DeviceCopy};
use cust::sys::CUstream;
use perennial_device::protocol::ring::Slot;
use perennial_shared::hub::Launch;
use std::alloc::Layout;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr::with_exposed_provenance_mut;
use std::sync::atomic::Ordering;

/// Launches that are queued ahead of a stream's wait, for failed tasks and limits on residency. There is
/// one more for each submission that waits for a stream, as the kernel leaves for those.
const SPARES: usize = 8;
/// Well within what a stream takes without blocking.
const MOST_SPARES: usize = 64;

/// A CUDA stream in the primary context of a runtime's GPU. A `&cust::stream::Stream` converts.
#[derive(Clone, Copy, Debug)]
pub struct Stream<'s>(CUstream, PhantomData<&'s ()>);

impl Stream<'_> {
    /// A `CUstream` or a `cudaStream_t`. Null is the legacy default stream.
    ///
    /// # Safety
    /// It is not destroyed while the result is in use.
    #[must_use]
    pub unsafe fn from_raw(stream: *mut c_void) -> Self {
        Self(stream.cast(), PhantomData)
    }
}

impl<'s> From<&'s cust::stream::Stream> for Stream<'s> {
    // Inlined, so that only a program which uses this links `cust`'s code and the driver.
    #[inline]
    fn from(stream: &'s cust::stream::Stream) -> Self {
        Self(stream.as_inner(), PhantomData)
    }
}

impl Core {
    pub(crate) fn gpu(&self) -> Result<&'static Device> {
        self.process.check()?;
        self.device.ok_or_else(|| {
            ErrorKind::WrongPlace
                .because("a runtime on the CPU cannot use CUDA's memory, streams or kernels")
        })
    }

    /// Checks `stream`, which is going to wait for a submission or to be waited for.
    fn meet(&self, stream: Stream<'_>) -> Result<&'static Context> {
        let device = self.gpu()?;
        // SAFETY: a `Stream` borrows its stream, or its maker has promised to keep that alive.
        (device.context).enter(|| unsafe { device.check_stream(stream.0) })?;
        self.use_streams();
        Ok(device.context)
    }

    /// Notes that the kernel has to make way for streams from now on.
    fn use_streams(&self) {
        self.lock().flight.uses_streams = true;
        // The stream may come to its write or its wait after the runtime is gone.
        self.pinned.never_reuse();
    }
}

impl Runtime {
    /// Whether all the work in `stream` has ended. If so, a plain `submit` sees what that work wrote,
    /// and starts sooner than [`Submission::submit_after`] would.
    ///
    /// # Errors
    /// If the stream is being captured, or its work has failed.
    pub fn is_stream_idle<'s>(&self, stream: impl Into<Stream<'s>>) -> Result<bool> {
        // SAFETY: a `Stream` borrows its stream, or its maker has promised to keep that alive.
        unsafe { self.core.gpu()?.is_stream_idle(stream.into().0) }
    }

    /// Makes a `cust` buffer into one of ours, with no copy. It first waits for the default stream,
    /// on which `cust` fills its buffers. Work on it in any other stream has to have ended.
    ///
    /// # Errors
    /// As for [`borrow`](Self::borrow).
    pub fn adopt<T: Pod + DeviceCopy + Send + Sync>(
        &self,
        buffer: DeviceBuffer<T>,
    ) -> Result<Buffer<T>> {
        // This comes first, so that after an error the buffer is freed where that harms no capture.
        // SAFETY: the buffer owns that memory, and the result is not used before `cust`'s work on it ends.
        let ours = unsafe { self.borrow(buffer.as_device_ptr().as_raw(), buffer.len(), buffer) }?;
        self.core.gpu()?.wait_for_default_stream().map(|()| ours)
    }

    /// A buffer over `len` elements of device memory at `address`, with no copy.
    ///
    /// It may overlap other buffers of this runtime, of any type. Work on them is then ordered as work on one buffer is.
    ///
    /// `owner` is kept for as long as the buffer, or a graph, plan or submission that uses it. It is
    /// then dropped on another thread, once our kernel has parked or is giving way, so that a free in
    /// its `Drop` returns. It can be `()`, or an `Arc` of a cudarc slice.
    ///
    /// # Errors
    /// If the runtime is on the CPU, or if the elements are misaligned or are not all mapped in one
    /// allocation on its GPU. `owner` is then dropped too.
    ///
    /// # Safety
    /// The memory stays allocated until `owner` is dropped, or all those users are. Other code, and other
    /// runtimes, do not race with tasks or copies that use the buffer: `docs/cuda.md` shows how to order them.
    pub unsafe fn borrow<T: Pod>(
        &self,
        address: u64,
        len: usize,
        owner: impl Send + Sync + 'static,
    ) -> Result<Buffer<T>> {
        self.core.gpu()?;
        // SAFETY: the caller keeps the memory allocated for `owner`, and orders other code's use of it.
        unsafe { Buffer::borrowed(&self.core, address, len, Layout::new::<T>(), owner) }
    }
}

impl Submission<'_> {
    /// Submits it to start once the work that is now in `stream` has ended. The caller does not wait
    /// for that, and unrelated submissions go on meanwhile.
    ///
    /// If the stream takes long, the kernel leaves, so that the stream's kernels find room. A cancel
    /// takes effect when the stream gets there.
    ///
    /// # Errors
    /// As for [`submit`](Self::submit), or if the stream is of another context or is being captured.
    /// If the driver refuses the stream's write, the submission has been cancelled.
    pub fn submit_after<'s>(self, stream: impl Into<Stream<'s>>) -> Result<Handle> {
        self.enter_after(stream.into(), true)
    }

    /// As [`submit_after`](Self::submit_after), unless the caller would have to wait for room.
    ///
    /// # Errors
    /// [`Error::Full`](crate::Error::Full), or as for `submit_after`.
    pub fn try_submit_after<'s>(self, stream: impl Into<Stream<'s>>) -> Result<Handle> {
        self.enter_after(stream.into(), false)
    }

    /// As [`try_submit_after`](Self::try_submit_after), and faster if the stream is mostly idle. It asks the driver,
    /// and starts the submission itself if there is nothing to wait for.
    ///
    /// Otherwise it has to make a call that may block, as while another thread frees memory. It hands that call to `if_busy`,
    /// which can let go of a lock first. `|call| call()` will do. The submission cannot begin before that call, which is made
    /// afterwards if `if_busy` has not made it. With CUDA's per-thread stream, it has to be made on this thread.
    ///
    /// So before that call, `if_busy` must not wait for the submission, close or drop the runtime, or begin a capture of
    /// `stream`. It runs with the runtime's context current, in relaxed capture mode.
    ///
    /// # Errors
    /// As for `try_submit_after`.
    pub fn try_submit_asking<'s>(
        mut self,
        stream: impl Into<Stream<'s>>,
        if_busy: impl FnOnce(&mut (dyn FnMut() + Send)),
    ) -> Result<Handle> {
        let (core, stream) = (&self.plan.core, stream.into());
        let device = core.gpu()?;
        device.context.enter(|| {
            // SAFETY: a `Stream` borrows its stream, or its maker has promised to keep that alive.
            unsafe { device.check_stream(stream.0) }?;
            let gate = Gate::enter(&mut self, false)?;
            // SAFETY: as above, and it has just been checked. If its work has failed, its write will too.
            if unsafe { is_idle(stream.0) } == Ok(true) {
                return Ok(gate.ring());
            }
            core.use_streams();
            let (raw, mut queued) = (stream.0.expose_provenance(), None);
            // If the call were never made, the submission would hold up its track for ever.
            let mut call = Undo(|| {
                let stream = Stream(with_exposed_provenance_mut(raw), PhantomData);
                queued.get_or_insert_with(|| gate.leave_to(stream, device.context));
            });
            if_busy(&mut call.0);
            drop(call);
            queued.transpose().map(|_| gate.handle)
        })
    }

    fn enter_after(mut self, stream: Stream<'_>, may_wait: bool) -> Result<Handle> {
        let context = self.plan.core.meet(stream)?;
        let gate = Gate::enter(&mut self, may_wait)?;
        gate.leave_to(stream, context).map(|()| gate.handle)
    }
}

/// A submission that has been entered, and whose doorbell lacks its `first` word.
struct Gate {
    handle: Handle,
    first: u64,
}

impl Gate {
    /// Enters `submission`, and has the blocks make ready for it.
    #[inline(always)]
    fn enter(submission: &mut Submission<'_>, may_wait: bool) -> Result<Self> {
        let prepare = match submission.plan.core.switches.is_on(Shortcut::Knocking) {
            true => Slot::knock,
            false => Slot::prepare,
        };
        let mut first = 0;
        let handle = submission.enter(may_wait, |slot, bell, command| {
            first = prepare(slot, bell, command);
        })?;
        Ok(Self { handle, first })
    }

    fn slot(&self) -> Slot {
        let Handle { core, name, .. } = &self.handle;
        core.map.slot(name.0, name.1)
    }

    /// Lets it begin.
    #[inline(always)]
    fn ring(self) -> Handle {
        self.slot().finish(self.first);
        let mut ledger = self.handle.core.lock();
        // The launcher may have found nothing that could begin.
        ledger.wake();
        ledger.flight.retire();
        drop(ledger);
        self.handle
    }

    /// Has `stream` let it begin. If the driver refuses, it is cancelled.
    fn leave_to(&self, stream: Stream<'_>, context: &Context) -> Result<()> {
        let core = &self.handle.core;
        // Beside a resident kernel the service thread looks every millisecond, which is soon enough for a
        // gate. Waking it would take a system call. The launcher calls it when the kernel leaves.
        core.is_called.store(true, Ordering::Relaxed);
        let mut ledger = core.lock();
        ledger.flight.retire();
        let is_resident = ledger.is_resident();
        // The driver may hold up the call below until our kernel has left.
        drop(ledger);
        if !is_resident {
            core.call_service();
        }
        let (address, first) = (self.slot().word(0).address(), self.first);
        // SAFETY: the slot is this submission's until the word has been written. The stream's write
        // is a release of system scope, acquired by the front block's poll.
        let queued = context
            .enter(|| unsafe { driver::cuStreamWriteValue64_v2(stream.0, address, first, 0) });
        if queued.is_err() {
            self.handle.cancel();
            self.slot().finish(first);
        }
        queued
    }
}

impl Handle {
    /// Has the work that is put in `stream` from now on wait for this submission to end. The caller
    /// does not wait.
    ///
    /// The stream goes on if the submission fails or is cancelled too: ask the handle before trusting
    /// what the stream made of its results. CUDA cannot see this order, which allows a deadlock that
    /// `docs/cuda.md` describes.
    ///
    /// # Errors
    /// If the stream is of another context or is being captured, or the driver refuses.
    pub fn before<'s>(&self, stream: impl Into<Stream<'s>>) -> Result<()> {
        let (core, stream) = (&self.core, stream.into());
        let context = core.meet(stream)?;
        let (mut ledger, (track, sequence)) = (core.lock(), self.name);
        if self.is_over() {
            return Ok(());
        }
        let awaited = &mut ledger.flight.tracks[track as usize].for_stream;
        *awaited = sequence.max(*awaited);
        let gates = (ledger.flight.busy_tracks()).flat_map(|track| ledger.flight.gates(track));
        let spares = SPARES + gates.take(MOST_SPARES - SPARES).count();
        let id = ledger.launches.promise(spares as u32);
        drop(ledger);
        let done = core.map.track(track).done.address();
        // SAFETY: the launcher runs each launch that has been promised. The word only grows, and is
        // not freed before the stream has passed it. The wait acquires the kernel's `finish`.
        unsafe {
            core.kernel.queue_until(Launch {
                id,
                ..*core.map.launch()
            })?;
            context.enter(|| driver::cuStreamWaitValue64_v2(stream.0, done, sequence, 0))
        }
    }
}
