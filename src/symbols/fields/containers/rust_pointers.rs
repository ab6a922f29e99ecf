//! The Rust pointers whose types say too little about their blocks: slices, `dyn`, and the pointers to the
//! counts of an `Arc` or to the header of a task.

use super::super::dynamic::{COUNTS_BYTES, TablePlace};
use super::super::form::PointerSort;
use super::super::probe::{Inside, Probe, WordReader};
use super::super::{Claim, Contents, Fields, Hold, PointedBlock, TypeEvidence, TypeId, WORD_BYTES};
use super::class::{Class, ClassPart};
use super::reader;
use crate::format::Arrangement;
use crate::symbols::dwarf::{Entry, MAX_LINKS};
use crate::symbols::names::stem;
use crate::symbols::types::layout;

/// The reader for a Rust pointer type, or `None` if it can be followed as a plain pointer.
pub fn reader_for(class: &mut Class) -> Option<WordReader> {
    let is_thin = layout::is_pointer(class.whole.of);
    let address = if is_thin { class.whole } else { own_member(class, &["data_ptr", "pointer"])? };
    let pointee = class.pointee(address)?;
    let pointee_name = pointee.of.name()?;
    let counted = match stem(&pointee_name) {
        "ArcInner" => Some("Arc"),
        "RcInner" | "RcBox" => Some("Rc"),
        _ => None,
    };
    let hold = match PointerSort::of_rust_name(&class.name) {
        PointerSort::Box => Hold::Owns,
        PointerSort::Reference => Hold::Borrows,
        PointerSort::Plain => Hold::Points,
    };
    let make_claim: ClaimMaker = if !is_thin {
        wide_pointer(class, pointee, counted, hold)?
    } else if let Some(counted) = counted {
        let value = class.member_of(pointee, "data|value")?;
        let of = class.type_of(value.of)?;
        let start = value.offset;
        Box::new(move |fields: &mut Fields, probe: &Probe| counted_value(fields, probe, counted, of, start))
    } else if pointee.of.qualified_name()? == "tokio::runtime::task::core::Header" {
        let vtable = class.member_of(pointee, "vtable")?.offset;
        Box::new(move |fields: &mut Fields, probe: &Probe| {
            let header = probe.target.start + probe.target.depth;
            let table = probe.memory.locate(probe.memory.number(header + vtable, WORD_BYTES)?)?;
            fields.claim_by_table(probe.memory, table, TablePlace::WithinBlock, probe.target)
        })
    } else {
        return None;
    };
    let address = address.offset;
    reader(move |fields, probe| {
        if probe.offset != address {
            return Inside::Word(Hold::Scrap);
        }
        match make_claim(fields, probe) {
            // The type may stay unknown, because the memory is gone or the vtable has no debug info.
            None if probe.target.depth == 0 => Inside::Pointer(hold, None),
            None => Inside::INCONSISTENT,
            claim => Inside::Pointer(hold, claim),
        }
    })
}

/// The first direct member of the class that has one of these names.
fn own_member<'a>(class: &mut Class<'_, 'a>, names: &[&str]) -> Option<ClassPart<'a>> {
    let name =
        layout::fields(class.whole.of).filter_map(Entry::name).find(|name| names.contains(&&**name))?;
    class.member_of(class.whole, &name)
}

/// Works out what a pointer's block holds.
type ClaimMaker = Box<dyn Fn(&mut Fields, &Probe) -> Option<Claim>>;

/// Claims the block of an `Arc` or an `Rc`, whose value lies `start` bytes after the beginning of the counts.
/// `pointer` is the word "Arc" or "Rc".
fn counted_value(
    fields: &mut Fields,
    probe: &Probe,
    pointer: &'static str,
    of: TypeId,
    start: u64,
) -> Option<Claim> {
    let target = probe.target;
    let basis = target.fit(target.depth, start.checked_add(fields.size(of)?)?)?;
    let strong = probe.memory.number(target.start + target.depth, WORD_BYTES);
    let contents = if strong == Some(0) {
        let remains = fields.destroyed(of);
        fields.contents(remains, target.depth + start, basis)
    } else {
        let kind = fields.wrapped_kind(pointer, of, start);
        Contents { of, start: target.depth + start, kind, basis, is_self_evident: false }
    };
    Some(contents.into())
}

