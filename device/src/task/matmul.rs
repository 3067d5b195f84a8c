//! A tile of the product of two matrices.
//!
//! On the GPU a warp takes a *patch* of 16 rows and 16 or 32 columns at a time, laid out as the tensor cores want
//! it. Thread `4 * g + t` has rows `g` and `g + 8`, and columns `2 * t` and `2 * t + 1` of every eight.

use super::math::Float;
use super::{Block, Matrix, Target};
use core::ops::Range;

impl Block {
    /// Sets element `(x, y)` of `out` to what `finish` makes of the sum, over `k` in `depth`, of row `y`
    /// and column `k` of `a` times row `k` and column `x` of `b`.
    ///
    /// Sums are in `f32`, in an order that depends on the back end and the target. `f16` and `bf16` use
    /// tensor cores if the module's target is `sm_80` or later. It is fastest if `b` is
    /// [`transposed`](Matrix::transposed), as a layer's weights are, and a tile has 512 elements a warp.
    #[inline(always)]
    #[track_caller]
    pub fn matmul<T: Float, O: Target<Index = (usize, usize), Shape = [[u32; 2]; 2]>>(
        &mut self,
        out: O,
        a: Matrix<'_, T>,
        b: Matrix<'_, T>,
        depth: Range<usize>,
        finish: impl Fn((usize, usize), f32) -> O::Value + Sync,
    ) {
        let [columns, rows] = out.shape().map(|range| range.map(|i| i as usize));
        // With `b` transposed, both factors are read along their rows, so the same code loads either.
        let factors = [a, b.transposed()];
        factors[0].cover(rows, [depth.start, depth.end]);
        factors[1].cover(columns, [depth.start, depth.end]);
        let depth = [depth.start as u32, depth.len() as u32];

        #[cfg(not(target_os = "cuda"))]
        self.fill(out, |(x, y)| {
            // SAFETY: `cover` has passed for the rows and the columns of `out`, and for the depth.
            let of = |factor: usize, line: usize, k| unsafe {
                factors[factor].get(line as u32, depth[0] + k)
            };
            let sum =
                super::matrix::dot(depth[1], |k| of(0, y, k).widen(), |k| of(1, x, k).widen());
            finish((x, y), sum)
        });
        #[cfg(target_os = "cuda")]
        {
            self.check();
            let place = self.warp_and_lane();
            // SAFETY: `cover` has passed for the rows and the columns of `out`, and for the depth. The
            // whole block is here, `patches` gives each point to one thread, and `write` keeps readers out.
            self.write(&out, |shape| unsafe {
                gpu::patches(shape, place, factors, depth, |point, sum| {
                    out.store(point, finish(point, sum))
                });
            });
        }
    }
}

#[cfg(target_os = "cuda")]
mod gpu {
    use super::super::block::strided;
    use super::super::float::Format;
    use super::super::{math, unroll};
    use super::{Float, Matrix};
    use crate::sys::WARPS;
    use crate::sys::wide::{mma_bf16, mma_f16};

