//! The ways in which containers lay out their elements in heap blocks. Such a block has no type in the debug
//! info, so each layout adds a synthetic type for it.

use super::super::form::Form;
use super::super::probe::{Container, Inside, Probe, WordReader};
use super::super::{Claim, Fields, Fill, Hold, LiveElements, PointedBlock, TypeEvidence, TypeId, WORD_BYTES};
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

/// Claims that a block holds a value of the type `of`, which begins where the pointer points and takes
/// `bytes` bytes. The result is `None` if the block is too small.
pub fn claim(
    fields: &mut Fields,
    of: TypeId,
    target: PointedBlock,
    bytes: u64,
    extent: Option<LiveElements>,
) -> Option<Claim> {
    let basis = target.fit(target.depth, bytes)?;
    Some(Claim { extent, ..fields.contents(of, target.depth, basis).into() })
}

/// Adds the number of the container's elements to a claim.
pub fn with_length(claim: Option<Claim>, length: Option<u64>) -> Option<Claim> {
    Some(Claim { fill: Some(Fill { length, unused_bytes: 0 }), ..claim? })
}

/// A block of elements that lie side by side. The live ones may wrap around the end, as in a ring buffer.
#[derive(Clone, Copy)]
pub struct Buffer {
    of: TypeId,
    pub element: TypeId,
    pub element_bytes: u64,
}

impl Buffer {
    pub fn new(class: &mut Class, element: TypeId) -> Option<Self> {
        let element_bytes = class.fields.size(element).filter(|&element_bytes| element_bytes > 0)?;
        let is_text = matches!(stem(&class.name), "String" | "OsString" | "PathBuf" | "basic_string");
        // The spare room in a buffer of bytes or of unions is often used as raw storage, so it is not dead.
        let is_raw =
            (element_bytes == 1 && !is_text) || matches!(*class.fields.form(element), Form::Union(_));
        let read = reader(move |_, probe| {
            let index = probe.offset / element_bytes;
            if let Some(LiveElements { first, count, capacity, .. }) = probe.extent {
                if index >= capacity {
                    return Inside::Beyond;
                }
                let position_in_ring = (index + capacity - first) % capacity;
                if position_in_ring >= count {
                    return Inside::Word(if is_raw { Hold::Scrap } else { Hold::Dead });
                }
            }
            Inside::Value { of: element, start: index * element_bytes }
        });
        Some(Self { of: add_block_type(class, element, Arrangement::Array, read?), element, element_bytes })
    }

    /// Claims a block whose live elements are known.
    fn measured(self, fields: &mut Fields, target: PointedBlock, extent: LiveElements) -> Option<Claim> {
        if extent.count > extent.capacity || extent.first > extent.capacity {
            return None;
        }
        claim(fields, self.of, target, extent.capacity.checked_mul(self.element_bytes)?, Some(extent))
    }

    /// Claims a block whose container could not be read, so that all its elements count as live.
    fn unmeasured(self, fields: &mut Fields, target: PointedBlock) -> Option<Claim> {
        target.fit(target.depth, self.element_bytes)?;
        Some(fields.contents(self.of, target.depth, TypeEvidence::Several).into())
    }

    /// Explains the pointer of a container that has just one block. A number is `None` if it could not be
    /// read.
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
        let claim = self.measured(fields, probe.target, LiveElements { first, count, capacity, skipped: 0 });
        Inside::owns(claim.map(|claim| {
            let length = if self.element_bytes == 1 { None } else { Some(count) };
            Claim {
                fill: Some(Fill { length, unused_bytes: (capacity - count) * self.element_bytes }),
                ..claim
            }
        }))
    }

    /// The number of elements between the pointers at the offsets `begin` and `end`. Inconsistent pointers
    /// give a number that is too large for any block.
    pub fn elements_between(self, probe: &Probe, begin: u64, end: u64) -> Option<u64> {
        let bytes = probe.word(end)?.wrapping_sub(probe.word(begin)?);
        Some(if bytes % self.element_bytes == 0 { bytes / self.element_bytes } else { u64::MAX })
    }
}

/// The nodes of a list, a tree or a hash table, which have one value each.
#[derive(Clone, Copy)]
pub struct ContainerNodes {
    of: TypeId,
    bytes: u64,
}

impl ContainerNodes {
    /// A node may end in a cached hash, and a block with a large alignment has further spare bytes.
    const MAX_SLACK: u64 = 16 * WORD_BYTES;
    /// A block must have room for this many nodes to be taken for a pool of them.
    const MIN_POOL_NODES: u64 = 64;

    /// `start` is the offset of the value in a node. `owning` has the offsets of the links that own further
    /// nodes, and `backward` those of the links to a parent or a previous node.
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

    /// Nodes as C++ lays them out: `links` bytes of links come first, and the value follows at its own
    /// alignment.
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

    fn node(self, fields: &mut Fields, target: PointedBlock) -> Option<Claim> {
        let mut claim = claim(fields, self.of, target, self.bytes, None)?;
        if target.depth == 0 && target.size <= self.bytes + Self::MAX_SLACK {
            claim.contents.basis = TypeEvidence::Exact;
        }
        Some(claim)
    }

