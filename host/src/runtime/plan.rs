//! A plan, as its user has it.

use super::Core;
use super::image::{Image, Source};
use super::learner::Learner;
use super::shortcuts::Shortcut;
use crate::backend::Place;
use crate::planner::Options;
use crate::{Graph, Result};
use std::fmt;
use std::sync::Arc;

/// The most steps that a plan can have if it is to measure itself. Its twin and its rivals take as much
/// memory again, each.
const LEARNABLE_STEPS: usize = 1 << 18;

/// A graph that has been checked, scheduled and uploaded, to be submitted any number of times.
///
/// Submissions give the results that they would give one after another, and overlap where their
/// buffers allow. A plan keeps its buffers alive, and can be shared between threads. It measures its
/// tasks during its first submissions, and schedules itself again: see [`Shortcut::Replanning`].
#[derive(Clone)]
pub struct Plan {
    pub(crate) core: Arc<Core>,
    /// That of its images' [`Source`]. The copy spares each submission a miss in the host's cache.
    pub(super) id: u64,
    /// The image with which it began. All its images have the same inputs and nodes.
    pub(crate) first: Arc<Image>,
    /// Its learner, if it has one, which lives in the ledger for as long as this.
    pub(super) learner: Option<Arc<Enrolment>>,
}

pub(super) struct Enrolment(Arc<Core>, u64);

impl Drop for Enrolment {
    fn drop(&mut self) {
        if !self.0.process.has_forked() {
            // Its images are dropped after the lock.
            let _learner = self.0.lock().learners.remove(&self.1);
        }
    }
}

impl Plan {
    pub(crate) fn new(core: &Arc<Core>, graph: &Graph, options: Options) -> Result<Self> {
        let allocate = |bytes| core.allocate(bytes, Place::Device);
        let settings = (&core.target, core.switches);
        let first = Arc::new(Image::new(Source::new(graph), options, settings, allocate)?);
        let (program, id) = (&first.program, first.source.id);
        // Where no two runs can be compared, a measurement cannot be shown to beat the user's hints.
        let is_settled = program.inputs.is_open_ended && !program.costs.has_guesses;
        let learns = core.switches.is_on(Shortcut::Replanning)
            && !(first.options.trace || first.options.serial || is_settled)
            && !program.nodes.is_empty()
            && program.steps.len() <= LEARNABLE_STEPS;
        let learner = learns.then(|| {
            let learner = Learner::new(Arc::clone(&first));
            core.lock().learners.insert(id, learner);
            Arc::new(Enrolment(Arc::clone(core), id))
        });
        Ok(Self {
            core: Arc::clone(core),
            id,
            first,
            learner,
        })
    }

    /// The fastest of its images so far.
    pub(crate) fn best(&self) -> Arc<Image> {
        if self.learner.is_none() || self.core.process.has_forked() {
            return Arc::clone(&self.first);
        }
        Arc::clone(self.core.lock().learners[&self.id].best())
    }

    /// A plan of the same graph that records its times, in the same layout.
    pub(crate) fn traced(&self, marks: Option<usize>) -> Result<Self> {
        let options = Options {
            trace: true,
            marks,
            ..self.best().options.clone()
        };
        Self::new(&self.core, &self.first.source.graph, options)
    }

    /// The number of items that blocks claim. A chain, or a graph too small to share out, is one. It may
    /// change when the plan has measured itself.
    #[must_use]
    pub fn items(&self) -> usize {
        self.best().program.items
    }

    /// Says for each node which of its regions are kept in shared memory, passed between blocks or
    /// fetched ahead, and for the others why not, and what would change that. The text is for people, and
    /// may change when the plan has measured itself.
    #[must_use]
    pub fn explain(&self) -> String {
        self.best().program.explain()
    }

    /// The nodes, their edges, the items that run them and the regions that move, in Graphviz's DOT language.
    #[must_use]
    pub fn to_dot(&self) -> String {
        self.best().program.to_dot(true)
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan")
            .field("nodes", &self.first.program.nodes.len())
            .field("items", &self.items())
            .finish()
    }
}
