//! Runtimes and their settings.

use crate::objects::{get, make};
use crate::raw::{self, required};
use crate::status::{Failure, Result, c_string, guard, perennial_status};
use perennial::{Backend, Builder, Module, Pause, Runtime, Wait};
use perennial_modules::{EMPTY, EMPTY_WIDE, READY_MADE, READY_MADE_WIDE};
use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::time::Duration;

/// The GPU if there is one, and else the CPU. The variable `PERENNIAL_BACKEND` decides if it is set.
pub const PERENNIAL_BACKEND_AUTO: u32 = 0;
/// The GPU, or an error.
pub const PERENNIAL_BACKEND_CUDA: u32 = 1;
/// Threads of the CPU, which run the ready-made tasks and no CUDA kernel.
pub const PERENNIAL_BACKEND_CPU: u32 = 2;

// No flag has the bits of a back end or of a submission's flag, so one that is given in their place is refused.

/// Leaves the ready-made tasks out. The driver then has far less to compile, at each load too.
pub const PERENNIAL_KERNELS_ONLY: u32 = 0x100;
/// Has 1,024 threads a block, and not 256. A kernel with barriers needs as many as its own block has.
pub const PERENNIAL_WIDE: u32 = 0x200;
/// A wait holds its core for as long as it lasts. By default it begins to sleep after 2 ms.
pub const PERENNIAL_SPIN: u32 = 0x400;
/// Keeps no parts of buffers in shared memory between tasks, which leaves more of it for kernels.
pub const PERENNIAL_NO_CACHE: u32 = 0x800;

/// Blocks that are kept for the nodes which name them.
#[repr(C)]
pub struct perennial_partition {
    /// What nodes call it.
    pub name: *const c_char,
    /// A count "4", a share "25%", a range "0..8", "even", "odd" or a stride "1/4". With ",lend" after
    /// it, the blocks also run nodes that name no partition.
    pub blocks: *const c_char,
}

/// A runtime's settings.
#[repr(C)]
pub struct perennial_options {
    /// One of `PERENNIAL_BACKEND_*`.
    pub backend: u32,
    /// Which GPU, as CUDA numbers them.
    pub device: u32,
    /// Any of `PERENNIAL_KERNELS_ONLY`, `PERENNIAL_WIDE`, `PERENNIAL_SPIN` and `PERENNIAL_NO_CACHE`.
    pub flags: u32,
    /// How many blocks run tasks. The default is one for each multiprocessor.
    pub blocks: u32,
    /// How many submissions that depend on each other can be in flight: a power of two, 256 by default.
    pub ring: usize,
    /// How long the kernel stays with nothing to do: 1 ms by default, or `PERENNIAL_FOREVER`.
    /// `cudaFree` and `cudaDeviceSynchronize` wait until it leaves.
    pub park_after_ns: u64,
    /// How long it stays while it is busy: 5 ms by default, or `PERENNIAL_FOREVER`.
    pub max_residency_ns: u64,
    /// Other nodes run on the blocks that these leave.
    pub partitions: *const perennial_partition,
    /// How many there are.
    pub partition_count: usize,
    /// A file of Rust tasks from `perennial_build::Module::save`, in place of the ready-made ones. It is
    /// code, and is trusted as a shared library is.
    pub module_path: *const c_char,
    /// Zero.
    pub reserved: [u64; 4],
}

/// What a runtime runs on. The strings last as long as the runtime.
#[repr(C)]
pub struct perennial_info {
    /// `PERENNIAL_BACKEND_CUDA` or `PERENNIAL_BACKEND_CPU`.
    pub backend: u32,
    /// Blocks that run tasks.
    pub blocks: u32,
    /// Threads in a block.
    pub threads: u32,
    /// How many times the resident kernel has been launched.
    pub launches: u32,
    /// Whether it is on the GPU now.
    pub is_resident: bool,
    /// The GPU's name, or "CPU".
    pub device: *const c_char,
    /// Why `PERENNIAL_BACKEND_AUTO` had to take the CPU, or null.
    pub fallback: *const c_char,
}

/// One resident kernel on one GPU, or threads that do its work on the CPU.
pub struct perennial_runtime {
    pub(crate) runtime: Runtime,
    pub(crate) module: Module,
    device: CString,
    fallback: Option<CString>,
}

impl perennial_runtime {
    /// The runtime, or an error that says why it found no GPU. Kernels need one.
    pub(crate) fn for_kernels(&self) -> Result<&Runtime> {
        match &self.runtime.info().fallback {
            Some(why) => Err(perennial::Error::NoGpu(why.clone()).into()),
            None => Ok(&self.runtime),
        }
    }
}

/// Keeps a runtime's kernel off the GPU.
pub struct perennial_pause {
    /// It borrows from the runtime, so it comes first and is dropped first.
    _pause: Pause<'static>,
    _runtime: Arc<perennial_runtime>,
}

impl perennial_options {
    /// # Safety
    /// Its pointers are valid, and its module can be trusted.
    unsafe fn module(&self) -> Result<Module> {
        let choice = self.flags & (PERENNIAL_KERNELS_ONLY | PERENNIAL_WIDE);
        if self.module_path.is_null() {
            return Ok(match choice {
                0 => READY_MADE,
                PERENNIAL_KERNELS_ONLY => EMPTY,
                PERENNIAL_WIDE => READY_MADE_WIDE,
                _ => EMPTY_WIDE,
            });
        }
        if choice != 0 {
            let problem = "brings its own tasks and threads, so no flag may choose them";
            return Err(Failure::of("module_path", problem));
        }
        // SAFETY: this function requires a valid string, and a file that can be trusted.
        Ok(unsafe { Module::load(raw::path(self.module_path, "module_path")?) }?)
    }