    /// Explains a link that leads on to another node.
    fn next(self, fields: &mut Fields, probe: &Probe) -> Inside {
        match self.node(fields, probe.target) {
            Some(claim) if claim.contents.basis == TypeEvidence::Exact => Inside::owns(Some(claim)),
            // The last node of a circular list points back into the container, whose block is no pool of
            // nodes.
            _ if probe.target.size < Self::MIN_POOL_NODES * self.bytes => Inside::BORROWS,
            claim => Inside::owns(claim),
        }
    }

    /// Explains the container's own pointer to its first node.
    pub fn first(self, fields: &mut Fields, probe: &Probe, length: Option<u64>) -> Inside {
        match self.next(fields, probe) {
            Inside::Pointer(_, claim) if length != Some(0) => Inside::owns(with_length(claim, length)),
            _ => Inside::BORROWS,
        }
    }
}

/// The type of a C++ hash table's array of buckets, which point to the nodes without owning them.
pub fn buckets(class: &mut Class, pointer: TypeId) -> Option<TypeId> {
    Some(add_block_type(class, pointer, Arrangement::Index, reader(|_, _| Inside::BORROWS)?))
}

/// The type of a deque's index, which is an array of pointers to chunks of `per_chunk` elements.
///
/// In the index's extent, the slots from `skipped` up to `capacity` have a chunk. `first` and `count` are in
/// elements, counted as though slot 0 had a chunk too.
pub fn deque_index(class: &mut Class, pointer: TypeId, chunk: Buffer, per_chunk: u64) -> Option<TypeId> {
    let read = reader(move |fields, probe| {
        let Some(LiveElements { first, count, capacity, skipped }) = probe.extent else {
            return Inside::owns(chunk.unmeasured(fields, probe.target));
        };
        let slot = probe.offset / WORD_BYTES;
        if !(skipped..capacity).contains(&slot) {
            return Inside::DEAD;
        }
        let index_in_chunk = |index: u64| index.saturating_sub(slot * per_chunk).min(per_chunk);
        let count = index_in_chunk(first.saturating_add(count)) - index_in_chunk(first);
        let extent = LiveElements { first: index_in_chunk(first), count, capacity: per_chunk, skipped: 0 };
        Inside::owns(chunk.measured(fields, probe.target, extent))
    });
    Some(add_block_type(class, pointer, Arrangement::Index, read?))
}

/// The slots of a Swiss table. Each slot has a control byte, whose top bit is clear while the slot is full.
#[derive(Clone, Copy)]
pub struct SwissTable {
    of: TypeId,
    pub element_bytes: u64,
}

impl SwissTable {
    const VACANT_BIT: u64 = 0x80;

    /// `control` is given the table's extent, the size of a slot and a slot's index. It returns the offset of
    /// that slot's control byte from the first slot.
    pub fn new(
        class: &mut Class,
        element: TypeId,
        control: fn(LiveElements, u64, u64) -> u64,
    ) -> Option<Self> {
        let element_bytes = class.fields.size(element).filter(|&element_bytes| element_bytes > 0)?;
        let read = reader(move |_, probe| {
            let index = probe.offset / element_bytes;
            let value = Inside::Value { of: element, start: index * element_bytes };
            match probe.extent {
                None => value,
                Some(extent) if index >= extent.capacity => Inside::Beyond,
                Some(extent) => match probe.number(control(extent, element_bytes, index), 1) {
                    Some(byte) if byte & Self::VACANT_BIT != 0 => Inside::DEAD,
                    _ => value,
                },
            }
        });
        Some(Self { of: add_block_type(class, element, Arrangement::Table, read?), element_bytes })
    }

    /// Claims a block in which the slots begin at offset `start`, and the whole table ends at offset `end`.
    pub fn claim(
        self,
        fields: &mut Fields,
        target: PointedBlock,
        start: u64,
        end: u64,
        extent: LiveElements,
    ) -> Option<Claim> {
        let spare = extent.capacity.checked_sub(extent.count)?;
        let basis = target.fit(0, end)?;
        // A table grows when only an eighth of it is free, so that eighth is not counted as waste.
        let unused_bytes = spare.saturating_sub(extent.capacity / 8) * self.element_bytes;
        let fill = Some(Fill { length: Some(extent.count), unused_bytes });
        Some(Claim { extent: Some(extent), fill, ..fields.contents(self.of, start, basis).into() })
    }

    /// Explains the pointer of a table that could not be read, so that all its slots count as full.
    pub fn unmeasured(self, fields: &mut Fields, target: PointedBlock) -> Inside {
        Inside::owns(Some(
            fields.contents(self.of, target.depth % self.element_bytes, TypeEvidence::Several).into(),
        ))
    }
}

/// A type that is like the plain pointer type `pointer`, but owns what it points to.
pub fn owning(class: &mut Class, pointer: TypeId) -> Option<TypeId> {
    let definition = class.fields.entry(class.fields.table[pointer].defined?)?;
    let target = class.type_of(definition.target()?)?;
    let read = reader(move |fields, probe| Inside::owns(fields.pointee(target, probe)));
    let of = add_block_type(class, pointer, Arrangement::One, read?);
    class.fields.table[of].size = Some(WORD_BYTES);
    Some(of)
}
