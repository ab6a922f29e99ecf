//! Weighs the clues of a stack, from the allocator outward, until one settles the block's type.

use super::clue::{BlockType, Clue, ContainerName, Fit, Guess, Rank};
use super::layout::TypeSummary;

/// What the clues of a stack have shown so far.
///
/// Compilers merge the code for types with one layout, and debug info then names just one of those types. The
/// less a function does, the more likely it is to be merged, so a container's outer frames overrule its inner
/// ones.
#[derive(Default)]
pub struct ClueWalk {
    element: Option<TypeSummary>,
    node: Option<Guess>,
    in_vector: bool,
    /// The walk has passed a wrapper of malloc. The wrapper may be a pool that allocates whole slabs, so a
    /// block whose size is a multiple of a type's size is no evidence of an array.
    past_wrapper: bool,
}

/// Whether a walk needs another clue.
pub enum WalkProgress {
    Continue,
    /// The walk is over, and has found this type or none.
    Done(Option<BlockType>),
}

impl ClueWalk {
    /// Takes in the next clue for a block of `block` bytes.
    pub fn step(&mut self, clue: &Clue, block: u64) -> WalkProgress {
        match clue {
            Clue::Buffer { element: None, container: None } => WalkProgress::Continue,
            Clue::Node(node) => {
                self.node = Some(node.clone());
                self.element = None;
                WalkProgress::Continue
            }
            Clue::Buffer { element: Some(element), container } => {
                self.node = None;
                self.element = Some(element.clone());
                self.step_into_container(*container, block)
            }
            _ if self.node.is_some() => {
                WalkProgress::Done(self.node.take().and_then(|node| node.answer_for(block)))
            }
            Clue::Buffer { container, .. } => self.step_into_container(*container, block),
            Clue::Vector(element) => {
                if let Some(outer) = element
                    && self.is_overruled_by(outer)
                {
                    self.element = Some(outer.clone());
                }
                self.in_vector = true;
                WalkProgress::Continue
            }
            _ if self.element.is_some() => {
                let name = if self.in_vector {
                    ContainerName::Around("Vec<", ">")
                } else {
                    ContainerName::Around("", "[]")
                };
                WalkProgress::Done(self.buffer(name, block))
            }
            Clue::Silent => WalkProgress::Continue,
            Clue::Guesses { guesses, wrapper } => self.choose_guess(guesses, *wrapper, block),
        }
    }

    /// A frame that names its container ends the walk.
    fn step_into_container(&mut self, container: Option<ContainerName>, block: u64) -> WalkProgress {
        match container {
            Some(container) => WalkProgress::Done(self.buffer(container, block)),
            None => WalkProgress::Continue,
        }
    }

    /// Whether the element type of an outer frame of `Vec` replaces the one that is known so far.
    fn is_overruled_by(&self, outer: &TypeSummary) -> bool {
        let Some(inner) = &self.element else { return true };
        // Cloning a `Vec<Vec<T>>` allocates the inner vectors under the outer one's frames.
        let is_nested = outer.name.contains(&*inner.name);
        inner.size.is_some() && inner.size == outer.size && !is_nested
    }

    /// Takes the best guess that fits the block, unless an equally good guess names another type.
    fn choose_guess(&mut self, guesses: &[Guess], is_wrapper: bool, block: u64) -> WalkProgress {
        let needs_exact_size = self.past_wrapper || is_wrapper;
        let mut fitting =
            guesses.iter().filter(|guess| guess.fits(block) && (!needs_exact_size || guess.fit == Fit::One));
        let Some(best) = fitting.next() else {
            self.past_wrapper = true;
            return if is_wrapper { WalkProgress::Continue } else { WalkProgress::Done(None) };
        };
        let is_disputed = fitting.any(|other| other.rank == best.rank && other.of.name != best.of.name);
        WalkProgress::Done(if is_disputed { None } else { best.answer_for(block) })
    }

    /// The type of a container's array of the elements that the walk has seen.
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
