//! Names a block's type from its stack alone. `docs/symbols.md` lists the rules.
//!
//! Each frame gives one [`Clue`], worked out once. Typing a block is then a walk outward over the
//! clues of its stack, and a little arithmetic on its size.

mod clue;
mod cpp;
pub mod layout;
mod rust;
mod site;
mod trail;
mod walk;

use std::rc::Rc;

use rustc_hash::FxHashMap;

pub use self::clue::BlockType;
use self::clue::{Clue, Fit};
use self::layout::{Layouts, TypeSummary};
use self::walk::{ClueWalk, WalkProgress};
use super::binary::{Binary, LocatedFunction};
use super::modules::{CodeAddress, OpenedModules};
use super::role;

#[derive(Default)]
pub struct SiteTypes {
    clues: FxHashMap<CodeAddress, Rc<[Clue]>>,
    pub(super) layouts: Layouts,
}

impl SiteTypes {
    /// The type of a block of `size` bytes. `stack` goes from the allocator outward.
    pub(super) fn of(
        &mut self,
        modules: &OpenedModules,
        stack: impl Iterator<Item = CodeAddress>,
        size: u64,
    ) -> Option<BlockType> {
        let mut walk = ClueWalk::default();
        for at in stack {
            let clues = self
                .clues
                .entry(at)
                .or_insert_with(|| clues(modules.open(at.module), at.address, &mut self.layouts));
            for clue in clues.iter() {
                if let WalkProgress::Done(answer) = walk.step(clue, size) {
                    return answer;
                }
            }
        }
        None
    }
}

/// The clues of the functions at a return address, from the innermost up to the first one that ends every
/// walk.
fn clues(binary: &Binary, return_address: u64, layouts: &mut Layouts) -> Rc<[Clue]> {
    let located = binary.locate(return_address);
    let mut clues = Vec::new();
    for (index, frame) in located.iter().enumerate() {
        let inlined = index + 1 < located.len();
        let clue = clue_of_library(frame, inlined, layouts).unwrap_or_else(|| {
            let physical = located.last().and_then(|outermost| outermost.call.entry);
            site::clue(binary, return_address, &frame.call, physical, layouts).unwrap_or(Clue::UNKNOWN)
        });
        let ends_walk =
            matches!(clue, Clue::Guesses { wrapper: false, .. } | Clue::Buffer { container: Some(_), .. });
        clues.push(clue);
        if ends_walk {
            break;
        }
    }
    clues.into()
}

/// The clue of a frame that is recognized by its name or its file. For any other frame, the calling code has
/// to be examined.
fn clue_of_library(frame: &LocatedFunction, inlined: bool, layouts: &mut Layouts) -> Option<Clue> {
    let function = frame.function.as_deref().unwrap_or_default();
    if let Some(file) = frame.call.file.filter(|file| file.ends_with(".rs")) {
        Some(rust::clue(frame, file, inlined, layouts))
    } else if function.ends_with("strdup") || function.ends_with("strndup") {
        Some(Clue::only(TypeSummary::bytes("C string"), Fit::Many, "strdup"))
    } else if role::is_allocator(function) || rust::is_untyped_allocator(function) {
        Some(Clue::ALLOCATOR)
    } else {
        cpp::clue(function, frame.call.entry, layouts)
    }
}
