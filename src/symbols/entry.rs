//! DWARF entries as a graph: references across units and files, parents, children and full names.
//!
//! Whatever cannot be read is `None`, and every walk is bounded, since damage can make cycles.

use std::borrow::Cow;
use std::cell::OnceCell;

use gimli::{AttributeValue, DwAt, DwTag, Dwarf, UnitHeader, UnitOffset, UnitRef, UnitType};
use rustc_hash::FxHashMap;

pub type Slice = gimli::EndianSlice<'static, gimli::LittleEndian>;
pub type Value = AttributeValue<Slice>;

/// The longest chain of references or of enclosing scopes that is followed.
pub const MAX_LINKS: usize = 32;

/// The units of one file, each parsed when it is first reached.
pub struct Units {
    dwarf: &'static Dwarf<Slice>,
    /// Those of `.debug_info` in order, then those of `.debug_types`.
    all: Vec<(UnitHeader<Slice>, OnceCell<Option<&'static Unit>>)>,
    in_debug_info: usize,
    signatures: FxHashMap<u64, (usize, UnitOffset)>,
    /// The units of the file that dwz made, or in that file, those of the module's own.
    partner: OnceCell<&'static Units>,
}

impl Units {
    pub fn of(dwarf: &'static Dwarf<Slice>) -> &'static Self {
        let mut headers: Vec<_> = dwarf.units().map_while(Result::ok).collect();
        let in_debug_info = headers.len();
        headers.extend(dwarf.type_units().map_while(Result::ok));
        let signatures = headers.iter().enumerate().filter_map(|(index, header)| match header.type_() {
            UnitType::Type { type_signature, type_offset }
            | UnitType::SplitType { type_signature, type_offset } => {
                Some((type_signature.0, (index, type_offset)))
            }
            _ => None,
        });
        let units: &Self = Box::leak(Box::new(Self {
            dwarf,
            signatures: signatures.collect(),
            all: headers.into_iter().map(|header| (header, OnceCell::new())).collect(),
            in_debug_info,
            partner: OnceCell::new(),
        }));
        if let Some(shared) = dwarf.sup().map(Self::of) {
            units.partner.get_or_init(|| shared);
            shared.partner.get_or_init(|| units);
        }
        units
    }

    fn index_of(&self, offset: usize) -> Option<usize> {
        self.all[..self.in_debug_info]
            .partition_point(|(header, _)| header.offset().0 <= offset)
            .checked_sub(1)
    }

    /// Takes a unit that is already parsed. A split one carries its skeleton's base addresses.
    pub fn adopt(&'static self, unit: UnitRef<'static, Slice>) -> Option<&'static Unit> {
        *self.all[self.index_of(unit.header.offset().0)?].1.get_or_init(|| Some(Unit::new(self, unit)))
    }

