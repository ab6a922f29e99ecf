//! The containers of Rust's standard library, and of some crates that most programs have.

use super::super::dynamic::{COUNTS_BYTES, TablePlace};
use super::super::form::PointerSort;
use super::super::probe::{Inside, Probe, WordReader};
use super::super::{Basis, Claim, Contents, Extent, Fields, Hold, Target, TypeId, WORD_BYTES};
use super::blocks::{self, Buffer, Nodes, SwissTable};
use super::class::{Class, ClassPart};
use super::{inline_element, optional, pointers, reader};
use crate::format::Arrangement;
use crate::symbols::dwarf::{Entry, MAX_LINKS};
use crate::symbols::names::stem;
use crate::symbols::types::layout;

pub fn reader_for(class: &mut Class) -> Option<WordReader> {
    if class.namespace.is_empty() {
        return pointer(class);
    }
    let name = stem(&class.name).to_owned();
    match (&*class.namespace, &*class.scope(), &*name) {
        ("alloc", _, "Vec" | "String" | "BinaryHeap" | "VecDeque") | ("std", _, "OsString" | "PathBuf") => {
            vec(class)
        }
        ("std" | "hashbrown", _, "HashMap" | "HashSet" | "HashTable" | "RawTable") => hash_table(class),
        ("alloc", _, "BTreeMap" | "BTreeSet") => btree(class),
        ("alloc", _, "LinkedList") => linked_list(class),
        ("alloc", _, "Arc" | "Rc") => reader(|_, _| Inside::Counted),
        ("alloc", _, "CString") | ("bytes", _, "Bytes" | "BytesMut") => pointers(Hold::Owns),
        ("tokio", _, "JoinHandle") => pointers(Hold::Owns),
        ("std" | "crossbeam_channel", "counter", "Sender" | "Receiver") => pointers(Hold::Owns),
        ("alloc", _, "Weak") | ("core", _, "Waker" | "Iter" | "IterMut") => pointers(Hold::Borrows),
        ("tokio", _, "AbortHandle") | ("tokio", "list", "Tx" | "Rx") => pointers(Hold::Borrows),
        ("core", _, "ManuallyDrop") => perhaps(class, "value"),
        ("std", _, "OnceLock") | ("std", "lazy", "Storage") => perhaps(class, "value"),
        ("std", _, "LazyLock") => perhaps(class, "data"),
        ("std" | "crossbeam_channel", "list", "Slot") => list_channel_slot(class),
        ("std" | "crossbeam_channel", "list", "Channel") => list_channel(class),
        ("std" | "crossbeam_channel", "array", "Channel") => array_channel(class),
        ("tokio", "chan", "Chan") => tokio_channel(class),
        ("smallvec", _, "SmallVec") => small_vec(class),
        ("arrayvec", _, "ArrayVec") => array_vec(class),
        _ => None,
    }
}

fn vec(class: &mut Class) -> Option<WordReader> {
    let pointer = class.offset("ptr")?;
    let length = class.offset("len")?;
    let capacity = class.offset("cap")?;
    let head = class.offset("head");
    let element = class.inner_argument("Vec|VecDeque", 0)?;
    let buffer = Buffer::new(class, element)?;
    reader(move |fields, probe| {
        if probe.offset != pointer {
            return Inside::Plain;
        }
        let first = head.map_or(Some(0), |head| probe.word(head));
        buffer.whole(fields, probe, first, probe.word(length), probe.word(capacity))
    })
}

/// The pointer is to the control bytes, from which the slots are counted backward.
fn hash_table(class: &mut Class) -> Option<WordReader> {
    let control = class.offset("ctrl")?;
    let mask = class.offset("bucket_mask")?;
    let items = class.offset("items")?;
    let element = class.inner_argument("RawTable", 0)?;
    let table = SwissTable::new(class, element, |Extent { capacity, .. }, element_bytes, index| {
        capacity * element_bytes + (capacity - 1 - index)
    })?;
    reader(move |fields, probe| {
        if probe.offset != control {
            return Inside::Plain;
        }
        let Some((mask, count)) = probe.word(mask).zip(probe.word(items)) else {
            return table.unmeasured(fields, probe.target);
        };
        let capacity = mask.wrapping_add(1);
        let depth = probe.target.depth;
        let Some(start) = depth.checked_sub(capacity.saturating_mul(table.element_bytes)) else {
            return Inside::INCONSISTENT;
        };
        if !capacity.is_power_of_two() {
            return Inside::INCONSISTENT;
        }
        let extent = Extent { first: 0, count, capacity, skipped: 0 };
        Inside::owns(table.claim(fields, probe.target, start, depth + capacity + WORD_BYTES, extent))
    })
}

