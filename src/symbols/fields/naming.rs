//! The names of classes and fields as a path shows them, with what compilers make up put into words.

use gimli::constants as dw;

use crate::symbols::dwarf::{Entry, Language, MAX_LINKS};
use crate::symbols::names::stem;
use crate::symbols::types::layout;

/// Whether a Rust type is the state of an async function or block.
pub fn is_future(class: &str) -> bool {
    class.starts_with("{async_") || class.starts_with("{coroutine_env")
}

/// The function in which a closure, a lambda or a future is written.
pub fn enclosing_function(class: Entry) -> Option<String> {
    let scopes = std::iter::successors(class.scope(), |scope| scope.scope()).take(MAX_LINKS);
    let mut names = scopes.filter_map(Entry::name);
    names
        .find(|name| !name.starts_with('{') && !name.starts_with("operator()"))
        .map(|name| stem(&name).to_owned())
}

/// What stands before the dot in `Type.field`. An anonymous struct within another has no such name.
pub fn owner(written: Entry, class: Entry) -> Option<String> {
    let is_lambda = || {
        let is_call = |member: Entry| member.name().is_some_and(|name| name.starts_with("operator()"));
        class.children().any(is_call) || class.scope().is_some_and(|scope| scope.tag == dw::DW_TAG_subprogram)
    };
    match class.name() {
        Some(name) if is_future(&name) => enclosing_function(class),
        Some(name) if name.starts_with("{closure_env") => {
            Some(format!("closure in {}", enclosing_function(class)?))
        }
        Some(name) if !name.starts_with("<lambda") => Some(stem(&name).to_owned()),
        _ if written.tag == dw::DW_TAG_typedef => written.name(),
        _ if is_lambda() => Some(format!("lambda in {}", enclosing_function(class).unwrap_or("?".into()))),
        _ => None,
    }
}

/// What stands after the dot. It is `None` for a future that another awaits, whose own name follows.
pub fn field<'a>(member: &'a str, owner: &str, language: Language) -> Option<&'a str> {
    match language {
        Language::Rust if member == "__awaitee" => None,
        // A tuple's fields are `__0` and so on, and what a closure borrows is `_ref__name`.
        Language::Rust => Some(member.strip_prefix("__").or(member.strip_prefix("_ref__")).unwrap_or(member)),
        _ if owner.starts_with("lambda in ") => Some(member.strip_prefix("__").unwrap_or(member)),
        _ => Some(member),
    }
}

/// The name of a closure, a lambda or a future, for which the compiler has only made one up.
pub fn made_up(class: Entry) -> Option<String> {
    match class.name() {
        Some(name) if is_future(&name) => Some(format!("future of {}", enclosing_function(class)?)),
        Some(name) if !name.starts_with("{closure_env") && !name.starts_with("<lambda") => None,
        _ if class.is_class() => owner(class, class),
        _ => None,
    }
}

/// The async function that a future runs, through wrappers such as `Pin<Box<…>>`.
pub fn future(of: Entry, depth: usize) -> Option<String> {
    let name = of.name()?;
    if is_future(&name) {
        return enclosing_function(of);
    }
    let inner = layout::type_parameters(of).next().unwrap_or(of).target();
    if name.contains("{async_")
        && let Some(found) = inner.and_then(|inner| future(inner, depth.checked_sub(1)?))
    {
        return Some(found);
    }
    Some(stem(&name).to_owned())
}

pub fn outermost_namespace(class: Entry) -> Option<String> {
    let scopes = std::iter::successors(class.scope(), |scope| scope.scope()).take(MAX_LINKS);
    scopes.last().filter(|scope| scope.tag == dw::DW_TAG_namespace)?.name()
}
