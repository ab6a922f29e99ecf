//! Whether a pointer's type fits the block that it points into, and how the value lies there.

use std::rc::Rc;

use super::form::Form;
use super::probe::Probe;
use super::{Basis, Claim, Contents, Fields, Target, TypeId, WORD_BYTES};
use crate::symbols::BlockType;
use crate::symbols::dwarf::{Language, MAX_LINKS};
use crate::symbols::types::layout::{self, offset_of};

/// The most that a wrapper of malloc is taken to put in front of what it hands out.
const LARGEST_HEADER: u64 = 64;
/// The least that glibc's malloc gives.
const SMALLEST_BLOCK: u64 = 24;
/// The node of an intrusive tree is the largest of the structs that are mere links.
const LARGEST_LINK: u64 = 32;

impl Target {
    /// Whether the block is about as large as one would be that was allocated for bytes up to `end`.
    pub(super) fn ends_at(self, end: u64) -> bool {
        const MAPPED_FROM: u64 = 128 << 10;
        const LARGEST_PAGE: u64 = 64 << 10;
        // glibc rounds up to 16, and gives 16 more where less than a block would be left over.
        const GLIBC_SLACK: u64 = 32;
        // jemalloc and mimalloc have four sizes to each doubling.
        let slack = (end / 4).max(if end >= MAPPED_FROM { LARGEST_PAGE } else { GLIBC_SLACK });
        (end..end.max(SMALLEST_BLOCK).saturating_add(slack)).contains(&self.size)
    }

    /// How well a value fits that takes some bytes from `start`. It is `None` if there is no room.
    pub(super) fn fit(self, start: u64, bytes: u64) -> Option<Basis> {
        let end = start.checked_add(bytes).filter(|&end| end <= self.size)?;
        Some(if start <= LARGEST_HEADER && self.ends_at(end) { Basis::Exact } else { Basis::Partial })
    }
}

impl Fields<'_> {
    /// What a pointer to a type says of its block. It is `None` if the block cannot hold such a value.
    pub(super) fn pointee(&mut self, of: TypeId, probe: &Probe) -> Option<Claim> {
        if self.may_have_vtable(of)
            && let Some(claim) = self.object_at(probe.memory, probe.target)
            && (claim.contents.basis == Basis::Exact || !self.is_same_type(claim.contents.of, of))
        {
            return Some(claim);
        }
        let target = probe.target;
        let form = self.form(of);
        if let Form::Scalar = *form {
            let numbers = self.array_of(of);
            return Some(self.contents(numbers, 0, Basis::Bytes).into());
        }
        let Some(size) = self.size(of) else { return Some(self.contents(of, 0, Basis::Bytes).into()) };
        // The low bits of a pointer to an aligned value may be a tag.
        let start = if size % WORD_BYTES == 0 { target.depth & !(WORD_BYTES - 1) } else { target.depth };
        let basis = target.fit(start, size)?;
        if (start > 0 || basis == Basis::Partial)
            && let Some(contents) = self.around_link(of, target)
        {
            return Some(contents.into());
        }
        let is_at_start = start <= LARGEST_HEADER;
        let has_room_for_more = (target.size - start) / 2 >= size && size > 0 && !self.is_free_slot(of);
        let contents = if self.is_flexible(of) {
            self.contents(of, start, if is_at_start { Basis::Exact } else { Basis::Partial })
        } else if is_at_start
            && has_room_for_more
            && (target.size > SMALLEST_BLOCK || self.table[of].is_pointer)
        {
            let array = self.array_of(of);
            self.contents(array, start, Basis::Several)
        } else {
            self.contents(of, start, basis)
        };
        Some(contents.into())
    }

    /// The same for a reference or a `Box`, which never leads to the first of several values.
    pub(super) fn single_pointee(&mut self, of: TypeId, probe: &Probe) -> Option<Claim> {
        let claim = self.pointee(of, probe)?;
        if claim.contents.basis != Basis::Several {
            return Some(claim);
        }
        let start = claim.contents.start;
        Some(self.contents(of, start, probe.target.fit(start, self.size(of)?)?).into())
    }

    /// A struct that is nothing but a pointer to its like heads the free slots of a pool.
    fn is_free_slot(&mut self, of: TypeId) -> bool {
        self.size(of) == Some(WORD_BYTES) && self.referent(of).is_some_and(|next| self.is_same_type(next, of))
    }

    /// Only the first value of what was taken for an array, as when the pointers after it do not agree.
    pub fn first_only(&mut self, contents: Contents) -> Contents {
        match *self.form(contents.of) {
            Form::Array { element, .. } if !self.table[element].is_pointer => {
                self.contents(element, contents.start, Basis::Partial)
            }
            _ => contents,
        }
    }

    /// Where in its block a value ends. It is `None` for one that goes on to the block's end.
    pub fn end_of(&mut self, contents: Contents) -> Option<u64> {
        let end = contents.start.saturating_add(self.size(contents.of)?);
        if self.is_flexible(contents.of) { None } else { Some(end) }
    }

    /// Whether only a block's container knows which of its elements are alive.
    pub fn is_counted_elsewhere(&mut self, contents: Contents) -> bool {
        matches!(&*self.form(contents.of), Form::Container(container, _) if container.is_counted_elsewhere)
    }

    /// What a block's stack has shown it to hold.
    pub fn contents_by_stack(&mut self, found: &BlockType) -> Option<Contents> {
        let value = self.resolve(found.id?)?;
        let of = if found.is_array() { self.array_of(value) } else { value };
        Some(self.contents(of, found.header_bytes(), Basis::Exact))
    }

    /// A C++ class has its vtable pointer first, or its first base has.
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
            let Some(base) = bases.into_iter().find(|&base| self.size(base) != Some(1)) else { break };
            of = base;
        }
        false
    }

    /// The struct that has a link of an intrusive list or tree in it, if just one of the program's would fit.
    fn around_link(&mut self, link: TypeId, target: Target) -> Option<Contents> {
        let structs = self.structs_with_link(link)?;
        let fits = |&&(of, offset): &&(TypeId, u64)| {
            let start = target.depth.checked_sub(offset).filter(|&start| start <= 2 * WORD_BYTES);
            let end = start.zip(self.size(of)).map(|(start, size)| start + size);
            end.is_some_and(|end| target.ends_at(end))
        };
        let mut fitting = Vec::from_iter(structs.iter().filter(fits).copied());
        // A block is less likely to have a header than not.
        let deepest = fitting.iter().map(|&(_, offset)| offset).max()?;
        fitting.retain(|&(_, offset)| offset == deepest);
        let [(of, offset)] = fitting[..] else { return None };
        let contents = self.contents(of, target.depth - offset, Basis::Guess);
        Some(self.as_guess(contents))
    }

    /// It is `None` unless the type is a small struct of the program's that points to its like, and to
    /// nothing else.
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
            // A link may point to the pointer before it.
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
