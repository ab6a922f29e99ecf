//! Cuts a stack down to the user's own code: from the site that allocates to the outermost caller.

use super::names::{FrameId, Names};
use crate::format::{RawFrame, StackId};
use crate::profile::Stacks;
use crate::symbols::{Role, Wrapping};

/// How many frames without a name an allocator is taken to have, between its entry and malloc.
const NAMELESS_REACH: usize = 3;

/// What is left of a stack after folding, and what was folded away between the allocator and the site.
#[derive(Default)]
pub struct FoldedStack {
    /// The site, and then its callers.
    pub frames: Vec<FrameId>,
    /// The folded frame that the site calls.
    pub via: Option<FrameId>,
    /// The outermost folded frame that belongs to a dependency.
    pub dependency: Option<FrameId>,
    /// The outermost folded frame in a stripped library of the system's, which is that library's entry point.
    pub library_entry: Option<FrameId>,
}

/// A stack's frames, innermost first, which are named only as far as they are read.
struct Unfolded<'a, I> {
    names: &'a mut Names,
    stacks: &'a Stacks,
    unread: I,
    read: Vec<FrameId>,
}

impl Names {
    /// Folds a stack, and keeps the `depth` innermost of the remaining frames. A `depth` of 0 keeps them all.
    pub fn fold(&mut self, stacks: &Stacks, stack: StackId, depth: usize) -> FoldedStack {
        let depth = if depth == 0 { usize::MAX } else { depth };
        let mut unfolded = Unfolded { names: self, stacks, unread: stacks.frames(stack), read: Vec::new() };
        let Some(site) = unfolded.find_site(0) else {
            return FoldedStack {
                frames: unfolded.read.into_iter().take(depth).collect(),
                ..FoldedStack::default()
            };
        };
        let site = unfolded.caller_of_library(site).unwrap_or(site);
        let frames = unfolded.callers_from(site, depth);
        let names = &unfolded.names;
        let outermost_first = || unfolded.read[..site].iter().rev().copied();
        let via = outermost_first().next();
        let library_entry = outermost_first().find(|&frame| names.is_opaque(frame));
        let dependency = outermost_first().find(|&frame| names.role(frame) == Role::Dependency);
        FoldedStack { frames, via, dependency, library_entry }
    }
}

impl<I: Iterator<Item = RawFrame>> Unfolded<'_, I> {
    /// The frame at an index from the innermost. It reads and names more of the stack if it has to.
    fn get(&mut self, index: usize) -> Option<FrameId> {
        while index >= self.read.len() {
            self.read.extend(self.names.expand(self.stacks, self.unread.next()?));
        }
        Some(self.read[index])
    }

    /// If a site is in a stripped library of the system's, finds the site in the user's code that called the library.
    /// There is none in a program that is stripped, or that belongs to the system itself.
    fn caller_of_library(&mut self, site: usize) -> Option<usize> {
        if !self.names.is_opaque(self.read[site]) {
            return None;
        }
        let mut index = site;
        loop {
            index += 1;
            let frame = self.get(index)?;
            match self.names.role(frame) {
                Role::Root => return None,
                Role::User if !self.names.is_opaque(frame) => break,
                _ => {}
            }
        }
        let caller = self.read[index];
        let is_named = self.names.module(caller).is_some() && self.names[caller].function.is_some();
        if is_named { self.find_site(index) } else { None }
    }

    /// The index of the user's innermost frame that is not a wrapper of the allocator, from `first` outward. If the
    /// stack has no such frame, a dependency's frame or a wrapper's stands in.
    fn find_site(&mut self, first: usize) -> Option<usize> {
        // A site that may yet turn out to be a part of an allocator further out.
        let mut tentative: Option<usize> = None;
        // The frame that stands in if the user has no better one.
        let mut fallback = None;
        for index in first.. {
            let Some(frame) = self.get(index) else { break };
            let module = self.names.module(frame);
            let continues_site = tentative.is_some() && self.names.module(self.read[index - 1]) == module;
            match self.names.role(frame) {
                Role::User if module.is_some() => match self.names.wrapping(frame) {
                    Wrapping::ForManyCallers => {
                        tentative = None;
                        fallback = Some(index);
                    }
                    Wrapping::ForOneCaller => tentative = tentative.or(Some(index)),
                    Wrapping::None => {
                        let site = *tentative.get_or_insert(index);
                        if self.names[frame].function.is_some() || index - site >= NAMELESS_REACH {
                            break;
                        }
                    }
                },
                // In a stripped library, what an allocator's entry calls is part of the allocator.
                Role::Library if continues_site && self.names[self.read[index - 1]].function.is_none() => {
                    tentative = None
                }
                _ if tentative.is_some() => break,
                Role::Dependency => fallback = fallback.or(Some(index)),
                Role::Root if fallback.is_some() => break,
                _ => {}
            }
        }
        tentative.or(fallback)
    }

    /// The site and its callers, up to the outermost that is as much the user's as the site is.
    fn callers_from(&mut self, site: usize, depth: usize) -> Vec<FrameId> {
        let own_roles = [Role::User, self.names.role(self.read[site])];
        let mut kept = Vec::new();
        // The frames of libraries since the last own frame. They are kept only if another own frame follows.
        let mut between = Vec::new();
        for index in site.. {
            if kept.len() >= depth {
                break;
            }
            let Some(frame) = self.get(index) else { break };
            match self.names.role(frame) {
                Role::Root => break,
                role if own_roles.contains(&role) => {
                    // How a runtime gets from one future to the next says nothing of the program.
                    if between.iter().any(|&other| self.names[other].is_async_runtime()) {
                        between.clear();
                    }
                    kept.append(&mut between);
                    kept.push(frame);
                }
                _ => between.push(frame),
            }
        }
        kept.truncate(depth);
        kept
    }
}
