//! Finds the variables of functions that the words on stacks and in registers belong to.

use super::{RootOrigin, Walker};
use crate::address::Address;
use crate::format::Step;
use crate::image::StackFrame;
use crate::scan::pointers::Edge;
use crate::scan::roots::Roots;
use crate::scan::types::Debuggee;
use crate::symbols;
use crate::symbols::evaluation::{self, PartPlace, VariablePart};
use crate::symbols::fields::{DebuggeeMemory, Hold, Local, TypeEvidence, TypeId, TypedValue};

const WORD_BYTES: u64 = 8;
/// A pointer to another frame's variable is followed only if a root lies within this many bytes of its target.
const MAX_REFERENT_BYTES: u64 = 1 << 20;
/// This many places in a frame are tried for a future.
const MAX_PLACES_TRIED: usize = 4096;
/// A future is placed only on this much evidence: two owners that fit, or one whose vtable or capacity fits too.
const MIN_EVIDENCE: u32 = 2;

/// A root that is on a stack.
#[derive(Clone, Copy)]
struct StackWord {
    address: Address,
    edge: Edge,
    /// Its index among all the roots.
    root: usize,
}

struct StackWords {
    /// The words are in order of address.
    words: Vec<StackWord>,
    /// For each root, whether it has been found to be a word of some variable.
    is_explained: Vec<bool>,
}

impl StackWords {
    fn new(roots: &Roots) -> Self {
        let mut words = Vec::new();
        for (index, root) in roots.all.iter().enumerate() {
            if roots.area(root).is_on_stack() && !root.address.is_null() {
                words.push(StackWord { address: root.address, edge: root.edge, root: index });
            }
        }
        words.sort_unstable_by_key(|word| (word.address, word.root));
        Self { words, is_explained: vec![false; roots.all.len()] }
    }

    fn within(&self, start: u64, bytes: u64) -> &[StackWord] {
        let place_of = |address: u64| self.words.partition_point(|word| word.address.0 < address);
        &self.words[place_of(start)..place_of(start.saturating_add(bytes))]
    }

    fn unexplained_within(&self, start: u64, bytes: u64) -> impl Iterator<Item = &StackWord> {
        self.within(start, bytes).iter().filter(|word| !self.is_explained[word.root])
    }
}

/// A word of a variable that points into a block.
struct LocalWord {
    /// Its offset in the variable.
    offset: u64,
    edge: Edge,
    /// Its index among all the roots, if it is on a stack.
    root: Option<usize>,
}

/// Answers what the debug info's expressions ask about a frame.
struct FrameValues<'a> {
    frame: &'a StackFrame,
    process: &'a Debuggee<'a>,
}

impl evaluation::KnownRegisters for FrameValues<'_> {
    fn register(&self, number: u16) -> Option<u64> {
        self.frame.state.get(gimli::Register(number))
    }

    fn frame_address(&self) -> Option<u64> {
        self.frame.cfa.map(|cfa| cfa.0)
    }

    fn number(&self, address: u64, bytes: u64) -> Option<u64> {
        self.process.number(address, bytes)
    }
}

/// Shows a variable whose parts are in several places as if it lay at address 0, where nothing is ever mapped.
struct AssembledVariable<'a> {
    parts: &'a [VariablePart],
    size: u64,
    process: &'a Debuggee<'a>,
}

impl DebuggeeMemory for AssembledVariable<'_> {
    fn number(&self, address: u64, bytes: u64) -> Option<u64> {
        if address >= self.size {
            return self.process.number(address, bytes);
        }
        let part = self.parts.iter().rfind(|part| part.start <= address)?;
        let offset = address - part.start;
        if offset + bytes > part.size.unwrap_or(self.size) {
            return None;
        }
        match part.found {
            PartPlace::InMemory(start) => self.process.number(start.wrapping_add(offset), bytes),
            PartPlace::Value(value) if offset + bytes <= WORD_BYTES && bytes > 0 => {
                let mask = u64::MAX >> (8 * (WORD_BYTES - bytes));
                Some((value >> (8 * offset)) & mask)
            }
            PartPlace::Value(_) => None,
        }
    }

    fn locate(&self, address: u64) -> Option<symbols::CodeAddress> {
        self.process.locate(address)
    }
}

/// The parts of a variable that lies in one piece at an address.
fn whole_at(address: u64) -> [VariablePart; 1] {
    [VariablePart { start: 0, size: None, found: PartPlace::InMemory(address) }]
}

