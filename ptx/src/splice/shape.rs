//! Checks a launch, and shares its blocks out among tiles.

use super::header::Header;
use super::kernel::{BARRIERS, Kernel, product};
use super::meet::TALLY_BYTES;

/// The most warps in a tile, up to which [`small_reciprocal`] is exact.
const MOST_WARPS: u32 = 4096;
/// How many times a tile of a large grid fills the resident block. Each end of a tile drains it, and only there
/// can a worker give way, or take over work from a slower one.
const ROUNDS: (u32, u32) = (8, 32);
/// The shared memory that blocks may take for each resident thread, in order to run side by side.
const SHARED_PER_THREAD: u32 = 128;

/// `(n * it) >> 20` is `n / divisor`, if `n` is below 4,096 and `n * divisor` is below 2^20.
pub(super) fn small_reciprocal(divisor: u32) -> u32 {
    (1_u32 << 20).div_ceil(divisor)
}

/// A factor and a shift that divide any number below 2^31 by `divisor`.
fn reciprocal(divisor: u32) -> (u32, u32) {
    let shift = 31 + divisor.next_power_of_two().ilog2();
    ((1_u64 << shift).div_ceil(divisor.into()) as u32, shift)
}

/// What a launch says, and what it is to run on.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// Blocks in the grid.
    pub grid: [u32; 3],
    /// Threads in a block.
    pub block: [u32; 3],
    /// Bytes of dynamic shared memory.
    pub dynamic_bytes: u32,
    /// Threads in a resident block.
    pub resident_threads: u32,
    /// Resident blocks.
    pub workers: u32,
    /// The most shared memory that each of those can give to kernels.
    pub shared_room: u32,
}

impl Shape {
    /// How many blocks of `kernel` run at once in a resident block, if each has `warps` and `stride` bytes.
    fn side_by_side(&self, kernel: &Kernel, warps: u32, stride: u32) -> Result<u32, String> {
        let (own, width) = (self.resident_threads, 32 * warps);
        if kernel.has_free_warps() {
            return Ok((own / width).max(1));
        } else if width > own {
            return Err(format!(
                "its blocks have shared memory or barriers, and the runtime's have only {own} threads: build its module with `threads({width})` or more, or in C use `PERENNIAL_WIDE`"
            ));
        } else if kernel.traits.has_warpgroups && !warps.is_multiple_of(4) {
            return Ok(1);
        }
        let room = self
            .shared_room
            .saturating_sub(4 * own + kernel.shared_align as u32)
            .min(SHARED_PER_THREAD * own);
        let fit = room.checked_div(stride).unwrap_or(u32::MAX).max(1);
        Ok((own / width).min(BARRIERS / kernel.barriers()).min(fit))
    }
}

/// The blocks of a tile. A grid that runs at once in one resident block needs no other. A larger one is spread over
/// all `workers`, and each one's share is cut into equal tiles.
fn usual_tile(blocks: u32, side_by_side: u32, workers: u32) -> u32 {
    let share = if blocks <= side_by_side {
        blocks
    } else {
        blocks.div_ceil(workers)
    };
    let rounds = share.div_ceil(side_by_side);
    match rounds.div_ceil((rounds / 4).clamp(ROUNDS.0, ROUNDS.1)) {
        1 => share,
        tiles => rounds.div_ceil(tiles) * side_by_side,
    }
}

