//! Loops and branches.

use crate::graph::{Settings, perennial_graph, perennial_node, perennial_node_options};
use crate::objects::{get, optional};
use crate::raw::{self, required};
use crate::region::{cell, perennial_region};
use crate::status::{Failure, Result, guard, perennial_status};
use crate::values::perennial_param;
use perennial::{Graph, Scalar};
use std::mem::MaybeUninit;

/// Two whole buffers of one type and length that exchange their contents after each iteration. So a
/// body that reads `a` and writes `b` leaves its latest result in `a`.
#[repr(C)]
pub struct perennial_swap {
    /// One of them.
    pub a: *mut perennial_region,
    /// The other.
    pub b: *mut perennial_region,
}

/// How a loop runs. `while_set`, `until_set` and `count_into` are each one 32-bit integer, or null.
#[repr(C)]
pub struct perennial_loop {
    /// How many times it runs. With a condition, this is the limit.
    pub count: u32,
    /// A parameter of `uint32_t` to use in place of `count`.
    pub count_from: *mut perennial_param,
    /// It runs while this is not zero, which is tested before each iteration.
    pub while_set: *mut perennial_region,
    /// Or it runs until this is not zero, which is tested after each.
    pub until_set: *mut perennial_region,
    /// Where the number of iterations that ran is written.
    pub count_into: *mut perennial_region,
    /// The buffers that it swaps.
    pub swaps: *const perennial_swap,
    /// How many pairs there are.
    pub swap_count: usize,
}

impl perennial_loop {
    fn count(&self) -> Result<Scalar<u32>> {
        Ok(match optional(self.count_from, "count_from")? {
            Some(param) if param.0.element().name() == "i32" => {
                let problem = "is signed, and a negative count would mean billions: use `uint32_t`";
                return Err(Failure::of("count_from", problem));
            }
            Some(param) => (&param.integer("count_from")?).into(),
            None => self.count.into(),
        })
    }
}

/// Adds a loop of the nodes that `body` has now.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perennial_graph_add_loop(
    graph: *mut perennial_graph,
    body: *mut perennial_graph,
    how: Option<&perennial_loop>,
    options: Option<&perennial_node_options>,
    node: Option<&mut MaybeUninit<perennial_node>>,
) -> perennial_status {
    guard(|| {
        let (graph, body) = (get(graph, "graph")?, get(body, "body")?.snapshot());
        let how = required(how, "how")?;
        // SAFETY: C gives valid strings.
        let settings = unsafe { Settings::of_other(options) }?;
        let pair = |swap: &perennial_swap| match (get(swap.a, "a")?, get(swap.b, "b")?) {
            (a, b) if a.element() == b.element() => Ok((a, b)),
            _ => Err(Failure::of("b", "is of another type than `a`")),
        };
        // SAFETY: C gives a valid array.
        let swaps = unsafe { raw::each(how.swaps, how.swap_count, "swaps", pair) }?;
        let optional_cell = |region: *mut perennial_region, name| {
            (!region.is_null()).then(|| cell(region, name)).transpose()
        };
        let while_set = optional_cell(how.while_set, "while_set")?;
        let until_set = optional_cell(how.until_set, "until_set")?;
        let count_into = optional_cell(how.count_into, "count_into")?;
        let (count, fill) = (how.count()?, |inner: &mut Graph| *inner = body);
        graph.add(node, |graph| {
            let mut added = match (while_set, until_set) {
                (None, None) => graph.repeat(count, fill),
                (Some(cell), None) => graph.repeat_while(&cell, count, fill),
                (None, Some(cell)) => graph.repeat_until(&cell, count, fill),
                _ => return Err(Failure::of("how", "has both `while_set` and `until_set`")),
            };
            for (a, b) in swaps {
                added = added.swap_any(&a, &b)?;
            }
            if let Some(cell) = count_into {
                added = added.count_into(&cell);
            }
            if let Some(name) = settings.name {
                added = added.name(name);
            }
            if let Some(partition) = settings.partition {
                added = added.on(partition);
            }
            Ok(added.id())
        })
    })
}

/// Adds a branch that runs `then` if `condition`, one 32-bit integer, is not zero. Else it runs
/// `otherwise`, which may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perennial_graph_add_if(
    graph: *mut perennial_graph,
    condition: *mut perennial_region,
    then: *mut perennial_graph,
    otherwise: *mut perennial_graph,
    options: Option<&perennial_node_options>,
    node: Option<&mut MaybeUninit<perennial_node>>,
) -> perennial_status {
    guard(|| {
        let (graph, condition) = (get(graph, "graph")?, cell(condition, "condition")?);
        let then = get(then, "then")?.snapshot();
        let otherwise = optional(otherwise, "otherwise")?.map(|arm| arm.snapshot());
        // SAFETY: C gives valid strings.
        let settings = unsafe { Settings::of_other(options) }?;
        graph.add(node, |graph| {
            let otherwise = |arm: &mut Graph| *arm = otherwise.unwrap_or_default();
            Ok(settings.apply(graph.if_else(&condition, |arm| *arm = then, otherwise)))
        })
    })
}

/// Adds a branch that runs the arm whose index is `selector`, one 32-bit integer, if there is such an arm.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perennial_graph_add_switch(
    graph: *mut perennial_graph,
    selector: *mut perennial_region,
    arms: *const *mut perennial_graph,
    count: u32,
    options: Option<&perennial_node_options>,
    node: Option<&mut MaybeUninit<perennial_node>>,
) -> perennial_status {
    guard(|| {
        let (graph, selector) = (get(graph, "graph")?, cell(selector, "selector")?);
        let snapshot = |&arm: &*mut perennial_graph| Ok(get(arm, "arm")?.snapshot());
        // SAFETY: C gives a valid array.
        let arms = unsafe { raw::each(arms, count as usize, "arms", snapshot) }?;
        // SAFETY: C gives valid strings.
        let settings = unsafe { Settings::of_other(options) }?;
        let fill = |index: u32, arm: &mut Graph| arm.clone_from(&arms[index as usize]);
        graph.add(node, |graph| {
            Ok(settings.apply(graph.switch(&selector, count, fill)))
        })
    })
}
