//! Turns statements into the operations of a body.

use super::children::children;
use super::units;
use crate::data::{Access, Area, Mode, Source, fresh_id};
use crate::graph::{Branch, Exchange, Kind, Repeat, Swaps, Task};
use crate::planner::context::Context;
use crate::planner::nodes::{Body, Branched, Costs, Looped, Operation, Role, Spawning, Test, Work};
use crate::planner::views::Views;
use crate::planner::{NodeInfo, accesses, tiles};
use crate::{Graph, Result};
use perennial_shared::view::Pool;
use std::ops::Range;
use std::sync::LazyLock;

/// What it is taken to cost to move a value to or from the host, or to exchange a tile of two buffers.
const COPY_NS: u64 = 2_000;
/// The size of such a tile.
const EXCHANGED_BYTES: usize = 16 << 10;

struct Lister<'a, 'g> {
    context: &'a Context<'a>,
    /// The nodes of the statements that are still to come.
    nodes: std::slice::Iter<'a, NodeInfo>,
    views: &'a Views,
    bodies: Vec<Body<'g>>,
    costs: Costs,
}

/// All bodies of `graph`, whose `nodes` have been checked.
pub(super) fn list<'g>(
    graph: &'g Graph,
    nodes: &[NodeInfo],
    views: &Views,
    context: &Context<'_>,
) -> Result<(Vec<Body<'g>>, Costs)> {
    let mut lister = Lister {
        context,
        nodes: nodes.iter(),
        views,
        bodies: Vec::new(),
        costs: Costs::default(),
    };
    let root = lister.body(graph, Role::Root, None, None, Swaps::none())?;
    lister.bodies.push(root);
    Ok((lister.bodies, lister.costs))
}

/// An operation with the partition and the tiles of `node`.
#[inline]
fn operation<'g>(node: &NodeInfo, work: Work<'g>, cost_ns: Option<u64>) -> Operation<'g> {
    Operation {
        node: node.number,
        work,
        partition: node.partition,
        tiles: node.tiles,
        cost_ns,
        units: 0..0,
    }
}

