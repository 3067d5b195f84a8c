//! A region seen as a matrix, for the products.

use super::math::Float;
use super::view::outside;
use super::{In, In2};
#[cfg(target_os = "cuda")]
use crate::sys::wide;
use core::marker::PhantomData;
use core::panic::Location;

/// A matrix for [`matvec`](super::Block::matvec) and [`matmul`](super::Block::matmul), from
/// [`In::matrix`] or [`In2::matrix`]. Rows and columns count from the start of the slice, and a product
/// may use only those that are in the tile's region.
///
/// The products are fastest if the slice starts on a multiple of 16 bytes, and its rows are such multiples.
#[derive(Clone, Copy)]
pub struct Matrix<'a, T> {
    base: *const T,
    width: u32,
    /// The elements that may be read are in this range, and in these columns and rows as they are stored.
    elements: [u32; 2],
    bounds: [[u32; 2]; 2],
    pub(super) is_transposed: bool,
    pub(super) is_streamed: bool,
    borrow: PhantomData<&'a T>,
}

// SAFETY: a matrix gives out only reads, and `T` is plain data.
unsafe impl<T: Float> Sync for Matrix<'_, T> {}

impl<'a, T: Float> In<'a, T> {
    /// The slice as a row-major matrix whose rows have `width` elements.
    #[inline(always)]
    #[track_caller]
    #[must_use]
    pub fn matrix(self, width: usize) -> Matrix<'a, T> {
        assert!(width >> 32 == 0, "a matrix has fewer than 2^32 columns");
        let width = width as u32;
        Matrix::new(
            self.0.base,
            width,
            self.0.bounds,
            [[0, width], [0, u32::MAX]],
        )
    }
}

impl<'a, T: Float> In2<'a, T> {
    /// The image as a matrix, in which `(x, y)` is column `x` of row `y`.
    #[inline(always)]
    #[must_use]
    pub fn matrix(self) -> Matrix<'a, T> {
        Matrix::new(self.0.base, self.0.size[0], [0, u32::MAX], self.0.bounds)
    }
}