/// A node's extent has its height in `first`. One that is no leaf has pointers to its children at its end.
fn btree(class: &mut Class) -> Option<WordReader> {
    let root = class.member("root/node")?;
    let height = class.offset("root/height")?;
    let length = class.offset("length")?;
    let leaf = class.pointee(root)?;
    let leaf_bytes = class.size(leaf)?;
    let parent = class.member_of(leaf, "parent")?.offset;
    let used = class.member_of(leaf, "len")?.offset;
    let mut column = |name, argument| {
        let array = class.member_of(leaf, name)?;
        let element = class.argument(leaf, argument)?;
        Some((array.offset, layout::length(array.of), element, class.fields.size(element)?))
    };
    let columns = [column("keys", 0)?, column("vals", 1)?];
    let (_, capacity, ..) = columns[0];
    let node = move |fields: &mut Fields, of, target: Target, height: Option<u64>| {
        let children = if height.is_some_and(|height| height > 0) { (capacity + 1) * WORD_BYTES } else { 0 };
        let extent = height.map(|first| Extent { first, ..Extent::default() });
        blocks::claim(fields, of, target, leaf_bytes + children, extent)
    };
    let read = reader(move |fields, probe| {
        let used = probe.number(used, 2);
        if used.is_some_and(|used| used > capacity) {
            return Inside::INCONSISTENT;
        }
        for (start, capacity, element, element_bytes) in columns {
            if probe.is_within(start, capacity * element_bytes) {
                return inline_element(probe, element, element_bytes, start, used);
            }
        }
        let height = probe.extent.map(|extent| extent.first);
        match probe.offset.checked_sub(leaf_bytes).map(|within| within / WORD_BYTES) {
            None if probe.offset == parent => Inside::BORROWS,
            None => Inside::Word(Hold::Scrap),
            Some(child) if height == Some(0) || child > capacity => Inside::Beyond,
            Some(child) if used.is_some_and(|used| child > used) => Inside::DEAD,
            Some(_) => Inside::owns(node(fields, probe.of, probe.target, height.map(|height| height - 1))),
        }
    });
    let leaf = class.type_of(leaf.of)?;
    let of = blocks::add_block_type(class, leaf, Arrangement::Branch, read?);
    let root = root.offset;
    reader(move |fields, probe| match probe.offset == root {
        true => Inside::owns(blocks::with_length(
            node(fields, of, probe.target, probe.word(height)),
            probe.word(length),
        )),
        false => Inside::Plain,
    })
}

fn linked_list(class: &mut Class) -> Option<WordReader> {
    let head = class.member("head")?;
    let length = class.offset("len")?;
    let node = class.pointee(head)?;
    let [next, previous, start] =
        ["next", "prev", "element"].map(|name| Some(class.member_of(node, name)?.offset));
    let value = class.argument(class.whole, 0)?;
    let nodes = Nodes::new(class, value, start?, &[next?], &[previous?])?;
    let head = head.offset;
    reader(move |fields, probe| match probe.offset == head {
        true => nodes.first(fields, probe, probe.word(length)),
        false => Inside::BORROWS,
    })
}

/// A member that is the class's first type argument, if anything.
fn perhaps(class: &mut Class, member: &str) -> Option<WordReader> {
    let start = class.offset(member)?;
    let of = class.argument(class.whole, 0)?;
    let size = class.fields.size(of)?;
    reader(
        move |_, probe| {
            if probe.is_within(start, size) { Inside::MaybeValue { of, start } } else { Inside::Plain }
        },
    )
}

/// A message is there from when it has been written until it has been read.
fn list_channel_slot(class: &mut Class) -> Option<WordReader> {
    const WRITTEN: u64 = 1;
    const READ: u64 = 2;
    let start = class.offset("msg")?;
    let state = class.offset("state")?;
    let message = class.argument(class.whole, 0)?;
    optional(class, (message, start), move |probe| Some(probe.word(state)? & (WRITTEN | READ) == WRITTEN))
}

