//! One mapping of an image.

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::address::Address;
use crate::module_kind::ModuleKind;

/// Mappings whose names begin with one of these look like files, but have no disk behind them.
const SHARED_MEMORY: [&str; 5] = ["/dev/zero", "/dev/shm/", "/memfd:", "/SYSV", "/anon_hugepage"];

/// Where a region's contents come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    /// Private memory with no file behind it.
    Anonymous,
    /// Anonymous memory below the program's break.
    Break,
    /// The anonymous memory of the first thread's stack.
    MainStack,
    /// The vDSO and its data.
    Kernel,
    /// A file, of which the process has its own copy of each page that it writes.
    PrivateFile,
    SharedFile,
    SharedMemory,
    Device,
}

impl Backing {
    /// Tells the backing from a mapping's name, which is a path, a word in brackets, or empty.
    pub fn of(name: &Path, is_shared: bool) -> Self {
        let begins = |prefix: &str| name.as_os_str().as_bytes().starts_with(prefix.as_bytes());
        let is_memory = SHARED_MEMORY.into_iter().any(begins) || begins("[anon_shmem:");
        let is_device_file = begins("/dev/") && !begins("/dev/hugepages") && !is_memory;
        if begins("[heap]") {
            Self::Break
        } else if begins("[stack]") {
            Self::MainStack
        } else if begins("[v") {
            Self::Kernel
        } else if is_shared && is_memory {
            Self::SharedMemory
        } else if name.as_os_str().is_empty() || begins("[") || begins("/anon_hugepage") {
            Self::Anonymous
        } else if is_device_file || (!begins("/") && !is_memory) {
            // A name that is not a path is a kernel object's, such as `anon_inode:[io_uring]`.
            Self::Device
        } else if is_shared {
            Self::SharedFile
        } else {
            Self::PrivateFile
        }
    }
}

#[derive(Clone, Debug)]
pub struct Region {
    pub range: Range<Address>,
    pub backing: Backing,
    pub is_writable: bool,
    pub is_executable: bool,
    /// It is writable, or the program may have written it and protected it since.
    pub may_be_written: bool,
    pub name: PathBuf,
    pub file_offset: u64,
    /// The bytes that are in memory. For a core file, this size and the next two are estimates.
    pub resident: u64,
    /// The resident bytes that belong to no file, which includes the written pages of a private one.
    pub anonymous: u64,
    /// The resident bytes in transparent huge pages.
    pub huge: u64,
}

impl Region {
    /// Whether it is private memory with no file behind it, as a heap or a stack is.
    pub fn is_anonymous(&self) -> bool {
        matches!(self.backing, Backing::Anonymous | Backing::Break | Backing::MainStack)
    }

    pub fn is_shared(&self) -> bool {
        matches!(self.backing, Backing::SharedFile | Backing::SharedMemory)
    }

    /// Whether it is shared, and the program may have written a pointer into it.
    pub fn is_shared_data(&self) -> bool {
        self.is_shared() && self.may_be_written && !self.is_memrecs()
    }

    /// Whether it is the agent's file, or memory that the agent shares with the recorder.
    pub fn is_memrecs(&self) -> bool {
        self.name.as_os_str().as_bytes().starts_with(b"/memfd:memrec-")
            || ModuleKind::of(&self.name) == ModuleKind::Agent
    }
}

/// Finds the region that has an address. `regions` must be in order of address.
pub(super) fn find(regions: &[Region], address: Address) -> Option<&Region> {
    let index = regions.partition_point(|region| region.range.end <= address);
    regions.get(index).filter(|region| region.range.contains(&address))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mappings_name_tells_what_is_behind_it() {
        for (name, is_shared, backing) in [
            ("", false, Backing::Anonymous),
            ("[anon:mimalloc]", false, Backing::Anonymous),
            ("[vvar]", false, Backing::Kernel),
            ("/dev/zero", true, Backing::SharedMemory),
            ("/memfd:ring", true, Backing::SharedMemory),
            ("/memfd:plugin", false, Backing::PrivateFile),
            ("/dev/hugepages/pool", true, Backing::SharedFile),
            ("/dev/dri/card0", true, Backing::Device),
            ("anon_inode:[io_uring]", true, Backing::Device),
            ("/usr/lib/libc.so.6", false, Backing::PrivateFile),
        ] {
            assert_eq!(Backing::of(Path::new(name), is_shared), backing, "{name}");
        }
    }
}
