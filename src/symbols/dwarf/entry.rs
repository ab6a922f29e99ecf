//! DWARF entries as a graph: references across units and files, parents, children and full names.
//!
//! Whatever cannot be read is `None`, and every walk is bounded, since damage can make cycles.

use gimli::{DwAt, DwTag, UnitOffset};

use super::units::{Unit, Units};
use crate::symbols::bytes::Bytes;
use crate::symbols::elf::path_of;
use crate::symbols::names::stem;

pub type AttributeValue = gimli::AttributeValue<Bytes>;

/// The longest chain of references or of enclosing scopes that is followed.
pub const MAX_LINKS: usize = 32;

/// One debugging information entry: a function, a variable, a type or a part of one.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    unit: Unit<'a>,
    offset: UnitOffset,
    pub tag: DwTag,
}

/// Identifies an entry of an open file without borrowing the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryId {
    /// The address of the file's [`Units`], which stay where they are while the file is open.
    file: usize,
    unit: usize,
    offset: usize,
}

impl EntryId {
    pub(super) fn new(units: &Units, unit: usize, offset: UnitOffset) -> Self {
        Self { file: std::ptr::from_ref(units).addr(), unit, offset: offset.0 }
    }

    /// The entry with this id, if it belongs to `units`.
    pub(super) fn find_in(self, units: &Units) -> Option<Entry<'_>> {
        if self.file != std::ptr::from_ref(units).addr() {
            return None;
        }
        Entry::at(units.unit(self.unit)?, UnitOffset(self.offset))
    }
}

impl<'a> Entry<'a> {
    pub(super) fn at(unit: Unit<'a>, offset: UnitOffset) -> Option<Self> {
        let tag = unit.raw().entries_raw(Some(offset)).ok()?.read_abbreviation().ok()??.tag();
        Some(Self { unit, offset, tag })
    }

    /// Every entry of a unit that has the given tag.
    pub(super) fn all_tagged(unit: Unit<'a>, tag: DwTag) -> impl Iterator<Item = Self> {
        let mut entries = unit.raw().unit.entries_raw(None).ok();
        std::iter::from_fn(move || {
            let entries = entries.as_mut()?;
            while !entries.is_empty() {
                let offset = entries.next_offset();
                let Some(abbreviation) = entries.read_abbreviation().ok()? else { continue };
                entries.skip_attributes(abbreviation.attributes()).ok()?;
                if abbreviation.tag() == tag {
                    return Some(Self { unit, offset, tag });
                }
            }
            None
        })
    }

    /// The number of places in its unit at which this entry's function was inlined.
    pub fn inlined_instances(self) -> usize {
        let origin = |instance: Self| instance.follow(gimli::DW_AT_abstract_origin).map(Self::id);
        let own = origin(self);
        Self::all_tagged(self.unit, gimli::DW_TAG_inlined_subroutine)
            .filter(|&other| origin(other) == own)
            .count()
    }

