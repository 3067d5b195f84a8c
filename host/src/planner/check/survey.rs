//! Checks each node by itself, names it, and lists what a plan is given.

use super::children::{NO_CHILD, children};
use crate::data::{Access, Area, Argument, Datum, Mode, Number, Parameter, Source, Tiling};
use crate::graph::{Call, Kind, Repeat, Statement, Task};
use crate::module::TaskInfo;
use crate::planner::effects::{Effects, Running, Values, Written};
use crate::planner::{Inputs, NodeInfo, Target, tiles};
use crate::{Graph, Result, limits};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

struct Survey<'a> {
    target: &'a Target,
    effects: Effects<'a>,
    parameters: FxHashMap<u64, Arc<Parameter>>,
    /// Where in the module the tasks seen so far are.
    indices: FxHashMap<*const TaskInfo, u16>,
    /// Its flags are set as the nodes are seen.
    inputs: Inputs,
}

/// The result of a check of one node. The caller adds the node's name.
type Checked<T = ()> = std::result::Result<T, String>;

/// Adds up the nodes of `graph`, and refuses it before any is looked at if it is too large or deep.
fn measure(graph: &Graph, depth: usize, nodes: &mut usize) -> Result<()> {
    *nodes += graph.statements.len();
    limits::check("levels of loops and branches", depth, limits::NESTING)?;
    limits::check("nodes in a graph", *nodes, limits::NODES)?;
    limits::check("edges in a plan", graph.edges.len(), limits::EDGES)?;
    for statement in graph.statements.iter() {
        match &statement.kind {
            Kind::Loop(repeat) => measure(&repeat.body, depth + 1, nodes)?,
            Kind::Branch(branch) => {
                for arm in &branch.arms {
                    measure(&arm.body, depth + 1, nodes)?;
                }
            }
            Kind::Task(_) | Kind::Message(_) => {}
        }
    }
    Ok(())
}

pub(in crate::planner) fn survey(
    graph: &Graph,
    target: &Target,
    values: Values<'_>,
) -> Result<(Vec<NodeInfo>, Inputs)> {
    let mut count = 0;
    measure(graph, 0, &mut count)?;
    let mut nodes = Vec::with_capacity(count);
    let mut survey = Survey {
        target,
        effects: Effects::default(),
        parameters: FxHashMap::default(),
        indices: FxHashMap::default(),
        inputs: Inputs::default(),
    };
    survey.effects.values = values;
    survey.effects.enter();
    survey.body(graph, None, None, &mut nodes)?;
    let inputs =
        (survey.inputs).laid_out(survey.effects, survey.parameters.into_values().collect())?;
    Ok((nodes, inputs))
}

