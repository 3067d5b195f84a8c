//! The tasks of the `corners` example. This file is compiled for both the GPU and the CPU.
//!
//! After [`grey`], a tile is a strip of the image, [`COLUMNS`] wide. Each stage computes a patch:
//! the strip, and the margin that the later stages need around it. So a strip never waits for its
//! neighbours' gradients or responses, and stays on one block. A thread takes a *run* of four pixels
//! in a row, which share most of their loads.

use perennial::bytemuck::{Pod, Zeroable, cast_ref};
use perennial::task;
use perennial::task::math::fma;
use perennial::task::{Block, In, In2, Out, Scatter, Scratch};

/// The width of a strip.
pub const COLUMNS: usize = 32;
/// The margin of a patch of responses: suppression looks one pixel around.
pub const RESPONSE_MARGIN: usize = 1;
/// The margin of a patch of gradients: a response sums one pixel around.
pub const GRADIENT_MARGIN: usize = RESPONSE_MARGIN + 1;
/// Pixels in a tile of [`grey`].
pub const GREY_PIXELS: usize = 640;
/// The same, in the units of a frame.
pub const GREY_BYTES16: usize = GREY_PIXELS * 3 / 16;
/// Runs in a row of a strip.
pub const MARKS: usize = COLUMNS / 4;
/// Runs in a row of a patch of either kind.
pub const RUNS: usize = (COLUMNS + 2 * GRADIENT_MARGIN) / 4;

/// Harris's weight of the squared trace.
const K: f32 = 0.04;
/// OpenCV divides each gradient by this: Sobel's weights, the window's side, and white.
const UNIT: f32 = 4.0 * 3.0 * 255.0;

/// As much of a frame as one thread can load at once. An array would be copied in pieces, each with
/// its own trip over the bus.
pub type Bytes16 = u128;

/// A run of a gradient.
#[derive(Clone, Copy, Pod, Zeroable)]
#[bytemuck(crate = "perennial::bytemuck")]
#[repr(C, align(8))]
pub struct Slopes([i16; 4]);

/// A run of responses.
#[derive(Clone, Copy, Pod, Zeroable)]
#[bytemuck(crate = "perennial::bytemuck")]
#[repr(C, align(16))]
pub struct Responses([f32; 4]);

/// A pixel whose response is above the threshold and above those of its neighbours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[bytemuck(crate = "perennial::bytemuck")]
#[repr(C, align(4))]
pub struct Corner {
    /// Its column.
    pub x: u16,
    /// Its row.
    pub y: u16,
}

/// How an image is cut into strips, which are numbered row by row.
#[derive(Clone, Copy, Pod, Zeroable)]
#[bytemuck(crate = "perennial::bytemuck")]
#[repr(C)]
pub struct Strips {
    /// The image's width.
    pub width: u32,
    /// The image's height.
    pub height: u32,
    /// The height of a strip.
    pub rows: u32,
}

impl Strips {
    /// The top left pixel of a strip.
    #[inline(always)]
    pub fn origin(self, tile: usize) -> (i32, i32) {
        let (tile, across) = (tile as u32, self.width.div_ceil(COLUMNS as u32).max(1));
        (
            (tile % across * COLUMNS as u32) as i32,
            (tile / across * self.rows) as i32,
        )
    }
}

/// Where in the image run `n` of a patch begins.
#[inline(always)]
fn place(n: usize, (left, top): (i32, i32), margin: usize) -> (i32, i32) {
    let (run, row) = (n as u32 % RUNS as u32, n as u32 / RUNS as u32);
    (
        left + 4 * run as i32 - margin as i32,
        top + row as i32 - margin as i32,
    )
}

/// Reflects a position up to two outside `0..len` about the edge pixel, as OpenCV does by default.
#[inline(always)]
fn mirror(at: i32, len: u32) -> u32 {
    let last = len as i32 - 1;
    let at = at.min(last + 2).abs();
    at.min(2 * last - at).unsigned_abs().min(last as u32)
}

