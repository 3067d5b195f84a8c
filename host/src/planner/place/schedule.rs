//! Chooses a block for each unit of a pinned body, with a greedy list schedule.

use super::timing::Placer;
use crate::planner::nodes::{Operation, Role};
use smallvec::SmallVec;
use std::ops::Range;

/// What an edge between two blocks costs, through a counter and through a wire.
const HOP_NS: u64 = 1_100;
const WIRE_NS: u64 = 600;
/// What it costs to hand a submission to several blocks and to gather them again.
const FAN_OUT_NS: u64 = 1_500;

pub(super) struct Schedule {
    /// The operations, in the order in which they run.
    pub order: Vec<u32>,
    /// By unit: its block.
    pub block_of: Vec<u32>,
    /// An estimate of one run.
    pub span_ns: u64,
}

/// Which blocks an operation may share with earlier ones.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sharing {
    /// Any, unless it would then start more than a hop later. That keeps short branches together.
    Busy,
    /// Only those whose last operation it waits for. Each chain then has blocks of its own, which suits long
    /// ones, where being a little late at every step adds up.
    Chains,
}

pub(super) fn schedule(placer: Placer<'_>) -> Schedule {
    let Placer {
        nodes,
        body,
        context,
        ..
    } = placer;
    let order = placer.order();
    let (mut span_ns, mut block_of) = Scheduler::run(placer, &order, Sharing::Busy);
    // Guesses cannot tell which way is the faster.
    if !nodes.costs.has_guesses {
        let apart = Scheduler::run(placer, &order, Sharing::Chains);
        if apart.0 + HOP_NS < span_ns {
            (span_ns, block_of) = apart;
        }
    }

    // Everything on one block is better still if the hops and the fan-out cost more than they save.
    let mut work = body
        .operations
        .iter()
        .filter(|operation| !operation.work.is_test());
    if let Some(partition) = work.clone().next().map(|operation| operation.partition) {
        let only = context.blocks(partition).start;
        let serial_ns = work.clone().fold(0u64, |sum, operation| {
            sum.saturating_add(placer.tile_ns(operation) * u64::from(operation.tiles.max(1)))
        });
        let fits = |operation| {
            placer
                .members(operation)
                .is_none_or(|members| members == [only])
                && operation.partition == partition
                // Tiles that run in turn on a guess could be any number of times slower.
                && (operation.tiles <= 1 || !nodes.costs.has_guesses)
        };
        let gathering_ns = if body.role == Role::Root {
            FAN_OUT_NS
        } else {
            HOP_NS
        };
        if work.all(fits) && serial_ns <= span_ns + gathering_ns {
            block_of.fill(only);
            span_ns = serial_ns;
        }
    }
    Schedule {
        order,
        block_of,
        span_ns,
    }
}

struct Scheduler<'a> {
    placer: Placer<'a>,
    sharing: Sharing,
    /// By block.
    free_at: Vec<u64>,
    /// By operation: when it ends, and where it runs.
    ends: Vec<u64>,
    blocks: Vec<Range<u32>>,
    /// The blocks that were chosen last.
    last: Range<u32>,
    /// By unit.
    block_of: Vec<u32>,
}

/// Each unit of `operation` with its block, if it runs on `blocks`.
fn spread(
    operation: &Operation<'_>,
    blocks: &Range<u32>,
) -> impl Iterator<Item = (u32, u32)> + use<> {
    let (first, width, units) = (
        blocks.start,
        blocks.len() as u64,
        operation.units.len() as u64,
    );
    let block = move |n: u64| first + (n * width / units) as u32;
    operation.units.clone().zip((0..).map(block))
}

/// How well an operation would do on some blocks. Less is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Score {
    start_ns: u64,
    /// Its units that would wait on a counter.
    crossings: usize,
    /// When the first of the blocks is free.
    free_ns: u64,
}

impl<'a> Scheduler<'a> {
    /// Places the operations in this `order`. Gives the time of one run, and the block of each unit.
    fn run(placer: Placer<'a>, order: &[u32], sharing: Sharing) -> (u64, Vec<u32>) {
        let Placer { body, context, .. } = placer;
        let mut scheduler = Self {
            placer,
            sharing,
            free_at: vec![0; context.all_blocks()],
            ends: vec![0; body.operations.len()],
            blocks: vec![0..0; body.operations.len()],
            last: 0..0,
            block_of: vec![0; body.units.len()],
        };
        order.iter().for_each(|&index| scheduler.add(index));
        let span_ns = scheduler.ends.into_iter().max().unwrap_or(0);
        (span_ns, scheduler.block_of)
    }

