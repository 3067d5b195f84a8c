//! Loads a module's resident kernel, and finds how it fits the GPU.

use super::Device;
use super::driver::{
    self, Shared, call, cuFuncGetAttribute, cuFuncSetAttribute, cuModuleGetFunction,
    cuModuleLoadDataEx, cuOccupancyMaxActiveBlocksPerMultiprocessor,
};
use super::launch::Resident;
use crate::backend::{Ahead, Backend, Info, Opened, TaskUsage};
use crate::{Error, Module, Result};
use cust::sys::{CUfunction, CUfunction_attribute as Attribute, CUjit_option, CUmodule};
use perennial_device::worker::scheduler_bytes;
use std::ffi::{CStr, CString};
use std::ptr::null_mut;
use std::sync::{Arc, PoisonError};

/// A module that has been loaded.
#[derive(Clone)]
pub(super) struct Functions {
    resident: Shared<CUfunction>,
    tasks: Vec<TaskUsage>,
}

/// The PTX of `module` and its threads a block, if it is the code that the host was compiled with.
pub(crate) fn checked_ptx(module: &Module) -> Result<(&'static str, u32)> {
    let missing = "it has no device code: name its file to `perennial_build::Module` in build.rs";
    let ptx = module.ptx().ok_or_else(|| Error::Module(missing.into()))?;
    let number = |key: &str| {
        ptx.split_once(key)?
            .1
            .split_whitespace()
            .next()?
            .parse::<u64>()
            .ok()
    };
    match (number("// perennial threads="), number("// perennial.layout ")) {
        (Some(threads), Some(layout)) if layout == module.layout => Ok((ptx, threads as u32)),
        _ => Err(Error::Module("its device code does not match the host's layout: it was built from other tasks, types or versions".into())),
    }
}

/// Compiles `ptx` for the current context.
pub(crate) fn load(ptx: &str) -> Result<CUmodule> {
    let text = CString::new(ptx).map_err(|_| Error::Module("its PTX holds a NUL".into()))?;
    let (mut module, mut log) = (null_mut(), [0u8; 4096]);
    let options = [
        CUjit_option::CU_JIT_ERROR_LOG_BUFFER as u32,
        CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES as u32,
    ];
    let mut values = [log.as_mut_ptr() as usize, log.len() - 1];
    // SAFETY: each option has its value, and the log outlives the call.
    match unsafe {
        cuModuleLoadDataEx(
            &raw mut module,
            text.as_ptr(),
            2,
            options.as_ptr(),
            values.as_mut_ptr(),
        )
    } {
        0 => Ok(module),
        code => {
            let log = CStr::from_bytes_until_nul(&log)
                .unwrap_or_default()
                .to_string_lossy();
            Err(Error::Module(format!(
                "the driver refused it with {} ({code})\n{log}",
                driver::name(code)
            )))
        }
    }
}

pub(crate) fn open(ordinal: u32, module: &Module, last_id: u32) -> Result<Opened> {
    let device = Device::get(ordinal)?;
    // Loading waits for the kernels of other runtimes, so they give way for all of this.
    let open = || open_on(device, module, last_id);
    device.memory.turns.errand(open)
}

fn open_on(device: &'static Device, module: &Module, last_id: u32) -> Result<Opened> {
    let (ptx, threads) = checked_ptx(module)?;
    let hungriest = module.hungriest();
    let shared_bytes = scheduler_bytes(threads) + hungriest.scratch;
    if shared_bytes > device.gpu.shared_bytes as usize {
        let limit = (device.gpu.shared_bytes as usize).saturating_sub(scheduler_bytes(threads));
        let (task, asked) = (hungriest.name, hungriest.scratch);
        return Err(Error::Module(format!(
            "the task `{task}` asks for {asked} bytes of scratch, and {} has room for {limit}",
            device.gpu.name
        )));
    }
    let mut fit = 0;
    let (Functions { resident, tasks }, [registers, local_bytes]) = device.context.enter(|| {
        let functions = functions(device, module, ptx)?;
        let function = functions.resident.0;
        // SAFETY: the context is current, and the function is in it.
        unsafe {
            call!(cuFuncSetAttribute(
                function,
                Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as u32,
                shared_bytes as i32
            ))?;
            call!(cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &raw mut fit,
                function,
                threads as i32,
                shared_bytes
            ))?;
            Ok((functions, usage(function)?))
        }
    })?;
    // One of the blocks that fit is the front block.
    let max_blocks = (fit as u32 * device.gpu.multiprocessors).saturating_sub(1);
    if max_blocks == 0 {
        return Err(Error::Module(format!(
            "two blocks of {threads} threads with {registers} registers each do not fit {}",
            device.gpu.name
        )));
    }
    let info = Info {
        backend: Backend::Cuda,
        device: device.gpu.name.clone(),
        fallback: None,
        blocks: device.gpu.multiprocessors.min(max_blocks),
        max_blocks,
        threads,
        registers,
        local_bytes,
        tasks,
        shared_bytes: shared_bytes as u32,
    };
    let kernel = Resident::new(
        device.context,
        &device.memory,
        resident.0,
        threads,
        shared_bytes as u32,
    )?;
    Ok(Opened {
        kernel: Box::new(Ahead::new(kernel, last_id)),
        memory: Arc::clone(&device.memory),
        info,
        has_watchdog: device.gpu.watchdog,
        device: Some(device),
    })
}

/// The registers, and the bytes of local memory, of each of a kernel's threads.
///
/// # Safety
/// The function is in the current context.
unsafe fn usage(function: CUfunction) -> Result<[u32; 2]> {
    let get = |attribute: Attribute| {
        let mut value = 0;
        // SAFETY: by the contract.
        unsafe {
            call!(cuFuncGetAttribute(
                &raw mut value,
                attribute as u32,
                function
            ))
        }
        .map(|()| value as u32)
    };
    Ok([
        get(Attribute::CU_FUNC_ATTRIBUTE_NUM_REGS)?,
        get(Attribute::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?,
    ])
}

/// The kernels of `ptx`, loaded on first use. The device's context is current.
fn functions(device: &Device, module: &Module, ptx: &'static str) -> Result<Functions> {
    let mut kernels = device
        .kernels
        .lock()
        .unwrap_or_else(PoisonError::into_inner);
    if let Some((_, functions)) = kernels
        .iter()
        .find(|(address, _)| *address == ptx.as_ptr() as usize)
    {
        return Ok(functions.clone());
    }
    let loaded = load(ptx)?;
    let find = |name: &str| {
        let (mut function, name) = (null_mut(), CString::new(name).expect("it has no NUL"));
        // SAFETY: the module has just been loaded.
        unsafe {
            call!(cuModuleGetFunction(
                &raw mut function,
                loaded,
                name.as_ptr()
            ))
        }
        .map(|()| function)
    };
    let mut tasks = TaskUsage::of(module);
    for (task, index) in tasks.iter_mut().zip(1..) {
        // SAFETY: as above.
        [task.registers, task.local_bytes] =
            unsafe { usage(find(&format!("perennial_task_{index}"))?) }?;
    }
    let functions = Functions {
        resident: Shared(find("perennial_resident")?),
        tasks,
    };
    kernels.push((ptx.as_ptr() as usize, functions.clone()));
    Ok(functions)
}
