//! What the agent and the trampolines of patched functions know of each other.

/// Begins a request to patch a module. Eight bytes follow: an address in the module.
pub const PATCH_MODULE: &[u8] = b"\0patch";
/// The name under which the agent exports its [`PatchSupport`].
pub const PATCH_SUPPORT: &str = "memrec_patch_support";

/// The addresses in the agent that a trampoline uses. A copy begins each area of trampolines.
#[repr(C)]
pub struct PatchSupport<Address> {
    pub entry: Address,
    /// The same, for a function whose callers may count on it to keep the vector registers.
    pub careful_entry: Address,
    pub forwarder: Address,
    /// The count of samples in each page, by the low 32 bits of its address.
    pub page_counts: Address,
    pub page_shift: u64,
}

/// What a trampoline hands to the agent. It lies in memory that the program cannot write.
#[repr(C)]
pub struct PatchedFunction {
    /// Runs the function as it was.
    pub original: u64,
    /// What lists the blocks of a heap that is being destroyed, and otherwise `original`.
    pub helper: u64,
    /// A packed `Shape`, or 0 for the loader's function that says that modules have come or gone.
    pub shape: u64,
}
