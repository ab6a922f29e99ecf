//! What has to be known of the C++ and Rust libraries' own types, beyond what DWARF says.
//!
//! Most containers keep typed pointers, which are simply followed. The tables here cover those that
//! erase the type, and tell a pointer that owns its block from one that only refers to it.

use super::Claim;
use super::contents::Arrangement;
use crate::symbols::dwarf::Language;

/// The outermost namespaces of libraries whose sources may lie anywhere.
pub const CPP_NAMESPACES: [&str; 6] = ["std", "__gnu_cxx", "boost", "absl", "folly", "tbb"];
pub const RUST_CRATES: [&str; 4] = ["std", "alloc", "core", "hashbrown"];

/// The strong and weak counts in front of what an `Rc` or an `Arc` holds.
pub const COUNTS_BYTES: u64 = 16;

/// A private class whose pointers lead to something other than their type says.
pub struct Erasure {
    /// Which of its template's type arguments the blocks hold.
    pub parameter: usize,
    /// Where in a block the first value begins.
    pub start: u64,
    pub arrangement: Arrangement,
}

/// `class` is a name without its namespaces and arguments, here and below.
pub fn erasure(class: &str) -> Option<Erasure> {
    let (parameter, start, arrangement) = match class {
        // libstdc++
        "_Rb_tree" => (1, 32, Arrangement::Node),
        "_Hashtable" => (1, 8, Arrangement::Node),
        "_List_base" => (0, 16, Arrangement::Node),
        "_Fwd_list_base" => (0, 8, Arrangement::Node),
        // libc++
        "__tree" => (0, 32, Arrangement::Node),
        "__hash_table" | "__list_imp" => (0, 16, Arrangement::Node),
        "__forward_list_base" => (0, 8, Arrangement::Node),
        // Both
        "deque" => (0, 0, Arrangement::Array),
        // Rust
        "RawVec" => (0, 0, Arrangement::Array),
        "RawTable" => (0, 0, Arrangement::Table),
        _ => return None,
    };
    Some(Erasure { parameter, start, arrangement })
}

/// If a member points to an array of pointers to its container's blocks, what that array is called.
pub fn index_name(member: &str) -> Option<&'static str> {
    match member {
        "_M_buckets" | "__bucket_list_" => Some("hash table buckets"),
        "_M_map" | "__map_" => Some("deque index"),
        _ => None,
    }
}

/// Whether a class is raw storage for a value of its first type argument.
pub fn is_storage(class: &str) -> bool {
    matches!(class, "__aligned_membuf" | "__aligned_buffer" | "_Uninitialized")
}

/// Whether a class is the block that `make_shared` allocates, which ends in its first type argument.
pub fn is_shared_block(class: &str) -> bool {
    matches!(class, "_Sp_counted_ptr_inplace" | "__shared_ptr_emplace")
}

/// What the pointer of a Rust `Rc` or `Arc` is called, given the private type that it points to.
pub fn counted_pointer(pointee: &str) -> Option<&'static str> {
    match pointee {
        "ArcInner" => Some("Arc"),
        "RcInner" | "RcBox" => Some("Rc"),
        _ => None,
    }
}

/// A container that users write, after which its blocks are named.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Container {
    /// Its elements lie side by side.
    Buffer,
    /// Its elements lie in nodes.
    Linked,
}

pub fn container(class: &str) -> Option<Container> {
    match class {
        "vector" | "deque" | "basic_string" | "Vec" | "VecDeque" | "String" | "OsString" | "PathBuf"
        | "BinaryHeap" | "HashMap" | "HashSet" => Some(Container::Buffer),
        "map" | "multimap" | "set" | "multiset" | "list" | "forward_list" | "unordered_map"
        | "unordered_multimap" | "unordered_set" | "unordered_multiset" | "BTreeMap" | "BTreeSet"
        | "LinkedList" => Some(Container::Linked),
        _ => None,
    }
}

/// The claim that the pointers inside a library's class have, if the class decides it.
pub fn claim(class: &str, language: Language) -> Option<Claim> {
    let (owners, borrowers): (&[&str], &[&str]) = match language {
        Language::Rust => (
            &["Arc", "Rc", "alloc::boxed::Box", "Bytes", "BytesMut"],
            &["Weak", "Waker", "Iter", "IterMut", "JoinHandle", "AbortHandle", "Notified"],
        ),
        Language::C | Language::Cpp => (
            &["unique_ptr", "shared_ptr", "intrusive_ptr", "function"],
            &["weak_ptr", "enable_shared_from_this", "basic_string_view", "span", "reference_wrapper"],
        ),
    };
    if borrowers.contains(&class) || class.starts_with('&') || class.ends_with("iterator") {
        Some(Claim::Borrows)
    } else {
        (owners.contains(&class) || container(class).is_some()).then_some(Claim::Owns)
    }
}
