//! The primitives for CPU threads: a block is one thread, and a warp is that thread too. So barriers, votes
//! and hints to the assembler do nothing. `ptx.rs` says what each function is for.

pub mod float;

use super::Gate;
use super::Word;
use core::cell::Cell;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

#[cfg(loom)]
use super::model::{atomic, fence, thread_local};
#[cfg(loom)]
pub use super::model::{now, relax, reset_backoff, ticks};
#[cfg(not(loom))]
use core::sync::atomic::fence;
#[cfg(not(loom))]
use real::atomic;
#[cfg(not(loom))]
pub use real::{now, relax, reset_backoff, ticks};
#[cfg(not(loom))]
use std::thread_local;

/// Threads in a warp.
pub const WARP: u32 = 1;
/// Clock ticks in a microsecond.
pub const TICKS_PER_US: u32 = 1000;
/// Polls of a word in one wait. A model's wait sleeps until the word changes, and needs only one.
pub const PATIENCE: u32 = if cfg!(loom) { 1 } else { 1024 };
/// There is no bus between the host and the blocks, so polls are not paced.
pub const BUS_TICKS: u32 = 0;
/// The host's request costs nothing to read here, so every poll reads it.
pub const POLLS_A_REQUEST: u32 = 1;
/// Threads in a block.
pub const THREADS: u32 = 1;

thread_local! {
    /// This thread's arena and block index, once it has become a block.
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro has no const form")]
    static BLOCK: Cell<(*mut u8, u32)> = Cell::new((core::ptr::null_mut(), 0));
}

/// Makes this thread block number `index`, with `arena` as its shared memory.
///
/// # Safety
/// `arena` is zeroed, aligned to 128 bytes, as large as the kernel needs, and this thread's alone
/// for as long as it runs device code.
pub unsafe fn become_block(index: u32, arena: *mut u8) {
    BLOCK.with(|block| block.set((arena, index)));
}

/// The block's shared memory, or null on a thread that is no block.
#[inline]
pub fn arena() -> *mut u8 {
    BLOCK.with(Cell::get).0
}

#[inline]
pub fn block_idx_x() -> u32 {
    BLOCK.with(Cell::get).1
}

#[inline]
pub fn thread_idx_x() -> u32 {
    0
}

/// # Safety
/// `index` is this thread's.
#[inline]
pub unsafe fn same_thread(_index: u32) -> u32 {
    0
}

#[inline]
pub fn sync_threads() {}

#[inline]
pub fn sync_some(_wait: bool) {}

#[inline]
pub fn sync_threads_count(predicate: bool) -> u32 {
    predicate.into()
}

/// Only a GPU has kernels spliced in.
#[cfg(not(loom))]
#[inline(always)]
pub fn splice_point<const A: usize, const D: usize>(_: u32, _: u32, _: u32, _: &mut Gate) {}

