//! Tells lost blocks from reachable ones, by a conservative mark of another process's memory.
//!
//! Any word that points into a block, or just past its end, keeps it alive. So a block is never
//! wrongly called lost, unless its only pointer is encoded or held by the kernel.

mod blocks;
mod graph;
mod memory;
mod ranges;
mod roots;
mod threads;

use anyhow::{Result, bail};

use blocks::Blocks;
pub use blocks::{Block, Maker};
use graph::Graph;
pub use graph::{Finding, Root};
use memory::Memory;
pub use ranges::RangeSet;
use roots::Layout;
use threads::Stopped;

use crate::target::maps;
use crate::target::trace::Tracer;
use crate::wire::mailbox::CallerState;

/// How often a process is let go and stopped again before it is given up on.
const ATTEMPTS: u32 = 20;
/// How many pointers are looked up together.
const BATCH: usize = 512;

#[derive(Clone, Copy)]
pub struct Target {
    pub pid: u32,
    /// The offset of the agent's state from each thread's pointer.
    pub thread_state: i64,
    /// The address of the malloc beneath the hook.
    pub allocator: u64,
    /// The thread that asked for the scan and is waiting for it.
    pub caller: Option<CallerState>,
}

/// What the recorder knows of a process while its threads are held.
pub struct Snapshot {
    pub blocks: Vec<Block>,
    /// Every live block is among them.
    pub whole: bool,
    /// The agent's memory, and what the allocator has mapped.
    pub not_roots: RangeSet,
}

pub struct Findings {
    pub whole: bool,
    blocks: Blocks,
    graph: Graph,
}

impl Findings {
    /// Each block's number with what was found of it; an owner is given by its number too.
    pub fn iter(&self) -> impl Iterator<Item = (u64, Finding)> {
        let number = |index: usize| self.blocks.all()[index].number;
        (0..self.blocks.all().len()).map(move |index| (number(index), self.graph.finding(index, number)))
    }
}

/// `snapshot` is called while the process is held, and gives `None` if it has events yet to publish.
pub fn scan(target: Target, snapshot: impl FnMut() -> Option<Snapshot> + Send) -> Result<Findings> {
    Tracer::run(target.pid, |tracer| scan_with(tracer, target, snapshot))
}

fn scan_with(
    tracer: &Tracer,
    target: Target,
    mut snapshot: impl FnMut() -> Option<Snapshot>,
) -> Result<Findings> {
    for _ in 0..ATTEMPTS {
        let Some(stopped) = Stopped::outside_hooks(tracer, &target)? else { continue };
        let Some(Snapshot { blocks, whole, not_roots }) = snapshot() else { continue };
        let mappings = maps::read(stopped.live_thread)?;
        let layout = Layout::new(&target, &stopped, &mappings, whole.then_some(not_roots))?;
        let blocks = Blocks::new(blocks);
        let mut graph = mark(&stopped, &layout, &blocks, whole, target.allocator)?;
        drop(stopped);
        graph.find_owners();
        return Ok(Findings { whole, blocks, graph });
    }
    bail!("a thread stayed inside the allocator; scan again")
}

/// Reads the memory once, in order of address.
fn mark(stopped: &Stopped, layout: &Layout, blocks: &Blocks, whole: bool, allocator: u64) -> Result<Graph> {
    let (memory, mut graph): (&Memory, _) = (&stopped.memory, Graph::new(blocks.all().len()));
    let mut reader = memory.reader(blocks.span());
    for &value in stopped.threads.iter().flat_map(|thread| &thread.registers) {
        blocks.pointed_at(value).inspect(|&block| graph.reach(block, Root::Stack));
    }
    for (index, block) in blocks.all().iter().enumerate() {
        match block.maker {
            Maker::Loader => graph.reach(index, Root::Loader),
            Maker::Allocator if !layout.is_glibc => graph.reach(index, Root::Memory(allocator)),
            Maker::Allocator | Maker::Program => {}
        }
    }
    for (range, shared) in &layout.roots {
        for gap in blocks.gaps(range.clone()) {
            reader.pointers(gap, *shared, |address, value| {
                let block = blocks
                    .pointed_at(value)
                    .filter(|&block| !layout.is_allocators_own(address, value, &blocks.all()[block]));
                block.inspect(|&block| graph.reach(block, layout.root_at(address)));
            })?;
        }
    }
    let mut batch = Batch::default();
    for (index, block) in blocks.all().iter().enumerate() {
        // A program may use all that `malloc_usable_size` gives. Unless whole, that was a root already, but
        // for the word in which the block ends.
        let header = if whole && layout.is_glibc { reader.word(block.start.wrapping_sub(8)) } else { None };
        let next = blocks.all().get(index + 1).map_or(u64::MAX, |next| next.start);
        let end = if whole { block.usable_end(header).min(next) } else { block.end().next_multiple_of(8) };
        reader.pointers(block.start..end, false, |_, value| {
            batch.sources.push(index);
            batch.values.push(value);
            if batch.values.len() == BATCH {
                batch.enter(blocks, &mut graph, whole);
            }
        })?;
    }
    batch.enter(blocks, &mut graph, whole);
    Ok(graph)
}

/// Words of blocks that may point at others, in the order of those blocks.
#[derive(Default)]
struct Batch {
    sources: Vec<usize>,
    values: Vec<u64>,
}

impl Batch {
    fn enter(&mut self, blocks: &Blocks, graph: &mut Graph, whole: bool) {
        for (from, to) in self.sources.drain(..).zip(blocks.all_pointed_at(&self.values)) {
            match to.filter(|&to| to != from) {
                Some(to) if whole => graph.edge(from, to),
                Some(to) => graph.reach(to, Root::Memory(blocks.all()[from].start)),
                None => {}
            }
        }
        self.values.clear();
    }
}