    fn check(&self) -> Result {
        if self.reserved != [0; 4] {
            return Err(Failure::of("reserved", "is not zero: begin with `= {0}`"));
        }
        let known = PERENNIAL_KERNELS_ONLY | PERENNIAL_WIDE | PERENNIAL_SPIN | PERENNIAL_NO_CACHE;
        raw::flags(self.flags, known, "a runtime")
    }

    /// # Safety
    /// Its pointers are valid.
    unsafe fn apply(&self, builder: Builder) -> Result<Builder> {
        let backend = match self.backend {
            PERENNIAL_BACKEND_AUTO => Backend::Auto,
            PERENNIAL_BACKEND_CUDA => Backend::Cuda,
            PERENNIAL_BACKEND_CPU => Backend::Cpu,
            other => return Err(Failure::of("backend", format!("cannot be {other}"))),
        };
        let mut builder = builder.backend(backend).device(self.device);
        if self.flags & PERENNIAL_SPIN != 0 {
            builder = builder.wait(Wait::Spin);
        }
        if self.flags & PERENNIAL_NO_CACHE != 0 {
            builder = builder.cache_bytes(0);
        }
        if self.blocks != 0 {
            builder = builder.blocks(self.blocks);
        }
        if self.ring != 0 {
            builder = builder.ring(self.ring);
        }
        if self.park_after_ns != 0 {
            builder = builder.park_after(raw::timeout(self.park_after_ns));
        }
        if self.max_residency_ns != 0 {
            // `PERENNIAL_FOREVER` is 584 years.
            builder = builder.max_residency(Duration::from_nanos(self.max_residency_ns));
        }
        // SAFETY: this function requires the array and its strings to be valid.
        let partitions = unsafe {
            raw::each(self.partitions, self.partition_count, "partitions", |one| {
                let name = raw::text(one.name, "name")?;
                Ok((name, raw::text(one.blocks, "blocks")?.parse()?))
            })
        }?;
        let add = |builder: Builder, (name, blocks)| builder.partition(name, blocks);
        Ok(partitions.into_iter().fold(builder, add))
    }
}

/// Makes a runtime. `options` may be null. The kernel is not launched until there is work.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perennial_runtime_new(
    options: Option<&perennial_options>,
    runtime: Option<&mut MaybeUninit<*mut perennial_runtime>>,
) -> perennial_status {
    make(runtime, "runtime", || {
        // SAFETY: the fields are numbers and raw pointers, for which zero is a value.
        let defaults = unsafe { std::mem::zeroed() };
        let options = options.unwrap_or(&defaults);
        options.check()?;
        // SAFETY: C gives a valid path, and the header tells it that the file is trusted as code.
        let module = unsafe { options.module() }?;
        // SAFETY: C gives valid pointers in the structure.
        let runtime = unsafe { options.apply(Runtime::builder(&module).give_way()) }?.build()?;
        Ok(perennial_runtime {
            device: c_string(&runtime.info().device),
            fallback: runtime.info().fallback.as_deref().map(c_string),
            runtime,
            module,
        })
    })
}

/// Says what a runtime runs on.
#[unsafe(no_mangle)]
pub extern "C" fn perennial_runtime_info(
    runtime: *mut perennial_runtime,
    info: Option<&mut MaybeUninit<perennial_info>>,
) -> perennial_status {
    guard(|| {
        let object = get(runtime, "runtime")?;
        let (runtime, fallback) = (&object.runtime, object.fallback.as_ref());
        required(info, "info")?.write(perennial_info {
            backend: match runtime.info().backend {
                Backend::Cuda => PERENNIAL_BACKEND_CUDA,
                _ => PERENNIAL_BACKEND_CPU,
            },
            blocks: runtime.info().blocks,
            threads: runtime.info().threads,
            launches: runtime.launches(),
            is_resident: runtime.is_resident(),
            device: object.device.as_ptr(),
            fallback: fallback.map_or(std::ptr::null(), |why| why.as_ptr()),
        });
        Ok(())
    })
}

/// Cancels every submission in flight, so that releasing the runtime does not wait for an endless loop.
#[unsafe(no_mangle)]
pub extern "C" fn perennial_runtime_cancel(runtime: *mut perennial_runtime) -> perennial_status {
    guard(|| {
        get(runtime, "runtime")?.runtime.cancel_all();
        Ok(())
    })
}

/// Makes the kernel leave the GPU until `pause` is released. Unfinished work then goes on where it
/// was. Submissions are still taken meanwhile, and none ends until then.
#[unsafe(no_mangle)]
pub extern "C" fn perennial_runtime_pause(
    runtime: *mut perennial_runtime,
    pause: Option<&mut MaybeUninit<*mut perennial_pause>>,
) -> perennial_status {
    make(pause, "pause", || {
        let object = get(runtime, "runtime")?;
        // SAFETY: the `Arc` keeps the runtime in its place, and is dropped after the pause.
        let lasting: &'static perennial_runtime = unsafe { &*Arc::as_ptr(&object) };
        Ok(perennial_pause {
            _pause: lasting.runtime.pause(),
            _runtime: object,
        })
    })
}
