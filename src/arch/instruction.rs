//! Machine instructions, in terms that are the same on every architecture.
//!
//! A recording may be read on another kind of machine than it was made on, so every decoder is built
//! into memrec, and the binary that is being read chooses among them.

/// A general register, by its DWARF number.
pub type Register = u16;

/// Somewhere that a word can be kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Register(Register),
    /// The memory at an offset from where a register points.
    Memory(Register, i64),
    /// The memory at a fixed address.
    Global(u64),
}

/// Where a call or a jump leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Direct(u64),
    /// The target is the word that is stored at this address, usually in the global offset table.
    Through(u64),
    /// The target is known only at run time.
    Computed,
}

/// Which instruction runs next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    /// Either the next instruction runs, or the one at this address.
    Branch(u64),
    Jump(Target),
    Call(Target),
    Return,
    /// No instruction runs next, as after a trap.
    Stop,
}

/// One decoded instruction.
#[derive(Clone, Debug)]
pub struct Instruction {
    pub address: u64,
    /// The address of the next instruction in memory.
    pub end: u64,
    pub flow: Flow,
    /// The place that it copies, if all it does is copy one whole word.
    pub copies: Option<Place>,
    /// The places whose values it computes with. A register that only addresses memory is left out.
    pub reads: Vec<Place>,
    /// The places that it changes. Memory at a computed index is no [`Place`], and is left out.
    pub writes: Vec<Place>,
}

/// The registers that have a fixed use in an architecture's calling convention.
pub struct Convention {
    pub arguments: &'static [Register],
    /// The registers that a call leaves as they were.
    pub preserved: &'static [Register],
    pub result: Register,
    pub stack_pointer: Register,
    pub frame_pointer: Register,
}

/// A function that returns a binary's loaded bytes from an address on.
pub type CodeAt<'a> = &'a dyn Fn(u64) -> &'a [u8];

/// What memrec needs to know of one architecture's code.
pub trait InstructionSet: Sync {
    fn convention(&self) -> &'static Convention;

    /// Decodes the instruction that `code` begins with, which is at `address`.
    fn decode(&self, code: &[u8], address: u64) -> Option<Instruction>;

    /// Returns the target of the call just before a return address, if that call is a direct one.
    fn call_before(&self, code: CodeAt, return_address: u64) -> Option<u64>;

    /// Counts the direct calls and jumps to `target` in `code`, which is at `address`. Data that looks like
    /// such an instruction is counted too.
    fn count_calls(&self, code: &[u8], address: u64, target: u64) -> usize;

    /// Finds the result of the function at an address, if all it does is return a constant or a global word.
    /// `word` reads a global word.
    fn constant_result(&self, code: &[u8], address: u64, word: &dyn Fn(u64) -> Option<u64>) -> Option<u64>;

    /// The slot in the global offset table through which the PLT stub at an address jumps.
    fn stub_slot(&self, code: &[u8], address: u64) -> Option<u64>;

    /// How far above the frame pointer the canonical frame address lies, if the function that `code`
    /// begins with keeps a frame pointer.
    fn frame_address_from_frame_pointer(&self, code: &[u8]) -> Option<i64>;

    /// Whether a return address in glibc is the one to which `main` or a thread's function returns. This is
    /// told from the code there, since a stripped glibc has no symbols for those callers.
    fn follows_entry_point(&self, code: CodeAt, return_address: u64, is_exit: &dyn Fn(u64) -> bool) -> bool;
}

/// The instructions of `code`, which is at `address`, in the order in which they are stored.
pub fn sequence(set: &dyn InstructionSet, code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    std::iter::successors(set.decode(code, address), move |previous| {
        let offset = previous.end.wrapping_sub(address) as usize;
        set.decode(code.get(offset..)?, previous.end)
    })
}