impl<'g> Lister<'_, 'g> {
    /// Makes the body of `graph`, having added the bodies inside it.
    fn body(
        &mut self,
        graph: &'g Graph,
        role: Role,
        owner: Option<&NodeInfo>,
        test: Option<Test<'g>>,
        swaps: &'g Swaps,
    ) -> Result<Body<'g>> {
        let test = |is_last| {
            let test = test.filter(|test| test.is_last == is_last)?;
            Some(operation(owner?, Work::Test(test), Some(0)))
        };
        let mut operations = Vec::with_capacity(graph.statements.len() + 1);
        let mut starts = Vec::with_capacity(graph.statements.len() + 1);
        operations.extend(test(false));
        for statement in graph.statements.iter() {
            starts.push(operations.len() as u32);
            let node = self.nodes.next().expect("each statement has a node");
            match &statement.kind {
                Kind::Task(task) if task.child.is_none() => operations.push(self.task(node, task)),
                Kind::Task(task) => operations.push(self.spawning(node, task)?),
                Kind::Message(message) => {
                    operations.push(operation(node, Work::Message(message), Some(COPY_NS)))
                }
                Kind::Loop(repeat) => self.repeat(node, repeat, &mut operations)?,
                Kind::Branch(branch) => operations.push(self.branch(node, branch)?),
            }
        }
        starts.push(operations.len() as u32);
        operations.extend(test(true));

        let mut is_pinned = true;
        if role == Role::Root {
            (is_pinned, self.costs.has_choice) = units::pinning(&operations, self.context);
        }
        let units = units::split(&mut operations, is_pinned, self.context)?;
        let owner = owner.map(|owner| owner.number);
        Ok(Body {
            role,
            owner,
            graph,
            swaps,
            operations,
            starts,
            units,
            is_pinned,
        })
    }

    #[inline]
    fn task(&mut self, node: &NodeInfo, task: &'g Task) -> Operation<'g> {
        let measured = self.context.options.costs.get(node.number as usize);
        let known = measured.copied().flatten().or(task.cost_ns);
        self.costs.has_guesses |= known.is_none();
        // A loop may be submitted just once, and so never be measured.
        let cost = known.or_else(|| node.parent.and_then(|_| guess_ns(task)));
        operation(node, Work::Task(task), cost)
    }

    fn spawning(&self, node: &NodeInfo, task: &'g Task) -> Result<Operation<'g>> {
        let children = children(task)
            .ok()
            .flatten()
            .expect("the survey has checked the children");
        let first = |partition, count: usize| {
            let Range { start, end } = self.context.blocks(partition);
            start..start + count.max(1).min((end - start) as usize) as u32
        };
        let parents = first(node.partition, node.tiles as usize);
        let takers = first(node.child_partition, children.capacity);
        let mut members: Vec<u32> = parents.clone().chain(takers.clone()).collect();
        members.sort_unstable();
        members.dedup();
        self.context.count_steps(members.len())?;
        let spawning = Spawning {
            task,
            capacity: children.capacity,
            stride: Pool::PAYLOAD as usize + children.payload.next_multiple_of(16),
            parents,
            takers,
            members,
        };
        Ok(operation(node, Work::Spawning(Box::new(spawning)), None))
    }

    /// Adds the operation of a loop, and those that put its swapped buffers back.
    fn repeat(
        &mut self,
        node: &NodeInfo,
        repeat: &'g Repeat,
        operations: &mut Vec<Operation<'g>>,
    ) -> Result<()> {
        let test = repeat.condition.as_ref().map(|condition| Test {
            cell: &condition.cell,
            is_last: condition.is_until,
        });
        let body = self.body(&repeat.body, Role::Loop, Some(node), test, &repeat.swaps)?;
        self.bodies.push(body);
        let body = self.bodies.len() - 1;
        // One member writes the count as it leaves, when others may still be in the body.
        if repeat.count_into.as_ref().is_some_and(|cell| {
            cell.area.shift.is_some()
                || accesses::touches(&self.bodies, body, &cell.area, self.views)
        }) {
            return Err(
                node.error("its count has to go to a fixed element that its body does not use, and that is not its condition")
            );
        }
        let count = repeat.count_into.as_ref().map(|cell| &cell.area);
        if accesses::swaps_a_view(&self.bodies, body, count, self.views) {
            return Err(node.error("a buffer that it swaps overlaps another that it uses"));
        }
        let is_due = |exchange: &Exchange<'_>| {
            repeat
                .fixed_count()
                .is_none_or(|count| exchange.is_due_after(count))
        };
        let exchanges = Vec::from_iter(repeat.swaps.exchanges().filter(is_due));
        let private = || Area::whole(Source::Private { id: fresh_id() }, 4).access(Mode::Write);
        let count = (repeat.count_into.clone()).or_else(|| (!exchanges.is_empty()).then(private));
        let looped = Looped {
            repeat,
            body,
            count: count.clone(),
        };
        let partition = operations
            .push_mut(self.around(node, Work::Loop(Box::new(looped))))
            .partition;
        for (exchange, count) in exchanges.iter().zip(count.iter().cycle()) {
            let task = Task::new(exchange.call(&count.area, EXCHANGED_BYTES));
            operations.push(Operation {
                partition,
                tiles: tiles::of(&task) as u32,
                ..operation(node, Work::Exchange(Box::new(task)), Some(COPY_NS))
            });
        }
        Ok(())
    }

    fn branch(&mut self, node: &NodeInfo, branch: &'g Branch) -> Result<Operation<'g>> {
        // A `switch` with no arms still needs a body, to have a block.
        static EMPTY: LazyLock<Graph> = LazyLock::new(Graph::new);
        let graphs = (branch.arms.iter().map(|arm| &arm.body))
            .chain(branch.arms.is_empty().then_some(&*EMPTY));
        let test = Test {
            cell: &branch.selector,
            is_last: false,
        };
        let arms: Vec<_> = graphs
            .map(|graph| self.body(graph, Role::Arm, Some(node), Some(test), Swaps::none()))
            .collect::<Result<_>>()?;
        let first = self.bodies.len();
        self.bodies.extend(arms);
        let arms = first..self.bodies.len();
        Ok(self.around(node, Work::Branch(Box::new(Branched { branch, arms }))))
    }

    /// The operation of a loop or a branch. It counts as being in the first partition of the work inside it.
    fn around(&self, node: &NodeInfo, work: Work<'g>) -> Operation<'g> {
        let inside = self.bodies[work.inside()]
            .iter()
            .flat_map(|body| &body.operations);
        let partitions = inside
            .filter(|inner| !inner.work.is_test())
            .map(|inner| inner.partition);
        Operation {
            partition: partitions.min().unwrap_or(node.partition),
            ..operation(node, work, None)
        }
    }
}

/// What a tile of `task` would take if it did nothing but touch its share of each region once, if it has any.
fn guess_ns(task: &Task) -> Option<u64> {
    const START_NS: u64 = 150;
    const BYTES_A_NS: usize = 40;
    let regions = task
        .call
        .regions()
        .map(|Access { area, .. }| area.len * area.element);
    let bytes = regions
        .fold(0, usize::saturating_add)
        .checked_div(tiles::of(task))?;
    (bytes != 0).then_some(START_NS + (bytes / BYTES_A_NS) as u64)
}