#[cfg(loom)]
pub fn splice_point<const A: usize, const D: usize>(step: u32, _: u32, _: u32, gate: &mut Gate) {
    let argument = arena().wrapping_add(step as usize + A);
    // SAFETY: the models' `Act::kernel` put it there, and the plan borrows it.
    let kernel = unsafe { argument.cast::<super::model::Kernel<'_>>().read() };
    kernel(gate);
}

#[inline]
pub fn sync_warp() {}

#[inline]
pub fn warp_all(predicate: bool) -> bool {
    predicate
}

#[inline]
pub fn warp_shuffle_down(value: u32, _delta: u32) -> u32 {
    value
}

#[inline]
pub fn warp_shuffle_idx(value: u32, _lane: u32) -> u32 {
    value
}

#[inline]
pub fn keep_rolled() {}

#[inline]
pub fn prefetch(_address: u64) {}

#[inline]
pub fn fence_acquire_sys() {
    fence(Acquire);
}

#[inline]
pub fn fence_release_gpu() {
    fence(Release);
}

#[inline]
pub fn opaque(value: u32) -> u32 {
    value
}

/// What a block unwinds with when it exits early.
#[derive(Debug)]
pub struct Exited;

/// Ends this block, by unwinding to whoever started it.
pub fn exit() -> ! {
    std::panic::resume_unwind(std::boxed::Box::new(Exited))
}

/// Sets a flag in shared memory, and says whether it was clear.
///
/// # Safety
/// `flag` is a word of the arena.
pub unsafe fn set_flag(flag: *mut u32) -> bool {
    // SAFETY: the caller passes a word of the arena, which the caller of `become_block` gave to this thread
    // alone.
    unsafe { flag.replace(1) == 0 }
}

macro_rules! word {
    ($($name:ident($($value:ident)?) $(-> $type:ty)? = $method:ident $order:ident;)*) => {
        impl Word {$(
            #[inline]
            pub fn $name(self $(, $value: u64)?) $(-> $type)? {
                #[cfg(loom)]
                super::model::note(self, stringify!($name), arena().is_null());
                let _old = atomic(self, |word| word.$method($($value,)? $order));
                $(_old as $type)?
            }
        )*}
    };
}

impl Word {
    #[inline]
    pub fn reload_relaxed_gpu(self, is_wanted: bool, old: u64) -> u64 {
        if is_wanted {
            self.load_relaxed_gpu()
        } else {
            old
        }
    }

    #[inline]
    pub fn store_relaxed_gpu_if(self, is_wanted: bool, value: u64) {
        if is_wanted {
            self.store_relaxed_gpu(value);
        }
    }
}

word! {
    load_relaxed_gpu() -> u64 = load Relaxed;
    load_acquire_gpu() -> u64 = load Acquire;
    load_relaxed_sys() -> u64 = load Relaxed;
    load_acquire_sys() -> u64 = load Acquire;
    store_relaxed_gpu(value) = store Relaxed;
    store_release_gpu(value) = store Release;
    store_relaxed_sys(value) = store Relaxed;
    store_release_sys(value) = store Release;
    // Relaxed on the GPU. Here it has to release, as the host reads a block's results directly and not
    // through a copy that the GPU makes. `Track::finished` acquires it.
    store_light_sys(value) = store Release;
    // The same, for what the host has written. `Broadcast::fate` acquires it.
    store_light_gpu(value) = store Release;
    add_relaxed_gpu(value) = fetch_add Relaxed;
    add_release_gpu(value) = fetch_add Release;
    xor_relaxed_gpu(value) = fetch_xor Relaxed;
    or_relaxed_gpu(value) = fetch_or Relaxed;
    and_relaxed_gpu(value) = fetch_and Relaxed;
    fetch_add_relaxed_gpu(value) -> u64 = fetch_add Relaxed;
    fetch_add_acquire_gpu(value) -> u64 = fetch_add Acquire;
    fetch_add_acq_rel_gpu(value) -> u64 = fetch_add AcqRel;
    fetch_and_relaxed_gpu(value) -> u64 = fetch_and Relaxed;
}

#[cfg(not(loom))]
mod real {
    use super::{Cell, Word};
    use core::sync::atomic::AtomicU64;
    use std::sync::LazyLock;
    use std::time::{Duration, Instant};

    /// Fruitless spins after which a block sleeps between looks.
    const SPINS: u32 = 2000;

    std::thread_local! {
        static IDLE_SPINS: Cell<u32> = const { Cell::new(0) };
    }

    #[inline]
    pub fn atomic<T>(word: Word, f: impl FnOnce(&AtomicU64) -> T) -> T {
        // SAFETY: the caller of `Word::at` promised a live, aligned word that is touched only atomically.
        f(unsafe { AtomicU64::from_ptr(word.0 as *mut u64) })
    }

    /// Nanoseconds on a clock that all blocks share. Never zero.
    pub fn now() -> u64 {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed().as_nanos() as u64 + 1
    }

    /// A clock that wraps.
    pub fn ticks() -> u32 {
        now() as u32
    }

    /// Called in every spin, since there may be fewer cores than blocks.
    pub fn relax() {
        let spins = IDLE_SPINS.get();
        if spins < SPINS {
            IDLE_SPINS.set(spins + 1);
            std::thread::yield_now();
        } else {
            std::thread::sleep(Duration::from_micros(50));
        }
    }

    /// Called when a spin has found something to do, so that the next one yields before it sleeps.
    pub fn reset_backoff() {
        IDLE_SPINS.set(0);
    }
}

/// Relaxed accesses to elements of a task's buffers.
pub mod element {
    use core::sync::atomic::Ordering::Relaxed;
    use core::sync::atomic::{AtomicI32, AtomicU8, AtomicU16, AtomicU32, AtomicU64};

    macro_rules! access {
        ($($name:ident($type:ty, $word:ident: $atomic:ty $(, $value:ident)*) -> $result:ty = $body:expr;)*) => {$(
            /// # Safety
            /// `address` is valid and aligned, and is touched only through this module while others
            /// may touch it.
            #[inline]
            pub unsafe fn $name(address: *mut $type $(, $value: $type)*) -> $result {
                // SAFETY: the caller has checked the address against its region, and every access
                // that can race with this one is atomic.
                let $word = unsafe { <$atomic>::from_ptr(address.cast()) };
                $body
            }
        )*};
    }

    access! {
        load_u32(u32, word: AtomicU32) -> u32 = word.load(Relaxed);
        load_u64(u64, word: AtomicU64) -> u64 = word.load(Relaxed);
        store_u8(u8, word: AtomicU8, value) -> () = word.store(value, Relaxed);
        store_u16(u16, word: AtomicU16, value) -> () = word.store(value, Relaxed);
        store_u32(u32, word: AtomicU32, value) -> () = word.store(value, Relaxed);
        store_u64(u64, word: AtomicU64, value) -> () = word.store(value, Relaxed);
        cas_u32(u32, word: AtomicU32, from, to) -> u32 =
            word.compare_exchange(from, to, Relaxed, Relaxed).unwrap_or_else(|old| old);
        cas_u64(u64, word: AtomicU64, from, to) -> u64 =
            word.compare_exchange(from, to, Relaxed, Relaxed).unwrap_or_else(|old| old);
        add_u32(u32, word: AtomicU32, value) -> u32 = word.fetch_add(value, Relaxed);
        add_i32(i32, word: AtomicI32, value) -> i32 = word.fetch_add(value, Relaxed);
        add_u64(u64, word: AtomicU64, value) -> u64 = word.fetch_add(value, Relaxed);
        add_f32(f32, word: AtomicU32, value) -> f32 =
            f32::from_bits(word.update(Relaxed, Relaxed, |old| (f32::from_bits(old) + value).to_bits()));
        add_f64(f64, word: AtomicU64, value) -> f64 =
            f64::from_bits(word.update(Relaxed, Relaxed, |old| (f64::from_bits(old) + value).to_bits()));
    }
}