    /// Works out the product for each point of the rectangle, and calls `put` with it on one of the block's
    /// threads.
    ///
    /// # Safety
    /// The whole block calls this. `a` is covered for the rectangle's rows, `b` for its columns, and both
    /// for the `depth` columns from `start` on.
    #[inline(always)]
    pub unsafe fn patches<T: Float>(
        [[left, right], [top, bottom]]: [[u32; 2]; 2],
        (warp, lane): (u32, u32),
        [a, b]: [Matrix<'_, T>; 2],
        [start, depth]: [u32; 2],
        put: impl Fn((usize, usize), f32),
    ) {
        let (g, t, chunk) = (lane / 4, lane % 4, Matrix::<T>::CHUNK);
        // Without tensor cores a thread holds whole chunks of its columns, and has registers for only half.
        let has_cores = cfg!(perennial_sm_80) && T::FORMAT != Format::F32;
        let width = if has_cores { 32 } else { 16 };
        let across = (right - left).div_ceil(width);
        strided(across * (bottom - top).div_ceil(16), warp, WARPS, |patch| {
            let across = across.max(1);
            let (x, y) = (left + patch % across * width, top + patch / across * 16 + g);
            let column = |n: usize, i: usize| x + 8 * n as u32 + 2 * t + i as u32 % 2;
            // Rows and columns past the edge repeat the last one, and their sums are dropped.
            let rows = [y.min(bottom - 1), (y + 8).min(bottom - 1)];
            let mut sums = [[0.0; 4]; 4];
            if has_cores {
                let columns = unroll::<4, _>(|n| (x + 8 * n as u32 + g).min(right - 1));
                strided(depth, 0, 32, |k| {
                    // The order of the terms does not matter, so a thread's 16 bytes serve two products.
                    let step = [start + k, depth - k, 32, 8 * t];
                    // SAFETY: `rows` and `columns` are clamped to the rectangle, for which the caller
                    // promises `a` and `b`. The loop is the same for the whole warp, and `chunks` has no
                    // branch that parts it, so the warp makes each `mma` together.
                    unsafe {
                        let ([upper, lower], b) =
                            (chunks(&a, rows, step), chunks(&b, columns, step));
                        unroll::<8, _>(|i| {
                            let (n, w) = (i % 4, i / 4 * 2);
                            let a = [upper[w], lower[w], upper[w + 1], lower[w + 1]];
                            sums[n] = match T::FORMAT {
                                Format::F16 => mma_f16(a, [b[n][w], b[n][w + 1]], sums[n]),
                                _ => mma_bf16(a, [b[n][w], b[n][w + 1]], sums[n]),
                            };
                        });
                    }
                });
            } else {
                let columns = unroll::<4, _>(|i| column(i / 2, i).min(right - 1));
                strided(depth, 0, chunk, |k| {
                    let step = [start + k, depth - k, chunk, 0];
                    // SAFETY: `rows` and `columns` are clamped to the rectangle, for which the caller
                    // promises `a` and `b`.
                    let (a, b) = unsafe { (chunks(&a, rows, step), chunks(&b, columns, step)) };
                    unroll::<8, _>(|k| {
                        unroll::<8, _>(|i| {
                            if k < chunk as usize {
                                let (a, b) = (&a[i % 4 / 2], &b[i / 4 * 2 + i % 2]);
                                let sum = &mut sums[i / 4][i % 4];
                                *sum = math::fma(T::unpack(a, k), T::unpack(b, k), *sum);
                            }
                        })
                    });
                });
            }
            unroll::<16, _>(|i| {
                let (x, y) = (column(i / 4, i), y + 8 * (i as u32 % 4 / 2));
                if (i as u32) < width / 2 && x < right && y < bottom {
                    put((x as usize, y as usize), sums[i / 4][i % 4]);
                }
            });
        });
    }

    /// Loads this thread's chunk of each of `rows`. The warp is on the `width` columns from `first` on, and
    /// the chunk starts `offset` columns into those. Only `left` columns from `first` on exist, and any
    /// past them read as zero.
    ///
    /// # Safety
    /// The rows are covered for `left` columns from `first` on, which is at least one.
    #[inline(always)]
    unsafe fn chunks<T: Float, const N: usize>(
        matrix: &Matrix<'_, T>,
        rows: [u32; N],
        [first, left, width, offset]: [u32; 4],
    ) -> [[u32; 4]; N] {
        if matrix.has_chunks_at(first) & (left >= width) {
            // SAFETY: the test above shows that all `width` columns are among those that the caller
            // promises, and are aligned.
            return unroll(|n| unsafe { matrix.chunk(rows[n], (first + offset) as usize, false) });
        }
        let bits = |row: u32, i: usize| {
            let at = offset + i as u32;
            // SAFETY: the column is one of the `left` that are covered.
            let element = unsafe { matrix.get(row, first + at.min(left - 1)) };
            let bits = match T::FORMAT {
                Format::F32 => bytemuck::cast::<T, u32>(element),
                _ => bytemuck::cast::<T, u16>(element).into(),
            };
            bits & u32::from(at < left).wrapping_neg()
        };
        unroll(|n| {
            unroll(|word| match T::FORMAT {
                Format::F32 => bits(rows[n], word),
                _ => bits(rows[n], 2 * word) | bits(rows[n], 2 * word + 1) << 16,
            })
        })
    }
}
