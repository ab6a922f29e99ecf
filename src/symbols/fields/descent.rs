//! Descends through a type to the word at an offset, noting the fields on the way.

use std::rc::Rc;

use super::form::{Enum, Form, Pointer, PointerSort, Struct};
use super::probe::{Inside, Probe};
use super::{Basis, Claim, Contents, Fields, Hold, Meaning, PathId, Target, TypeId, Value, WORD_BYTES};
use crate::symbols::dwarf::Language;

/// Rust's wrappers and futures nest deeply, but damaged debug info could nest without end.
const MAX_DEPTH: u32 = 250;
/// Nested unions multiply their alternatives, so only so many are tried for one word.
const MAX_ALTERNATIVES: u32 = 500;

/// What has been learnt on the way down.
#[derive(Clone)]
struct Way {
    path: PathId,
    /// What a smart pointer or an iterator says of the pointers within it. Its fields are no steps.
    hold: Option<Hold>,
    /// The value may have been moved away.
    is_local: bool,
    /// It is a variable of a future, which may have been moved away too, but seldom is.
    is_in_future: bool,
    /// The pointer shares its block by a count.
    is_counted: bool,
    /// The innermost struct that has a name.
    owner: Option<Rc<str>>,
    /// What a word is that lies past the value, in the rest of its block.
    beyond: Hold,
    depth: u32,
}

impl Way {
    fn ends(&self, hold: Hold) -> Meaning {
        Meaning { path: self.path, hold, claim: None }
    }

    fn arrives(&self, hold: Hold, mut claim: Option<Claim>) -> Meaning {
        if hold != Hold::Owns {
            return Meaning { path: self.path, hold, claim };
        }
        let may_have_moved = self.is_local || self.is_in_future;
        if let Some(Claim { contents, .. }) = &mut claim
            && contents.basis == Basis::Exact
        {
            contents.basis = if may_have_moved { Basis::MayOwn } else { Basis::Owned };
        }
        // A task with an `Arc` keeps its value alive as much as a field with another does.
        let is_weaker = self.is_local || self.is_in_future && !self.is_counted;
        let hold = if is_weaker { Hold::MayOwn } else { Hold::Owns };
        Meaning { path: self.path, hold, claim }
    }
}

struct Descent<'f, 'a> {
    fields: &'f mut Fields<'a>,
    alternatives_tried: u32,
}

