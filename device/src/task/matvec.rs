//! The product of a matrix and a vector.

use super::math::Float;
use super::target::Shape;
use super::{Block, In, Lane, Matrix, Target, unroll};
use crate::sys::THREADS;

impl Block {
    /// Multiplies `x` by `R` rows of `matrix` for each element of `out`, and sets the element to what
    /// `finish` makes of the products. Element `i` has the rows from `i * R` on, and `R` is 1 to 8.
    ///
    /// The vector is all of `x.range()`, and meets that many columns from the first. Sums are in `f32`.
    /// Their order is fixed by the sizes, the alignment and the module, and is another on the CPU.
    ///
    /// If `x` and the rows are aligned multiples of 16 bytes, each thread keeps up to eight loads of 16
    /// bytes of the matrix in flight.
    #[inline(always)]
    #[track_caller]
    pub fn matvec<const R: usize, T: Float, O: Target<Index = usize, Shape = [u32; 2]>>(
        &mut self,
        out: O,
        matrix: Matrix<'_, T>,
        x: In<'_, f32>,
        finish: impl Fn(&Lane, usize, [f32; R]) -> O::Value + Sync,
    ) {
        const { assert!(R >= 1 && R <= 8, "an element has 1 to 8 rows") };
        let columns = x.range().len();
        matrix.cover(out.shape().map(|i| i as usize * R), [0, columns]);
        let product = Product {
            matrix,
            x: x.as_ptr().wrapping_add(x.range().start),
            columns: columns as u32,
        };
        // Enough threads to get through a row in one batch, and more if the block has them to spare.
        let elements = out.shape().count();
        let threads = match columns * size_of::<T>() * R {
            ..=1024 if elements > THREADS / 16 => 8,
            ..=2048 if elements > THREADS / 32 => 16,
            _ => 32,
        };
        // SAFETY: `cover` has passed for the rows of each element of `out`, and `x` has `columns` elements.
        let own = |i: usize, member| unsafe { product.part((i * R) as u32, member, threads) };
        let add = |a: [f32; R], b: [f32; R]| unroll(|r| a[r] + b[r]);
        self.in_groups(&out, threads, [0.0; R], own, add, finish);
    }
}

struct Product<'a, T> {
    matrix: Matrix<'a, T>,
    x: *const f32,
    columns: u32,
}

#[cfg(not(target_os = "cuda"))]
impl<T: Float> Product<'_, T> {
    /// The whole products of `R` rows from `row` on, as a group here is one thread.
    ///
    /// # Safety
    /// `Matrix::cover` has passed for those rows and `columns` columns, and `x` has that many elements.
    #[inline(always)]
    unsafe fn part<const R: usize>(&self, row: u32, _member: u32, _threads: u32) -> [f32; R] {
        // SAFETY: `dot` keeps `k` below `columns`, for which the caller promises the rows and `x`.
        unroll(|r| unsafe {
            let weight = |k| self.matrix.get(row + r as u32, k).widen();
            super::matrix::dot(self.columns, weight, |k| self.x.add(k as usize).read())
        })
    }
}

