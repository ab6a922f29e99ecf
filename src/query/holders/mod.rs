//! Who keeps the memory alive, as a tree of the user's own variables, fields and types.
//!
//! `placement` gives each of a scan's nodes its row in a [`Tree`], and `offsets` names what the scan could not.

mod block_types;
mod cycles;
mod filter;
mod growth;
mod offsets;
mod placement;
mod tree;

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Result, bail, ensure};

pub use self::growth::main_grower;
use self::tree::RootKind;
pub use self::tree::{BlockGroup, HolderRow, RowId, RowLabel, Tree};

use super::{Answer, Metric};
use crate::format::{Area, Cycle, Heap, HolderNode, ModuleAddress, ModuleId, NodeId, Step};
use crate::profile::{ProcessImage, ScanReport};

/// The tree that was asked for, over all the processes that have one.
pub struct Holders {
    pub tree: Tree,
    /// The scan of each of those processes.
    pub scans: Vec<Rc<ScanReport>>,
    /// For growth, the earlier scan of each.
    pub earlier_scans: Vec<Rc<ScanReport>>,
    /// How many processes passed the filters, but lack the scans that the tree needs.
    pub processes_left_out: usize,
    /// The bytes that the scans found, but that nothing holds.
    pub lost_bytes: u64,
}

impl Holders {
    /// Whether the tree compares two scans.
    pub fn is_growth(&self) -> bool {
        !self.earlier_scans.is_empty()
    }

    /// The bytes on whose paths every step is vouched for by a type.
    pub fn certain_bytes(&self) -> u64 {
        let certain = self.tree.ids().filter(|&row| !self.tree.is_guess(row));
        certain.map(|row| self.tree[row].now.certain_bytes).fold(0, u64::saturating_add)
    }

    /// The figure by which a row is ranked.
    pub fn value(&self, row: RowId) -> f64 {
        let row = &self.tree[row];
        if self.is_growth() { row.growth() } else { row.now.retained.bytes as f64 }
    }
}

/// The path to each node of one scan.
pub struct Paths {
    tree: Tree,
    rows: Vec<RowId>,
}

impl Paths {
    /// The labels of the path to a node, from its root down.
    pub fn of(&self, node: NodeId) -> Vec<String> {
        self.tree.real_path(self.rows[node.0 as usize])
    }

    /// Whether a node's root is a global or a thread-local.
    pub fn starts_in_variable(&self, node: NodeId) -> bool {
        self.tree
            .ancestry(self.rows[node.0 as usize])
            .any(|row| matches!(self.tree[row].label, RowLabel::Root(RootKind::Variable, _)))
    }
}

fn has_tree(report: &&Rc<ScanReport>) -> bool {
    !report.findings.holders.is_empty()
}

/// A process's first scan and its last before a shutdown, if they differ and both have holders.
fn two_trees(image: &ProcessImage) -> Option<(&Rc<ScanReport>, &Rc<ScanReport>)> {
    image
        .scans
        .ends_of_growth()
        .filter(|(first, last)| !Rc::ptr_eq(first, last) && has_tree(first) && has_tree(last))
}