impl Header {
    /// The header for a launch of `kernel`, which has this `number` among the spliced ones, or what is wrong
    /// with the launch. A tile has `per_tile` blocks, or else as many as suit it.
    pub fn new(
        kernel: &Kernel,
        number: u32,
        shape: Shape,
        per_tile: Option<u32>,
    ) -> Result<Self, String> {
        let Shape { grid, block, .. } = shape;
        let (blocks, threads) = (product(grid), product(block));
        if !(1..1 << 31).contains(&blocks) {
            return Err(format!(
                "a grid has from 1 to 2^31 - 1 blocks, not {grid:?}"
            ));
        } else if !(1..=kernel.most_threads).contains(&threads) {
            return Err(format!(
                "its block has from 1 to {} threads, not {block:?}",
                kernel.most_threads
            ));
        } else if let Some(required) = kernel.required_block.filter(|required| *required != block) {
            return Err(format!(
                "it was compiled for blocks of {required:?}, not {block:?}"
            ));
        } else if shape.dynamic_bytes > 1 << 24 {
            return Err(format!(
                "no GPU has {} bytes of shared memory",
                shape.dynamic_bytes
            ));
        }
        let warps = threads.div_ceil(32);
        let own = if kernel.shared.is_empty() {
            0
        } else {
            kernel.static_bytes + shape.dynamic_bytes as usize
        };
        let tally = if kernel.traits.barriers_may_miss {
            TALLY_BYTES
        } else {
            0
        };
        let stride = (own + tally).next_multiple_of(kernel.shared_align) as u32;
        let side_by_side = shape.side_by_side(kernel, warps, stride)?;
        // A thread that has failed is gone, so no later block of its tile could pass a barrier.
        let most = if kernel.traits.can_fail && !kernel.has_free_warps() {
            side_by_side
        } else {
            MOST_WARPS / warps
        };
        let per_tile = match per_tile {
            Some(asked) if (1..=most).contains(&asked) => asked,
            Some(asked) => {
                return Err(format!(
                    "a tile can have from 1 to {most} of its blocks, not {asked}"
                ));
            }
            None => usual_tile(blocks, side_by_side, shape.workers).min(most),
        };
        let ((by_nctaid_x, shift_x), (by_nctaid_y, shift_y)) =
            (reciprocal(grid[0]), reciprocal(grid[1]));
        Ok(Self {
            kernel: number,
            blocks,
            per_tile,
            threads,
            groups: if kernel.has_free_warps() {
                per_tile
            } else {
                per_tile.min(side_by_side)
            },
            by_warps: small_reciprocal(warps),
            stride,
            dynamic: shape.dynamic_bytes,
            ntid_x: block[0],
            ntid_y: block[1],
            ntid_z: block[2],
            by_ntid_x: small_reciprocal(block[0]),
            nctaid_x: grid[0],
            nctaid_y: grid[1],
            nctaid_z: grid[2],
            by_ntid_y: small_reciprocal(block[1]),
            by_nctaid_x,
            shift_x,
            by_nctaid_y,
            shift_y,
        })
    }

    /// The shared memory that `kernel` takes from the end of a resident block's, which has `threads`.
    #[must_use]
    pub fn shared_bytes(&self, kernel: &Kernel, threads: u32) -> u32 {
        let lanes = if kernel.traits.warps_may_miss {
            4 * threads
        } else {
            0
        };
        let slack = if self.stride == 0 {
            0
        } else {
            kernel.shared_align as u32 - 16
        };
        lanes + self.groups * self.stride + slack
    }

    /// The same for an ordinary kernel.
    #[must_use]
    pub fn ordinary_shared_bytes(&self, kernel: &Kernel) -> u32 {
        Self { groups: 1, ..*self }.shared_bytes(kernel, self.width())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_reciprocals_divide_every_thread_and_warp() {
        let threads = (1..=1024).flat_map(|divisor| (0..1024).map(move |n| (n, divisor)));
        let warps = (1..=32).flat_map(|divisor| (0..MOST_WARPS).map(move |n| (n, divisor)));
        for (n, divisor) in threads.chain(warps) {
            assert_eq!(
                (n * small_reciprocal(divisor)) >> 20,
                n / divisor,
                "{n} / {divisor}"
            );
        }
    }

    #[test]
    fn reciprocals_divide_any_block() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100_000 {
            let divisor = (random.u32(..1 << 31) >> random.u32(..31)).max(1);
            let (factor, shift) = reciprocal(divisor);
            let multiple = random.u32(..1 << 31) / divisor * divisor;
            for n in [multiple, multiple.saturating_sub(1), (1 << 31) - 1] {
                assert_eq!(
                    (u64::from(n) * u64::from(factor)) >> shift,
                    u64::from(n / divisor)
                );
            }
        }
    }
}
