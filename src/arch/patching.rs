//! What patching deals in on every architecture: decoded functions, and the parts of a trampoline.

use super::native::trampoline::Prologue;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Destination {
    Direct(u64),
    /// Whatever the word at this address holds, as for an imported function.
    Slot(u64),
    Computed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    Next,
    /// It does nothing, as between functions.
    Padding,
    Call(Destination),
    Jump(Destination),
    /// A jump that may not be taken.
    Branch(u64),
    Return,
    Trap,
}

/// What an instruction does with a fixed address.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reference {
    pub address: u64,
    pub reads: bool,
    pub writes: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub address: u64,
    pub flow: Flow,
    pub reference: Option<Reference>,
}

impl Flow {
    pub fn destination(self) -> Option<Destination> {
        match self {
            Self::Call(destination) | Self::Jump(destination) => Some(destination),
            Self::Branch(target) => Some(Destination::Direct(target)),
            Self::Next | Self::Padding | Self::Return | Self::Trap => None,
        }
    }
}

/// The tests by which a trampoline sees that the agent need not know of a call. Arguments count from 0.
#[derive(Clone, Copy)]
pub struct FastPath {
    /// The argument that is a block to be released.
    pub released: Option<u8>,
    /// The argument that is a size to be allocated, and whether the next multiplies it.
    pub size: Option<(u8, bool)>,
    /// The address of a word that points at the agent's forwarder, if the function may call another that
    /// is hooked.
    pub forwarder: Option<u64>,
}

/// What a trampoline is made from. Each address but `function` is that of a word near the trampoline.
pub struct Trampoline<'a> {
    pub function: u64,
    pub prologue: &'a Prologue,
    /// `None` if every call goes to the agent.
    pub fast_path: Option<FastPath>,
    /// It points at the agent's entry.
    pub agent: u64,
    /// It is what the agent is told of the function.
    pub token: u64,
    /// It holds the address after the prologue.
    pub resumption: u64,
    /// It points at the count of samples in each page.
    pub page_counts: u64,
    pub page_shift: u32,
    /// The countdown's offset from the thread pointer.
    pub countdown: i32,
}

pub struct Assembled {
    pub code: Vec<u8>,
    /// Where the patch leads.
    pub entry: u64,
    /// What to call for the function as it was.
    pub original: u64,
}
