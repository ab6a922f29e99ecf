//! Remembers the types, kinds of block and paths that have been met, and gives each a small number.

use std::rc::Rc;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::dynamic::{DynamicType, TablePlace};
use super::form::Form;
use super::ids::{FieldId, KindId, PathId, TypeId};
use super::local::Local;
use super::{Contents, Fields, TypeEvidence, WORD_BYTES, naming};
use crate::format::{Arrangement, BlockKind, FieldName};
use crate::symbols::dwarf::{Entry, EntryId, Language, MAX_LINKS};
use crate::symbols::modules::CodeAddress;
use crate::symbols::types::layout::{self, TypeEntry};

/// Rust's futures have names of many kilobytes, which no screen has room for.
const LONGEST_NAME: usize = 240;

/// A type of the program's, or one that stands for the blocks of a container.
pub struct TypeRecord {
    /// The type as the source wrote it, with its typedefs. An anonymous struct takes its name from those.
    pub(super) written: Option<TypeEntry>,
    /// The entry that lists the type's members. It may be in another compilation unit or module.
    pub(super) defined: Option<EntryId>,
    /// A type that is only declared has no size, and neither has one that fills a block of any size.
    pub(super) size: Option<u64>,
    pub(super) language: Language,
    pub(super) is_pointer: bool,
    pub(super) kind: Option<KindId>,
    pub(super) form: Option<Rc<Form>>,
}

/// Caches all that has been worked out so far, because a scan asks each question many times.
#[derive(Default)]
pub struct TypeTable {
    types: Vec<TypeRecord>,
    by_entry: FxHashMap<EntryId, TypeId>,
    pub(super) kinds: IndexSet<BlockKind, FxBuildHasher>,
    fields: IndexSet<FieldName, FxBuildHasher>,
    /// Each path but the empty one, as a shorter path and one more field.
    paths: IndexSet<(PathId, FieldId), FxBuildHasher>,
    /// The results of [`Fields::array_of`].
    arrays: FxHashMap<TypeId, TypeId>,
    /// The results of [`Fields::destroyed`].
    remains: FxHashMap<TypeId, TypeId>,
    /// The type of [`Fields::bytes`].
    bytes: Option<TypeId>,
    /// The kinds of the blocks in which a smart pointer keeps a value.
    wrapped: FxHashMap<(&'static str, TypeId), KindId>,
    pub(super) by_vtable: FxHashMap<(CodeAddress, TablePlace), Option<DynamicType>>,
    pub(super) locals: FxHashMap<CodeAddress, Rc<[Local]>>,
    /// For the type of an intrusive link, the structs that have one, each with its offset there.
    pub(super) linked: FxHashMap<KindId, Rc<[(TypeId, u64)]>>,
}

impl std::ops::Index<TypeId> for TypeTable {
    type Output = TypeRecord;

    fn index(&self, id: TypeId) -> &TypeRecord {
        &self.types[id.0 as usize]
    }
}

impl std::ops::IndexMut<TypeId> for TypeTable {
    fn index_mut(&mut self, id: TypeId) -> &mut TypeRecord {
        &mut self.types[id.0 as usize]
    }
}

impl TypeTable {
    fn add(&mut self, new: TypeRecord) -> TypeId {
        self.types.push(new);
        TypeId(self.types.len() as u32 - 1)
    }

    pub(super) fn add_kind(&mut self, mut kind: BlockKind) -> KindId {
        if kind.name.len() > LONGEST_NAME {
            kind.name.truncate(kind.name.floor_char_boundary(LONGEST_NAME));
            kind.name.push('…');
        }
        KindId(self.kinds.insert_full(kind).0 as u32)
    }

    /// Adds a type that the program does not declare.
    pub(super) fn add_synthetic(&mut self, kind: BlockKind, language: Language, form: Form) -> TypeId {
        let kind = Some(self.add_kind(kind));
        let form = Some(Rc::new(form));
        self.add(TypeRecord {
            written: None,
            defined: None,
            size: None,
            language,
            is_pointer: false,
            kind,
            form,
        })
    }

    pub(super) fn add_field(&mut self, field: FieldName) -> FieldId {
        FieldId(self.fields.insert_full(field).0 as u32)
    }

    /// The path that is `path` followed by `field`.
    pub(super) fn extend(&mut self, path: PathId, field: FieldId) -> PathId {
        PathId(self.paths.insert_full((path, field)).0 as u32 + 1)
    }

    pub(super) fn fields_of(&self, mut path: PathId) -> Vec<FieldName> {
        let mut fields = Vec::new();
        while path != PathId::EMPTY {
            let (shorter, field) = self.paths[path.0 as usize - 1];
            fields.push(self.fields[field.0 as usize].clone());
            path = shorter;
        }
        fields.reverse();
        fields
    }
}

impl<'a> Fields<'a> {
    pub(super) fn entry(&self, id: EntryId) -> Option<Entry<'a>> {
        Some(self.modules.entry(id)?.1)
    }