/// An index is shifted by one bit, and skips one value in each block's 32.
fn list_channel(class: &mut Class) -> Option<WordReader> {
    let first = class.member("head/block")?;
    let head = class.offset("head/index")?;
    let tail = class.offset("tail/index")?;
    let block = class.pointee(first).and_then(|block| class.type_of(block.of))?;
    let first = first.offset;
    reader(move |fields, probe| {
        if probe.offset != first {
            return Inside::Pointers(Hold::Borrows);
        }
        let messages = |offset| probe.word(offset).map(|index| index / 2 - index / 64);
        let waiting =
            messages(tail).zip(messages(head)).map(|(sent, received)| sent.saturating_sub(received));
        Inside::owns(blocks::with_length(fields.pointee(block, probe), waiting))
    })
}

/// The low bits of `head` and `tail` are places in a ring, and the high ones count laps.
fn array_channel(class: &mut Class) -> Option<WordReader> {
    let slots = class.member("buffer/data_ptr")?;
    let [head, tail, capacity, mark] =
        ["head", "tail", "buffer/length", "mark_bit"].map(|name| class.offset(name));
    let offsets = [head?, tail?, capacity?, mark?];
    let slot = class.pointee(slots)?;
    let start = class.member_of(slot, "msg")?.offset;
    let message = class.argument(slot, 0)?;
    let read = optional(class, (message, start), |_| Some(true))?;
    let slot_type = class.type_of(slot.of)?;
    let full_slot = blocks::add_block_type(class, slot_type, Arrangement::One, read);
    class.fields.table[full_slot].size = class.size(slot);
    let buffer = Buffer::new(class, full_slot)?;
    let slots = slots.offset;
    reader(move |fields, probe| {
        if probe.offset != slots {
            return Inside::Plain;
        }
        let [Some(head), Some(tail), Some(capacity @ 1..), Some(mark @ 1..)] =
            offsets.map(|it| probe.word(it))
        else {
            return buffer.whole(fields, probe, None, None, None);
        };
        let first = head & (mark - 1);
        let count = match (tail & (mark - 1)).wrapping_add(capacity).wrapping_sub(first) % capacity {
            0 if tail & !mark != head => capacity,
            count => count,
        };
        buffer.whole(fields, probe, Some(first), Some(count), Some(capacity))
    })
}

/// A list of blocks, each with a bit for every slot that has been written. A block's extent has the index of
/// the next message to be received in `first`.
fn tokio_channel(class: &mut Class) -> Option<WordReader> {
    let first = class.member("rx_fields/free_head")?;
    let received = class.offset("rx_fields/index")?;
    let sent = class.offset("tx/tail_position")?;
    let senders = class.offset("tx_count")?;
    let block = class.pointee(first)?;
    let bytes = class.size(block)?;
    let [base, next, ready] = ["header/start_index", "header/next", "header/ready_slots"]
        .map(|name| Some(class.member_of(block, name)?.offset));
    let [base, next, ready] = [base?, next?, ready?];
    let values = class.member_of(block, "values")?;
    let room = class.size(values)?;
    let message = class.argument(block, 0)?;
    let element_bytes = class.fields.size(message).filter(|&element_bytes| element_bytes > 0)?;
    let start = values.offset;
    let read = reader(move |fields, probe| {
        if probe.offset == next {
            return Inside::owns(blocks::claim(fields, probe.of, probe.target, bytes, probe.extent));
        }
        if !probe.is_within(start, room) {
            return if probe.offset >= bytes { Inside::Beyond } else { Inside::Word(Hold::Scrap) };
        }
        let slot = (probe.offset - start) / element_bytes;
        let is_written = probe.word(ready).is_none_or(|ready| ready >> slot.min(63) & 1 == 1);
        let index = probe.word(base).map(|base| base.wrapping_add(slot));
        let is_received = index.zip(probe.extent).is_some_and(|(index, extent)| index < extent.first);
        if is_written && !is_received {
            Inside::Value { of: message, start: start + slot * element_bytes }
        } else {
            Inside::DEAD
        }
    });
    let message_kind =
        class.fields.kind_like(message, Arrangement::Branch, |name| format!("mpsc channel of {name}"));
    let of = blocks::add_block_type(class, message, Arrangement::Branch, read?);
    class.fields.table[of].kind = Some(class.fields.table.add_kind(message_kind));
    let first = first.offset;
    reader(move |fields, probe| {
        if probe.offset != first {
            return Inside::Plain;
        }
        let received = probe.word(received);
        // The last sender takes one more slot, to say that the channel is closed.
        let sent =
            probe.word(sent).map(|sent| sent.saturating_sub(u64::from(probe.word(senders) == Some(0))));
        let waiting = sent.zip(received).map(|(sent, received)| sent.saturating_sub(received));
        let extent = received.map(|first| Extent { first, ..Extent::default() });
        Inside::owns(blocks::with_length(blocks::claim(fields, of, probe.target, bytes, extent), waiting))
    })
}

