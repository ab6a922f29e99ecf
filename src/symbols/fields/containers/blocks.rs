//! The ways in which containers lay their elements out in blocks. Each is a type of its own.

use super::super::form::Form;
use super::super::probe::{Container, Inside, Probe, WordReader};
use super::super::{Basis, Claim, Extent, Fields, Fill, Hold, Target, TypeId, WORD_BYTES};
use super::class::Class;
use super::reader;
use crate::format::Arrangement;
use crate::symbols::names::stem;

/// Adds the type of a container's blocks, which is named after the container.
pub fn add_block_type(
    class: &mut Class,
    element: TypeId,
    arrangement: Arrangement,
    read: WordReader,
) -> TypeId {
    let container = class.written_name();
    let kind = class.fields.kind_like(element, arrangement, |_| match arrangement {
        Arrangement::Node | Arrangement::Branch => format!("{container} node"),
        Arrangement::Index => format!("{container} index"),
        _ => container,
    });
    let is_counted_elsewhere =
        matches!(arrangement, Arrangement::Array | Arrangement::Table | Arrangement::Index);
    let form = Form::Container(Container { read, field: None, is_counted_elsewhere }, None);
    class.fields.table.add_synthetic(kind, class.language, form)
}

/// What a pointer says of a block that begins where it points, and has at least so many bytes.
pub fn claim(
    fields: &mut Fields,
    of: TypeId,
    target: Target,
    bytes: u64,
    extent: Option<Extent>,
) -> Option<Claim> {
    let basis = target.fit(target.depth, bytes)?;
    Some(Claim { extent, ..fields.contents(of, target.depth, basis).into() })
}

pub fn with_length(claim: Option<Claim>, length: Option<u64>) -> Option<Claim> {
    Some(Claim { fill: Some(Fill { length, unused_bytes: 0 }), ..claim? })
}

/// Elements side by side. The live ones may wrap around, as in a ring.
#[derive(Clone, Copy)]
pub struct Buffer {
    of: TypeId,
    pub element: TypeId,
    pub element_bytes: u64,
}

impl Buffer {
    pub fn new(class: &mut Class, element: TypeId) -> Option<Self> {
        let element_bytes = class.fields.size(element).filter(|&element_bytes| element_bytes > 0)?;
        // The spare room of a buffer of bytes or of unions is often used as raw storage.
        let is_text = matches!(stem(&class.name), "String" | "OsString" | "PathBuf" | "basic_string");
        let is_raw = element_bytes == 1 && !is_text || matches!(*class.fields.form(element), Form::Union(_));
        let read = reader(move |_, probe| {
            let index = probe.offset / element_bytes;
            match probe.extent {
                Some(Extent { capacity, .. }) if index >= capacity => Inside::Beyond,
                Some(Extent { first, count, capacity, .. })
                    if (index + capacity - first) % capacity >= count =>
                {
                    Inside::Word(if is_raw { Hold::Scrap } else { Hold::Dead })
                }
                _ => Inside::Value { of: element, start: index * element_bytes },
            }
        });
        Some(Self { of: add_block_type(class, element, Arrangement::Array, read?), element, element_bytes })
    }

    /// A block of which the live elements are known.
    fn part(self, fields: &mut Fields, target: Target, extent: Extent) -> Option<Claim> {
        if extent.count > extent.capacity || extent.first > extent.capacity {
            return None;
        }
        claim(fields, self.of, target, extent.capacity.checked_mul(self.element_bytes)?, Some(extent))
    }

    /// A block of which nothing is known.
    fn unmeasured(self, fields: &mut Fields, target: Target) -> Option<Claim> {
        target.fit(target.depth, self.element_bytes)?;
        Some(fields.contents(self.of, target.depth, Basis::Several).into())
    }

    /// The one block of a container, which may not have been readable.
    pub fn whole(
        self,
        fields: &mut Fields,
        probe: &Probe,
        first: Option<u64>,
        count: Option<u64>,
        capacity: Option<u64>,
    ) -> Inside {
        let (Some(first), Some(count), Some(capacity)) = (first, count, capacity) else {
            return Inside::owns(self.unmeasured(fields, probe.target));
        };
        let claim = self.part(fields, probe.target, Extent { first, count, capacity, skipped: 0 });
        Inside::owns(claim.map(|claim| {
            let length = if self.element_bytes == 1 { None } else { Some(count) };
            Claim {
                fill: Some(Fill { length, unused_bytes: (capacity - count) * self.element_bytes }),
                ..claim
            }
        }))
    }

    /// How many elements lie between two of a container's pointers. Pointers out of order give too many.
    pub fn between(self, probe: &Probe, begin: u64, end: u64) -> Option<u64> {
        let bytes = probe.word(end)?.wrapping_sub(probe.word(begin)?);
        Some(if bytes % self.element_bytes == 0 { bytes / self.element_bytes } else { u64::MAX })
    }
}

/// The nodes of a list, a tree or a hash table, which have one value each.
#[derive(Clone, Copy)]
pub struct Nodes {
    of: TypeId,
    bytes: u64,
}

impl Nodes {
    /// `owning` are the offsets of the links that lead on, and `backward` those that lead back.
    pub fn new(
        class: &mut Class,
        value: TypeId,
        start: u64,
        owning: &[u64],
        backward: &[u64],
    ) -> Option<Self> {
        let size = class.fields.size(value)?;
        let bytes = owning.iter().chain(backward).map(|link| link + WORD_BYTES).fold(start + size, u64::max);
        let owning = owning.to_vec();
        let backward = backward.to_vec();
        let read = reader(move |fields, probe| {
            if probe.is_within(start, size) {
                Inside::Value { of: value, start }
            } else if owning.contains(&probe.offset) {
                Self { of: probe.of, bytes }.next(fields, probe)
            } else if backward.contains(&probe.offset) {
                Inside::BORROWS
            } else if probe.offset >= bytes {
                Inside::Beyond
            } else {
                Inside::Word(Hold::Scrap)
            }
        });
        let of = add_block_type(class, value, Arrangement::Node, read?);
        Some(Self { of, bytes })
    }

