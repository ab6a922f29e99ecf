//! Finds the code that gets into a well-known allocator past all the entries that would be patched.

use std::rc::Rc;

use super::binary::{KnownSymbol, SearchedBinary};
use super::calls::{BranchTarget, CallGraph, DecodedFunction};
use super::names::{self, Family, NameMeaning};
use crate::arch::native::flow::{self, STUB_BYTES};

/// The search for callers stops at this many. That is more than can ever be patched as entries, so it shows a gap.
const MAX_CALLERS: usize = 8;
const STUB_ALIGNMENT: usize = 8;

/// The search for bypasses in one module.
pub struct Bypasses<'a, 'f> {
    pub binary: &'a SearchedBinary<'f>,
    pub symbols: &'a [KnownSymbol],
    pub entries: Vec<&'a KnownSymbol>,
    /// All the functions that can be reached from the entries.
    pub reached: &'a [Rc<DecodedFunction<'a>>],
}

impl<'a, 'f> Bypasses<'a, 'f> {
    /// The starts of the program's functions into which link-time optimization has copied a fast path.
    pub fn inlined_copies(&self, graph: &mut CallGraph<'a, 'f>) -> Vec<u64> {
        let is_slow_path = |symbol: &&KnownSymbol| matches!(symbol.meaning, NameMeaning::SlowPath(family) if self.has_entries_of(family));
        let mut slow_paths = Vec::from_iter(self.symbols.iter().filter(is_slow_path));
        slow_paths.sort_by_key(|symbol| symbol.code.start);
        slow_paths.dedup_by_key(|symbol| symbol.code.start);
        self.outside_callers(&slow_paths, graph).into_iter().map(|(caller, _)| caller).collect()
    }

    /// A function of the allocator's that memrec does not know, and that the program calls.
    pub fn unknown_entry(&self, graph: &mut CallGraph<'a, 'f>) -> Option<&'a KnownSymbol> {
        let is_unknown = |symbol: &&KnownSymbol| matches!(symbol.meaning, NameMeaning::UnknownEntry(family) if self.has_entries_of(family));
        let mut unknown = Vec::from_iter(self.symbols.iter().filter(is_unknown));
        // A function that calls only entries needs no patch. It may even be the program's own, in spite of its name.
        unknown.retain(|symbol| {
            let function = graph.function_around(symbol.code.start);
            function.is_some_and(|function| function.targets().any(|target| self.is_inner(target)))
        });
        self.outside_callers(&unknown, graph).first().map(|&(_, callee)| callee)
    }

    fn has_entries_of(&self, family: Family) -> bool {
        self.entries.iter().any(|entry| match (entry.meaning, family) {
            (NameMeaning::Entry(Family::Malloc(_), _), Family::Malloc(_)) => true,
            (NameMeaning::Entry(own, _), _) => own == family,
            _ => false,
        })
    }

    /// Whether the target is one of the allocator's functions, but not an entry.
    fn is_inner(&self, target: BranchTarget) -> bool {
        let BranchTarget::Code(address) = target else { return false };
        self.reached.iter().any(|function| function.code.start == address)
            && self.entries.iter().all(|entry| entry.code.start != address)
    }

    /// The start of each function outside the allocator that calls one of `callees`, with the one that it calls.
    fn outside_callers(
        &self,
        callees: &[&'a KnownSymbol],
        graph: &mut CallGraph<'a, 'f>,
    ) -> Vec<(u64, &'a KnownSymbol)> {
        if callees.is_empty() {
            return Vec::new();
        }
        let destinations = self.call_destinations(callees);
        // Decoding all the code would be slow, so it is first searched for bytes that look like such a call.
        let mut places = Vec::new();
        self.binary.read_in_pieces(".text", size_of::<u32>(), |address, piece| {
            for &destination in &destinations {
                places.extend(flow::possible_branches_to(destination, piece, address));
            }
        });
        let mut callers = Vec::new();
        for place in places {
            if self.reached.iter().any(|function| function.code.contains(&place)) {
                continue;
            }
            let Some(function) = graph.function_around(place) else { continue };
            let is_called = |callee: &&&KnownSymbol| {
                let names = [BranchTarget::Code(callee.code.start), BranchTarget::Import(&callee.name)];
                function.targets().any(|target| names.contains(&target))
            };
            if callers.iter().all(|&(known, _)| known != function.code.start)
                && let Some(&callee) = callees.iter().find(is_called)
                && !self.binary.name_at(function.code.start).is_some_and(names::is_allocators_own)
            {
                callers.push((function.code.start, callee));
            }
            if callers.len() == MAX_CALLERS {
                break;
            }
        }
        callers
    }

    /// The addresses that a call of one of the functions may name: the function itself, its GOT slot, or its PLT stub.
    fn call_destinations(&self, functions: &[&KnownSymbol]) -> Vec<u64> {
        let mut destinations = Vec::from_iter(functions.iter().map(|function| function.code.start));
        let is_wanted = |&(_, name): &(u64, &str)| functions.iter().any(|function| function.name == name);
        let slots = Vec::from_iter(self.binary.slots().filter(is_wanted).map(|(slot, _)| slot));
        if slots.is_empty() {
            return destinations;
        }
        for (start, stubs) in
            [".plt", ".plt.sec", ".plt.got"].iter().filter_map(|name| self.binary.section(name))
        {
            for offset in (0..stubs.len()).step_by(STUB_ALIGNMENT) {
                let address = start + offset as u64;
                let stub = &stubs[offset..stubs.len().min(offset + STUB_BYTES as usize)];
                if flow::slot_of_stub(stub, address).is_some_and(|slot| slots.contains(&slot)) {
                    destinations.push(address);
                }
            }
        }
        destinations.extend(slots);
        destinations
    }
}
