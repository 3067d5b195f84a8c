//! What the `#[task]` and `module!` macros expand to.

use crate::sys::{self, Common};
use crate::task::{
    Atomic, Block, Child, In, In2, InOut, Number, Out, Out2, Scatter, Scratch, Spawn,
};
use crate::worker;
use bytemuck::Pod;
use core::cell::Cell;
use perennial_shared::view::{self, View, View2};

pub use perennial_shared::hub::Launch;
pub use perennial_shared::view::place;
pub use perennial_shared::{ARGUMENT_BYTES, LAYOUT, hash};

/// The largest scalar that a task takes by value.
pub const SCALAR_BYTES: usize = 256;

/// A task.
///
/// # Safety
/// The host's constructor writes exactly [`ARGUMENTS`](Self::ARGUMENTS) bytes. `run` reads them in the
/// same order, and no more than the constants say.
pub unsafe trait Task: 'static {
    /// Its name.
    const NAME: &'static str;
    /// Bytes of inline arguments.
    const ARGUMENTS: usize;
    /// Bytes of scratch.
    const SCRATCH: usize;
    /// Whether it has no CPU version.
    const GPU_ONLY: bool;
    /// A hash of its signature, and of the size and alignment of each type in it.
    const LAYOUT: u64;

    /// Runs one tile. It calls `begin` once the loads of its arguments are under way.
    ///
    /// # Safety
    /// The arguments were laid out for this task, and the whole block calls this.
    unsafe fn run(block: &mut Block, arguments: &Arguments, begin: impl FnOnce());
}

/// The tasks of a module.
///
/// # Safety
/// `visit` gives the visitor the task that the host finds at `index` in the module's list.
pub unsafe trait Tasks {
    /// Has `visitor` run a task.
    ///
    /// # Safety
    /// The list has that index, and the visitor is ready to run that task.
    unsafe fn visit(index: u32, visitor: &mut impl Visitor);
}

/// What runs a task, once it has been told which.
pub trait Visitor {
    /// # Safety
    /// `K` is the task that it is ready to run.
    unsafe fn visit<K: Task>(&mut self);
}

/// Reads a tile's arguments in order. What it hands out cannot outlive it.
pub struct Arguments {
    bytes: *const u8,
    end: Cell<usize>,
    scratch: Cell<*mut u8>,
    tile: u32,
    epoch: u32,
    /// Whether each view already holds this tile's range.
    is_resolved: bool,
}

/// Each of these methods is `unsafe` because the next argument has to be of its kind and type, with
/// memory that the tile may use as that kind allows.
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
        // SAFETY: the host placed it by the same rule.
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
        // SAFETY: it points into the image or the parameters, which are constant during a run.
        unsafe { &*(self.scalar::<u64>() as *const T) }
    }

    #[inline(always)]
    unsafe fn span<T: Pod>(&self) -> crate::task::Span<'_, T> {
        // SAFETY: the next argument is a view, and its table has an entry for each tile.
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
        // SAFETY: the next argument is a view of an image.
        unsafe {
            let view: View2 = self.scalar();
            crate::task::Rectangle::new(view.address as *mut T, view.size, view.ranges(self.tile))
        }
    }

    #[inline(always)]
    pub unsafe fn input<T: Pod>(&self) -> In<'_, T> {
        // SAFETY: by the contract.
        In(unsafe { self.span() })
    }

    #[inline(always)]
    pub unsafe fn output<T: Pod>(&self) -> Out<'_, T> {
        // SAFETY: by the contract.
        Out(unsafe { self.span() })
    }

    #[inline(always)]
    pub unsafe fn in_out<T: Pod>(&self) -> InOut<'_, T> {
        // SAFETY: by the contract.
        InOut(unsafe { self.span() })
    }

    #[inline(always)]
    pub unsafe fn atomic<T: Number>(&self) -> Atomic<'_, T> {
        // SAFETY: by the contract.
        Atomic(unsafe { self.span() })
    }

    #[inline(always)]
    pub unsafe fn scatter<T: Pod>(&self) -> Scatter<'_, T> {
        // SAFETY: by the contract.
        Scatter(unsafe { self.span() })
    }

    #[inline(always)]
    pub unsafe fn input_2d<T: Pod>(&self) -> In2<'_, T> {
        // SAFETY: by the contract.
        In2(unsafe { self.rectangle() })
    }

    #[inline(always)]
    pub unsafe fn output_2d<T: Pod>(&self) -> Out2<'_, T> {
        // SAFETY: by the contract.
        Out2(unsafe { self.rectangle() })
    }

    #[inline(always)]
    pub unsafe fn spawn<T: Pod>(&self) -> Spawn<'_, T> {
        // SAFETY: by the contract.
        unsafe { Spawn::new(self.scalar::<view::Pool>(), self.epoch) }
    }

    #[inline(always)]
    pub unsafe fn child<T: Pod>(&self) -> Child<T> {
        // SAFETY: the scheduler has put the payload at the start of the stage.
        Child(unsafe { worker::stage().cast::<T>().read() })
    }

    #[inline(always)]
    pub unsafe fn scratch<T: Pod, const N: usize>(&self) -> Scratch<'_, T, N> {
        let start = self.scratch.get();
        self.scratch
            .set(start.wrapping_add(scratch_bytes::<T, N>()));
        // SAFETY: the arena has room for the task's scratch, and the last task has ended.
        unsafe { Scratch::new(start.cast()) }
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
    // SAFETY: by the contract. Every thread writes the same flag, and reads it only to fail.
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

/// The task that every module has first: it exchanges two regions if a loop ran an odd number of
/// times. Its arguments are the two views, a view of the count, and the size of an element.
pub struct Exchange;

// SAFETY: `run` reads three views and a `u32`.
unsafe impl Task for Exchange {
    const NAME: &'static str = "exchange";
    const ARGUMENTS: usize = 3 * size_of::<View>() + 4;
    const SCRATCH: usize = 0;
    const GPU_ONLY: bool = false;
    const LAYOUT: u64 = 0;

    #[inline(always)]
    unsafe fn run(_: &mut Block, arguments: &Arguments, begin: impl FnOnce()) {
        #[inline(always)]
        unsafe fn exchange<T>(a: u64, b: u64, bytes: u64) {
            let mut i = u64::from(sys::thread_idx_x());
            while i < bytes / size_of::<T>() as u64 {
                // SAFETY: the tile may write both regions, and each thread has its own elements.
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
        // SAFETY: by the contract.
        unsafe {
            let (a, b) = (arguments.input::<u8>(), arguments.input::<u8>());
            let count: View = arguments.scalar();
            let size = u64::from(arguments.scalar::<u32>());
            let (start, bytes) = (a.range().start as u64 * size, a.range().len() as u64 * size);
            let (a, b) = (a.as_ptr() as u64 + start, b.as_ptr() as u64 + start);
            if (count.address as *const u32).read().is_multiple_of(2) {
            } else if (a | b | bytes) % 4 == 0 {
                exchange::<u32>(a, b, bytes);
            } else {
                exchange::<u8>(a, b, bytes);
            }
        }
    }
}
