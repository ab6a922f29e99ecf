//! The compilation units of one debug file, each parsed when it is first reached.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use gimli::{DebugInfoOffset, Dwarf, UnitHeader, UnitOffset, UnitRef, UnitType};
use rustc_hash::FxHashMap;

use crate::symbols::bytes::Bytes;

/// A file's units, together with those of the file that it shares with others through dwz.
pub struct Units {
    /// The file's `.debug_info` in order, then its `.debug_types`, then the shared file's `.debug_info`.
    slots: Vec<UnitSlot>,
    /// The slots that hold the file's own `.debug_info`.
    own: Range<usize>,
    /// The slots that hold the shared file's `.debug_info`.
    shared: Range<usize>,
    /// Where the type with each signature is.
    signatures: FxHashMap<u64, (usize, UnitOffset)>,
}

struct UnitSlot {
    dwarf: Arc<Dwarf<Bytes>>,
    header: UnitHeader<Bytes>,
    parsed: OnceCell<Option<Box<ParsedUnit>>>,
}

struct ParsedUnit {
    index: usize,
    dwarf: Arc<Dwarf<Bytes>>,
    unit: gimli::Unit<Bytes>,
    scopes: OnceCell<Vec<Scope>>,
}

/// An entry that has children. DWARF has no links from a child to its parent, so each unit's scopes are
/// listed once.
pub struct Scope {
    pub start: u32,
    /// The offset of the null entry that ends its children.
    pub end: u32,
    /// The index of the enclosing scope in the unit's list.
    pub parent: Option<u32>,
}

impl Units {
    pub fn of(dwarf: &Arc<Dwarf<Bytes>>) -> Self {
        let slot = |dwarf: &Arc<Dwarf<Bytes>>, header| UnitSlot {
            dwarf: dwarf.clone(),
            header,
            parsed: OnceCell::new(),
        };
        let mut slots: Vec<_> = dwarf.units().map_while(Result::ok).map(|unit| slot(dwarf, unit)).collect();
        let own = 0..slots.len();
        slots.extend(dwarf.type_units().map_while(Result::ok).map(|unit| slot(dwarf, unit)));
        let first_shared = slots.len();
        if let Some(shared) = &dwarf.sup {
            slots.extend(shared.units().map_while(Result::ok).map(|unit| slot(shared, unit)));
        }
        let mut signatures = FxHashMap::default();
        for (index, slot) in slots.iter().enumerate() {
            if let UnitType::Type { type_signature, type_offset }
            | UnitType::SplitType { type_signature, type_offset } = slot.header.type_()
            {
                signatures.insert(type_signature.0, (index, type_offset));
            }
        }
        Self { signatures, own, shared: first_shared..slots.len(), slots }
    }

    pub fn count(&self) -> usize {
        self.slots.len()
    }