/// `f` of each pixel of a run and its two neighbours, given those six columns.
#[inline(always)]
fn slide<T: Copy, U>([a, b, c, d, e, g]: [T; 6], f: impl Fn(i32, [T; 3]) -> U) -> [U; 4] {
    [
        f(0, [a, b, c]),
        f(1, [b, c, d]),
        f(2, [c, d, e]),
        f(3, [d, e, g]),
    ]
}

/// Packed RGB to grey, with OpenCV's weights. Each byte crosses the bus once, in a wide load.
#[task]
pub fn grey(
    block: &mut Block,
    frame: In<Bytes16>,
    out: Out<u8>,
    mut near: Scratch<Bytes16, GREY_BYTES16>,
) {
    let (from, first) = (frame.range().start, out.range().start);
    block.fill(&mut near, |i| frame[from + i]);
    let byte = |at: usize| u32::from(cast_ref::<_, [u8; 16]>(&near[at / 16])[at % 16]);
    block.fill(out, |i| {
        let at = 3 * (i - first);
        let (r, g, b) = (byte(at), byte(at + 1), byte(at + 2));
        ((9798 * r + 19235 * g + 3735 * b + (1 << 14)) >> 15) as u8
    });
}

/// Fills a patch with `f` of each pixel's position and the three columns around it.
#[inline(always)]
fn sobel(
    block: &mut Block,
    grey: In2<u8>,
    out: Out<Slopes>,
    strips: Strips,
    f: impl Fn((i32, i32), [[i16; 3]; 3]) -> i16 + Sync,
) {
    let (origin, first) = (strips.origin(block.tile()), out.range().start);
    block.fill(out, |i| {
        let (x, y) = place(i - first, origin, GRADIENT_MARGIN);
        let columns = [-1, 0, 1, 2, 3, 4].map(|n| mirror(x + n, strips.width));
        let rows = [-1, 0, 1].map(|n| mirror(y + n, strips.height));
        let columns = grey
            .gather(columns, rows)
            .map(|column| column.map(i16::from));
        Slopes(slide(columns, |n, around| f((x + n, y), around)))
    });
}

/// Sobel's sum of three `steps` across position `at`. Outside `0..len`, OpenCV mirrors the gradient and
/// not the image, which turns it round.
#[inline(always)]
fn slope(at: i32, len: u32, steps: [i16; 3]) -> i16 {
    let sum = steps[0] + 2 * steps[1] + steps[2];
    if (at as u32) < len { sum } else { -sum }
}

/// The gradient from left to right.
#[task]
pub fn gradient_x(block: &mut Block, grey: In2<u8>, out: Out<Slopes>, strips: Strips) {
    sobel(block, grey, out, strips, |(x, _), [left, _, right]| {
        slope(x, strips.width, [0, 1, 2].map(|row| right[row] - left[row]))
    });
}

/// The gradient from top to bottom.
#[task]
pub fn gradient_y(block: &mut Block, grey: In2<u8>, out: Out<Slopes>, strips: Strips) {
    sobel(block, grey, out, strips, |(_, y), columns| {
        slope(y, strips.height, columns.map(|[up, _, down]| down - up))
    });
}

/// Two stacks of three runs of a patch: from run `n` down, and from run `next` down.
#[inline(always)]
fn stacks<T: Copy>(patch: In<T>, n: u32, next: u32) -> [[T; 3]; 2] {
    let at = |run: u32, row: u32| patch.range().start as u32 + run + row * RUNS as u32;
    let [a, b, c, d, e, f] = patch.gather([
        at(n, 0),
        at(n, 1),
        at(n, 2),
        at(next, 0),
        at(next, 1),
        at(next, 2),
    ]);
    [[a, b, c], [d, e, f]]
}

/// The products `xx`, `xy` and `yy` of column `n` of two stacks, each summed over the rows.
#[inline(always)]
fn moments([gx, gy]: [[Slopes; 3]; 2], n: usize) -> [i32; 3] {
    let dot = |a: [Slopes; 3], b: [Slopes; 3]| {
        let term = |row: usize| i32::from(a[row].0[n]) * i32::from(b[row].0[n]);
        term(0) + term(1) + term(2)
    };
    [dot(gx, gx), dot(gx, gy), dot(gy, gy)]
}