impl Answer<'_> {
    /// The tree of each process's largest scan. `--metric live` takes its last scan instead, and `--metric growth`
    /// compares its last scan with its first.
    pub fn holders(&mut self) -> Result<Holders> {
        ensure!(
            self.question.selection.heap == Heap::Malloc,
            "only the malloc heap is scanned; leave out --heap"
        );
        let images =
            || self.profile.images.iter().filter(|image| !image.replaced || image.scans.last().is_some());
        let (earlier_scans, scans): (Vec<_>, Vec<_>) = match self.metric {
            Metric::Growth => {
                images().filter_map(two_trees).map(|(first, last)| (first.clone(), last.clone())).unzip()
            }
            Metric::Peak | Metric::Live => {
                let chosen = images().filter_map(|image| match self.metric {
                    Metric::Live => image.scans.last_in_window(),
                    _ => image.scans.largest(),
                });
                (Vec::new(), chosen.filter(has_tree).cloned().collect())
            }
            other => bail!("holders has no --metric {other}; it has peak, live and growth"),
        };
        if scans.is_empty() {
            bail!("{}", self.why_no_holders());
        }
        let processes_left_out = images().count() - scans.len();
        let mut tree = self.tree_of(&scans);
        let findings = scans.iter().map(|report| &report.findings);
        let found = findings.map(|findings| findings.heap.bytes.saturating_sub(findings.inherited.bytes));
        let held = tree.ids().map(|row| tree[row].now.own.bytes);
        let lost_bytes = found.fold(0, u64::saturating_add).saturating_sub(held.fold(0, u64::saturating_add));
        if !earlier_scans.is_empty() {
            growth::compare(&mut tree, self.tree_of(&earlier_scans));
        }
        filter::apply_patterns(&mut tree, &self.question.patterns, &mut self.names, &self.profile.stacks);
        tree.sum_up();
        Ok(Holders { tree, scans, earlier_scans, processes_left_out, lost_bytes })
    }

    /// The module whose variables and frames retain the most, with those bytes, if it lacks debug info on variables.
    pub fn module_without_types(&mut self, holders: &Holders) -> Option<(String, u64)> {
        let mut bytes_by_module = BTreeMap::<u32, u64>::new();
        for report in &holders.scans {
            let nodes = &report.findings.holders;
            for (node, module) in nodes.iter().zip(root_modules(nodes)) {
                let Some(module) = module else { continue };
                let bytes = bytes_by_module.entry(module.0).or_default();
                *bytes = bytes.saturating_add(node.own.bytes).saturating_add(node.smaller.bytes);
            }
        }
        let (module, bytes) = bytes_by_module.into_iter().max_by_key(|&(_, bytes)| bytes)?;
        let start =
            self.names.address(&self.profile.stacks, ModuleAddress { module: ModuleId(module), address: 0 });
        if self.names.symbolizer.fields().describes_variables(start.module) {
            return None;
        }
        let name = self.profile.stacks.modules[module].path().file_name()?;
        Some((name.to_string_lossy().into_owned(), bytes))
    }

    /// Whether there are two scans to compare.
    pub fn has_holders_growth(&self) -> bool {
        self.profile.images.iter().any(|image| two_trees(image).is_some())
    }

    fn why_no_holders(&self) -> String {
        let images = &self.profile.images;
        let advice = self.advice();
        let Some(largest) = images.iter().max_by_key(|image| image.most_resident) else {
            return self.emptiness().unwrap_or("no process was recorded".into());
        };
        let has_any_tree = images.iter().any(|image| image.scans.last().filter(has_tree).is_some());
        if has_any_tree && self.metric == Metric::Growth {
            let remedy = advice.way_to_repeated_scans();
            return format!("growth needs two scans of one process before it shuts down; {remedy}");
        }
        let selection = &self.question.selection;
        if selection.at.is_some() || selection.span != Default::default() {
            let remedy = advice.way_to_repeated_scans();
            return format!("no scan was made in that time; leave out --at and --time, or {remedy}");
        }
        match largest.scans.last() {
            Some(report) if report.findings.no_census.is_some() => {
                let remedy = advice.way_to_holders_without_census();
                format!(
                    "the scan knew only the sampled blocks, as under an allocator that has no census; {remedy}"
                )
            }
            Some(_) => {
                let remedy = advice.way_to_peak();
                format!("nothing was held when the process was scanned; to see it at its largest, {remedy}")
            }
            None => {
                let why = self.seen().why_no_scan(largest);
                format!("holders come from a scan, and {} was not scanned: {why}", largest.process.comm)
            }
        }
    }

    fn tree_of(&mut self, scans: &[Rc<ScanReport>]) -> Tree {
        let mut tree = Tree::default();
        for report in scans {
            self.add_scan(&mut tree, report);
        }
        tree
    }

    /// Adds a scan to a tree, and returns the row of each of its nodes.
    fn add_scan(&mut self, tree: &mut Tree, report: &ScanReport) -> Vec<RowId> {
        let placed = placement::add_scan(tree, &mut self.names, &self.profile.stacks, &report.findings);
        placed.into_iter().map(|node| node.row).collect()
    }

    /// The paths of an image's last scan. They are worked out once.
    pub(super) fn paths_of_last_scan(&mut self, image: u32) -> &Paths {
        if !self.paths.contains_key(&image) {
            let mut tree = Tree::default();
            let report = self.profile.images[image as usize].scans.last().cloned();
            let rows = report.map(|report| self.add_scan(&mut tree, &report)).unwrap_or_default();
            self.paths.insert(image, Paths { tree, rows });
        }
        &self.paths[&image]
    }

    /// The steps of a lost cycle, such as `["Peer.link", "Link.owner"]`.
    pub fn name_cycle(&mut self, cycle: &Cycle) -> Vec<String> {
        cycles::steps(&mut self.names, &self.profile.stacks, cycle)
    }
}

/// For each node, the module whose variable or frame is at the root of its path.
fn root_modules(nodes: &[HolderNode]) -> Vec<Option<ModuleId>> {
    let mut modules = Vec::with_capacity(nodes.len());
    for node in nodes {
        let module = match node.step {
            Step::Area(Area::Globals(module) | Area::ThreadLocals(Some(module))) => Some(module),
            Step::Area(Area::Frame { at, .. } | Area::Register { at, .. }) => Some(at.module),
            Step::Shared(ref sharers) => {
                sharers.first().and_then(|sharer| *modules.get(sharer.0 as usize)?)
            }
            _ => node.parent.and_then(|parent| modules[parent.0 as usize]),
        };
        modules.push(module);
    }
    modules
}
