//! The types that patching uses on every architecture: decoded instructions, and the parts of a trampoline.

use super::native::trampoline::Prologue;

/// Where a call or a jump leads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BranchDestination {
    Direct(u64),
    /// The destination is the word that is stored at this address, as for an imported function.
    Slot(u64),
    /// The destination is known only at run time.
    Computed,
}

/// Which instruction runs after this one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PatchFlow {
    Next,
    /// An instruction that only fills space, as between functions.
    Padding,
    Call(BranchDestination),
    Jump(BranchDestination),
    /// A jump that may not be taken.
    Branch(u64),
    Return,
    Trap,
}

/// An instruction's use of a fixed address. If it neither reads nor writes there, it only takes the address.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reference {
    pub address: u64,
    pub reads: bool,
    pub writes: bool,
}

/// One decoded instruction.
#[derive(Clone, Copy, Debug)]
pub struct DecodedStep {
    pub address: u64,
    pub flow: PatchFlow,
    pub reference: Option<Reference>,
}

impl PatchFlow {
    pub fn destination(self) -> Option<BranchDestination> {
        match self {
            Self::Call(destination) | Self::Jump(destination) => Some(destination),
            Self::Branch(target) => Some(BranchDestination::Direct(target)),
            Self::Next | Self::Padding | Self::Return | Self::Trap => None,
        }
    }
}

/// The tests by which a trampoline finds that the agent need not see a call. Arguments are counted from 0.
#[derive(Clone, Copy)]
pub struct FastPath {
    /// The argument that is a block to be released.
    pub released: Option<u8>,
    /// The argument that is a size to be allocated.
    pub size: Option<SizeArgument>,
    /// The address of a word that points at the agent's forwarder, if the function may call another that
    /// is hooked.
    pub forwarder: Option<u64>,
}

/// Where a function takes the size of the block that it allocates.
#[derive(Clone, Copy)]
pub struct SizeArgument {
    pub index: u8,
    /// Whether the size is this argument times the next, as for `calloc`.
    pub is_product: bool,
}

/// What a trampoline is made from. It reads some values from words that lie near it, and is given the
/// addresses of those words.
pub struct Trampoline<'a> {
    /// The address of the patched function.
    pub function: u64,
    pub prologue: &'a Prologue,
    /// This is `None` if every call goes to the agent.
    pub fast_path: Option<FastPath>,
    /// The word that points at the agent's entry.
    pub agent: u64,
    /// The word that the agent is handed, which points at the description of the function.
    pub token: u64,
    /// The word that holds the address after the function's prologue.
    pub resumption: u64,
    /// The word that points at the table with the count of samples in each granule.
    pub granule_counts: u64,
    /// The countdown's offset from the thread pointer.
    pub countdown: i32,
}

/// A trampoline's machine code, and the places where it is entered.
pub struct Assembled {
    pub code: Vec<u8>,
    /// The address to which the patched function jumps.
    pub entry: u64,
    /// The address to call in order to run the function as it was.
    pub original: u64,
}
