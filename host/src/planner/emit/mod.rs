//! The last pass: writes the image that blocks read.

mod chain;
mod control;
mod moves;
mod operands;
mod patches;
mod step;
mod transfers;
mod work;

use super::Program;
use super::context::Context;
use super::edges::Edges;
use super::nodes::{Body, Nodes};
use super::program::relocate;
use super::routes::{BodyRoutes, Routes};
use super::strands::Strands;
use crate::{Result, limits};
use bytemuck::{Zeroable, bytes_of, cast_slice};
use operands::Operands;
use perennial_shared::program::{Header, QueueEntry};
use perennial_shared::{EXCERPT_BYTES, STEP_BYTES};
use step::{Emitter, Ties};

/// The longest plan that the front block runs itself. It polls for no one meanwhile.
const BRIEF_NS: u64 = 10_000;

pub(super) fn emit(
    nodes: Nodes<'_>,
    edges: &[Edges],
    strands: &[Strands],
    routes: Routes,
    context: &Context<'_>,
) -> Result<Program> {
    let mut image =
        Vec::with_capacity(size_of::<Header>() + 144 * context.steps.get() + EXCERPT_BYTES);
    image.resize(size_of::<Header>(), 0);
    let mut emitter = Emitter {
        nodes: &nodes,
        edges,
        strands,
        routes: &routes.bodies,
        is_unchained: context.options.is_unchained,
        operands: Operands::new(&nodes.inputs, routes.bank.bytes),
        image,
        relocations: Vec::new(),
        staged: Vec::new(),
        steps: Vec::with_capacity(context.steps.get()),
        node_items: vec![None; nodes.info.len()],
        last: None,
        run: Default::default(),
        is_chained: false,
        hands_over: false,
        item: 0,
        node: 0,
    };
    let root = nodes.bodies.len() - 1;
    let Strands {
        by_strand,
        partitions,
        span_ns,
        ..
    } = &strands[root];
    let last = Ties {
        is_last: true,
        ..Ties::default()
    };
    let mut queues = vec![Vec::new(); context.target.partitions.len()];
    let has_loads = !routes.bodies[root].moves.loads.items.is_empty();
    let mut has_one_end = !context.options.trace;
    for strand in order(&nodes.bodies[root], &strands[root], &routes.bodies[root]) {
        has_one_end &= emitter.item == 0 || emitter.hands_over;
        queues[partitions[strand as usize] as usize].push(emitter.here());
        let sites = by_strand.get(strand);
        let saves =
            has_loads && emitter.load(root, strand)? && !emitter.written(root, strand).is_empty();
        for (index, &site) in sites.iter().enumerate() {
            emitter.site(root, site, index + 1 == sites.len() && !saves, None)?;
        }
        if saves {
            emitter.save(root, strand, last)?;
        }
        emitter.item += 1;
    }
    if partitions.is_empty() {
        queues[0].push(emitter.here());
        emitter.bare(last)?;
    }
    let (items, is_pinned) = (partitions.len().max(1), nodes.bodies[root].is_pinned);
    let is_brief = is_pinned
        && partitions == &[0]
        && routes.bodies[root].tallies.is_none()
        && !nodes.inputs.has_ports
        && *span_ns <= BRIEF_NS
        || partitions.is_empty();

    let Emitter {
        operands,
        mut image,
        relocations,
        staged,
        steps,
        node_items,
        is_chained,
        ..
    } = emitter;
    let bank_bytes = operands.bank_bytes.next_multiple_of(128);
    let mut header = Header {
        items: items as u32,
        bank_bytes: bank_bytes as u64,
        ..Header::zeroed()
    };
    for (partition, starts) in (0..).zip(&queues).filter(|(_, starts)| !starts.is_empty()) {
        header.queues[header.queue_count as usize] = QueueEntry {
            partition,
            items: starts.len() as u32,
            table: image.len() as u64,
        };
        header.queue_count += 1;
        image.extend_from_slice(cast_slice(starts));
    }
    if !staged.is_empty() {
        header.staged = append_bits(&mut image, &staged);
    }
    image[..size_of::<Header>()].copy_from_slice(bytes_of(&header));
    image.resize(image.len().next_multiple_of(16), 0);
    let constants = image.len() as u64;
    relocations
        .iter()
        .for_each(|&at| relocate(&mut image, at, constants));
    image.extend_from_slice(&operands.constants);
    // A block reads a whole excerpt from any step on, and in a long item asks for one more.
    let is_long = image.len() > EXCERPT_BYTES - STEP_BYTES;
    image.resize(image.len() + (1 + usize::from(is_long)) * EXCERPT_BYTES, 0);
    limits::check("bytes in a plan", image.len(), limits::PLAN_BYTES)?;
    Ok(Program {
        image,
        relocations,
        bank_bytes,
        bank_words: routes.bank.words,
        edges: node_edges(&nodes, edges),
        inputs: nodes.inputs,
        nodes: nodes.info,
        node_items,
        steps,
        traced: routes.traced,
        items,
        partition: (header.queue_count == 1).then_some(header.queues[0].partition),
        is_pinned,
        is_brief,
        // Only the items of one queue have a last.
        has_one_end: has_one_end && header.queue_count == 1,
        is_chained,
        costs: nodes.costs,
        moved: routes.moved,
        notes: routes.notes,
        unmoved: routes.unmoved,
    })
}

/// The order in which the graph's own `strands` become items. A pinned body has a block for each, and so may
/// have any. So a strand that alone ends with no signal goes last, where it can be the [one end](Program::has_one_end).
fn order(body: &Body<'_>, strands: &Strands, routes: &BodyRoutes) -> Vec<u32> {
    let mut order = Vec::from_iter(0..strands.partitions.len() as u32);
    let is_end = |&strand: &u32| {
        let last = strands.by_strand.get(strand).last();
        last.is_none_or(|&site| routes.signals.get(site).is_empty())
    };
    if body.is_pinned
        && let [end] = Vec::from_iter(order.iter().copied().filter(is_end).take(2))[..]
    {
        order[end as usize..].rotate_left(1);
    }
    order
}

/// The edges between nodes, from and to.
fn node_edges(nodes: &Nodes<'_>, edges: &[Edges]) -> Vec<[u32; 2]> {
    let mut pairs = Vec::new();
    let bodies = nodes.bodies.iter().zip(edges);
    for (body, edges) in bodies.filter(|(_, edges)| !edges.predecessors.items.is_empty()) {
        for (operation, index) in body.operations.iter().zip(0..) {
            for &earlier in edges.predecessors.get(index) {
                let earlier = &body.operations[earlier as usize];
                if earlier.node != operation.node
                    && !earlier.work.is_test()
                    && !operation.work.is_test()
                {
                    pairs.push([earlier.node, operation.node]);
                }
            }
        }
    }
    pairs
}

/// Appends the bits of [`Header::staged`], and gives their offset.
fn append_bits(image: &mut Vec<u8>, staged: &[usize]) -> u64 {
    let start = image.len();
    image.resize(start + (start + EXCERPT_BYTES).div_ceil(16 * 8), 0);
    for quad in staged.iter().map(|at| at / 16) {
        image[start + quad / 8] |= 1 << (quad % 8);
    }
    start as u64
}
