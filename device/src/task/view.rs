//! The regions that a task reads and writes.

use super::element;
use crate::worker::fault::{self, Cause};
use bytemuck::Pod;
use core::marker::PhantomData;
use core::ops::{Index, Range};
use core::panic::Location;
use perennial_shared::link;

#[cold]
#[inline(never)]
pub(super) fn outside(index: usize, start: u32, end: u32, axis: u32, location: &Location<'_>) -> ! {
    fault::raise(
        &Cause::of(
            link::fault::INDEX,
            [index as u64, start.into(), end.into(), axis.into()],
        )
        .at(location),
    )
}

/// Fails the tile unless `index` is in `start..end`. For the message, `axis` is 0 for an index, 1 for a
/// column and 2 for a row.
#[inline(always)]
#[track_caller]
fn check(index: usize, [start, end]: [u32; 2], axis: u32) {
    // From two plain comparisons the compiler can tell that an index between two checked ones needs no check.
    if (index < start as usize) | (index >= end as usize) {
        outside(index, start, end, axis, Location::caller());
    }
}

/// [`check`] for several indices, with one branch. It names the one that is furthest out.
#[inline(always)]
#[track_caller]
fn check_all<const N: usize>(indices: [u32; N], [start, end]: [u32; 2], axis: u32) {
    let offsets = indices.map(|index| index.wrapping_sub(start));
    if let Some(furthest) = offsets.into_iter().max()
        && furthest >= end - start
    {
        let index = furthest.wrapping_add(start) as usize;
        outside(index, start, end, axis, Location::caller());
    }
}

/// The elements within `bounds` of a slice that starts at `base` and is `len` long.
#[derive(Clone, Copy)]
pub struct Span<'a, T> {
    pub(super) base: *mut T,
    pub(super) bounds: [u32; 2],
    len: u32,
    borrow: PhantomData<&'a T>,
}

// SAFETY: a shared span gives out only reads or atomic accesses, and `T` is plain data.
unsafe impl<T: Pod> Sync for Span<'_, T> {}

impl<T> Span<'_, T> {
    /// # Safety
    /// The elements `start..end` from `base` are valid for the span's lifetime.
    #[inline(always)]
    pub(crate) unsafe fn new(base: *mut T, start: u32, end: u32, len: u32) -> Self {
        Self {
            base,
            bounds: [start, end],
            len,
            borrow: PhantomData,
        }
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn element(&self, index: usize) -> *mut T {
        check(index, self.bounds, 0);
        self.base.wrapping_add(index)
    }

    /// Fails unless the span holds all of `start..end`.
    #[inline(always)]
    #[track_caller]
    pub(super) fn cover(&self, [start, end]: [u32; 2]) {
        if start < end && (start < self.bounds[0] || end > self.bounds[1]) {
            let index = if start < self.bounds[0] {
                start
            } else {
                end - 1
            };
            outside(
                index as usize,
                self.bounds[0],
                self.bounds[1],
                0,
                Location::caller(),
            );
        }
    }
}

impl<'a, T: Pod> Span<'a, T> {
    #[inline(always)]
    #[track_caller]
    fn part(self, Range { start, end }: Range<usize>) -> Self {
        assert!(start <= end, "a range of elements ends before it starts");
        if start < self.bounds[0] as usize || end > self.bounds[1] as usize {
            let index = if start < self.bounds[0] as usize {
                start
            } else {
                end - 1
            };
            outside(index, self.bounds[0], self.bounds[1], 0, Location::caller());
        }
        Self {
            bounds: [start as u32, end as u32],
            ..self
        }
    }

