//! What the `#[task]` and `module!` macros expand to: the traits through which the worker runs a task, and
//! the reader of its arguments. Also `Exchange`, the task that every module has.

use crate::manifest::{Kind, Name, Parameter, TaskInfo, argument_bytes};
use crate::sys::{self, Common};
use crate::task::{
    Atomic, Blank, Block, Child, In, In2, InOut, InOut2, Number, Out, Out2, Scatter, Scratch, Spawn,
};
use crate::worker;
use bytemuck::Pod;
use core::any::TypeId;
use core::cell::Cell;
use perennial_shared::view::{self, View, View2, place};

pub use crate::task::element::Elements;
pub use perennial_shared::ARGUMENT_BYTES;
pub use perennial_shared::hub::Launch;

/// The largest scalar that a task takes by value.
pub const SCALAR_BYTES: usize = 256;

/// A task.
///
/// # Safety
/// `run` reads an argument for each of [`PARAMETERS`](Self::PARAMETERS), in order, and uses no more
/// scratch than [`SCRATCH`](Self::SCRATCH).
pub unsafe trait Task: 'static {
    /// Its name.
    const NAME: &'static str;
    /// What the host has to give it.
    const PARAMETERS: &'static [Parameter];
    /// Bytes of arguments in a step.
    const ARGUMENTS: usize = {
        let bytes = argument_bytes(Self::PARAMETERS);
        assert!(
            bytes <= ARGUMENT_BYTES,
            "a task's arguments take over 512 bytes: take large scalars as `&T`"
        );
        bytes
    };
    /// Bytes of scratch.
    const SCRATCH: usize;
    /// Whether it has no CPU version.
    const GPU_ONLY: bool;

    /// Runs one tile. It calls `begin` after it has read its arguments and before its body, so that the
    /// worker's stores there overlap those loads.
    ///
    /// # Safety
    /// The arguments were laid out for this task, and the whole block calls this.
    unsafe fn run(block: &mut Block, arguments: &Arguments, begin: impl FnOnce());
}

impl TaskInfo {
    /// The manifest's entry for `T`.
    pub const fn of<T: Task>() -> Self {
        Self {
            id: Some(TypeId::of::<T>()),
            name: T::NAME,
            full_name: Name::of::<T>(),
            parameters: T::PARAMETERS,
            arguments: T::ARGUMENTS,
            scratch: T::SCRATCH,
            gpu_only: T::GPU_ONLY,
            foreign: None,
        }
    }
}

/// The tasks of a module.
///
/// # Safety
/// `visit` gives the visitor the task that the host finds at `index` in the module's list. The index after the
/// last is that of all spliced kernels.
pub unsafe trait Tasks {
    /// Has `visitor` run a task.
    ///
    /// # Safety
    /// The list has that index, and the visitor is ready to run that task.
    unsafe fn visit(index: u32, visitor: &mut impl Visitor);
}

/// Runs a task, given as a type. [`Tasks::visit`] turns a task's index into that type.
pub trait Visitor {
    /// # Safety
    /// `K` is the task that it is ready to run.
    unsafe fn visit<K: Task>(&mut self);

    /// Runs one of other compilers' kernels, whose code the host splices in when they are loaded.
    ///
    /// # Safety
    /// It is ready to run such a kernel.
    unsafe fn visit_spliced(&mut self);
}

/// Reads a tile's arguments in order. What it hands out cannot outlive it.
pub struct Arguments {
    bytes: *const u8,
    end: Cell<usize>,
    scratch: Cell<*mut u8>,
    tile: u32,
    epoch: u32,
    /// Whether each view already holds this tile's range, as in a step. In an ordinary kernel all tiles
    /// share the arguments, and each works out its own.
    is_resolved: bool,
}

/// The caller of each `unsafe` method promises that the task's next parameter has that kind and type.
/// `Call` has then checked the argument, and the planner has ordered the tile after all that clashes.
#[allow(clippy::missing_safety_doc, reason = "stated once, above")]
impl Arguments {
    #[inline(always)]
    pub(crate) fn new(bytes: *const u8, tile: u32, epoch: u32, scratch: *mut u8) -> Self {
        Self {
            bytes,
            end: Cell::new(0),
            scratch: Cell::new(scratch),
            tile,
            epoch,
            is_resolved: true,
        }
    }

    #[inline(always)]
    pub unsafe fn scalar<T: Pod>(&self) -> T {
        const {
            assert!(
                size_of::<T>() <= SCALAR_BYTES && align_of::<T>() <= 16,
                "take a scalar this large as `&T`"
            )
        };
        let (start, end) = place(self.end.get(), size_of::<T>(), align_of::<T>());
        self.end.set(end);
        // SAFETY: the host wrote a `T` here, as it lays arguments out with `place` too.
        unsafe { self.bytes.add(start).cast::<T>().read() }
    }

