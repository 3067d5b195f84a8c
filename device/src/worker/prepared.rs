//! Keeps a block's items of prepared plans in its excerpt, for their next submissions (rule 3).

use super::arena::{Arena, Quad, arena, decide};
use super::cursor::{Cursor, read_quad};
use super::excerpt::{NOWHERE, PREPARED};
use crate::sys::{self, WARP};
use perennial_shared::block::CLAIMS;
use perennial_shared::hub::Event;
use perennial_shared::program::Header;
use perennial_shared::{EXCERPT_BYTES, STEP_BYTES};

/// Entries of the excerpt's list for each thread of a warp.
const EACH: usize = PREPARED.div_ceil(WARP as usize);

/// One thread's share of the list of kept items: whether the entry is in use, its plan, and its item. Every
/// warp reads the whole list, before it waits to hear which plan is next.
pub(super) struct Kept([(bool, u32, [u32; 2]); EACH]);

impl Kept {
    #[inline(always)]
    pub fn read(thread: u32) -> Self {
        // SAFETY: the list is written only in a decision or during a turn, each of which has ended with a
        // barrier. The caller passes another before either comes again.
        let excerpt = unsafe { &raw const (*arena()).excerpt };
        Self(core::array::from_fn(|k| {
            #[allow(clippy::modulo_one, reason = "on the CPU a warp is one thread")]
            let index = thread % WARP + k as u32 * WARP;
            let at = (index as usize).min(PREPARED - 1);
            // SAFETY: no thread is writing the list, as above.
            unsafe {
                (
                    index < (*excerpt).kept,
                    (*excerpt).plans[at],
                    (*excerpt).items[at],
                )
            }
        }))
    }

    /// Does what `Excerpt::turn_to` does for a prepared claim that has not begun. Says whether the item of
    /// `plan` is there, which every warp finds out for itself.
    ///
    /// # Safety
    /// The whole block calls this. Until the next barrier, nothing else touches the excerpt.
    #[inline(always)]
    pub unsafe fn find(&self, plan: u32, thread: u32) -> bool {
        let mut is_missing = true;
        for (is_used, kept, [first, start]) in self.0 {
            let is_it = is_used & (kept == plan);
            if is_it & (thread < WARP) {
                // SAFETY: the caller keeps other code off both. `make_room` lists a plan only when it is not
                // kept already, so one thread of the first warp writes.
                unsafe { ((*arena()).excerpt.first, (*arena()).excerpt.start) = (first, start) };
            }
            is_missing &= !is_it;
        }
        !sys::warp_all(is_missing)
    }
}

/// Copies this block's item of the current claim's plan into the excerpt, and keeps it there. Of an item that
/// is too long it keeps only the offset, and the excerpt moves along that as along one from a queue.
///
/// # Safety
/// The block holds that claim, and all its threads call this.
#[inline(always)]
pub(super) unsafe fn keep_item() {
    // SAFETY: the claim keeps the plan alive. It came from a broadcast or is brief, so the plan has one
    // queue, with an item of this block's rank.
    let bytes = decide(|arena| unsafe { make_room(arena) });
    // SAFETY: `make_room` set aside the last `bytes` of `used` for the item, and set `start` so that those
    // stand for its steps in the image. No thread reads them between the barrier of `decide` and the one
    // below.
    unsafe {
        let (excerpt, image) = (
            &raw const (*arena()).excerpt,
            (*arena()).active.image as *const u8,
        );
        let (bits, first) = ((*excerpt).staged, (*excerpt).used.wrapping_sub(bytes));
        sys::each(bytes / 16, |i| {
            let at = Cursor(first + 16 * i);
            let quad = read_quad(image, bits, at.offset());
            at.address().cast::<Quad>().write(quad);
        });
    }
    sys::sync_threads();
}

/// Finds the item for [`keep_item`], lists it among the kept ones, and gives its size. If the excerpt is
/// full, all others are dropped. An item that is too long takes all the room, and the size is zero.
///
/// # Safety
/// The current claim's plan is alive, and has one queue, with an item of this block's rank.
#[inline(always)]
unsafe fn make_room(arena: &mut Arena) -> u32 {
    const ROOM: u32 = (EXCERPT_BYTES - STEP_BYTES) as u32;
    let (rank, image) = (arena.state.rank, arena.active.image as *const u8);
    // SAFETY: the caller promises a live image with one queue. It starts with a header, and the index into
    // the queue's table is clamped to its items.
    let (first, end, staged) = unsafe {
        let header = image.cast::<Header>();
        let queue = (*header).queues[0];
        let table = image.add(queue.table as usize).cast::<u32>();
        let start = |item: u32| table.add(item.min(queue.items - 1) as usize).read();
        let (first, next) = (start(rank), start(rank + 1));
        // The table follows the last item.
        let end = if next == first {
            queue.table as u32
        } else {
            next
        };
        (first, end, (*header).staged as u32)
    };
    arena.map().count(Event::Prepare);
    let claim = &arena.state.claims[arena.active.claim as usize % CLAIMS];
    let (excerpt, bytes) = (&mut arena.excerpt, end - first);
    if excerpt.kept == 0 || excerpt.kept as usize == PREPARED || excerpt.used + bytes > ROOM {
        (excerpt.kept, excerpt.used) = (0, 0);
    }
    let (start, copied) = match bytes <= ROOM {
        true => (first.wrapping_sub(excerpt.used), bytes),
        false => (NOWHERE, 0),
    };
    let index = excerpt.kept as usize % PREPARED;
    (excerpt.plans[index], excerpt.items[index]) = (claim.job.plan, [first, start]);
    (excerpt.kept, excerpt.staged) = (excerpt.kept + 1, staged);
    excerpt.used += bytes.min(ROOM);
    excerpt.turn_to(claim);
    copied
}