    /// The entry that defines a type, in whichever unit or opened module that is.
    pub(super) fn definition_of(&mut self, written: Entry<'a>) -> Option<Entry<'a>> {
        if let Some(defined) = self.layouts.defined(written) {
            return Some(defined);
        }
        let declared = layout::bare(written)?;
        let (own, _) = self.modules.entry(declared.id())?;
        let mut binaries = std::iter::once(own).chain(self.modules.opened());
        binaries.find_map(|binary| self.layouts.definitions.find_in_module(binary.debug_info()?, declared))
    }

    /// The id of the type that an entry describes, or `None` for `void`.
    pub(super) fn type_of(&mut self, written: Entry<'a>, language: Language) -> Option<TypeId> {
        if let Some(&known) = self.table.by_entry.get(&written.id()) {
            return Some(known);
        }
        let bare = layout::bare(written)?;
        let defined = self.definition_of(bare);
        // All names for one definition share an id, except that each typedef of an anonymous struct has its
        // own.
        let key = match defined {
            Some(defined) if defined.is_class() && defined.name().is_none() => written.id(),
            Some(defined) => defined.id(),
            None => bare.id(),
        };
        let id = self.table.by_entry.get(&key).copied().unwrap_or_else(|| {
            let size = defined.and_then(|defined| self.layouts.size(defined, MAX_LINKS));
            self.table.add(TypeRecord {
                written: Some(TypeEntry::new(written, language)),
                defined: defined.map(Entry::id),
                size,
                language,
                is_pointer: layout::is_pointer(bare),
                kind: None,
                form: None,
            })
        });
        self.table.by_entry.extend([(key, id), (written.id(), id)]);
        Some(id)
    }

    /// Like [`Self::type_of`], for an entry that has been stored.
    pub(super) fn resolve(&mut self, written: TypeEntry) -> Option<TypeId> {
        match self.table.by_entry.get(&written.entry) {
            Some(&known) => Some(known),
            None => self.type_of(self.entry(written.entry)?, written.language),
        }
    }

    pub fn size(&self, of: TypeId) -> Option<u64> {
        self.table[of].size
    }

    pub fn is_only_declared(&self, of: TypeId) -> bool {
        self.table[of].written.is_some() && self.table[of].defined.is_none()
    }

    /// The name and the layout under which a block of this type is shown.
    pub fn kind_of(&mut self, of: TypeId) -> KindId {
        if let Some(kind) = self.table[of].kind {
            return kind;
        }
        let TypeRecord { written, size, language, .. } = self.table[of];
        let written = written.and_then(|written| self.entry(written.entry));
        let described = written.and_then(|written| self.layouts.describe(written, language));
        let defined = self.table[of].defined.and_then(|defined| self.entry(defined));
        let described_name = described.as_ref().map(|summary| summary.name.to_string());
        let name = defined.and_then(naming::made_up).or(described_name);
        let kind = self.table.add_kind(BlockKind {
            name: name.unwrap_or_else(|| "an anonymous struct".into()),
            value_size: size,
            pointer_bytes: described.and_then(|described| described.pointer_bytes),
            arrangement: Arrangement::One,
        });
        self.table[of].kind = Some(kind);
        kind
    }

    /// A kind that has the layout of the type `of`, with another name and arrangement.
    pub(super) fn kind_like(
        &mut self,
        of: TypeId,
        arrangement: Arrangement,
        rename: impl FnOnce(&str) -> String,
    ) -> BlockKind {
        let kind = self.kind_of(of);
        let kind = self.kind(kind);
        BlockKind { name: rename(&kind.name), arrangement, ..*kind }
    }

    /// A kind such as `Arc<T>`, whose blocks have `header` bytes of counts in front of the value.
    pub(super) fn wrapped_kind(&mut self, pointer: &'static str, of: TypeId, header: u64) -> KindId {
        if let Some(&known) = self.table.wrapped.get(&(pointer, of)) {
            return known;
        }
        let mut kind = self.kind_like(of, Arrangement::One, |name| format!("{pointer}<{name}>"));
        kind.value_size = kind.value_size.map(|size| size.saturating_add(header));
        let kind = self.table.add_kind(kind);
        self.table.wrapped.insert((pointer, of), kind);
        kind
    }

    /// One value of a type, at some offset of a block.
    pub fn contents(&mut self, of: TypeId, start: u64, basis: TypeEvidence) -> Contents {
        Contents { of, start, kind: self.kind_of(of), basis, is_self_evident: false }
    }

    /// The type of a block that holds any number of values, side by side.
    pub(super) fn array_of(&mut self, element: TypeId) -> TypeId {
        if let Some(&known) = self.table.arrays.get(&element) {
            return known;
        }
        let is_byte = self.size(element) == Some(1);
        let rename = |name: &str| if is_byte { "bytes".into() } else { format!("{name}[]") };
        let kind = self.kind_like(element, Arrangement::Array, rename);
        let array = self.table.add_synthetic(
            kind,
            self.table[element].language,
            Form::Array { element, is_flexible: true },
        );
        self.table.arrays.insert(element, array);
        array
    }

    /// A block of text, or of other bytes.
    pub fn bytes(&mut self) -> Contents {
        let of = self.table.bytes.unwrap_or_else(|| {
            let kind = BlockKind {
                name: "bytes".into(),
                value_size: Some(1),
                pointer_bytes: Some(0),
                arrangement: Arrangement::Array,
            };
            self.table.add_synthetic(kind, Language::C, Form::Scalar)
        });
        self.table.bytes = Some(of);
        self.contents(of, 0, TypeEvidence::Bytes)
    }

    /// The type of what remains of a destroyed value while weak pointers keep its block allocated.
    pub(super) fn destroyed(&mut self, of: TypeId) -> TypeId {
        if let Some(&known) = self.table.remains.get(&of) {
            return known;
        }
        let kind = self.kind_like(of, Arrangement::One, |name| format!("destroyed {name}"));
        let remains = self.table.add_synthetic(kind, self.table[of].language, Form::Dead);
        self.table[remains].size = self.size(of);
        self.table.remains.insert(of, remains);
        remains
    }

    /// A type's alignment, but at least 8. Nothing that contains a pointer is aligned to less.
    pub(super) fn alignment(&mut self, of: TypeId) -> u64 {
        let defined = self.table[of].defined.and_then(|defined| self.entry(defined));
        defined.map_or(WORD_BYTES, |defined| self.layouts.alignment(defined, MAX_LINKS))
    }
}