    #[inline(always)]
    pub unsafe fn reference<T: Pod>(&self) -> &T {
        const {
            assert!(
                align_of::<T>() <= 16,
                "a scalar is aligned to at most 16 bytes"
            )
        };
        // SAFETY: the host wrote the address of a `T` in the plan's image or bank, where nothing
        // changes it while the submission runs.
        unsafe { &*(self.scalar::<u64>() as *const T) }
    }

    #[inline(always)]
    unsafe fn span<T: Pod>(&self) -> crate::task::Span<'_, T> {
        // SAFETY: the caller promises that the next argument is a view. The planner made its range one that
        // the tile may use, and gave any table an entry for each tile.
        unsafe {
            // Two 16-byte loads, where a `View` would be read field by field.
            let view: View = bytemuck::cast([self.scalar::<u128>(), self.scalar()]);
            let [start, end] = if self.is_resolved {
                view.range
            } else {
                view.rule.resolve(self.tile)
            };
            crate::task::Span::new(view.address as *mut T, start, end, view.rule.len)
        }
    }

    #[inline(always)]
    unsafe fn rectangle<T: Pod>(&self) -> crate::task::Rectangle<'_, T> {
        // SAFETY: the caller promises that the next argument is a view of an image, and `ranges` keeps
        // within that image.
        unsafe {
            let view: View2 = self.scalar();
            crate::task::Rectangle::new(view.address as *mut T, view.size, view.ranges(self.tile))
        }
    }

    #[inline(always)]
    pub unsafe fn input<T: Pod>(&self) -> In<'_, T> {
        // SAFETY: the planner lets no other tile write this range while this one runs.
        In(unsafe { self.span() })
    }

    #[inline(always)]
    pub unsafe fn output<T: Pod>(&self) -> Out<'_, T> {
        // SAFETY: the planner lets no other tile touch this range while this one runs.
        Out(unsafe { self.span() })
    }

    #[inline(always)]
    pub unsafe fn in_out<T: Pod>(&self) -> InOut<'_, T> {
        // SAFETY: the planner lets no other tile touch this range while this one runs.
        InOut(unsafe { self.span() })
    }

    #[inline(always)]
    pub unsafe fn atomic<T: Number>(&self) -> Atomic<'_, T> {
        // SAFETY: the planner lets only tiles that use atomics touch this range meanwhile.
        Atomic(unsafe { self.span() })
    }

    #[inline(always)]
    pub unsafe fn scatter<T: Pod>(&self) -> Scatter<'_, T> {
        // SAFETY: the planner lets only tiles that use atomic stores touch this range meanwhile.
        Scatter(unsafe { self.span() })
    }

    #[inline(always)]
    pub unsafe fn input_2d<T: Pod>(&self) -> In2<'_, T> {
        // SAFETY: the planner lets no other tile write this rectangle while this one runs.
        In2(unsafe { self.rectangle() })
    }

    #[inline(always)]
    pub unsafe fn output_2d<T: Pod>(&self) -> Out2<'_, T> {
        // SAFETY: the planner lets no other tile touch this rectangle while this one runs.
        Out2(unsafe { self.rectangle() })
    }

    #[inline(always)]
    pub unsafe fn in_out_2d<T: Pod>(&self) -> InOut2<'_, T> {
        // SAFETY: the planner lets no other tile touch this rectangle while this one runs.
        InOut2(unsafe { self.rectangle() })
    }

    #[inline(always)]
    pub unsafe fn spawn<T: Pod>(&self) -> Spawn<'_, T> {
        // SAFETY: the planner made this node's pool with slots for a `T`, and the worker gave the epoch.
        unsafe { Spawn::new(self.scalar::<view::Pool>(), self.epoch) }
    }

    #[inline(always)]
    pub unsafe fn child<T: Pod>(&self) -> Child<T> {
        // SAFETY: `worker::children::take` copied this child's payload to the start of the stage, before a
        // barrier.
        Child(unsafe { worker::stage().cast::<T>().read() })
    }

    #[inline(always)]
    pub unsafe fn scratch<T: Pod, const N: usize>(&self) -> Scratch<'_, T, N> {
        // SAFETY: the caller promises that the next parameter is scratch. The whole block reads a task's
        // arguments, before its body can use them.
        unsafe { self.blank().zeroed() }
    }

    #[inline(always)]
    pub unsafe fn blank<T: Pod, const N: usize>(&self) -> Blank<'_, T, N> {
        let start = self.scratch.get();
        self.scratch
            .set(start.wrapping_add(scratch_bytes::<T, N>()));
        // SAFETY: the host sized the arena for the largest `Task::SCRATCH`, and each piece starts on a
        // multiple of 128. A barrier has passed since the last task used it.
        unsafe { Blank::new(start.cast()) }
    }
}

/// Room that a `Scratch<T, N>` takes.
#[must_use]
pub const fn scratch_bytes<T, const N: usize>() -> usize {
    assert!(
        align_of::<T>() <= 128,
        "scratch is aligned to at most 128 bytes"
    );
    (size_of::<T>() * N).next_multiple_of(128)
}

