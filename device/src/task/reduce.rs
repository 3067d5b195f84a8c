//! Collectives that give every thread the same value.

use super::block::{length, strided};
use super::running::InBlock;
use super::target::Shape;
use super::{Block, Lane, Target};
use crate::sys::{self, Common, Partial, WARP, WARPS};
use bytemuck::Pod;
use core::ops::{Add, Range};

const fn assert_fits<T>() {
    assert!(
        size_of::<T>() <= size_of::<Partial>() && align_of::<T>() <= align_of::<Partial>(),
        "a value shared by a block is at most 32 bytes"
    );
}

/// Moves `value` between the threads of a warp, by applying the shuffle `word` to each of its 4-byte words.
#[inline(always)]
pub(super) fn shuffle<T: Pod>(value: T, word: impl Fn(u32) -> u32) -> T {
    const { assert_fits::<T>() };
    let mut words = Partial([0; 8]);
    // SAFETY: `assert_fits` shows that a `T` fits `words` in both size and alignment.
    unsafe { (&raw mut words).cast::<T>().write(value) };
    macro_rules! each_word {
        ($($i:literal)*) => {$(
            if size_of::<T>().div_ceil(4) > $i {
                words.0[$i] = word(words.0[$i]);
            }
        )*};
    }
    each_word!(0 1 2 3 4 5 6 7);
    // SAFETY: `T` fits `words`, which is all initialised, and any bytes are a `T`.
    unsafe { (&raw const words).cast::<T>().read() }
}

/// Combines the values of a warp's first `lanes` threads into the first. The rest hold the identity.
#[inline(always)]
fn fold_warp<T: Pod>(value: T, lanes: u32, combine: &impl Fn(T, T) -> T) -> T {
    // The rounds are written out: the compiler does not unroll a loop around a shuffle, and keeps its
    // counter in local memory.
    macro_rules! double {
        ($value:ident: $($delta:literal)*) => {{
            $(let $value = combine($value, shuffle($value, |word| sys::warp_shuffle_down(word, $delta)));)*
            $value
        }};
    }
    // Rounds that would only add identities are skipped. A branch costs half as much as a round, so the
    // first three rounds share one.
    if lanes <= 1 {
        return value;
    }
    let value = double!(value: 1 2 4);
    if lanes <= 8 {
        return value;
    }
    let value = double!(value: 8);
    if lanes <= 16 {
        value
    } else {
        double!(value: 16)
    }
}

/// The value of a warp's first thread.
#[inline(always)]
fn of_first_thread<T: Pod>(value: T) -> T {
    shuffle(value, sys::uniform)
}

/// A thread's place in a reduction of `count` terms.
#[derive(Clone, Copy)]
struct Share {
    count: u32,
    warp: u32,
    lane: u32,
}

impl Block {
    /// Finds this thread's place in a reduction of `count` terms. That takes two shuffles, so callers do it
    /// first, and the shuffles overlap the loading of the terms.
    #[inline(always)]
    fn share(&self, count: u32) -> Share {
        let ((warp, lane), count) = (self.warp_and_lane(), sys::uniform(count));
        Share { count, warp, lane }
    }

    #[inline(always)]
    #[allow(clippy::modulo_one, reason = "on the CPU a warp is one thread")]
    pub(super) fn warp_and_lane(&self) -> (u32, u32) {
        let thread = self.thread();
        (sys::uniform(thread / WARP), thread % WARP)
    }

    /// The next row of partial results. The two rows take turns, so a row's last readers have passed the
    /// barrier of the collective in between, and each use needs only one barrier.
    #[inline(always)]
    pub(super) fn partials(&mut self) -> *mut Partial {
        self.row ^= 1;
        // SAFETY: every kernel's arena starts with a `Common`, and this only forms an address in that.
        unsafe { (&raw mut (*sys::arena().cast::<Common>()).partials[self.row & 1]).cast() }
    }

    /// Runs `f` once, and gives its result, of at most 32 bytes, to the whole block.
    #[inline(always)]
    #[track_caller]
    pub fn single<T: Pod>(&mut self, f: impl Fn(&Lane) -> T + Sync) -> T {
        const { assert_fits::<T>() };
        self.settle();
        let slot = self.partials().cast::<T>();
        if self.thread() == 0 {
            let value = f(&self.lane());
            // SAFETY: `assert_fits` shows that a `T` fits the slot, and the row's last readers have
            // since passed a barrier.
            unsafe { slot.write(value) };
        }
        self.sync();
        // SAFETY: thread 0 wrote the slot before the barrier above, and the next collective uses the other row.
        unsafe { slot.read() }
    }