    #[inline(always)]
    #[track_caller]
    fn cast<U: Pod>(self) -> Span<'a, U> {
        const { assert!(size_of::<U>() != 0, "an element has a size") };
        let [start, end, len] =
            [self.bounds[0], self.bounds[1], self.len].map(|n| n as usize * size_of::<T>());
        let (base, size) = (self.base.cast::<U>(), size_of::<U>());
        assert!(
            element::is_wide(base)
                && start.is_multiple_of(size)
                && end.is_multiple_of(size)
                && (len / size) >> 32 == 0,
            "a region is cast only if it is aligned, and is fewer than 2^32 whole elements of the new type"
        );
        let [start, end, len] = [start, end, len].map(|bytes| (bytes / size) as u32);
        // SAFETY: these are the same bytes, which are aligned, and any bytes are a `U`.
        unsafe {
            element::assume_wide(base);
            Span::new(base, start, end, len)
        }
    }
}

/// A rectangle of a row-major image.
#[derive(Clone, Copy)]
pub struct Rectangle<'a, T> {
    pub(super) base: *mut T,
    pub(super) size: [u32; 2],
    pub(super) bounds: [[u32; 2]; 2],
    borrow: PhantomData<&'a T>,
}

// SAFETY: a shared rectangle gives out only reads, and `T` is plain data.
unsafe impl<T: Pod> Sync for Rectangle<'_, T> {}

impl<T> Rectangle<'_, T> {
    /// # Safety
    /// The elements within `bounds` of an image at `base` are valid for the rectangle's lifetime.
    #[inline(always)]
    pub(crate) unsafe fn new(base: *mut T, size: [u32; 2], bounds: [[u32; 2]; 2]) -> Self {
        Self {
            base,
            size,
            bounds,
            borrow: PhantomData,
        }
    }

    #[inline(always)]
    pub(super) fn address(&self, (x, y): (usize, usize)) -> *mut T {
        self.base.wrapping_add(y * self.size[0] as usize + x)
    }

    #[inline(always)]
    #[track_caller]
    fn element(&self, (x, y): (usize, usize)) -> *mut T {
        check(x, self.bounds[0], 1);
        check(y, self.bounds[1], 2);
        self.address((x, y))
    }
}

/// Elements that a tile reads: `input[i]`, or `input[a..b]` for several at the cost of checking two.
/// The host gives `region.read()`.
#[derive(Clone, Copy)]
pub struct In<'a, T>(pub(crate) Span<'a, T>);

/// Elements that a tile writes, once, with [`Block::fill`](super::Block::fill) or its kin. The host
/// gives `region.write()`.
pub struct Out<'a, T>(pub(crate) Span<'a, T>);

/// Elements that a tile reads and writes. Lend it as `&mut` to write, or give it away for the last
/// write. The host gives `region.update()`.
pub struct InOut<'a, T>(pub(crate) Span<'a, T>);

/// A rectangle that a tile reads: `input[(x, y)]`. The host gives `grid.read()`.
#[derive(Clone, Copy)]
pub struct In2<'a, T>(pub(crate) Rectangle<'a, T>);

/// A rectangle that a tile writes, once. The host gives `grid.write()`.
pub struct Out2<'a, T>(pub(crate) Rectangle<'a, T>);

/// A rectangle that a tile reads and writes, as it does an [`InOut`]. The host gives `grid.update()`.
pub struct InOut2<'a, T>(pub(crate) Rectangle<'a, T>);

/// Some of the elements of an [`InOut`] or of scratch, lent to one collective that writes them.
#[must_use = "nothing is written until a collective is given it"]
pub struct Part<'a, T>(pub(super) Span<'a, T>);

/// Numbers that all tiles of a node can change at once. The host gives `region.atomic()`.
///
/// The operations are relaxed: they order no other memory. Later nodes see the results.
#[derive(Clone, Copy)]
pub struct Atomic<'a, T>(pub(crate) Span<'a, T>);

/// Elements that any lane of any tile can write. The host gives `region.scatter()`.
///
/// If two lanes write one element, each piece of it ends up from one or the other. A piece is 8, 4
/// or 2 bytes if the type is aligned to that, and else one byte.
#[derive(Clone, Copy)]
pub struct Scatter<'a, T>(pub(crate) Span<'a, T>);

