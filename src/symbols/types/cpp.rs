//! What the frames of libstdc++ and libc++ say about the type of the block that they allocate.

use super::clue::{Clue, ContainerName, Fit, Guess, Rank};
use super::layout::{self, Layouts, TypeSummary};
use crate::symbols::dwarf::{Entry, Language};
use crate::symbols::names;

/// The clue of a frame, or `None` if the frame is no part of a standard container or allocator.
pub fn clue(function: &str, entry: Option<Entry>, layouts: &mut Layouts) -> Option<Clue> {
    let rest = function.strip_prefix("std::").or_else(|| function.strip_prefix("__gnu_cxx::"))?;
    let rest = rest.trim_start_matches("__detail::").trim_start_matches("pmr::");
    // Each layer's `allocate` returns a `T*`, even where its class is only declared.
    let mut allocated = || {
        if !rest.ends_with("::allocate") && !rest.ends_with("::_M_allocate") {
            return None;
        }
        layouts.describe(layout::pointer_of(entry?)?.target()?, Language::Cpp)
    };
    let container = |container| Some(Clue::Buffer { element: None, container: Some(container) });
    match rest.split(['<', ':']).next()? {
        "__new_allocator" | "new_allocator" | "allocator" | "allocator_traits" | "__alloc_traits" => {
            Some(allocated().map_or(Clue::ALLOCATOR, allocation))
        }
        "__libcpp_allocate" | "__libcpp_operator_new" | "__allocate_at_least" | "__split_buffer" => {
            Some(Clue::ALLOCATOR)
        }
        "string" => container(ContainerName::Text("std::string")),
        "basic_string" => container(ContainerName::Around("basic_string<", ">")),
        "_Bvector_base" => container(ContainerName::Around("vector<bool> of ", "")),
        "_Vector_base" | "vector" => Some(Clue::Buffer {
            element: allocated(),
            container: Some(ContainerName::Around("vector<", ">")),
        }),
        "_Deque_base" if rest.ends_with("_M_allocate_map") => {
            container(ContainerName::Around("deque index of ", ""))
        }
        "_Deque_base" => container(ContainerName::Around("deque<", ">")),
        // libc++ allocates the index here too, which must not read as a deque of pointers.
        "deque" => {
            let element = layout::first_type_argument(entry?.scope()?)?;
            let element = layouts.describe(element, Language::Cpp);
            Some(Clue::Buffer { element, container: Some(ContainerName::Around("deque<", ">")) })
        }
        "make_unique" | "make_unique_for_overwrite" => {
            let made = layout::bare(layout::first_type_argument(entry?)?)?;
            if made.tag == gimli::DW_TAG_array_type {
                let element = layouts.describe(made.target()?, Language::Cpp)?;
                Some(Clue::only(element.renamed(|name| format!("{name}[]")), Fit::Many, "make_unique"))
            } else {
                Some(Clue::only(layouts.describe(made, Language::Cpp)?, Fit::One, "make_unique"))
            }
        }
        _ => None,
    }
}

/// The clue of an allocator for the type `of`. It allocates either a container's private node, or an array.
fn allocation(of: TypeSummary) -> Clue {
    let (name, fit) = match node_name(&of.name) {
        Some(name) => (name, Fit::One),
        None if of.name.contains("_Hash_node_base") || of.name.starts_with("__hash_node_base<") => {
            ("hash table buckets".into(), Fit::Many)
        }
        None => return Clue::Buffer { element: Some(of), container: None },
    };
    Clue::Node(Guess { of: of.renamed(|_| name), fit, rule: "container's node", rank: Rank::BEST })
}

/// Splits a name of the form `template<arguments>`.
fn template_and_arguments(name: &str) -> Option<(&str, Vec<&str>)> {
    let (template, rest) = name.split_once('<')?;
    let (arguments, after) = names::split_arguments(rest)?;
    if after.is_empty() { Some((template, arguments)) } else { None }
}

/// The name to show for a container's private node type, such as `map<int, Row> node`.
fn node_name(name: &str) -> Option<String> {
    let (template, held) = template_and_arguments(name.trim_start_matches("__detail::"))?;
    let value = *held.first()?;
    let keyed = |prefix| match key_and_value(value) {
        Some((key, value)) => format!("{prefix}map<{key}, {value}> node"),
        None => format!("{prefix}set<{value}> node"),
    };
    Some(match template {
        "_Rb_tree_node" | "__tree_node" => keyed(""),
        "_Hash_node" | "__hash_node" => keyed("unordered_"),
        "_List_node" | "__list_node" => format!("list<{value}> node"),
        "_Fwd_list_node" | "__forward_list_node" => format!("forward_list<{value}> node"),
        "_Sp_counted_ptr_inplace" | "__shared_ptr_emplace" => format!("shared_ptr<{value}>"),
        _ => return None,
    })
}

/// A map's nodes hold a pair with a constant key, which gcc and clang spell differently.
fn key_and_value(name: &str) -> Option<(&str, &str)> {
    let (template, pair) = template_and_arguments(name)?;
    let [key, value] = pair[..] else { return None };
    match template {
        "__value_type" | "__hash_value_type" => Some((key, value)),
        "pair" => Some((key.strip_suffix("const").or_else(|| key.strip_prefix("const "))?.trim(), value)),
        _ => None,
    }
}
