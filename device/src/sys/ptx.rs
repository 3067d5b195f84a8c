//! The primitives in PTX, named as `cuda_std` names them.
//!
//! Atomics are inline PTX because rustc drops the order of a read-modify-write on this target. Barriers are
//! the non-aligned kind, which stay right if the compiler duplicates them. `cpu.rs` has a twin of each
//! function that code for both sides calls.

pub mod float;
pub mod wide;

use super::{Gate, Word};
use core::arch::{asm, global_asm};
use core::hint::assert_unchecked;

global_asm!(".extern .shared .align 128 .b8 perennial_arena[];");

/// Declares LLVM's intrinsics. The builder sets the `cfg` for a compiler that has an ABI for them.
macro_rules! intrinsics {
    ($($declarations:tt)*) => {
        #[cfg(perennial_intrinsic_abi)]
        unsafe extern "llvm-intrinsic" { $($declarations)* }
        #[cfg(not(perennial_intrinsic_abi))]
        unsafe extern "C" { $($declarations)* }
    };
}

intrinsics! {
    #[link_name = "llvm.nvvm.read.ptx.sreg.ctaid.x"]
    fn block_index() -> u32;
    #[link_name = "llvm.nvvm.read.ptx.sreg.nctaid.x"]
    fn grid_size() -> u32;
    #[link_name = "llvm.nvvm.barrier.cta.sync.all"]
    fn barrier_sync(id: u32);
    #[link_name = "llvm.nvvm.barrier.cta.red.popc.all"]
    fn barrier_count(id: u32, predicate: bool) -> u32;
    #[link_name = "llvm.nvvm.barrier.cta.sync.count"]
    fn barrier_wait(id: u32, threads: u32);
    #[link_name = "llvm.nvvm.barrier.cta.arrive.count"]
    fn barrier_arrive(id: u32, threads: u32);
    #[link_name = "llvm.nvvm.isspacep.shared"]
    fn is_shared(pointer: *const u8) -> bool;
    #[link_name = "llvm.nvvm.bar.warp.sync"]
    fn warp_sync(mask: u32);
    #[link_name = "llvm.nvvm.vote.all.sync"]
    fn vote_all(mask: u32, predicate: bool) -> bool;
    #[link_name = "llvm.nvvm.shfl.sync.down.i32"]
    fn shuffle_down(mask: u32, value: u32, delta: u32, clamp: u32) -> u32;
    #[link_name = "llvm.nvvm.shfl.sync.idx.i32"]
    fn shuffle_index(mask: u32, value: u32, lane: u32, clamp: u32) -> u32;
}

/// What `==` on arrays and slices calls. Nothing is linked to a module, so it has to be here.
///
/// # Safety
/// Both ranges of `len` bytes can be read.
#[unsafe(no_mangle)]
unsafe extern "C" fn memcmp(a: *const u8, b: *const u8, len: usize) -> i32 {
    // With no early exit, a short comparison is unrolled, and its arrays stay in registers.
    (0..len).fold(0, |first, i| {
        // SAFETY: `i` is below `len`, and the caller promises that so many bytes of each can be read.
        let difference = unsafe { i32::from(a.add(i).read()) - i32::from(b.add(i).read()) };
        if first == 0 { difference } else { first }
    })
}

/// Threads in a warp.
pub const WARP: u32 = 32;
/// Clock ticks in a microsecond, roughly.
pub const TICKS_PER_US: u32 = 1800;
/// Polls of a word in one wait, which take a few microseconds.
pub const PATIENCE: u32 = 24;
/// The ticks that one trip over the bus to the host and back takes, roughly.
pub const BUS_TICKS: u32 = 3 * TICKS_PER_US / 2;
/// While nothing is happening, the front block reads the host's request in one poll of this many. The
/// request is on a cache line of its own, so reading it slows the poll.
pub const POLLS_A_REQUEST: u32 = 8;
/// Threads in a block. The builder sets it, and the host launches with the same number.
pub const THREADS: u32 = match option_env!("PERENNIAL_THREADS") {
    Some(text) => match u32::from_str_radix(text, 10) {
        Ok(threads) => threads,
        Err(_) => panic!("PERENNIAL_THREADS is not a number"),
    },
    None => 256,
};