    /// The units of `operation` that would wait on a counter, if it ran on `blocks`. Only the ends of
    /// each run of producers are looked at.
    fn crossings(&self, operation: &Operation<'_>, blocks: &Range<u32>) -> usize {
        let is_elsewhere = |unit: u32, block: u32| {
            let operation = self.placer.body.operation_of(unit);
            !operation.work.is_test()
                && (self.block_of[unit as usize] != block
                    || self
                        .placer
                        .members(operation)
                        .is_some_and(|members| members.len() > 1))
        };
        let crosses = |&(unit, block): &(u32, u32)| {
            let mut runs = self
                .placer
                .edges
                .dependencies
                .get(unit)
                .iter()
                .filter(|on| on.lag == 0);
            runs.any(|on| is_elsewhere(on.start, block) || is_elsewhere(on.end - 1, block))
        };
        spread(operation, blocks).filter(crosses).count()
    }

    /// The score of operation `index` on `blocks`, and those again.
    fn score(&self, index: u32, blocks: Range<u32>) -> (Score, Range<u32>) {
        let Placer { body, edges, .. } = self.placer;
        let operation = &body.operations[index as usize];
        let crossings = self.crossings(operation, &blocks);
        let edge = match edges.waits_for(operation.units.clone()) {
            _ if crossings != 0 || operation.work.has_members() => HOP_NS,
            (_, []) => 0,
            _ => WIRE_NS,
        };
        let ready = edges.predecessors.get(index).iter().map(|&earlier| {
            let is_local = blocks.len() == 1 && self.blocks[earlier as usize] == blocks;
            self.ends[earlier as usize] + if is_local { 0 } else { edge }
        });
        let free = blocks.clone().map(|block| self.free_at[block as usize]);
        let (start_ns, free_ns) = (
            ready.chain(free).max().unwrap_or(0),
            self.free_at[blocks.start as usize],
        );
        (
            Score {
                start_ns,
                crossings,
                free_ns,
            },
            blocks,
        )
    }

    /// Chooses blocks for operation `index`: beside what it waits for, or where the last operation went, as
    /// far as the [`Sharing`] allows. Otherwise it takes the next blocks along.
    fn choose(&mut self, index: u32, operation: &Operation<'_>) -> (Score, Range<u32>) {
        let all = self.placer.context.blocks(operation.partition);
        let width = operation.units.len().min(all.len()) as u32;
        let fits = |start: &u32| all.start <= *start && start + width <= all.end;
        let score = |start: u32| self.score(index, start..start + width);
        let is_open = |&&earlier: &&u32| {
            let first = self.blocks[earlier as usize].start as usize;
            self.sharing == Sharing::Busy || self.free_at[first] == self.ends[earlier as usize]
        };
        let latest = self.placer.edges.predecessors.get(index).iter().rev();
        let starts =
            (latest.take(4).filter(is_open)).map(|&earlier| self.blocks[earlier as usize].start);
        let last = (self.sharing == Sharing::Busy).then_some(self.last.start);
        let mut near: SmallVec<[u32; 8]> = starts.chain(last).filter(fits).collect();
        near.dedup();
        let apart = score(Some(self.last.end).filter(fits).unwrap_or(all.start));
        let best = near.into_iter().map(score).min_by_key(|best| best.0);
        let best = best.filter(|(near, _)| {
            // Work that leaves its inputs' blocks will have to come back.
            let back = if apart.0.crossings > near.crossings {
                HOP_NS
            } else {
                0
            };
            near.start_ns <= (apart.0.start_ns + back).max(apart.0.free_ns + HOP_NS)
        });
        let best = best.unwrap_or(apart.clone());
        if best.1 == apart.1 || self.last.is_empty() {
            self.last = best.1.clone();
        }
        best
    }

    fn add(&mut self, index: u32) {
        let operation = &self.placer.body.operations[index as usize];
        let (score, blocks) = match self.placer.members(operation) {
            _ if operation.work.is_test() => return,
            Some(members) => self.score(index, members[0]..members[members.len() - 1] + 1),
            None => self.choose(index, operation),
        };
        let end = score.start_ns + self.placer.span_ns(operation);
        self.free_at[blocks.start as usize..blocks.end as usize].fill(end);
        spread(operation, &blocks).for_each(|(unit, block)| self.block_of[unit as usize] = block);
        (self.ends[index as usize], self.blocks[index as usize]) = (end, blocks);
    }
}
