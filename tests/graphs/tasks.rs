//! The tasks of these tests. This file is compiled for both the GPU and the CPU.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use perennial::bytemuck::{Pod, Zeroable};
use perennial::task;
use perennial::task::{Atomic, Block, Child, In, In2, InOut, Out, Out2, Scatter, Spawn};

/// Mixes two words.
#[inline(always)]
pub fn hash(a: u32, b: u32) -> u32 {
    let x = (a ^ b.rotate_left(15)).wrapping_add(b).wrapping_add(1);
    let x = (x ^ x >> 16).wrapping_mul(0x7feb_352d);
    (x ^ x >> 15).wrapping_mul(0x846c_a68b) >> 1
}

/// Holds back one tile in eight, for up to `ns`, so that a missing edge shows.
#[inline(always)]
fn dawdle(block: &mut Block, key: u32, ns: u32) {
    let roll = hash(hash(key, block.tile() as u32), block.iteration());
    if roll.is_multiple_of(8) {
        block.for_each(0..1, |lane, _| lane.spin(((roll >> 3) % (ns + 1)).into()));
    }
}

#[inline(always)]
fn digest(block: &mut Block, x: In<u32>) -> u32 {
    block.reduce(x.range(), 0, |i| hash(x[i], i as u32), u32::wrapping_add)
}

/// Gives a tile's digest of all that it was given, and folds that into its element of `seen`.
#[inline(always)]
fn witness(block: &mut Block, mut seen: InOut<u32>, read: u32, salt: u32, ns: u32) -> u32 {
    let place = hash(block.iteration(), block.tiles() as u32);
    let key = hash(hash(read, salt), place);
    block.update(&mut seen, |_, old| hash(old, key));
    dawdle(block, !salt, ns);
    key
}

#[inline(always)]
fn gather(block: &mut Block, x: [In<u32>; 2], seen: InOut<u32>, salt: u32, ns: u32) -> u32 {
    dawdle(block, salt, ns);
    let read = hash(digest(block, x[0]), digest(block, x[1]));
    witness(block, seen, read, salt, ns)
}

/// Writes hashes of its inputs, each below `below`.
#[task]
pub fn write(
    block: &mut Block,
    a: In<u32>,
    b: In<u32>,
    out: Out<u32>,
    seen: InOut<u32>,
    salt: u32,
    below: u32,
    ns: u32,
) {
    let key = gather(block, [a, b], seen, salt, ns);
    block.fill(out, |i| hash(key, i as u32) % below);
}

/// Mixes its inputs and `table` into `out`.
#[task]
pub fn update(
    block: &mut Block,
    a: In<u32>,
    b: In<u32>,
    mut out: InOut<u32>,
    seen: InOut<u32>,
    salt: u32,
    table: &[u32; 16],
    ns: u32,
) {
    let key = gather(block, [a, b], seen, salt, ns);
    block.update(&mut out, |i, old| hash(old, key ^ table[i % 16]));
}

/// Adds hashes of its inputs to `out`.
#[task]
pub fn accumulate(
    block: &mut Block,
    a: In<u32>,
    b: In<u32>,
    out: Atomic<u32>,
    seen: InOut<u32>,
    salt: u32,
    ns: u32,
) {
    let key = gather(block, [a, b], seen, salt, ns);
    block.for_each(out.range(), |lane, i| {
        out.add(lane, i, hash(key, i as u32));
    });
}

/// Sets elements that its inputs choose, to values on which all tiles agree.
#[task]
pub fn scatter(
    block: &mut Block,
    a: In<u32>,
    b: In<u32>,
    out: Scatter<u32>,
    seen: InOut<u32>,
    salt: u32,
    ns: u32,
) {
    let key = gather(block, [a, b], seen, salt, ns);
    let value = hash(salt, block.iteration());
    block.for_each(out.range(), |lane, i| {
        if hash(key, i as u32).is_multiple_of(3) {
            out.set(lane, i, hash(value, i as u32));
        }
    });
}

