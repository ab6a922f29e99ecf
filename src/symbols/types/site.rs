//! Types for plain `new` and `malloc`, whose calls have none: what does the caller do with the block?

use gimli::constants as dw;

use super::layout::{self, Layouts, Type};
use super::x86::{self, Place, Stop};
use super::{Clue, Fit, Guess, location};
use crate::symbols::binary::Binary;
use crate::symbols::dwarf::Call;
use crate::symbols::entry::{Entry, Language, MAX_LINKS};

/// How far after `operator new` its constructor's call is looked for.
const CONSTRUCTOR_REACH: usize = 512;
/// The count that `new T[n]` puts in front of elements that have destructors.
const COOKIE_BYTES: u64 = 8;

/// The evidence for a type, strongest first.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Evidence {
    /// It outranks a pointer, which may be to its base.
    DerivedConstructor,
    Stored,
    Declared,
    Constructor,
    Returned,
}

impl Evidence {
    fn rule(self) -> &'static str {
        match self {
            Self::DerivedConstructor | Self::Constructor => "constructor on the line",
            Self::Stored => "pointer that receives it",
            Self::Declared => "pointer declared on the line",
            Self::Returned => "function's return type",
        }
    }
}

struct Site<'a> {
    binary: &'a Binary,
    return_address: u64,
    call: &'a Call,
    /// The entries of the calling function.
    contents: Vec<Entry>,
    frame_base: Option<(u16, i64)>,
    layouts: &'a mut Layouts,
}

/// `physical` is the function into which that of `call` was inlined, or that function itself.
pub fn clue(
    binary: &Binary,
    return_address: u64,
    call: &Call,
    physical: Option<Entry>,
    layouts: &mut Layouts,
) -> Option<Clue> {
    let function = call.entry?;
    let start = binary.functions().covering(return_address.saturating_sub(1)).map(|symbol| symbol.start);
    let keeps_frame_pointer = start.is_some_and(|start| x86::keeps_frame_pointer(binary.code(start)));
    let frame_base = location::frame_base(physical?, keeps_frame_pointer);
    let mut site =
        Site { binary, return_address, call, contents: location::contents(function), frame_base, layouts };

    let mut evidence = site.constructors(function.language());
    let receivers = site.receivers(function);
    // A line may declare a pointer to something else, so it counts only if the trail is cold.
    let declared = site
        .variables()
        .filter(|variable| receivers.is_empty() && site.on_line(*variable, dw::DW_AT_decl_line));
    evidence.extend(declared.filter_map(pointee).map(|of| (Evidence::Declared, of)));
    evidence.extend(receivers.iter().copied().filter_map(pointee).map(|of| (Evidence::Stored, of)));
    // A function that has a variable for its result allocates other things besides.
    let returned = pointee(function).filter(|&returned| {
        let same = |of: Entry| layout::bare(of).map(Entry::id) == layout::bare(returned).map(Entry::id);
        receivers.is_empty()
            && !site
                .variables()
                .any(|local| local.tag == dw::DW_TAG_variable && pointee(local).is_some_and(same))
    });
    evidence.extend(returned.map(|of| (Evidence::Returned, of)));

    let callee = site.callee();
    let mut guesses = Vec::new();
    for (evidence, of) in evidence {
        site.guess(evidence, of, function.language(), callee.as_deref(), &mut guesses);
    }
    guesses.sort_by_key(|guess| guess.rank);
    let wrapper = layout::pointer_of(function).is_some() && pointee(function).is_none();
    Some(Clue::Guesses { guesses, wrapper })
}

/// What a variable, a member or a function's result points to; `None` for `void *`.
fn pointee(typed: Entry) -> Option<Entry> {
    layout::pointer_of(typed)?.target().filter(|&target| layout::bare(target).is_some())
}

