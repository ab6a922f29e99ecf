//! What a scratch space remembers of its last walks, to spare the shared tables and the loader.

use core::ops::Range;

const NODE_BITS: u32 = 9;

#[derive(Clone, Copy, Default)]
struct RecentNode {
    return_address: usize,
    caller: u32,
    /// This is 0 in an empty slot.
    id: u32,
}

/// A cache of nodes and of modules. All zeros is an empty one.
#[repr(C)]
pub struct Recent {
    /// The code of the last modules that the recorder has been told of, the newest first.
    modules: [(usize, usize); 4],
    /// Whether `nodes` may hold anything. If not, they are not cleared, since that would touch pages that may
    /// never be needed.
    has_nodes: bool,
    nodes: [RecentNode; 1 << NODE_BITS],
}

impl Recent {
    pub fn forget(&mut self) {
        self.modules = Default::default();
        if core::mem::take(&mut self.has_nodes) {
            self.nodes.fill(RecentNode::default());
        }
    }

    /// The id of a frame under its caller.
    #[inline(always)]
    pub fn node(&self, caller: u32, return_address: usize) -> Option<u32> {
        let node = self.nodes[slot(caller, return_address)];
        let is_match = node.return_address == return_address && node.caller == caller && node.id != 0;
        is_match.then_some(node.id)
    }

    #[inline(always)]
    pub fn note_node(&mut self, caller: u32, return_address: usize, id: u32) {
        self.has_nodes = true;
        self.nodes[slot(caller, return_address)] = RecentNode { return_address, caller, id };
    }

    pub fn is_in_module(&self, address: usize) -> bool {
        self.modules.iter().any(|&(start, end)| (start..end).contains(&address))
    }

    pub fn note_module(&mut self, code: Range<usize>) {
        let [first, second, third, _] = self.modules;
        self.modules = [(code.start, code.end), first, second, third];
    }
}

#[inline(always)]
fn slot(caller: u32, return_address: usize) -> usize {
    let hash = (return_address as u32 ^ caller.rotate_left(20)).wrapping_mul(0x9e37_79b1);
    (hash >> (u32::BITS - NODE_BITS)) as usize
}