/// While the elements are inline, `capacity` is their number.
fn small_vec(class: &mut Class) -> Option<WordReader> {
    let pointer = class.offset("data/Heap|heap/ptr|__0")?;
    let length = class.offset("data/Heap|heap/len|__1")?;
    let capacity = class.offset("capacity")?;
    let start = class.offset("data/Inline/__0").or_else(|| class.offset("data/inline"))?;
    let array = layout::type_parameters(class.whole.of).next()?.target()?;
    let room = layout::length(array);
    let element = class.type_of(array.target()?)?;
    let buffer = Buffer::new(class, element)?;
    reader(move |fields, probe| match probe.word(capacity) {
        Some(count) if count <= room && probe.is_within(start, room * buffer.element_bytes) => {
            inline_element(probe, buffer.element, buffer.element_bytes, start, Some(count))
        }
        Some(capacity) if capacity > room && probe.offset == pointer => {
            buffer.whole(fields, probe, Some(0), probe.word(length), Some(capacity))
        }
        Some(_) => Inside::DEAD,
        None => Inside::Plain,
    })
}

fn array_vec(class: &mut Class) -> Option<WordReader> {
    let elements = class.member("xs")?;
    let room = class.size(elements)?;
    let (length, length_bytes) = class.number("len")?;
    let element = class.argument(class.whole, 0)?;
    let element_bytes = class.fields.size(element)?;
    let start = elements.offset;
    reader(move |_, probe| match probe.is_within(start, room) {
        true => inline_element(probe, element, element_bytes, start, probe.number(length, length_bytes)),
        false => Inside::Plain,
    })
}

/// The pointers whose own types say too little: wide ones, and those to an `Arc`'s counts or a task's header.
fn pointer(class: &mut Class) -> Option<WordReader> {
    let is_thin = layout::is_pointer(class.whole.of);
    let address = if is_thin { class.whole } else { own_member(class, ["data_ptr", "pointer"])? };
    let pointee = class.pointee(address)?;
    let pointee_name = pointee.of.name()?;
    let counted = match stem(&pointee_name) {
        "ArcInner" => Some("Arc"),
        "RcInner" | "RcBox" => Some("Rc"),
        _ => None,
    };
    let hold = match PointerSort::of_rust_name(&class.name) {
        PointerSort::Box => Hold::Owns,
        PointerSort::Reference => Hold::Borrows,
        PointerSort::Plain => Hold::Points,
    };
    let lead: Lead = if !is_thin {
        wide(class, pointee, counted, hold)?
    } else if let Some(counted) = counted {
        let value = class.member_of(pointee, "data|value")?;
        let of = class.type_of(value.of)?;
        let start = value.offset;
        Box::new(move |fields: &mut Fields, probe: &Probe| counted_value(fields, probe, counted, of, start))
    } else if pointee.of.qualified_name()? == "tokio::runtime::task::core::Header" {
        let vtable = class.member_of(pointee, "vtable")?.offset;
        Box::new(move |fields: &mut Fields, probe: &Probe| {
            let table = probe.memory.number(probe.target.start + probe.target.depth + vtable, WORD_BYTES)?;
            fields.claim_by_table(
                probe.memory,
                probe.memory.locate(table)?,
                TablePlace::WithinBlock,
                probe.target,
            )
        })
    } else {
        return None;
    };
    let address = address.offset;
    reader(move |fields, probe| {
        if probe.offset != address {
            return Inside::Word(Hold::Scrap);
        }
        match lead(fields, probe) {
            // A reader cannot follow a vtable, and a scan may not find what it describes.
            None if probe.target.depth == 0 => Inside::Pointer(hold, None),
            None => Inside::INCONSISTENT,
            claim => Inside::Pointer(hold, claim),
        }
    })
}

fn own_member<'a>(class: &mut Class<'_, 'a>, names: [&str; 2]) -> Option<ClassPart<'a>> {
    let name =
        layout::fields(class.whole.of).filter_map(Entry::name).find(|name| names.contains(&&**name))?;
    class.member_of(class.whole, &name)
}

/// Works out what a pointer's block holds.
type Lead = Box<dyn Fn(&mut Fields, &Probe) -> Option<Claim>>;

