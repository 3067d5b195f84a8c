//! The CUDA back end, in each device's primary context.

mod context;
pub(crate) mod driver;
mod entry;
mod foreign;
mod kernel;
mod launch;
mod memory;

pub(crate) use context::{Context, Owned, Undo};
pub(crate) use entry::EntryPoint;
pub(crate) use foreign::{Residence, is_idle, residence};
pub(crate) use kernel::function;
pub(super) use kernel::open;

use super::{Allocation, Gpu, Memory, Place, Process};
use crate::{Error, Result};
use cust::sys::{CUdevice_attribute as Attribute, CUmodule};
use driver::Shared;
use rustc_hash::FxHashMap;
use std::ffi::CStr;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

const STUB_LIBRARY: u32 = 34;
/// The size of [`Device::loading`]'s copy. The driver sends much smaller ones another way.
const SINK_BYTES: usize = 128 << 10;

/// Starts the driver, which cannot be used in a child of a process that has started it.
fn start_driver() -> Result<()> {
    static STARTER: OnceLock<Process> = OnceLock::new();
    if STARTER.get().is_some_and(|starter| starter.has_forked()) {
        let forked = "this process was forked from one that had started CUDA";
        return Err(Error::NoGpu(forked.into()));
    }
    // SAFETY: it may be called at any time.
    unsafe { driver::cuInit(0) }.map_err(|error| match error {
        Error::Cuda {
            code: STUB_LIBRARY, ..
        } => Error::NoGpu(
            "there is no NVIDIA driver, only the stub that programs link against".into(),
        ),
        Error::NoGpu(_) => error,
        _ => Error::NoGpu(format!("the driver did not start: {error}")),
    })?;
    STARTER.get_or_init(Process::current);
    Ok(())
}

/// The GPUs that the driver finds, of which there is at least one.
pub(super) fn gpus() -> Result<Vec<Gpu>> {
    start_driver()?;
    let mut count = 0;
    // SAFETY: the pointer is to a local.
    let counted = unsafe { driver::cuDeviceGetCount(&raw mut count) };
    match counted.and_then(|()| (0..count).map(describe).collect()) {
        Ok(_) if count == 0 => Err(Error::NoGpu("the driver finds no GPU".into())),
        Ok(gpus) => Ok(gpus),
        Err(error) => Err(Error::NoGpu(format!(
            "the driver cannot list its GPUs: {error}"
        ))),
    }
}

fn describe(device: i32) -> Result<Gpu> {
    let (mut version, mut name, mut memory_bytes) = (0, [0; 256], 0);
    // SAFETY: the pointers are to locals, and the name has room for more than is asked for.
    unsafe {
        driver::cuDriverGetVersion(&raw mut version)?;
        driver::cuDeviceGetName(name.as_mut_ptr(), name.len() as i32 - 1, device)?;
        driver::cuDeviceTotalMem_v2(&raw mut memory_bytes, device)?;
    }
    // An attribute that the driver does not know counts as zero.
    let get = |attribute: Attribute| {
        let mut value = 0;
        // SAFETY: the pointer is to a local.
        _ = unsafe { driver::cuDeviceGetAttribute(&raw mut value, attribute as u32, device) };
        value
    };
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
    Ok(Gpu {
        ordinal: device as u32,
        name: name.to_string_lossy().into_owned(),
        capability: (
            get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
            get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
        ),
        driver: (version as u32 / 1000, version as u32 % 1000 / 10),
        multiprocessors: get(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
        memory_bytes,
        shared_bytes: get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        cooperative_launch: get(Attribute::CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH) != 0,
        unified_addressing: get(Attribute::CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING) != 0,
        integrated: get(Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0,
        watchdog: get(Attribute::CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT) != 0,
    })
}

/// What the runtimes on one GPU share. It is never dropped, since unloading waits for kernels.
pub(crate) struct Device {
    pub gpu: Gpu,
    pub context: &'static Context,
    memory: Arc<Memory>,
    /// The modules that have been loaded, by their PTX.
    modules: Mutex<FxHashMap<String, Shared<CUmodule>>>,
    /// Device memory that nothing reads, for copies that are made only to be waited for.
    sink: Allocation,
}

impl Device {
    fn get(ordinal: u32) -> Result<&'static Self> {
        static DEVICES: Mutex<Vec<&'static Device>> = Mutex::new(Vec::new());
        start_driver()?;
        let mut devices = DEVICES.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(device) = devices.iter().find(|device| device.gpu.ordinal == ordinal) {
            return Ok(device);
        }
        let gpus = gpus()?;
        let count = gpus.len();
        let gpu = gpus.into_iter().nth(ordinal as usize).ok_or_else(|| {
            Error::Config(format!(
                "there is no GPU {ordinal}: the driver finds {count}"
            ))
        })?;
        if let Some(remedy) = gpu.remedy() {
            return Err(Error::NoGpu(format!("{} will not do: {remedy}", gpu.name)));
        }
        let context = Context::retain(ordinal)?;
        let memory = Memory::new(memory::DeviceMemory::new(context)?);
        let device = &*Box::leak(Box::new(Self {
            gpu,
            context,
            sink: memory.allocate(SINK_BYTES, Place::Device)?,
            memory,
            modules: Mutex::default(),
        }));
        devices.push(device);
        Ok(device)
    }

    /// Runs `calls`, which load modules and their functions, with the context current.
    ///
    /// A load waits for all kernels, so those of our runtimes keep leaving meanwhile. If one is
    /// launched again during the load, the driver can leave some of its own work queued behind that
    /// launch, and the next copy waits for it. So that copy is made here, while they still leave.
    pub fn loading<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        let load = || {
            let loaded = calls();
            // SAFETY: the sink has this size, and nothing reads it.
            unsafe { self.sink.write(self.sink.address(), &vec![0; SINK_BYTES]) }.and(loaded)
        };
        self.memory.turns.errand(|| self.context.enter(load))
    }
}