    /// Combines `f` of each index of `range`. `combine` should be associative and commutative, with
    /// `identity` as its identity. A value is at most 32 bytes. On the GPU `combine` is also called
    /// on pairs whose result is dropped, so it should not panic on overflow.
    ///
    /// The order is fixed by the range and the module's number of threads, so two runs give the same
    /// bits. The CPU uses the order of the default 256 threads.
    #[inline(always)]
    #[track_caller]
    pub fn reduce<T: Pod + Sync>(
        &mut self,
        range: Range<usize>,
        identity: T,
        f: impl Fn(usize) -> T + Sync,
        combine: impl Fn(T, T) -> T + Sync,
    ) -> T {
        self.check();
        let count = length(&range);
        let mut own = InBlock::new(identity);
        let share = self.share(count);
        strided(count, self.thread(), sys::THREADS, |n| {
            own.add(n, f(range.start + n as usize), &combine)
        });
        self.fold(own.finish(share.count, &combine), share, identity, combine)
    }

    /// [`fill`](Self::fill) and [`reduce`](Self::reduce) in one pass: `f` gives each element of `out`
    /// and a term, and the terms are combined.
    #[inline(always)]
    #[track_caller]
    pub fn fill_reduce<O: Target, T: Pod + Sync>(
        &mut self,
        out: O,
        identity: T,
        f: impl Fn(O::Index) -> (O::Value, T) + Sync,
        combine: impl Fn(T, T) -> T + Sync,
    ) -> T {
        self.check();
        let shape = out.shape();
        let mut own = InBlock::new(identity);
        let share = self.share(shape.count());
        if O::READABLE {
            sys::sync_threads();
        }
        sys::each_from(self.thread(), shape.count(), |n| {
            let (element, term) = f(shape.nth(n));
            // SAFETY: each thread has its own indices of the shape. The barrier above, and the one
            // in `fold`, keep readers out.
            unsafe { out.store(shape.nth(n), element) };
            own.add(n, term, &combine);
        });
        self.fold(own.finish(share.count, &combine), share, identity, combine)
    }

    /// Combines a value from each thread, with one barrier. Those past `count` hold the identity.
    #[inline(always)]
    #[track_caller]
    fn fold<T: Pod>(
        &mut self,
        mut value: T,
        Share { count, warp, lane }: Share,
        identity: T,
        combine: impl Fn(T, T) -> T,
    ) -> T {
        let partials = self.partials();
        // The warps of a multiprocessor share the hardware for shuffles, so a warp with no terms makes
        // none.
        value = fold_warp(value, count.saturating_sub(warp * WARP).min(WARP), &combine);
        if lane == 0 {
            // SAFETY: the row has a slot for each warp, and its last readers have since passed a barrier.
            unsafe { partials.add(warp as usize).cast::<T>().write(value) };
        }
        self.sync();
        let partial = |warp: u32| {
            if warp < WARPS {
                // SAFETY: every warp wrote its slot before the barrier above.
                unsafe { partials.add(warp as usize).cast::<T>().read() }
            } else {
                identity
            }
        };
        // Up to eight warps' results are faster for every thread to read than to shuffle.
        let two = |first: u32| combine(partial(first), partial(first + 1));
        let four = |first: u32| combine(two(first), two(first + 2));
        match count.min(sys::THREADS).div_ceil(WARP) {
            0..=1 => partial(0),
            2 => two(0),
            3..=4 => four(0),
            5..=8 => combine(four(0), four(4)),
            _ => of_first_thread(fold_warp(partial(lane), WARPS, &combine)),
        }
    }

    /// Adds up `f` of each index of `range`, as [`reduce`](Self::reduce) would.
    #[inline(always)]
    #[track_caller]
    pub fn sum<T: Pod + Sync + Add<Output = T>>(
        &mut self,
        range: Range<usize>,
        f: impl Fn(usize) -> T + Sync,
    ) -> T {
        self.reduce(range, T::zeroed(), f, |a, b| a + b)
    }
}
