//! Decides whether a pointer's type fits the block that it points into, and where in the block the value
//! lies.

use std::rc::Rc;

use super::form::Form;
use super::probe::Probe;
use super::{Claim, Contents, Fields, PointedBlock, TypeEvidence, TypeId, WORD_BYTES};
use crate::symbols::BlockType;
use crate::symbols::dwarf::{Language, MAX_LINKS};
use crate::symbols::types::layout::{self, offset_of};

/// The largest header that a wrapper of malloc is assumed to put in front of the memory that it returns.
const LARGEST_HEADER: u64 = 64;
/// The usable size of the smallest block of glibc's malloc.
const SMALLEST_BLOCK: u64 = 24;
/// The size of the largest struct that counts as an intrusive link, which is the node of a red-black tree.
const LARGEST_LINK: u64 = 32;

impl PointedBlock {
    /// Whether an allocator could have returned a block of this size for a request of `end` bytes.
    pub(super) fn ends_at(self, end: u64) -> bool {
        // From this size on, a block may be a mapping of its own, which is rounded up to whole pages.
        const MAPPED_FROM: u64 = 128 << 10;
        const LARGEST_PAGE: u64 = 64 << 10;
        // glibc rounds up to 16 bytes, and adds 16 more if the rest of a free chunk would be too small to
        // use.
        const GLIBC_SLACK: u64 = 32;
        let rounding = if end >= MAPPED_FROM { LARGEST_PAGE } else { GLIBC_SLACK };
        // jemalloc and mimalloc have four size classes to each doubling, so they add up to a quarter.
        let slack = rounding.max(end / 4);
        let too_large = end.max(SMALLEST_BLOCK).saturating_add(slack);
        (end..too_large).contains(&self.size)
    }

    /// How well a value of `bytes` bytes at offset `start` fits the block, or `None` if the block is too
    /// small.
    pub(super) fn fit(self, start: u64, bytes: u64) -> Option<TypeEvidence> {
        let end = start.checked_add(bytes).filter(|&end| end <= self.size)?;
        Some(if start <= LARGEST_HEADER && self.ends_at(end) {
            TypeEvidence::Exact
        } else {
            TypeEvidence::Partial
        })
    }
}

