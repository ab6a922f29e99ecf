//! Names a block's type from its stack alone. `docs/symbols.md` lists the rules.
//!
//! Each frame gives one [`Clue`], worked out once. Typing a block is then a walk outward over the
//! clues of its stack, and a little arithmetic on its size.

mod cpp;
mod definitions;
mod layout;
mod location;
mod rust;
mod site;
mod x86;

use std::rc::Rc;

use rustc_hash::FxHashMap;

use self::layout::{Layouts, Type};
use super::binary::{Binary, Located};
use super::{Address, BlockType, Modules, role};

/// What one frame says of the block that was allocated under it.
enum Clue {
    /// Part of a container's code, which may know the elements, the container, both or neither.
    Buffer { element: Option<Type>, container: Option<Container> },
    /// Part of the allocator of a C++ container's nodes.
    Node(Guess),
    /// Part of Rust's `Vec`, on which `String` and others are built.
    Vector(Option<Type>),
    /// Library code that says nothing, though its caller may.
    Silent,
    /// Guesses in order of rank. A `wrapper` returns untyped memory, so its caller may know more.
    Guesses { guesses: Vec<Guess>, wrapper: bool },
}

impl Clue {
    const PLUMBING: Self = Self::Buffer { element: None, container: None };
    const UNKNOWN: Self = Self::Guesses { guesses: Vec::new(), wrapper: false };

    fn only(of: Type, fit: Fit, rule: &'static str) -> Self {
        Self::Guesses { guesses: vec![Guess { of, fit, rule, rank: 0 }], wrapper: false }
    }
}

#[derive(Clone, Copy)]
enum Container {
    /// What stands before and after the element's name.
    Around(&'static str, &'static str),
    /// The name of a container of bytes.
    Text(&'static str),
}

#[derive(Clone)]
struct Guess {
    of: Type,
    fit: Fit,
    rule: &'static str,
    /// Guesses of one rank are equally good, so two that fit and differ leave the block untyped.
    rank: u8,
}

/// Which sizes of block a type explains.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fit {
    One,
    /// A struct that ends in a flexible array.
    AtLeast,
    Many,
    /// Elements after a header, padded to the header's alignment of 8.
    ManyAfter(u64),
    /// A power of two of buckets, each with a control byte, and 16 more of those.
    SwissTable,
}

impl Fit {
    fn holds(self, unit: u64, block: u64) -> bool {
        match self {
            Self::One => block == unit,
            Self::AtLeast => block >= unit,
            Self::Many => block.is_multiple_of(unit),
            Self::ManyAfter(header) => block
                .checked_sub(header)
                .and_then(|rest| rest.checked_rem(unit))
                .is_some_and(|spare| spare == 0 || spare < 8 && block.is_multiple_of(8)),
            Self::SwissTable => (2..48).any(|power| {
                let (buckets, unit) = (1u128 << power, u128::from(unit));
                (buckets * unit).next_multiple_of(16) + buckets + 16 == u128::from(block)
            }),
        }
    }
}

impl Guess {
    /// Only a container's own frames give a type with no size, and they need no check.
    fn fits(&self, block: u64) -> bool {
        self.of.size.is_none_or(|unit| self.fit.holds(unit, block))
    }

    fn answer_for(&self, block: u64) -> Option<BlockType> {
        let array = !matches!(self.fit, Fit::One | Fit::AtLeast);
        let Type { name, size, pointer_bytes } = self.of.clone();
        self.fits(block).then_some(BlockType { name, size, pointer_bytes, array, rule: self.rule })
    }
}

#[derive(Default)]
pub struct Types {
    clues: FxHashMap<Address, Rc<[Clue]>>,
    layouts: Layouts,
}

/// How far a walk has come.
///
/// Compilers merge the code of types with one layout, and debug info then names just one of them.
/// The less a function does, the likelier it is merged, so a container's outer frames overrule its
/// inner ones.
#[derive(Default)]
struct Walk {
    element: Option<Type>,
    node: Option<Guess>,
    in_vector: bool,
    /// It has left a wrapper that may be a pool, whose block is a slab and no array of what its
    /// caller asked for.
    past_wrapper: bool,
}

impl Walk {
    /// The answer, if this clue settles it.
    fn step(&mut self, clue: &Clue, block: u64) -> Option<Option<BlockType>> {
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
                let overrules = |outer: &&Type| {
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
                Some(self.buffer(Container::Around(before, after), block))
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

    fn buffer(&mut self, container: Container, block: u64) -> Option<BlockType> {
        let of = match (container, self.element.take()) {
            (Container::Around(before, after), element) => {
                element?.renamed(|name| format!("{before}{name}{after}"))
            }
            (Container::Text(_), Some(element)) if element.size != Some(1) => {
                element.renamed(|name| format!("Vec<{name}>"))
            }
            (Container::Text(name), _) => Type::bytes(name),
        };
        Guess { of, fit: Fit::Many, rule: "container's element", rank: 0 }.answer_for(block)
    }
}

impl Types {
    pub(super) fn of(
        &mut self,
        modules: &Modules,
        stack: impl Iterator<Item = Address>,
        size: u64,
    ) -> Option<BlockType> {
        let mut walk = Walk::default();
        for at in stack {
            let clues = self
                .clues
                .entry(at)
                .or_insert_with(|| clues(modules.open(at.module), at.address, &mut self.layouts));
            if let Some(answer) = clues.iter().find_map(|clue| walk.step(clue, size)) {
                return answer;
            }
        }
        None
    }
}

/// The clues of a return address, as far out as a walk can go.
fn clues(binary: &Binary, return_address: u64, layouts: &mut Layouts) -> Rc<[Clue]> {
    let located = binary.locate(return_address);
    let mut clues = Vec::new();
    for (index, frame) in located.iter().enumerate() {
        let inlined = index + 1 < located.len();
        let clue = clue_of_library(frame, inlined, layouts).unwrap_or_else(|| {
            let physical = located.last().and_then(|outermost| outermost.call.entry);
            site::clue(binary, return_address, &frame.call, physical, layouts).unwrap_or(Clue::UNKNOWN)
        });
        let last =
            matches!(clue, Clue::Guesses { wrapper: false, .. } | Clue::Buffer { container: Some(_), .. });
        clues.push(clue);
        if last {
            break;
        }
    }
    clues.into()
}

fn clue_of_library(frame: &Located, inlined: bool, layouts: &mut Layouts) -> Option<Clue> {
    let function = frame.function.as_deref().unwrap_or_default();
    if let Some(file) = frame.call.file.filter(|file| file.ends_with(".rs")) {
        Some(rust::clue(frame, file, inlined, layouts))
    } else if function.ends_with("strdup") || function.ends_with("strndup") {
        Some(Clue::only(Type::bytes("C string"), Fit::Many, "strdup"))
    } else if role::is_allocator(function) || rust::is_untyped_allocator(function) {
        Some(Clue::PLUMBING)
    } else {
        cpp::clue(function, frame.call.entry, layouts)
    }
}
