//! Model predictive path integral control of a cart-pole.
//!
//! A tick adds noise to the last plan of forces, many times over, and simulates each such *rollout*. The new
//! plan is their mean, weighted by `exp(-cost / TEMPERATURE)`.

use bytemuck::{Pod, Zeroable};
use perennial::task;
use perennial::task::{Blank, Block, In, Out, Philox, math, unroll};

/// The cart's place and speed, the pole's angle from upright, and its rate. Units are SI.
pub type State = [f32; 4];

/// What the host gives a tick.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Reading {
    pub state: State,
    pub seed: u64,
}

/// Rollouts in a tick.
pub const ROLLOUTS: usize = 1024;
/// Rollouts in a tile.
pub const BATCH: usize = 32;
/// Steps in a rollout.
pub const STEPS: usize = 32;
/// Seconds in a step, and in a tick.
pub const PERIOD: f32 = 0.03;
/// The most force that the motor has.
pub const FORCE: f32 = 15.0;
/// The standard deviation of the noise on a force.
pub const NOISE: f32 = 4.0;
/// The difference in cost that makes a rollout count `e` times less.
pub const TEMPERATURE: f32 = 4.0;

/// The state one step on, and the cost of the one given. The pole weighs 0.1 kg and is 1 m long, on a
/// cart of 1 kg.
pub fn step([x, speed, angle, rate]: State, force: f32) -> (State, f32) {
    let (sin, cos) = (math::sin(angle), math::cos(angle));
    let push = (force + 0.05 * rate * rate * sin) * (1.0 / 1.1);
    let turning = (9.81 * sin - cos * push) * math::recip(2.0 / 3.0 - 0.05 / 1.1 * cos * cos);
    let cost = 20.0 * (1.0 - cos) + 2.0 * x * x + 0.2 * speed * speed + 0.1 * rate * rate;
    let speed = speed + PERIOD * (push - 0.05 / 1.1 * turning * cos);
    let rate = rate + PERIOD * turning;
    (
        [x + PERIOD * speed, speed, angle + PERIOD * rate, rate],
        cost,
    )
}

fn weight(cost: f32, least: f32) -> f32 {
    math::exp((least - cost) * (1.0 / TEMPERATURE))
}

/// Room for the forces of a batch, step by step.
type Forces<'a> = Blank<'a, f32, { STEPS * BATCH }>;

/// Simulates a batch of rollouts. `score` is their least cost and the sum of their weights beside that
/// one, and `sums` has their weighted forces for each step.
#[task]
pub fn roll_out(
    block: &mut Block,
    reading: Reading,
    plan: In<f32>,
    sums: Out<f32>,
    score: Out<[f32; 2]>,
    forces: Blank<f32, { STEPS * BATCH }>,
    costs: Blank<f32, BATCH>,
    weights: Blank<f32, BATCH>,
) {
    simulate(
        block,
        reading,
        plan,
        (sums, score),
        forces,
        [costs, weights],
    );
}

/// The same for a reading in a buffer, which is how a mailbox or a CUDA Graph gets it.
#[task]
pub fn roll_out_from(
    block: &mut Block,
    reading: In<Reading>,
    plan: In<f32>,
    sums: Out<f32>,
    score: Out<[f32; 2]>,
    forces: Blank<f32, { STEPS * BATCH }>,
    costs: Blank<f32, BATCH>,
    weights: Blank<f32, BATCH>,
) {
    simulate(
        block,
        reading[0],
        plan,
        (sums, score),
        forces,
        [costs, weights],
    );
}

fn simulate(
    block: &mut Block,
    Reading { state, seed }: Reading,
    plan: In<f32>,
    (sums, score): (Out<f32>, Out<[f32; 2]>),
    mut forces: Forces,
    [mut costs, mut weights]: [Blank<f32, BATCH>; 2],
) {
    let tile = block.tile();
    block.fill(forces.first(STEPS * BATCH).cast::<[f32; 4]>(), |i| {
        let (at, four) = (4 * i / BATCH, (tile * BATCH + 4 * i % BATCH) / 4);
        let noise = Philox::new(seed).normal([four as u32, at as u32, 0, 0]);
        // The last plan's first step has passed.
        let planned = plan[(at + 1).min(STEPS - 1)];
        noise.map(|noise| math::min(math::max(planned + NOISE * noise, -FORCE), FORCE))
    });
    let cost = |rollout: usize| {
        let (mut state, mut total) = (state, 0.0);
        unroll::<STEPS, _>(|at| {
            let cost;
            (state, cost) = step(state, forces[at * BATCH + rollout]);
            total += cost;
        });
        (total, total)
    };
    let least = block.fill_reduce(costs.first(BATCH), f32::INFINITY, cost, math::min);
    let weighed = |rollout| (weight(costs[rollout], least), weight(costs[rollout], least));
    let total = block.fill_reduce(weights.first(BATCH), 0.0, weighed, |a, b| a + b);
    let (weights, own) = (weights.read(), sums.range());
    block.matvec(
        sums.slice(own),
        forces.read().matrix(BATCH),
        weights,
        |_, _, [sum]| sum,
    );
    block.fill(score, |_| [least, total]);
}

/// Makes the new plan of the batches' results, and a copy of it for the host.
#[task]
pub fn blend(
    block: &mut Block,
    sums: In<f32>,
    scores: In<[f32; 2]>,
    plan: Out<f32>,
    copy: Out<[f32; STEPS]>,
) {
    block.reduce_rows_with(
        (plan, copy.cast::<f32>()),
        8,
        |_| scores.range(),
        [f32::MAX, 0.0, 0.0],
        |at, tile| {
            let [least, total] = scores[tile];
            [least, total, sums[tile * STEPS + at]]
        },
        |a, b| {
            let least = math::min(a[0], b[0]);
            let (x, y) = (weight(a[0], least), weight(b[0], least));
            [least, x * a[1] + y * b[1], x * a[2] + y * b[2]]
        },
        |_, _, [_, total, sum]| (sum / total, sum / total),
    );
}

/// Brings a reading over the bus once, which one of the baselines does.
#[task]
pub fn fetch(block: &mut Block, pinned: In<Reading>, reading: Out<Reading>) {
    block.fill(reading, |i| pinned[i]);
}

perennial::module!(pub MPPI: roll_out, roll_out_from, blend, fetch);