    pub(super) fn unit(self) -> Unit<'a> {
        self.unit
    }

    pub fn id(self) -> EntryId {
        EntryId::new(self.unit.siblings(), self.unit.index(), self.offset)
    }

    /// The entry for the whole of this one's compilation unit.
    pub fn root(self) -> Option<Self> {
        Self::at(self.unit, self.unit.raw().header.root_offset())
    }

    /// An attribute of this entry itself. The other getters also look at the entry's [`Self::origins`].
    pub fn own_attribute(self, name: DwAt) -> Option<AttributeValue> {
        let mut entries = self.unit.raw().unit.entries_raw(Some(self.offset)).ok()?;
        let specifications = entries.read_abbreviation().ok()??.attributes();
        let index = specifications.iter().position(|specification| specification.name() == name)?;
        entries.skip_attributes(&specifications[..index]).ok()?;
        Some(entries.read_attribute(specifications[index]).ok()?.value())
    }

    fn follow(self, name: DwAt) -> Option<Self> {
        let (unit, offset) = self.unit.resolve(self.own_attribute(name)?)?;
        Self::at(unit, offset)
    }

    /// This entry, followed by the entries that it inherits attributes from. An inlined instance inherits
    /// from its function, and a definition from its declaration.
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
        match self.origins().find_map(|entry| entry.own_attribute(name))? {
            AttributeValue::FileIndex(index) => Some(index),
            value => value.udata_value(),
        }
    }

    pub fn flag(self, name: DwAt) -> bool {
        self.origins().any(|entry| entry.own_attribute(name) == Some(AttributeValue::Flag(true)))
    }

    pub fn reference(self, name: DwAt) -> Option<Self> {
        self.origins().find_map(|entry| entry.follow(name))
    }

    /// The type of a variable, what a function returns, or what a type is made from.
    pub fn target(self) -> Option<Self> {
        self.reference(gimli::DW_AT_type)
    }

    pub fn name(self) -> Option<String> {
        self.text(gimli::DW_AT_name)
    }

    pub fn linkage_name(self) -> Option<String> {
        self.text(gimli::DW_AT_linkage_name)
    }

    fn text(self, name: DwAt) -> Option<String> {
        let text =
            self.origins().find_map(|entry| entry.unit.raw().attr_string(entry.own_attribute(name)?).ok());
        Some(String::from_utf8_lossy(&text?).into_owned())
    }

    pub fn parent(self) -> Option<Self> {
        let scopes = self.unit.scopes();
        let offset = u32::try_from(self.offset.0).ok()?;
        let earlier_scopes = scopes.partition_point(|scope| scope.start < offset);
        let mut scope = &scopes[earlier_scopes.checked_sub(1)?];
        while scope.end <= offset {
            scope = &scopes[scope.parent? as usize];
        }
        Self::at(self.unit, UnitOffset(scope.start as usize))
    }

    /// The offset of this entry's first child, if it has children, and the offset just after all its
    /// descendants.
    fn first_child_and_end(self) -> Option<(Option<UnitOffset>, UnitOffset)> {
        let mut entries = self.unit.raw().unit.entries_raw(Some(self.offset)).ok()?;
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
        let first = self.first_child_and_end().and_then(|(first, _)| Self::at(self.unit, first?));
        std::iter::successors(first, |child| Self::at(child.unit, child.first_child_and_end()?.1))
    }

    /// The addresses of a function's or a block's code.
    pub fn ranges(self) -> impl Iterator<Item = gimli::Range> {
        let unit = self.unit.raw();
        let ranges = unit.entry(self.offset).and_then(|entry| unit.die_ranges(&entry));
        ranges.unwrap_or_default().map_while(Result::ok)
    }

    /// For a virtual base, where the vtable stores the base's offset. It is given as a distance backward from
    /// the address that the vtable pointer holds.
    pub fn virtual_base_slot(self) -> Option<u64> {
        let expression = self.own_attribute(gimli::DW_AT_data_member_location)?.exprloc_value()?;
        expression.operations(self.unit.raw().encoding()).find_map(|operation| match operation {
            Ok(gimli::Operation::UnsignedConstant { value }) => Some(value),
            _ => None,
        })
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

    /// The namespaces, classes and functions that enclose this entry, from the innermost out.
    pub fn scopes(self) -> impl Iterator<Item = Self> {
        std::iter::successors(self.scope(), |scope| scope.scope()).take(MAX_LINKS)
    }

    /// The name with its namespaces and classes, as the compiler spells them.
    pub fn qualified_name(self) -> Option<String> {
        let mut parts = vec![self.name()?];
        for scope in self.scopes() {
            let is_lambda =
                scope.is_class() && parts.last().is_some_and(|inner| inner.starts_with("operator()"));
            match scope.name() {
                Some(name) => parts.push(name),
                None if is_lambda => parts.push("{lambda}".into()),
                None => {}
            }
        }
        parts.reverse();
        Some(parts.join("::"))
    }

    /// The path of the source file that declares this entry.
    pub fn declared_in(self) -> Option<String> {
        self.origins().find_map(|entry| {
            let AttributeValue::FileIndex(index) = entry.own_attribute(gimli::DW_AT_decl_file)? else {
                return None;
            };
            let unit = entry.unit.raw();
            let header = unit.unit.line_program.as_ref()?.header();
            let file = header.file(index)?;
            let text = |value| Some(path_of(&unit.attr_string(value).ok()?).to_owned());
            let folder = file.directory(header).and_then(text).unwrap_or_default();
            Some(folder.join(text(file.path_name())?).to_string_lossy().into_owned())
        })
    }

    pub fn language(self) -> Language {
        match self.root().and_then(|root| root.own_attribute(gimli::DW_AT_language)) {
            Some(AttributeValue::Language(gimli::DW_LANG_Rust)) => Language::Rust,
            Some(AttributeValue::Language(
                gimli::DW_LANG_C89
                | gimli::DW_LANG_C
                | gimli::DW_LANG_C99
                | gimli::DW_LANG_C11
                | gimli::DW_LANG_C17,
            )) => Language::C,
            _ => Language::Cpp,
        }
    }

    /// The class that this function constructs, if the function is a constructor.
    pub fn constructed(self) -> Option<Self> {
        let class = self.scope().filter(|scope| scope.is_class())?;
        if stem(&self.name()?) == stem(&class.name()?) { Some(class) } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Language {
    C,
    /// C++, or any language that is not listed here.
    Cpp,
    Rust,
}
