//! The containers of libstdc++, libc++ and Abseil. Where a member has two names, libstdc++'s comes first.

use gimli::constants as dw;

use super::super::dynamic::{CppLibrary, DynamicSort, TablePlace};
use super::super::probe::{Inside, Probe, WordReader};
use super::super::{Fields, Hold, LiveElements, TypeEvidence, TypeId, WORD_BYTES};
use super::blocks::{self, Buffer, ContainerNodes, SwissTable};
use super::class::Class;
use super::{optional, pointers, reader};
use crate::symbols::dwarf::Entry;
use crate::symbols::names::stem;
use crate::symbols::types::layout;

/// The reader for a C or C++ class, if the class is a known container.
pub fn reader_for(class: &mut Class) -> Option<WordReader> {
    let name = stem(&class.name).to_owned();
    match (&*class.namespace, &*name) {
        ("std", "vector") => vector(class),
        ("std", "basic_string") => gnu_string(class).or_else(|| llvm_string(class)),
        ("std", "deque") => gnu_deque(class).or_else(|| llvm_deque(class)),
        ("std", "list") => list(class),
        ("std", "forward_list") => forward_list(class),
        ("std", "map" | "multimap" | "set" | "multiset") => tree(class),
        ("std", "unordered_map" | "unordered_multimap" | "unordered_set" | "unordered_multiset") => {
            hash_table(class)
        }
        ("__gnu_cxx", "__aligned_membuf" | "__aligned_buffer") => storage(class),
        ("std", "optional") => std_optional(class),
        ("std", "variant") => variant(class),
        ("std", "function") => managed(class, "_M_functor", "_M_manager").or_else(|| llvm_function(class)),
        ("std", "any") => managed(class, "_M_storage|__s|__s_", "_M_manager|__h|__h_"),
        ("std", "shared_ptr") => shared_ptr(class),
        ("std", "weak_ptr") => weak_ptr(class),
        ("std", "unique_ptr" | "_Sp_counted_ptr" | "_Sp_counted_deleter" | "__shared_ptr_pointer")
        | ("boost", "intrusive_ptr" | "scoped_ptr" | "shared_ptr") => pointers(Hold::Owns),
        ("std", "basic_string_view" | "span" | "reference_wrapper") | ("absl", "string_view" | "Span") => {
            pointers(Hold::Borrows)
        }
        ("std" | "__gnu_cxx" | "absl", name) if name.ends_with("iterator") || name == "__wrap_iter" => {
            pointers(Hold::Borrows)
        }
        ("absl", "flat_hash_map" | "flat_hash_set") => abseil_table(class, false),
        ("absl", "node_hash_map" | "node_hash_set") => abseil_table(class, true),
        ("absl", "map_slot_type") => first_alternative(class, "value"),
        // `fopen` does not initialize all the pointers in a `FILE`, so they may be stale.
        ("", "_IO_FILE") => file(class),
        _ => None,
    }
}

fn vector(class: &mut Class) -> Option<WordReader> {
    let start = class.member("_M_start|__begin_")?;
    let end = class.offset("_M_finish|__end_")?;
    let limit = class.offset("_M_end_of_storage|__end_cap_|__cap_")?;
    // `vector<bool>` has iterators in place of pointers.
    let element = class.type_of(start.of.target()?)?;
    let buffer = Buffer::new(class, element)?;
    let start = start.offset;
    reader(move |fields, probe| match probe.offset {
        offset if offset == start => {
            let count = buffer.elements_between(probe, start, end);
            let capacity = buffer.elements_between(probe, start, limit);
            buffer.whole(fields, probe, Some(0), count, capacity)
        }
        offset if offset == end || offset == limit => Inside::BORROWS,
        _ => Inside::Plain,
    })
}

/// The offset of a string's pointer, and the buffer of characters that it points to.
fn string_buffer(class: &mut Class, pointer: &str) -> Option<(u64, Buffer)> {
    let pointer = class.member(pointer)?;
    let character = class.type_of(pointer.of.target()?)?;
    Some((pointer.offset, Buffer::new(class, character)?))
}

