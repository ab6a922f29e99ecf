//! Keeps a scan within the memory that memrec may take, since a failed allocation would abort it.

use crate::format::{Limit, ScanFailure};

// These are the most bytes that a whole analysis takes for each item, with room for its tables to double.
const BYTES_PER_BLOCK: u64 = 96;
const BYTES_PER_POINTER: u64 = 64;
const BYTES_PER_ROOT: u64 = 256;
/// Pointers are numbered in 31 bits.
const MAX_POINTERS: usize = 2_000_000_000;

/// The memory that a scan may still take.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub bytes: u64,
    /// The limit that leaves no more than that, which an error names.
    pub limit: Limit,
}

impl Default for Room {
    fn default() -> Self {
        Self { bytes: u64::MAX, limit: Limit::Memory }
    }
}

impl Room {
    /// Returns the room that is left beside this many blocks, or fails if they do not fit.
    pub(super) fn after_blocks(self, blocks: usize) -> Result<Self, ScanFailure> {
        self.after(blocks as u64 * BYTES_PER_BLOCK)
    }

    /// Returns the room that is left beside this many pointers, or fails if they do not fit.
    pub(super) fn after_pointers(self, pointers: usize) -> Result<Self, ScanFailure> {
        if pointers > MAX_POINTERS {
            return Err(ScanFailure::TooLarge);
        }
        self.after(pointers as u64 * BYTES_PER_POINTER)
    }

    pub(super) fn max_pointers(self) -> usize {
        (self.bytes / BYTES_PER_POINTER) as usize
    }

    pub(super) fn max_roots(self) -> usize {
        (self.bytes / BYTES_PER_ROOT) as usize
    }

    pub(super) fn exceeded(self) -> ScanFailure {
        ScanFailure::DoesNotFit(self.limit)
    }

    fn after(self, bytes: u64) -> Result<Self, ScanFailure> {
        let left = self.bytes.checked_sub(bytes).ok_or(self.exceeded())?;
        Ok(Self { bytes: left, ..self })
    }
}
