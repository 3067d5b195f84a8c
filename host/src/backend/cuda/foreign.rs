//! Checks of the memory and the streams that other CUDA code hands us.

use super::{Device, driver};
use crate::{Error, ErrorKind, Result};
use cust::sys::{CUmemorytype, CUpointer_attribute as Attribute, CUstream};

fn attribute(attribute: Attribute, address: u64) -> Result<u64> {
    let mut value = 0;
    // SAFETY: no attribute that is asked for is over 8 bytes, and the address is not followed.
    unsafe { driver::cuPointerGetAttribute(&raw mut value, attribute as u32, address) }
        .map(|()| value)
}

/// What an address points to, with the address at which kernels reach that.
pub(crate) enum Residence {
    Device(u64),
    /// Pinned or managed memory.
    Host(u64),
    /// Pageable memory, or nothing.
    Unknown,
}

/// What `address` points to, which may be any number. A context is current.
pub(crate) fn residence(address: u64) -> Result<Residence> {
    let attributes = [
        Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        Attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED,
        Attribute::CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
    ]
    .map(|attribute| attribute as u32);
    let mut values = [0; 3];
    let places = values.each_mut().map(std::ptr::from_mut);
    if address != 0 {
        // SAFETY: each attribute has a place of 8 bytes, and the address is not followed.
        unsafe {
            driver::cuPointerGetAttributes(3, attributes.as_ptr(), places.as_ptr(), address)
        }?;
    }
    Ok(match values {
        [0, ..] | [.., 0] => Residence::Unknown,
        [kind, 0, mapped] if kind == CUmemorytype::CU_MEMORYTYPE_DEVICE as u64 => {
            Residence::Device(mapped)
        }
        [.., mapped] => Residence::Host(mapped),
    })
}

/// The end of the mapping that holds `address`, if there is one that the current GPU may access.
fn mapping_end(address: u64) -> Option<u64> {
    let (mut start, mut bytes) = (0, 0);
    // SAFETY: the pointers are to locals, and the address is not followed.
    unsafe { driver::cuMemGetAddressRange_v2(&raw mut start, &raw mut bytes, address) }.ok()?;
    let is_barred = attribute(Attribute::CU_POINTER_ATTRIBUTE_ACCESS_FLAGS, address) == Ok(0);
    Some(start + bytes).filter(|&end| end > address && !is_barred)
}

/// Refuses a stream whose work would be recorded instead of run.
///
/// # Safety
/// The stream is alive.
unsafe fn refuse_capture(stream: CUstream) -> Result<()> {
    let mut capture = 0;
    // SAFETY: the caller keeps the stream alive, and the pointer is to a local.
    unsafe { driver::cuStreamIsCapturing(stream, &raw mut capture) }?;
    match capture {
        0 => Ok(()),
        _ => Err(ErrorKind::Busy.because("the stream is being captured into a CUDA Graph, which cannot replay an order with one submission")),
    }
}

/// Whether all the work in `stream` has ended.
///
/// # Safety
/// The stream is alive. It is not being captured, which the question would spoil.
pub(crate) unsafe fn is_idle(stream: CUstream) -> Result<bool> {
    // SAFETY: the caller keeps the stream alive.
    match unsafe { driver::cuStreamQuery(stream) } {
        Err(Error::Cuda { code, .. }) if code == driver::NOT_READY => Ok(false),
        answer => answer.map(|()| true),
    }
}

impl Device {
    /// Refuses a range that is not all mapped, in one allocation of this GPU's memory.
    pub fn check_memory(&self, address: u64, bytes: usize) -> Result<()> {
        let refuse = |kind: ErrorKind, problem: &str| {
            let what = format!("the {bytes} bytes at {address:#x} cannot be borrowed");
            Err(kind.because(format!("{what}: {problem}")))
        };
        let misplaced = |problem: &str| refuse(ErrorKind::WrongPlace, problem);
        let too_long = |problem: &str| refuse(ErrorKind::WrongLength, problem);
        let get = |which| attribute(which, address);
        self.context.enter(|| {
            let device_memory = CUmemorytype::CU_MEMORYTYPE_DEVICE as u64;
            if get(Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE) != Ok(device_memory) {
                return misplaced("they are not device memory");
            }
            if get(Attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED)? != 0 {
                return misplaced("they are managed memory");
            }
            let theirs = get(Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)?;
            let ours = u64::from(self.gpu.ordinal);
            if theirs != ours {
                return misplaced(&format!(
                    "they are on GPU {theirs}, and the runtime is on GPU {ours}"
                ));
            }
            // Memory from a pool has no context.
            let context = get(Attribute::CU_POINTER_ATTRIBUTE_CONTEXT).unwrap_or(0);
            if context != 0 && context != self.context.handle.0 as u64 {
                return misplaced("they are not in the GPU's primary context");
            }
            let end = get(Attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)?
                + get(Attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE)?;
            let room = end.saturating_sub(address);
            if room < bytes as u64 {
                return too_long(&format!("their allocation ends after {room}"));
            }
            // That range is only reserved. An allocator that grows, as PyTorch's can, maps memory
            // into it piece by piece, and may leave gaps.
            let mut mapped = 0;
            while mapped < bytes as u64 {
                match mapping_end(address + mapped) {
                    Some(end) => mapped = end - address,
                    None => return too_long(&format!("only the first {mapped} are mapped")),
                }
            }
            Ok(())
        })
    }

    /// Refuses a stream of another context, and one whose work would be recorded instead of run.
    ///
    /// # Safety
    /// The stream is alive, and the context has been entered.
    pub unsafe fn check_stream(&self, stream: CUstream) -> Result<()> {
        // SAFETY: the caller keeps the stream alive.
        unsafe { refuse_capture(stream) }?;
        // The default stream is that of the context which has been entered.
        let mut context = self.context.handle.0;
        if !stream.is_null() {
            // SAFETY: the caller keeps the stream alive, and the pointer is to a local.
            unsafe { driver::cuStreamGetCtx(stream, &raw mut context) }?;
        }
        if context != self.context.handle.0 {
            let ordinal = self.gpu.ordinal;
            let problem = format!("the stream is not in the primary context of GPU {ordinal}");
            return Err(ErrorKind::WrongPlace.because(problem));
        }
        if self.gpu.driver < (11, 7) {
            return Err(driver::too_old("ordering with a stream", "11.7"));
        }
        Ok(())
    }

    /// Whether all the work in `stream` has ended. Asking would spoil a capture, so that is refused.
    ///
    /// # Safety
    /// The stream is alive.
    pub unsafe fn is_stream_idle(&self, stream: CUstream) -> Result<bool> {
        // SAFETY: the caller keeps the stream alive.
        self.context
            .enter(|| unsafe { refuse_capture(stream).and_then(|()| is_idle(stream)) })
    }

    /// Waits for the work in the legacy default stream, by way of a copy in a *blocking* stream, which
    /// comes after that work. A call on the default stream itself would spoil a capture, and no look
    /// beforehand can rule out that another thread begins one.
    pub fn wait_for_default_stream(&self) -> Result<()> {
        const BLOCKING: u32 = 0;
        let stream = self.context.stream_with(BLOCKING)?;
        // SAFETY: the stream is alive until the end, the byte is static, and nothing reads the sink.
        self.context.enter(|| unsafe {
            driver::cuMemcpyHtoDAsync_v2(self.sink.address(), &0u8, 1, stream.0)?;
            self.context.drain(*stream, "the default stream's work")
        })
    }
}
