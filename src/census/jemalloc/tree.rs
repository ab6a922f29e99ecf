//! The radix tree that leads from each page to its extent's record. It is the only list of all extents, and each
//! copy of jemalloc has one, whose root is an array among its module's variables.
//!
//! The tree can be recognized without symbols, because an entry can be verified: its record gives the extent's
//! address, and that address determines where in the tree the entry must be.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::layout::{BuildLayout, Release};
use super::metadata::Metadata;
use crate::address::Address;
use crate::census::words::{self, WORD_BYTES};
use crate::image::{Image, ImageReader, Module, PageCache};

/// The page sizes that jemalloc may be built for, as powers of two. Its page need not be the kernel's.
const PAGE_BITS: [u32; 3] = [12, 14, 16];
/// With addresses of this width, a leaf's entry is a single word that has the size class in its upper bits.
const COMPACT_ADDRESS_BITS: u32 = 48;
/// The widths of address that jemalloc may be built for. It takes 57 if the machine that built it had five levels of
/// page tables.
const ADDRESS_BITS: [u32; 2] = [COMPACT_ADDRESS_BITS, 57];
/// An entry keeps flags in the bits of its record's address that are below this.
const RECORD_ALIGNMENT: u64 = 32;
/// How many entries of a supposed node are verified.
const TRIED_ENTRIES: usize = 64;

/// How a tree divides an address, its *key*, among its levels.
#[derive(Clone, Copy)]
pub struct TreeShape {
    pub layout: BuildLayout,
    page_bits: u32,
    address_bits: u32,
}

/// What a leaf has for one page.
pub struct LeafEntry {
    pub record: Address,
    pub class: u32,
    pub is_slab: bool,
}

/// A node of the tree.
#[derive(Clone, Copy, PartialEq)]
pub struct RadixNode {
    pub address: Address,
    /// The lowest key that is looked up through this node.
    first_key: Address,
}

/// The evidence that some memory is a node.
struct NodeProof {
    /// A key that is looked up through the node.
    key: Address,
    /// How many records have been verified under it.
    records: usize,
}

impl TreeShape {
    pub fn page_bytes(self) -> u64 {
        1 << self.page_bits
    }

    /// The size from which on a block has an extent to itself, and is not part of a slab.
    pub fn smallest_large_bytes(self) -> u64 {
        4 * self.page_bytes()
    }

    /// The pages that a record describes, from the address and the size in it.
    pub fn extent(self, address: u64, size: u64) -> Range<Address> {
        Address(address).align_down(self.page_bytes()).span(size & !(self.page_bytes() - 1))
    }

    fn has_compact_entries(self) -> bool {
        self.address_bits == COMPACT_ADDRESS_BITS
    }

    /// The level of the leaves, counted from the root at 0.
    fn leaf_level(self) -> u32 {
        if self.has_compact_entries() { 1 } else { 2 }
    }

    /// How many bits of the key a level takes. The levels share them evenly, and the last ones take what is left over.
    fn bits_of(self, level: u32) -> u32 {
        (self.address_bits - self.page_bits + level) / (self.leaf_level() + 1)
    }

    /// The position in the key of the bits that a level takes.
    fn shift_of(self, level: u32) -> u32 {
        let lower_bits: u32 = (level + 1..=self.leaf_level()).map(|lower| self.bits_of(lower)).sum();
        self.page_bits + lower_bits
    }

    fn index_of(self, key: Address, level: u32) -> u64 {
        (key.0 >> self.shift_of(level)) & ((1 << self.bits_of(level)) - 1)
    }

    fn entry_bytes(self, level: u32) -> u64 {
        if level == self.leaf_level() && !self.has_compact_entries() { 2 * WORD_BYTES } else { WORD_BYTES }
    }

    fn node_range(self, node: Address, level: u32) -> Range<Address> {
        node.span(self.entry_bytes(level) << self.bits_of(level))
    }

