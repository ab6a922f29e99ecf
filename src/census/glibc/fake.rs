//! A made-up process with one arena of glibc's, for tests.

use std::ops::Range;

use crate::address::Address;
use crate::image::Image;
use crate::image::fake::FakeImage;

const LIBC: Address = Address(0x7f00_0000_0000);
const HEAP: Address = Address(0x5500_0000_0000);
const HEAP_BYTES: u64 = 1 << 20;
const STACK: Address = Address(0x7e00_0000_0000);
const THREAD_POINTER: Address = Address(0x7d00_0000_1000);
const CACHE_BINS: u64 = 64;

pub struct FakeMalloc {
    pub memory: FakeImage,
    /// A page of the program's own variables.
    pub globals: Range<Address>,
    pub arena: Address,
    /// Since glibc 2.43 there are no fast bins.
    has_fast_bins: bool,
    top: Address,
    cache: Address,
    mapped_chunks: u64,
    mapped_bytes: u64,
}

impl FakeMalloc {
    pub fn new(has_fast_bins: bool) -> Self {
        let mut memory = FakeImage::default();
        let arena = memory.load("/lib/libc.so.6", LIBC, 4096).start + 256;
        let globals = memory.load("/bin/app", Address(0x5400_0000_0000), 4096);
        memory.map(HEAP.span(HEAP_BYTES)).map(STACK.span(4096)).map((THREAD_POINTER - 4096).span(8192));
        let mut fake = Self {
            memory,
            globals,
            arena,
            has_fast_bins,
            top: HEAP,
            cache: HEAP,
            mapped_chunks: 0,
            mapped_bytes: 0,
        };
        fake.cache = fake.allocate(CACHE_BINS * 10);
        // The thread's vector has one module, whose first thread-local is the cache.
        let vector = THREAD_POINTER + 3072;
        let thread_locals = THREAD_POINTER - 3072;
        fake.memory
            .store(THREAD_POINTER, &[vector.0, vector.0])
            .store(vector - 16, &[1, 0, 0, 0, thread_locals.0]);
        fake.memory.store(thread_locals, &[fake.cache.0]);
        fake
    }

    /// Adds the thread. Returns the lowest address of its stack that is in use.
    pub fn start_thread(&mut self, registers: &[u64]) -> Address {
        self.memory.thread(THREAD_POINTER, STACK + 2048, registers);
        STACK + 2048
    }

    pub fn allocate(&mut self, size: u64) -> Address {
        let chunk_bytes = (size + 8).next_multiple_of(16).max(32);
        self.memory.store(self.top + 8, &[chunk_bytes | 1]);
        self.top += chunk_bytes;
        self.top - chunk_bytes + 16
    }

    /// Makes these blocks of 24 bytes the first list of the thread's cache.
    pub fn cache(&mut self, blocks: &[Address], is_mangled: bool) {
        self.memory
            .store(self.cache, &[blocks.len() as u64])
            .store(self.cache + CACHE_BINS * 2, &[blocks[0].0]);
        self.link(blocks, 0, is_mangled);
    }

    /// Makes these blocks the first fast bin.
    pub fn fast_bin(&mut self, blocks: &[Address], is_mangled: bool) {
        self.memory.store(self.arena + 16, &[blocks[0].0 - 16]);
        self.link(blocks, 16, is_mangled);
    }

    /// Adds a mapping that is one chunk, and returns its block, which begins at `block_offset`. malloc's total of
    /// mapped bytes is made too large by `drift`.
    pub fn map_chunk(&mut self, mapping: Range<Address>, block_offset: u64, drift: u64) -> Address {
        let bytes = mapping.end - mapping.start;
        let offset = block_offset - 16;
        // The outer header of an aligned block keeps the size that the mapping had at first.
        self.memory.map(mapping.clone()).store(mapping.start, &[0, (bytes / 2) | 2]);
        self.memory.store(mapping.start + offset, &[offset, (bytes - offset) | 2]);
        self.mapped_chunks += 1;
        self.mapped_bytes += bytes + drift;
        mapping.start + block_offset
    }

    /// Writes the arena and malloc's parameters, and returns the finished image.
    pub fn image(&mut self) -> Image {
        let top_field = self.arena + if self.has_fast_bins { 96 } else { 8 };
        self.memory
            .store(top_field, &[self.top.0])
            .store(self.top + 8, &[(HEAP + HEAP_BYTES - self.top) | 1]);
        for bin in (top_field + 16).steps(16).take(127) {
            self.memory.store(bin, &[bin.0 - 16; 2]);
        }
        // The ring of arenas has only this one. Then come the next free arena, the threads, and the system bytes.
        self.memory.store(top_field + 2064, &[self.arena.0, 0, 1, HEAP_BYTES]);
        let counts = self.mapped_chunks << 32;
        let parameters = [counts, 0, 0, self.mapped_bytes, self.mapped_bytes, HEAP.0, CACHE_BINS, 1032, 7];
        self.memory.store(self.arena - 128, &parameters);
        self.memory.image()
    }

    /// Makes the blocks a list, whose links point `header` bytes before each block.
    fn link(&mut self, blocks: &[Address], header: u64, is_mangled: bool) {
        for (index, &block) in blocks.iter().enumerate() {
            let link = blocks.get(index + 1).map_or(0, |next| next.0 - header);
            self.memory.store(block, &[if is_mangled { link ^ block.0 >> 12 } else { link }]);
        }
    }
}
