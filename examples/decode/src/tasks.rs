//! The parts of a Llama. Weights have the type `W` that they were published in, activations are `f32`,
//! and the cache of keys and values is `f16`.

use core::f32::consts::TAU;
use perennial::task;
use perennial::task::math::{self, Float, bf16, f16};
use perennial::task::{Blank, Block, In, InOut, Out, Scatter, merge, unroll};
use perennial_tasks::{rank, ranked};

/// The largest hidden size.
pub const WIDTH: usize = 8192;
/// The most tokens that attention looks back over.
pub const CONTEXT: usize = 8192;

/// Writes `gains * x` to `scaled`, and gives the factor that makes that the RMS norm of `x`. The products
/// that follow apply it to their sums, which saves a pass.
fn norm(
    block: &mut Block,
    x: In<f32>,
    gains: In<f32>,
    epsilon: f32,
    scaled: &mut Blank<f32, WIDTH>,
) -> f32 {
    let (width, x, gains) = (x.total(), x.cast::<[f32; 4]>(), gains.cast::<[f32; 4]>());
    let squares = block.fill_reduce(
        scaled.first(width).cast::<[f32; 4]>(),
        0.0,
        |i| {
            let (x, gains) = (x[i], gains[i]);
            (
                unroll(|k| x[k] * gains[k]),
                x.iter().map(|x| x * x).sum::<f32>(),
            )
        },
        |a, b| a + b,
    );
    math::rsqrt(squares * math::recip(width as f32) + epsilon)
}

/// Looks up a token.
#[task]
pub fn embed<W: Float>(block: &mut Block, token: In<u32>, table: In<W>, x: Out<f32>) {
    let row = token[0] as usize * x.total();
    block.fill(x, |i| table[row + i].widen());
}

/// Makes the queries, the keys and the values, in that order, and adds the last two to the cache.
///
/// Each two rows of `weights` are a pair that RoPE rotates, by `turns` for each position, in units of 2⁻³²
/// of a circle. For each head of `size`, `keys` has a row for each position, and `values` a column. The
/// position is `first` plus the iteration.
#[task]
pub fn project<W: Float>(
    block: &mut Block,
    x: In<f32>,
    gains: In<f32>,
    weights: In<W>,
    turns: In<u32>,
    out: Out<f32>,
    keys: Scatter<f16>,
    values: Scatter<f16>,
    [first, capacity, cached, size]: [u32; 4],
    epsilon: f32,
    mut scaled: Blank<f32, WIDTH>,
) {
    let (position, queries) = (first + block.iteration(), out.total() as u32 - 2 * cached);
    let scale = norm(block, x, gains, epsilon, &mut scaled);
    let weights = weights.matrix(x.total()).streamed();
    block.matvec(
        out.cast::<[f32; 2]>(),
        weights,
        scaled.read(),
        |lane, pair, [a, b]| {
            // Whole turns wrap away, so a late position loses no accuracy.
            let angle = turns[pair].wrapping_mul(position) as i32 as f32 * (TAU / 4_294_967_296.0);
            let (sin, cos) = (scale * math::sin(angle), scale * math::cos(angle));
            let rotated = [a * cos - b * sin, a * sin + b * cos];
            if let Some(row) = (2 * pair as u32).checked_sub(queries) {
                let (cache, at, next) = match row.checked_sub(cached) {
                    None => (
                        keys,
                        (row / size * capacity + position) * size + row % size,
                        1,
                    ),
                    Some(row) => (values, row * capacity + position, capacity),
                };
                let [a, b] = math::narrow(rotated);
                cache.set(lane, at as usize, a);
                cache.set(lane, (at + next) as usize, b);
            }
            rotated
        },
    );
}

/// Attention, with a tile for each head.
#[task]
pub fn attend(
    block: &mut Block,
    query: In<f32>,
    keys: In<f16>,
    values: In<f16>,
    out: Out<f32>,
    [first, capacity]: [u32; 2],
    mut scores: Blank<f32, CONTEXT>,
) {
    let (length, own) = ((first + block.iteration()) as usize + 1, out.range());
    let (keys, values) = (
        keys.slice(keys.range()).matrix(own.len()),
        values.slice(values.range()),
    );
    let scale = math::rsqrt(own.len() as f32);

    // The scores are padded to whole 16-byte loads of values, with some that come to a weight of zero.
    let padded = scores.first(length.next_multiple_of(8)).cast::<[f32; 8]>();
    block.matvec(padded, keys, query, |_, eight, sums: [f32; 8]| {
        unroll(|k| {
            if 8 * eight + k < length {
                scale * sums[k]
            } else {
                f32::NEG_INFINITY
            }
        })
    });
    let most = block.reduce(scores.range(), f32::NEG_INFINITY, |i| scores[i], math::max);
    block.update(&mut scores, |_, score| math::exp(score - most));
    let share = math::recip(block.sum(scores.range(), |i| scores[i]));
    block.matvec(
        out.slice(own),
        values.matrix(capacity as usize),
        scores.read(),
        |_, _, [sum]| share * sum,
    );
}

/// `x += weights * input`
#[task]
pub fn add_product<W: Float>(block: &mut Block, weights: In<W>, input: In<f32>, x: InOut<f32>) {
    let weights = weights.matrix(input.total()).streamed();
    block.matvec(
        merge(x, |old, new| old + new),
        weights,
        input,
        |_, _, [sum]| sum,
    );
}

/// The first half of the feed-forward network. The rows of `weights` are those of the gate and of the
/// upward projection, in turn.
#[task]
pub fn gate<W: Float>(
    block: &mut Block,
    x: In<f32>,
    gains: In<f32>,
    weights: In<W>,
    out: Out<f32>,
    epsilon: f32,
    mut scaled: Blank<f32, WIDTH>,
) {
    let scale = norm(block, x, gains, epsilon, &mut scaled);
    block.matvec(
        out,
        weights.matrix(x.total()).streamed(),
        scaled.read(),
        |_, _, [gate, up]| scale * gate * math::sigmoid(scale * gate) * scale * up,
    );
}

/// The logits, and the [`rank`] of each tile's best.
#[task]
pub fn score<W: Float>(
    block: &mut Block,
    x: In<f32>,
    gains: In<f32>,
    weights: In<W>,
    mut logits: InOut<f32>,
    best: Out<u64>,
    epsilon: f32,
    mut scaled: Blank<f32, WIDTH>,
) {
    let scale = norm(block, x, gains, epsilon, &mut scaled);
    let weights = weights.matrix(x.total()).streamed();
    block.matvec(&mut logits, weights, scaled.read(), |_, _, [sum]| {
        scale * sum
    });
    let most = block.reduce(
        logits.range(),
        0,
        |id| rank(logits[id], id as u32),
        u64::max,
    );
    block.fill(best, |_| most);
}

/// Takes the likeliest token, and says whether it is one of the `ends`.
#[task]
pub fn pick(block: &mut Block, best: In<u64>, ends: In<u32>, token: Out<u32>, done: Out<u32>) {
    let id = ranked(block.reduce(best.range(), 0, |tile| best[tile], u64::max));
    block.fill((token, done), |_| {
        (id, ends.range().any(|i| ends[i] == id).into())
    });
}

perennial::module! {
    pub DECODE:
    attend, pick,
    embed<bf16>, project<bf16>, add_product<bf16>, gate<bf16>, score<bf16>,
    embed<f16>, project<f16>, add_product<f16>, gate<f16>, score<f16>,
    embed<f32>, project<f32>, add_product<f32>, gate<f32>, score<f32>,
}
