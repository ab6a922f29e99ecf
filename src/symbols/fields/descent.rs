//! Descends through a type to the word at an offset, noting the fields on the way.

use std::rc::Rc;

use super::form::{Enum, Form, PointerSort, PointerType, Struct};
use super::probe::{Container, Inside, Probe};
use super::{
    Claim, Contents, Fields, Hold, Meaning, PathId, PointedBlock, TypeEvidence, TypeId, TypedValue,
    WORD_BYTES,
};
use crate::symbols::dwarf::Language;

/// Rust's wrappers and futures nest deeply, but damaged debug info could nest without end.
const MAX_DEPTH: u32 = 250;
/// Nested unions multiply their alternatives, so only so many are tried for one word.
const MAX_ALTERNATIVES: u32 = 500;

/// What the descent has learnt on its way from the whole value down to the word.
#[derive(Clone)]
struct Route {
    path: PathId,
    /// The hold that an enclosing smart pointer or iterator gives to every pointer within it. Once this is
    /// set, no further fields are added to the path.
    hold: Option<Hold>,
    /// The value may have been moved away, as a local variable may.
    is_local: bool,
    /// The value is a variable of a future. It may have been moved away too, but that is rare.
    is_in_future: bool,
    /// The pointer shares its block through a reference count.
    is_counted: bool,
    /// The name of the innermost enclosing struct that has one.
    owner: Option<Rc<str>>,
    /// The hold of a word that lies in the rest of the block, past the end of the value.
    beyond: Hold,
    depth: u32,
}

impl Route {
    /// The result for a word that leads to nothing of a known type.
    fn end_at_word(&self, hold: Hold) -> Meaning {
        Meaning { path: self.path, hold, claim: None }
    }

    /// The result for a pointer. An owning pointer is weakened if its value may have been moved away.
    fn end_at_pointer(&self, hold: Hold, mut claim: Option<Claim>) -> Meaning {
        if hold != Hold::Owns {
            return Meaning { path: self.path, hold, claim };
        }
        let may_have_moved = self.is_local || self.is_in_future;
        if let Some(Claim { contents, .. }) = &mut claim
            && contents.basis == TypeEvidence::Exact
        {
            contents.basis = if may_have_moved { TypeEvidence::MayOwn } else { TypeEvidence::Owned };
        }
        // An `Arc` in a future keeps its value alive just as an `Arc` in a field does.
        let is_weaker = self.is_local || (self.is_in_future && !self.is_counted);
        let hold = if is_weaker { Hold::MayOwn } else { Hold::Owns };
        Meaning { path: self.path, hold, claim }
    }
}

struct Descent<'f, 'a> {
    fields: &'f mut Fields<'a>,
    alternatives_tried: u32,
}

impl Fields<'_> {
    /// Explains the word at `offset` of a block or a variable, given that the word points into `target`.
    pub fn explain(&mut self, value: &TypedValue, offset: u64, target: PointedBlock) -> Meaning {
        let Contents { of, start, basis, .. } = value.contents;
        let Some(offset) = offset.checked_sub(start) else { return Meaning::UNKNOWN };
        // C and C++ may keep more after a value than its type says, but a Rust owner frees by the type's size.
        let beyond = match basis {
            TypeEvidence::MayOwn | TypeEvidence::Owned if self.table[of].language == Language::Rust => {
                Hold::Dead
            }
            TypeEvidence::Exact | TypeEvidence::MayOwn | TypeEvidence::Owned => Hold::Scrap,
            _ => Hold::Unknown,
        };
        let route = Route {
            path: PathId::EMPTY,
            hold: None,
            is_local: value.is_local,
            is_in_future: false,
            is_counted: false,
            owner: None,
            beyond,
            depth: 0,
        };
        if self.size(of).is_some_and(|size| offset >= size) && !self.is_flexible(of) {
            return route.end_at_word(beyond);
        }
        let address = value.address.wrapping_add(start);
        let probe = Probe { memory: value.memory, address, of, offset, extent: value.extent, target };
        Descent { fields: self, alternatives_tried: 0 }.enter(probe, route)
    }

    /// Whether a type is an array of open length, or a struct that ends in one.
    pub(super) fn is_flexible(&mut self, mut of: TypeId) -> bool {
        for _ in 0..MAX_DEPTH {
            let last = match &*self.form(of) {
                Form::Array { is_flexible, .. } => return *is_flexible,
                Form::Struct(fields) if self.table[of].language != Language::Rust => {
                    fields.members.last().and_then(|last| self.resolve(last.of))
                }
                _ => None,
            };
            let Some(last) = last else { break };
            of = last;
        }
        false
    }
}

impl Descent<'_, '_> {
    fn enter(&mut self, probe: Probe, mut route: Route) -> Meaning {
        route.depth += 1;
        if route.depth > MAX_DEPTH {
            return route.end_at_word(Hold::Unknown);
        }
        let form = self.fields.form(probe.of);
        self.enter_form(&form, probe, route)
    }

