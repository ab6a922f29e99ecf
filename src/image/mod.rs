//! A process's memory at one instant, with its threads and modules. It can be read any number of times.
//!
//! An image is taken from a running process (`live`) or from a core file (`core_file`), or is made up by a test
//! (`fake`). Code that reads an image need not know which.

mod cache;
pub mod core_file;
#[cfg(test)]
pub mod fake;
pub mod live;
mod modules;
mod reader;
mod region;
mod runs;
mod thread;
mod unwind;

use std::io;
use std::ops::Range;

pub use cache::PageCache;
pub use modules::{Module, Modules};
pub use reader::{ImageReader, Word};
pub use region::{Backing, Region};
pub use runs::Runs;
pub use thread::Thread;
pub use unwind::StackFrame;

use crate::address::{Address, AddressRange};
use crate::arch::Processor;
use crate::format::Doubt;

/// Where an image's bytes come from.
pub trait Memory: Send + Sync {
    /// Fills the start of `bytes`, and returns how many bytes it has filled. The error `EIO` means that the first
    /// page cannot be read. Any other error means that nothing can be read any longer.
    fn read_some(&self, address: Address, bytes: &mut [u8]) -> io::Result<usize>;

    /// Calls `visit` with the pieces of a shared region that lie outside its written pages. Shared memory keeps its
    /// contents even in pages that the process has not mapped in. Returns whether all such pieces could be read.
    fn read_absent(
        &self,
        _region: &Region,
        _written: &Runs,
        _visit: &mut dyn FnMut(Address, &[Word]),
    ) -> bool {
        true
    }
}

/// A process's memory, threads and modules at one instant.
pub struct Image {
    memory: Box<dyn Memory>,
    pub processor: &'static Processor,
    page_bytes: u64,
    /// The mappings, in order of address.
    pub regions: Vec<Region>,
    /// The pages that may hold a pointer. Memory that the process has merely reserved is not among them.
    pub written: Runs,
    /// The written pages that count toward the resident size.
    pub resident: Runs,
    pub threads: Vec<Thread>,
    pub modules: Modules,
    /// Words that the program has given the kernel to keep, such as the data of an `epoll` event.
    pub kept_by_kernel: Vec<u64>,
    /// The reasons for which the image lacks memory that could hold pointers.
    pub doubts: Vec<Doubt>,
}

/// The memory of an image whose process has been let go.
struct Gone;

impl Memory for Gone {
    fn read_some(&self, _: Address, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::from_raw_os_error(libc::ESRCH))
    }
}

impl Image {
    pub fn page_bytes(&self) -> u64 {
        self.page_bytes
    }

    pub fn memory(&self) -> &dyn Memory {
        &*self.memory
    }

    /// Makes every later read fail, so that nothing mistakes the bytes of a later instant for those of the image.
    fn close_memory(&mut self) {
        self.memory = Box::new(Gone);
    }

    pub fn region_at(&self, address: Address) -> Option<&Region> {
        region::find(&self.regions, address)
    }

    /// Fills `bytes` from an address. Returns `None` unless all of them can be read.
    pub fn read(&self, address: Address, bytes: &mut [u8]) -> Option<()> {
        if read_up_to(self.memory(), address, bytes) == bytes.len() {
            return Some(());
        }
        // A core file leaves out the code and the constants, but the modules' files have them.
        if self.region_at(address)?.is_writable {
            return None;
        }
        let in_file = self.modules.at(address)?.file_bytes_from(address)?;
        bytes.copy_from_slice(in_file.get(..bytes.len())?);
        Some(())
    }

    pub fn bytes(&self, range: Range<Address>) -> Option<Vec<u8>> {
        let mut bytes = vec![0; usize::try_from(range.bytes()).ok()?];
        self.read(range.start, &mut bytes)?;
        Some(bytes)
    }

    pub fn word(&self, address: Address) -> Option<u64> {
        self.words(address).map(|[word]| word)
    }

    /// Reads the pointer that is stored at an address.
    pub fn pointer(&self, address: Address) -> Option<Address> {
        self.word(address).map(Address)
    }

    pub fn words<const N: usize>(&self, address: Address) -> Option<[u64; N]> {
        let mut words = [[0; 8]; N];
        self.read(address, words.as_flattened_mut())?;
        Some(words.map(u64::from_le_bytes))
    }

    /// Reads `count` words, or as many of them as can be read.
    pub fn words_up_to(&self, address: Address, count: usize) -> Vec<u64> {
        let mut words = vec![[0; 8]; count];
        let length = read_up_to(self.memory(), address, words.as_flattened_mut());
        words[..length / 8].iter().copied().map(u64::from_le_bytes).collect()
    }
}

/// Fills as much of `bytes` as can be read, and returns how much that is.
fn read_up_to(memory: &dyn Memory, address: Address, bytes: &mut [u8]) -> usize {
    let mut filled = 0;
    while filled < bytes.len() {
        match memory.read_some(address + filled as u64, &mut bytes[filled..]) {
            Ok(0) | Err(_) => break,
            Ok(length) => filled += length,
        }
    }
    filled
}