impl Fields<'_> {
    /// What a pointer to the type `of` says about its block, or `None` if the block cannot hold such a value.
    pub(super) fn pointee(&mut self, of: TypeId, probe: &Probe) -> Option<Claim> {
        if self.may_have_vtable(of)
            && let Some(claim) = self.object_at(probe.memory, probe.target)
            && (claim.contents.basis == TypeEvidence::Exact || !self.is_same_type(claim.contents.of, of))
        {
            return Some(claim);
        }
        let target = probe.target;
        let form = self.form(of);
        if let Form::Scalar = *form {
            let numbers = self.array_of(of);
            return Some(self.contents(numbers, 0, TypeEvidence::Bytes).into());
        }
        let Some(size) = self.size(of) else { return Some(self.contents(of, 0, TypeEvidence::Bytes).into()) };
        // The low bits of a pointer to an aligned value may be a tag.
        let start = if size % WORD_BYTES == 0 { target.depth & !(WORD_BYTES - 1) } else { target.depth };
        let basis = target.fit(start, size)?;
        if (start > 0 || basis == TypeEvidence::Partial)
            && let Some(contents) = self.struct_around_link(of, target)
        {
            return Some(contents.into());
        }
        let is_at_start = start <= LARGEST_HEADER;
        let has_room_for_more = (target.size - start) / 2 >= size && size > 0 && !self.is_free_slot(of);
        // Every block has at least the smallest size, so spare room in such a block is no sign of an array.
        let may_be_array = has_room_for_more && (target.size > SMALLEST_BLOCK || self.table[of].is_pointer);
        let contents = if self.is_flexible(of) {
            self.contents(of, start, if is_at_start { TypeEvidence::Exact } else { TypeEvidence::Partial })
        } else if is_at_start && may_be_array {
            let array = self.array_of(of);
            self.contents(array, start, TypeEvidence::Several)
        } else {
            self.contents(of, start, basis)
        };
        Some(contents.into())
    }

    /// Like [`Self::pointee`], for a reference or a `Box`, which never points to the first of several values.
    pub(super) fn single_pointee(&mut self, of: TypeId, probe: &Probe) -> Option<Claim> {
        let claim = self.pointee(of, probe)?;
        if claim.contents.basis != TypeEvidence::Several {
            return Some(claim);
        }
        let start = claim.contents.start;
        let basis = probe.target.fit(start, self.size(of)?)?;
        Some(self.contents(of, start, basis).into())
    }

    /// Whether a type is nothing but a pointer to the same type. Pools link their free slots with such a
    /// struct.
    fn is_free_slot(&mut self, of: TypeId) -> bool {
        self.size(of) == Some(WORD_BYTES) && self.referent(of).is_some_and(|next| self.is_same_type(next, of))
    }

    /// Reduces a supposed array to its first element, for when the pointers in the later elements do not fit
    /// the type.
    pub fn first_only(&mut self, contents: Contents) -> Contents {
        match *self.form(contents.of) {
            Form::Array { element, .. } if !self.table[element].is_pointer => {
                self.contents(element, contents.start, TypeEvidence::Partial)
            }
            _ => contents,
        }
    }

    /// The offset at which a value ends, or `None` if the value reaches to the end of its block.
    pub fn end_of(&mut self, contents: Contents) -> Option<u64> {
        let end = contents.start.saturating_add(self.size(contents.of)?);
        if self.is_flexible(contents.of) { None } else { Some(end) }
    }

    /// Whether only the container that owns a block knows which of the block's elements are live.
    pub fn is_counted_elsewhere(&mut self, contents: Contents) -> bool {
        matches!(&*self.form(contents.of), Form::Container(container, _) if container.is_counted_elsewhere)
    }

    /// The contents of a block whose type is known from the stack that allocated it.
    pub fn contents_by_stack(&mut self, found: &BlockType) -> Option<Contents> {
        let value = self.resolve(found.id?)?;
        let of = if found.is_array() { self.array_of(value) } else { value };
        Some(self.contents(of, found.header_bytes(), TypeEvidence::Exact))
    }

    /// Whether a C++ class, or the base at its start, has a vtable pointer. A class that is only declared may
    /// have one.
    fn may_have_vtable(&mut self, mut of: TypeId) -> bool {
        if self.table[of].language != Language::Cpp {
            return false;
        }
        for _ in 0..MAX_LINKS {
            let form = self.form(of);
            let plain = match &*form {
                Form::Container(_, Some(plain)) => plain,
                form => form,
            };
            let fields = match plain {
                Form::Undefined => return true,
                Form::Struct(fields) if fields.has_vtable_pointer => return true,
                Form::Struct(fields) => fields,
                _ => return false,
            };
            let bases = fields.members.iter().filter(|member| member.offset == 0 && member.is_base);
            let bases = Vec::from_iter(bases.filter_map(|base| self.resolve(base.of)));
            // An empty base has a size of 1, and shares offset 0 with the base that matters.
            let Some(base) = bases.into_iter().find(|&base| self.size(base) != Some(1)) else { break };
            of = base;
        }
        false
    }

    /// For a pointer to the link of an intrusive list or tree, the struct that contains the link. There is an
    /// answer only if exactly one of the program's structs fits the block.
    fn struct_around_link(&mut self, link: TypeId, target: PointedBlock) -> Option<Contents> {
        let structs = self.structs_with_link(link)?;
        let fits = |&&(of, offset): &&(TypeId, u64)| {
            let start = target.depth.checked_sub(offset).filter(|&start| start <= 2 * WORD_BYTES);
            let end = start.zip(self.size(of)).map(|(start, size)| start + size);
            end.is_some_and(|end| target.ends_at(end))
        };
        let mut fitting = Vec::from_iter(structs.iter().filter(fits).copied());
        // Prefer the struct that leaves the least room before it, since most blocks have no header.
        let deepest = fitting.iter().map(|&(_, offset)| offset).max()?;
        fitting.retain(|&(_, offset)| offset == deepest);
        let [(of, offset)] = fitting[..] else { return None };
        let contents = self.contents(of, target.depth - offset, TypeEvidence::Guess);
        Some(self.as_guess(contents))
    }

    /// The structs that have a member of the type `link`, each with that member's offset. There are none
    /// unless `link` is a small struct of the program's own whose pointers all point to the same type again.
    fn structs_with_link(&mut self, link: TypeId) -> Option<Rc<[(TypeId, u64)]>> {
        if self.table[link].language == Language::Rust || self.size(link)? > LARGEST_LINK {
            return None;
        }
        let kind = self.kind_of(link);
        if let Some(known) = self.table.linked.get(&kind) {
            return Some(known.clone());
        }
        let found = Rc::<[_]>::from(self.search_for_link(link).unwrap_or_default());
        self.table.linked.insert(kind, found.clone());
        Some(found)
    }

    fn search_for_link(&mut self, link: TypeId) -> Option<Vec<(TypeId, u64)>> {
        let language = self.table[link].language;
        let (binary, class) = self.modules.entry(self.table[link].defined?)?;
        let name = Some(class.name()?);
        let mut pointees = layout::fields(class).filter_map(layout::pointer_of).map(|mut pointer| {
            // A link may point back to the pointer that leads to it, as in `struct node **prev`.
            pointer = layout::pointer_of(pointer).unwrap_or(pointer);
            pointer.target().and_then(layout::bare).and_then(|target| target.name())
        });
        if pointees.next()? != name || pointees.any(|pointee| pointee != name) {
            return None;
        }
        if self.is_library(class, language) && language == Language::Cpp {
            return None;
        }
        let mut found = Vec::<(TypeId, u64)>::new();
        for outer in self.layouts.definitions.all_in_module(binary.debug_info()?) {
            let is_link = |member: &_| layout::bare_type_of(*member).is_some_and(|of| of.name() == name);
            for offset in layout::fields(outer).filter(is_link).filter_map(offset_of) {
                found.extend(self.type_of(outer, language).map(|of| (of, offset)));
            }
        }
        Some(found)
    }
}
