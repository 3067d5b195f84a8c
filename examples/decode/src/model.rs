//! A model's buffers, and the nodes that take a token through it.

use crate::config::Config;
use crate::tasks::{add_product, attend, embed, gate, pick, project, score};
use crate::tensors::{Tensors, Weight};
use anyhow::Result;
use perennial::task::math::f16;
use perennial::{Buffer, Graph, Region, Runtime};
use std::f64::consts::TAU;

struct Layer<W> {
    attention_gains: Buffer<f32>,
    /// The rows of the queries, the keys and the values.
    projections: Buffer<W>,
    output: Buffer<W>,
    network_gains: Buffer<f32>,
    /// The rows of the gate and of the upward projection, in turn.
    gate_and_up: Buffer<W>,
    down: Buffer<W>,
    keys: Buffer<f16>,
    values: Buffer<f16>,
}

pub struct Model<W> {
    config: Config,
    /// Positions in the cache.
    capacity: usize,
    embeddings: Buffer<W>,
    layers: Vec<Layer<W>>,
    gains: Buffer<f32>,
    /// The output's weights, unless they are the embeddings.
    head: Option<Buffer<W>>,
    turns: Buffer<u32>,
    ends: Buffer<u32>,
    /// The residual stream, and what each task of a layer gives the next.
    x: Buffer<f32>,
    projected: Buffer<f32>,
    attended: Buffer<f32>,
    gated: Buffer<f32>,
    best: Buffer<u64>,
    /// The newest token, the logits from which it was picked, and whether it ends the text.
    pub token: Buffer<u32>,
    pub logits: Buffer<f32>,
    pub done: Buffer<u32>,
}

/// The rows of `a` and of `b` in turn.
fn interleave<'a, W>(a: &'a [W], b: &'a [W], width: usize) -> impl Iterator<Item = &'a [W]> {
    a.chunks(width)
        .zip(b.chunks(width))
        .flat_map(|(a, b)| [a, b])
}

impl<W: Weight> Layer<W> {
    fn load(
        runtime: &Runtime,
        config: &Config,
        tensors: &Tensors<'_>,
        index: usize,
        capacity: usize,
    ) -> Result<Self> {
        let name = |part: &str| format!("model.layers.{index}.{part}.weight");
        let matrix = |part, rows, columns| tensors.get::<W>(&name(part), &[rows, columns]);
        let Config { hidden, inner, .. } = *config;
        let gains = |part| anyhow::Ok(runtime.buffer_from(&tensors.get(&name(part), &[hidden])?)?);

        let queries = matrix("self_attn.q_proj", config.queries(), hidden)?;
        let keys = matrix("self_attn.k_proj", config.cached(), hidden)?;
        let values = matrix("self_attn.v_proj", config.cached(), hidden)?;
        // RoPE rotates each element of a head's first half with one of its second. Making those neighbours,
        // in queries and keys alike, changes no score.
        let head = config.head_size * hidden;
        let heads = queries.chunks(head).chain(keys.chunks(head));
        let rows = heads.flat_map(|rows| interleave(&rows[..head / 2], &rows[head / 2..], hidden));
        let projections = Vec::from_iter(rows.chain([&values[..]])).concat();

        let (gate, up) = (
            matrix("mlp.gate_proj", inner, hidden)?,
            matrix("mlp.up_proj", inner, hidden)?,
        );
        Ok(Self {
            attention_gains: gains("input_layernorm")?,
            projections: runtime.buffer_from(&projections)?,
            output: runtime.buffer_from(&matrix("self_attn.o_proj", hidden, config.queries())?)?,
            network_gains: gains("post_attention_layernorm")?,
            gate_and_up: runtime
                .buffer_from(&Vec::from_iter(interleave(&gate, &up, hidden)).concat())?,
            down: runtime.buffer_from(&matrix("mlp.down_proj", hidden, inner)?)?,
            keys: runtime.buffer(capacity * config.cached())?,
            values: runtime.buffer(capacity * config.cached())?,
        })
    }
}

