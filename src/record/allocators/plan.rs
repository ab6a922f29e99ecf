//! Decides how each of an allocator's entries is patched, or that one cannot be.

use std::ops::Range;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::binary::{KnownSymbol, SearchedBinary};
use super::bypasses::Bypasses;
use super::calls::{BranchTarget, CallGraph, DecodedFunction, allocates};
use super::names::{self, NameMeaning};
use crate::allocators::Shape;
use crate::arch::native::trampoline::{JUMP_BYTES, LONGEST_PROLOGUE, Prologue};
use crate::arch::patching::{DecodedStep, PatchFlow};
use crate::process::patch::Patch;

/// A function that only jumps elsewhere has at most this many instructions: a landing pad, and the jump.
const MERE_JUMP_STEPS: usize = 2;

/// A function through which blocks come or go.
#[derive(Clone, Copy)]
pub struct EntryPoint<'a> {
    pub symbol: &'a KnownSymbol,
    pub shape: Shape,
}

impl EntryPoint<'_> {
    fn address(&self) -> u64 {
        self.symbol.code.start
    }
}

/// The patches that make one module's allocators visible. The addresses are those in the file, before loading.
#[derive(Debug)]
pub struct PatchPlan {
    pub patches: Vec<Patch>,
    /// The allocator's functions, whose mappings are its own and not the program's.
    pub code: Vec<Range<u64>>,
    /// Some calls seem to have been inlined, and no patch sees those.
    pub is_inlined: bool,
}

/// Plans the patches for an allocator's entries.
///
/// If one entry cannot be patched then none is, since a missed `free` would invent leaks. The error is that
/// entry's name.
pub fn plan(
    binary: &SearchedBinary,
    symbols: &[KnownSymbol],
    entries: &[EntryPoint],
    is_homemade: bool,
) -> Result<PatchPlan, String> {
    let mut graph = CallGraph::new(binary, symbols);
    let inner_functions = binary.exported_inner_functions();
    let mut entries = entries.to_vec();
    let mut reached = Vec::from_iter(entries.iter().map(|entry| reach(entry, &mut graph, &inner_functions)));
    let mut functions: Vec<_> = reached.iter().flatten().cloned().collect();
    functions.sort_by_key(|function| function.code.start);
    functions.dedup_by_key(|function| function.code.start);

    let mut is_inlined = is_homemade && graph.has_inlined_copy(&functions);
    // A plan that only follows frees leaves the other entries to the hooks.
    let follows_allocations = entries.iter().any(|entry| matches!(entry.shape, Shape::Allocate(_)));
    if !is_homemade && follows_allocations {
        let entry_symbols = entries.iter().map(|entry| entry.symbol).collect();
        let bypasses = Bypasses { binary, symbols, entries: entry_symbols, reached: &functions };
        if let Some(unknown) = bypasses.unknown_entry(&mut graph) {
            return Err(unknown.name.clone());
        }
        for copy in bypasses.inlined_copies(&mut graph) {
            let Some(entry) = copy_as_entry(copy, symbols) else {
                is_inlined = true;
                continue;
            };
            reached.push(reach(&entry, &mut graph, &inner_functions));
            entries.push(entry);
        }
    }

    let allocator = AllocatorCode {
        binary,
        graph: &graph,
        symbols,
        entries: &entries,
        functions: &functions,
        is_homemade,
    };
    let mut patches = Vec::new();
    for (entry, reached) in entries.iter().zip(&reached) {
        let refusal = || entry.symbol.name.clone();
        let function = reached.first().ok_or_else(refusal)?;
        if function.code.start != entry.address() || entry.symbol.is_indirect {
            return Err(refusal());
        }
        if allocator.needs_patch(entry, function) {
            patches.push(allocator.patch_for(entry, reached).ok_or_else(refusal)?);
        }
    }
    let code = functions.iter().map(|function| function.code.clone()).collect();
    Ok(PatchPlan { patches, code, is_inlined })
}

/// All that is known of an allocator's code once its calls have been followed.
struct AllocatorCode<'a, 'g, 'f> {
    binary: &'a SearchedBinary<'f>,
    graph: &'a CallGraph<'g, 'f>,
    symbols: &'a [KnownSymbol],
    entries: &'a [EntryPoint<'a>],
    /// All the functions that can be reached from the entries.
    functions: &'a [Rc<DecodedFunction<'g>>],
    is_homemade: bool,
}

impl AllocatorCode<'_, '_, '_> {
    /// An entry that only jumps to other entries needs no patch, since theirs see the call.
    fn needs_patch(&self, entry: &EntryPoint, function: &DecodedFunction) -> bool {
        // A homemade `delete` may pass on another address than its `new` has returned, such as that of a header.
        let may_change_block =
            self.is_homemade && entry.shape == Shape::Release && function.steps.len() > MERE_JUMP_STEPS;
        may_change_block || !only_passes_on(function, self.entries)
    }

    /// Returns `None` if the entry cannot be patched. `reached` has the entry's own function, and then all that
    /// it can reach.
    fn patch_for(&self, entry: &EntryPoint, reached: &[Rc<DecodedFunction>]) -> Option<Patch> {
        let prologue = movable_prologue(self.binary, self.graph, reached.first()?, self.functions)?;
        let helper = if entry.shape == Shape::DestroyHeap {
            let visitor = self.symbols.iter().find(|symbol| symbol.meaning == NameMeaning::HeapVisitor)?;
            Some(visitor.code.start)
        } else if self.is_homemade {
            None
        } else {
            usable_size_for(entry, self.symbols)
        };
        let mut targets = reached.iter().flat_map(|function| function.targets());
        let mut steps = reached.iter().flat_map(|function| &function.steps);
        Some(Patch {
            address: entry.address(),
            prologue,
            shape: Some(entry.shape),
            helper,
            forwards: targets.any(|target| self.may_count_again(target)),
            is_self_contained: !steps.any(|(step, target)| may_leave_module(step, *target)),
        })
    }

    /// Whether going from an entry to `target` may pass a second patch or hook, which would count the block again.
    fn may_count_again(&self, target: BranchTarget) -> bool {
        match target {
            BranchTarget::Code(address) => {
                self.entries.iter().any(|entry| entry.address() == address && entry.shape != Shape::Release)
            }
            BranchTarget::Import(name) => allocates(name),
            // A malloc that wraps the next one calls it through a pointer.
            BranchTarget::Unknown => self.is_homemade,
        }
    }
}