    pub fn unit(&self, index: usize) -> Option<Unit<'_>> {
        self.parse(index, None)
    }

    /// This file's own copy of a unit that was parsed elsewhere. The copy of a split unit takes over the base
    /// addresses that `other` got from its skeleton.
    pub fn same_as(&self, other: &gimli::Unit<Bytes>) -> Option<Unit<'_>> {
        self.parse(self.covering(&self.own, other.header.offset().0)?, Some(other))
    }

    /// Gives a split file's compilation unit the base addresses of its skeleton.
    pub fn split_from(&self, skeleton: &gimli::Unit<Bytes>) {
        let is_type = |slot: &UnitSlot| matches!(slot.header.type_(), UnitType::SplitType { .. });
        if let Some(index) = self.slots.iter().position(|slot| !is_type(slot)) {
            self.parse(index, Some(skeleton));
        }
    }

    fn parse(&self, index: usize, bases: Option<&gimli::Unit<Bytes>>) -> Option<Unit<'_>> {
        let UnitSlot { dwarf, header, parsed } = &self.slots[index];
        let parsed = parsed.get_or_init(|| {
            let mut unit = dwarf.unit(header.clone()).ok()?;
            if let Some(bases) = bases {
                unit.copy_relocated_attributes(bases);
            }
            Some(Box::new(ParsedUnit { index, dwarf: dwarf.clone(), unit, scopes: OnceCell::new() }))
        });
        Some(Unit { units: self, parsed: parsed.as_deref()? })
    }

    /// Parses a unit only for the length of `read`, unless it is in memory already. A pass over all units
    /// then takes little memory.
    pub fn read_once<T>(&self, index: usize, read: impl FnOnce(UnitRef<Bytes>) -> Option<T>) -> Option<T> {
        let UnitSlot { dwarf, header, parsed } = &self.slots[index];
        match parsed.get() {
            Some(kept) => read(kept.as_ref()?.unit.unit_ref(dwarf)),
            None => read(dwarf.unit(header.clone()).ok()?.unit_ref(dwarf)),
        }
    }

    /// The unit in which an offset into one file's `.debug_info` lies.
    fn covering(&self, file: &Range<usize>, offset: usize) -> Option<usize> {
        let started = self.slots[file.clone()].partition_point(|slot| slot.header.offset().0 <= offset);
        Some(file.start + started.checked_sub(1)?)
    }

    fn locate(&self, file: &Range<usize>, offset: DebugInfoOffset) -> Option<(Unit<'_>, UnitOffset)> {
        let unit = self.unit(self.covering(file, offset.0)?)?;
        Some((unit, offset.to_unit_offset(&unit.raw().header)?))
    }
}

#[derive(Clone, Copy)]
pub struct Unit<'a> {
    units: &'a Units,
    parsed: &'a ParsedUnit,
}

impl<'a> Unit<'a> {
    /// All the units of this unit's file, which are those that it can refer to.
    pub fn siblings(self) -> &'a Units {
        self.units
    }

    pub fn raw(self) -> UnitRef<'a, Bytes> {
        self.parsed.unit.unit_ref(&self.parsed.dwarf)
    }

    /// The unit's index among its siblings.
    pub fn index(self) -> usize {
        self.parsed.index
    }

    /// Where an attribute of one of this unit's entries leads, if it is a reference.
    pub fn resolve(self, reference: gimli::AttributeValue<Bytes>) -> Option<(Self, UnitOffset)> {
        let units = self.units;
        let same_file = if units.shared.contains(&self.parsed.index) { &units.shared } else { &units.own };
        match reference {
            gimli::AttributeValue::UnitRef(offset) => Some((self, offset)),
            gimli::AttributeValue::DebugInfoRef(offset) => units.locate(same_file, offset),
            gimli::AttributeValue::DebugInfoRefSup(offset) => units.locate(&units.shared, offset),
            gimli::AttributeValue::DebugTypesRef(signature) => {
                let &(index, offset) = units.signatures.get(&signature.0)?;
                Some((units.unit(index)?, offset))
            }
            _ => None,
        }
    }

    /// The entries that have children, in order.
    pub fn scopes(self) -> &'a [Scope] {
        self.parsed.scopes.get_or_init(|| self.list_scopes().unwrap_or_default())
    }

    fn list_scopes(self) -> Option<Vec<Scope>> {
        let mut scopes = Vec::<Scope>::new();
        let mut open = None;
        let mut entries = self.parsed.unit.entries_raw(None).ok()?;
        while !entries.is_empty() {
            let start = u32::try_from(entries.next_offset().0).ok()?;
            if let Some(abbreviation) = entries.read_abbreviation().ok()? {
                entries.skip_attributes(abbreviation.attributes()).ok()?;
                if abbreviation.has_children() {
                    scopes.push(Scope { start, end: u32::MAX, parent: open });
                    open = Some(scopes.len() as u32 - 1);
                }
            } else if let Some(closed) = open {
                scopes[closed as usize].end = start;
                open = scopes[closed as usize].parent;
            }
        }
        Some(scopes)
    }
}
