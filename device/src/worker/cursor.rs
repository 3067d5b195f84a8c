//! Places in the excerpt, and how the excerpt moves along an image.

use super::arena::{Quad, arena, stage_address};
use super::excerpt::{QUADS, UNREAD};
use crate::sys;
use perennial_shared::program::Header;
use perennial_shared::{EXCERPT_BYTES, STEP_BYTES};

/// What to add to the address that begins quad number `quad` of an image: the stage's address if it counts
/// from the stage, and else zero. A quad is 16 bytes.
///
/// # Safety
/// The image is alive, and has the bitmap of [`Header::staged`] at offset `bits`, with a bit for this quad.
#[inline(always)]
pub(super) unsafe fn stage_base(image: *const u8, bits: usize, quad: usize) -> u64 {
    // SAFETY: the caller promises that the image is alive, and that its bitmap has this bit.
    let bit = unsafe { image.add(bits + quad / 8).read() } >> (quad % 8) & 1;
    stage_address() & 0u64.wrapping_sub(bit.into())
}

/// A place in the image, as an offset from the start of the excerpt. A place before the excerpt wraps to a
/// large number, so one comparison tells whether it is inside.
#[derive(Clone, Copy)]
pub(super) struct Cursor(pub u32);

#[inline(always)]
fn start() -> u32 {
    // SAFETY: `start` is written before a turn or in `move_excerpt`, in both cases with a barrier on each
    // side.
    unsafe { (*arena()).excerpt.start }
}

impl Cursor {
    /// The cursor for an `offset` in the image.
    #[inline(always)]
    pub fn to(offset: u32) -> Self {
        Self(offset.wrapping_sub(start()))
    }

    /// Its offset in the image.
    #[inline(always)]
    pub fn offset(self) -> u32 {
        self.0.wrapping_add(start())
    }

    #[inline(always)]
    pub fn plus(self, bytes: u32) -> Self {
        Self(self.0.wrapping_add(bytes))
    }

    /// Whether all of a step that starts here is in the excerpt.
    #[inline(always)]
    pub fn is_in_excerpt(self) -> bool {
        self.0 as usize <= EXCERPT_BYTES - STEP_BYTES
    }

    #[inline(always)]
    pub fn address(self) -> *mut u8 {
        // SAFETY: the arena starts with an `Arena`, and this only forms the address of a field.
        unsafe { &raw mut (*arena()).excerpt.quads }
            .cast::<u8>()
            .wrapping_add(self.0 as usize)
    }

    /// Fills the excerpt with the image from this place on, and gives the new cursor for the same place.
    /// That drops any prepared items but the running one. If that is prepared, it is too long to keep, so
    /// `make_room` has listed it first and alone. Addresses that count from the stage have the stage's address
    /// added as they are copied.
    ///
    /// # Safety
    /// The cursor is at a step of the running plan, and the whole block calls this.
    #[inline(always)]
    pub unsafe fn move_excerpt(self) -> Self {
        let (offset, arena) = (self.offset(), arena());
        // SAFETY: the claim keeps the image alive, and the planner pads it and its bitmap by an excerpt.
        // Every thread has finished with the old excerpt at the first barrier, and none reads the new one
        // before the second.
        unsafe {
            let image = (*arena).active.image as *const u8;
            let from = image.add(offset as usize).cast::<Quad>();
            let bits = match (*arena).excerpt.staged {
                UNREAD => (*image.cast::<Header>()).staged as usize,
                known => known as usize,
            };
            let to = Self(0).address().cast::<Quad>();
            sys::sync_threads();
            // Each thread copies two quads, and loads both before it stores either, so that it waits for
            // memory once.
            sys::each(QUADS as u32 / 2, |i| {
                let (low, high) = (i as usize, i as usize + QUADS / 2);
                let pair = (from.add(low).read(), from.add(high).read());
                to.add(low).write(pair.0);
                to.add(high).write(pair.1);
                if bits != 0 {
                    let base = |index: usize| stage_base(image, bits, offset as usize / 16 + index);
                    let bases = (base(low), base(high));
                    let rebase = |index: usize, quad: Quad, base: u64| {
                        let address = base.wrapping_add(quad as u64);
                        to.add(index).cast::<u64>().write(address);
                    };
                    rebase(low, pair.0, bases.0);
                    rebase(high, pair.1, bases.1);
                }
            });
            if sys::is_first() {
                let excerpt = &raw mut (*arena).excerpt;
                ((*excerpt).start, (*excerpt).staged) = (offset, bits as u32);
                (*excerpt).kept = ((*excerpt).first != 0).into();
            }
        }
        sys::sync_threads();
        Self(0)
    }
}