macro_rules! span_methods {
    ($($view:ident)*) => {$(
        impl<T> $view<'_, T> {
            /// The indices that this tile may use.
            #[inline(always)]
            #[must_use]
            pub fn range(&self) -> Range<usize> {
                self.0.bounds[0] as usize..self.0.bounds[1] as usize
            }

            /// The length of the whole slice, of which the tile has [`range`](Self::range).
            #[inline(always)]
            #[must_use]
            pub fn total(&self) -> usize {
                self.0.len as usize
            }

            /// Where element 0 is, for `unsafe` code. Only [`range`](Self::range) may be touched.
            #[inline(always)]
            #[must_use]
            pub fn as_ptr(&self) -> *mut T {
                self.0.base
            }
        }
    )*};
}

span_methods!(In Out InOut Part Atomic Scatter);

macro_rules! span_index {
    ($($view:ident)*) => {$(
        impl<T: Copy> $view<'_, T> {
            /// The elements at `indices`. One test covers them all, which is faster than one for each.
            #[inline(always)]
            #[track_caller]
            #[must_use]
            pub fn gather<const N: usize>(&self, indices: [u32; N]) -> [T; N] {
                check_all(indices, self.0.bounds, 0);
                // SAFETY: `check_all` found every index in the region, which no other tile writes
                // meanwhile. This block writes it only through `&mut self`, between barriers.
                indices.map(|index| unsafe { self.0.base.wrapping_add(index as usize).read() })
            }
        }

        impl<T> Index<usize> for $view<'_, T> {
            type Output = T;

            #[inline(always)]
            #[track_caller]
            fn index(&self, index: usize) -> &T {
                // SAFETY: the index is in the region, which no other tile writes meanwhile. This
                // block writes it only through `&mut self`, between barriers.
                unsafe { &*self.0.element(index) }
            }
        }

        impl<T> Index<Range<usize>> for $view<'_, T> {
            type Output = [T];

            #[inline(always)]
            #[track_caller]
            fn index(&self, Range { start, end }: Range<usize>) -> &[T] {
                if start == end {
                    return &[];
                }
                assert!(start < end, "a range of elements ends before it starts");
                let (first, _) = (self.0.element(start), self.0.element(end - 1));
                // SAFETY: the region has both ends and no gaps, and no other tile writes it meanwhile.
                unsafe { core::slice::from_raw_parts(first, end - start) }
            }
        }
    )*};
}

span_index!(In InOut);

macro_rules! span_cast {
    ($($view:ident)*) => {$(
        impl<'a, T: Pod> $view<'a, T> {
            /// The same bytes as elements of `U`, such as `f32` as `[f32; 4]` for 16-byte accesses.
            ///
            /// The tile fails unless its range is whole elements of `U`, and the slice starts on a multiple
            /// of the widest access that suits a `U`: the largest power of two, up to 16, in its size.
            #[inline(always)]
            #[track_caller]
            #[must_use = "the view is used up"]
            pub fn cast<U: Pod>(self) -> $view<'a, U> {
                $view(self.0.cast())
            }

            /// The elements in `range`, whose indices then count from zero.
            #[inline(always)]
            #[track_caller]
            #[must_use = "the view is used up"]
            pub fn slice(self, range: Range<usize>) -> Self {
                let [start, end] = self.0.part(range).bounds;
                let (base, len) = (self.0.base.wrapping_add(start as usize), end - start);
                // SAFETY: `part` found these elements in the region, which is valid for as long.
                Self(unsafe { Span::new(base, 0, len, len) })
            }
        }
    )*};
}

span_cast!(In Out InOut Part);

