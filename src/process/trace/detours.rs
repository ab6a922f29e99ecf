//! Puts the code of the detours into a process, in the unused end of a module's last page of code.

use anyhow::{Context, Result};

use crate::arch::native::detour::{CODE, CODE_BYTES, Detours};
use crate::process::libraries::{Libraries, Library};
use crate::process::memory::ProcessMemory;
use crate::process::status::page_bytes;

/// The bytes that were there before the detours' code was written.
pub type ReplacedBytes = [u8; CODE_BYTES];

/// Writes the code, and returns its place and the bytes that it has replaced. Code from an earlier call is
/// found again in the same place, and then nothing is replaced.
pub fn install(libraries: &Libraries, memory: &ProcessMemory) -> Result<(Detours, Option<ReplacedBytes>)> {
    let place = libraries.permanent().find_map(|library| place_in(library, memory));
    let (detours, bytes) = place.context("its code has no spare room for a way back")?;
    if bytes == CODE {
        return Ok((detours, None));
    }
    memory.write(detours.0, &CODE).context("the kernel does not let its code be changed")?;
    Ok((detours, Some(bytes)))
}

/// Returns the module's place for the code, and the bytes that are there now. Returns `None` if there is no
/// room, or if another tool or another version of memrec has written there.
fn place_in(library: &Library, memory: &ProcessMemory) -> Option<(Detours, ReplacedBytes)> {
    let space = library.unused_end_of_code()?;
    let start = space.end.checked_sub(CODE_BYTES as u64).filter(|&start| start >= space.start)?;
    let mut bytes = [0; CODE_BYTES];
    memory.read(start, &mut bytes).ok()?;
    let is_free = bytes == CODE || bytes[..] == library.bytes_after_code(start..space.end)?;
    is_free.then_some((Detours(start), bytes))
}

/// The code always ends at the end of a page. That rules out nearly every wrong address without a read.
pub fn ends_at_page_end(detours: Detours) -> bool {
    detours.0.wrapping_add(CODE_BYTES as u64).is_multiple_of(page_bytes())
}

pub fn is_installed(detours: Detours, memory: &ProcessMemory) -> bool {
    let mut bytes = [0; CODE_BYTES];
    memory.read(detours.0, &mut bytes).is_ok() && bytes == CODE
}