    pub fn unit(&'static self, index: usize) -> Option<&'static Unit> {
        let (header, unit) = &self.all[index];
        *unit.get_or_init(|| {
            let parsed = Box::leak(Box::new(self.dwarf.unit(*header).ok()?));
            Some(Unit::new(self, parsed.unit_ref(self.dwarf)))
        })
    }

    fn entry(&'static self, offset: gimli::DebugInfoOffset) -> Option<Entry> {
        let unit = self.unit(self.index_of(offset.0)?)?;
        unit.entry(offset.to_unit_offset(&unit.raw.header)?)
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    /// Reads a unit without keeping it.
    pub fn glance<T>(&self, index: usize, read: impl FnOnce(UnitRef<Slice>) -> Option<T>) -> Option<T> {
        read(self.dwarf.unit(self.all[index].0).ok()?.unit_ref(self.dwarf))
    }

    /// These units, and those that refer to them or that they refer to through dwz.
    pub fn family(&'static self) -> impl Iterator<Item = &'static Self> {
        [self].into_iter().chain(self.partner.get().copied())
    }
}

pub struct Unit {
    pub units: &'static Units,
    pub raw: UnitRef<'static, Slice>,
    scopes: OnceCell<Vec<Scope>>,
}

/// An entry that has children. DWARF has no links upward, so these are listed once for each unit.
struct Scope {
    start: u32,
    end: u32,
    parent: Option<u32>,
}

impl Unit {
    fn new(units: &'static Units, raw: UnitRef<'static, Slice>) -> &'static Self {
        Box::leak(Box::new(Self { units, raw, scopes: OnceCell::new() }))
    }

    pub fn entry(&'static self, offset: UnitOffset) -> Option<Entry> {
        let tag = self.raw.entries_raw(Some(offset)).ok()?.read_abbreviation().ok()??.tag();
        Some(Entry { unit: self, offset, tag })
    }

    pub fn root(&'static self) -> Option<Entry> {
        self.entry(self.raw.header.root_offset())
    }

    fn list_scopes(&self) -> Option<Vec<Scope>> {
        let (mut scopes, mut open) = (Vec::<Scope>::new(), None);
        let mut entries = self.raw.entries_raw(None).ok()?;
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

    fn scopes(&self) -> &[Scope] {
        self.scopes.get_or_init(|| self.list_scopes().unwrap_or_default())
    }
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub unit: &'static Unit,
    offset: UnitOffset,
    pub tag: DwTag,
}

impl Entry {
    /// Equal for the same entry of the same file, and for no other.
    pub fn id(self) -> (usize, usize) {
        (std::ptr::from_ref(self.unit).addr(), self.offset.0)
    }

    /// An attribute of this very entry.
    pub fn own(self, name: DwAt) -> Option<Value> {
        let mut entries = self.unit.raw.entries_raw(Some(self.offset)).ok()?;
        let specifications = entries.read_abbreviation().ok()??.attributes();
        let index = specifications.iter().position(|specification| specification.name() == name)?;
        entries.skip_attributes(&specifications[..index]).ok()?;
        Some(entries.read_attribute(specifications[index]).ok()?.value())
    }

    fn follow(self, name: DwAt) -> Option<Self> {
        let units = self.unit.units;
        match self.own(name)? {
            Value::UnitRef(offset) => self.unit.entry(offset),
            Value::DebugInfoRef(offset) => units.entry(offset),
            Value::DebugInfoRefSup(offset) => units.partner.get()?.entry(offset),
            Value::DebugTypesRef(signature) => {
                let &(index, offset) = units.signatures.get(&signature.0)?;
                units.unit(index)?.entry(offset)
            }
            _ => None,
        }
    }

    /// This entry, then those that it is an instance or the definition of.
    pub fn origins(self) -> impl Iterator<Item = Self> {
        let origin = |entry: &Self| {
            [gimli::DW_AT_abstract_origin, gimli::DW_AT_specification, gimli::DW_AT_signature]
                .into_iter()
                .find_map(|name| entry.follow(name))
        };
        std::iter::successors(Some(self), origin).take(MAX_LINKS)
    }

    /// The entry that declares this one, which stands in its namespace or class.
    pub fn declaration(self) -> Self {
        self.origins().last().unwrap_or(self)
    }

    pub fn number(self, name: DwAt) -> Option<u64> {
        match self.origins().find_map(|entry| entry.own(name))? {
            Value::FileIndex(index) => Some(index),
            value => value.udata_value(),
        }
    }

    pub fn flag(self, name: DwAt) -> bool {
        self.origins().any(|entry| entry.own(name) == Some(Value::Flag(true)))
    }

    pub fn reference(self, name: DwAt) -> Option<Self> {
        self.origins().find_map(|entry| entry.follow(name))
    }

    /// The type of a variable, what a function returns, or what a type is made from.
    pub fn target(self) -> Option<Self> {
        self.reference(gimli::DW_AT_type)
    }

    pub fn name(self) -> Option<Cow<'static, str>> {
        let text =
            self.origins().find_map(|entry| entry.unit.raw.attr_string(entry.own(gimli::DW_AT_name)?).ok());
        Some(String::from_utf8_lossy(text?.slice()))
    }

    pub fn parent(self) -> Option<Self> {
        let (scopes, offset) = (self.unit.scopes(), u32::try_from(self.offset.0).ok()?);
        let mut scope = &scopes[scopes.partition_point(|scope| scope.start < offset).checked_sub(1)?];
        while scope.end <= offset {
            scope = &scopes[scope.parent? as usize];
        }
        self.unit.entry(UnitOffset(scope.start as usize))
    }

    /// The offsets just after this entry's attributes, if it has children, and after all of it.
    fn extent(self) -> Option<(Option<UnitOffset>, UnitOffset)> {
        let mut entries = self.unit.raw.entries_raw(Some(self.offset)).ok()?;
        let abbreviation = entries.read_abbreviation().ok()??;
        entries.skip_attributes(abbreviation.attributes()).ok()?;
        if !abbreviation.has_children() {
            return Some((None, entries.next_offset()));
        }
        let scopes = self.unit.scopes();
        let index = scopes.binary_search_by_key(&self.offset.0, |scope| scope.start as usize).ok()?;
        Some((Some(entries.next_offset()), UnitOffset(scopes[index].end as usize + 1)))
    }

    pub fn children(self) -> impl Iterator<Item = Self> {
        let first = self.extent().and_then(|(first, _)| self.unit.entry(first?));
        std::iter::successors(first, |child| child.unit.entry(child.extent()?.1))
    }

    /// The addresses of a function's or a block's code.
    pub fn ranges(self) -> impl Iterator<Item = gimli::Range> {
        let unit = self.unit.raw;
        let ranges = unit.entry(self.offset).and_then(|entry| unit.die_ranges(&entry));
        ranges.unwrap_or_default().map_while(Result::ok)
    }

    pub fn is_class(self) -> bool {
        matches!(self.tag, gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type)
    }

    /// The namespace, class or function in which this entry is declared.
    pub fn scope(self) -> Option<Self> {
        let is_scope = |entry: &Self| {
            entry.is_class()
                || matches!(
                    entry.tag,
                    gimli::DW_TAG_namespace | gimli::DW_TAG_subprogram | gimli::DW_TAG_enumeration_type
                )
        };
        std::iter::successors(self.declaration().parent(), |entry| entry.parent()).find(is_scope)
    }

    /// The name with its namespaces and classes, as the compiler spells them.
    pub fn qualified_name(self) -> Option<String> {
        let mut parts = vec![self.name()?];
        for scope in std::iter::successors(self.scope(), |scope| scope.scope()).take(MAX_LINKS) {
            let lambda =
                scope.is_class() && parts.last().is_some_and(|inner| inner.starts_with("operator()"));
            parts.extend(scope.name().or(lambda.then_some("{lambda}".into())));
        }
        parts.reverse();
        Some(parts.join("::"))
    }

    pub fn language(self) -> Language {
        match self.unit.root().and_then(|root| root.own(gimli::DW_AT_language)) {
            Some(Value::Language(gimli::DW_LANG_Rust)) => Language::Rust,
            Some(Value::Language(
                gimli::DW_LANG_C89
                | gimli::DW_LANG_C
                | gimli::DW_LANG_C99
                | gimli::DW_LANG_C11
                | gimli::DW_LANG_C17,
            )) => Language::C,
            _ => Language::Cpp,
        }
    }

    /// The class, if this is one of its constructors.
    pub fn constructed(self) -> Option<Self> {
        let class = self.scope().filter(|scope| scope.is_class())?;
        (super::names::stem(&self.name()?) == super::names::stem(&class.name()?)).then_some(class)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Language {
    C,
    /// Or any language not listed.
    Cpp,
    Rust,
}
