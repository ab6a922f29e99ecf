//! Descends through a type to the pointer that lies at an offset, noting the fields on the way.
//!
//! A union or an enum has several alternatives at one offset, so there may be several pointers.

use std::rc::Rc;

use gimli::constants as dw;

use super::contents::{Arrangement, Contents};
use super::library::{self, Container};
use super::naming;
use super::{Claim, Pointer, Step};
use crate::symbols::binary::Binary;
use crate::symbols::dwarf::{Entry, Language, MAX_LINKS};
use crate::symbols::names::stem;
use crate::symbols::types::layout::{self, Layouts, TypeId};

/// Rust's wrappers and futures nest deeply, but damaged debug info could nest without end.
const MAX_DEPTH: usize = 160;
/// Nested enums multiply their alternatives, so only so many types are entered for one offset.
const MAX_TYPES_ENTERED: usize = 4000;

/// What has been learnt on the way down to one pointer.
#[derive(Clone, Default)]
struct Way<'a> {
    steps: Vec<Step>,
    depth: usize,
    /// What the members of the innermost class are said to belong to.
    owner: Option<Owner>,
    container: Option<(Entry<'a>, Container)>,
    claim: Option<Claim>,
    /// What the pointers lead to, where a container has erased their type.
    erased: Option<Contents>,
    /// The innermost member's name.
    member: String,
}

#[derive(Clone)]
struct Owner {
    name: Rc<str>,
    is_library: bool,
    /// Its variants are the states of an async function, which nobody has named.
    is_future: bool,
}

pub struct Descent<'a> {
    binary: &'a Binary,
    layouts: &'a mut Layouts,
    language: Language,
    types_entered: usize,
    found: Vec<Pointer>,
}

impl<'a> Descent<'a> {
    pub fn new(binary: &'a Binary, layouts: &'a mut Layouts, language: Language) -> Self {
        Self { binary, layouts, language, types_entered: 0, found: Vec::new() }
    }

    pub fn pointers_at(mut self, of: Entry<'a>, offset: u64) -> Vec<Pointer> {
        self.enter(of, offset, Way::default());
        self.found
    }

    fn enter(&mut self, of: Entry<'a>, offset: u64, mut way: Way<'a>) -> Option<()> {
        way.depth += 1;
        self.types_entered += 1;
        if way.depth > MAX_DEPTH || self.types_entered > MAX_TYPES_ENTERED {
            return None;
        }
        let defined = self.layouts.defined(of)?;
        if layout::is_pointer(defined) {
            (offset == 0).then(|| self.arrive(defined, way))
        } else if defined.tag == dw::DW_TAG_array_type {
            let element = defined.target()?;
            let within = offset.checked_rem(self.layouts.size(element, MAX_LINKS)?)?;
            self.enter(element, within, way)
        } else if defined.is_class() {
            self.enter_class(of, defined, offset, way)
        } else {
            None
        }
    }

    /// `written` is the type with its typedefs, by which an anonymous struct is known.
    fn enter_class(
        &mut self,
        written: Entry<'a>,
        class: Entry<'a>,
        offset: u64,
        mut way: Way<'a>,
    ) -> Option<()> {
        let name = class.name().unwrap_or_default();
        let is_library = self.is_library(class);
        if let Some(owner) = naming::owner(written, class) {
            way.owner = Some(Owner { name: owner.into(), is_library, is_future: naming::is_future(&name) });
        }
        if is_library {
            let kind = stem(&name);
            if library::is_storage(kind) {
                return self.enter(layout::type_parameters(class).next()?.target()?, offset, way);
            }
            way.container = way.container.or(library::container(kind).map(|container| (class, container)));
            way.claim = way.claim.or(library::claim(kind, self.language));
            if way.erased.is_none() {
                way.erased = self.erased_by(class, kind, &way);
            }
        }
        self.enter_members(class, offset, &way);
        Some(())
    }

    fn enter_members(&mut self, class: Entry<'a>, offset: u64, way: &Way<'a>) {
        for member in layout::fields(class) {
            if let Some((of, within)) = self.covering(member, offset) {
                self.enter(of, within, self.through(member, of, way));
            }
        }
        let variant_parts = class.children().filter(|child| child.tag == dw::DW_TAG_variant_part);
        let variants =
            variant_parts.flat_map(Entry::children).filter(|child| child.tag == dw::DW_TAG_variant);
        for variant in variants.flat_map(layout::fields) {
            let Some((of, within)) = self.covering(variant, offset) else { continue };
            let mut way = Way { depth: way.depth + 1, ..way.clone() };
            if let Some(owner) = way.owner.as_mut().filter(|owner| !owner.is_future) {
                owner.name = format!("{}::{}", owner.name, variant.name().unwrap_or_default()).into();
            }
            if way.depth <= MAX_DEPTH {
                self.enter_members(of, within, &way);
            }
        }
    }

    /// A member's type and an offset within it, if the member lies at that offset of its class.
    fn covering(&mut self, member: Entry<'a>, offset: u64) -> Option<(Entry<'a>, u64)> {
        let start = match member.own(dw::DW_AT_data_member_location) {
            // A virtual base's place is an expression, which takes the object itself to work out.
            Some(location) => location.udata_value()?,
            None => 0,
        };
        let (of, within) = (member.target()?, offset.checked_sub(start)?);
        let is_flexible = || {
            layout::bare(of)
                .is_some_and(|bare| bare.tag == dw::DW_TAG_array_type && layout::length(bare) <= 1)
        };
        (within < self.layouts.size(of, MAX_LINKS)? || is_flexible()).then_some((of, within))
    }

