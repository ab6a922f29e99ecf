//! The table that spares most frees a look at the bitmap of sampled blocks.
//!
//! A *granule* is a stretch of 512 bytes of addresses, and the table has a 16-bit count of the samples that begin in
//! each. The hooks and the trampolines index it in machine code.

/// How far an address is shifted right to give its granule. With granules as large as a page, two in five would have
/// a sample at the shortest usual interval, and the processor could not predict the hook's branch.
pub const GRANULE_SHIFT: u32 = 9;
/// How many counts the table has. It is a power of two, so the low bits of a granule's number are its index.
/// Granules that lie a multiple of 512 MiB apart share a count, which would overflow only if a thousand of them were
/// full.
pub const GRANULE_COUNTS: u32 = 1 << 20;
