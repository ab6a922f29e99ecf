//! One ELF file in memory.
//!
//! Files stay mapped until memrec exits, so that everything parsed from them can be `'static`.

#![allow(unsafe_code)]

use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSegment};

use crate::format::Identity;

/// Opens a regular file. Paths come from recordings and debug info, and may name a FIFO or a device.
pub fn open(path: &Path) -> io::Result<File> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}

pub fn map(file: &File) -> io::Result<memmap2::Mmap> {
    // SAFETY: the bytes are only read, by parsers that check every offset. Linkers and package
    // managers replace files; only truncating one in place while it is being read could fault.
    unsafe { memmap2::Mmap::map(file) }
}

/// A file's bytes, for the rest of the process's life.
pub fn read(path: &Path) -> io::Result<&'static [u8]> {
    Ok(Box::leak(Box::new(map(&open(path)?)?)))
}

pub struct Elf<'a> {
    pub bytes: &'a [u8],
    pub object: ElfFile64<'a, LittleEndian>,
}

impl<'a> Elf<'a> {
    pub fn parse(bytes: &'a [u8]) -> object::Result<Self> {
        Ok(Self { bytes, object: ElfFile64::parse(bytes)? })
    }

    pub fn build_id(&self) -> Option<&'a [u8]> {
        self.object.build_id().ok().flatten()
    }

    pub fn is(&self, identity: &Identity) -> bool {
        match identity {
            Identity::BuildId(id) => self.build_id() == Some(id),
            Identity::Content { length, crc } => {
                self.bytes.len() as u64 == *length && crc32fast::hash(self.bytes) == *crc
            }
            Identity::Generated | Identity::Unknown => false,
        }
    }

    /// Whether this is the debug file that was split from `binary`.
    pub fn describes(&self, binary: &Elf) -> bool {
        let same_build = match (binary.build_id(), binary.object.gnu_debuglink()) {
            (Some(id), _) => self.build_id() == Some(id),
            (None, Ok(Some((_, crc)))) => crc32fast::hash(self.bytes) == crc,
            (None, _) => false,
        };
        same_build && self.has_dwarf()
    }

    pub fn has_section(&self, name: &str) -> bool {
        let section = self.object.section_by_name(name);
        section.and_then(|section| section.file_range()).is_some_and(|(_, length)| length > 0)
    }

    pub fn has_dwarf(&self) -> bool {
        self.has_section(".debug_info")
    }

    /// A section's bytes, decompressed; empty if there is no such section.
    pub fn section(&self, name: &str) -> object::Result<&'a [u8]> {
        let Some(section) = self.object.section_by_name(name) else { return Ok(&[]) };
        Ok(match section.uncompressed_data()? {
            Cow::Borrowed(bytes) => bytes,
            Cow::Owned(bytes) => bytes.leak(),
        })
    }

    /// The loaded bytes from an address to the end of its segment.
    pub fn loaded(&self, address: u64) -> &'a [u8] {
        let within = self.object.segments().find_map(|segment| {
            let offset = usize::try_from(address.checked_sub(segment.address())?).ok()?;
            segment.data().ok()?.get(offset..).filter(|rest| !rest.is_empty())
        });
        within.unwrap_or_default()
    }

    pub fn built_by_rustc(&self) -> bool {
        self.section(".comment").is_ok_and(|comment| comment.windows(5).any(|word| word == b"rustc"))
    }
}