impl Survey<'_> {
    fn body(
        &mut self,
        graph: &Graph,
        parent: Option<u32>,
        partition: Option<&Arc<str>>,
        nodes: &mut Vec<NodeInfo>,
    ) -> Result<()> {
        for statement in graph.statements.iter() {
            let number = nodes.len() as u32;
            let what = match &statement.kind {
                Kind::Task(task) => task.call.task.name,
                Kind::Message(message) if message.value.mode == Mode::Read => "send",
                Kind::Message(_) => "receive",
                Kind::Loop(_) => "loop",
                Kind::Branch(_) => "branch",
            };
            let labels = statement.labels();
            let node = nodes.push_mut(NodeInfo {
                name: labels.name.clone(),
                ..NodeInfo::new(number, what, parent)
            });
            let partition = labels.partition.as_ref().or(partition);
            // A loop's own condition is read in its iterations too.
            let outer = match &statement.kind {
                Kind::Loop(repeat) => self.effects.iterations.replace(repeat.count.clone()),
                _ => None,
            };
            self.statement(statement, partition, node)
                .map_err(|problem| node.error(problem))?;
            match &statement.kind {
                Kind::Loop(repeat) => {
                    self.effects.enter();
                    self.body(&repeat.body, Some(number), partition, nodes)?;
                    if let Some(done) = repeat.until() {
                        self.done(done)
                            .map_err(|problem| nodes[number as usize].error(problem))?;
                    }
                    self.effects.iterations = outer;
                    self.end_loop(repeat);
                }
                Kind::Branch(branch) => {
                    let mut arms = Vec::new();
                    for arm in &branch.arms {
                        self.effects.enter();
                        self.body(&arm.body, Some(number), partition, nodes)?;
                        arms.push(self.effects.leave());
                    }
                    // One arm of an `if_else` always runs, but a `switch` may run none.
                    if branch.arms.iter().any(|arm| !arm.if_equal) {
                        let common = arms.into_iter().reduce(Written::intersection);
                        self.effects.keep(common.unwrap_or_default());
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn statement(
        &mut self,
        statement: &Statement,
        partition: Option<&Arc<str>>,
        node: &mut NodeInfo,
    ) -> Checked {
        node.partition = match (&statement.kind, partition) {
            // A loop or a branch needs blocks of its own only if it is empty.
            (Kind::Loop(_) | Kind::Branch(_), None) => self.partition(None).unwrap_or(1),
            (_, None) if !self.target.partitions[0].blocks.is_empty() => 0,
            _ => self.partition(partition)?,
        };
        match &statement.kind {
            Kind::Task(task) => self.task(task, statement.labels().child_partition.as_ref(), node),
            Kind::Message(message) => {
                (self.inputs.is_open_ended, self.inputs.has_ports) = (true, true);
                self.access(&message.place, Running::ALL)
                    .map_err(|_| "its mailbox or outbox belongs to another runtime")?;
                // An untyped value can be an array of the region's elements.
                let len = message.port.words as usize * 4 / message.value.area.element;
                self.elements(&message.value, len, "its value")
            }
            Kind::Loop(repeat) => self.repeat(repeat),
            Kind::Branch(branch) => self.cell(&branch.selector, "its condition"),
        }
    }

    fn partition(&self, name: Option<&Arc<str>>) -> Checked<u32> {
        let partitions = &self.target.partitions;
        let known = || {
            partitions[1..]
                .iter()
                .map(|range| format!("`{}`", range.name))
                .collect::<Vec<_>>()
                .join(", ")
        };
        let found = match name {
            _ if self.target.runtime.is_none() => Ok(0),
            Some(name) => partitions[1..]
                .iter()
                .position(|range| range.name == *name)
                .map(|index| index + 1)
                .ok_or_else(|| match partitions.len() {
                    1 => format!("there is no partition `{name}`: the runtime has none"),
                    _ => format!(
                        "there is no partition `{name}`: the runtime has {}",
                        known()
                    ),
                }),
            None if !partitions[0].blocks.is_empty() => Ok(0),
            None => partitions
                .iter()
                .position(|range| range.lends)
                .ok_or_else(|| {
                    format!(
                        "it names no partition, and every block is reserved for {}",
                        known()
                    )
                }),
        };
        found.map(|index| index as u32)
    }

    fn task(
        &mut self,
        task: &Task,
        child_partition: Option<&Arc<str>>,
        node: &mut NodeInfo,
    ) -> Checked {
        let (mut has_children, mut is_tiled) = (task.child.is_some(), task.tiles.is_some());
        for argument in &task.call.arguments {
            match argument {
                Argument::Region(access) => {
                    tiles::check(access)?;
                    is_tiled |= !matches!(access.area.tiling, Tiling::Whole);
                }
                Argument::Spawner(_) | Argument::Child(_) => has_children = true,
                Argument::Scalar(..) | Argument::Reference(_) => {}
            }
        }
        if let Some(child) = &task.child {
            if task.call.task.foreign.is_some() || child.task.foreign.is_some() {
                return Err("only Rust tasks can spawn children, or be one".into());
            }
            child.regions().try_for_each(tiles::check)?;
        }
        let tiles = if is_tiled {
            tiles::check_together(task)?
        } else {
            1
        };
        if tiles > limits::TILES {
            return Err(format!(
                "it has {tiles} tiles, and the limit is {}",
                limits::TILES
            ));
        }
        node.tiles = tiles as u32;
        let children = if has_children { children(task)? } else { None };
        node.child_partition = match (children, child_partition) {
            (_, None) => node.partition,
            (Some(_), name) => self.partition(name)?,
            (None, _) => return Err(NO_CHILD.into()),
        };
        if let Some(count) = &task.count {
            self.number(count)?;
        }
        let count = task.count.as_deref();
        let known = count.map_or(Some(node.tiles), |count| self.effects.values.of(count));
        let running = Running {
            least: known.unwrap_or(0).min(node.tiles),
            most: known.unwrap_or(node.tiles).min(node.tiles),
            count,
        };
        node.tasks[0] = self.call(&task.call, running)?;
        if let Some(child) = &task.child {
            node.tasks[1] = self.call(child, Running::ANY)?;
        }
        Ok(())
    }

    /// Notes the arguments of `call`, and gives the index of its task.
    #[inline(always)]
    fn call(&mut self, call: &Call, running: Running<'_>) -> Checked<u16> {
        let task = std::ptr::from_ref(call.task);
        let index = match self.indices.get(&task) {
            Some(&index) => index,
            None => self
                .task_index(call)
                .inspect(|&index| _ = self.indices.insert(task, index))?,
        };
        if call.task.foreign.is_some() {
            // A kernel may write through one argument what it reads through a later one. It then reads
            // the old elements, so its reads are noted before its writes.
            let reads = call.regions().filter(|access| access.mode.reads());
            reads.for_each(|access| self.effects.note(access, running));
        }
        for argument in &call.arguments {
            match argument {
                Argument::Region(access) => self.access(access, running)?,
                Argument::Scalar(datum, _) | Argument::Reference(datum) => self.datum(datum),
                Argument::Spawner(_) | Argument::Child(_) => {}
            }
        }
        Ok(index)
    }

    fn task_index(&self, call: &Call) -> Checked<u16> {
        let Some((runtime, tasks)) = self.target.runtime else {
            return Ok(0);
        };
        match call.task.foreign {
            Some(foreign) if foreign.runtime == runtime => return Ok(tasks.len() as u16),
            Some(_) => return Err("its kernel was loaded by another runtime".into()),
            None => {}
        }
        let index = crate::manifest::find(tasks, call.task)?;
        if tasks[index].gpu_only && self.target.is_cpu {
            return Err(format!(
                "the task `{}` is `gpu_only`, and this runtime is on the CPU",
                call.task.name
            ));
        }
        Ok(index as u16)
    }

    #[inline(always)]
    fn access(&mut self, access: &Access, running: Running<'_>) -> Checked {
        if let (Source::Buffer(storage), Some((runtime, _))) =
            (&access.area.source, self.target.runtime)
            && storage.runtime != runtime
        {
            return Err("it uses a buffer of another runtime".into());
        }
        if let Some(shift) = &access.area.shift {
            self.number(&shift.by)?;
        }
        self.inputs.has_wires |= matches!(access.area.source, Source::Wire { .. });
        self.inputs.has_grids |= matches!(access.area.tiling, Tiling::Grid(_));
        self.effects.note(access, running);
        Ok(())
    }

    /// An access to one element.
    fn cell(&mut self, access: &Access, role: &str) -> Checked {
        self.elements(access, 1, role)
    }

    /// An access to the `len` elements of one value.
    fn elements(&mut self, access: &Access, len: usize, role: &str) -> Checked {
        tiles::check(access)?;
        if access.area.len != len || matches!(access.area.source, Source::Wire { .. }) {
            return Err(format!(
                "{role} has to be one element of a buffer, and is {} (use `slice`)",
                describe(&access.area)
            ));
        }
        self.access(access, Running::ALL)
    }

    /// The condition of a `repeat_until`, which can also be on a wire.
    fn done(&mut self, access: &Access) -> Checked {
        if !matches!(access.area.source, Source::Wire { .. }) {
            return self.cell(access, "its condition");
        }
        tiles::check(access)?;
        match access.area.len {
            1 => self.access(access, Running::ALL),
            len => Err(format!(
                "its condition has to be one element, and is {len} of a wire (use `slice`)"
            )),
        }
    }

    fn number(&mut self, number: &Number) -> Checked {
        match number {
            Number::Iteration(None) => {}
            Number::Parameter(parameter) | Number::Iteration(Some(parameter)) => {
                self.inputs.has_counts = true;
                self.datum(&Datum::Parameter(Arc::clone(parameter)));
            }
            Number::Cell(area) if area.shift.is_some() => {
                return Err("a run-time value cannot itself be in a window".into());
            }
            Number::Cell(area) => self.cell(&area.access(Mode::Read), "a run-time value")?,
        }
        Ok(())
    }

    fn datum(&mut self, datum: &Datum) {
        if let Datum::Parameter(parameter) = datum {
            self.parameters
                .entry(parameter.id)
                .or_insert_with(|| Arc::clone(parameter));
        }
    }

    fn repeat(&mut self, repeat: &Repeat) -> Checked {
        self.datum(&repeat.count);
        self.inputs.has_counts |= matches!(repeat.count, Datum::Parameter(_));
        if let Some(condition) = &repeat.condition {
            self.inputs.is_open_ended = true;
            if !condition.is_until {
                self.cell(&condition.cell, "its condition")?;
            }
        }
        if let Some(cell) = &repeat.count_into {
            // It is written after the body, so here it only has to be valid.
            self.effects.enter();
            self.cell(cell, "its count")?;
            self.effects.leave();
        }
        let mut swapped = FxHashSet::default();
        for area in repeat.swaps.iter().flatten() {
            let access = area.access(Mode::Write);
            tiles::check(&access)?;
            if !area.is_all_of_source() || matches!(area.source, Source::Wire { .. }) {
                return Err(format!(
                    "only whole buffers can be swapped, not {}",
                    describe(area)
                ));
            }
            if !swapped.insert(area.source.id())
                || repeat
                    .count_into
                    .as_ref()
                    .is_some_and(|cell| cell.area.source.id() == area.source.id())
            {
                return Err(
                    "a buffer that it swaps is swapped with itself, is also in another swap, or holds its count".into(),
                );
            }
            self.access(&access, Running::ANY)?;
        }
        for pair in repeat.swaps.iter().flat_map(|ring| ring.windows(2)) {
            let (a, b) = (pair[0].len, pair[1].len);
            if a != b {
                return Err(format!("it swaps buffers of {a} and {b} elements"));
            }
        }
        match repeat.swaps.period() as usize {
            ..=limits::PERIOD => Ok(()),
            period => Err(format!(
                "the buffers that it swaps and rotates are all back in their roles after {period} iterations, and the limit is {}",
                limits::PERIOD
            )),
        }
    }

    fn end_loop(&mut self, repeat: &Repeat) {
        // What the body leaves of one buffer of a ring turns up in another, so it counts as read.
        for area in repeat.swaps.iter().flatten() {
            self.effects.note(&area.access(Mode::Read), Running::ALL);
        }
        let written = self.effects.leave();
        let cap = self.effects.values.count(&repeat.count).unwrap_or(0);
        let least = match &repeat.condition {
            Some(condition) => cap.min(condition.is_until.into()),
            None => cap,
        };
        if let Some(last) = least.checked_sub(1) {
            self.effects.keep(written.repeated(last));
        }
        if let Some(cell) = &repeat.count_into {
            self.effects.note(cell, Running::ALL);
        }
    }
}

fn describe(area: &Area) -> String {
    match area.source {
        Source::Wire { .. } => "a wire".into(),
        _ => format!("{} of {} elements", area.len, area.source.len()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Binding;
    use perennial_device::abi::Exchange;
    use perennial_device::manifest::Foreign;

    /// If it did not, it would pass for mending a buffer that a failure has left unfinished.
    #[test]
    fn a_kernel_that_works_in_place_reads_the_old_elements() {
        let task = Box::leak(Box::new(TaskInfo {
            foreign: Some(Foreign {
                runtime: 0,
                number: 0,
            }),
            ..TaskInfo::of::<Exchange>()
        }));
        for modes in [[Mode::Read, Mode::Write], [Mode::Write, Mode::Read]] {
            let (x, mut graph) = (Binding::<u32>::new(4), Graph::new());
            let arguments = modes.map(|mode| Argument::Region(x.area.access(mode)));
            let arguments = arguments.into_iter().collect();
            graph.add(Call { task, arguments });
            let (_, inputs) = survey(&graph, &Target::any(), Values::default()).unwrap();
            assert!(inputs.bindings[0].effect.reads_old);
        }
    }
}