/// The arguments of an ordinary kernel.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct Plain<const N: usize> {
    /// The task's, as in a step.
    pub bytes: [u8; N],
}

/// Shared memory that an ordinary kernel needs before its scratch.
pub const PLAIN_SHARED_BYTES: usize = size_of::<Common>();

/// Runs a task as an ordinary kernel, with a tile for each block.
///
/// # Safety
/// The arguments were laid out for `T` and use no wire or pool, and the kernel has
/// [`PLAIN_SHARED_BYTES`] and `T`'s scratch.
#[cfg(target_os = "cuda")]
#[inline(always)]
pub unsafe fn plain<T: Task, const N: usize>(arguments: &Plain<N>, iteration: u32) {
    sys::dependent_launch_point();
    let tile = sys::block_idx_x();
    // SAFETY: the baseline laid out `arguments` for `T`, and launched this with shared memory for
    // `Common` and the scratch. All threads store the same value to `resident`, and only a failure reads it.
    unsafe {
        (&raw mut (*sys::arena().cast::<Common>()).resident).write_volatile(0);
        let scratch = sys::arena().add(PLAIN_SHARED_BYTES);
        T::run(
            &mut Block::new(tile, sys::grid_dim_x(), iteration, sys::thread_idx_x()),
            &Arguments {
                is_resolved: false,
                ..Arguments::new(arguments.bytes.as_ptr(), tile, 0, scratch)
            },
            || (),
        );
    }
}

/// The task that every module has first. A loop that swaps two buffers may end with their contents in each
/// other's place, and this task then exchanges them.
///
/// Its `rule` is the size of an element, the period of the loop's swaps, and a mask. It exchanges if the
/// mask has the bit for the loop's `count` of iterations modulo the period.
pub struct Exchange;

// SAFETY: `run` reads three views and three `u32`s, and uses no scratch.
unsafe impl Task for Exchange {
    const NAME: &'static str = "exchange";
    const PARAMETERS: &'static [Parameter] = &[
        Parameter::of::<u8>("a", Kind::InOut),
        Parameter::of::<u8>("b", Kind::InOut),
        Parameter::of::<u32>("count", Kind::In),
        Parameter::of::<[u32; 3]>("rule", Kind::Value),
    ];
    const SCRATCH: usize = 0;
    const GPU_ONLY: bool = false;

    #[inline(always)]
    unsafe fn run(_: &mut Block, arguments: &Arguments, begin: impl FnOnce()) {
        #[inline(always)]
        unsafe fn exchange<T>(a: u64, b: u64, bytes: u64) {
            let mut i = u64::from(sys::thread_idx_x());
            while i < bytes / size_of::<T>() as u64 {
                // SAFETY: the caller passes two regions of `bytes` that the tile may write, aligned for a
                // `T`. Each thread has its own elements.
                unsafe {
                    (a as *mut T)
                        .add(i as usize)
                        .swap((b as *mut T).add(i as usize))
                };
                i += u64::from(sys::block_dim_x());
                sys::keep_rolled();
            }
        }
        begin();
        // SAFETY: the planner gives this tile sole use of two ranges of the same length, and a count
        // that nothing writes meanwhile. Words are moved only if the addresses and length are aligned.
        unsafe {
            let (a, b) = (arguments.input::<u8>(), arguments.input::<u8>());
            let count: View = arguments.scalar();
            let [size, period, remainders] = arguments.scalar::<[u32; 3]>();
            let size = u64::from(size);
            let (start, bytes) = (a.range().start as u64 * size, a.range().len() as u64 * size);
            let (a, b) = (a.as_ptr() as u64 + start, b.as_ptr() as u64 + start);
            let count = (count.address as *const u32).read();
            if remainders.wrapping_shr(count.checked_rem(period).unwrap_or(0)) & 1 == 0 {
            } else if (a | b | bytes) % 4 == 0 {
                exchange::<u32>(a, b, bytes);
            } else {
                exchange::<u8>(a, b, bytes);
            }
        }
    }
}

/// Fails the running submission for a spliced kernel, whose thread then has to exit.
///
/// # Safety
/// A thread of the resident kernel calls it. Each pointer is null, or is to a string that ends with a NUL.
#[cfg(target_os = "cuda")]
#[inline(always)]
pub unsafe fn spliced_failure(message: *const u8, file: *const u8, line: u32) {
    let text = |start: *const u8| {
        if start.is_null() {
            return "";
        }
        let mut len = 0;
        // SAFETY: the string ends with a NUL, and `record` only copies its bytes. A volatile read keeps the loop
        // from becoming a call of `strlen`.
        unsafe {
            while start.add(len).read_volatile() != 0 {
                len += 1;
                sys::keep_rolled();
            }
            core::str::from_utf8_unchecked(core::slice::from_raw_parts(start, len))
        }
    };
    worker::fault::record(&worker::fault::Cause::panic(
        text(file),
        line,
        text(message),
    ));
}
