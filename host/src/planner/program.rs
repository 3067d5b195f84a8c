//! What [`emit`](super::emit) makes: the image, and what the host keeps to explain it.

use super::moves::{Moved, Note, Obstacle};
use super::nodes::Costs;
use super::{Inputs, NodeInfo, Traced};

/// A plan, as pure data.
pub(crate) struct Program {
    pub image: Vec<u8>,
    /// Offsets in the image of words to which the image's address is to be added.
    pub relocations: Vec<usize>,
    pub bank_bytes: usize,
    /// The offsets and values of the words of a new bank that are not zero.
    pub bank_words: Vec<(u32, u64)>,
    pub inputs: Inputs,
    /// In the order in which they were written, loops and branches before their insides.
    pub nodes: Vec<NodeInfo>,
    /// By node: the first and the last item that run it.
    pub node_items: Vec<Option<[u32; 2]>>,
    pub edges: Vec<[u32; 2]>,
    /// The offset and the node of every step, in order.
    pub steps: Vec<[u32; 2]>,
    pub traced: Vec<Traced>,
    pub items: usize,
    pub is_pinned: bool,
    /// The partition of its items, if they have just one.
    pub partition: Option<u32>,
    /// Whether it is short enough for the front block to run.
    pub is_brief: bool,
    /// Whether its last item cannot end until the others have done all their work (rule 6 of the protocol).
    pub has_one_end: bool,
    /// Whether any step takes a short way to the next.
    pub is_chained: bool,
    pub costs: Costs,
    pub moved: Moved,
    /// What became of the regions in each body where data could move, in order of node.
    pub(super) notes: Vec<Note>,
    /// Each other body's loop or branch, or none for the graph itself, and why.
    pub(super) unmoved: Vec<(Option<u32>, Obstacle)>,
}

/// Adds `by` to the word at `at`.
pub(super) fn relocate(image: &mut [u8], at: usize, by: u64) {
    let word = &mut image[at..at + 8];
    word.copy_from_slice(&(bytemuck::pod_read_unaligned::<u64>(word) + by).to_le_bytes());
}

impl Program {
    /// Makes the image right for living at `address`.
    pub fn relocate(&mut self, address: u64) {
        self.relocations
            .drain(..)
            .for_each(|at| relocate(&mut self.image, at, address));
    }
}
