//! Finds where each pointer outside the heap is, such as in which module's variables or in which function's frame.

use std::cell::LazyCell;
use std::ops::Range;

use indexmap::IndexSet;
use rangemap::RangeMap;
use rustc_hash::FxBuildHasher;

use super::graph::Graph;
use super::pointers::{Aim, Edge, FunctionTable, RootWord};
use super::snapshot::{Maker, ModuleMap, Snapshot};
use crate::address::Address;
use crate::census::libc_threads::{self, LibcThreads};
use crate::format::{Area, ModuleId, ScanStrength};
use crate::image::{Image, Module, PageCache, StackFrame, Thread};

/// The size that is assumed for the last module's thread-locals, where they lie above the thread pointer. They are
/// libc's, or no larger than libc's.
const LAST_THREAD_LOCAL_BYTES: u64 = 256;
/// Thread-locals that lie further than this from the thread pointer are in a block, and not beside the descriptor.
const MAX_THREAD_LOCAL_BYTES: u64 = 16 << 20;

/// A pointer outside the heap.
#[derive(Clone, Copy)]
pub struct Root {
    /// An index into [`Roots::areas`].
    pub area: u32,
    /// Where the pointer is within its area.
    pub offset: u32,
    /// This is null for a word that is not in memory, such as a register.
    pub address: Address,
    pub edge: Edge,
    pub table: Option<FunctionTable>,
}

/// All the roots of an image. Of two roots on stacks, the one that is more likely to own its block comes first.
#[derive(Default)]
pub struct Roots {
    pub areas: IndexSet<Area, FxBuildHasher>,
    pub all: Vec<Root>,
    /// The frames that may have variables which point into the heap, each thread's from the outermost inward.
    pub frames: Vec<StackFrame>,
    /// Whether the threads' registers have been added yet.
    has_registers: bool,
}

/// The part of a thread's memory that an address is in.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Zone {
    Stack { thread: usize },
    ThreadLocals { thread: usize },
    EndedThread,
}

impl Roots {
    /// Adds a pointer that has no address.
    pub fn add(&mut self, area: Area, edge: Edge) {
        self.add_word(area, 0, RootWord { address: Address::NULL, edge, table: None });
    }

    fn add_word(&mut self, area: Area, offset: u64, RootWord { address, edge, table }: RootWord) {
        let area = self.areas.insert_full(area).0 as u32;
        self.all.push(Root { area, offset: u32::try_from(offset).unwrap_or(u32::MAX), address, edge, table });
    }

    pub fn area(&self, root: &Root) -> Area {
        self.areas[root.area as usize]
    }

    /// Adds what a sweep has found. The first call adds the threads' registers too.
    pub fn add_words(&mut self, words: Vec<RootWord>, image: &Image, graph: &Graph, modules: &ModuleMap) {
        let threads = &graph.heap.threads;
        let zones = zones(image, threads);
        let with_thread_locals = LazyCell::new(|| libc_threads::thread_local_modules(image));
        let beside_allocators_variables = graph.heap.census.allocator_variables.clone().unwrap_or_default();
        let mut on_stacks = vec![Vec::new(); image.threads.len()];
        for word in words {
            let RootWord { address, edge, .. } = word;
            // A word there that points into the middle of a block is the allocator's own, and holds nothing.
            if edge.aim() != Aim::Start && beside_allocators_variables.contains(&address) {
                continue;
            }
            match zones.get(&address) {
                Some(&Zone::Stack { thread }) => on_stacks[thread].push(word),
                Some(&Zone::ThreadLocals { thread }) => {
                    let starts = &threads.thread_locals[thread];
                    match locate_thread_local(address, &with_thread_locals, starts, modules) {
                        Some((module, offset)) => {
                            self.add_word(Area::ThreadLocals(Some(module)), offset, word)
                        }
                        None => self.add_word(Area::ThreadLocals(None), 0, word),
                    }
                }
                Some(Zone::EndedThread) => self.add_word(Area::Runtime, 0, word),
                None => match modules.locate(address) {
                    Some(at) => self.add_word(Area::Globals(at.module), at.address, word),
                    None => self.add_word(Area::Mapping, 0, word),
                },
            }
        }
        let mut cache = PageCache::new(image);
        let is_pointer = |&value: &u64| graph.heap.edge_at(Address(value)).is_some();
        for (thread, words) in image.threads.iter().zip(on_stacks) {
            let has_new_registers = !self.has_registers && thread.registers.iter().any(is_pointer);
            if has_new_registers || !words.is_empty() {
                self.add_frames(thread, words, image, &mut cache, graph, modules);
            }
        }
        if !self.has_registers {
            self.add_unplaced(image, |value| graph.heap.edge_at(Address(value)));
            self.has_registers = true;
        }
    }

    /// Adds the words that have no address: those in registers, and those that the kernel keeps.
    pub fn add_unplaced(&mut self, image: &Image, edge_of: impl Fn(u64) -> Option<Edge>) {
        let registers = image.threads.iter().flat_map(|thread| &thread.registers);
        let registers = registers.map(|&value| (Area::Stack, value));
        let in_kernel = image.kept_by_kernel.iter().map(|&value| (Area::Kernel, value));
        for (area, value) in registers.chain(in_kernel) {
            if let Some(edge) = edge_of(value) {
                self.add(area, edge);
            }
        }
    }

