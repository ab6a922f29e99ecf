//! Names classes and fields for paths. Closures, lambdas and futures, whose names the compiler makes up, are
//! named after the functions that they are written in.

use gimli::constants as dw;

use crate::symbols::dwarf::{Entry, Language};
use crate::symbols::names::stem;
use crate::symbols::types::layout;

/// Whether a Rust type is the state of an async function or block.
pub fn is_future(class: &str) -> bool {
    class.starts_with("{async_") || class.starts_with("{coroutine_env")
}

/// The function in which a closure, a lambda or a future is written.
pub fn enclosing_function(class: Entry) -> Option<String> {
    let mut names = class.scopes().filter_map(Entry::name);
    let function = names.find(|name| !name.starts_with('{') && !name.starts_with("operator()"))?;
    Some(stem(&function).to_owned())
}

/// The name before the dot in `Type.field`. An anonymous struct within another struct has none.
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

/// The name after the dot in `Type.field`. An awaited future has none, because the name of its own function
/// comes next in the path.
pub fn field<'a>(member: &'a str, owner: &str, language: Language) -> Option<&'a str> {
    match language {
        Language::Rust if member == "__awaitee" => None,
        // A tuple's fields are `__0` and so on, and what a closure borrows is `_ref__name`.
        Language::Rust => Some(member.strip_prefix("__").or(member.strip_prefix("_ref__")).unwrap_or(member)),
        _ if owner.starts_with("lambda in ") => Some(member.strip_prefix("__").unwrap_or(member)),
        _ => Some(member),
    }
}

/// A readable name for a closure, a lambda or a future. Any other type gets `None`.
pub fn made_up(class: Entry) -> Option<String> {
    match class.name() {
        Some(name) if is_future(&name) => Some(format!("future of {}", enclosing_function(class)?)),
        Some(name) if !name.starts_with("{closure_env") && !name.starts_with("<lambda") => None,
        _ if class.is_class() => owner(class, class),
        _ => None,
    }
}

/// The async function that a future runs. It looks through up to `depth` wrappers, such as `Pin<Box<…>>`.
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

/// The top-level namespace or the crate that a class is declared in.
pub fn outermost_namespace(class: Entry) -> Option<String> {
    class.scopes().last().filter(|scope| scope.tag == dw::DW_TAG_namespace)?.name()
}
