//! Recognizes a wrapper of malloc by what it does: it takes a size and returns the block, for many callers.
//!
//! With debug info, a function's signature tells whether it is a wrapper. Without, its machine code is
//! followed.

mod dataflow;

use std::sync::LazyLock;

use gimli::constants as dw;
use regex::Regex;

use super::binary::{Binary, LocatedFunction};
use super::dwarf::{Entry, Language};
use super::types::layout;

/// Whether a function does nothing but obtain a block for its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wrapping {
    None,
    /// The wrapper is called from only one place. It then makes as good a site as its caller, unless the
    /// caller is a wrapper too.
    ForOneCaller,
    ForManyCallers,
}

static ALLOCATOR_NAME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i-u)(alloc(ate)?_?(0|z|zero[a-z]*|aligned|extended|huge)?|memalign)$")
        .expect("the pattern is constant")
});

static SIZE_NAME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i-u)size|bytes|len|amount|^_*(sz|n|count|nmemb)$").expect("the pattern is constant")
});

/// Whether `function`, which is one of the functions at a return address, wraps malloc.
pub fn of(binary: &Binary, return_address: u64, function: &LocatedFunction, inlined: bool) -> Wrapping {
    let named_as_allocator = function.function.as_deref().is_some_and(|name| ALLOCATOR_NAME.is_match(name));
    let start = if inlined { None } else { binary.function_start(return_address.saturating_sub(1)) };
    let wraps = match function.call.entry {
        Some(entry) if entry.language() == Language::Rust => false,
        // A function with a result type or with parameters has full debug info. Line tables give it neither.
        Some(entry) if entry.target().is_some() => has_signature(entry, named_as_allocator),
        Some(entry) if parameters(entry).next().is_some() => false,
        _ if binary.built_by_rustc() => false,
        _ => named_as_allocator || start.is_some_and(|start| dataflow::passes_size_and_block(binary, start)),
    };
    if !wraps {
        return Wrapping::None;
    }
    let has_many_callers = match start {
        Some(start) => !binary.is_called_from_one_place(start),
        None => {
            let in_header =
                function.call.file.is_some_and(|file| file.ends_with(".h") || file.ends_with(".hpp"));
            in_header || function.call.entry.is_some_and(|entry| entry.inlined_instances() > 1)
        }
    };
    if has_many_callers { Wrapping::ForManyCallers } else { Wrapping::ForOneCaller }
}

fn parameters(function: Entry) -> impl Iterator<Item = Entry> {
    function.origins().flat_map(Entry::children).filter(|child| child.tag == dw::DW_TAG_formal_parameter)
}

/// Whether a function takes a size and returns untyped memory. One that returns a pointer to a struct
/// is a constructor, unless its name says otherwise.
fn has_signature(function: Entry, named_as_allocator: bool) -> bool {
    let Some(result) = layout::pointer_of(function) else { return false };
    let is_untyped = result.target().and_then(layout::bare).is_none();
    (is_untyped || named_as_allocator) && parameters(function).any(is_size)
}

/// Whether a parameter is a number, and its name or the name of its type suggests a size.
fn is_size(parameter: Entry) -> bool {
    let Some(of) = parameter.target() else { return false };
    let mut names = layout::aliases(of).chain([parameter]).filter_map(Entry::name);
    layout::bare(of).is_some_and(|bare| bare.tag == dw::DW_TAG_base_type)
        && names.any(|name| SIZE_NAME.is_match(&name))
}
