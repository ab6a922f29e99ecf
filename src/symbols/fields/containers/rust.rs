//! The containers of Rust's standard library, and of some crates that most programs have.

use super::super::probe::{Inside, WordReader};
use super::super::{Fields, Hold, LiveElements, PointedBlock, TypeId, WORD_BYTES};
use super::blocks::{self, Buffer, ContainerNodes, SwissTable};
use super::class::Class;
use super::{inline_element, optional, pointers, reader, rust_pointers};
use crate::format::Arrangement;
use crate::symbols::names::stem;
use crate::symbols::types::layout;

/// The reader for a Rust type, if the type is a known container or a special pointer.
pub fn reader_for(class: &mut Class) -> Option<WordReader> {
    if class.namespace.is_empty() {
        return rust_pointers::reader_for(class);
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
        ("core", _, "ManuallyDrop") => maybe_value(class, "value"),
        ("std", _, "OnceLock") | ("std", "lazy", "Storage") => maybe_value(class, "value"),
        ("std", _, "LazyLock") => maybe_value(class, "data"),
        ("std" | "crossbeam_channel", "list", "Slot") => list_channel_slot(class),
        ("std" | "crossbeam_channel", "list", "Channel") => list_channel(class),
        ("std" | "crossbeam_channel", "array", "Channel") => array_channel(class),
        ("tokio", "chan", "Chan") => tokio_channel(class),
        ("smallvec", _, "SmallVec") => small_vec(class),
        ("arrayvec", _, "ArrayVec") => array_vec(class),
        _ => None,
    }
}

/// A `Vec` or a type that is built on one. Only a `VecDeque` has a `head`.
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

/// hashbrown's pointer leads to the control bytes. The slots lie before those, in reverse order.
fn hash_table(class: &mut Class) -> Option<WordReader> {
    let control = class.offset("ctrl")?;
    let mask = class.offset("bucket_mask")?;
    let items = class.offset("items")?;
    let element = class.inner_argument("RawTable", 0)?;
    let table = SwissTable::new(class, element, |LiveElements { capacity, .. }, element_bytes, index| {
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
        let extent = LiveElements { first: 0, count, capacity, skipped: 0 };
        let end = depth + capacity + WORD_BYTES;
        Inside::owns(table.claim(fields, probe.target, start, end, extent))
    })
}

/// The keys or the values in a node of a B-tree.
#[derive(Clone, Copy)]
struct NodeArray {
    start: u64,
    capacity: u64,
    element: TypeId,
    element_bytes: u64,
}

/// A node has an array of keys and an array of values. An internal node is a leaf followed by the pointers to
/// its children. The `first` of a node's extent holds the node's height, which is 0 for a leaf.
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
        let element_bytes = class.fields.size(element)?;
        Some(NodeArray { start: array.offset, capacity: layout::length(array.of), element, element_bytes })
    };
    let columns = [column("keys", 0)?, column("vals", 1)?];
    let capacity = columns[0].capacity;
    let node = move |fields: &mut Fields, of, target: PointedBlock, height: Option<u64>| {
        let children = if height.is_some_and(|height| height > 0) { (capacity + 1) * WORD_BYTES } else { 0 };
        let extent = height.map(|first| LiveElements { first, ..LiveElements::default() });
        blocks::claim(fields, of, target, leaf_bytes + children, extent)
    };
    let read = reader(move |fields, probe| {
        let used = probe.number(used, 2);
        if used.is_some_and(|used| used > capacity) {
            return Inside::INCONSISTENT;
        }
        for NodeArray { start, capacity, element, element_bytes } in columns {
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
    reader(move |fields, probe| {
        if probe.offset != root {
            return Inside::Plain;
        }
        let claim = node(fields, of, probe.target, probe.word(height));
        Inside::owns(blocks::with_length(claim, probe.word(length)))
    })
}

fn linked_list(class: &mut Class) -> Option<WordReader> {
    let head = class.member("head")?;
    let length = class.offset("len")?;
    let node = class.pointee(head)?;
    let next = class.member_of(node, "next")?.offset;
    let previous = class.member_of(node, "prev")?.offset;
    let start = class.member_of(node, "element")?.offset;
    let value = class.argument(class.whole, 0)?;
    let nodes = ContainerNodes::new(class, value, start, &[next], &[previous])?;
    let head = head.offset;
    reader(move |fields, probe| {
        if probe.offset != head {
            return Inside::BORROWS;
        }
        nodes.first(fields, probe, probe.word(length))
    })
}

/// A class whose `member` may or may not hold a value of the class's first type argument.
fn maybe_value(class: &mut Class, member: &str) -> Option<WordReader> {
    let start = class.offset(member)?;
    let of = class.argument(class.whole, 0)?;
    let size = class.fields.size(of)?;
    reader(
        move |_, probe| {
            if probe.is_within(start, size) { Inside::MaybeValue { of, start } } else { Inside::Plain }
        },
    )
}

/// A slot of an unbounded channel, which holds a message from when it is written until it is read.
fn list_channel_slot(class: &mut Class) -> Option<WordReader> {
    const WRITTEN: u64 = 1;
    const READ: u64 = 2;
    let start = class.offset("msg")?;
    let state = class.offset("state")?;
    let message = class.argument(class.whole, 0)?;
    optional(class, message, start, move |probe| Some(probe.word(state)? & (WRITTEN | READ) == WRITTEN))
}

/// An unbounded channel, which is a linked list of blocks of slots.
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
        // The lowest bit of an index is a flag, and one position in every 32 stands for no slot.
        let messages = |offset| probe.word(offset).map(|index| index / 2 - index / 64);
        let waiting =
            messages(tail).zip(messages(head)).map(|(sent, received)| sent.saturating_sub(received));
        Inside::owns(blocks::with_length(fields.pointee(block, probe), waiting))
    })
}