/// A short string is stored in `_M_local_buf`. A long string keeps its capacity in the same place.
fn gnu_string(class: &mut Class) -> Option<WordReader> {
    let (pointer, buffer) = string_buffer(class, "_M_p")?;
    let length = class.offset("_M_string_length")?;
    let local = class.offset("_M_local_buf")?;
    reader(move |fields, probe| {
        let is_short = probe.word(pointer) == Some(probe.address.wrapping_add(local));
        if probe.offset == pointer && !is_short {
            let with_terminator = |offset| Some(probe.word(offset)?.saturating_add(1));
            return buffer.whole(fields, probe, Some(0), with_terminator(length), with_terminator(local));
        }
        let text_bytes =
            if is_short { probe.word(length).unwrap_or(0).saturating_mul(buffer.element_bytes) } else { 0 };
        if probe.is_within(local, text_bytes) { Inside::Word(Hold::Scrap) } else { Inside::DEAD }
    })
}

/// Only libc++'s default layout is known. Its words are the capacity, the length and the pointer, and the
/// lowest bit of the capacity is set if the string is on the heap.
fn llvm_string(class: &mut Class) -> Option<WordReader> {
    let (pointer, buffer) =
        string_buffer(class, "__l/__data_").filter(|&(pointer, _)| pointer == 2 * WORD_BYTES)?;
    reader(move |fields, probe| {
        let is_long = probe.word(0).is_none_or(|first| first & 1 == 1);
        if probe.offset != pointer || !is_long {
            return Inside::Word(Hold::Scrap);
        }
        let capacity = probe.word(0).map(|first| first & !1);
        buffer.whole(fields, probe, Some(0), probe.word(WORD_BYTES), capacity)
    })
}

/// The offset of a deque's pointer to its index, the type of the index, and the layout of the chunks.
/// `per_chunk` gives the number of elements in a chunk from the size of one element.
fn deque_parts(class: &mut Class, index: &str, per_chunk: fn(u64) -> u64) -> Option<(u64, TypeId, Buffer)> {
    let index = class.member(index)?;
    let slot = index.of.target()?;
    let pointer = class.type_of(slot)?;
    let element = class.type_of(layout::bare(slot)?.target()?)?;
    let chunk = Buffer::new(class, element)?;
    let index_type = blocks::deque_index(class, pointer, chunk, per_chunk(chunk.element_bytes))?;
    Some((index.offset, index_type, chunk))
}

/// Explains a deque's pointer to its index.
fn index_pointer(fields: &mut Fields, probe: &Probe, index: TypeId, extent: Option<LiveElements>) -> Inside {
    let slots = extent.map_or(1, |extent| extent.capacity);
    let claim = blocks::claim(fields, index, probe.target, slots.saturating_mul(WORD_BYTES), extent);
    let mut claim = blocks::with_length(claim, extent.map(|extent| extent.count));
    if let Some(claim) = &mut claim
        && probe.target.depth == 0
    {
        claim.contents.basis = TypeEvidence::Exact;
    }
    Inside::owns(claim)
}

fn gnu_deque(class: &mut Class) -> Option<WordReader> {
    let (map, index, chunk) = deque_parts(class, "_M_map", gnu_chunk_length)?;
    let mut iterator = |name: &str| {
        let mut offset = |member: &str| class.offset(&format!("{name}/{member}"));
        Some([offset("_M_node")?, offset("_M_first")?, offset("_M_cur")?])
    };
    let ends = [iterator("_M_start")?, iterator("_M_finish")?];
    reader(move |fields, probe| {
        if probe.offset != map {
            return Inside::BORROWS;
        }
        // For each end of the deque, find its slot in the index and its element, counted from slot 0.
        let [start, finish] = ends.map(|[node, first, current]| {
            let slot = probe.word(node)?.wrapping_sub(probe.word(map)?) / WORD_BYTES;
            let before = slot.saturating_mul(gnu_chunk_length(chunk.element_bytes));
            Some((slot, before.saturating_add(chunk.elements_between(probe, first, current)?)))
        });
        let extent = start.zip(finish).map(|((skipped, first), (last, end))| LiveElements {
            first,
            count: end.saturating_sub(first),
            capacity: last + 1,
            skipped,
        });
        index_pointer(fields, probe, index, extent)
    })
}

