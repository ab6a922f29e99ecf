//! Finds types for plain `new` and `malloc`. These calls carry no type, so the evidence is what the caller
//! does with the block.

use gimli::constants as dw;

use super::clue::{Clue, Fit, Guess, Rank};
use super::layout::{self, Layouts, TypeSummary};
use super::trail::{self, ResultLocation};
use crate::arch::instruction::{self, Flow, Place, Target};
use crate::symbols::binary::Binary;
use crate::symbols::dwarf::{Entry, FunctionAtAddress, Language, MAX_LINKS, location};

/// How many bytes of code after a call of `operator new` are searched for the call of a constructor.
const CONSTRUCTOR_REACH: u64 = 512;
/// The count that `new T[n]` puts in front of elements that have destructors.
const COOKIE_BYTES: u64 = 8;
/// How deep to look into the members of members for a destructor.
const MAX_NESTING: usize = 6;

/// What suggests a type.
#[derive(Clone, Copy, PartialEq, Eq)]
enum TypeHint {
    /// The line runs the constructor of a derived class. This outranks a pointer, which may be to the base.
    DerivedConstructor,
    /// The block's address is stored in a pointer to the type.
    Stored,
    /// The line declares a pointer to the type.
    Declared,
    /// The line runs the type's constructor.
    Constructor,
    /// The function returns a pointer to the type.
    Returned,
}

impl TypeHint {
    /// How weak the evidence is, from 0 for the strongest.
    fn weakness(self) -> u8 {
        match self {
            Self::DerivedConstructor => 0,
            Self::Stored => 1,
            Self::Declared => 2,
            Self::Constructor => 3,
            Self::Returned => 4,
        }
    }

    fn rule(self) -> &'static str {
        match self {
            Self::DerivedConstructor | Self::Constructor => "constructor on the line",
            Self::Stored => "pointer that receives it",
            Self::Declared => "pointer declared on the line",
            Self::Returned => "function's return type",
        }
    }
}

/// The code around one call of an allocator.
struct CallSite<'a> {
    binary: &'a Binary,
    return_address: u64,
    call: &'a FunctionAtAddress<'a>,
    /// The entries of the calling function.
    contents: Vec<Entry<'a>>,
    frame_base: Option<location::Base>,
    layouts: &'a mut Layouts,
}

/// The clue of the user's function that makes `call`. `physical` is the function that owns the frame, which
/// differs from the calling function if that one was inlined.
pub fn clue(
    binary: &Binary,
    return_address: u64,
    call: &FunctionAtAddress,
    physical: Option<Entry>,
    layouts: &mut Layouts,
) -> Option<Clue> {
    let function = call.entry?;
    let frame_base = location::frame_base(physical?, frame_address(binary, return_address));
    let mut site = CallSite {
        binary,
        return_address,
        call,
        contents: location::contents(function),
        frame_base,
        layouts,
    };

    let evidence = site.evidence(function);

    let callee = site.callee();
    let mut guesses = Vec::new();
    for (evidence, of) in evidence {
        site.guess(evidence, of, function.language(), callee.as_deref(), &mut guesses);
    }
    guesses.sort_by_key(|guess| guess.rank);
    let wrapper = layout::pointer_of(function).is_some() && pointee(function).is_none();
    Some(Clue::Guesses { guesses, wrapper })
}

/// Where the canonical frame address is, if the calling function keeps a frame pointer.
fn frame_address(binary: &Binary, return_address: u64) -> Option<location::Base> {
    let set = binary.instruction_set()?;
    let start = binary.functions().covering(return_address.saturating_sub(1))?.start;
    Some((set.convention().frame_pointer, set.frame_address_from_frame_pointer(binary.code(start))?))
}

/// What a variable, a member or a function's result points to; `None` for `void *`.
fn pointee(typed: Entry) -> Option<Entry> {
    layout::pointer_of(typed)?.target().filter(|&target| layout::bare(target).is_some())
}

impl<'a> CallSite<'a> {
    /// Every type that the site suggests, each with the reason. `function` is the calling function.
    fn evidence(&mut self, function: Entry<'a>) -> Vec<(TypeHint, Entry<'a>)> {
        let mut evidence = self.constructors(function.language());
        let receivers = self.receivers(function);
        if !receivers.is_empty() {
            evidence.extend(receivers.into_iter().filter_map(pointee).map(|of| (TypeHint::Stored, of)));
            return evidence;
        }
        // A pointer that the line declares may be for something else, so it counts only without a receiver.
        let declared = self.variables().filter(|variable| self.on_line(*variable, dw::DW_AT_decl_line));
        evidence.extend(declared.filter_map(pointee).map(|of| (TypeHint::Declared, of)));
        // If the function has a variable for its result, and that did not receive this block, the block is
        // something else.
        if let Some(returned) = pointee(function)
            && !self.has_local_pointer_to(returned)
        {
            evidence.push((TypeHint::Returned, returned));
        }
        evidence
    }

