//! Graphs, built from the inside out: a loop or a branch is given its finished bodies.

use crate::channel::{Mailbox, Outbox};
use crate::data::{Arg, Param, Region, value};
use crate::error::OrRaise;
use crate::runtime::Runtime;
use crate::wait;
use perennial::{Node, Scalar};
use pyo3::prelude::*;

#[pyclass(frozen)]
pub struct Call(pub perennial::Call);

#[pymethods]
impl Call {
    #[new]
    fn new(runtime: &Runtime, name: &str, arguments: Vec<PyRef<'_, Arg>>) -> PyResult<Self> {
        let arguments = arguments.iter().map(|argument| argument.0.clone());
        let call = perennial::Call::new(runtime.module, name, arguments);
        call.map(Self).or_raise()
    }
}

#[pyclass(frozen)]
pub struct NodeId(perennial::NodeId);

/// What any node can be given: a name and a partition.
type Labels = (Option<String>, Option<String>);

fn labelled(mut node: Node<'_>, (name, partition): Labels) -> NodeId {
    if let Some(name) = name {
        node = node.name(name);
    }
    if let Some(partition) = partition {
        node = node.on(partition);
    }
    NodeId(node.id())
}

/// What is known of a task's tiles.
#[derive(FromPyObject)]
struct Tiles<'py> {
    /// What decides at run time how many tiles run, if anything does. It is in a tuple because a bare
    /// `None` already stands for the iteration.
    running: Option<(Bound<'py, PyAny>,)>,
    seconds: Option<f64>,
}

/// When a loop ends, and what it does between iterations.
#[derive(FromPyObject)]
struct Repeat<'py> {
    count: Bound<'py, PyAny>,
    while_: Option<PyRef<'py, Region>>,
    until: Option<PyRef<'py, Region>>,
    swaps: Vec<(PyRef<'py, Region>, PyRef<'py, Region>)>,
    count_into: Option<PyRef<'py, Region>>,
}

#[pyclass]
#[derive(Default)]
pub struct Graph(pub perennial::Graph);

impl Graph {
    /// A builder for the body of a loop or a branch, which makes that a copy of this graph.
    fn copy_to(&self) -> impl FnOnce(&mut perennial::Graph) {
        |body| body.clone_from(&self.0)
    }
}

#[pymethods]
impl Graph {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn add(&mut self, call: &Call, tiles: Tiles<'_>, labels: Labels) -> PyResult<NodeId> {
        let mut node = self.0.add(call.0.clone());
        if let Some((running,)) = tiles.running {
            node = node.tiles_from(value(&running)?);
        }
        if let Some(seconds) = tiles.seconds {
            node = node.cost(wait::duration("cost", seconds)?);
        }
        Ok(labelled(node, labels))
    }

    fn edge(&mut self, from: &NodeId, to: &NodeId) {
        self.0.edge(from.0, to.0);
    }

    fn repeat(&mut self, body: &Self, how: Repeat<'_>, labels: Labels) -> PyResult<NodeId> {
        let (name, partition) = labels;
        let count: Scalar<u32> = match how.count.cast::<Param>() {
            Ok(param) => (&param.get().0.cast::<u32>().or_raise()?).into(),
            Err(_) => how.count.extract::<u32>()?.into(),
        };
        let mut repeat = match (how.while_, how.until) {
            (Some(cell), _) => self.0.repeat_while(&cell.cell()?, count, body.copy_to()),
            (_, Some(cell)) => self.0.repeat_until(&cell.cell()?, count, body.copy_to()),
            _ => self.0.repeat(count, body.copy_to()),
        };
        for (a, b) in how.swaps {
            repeat = repeat.swap_any(&a.0, &b.0).or_raise()?;
        }
        if let Some(cell) = how.count_into {
            repeat = repeat.count_into(&cell.cell()?);
        }
        if let Some(name) = name {
            repeat = repeat.name(name);
        }
        if let Some(partition) = partition {
            repeat = repeat.on(partition);
        }
        Ok(NodeId(repeat.id()))
    }

    fn if_else(
        &mut self,
        cell: &Region,
        then: &Self,
        otherwise: &Self,
        labels: Labels,
    ) -> PyResult<NodeId> {
        let node = self
            .0
            .if_else(&cell.cell()?, then.copy_to(), otherwise.copy_to());
        Ok(labelled(node, labels))
    }

    fn switch(
        &mut self,
        cell: &Region,
        arms: Vec<PyRef<'_, Self>>,
        labels: Labels,
    ) -> PyResult<NodeId> {
        let build = |arm, body: &mut _| arms[arm as usize].copy_to()(body);
        let node = self.0.switch(&cell.cell()?, arms.len().try_into()?, build);
        Ok(labelled(node, labels))
    }

    fn receive(
        &mut self,
        mailbox: &Mailbox,
        into: &Region,
        only_new: bool,
        labels: Labels,
    ) -> PyResult<NodeId> {
        let node = self.0.receive_any(&mailbox.inner, &into.0, only_new);
        Ok(labelled(node.or_raise()?, labels))
    }

    fn send(&mut self, from: &Region, outbox: &Outbox, labels: Labels) -> PyResult<NodeId> {
        let node = self.0.send_any(&from.0, outbox.own()?);
        Ok(labelled(node.or_raise()?, labels))
    }

    fn to_dot(&self) -> PyResult<String> {
        self.0.to_dot().or_raise()
    }
}
