//! Images that tests make up.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::{Backing, Image, Memory, Modules, Region, Runs, Thread};
use crate::address::{Address, AddressRange};
use crate::arch::native::PROCESSOR;
use crate::cfi::FrameState;

const PAGE_BYTES: u64 = 4096;

/// Builds an image. A page counts as written once something is stored in it, and all other pages read as zeros.
#[derive(Clone, Default)]
pub struct FakeImage {
    regions: Vec<Region>,
    pages: BTreeMap<Address, Vec<u8>>,
    threads: Vec<Thread>,
}

impl FakeImage {
    /// Adds private, writable memory.
    pub fn map(&mut self, range: Range<Address>) -> &mut Self {
        self.add_region(range, "", 0)
    }

    /// Adds a library that has a page of headers at `start`, followed by its variables. Returns their addresses.
    pub fn load(&mut self, path: &str, start: Address, variable_bytes: u64) -> Range<Address> {
        const LOAD: u64 = 1;
        const READABLE: u64 = 4 << 32;
        const WRITABLE: u64 = 2 << 32;
        let variables = (start + PAGE_BYTES).span(variable_bytes.next_multiple_of(PAGE_BYTES));
        self.add_region(start.span(PAGE_BYTES), path, 0).add_region(variables.clone(), path, PAGE_BYTES);
        // These are the words of the ELF header of a shared object, which two program headers follow.
        let file_header = [0x0001_0102_464c_457f, 0, 0x1_003e_0003, 0, 64, 0, 0x38_0040_0000_0000, 2];
        let first_page = [LOAD | READABLE, 0, 0, 0, PAGE_BYTES, PAGE_BYTES, PAGE_BYTES];
        let size = variables.bytes();
        let data = [LOAD | READABLE | WRITABLE, PAGE_BYTES, PAGE_BYTES, PAGE_BYTES, size, size, PAGE_BYTES];
        self.store(start, &[&file_header[..], &first_page, &data].concat());
        variables
    }

    pub fn store(&mut self, address: Address, words: &[u64]) -> &mut Self {
        self.store_bytes(address, &Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes())))
    }

    pub fn store_bytes(&mut self, address: Address, bytes: &[u8]) -> &mut Self {
        for (place, &byte) in address.steps(1).zip(bytes) {
            let start = place.align_down(PAGE_BYTES);
            let page = self.pages.entry(start).or_insert_with(|| vec![0; PAGE_BYTES as usize]);
            page[(place - start) as usize] = byte;
        }
        self
    }

    /// Adds a thread that waits, with these words in its registers.
    pub fn thread(
        &mut self,
        thread_pointer: Address,
        stack_pointer: Address,
        registers: &[u64],
    ) -> &mut Self {
        self.threads.push(Thread {
            thread_pointer,
            lowest_in_use: stack_pointer,
            is_on_own_stack: true,
            is_waiting: true,
            futex: None,
            registers: registers.to_vec(),
            innermost: FrameState::new(0, [(PROCESSOR.abi.stack_pointer, stack_pointer.0)]),
        });
        self
    }

    pub fn image(&self) -> Image {
        let mut fake = self.clone();
        let mut written = Runs::default();
        for start in fake.pages.keys() {
            written.push(start.span(PAGE_BYTES));
        }
        fake.regions.sort_by_key(|region| region.range.start);
        for region in &mut fake.regions {
            region.resident = written.bytes_within(region.range.clone());
            region.anonymous = region.resident;
        }
        Image {
            processor: &PROCESSOR,
            page_bytes: PAGE_BYTES,
            modules: Modules::find(&fake, &fake.regions, PAGE_BYTES, "".into(), Arc::new(|_, _| None)),
            regions: fake.regions.clone(),
            resident: written.clone(),
            written,
            threads: fake.threads.clone(),
            kept_by_kernel: Vec::new(),
            doubts: Vec::new(),
            memory: Box::new(fake),
        }
    }

    fn add_region(&mut self, range: Range<Address>, name: &str, file_offset: u64) -> &mut Self {
        self.regions.push(Region {
            range,
            backing: Backing::of(name.as_ref(), false),
            is_writable: true,
            is_executable: false,
            may_be_written: true,
            name: name.into(),
            file_offset,
            resident: 0,
            anonymous: 0,
            huge: 0,
        });
        self
    }
}

impl Memory for FakeImage {
    fn read_some(&self, address: Address, bytes: &mut [u8]) -> io::Result<usize> {
        if !self.regions.iter().any(|region| region.range.contains(&address)) {
            return Err(io::Error::from_raw_os_error(libc::EIO));
        }
        let start = address.align_down(PAGE_BYTES);
        let offset = (address - start) as usize;
        let length = bytes.len().min(PAGE_BYTES as usize - offset);
        match self.pages.get(&start) {
            Some(page) => bytes[..length].copy_from_slice(&page[offset..offset + length]),
            None => bytes[..length].fill(0),
        }
        Ok(length)
    }
}