    fn has_local_pointer_to(&self, target: Entry) -> bool {
        let is_target = |of: Entry| layout::bare(of).map(Entry::id) == layout::bare(target).map(Entry::id);
        self.variables()
            .any(|local| local.tag == dw::DW_TAG_variable && pointee(local).is_some_and(is_target))
    }

    fn variables(&self) -> impl Iterator<Item = Entry<'a>> {
        self.contents
            .iter()
            .copied()
            .filter(|entry| matches!(entry.tag, dw::DW_TAG_variable | dw::DW_TAG_formal_parameter))
    }

    /// Whether an entry's `attribute` names the line of the call. A parameter never counts.
    fn on_line(&self, entry: Entry, attribute: gimli::DwAt) -> bool {
        entry.tag != dw::DW_TAG_formal_parameter
            && self.call.line.is_some_and(|line| entry.number(attribute) == Some(line.into()))
    }

    /// The symbol of the allocator that is called.
    fn callee(&self) -> Option<String> {
        let instruction_set = self.binary.instruction_set()?;
        let target =
            instruction_set.call_before(&|address| self.binary.code(address), self.return_address)?;
        self.binary.symbol_called(Target::Direct(target))
    }

    /// The classes whose constructors the call's line inlines or calls.
    fn constructors(&mut self, language: Language) -> Vec<(TypeHint, Entry<'a>)> {
        if language != Language::Cpp {
            return Vec::new();
        }
        let inlined = self.contents.iter().copied().filter(|entry| {
            entry.tag == dw::DW_TAG_inlined_subroutine && self.on_line(*entry, dw::DW_AT_call_line)
        });
        let code = self.binary.code(self.return_address);
        let reach = self.return_address.saturating_add(CONSTRUCTOR_REACH);
        let instruction_set = self.binary.instruction_set();
        let following =
            instruction_set.into_iter().flat_map(|set| instruction::sequence(set, code, self.return_address));
        let called = following.take_while(|next| next.address < reach).filter_map(|next| match next.flow {
            Flow::Call(Target::Direct(target)) => self.constructor_called(next.address, target),
            _ => None,
        });
        let classes: Vec<_> = inlined.chain(called).filter_map(Entry::constructed).collect();
        classes.into_iter().map(|class| (self.evidence_of_constructor(class), class)).collect()
    }

    fn evidence_of_constructor(&mut self, class: Entry) -> TypeHint {
        let has_base = |class| layout::fields(class).any(|field| field.tag == dw::DW_TAG_inheritance);
        let is_derived = self.layouts.defined(class).is_some_and(has_base);
        // The library's own derived classes are mostly arguments, as in `new Row(vector<int>())`.
        let is_standard = class.qualified_name().is_some_and(|name| name.starts_with("std::"));
        if is_derived && !is_standard { TypeHint::DerivedConstructor } else { TypeHint::Constructor }
    }

    /// The constructor that the call at `address` runs, if that call is on the allocation's line.
    fn constructor_called(&self, address: u64, target: u64) -> Option<Entry<'a>> {
        // The Itanium ABI mangles constructors as `C1` and `C2`.
        let may_be_constructor = |symbol: &String| symbol.contains("C1") || symbol.contains("C2");
        let symbol = self.binary.symbol_called(Target::Direct(target)).filter(may_be_constructor)?;
        let caller = self.binary.calls(address).into_iter().next()?;
        if caller.line != self.call.line || caller.entry?.id() != self.call.entry?.id() {
            return None;
        }
        let functions = self.binary.functions();
        let start = functions.covering(target).or_else(|| functions.named(&symbol))?.start;
        self.binary.calls(start).last()?.entry
    }

    /// The variables and members to which the call's result is assigned.
    fn receivers(&mut self, function: Entry<'a>) -> Vec<Entry<'a>> {
        let mut found = Vec::new();
        let Some(set) = self.binary.instruction_set() else { return found };
        let sightings = trail::follow(set, self.binary.code(self.return_address), self.return_address);
        for ResultLocation { from, place, base_from } in sightings {
            found.extend(self.variables_at(place, from, function));
            let Place::Memory(base, offset) = place else { continue };
            let Ok(offset) = u64::try_from(offset) else { continue };
            // The base register may be reused at once, so it is looked up at the store itself.
            let store = from.wrapping_sub(1);
            let mut owners = self.variables_at(Place::Register(base), store, function);
            if let Some(origin) = base_from {
                owners.extend(self.variables_at(origin, store, function));
            }
            for class in owners.into_iter().filter_map(pointee) {
                found.extend(self.member_at(class, offset, MAX_LINKS));
            }
        }
        found.sort_by_key(|entry| entry.id());
        found.dedup_by_key(|entry| entry.id());
        found
    }

    /// The variables that are in `place` when the instruction at `address` is reached.
    fn variables_at(&self, place: Place, address: u64, function: Entry<'a>) -> Vec<Entry<'a>> {
        let root = if matches!(place, Place::Global(_)) { function.root() } else { None };
        let globals =
            root.into_iter().flat_map(Entry::children).filter(|entry| entry.tag == dw::DW_TAG_variable);
        let all = self.variables().chain(globals);
        all.filter(|&variable| location::place(variable, address, self.frame_base) == Some(place)).collect()
    }

    /// The pointer member at an offset in a class, through its bases and nested structs.
    fn member_at(&mut self, class: Entry<'a>, offset: u64, depth: usize) -> Option<Entry<'a>> {
        let class = self.layouts.defined(class)?;
        if !class.is_class() || class.tag == dw::DW_TAG_union_type {
            return None;
        }
        layout::fields(class).find_map(|field| {
            let within = offset.checked_sub(field.number(dw::DW_AT_data_member_location)?)?;
            if layout::pointer_of(field).is_some() {
                return if within == 0 { Some(field) } else { None };
            }
            let inner = layout::bare_type_of(field).filter(|inner| inner.is_class())?;
            if within >= self.layouts.size(inner, MAX_LINKS)? {
                return None;
            }
            self.member_at(inner, within, depth.checked_sub(1)?)
        })
    }

    /// Adds the ways in which a type could fill the block.
    fn guess(
        &mut self,
        evidence: TypeHint,
        of: Entry,
        language: Language,
        callee: Option<&str>,
        guesses: &mut Vec<Guess>,
    ) {
        let Some(defined) = self.layouts.defined(of) else { return };
        let Some(described) = self.layouts.describe(of, language) else { return };
        // These are the mangled names of `operator new` and `operator new[]`.
        let is_new = callee.is_some_and(|name| name.starts_with("_Znw"));
        let is_array_new = callee.is_some_and(|name| name.starts_with("_Zna"));
        let is_from_pointer = matches!(evidence, TypeHint::Stored | TypeHint::Declared);
        let mut add = |of, fit, looseness| {
            let rank = Rank { looseness, weakness: evidence.weakness() };
            guesses.push(Guess { of, fit, rule: evidence.rule(), rank });
        };
        match described.size {
            None | Some(0) => {}
            Some(1) if defined.tag == dw::DW_TAG_base_type && described.name.ends_with("char") => {
                if is_from_pointer {
                    add(TypeSummary::bytes("bytes"), Fit::Many, Rank::ANY_SIZE);
                }
            }
            Some(_) if is_from_pointer && ends_in_flexible_array(defined) => {
                add(described.clone(), Fit::One, Rank::EXACT_SIZE);
                add(described, Fit::AtLeast, Rank::MULTIPLE);
            }
            Some(_) => {
                let array = described.clone().renamed(|name| format!("{name}[]"));
                if !is_array_new {
                    add(described, Fit::One, Rank::EXACT_SIZE);
                } else if may_need_destructor(defined, MAX_NESTING) {
                    add(array.clone(), Fit::ManyAfter(COOKIE_BYTES), Rank::MULTIPLE);
                }
                if is_array_new || (is_from_pointer && !is_new) {
                    add(array, Fit::Many, Rank::MULTIPLE);
                }
            }
        }
    }
}

/// Whether a type may have a destructor. Only for such a type does `new[]` store a count before the elements.
fn may_need_destructor(of: Entry, depth: usize) -> bool {
    let Some(bare) = layout::bare(of) else { return false };
    let Some(depth) = depth.checked_sub(1) else { return true };
    let inner_needs = |part: Entry| part.target().is_some_and(|inner| may_need_destructor(inner, depth));
    if bare.tag == dw::DW_TAG_array_type {
        return inner_needs(bare);
    }
    if !bare.is_class() {
        return false;
    }
    let is_destructor = |member: Entry| member.name().is_some_and(|name| name.starts_with('~'));
    bare.flag(dw::DW_AT_declaration)
        || bare.children().any(is_destructor)
        || layout::fields(bare).any(inner_needs)
}

/// Whether a class ends in an array such as `char name[]`, or the older form `char name[1]`.
fn ends_in_flexible_array(class: Entry) -> bool {
    let last = layout::fields(class).last().and_then(Entry::target).and_then(layout::bare);
    last.is_some_and(|last| last.tag == dw::DW_TAG_array_type && layout::length(last) <= 1)
}