impl<W: Weight> Model<W> {
    /// Uploads the weights, and makes a cache for `positions` tokens.
    pub fn load(
        runtime: &Runtime,
        config: Config,
        tensors: &Tensors<'_>,
        positions: usize,
    ) -> Result<Self> {
        let (capacity, table) = (
            positions.next_multiple_of(64),
            [config.vocabulary, config.hidden],
        );
        let table = |name| anyhow::Ok(runtime.buffer_from(&tensors.get::<W>(name, &table)?)?);
        let layer = |index| Layer::load(runtime, &config, tensors, index, capacity);
        let embeddings = table("model.embed_tokens.weight")?;
        let layers = (0..config.layers).map(layer).collect::<Result<_>>()?;

        let turns = config
            .frequencies
            .iter()
            .map(|angle| (angle / TAU * 2f64.powi(32)).round() as u64 as u32);
        let mut turns = Vec::from_iter(turns).repeat(config.heads + config.shared_heads);
        turns.resize(turns.len() + config.cached() / 2, 0); // values are not rotated
        Ok(Self {
            capacity,
            embeddings,
            layers,
            gains: runtime.buffer_from(&tensors.get("model.norm.weight", &[config.hidden])?)?,
            head: (!config.is_tied)
                .then(|| table("lm_head.weight"))
                .transpose()?,
            ends: runtime.buffer_from(&config.ends)?,
            x: runtime.buffer(config.hidden)?,
            projected: runtime.buffer(2 * turns.len())?,
            turns: runtime.buffer_from(&turns)?,
            attended: runtime.buffer(config.queries())?,
            gated: runtime.buffer(config.inner)?,
            best: runtime.buffer(config.vocabulary)?,
            token: runtime.buffer(1)?,
            logits: runtime.buffer(config.vocabulary)?,
            done: runtime.buffer(1)?,
            config,
        })
    }

    /// Whether the token `id` ends a text.
    pub fn ends_with(&self, id: u32) -> bool {
        self.config.ends.contains(&id)
    }

    /// Bytes of weights that are read for each token.
    pub fn bytes(&self) -> usize {
        let of = |layer: &Layer<W>| {
            layer.projections.len()
                + layer.output.len()
                + layer.gate_and_up.len()
                + layer.down.len()
        };
        size_of::<W>() * (self.embeddings.len() + self.layers.iter().map(of).sum::<usize>())
    }

    /// Adds to the body of a loop the nodes that take `token` through the layers, at the position `first`
    /// plus the iteration. A product has at most that many `tiles`.
    pub fn read(&self, body: &mut Graph, token: &Region<u32>, first: usize, tiles: usize) {
        let Config {
            hidden,
            inner,
            head_size,
            epsilon,
            ..
        } = self.config;
        let (x, queries) = (&self.x, self.config.queries());
        let cache = [first, self.capacity, self.config.cached(), head_size].map(|n| n as u32);
        // Several heads in a row share their keys and values.
        let (group, each) = (
            self.config.heads / self.config.shared_heads,
            head_size * self.capacity,
        );
        let shared =
            (0..self.config.heads).map(|head| head / group * each..(head / group + 1) * each);
        let [pairs, rows, gates] = [self.turns.len(), hidden, inner].map(|all| all.div_ceil(tiles));

        body.add(embed(
            token.read(),
            self.embeddings.read(),
            x.chunks(rows).write(),
        ));
        for layer in &self.layers {
            body.add(project(
                x.read(),
                layer.attention_gains.read(),
                layer.projections.chunks(2 * pairs * hidden).read(),
                self.turns.chunks(pairs).read(),
                self.projected.chunks(2 * pairs).write(),
                layer.keys.scatter(),
                layer.values.scatter(),
                cache,
                epsilon,
            ));
            body.add(attend(
                self.projected.slice(..queries).chunks(head_size).read(),
                layer.keys.ranges(shared.clone()).read(),
                layer.values.ranges(shared.clone()).read(),
                self.attended.chunks(head_size).write(),
                [cache[0], cache[1]],
            ));
            body.add(add_product(
                layer.output.chunks(rows * queries).read(),
                self.attended.read(),
                x.chunks(rows).update(),
            ));
            body.add(gate(
                x.read(),
                layer.network_gains.read(),
                layer.gate_and_up.chunks(2 * gates * hidden).read(),
                self.gated.chunks(gates).write(),
                epsilon,
            ));
            body.add(add_product(
                layer.down.chunks(rows * inner).read(),
                self.gated.read(),
                x.chunks(rows).update(),
            ));
        }
    }

    /// As [`read`](Self::read) for the newest token, and then picks the next.
    pub fn write(&self, body: &mut Graph, first: usize, tiles: usize) {
        self.read(body, &self.token, first, tiles);
        let rows = self.logits.len().div_ceil(tiles);
        let best = self.best.slice(..self.logits.len().div_ceil(rows));
        let head = self.head.as_ref().unwrap_or(&self.embeddings);
        body.add(score(
            self.x.read(),
            self.gains.read(),
            head.chunks(rows * self.config.hidden).read(),
            self.logits.chunks(rows).update(),
            best.chunks(1).write(),
            self.config.epsilon,
        ));
        body.add(pick(
            best.read(),
            self.ends.read(),
            self.token.write(),
            self.done.write(),
        ));
    }
}