fn llvm_deque(class: &mut Class) -> Option<WordReader> {
    let (map, index, _) = deque_parts(class, "__map_/__first_", llvm_chunk_length)?;
    let element = class.argument(class.whole, 0)?;
    let per_chunk = llvm_chunk_length(class.fields.size(element)?);
    let begin = class.offset("__map_/__begin_")?;
    let end = class.offset("__map_/__end_")?;
    let start = class.offset("__start_")?;
    let size = class.offset("__size_")?;
    reader(move |fields, probe| {
        if probe.offset != map {
            return Inside::BORROWS;
        }
        let slot = |offset| Some(probe.word(offset)?.wrapping_sub(probe.word(map)?) / WORD_BYTES);
        let extent = slot(begin).and_then(|skipped| {
            let first = skipped.saturating_mul(per_chunk).saturating_add(probe.word(start)?);
            Some(LiveElements { first, count: probe.word(size)?, capacity: slot(end)?, skipped })
        });
        index_pointer(fields, probe, index, extent)
    })
}

/// The number of elements in a chunk of libstdc++'s deque.
fn gnu_chunk_length(element_bytes: u64) -> u64 {
    (512 / element_bytes).max(1)
}

/// The number of elements in a chunk of libc++'s deque.
fn llvm_chunk_length(element_bytes: u64) -> u64 {
    if element_bytes < 256 { 4096 / element_bytes.max(1) } else { 16 }
}

/// A container whose pointer at offset `first` leads to all its nodes. `length` is the offset of their count.
fn linked(nodes: ContainerNodes, first: u64, length: Option<u64>) -> Option<WordReader> {
    reader(move |fields, probe| {
        if probe.offset != first {
            return Inside::Pointers(Hold::Borrows);
        }
        nodes.first(fields, probe, length.and_then(|length| probe.word(length)))
    })
}

fn list(class: &mut Class) -> Option<WordReader> {
    let next = class.offset("_M_next|__next_")?;
    let previous = class.offset("_M_prev|__prev_")?;
    let value = class.argument(class.whole, 0)?;
    let links = next.min(previous);
    let nodes =
        ContainerNodes::after_links(class, value, 2 * WORD_BYTES, &[next - links], &[previous - links])?;
    linked(nodes, next, class.offset("_M_size|__size_alloc_|__size_"))
}

fn forward_list(class: &mut Class) -> Option<WordReader> {
    let first = class.offset("_M_head|__before_begin_")?;
    let value = class.argument(class.whole, 0)?;
    linked(ContainerNodes::after_links(class, value, WORD_BYTES, &[0], &[])?, first, None)
}

fn tree(class: &mut Class) -> Option<WordReader> {
    if let Some(value) = class.inner_argument("_Rb_tree", 1) {
        // A node of libstdc++ begins with its colour, its parent, and its left and right children.
        let nodes = ContainerNodes::after_links(class, value, 32, &[16, 24], &[8])?;
        return linked(nodes, class.offset("_M_header/_M_parent")?, class.offset("_M_node_count"));
    }
    let value = class.inner_argument("__tree", 0)?;
    // A node of libc++ begins with its left and right children, its parent, and one byte for its colour.
    let nodes = ContainerNodes::after_links(class, value, 25, &[0, 8], &[16])?;
    linked(nodes, class.offset("__pair1_|__end_node_")?, class.offset("__pair3_|__size_"))
}

