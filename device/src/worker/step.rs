//! Reads the parts of a step, from its copy in the excerpt. `perennial_shared::program::Step` has the
//! layout.

use super::arena::Quad;
use super::cursor::Cursor;
use bytemuck::Pod;
use core::mem::offset_of;
use perennial_shared::program::{ENTRY_BYTES, Frame, Head, Step, Tiles};

/// A pointer to a step in the excerpt.
#[derive(Clone, Copy)]
pub(super) struct StepRef(*mut u8);

impl StepRef {
    /// # Safety
    /// Whenever the result is read, `cursor` is in the excerpt, at the start of a step that the planner
    /// wrote.
    #[inline(always)]
    pub unsafe fn at(cursor: Cursor) -> Self {
        Self(cursor.address())
    }

    /// # Safety
    /// As for [`at`](Self::at), of the cursor with this address.
    #[inline(always)]
    pub unsafe fn from(address: *mut u8) -> Self {
        Self(address)
    }

    #[inline(always)]
    pub fn address(self) -> *mut u8 {
        self.0
    }

    #[inline(always)]
    fn read<T: Pod>(self, offset: usize) -> T {
        // SAFETY: the caller of `at` promised a step with `STEP_BYTES` of the excerpt after it, and the
        // planner keeps a step's lists within that. Some callers read and ignore up to 32 entries past a list,
        // which `Arena` has room for. A barrier follows each write to what is not ignored.
        unsafe { self.0.add(offset).cast::<T>().read() }
    }

    #[inline(always)]
    pub fn head(self) -> Head {
        bytemuck::cast(self.read::<Quad>(offset_of!(Step, head)))
    }

    /// The action, read by itself. Other parts of the head may be written until the barrier of the step's
    /// wait, but this never is.
    #[inline(always)]
    pub fn action(self) -> u32 {
        self.read(offset_of!(Step, head.action))
    }

    #[inline(always)]
    pub fn frame(self) -> Frame {
        bytemuck::cast(self.read::<Quad>(offset_of!(Step, frame)))
    }

    /// The tiles of the whole node. For a step that runs children, the items that share their pool.
    #[inline(always)]
    pub fn tile_count(self) -> u32 {
        self.read(offset_of!(Step, head.tiles))
    }

    /// The tiles of a tiled step.
    #[inline(always)]
    pub fn tiles(self) -> Tiles {
        self.entry(self.frame().offsets.sends(), -1)
    }

    #[inline(always)]
    pub fn arguments(self) -> *mut u8 {
        self.0.wrapping_add(size_of::<Step>())
    }

    /// The arguments of one of the scheduler's own actions.
    #[inline(always)]
    pub fn operands<T: Pod>(self) -> T {
        self.read(size_of::<Step>())
    }

    /// Entry `index` of the lists that start at offset `lists`, counted across all of them. A negative
    /// index reads what lies before them.
    #[inline(always)]
    pub fn entry<T: Pod>(self, lists: u32, index: i32) -> T {
        let offset = lists.wrapping_add_signed(index * ENTRY_BYTES as i32);
        bytemuck::cast(self.read::<Quad>(offset as usize))
    }
}
