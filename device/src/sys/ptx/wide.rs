//! Streaming loads and tensor-core products. The CPU has neither, so the callers have plain code for it.

use core::arch::asm;

/// Reads `bytes`, a power of two up to 16, into the low bytes of four words, and asks the caches to drop
/// them first. The address is generic, so it may be in shared memory too.
///
/// # Safety
/// The bytes are valid and aligned to their number, and nothing writes them meanwhile.
#[inline(always)]
pub unsafe fn stream(address: *const u8, bytes: usize) -> [u32; 4] {
    let [mut a, mut b, mut c, mut d] = [0u32; 4];
    macro_rules! load {
        ($code:literal, $($word:ident)*) => {
            // SAFETY: the caller promises that the bytes are valid, aligned and not being written, and this
            // reads no others.
            unsafe { asm!($code, $(out(reg32) $word,)* in(reg64) address, options(pure, readonly, nostack)) }
        };
    }
    match bytes {
        1 => load!("ld.cs.u8 {}, [{}];", a),
        2 => load!("ld.cs.u16 {}, [{}];", a),
        4 => load!("ld.cs.b32 {}, [{}];", a),
        8 => load!("ld.cs.v2.b32 {{{}, {}}}, [{}];", a b),
        _ => load!("ld.cs.v4.b32 {{{}, {}, {}, {}}}, [{}];", a b c d),
    }
    [a, b, c, d]
}

/// Whether `address` is in device memory or pinned memory, and not in the block's own.
#[inline(always)]
#[allow(
    clippy::pointers_in_nomem_asm_block,
    reason = "it is not followed, and a cast to a number makes the kernel spill"
)]
pub fn is_global(address: *const u8) -> bool {
    let answer: u32;
    // SAFETY: it only looks at the number.
    unsafe {
        asm!(
            "{{ .reg .pred %is; isspacep.global %is, {}; selp.u32 {}, 1, 0, %is; }}",
            in(reg64) address, out(reg32) answer, options(pure, nomem, nostack)
        )
    };
    answer != 0
}

/// As [`stream`] for 16 bytes, but it asks the L2 cache by a policy. On an H100, only that speeds up a long run of reads.
///
/// # Safety
/// As for `stream`. The target is `sm_80` or later, and the address [`is_global`].
#[inline(always)]
pub unsafe fn stream_global(address: *const u8) -> [u32; 4] {
    let [a, b, c, d];
    // SAFETY: the caller promises that the bytes are valid, aligned, global and not being written.
    unsafe {
        asm!(
            "{{ .reg .b64 %policy; createpolicy.fractional.L2::evict_first.b64 %policy;",
            "ld.L1::no_allocate.L2::cache_hint.v4.b32 {{{}, {}, {}, {}}}, [{}], %policy; }}",
            out(reg32) a, out(reg32) b, out(reg32) c, out(reg32) d, in(reg64) address,
            options(pure, readonly, nostack)
        )
    };
    [a, b, c, d]
}

macro_rules! products {
    ($($name:ident = $type:literal;)*) => {$(
        /// Adds to a warp's 16 × 8 `sums` the product of its 16 × 16 `a` and its 16 × 8 `b`. Each thread has
        /// the parts that the PTX manual gives for `mma.m16n8k16`.
        ///
        /// # Safety
        /// The target is `sm_80` or later, and the whole warp makes this very call together.
        #[inline(always)]
        pub unsafe fn $name(a: [u32; 4], b: [u32; 2], mut sums: [f32; 4]) -> [f32; 4] {
            // SAFETY: arithmetic on the registers of a warp, all of which the caller has brought here.
            unsafe {
                asm!(
                    concat!(
                        "mma.sync.aligned.m16n8k16.row.col.f32.", $type, ".", $type, ".f32 ",
                        "{{{0}, {1}, {2}, {3}}}, {{{4}, {5}, {6}, {7}}}, {{{8}, {9}}}, {{{0}, {1}, {2}, {3}}};"
                    ),
                    inout(reg32) sums[0], inout(reg32) sums[1], inout(reg32) sums[2], inout(reg32) sums[3],
                    in(reg32) a[0], in(reg32) a[1], in(reg32) a[2], in(reg32) a[3], in(reg32) b[0], in(reg32) b[1],
                    options(nomem, nostack)
                )
            };
            sums
        }
    )*};
}

products! {
    mma_bf16 = "bf16";
    mma_f16 = "f16";
}