/// This thread's index in its block.
///
/// The `asm!` is not `pure`. If it were, LLVM would hoist all that any task derives from the index out of
/// the scheduler's loop, and the kernel would spill registers.
#[inline(always)]
pub fn thread_idx_x() -> u32 {
    let index: u32;
    // SAFETY: reads a special register, which is below the block's size.
    unsafe {
        asm!("mov.u32 {}, %tid.x;", out(reg32) index, options(nomem, nostack));
        assert_unchecked(index < THREADS);
    }
    index
}

/// Gives `index` back as a value that LLVM cannot hoist, as [`thread_idx_x`] does, but without the slow
/// read of the special register.
///
/// # Safety
/// `index` is this thread's index in its block.
#[inline(always)]
pub unsafe fn same_thread(mut index: u32) -> u32 {
    // SAFETY: the assembly is a comment. The caller got `index` from `thread_idx_x`, so it is in range.
    unsafe {
        asm!("// {}", inout(reg32) index, options(nomem, nostack));
        assert_unchecked(index < THREADS);
    }
    index
}

#[inline(always)]
pub fn block_idx_x() -> u32 {
    // SAFETY: reads a special register.
    unsafe { block_index() }
}

#[inline(always)]
pub fn grid_dim_x() -> u32 {
    // SAFETY: reads a special register.
    unsafe { grid_size() }
}

#[inline(always)]
pub fn sync_threads() {
    // SAFETY: callers are block-uniform, so every thread comes to it.
    unsafe { barrier_sync(0) }
}

/// A barrier that counts the threads whose `predicate` holds. A thread that has exited is not one.
#[inline(always)]
pub fn sync_threads_count(predicate: bool) -> u32 {
    // SAFETY: callers are block-uniform, so every thread comes to it.
    unsafe { barrier_count(0, predicate) }
}

/// A barrier that holds only the warps that `wait`. What any thread did before it comes before what those do after it.
/// No thread may have exited. A whole barrier has to come between two calls, and between a call and a spliced kernel,
/// which uses barrier 1 too.
#[inline(always)]
pub fn sync_some(wait: bool) {
    // SAFETY: callers are block-uniform, so every thread comes to one of the two.
    unsafe {
        match warp_all(wait) {
            true => barrier_wait(1, THREADS),
            false => barrier_arrive(1, THREADS),
        }
    }
}

#[inline(always)]
pub fn sync_warp() {
    // SAFETY: callers are warp-uniform, and blocks are whole warps.
    unsafe { warp_sync(u32::MAX) }
}

/// Whether `predicate` holds in every thread of the warp.
#[inline(always)]
pub fn warp_all(predicate: bool) -> bool {
    // SAFETY: callers are warp-uniform, and blocks are whole warps.
    unsafe { vote_all(u32::MAX, predicate) }
}

#[inline(always)]
pub fn warp_shuffle_down(value: u32, delta: u32) -> u32 {
    // SAFETY: callers are warp-uniform, and blocks are whole warps.
    unsafe { shuffle_down(u32::MAX, value, delta, 31) }
}

#[inline(always)]
pub fn warp_shuffle_idx(value: u32, lane: u32) -> u32 {
    // SAFETY: callers are warp-uniform, and blocks are whole warps.
    unsafe { shuffle_index(u32::MAX, value, lane, 31) }
}

/// Starts to bring the line of device memory at `address` into the L2 cache.
#[inline(always)]
pub fn prefetch(address: u64) {
    // SAFETY: it changes no memory, and does not fault.
    unsafe { asm!("prefetch.global.L2 [{}];", in(reg64) address, options(nomem, nostack)) }
}

