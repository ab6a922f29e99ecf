//! Reads the [`Form`] of a type from its debug info.

use std::cell::OnceCell;
use std::rc::Rc;

use gimli::constants as dw;

use super::form::{Enum, Form, Member, OwningType, PointerSort, PointerType, Struct, Variant, VirtualBase};
use super::ids::{FieldId, TypeId};
use super::{Fields, containers, naming};
use crate::format::FieldName;
use crate::symbols::dwarf::{Entry, Language};
use crate::symbols::types::layout::{self, TypeEntry, offset_of};

/// The outermost namespaces of libraries whose sources may lie anywhere.
const CPP_NAMESPACES: [&str; 6] = ["std", "__gnu_cxx", "boost", "absl", "folly", "tbb"];
const RUST_CRATES: [&str; 4] = ["std", "alloc", "core", "hashbrown"];

impl<'a> Fields<'a> {
    /// The form of a type, which is read on first use.
    pub(super) fn form(&mut self, of: TypeId) -> Rc<Form> {
        if let Some(known) = &self.table[of].form {
            return known.clone();
        }
        // Damaged debug info may make a type contain itself. This placeholder ends the recursion.
        self.table[of].form = Some(Rc::new(Form::Undefined));
        let form = Rc::new(self.read_form(of).unwrap_or(Form::Undefined));
        self.table[of].form = Some(form.clone());
        form
    }

    fn read_form(&mut self, of: TypeId) -> Option<Form> {
        let language = self.table[of].language;
        let defined = self.entry(self.table[of].defined?)?;
        let plain = if layout::is_pointer(defined) {
            read_pointer(defined, language)
        } else if defined.tag == dw::DW_TAG_array_type {
            let element = self.type_of(defined.target()?, language)?;
            // Older C code declares a flexible array with one element.
            let is_flexible = language != Language::Rust && layout::length(defined) <= 1;
            Form::Array { element, is_flexible }
        } else if defined.is_class() {
            let written = self.entry(self.table[of].written?.entry)?;
            self.read_class(written, defined, language)
        } else {
            Form::Scalar
        };
        Some(match containers::recognize(self, of, defined) {
            Some(container) => Form::Container(container, Some(Box::new(plain))),
            None => plain,
        })
    }

    /// `written` is the type with its typedefs, and `class` is its definition.
    fn read_class(&mut self, written: Entry<'a>, class: Entry<'a>, language: Language) -> Form {
        let owner = OwningType {
            name: naming::owner(written, class).map(Rc::from),
            is_library: self.is_library(class, language),
            is_future: class.name().is_some_and(|name| naming::is_future(&name)),
        };
        if let Some(part) = class.children().find(|child| child.tag == dw::DW_TAG_variant_part) {
            return Form::Enum(self.read_enum(part, &owner, language));
        }
        let whole = read_struct(class, owner, language);
        if class.tag != dw::DW_TAG_union_type {
            return Form::Struct(whole);
        }
        let Struct { members, owner, .. } = whole;
        let as_alternative = |member| Struct {
            members: vec![member],
            virtual_bases: Vec::new(),
            has_vtable_pointer: false,
            owner: owner.clone(),
        };
        Form::Union(members.into_iter().map(as_alternative).collect())
    }

    /// Reads a Rust enum from its `DW_TAG_variant_part`.
    fn read_enum(&mut self, part: Entry<'a>, owner: &OwningType, language: Language) -> Enum {
        let tag_member = part.reference(dw::DW_AT_discr);
        let tag_type = tag_member.and_then(|member| layout::bare(member.target()?));
        let tag_bytes = tag_type.and_then(|of| of.number(dw::DW_AT_byte_size));
        let is_signed = tag_type.is_some_and(|of| {
            of.own_attribute(dw::DW_AT_encoding) == Some(gimli::AttributeValue::Encoding(dw::DW_ATE_signed))
        });
        let mut variants = Vec::new();
        for variant in part.children().filter(|child| child.tag == dw::DW_TAG_variant) {
            let Some(class) = layout::fields(variant).next().and_then(Entry::target) else { continue };
            let name = class.name().unwrap_or_default();
            let mut owner = owner.clone();
            if !owner.is_future {
                owner.name = owner.name.map(|of| format!("{of}::{name}").into());
            }
            let mut fields = read_struct(class, owner, language);
            // A future that has ended still lists what it had captured.
            if fields.owner.is_future && matches!(&*name, "Returned" | "Panicked") {
                fields.members.clear();
            }
            let tag = variant.own_attribute(dw::DW_AT_discr_value).and_then(|value| {
                if is_signed { value.sdata_value().map(i64::cast_unsigned) } else { value.udata_value() }
            });
            variants.push(Variant { tag, fields });
        }
        Enum { tag: tag_member.and_then(offset_of).zip(tag_bytes), variants }
    }

