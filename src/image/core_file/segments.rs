//! The memory that a core file stores.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};
use object::LittleEndian as LE;
use object::elf::{self, ProgramHeader64};
use object::read::elf::ProgramHeader;

use crate::address::{Address, AddressRange};
use crate::image::{Memory, Runs};

const READ_BYTES: u64 = 256 << 10;

/// One mapping of the dumped process.
pub struct Segment {
    pub range: Range<Address>,
    pub is_writable: bool,
    pub is_executable: bool,
    file_offset: u64,
    /// The file has this many bytes from the start of the mapping, which may be fewer than all.
    stored_bytes: u64,
}

impl Segment {
    pub fn of(header: &ProgramHeader64<LE>) -> Self {
        Self {
            range: Address(header.p_vaddr(LE)).span(header.p_memsz(LE)),
            is_writable: header.p_flags(LE).contains(elf::PF_W),
            is_executable: header.p_flags(LE).contains(elf::PF_X),
            file_offset: header.p_offset(LE),
            stored_bytes: header.p_filesz(LE).min(header.p_memsz(LE)),
        }
    }

    fn offset_of(&self, address: Address) -> u64 {
        self.file_offset + (address - self.range.start)
    }
}

pub struct Segments {
    file: File,
    /// In order of address.
    all: Vec<Segment>,
    page_bytes: u64,
    is_cut: bool,
}

impl Segments {
    /// Returns `None` if the segments overlap in memory, claim more than the file has, or are not whole pages.
    pub fn new(file: File, mut all: Vec<Segment>, page_bytes: u64) -> Option<Self> {
        let length = file.metadata().ok()?.len();
        all.retain(|segment| !segment.range.is_empty());
        all.sort_by_key(|segment| segment.range.start);
        let mut is_cut = false;
        let mut unclaimed_bytes = length;
        for segment in &mut all {
            let available = length.saturating_sub(segment.file_offset).min(segment.stored_bytes);
            is_cut |= available < segment.stored_bytes;
            segment.stored_bytes = available - available % page_bytes;
            unclaimed_bytes = unclaimed_bytes.checked_sub(segment.stored_bytes)?;
        }
        let is_whole_pages = |segment: &Segment| {
            segment.range.start.is_aligned(page_bytes) && segment.range.end.is_aligned(page_bytes)
        };
        let are_apart = all.windows(2).all(|pair| pair[0].range.end <= pair[1].range.start);
        if !are_apart || !all.iter().all(is_whole_pages) {
            return None;
        }
        Some(Self { file, all, page_bytes, is_cut })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Segment> {
        self.all.iter()
    }

    pub fn is_cut(&self) -> bool {
        self.is_cut
    }

    pub fn overlaps(&self, range: &Range<Address>) -> bool {
        self.first_ending_after(range.start).is_some_and(|segment| segment.range.start < range.end)
    }

    /// Returns as much of the start of a range as the file has in one segment.
    pub fn stored(&self, range: &Range<Address>) -> Range<Address> {
        match self.first_ending_after(range.start) {
            Some(segment) if segment.range.start <= range.start => {
                segment.range.start.span(segment.stored_bytes).overlap(range)
            }
            _ => Range::default(),
        }
    }

    /// Adds the pages of one segment that are not all zeros. The file's holes are not read.
    pub fn add_pages_in_use(&self, range: &Range<Address>, pages: &mut Runs) -> io::Result<()> {
        let Some(segment) = self.first_ending_after(range.start) else { return Ok(()) };
        let mut rest = self.stored(range);
        let mut buffer = vec![0; rest.bytes().min(READ_BYTES) as usize];
        let zeros = vec![0; self.page_bytes as usize];
        while !rest.is_empty() {
            let offset = segment.offset_of(rest.start);
            let data_offset = match lseek(&self.file, offset as i64, Whence::SeekData) {
                Err(Errno::ENXIO) => break,
                found => found? as u64,
            };
            let hole = rest.start.span(data_offset - offset);
            rest.start = hole.end.align_down(self.page_bytes);
            let bytes = &mut buffer[..rest.bytes().min(READ_BYTES) as usize];
            self.file.read_exact_at(bytes, segment.offset_of(rest.start))?;
            for page in bytes.chunks(zeros.len()) {
                if page != zeros {
                    pages.push(rest.start.span(self.page_bytes));
                }
                rest.start += self.page_bytes;
            }
        }
        Ok(())
    }

    fn first_ending_after(&self, address: Address) -> Option<&Segment> {
        self.all.get(self.all.partition_point(|segment| segment.range.end <= address))
    }
}

impl Memory for Segments {
    fn read_some(&self, address: Address, bytes: &mut [u8]) -> io::Result<usize> {
        let stored = self.stored(&address.span(bytes.len() as u64));
        match self.first_ending_after(address) {
            Some(segment) if !stored.is_empty() => {
                self.file.read_at(&mut bytes[..stored.bytes() as usize], segment.offset_of(address))
            }
            _ => Err(io::Error::from_raw_os_error(libc::EIO)),
        }
    }
}