impl Fields<'_> {
    /// What the word at an offset of a block is, given that it points into `target`.
    pub fn explain(&mut self, value: &Value, offset: u64, target: Target) -> Meaning {
        let Contents { of, start, basis, .. } = value.contents;
        let Some(offset) = offset.checked_sub(start) else { return Meaning::UNKNOWN };
        // C and C++ may keep more after a value than its type says, but a Rust owner frees by the type's size.
        let beyond = match basis {
            Basis::MayOwn | Basis::Owned if self.table[of].language == Language::Rust => Hold::Dead,
            Basis::Exact | Basis::MayOwn | Basis::Owned => Hold::Scrap,
            _ => Hold::Unknown,
        };
        let way = Way {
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
            return way.ends(beyond);
        }
        let address = value.address.wrapping_add(start);
        let probe = Probe { memory: value.memory, address, of, offset, extent: value.extent, target };
        Descent { fields: self, alternatives_tried: 0 }.enter(probe, way)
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
    fn enter(&mut self, probe: Probe, mut way: Way) -> Meaning {
        way.depth += 1;
        if way.depth > MAX_DEPTH {
            return way.ends(Hold::Unknown);
        }
        let form = self.fields.form(probe.of);
        self.enter_form(&form, probe, way)
    }

    fn enter_form(&mut self, form: &Form, probe: Probe, mut way: Way) -> Meaning {
        match form {
            Form::Scalar => way.ends(Hold::Scrap),
            Form::Undefined => way.ends(Hold::Unknown),
            Form::Dead => way.ends(Hold::Dead),
            Form::Pointer(pointer) if probe.offset == 0 => self.follow(pointer, probe, way),
            Form::Pointer(_) => way.ends(Hold::Scrap),
            Form::Array { element, .. } => match self.fields.size(*element) {
                Some(size) if size >= WORD_BYTES => {
                    self.enter(probe.enter(*element, probe.offset - probe.offset % size), way)
                }
                Some(_) => way.ends(Hold::Scrap),
                None => way.ends(Hold::Unknown),
            },
            Form::Struct(fields) => self.enter_struct(fields, probe, way),
            Form::Union(alternatives) => self.try_each(alternatives.iter(), probe, way),
            Form::Enum(variants) => self.enter_enum(variants, probe, way),
            Form::Container(container, plain) => {
                let inside = (container.read)(self.fields, &probe);
                if let Some(field) = container.field
                    && way.hold.is_none()
                    && !matches!(inside, Inside::Plain)
                {
                    way.path = self.fields.table.extend(way.path, field);
                }
                match inside {
                    Inside::Value { of, start } => return self.enter(probe.enter(of, start), way),
                    Inside::Pointer(hold, claim) => return way.arrives(way.hold.unwrap_or(hold), claim),
                    Inside::Word(hold) => return way.ends(hold),
                    Inside::Beyond => return way.ends(way.beyond),
                    Inside::MaybeValue { of, start } => {
                        return self.enter(probe.enter(of, start), Way { is_local: true, ..way });
                    }
                    Inside::Pointers(hold) => way.hold = way.hold.or(Some(hold)),
                    Inside::Counted => {
                        way.hold = way.hold.or(Some(Hold::Owns));
                        way.is_counted = true;
                    }
                    Inside::Plain => {}
                }
                match plain {
                    Some(plain) => self.enter_form(plain, probe, way),
                    None => way.ends(Hold::Unknown),
                }
            }
        }
    }

    fn follow(&mut self, pointer: &Pointer, probe: Probe, way: Way) -> Meaning {
        let target = pointer.target.and_then(|target| self.fields.resolve(target));
        let target = target.filter(|&of| self.fields.size(of) != Some(0) || self.fields.is_flexible(of));
        let hold = way.hold.unwrap_or(match pointer.sort {
            PointerSort::Box => Hold::Owns,
            PointerSort::Reference => Hold::Borrows,
            PointerSort::Plain if target.is_some() => Hold::Points,
            PointerSort::Plain => Hold::Opaque,
        });
        let Some(of) = target else { return way.arrives(hold, None) };
        let is_single = pointer.sort != PointerSort::Plain;
        match if is_single { self.fields.single_pointee(of, &probe) } else { self.fields.pointee(of, &probe) }
        {
            Some(claim) => way.arrives(hold, Some(claim)),
            None if probe.target.depth == probe.target.size => way.ends(Hold::Borrows),
            // Its block cannot hold what its type says, so it is left over from something else.
            None => way.ends(Hold::Unknown),
        }
    }

    fn enter_struct(&mut self, fields: &Struct, probe: Probe, mut way: Way) -> Meaning {
        let Struct { members, virtual_bases, owner, .. } = fields;
        let begun = members.partition_point(|member| member.offset < probe.offset + WORD_BYTES);
        let mut is_overlapped = false;
        for (index, member) in members[..begun].iter().enumerate().rev() {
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
            if way.hold.is_none()
                && let Some(field) = self.fields.field(member, owner, &way.owner)
            {
                way.path = self.fields.table.extend(way.path, field);
            }
            way.owner = owner.name.clone().or(way.owner);
            way.is_in_future |= owner.is_future;
            return self.enter(probe.enter(of, member.offset), way);
        }
        for base in virtual_bases {
            let slot = probe.word(0).zip(base.slot).map(|(vtable, slot)| vtable.wrapping_sub(slot));
            let start = slot.and_then(|slot| probe.memory.number(slot, WORD_BYTES));
            if let Some((start, of)) = start.zip(self.fields.resolve(base.of))
                && probe.is_within(start, self.fields.size(of).unwrap_or(0))
            {
                return self.enter(probe.enter(of, start), way);
            }
        }
        // What follows the last member may be a derived class's, or hold a virtual base of a base.
        let is_padding = begun < members.len() || self.fields.table[probe.of].language == Language::Rust;
        way.ends(match (is_overlapped, is_padding) {
            (true, _) => Hold::Scrap,
            (false, true) => Hold::Dead,
            (false, false) => Hold::Unknown,
        })
    }

    fn enter_enum(&mut self, Enum { tag, variants }: &Enum, probe: Probe, way: Way) -> Meaning {
        let readable = tag.filter(|&(_, bytes)| (1..=WORD_BYTES).contains(&bytes));
        let read = readable.and_then(|(offset, bytes)| Some((probe.number(offset, bytes)?, bytes)));
        let Some((value, bytes)) = read else {
            return self.try_each(variants.iter().map(|variant| &variant.fields), probe, way);
        };
        let mask = u64::MAX >> (8 * (WORD_BYTES - bytes));
        let listed = variants.iter().find(|variant| variant.tag.is_some_and(|tag| tag & mask == value));
        match listed.or_else(|| variants.iter().find(|variant| variant.tag.is_none())) {
            Some(variant) => self.enter_struct(&variant.fields, probe, way),
            None => way.ends(Hold::Unknown),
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

    /// Nothing tells which alternative is in use, so the one whose pointer fits the block best is a guess.
    fn try_each<'s>(&mut self, all: impl Iterator<Item = &'s Struct>, probe: Probe, way: Way) -> Meaning {
        let mut meanings = Vec::new();
        let mut is_overwritten_whole = true;
        for alternative in all {
            self.alternatives_tried += 1;
            if self.alternatives_tried > MAX_ALTERNATIVES {
                return way.ends(Hold::Unknown);
            }
            is_overwritten_whole &= self.is_whole_word(alternative, &probe);
            meanings.push(self.enter_struct(alternative, probe, way.clone()));
        }
        if let [only] = meanings[..] {
            return only;
        }
        let is_pointer = |meaning: &Meaning| meaning.hold <= Hold::Borrows;
        // Where each alternative fills the word, it is never a leftover of another.
        let hold = if is_overwritten_whole || meanings.iter().all(is_pointer) {
            Hold::Opaque
        } else {
            Hold::Unknown
        };
        meanings.retain(is_pointer);
        let merit = |meaning: &Meaning| meaning.claim.map(|claim| claim.contents.basis.min(Basis::Exact));
        let best = meanings.iter().map(merit).max();
        meanings.retain(|meaning| Some(merit(meaning)) == best);
        let Some(&Meaning { path, claim, .. }) = meanings.first() else { return way.ends(Hold::Unknown) };
        let kind = |claim: Option<Claim>| claim.map(|claim| claim.contents.kind);
        let is_one_kind = meanings.iter().all(|other| kind(other.claim) == kind(claim));
        let mut claim = if is_one_kind { claim } else { None };
        if let Some(Claim { contents, .. }) = &mut claim {
            *contents = self.fields.as_guess(*contents);
        }
        Meaning { path: if meanings.len() == 1 { path } else { way.path }, hold, claim }
    }
}