impl<T: Pod> In<'_, T> {
    /// The element at `index`, read so that the caches drop it first. That suits data which is large
    /// and read once, such as weights. The slice has to be aligned as for [`cast`](Self::cast).
    #[inline(always)]
    #[track_caller]
    #[must_use]
    pub fn stream(&self, index: usize) -> T {
        assert!(
            (self.0.base as usize).is_multiple_of(element::width::<T>()),
            "a streamed slice starts on a multiple of its elements' width"
        );
        // SAFETY: the index is in the region, which nothing writes meanwhile, and it is aligned.
        unsafe { element::stream(self.0.element(index)) }
    }
}

impl<T: Pod> InOut<'_, T> {
    /// The same elements, for what takes an [`In`].
    #[inline(always)]
    #[must_use]
    pub fn read(&self) -> In<'_, T> {
        In(self.0)
    }

    /// The elements in `range`, for a collective to write.
    #[inline(always)]
    #[track_caller]
    pub fn part(&mut self, range: Range<usize>) -> Part<'_, T> {
        Part(self.0.part(range))
    }
}

macro_rules! rectangle_methods {
    ($($view:ident)*) => {$(
        impl<T> $view<'_, T> {
            /// The columns and the rows that this tile may use.
            #[inline(always)]
            #[must_use]
            pub fn ranges(&self) -> (Range<usize>, Range<usize>) {
                let [x, y] = self.0.bounds.map(|[start, end]| start as usize..end as usize);
                (x, y)
            }

            /// The width and the height of the whole image.
            #[inline(always)]
            #[must_use]
            pub fn size(&self) -> (usize, usize) {
                (self.0.size[0] as usize, self.0.size[1] as usize)
            }
        }
    )*};
}

rectangle_methods!(In2 Out2 InOut2);

impl<T: Copy> In2<'_, T> {
    /// For each of `columns`, its elements in `rows`. It checks bounds twice in all, where indexing
    /// checks them twice for each element.
    #[inline(always)]
    #[track_caller]
    #[must_use]
    pub fn gather<const X: usize, const Y: usize>(
        &self,
        columns: [u32; X],
        rows: [u32; Y],
    ) -> [[T; Y]; X] {
        check_all(columns, self.0.bounds[0], 1);
        check_all(rows, self.0.bounds[1], 2);
        // SAFETY: every point is in the region, which nothing writes meanwhile.
        columns.map(|x| rows.map(|y| unsafe { self.0.address((x as usize, y as usize)).read() }))
    }
}

impl<T> Index<(usize, usize)> for In2<'_, T> {
    type Output = T;

    #[inline(always)]
    #[track_caller]
    fn index(&self, point: (usize, usize)) -> &T {
        // SAFETY: the point is in the region, which nothing writes meanwhile.
        unsafe { &*self.0.element(point) }
    }
}

impl<T> Index<(usize, usize)> for InOut2<'_, T> {
    type Output = T;

    #[inline(always)]
    #[track_caller]
    fn index(&self, point: (usize, usize)) -> &T {
        // SAFETY: the point is in the region, which no other tile writes meanwhile. This block writes
        // it only through `&mut self`, between barriers.
        unsafe { &*self.0.element(point) }
    }
}

impl<T: Copy> InOut2<'_, T> {
    /// The same rectangle, for what takes an [`In2`].
    #[inline(always)]
    #[must_use]
    pub fn read(&self) -> In2<'_, T> {
        In2(self.0)
    }
}

macro_rules! elements {
    ($($view:ident)*) => {$(
        impl<T> element::Elements for $view<'_, T> {
            const CAN_GAIN: bool = element::can_gain::<T>();

            #[inline(always)]
            fn is_wide(&self) -> bool {
                !Self::CAN_GAIN || element::is_wide(self.0.base)
            }

            #[inline(always)]
            unsafe fn assume_wide(&self) {
                if Self::CAN_GAIN {
                    // SAFETY: the caller has found that `is_wide` holds.
                    unsafe { element::assume_wide(self.0.base) }
                }
            }
        }
    )*};
}

elements!(In Out InOut In2 Out2 InOut2);
