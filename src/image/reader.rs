//! Goes through an image's written pages in order of address, in large reads.

use std::io;
use std::ops::Range;

use super::Image;
use crate::address::{Address, AddressRange};

/// The most that is read at once. This much stays in the processor's cache.
const WINDOW_BYTES: u64 = 128 << 10;
/// When the next header is further away than this, the blocks are large and a whole window would be wasted.
const LONG_SKIP_BYTES: u64 = 8 << 10;
/// What is read after such a long skip.
const SMALL_WINDOW_BYTES: u64 = 256;

/// Eight bytes as they lie in memory.
pub type Word = [u8; 8];

/// A window that moves through an image, so that neighbouring ranges are served by one read.
pub struct ImageReader<'a> {
    image: &'a Image,
    /// The addresses that `words` holds.
    window: Range<Address>,
    words: Vec<Word>,
}

impl<'a> ImageReader<'a> {
    pub fn new(image: &'a Image) -> Self {
        Self { image, window: Range::default(), words: vec![[0; 8]; WINDOW_BYTES as usize / 8] }
    }

    /// Calls `visit` with the address and the aligned words of each written part of a range.
    #[inline]
    pub fn read(&mut self, range: Range<Address>, mut visit: impl FnMut(Address, &[Word])) -> io::Result<()> {
        let mut address = range.start.align_up(8);
        let end = range.end.align_down(8);
        while address < end {
            if !self.window.contains(&address) {
                let Some(run) = self.image.written.next_from(address).filter(|run| run.start < end) else {
                    break;
                };
                self.move_to(run)?;
                address = self.window.start;
            }
            let stop = end.min(self.window.end);
            visit(address, &self.words[self.index_of(address)..self.index_of(stop)]);
            address = stop;
        }
        Ok(())
    }

    /// Reads the two words at a multiple of 16, such as a chunk's header. A page that was never written has zeros.
    #[inline]
    pub fn pair(&mut self, address: Address) -> io::Result<[u64; 2]> {
        let address = address.align_down(16);
        if !self.has_pair(address) {
            self.move_to_header(address)?;
            if !self.has_pair(address) {
                return Ok([0; 2]);
            }
        }
        let index = self.index_of(address);
        Ok([self.words[index], self.words[index + 1]].map(u64::from_le_bytes))
    }

    #[inline]
    fn has_pair(&self, address: Address) -> bool {
        self.window.contains(&address) && self.window.end - address >= 16
    }

    #[inline]
    fn index_of(&self, address: Address) -> usize {
        (address - self.window.start) as usize / 8
    }

    /// Moves the window to begin at `address`, unless that page was never written.
    #[inline(never)]
    fn move_to_header(&mut self, address: Address) -> io::Result<()> {
        let is_near = self.window.end.span(LONG_SKIP_BYTES).contains(&address);
        let wanted = address.span(if is_near { WINDOW_BYTES } else { SMALL_WINDOW_BYTES });
        match self.image.written.within(wanted).next() {
            Some(run) if run.start == address => self.move_to(run),
            _ => Ok(()),
        }
    }

    /// Fills the window from the start of a run of written pages.
    #[inline(never)]
    fn move_to(&mut self, run: Range<Address>) -> io::Result<()> {
        let wanted = run.bytes().min(WINDOW_BYTES) as usize;
        let bytes = &mut self.words.as_flattened_mut()[..wanted];
        let length = match self.image.memory().read_some(run.start, bytes) {
            // The memory reads as empty once the process is gone.
            Ok(0..8) => return Err(io::Error::from_raw_os_error(libc::ESRCH)),
            // A page that the program itself could not read holds nothing.
            Err(error) if error.raw_os_error() == Some(libc::EIO) => {
                let rest_of_page = (run.start + 1).align_up(self.image.page_bytes()) - run.start;
                let length = wanted.min(rest_of_page as usize);
                bytes[..length].fill(0);
                length
            }
            length => length?,
        };
        let whole_words = length as u64 / 8;
        self.window = run.start.span(whole_words * 8);
        Ok(())
    }
}