    /// Whether a class is a library's, whose private fields mean nothing to the user.
    pub(super) fn is_library(&self, class: Entry, language: Language) -> bool {
        let Some((binary, _)) = self.modules.entry(class.id()) else { return false };
        match (language, naming::outermost_namespace(class)) {
            // Tuples and wide pointers belong to no crate.
            (Language::Rust, None) => true,
            (Language::Rust, Some(name)) => RUST_CRATES.contains(&&*name) || binary.depends_on_crate(&name),
            (_, Some(name)) if CPP_NAMESPACES.contains(&&*name) => true,
            _ => class.declared_in().is_some_and(|file| binary.depends_on_file(&file)),
        }
    }

    /// The step that stands for a member in a path. The members of an anonymous struct are shown under
    /// `outer`, the name of the enclosing struct.
    pub(super) fn field(
        &mut self,
        member: &Member,
        owner: &OwningType,
        outer: &Option<Rc<str>>,
    ) -> Option<FieldId> {
        *member.field.get_or_init(|| {
            let owner_name = owner.name.as_ref().or(outer.as_ref())?;
            let written = self.entry(member.entry)?.name()?;
            let name = naming::field(&written, owner_name, member.of.language)?;
            // A future's temporaries have numbers for names.
            let is_temporary = owner.is_future && name.starts_with(|letter: char| letter.is_ascii_digit());
            let is_library = owner.is_library || is_temporary;
            let member_type = if is_library { None } else { self.resolve(member.of) };
            let declared = member_type.and_then(|of| self.declared_name(of)).map(|name| name.to_string());
            let owner = owner_name.to_string();
            Some(self.table.add_field(FieldName { owner, name: name.into(), declared, is_library }))
        })
    }
}

fn read_pointer(defined: Entry, language: Language) -> Form {
    let target = defined.target().filter(|&target| layout::bare(target).is_some());
    let is_code =
        target.and_then(layout::bare).is_some_and(|target| target.tag == dw::DW_TAG_subroutine_type);
    if is_code {
        return Form::Scalar;
    }
    let sort = if defined.tag == dw::DW_TAG_pointer_type {
        defined.name().map_or(PointerSort::Plain, |name| PointerSort::of_rust_name(&name))
    } else {
        PointerSort::Reference
    };
    Form::Pointer(PointerType { target: target.map(|target| TypeEntry::new(target, language)), sort })
}

fn read_struct(class: Entry, owner: OwningType, language: Language) -> Struct {
    let mut members = Vec::new();
    let mut virtual_bases = Vec::new();
    for member in layout::fields(class) {
        let Some(of) = member.target().map(|of| TypeEntry::new(of, language)) else { continue };
        let is_base = member.tag == dw::DW_TAG_inheritance;
        match offset_of(member) {
            Some(offset) => {
                members.push(Member { offset, of, is_base, entry: member.id(), field: OnceCell::new() })
            }
            None => virtual_bases.push(VirtualBase { of, slot: member.virtual_base_slot() }),
        }
    }
    members.sort_by_key(|member| member.offset);
    let has_vtable_pointer = layout::fields(class).any(|member| {
        member.flag(dw::DW_AT_artificial) && member.name().is_some_and(|name| name.starts_with("_vptr"))
    });
    Struct { members, virtual_bases, has_vtable_pointer, owner }
}
