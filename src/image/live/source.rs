//! A running process's mappings and memory, in an image's terms.

use std::io;
use std::sync::Arc;

use super::shared;
use crate::address::Address;
use crate::image::modules::FileFinder;
use crate::image::{Backing, Memory, Modules, Region, Runs, Word};
use crate::process::Tid;
use crate::process::maps::{self, Mapping};
use crate::process::memory::ProcessMemory;
use crate::process::smaps::MeasuredMapping;
use crate::process::status::page_bytes;

pub fn region_of(measured: &MeasuredMapping) -> Region {
    let mapping = &measured.mapping;
    Region {
        range: Address::range(mapping.range.clone()),
        backing: Backing::of(&mapping.name, mapping.shared),
        is_writable: mapping.writable,
        is_executable: mapping.executable,
        // The kernel's flag `mw` stands for "may write".
        may_be_written: mapping.writable || measured.has_flag("mw"),
        name: mapping.name.clone(),
        file_offset: mapping.offset,
        resident: measured.resident,
        anonymous: measured.anonymous,
        huge: measured.huge,
    }
}

/// The memory of a running process, or of its forked copy.
pub struct LiveMemory {
    memory: ProcessMemory,
    /// The mappings of all the regions that will be asked about, in order of address.
    mappings: Arc<[Mapping]>,
    /// Whether reads may pin the pages. That is quicker, but copies each page that is still shared since a fork.
    may_pin: bool,
}

impl LiveMemory {
    pub fn open(tid: Tid, mappings: Arc<[Mapping]>) -> io::Result<Self> {
        Ok(Self { memory: ProcessMemory::open(tid)?, mappings, may_pin: false })
    }

    /// Opens the memory, and chooses the quicker way of reading it if the process shares no private pages.
    pub fn of_measured(tid: Tid, measured: Vec<MeasuredMapping>) -> io::Result<Self> {
        let shares_private_pages = measured.iter().any(|measured| {
            measured.mapping.inode == 0 && measured.anonymous > 0 && measured.shared_with_others > 0
        });
        let mappings = measured.into_iter().map(|measured| measured.mapping).collect();
        Ok(Self { may_pin: !shares_private_pages, ..Self::open(tid, mappings)? })
    }

    pub fn modules(&self, regions: &[Region]) -> Modules {
        self.modules_with_files_of(self.memory.tid(), regions)
    }

    /// Finds the modules. Their files are opened through the thread `tid`, once they are needed.
    pub fn modules_with_files_of(&self, tid: Tid, regions: &[Region]) -> Modules {
        let mappings = self.mappings.clone();
        let find_file: FileFinder = Arc::new(move |region, _| {
            let mapping = mapping_of(&mappings, region)?;
            // Another build may have taken the file's path.
            mapping.open_same_build(tid)
        });
        Modules::find(self, regions, page_bytes(), maps::executable(self.memory.tid()), find_file)
    }
}

fn mapping_of<'a>(mappings: &'a [Mapping], region: &Region) -> Option<&'a Mapping> {
    mappings.get(mappings.partition_point(|mapping| mapping.range.start < region.range.start.0))
}

impl Memory for LiveMemory {
    fn read_some(&self, address: Address, bytes: &mut [u8]) -> io::Result<usize> {
        if self.may_pin {
            self.memory.read_some_by_pinning(address.0, bytes)
        } else {
            self.memory.read_some(address.0, bytes)
        }
    }

    fn read_absent(&self, region: &Region, written: &Runs, visit: &mut dyn FnMut(Address, &[Word])) -> bool {
        mapping_of(&self.mappings, region)
            .is_some_and(|mapping| shared::read_absent(&self.memory, mapping, region, written, visit))
    }
}