impl Site<'_> {
    fn variables(&self) -> impl Iterator<Item = Entry> {
        self.contents
            .iter()
            .copied()
            .filter(|entry| matches!(entry.tag, dw::DW_TAG_variable | dw::DW_TAG_formal_parameter))
    }

    fn on_line(&self, entry: Entry, attribute: gimli::DwAt) -> bool {
        entry.tag != dw::DW_TAG_formal_parameter
            && self.call.line.is_some_and(|line| entry.number(attribute) == Some(line.into()))
    }

    /// The symbol of the function that a direct call leads to, through the PLT if need be.
    fn symbol_called_at(&self, address: u64) -> Option<String> {
        let target = x86::call_target(self.binary.code(address), address)?;
        match self.binary.functions().covering(target) {
            Some(symbol) => (symbol.start == target).then(|| symbol.name().into_owned()),
            None => self.binary.import(x86::stub_slot(self.binary.code(target), target)?),
        }
    }

    fn callee(&self) -> Option<String> {
        self.symbol_called_at(self.return_address.checked_sub(5)?)
    }

    /// The classes whose constructors the call's line inlines or calls.
    fn constructors(&mut self, language: Language) -> Vec<(Evidence, Entry)> {
        if language != Language::Cpp {
            return Vec::new();
        }
        let inlined = self.contents.iter().copied().filter(|entry| {
            entry.tag == dw::DW_TAG_inlined_subroutine && self.on_line(*entry, dw::DW_AT_call_line)
        });
        let reach = self.binary.code(self.return_address).len().min(CONSTRUCTOR_REACH) as u64;
        let called = (0..reach)
            .filter_map(|offset| self.constructor_called_at(self.return_address.wrapping_add(offset)));
        let classes: Vec<_> = inlined.chain(called).filter_map(Entry::constructed).collect();
        let rank = |class| {
            let defined = self.layouts.defined(class);
            let derived = defined
                .is_some_and(|class| layout::fields(class).any(|field| field.tag == dw::DW_TAG_inheritance));
            // The library's own derived classes are mostly arguments, as in `new Row(vector<int>())`.
            let standard = class.qualified_name().is_some_and(|name| name.starts_with("std::"));
            (if derived && !standard { Evidence::DerivedConstructor } else { Evidence::Constructor }, class)
        };
        classes.into_iter().map(rank).collect()
    }

    fn constructor_called_at(&self, address: u64) -> Option<Entry> {
        let symbol =
            self.symbol_called_at(address).filter(|symbol| symbol.contains("C1") || symbol.contains("C2"))?;
        let caller = *self.binary.calls(address).first()?;
        if caller.line != self.call.line || caller.entry?.id() != self.call.entry?.id() {
            return None;
        }
        let target = x86::call_target(self.binary.code(address), address)?;
        let functions = self.binary.functions();
        let start = functions.covering(target).or_else(|| functions.named(&symbol))?.start;
        self.binary.calls(start).last()?.entry
    }

    /// The variables and members to which the call's result is assigned.
    fn receivers(&mut self, function: Entry) -> Vec<Entry> {
        let mut found = Vec::new();
        for Stop { from, place, base_from } in
            x86::trail(self.binary.code(self.return_address), self.return_address)
        {
            found.extend(self.variables_at(place, from, function));
            if let Place::Memory(base, offset) = place {
                // The base register may be reused at once, so it is looked up at the store itself.
                let mut owners = self.variables_at(Place::Register(base), from.wrapping_sub(1), function);
                owners.extend(
                    base_from
                        .into_iter()
                        .flat_map(|origin| self.variables_at(origin, from.wrapping_sub(1), function)),
                );
                let classes = owners.into_iter().filter_map(pointee);
                found.extend(
                    classes.filter_map(|class| self.member_at(class, offset.try_into().ok()?, MAX_LINKS)),
                );
            }
        }
        found.sort_by_key(|entry| entry.id());
        found.dedup_by_key(|entry| entry.id());
        found
    }

    fn variables_at(&self, place: Place, address: u64, function: Entry) -> Vec<Entry> {
        let root = function.unit.root().filter(|_| matches!(place, Place::Global(_)));
        let globals =
            root.into_iter().flat_map(Entry::children).filter(|entry| entry.tag == dw::DW_TAG_variable);
        let all = self.variables().chain(globals);
        all.filter(|&variable| location::place(variable, address, self.frame_base) == Some(place)).collect()
    }

    /// The pointer member at an offset in a class, through its bases and nested structs.
    fn member_at(&mut self, class: Entry, offset: u64, depth: usize) -> Option<Entry> {
        let class = self
            .layouts
            .defined(class)
            .filter(|class| class.is_class() && class.tag != dw::DW_TAG_union_type)?;
        layout::fields(class).find_map(|field| {
            let within = offset.checked_sub(field.number(dw::DW_AT_data_member_location)?)?;
            if layout::pointer_of(field).is_some() {
                return (within == 0).then_some(field);
            }
            let inner = layout::bare(field.target()?).filter(|inner| inner.is_class())?;
            (within < self.layouts.size(inner, MAX_LINKS)?)
                .then(|| self.member_at(inner, within, depth.checked_sub(1)?))?
        })
    }

    /// Adds the ways in which a type could fill the block.
    fn guess(
        &mut self,
        evidence: Evidence,
        of: Entry,
        language: Language,
        callee: Option<&str>,
        guesses: &mut Vec<Guess>,
    ) {
        let (Some(defined), Some(described)) =
            (self.layouts.defined(of), self.layouts.describe(of, language))
        else {
            return;
        };
        let (single, many) =
            callee.map_or((false, false), |name| (name.starts_with("_Znw"), name.starts_with("_Zna")));
        let pointer = matches!(evidence, Evidence::Stored | Evidence::Declared);
        // Any exact size is better evidence than any multiple, and `char` divides every size.
        let mut add = |of, fit, class: u8| {
            guesses.push(Guess { of, fit, rule: evidence.rule(), rank: 8 * class + evidence as u8 })
        };
        match described.size {
            None | Some(0) => {}
            Some(1) if defined.tag == dw::DW_TAG_base_type && described.name.ends_with("char") => {
                if pointer {
                    add(Type::bytes("bytes"), Fit::Many, 2);
                }
            }
            Some(_) if pointer && ends_in_flexible_array(defined) => {
                add(described.clone(), Fit::One, 0);
                add(described, Fit::AtLeast, 1);
            }
            Some(_) => {
                let array = described.clone().renamed(|name| format!("{name}[]"));
                if many {
                    add(array.clone(), Fit::ManyAfter(COOKIE_BYTES), 1);
                } else {
                    add(described, Fit::One, 0);
                }
                if many || pointer && !single {
                    add(array, Fit::Many, 1);
                }
            }
        }
    }
}

/// `char name[]`, or the older `char name[1]`.
fn ends_in_flexible_array(class: Entry) -> bool {
    let last = layout::fields(class).last().and_then(Entry::target).and_then(layout::bare);
    last.is_some_and(|last| last.tag == dw::DW_TAG_array_type && layout::length(last) <= 1)
}