    /// Adds the roots in one thread's frames. `words` are those on its stack, in order of address. The frames are
    /// taken from the outermost inward, since a caller usually owns what it lends to the functions that it calls.
    fn add_frames(
        &mut self,
        thread: &Thread,
        mut words: Vec<RootWord>,
        image: &Image,
        cache: &mut PageCache,
        graph: &Graph,
        modules: &ModuleMap,
    ) {
        let callee_saved = if self.has_registers { &[] } else { image.processor.abi.callee_saved };
        let mut callers_registers = vec![None; callee_saved.len()];
        let mut unplaced = Vec::new();
        for frame in image.frames(thread, cache).iter().rev() {
            let bottom = frame.stack_pointer;
            let Some(at) = modules.locate(frame.pc + 1) else { continue };
            let Some(top) = frame.cfa.filter(|&top| top >= bottom) else { continue };
            let is_outside_glibc = image.modules.at(frame.pc).is_some_and(|module| !module.kind.is_glibc());
            if is_outside_glibc && !self.has_registers {
                self.frames.push(*frame);
            }
            // A function that leaves a register alone merely sees its caller's value there.
            for (&register, callers) in callee_saved.iter().zip(&mut callers_registers) {
                let value = frame.state.get(register);
                let is_own_value = *callers != value;
                *callers = value;
                if is_own_value && let Some(edge) = value.and_then(|value| graph.heap.edge_at(Address(value)))
                {
                    self.add(Area::Register { at, number: register.0 }, edge);
                }
            }
            let first_above = words.partition_point(|word| word.address < top);
            unplaced.extend(words.drain(first_above..));
            let frame_pointer = frame.frame_pointer.filter(|address| (bottom..top).contains(address));
            let frame_pointer = frame_pointer.map(|address| (address - bottom) as u32);
            let area = Area::Frame { at, size: (top - bottom) as u32, frame_pointer };
            let first_inside = words.partition_point(|word| word.address < bottom);
            for word in words.drain(first_inside..) {
                self.add_word(area, word.address - bottom, word);
            }
        }
        for word in unplaced.into_iter().chain(words.into_iter().rev()) {
            self.add_word(Area::Stack, 0, word);
        }
    }

    /// Adds roots for the blocks that count as held even if no word points to them.
    pub fn add_kept_by_runtime(&mut self, graph: &Graph, snapshot: &Snapshot) {
        let heap = &graph.heap;
        for block in 0..graph.blocks().count() {
            let is_kept = graph.recorded(block).is_some_and(|recorded| match recorded.maker {
                Maker::Loader => true,
                Maker::Allocator => !heap.census.is_glibcs(),
                Maker::Program | Maker::Unknown => false,
            });
            if is_kept {
                self.add(Area::Runtime, Edge::new(block, 0));
            }
        }
        let vectors = heap.threads.ended.iter().map(|thread| (Area::Runtime, thread.vector));
        let ignored = snapshot.ignored.iter().map(|&address| (Area::Ignored, address));
        let held = heap.census.held.iter().map(|&address| (Area::Doubtful, address));
        for (area, address) in vectors.chain(ignored).chain(held) {
            if let Some(edge) = heap.edge_at(address) {
                self.add(area, edge);
            }
        }
    }

    /// In a partial scan, makes a doubtful root of every pointer between blocks. A block that the scan does not
    /// know may point to any block that it knows, so whatever a known block points to may be reachable.
    pub fn add_unsure(&mut self, graph: &Graph) {
        if graph.heap.strength == ScanStrength::Partial {
            for pointer in (0..graph.blocks().count()).flat_map(|block| graph.pointers_in(block)) {
                self.add(Area::Doubtful, pointer.edge);
            }
        }
    }
}

/// Finds the module that a thread-local belongs to, and its offset among that module's thread-locals.
/// `with_thread_locals` has each such module with the size of its thread-locals, and `starts` has where they begin in
/// the thread.
fn locate_thread_local(
    address: Address,
    with_thread_locals: &[(&Module, u64)],
    starts: &[Address],
    modules: &ModuleMap,
) -> Option<(ModuleId, u64)> {
    for (&(module, size), &start) in with_thread_locals.iter().zip(starts) {
        let offset = address - start;
        if offset < size
            && let Some(at) = modules.locate(module.range.start)
        {
            return Some((at.module, offset));
        }
    }
    None
}

fn zones(image: &Image, threads: &LibcThreads) -> RangeMap<Address, Zone> {
    let mut zones = RangeMap::new();
    for ended in &threads.ended {
        zones.insert(ended.stack.clone(), Zone::EndedThread);
    }
    for (index, (thread, starts)) in image.threads.iter().zip(&threads.thread_locals).enumerate() {
        if let Some(stack) = threads.stacks.get(&thread.lowest_in_use) {
            let end = if stack.contains(&thread.thread_pointer) { thread.thread_pointer } else { stack.end };
            let in_use = thread.lowest_in_use..end.max(thread.lowest_in_use + 1);
            zones.insert(in_use, Zone::Stack { thread: index });
        }
        let thread_locals = around_descriptor(image, thread.thread_pointer, starts);
        if !thread_locals.is_empty() {
            zones.insert(thread_locals, Zone::ThreadLocals { thread: index });
        }
    }
    zones
}

/// Returns the addresses of a thread's descriptor and of the thread-locals beside it. `starts` has where each
/// module's thread-locals begin.
fn around_descriptor(image: &Image, thread_pointer: Address, starts: &[Address]) -> Range<Address> {
    let descriptor = &image.processor.descriptor;
    let mut range = thread_pointer.offset(descriptor.start)..thread_pointer.offset(descriptor.end);
    for &start in starts {
        if start.0.abs_diff(thread_pointer.0) < MAX_THREAD_LOCAL_BYTES {
            range.start = range.start.min(start);
            range.end = range.end.max(start + LAST_THREAD_LOCAL_BYTES);
        }
    }
    range
}
