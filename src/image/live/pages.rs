//! Finds the pages that a process has written. Only those are read, so memory that it merely reserves costs nothing.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::address::{Address, AddressRange};
use crate::format::ScanFailure;
use crate::image::{Backing, Region, Runs};
use crate::process::Tid;
use crate::process::smaps::MeasuredMapping;
use crate::process::status::page_bytes;

// These are bits of an entry in `/proc/PID/pagemap`.
const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;
const FILE_OR_SHARED: u64 = 1 << 61;
/// A guard region, which looks swapped and cannot be read.
const GUARD: u64 = 1 << 58;
const MAPPED_ONCE: u64 = 1 << 56;

const ENTRIES_PER_READ: u64 = 8192;
/// Finding the written pages takes time in proportion to the address space, so a larger space is refused.
const MAX_MAPPED_BYTES: u64 = 4 << 40;

#[derive(Default)]
pub struct Pages {
    /// The pages that may hold a pointer, in memory or in swap.
    pub written: Runs,
    /// The pages that count toward the resident size.
    pub resident: Runs,
}

impl Pages {
    /// Finds the pages of some mappings, which come with their regions and in order of address.
    pub fn read<'a>(
        tid: Tid,
        mappings: impl Iterator<Item = (&'a MeasuredMapping, &'a Region)>,
    ) -> Result<Self, ScanFailure> {
        let written = mappings.filter(|(measured, region)| is_written(measured, region));
        Self::of_regions(tid, &Vec::from_iter(written.map(|(_, region)| region)))
    }

    /// Finds the pages of some regions, without first leaving out those that were never written.
    pub fn of_regions(tid: Tid, regions: &[&Region]) -> Result<Self, ScanFailure> {
        if regions.iter().map(|region| region.range.bytes()).sum::<u64>() > MAX_MAPPED_BYTES {
            return Err(ScanFailure::TooLarge);
        }
        let pagemap = File::open(format!("/proc/{tid}/pagemap")).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => ScanFailure::NoPagemap,
            _ => error.into(),
        })?;
        let mut pages = Self::default();
        for region in regions {
            pages.add(&pagemap, region)?;
        }
        Ok(pages)
    }

    fn add(&mut self, pagemap: &File, region: &Region) -> io::Result<()> {
        let page_bytes = page_bytes();
        let numbers = region.range.start.0 / page_bytes..region.range.end.0 / page_bytes;
        let mut present = Runs::default();
        let mut mapped_once = Runs::default();
        let mut entries = Vec::new();
        for first in numbers.clone().step_by(ENTRIES_PER_READ as usize) {
            entries.resize((numbers.end - first).min(ENTRIES_PER_READ) as usize, [0; 8]);
            pagemap.read_exact_at(entries.as_flattened_mut(), first * 8)?;
            for (number, entry) in (first..).zip(entries.iter().copied().map(u64::from_le_bytes)) {
                let is_clean_file_page = entry & FILE_OR_SHARED != 0 && !region.is_shared();
                if entry & (PRESENT | SWAPPED) == 0 || entry & GUARD != 0 || is_clean_file_page {
                    continue;
                }
                let range = Address(number * page_bytes).span(page_bytes);
                if entry & PRESENT != 0 {
                    present.push(range.clone());
                }
                if entry & MAPPED_ONCE != 0 {
                    mapped_once.push(range.clone());
                }
                self.written.push(range);
            }
        }
        // A page that has only been read is the kernel's shared page of zeros, which is not counted as resident.
        let has_zero_pages = present.bytes_within(region.range.clone()) > region.resident;
        let resident = if has_zero_pages { mapped_once } else { present };
        for run in resident.iter() {
            self.resident.push(run);
        }
        Ok(())
    }
}

/// Whether the program has written any of a mapping. It may have protected it since.
fn is_written(measured: &MeasuredMapping, region: &Region) -> bool {
    if region.is_shared() {
        region.is_shared_data() && measured.resident > 0
    } else {
        measured.anonymous + measured.swapped > 0 && region.backing != Backing::Device
    }
}