/// Makes claims for a pointer to a slice or a `dyn`. Either may be the last field of a struct, as it is in an
/// `Arc`. `counted` is "Arc" or "Rc" if the pointer belongs to one of those.
fn wide_pointer<'a>(
    class: &mut Class<'_, 'a>,
    pointee: ClassPart<'a>,
    counted: Option<&'static str>,
    hold: Hold,
) -> Option<ClaimMaker> {
    if let Some(length) = own_member(class, &["length"]) {
        let elements = if counted.is_some() { class.member_of(pointee, "data|value")? } else { pointee };
        let element = class.type_of(elements.of)?;
        return slice(class, element, elements.offset, length.offset, counted, hold);
    }
    let vtable = own_member(class, &["vtable"])?.offset;
    // Collect the offset of the last field of each nested struct, down to the `dyn` itself.
    let mut offsets = Vec::new();
    let mut tail = pointee.of;
    while offsets.len() < MAX_LINKS
        && let Some(last) = layout::fields(tail).last()
    {
        offsets.push(layout::offset_of(last)?);
        tail = class.fields.definition_of(last.target()?)?;
    }
    Some(Box::new(move |fields, probe| {
        let table_address = probe.word(vtable)?;
        let table = probe.memory.locate(table_address)?;
        let of = fields.dynamic_type(table, TablePlace::AfterPointer)?.of;
        // A vtable begins with the value's destructor, size and alignment.
        let alignment = probe.memory.number(table_address.wrapping_add(2 * WORD_BYTES), WORD_BYTES)?;
        let aligned = offsets.iter().map(|offset| offset.checked_next_multiple_of(alignment));
        let start = aligned.sum::<Option<u64>>()?;
        let mut claim = match counted {
            Some(pointer) if fields.size(of).is_some() => counted_value(fields, probe, pointer, of, start)?,
            _ => {
                let target = PointedBlock { depth: probe.target.depth.checked_add(start)?, ..probe.target };
                fields.claim_by_table(probe.memory, table, TablePlace::AfterPointer, target)?
            }
        };
        claim.contents.is_self_evident = claim.contents.basis == TypeEvidence::Exact;
        Some(claim)
    }))
}

/// Makes claims for a pointer to a slice. `start` is the offset of the elements in the block of an `Arc` or
/// an `Rc`, and `length` is the offset of their number within the wide pointer.
fn slice(
    class: &mut Class,
    element: TypeId,
    start: u64,
    length: u64,
    counted: Option<&'static str>,
    hold: Hold,
) -> Option<ClaimMaker> {
    let element_bytes = class.fields.size(element).filter(|&element_bytes| element_bytes > 0)?;
    let array = class.fields.array_of(element);
    let owner = if counted.is_none() && hold == Hold::Owns { Some("Box") } else { counted };
    let kind = match owner {
        Some(pointer) => {
            let kind =
                class.fields.kind_like(element, Arrangement::Array, |name| format!("{pointer}<[{name}]>"));
            class.fields.table.add_kind(kind)
        }
        None => class.fields.kind_of(array),
    };
    let start = if counted.is_some() { start.max(COUNTS_BYTES) } else { 0 };
    Some(Box::new(move |fields, probe| {
        let target = probe.target;
        let count = probe.word(length);
        let bytes = count.unwrap_or(1).checked_mul(element_bytes)?.checked_add(start)?;
        let fit = target.fit(target.depth, bytes)?;
        // A reference may cover only a part of a buffer, and a `Weak` may point to elements that were
        // dropped.
        let is_dropped =
            counted.is_some() && probe.memory.number(target.start + target.depth, WORD_BYTES) == Some(0);
        let basis = if owner.is_none() && element_bytes < WORD_BYTES {
            TypeEvidence::Bytes
        } else if fit == TypeEvidence::Exact && owner.is_some() && !is_dropped {
            TypeEvidence::Exact
        } else if count.is_none() {
            TypeEvidence::Several
        } else {
            TypeEvidence::Partial
        };
        let contents = Contents { kind, ..fields.contents(array, target.depth + start, basis) };
        Some(contents.into())
    }))
}