/// What an `Arc` or an `Rc` holds, `start` bytes after its counts begin.
fn counted_value(
    fields: &mut Fields,
    probe: &Probe,
    pointer: &'static str,
    of: TypeId,
    start: u64,
) -> Option<Claim> {
    let target = probe.target;
    let basis = target.fit(target.depth, start.checked_add(fields.size(of)?)?)?;
    let strong = probe.memory.number(target.start + target.depth, WORD_BYTES);
    let contents = if strong == Some(0) {
        let remains = fields.destroyed(of);
        fields.contents(remains, target.depth + start, basis)
    } else {
        let kind = fields.wrapped_kind(pointer, of, start);
        Contents { of, start: target.depth + start, kind, basis, is_self_evident: false }
    };
    Some(contents.into())
}

/// A slice or a `dyn`, which may be the last field of a struct, as in an `Arc`.
fn wide<'a>(
    class: &mut Class<'_, 'a>,
    pointee: ClassPart<'a>,
    counted: Option<&'static str>,
    hold: Hold,
) -> Option<Lead> {
    if let Some(length) = own_member(class, ["length"; 2]) {
        let elements = if counted.is_some() { class.member_of(pointee, "data|value")? } else { pointee };
        let element = class.type_of(elements.of)?;
        return slice(class, element, elements.offset, length.offset, counted, hold);
    }
    let vtable = own_member(class, ["vtable"; 2])?.offset;
    // The offsets of the structs that lie within each other, down to the `dyn`.
    let mut offsets = Vec::new();
    let mut tail = pointee.of;
    while let Some(last) = layout::fields(tail).filter(|_| offsets.len() < MAX_LINKS).last() {
        offsets.push(layout::offset_of(last)?);
        tail = class.fields.definition_of(last.target()?)?;
    }
    Some(Box::new(move |fields, probe| {
        let table = probe.memory.locate(probe.word(vtable)?)?;
        let of = fields.dynamic_type(table, TablePlace::AfterPointer)?.of;
        let alignment = probe.memory.number(probe.word(vtable)?.wrapping_add(2 * WORD_BYTES), WORD_BYTES)?;
        let aligned = offsets.iter().map(|offset| offset.checked_next_multiple_of(alignment));
        let start = aligned.sum::<Option<u64>>()?;
        let mut claim = match counted {
            Some(pointer) if fields.size(of).is_some() => counted_value(fields, probe, pointer, of, start)?,
            _ => {
                let target = Target { depth: probe.target.depth.checked_add(start)?, ..probe.target };
                fields.claim_by_table(probe.memory, table, TablePlace::AfterPointer, target)?
            }
        };
        claim.contents.is_self_evident = claim.contents.basis == Basis::Exact;
        Some(claim)
    }))
}

fn slice(
    class: &mut Class,
    element: TypeId,
    start: u64,
    length: u64,
    counted: Option<&'static str>,
    hold: Hold,
) -> Option<Lead> {
    let element_bytes = class.fields.size(element).filter(|&element_bytes| element_bytes > 0)?;
    let array = class.fields.array_of(element);
    let pointer = counted.or((hold == Hold::Owns).then_some("Box"));
    let kind = match pointer {
        Some(pointer) => {
            let kind =
                class.fields.kind_like(element, Arrangement::Array, |name| format!("{pointer}<[{name}]>"));
            class.fields.table.add_kind(kind)
        }
        None => class.fields.kind_of(array),
    };
    let start = if counted.is_some() { start.max(COUNTS_BYTES) } else { 0 };
    Some(Box::new(move |fields, probe| {
        let target = probe.target;
        let count = probe.word(length);
        let fit =
            target.fit(target.depth, count.unwrap_or(1).checked_mul(element_bytes)?.checked_add(start)?)?;
        // A reference may be to a part of a buffer, and a `Weak` to elements that have been dropped.
        let is_whole = pointer.is_some()
            && (counted.is_none() || probe.memory.number(target.start + target.depth, WORD_BYTES) != Some(0));
        let basis = match fit {
            _ if pointer.is_none() && element_bytes < WORD_BYTES => Basis::Bytes,
            Basis::Exact if is_whole => Basis::Exact,
            _ if count.is_none() => Basis::Several,
            _ => Basis::Partial,
        };
        let contents = Contents { kind, ..fields.contents(array, target.depth + start, basis) };
        Some(contents.into())
    }))
}
