//! Weighs the clues of a stack, from the allocator outward, until one settles the block's type.

use super::clue::{BlockType, Clue, ContainerName, Fit, Guess, Rank};
use super::layout::TypeSummary;

/// How far a walk has come.
///
/// Compilers merge the code of types with one layout, and debug info then names just one of them.
/// The less a function does, the likelier it is merged, so a container's outer frames overrule its
/// inner ones.
#[derive(Default)]
pub struct ClueWalk {
    element: Option<TypeSummary>,
    node: Option<Guess>,
    in_vector: bool,
    /// The walk has passed a wrapper. That may be a pool, which allocates slabs, so a multiple of
    /// what its caller asked for proves nothing.
    past_wrapper: bool,
}

impl ClueWalk {
    /// The answer, if this clue settles it.
    pub fn step(&mut self, clue: &Clue, block: u64) -> Option<Option<BlockType>> {
        match clue {
            Clue::Buffer { element: None, container: None } => None,
            Clue::Node(node) => {
                (self.node, self.element) = (Some(node.clone()), None);
                None
            }
            Clue::Buffer { element: Some(element), container } => {
                (self.node, self.element) = (None, Some(element.clone()));
                Some(self.buffer((*container)?, block))
            }
            _ if self.node.is_some() => Some(self.node.take().and_then(|node| node.answer_for(block))),
            Clue::Buffer { container, .. } => Some(self.buffer((*container)?, block)),
            Clue::Vector(element) => {
                // Cloning a `Vec<Vec<T>>` allocates the inner vectors under the outer one's frames.
                let overrules = |outer: &&TypeSummary| {
                    self.element.as_ref().is_none_or(|inner| {
                        inner.size.is_some() && inner.size == outer.size && !outer.name.contains(&*inner.name)
                    })
                };
                if let Some(outer) = element.as_ref().filter(overrules) {
                    self.element = Some(outer.clone());
                }
                self.in_vector = true;
                None
            }
            _ if self.element.is_some() => {
                let (before, after) = if self.in_vector { ("Vec<", ">") } else { ("", "[]") };
                Some(self.buffer(ContainerName::Around(before, after), block))
            }
            Clue::Silent => None,
            Clue::Guesses { guesses, wrapper } => {
                let exact = self.past_wrapper || *wrapper;
                let mut fitting =
                    guesses.iter().filter(|guess| guess.fits(block) && (!exact || guess.fit == Fit::One));
                let Some(best) = fitting.next() else {
                    self.past_wrapper = true;
                    return (!wrapper).then_some(None);
                };
                let disputed = fitting.any(|other| other.rank == best.rank && other.of.name != best.of.name);
                Some(best.answer_for(block).filter(|_| !disputed))
            }
        }
    }

    fn buffer(&mut self, container: ContainerName, block: u64) -> Option<BlockType> {
        let of = match (container, self.element.take()) {
            (ContainerName::Around(before, after), element) => {
                element?.renamed(|name| format!("{before}{name}{after}"))
            }
            (ContainerName::Text(_), Some(element)) if element.size != Some(1) => {
                element.renamed(|name| format!("Vec<{name}>"))
            }
            (ContainerName::Text(name), _) => TypeSummary::bytes(name),
        };
        Guess { of, fit: Fit::Many, rule: "container's element", rank: Rank::BEST }.answer_for(block)
    }
}
