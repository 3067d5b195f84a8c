//! The graph of a tick, and the closed loop around it.

use crate::tasks::{BATCH, ROLLOUTS, Reading, STEPS, State, blend, roll_out, roll_out_from, step};
use bytemuck::Zeroable;
use perennial::{Buffer, Graph, Param, Result, Runtime};
use std::f32::consts::PI;
use std::time::{Duration, Instant};

/// The pole hangs down, at rest.
pub const START: State = [0.0, 0.0, PI, 0.0];

/// One tick of a run.
pub struct Tick {
    pub state: State,
    pub force: f32,
    /// From when the host had the state until it had the force.
    pub time: Duration,
}

/// The new plan, whose first force is the one to apply.
pub type Answer = [f32; STEPS];

/// Where a tick finds its reading.
pub enum Source<'a> {
    Param(&'a Param<Reading>),
    Buffer(&'a Buffer<Reading>),
}

pub struct Controller<'a> {
    runtime: &'a Runtime,
    pub plan: Buffer<f32>,
    sums: Buffer<f32>,
    scores: Buffer<[f32; 2]>,
}

impl<'a> Controller<'a> {
    pub fn new(runtime: &'a Runtime) -> Result<Self> {
        Ok(Self {
            runtime,
            plan: runtime.buffer(STEPS)?,
            sums: runtime.buffer(ROLLOUTS / BATCH * STEPS)?,
            scores: runtime.buffer(ROLLOUTS / BATCH)?,
        })
    }

    /// Adds the nodes of a tick.
    pub fn tick(&self, graph: &mut Graph, reading: Source<'_>, answer: &Buffer<Answer>) {
        let (plan, sums, score) = (
            self.plan.read(),
            self.sums.chunks(STEPS).write(),
            self.scores.chunks(1).write(),
        );
        graph.add(match reading {
            Source::Param(reading) => roll_out(reading, plan, sums, score),
            Source::Buffer(reading) => roll_out_from(reading.read(), plan, sums, score),
        });
        graph.add(blend(
            self.sums.read(),
            self.scores.read(),
            self.plan.write(),
            answer.write(),
        ));
    }

    /// A run with a submission for each tick.
    pub fn run(&self, ticks: u32, seed: u32) -> Result<Vec<Tick>> {
        let (input, answer) = (Param::new(Reading::zeroed()), self.runtime.pinned(1)?);
        let mut graph = Graph::new();
        self.tick(&mut graph, Source::Param(&input), &answer);
        let plan = self.runtime.plan(&graph)?;
        self.plan.upload(&[0.0; STEPS])?;
        drive(ticks, seed, |reading| {
            let start = Instant::now();
            plan.with().set(&input, reading).submit()?.wait()?;
            Ok((answer.view(|answer| answer[0])?, start.elapsed()))
        })
    }
}

/// Ticks that are run first and not counted, while the kernel starts and the plan measures itself. The
/// pole is held meanwhile.
pub const WARM_UP: u32 = 100;

/// Controls a simulated cart-pole from the start. `control` answers a reading, and says how long it took.
pub fn drive(
    ticks: u32,
    seed: u32,
    mut control: impl FnMut(Reading) -> Result<(Answer, Duration)>,
) -> Result<Vec<Tick>> {
    let (mut state, mut run) = (START, Vec::with_capacity(ticks as usize));
    for number in 0..WARM_UP + ticks {
        let seed = u64::from(seed) << 32 | u64::from(number);
        let ([force, ..], time) = control(Reading { state, seed })?;
        if number >= WARM_UP {
            run.push(Tick { state, force, time });
            (state, _) = step(state, force);
        }
    }
    Ok(run)
}

/// The angle from upright, between -π and π.
pub fn tilt([_, _, angle, _]: State) -> f32 {
    angle.sin().atan2(angle.cos())
}
