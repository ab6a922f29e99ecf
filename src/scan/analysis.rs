//! Takes a heap through the stages of a scan.

use rangemap::RangeSet;
use rustc_hash::FxHashSet;

use super::graph::Graph;
use super::heap::ScannedHeap;
use super::lost::Lost;
use super::reach::Reach;
use super::room::Room;
use super::roots::Roots;
use super::snapshot::{ModuleMap, Snapshot};
use super::sweep::{self, Pass, Wanted};
use super::types::Types;
use super::walk::Walk;
use super::{holders, inherited, parallel, residence, verdicts};
use crate::address::Address;
use crate::census;
use crate::format::{BlockNumber, Count, Doubt, Findings, ScanFailure, ScanStrength, Verdict};
use crate::image::Image;

/// The addresses of up to this many lost blocks are remembered, for the scans of the process's children.
const MAX_REMEMBERED: usize = 1 << 20;
/// No more doubts than this are stored with a scan.
const MAX_DOUBTS: usize = 8;
/// The resident memory of a heap with this many blocks is accounted for on a second thread.
const MIN_BLOCKS_FOR_THREAD: usize = 1 << 16;

/// All that a scan has found. Its modules are numbered as in the snapshot.
pub struct ScanOutcome {
    pub strength: ScanStrength,
    pub findings: Findings,
    /// The verdicts of the recorded blocks, in order of number.
    pub verdicts: Vec<(BlockNumber, Verdict)>,
    /// The recorded blocks that were freed without passing a hook, each with its address.
    pub freed: Vec<(Address, BlockNumber)>,
    /// The addresses of the lost blocks. A child that the process forks inherits those blocks.
    pub lost: FxHashSet<Address>,
}

/// A heap whose reachable blocks are known. What is left to do reads no memory.
pub struct Analysis {
    graph: Graph,
    roots: Roots,
    reach: Reach,
    /// The blocks that nothing reaches, in order of address.
    unreached: Vec<usize>,
    excused: inherited::Excused,
    lost: FxHashSet<Address>,
    doubts: Vec<Doubt>,
    /// The memory that the agent has mapped.
    agent: RangeSet<Address>,
    modules: ModuleMap,
}

impl Analysis {
    /// Does every step of a scan that reads the image's memory.
    pub fn new(
        image: &Image,
        heap: ScannedHeap,
        mut snapshot: Snapshot,
        types: &Types,
    ) -> Result<Self, ScanFailure> {
        if heap.census.blocks.has_overflowed() {
            return Err(snapshot.room.exceeded());
        }
        let room = snapshot.room.after_blocks(heap.census.blocks.count())?;
        let modules = snapshot.modules.take().unwrap_or_else(|| ModuleMap::of_image(image));
        let agent = snapshot.agent_memory(image);
        let swept = sweep::sweep(image, &heap, &agent, Pass::Aligned, room)?;
        let mut graph = Graph { heap, pointers: swept.in_blocks };
        graph.doubt_spare_capacity(&swept.in_roots);
        let mut roots = Roots::default();
        roots.add_words(swept.in_roots, image, &graph, &modules);
        roots.add_kept_by_runtime(&graph, &snapshot);
        roots.add_unsure(&graph);
        let reach = reach(image, &graph, &roots, &modules, types);
        let mut analysis = Self {
            unreached: reach.unreached(&graph),
            doubts: graph.heap.census.doubts.clone(),
            graph,
            roots,
            reach,
            excused: inherited::Excused::default(),
            lost: FxHashSet::default(),
            agent,
            modules,
        };
        if !analysis.unreached.is_empty() {
            analysis.look_in_odd_places(image, room, types)?;
        }
        let remembered = analysis.unreached.iter().take(MAX_REMEMBERED);
        analysis.lost = remembered.map(|&block| analysis.graph.blocks().start(block)).collect();
        let inheritance = snapshot.inheritance.as_ref();
        analysis.excused = inherited::remove(&mut analysis.unreached, inheritance, &analysis.graph, image);
        analysis.doubts.splice(..0, image.doubts.iter().cloned());
        // If every block is reachable, unread roots cannot change that. Doubts about the blocks themselves remain.
        if analysis.unreached.is_empty() {
            analysis.doubts.retain(|doubt| !doubt.is_about_roots());
        }
        Ok(analysis)
    }