/// The Harris response over a 3×3 window. Outside the image it is lower than any other.
#[task]
pub fn harris(
    block: &mut Block,
    gx: In<Slopes>,
    gy: In<Slopes>,
    out: Out<Responses>,
    strips: Strips,
) {
    let (origin, first) = (strips.origin(block.tile()), out.range().start);
    block.fill(out, |i| {
        let (x, y) = place(i - first, origin, RESPONSE_MARGIN);
        let run = (i - first) as u32;
        // The last run of a row has no next, and two pixels that no one reads.
        let next = run + u32::from(run % RUNS as u32 != RUNS as u32 - 1);
        let (gx, gy) = (stacks(gx, run, next), stacks(gy, run, next));
        let at = |n: usize| moments([gx[n / 4], gy[n / 4]], n % 4);
        let columns = [at(0), at(1), at(2), at(3), at(4), at(5)];
        Responses(slide(columns, |n, [a, b, c]| {
            // The sums are below 2²⁴, so these are exact.
            let [xx, xy, yy] = [0, 1, 2].map(|k| (a[k] + b[k] + c[k]) as f32);
            let response = xx * yy - xy * xy - K * (xx + yy) * (xx + yy);
            let is_inside = (((x + n) as u32) < strips.width) & ((y as u32) < strips.height);
            let floor = if is_inside { 0.0 } else { f32::NEG_INFINITY };
            fma(response, 1.0 / (UNIT * UNIT * UNIT * UNIT), floor)
        }))
    });
}

/// Marks a strip's corners, with a bit for each pixel of a run, and counts them. Of equal neighbours,
/// the first in reading order wins.
#[task]
pub fn suppress(
    block: &mut Block,
    response: In<Responses>,
    marks: Out<u8>,
    count: Out<u32>,
    threshold: f32,
) {
    let first = marks.range().start;
    let mark = |i: usize| {
        // A row of the patch has one run more than a row of the strip.
        let run = (i - first) as u32 + (i - first) as u32 / MARKS as u32;
        let stacks = stacks(response, run, run + 1);
        let at = |n: usize| stacks[n / 4].map(|run| run.0[n % 4]);
        let columns = [at(0), at(1), at(2), at(3), at(4), at(5)];
        let [a, b, c, d] = slide(columns, |n, [[a, d, f], [b, here, g], [c, e, h]]| {
            let (earlier, later) = (a.max(b).max(c.max(d)), e.max(f).max(g.max(h)));
            u8::from((here > earlier.max(threshold)) & (here >= later)) << n
        });
        (a | b | c | d, (a | b | c | d).count_ones())
    };
    let found = block.fill_reduce(marks, 0, mark, |a, b| a + b);
    block.fill(count, |_| found);
}

/// Lists the corners strip by strip, as far as `list` goes, and says how many there are in all.
#[task]
pub fn compact(
    block: &mut Block,
    marks: In<u8>,
    counts: In<u32>,
    list: Scatter<Corner>,
    total: Scatter<u32>,
    strips: Strips,
) {
    let (tile, first) = (block.tile(), marks.range().start);
    let (is_last, (left, top)) = (tile + 1 == block.tiles(), strips.origin(tile));
    // The earlier strips take their places in the list, and then this one's runs do.
    let end = tile + marks.range().len();
    let count = |i: usize| match i.checked_sub(tile) {
        None => counts[i],
        Some(run) => marks[first + run].count_ones(),
    };
    block.scan(0..end, count, |lane, i, places| {
        if is_last & (i + 1 == end) {
            total.set(lane, 0, places.end);
        }
        if (i < tile) | places.is_empty() {
            return;
        }
        let (run, mut bits) = (i - tile, marks[first + i - tile]);
        let (x, y) = (left as usize + run % MARKS * 4, top as usize + run / MARKS);
        for place in places.start..places.end.min(list.total() as u32) {
            let (x, y) = (x as u16 + bits.trailing_zeros() as u16, y as u16);
            list.set(lane, place as usize, Corner { x, y });
            bits &= bits - 1;
        }
    });
}

perennial::module!(pub CORNERS: grey, gradient_x, gradient_y, harris, suppress, compact);
