//! The statements of a graph, in pages.
//!
//! A full page never moves, so a large graph grows without being copied. And a page is small enough
//! for an allocator to keep for the next graph, where it would map and unmap one large vector.

use super::Statement;
use std::ops::{Index, IndexMut};

/// Statements in a page.
const PAGE: usize = 256;

#[derive(Clone, Default)]
pub(crate) struct Statements {
    /// Each has `PAGE` statements.
    full: Vec<Vec<Statement>>,
    last: Vec<Statement>,
}

impl Statements {
    #[inline]
    pub fn len(&self) -> usize {
        self.full.len() * PAGE + self.last.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Statement> {
        self.full.iter().chain([&self.last]).flatten()
    }

    /// The page to push one more statement to.
    #[inline]
    pub(super) fn open_page(&mut self) -> &mut Vec<Statement> {
        if self.last.len() == PAGE {
            let full = std::mem::replace(&mut self.last, Vec::with_capacity(PAGE));
            self.full.push(full);
        }
        &mut self.last
    }
}

impl Index<usize> for Statements {
    type Output = Statement;

    fn index(&self, index: usize) -> &Statement {
        &self.full.get(index / PAGE).unwrap_or(&self.last)[index % PAGE]
    }
}

impl IndexMut<usize> for Statements {
    fn index_mut(&mut self, index: usize) -> &mut Statement {
        &mut self.full.get_mut(index / PAGE).unwrap_or(&mut self.last)[index % PAGE]
    }
}

#[cfg(test)]
mod tests {
    use super::{PAGE, Statement};
    use crate::Graph;

    #[test]
    fn statements_keep_their_order_across_pages() {
        let number = |statement: &Statement| statement.labels().name.as_ref()?.parse().ok();
        let mut graph = Graph::new();
        for len in 1..=2 * PAGE + 1 {
            graph.repeat(1, |_| ()).name((len - 1).to_string());
            let statements = &graph.statements;
            assert_eq!(statements.len(), len);
            assert!(statements.iter().map(number).eq((0..len).map(Some)));
            assert!((0..len).all(|index| number(&statements[index]) == Some(index)));
        }
    }
}
