//! What a scratch space remembers of its last walks, to spare the shared tables and the loader.

use core::ops::Range;

const NODE_BITS: u32 = 9;

#[derive(Clone, Copy, Default)]
struct RecentNode {
    return_address: usize,
    caller: u32,
    /// 0 in an empty place.
    id: u32,
}

/// All zeros remembers nothing.
#[repr(C)]
pub struct Recent {
    /// The code of the last modules that the recorder has been told of, the newest first.
    modules: [(usize, usize); 4],
    /// Whether `nodes` may hold anything. Clearing them would touch pages that may never be needed.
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
        let node = self.nodes[place(caller, return_address)];
        (node.return_address == return_address && node.caller == caller && node.id != 0).then_some(node.id)
    }

    #[inline(always)]
    pub fn note_node(&mut self, caller: u32, return_address: usize, id: u32) {
        self.has_nodes = true;
        self.nodes[place(caller, return_address)] = RecentNode { return_address, caller, id };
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
fn place(caller: u32, return_address: usize) -> usize {
    ((return_address as u32 ^ caller.rotate_left(20)).wrapping_mul(0x9e37_79b1) >> (u32::BITS - NODE_BITS))
        as usize
}
