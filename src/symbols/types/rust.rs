//! What the frames of Rust's standard library say about the type of the block that they allocate. Each frame
//! is recognized by its source file, and its generic arguments give the type.

use super::clue::{Clue, ContainerName, Fit};
use super::layout::{Layouts, TypeSummary, type_parameters};
use crate::symbols::binary::LocatedFunction;
use crate::symbols::dwarf::{Entry, Language};
use crate::symbols::names;
use crate::symbols::role::Role;

/// The strong and weak counts in front of what an `Rc` or an `Arc` holds.
const COUNTS_BYTES: u64 = 16;

pub fn clue(frame: &LocatedFunction, file: &str, inlined: bool, layouts: &mut Layouts) -> Clue {
    let path = frame.function.as_deref().unwrap_or_default();
    if frame.role != Role::Library {
        let global_allocator = path.contains("GlobalAlloc>::");
        return if global_allocator { Clue::ALLOCATOR } else { Clue::UNKNOWN };
    }
    let name = frame.call.entry.and_then(Entry::name).unwrap_or_default();
    let function = names::stem(&name);
    // LLVM merges these functions across types with one layout, so only their callers know the type.
    let may_be_merged = !inlined && matches!(function, "grow_one" | "grow" | "reserve_rehash");
    let entry = if may_be_merged { None } else { frame.call.entry };
    let mut parameter = || type_argument(entry?, layouts);
    let file_is_in = |part: &str| file.contains(part);
    let buffer = |element, container| Clue::Buffer { element, container };

    if file_is_in("/alloc/src/raw_vec") || file_is_in("/alloc/src/vec/") || file_is_in("/alloc/src/slice.rs")
    {
        Clue::Vector(parameter())
    } else if file_is_in("/alloc/src/collections/vec_deque/") {
        let container = if may_be_merged { None } else { Some(ContainerName::Around("VecDeque<", ">")) };
        buffer(parameter(), container)
    } else if file_is_in("/alloc/src/string.rs") || file_is_in("/alloc/src/str.rs") {
        buffer(None, Some(ContainerName::Text("String")))
    } else if file_is_in("/std/src/sys/os_str/") {
        buffer(None, Some(ContainerName::Text("OsString")))
    } else if file_is_in("/alloc/src/boxed") && function.ends_with("_slice") {
        buffer(None, Some(ContainerName::Around("Box<[", "]>")))
    } else if file_is_in("/alloc/src/boxed") {
        // DWARF describes a slice as its element, so only the function's name tells them apart.
        match first_argument(&name).as_deref() {
            Some("str") => return buffer(None, Some(ContainerName::Text("Box<str>"))),
            Some("Path" | "OsStr" | "CStr" | "Slice") => {
                return buffer(None, Some(ContainerName::Text("Box<[u8]>")));
            }
            Some(slice) if slice.starts_with('[') && !slice.contains(';') => {
                let element = parameter().filter(|element| *element.name != *slice);
                return buffer(element, Some(ContainerName::Around("Box<[", "]>")));
            }
            _ => {}
        }
        parameter().map_or(Clue::Silent, |of| Clue::only(of.renamed(name_of_boxed), Fit::One, "Box"))
    } else if function == "allocate_for_slice" || function == "allocate_for_slice_in" {
        let pointer = if file_is_in("/rc.rs") { "Rc" } else { "Arc" };
        let of = parameter().map(|of| of.renamed(|name| format!("{pointer}<[{name}]>")));
        of.map_or(Clue::UNKNOWN, |of| Clue::only(of, Fit::ManyAfter(COUNTS_BYTES), "shared slice"))
    } else if file_is_in("/hashbrown") && file_is_in("/src/raw") {
        parameter()
            .map_or(Clue::Silent, |of| Clue::only(of.renamed(name_of_table), Fit::SwissTable, "hash table"))
    } else if path.ends_with("Clone>::clone") && !file_is_in("/library/") {
        Clue::UNKNOWN
    } else {
        Clue::Silent
    }
}

/// Whether a function allocates for any type. The library's own copies of these have no lines.
pub fn is_untyped_allocator(function: &str) -> bool {
    ["alloc::raw_vec::RawVecInner", "alloc::alloc::", "hashbrown::raw::RawTableInner"]
        .iter()
        .any(|start| function.starts_with(start))
}

/// The first generic argument in a function's name.
fn first_argument(function: &str) -> Option<String> {
    let (_, after_bracket) = function.split_once('<')?;
    let (arguments, _) = names::split_arguments(after_bracket)?;
    Some(names::tidy_rust(arguments.first()?))
}

/// The type that a generic function has for its parameter `T`.
fn type_argument(function: Entry, layouts: &mut Layouts) -> Option<TypeSummary> {
    if type_parameters(function).next().is_some() {
        let named =
            type_parameters(function).find(|parameter| parameter.name().is_some_and(|name| name == "T"));
        return layouts.describe(named?.target()?, Language::Rust);
    }
    // With line tables only, the arguments are still in the name: `push<app::Event, Global>`.
    let first = first_argument(&function.name()?)?;
    let size = match first.as_str() {
        "Global" => return None,
        // In the helpers that have no `T`, the first argument is a result or a closure.
        _ if first.contains("{closure") || first.starts_with("NonNull<[u8]>") => return None,
        "u8" | "i8" | "bool" => Some(1),
        "u16" | "i16" => Some(2),
        "u32" | "i32" | "f32" | "char" => Some(4),
        "u64" | "i64" | "f64" | "usize" | "isize" => Some(8),
        _ => None,
    };
    Some(TypeSummary { id: None, name: first.into(), size, pointer_bytes: size.map(|_| 0) })
}

/// The name to show for a boxed type. `Rc`, `Arc`, lists, B-trees and tokio's tasks box private types of
/// their own, which are shown under the public names.
fn name_of_boxed(name: &str) -> String {
    let Some((outer, rest)) = name.split_once('<') else { return name.into() };
    match outer {
        "ArcInner" => format!("Arc<{rest}"),
        "RcInner" | "RcBox" => format!("Rc<{rest}"),
        "tokio::runtime::task::core::Cell" => match rest.split_once("::{async_") {
            Some((function, _)) if !function.contains('<') => {
                format!("task {}", function.rsplit("::").next().unwrap_or(function))
            }
            _ => name.into(),
        },
        "Node" => format!("LinkedList<{rest} node"),
        "LeafNode" | "InternalNode" => match rest.strip_suffix(", SetValZST>") {
            Some(key) => format!("BTreeSet<{key}> node"),
            None => format!("BTreeMap<{rest} node"),
        },
        _ => name.into(),
    }
}

/// The name to show for a hash table whose buckets have the type `bucket`.
fn name_of_table(bucket: &str) -> String {
    match bucket.strip_prefix('(').and_then(|pair| pair.strip_suffix(')')) {
        Some(pair) => match pair.strip_suffix(", ()") {
            Some(key) => format!("HashSet<{key}>"),
            None => format!("HashMap<{pair}>"),
        },
        None => format!("HashTable<{bucket}>"),
    }
}
