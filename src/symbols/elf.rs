//! One ELF file in memory.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gimli::{BaseAddresses, EhFrameHdr, Reader};
use object::read::elf::ElfFile64;
use object::{CompressionFormat, LittleEndian, Object, ObjectSection, ObjectSegment, ObjectSymbol};

use super::bytes::{self, Bytes};
use crate::arch;
use crate::arch::instruction::InstructionSet;
use crate::format::Identity;

pub struct Elf {
    bytes: Bytes,
    build_id: Option<Vec<u8>>,
    has_dwarf: bool,
    instruction_set: Option<&'static dyn InstructionSet>,
    /// Each loaded segment's address and contents.
    segments: Vec<(u64, Bytes)>,
}

/// What `.gnu_debuglink` says of a binary's separate debug file.
pub struct DebugLink {
    pub name: PathBuf,
    crc: u32,
}

/// What a debug file says of the file into which dwz moved the entries that it shares with others.
pub struct SharedLink {
    pub path: PathBuf,
    pub id: Vec<u8>,
}

/// The `.debug_sup` section, which both the shared file and the files that refer to it have.
struct DebugSup {
    is_shared_file: bool,
    link: SharedLink,
}

pub fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn has_section(object: &ElfFile64<LittleEndian>, name: &str) -> bool {
    let section = object.section_by_name(name);
    section.and_then(|section| section.file_range()).is_some_and(|(_, length)| length > 0)
}

impl Elf {
    pub fn parse(bytes: Bytes) -> object::Result<Self> {
        let object = ElfFile64::<LittleEndian>::parse(&*bytes)?;
        let segments = object
            .segments()
            .filter_map(|segment| Some((segment.address(), bytes::share(&bytes, segment.data().ok()?))));
        Ok(Self {
            build_id: object.build_id().ok().flatten().map(Vec::from),
            has_dwarf: has_section(&object, ".debug_info"),
            instruction_set: arch::instruction_set(object.architecture()),
            segments: segments.collect(),
            bytes: bytes.clone(),
        })
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The file's tables. This reads only their headers, so it is cheap.
    pub fn object(&self) -> object::Result<ElfFile64<'_, LittleEndian>> {
        ElfFile64::parse(&*self.bytes)
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.build_id.as_deref()
    }

