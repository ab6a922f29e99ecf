//! What the agent and the trampolines of patched functions know of each other.

/// Begins a request to patch a module. A packed [`PatchRequest`] follows.
pub const PATCH_MODULE: &[u8] = b"\0patch";
/// The name under which the agent exports its [`PatchSupport`].
#[cfg(recorder)]
pub const PATCH_SUPPORT: &str = "memrec_patch_support";

/// Asks the recorder to patch the allocator in a module that has been loaded, and whose code has not run yet.
#[derive(Clone, Copy)]
pub struct PatchRequest {
    /// Any address in the module.
    pub address: u64,
    /// The module probably has an allocator, so the program should wait however long the search takes.
    pub is_likely: bool,
}

impl PatchRequest {
    #[cfg(any(agent, test))]
    pub fn pack(self) -> u64 {
        self.address << 1 | u64::from(self.is_likely)
    }

    #[cfg(recorder)]
    pub fn unpack(word: u64) -> Self {
        Self { address: word >> 1, is_likely: word & 1 != 0 }
    }
}

/// The addresses in the agent that a trampoline uses. A copy begins each area of trampolines.
#[repr(C)]
pub struct PatchSupport<Address> {
    /// Where a trampoline sends a call that the agent has to see.
    pub entry: Address,
    /// The entry for a function whose callers may count on it to keep the vector registers.
    pub careful_entry: Address,
    /// Calls a function so that the patched functions under it take no sample.
    pub forwarder: Address,
    /// The count of samples in each [granule](crate::arch::granules).
    pub granule_counts: Address,
}

/// What a trampoline hands to the agent. It lies in memory that the program cannot write.
#[repr(C)]
pub struct PatchedFunction {
    /// The address of code that runs the function as it was before the patch.
    pub original: u64,
    /// For a function that destroys a heap, the function that lists the heap's blocks. For any other, the
    /// allocator's `malloc_usable_size`. It equals `original` if there is no such function.
    pub helper: u64,
    /// A packed `Shape`, or 0 for the loader's function that says that modules have come or gone.
    pub shape: u64,
}
