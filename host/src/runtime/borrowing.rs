//! Buffers over memory that belongs to other code, which may overlap each other and our own.

use super::Core;
use crate::{Buffer, Error, Result};
use bytemuck::Pod;
use std::alloc::Layout;
use std::sync::Arc;

impl Core {
    /// What drops `owner`. On a GPU that is done in the context, for its free, if the context can be entered.
    fn release(&self, owner: impl Send + Sync + 'static) -> Box<dyn FnOnce() + Send + Sync> {
        #[cfg(feature = "cuda")]
        if let Some(context) = self.device.map(|device| device.context) {
            let mut owner = Some(owner);
            return Box::new(move || _ = context.enter(|| owner.take().map_or(Ok(()), |_| Ok(()))));
        }
        Box::new(move || drop(owner))
    }

    /// Refuses memory that this runtime's tasks could not use.
    fn check_memory(&self, address: u64, bytes: usize) -> Result<()> {
        #[cfg(feature = "cuda")]
        if let Some(device) = self.device {
            return device.check_memory(address, bytes);
        }
        if address == 0
            || address
                .checked_add(bytes as u64)
                .is_none_or(|end| end > 1 << 48)
        {
            return Err(Error::Argument(format!(
                "there cannot be {bytes} bytes at {address:#x}"
            )));
        }
        Ok(())
    }
}

impl<T: Pod> Buffer<T> {
    /// A buffer over `len` elements of any layout at `address`.
    ///
    /// # Safety
    /// The memory stays allocated until `owner` is dropped, and other code does not race with its users.
    pub(crate) unsafe fn borrowed(
        core: &Arc<Core>,
        address: u64,
        len: usize,
        element: Layout,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self> {
        core.process.check()?;
        let mut memory = core.memory.keep(core.release(owner));
        if !address.is_multiple_of(element.align() as u64) {
            return Err(Error::Argument(format!(
                "the address {address:#x} is not aligned to the {} bytes of an element",
                element.align()
            )));
        }
        let bytes = len.saturating_mul(element.size());
        if bytes > 0 {
            core.check_memory(address, bytes)?;
            memory.claim(address, bytes);
            core.bound_cache();
        }
        let buffer = Self::over(core, len, element.size(), memory);
        core.expose(&buffer.storage);
        if buffer.storage.may_overlap() {
            core.lock().outcomes.poisoned.inherit(&buffer.storage);
        }
        Ok(buffer)
    }
}
