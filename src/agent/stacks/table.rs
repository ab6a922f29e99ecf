//! Interns stacks without locks, as a tree: a stack is its caller's id and one more frame. Stacks
//! share their outer frames, so a new one costs only the frames that differ.
//!
//! Nodes come from a bump allocator and never move. Most nodes have one callee. So each node links to its
//! first callee, which is usually its neighbour in memory, and only further callees go into a hash index.
//!
//! A node is *being prepared* until it is linked or indexed. That happens only after its definition
//! has been published, so no thread sees an id that the recorder has not been told of. The loser of a
//! race abandons its node.
//!
//! The index doubles at 3/4 full. The growing thread copies each entry and seals each empty slot.
//! A key in the old index lies before the first empty slot of its probe, so whoever meets a seal
//! knows that the key is not there and never will be, and goes on in the new index. Nobody waits.

#![allow(unsafe_code)]

use crate::os::pages::{Pages, Zeroed};
use crate::wire::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::wire::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use crate::wire::message::NodeRef;

const ID_MASK: u32 = (1 << NodeRef::INDEX_BITS) - 1;
/// Ids count from 1, and the highest would look like a seal.
const MAX_NODES: u32 = ID_MASK - 1;
const EMPTY: u32 = 0;
const SEALED: u32 = u32::MAX;
const CHUNK_NODES: usize = 1 << 16;
const FIRST_INDEX_SLOTS: usize = 1 << 10;
const LEVELS: usize = 16;

#[cfg_attr(test, derive(Default))]
#[repr(C)]
struct Node {
    frame: AtomicU64,
    caller: AtomicU32,
    /// The id of the first node that was made under this one. It is set once, and never changes.
    first_callee: AtomicU32,
}

// SAFETY: a node is made of atomic integers, for which zero is valid.
unsafe impl Zeroed for Node {}

#[derive(Clone, Copy, PartialEq)]
struct Key {
    caller: u32,
    frame: u64,
}

impl Key {
    #[inline(always)]
    fn hash(self) -> u64 {
        let product = u128::from(self.frame ^ u64::from(self.caller) << 39) * 0x9e37_79b9_7f4a_7c15;
        product as u64 ^ (product >> 64) as u64
    }
}

/// A table of at most `CAP` nodes. All zeros is an empty one.
pub struct StackTable<const CAP: u32 = MAX_NODES> {
    /// The oldest index that has not been copied whole.
    level: AtomicUsize,
    /// The newest index that a thread has begun to fill by copying.
    growing_to: AtomicUsize,
    /// How many ids have been asked for.
    nodes: AtomicU64,
    /// How many nodes have been put in an index.
    indexed: AtomicUsize,
    /// An entry is eight bits of the key's hash and the node's id.
    indexes: [Pages<AtomicU32, FIRST_INDEX_SLOTS>; LEVELS],
    chunks: [Pages<Node, CHUNK_NODES>; (ID_MASK as usize + 1) / CHUNK_NODES],
}

// SAFETY: the table is made of atomic integers and of pointers, which are null in an empty table.
unsafe impl<const CAP: u32> Zeroed for StackTable<CAP> {}

impl<const CAP: u32> StackTable<CAP> {
    /// Returns the id of `frame` under `caller`, or `None` if the table is full. A `caller` of 0 means that
    /// there is none. If the node is new, `define` is called to publish it before any other thread can see
    /// it.
    #[inline(always)]
    pub fn intern(&self, caller: u32, frame: u64, mut define: impl FnMut(u32)) -> Option<u32> {
        let key = Key { caller, frame };
        let mut prepared = None;
        // A node is made at most once, and only when there is an empty place to offer it to.
        let mut new_node = || {
            if prepared.is_none() {
                prepared = self.prepare(key).inspect(|&id| define(id));
            }
            prepared
        };
        if let Some(Node { first_callee, .. }) = self.node(caller)
            && caller != 0
        {
            let mut first = first_callee.load(Acquire);
            if first == EMPTY {
                let id = new_node()?;
                first = match first_callee.compare_exchange(EMPTY, id, AcqRel, Acquire) {
                    Ok(_) => id,
                    Err(winner) => winner,
                };
            }
            if self.key(first) == Some(key) {
                return Some(first);
            }
        }
        let id = self.find_or_place(self.level.load(Acquire), key, new_node)?;
        if prepared == Some(id) {
            self.grow_if_due();
        }
        Some(id)
    }

