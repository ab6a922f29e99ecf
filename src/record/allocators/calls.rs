//! Follows an allocator's code from its entries, to learn what may be changed and what calls what.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::binary::{KnownSymbol, SearchedBinary, UnwindTables};
use super::names::{self, NameMeaning};
use crate::allocators::Shape;
use crate::arch::native::flow::{self, STUB_BYTES};
use crate::arch::patching::{BranchDestination, DecodedStep, PatchFlow};

/// No `switch` in an allocator has a larger table.
const MAX_JUMP_TABLE_BYTES: u64 = 4096;
/// How many calls deep a wrapper may have its call to malloc.
const WRAPPER_DEPTH: u32 = 3;

/// Where control goes from an instruction.
#[derive(Clone, Copy, PartialEq)]
pub enum BranchTarget<'a> {
    Code(u64),
    /// Whatever the loader binds this name to.
    Import(&'a str),
    Unknown,
}

/// A function, or the part of one that the compiler has moved away as cold.
pub struct DecodedFunction<'a> {
    pub code: Range<u64>,
    /// The instructions. Each call, jump or branch comes with its target.
    pub steps: Vec<(DecodedStep, Option<BranchTarget<'a>>)>,
}

impl<'a> DecodedFunction<'a> {
    pub fn targets(&self) -> impl Iterator<Item = BranchTarget<'a>> {
        self.steps.iter().filter_map(|&(_, target)| target)
    }
}

/// A module's functions, decoded as they are asked for.
pub struct CallGraph<'a, 'f> {
    binary: &'a SearchedBinary<'f>,
    tables: UnwindTables<'a>,
    symbols: &'a [KnownSymbol],
    /// The name of the import in each slot of the global offset table, by the slot's address.
    slots: FxHashMap<u64, &'a str>,
    /// The functions by their start addresses. The value is `None` for one that could not be decoded.
    decoded: BTreeMap<u64, Option<Rc<DecodedFunction<'a>>>>,
    /// The results of `resolve` for the direct calls and jumps that leave their function.
    targets: FxHashMap<u64, BranchTarget<'a>>,
}

/// Whether the function of this name returns a new block, which a hook or a patch will count.
pub fn allocates(name: &str) -> bool {
    let meaning = names::meaning_at(&[name.as_bytes(), b"\0"].concat()).map(|(meaning, _)| meaning);
    matches!(meaning, Some(NameMeaning::Entry(_, shape)) if shape != Shape::Release)
}

impl<'a, 'f> CallGraph<'a, 'f> {
    pub fn new(binary: &'a SearchedBinary<'f>, symbols: &'a [KnownSymbol]) -> Self {
        Self {
            binary,
            tables: binary.unwind_tables(),
            symbols,
            slots: binary.slots().collect::<FxHashMap<u64, &'f str>>(),
            decoded: BTreeMap::new(),
            targets: FxHashMap::default(),
        }
    }

    /// The extent of the function that contains an address, by the unwind tables or else by the symbols.
    pub fn bounds_around(&self, address: u64) -> Option<Range<u64>> {
        let by_symbol =
            || self.symbols.iter().map(|symbol| symbol.code.clone()).find(|code| code.contains(&address));
        self.tables.function_around(address).or_else(by_symbol)
    }

