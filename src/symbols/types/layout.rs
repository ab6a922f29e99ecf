//! A type's name, its size, and how many of its bytes are pointers.

use std::rc::Rc;

use gimli::constants as dw;
use rustc_hash::FxHashMap;

use crate::symbols::dwarf::{Definitions, Entry, EntryId, Language, MAX_LINKS};
use crate::symbols::names;

const POINTER_BYTES: u64 = 8;
/// How deeply members are followed when their pointers are counted. Rust's wrappers nest deeply.
const MAX_MEMBER_NESTING: usize = 4 * MAX_LINKS;
/// A number is aligned to its size, but to no more than this.
const MAX_SCALAR_ALIGNMENT: u64 = 16;
/// Only damaged debug info states a larger alignment.
const MAX_ALIGNMENT: u64 = 1 << 30;

/// A type in an opened binary's debug info.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TypeEntry {
    pub entry: EntryId,
    /// The language of the code that uses the type. A unit that dwz made has no language of its own.
    pub language: Language,
}

impl TypeEntry {
    pub fn new(entry: Entry, language: Language) -> Self {
        Self { entry: entry.id(), language }
    }
}

/// What is shown of a type: its name, its size, and how many of its bytes are pointers.
#[derive(Clone)]
pub struct TypeSummary {
    pub id: Option<TypeEntry>,
    pub name: Rc<str>,
    pub size: Option<u64>,
    pub pointer_bytes: Option<u64>,
}

impl TypeSummary {
    pub fn bytes(name: &str) -> Self {
        Self { id: None, name: name.into(), size: Some(1), pointer_bytes: Some(0) }
    }

    pub fn renamed(self, rename: impl FnOnce(&str) -> String) -> Self {
        Self { name: rename(&self.name).into(), ..self }
    }
}

fn is_alias(entry: &Entry) -> bool {
    matches!(
        entry.tag,
        dw::DW_TAG_typedef
            | dw::DW_TAG_const_type
            | dw::DW_TAG_volatile_type
            | dw::DW_TAG_restrict_type
            | dw::DW_TAG_atomic_type
    )
}

pub fn is_pointer(entry: Entry) -> bool {
    matches!(
        entry.tag,
        dw::DW_TAG_pointer_type | dw::DW_TAG_reference_type | dw::DW_TAG_rvalue_reference_type
    )
}

/// A type, then what each typedef or qualifier stands for.
pub fn aliases(entry: Entry) -> impl Iterator<Item = Entry> {
    std::iter::successors(Some(entry), |entry| Some(*entry).filter(is_alias)?.target()).take(MAX_LINKS)
}

/// A type without its typedefs and qualifiers; `None` for `void`.
pub fn bare(entry: Entry) -> Option<Entry> {
    aliases(entry).find(|entry| !is_alias(entry))
}

/// The type of a variable or a member, without its typedefs and qualifiers.
pub fn bare_type_of(typed: Entry) -> Option<Entry> {
    bare(typed.target()?)
}

/// The type of a variable, a member or a function's result, if that type is a pointer.
pub fn pointer_of(typed: Entry) -> Option<Entry> {
    bare(typed.target()?).filter(|entry| entry.tag == dw::DW_TAG_pointer_type)
}

/// A template's or a generic function's type arguments, each with its parameter's name.
pub fn type_parameters(entry: Entry) -> impl Iterator<Item = Entry> {
    entry.origins().flat_map(Entry::children).filter(|child| child.tag == dw::DW_TAG_template_type_parameter)
}

/// The first type argument of a template or a generic function.
pub fn first_type_argument(entry: Entry) -> Option<Entry> {
    type_parameters(entry).next()?.target()
}

/// The members and bases that take up room in a class.
pub fn fields(class: Entry) -> impl Iterator<Item = Entry> {
    class.children().filter(|child| {
        matches!(child.tag, dw::DW_TAG_member | dw::DW_TAG_inheritance) && !child.flag(dw::DW_AT_declaration)
    })
}

/// The offset of a member or a base in its class. A virtual base has no fixed offset.
pub fn offset_of(member: Entry) -> Option<u64> {
    match member.own_attribute(dw::DW_AT_data_member_location) {
        Some(location) => location.udata_value(),
        None => Some(member.number(dw::DW_AT_data_bit_offset).unwrap_or(0) / 8),
    }
}

/// The number of elements of an array, over all its dimensions. It is 0 for a flexible array.
pub fn length(array: Entry) -> u64 {
    let lengths = array.children().map(|range| {
        let bound = || range.number(dw::DW_AT_upper_bound)?.checked_add(1);
        range.number(dw::DW_AT_count).or_else(bound).unwrap_or(0)
    });
    lengths.fold(1, u64::saturating_mul)
}

fn name(entry: Entry, language: Language, depth: usize) -> Option<String> {
    let depth = depth.checked_sub(1)?;
    let Some(bare) = bare(entry) else { return Some("void".into()) };
    let inner = || bare.target().map_or_else(|| Some("void".into()), |target| name(target, language, depth));
    let own = if language == Language::C { bare.name() } else { bare.qualified_name() };
    Some(match (own, bare.tag) {
        (Some(name), dw::DW_TAG_structure_type) if language == Language::C => format!("struct {name}"),
        (Some(name), dw::DW_TAG_union_type) if language == Language::C => format!("union {name}"),
        (Some(name), _) => name,
        (None, dw::DW_TAG_array_type) if language == Language::Rust => {
            format!("[{}; {}]", inner()?, length(bare))
        }
        (None, dw::DW_TAG_array_type) if length(bare) == 0 => inner()? + "[]",
        (None, dw::DW_TAG_array_type) => format!("{}[{}]", inner()?, length(bare)),
        (None, dw::DW_TAG_subroutine_type) => "function".into(),
        (None, _) if is_pointer(bare) => inner()? + "*",
        // An anonymous struct is named after its typedef.
        (None, _) => aliases(entry).filter_map(Entry::qualified_name).last()?,
    })
}

