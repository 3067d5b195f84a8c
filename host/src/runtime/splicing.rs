//! The change from one resident kernel to the next, which has more kernels or more shared memory.
//!
//! Kernels are only ever added, and shared memory only grows. So each resident kernel runs every plan that the one
//! before it ran. A caller is given a kernel, or room, only once no launch that lacks it can still run.

use super::Core;
use super::launches::Workload;
use super::splices::Spliced;
use crate::backend::cuda::EntryPoint;
use crate::module::TaskInfo;
use crate::{Error, Result};
use perennial_device::manifest::{Foreign, Name};
use perennial_ptx::splice;
use std::sync::Arc;

impl Core {
    /// The runtime's own copy of each of `wanted`. Those that it lacks are added, and called by `name` of their symbols.
    pub(crate) fn splice(
        &self,
        wanted: impl IntoIterator<Item = splice::Kernel>,
        name: fn(&str) -> String,
    ) -> Result<Vec<Arc<Spliced>>> {
        let device = self.gpu()?;
        let mut kernels = self.splices.kernels();
        let (mut new, mut numbers) = (Vec::new(), Vec::new());
        for kernel in wanted {
            let known = kernels
                .iter()
                .map(|spliced| &spliced.kernel)
                .chain(&new)
                .position(|other| *other == kernel);
            numbers.push(known.unwrap_or(kernels.len() + new.len()));
            new.extend(known.is_none().then_some(kernel));
        }
        if !new.is_empty() {
            let (module, threads) = self.module.device_code()?;
            let all = Vec::from_iter(kernels.iter().map(|spliced| &spliced.kernel).chain(&new));
            let ptx = splice::resident(module, threads, &all).map_err(Error::Module)?;
            let (function, shared_bytes) =
                (device.resident_of(&ptx)?, self.splices.entry().shared_bytes);
            let most_bytes = device.room(function, threads, self.info.blocks + 1)?;
            if most_bytes < shared_bytes {
                return Err(Error::Module(format!(
                    "with these kernels, the runtime's {} blocks do not fit {}: build it with fewer `blocks`",
                    self.info.blocks, device.gpu.name
                )));
            }
            self.relaunch(EntryPoint {
                function,
                shared_bytes,
                most_bytes,
            })?;
        }
        for kernel in new {
            let foreign = Foreign {
                runtime: self.id,
                number: kernels.len() as u32,
            };
            let name = &*name(&kernel.name).leak();
            let task = Box::leak(Box::new(TaskInfo {
                id: None,
                name,
                full_name: Name::Text(name),
                parameters: &[],
                arguments: 0,
                scratch: 0,
                gpu_only: true,
                foreign: Some(foreign),
            }));
            kernels.push(Arc::new(Spliced { kernel, task }));
        }
        Ok(numbers
            .into_iter()
            .map(|number| Arc::clone(&kernels[number]))
            .collect())
    }

    /// `spliced`, or its form for ragged warps if `block` needs that. Whoever has one such block tends to have more,
    /// so all of the runtime's kernels get that form in one compilation.
    pub(crate) fn suiting(
        &self,
        spliced: &Arc<Spliced>,
        block: [u32; 3],
        name: fn(&str) -> String,
    ) -> Result<Arc<Spliced>> {
        let Some(ragged) = (!spliced.kernel.suits(block))
            .then(|| spliced.kernel.with_ragged_warps())
            .flatten()
        else {
            return Ok(Arc::clone(spliced));
        };
        let kernels = self.splices.kernels().clone();
        if let Some(known) = kernels.iter().find(|other| other.kernel == ragged) {
            return Ok(Arc::clone(known));
        }
        let others = kernels
            .iter()
            .filter_map(|other| other.kernel.with_ragged_warps());
        Ok(self
            .splice([ragged].into_iter().chain(others), name)?
            .swap_remove(0))
    }

    /// A launch of `grid` and `block` on this runtime.
    pub(crate) fn shape(&self, grid: [u32; 3], block: [u32; 3]) -> splice::Shape {
        splice::Shape {
            grid,
            block,
            dynamic_bytes: 0,
            resident_threads: self.info.threads,
            workers: self.info.blocks,
            shared_room: self.spare(self.splices.entry().most_bytes),
        }
    }

    /// What is left for spliced kernels of a block's `bytes` of shared memory.
    fn spare(&self, bytes: u32) -> u32 {
        (bytes & !127).saturating_sub(self.info.cache().end)
    }

    /// Gives each block `bytes` of shared memory for spliced kernels, after all of the module's own, or says why not.
    pub(crate) fn make_room(&self, bytes: u32) -> Result<Result<(), String>> {
        let (gpu, info) = (&self.gpu()?.gpu, &self.info);
        let _change = self.splices.kernels();
        let entry = *self.splices.entry();
        let room = self.spare(entry.most_bytes);
        if bytes <= self.spare(entry.shared_bytes) {
            return Ok(Ok(()));
        } else if bytes <= room {
            let shared_bytes = info.cache().end + bytes.next_multiple_of(128);
            return self
                .relaunch(EntryPoint {
                    shared_bytes,
                    ..entry
                })
                .map(Ok);
        }
        let remedy = if bytes <= room + info.cache_bytes {
            ": build the runtime with `cache_bytes(0)`".into()
        } else if bytes <= self.spare(gpu.shared_bytes) + info.cache_bytes {
            format!(
                ": build the runtime with `cache_bytes(0)` and `blocks({})`",
                gpu.multiprocessors - 1
            )
        } else {
            String::new()
        };
        Ok(Err(format!(
            "it needs {bytes} bytes of shared memory, and the runtime's blocks have room for {room}{remedy}"
        )))
    }

    /// Makes `entry` what launches run, and waits for the end of each that may have been given the one before.
    fn relaunch(&self, entry: EntryPoint) -> Result<()> {
        *self.splices.entry() = entry;
        // A launch is begun or promised under the ledger's lock before it reads the entry.
        let last = self.lock().launches.promise(0);
        let is_over = || {
            let mut ledger = self.lock();
            let ahead = ledger.launches.id().wrapping_sub(last) as i32;
            if ahead <= 0 && ledger.is_resident() {
                ledger.ask_to_leave();
            }
            (ahead > 0 || ahead == 0 && !ledger.is_resident()).then_some(())
        };
        self.wait_until(None, is_over)
    }
}