#[cfg(target_os = "cuda")]
impl<T: Float> Product<'_, T> {
    const CHUNK: u32 = Matrix::<T>::CHUNK;

    /// One thread's share of the products of `R` rows from `row` on. The thread is number `member` of the
    /// `threads` that share those rows.
    ///
    /// # Safety
    /// `Matrix::cover` has passed for those rows and `columns` columns, and `x` has that many elements.
    #[inline(always)]
    unsafe fn part<const R: usize>(&self, row: u32, member: u32, threads: u32) -> [f32; R] {
        let (mut sums, mut done) = ([0.0; R], 0);
        if self.matrix.has_chunks_at(0) & (self.x as usize).is_multiple_of(16) {
            let (chunks, most) = (self.columns / Self::CHUNK, (8 / R) as u32);
            // SAFETY: the chunks are aligned, as tested above, and there is at least one.
            unsafe {
                // With a constant step and nothing past the end, a load needs no arithmetic.
                while threads == 32 && done + most * 32 <= chunks && self.matrix.suits_bulk(row) {
                    self.batch(&mut sums, row, [done + member, 32, most], true);
                    done += most * 32;
                    crate::sys::keep_rolled();
                }
                while done + most / 2 * threads < chunks {
                    self.batch(&mut sums, row, [done + member, threads, most], false);
                    done += most * threads;
                    crate::sys::keep_rolled();
                }
                // The smallest batch that has room for the rest.
                unroll::<3, _>(|halvings| {
                    let count = most >> (halvings + 1);
                    if count != 0 && done + count / 2 * threads < chunks {
                        self.batch(&mut sums, row, [done + member, threads, count], false);
                        done = chunks;
                    }
                });
            }
            done = chunks * Self::CHUNK;
        }
        super::block::strided(self.columns - done, member, threads, |k| {
            // SAFETY: `done + k` is below `columns`, for which the caller promises the rows and `x`.
            unroll::<R, _>(|r| unsafe {
                let weight = self.matrix.get(row + r as u32, done + k).widen();
                sums[r] = super::math::fma(weight, self.x.add((done + k) as usize).read(), sums[r]);
            });
        });
        sums
    }

    /// Adds to `sums` the products of `count` chunks of each row: number `first`, and then every `step`th.
    /// For a chunk past the row's end it loads the last one and drops the result, as a branch would hold up
    /// the loads.
    ///
    /// # Safety
    /// As for `part`. The rows and `x` have aligned chunks, and at least one. If the batch `is_full`, none
    /// is past the end, and the rows suit reading in bulk.
    #[inline(always)]
    unsafe fn batch<const R: usize>(
        &self,
        sums: &mut [f32; R],
        row: u32,
        [first, step, count]: [u32; 3],
        is_full: bool,
    ) {
        let chunks = self.columns / Self::CHUNK;
        let column = |k: usize| match is_full {
            true => (first * Self::CHUNK) as usize + k * (step * Self::CHUNK) as usize,
            false => ((first + k as u32 * step).min(chunks - 1) * Self::CHUNK) as usize,
        };
        let weights = unroll::<8, [_; R]>(|k| match (k as u32) < count {
            // SAFETY: `column` is clamped to the row's chunks, or the caller promises that none is past
            // them. The caller has found them covered and aligned, and those of a full batch fit for bulk.
            true => unroll(|r| unsafe { self.matrix.chunk(row + r as u32, column(k), is_full) }),
            false => [[0; 4]; R],
        });
        let x = |k: usize| {
            let from = self
                .x
                .wrapping_add(column(k))
                .cast::<super::matrix::Chunk>();
            // SAFETY: `x` has an element for each column of the chunk, which fill one or two chunks.
            unsafe { [from.read().0, from.add(Self::CHUNK as usize / 8).read().0] }
        };
        // To save registers, the assembler would start on the first chunks before it asks for the last, and
        // so wait for memory twice. Each sum therefore starts from a zero that seems to need every load.
        // That takes in `x` too, if 48 registers hold both.
        let mut loaded = 0;
        unroll::<8, _>(|k| {
            unroll::<R, _>(|r| loaded |= weights[k][r][0]);
            if (k as u32) < count && count * (4 * R as u32 + Self::CHUNK) <= 48 {
                loaded |= x(k)[0][0] | x(k)[1][0];
            }
        });
        let zero = f32::from_bits(loaded & crate::sys::opaque(self.matrix.misalignment()));
        unroll::<8, _>(|k| {
            if k as u32 >= count {
                return;
            }
            let x = x(k);
            unroll::<R, _>(|r| {
                let mut sum = zero;
                unroll::<8, _>(|i| {
                    if i < Self::CHUNK as usize {
                        let x = f32::from_bits(x[i / 4][i % 4]);
                        sum = super::math::fma(T::unpack(&weights[k][r], i), x, sum);
                    }
                });
                // A chunk past the end is dropped with a mask. With a condition, the compiler would move
                // the loads behind it.
                let is_inside = first + k as u32 * step < chunks;
                let mask = if is_full {
                    u32::MAX
                } else {
                    crate::sys::opaque(u32::from(is_inside).wrapping_neg())
                };
                sums[r] += f32::from_bits(sum.to_bits() & mask);
            });
        });
    }
}