/// Remembers each type that has been measured.
#[derive(Default)]
pub struct Layouts {
    pointer_bytes: FxHashMap<EntryId, Option<u64>>,
    alignments: FxHashMap<EntryId, u64>,
    pub definitions: Definitions,
}

impl Layouts {
    /// `language` is that of the code that uses the type. A unit that dwz made has no language of its own.
    pub fn describe(&mut self, entry: Entry, language: Language) -> Option<TypeSummary> {
        let name = name(entry, language, MAX_LINKS)?;
        let name = match language {
            Language::Rust => names::tidy_rust(&name),
            Language::C | Language::Cpp => names::without_std(&names::tidy_cpp(&name)),
        };
        let size = self.size(entry, MAX_LINKS);
        let pointer_bytes = self.pointer_bytes(entry, MAX_MEMBER_NESTING);
        Some(TypeSummary {
            id: Some(TypeEntry::new(entry, language)),
            name: name.into(),
            size,
            pointer_bytes,
        })
    }

    /// The bare type, from the unit that defines it if this one only declares it.
    pub fn defined<'a>(&mut self, entry: Entry<'a>) -> Option<Entry<'a>> {
        let entry = bare(entry)?;
        if !entry.is_class() {
            return Some(entry);
        }
        entry
            .origins()
            .find(|origin| origin.own_attribute(dw::DW_AT_byte_size).is_some())
            .or_else(|| self.definitions.find(entry))
    }

    /// A type's alignment, but at least that of a pointer. Members are followed down to `depth` levels.
    pub fn alignment(&mut self, entry: Entry, depth: usize) -> u64 {
        let Some(entry) = self.defined(entry).filter(|entry| !is_pointer(*entry)) else {
            return POINTER_BYTES;
        };
        if let Some(&known) = self.alignments.get(&entry.id()) {
            return known;
        }
        // Damaged debug info may make a type contain itself. This placeholder ends the recursion.
        self.alignments.insert(entry.id(), POINTER_BYTES);
        let mut alignment = match entry.tag {
            dw::DW_TAG_base_type => entry.number(dw::DW_AT_byte_size).unwrap_or(0).min(MAX_SCALAR_ALIGNMENT),
            _ => entry.number(dw::DW_AT_alignment).unwrap_or(0),
        };
        let elements = if entry.tag == dw::DW_TAG_array_type { Some(entry) } else { None };
        for part in fields(entry).chain(elements) {
            alignment = alignment.max(part.number(dw::DW_AT_alignment).unwrap_or(0));
            if depth > 0
                && let Some(of) = part.target()
            {
                alignment = alignment.max(self.alignment(of, depth - 1));
            }
        }
        let alignment = alignment.clamp(POINTER_BYTES, MAX_ALIGNMENT);
        self.alignments.insert(entry.id(), alignment);
        alignment
    }

    pub fn size(&mut self, entry: Entry, depth: usize) -> Option<u64> {
        let entry = self.defined(entry)?;
        match entry.number(dw::DW_AT_byte_size) {
            None if is_pointer(entry) => Some(POINTER_BYTES),
            None if entry.tag == dw::DW_TAG_array_type => {
                self.size(entry.target()?, depth.checked_sub(1)?)?.checked_mul(length(entry))
            }
            size => size,
        }
    }

    fn pointer_bytes(&mut self, entry: Entry, depth: usize) -> Option<u64> {
        let entry = self.defined(entry)?;
        let depth = depth.checked_sub(1)?;
        if let Some(&known) = self.pointer_bytes.get(&entry.id()) {
            return known;
        }
        // Damaged debug info may make a type contain itself. This placeholder ends the recursion.
        self.pointer_bytes.insert(entry.id(), None);
        let is_storage =
            |name: &str| name.starts_with("__aligned_membuf<") || name.starts_with("__aligned_buffer<");
        let bytes = if is_pointer(entry) {
            Some(POINTER_BYTES)
        } else if entry.tag == dw::DW_TAG_array_type {
            self.pointer_bytes(entry.target()?, depth)?.checked_mul(length(entry))
        } else if entry.name().is_some_and(|name| is_storage(&name)) {
            self.pointer_bytes(first_type_argument(entry)?, depth)
        } else {
            self.pointer_bytes_within(entry, depth)
        };
        self.pointer_bytes.insert(entry.id(), bytes);
        bytes
    }

    /// Adds up the pointers of a class's members. A union or a Rust enum counts as its alternative with the
    /// most.
    fn pointer_bytes_within(&mut self, entry: Entry, depth: usize) -> Option<u64> {
        let has_alternatives = matches!(entry.tag, dw::DW_TAG_union_type | dw::DW_TAG_variant_part);
        let variants = entry
            .children()
            .filter(|child| matches!(child.tag, dw::DW_TAG_variant_part | dw::DW_TAG_variant));
        fields(entry).chain(variants).try_fold(0u64, |total, part| {
            let bytes = match part.tag {
                dw::DW_TAG_member | dw::DW_TAG_inheritance => self.pointer_bytes(part.target()?, depth)?,
                _ => self.pointer_bytes_within(part, depth.checked_sub(1)?)?,
            };
            if has_alternatives { Some(total.max(bytes)) } else { total.checked_add(bytes) }
        })
    }
}