    /// Yields the index and the first word of each entry of a node that is in use.
    fn slots(self, image: &Image, node: Address, level: u32) -> impl Iterator<Item = (u64, u64)> {
        let entry_bytes = self.entry_bytes(level);
        words::nonzero(image, self.node_range(node, level)).filter_map(move |(place, word)| {
            let offset = place - node;
            let is_used = offset.is_multiple_of(entry_bytes) && !self.record_of(word).is_null();
            if is_used { Some((offset / entry_bytes, word)) } else { None }
        })
    }

    fn record_of(self, word: u64) -> Address {
        let pointer =
            if self.has_compact_entries() { word & ((1 << COMPACT_ADDRESS_BITS) - 1) } else { word };
        Address(pointer).align_down(RECORD_ALIGNMENT)
    }

    /// Decodes the leaf's entry at `place`, whose first `word` has been read already.
    fn entry(self, cache: &mut PageCache, place: Address, word: u64) -> LeafEntry {
        let record = self.record_of(word);
        if self.has_compact_entries() {
            return LeafEntry {
                record,
                class: (word >> COMPACT_ADDRESS_BITS) as u32,
                is_slab: word & 1 != 0,
            };
        }
        // A wide entry has its class and its flags in a second word.
        let second = cache.word(place + WORD_BYTES).unwrap_or_default();
        match self.layout.release {
            Release::Before5_3 => {
                LeafEntry { record, class: second as u32, is_slab: (second >> 32) & 1 != 0 }
            }
            Release::Since5_3 => LeafEntry { record, class: second as u32 >> 5, is_slab: second & 1 != 0 },
        }
    }
}

/// The tree of one copy of jemalloc.
pub struct ExtentTree<'a> {
    /// The module that contains that copy.
    pub module: &'a Module,
    pub shape: TreeShape,
    pub root: Range<Address>,
    /// The leaves, in the order of their keys.
    pub leaves: Vec<RadixNode>,
}

impl ExtentTree<'_> {
    /// Calls `visit` with each page that has an entry and with that entry, in order of address.
    pub fn each_entry(&self, image: &Image, mut visit: impl FnMut(Address, LeafEntry)) {
        let level = self.shape.leaf_level();
        let mut cache = PageCache::new(image);
        for leaf in &self.leaves {
            for (index, word) in self.shape.slots(image, leaf.address, level) {
                let place = leaf.address + index * self.shape.entry_bytes(level);
                let page = leaf.first_key + index * self.shape.page_bytes();
                visit(page, self.shape.entry(&mut cache, place, word));
            }
        }
    }
}

/// The address of a variable that points into jemalloc's metadata, and its value.
pub type MetadataPointer = (Address, Address);

/// Finds the tree of each copy. Each is returned with the other pointers to metadata among its module's variables.
pub fn find<'a>(image: &'a Image, metadata: &Metadata) -> Vec<(ExtentTree<'a>, Vec<MetadataPointer>)> {
    let mut search = TreeSearch { image, metadata, cache: PageCache::new(image) };
    let mut reader = ImageReader::new(image);
    let mut found = Vec::<(ExtentTree, Vec<MetadataPointer>)>::new();
    for module in image.modules.iter() {
        let pointers = words::among_variables(&mut reader, module, |value| metadata.contains(value));
        for &(slot, node) in &pointers {
            if found.iter().any(|(tree, _)| tree.root.contains(&slot)) {
                continue;
            }
            let Some(tree) = search.tree_with(module, slot, node) else { continue };
            let shares_leaf = |other: &ExtentTree| other.leaves.iter().any(|leaf| tree.leaves.contains(leaf));
            if !found.iter().any(|(other, _)| shares_leaf(other)) {
                let others =
                    pointers.iter().filter(|(place, _)| !tree.root.contains(place)).copied().collect();
                found.push((tree, others));
            }
        }
    }
    found
}