/// As `write`, from one rectangle to another.
#[task]
pub fn image(block: &mut Block, a: In2<u32>, out: Out2<u32>, seen: InOut<u32>, salt: u32, ns: u32) {
    dawdle(block, salt, ns);
    let ((columns, rows), (width, _)) = (a.ranges(), a.size());
    let across = columns.len().max(1);
    let element = |n: usize| {
        let (x, y) = (columns.start + n % across, rows.start + n / across);
        hash(a[(x, y)], (y * width + x) as u32)
    };
    let read = block.reduce(0..across * rows.len(), 0, element, u32::wrapping_add);
    let key = witness(block, seen, hash(read, 0), salt, ns);
    block.fill(out, |(x, y)| hash(key, (y * width + x) as u32));
}

/// Spawns up to two children, each with a key and the generations that may follow it.
#[task]
pub fn parent(
    block: &mut Block,
    a: In<u32>,
    children: Spawn<[u32; 2]>,
    seen: InOut<u32>,
    salt: u32,
    ns: u32,
) {
    dawdle(block, salt, ns);
    let read = digest(block, a);
    let key = witness(block, seen, hash(read, 0), salt, ns);
    block.for_each(0..key as usize % 3, |lane, i| {
        children.spawn(lane, [hash(key, i as u32), 2])
    });
}

/// Adds a hash of `b` to one element of `out`, and spawns up to two more.
#[task]
pub fn child(
    block: &mut Block,
    this: Child<[u32; 2]>,
    b: In<u32>,
    out: Atomic<u32>,
    children: Spawn<[u32; 2]>,
    ns: u32,
) {
    let [key, generations] = this.0;
    dawdle(block, key, ns);
    let key = hash(hash(key, digest(block, b)), block.iteration());
    block.for_each(0..1, |lane, _| {
        out.add(lane, key as usize % out.total(), key);
    });
    if generations > 0 {
        block.for_each(0..key as usize % 3, |lane, i| {
            children.spawn(lane, [hash(key, i as u32), generations - 1])
        });
    }
}

/// The `n`th of the pinned words at `flags`. No plan declares them, so they add no edge.
#[inline(always)]
pub fn flag(flags: u64, n: u32) -> &'static AtomicU32 {
    // SAFETY: `Flags` has these words, is never freed, and is touched only through this.
    unsafe { AtomicU32::from_ptr((flags as *mut u32).add(n as usize)) }
}

/// Has a tile raise one flag and then wait for another, which proves what can run at once.
#[derive(Clone, Copy, Pod, Zeroable)]
#[bytemuck(crate = "perennial::bytemuck")]
#[repr(C)]
pub struct Cue {
    pub flags: u64,
    pub patience_ns: u64,
    /// How long each tile then spins.
    pub spin_ns: u64,
    /// Each is a flag, and the tile and the iteration that it is for. Flag 0 is none.
    pub raise: [u32; 3],
    pub wait: [u32; 3],
}

/// Where and when a tile ran.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[bytemuck(crate = "perennial::bytemuck")]
#[repr(C)]
pub struct Stamp {
    pub start: u64,
    pub end: u64,
    pub block: u32,
    /// One more than the most among those that it read.
    pub depth: u32,
}

/// Follows `cue`, and stamps `out`.
#[task]
pub fn stamp(block: &mut Block, input: In<Stamp>, out: Out<Stamp>, cue: Cue) {
    let (tile, iteration, index) = (block.tile() as u32, block.iteration(), block.index());
    let is_mine = |[n, t, i]: [u32; 3]| n != 0 && t == tile && i == iteration;
    let (start, is_met) = block
        .single(|lane| {
            let start = lane.clock_ns();
            if is_mine(cue.raise) {
                flag(cue.flags, cue.raise[0]).store(1, Relaxed);
            }
            while is_mine(cue.wait) && flag(cue.flags, cue.wait[0]).load(Relaxed) == 0 {
                if lane.clock_ns() - start > cue.patience_ns {
                    return [start, 0];
                }
            }
            lane.spin(cue.spin_ns);
            [start, 1]
        })
        .into();
    assert!(is_met == 1, "the flag that it waited for was never raised");
    let depth = 1 + block.reduce(input.range(), 0, |i| input[i].depth, u32::max);
    let end = block.single(|lane| lane.clock_ns());
    block.fill(out, |_| Stamp {
        start,
        end,
        block: index,
        depth,
    });
}

/// The flag that ends `toil`, and the one in which it counts its runs.
pub const STOP: u32 = 1;
pub const RUNS: u32 = 2;

