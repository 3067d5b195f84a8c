//! Collectives that give each row to a thread, or to a few.

use super::block::{length, strided};
use super::reduce::shuffle;
use super::running::InWarp;
use super::target::{Linear, Shape};
use super::{Block, Lane, Span, Target, Updatable, unroll};
use crate::sys::{self, WARP};
use bytemuck::Pod;
use core::ops::Range;

/// One thread's part of a row's reduction: every `threads`th of its `count` terms, from the `first`.
#[inline(always)]
fn reduce_own<T: Copy>(
    [first, threads, count]: [u32; 3],
    identity: T,
    term: impl Fn(usize) -> T,
    combine: &impl Fn(T, T) -> T,
) -> T {
    let (mut own, mut done) = (InWarp::new(identity), 0);
    macro_rules! batch {
        ($terms:literal) => {{
            // No load can start before its bounds check, which is a branch. So the terms are first worked
            // out and thrown away, of which the compiler keeps only the checks. The second time needs no
            // checks, and all its loads are under way together. The two ends go first, as their checks often
            // imply the others.
            let term = |k: usize| term((done + first) as usize + k * threads as usize);
            _ = (term(0), term($terms - 1));
            unroll::<$terms, _>(|k| _ = term(k));
            let terms = unroll::<$terms, _>(term);
            unroll::<$terms, _>(|k| own.add(0, terms[k], combine));
            done += $terms * threads;
            sys::keep_rolled();
        }};
    }
    if cfg!(target_os = "cuda") {
        while size_of::<T>() <= 8 && count - done >= 8 * threads {
            batch!(8);
        }
        while count - done >= 4 * threads {
            batch!(4);
        }
    }
    strided(count - done, first, threads.min(WARP), |n| {
        own.add(n % threads, term((done + n) as usize), combine);
    });
    own.finish(count.min(threads), combine)
}

impl Block {
    /// Sets each element of `out` to a reduction of its own, with a warp for each: for element
    /// `row`, `f(row, j)` over `j` in `columns(row)`. On the GPU, `f` may be called twice for a term.
    #[inline(always)]
    #[track_caller]
    pub fn reduce_rows<T: Pod + Sync, O: Target<Value = T>>(
        &mut self,
        out: O,
        columns: impl Fn(O::Index) -> Range<usize> + Sync,
        identity: T,
        f: impl Fn(O::Index, usize) -> T + Sync,
        combine: impl Fn(T, T) -> T + Sync,
    ) {
        self.reduce_rows_with(out, 32, columns, identity, f, combine, |_, _, total| total);
        self.has_effects = false;
    }

    /// [`reduce_rows`](Self::reduce_rows) with `threads` for each row, a power of two up to 32. The
    /// element is what `finish` makes of the row's result, which is the place for a bias or an
    /// activation. For several sums at once, make `T` an array.
    #[inline(always)]
    #[track_caller]
    #[allow(
        clippy::too_many_arguments,
        reason = "those of `reduce_rows`, and two more"
    )]
    pub fn reduce_rows_with<T: Pod + Sync, O: Target>(
        &mut self,
        out: O,
        threads: u32,
        columns: impl Fn(O::Index) -> Range<usize> + Sync,
        identity: T,
        f: impl Fn(O::Index, usize) -> T + Sync,
        combine: impl Fn(T, T) -> T + Sync,
        finish: impl Fn(&Lane, O::Index, T) -> O::Value + Sync,
    ) {
        assert!(
            threads.is_power_of_two() && threads <= 32,
            "a row has 1, 2, 4, 8, 16 or 32 threads"
        );
        let own = |row, first| {
            let columns = columns(row);
            let term = |n| f(row, columns.start + n);
            reduce_own([first, threads, length(&columns)], identity, term, &combine)
        };
        self.in_groups(&out, threads, identity, own, &combine, finish);
    }

    /// Gives each element of `out` to a group of `threads`, a power of two up to 32. Each thread calls
    /// `own` with the element's index and its number in the group. The element is `finish` of their
    /// results, combined.
    #[inline(always)]
    #[track_caller]
    pub(super) fn in_groups<T: Pod, O: Target>(
        &mut self,
        out: &O,
        threads: u32,
        identity: T,
        own: impl Fn(O::Index, u32) -> T,
        combine: impl Fn(T, T) -> T,
        finish: impl Fn(&Lane, O::Index, T) -> O::Value,
    ) {
        self.settle();
        self.has_effects = !O::KEPT;
        self.check();
        let (shift, (warp, thread)) = (threads.min(WARP).trailing_zeros(), self.warp_and_lane());
        let (group, member, lane) = (thread >> shift, thread & ((1 << shift) - 1), self.lane());
        self.write(out, |shape| {
            // A warp goes round as one, since all its threads have to come to the shuffles.
            strided(
                shape.count(),
                (warp * WARP) >> shift,
                sys::THREADS >> shift,
                |first| {
                    let has_row = group < shape.count() - first;
                    let row = shape.nth(first + group);
                    let mut value = if has_row { own(row, member) } else { identity };
                    unroll::<5, _>(|round| {
                        if shift > round as u32 {
                            let other =
                                shuffle(value, |word| sys::warp_shuffle_down(word, 1 << round));
                            value = combine(value, other);
                        }
                    });
                    if has_row && member == 0 {
                        // SAFETY: each group has its own rows, and `write` keeps readers out.
                        unsafe { out.store(row, finish(&lane, row, value)) };
                    }
                },
            );
        });
    }

    /// Cuts `rows` into rows of `width` elements, and gives each to one thread to change as it likes,
    /// with its number. Row `r` starts at element `r * width`, and the tile has to have whole rows.
    ///
    /// `rows` is an [`InOut`](super::InOut) or scratch. In scratch, an odd `width` is fastest.
    #[inline(always)]
    #[track_caller]
    pub fn for_each_row<T: Pod, O: Updatable + Linear<Value = T>>(
        &mut self,
        rows: O,
        width: usize,
        f: impl Fn(&Lane, usize, &mut [T]) + Sync,
    ) {
        let ([start, end], base) = (rows.shape(), rows.base());
        let short = u32::try_from(width).unwrap_or(0);
        assert!(
            short != 0 && start.is_multiple_of(short) && end.is_multiple_of(short),
            "a tile needs whole rows, of at least one element"
        );
        // SAFETY: these are the elements of `rows`, which is not used again.
        let span = unsafe { Span::new(base, start, end, end) };
        self.sync();
        self.for_each(
            (start / short) as usize..(end / short) as usize,
            |lane, row| {
                let first = { span }.base.wrapping_add(row * width);
                // SAFETY: the row is in the tile's region, which this call has borrowed, and is this thread's
                // alone. The barrier above and that of `for_each` keep readers out.
                f(lane, row, unsafe {
                    core::slice::from_raw_parts_mut(first, width)
                });
            },
        );
    }
}