struct TreeSearch<'a> {
    image: &'a Image,
    metadata: &'a Metadata,
    cache: PageCache<'a>,
}

impl TreeSearch<'_> {
    /// The tree whose root has `node` in the variable at `slot`, if there is one.
    fn tree_with<'a>(&mut self, module: &'a Module, slot: Address, node: Address) -> Option<ExtentTree<'a>> {
        let layout = self.metadata.layout_at(node)?;
        let with_any_page =
            |address_bits| PAGE_BITS.map(|page_bits| TreeShape { layout, page_bits, address_bits });
        let shapes = ADDRESS_BITS.into_iter().flat_map(with_any_page);
        let proven = shapes.filter_map(|shape| Some((shape, self.prove(shape, node, 1)?)));
        // Among shapes with equal evidence, the first is the likeliest. `max_by_key` takes the last, hence `rev`.
        let (shape, proof) = proven.rev().max_by_key(|(_, proof)| proof.records)?;
        let root = shape.node_range(slot - WORD_BYTES * shape.index_of(proof.key, 0), 0);
        let variables = module.variables();
        if root.start < variables.start || root.end > variables.end {
            return None;
        }
        let mut nodes = vec![RadixNode { address: root.start, first_key: Address::NULL }];
        for level in 0..shape.leaf_level() {
            nodes = self.children(shape, &nodes, level)?;
        }
        Some(ExtentTree { module, shape, root, leaves: nodes })
    }

    /// Lists the children of the nodes at one level. Returns `None` if one of them is outside the metadata.
    fn children(&self, shape: TreeShape, nodes: &[RadixNode], level: u32) -> Option<Vec<RadixNode>> {
        let mut children = Vec::new();
        for node in nodes {
            for (index, child) in shape.slots(self.image, node.address, level) {
                if !self.metadata.contains(Address(child)) {
                    return None;
                }
                let first_key = node.first_key + (index << shape.shift_of(level));
                children.push(RadixNode { address: Address(child), first_key });
            }
        }
        Some(children)
    }

    /// Verifies that there is a node at `node`. It is a leaf, or else the parent of leaves.
    fn prove(&mut self, shape: TreeShape, node: Address, level: u32) -> Option<NodeProof> {
        if level == shape.leaf_level() {
            return self.prove_leaf(shape, node);
        }
        for (index, child) in shape.slots(self.image, node, level).take(TRIED_ENTRIES) {
            if !self.metadata.contains(Address(child)) {
                return None;
            }
            let proof = self.prove_leaf(shape, Address(child));
            if proof.as_ref().is_some_and(|proof| shape.index_of(proof.key, level) == index) {
                return proof;
            }
        }
        None
    }

    /// Verifies a leaf. For most of the records in it, the extent's first or last page must select the entry that
    /// names that record.
    fn prove_leaf(&mut self, shape: TreeShape, leaf: Address) -> Option<NodeProof> {
        let level = shape.leaf_level();
        // For each record, the key that has verified it, if any has.
        let mut keys = FxHashMap::<Address, Option<Address>>::default();
        for (index, word) in shape.slots(self.image, leaf, level).take(TRIED_ENTRIES) {
            let record = shape.record_of(word);
            if !self.metadata.contains(record) {
                return None;
            }
            let address = self.cache.word(record + WORD_BYTES)?;
            let size = self.cache.word(record + 2 * WORD_BYTES)?;
            let extent = shape.extent(address, size);
            let ends = [extent.start, extent.end - shape.page_bytes()];
            let key = keys.entry(record).or_default();
            if !extent.is_empty() && key.is_none() {
                *key = ends.into_iter().find(|&page| shape.index_of(page, level) == index);
            }
        }
        let records = keys.values().flatten().count();
        let key = *keys.values().flatten().min()?;
        if 2 * records > keys.len() { Some(NodeProof { key, records }) } else { None }
    }
}
