//! Reads every block and every root once, and keeps the words that point into blocks.

mod collector;
mod outline;
mod repeats;
mod sieve;
mod tables;

use std::ops::Range;

use rangemap::RangeSet;

use self::collector::Collector;
use self::outline::Outline;
use self::repeats::Repeats;
use self::sieve::Sieve;
pub use self::sieve::{Pass, Wanted};
use self::tables::VtableFinder;
use super::heap::ScannedHeap;
use super::parallel;
use super::pointers::{Pointers, RootWord};
use super::room::Room;
use crate::address::Address;
use crate::format::{Doubt, ScanFailure};
use crate::image::{Image, ImageReader, Word};

/// A thread is given about this many bytes of blocks at a time.
const SHARE_BYTES: u64 = 16 << 20;

/// What a sweep keeps.
#[derive(Default)]
pub struct Swept {
    pub in_blocks: Pointers,
    /// These are in order of address, except that the ones from shared pages that are not mapped in come last.
    pub in_roots: Vec<RootWord>,
    pub doubts: Vec<Doubt>,
}

/// Finds the pointers in an image. The memory of the `agent` holds no roots, and neither do the allocator's own
/// memory and the dead parts of stacks.
pub fn sweep(
    image: &Image,
    heap: &ScannedHeap,
    agent: &RangeSet<Address>,
    pass: Pass,
    room: Room,
) -> Result<Swept, ScanFailure> {
    let outline = pass.outline(heap);
    let mut own = Sweeper::new(image, heap, pass, &outline, room);
    let mut helper = Sweeper::new(image, heap, pass, &outline, room);
    let mut swept = Swept::default();
    let mut next_block = 0;
    while next_block < heap.census.blocks.count() {
        let first_share = share_from(heap, next_block);
        let second_share = share_from(heap, first_share.end);
        next_block = second_share.end;
        let read_first = || own.read_blocks(first_share);
        let read_second = || helper.read_blocks(second_share.clone());
        let (first, second) = parallel::join(!second_share.is_empty(), read_first, read_second);
        swept.in_blocks.append(first?);
        swept.in_blocks.append(second?);
        own.room = room.after_pointers(swept.in_blocks.all.len())?;
        helper.room = own.room;
    }
    own.read_roots(&not_roots(image, heap, agent), &mut swept.in_roots)?;
    if let Pass::Odd(_) = pass {
        swept.doubts = own.read_absent_pages(&mut swept.in_roots);
    }
    Ok(swept)
}

/// Returns the memory that is known to hold no roots. All other memory is a root, which can hide a leak but can never
/// invent one.
fn not_roots(image: &Image, heap: &ScannedHeap, agent: &RangeSet<Address>) -> RangeSet<Address> {
    let memrecs = image.regions.iter().filter(|region| region.is_memrecs()).map(|region| &region.range);
    let heaps = heap.census.heaps.iter().map(|heap| &heap.range);
    let all =
        memrecs.chain(heaps).chain(&heap.census.own).chain(heap.threads.dead.iter()).chain(agent.iter());
    all.filter(|range| !range.is_empty()).cloned().collect()
}

/// Returns the blocks of one thread's share, which begins with the block `first`.
fn share_from(heap: &ScannedHeap, first: usize) -> Range<usize> {
    let blocks = &heap.census.blocks;
    let mut bytes = 0;
    let mut end = first;
    while end < blocks.count() && bytes < SHARE_BYTES {
        bytes += blocks.usable_size(end);
        end += 1;
    }
    first..end
}

/// What one thread needs to sweep.
struct Sweeper<'a> {
    image: &'a Image,
    heap: &'a ScannedHeap,
    reader: ImageReader<'a>,
    sieve: Sieve<'a>,
    tables: VtableFinder<'a>,
    repeats: Repeats,
    room: Room,
}

impl<'a> Sweeper<'a> {
    fn new(
        image: &'a Image,
        heap: &'a ScannedHeap,
        pass: Pass<'a>,
        outline: &'a Outline,
        room: Room,
    ) -> Self {
        Self {
            image,
            heap,
            reader: ImageReader::new(image),
            sieve: Sieve::new(heap, pass, outline),
            tables: VtableFinder::new(image),
            repeats: Repeats::new(heap.census.blocks.count()),
            room,
        }
    }

    fn read_blocks(&mut self, blocks: Range<usize>) -> Result<Pointers, ScanFailure> {
        let Self { heap, reader, sieve, tables, repeats, room, .. } = self;
        let mut collector = Collector::new(heap, tables, repeats, blocks.clone(), room.max_pointers());
        for block in blocks {
            let range = heap.census.blocks.range(block);
            // An unaligned pointer may begin in the word before the block.
            let offset_of =
                |place: Address| u32::try_from(place.max(range.start) - range.start).unwrap_or(u32::MAX);
            reader.read(range.clone(), |address, words| {
                if !sieve.is_first_pass() {
                    sieve.sift(address, words, |place, edge, _| {
                        collector.add_pointer(block, offset_of(place), edge, &[])
                    });
                    return;
                }
                if address == range.start {
                    collector.look_for_table(block, words);
                }
                sieve.find_candidates(address, words, |place, value, following| {
                    collector.add_candidate(block, offset_of(place), value, following);
                });
            })?;
        }
        let pointers = collector.finish();
        room.after_pointers(pointers.all.len())?;
        Ok(pointers)
    }

    /// Reads all written memory that is neither in a block nor among `not_roots`.
    fn read_roots(
        &mut self,
        not_roots: &RangeSet<Address>,
        kept: &mut Vec<RootWord>,
    ) -> Result<(), ScanFailure> {
        let blocks = &self.heap.census.blocks;
        for run in self.image.written.iter() {
            for part in not_roots.gaps(&run) {
                // Without a census, blocks lie among the roots.
                let mut address = blocks.at(part.start).map_or(part.start, |block| blocks.range(block).end);
                self.repeats.begin();
                for block in blocks.beginning_in(part.clone()).map(|block| blocks.range(block)) {
                    self.read_root(address..block.start, kept)?;
                    address = block.end;
                }
                self.read_root(address..part.end, kept)?;
            }
        }
        Ok(())
    }

    fn read_root(&mut self, range: Range<Address>, kept: &mut Vec<RootWord>) -> Result<(), ScanFailure> {
        let Self { reader, sieve, tables, repeats, room, .. } = self;
        let max = room.max_roots();
        reader.read(range, |address, words| {
            sieve.sift(address, words, |address, edge, following| {
                if kept.len() <= max && repeats.admits(edge) {
                    kept.push(RootWord { address, edge, table: tables.beside(following) });
                }
            })
        })?;
        if kept.len() > max { Err(room.exceeded()) } else { Ok(()) }
    }

    /// Reads the shared pages that the process has not mapped in. Returns a doubt for each region that could not be
    /// read whole.
    fn read_absent_pages(&mut self, kept: &mut Vec<RootWord>) -> Vec<Doubt> {
        let mut doubts = Vec::new();
        for region in self.image.regions.iter().filter(|region| region.is_shared_data()) {
            self.repeats.begin();
            let mut visit = |address: Address, words: &[Word]| {
                self.sieve.sift_unseen(address, words, |address, edge, _| {
                    if self.repeats.admits(edge) {
                        kept.push(RootWord { address, edge, table: None });
                    }
                })
            };
            if !self.image.memory().read_absent(region, &self.image.written, &mut visit) {
                doubts.push(Doubt::SharedMemoryUnread { name: region.name.to_string_lossy().into_owned() });
            }
        }
        doubts
    }
}