    /// Decodes the function that contains an address, unless that has been done already.
    pub fn function_around(&mut self, address: u64) -> Option<Rc<DecodedFunction<'a>>> {
        let known = self.decoded.range(..=address).next_back().and_then(|(_, function)| function.clone());
        if let Some(function) = known.filter(|function| function.code.contains(&address)) {
            return Some(function);
        }
        let code = self.bounds_around(address)?;
        let bytes = self.binary.bytes(code.start, code.end - code.start)?;
        let function = flow::decode(bytes, code.start).map(|decoded| {
            let mut steps = Vec::with_capacity(decoded.len());
            for step in decoded {
                let target = step.flow.destination().map(|destination| self.resolve(destination, &code));
                steps.push((step, target));
            }
            Rc::new(DecodedFunction { steps, code: code.clone() })
        });
        self.decoded.insert(code.start, function.clone());
        function
    }

    /// Works out where an instruction in the function at `from` leads. A call of a PLT stub is a call of its import.
    fn resolve(&mut self, destination: BranchDestination, from: &Range<u64>) -> BranchTarget<'a> {
        let import_in = |slot| self.slots.get(&slot).map(|&name| BranchTarget::Import(name));
        match destination {
            BranchDestination::Computed => BranchTarget::Unknown,
            BranchDestination::Slot(slot) => import_in(slot).unwrap_or(BranchTarget::Unknown),
            BranchDestination::Direct(address) if from.contains(&address) => BranchTarget::Code(address),
            BranchDestination::Direct(address) => *self.targets.entry(address).or_insert_with(|| {
                let is_entry = self.symbols.iter().any(|symbol| symbol.code.start == address);
                if is_entry {
                    return BranchTarget::Code(address);
                }
                let bytes = self.binary.bytes(address, STUB_BYTES);
                let slot = bytes.and_then(|bytes| flow::slot_of_stub(bytes, address));
                slot.and_then(import_in).unwrap_or(BranchTarget::Code(address))
            }),
        }
    }

    /// The function at `entry`, and all that it can reach by direct calls and jumps.
    pub fn reachable(&mut self, entry: u64) -> Vec<Rc<DecodedFunction<'a>>> {
        let mut reached = Vec::new();
        let mut starts = FxHashSet::default();
        let mut pending = vec![entry];
        while let Some(address) = pending.pop() {
            let Some(function) = self.function_around(address) else { continue };
            if !starts.insert(function.code.start) {
                continue;
            }
            pending.extend(function.targets().filter_map(|target| match target {
                BranchTarget::Code(address) if !function.code.contains(&address) => Some(address),
                _ => None,
            }));
            reached.push(function);
        }
        reached
    }

    /// The places to which a function's `switch` statements may jump. Every constant whose address it takes
    /// is tried as a table.
    pub fn switch_targets(&self, function: &DecodedFunction) -> Vec<u64> {
        if !function.steps.iter().any(|(step, _)| step.flow == PatchFlow::Jump(BranchDestination::Computed)) {
            return Vec::new();
        }
        let mut targets = Vec::new();
        for table in function.steps.iter().filter_map(|(step, _)| step.reference) {
            let Some(bytes) = self.binary.bytes(table.address, MAX_JUMP_TABLE_BYTES) else { continue };
            // The table's length is unknown, so it is taken to end at the first target outside the function.
            for candidates in flow::table_targets(bytes, table.address) {
                targets.extend(candidates.into_iter().take_while(|target| function.code.contains(target)));
            }
        }
        targets
    }

    /// Whether the function cannot return without having called one that the agent hooks, such as malloc.
    pub fn is_wrapper(&mut self, entry: u64) -> bool {
        self.always_allocates(entry, WRAPPER_DEPTH)
    }

    /// Follows every path from `entry`, and calls up to `depth` deep. Each path must allocate, or else never return.
    fn always_allocates(&mut self, entry: u64, depth: u32) -> bool {
        let mut visited = BTreeSet::new();
        let mut pending = vec![entry];
        while let Some(address) = pending.pop() {
            let Some(function) = self.function_around(address) else { return false };
            let first = function.steps.partition_point(|(step, _)| step.address < address);
            for &(step, target) in &function.steps[first..] {
                if !visited.insert(step.address) {
                    break;
                }
                let ends_path = |name: &str| allocates(name) || name.contains("throw") || name == "abort";
                match (step.flow, target) {
                    (_, Some(BranchTarget::Import(name)))
                        if ends_path(name) && !matches!(step.flow, PatchFlow::Branch(_)) =>
                    {
                        break;
                    }
                    (PatchFlow::Call(_), Some(BranchTarget::Code(callee)))
                        if depth > 0 && self.always_allocates(callee, depth - 1) =>
                    {
                        break;
                    }
                    (PatchFlow::Branch(_), Some(BranchTarget::Code(next))) => pending.push(next),
                    (PatchFlow::Jump(_), Some(BranchTarget::Code(next))) => {
                        pending.push(next);
                        break;
                    }
                    (PatchFlow::Jump(_) | PatchFlow::Return, _) => return false,
                    (PatchFlow::Trap, _) => break,
                    _ => {}
                }
            }
        }
        true
    }

    /// Whether the compiler seems to have inlined some of the allocator's `own` functions elsewhere. The sign of
    /// that is another function that both reads and writes one of the allocator's variables.
    pub fn has_inlined_copy(&self, own: &[Rc<DecodedFunction>]) -> bool {
        let mut state = FxHashSet::default();
        for function in own {
            state.extend(changed_variables(function.steps.iter().map(|(step, _)| step)));
        }
        if state.is_empty() {
            return false;
        }
        let mut others =
            self.tables.functions().filter(|code| !own.iter().any(|function| function.code == *code));
        others.any(|code| {
            let steps = self.binary.read(code.clone()).and_then(|bytes| flow::decode(&bytes, code.start));
            changed_variables(steps.iter().flatten()).any(|variable| state.contains(&variable))
        })
    }
}

/// The variables that the steps both read and write.
fn changed_variables<'a>(steps: impl Iterator<Item = &'a DecodedStep>) -> impl Iterator<Item = u64> {
    let mut read = FxHashSet::default();
    let mut written = FxHashSet::default();
    for reference in steps.filter_map(|step| step.reference) {
        if reference.reads {
            read.insert(reference.address);
        }
        if reference.writes {
            written.insert(reference.address);
        }
    }
    written.into_iter().filter(move |address| read.contains(address))
}