impl Walker<'_, '_> {
    /// Adds the roots that are in functions' variables. Returns, for each root, whether it was one of those.
    pub(super) fn add_locals(&mut self, roots: &Roots) -> Vec<bool> {
        let mut stack = StackWords::new(roots);
        // The user's variables come first, so that they name the words that they share with a library's variables.
        let mut referents = Vec::new();
        for is_users_turn in [true, false] {
            for frame in &roots.frames {
                let Some(at) = self.process.locate(frame.pc.0 + 1) else { continue };
                let locals = self.fields.locals(at);
                for (index, local) in locals.iter().enumerate() {
                    if local.is_users != is_users_turn {
                        continue;
                    }
                    let parts = local.parts(&FrameValues { frame, process: self.process });
                    self.add_local(local, local.of, &parts, &mut stack);
                    let first_word =
                        AssembledVariable { parts: &parts, size: WORD_BYTES, process: self.process };
                    if let Some(address) = first_word.number(0, WORD_BYTES)
                        && address >= frame.stack_pointer.0
                    {
                        referents.push((locals.clone(), index, address));
                    }
                }
            }
        }
        // A pointer to a variable in another frame tells that variable's type, even if the debug info has no place
        // for the variable itself.
        for (locals, index, address) in referents {
            let local = &locals[index];
            let is_near_root = !stack.within(address, MAX_REFERENT_BYTES).is_empty();
            if is_near_root && let Some(of) = self.fields.referent(local.of) {
                self.add_local(local, of, &whole_at(address), &mut stack);
            }
        }
        for frame in &roots.frames {
            self.add_futures(frame, &mut stack);
        }
        stack.is_explained
    }

    fn add_futures(&mut self, frame: &StackFrame, stack: &mut StackWords) {
        let Some(at) = self.process.locate(frame.pc.0 + 1) else { return };
        for local in self.fields.locals(at).iter() {
            if let Some(address) = self.find_future(local.of, frame, stack) {
                self.add_local(local, local.of, &whole_at(address), stack);
            }
        }
    }

    /// Finds the address of a future in a frame.
    ///
    /// The debug info often has no place for the future that `block_on` has pinned, although all the variables of
    /// an `async fn main` are in it. The future is taken to lie where its owning pointers fit best, if one place
    /// is clearly the best.
    fn find_future(&mut self, of: TypeId, frame: &StackFrame, stack: &StackWords) -> Option<u64> {
        self.fields.users_future(of)?;
        let size = self.fields.size(of)?;
        let contents = self.fields.contents(of, 0, TypeEvidence::Exact);
        let starts = frame.stack_pointer.0..=frame.cfa?.0.checked_sub(size)?;
        let mut rated = Vec::new();
        for address in starts.step_by(WORD_BYTES as usize).take(MAX_PLACES_TRIED) {
            let value = TypedValue { memory: self.process, address, contents, extent: None, is_local: true };
            let mut evidence = 0;
            for word in stack.unexplained_within(address, size) {
                let meaning = self.fields.explain(&value, word.address.0 - address, self.target(word.edge));
                if let Some(claim) =
                    meaning.claim.filter(|claim| claim.contents.basis == TypeEvidence::MayOwn)
                {
                    // A vtable or a capacity has to fit the block too, so such a pointer counts twice.
                    evidence += if claim.contents.is_self_evident || claim.extent.is_some() { 2 } else { 1 };
                }
            }
            rated.push((evidence, address));
        }
        rated.sort_unstable();
        let (evidence, address) = rated.pop()?;
        let has_rival = rated.last().is_some_and(|&(rivals_evidence, _)| rivals_evidence == evidence);
        if evidence < MIN_EVIDENCE || has_rival { None } else { Some(address) }
    }

    /// Adds the roots in a value of the type `of` that lies in some `parts`, under the name of a local variable.
    fn add_local(&mut self, local: &Local, of: TypeId, parts: &[VariablePart], stack: &mut StackWords) {
        let Some(size) = self.fields.size(of) else { return };
        let words = self.words_in(parts, size, stack);
        if words.is_empty() {
            return;
        }
        let assembled = AssembledVariable { parts, size, process: self.process };
        let (memory, address): (&dyn DebuggeeMemory, _) = match parts {
            [VariablePart { size: None, found: PartPlace::InMemory(address), .. }] => {
                (self.process, *address)
            }
            _ => (&assembled, 0),
        };
        let contents = self.fields.contents(of, 0, TypeEvidence::Exact);
        let value = TypedValue { memory, address, contents, extent: None, is_local: true };
        let (function, field) = self.fields.name_local(local, of);
        let origin = RootOrigin { root: Step::Function(function), local: field };
        for word in words {
            let meaning = self.fields.explain(&value, word.offset, self.target(word.edge));
            // This variable has no pointer there, but the slot may belong to another variable by now.
            if meaning.hold >= Hold::Scrap {
                continue;
            }
            let label = self.label_by_type(&meaning, word.edge, true);
            self.add_root(origin.clone(), label, word.edge, meaning.claim);
            if let Some(root) = word.root {
                stack.is_explained[root] = true;
            }
        }
    }

    /// Lists the words in a variable's parts that point into blocks, except those that another variable explains.
    fn words_in(&self, parts: &[VariablePart], size: u64, stack: &StackWords) -> Vec<LocalWord> {
        let mut words = Vec::new();
        for part in parts {
            match part.found {
                PartPlace::Value(value) => {
                    if let Some(edge) = self.graph.heap.edge_at(Address(value)) {
                        words.push(LocalWord { offset: part.start, edge, root: None });
                    }
                }
                PartPlace::InMemory(start) => {
                    for word in stack.unexplained_within(start, part.size.unwrap_or(size)) {
                        let offset = part.start + (word.address.0 - start);
                        words.push(LocalWord { offset, edge: word.edge, root: Some(word.root) });
                    }
                }
            }
        }
        words
    }
}
