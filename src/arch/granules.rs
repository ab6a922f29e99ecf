//! The table that spares most frees a look at the bitmap of sampled blocks.
//!
//! A *granule* is a stretch of 512 bytes of addresses, and the table has a 16-bit count of the samples that begin in
//! each. The hooks and the trampolines index it in machine code.

/// How far an address is shifted right to give its granule. With granules as large as a page, two in five would have
/// a sample at the shortest usual interval, and the processor could not predict the hook's branch.
pub const GRANULE_SHIFT: u32 = 9;
/// How many bits of a granule's number index the table. Granules that lie a multiple of 512 MiB apart share a count,
/// which would overflow only if a thousand of them were full.
pub const INDEX_BITS: u32 = 20;
pub const INDEX_MASK: u32 = (1 << INDEX_BITS) - 1;