/// Stops `ptxas` from unrolling the enclosing loop, which would cost a division to enter it.
#[inline(always)]
pub fn keep_rolled() {
    // SAFETY: a directive, which does nothing when run.
    unsafe { asm!(".pragma \"nounroll\";", options(nomem, nostack)) }
}

/// Gives `value` back, having hidden it from LLVM.
#[inline(always)]
pub fn opaque(mut value: u32) -> u32 {
    // SAFETY: a comment.
    unsafe { asm!("// {}", inout(reg32) value, options(pure, nomem, nostack)) };
    value
}

/// The block's shared memory.
#[inline(always)]
pub fn arena() -> *mut u8 {
    let arena: *mut u8;
    // SAFETY: computes an address in shared memory. Saying so turns generic accesses into `ld.shared`.
    unsafe {
        asm!("cvta.shared.u64 {}, perennial_arena;", out(reg64) arena, options(pure, nomem, nostack));
        assert_unchecked(is_shared(arena));
    }
    arena
}

/// A cheap clock that is private to the multiprocessor, and wraps.
#[inline(always)]
pub fn ticks() -> u32 {
    let ticks: u64;
    // SAFETY: reads a special register.
    unsafe { asm!("mov.u64 {}, %clock64;", out(reg64) ticks, options(nomem, nostack)) };
    // Using the high half makes `ptxas` read it with CS2R, and not the slow S2UR.
    (ticks as u32).wrapping_add((ticks >> 32) as u32)
}

/// Nanoseconds on a clock that all blocks share.
#[inline(always)]
pub fn now() -> u64 {
    let now: u64;
    // SAFETY: reads a special register.
    unsafe { asm!("mov.u64 {}, %globaltimer;", out(reg64) now, options(nomem, nostack)) };
    now
}

/// Called in every round of a spin. A CPU block yields here, but on a GPU the trip to memory is pause
/// enough.
#[inline(always)]
pub fn relax() {}

/// Called when a spin has found something to do. Only a CPU block backs off.
#[inline(always)]
pub fn reset_backoff() {}

/// Makes this thread's earlier relaxed loads acquire, at system scope.
#[inline(always)]
pub fn fence_acquire_sys() {
    // SAFETY: a fence touches no memory.
    unsafe { asm!("fence.acq_rel.sys;", options(nostack)) }
}

/// Makes this thread's later relaxed stores release, at GPU scope.
#[inline(always)]
pub fn fence_release_gpu() {
    // SAFETY: a fence touches no memory.
    unsafe { asm!("fence.acq_rel.gpu;", options(nostack)) }
}

/// Ends this thread. The block's barriers no longer wait for it.
#[inline(always)]
pub fn exit() -> ! {
    // SAFETY: nothing on the device has a destructor that must run.
    unsafe { asm!("exit;", options(noreturn, nostack)) }
}

/// Ends the kernel with an error, and the context with it.
#[inline(always)]
pub fn trap() -> ! {
    // SAFETY: nothing runs afterwards.
    unsafe { asm!("trap;", options(noreturn, nostack)) }
}

/// Leaves a comment that the host turns into the instructions of programmatic dependent launch.
#[inline(always)]
pub fn dependent_launch_point() {
    // SAFETY: a comment.
    unsafe { asm!("// perennial.dependent_launch", options(nostack)) }
}

/// Leaves a comment that the host replaces with the kernels that it splices in (see `ptx/src/splice`). The step's
/// arguments are in the arena, at the offset `step + ARGUMENTS`, and `Common::damaged` at
/// `DAMAGED`. The `gate` comes back as the default, unless this warp was turned back there and the tile has not run.
#[inline(always)]
pub fn splice_point<const ARGUMENTS: usize, const DAMAGED: usize>(
    step: u32,
    tile: u32,
    thread: u32,
    gate: &mut Gate,
) {
    // SAFETY: a comment. The code that replaces it may touch any memory, which the lack of `nomem` allows,
    // and declares its own registers.
    unsafe {
        asm!(
            "// perennial.kernels {} {} {} {} {} {} {} {}",
            in(reg32) step,
            const ARGUMENTS,
            const DAMAGED,
            in(reg32) tile,
            in(reg32) thread,
            inout(reg64) gate.counter,
            inout(reg32) gate.target,
            inout(reg32) gate.tries,
        )
    }
}