    fn enter_form(&mut self, form: &Form, probe: Probe, route: Route) -> Meaning {
        match form {
            Form::Scalar => route.end_at_word(Hold::Scrap),
            Form::Undefined => route.end_at_word(Hold::Unknown),
            Form::Dead => route.end_at_word(Hold::Dead),
            Form::Pointer(pointer) if probe.offset == 0 => self.follow_pointer(pointer, probe, route),
            Form::Pointer(_) => route.end_at_word(Hold::Scrap),
            Form::Array { element, .. } => match self.fields.size(*element) {
                Some(size) if size >= WORD_BYTES => {
                    let element_start = probe.offset - probe.offset % size;
                    self.enter(probe.enter(*element, element_start), route)
                }
                Some(_) => route.end_at_word(Hold::Scrap),
                None => route.end_at_word(Hold::Unknown),
            },
            Form::Struct(fields) => self.enter_struct(fields, probe, route),
            Form::Union(alternatives) => self.guess_alternative(alternatives.iter(), probe, route),
            Form::Enum(variants) => self.enter_enum(variants, probe, route),
            Form::Container(container, plain) => {
                self.enter_container(container, plain.as_deref(), probe, route)
            }
        }
    }

    /// Asks the container about the word, and goes on with its plain form if the container leaves the word to
    /// that.
    fn enter_container(
        &mut self,
        container: &Container,
        plain: Option<&Form>,
        probe: Probe,
        mut route: Route,
    ) -> Meaning {
        let inside = (container.read)(self.fields, &probe);
        if let Some(field) = container.field
            && route.hold.is_none()
            && !matches!(inside, Inside::Plain)
        {
            route.path = self.fields.table.extend(route.path, field);
        }
        match inside {
            Inside::Value { of, start } => return self.enter(probe.enter(of, start), route),
            Inside::MaybeValue { of, start } => {
                return self.enter(probe.enter(of, start), Route { is_local: true, ..route });
            }
            Inside::Pointer(hold, claim) => return route.end_at_pointer(route.hold.unwrap_or(hold), claim),
            Inside::Word(hold) => return route.end_at_word(hold),
            Inside::Beyond => return route.end_at_word(route.beyond),
            Inside::Pointers(hold) => route.hold = route.hold.or(Some(hold)),
            Inside::Counted => {
                route.hold = route.hold.or(Some(Hold::Owns));
                route.is_counted = true;
            }
            Inside::Plain => {}
        }
        match plain {
            Some(plain) => self.enter_form(plain, probe, route),
            None => route.end_at_word(Hold::Unknown),
        }
    }

    fn follow_pointer(&mut self, pointer: &PointerType, probe: Probe, route: Route) -> Meaning {
        let target = pointer.target.and_then(|target| self.fields.resolve(target));
        // A pointer to an empty type, such as Rust's `*mut ()`, says no more than a `void *` does.
        let target = target.filter(|&of| self.fields.size(of) != Some(0) || self.fields.is_flexible(of));
        let hold = route.hold.unwrap_or(match pointer.sort {
            PointerSort::Box => Hold::Owns,
            PointerSort::Reference => Hold::Borrows,
            PointerSort::Plain if target.is_some() => Hold::Points,
            PointerSort::Plain => Hold::Opaque,
        });
        let Some(of) = target else { return route.end_at_pointer(hold, None) };
        let claim = match pointer.sort {
            PointerSort::Plain => self.fields.pointee(of, &probe),
            PointerSort::Reference | PointerSort::Box => self.fields.single_pointee(of, &probe),
        };
        match claim {
            Some(claim) => route.end_at_pointer(hold, Some(claim)),
            // The pointer marks the end of the block.
            None if probe.target.depth == probe.target.size => route.end_at_word(Hold::Borrows),
            // The block cannot hold a value of this type, so the pointer must be stale.
            None => route.end_at_word(Hold::Unknown),
        }
    }