    /// The way on into a member. A base class and an anonymous member are no step.
    fn through(&self, member: Entry, of: Entry, way: &Way<'a>) -> Way<'a> {
        let mut way = way.clone();
        let (Some(name), Some(owner)) = (member.name(), &way.owner) else { return way };
        if let Some(field) = naming::field(&name, &owner.name, self.language) {
            way.steps.push(Step {
                owner: owner.name.clone(),
                field: field.into(),
                declared: Some(TypeId::new(of, self.language)),
                is_library: owner.is_library,
                is_variable: owner.is_future,
            });
        }
        if let (Some(index), Some(erased)) = (library::index_name(&name), &mut way.erased) {
            *erased =
                Contents { arrangement: Arrangement::Index(erased.clone().into()), ..Contents::named(index) };
        }
        way.member = name;
        way
    }

    fn erased_by(&mut self, class: Entry, kind: &str, way: &Way) -> Option<Contents> {
        let erasure = library::erasure(kind)?;
        let value = layout::type_parameters(class).nth(erasure.parameter)?.target()?;
        self.contents(value, erasure.start, erasure.arrangement, way)
    }

    /// Blocks of a value's type, named after the container that the way leads through.
    fn contents(
        &mut self,
        value: Entry,
        start: u64,
        arrangement: Arrangement,
        way: &Way,
    ) -> Option<Contents> {
        let mut contents = Contents::of(value, self.language, start, arrangement, self.layouts)?;
        if let Some((class, container)) = way.container {
            let name = self.layouts.describe(class, self.language)?.name;
            contents.name = if container == Container::Linked { format!("{name} node").into() } else { name };
        }
        Some(contents)
    }

    fn arrive(&mut self, pointer: Entry, way: Way) {
        let own_claim = match pointer.name() {
            _ if pointer.tag != dw::DW_TAG_pointer_type => Some(Claim::Borrows),
            Some(name) => library::claim(stem(&name), self.language),
            None => None,
        };
        let claim = way.claim.or(own_claim).unwrap_or(Claim::Points);
        let target = way.erased.clone().or_else(|| self.pointee(pointer, &way));
        let pointer = Pointer { steps: way.steps, claim, target };
        if !self.found.contains(&pointer) {
            self.found.push(pointer);
        }
    }

    /// What a pointer's own type says that it leads to.
    fn pointee(&mut self, pointer: Entry, way: &Way) -> Option<Contents> {
        let pointee = pointer.target().filter(|&pointee| layout::bare(pointee).is_some())?;
        let name = layout::bare(pointee)?.name().unwrap_or_default();
        if self.language != Language::Rust {
            let is_buffer = matches!(way.container, Some((_, Container::Buffer)));
            return self.contents(
                pointee,
                0,
                if is_buffer { Arrangement::Array } else { Arrangement::Pointee },
                way,
            );
        }
        // A wide pointer is a struct, whose first member has one of two names.
        let (is_slice, counted) = (way.member == "data_ptr", library::counted_pointer(stem(&name)));
        let start = if counted.is_some() { library::COUNTS_BYTES } else { 0 };
        if name.starts_with("dyn ")
            || name.starts_with("(dyn ")
            || counted.is_some() && naming::holds_dyn(&name)
        {
            return Some(Contents {
                start,
                arrangement: Arrangement::Erased,
                ..Contents::named(counted.unwrap_or(""))
            });
        }
        let value = if counted.is_some() { layout::fields(pointee).last()?.target()? } else { pointee };
        let arrangement = match stem(&name) {
            _ if is_slice => Arrangement::Array,
            "LeafNode" => Arrangement::Branch,
            _ if counted.is_some() => Arrangement::One,
            _ => Arrangement::Pointee,
        };
        // A value is aligned after the counts.
        let start = start.next_multiple_of(value.number(dw::DW_AT_alignment).unwrap_or(1).clamp(1, 1 << 30));
        let mut contents = self.contents(value, start, arrangement, way)?;
        match (counted, is_slice) {
            (Some(pointer), true) => contents.name = format!("{pointer}<[{}]>", contents.name).into(),
            (Some(pointer), false) => contents.name = format!("{pointer}<{}>", contents.name).into(),
            (None, true) => contents.name = format!("Box<[{}]>", contents.name).into(),
            (None, false) => {}
        }
        Some(contents)
    }

    /// Whether a class is a library's, whose private fields mean nothing to the user.
    fn is_library(&self, class: Entry) -> bool {
        let scopes = std::iter::successors(class.scope(), |scope| scope.scope()).take(MAX_LINKS);
        let namespace = scopes.last().filter(|scope| scope.tag == dw::DW_TAG_namespace).and_then(Entry::name);
        match (self.language, namespace) {
            // Tuples and wide pointers belong to no crate.
            (Language::Rust, None) => true,
            (Language::Rust, Some(name)) => {
                library::RUST_CRATES.contains(&&*name) || self.binary.depends_on_crate(&name)
            }
            (_, Some(name)) if library::CPP_NAMESPACES.contains(&&*name) => true,
            _ => class.declared_in().is_some_and(|file| self.binary.depends_on_file(&file)),
        }
    }
}