    /// C++ puts the links first, and the value after them where it is aligned.
    pub fn after_links(
        class: &mut Class,
        value: TypeId,
        links: u64,
        owning: &[u64],
        backward: &[u64],
    ) -> Option<Self> {
        let start = links.next_multiple_of(class.fields.alignment(value));
        Self::new(class, value, start, owning, backward)
    }

    fn node(self, fields: &mut Fields, target: Target) -> Option<Claim> {
        let mut claim = claim(fields, self.of, target, self.bytes, None)?;
        // A node may end in a hash, and a block with a large alignment has more to spare.
        if target.depth == 0 && target.size <= self.bytes + 16 * WORD_BYTES {
            claim.contents.basis = Basis::Exact;
        }
        Some(claim)
    }

    fn next(self, fields: &mut Fields, probe: &Probe) -> Inside {
        match self.node(fields, probe.target) {
            Some(claim) if claim.contents.basis == Basis::Exact => Inside::owns(Some(claim)),
            // It may be a node in a pool, but the last of a ring leads back into the container itself.
            _ if probe.target.size < 64 * self.bytes => Inside::BORROWS,
            claim => Inside::owns(claim),
        }
    }

    /// The container's own pointer to its first node.
    pub fn first(self, fields: &mut Fields, probe: &Probe, length: Option<u64>) -> Inside {
        match self.next(fields, probe) {
            Inside::Pointer(_, claim) if length != Some(0) => Inside::owns(with_length(claim, length)),
            _ => Inside::BORROWS,
        }
    }
}

/// The buckets of a C++ hash table, which only refer to its nodes.
pub fn buckets(class: &mut Class, pointer: TypeId) -> Option<TypeId> {
    Some(add_block_type(class, pointer, Arrangement::Index, reader(|_, _| Inside::BORROWS)?))
}

/// The index of a deque's chunks. Its extent counts elements from the first slot's, and the slots that have a
/// chunk from `skipped` to `capacity`.
pub fn deque_index(class: &mut Class, pointer: TypeId, chunk: Buffer, per_chunk: u64) -> Option<TypeId> {
    let read = reader(move |fields, probe| {
        let Some(Extent { first, count, capacity, skipped }) = probe.extent else {
            return Inside::owns(chunk.unmeasured(fields, probe.target));
        };
        let slot = probe.offset / WORD_BYTES;
        if !(skipped..capacity).contains(&slot) {
            return Inside::DEAD;
        }
        let within = |index: u64| index.saturating_sub(slot * per_chunk).min(per_chunk);
        let count = within(first.saturating_add(count)) - within(first);
        let extent = Extent { first: within(first), count, capacity: per_chunk, skipped: 0 };
        Inside::owns(chunk.part(fields, probe.target, extent))
    });
    Some(add_block_type(class, pointer, Arrangement::Index, read?))
}

/// The slots of a Swiss table, each of which has a control byte whose top bit is clear while it is full.
#[derive(Clone, Copy)]
pub struct SwissTable {
    of: TypeId,
    pub element_bytes: u64,
}

impl SwissTable {
    /// `control` is given an extent and a slot's index, and returns the offset of its control byte from the
    /// first slot.
    pub fn new(class: &mut Class, element: TypeId, control: fn(Extent, u64, u64) -> u64) -> Option<Self> {
        let element_bytes = class.fields.size(element).filter(|&element_bytes| element_bytes > 0)?;
        let read = reader(move |_, probe| {
            let index = probe.offset / element_bytes;
            let value = Inside::Value { of: element, start: index * element_bytes };
            match probe.extent {
                None => value,
                Some(extent) if index >= extent.capacity => Inside::Beyond,
                Some(extent) => match probe.number(control(extent, element_bytes, index), 1) {
                    Some(byte) if byte & 0x80 != 0 => Inside::DEAD,
                    _ => value,
                },
            }
        });
        Some(Self { of: add_block_type(class, element, Arrangement::Table, read?), element_bytes })
    }

    /// The slots begin at `start`, and the table ends at `end`.
    pub fn claim(
        self,
        fields: &mut Fields,
        target: Target,
        start: u64,
        end: u64,
        extent: Extent,
    ) -> Option<Claim> {
        let spare = extent.capacity.checked_sub(extent.count)?;
        let basis = target.fit(0, end)?;
        // A table is never full, and grows when an eighth is left.
        let unused_bytes = spare.saturating_sub(extent.capacity / 8) * self.element_bytes;
        let fill = Some(Fill { length: Some(extent.count), unused_bytes });
        Some(Claim { extent: Some(extent), fill, ..fields.contents(self.of, start, basis).into() })
    }

    pub fn unmeasured(self, fields: &mut Fields, target: Target) -> Inside {
        Inside::owns(Some(fields.contents(self.of, target.depth % self.element_bytes, Basis::Several).into()))
    }
}

/// A plain pointer in a place where it owns what it points to.
pub fn owning(class: &mut Class, pointer: TypeId) -> Option<TypeId> {
    let target = class.fields.table[pointer].defined.and_then(|it| class.fields.entry(it))?.target()?;
    let target = class.type_of(target)?;
    let read = reader(move |fields, probe| Inside::owns(fields.pointee(target, probe)));
    let of = add_block_type(class, pointer, Arrangement::One, read?);
    class.fields.table[of].size = Some(WORD_BYTES);
    Some(of)
}