    pub fn len(&self) -> u64 {
        self.nodes.load(Relaxed)
    }

    /// Finds the key's id in the indexes from `level` on. If it is in none, adds the id that `node` returns.
    #[inline(always)]
    fn find_or_place(&self, level: usize, key: Key, mut node: impl FnMut() -> Option<u32>) -> Option<u32> {
        let hash = key.hash();
        let tag = (hash >> 32) as u32 & !ID_MASK;
        for level in level..LEVELS {
            let index = self.indexes[level].get_or_map(level)?;
            for probe in 0..index.len() {
                let slot = &index[(hash as usize).wrapping_add(probe) & (index.len() - 1)];
                let mut entry = slot.load(Acquire);
                if entry == EMPTY {
                    let id = node()?;
                    match slot.compare_exchange(EMPTY, tag | id, AcqRel, Acquire) {
                        Ok(_) => return Some(id),
                        Err(winner) => entry = winner,
                    }
                }
                if entry == SEALED {
                    break;
                }
                if entry & !ID_MASK == tag && self.key(entry & ID_MASK) == Some(key) {
                    return Some(entry & ID_MASK);
                }
            }
        }
        None
    }

    #[inline(always)]
    fn node(&self, id: u32) -> Option<&Node> {
        self.chunks.get(id as usize / CHUNK_NODES)?.get()?.get(id as usize % CHUNK_NODES)
    }

    #[inline(always)]
    fn key(&self, id: u32) -> Option<Key> {
        self.node(id).map(|node| Key { caller: node.caller.load(Relaxed), frame: node.frame.load(Relaxed) })
    }

    /// Makes a node that nothing leads to yet, and returns its id.
    #[cold]
    fn prepare(&self, key: Key) -> Option<u32> {
        let id = u32::try_from(self.nodes.fetch_add(1, Relaxed) + 1).ok().filter(|&id| id <= CAP)?;
        let node = &self.chunks[id as usize / CHUNK_NODES].get_or_map(0)?[id as usize % CHUNK_NODES];
        node.frame.store(key.frame, Relaxed);
        node.caller.store(key.caller, Relaxed);
        Some(id)
    }

    /// Counts a node that has been indexed, and doubles the index if it is three quarters full.
    #[cold]
    fn grow_if_due(&self) -> Option<()> {
        let level = self.level.load(Acquire);
        let index = self.indexes[level].get()?;
        if self.indexed.fetch_add(1, Relaxed) + 1 < index.len() / 4 * 3 {
            return None;
        }
        self.indexes.get(level + 1)?.get_or_map(level + 1)?;
        self.growing_to.compare_exchange(level, level + 1, Relaxed, Relaxed).ok()?;
        for slot in index {
            if let Err(entry) = slot.compare_exchange(EMPTY, SEALED, AcqRel, Acquire) {
                let id = entry & ID_MASK;
                self.find_or_place(level + 1, self.key(id)?, || Some(id))?;
            }
        }
        self.level.store(level + 1, Release);
        Some(())
    }

    /// Empties the table and frees its memory.
    ///
    /// # Safety
    /// No other thread may be using it.
    pub unsafe fn reset(&self) {
        // SAFETY: references to the pages last only for a call of `intern`, and the caller promises that none
        // is running.
        unsafe {
            self.indexes.iter().for_each(|index| index.release());
            self.chunks.iter().for_each(|chunk| chunk.release());
        }
        self.level.store(0, Relaxed);
        self.growing_to.store(0, Relaxed);
        self.nodes.store(0, Relaxed);
        self.indexed.store(0, Relaxed);
    }
}

#[cfg(test)]
impl<const CAP: u32> Default for StackTable<CAP> {
    fn default() -> Self {
        Self {
            level: AtomicUsize::new(0),
            growing_to: AtomicUsize::new(0),
            nodes: AtomicU64::new(0),
            indexed: AtomicUsize::new(0),
            indexes: core::array::from_fn(|_| Pages::new()),
            chunks: core::array::from_fn(|_| Pages::new()),
        }
    }
}
