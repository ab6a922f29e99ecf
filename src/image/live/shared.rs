//! Reads the pages of shared memory that the process has not mapped in. Such pages keep their contents.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};
use rangemap::RangeSet;

use crate::address::{Address, AddressRange};
use crate::image::{Backing, Region, Runs, Word};
use crate::process::maps::Mapping;
use crate::process::memory::ProcessMemory;

/// No more than this of one file is read, since it may have to come from a disk.
const MAX_FILE_BYTES: u64 = 256 << 20;
/// Reading through the process maps the pages in, which costs the process memory. No more than this is read that way.
const MAX_BYTES_WITHOUT_FILE: u64 = 4 << 20;
const READ_BYTES: u64 = 128 << 10;

/// Calls `visit` with the pieces of a region that are not `written`. Returns whether it could read all of them.
pub fn read_absent(
    memory: &ProcessMemory,
    mapping: &Mapping,
    region: &Region,
    written: &Runs,
    visit: &mut dyn FnMut(Address, &[Word]),
) -> bool {
    let present = RangeSet::from_iter(written.within(region.range.clone()));
    let absent = Vec::from_iter(present.gaps(&region.range));
    let is_same_file = |file: &File| file.metadata().is_ok_and(|metadata| metadata.ino() == mapping.inode);
    match mapping.open(memory.tid()).ok().filter(is_same_file) {
        Some(file) => read_from_file(&file, region, absent, visit).is_some(),
        None => read_through_process(memory, absent, visit).is_some(),
    }
}

/// Reads the `absent` ranges from the file behind a region, and skips the file's holes.
fn read_from_file(
    file: &File,
    region: &Region,
    absent: Vec<Range<Address>>,
    visit: &mut dyn FnMut(Address, &[Word]),
) -> Option<()> {
    let mut allowance = if region.backing == Backing::SharedFile { MAX_FILE_BYTES } else { u64::MAX };
    let mut buffer = vec![0; READ_BYTES as usize];
    for mut rest in absent {
        while !rest.is_empty() {
            let offset = region.file_offset + (rest.start - region.range.start);
            let data_offset = match lseek(file, offset.try_into().ok()?, Whence::SeekData) {
                Err(Errno::ENXIO) => break,
                found => found.ok()? as u64,
            };
            rest.start += data_offset - offset;
            let wanted = rest.bytes().min(READ_BYTES) as usize;
            let length = file.read_at(&mut buffer[..wanted], data_offset).ok()?;
            if length == 0 {
                break;
            }
            allowance = allowance.checked_sub(length as u64)?;
            visit(rest.start, buffer[..length].as_chunks().0);
            rest.start += length as u64;
        }
    }
    Some(())
}

/// Reads the `absent` ranges from the process. This is for shared memory without a name, whose file only root may
/// open.
fn read_through_process(
    memory: &ProcessMemory,
    absent: Vec<Range<Address>>,
    visit: &mut dyn FnMut(Address, &[Word]),
) -> Option<()> {
    if absent.iter().map(AddressRange::bytes).sum::<u64>() > MAX_BYTES_WITHOUT_FILE {
        return None;
    }
    for range in absent {
        // The reading stops at the end of the file, past which the program cannot have written.
        let words = memory.words_up_to(range.start.0, range.bytes() as usize / 8);
        visit(range.start, &Vec::from_iter(words.into_iter().map(u64::to_le_bytes)));
    }
    Some(())
}
