//! Hooks `tc_malloc`, `mi_malloc` and their relatives in a shared allocator.
//!
//! The agent does not export these names, since a program may take their presence to mean that the
//! allocator is there. It redirects them where they exist.

#![allow(unsafe_code)]

use super::shaped;
use crate::allocators::{Allocator, MIMALLOC, TCMALLOC};
use crate::loader::{LinkedModule, Redirection, bind_to_itself, redirect};

pub const ALLOCATORS: [&Allocator; 2] = [&TCMALLOC, &MIMALLOC];

/// How many functions are redirected in one pass over the relocations. More would take too much stack.
const BATCH: usize = 32;

/// Hooks the allocator if it is in a library that has no other job, and returns that library.
///
/// # Safety
/// It may run once for each allocator, while no module is half loaded or being unloaded.
pub unsafe fn hook(allocator: &Allocator) -> Option<LinkedModule> {
    // SAFETY: the caller promises that this runs once, and that all modules are fully loaded and stay so.
    // Each function has the shape that the allocator's table gives for its name.
    unsafe {
        let mut modules = LinkedModule::all().enumerate();
        let (index, library) = modules.find(|(_, module)| module.function(allocator.telltale).is_some())?;
        // The executable's calls to its own functions go through no relocation, so it is patched, as a host is.
        let is_executable = index == 0;
        if is_executable || library.is_host() {
            return None;
        }
        let usable_size = library.function(allocator.usable_size);
        // The allocator's functions call one another. Those calls must pass no hook, or a block would count
        // twice.
        bind_to_itself(&library, |name| allocator.functions().any(|(function, _)| function == name));
        let mut redirections = allocator.functions().filter_map(|(name, shape)| {
            let from = library.function(name)?;
            let helper = allocator.helper_of(name).and_then(|helper| library.function(helper));
            Some(Redirection { name, from, to: shaped::claim(shape, from, helper, usable_size)? })
        });
        while redirect::<BATCH>(&mut redirections, Some(&library)) {}
        Some(library)
    }
}
