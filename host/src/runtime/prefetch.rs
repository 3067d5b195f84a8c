//! A hint to the host's cache.

/// Starts to fetch the lines of so many `bytes` at `start`, so that later stores to them need not wait.
#[inline(always)]
pub(super) fn for_writing(start: u64, bytes: u64) {
    (start..start + bytes).step_by(64).for_each(line);
}

/// The same for one line.
#[inline(always)]
pub(super) fn line(address: u64) {
    cfg_select! {
        all(target_arch = "x86_64", not(miri)) => {
            // SAFETY: a prefetch changes no memory, register or flag, and never faults.
            unsafe { std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags)) }
        }
        all(target_arch = "aarch64", not(miri)) => {
            // SAFETY: a prefetch changes no memory, register or flag, and never faults.
            unsafe { std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags)) }
        }
        _ => {
            let _ = address;
        }
    }
}