fn hash_table(class: &mut Class) -> Option<WordReader> {
    let first = class.offset("_M_before_begin|__p1_|__first_node_")?;
    let length = class.offset("_M_element_count|__p2_|__size_");
    let nodes = match class.inner_argument("_Hashtable", 1) {
        Some(value) => ContainerNodes::after_links(class, value, WORD_BYTES, &[0], &[])?,
        None => {
            let value = class.inner_argument("__hash_table", 0)?;
            // libc++ keeps the hash between the link and the value.
            ContainerNodes::after_links(class, value, 2 * WORD_BYTES, &[0], &[])?
        }
    };
    let buckets = class.member("_M_buckets|__bucket_list_")?;
    let bucket = class.pointee(buckets).and_then(|bucket| class.type_of(bucket.of))?;
    let index = blocks::buckets(class, bucket)?;
    let buckets = buckets.offset;
    let size = class.size(class.whole)?;
    let rest = linked(nodes, first, length)?;
    reader(move |fields, probe| {
        if probe.offset != buckets {
            return rest(fields, probe);
        }
        // A table with one bucket keeps it within itself.
        if probe.word(buckets).is_some_and(|address| address.wrapping_sub(probe.address) < size) {
            return Inside::BORROWS;
        }
        Inside::owns(Some(fields.contents(index, probe.target.depth, TypeEvidence::Exact).into()))
    })
}

/// Aligned storage, which may or may not hold a value.
fn storage(class: &mut Class) -> Option<WordReader> {
    let of = class.argument(class.whole, 0)?;
    reader(move |_, _| Inside::MaybeValue { of, start: 0 })
}

fn std_optional(class: &mut Class) -> Option<WordReader> {
    let start = class.offset("_M_payload|__val_")?;
    let flag = class.offset("_M_engaged|__engaged_")?;
    let value = class.argument(class.whole, 0)?;
    optional(class, value, start, move |probe| Some(probe.number(flag, 1)? != 0))
}

fn variant(class: &mut Class) -> Option<WordReader> {
    let mut storage = class.member("_M_u|__data")?;
    let start = storage.offset;
    let room = class.size(storage)?;
    let (index, index_bytes) = class.number("_M_index|__index")?;
    // The storage is a recursive union, of the first alternative and of another such union for the rest.
    let mut alternatives = Vec::new();
    while let Some(first) =
        layout::fields(storage.of).find(|member| is_named(*member, ["_M_first", "__head"]))
    {
        let wrapper = class.fields.definition_of(first.target()?)?;
        alternatives.push(class.type_of(layout::first_type_argument(wrapper)?)?);
        let rest = layout::fields(storage.of).find(|member| is_named(*member, ["_M_rest", "__tail"]));
        let Some(rest) = rest.and_then(|rest| class.fields.definition_of(rest.target()?)) else { break };
        storage.of = rest;
        if alternatives.len() > usize::from(u8::MAX) {
            return None;
        }
    }
    reader(move |fields, probe| {
        let Some(index) = probe.number(index, index_bytes) else { return Inside::Plain };
        let Some(&of) = alternatives.get(index as usize) else { return Inside::Word(Hold::Scrap) };
        let size = fields.size(of).unwrap_or(room);
        if probe.is_within(start, size) {
            Inside::Value { of, start }
        } else if probe.offset >= start + size && probe.is_within(start, room) {
            Inside::DEAD
        } else {
            Inside::Word(Hold::Scrap)
        }
    })
}

fn is_named(member: Entry, names: [&str; 2]) -> bool {
    member.name().is_some_and(|name| names.contains(&&*name))
}

/// A `std::function` or a `std::any`. It has storage for a value of any type, and points to a manager
/// function whose debug info reveals that type.
fn managed(class: &mut Class, storage: &str, manager: &str) -> Option<WordReader> {
    let storage = class.member(storage)?;
    let start = storage.offset;
    let room = class.size(storage)?;
    let manager = class.offset(manager)?;
    reader(move |fields, probe| {
        if !probe.is_within(start, room) {
            return Inside::Word(Hold::Scrap);
        }
        let manager = probe.word(manager);
        let function = manager.and_then(|manager| probe.memory.locate(manager));
        let found = function.and_then(|function| fields.dynamic_type(function, TablePlace::Manager));
        match function.zip(found) {
            None if manager == Some(0) => Inside::DEAD,
            Some((_, found)) if found.sort == DynamicSort::InlineValue => match fields.size(found.of) {
                Some(size) if probe.is_within(start, size) => Inside::Value { of: found.of, start },
                _ => Inside::Word(Hold::Scrap),
            },
            Some((function, _)) if probe.offset == start => {
                Inside::owns(fields.claim_by_table(probe.memory, function, TablePlace::Manager, probe.target))
            }
            Some(_) => Inside::Word(Hold::Scrap),
            None => Inside::Word(Hold::Unknown),
        }
    })
}