/// Whether an instruction goes to an import, or calls through a pointer.
fn may_leave_module(step: &DecodedStep, target: Option<BranchTarget>) -> bool {
    match target {
        Some(BranchTarget::Import(_)) => true,
        Some(BranchTarget::Unknown) => matches!(step.flow, PatchFlow::Call(_)),
        Some(BranchTarget::Code(_)) | None => false,
    }
}

/// Lists the entry's own function, and then all that it can reach. Calls of imports are followed too, if they are
/// among the allocator's exported `inner_functions`.
fn reach<'a>(
    entry: &EntryPoint,
    graph: &mut CallGraph<'a, '_>,
    inner_functions: &FxHashMap<&str, u64>,
) -> Vec<Rc<DecodedFunction<'a>>> {
    let mut reached = graph.reachable(entry.address());
    let mut starts = FxHashSet::from_iter(reached.iter().map(|function| function.code.start));
    let mut next = 0;
    while let Some(function) = reached.get(next).cloned() {
        for target in function.targets() {
            if let BranchTarget::Import(name) = target
                && let Some(&address) = inner_functions.get(name).filter(|address| !starts.contains(address))
            {
                let found = graph.reachable(address);
                reached.extend(found.into_iter().filter(|function| starts.insert(function.code.start)));
            }
        }
        next += 1;
    }
    reached
}

/// A function that an entry has been inlined into can be patched in its place, if its arguments are known.
fn copy_as_entry(start: u64, symbols: &[KnownSymbol]) -> Option<EntryPoint<'_>> {
    symbols.iter().find_map(|symbol| match symbol.meaning {
        NameMeaning::PossibleCopy(shape) if symbol.code.start == start => Some(EntryPoint { symbol, shape }),
        _ => None,
    })
}

/// The address of the function that tells the usable sizes of the entry's blocks, if the linker has kept it.
fn usable_size_for(entry: &EntryPoint, symbols: &[KnownSymbol]) -> Option<u64> {
    let NameMeaning::Entry(family, _) = entry.symbol.meaning else { return None };
    let name = names::usable_size_of(&entry.symbol.name, family)?;
    let function = symbols.iter().find(|symbol| symbol.name == name && !symbol.is_indirect)?;
    Some(function.code.start)
}

/// The patch for the empty function that the loader calls, for debuggers, around each change to its modules.
pub fn notification(binary: &SearchedBinary, symbols: &[KnownSymbol]) -> Option<Patch> {
    let address = symbols.iter().find(|symbol| symbol.meaning == NameMeaning::LoaderNotification)?.code.start;
    let mut graph = CallGraph::new(binary, symbols);
    let function = graph.function_around(address).filter(|function| function.code.start == address)?;
    let prologue = movable_prologue(binary, &graph, &function, &[])?;
    Some(Patch { address, prologue, shape: None, helper: None, forwards: false, is_self_contained: true })
}

/// Whether the function ends only by jumping to other entries, which then see the call and its caller.
fn only_passes_on(function: &DecodedFunction, entries: &[EntryPoint]) -> bool {
    function.steps.iter().all(|&(step, target)| match (step.flow, target) {
        (PatchFlow::Call(_) | PatchFlow::Return, _) => false,
        (_, Some(BranchTarget::Code(address))) => {
            function.code.contains(&address) || entries.iter().any(|entry| entry.address() == address)
        }
        (_, Some(BranchTarget::Import(name))) => entries.iter().any(|entry| entry.symbol.name == name),
        (_, Some(BranchTarget::Unknown)) => false,
        (_, None) => true,
    })
}

/// Returns the function's first instructions, if a jump may take their place. That is so only if nothing in `all`,
/// the allocator's functions, jumps into the middle of them.
fn movable_prologue(
    binary: &SearchedBinary,
    graph: &CallGraph,
    function: &DecodedFunction,
    all: &[Rc<DecodedFunction>],
) -> Option<Prologue> {
    let Range { start, end } = function.code;
    let prologue = Prologue::of(binary.bytes(start, LONGEST_PROLOGUE)?, end - start)?;
    let overwritten = start + 1..start + prologue.bytes().len() as u64;
    let covers_next_function =
        (end..start + JUMP_BYTES as u64).any(|address| graph.bounds_around(address).is_some());
    let leads_inside =
        |target| matches!(target, BranchTarget::Code(address) if overwritten.contains(&address));
    // A loop that begins at the first instruction would pass the hook on every turn.
    let loops_to_start = |&(step, target): &(DecodedStep, _)| {
        target == Some(BranchTarget::Code(start)) && !matches!(step.flow, PatchFlow::Call(_))
    };
    let is_entered = all.iter().flat_map(|function| function.targets()).any(leads_inside)
        || function.steps.iter().any(loops_to_start)
        || graph.switch_targets(function).iter().any(|target| (start..overwritten.end).contains(target));
    if covers_next_function || is_entered { None } else { Some(prologue) }
}