/// Sets a flag in shared memory, and says whether it was clear.
///
/// # Safety
/// `flag` is a word of the arena.
#[inline(always)]
pub unsafe fn set_flag(flag: *mut u32) -> bool {
    let old: u32;
    // SAFETY: the caller passes an aligned word of shared memory, and the access is atomic in the block.
    unsafe {
        asm!("atom.relaxed.cta.or.b32 {}, [{}], 1;", out(reg32) old, in(reg64) flag, options(nostack))
    };
    old == 0
}

macro_rules! word {
    ($($name:ident($($value:ident)?) $(-> $old:ident)? = $code:literal;)*) => {
        impl Word {$(
            #[inline(always)]
            pub fn $name(self $(, $value: u64)?) $(-> word!(@type $old))? {
                $(let $old: u64;)?
                // SAFETY: the caller of `Word::at` promised a live, aligned word that is touched only
                // atomically. With no `nomem`, the compiler moves no access across the instruction.
                unsafe { asm!($code, $(out(reg64) $old,)? in(reg64) self.0, $(in(reg64) $value,)? options(nostack)) };
                $($old)?
            }
        )*}
    };
    (@type $old:ident) => { u64 };
}

word! {
    load_relaxed_gpu() -> old = "ld.relaxed.gpu.global.u64 {}, [{}];";
    load_acquire_gpu() -> old = "ld.acquire.gpu.global.u64 {}, [{}];";
    load_relaxed_sys() -> old = "ld.relaxed.sys.global.u64 {}, [{}];";
    load_acquire_sys() -> old = "ld.acquire.sys.global.u64 {}, [{}];";
    store_relaxed_gpu(value) = "st.relaxed.gpu.global.u64 [{}], {};";
    store_release_gpu(value) = "st.release.gpu.global.u64 [{}], {};";
    store_relaxed_sys(value) = "st.relaxed.sys.global.u64 [{}], {};";
    store_release_sys(value) = "st.release.sys.global.u64 [{}], {};";
    store_light_gpu(value) = "st.relaxed.gpu.global.u64 [{}], {};";
    store_light_sys(value) = "st.relaxed.sys.global.u64 [{}], {};";
    add_relaxed_gpu(value) = "red.relaxed.gpu.global.add.u64 [{}], {};";
    add_release_gpu(value) = "red.release.gpu.global.add.u64 [{}], {};";
    xor_relaxed_gpu(value) = "red.relaxed.gpu.global.xor.b64 [{}], {};";
    or_relaxed_gpu(value) = "red.relaxed.gpu.global.or.b64 [{}], {};";
    and_relaxed_gpu(value) = "red.relaxed.gpu.global.and.b64 [{}], {};";
    fetch_add_relaxed_gpu(value) -> old = "atom.relaxed.gpu.global.add.u64 {}, [{}], {};";
    fetch_add_acquire_gpu(value) -> old = "atom.acquire.gpu.global.add.u64 {}, [{}], {};";
    fetch_add_acq_rel_gpu(value) -> old = "atom.acq_rel.gpu.global.add.u64 {}, [{}], {};";
    fetch_and_relaxed_gpu(value) -> old = "atom.relaxed.gpu.global.and.b64 {}, [{}], {};";
}