impl<T: Float> Matrix<'_, T> {
    /// Elements in 16 bytes, which is a *chunk*.
    #[cfg(target_os = "cuda")]
    pub(super) const CHUNK: u32 = 16 / size_of::<T>() as u32;

    #[inline(always)]
    fn new(base: *const T, width: u32, elements: [u32; 2], bounds: [[u32; 2]; 2]) -> Self {
        Self {
            base,
            width,
            elements,
            bounds,
            is_transposed: false,
            is_streamed: false,
            borrow: PhantomData,
        }
    }

    /// The same elements, with rows for columns.
    #[inline(always)]
    #[must_use]
    pub fn transposed(mut self) -> Self {
        self.is_transposed = !self.is_transposed;
        self
    }

    /// The same, read as by [`In::stream`]. If the module's target is `sm_80` or later, `matvec` also has the L2
    /// cache drop long rows first.
    #[inline(always)]
    #[must_use]
    pub fn streamed(mut self) -> Self {
        self.is_streamed = true;
        self
    }

    /// Fails the tile unless it may read all of `rows` and `columns`.
    #[inline(always)]
    #[track_caller]
    pub(super) fn cover(&self, rows: [usize; 2], columns: [usize; 2]) {
        let ([top, bottom], [left, right]) = if self.is_transposed {
            (columns, rows)
        } else {
            (rows, columns)
        };
        let at = |x: usize, y: usize| y.wrapping_mul(self.width as usize).wrapping_add(x);
        let holds = |[start, end]: [u32; 2], first, past| {
            (start as usize <= first) & (past <= end as usize)
        };
        // One branch when all is well. Only then is it worth finding what to blame.
        let is_inside = holds(self.bounds[0], left, right)
            & holds(self.bounds[1], top, bottom)
            & holds(
                self.elements,
                at(left, top),
                at(right, bottom.wrapping_sub(1)),
            );
        if !is_inside && left < right && top < bottom {
            let outermost = |[start, _]: [u32; 2], first, last| {
                if first < start as usize { first } else { last }
            };
            let (bounds, index, axis) = if !holds(self.bounds[0], left, right) {
                (
                    self.bounds[0],
                    outermost(self.bounds[0], left, right - 1),
                    1,
                )
            } else if !holds(self.bounds[1], top, bottom) {
                (
                    self.bounds[1],
                    outermost(self.bounds[1], top, bottom - 1),
                    2,
                )
            } else {
                (
                    self.elements,
                    outermost(self.elements, at(left, top), at(right - 1, bottom - 1)),
                    0,
                )
            };
            outside(index, bounds[0], bounds[1], axis, Location::caller());
        }
    }

    #[inline(always)]
    fn address(&self, row: u32, column: u32) -> *const T {
        let (y, x) = if self.is_transposed {
            (column, row)
        } else {
            (row, column)
        };
        // The two offsets are added one at a time, which shows the compiler that a row's elements are
        // neighbours.
        let row = self.base.wrapping_add(y.wrapping_mul(self.width) as usize);
        row.wrapping_add(x as usize)
    }

    /// # Safety
    /// [`cover`](Self::cover) has passed for this element.
    #[inline(always)]
    pub(super) unsafe fn get(&self, row: u32, column: u32) -> T {
        // SAFETY: the caller had `cover` find the element in the region, which nothing writes meanwhile.
        unsafe { self.address(row, column).read() }
    }

    /// Zero if every row starts with an aligned chunk.
    #[cfg(target_os = "cuda")]
    #[inline(always)]
    pub(super) fn misalignment(&self) -> u32 {
        (self.base as usize as u32 % 16) | (self.width % Self::CHUNK)
    }

    /// Whether every row has an aligned chunk that starts at `column`.
    #[cfg(target_os = "cuda")]
    #[inline(always)]
    pub(super) fn has_chunks_at(&self, column: u32) -> bool {
        !self.is_transposed & (self.misalignment() | (column % Self::CHUNK) == 0)
    }

    /// Whether the chunks of `row` may be read in bulk. If it is streamed, the load for that needs global memory.
    #[cfg(target_os = "cuda")]
    #[inline(always)]
    pub(super) fn suits_bulk(&self, row: u32) -> bool {
        !(cfg!(perennial_sm_80) && self.is_streamed) || wide::is_global(self.address(row, 0).cast())
    }

    /// # Safety
    /// [`cover`](Self::cover) has passed for the chunk, and [`has_chunks_at`](Self::has_chunks_at) its column.
    /// It is read `in_bulk` only if a covered row [`suits_bulk`](Self::suits_bulk).
    #[cfg(target_os = "cuda")]
    #[inline(always)]
    pub(super) unsafe fn chunk(&self, row: u32, column: usize, in_bulk: bool) -> [u32; 4] {
        let address = self.address(row, 0).wrapping_add(column).cast::<Chunk>();
        // SAFETY: the caller had `cover` find the chunk in the region, which nothing writes meanwhile, and
        // `has_chunks_at` find it aligned. For a bulk read, `suits_bulk` has found it global.
        unsafe {
            match self.is_streamed {
                true if cfg!(perennial_sm_80) && in_bulk => wide::stream_global(address.cast()),
                true => wide::stream(address.cast(), 16),
                false => address.read().0,
            }
        }
    }
}

/// Sixteen bytes that one access moves.
#[cfg(target_os = "cuda")]
#[repr(C, align(16))]
pub(super) struct Chunk(pub [u32; 4]);

/// The sum of `a(k) * b(k)` for `k` in `0..count`, as the CPU takes it: in eight parts, which lose less to
/// rounding than one would, and fit its vectors.
#[cfg(not(target_os = "cuda"))]
#[inline(always)]
pub(super) fn dot(count: u32, a: impl Fn(u32) -> f32, b: impl Fn(u32) -> f32) -> f32 {
    let mut parts = [0.0; 8];
    for first in (0..count / 8).map(|n| 8 * n) {
        for (part, k) in parts.iter_mut().zip(first..) {
            *part += a(k) * b(k);
        }
    }
    let rest = (count / 8 * 8..count).map(|k| a(k) * b(k));
    parts.into_iter().chain(rest).sum()
}
