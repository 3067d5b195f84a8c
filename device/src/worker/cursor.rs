//! Places in the excerpt, and how the excerpt moves along an image.

use super::arena::{Quad, arena, stage_address};
use super::excerpt::{QUADS, UNREAD};
use crate::sys;
use perennial_shared::program::Header;
use perennial_shared::{EXCERPT_BYTES, STEP_BYTES};

/// The 16 bytes at `offset` in an image. If they begin with an address that counts from the stage, the stage's
/// address is added to it. Its two loads do not wait for each other.
///
/// # Safety
/// The image is alive and has those bytes, and `bits` is its [`Header::staged`].
#[inline(always)]
pub(super) unsafe fn read_quad(image: *const u8, bits: u32, offset: u32) -> Quad {
    // SAFETY: the caller promises the bytes, and a bitmap has a bit for each 16. With no bitmap, this reads
    // and ignores an earlier byte of the image.
    let (quad, byte) = unsafe {
        let quad = image.add(offset as usize).cast::<Quad>().read();
        (quad, image.add((bits + offset / 128) as usize).read())
    };
    let bit = u32::from(byte) >> (offset / 16 % 8) & u32::from(bits != 0);
    let base = stage_address() & 0u64.wrapping_sub(bit.into());
    quad >> 64 << 64 | Quad::from(base.wrapping_add(quad as u64))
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
    /// `make_room` has listed it first and alone.
    ///
    /// # Safety
    /// The cursor is at a step of the running plan, and the whole block calls this.
    #[inline(always)]
    pub unsafe fn move_excerpt(self) -> Self {
        let (offset, arena) = (self.offset(), arena());
        // SAFETY: the claim keeps the image alive, and the planner pads it and its bitmap.
        // Every thread has finished with the old excerpt at the first barrier, and none reads the new one
        // before the second.
        unsafe {
            let image = (*arena).active.image as *const u8;
            let (bits, is_prepared) = match (*arena).excerpt.staged {
                UNREAD => ((*image.cast::<Header>()).staged as u32, false),
                known => (known, (*arena).excerpt.first != 0),
            };
            let to = Self(0).address().cast::<Quad>();
            sys::sync_threads();
            // Each thread copies two quads, and loads both before it stores either, so that it waits for
            // memory once.
            sys::each(QUADS as u32 / 2, |low| {
                let high = low + QUADS as u32 / 2;
                let read = |index| read_quad(image, bits, offset + 16 * index);
                let pair = (read(low), read(high));
                to.add(low as usize).write(pair.0);
                to.add(high as usize).write(pair.1);
            });
            if is_prepared {
                prefetch(image, bits, offset + EXCERPT_BYTES as u32);
            }
            if sys::is_first() {
                let excerpt = &raw mut (*arena).excerpt;
                ((*excerpt).start, (*excerpt).staged) = (offset, bits);
                (*excerpt).kept = ((*excerpt).first != 0).into();
            }
        }
        sys::sync_threads();
        Self(0)
    }
}

/// Asks for the excerpt that follows the present one, and for its part of the bitmap. A long item may have left
/// the L2 cache, and all blocks that wait for this one would then wait for its next move too.
#[inline(always)]
fn prefetch(image: *const u8, bits: u32, next: u32) {
    const LINES: u32 = EXCERPT_BYTES as u32 / 128;
    sys::each(2 * LINES, |index| {
        let line = next / 128 + index % LINES;
        let offset = if index < LINES {
            128 * line
        } else {
            bits + line
        };
        sys::prefetch(image as u64 + u64::from(offset));
    });
}
