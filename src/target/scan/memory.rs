//! Reads only the pages that a process has written, so that what it merely reserves costs nothing.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

const PAGE: u64 = 4096;
/// The most that is read at once.
const WINDOW: u64 = 256 << 10;
/// The most address space that is asked about at once.
const PAGEMAP_WINDOW: u64 = 16 << 20;

const PRESENT_OR_SWAPPED: u64 = 3 << 62;
/// A file's page or a shared one, rather than a private copy.
const FILE_OR_SHARED: u64 = 1 << 61;

/// Unlike ptrace and `process_vm_readv`, these files are not what seccomp profiles forbid.
pub struct Memory {
    bytes: File,
    pagemap: File,
}

impl Memory {
    pub fn open(tid: u32) -> io::Result<Self> {
        Ok(Self {
            bytes: File::options().read(true).write(true).open(format!("/proc/{tid}/mem"))?,
            pagemap: File::open(format!("/proc/{tid}/pagemap"))?,
        })
    }

    pub fn words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        let mut bytes = [[0; 8]; N];
        self.bytes.read_exact_at(bytes.as_flattened_mut(), address).ok()?;
        Some(bytes.map(u64::from_le_bytes))
    }

    pub fn write(&self, address: u64, byte: u8) -> io::Result<()> {
        self.bytes.write_all_at(&[byte], address)
    }

    /// A reader that reports only values within `wanted`.
    pub fn reader(&self, wanted: Range<u64>) -> Reader<'_> {
        Reader { memory: self, wanted, pages: Window::default(), words: Window::default() }
    }
}

/// Some consecutive words of a file.
#[derive(Default)]
struct Window {
    first: u64,
    words: Vec<[u8; 8]>,
}

impl Window {
    /// The words from `index` on; at most `count` are read if they are not at hand.
    fn from(&mut self, file: &File, index: u64, count: impl FnOnce() -> u64) -> io::Result<&[[u8; 8]]> {
        if !(self.first..self.first + self.words.len() as u64).contains(&index) {
            self.first = index;
            self.words.resize(count() as usize, [0; 8]);
            let bytes =
                file.read_at(self.words.as_flattened_mut(), index * 8).inspect_err(|_| self.words.clear())?;
            self.words.truncate(bytes / 8);
        }
        let words = &self.words[(index - self.first) as usize..];
        // Both files read as empty once the process is gone.
        if words.is_empty() { Err(io::Error::from_raw_os_error(libc::ESRCH)) } else { Ok(words) }
    }
}

pub struct Reader<'a> {
    memory: &'a Memory,
    wanted: Range<u64>,
    pages: Window,
    words: Window,
}

impl Reader<'_> {
    /// Visits the address and value of each aligned word that may be a pointer. Neighbouring ranges
    /// share their reads.
    #[inline]
    pub fn pointers(
        &mut self,
        range: Range<u64>,
        shared: bool,
        mut visit: impl FnMut(u64, u64),
    ) -> io::Result<()> {
        let wanted = self.wanted.clone();
        self.words(range, shared, |address, value| {
            if wanted.contains(&value) {
                visit(address, value)
            }
        })
    }

    pub fn word(&mut self, address: u64) -> Option<u64> {
        let mut word = None;
        self.words(address..address.checked_add(8)?, false, |_, value| word = Some(value)).ok().and(word)
    }

    #[inline]
    fn words(&mut self, range: Range<u64>, shared: bool, mut visit: impl FnMut(u64, u64)) -> io::Result<()> {
        let written = |entry: &[u8; 8]| {
            let entry = u64::from_le_bytes(*entry);
            entry & PRESENT_OR_SWAPPED != 0 && (shared || entry & FILE_OR_SHARED == 0)
        };
        let (mut address, end) = (range.start.next_multiple_of(8), range.end & !7);
        while address < end {
            let ahead = (end - address).clamp(WINDOW, PAGEMAP_WINDOW) / PAGE;
            let pages = self.pages.from(&self.memory.pagemap, address / PAGE, || ahead)?;
            if !written(&pages[0]) {
                address =
                    (address / PAGE + pages.iter().take_while(|entry| !written(entry)).count() as u64) * PAGE;
                continue;
            }
            let run = || {
                pages.iter().take((WINDOW / PAGE) as usize).take_while(|entry| written(entry)).count() as u64
            };
            let words = match self
                .words
                .from(&self.memory.bytes, address / 8, || (run() * PAGE - address % PAGE) / 8)
            {
                // A device's memory, say.
                Err(error) if error.raw_os_error() == Some(libc::EIO) => &[[0; 8]],
                words => words?,
            };
            for word in &words[..words.len().min(((end - address) / 8) as usize)] {
                visit(address, u64::from_le_bytes(*word));
                address += 8;
            }
        }
        Ok(())
    }
}