/// A bounded channel, which is a ring of slots. The bits of `head` and `tail` below `mark_bit` are positions
/// in the ring, and the bits above it count laps.
fn array_channel(class: &mut Class) -> Option<WordReader> {
    let slots = class.member("buffer/data_ptr")?;
    let offsets = [
        class.offset("head")?,
        class.offset("tail")?,
        class.offset("buffer/length")?,
        class.offset("mark_bit")?,
    ];
    let slot = class.pointee(slots)?;
    let start = class.member_of(slot, "msg")?.offset;
    let message = class.argument(slot, 0)?;
    let read = optional(class, message, start, |_| Some(true))?;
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
            offsets.map(|offset| probe.word(offset))
        else {
            return buffer.whole(fields, probe, None, None, None);
        };
        let first = head & (mark - 1);
        let end = tail & (mark - 1);
        let distance = end.wrapping_add(capacity).wrapping_sub(first) % capacity;
        // The ends meet both when the ring is empty and when it is full. The laps differ only when it is
        // full.
        let is_full = distance == 0 && tail & !mark != head;
        let count = if is_full { capacity } else { distance };
        buffer.whole(fields, probe, Some(first), Some(count), Some(capacity))
    })
}

/// tokio's channel is a list of blocks, each with a bit for every slot that has been written. The `first` of
/// a block's extent holds the index of the next message to be received.
fn tokio_channel(class: &mut Class) -> Option<WordReader> {
    let first = class.member("rx_fields/free_head")?;
    let received = class.offset("rx_fields/index")?;
    let sent = class.offset("tx/tail_position")?;
    let senders = class.offset("tx_count")?;
    let block = class.pointee(first)?;
    let bytes = class.size(block)?;
    let base = class.member_of(block, "header/start_index")?.offset;
    let next = class.member_of(block, "header/next")?.offset;
    let ready = class.member_of(block, "header/ready_slots")?.offset;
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
        let is_written = probe.word(ready).is_none_or(|ready| (ready >> slot.min(63)) & 1 == 1);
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
        let closing_slots = u64::from(probe.word(senders) == Some(0));
        let sent = probe.word(sent).map(|sent| sent.saturating_sub(closing_slots));
        let waiting = sent.zip(received).map(|(sent, received)| sent.saturating_sub(received));
        let extent = received.map(|first| LiveElements { first, ..LiveElements::default() });
        let claim = blocks::claim(fields, of, probe.target, bytes, extent);
        Inside::owns(blocks::with_length(claim, waiting))
    })
}

/// While a `SmallVec` stores its elements inline, its `capacity` member holds their number.
fn small_vec(class: &mut Class) -> Option<WordReader> {
    let pointer = class.offset("data/Heap|heap/ptr|__0")?;
    let length = class.offset("data/Heap|heap/len|__1")?;
    let capacity = class.offset("capacity")?;
    let start = class.offset("data/Inline/__0").or_else(|| class.offset("data/inline"))?;
    let array = layout::first_type_argument(class.whole.of)?;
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
    reader(move |_, probe| {
        if !probe.is_within(start, room) {
            return Inside::Plain;
        }
        inline_element(probe, element, element_bytes, start, probe.number(length, length_bytes))
    })
}
