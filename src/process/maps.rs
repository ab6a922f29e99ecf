//! A process's memory mappings, as `/proc/PID/maps` lists them, and the files behind them.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::root::{self, RootFolder};
use super::{Tid, agent_library, kernel_file};
use crate::module_kind::ModuleKind;

/// One line of `/proc/PID/maps`.
#[derive(Clone, Debug)]
pub struct Mapping {
    pub range: Range<u64>,
    pub writable: bool,
    pub executable: bool,
    pub shared: bool,
    /// Where in its file the mapping begins.
    pub offset: u64,
    /// The major and minor numbers of the file system that holds the file.
    pub device: (u64, u64),
    /// The inode is 0 for a mapping that has no file.
    pub inode: u64,
    /// The file's path, or a label such as `[stack]`. It is empty for most anonymous mappings.
    pub name: PathBuf,
}

impl Mapping {
    /// Parses a line of the form `START-END ACCESS OFFSET MAJOR:MINOR INODE NAME`.
    pub(super) fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut next_field = || str::from_utf8(fields.next()?).ok();
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let (start, end) = next_field()?.split_once('-')?;
        let access = next_field()?;
        let offset = next_field()?;
        let (major, minor) = next_field()?.split_once(':')?;
        let inode = next_field()?.parse().ok()?;
        let name = fields.next().unwrap_or_default().trim_ascii_start();
        Some(Self {
            range: hex(start)?..hex(end)?,
            writable: access.contains('w'),
            executable: access.contains('x'),
            shared: access.contains('s'),
            offset: hex(offset)?,
            device: (hex(major)?, hex(minor)?),
            inode,
            name: original_path(name),
        })
    }

    /// Whether the mapping's whole name begins with `prefix`.
    pub fn name_starts_with(&self, prefix: &str) -> bool {
        self.name.as_os_str().as_bytes().starts_with(prefix.as_bytes())
    }

    /// Whether the mapping is of a file that `memfd_create` made with this name.
    pub fn is_memfd(&self, name: &str) -> bool {
        self.name.as_os_str().as_bytes().strip_prefix(b"/memfd:") == Some(name.as_bytes())
    }

    pub fn kind(&self) -> ModuleKind {
        ModuleKind::of(&self.name)
    }

    /// Whether the file's name, without its folder, begins with `prefix`.
    pub fn file_name_starts_with(&self, prefix: &str) -> bool {
        self.name.file_name().is_some_and(|name| name.as_bytes().starts_with(prefix.as_bytes()))
    }

    /// Opens the mapped file. With `CAP_SYS_ADMIN`, or for the executable, this is the very file that was
    /// mapped. Otherwise it is whichever file has the mapping's path now, as the process sees it.
    pub fn open(&self, thread: impl Into<Tid>) -> io::Result<File> {
        let tid = thread.into();
        let Range { start, end } = self.range;
        if let Ok(file) = open_regular(format!("/proc/{tid}/map_files/{start:x}-{end:x}").as_ref()) {
            return Ok(file);
        }
        if executable(tid) == self.name {
            return open_regular(format!("/proc/{tid}/exe").as_ref());
        }
        match root::shares_mounts(tid) {
            Some(true) => open_regular(&self.name),
            Some(false) => {
                // After a chroot, the kernel's name for the file begins with that of the root folder.
                let root = fs::read_link(format!("/proc/{tid}/root"))?;
                RootFolder::of(tid)?.open(self.name.strip_prefix(root).unwrap_or(&self.name))
            }
            // The process has ended or is out of reach. If it ran in a container, the same path here is
            // another file, so the inode has to match.
            None if self.name.metadata()?.ino() == self.inode => open_regular(&self.name),
            None => Err(io::ErrorKind::NotFound.into()),
        }
    }

    /// Opens a file that is sure to hold the bytes that were mapped, unlike [`Self::open`].
    pub fn open_same_build(&self, tid: Tid) -> Option<File> {
        match self.open(tid) {
            Ok(file) if file.metadata().is_ok_and(|metadata| metadata.ino() == self.inode) => Some(file),
            // An agent that was loaded from memory has no path.
            _ if agent_library::is_at(&self.name) => agent_library::in_memory().ok(),
            _ => None,
        }
    }
}

/// Removes the mark that the kernel appends to the path of a deleted file.
fn original_path(name: &[u8]) -> PathBuf {
    OsStr::from_bytes(name.strip_suffix(b" (deleted)").unwrap_or(name)).into()
}

/// Returns the name that the mappings of the process's executable have.
pub fn executable(thread: impl Into<Tid>) -> PathBuf {
    let tid = thread.into();
    let target = fs::read_link(format!("/proc/{tid}/exe")).unwrap_or_default();
    original_path(target.as_os_str().as_bytes())
}

/// Opens a file for reading, unless it is not a regular file. A path that comes from a recorded program may
/// name a pipe or a device, and opening one of those could block or have an effect.
pub fn open_regular(path: &Path) -> io::Result<File> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}

/// Reads the process's mappings, in order of address.
pub fn read(thread: impl Into<Tid>) -> io::Result<Vec<Mapping>> {
    let tid = thread.into();
    let listing = kernel_file::read_bytes(format!("/proc/{tid}/maps"))?;
    Ok(listing.split(|&byte| byte == b'\n').filter_map(Mapping::parse).collect())
}

/// Returns the first mapping of each module, which holds its ELF header.
pub fn modules(mappings: &[Mapping]) -> impl Iterator<Item = &Mapping> {
    module_parts(mappings).map(|parts| &parts[0])
}

/// Returns all the mappings of each module. A module is a file that is mapped privately from its start, and
/// of which some part is executable.
pub fn module_parts(mappings: &[Mapping]) -> impl Iterator<Item = &[Mapping]> {
    // Small files have several segments in their first page, so an offset of 0 does not mean a new file.
    let files = mappings.chunk_by(|first, next| first.inode == next.inode);
    let with_code = files.filter(|parts| parts.iter().any(|part| part.executable));
    with_code.filter(|parts| parts[0].inode != 0 && parts[0].offset == 0 && !parts[0].shared)
}
