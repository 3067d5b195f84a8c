//! The global allocator. For each thread, it counts allocations and can hand out dirty memory.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// The alignment that the CPU back end asks for.
const BACK_END: usize = 256;

thread_local! {
    pub static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
    /// The word that the CPU back end's new memory is filled with, if anything, and how often that was done.
    pub static DIRT: Cell<Option<u64>> = const { Cell::new(None) };
    pub static DIRTIED: Cell<u64> = const { Cell::new(0) };
}

struct Allocator;

// SAFETY: it passes every call on to the system's allocator, and `alloc` promises no contents.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise is passed on.
        let address = unsafe { System.alloc(layout) };
        if layout.align() == BACK_END
            && !address.is_null()
            && let Some(dirt) = DIRT.get()
        {
            for word in 0..layout.size() / 8 {
                // SAFETY: that many bytes have just been allocated, and they are aligned.
                unsafe { address.cast::<u64>().add(word).write(dirt) };
            }
            DIRTIED.set(DIRTIED.get() + 1);
        }
        address
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise is passed on.
        unsafe { System.dealloc(address, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;