/// Spins and counts, until it is told to stop.
#[task]
pub fn toil(block: &mut Block, go_on: Out<u32>, flags: u64, ns: u64) {
    let going = block.single(|lane| {
        let is_going = flag(flags, STOP).load(Relaxed) == 0;
        if is_going {
            lane.spin(ns);
            flag(flags, RUNS).store(flag(flags, RUNS).load(Relaxed) + 1, Relaxed);
        }
        u32::from(is_going)
    });
    block.fill(go_on, |_| going);
}

/// Spins, and writes the time and how often `toil` has run.
#[task]
pub fn glance(block: &mut Block, out: Out<[u64; 2]>, flags: u64, ns: u64) {
    let seen = block.single(|lane| {
        lane.spin(ns);
        [lane.clock_ns(), flag(flags, RUNS).load(Relaxed).into()]
    });
    block.fill(out, |_| seen);
}

/// `out = x + k`
#[task]
pub fn plus(block: &mut Block, x: In<u32>, out: Out<u32>, k: u32) {
    block.fill(out, |i| x[i].wrapping_add(k));
}

/// The sum of the hashes of the elements.
#[task]
pub fn total(block: &mut Block, x: In<u32>, out: Out<u32>) {
    let sum = block.reduce(x.range(), 0, |i| hash(x[i], 0), u32::wrapping_add);
    block.fill(out, |_| sum);
}

/// One for each zero, and zero for the rest.
#[task]
pub fn is_zero(block: &mut Block, x: In<u32>, out: Out<u32>) {
    block.fill(out, |i| u32::from(x[i] == 0));
}

/// Mixes each element with its two neighbours. It panics if this is tile 0 of iteration `fails_in`.
#[task]
pub fn blur(block: &mut Block, x: In<u32>, out: Out<u32>, fails_in: u32) {
    assert!(block.iteration() != fails_in || block.tile() != 0);
    let last = x.total() - 1;
    block.fill(out, |i| {
        hash(x[i.max(1) - 1], hash(x[i], x[(i + 1).min(last)]))
    });
}

/// `x += k`
#[task]
pub fn bump(block: &mut Block, mut x: InOut<u32>, k: u32) {
    block.update(&mut x, |_, old| old.wrapping_add(k));
}

/// Writes its iteration, and its number of tiles.
#[task]
pub fn whereabouts(block: &mut Block, out: Out<[u32; 2]>) {
    let place = [block.iteration(), block.tiles() as u32];
    block.fill(out, |_| place);
}

/// Reverses each element, whose size is odd.
#[task]
pub fn mirror(block: &mut Block, x: In<[u8; 3]>, out: Out<[u8; 3]>) {
    block.fill(out, |i| [x[i][2], x[i][1], x[i][0]]);
}

/// Words in a scalar of 64 KB.
pub const LARGE: usize = 1 << 14;

/// `out = table`
#[task]
pub fn spell(block: &mut Block, table: &[u32; LARGE], out: Out<u32>) {
    block.fill(out, |i| table[i]);
}

/// `out` = the elements of the three arguments, one after another.
#[task]
pub fn recite(block: &mut Block, a: [u16; 3], b: [u32; 5], c: [u32; 64], out: Out<u32>) {
    block.fill(out, |i| match i {
        i @ 0..3 => a[i].into(),
        i @ 3..8 => b[i - 3],
        i => c[i - 8],
    });
}

/// Spawns one child, under which a binary tree of `levels` more will grow.
#[task]
pub fn root(block: &mut Block, children: Spawn<u32>, levels: u32) {
    block.for_each(0..1, |lane, _| children.spawn(lane, levels));
}

/// Counts itself in its block's element of `census`.
#[task]
pub fn twig(block: &mut Block, levels: Child<u32>, children: Spawn<u32>, census: Atomic<u32>) {
    let index = block.index() as usize;
    if levels.0 > 0 {
        block.for_each(0..2, |lane, _| children.spawn(lane, levels.0 - 1));
    }
    block.for_each(0..1, |lane, _| {
        lane.spin(5_000);
        census.add(lane, index, 1);
    });
}

/// It is left out of the module.
#[task]
pub fn unlisted(_: &mut Block) {}

perennial::module!(pub GRAPHS:
    write, update, accumulate, scatter, image, parent, child,
    stamp, toil, glance, plus, total, is_zero, blur, bump, whereabouts, mirror, spell, recite, root, twig
);