    /// The decoder for this file's code, whatever machine memrec itself runs on.
    pub fn instruction_set(&self) -> Option<&'static dyn InstructionSet> {
        self.instruction_set
    }

    pub fn has_identity(&self, identity: &Identity) -> bool {
        match identity {
            Identity::BuildId(id) => self.build_id() == Some(id),
            Identity::Content { length, crc } => {
                self.bytes.len() as u64 == *length && crc32fast::hash(&self.bytes) == *crc
            }
            Identity::Generated | Identity::Unknown => false,
        }
    }

    pub fn debug_link(&self) -> Option<DebugLink> {
        let (name, crc) = self.object().ok()?.gnu_debuglink().ok()??;
        Some(DebugLink { name: path_of(name).to_owned(), crc })
    }

    /// dwz writes the link as `.gnu_debugaltlink`, or with `-5` as `.debug_sup`.
    pub fn shared_link(&self) -> object::Result<Option<SharedLink>> {
        if let Some((path, id)) = self.object()?.gnu_debugaltlink()? {
            return Ok(Some(SharedLink { path: path_of(path).to_owned(), id: id.to_vec() }));
        }
        Ok(self.debug_sup().filter(|section| !section.is_shared_file).map(|section| section.link))
    }

    /// The id by which other files refer to this one: its build id, or the checksum that `dwz -5` gives it
    /// instead.
    pub fn debug_id(&self) -> Option<Vec<u8>> {
        if let Some(build_id) = &self.build_id {
            return Some(build_id.clone());
        }
        self.debug_sup().filter(|section| section.is_shared_file).map(|section| section.link.id)
    }

    fn debug_sup(&self) -> Option<DebugSup> {
        let mut section = self.section(".debug_sup").ok()?;
        let _version = section.read_u16().ok()?;
        let is_shared_file = section.read_u8().ok()? != 0;
        let path = path_of(&section.read_null_terminated_slice().ok()?).to_owned();
        let length = usize::try_from(section.read_uleb128().ok()?).ok()?;
        let id = section.get(..length)?.to_vec();
        Some(DebugSup { is_shared_file, link: SharedLink { path, id } })
    }

    /// Whether this is the debug file that was split from `binary`. It may hold symbols alone.
    pub fn is_debug_file_of(&self, binary: &Self) -> bool {
        let same_build = match binary.build_id() {
            Some(id) => self.build_id() == Some(id),
            None => binary.debug_link().is_some_and(|link| crc32fast::hash(&self.bytes) == link.crc),
        };
        same_build && (self.has_dwarf || self.has_section(".symtab"))
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.object().is_ok_and(|object| has_section(&object, name))
    }

    pub fn has_dwarf(&self) -> bool {
        self.has_dwarf
    }

    /// Estimates the memory that reading the file's DWARF takes. Compressed sections are inflated, and the
    /// indexes are taken to be as large as `.debug_info`.
    pub fn memory_for_dwarf(&self) -> object::Result<u64> {
        let mut bytes = 0u64;
        for section in self.object()?.sections() {
            let stored = section.compressed_file_range()?;
            if stored.format != CompressionFormat::None {
                bytes = bytes.saturating_add(stored.uncompressed_size);
            }
            if section.name() == Ok(".debug_info") {
                bytes = bytes.saturating_add(stored.uncompressed_size);
            }
        }
        Ok(bytes)
    }

    /// A section's bytes, decompressed. They are empty if there is no such section.
    pub fn section(&self, name: &str) -> object::Result<Bytes> {
        let object = self.object()?;
        let Some(section) = object.section_by_name(name) else { return Ok(bytes::empty()) };
        Ok(match section.uncompressed_data()? {
            Cow::Borrowed(stored) => bytes::share(&self.bytes, stored),
            Cow::Owned(inflated) => bytes::owned(inflated),
        })
    }

    /// Like [`Self::section`], but joins all sections with the name. A `.dwo` file may have one for each
    /// type's unit.
    pub fn joined_sections(&self, name: &str) -> object::Result<Bytes> {
        let object = self.object()?;
        let parts = Vec::from_iter(object.sections().filter(|section| section.name() == Ok(name)));
        if parts.len() < 2 {
            return self.section(name);
        }
        let parts: Vec<_> =
            parts.iter().map(|part| part.uncompressed_data()).collect::<object::Result<_>>()?;
        Ok(bytes::owned(parts.concat()))
    }

    /// The loaded bytes from an address to the end of its segment.
    pub fn loaded(&self, address: u64) -> &[u8] {
        let within = self.segments.iter().find_map(|(start, contents)| {
            let offset = usize::try_from(address.checked_sub(*start)?).ok()?;
            contents.get(offset..).filter(|rest| !rest.is_empty())
        });
        within.unwrap_or_default()
    }

    /// Where a section is loaded.
    pub fn section_address(&self, name: &str) -> Option<u64> {
        Some(self.object().ok()?.section_by_name(name)?.address())
    }

    /// Whether other modules can call the function at an address.
    pub fn exports(&self, address: u64) -> bool {
        self.object().is_ok_and(|object| object.dynamic_symbols().any(|symbol| symbol.address() == address))
    }

    /// Where each function that has unwind rules begins, in order. Even a stripped file lists these.
    pub fn function_starts(&self) -> Option<Vec<u64>> {
        let bases = BaseAddresses::default().set_eh_frame_hdr(self.section_address(".eh_frame_hdr")?);
        let header = EhFrameHdr::from(self.section(".eh_frame_hdr").ok()?).parse(&bases, 8).ok()?;
        let table = header.table()?;
        Some(table.iter(&bases).map_while(|entry| Some(entry.ok()?.0.pointer())).collect())
    }

    pub fn built_by_rustc(&self) -> bool {
        const MARK: &[u8] = b"rustc";
        self.section(".comment").is_ok_and(|comment| comment.windows(MARK.len()).any(|word| word == MARK))
    }
}