impl Word {
    /// Loads the word if `is_wanted`, and else gives `old`. It has no branch, so several loads can be under
    /// way at once.
    #[inline(always)]
    pub fn reload_relaxed_gpu(self, is_wanted: bool, mut old: u64) -> u64 {
        // SAFETY: the caller of `Word::at` promised a live, aligned word for every access that is wanted,
        // and this one is atomic.
        unsafe {
            asm!(
                "{{ .reg .pred wanted; setp.ne.u32 wanted, {}, 0; @wanted ld.relaxed.gpu.global.u64 {}, [{}]; }}",
                in(reg32) u32::from(is_wanted), inout(reg64) old, in(reg64) self.0, options(nostack)
            )
        };
        old
    }

    /// Stores `value` if `is_wanted`, with no branch.
    #[inline(always)]
    pub fn store_relaxed_gpu_if(self, is_wanted: bool, value: u64) {
        // SAFETY: the caller of `Word::at` promised a live, aligned word for every access that is wanted,
        // and this one is atomic.
        unsafe {
            asm!(
                "{{ .reg .pred wanted; setp.ne.u32 wanted, {}, 0; @wanted st.relaxed.gpu.global.u64 [{}], {}; }}",
                in(reg32) u32::from(is_wanted), in(reg64) self.0, in(reg64) value, options(nostack)
            )
        };
    }
}

/// Relaxed accesses, at GPU scope, to elements of a task's buffers.
pub mod element {
    use core::arch::asm;

    macro_rules! access {
        ($($name:ident($type:ty, $class:ident $(, $value:ident)*) $(-> $old:ident)? = $code:literal;)*) => {$(
            /// # Safety
            /// `address` is valid and aligned, and is touched only through this module while others
            /// may touch it.
            #[inline(always)]
            pub unsafe fn $name(address: *mut $type $(, $value: $type)*) $(-> access!(@type $old $type))? {
                $(let $old: $type;)?
                // SAFETY: the caller has checked the address against its region, and every access
                // that can race with this one is atomic at the same scope.
                unsafe { asm!($code, $(out($class) $old,)? in(reg64) address, $(in($class) $value,)* options(nostack)) };
                $($old)?
            }
        )*};
        (@type $old:ident $type:ty) => { $type };
    }

    access! {
        load_u32(u32, reg32) -> old = "ld.relaxed.gpu.u32 {}, [{}];";
        load_u64(u64, reg64) -> old = "ld.relaxed.gpu.u64 {}, [{}];";
        store_u8_wide(u16, reg16, value) = "st.relaxed.gpu.u8 [{}], {};";
        store_u16(u16, reg16, value) = "st.relaxed.gpu.u16 [{}], {};";
        store_u32(u32, reg32, value) = "st.relaxed.gpu.u32 [{}], {};";
        store_u64(u64, reg64, value) = "st.relaxed.gpu.u64 [{}], {};";
        cas_u32(u32, reg32, from, to) -> old = "atom.relaxed.gpu.cas.b32 {}, [{}], {}, {};";
        cas_u64(u64, reg64, from, to) -> old = "atom.relaxed.gpu.cas.b64 {}, [{}], {}, {};";
        add_u32(u32, reg32, value) -> old = "atom.relaxed.gpu.add.u32 {}, [{}], {};";
        add_i32(i32, reg32, value) -> old = "atom.relaxed.gpu.add.s32 {}, [{}], {};";
        add_u64(u64, reg64, value) -> old = "atom.relaxed.gpu.add.u64 {}, [{}], {};";
        add_f32(f32, reg32, value) -> old = "atom.relaxed.gpu.add.f32 {}, [{}], {};";
        add_f64(f64, reg64, value) -> old = "atom.relaxed.gpu.add.f64 {}, [{}], {};";
    }

    /// # Safety
    /// `address` is valid, and is touched only through this module while others may touch it.
    #[inline(always)]
    pub unsafe fn store_u8(address: *mut u8, value: u8) {
        // SAFETY: the value travels in 16 bits, as PTX has no byte registers, but the instruction
        // stores only the one byte that the caller has checked.
        unsafe { store_u8_wide(address.cast(), value.into()) }
    }
}