/// libc++'s `std::function` points to an object with a vtable. A small object lies in the function's own
/// buffer.
fn llvm_function(class: &mut Class) -> Option<WordReader> {
    let pointer = class.offset("__f_/__f_")?;
    let start = class.offset("__buf_")?;
    reader(move |fields, probe| {
        let is_inline = probe.word(pointer) == Some(probe.address.wrapping_add(start));
        if probe.offset == pointer {
            return if is_inline { Inside::BORROWS } else { Inside::Pointers(Hold::Owns) };
        }
        if !is_inline {
            return if probe.word(pointer).is_some() { Inside::DEAD } else { Inside::Word(Hold::Unknown) };
        }
        let table = probe.word(start).and_then(|table| probe.memory.locate(table));
        match table.and_then(|table| fields.dynamic_type(table, TablePlace::StartOfBlock)) {
            Some(found) if probe.offset >= start => Inside::Value { of: found.of, start },
            _ => Inside::Word(Hold::Unknown),
        }
    })
}

/// The control block owns the value. The other pointer only points to that value, or to a part of it.
fn shared_ptr(class: &mut Class) -> Option<WordReader> {
    let counts = class.offset("_M_pi|__cntrl_")?;
    reader(move |_, probe| Inside::Pointers(if probe.offset == counts { Hold::Owns } else { Hold::Points }))
}

fn weak_ptr(class: &mut Class) -> Option<WordReader> {
    let library = if class.member("_M_pi").is_some() { CppLibrary::Gnu } else { CppLibrary::Llvm };
    let counts = class.offset("_M_pi|__cntrl_")?;
    reader(move |_, probe| {
        if probe.offset == counts {
            return Inside::Pointers(Hold::Borrows);
        }
        let has_expired =
            probe.word(counts).is_some_and(|address| library.has_expired(probe.memory, address));
        if has_expired { Inside::DEAD } else { Inside::BORROWS }
    })
}

/// In Abseil's block the control bytes come first, and the slots follow. The extent's `first` holds the
/// distance between the two. If the table `has_nodes`, each slot is an owning pointer to its value.
fn abseil_table(class: &mut Class, has_nodes: bool) -> Option<WordReader> {
    let slots = class.member("slots_")?;
    let control = class.offset("ctrl_")?;
    let size = class.offset("size_")?;
    let capacity = class.offset("capacity_")?;
    if slots.of.tag != dw::DW_TAG_pointer_type {
        return None;
    }
    let mut element = class.type_of(slots.of.target()?)?;
    if has_nodes {
        element = blocks::owning(class, element)?;
    }
    let table = SwissTable::new(class, element, |extent, _, index| index.wrapping_sub(extent.first))?;
    let slots = slots.offset;
    reader(move |fields, probe| {
        if probe.offset != slots {
            return Inside::BORROWS;
        }
        let [Some(slots), Some(control), Some(count), Some(capacity)] =
            [slots, control, size, capacity].map(|offset| probe.word(offset))
        else {
            return table.unmeasured(fields, probe.target);
        };
        let start = probe.target.depth;
        let end = capacity.saturating_mul(table.element_bytes).saturating_add(start);
        let extent = LiveElements { first: slots.wrapping_sub(control), count, capacity, skipped: 0 };
        if extent.first > start {
            return Inside::INCONSISTENT;
        }
        Inside::owns(table.claim(fields, probe.target, start, end, extent))
    })
}

/// A union whose alternatives are all views of one value, which is read as the member `name`.
fn first_alternative(class: &mut Class, name: &str) -> Option<WordReader> {
    let member = class.member(name)?;
    let of = class.type_of(member.of)?;
    reader(move |_, _| Inside::Value { of, start: 0 })
}

/// glibc's `FILE`, of which only the pointer to the buffer counts.
fn file(class: &mut Class) -> Option<WordReader> {
    let buffer = class.offset("_IO_buf_base")?;
    reader(move |_, probe| Inside::Word(if probe.offset == buffer { Hold::Opaque } else { Hold::Scrap }))
}
