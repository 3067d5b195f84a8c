//! A whole generation, as one submission.

use crate::model::Model;
use crate::tensors::Weight;
use anyhow::Result;
use perennial::{Error, Graph, Plan, Runtime, Value};
use std::time::{Duration, Instant};

/// The new tokens, each with the time from the submission until the host had it.
pub struct Generated {
    pub ids: Vec<u32>,
    pub arrivals: Vec<Duration>,
    pub plan: Plan,
}

impl Generated {
    /// The median time from one token to the next. With one token, it is the mean over the `prompt`'s.
    /// The host may have slept when the first came, which would make a mean too low.
    pub fn time_a_token(&self, prompt: usize) -> Duration {
        let mut gaps = Vec::from_iter(self.arrivals.windows(2).map(|two| two[1] - two[0]));
        gaps.sort_unstable();
        let median = gaps.get(gaps.len() / 2).copied();
        median.unwrap_or(self.arrivals[0] / prompt as u32)
    }
}

/// Reads `prompt` and writes up to `most` tokens, both at least one. `show` is given each as it comes.
pub fn generate<W: Weight>(
    runtime: &Runtime,
    model: &Model<W>,
    prompt: &[u32],
    most: usize,
    mut show: impl FnMut(u32) -> Result<()>,
) -> Result<Generated> {
    let (known, tiles) = (prompt.len() - 1, runtime.info().blocks as usize);
    let (tokens, mut outbox) = (
        runtime.buffer_from(prompt)?,
        runtime.outbox(most.next_power_of_two())?,
    );
    model.token.upload(&prompt[known..])?;

    let mut graph = Graph::new();
    graph.repeat(known as u32, |body| {
        model.read(body, &tokens.window(Value::ITERATION, 1, 1), 0, tiles);
    });
    graph.repeat_until(&model.done, most as u32, |body| {
        model.write(body, known, tiles);
        body.send(&model.token, &outbox);
    });
    let plan = runtime.plan(&graph)?;
    let (start, running) = (Instant::now(), plan.submit()?);

    let (mut ids, mut arrivals) = (Vec::new(), Vec::new());
    while ids.len() < most && !ids.last().is_some_and(|id| model.ends_with(*id)) {
        match outbox.recv_timeout(Duration::from_millis(200)) {
            Ok(id) => {
                arrivals.push(start.elapsed());
                ids.push(id);
                show(id).inspect_err(|_| running.cancel())?;
            }
            // A long prompt takes a while, but a submission that has failed will send no more.
            Err(Error::Timeout { .. }) => running.try_wait().unwrap_or(Ok(()))?,
            Err(error) => return Err(error.into()),
        }
    }
    running.wait()?;
    Ok(Generated {
        ids,
        arrivals,
        plan,
    })
}