    fn enter_struct(&mut self, fields: &Struct, probe: Probe, mut route: Route) -> Meaning {
        let Struct { members, virtual_bases, owner, .. } = fields;
        let started_members = members.partition_point(|member| member.offset < probe.offset + WORD_BYTES);
        // A member that covers only a part of the word shows that the word is neither a pointer nor padding.
        let mut is_overlapped = false;
        for (index, member) in members[..started_members].iter().enumerate().rev() {
            let Some(of) = self.fields.resolve(member.of) else { continue };
            let next = members[index..].iter().find(|next| next.offset > member.offset);
            let bytes = match self.fields.size(of) {
                Some(_) if index + 1 == members.len() && self.fields.is_flexible(of) => u64::MAX,
                Some(size) => size,
                None => next.map_or(u64::MAX, |next| next.offset - member.offset),
            };
            if !probe.is_within(member.offset, bytes) {
                is_overlapped |= bytes > 0 && member.offset.saturating_add(bytes) > probe.offset;
                continue;
            }
            if route.hold.is_none()
                && let Some(field) = self.fields.field(member, owner, &route.owner)
            {
                route.path = self.fields.table.extend(route.path, field);
            }
            route.owner = owner.name.clone().or(route.owner);
            route.is_in_future |= owner.is_future;
            return self.enter(probe.enter(of, member.offset), route);
        }
        for base in virtual_bases {
            let slot = probe.word(0).zip(base.slot).map(|(vtable, distance)| vtable.wrapping_sub(distance));
            let start = slot.and_then(|slot| probe.memory.number(slot, WORD_BYTES));
            if let Some((start, of)) = start.zip(self.fields.resolve(base.of))
                && probe.is_within(start, self.fields.size(of).unwrap_or(0))
            {
                return self.enter(probe.enter(of, start), route);
            }
        }
        // In C and C++, the bytes after the last member may belong to a derived class or to a base's virtual
        // base.
        let is_padding =
            started_members < members.len() || self.fields.table[probe.of].language == Language::Rust;
        if is_overlapped {
            route.end_at_word(Hold::Scrap)
        } else if is_padding {
            route.end_at_word(Hold::Dead)
        } else {
            route.end_at_word(Hold::Unknown)
        }
    }

    fn enter_enum(&mut self, Enum { tag, variants }: &Enum, probe: Probe, route: Route) -> Meaning {
        let readable = tag.filter(|&(_, bytes)| (1..=WORD_BYTES).contains(&bytes));
        let read = readable.and_then(|(offset, bytes)| Some((probe.number(offset, bytes)?, bytes)));
        let Some((value, bytes)) = read else {
            return self.guess_alternative(variants.iter().map(|variant| &variant.fields), probe, route);
        };
        // A negative tag has been extended to 64 bits, however small the tag is in memory.
        let mask = u64::MAX >> (8 * (WORD_BYTES - bytes));
        let listed = variants.iter().find(|variant| variant.tag.is_some_and(|tag| tag & mask == value));
        match listed.or_else(|| variants.iter().find(|variant| variant.tag.is_none())) {
            Some(variant) => self.enter_struct(&variant.fields, probe, route),
            None => route.end_at_word(Hold::Unknown),
        }
    }

    /// Whether an alternative is nothing but a number or a pointer that fills the word.
    fn is_whole_word(&mut self, alternative: &Struct, probe: &Probe) -> bool {
        let [only] = &alternative.members[..] else { return false };
        let Some(of) = self.fields.resolve(only.of) else { return false };
        probe.offset == only.offset
            && self.fields.size(of) == Some(WORD_BYTES)
            && matches!(*self.fields.form(of), Form::Scalar | Form::Pointer(_))
    }

    /// Explains a word of a union, or of an enum whose tag cannot be read. Nothing tells which alternative is
    /// in use, so the one whose pointer fits the block best is given as a guess.
    fn guess_alternative<'s>(
        &mut self,
        all: impl Iterator<Item = &'s Struct>,
        probe: Probe,
        route: Route,
    ) -> Meaning {
        let mut meanings = Vec::new();
        let mut is_overwritten_whole = true;
        for alternative in all {
            self.alternatives_tried += 1;
            if self.alternatives_tried > MAX_ALTERNATIVES {
                return route.end_at_word(Hold::Unknown);
            }
            is_overwritten_whole &= self.is_whole_word(alternative, &probe);
            meanings.push(self.enter_struct(alternative, probe, route.clone()));
        }
        if let [only] = meanings[..] {
            return only;
        }
        let is_pointer = |meaning: &Meaning| meaning.hold <= Hold::Borrows;
        // If every alternative fills the word, the word cannot be left over from an earlier alternative.
        let hold = if is_overwritten_whole || meanings.iter().all(is_pointer) {
            Hold::Opaque
        } else {
            Hold::Unknown
        };
        meanings.retain(is_pointer);
        self.best_pointer(meanings, hold, &route)
    }

    /// Chooses among the pointers that a word may be. The result keeps a path or a type only if the best
    /// candidates agree on it.
    fn best_pointer(&mut self, mut candidates: Vec<Meaning>, hold: Hold, route: &Route) -> Meaning {
        let evidence =
            |meaning: &Meaning| meaning.claim.map(|claim| claim.contents.basis.min(TypeEvidence::Exact));
        let best_evidence = candidates.iter().map(evidence).max();
        candidates.retain(|meaning| Some(evidence(meaning)) == best_evidence);
        let Some(first) = candidates.first() else { return route.end_at_word(Hold::Unknown) };

        let kind = |meaning: &Meaning| meaning.claim.map(|claim| claim.contents.kind);
        let is_one_kind = candidates.iter().all(|other| kind(other) == kind(first));
        let mut claim = if is_one_kind { first.claim } else { None };
        if let Some(claim) = &mut claim {
            claim.contents = self.fields.as_guess(claim.contents);
        }
        let path = if candidates.len() == 1 { first.path } else { route.path };
        Meaning { path, hold, claim }
    }
}
