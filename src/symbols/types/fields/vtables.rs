//! Types that only a table of functions can tell: a C++ object's own class, what a `std::function`
//! or a Rust `dyn` holds, and the future that a task runs.

use gimli::constants as dw;

use super::contents::{Arrangement, Contents};
use super::{library, naming};
use crate::symbols::binary::Binary;
use crate::symbols::dwarf::{Entry, Language, MAX_LINKS, Storage};
use crate::symbols::names::{self, stem};
use crate::symbols::types::layout::{self, Layouts};

/// How many of a vtable's functions are tried for one that belongs to its own class.
const SLOTS_TRIED: u64 = 32;
/// The words of the table that a tokio task's header points to.
const TASK_SLOTS: u64 = 8;

/// The functions in a table's first slots, each with the name of its symbol.
fn functions(binary: &Binary, table: u64, slots: u64) -> impl Iterator<Item = (u64, String)> {
    let starts = (0..slots).filter_map(move |slot| binary.word(table.checked_add(8 * slot)?));
    starts.filter_map(|start| Some((start, function_name(binary, start)?)))
}

fn function_name(binary: &Binary, start: u64) -> Option<String> {
    let symbol = binary.functions().covering(start).filter(|symbol| symbol.start == start)?;
    Some(names::demangle(&symbol.name()))
}

fn function_entry(binary: &Binary, start: u64) -> Option<Entry<'_>> {
    binary.calls(start).last()?.entry
}

/// The C++ object that begins with a pointer into a class's vtable.
pub fn object(binary: &Binary, table: u64, layouts: &mut Layouts) -> Option<Contents> {
    let name = names::class_of_vtable(&binary.variables(Storage::Global).covering(table)?.name())?;
    let is_member = |function: &str| function.strip_prefix(&name).is_some_and(|rest| rest.starts_with("::"));
    let mut members = functions(binary, table, SLOTS_TRIED).filter(|(_, function)| is_member(function));
    let class = members.find_map(|(start, _)| layouts.defined(function_entry(binary, start)?.scope()?));
    let described = class.and_then(|class| match class.name() {
        Some(own) if library::is_shared_block(stem(&own)) => shared_block(class, layouts),
        _ => Contents::of(class, Language::Cpp, 0, Arrangement::One, layouts),
    });
    Some(described.unwrap_or_else(|| Contents::named(&bare_class_name(&name))))
}

/// The name of a class that debug info does not describe, in which `make_shared` is still known.
fn bare_class_name(class: &str) -> String {
    let class = names::without_std(class);
    let shared = class.split_once('<').filter(|(template, _)| library::is_shared_block(template));
    let held = shared.and_then(|(_, rest)| Some(names::split_arguments(rest)?.0.first()?.to_string()));
    held.map_or(class, |held| format!("shared_ptr<{held}>"))
}

fn shared_block(class: Entry, layouts: &mut Layouts) -> Option<Contents> {
    let value = layout::type_parameters(class).next()?.target()?;
    let counts = layouts.size(class, MAX_LINKS)?.checked_sub(layouts.size(value, MAX_LINKS)?)?;
    let contents = Contents::of(value, Language::Cpp, counts - counts % 8, Arrangement::One, layouts)?;
    Some(Contents { name: format!("shared_ptr<{}>", contents.name).into(), ..contents })
}

/// What a `std::function` holds, given the function that manages it.
pub fn functor(binary: &Binary, manager: u64, layouts: &mut Layouts) -> Option<Contents> {
    function_name(binary, manager).filter(|name| name.ends_with("::_M_manager"))?;
    let handler = layouts.defined(function_entry(binary, manager)?.scope()?)?;
    let functor = layouts.defined(layout::type_parameters(handler).last()?.target()?)?;
    let name = naming::owner(functor, functor)?.into();
    let value_size = layouts.size(functor, MAX_LINKS);
    Some(Contents {
        name,
        value: Some(layout::TypeId::new(functor, Language::Cpp)),
        value_size,
        ..Contents::named("")
    })
}

/// What a Rust `dyn` holds. `expected` is what its pointer's type says, such as that counts come first.
pub fn trait_object(
    binary: &Binary,
    table: u64,
    expected: Option<&Contents>,
    layouts: &mut Layouts,
) -> Option<Contents> {
    let variable = binary.static_variable(Storage::Global, table).filter(|(start, _)| *start == table);
    let value = variable.and_then(|(_, variable)| variable.target()?.reference(dw::DW_AT_containing_type));
    let mut contents = match value {
        Some(value) => {
            let alignment = value.number(dw::DW_AT_alignment).unwrap_or(1).clamp(1, 1 << 30);
            let start = expected.map_or(0, |expected| expected.start.next_multiple_of(alignment));
            Contents::of(value, Language::Rust, start, Arrangement::One, layouts)?
        }
        None => {
            let (_, destructor) = functions(binary, table, 1).next()?;
            let dropped = destructor.strip_prefix("core::ptr::drop_in_place")?.trim_start_matches(':');
            Contents::named(&names::tidy_rust(dropped.strip_prefix('<')?.strip_suffix('>')?))
        }
    };
    if let Some(pointer) = expected.map(|expected| &expected.name).filter(|name| !name.is_empty()) {
        contents.name = format!("{pointer}<{}>", contents.name).into();
    }
    Some(contents)
}

/// The tokio task whose header points to a table. It is named after its future.
pub fn task(binary: &Binary, table: u64, layouts: &mut Layouts) -> Option<Contents> {
    let is_poll = |name: &str| stem(name).trim_end_matches(':') == "tokio::runtime::task::raw::poll";
    let (poll, _) = functions(binary, table, TASK_SLOTS).find(|(_, name)| is_poll(name))?;
    let described = function_entry(binary, poll).and_then(|poll| {
        // The task's cell has the same generic arguments as the function.
        let cell = format!("Cell{}", poll.name()?.strip_prefix("poll")?);
        let cell = layouts.class_named(poll, &["tokio", "runtime", "task", "core", &cell])?;
        let future = layout::type_parameters(poll).next()?.target()?;
        let name = format!("task {}", future_name(future, MAX_LINKS)?).into();
        Some(Contents { name, ..Contents::of(cell, Language::Rust, 0, Arrangement::One, layouts)? })
    });
    Some(Contents {
        arrangement: Arrangement::Task,
        ..described.unwrap_or_else(|| Contents::named("tokio task"))
    })
}

/// The async function that a future runs, through wrappers such as `Pin<Box<…>>`.
fn future_name(future: Entry, depth: usize) -> Option<String> {
    let name = future.name()?;
    if naming::is_future(&name) {
        return naming::enclosing_function(future);
    }
    let inner = layout::type_parameters(future).next().unwrap_or(future).target();
    let inner = inner
        .filter(|_| name.contains("{async_"))
        .and_then(|inner| future_name(inner, depth.checked_sub(1)?));
    inner.or_else(|| Some(stem(&name).to_owned()))
}