    /// Reads the image again for the rare kinds of pointers, before any block is called lost.
    fn look_in_odd_places(&mut self, image: &Image, room: Room, types: &Types) -> Result<(), ScanFailure> {
        let heap = &self.graph.heap;
        let may_use_slack = census::may_know_usable_sizes(image);
        let wanted = Wanted { blocks: &self.unreached, may_use_slack };
        let room = room.after_pointers(self.graph.pointers.all.len())?;
        let swept = sweep::sweep(image, heap, &self.agent, Pass::Odd(&wanted), room)?;
        self.doubts.extend(swept.doubts);
        let roots_before = self.roots.all.len();
        self.roots.add_words(swept.in_roots, image, &self.graph, &self.modules);
        self.roots.add_unplaced(image, |value| wanted.edge_of(heap, value));
        if self.roots.all.len() > roots_before || !swept.in_blocks.all.is_empty() {
            self.graph.pointers.merge(&swept.in_blocks);
            self.roots.add_unsure(&self.graph);
            // The old walk is dropped first, so that the two never take memory at the same time.
            self.reach = Reach::default();
            self.reach = reach(image, &self.graph, &self.roots, &self.modules, types);
            self.unreached = self.reach.unreached(&self.graph);
        }
        Ok(())
    }

    /// Does the remaining steps, which use the image's layout but not its memory.
    pub fn finish(self, image: &Image) -> ScanOutcome {
        let Self { mut graph, mut reach, unreached, mut doubts, modules, .. } = self;
        let strength = graph.heap.strength;
        let (lost, undecided) = if doubts.iter().any(Doubt::bars_lost) {
            (Lost::default(), [unreached, self.excused.undecided].concat())
        } else {
            (Lost::find(&graph, &unreached), self.excused.undecided)
        };
        graph.forget_pointers();
        let judge = || {
            let holders = match strength {
                ScanStrength::Partial => None,
                _ => Some(holders::build(&graph, &mut reach, &modules)),
            };
            let verdicts = verdicts::judge(&graph, &reach, &lost, &undecided, holders.as_ref(), &modules);
            (holders, verdicts)
        };
        let account = || residence::account(&graph, image, &self.agent);
        let is_large = graph.blocks().count() >= MIN_BLOCKS_FOR_THREAD;
        let ((holders, verdicts), residence) = parallel::join(is_large, judge, account);
        doubts.sort_by_key(|doubt| !doubt.bars_lost());
        doubts.truncate(MAX_DOUBTS);
        let heap = (0..graph.blocks().count()).map(|block| Count::block(graph.size(block))).sum();
        let censuses =
            if strength == ScanStrength::Census { graph.heap.census.allocators } else { Vec::new() };
        let mut findings = Findings {
            no_census: graph.heap.no_census,
            heap,
            unrecorded: verdicts.unrecorded,
            cycles: verdicts.cycles,
            inherited: self.excused.inherited,
            holders: holders.map(|holders| holders.nodes).unwrap_or_default(),
            had_types: reach.walk.had_types,
            residence,
            censuses,
            doubts,
            ..Findings::default()
        };
        findings.keep_kinds(reach.walk.kinds.into_values());
        ScanOutcome {
            strength,
            findings,
            verdicts: verdicts.recorded,
            freed: graph.heap.records.freed,
            lost: self.lost,
        }
    }
}

/// Walks the graph from its roots, and decides which blocks are reachable.
fn reach(image: &Image, graph: &Graph, roots: &Roots, modules: &ModuleMap, types: &Types) -> Reach {
    let walk = types.with(image, modules, |fields, process| Walk::new(graph, roots, fields, process));
    Reach::new(graph, roots, walk)
}
