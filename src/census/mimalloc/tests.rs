use std::ops::Range;

use super::page::SLICE_BYTES;
use crate::address::Address;
use crate::census::{Census, HeapContents};
use crate::format::Doubt;
use crate::image::Image;
use crate::image::fake::FakeImage;

/// A segment, or in mimalloc 3 an arena.
const MEMORY: Address = Address(0x200_0000_0000);
const TABLE: Address = Address(0x7f00_0000_0000);
const TABLE_BYTES: u64 = 2 << 20;
const SUBMAP: Address = Address(TABLE.0 + TABLE_BYTES + SLICE_BYTES);
const SECRET: u64 = 0x1234_5678_9abc_def1;
const THREAD: u64 = 0x7e00_0000_0740;
const BLOCK_BYTES: u64 = 320;
const CAPACITY: u64 = 12;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Release {
    V2_0_9,
    V2_1_2,
    V2_2,
    V3_3,
    V3_4,
    V3_7,
}

const RELEASES: [Release; 6] =
    [Release::V2_0_9, Release::V2_1_2, Release::V2_2, Release::V3_3, Release::V3_4, Release::V3_7];

struct FakeMimalloc {
    fake: FakeImage,
    release: Release,
    heap: Address,
    pages: u64,
    last_record: Address,
}

impl FakeMimalloc {
    fn new(release: Release) -> Self {
        let mut fake = FakeImage::default();
        let variables = fake.load("/lib/libsome.so", Address(0x5000_0000_0000), 8192);
        fake.map(MEMORY.span(32 << 20)).map(TABLE.span(3 << 20)).thread(
            Address(THREAD),
            Address(THREAD),
            &[],
        );
        match release {
            Release::V2_0_9 | Release::V2_1_2 => {
                fake.store(MEMORY + 216, &[MEMORY.0 ^ SECRET, 512, 1, 0, 512, THREAD, 1]);
            }
            Release::V2_2 => {
                fake.store(MEMORY + 224, &[MEMORY.0 ^ SECRET, 0, 0, 512, 1, 0, 512, THREAD, 1]);
            }
            Release::V3_3 | Release::V3_4 | Release::V3_7 => {
                fake.store(MEMORY + 24, &[variables.start.0, 0, 512, 1]);
                fake.store(TABLE, &[TABLE.0 + TABLE_BYTES]).store(TABLE + 8 * (MEMORY.0 >> 29), &[SUBMAP.0]);
            }
        }
        let heap = variables.start + 64;
        fake.store(variables.start, &[SECRET, TABLE.0])
            .store(heap + 16, &[THREAD])
            .store(heap + 2848, &[THREAD]);
        Self { fake, release, heap, pages: 0, last_record: Address::NULL }
    }

    /// Links some of a page's blocks, and returns the list's head.
    fn list(&mut self, blocks: &[Range<Address>]) -> u64 {
        blocks.iter().fold(0, |next, block| {
            self.fake.store(block.start, &[next]);
            block.start.0
        })
    }

    /// Adds a page whose blocks 0 to 2 are free, 3 lately freed, 4 and 5 freed by another thread, and the rest in
    /// use. Returns them all.
    fn page(&mut self) -> Vec<Range<Address>> {
        self.pages += 1;
        let slice = MEMORY + self.pages * SLICE_BYTES;
        let first = slice + if self.release == Release::V2_0_9 { 384 } else { BLOCK_BYTES };
        let blocks = Vec::from_iter(
            first.steps(BLOCK_BYTES).take(CAPACITY as usize).map(|start| start.span(BLOCK_BYTES)),
        );
        let [free, lately, others] = [0..3, 3..4, 4..6].map(|part| self.list(&blocks[part]));
        let others = others | 1;
        let used = CAPACITY - 4;
        let counts = CAPACITY | ((slice + SLICE_BYTES - first) / BLOCK_BYTES) << 16;
        let origin = self.pages | 1 << 32;
        let in_arena = MEMORY + 4096 + self.pages * 128;
        let (record, words): (Address, &[u64]) = match self.release {
            Release::V2_0_9 | Release::V2_1_2 => (
                MEMORY + 264 + self.pages * 80,
                &[1, counts << 16, free, used | BLOCK_BYTES << 32, lately, others, self.heap.0],
            ),
            Release::V2_2 => (
                MEMORY + 288 + self.pages * 96,
                &[1, counts << 16, free, lately, used, BLOCK_BYTES, first.0, others, self.heap.0],
            ),
            Release::V3_3 => (
                in_arena,
                &[
                    THREAD,
                    free,
                    used | counts << 16,
                    lately,
                    others,
                    BLOCK_BYTES,
                    first.0,
                    0,
                    0,
                    0,
                    0,
                    0,
                    MEMORY.0,
                    origin,
                ],
            ),
            Release::V3_4 => (
                in_arena,
                &[
                    THREAD,
                    free,
                    used | counts << 16,
                    lately,
                    others,
                    BLOCK_BYTES,
                    (first - in_arena) / 8,
                    0,
                    0,
                    0,
                    0,
                    MEMORY.0,
                    origin,
                ],
            ),
            Release::V3_7 => (
                in_arena,
                &[
                    THREAD,
                    first.0,
                    free,
                    lately,
                    BLOCK_BYTES,
                    used,
                    0,
                    counts,
                    others,
                    0,
                    0,
                    0,
                    0,
                    MEMORY.0,
                    origin,
                ],
            ),
        };
        self.fake.store(record, words);
        match self.release {
            Release::V2_0_9 | Release::V2_1_2 => self.fake.store(MEMORY + 208, &[self.pages]),
            Release::V2_2 => self.fake.store(MEMORY + 216, &[self.pages]),
            _ => self.fake.store(SUBMAP + 8 * (slice.0 >> 16 & 8191), &[record.0]),
        };
        self.last_record = record;
        blocks
    }
}

#[track_caller]
fn census_of(image: &Image) -> Census {
    let mut all = super::take(image);
    assert_eq!(all.len(), 1);
    all.remove(0)
}

fn blocks_of(census: &Census) -> Vec<Range<Address>> {
    census.blocks.iter().collect()
}

#[test]
fn the_blocks_are_those_on_no_list() {
    for release in RELEASES {
        let mut mimalloc = FakeMimalloc::new(release);
        let pages = [mimalloc.page(), mimalloc.page()];
        let census = census_of(&mimalloc.fake.image());
        assert_eq!(blocks_of(&census), [&pages[0][6..], &pages[1][6..]].concat(), "{release:?}");
        assert_eq!(census.doubts, []);
        assert_eq!(census.heap_at(pages[0][0].start).unwrap().cached_bytes, 2 * BLOCK_BYTES);
        assert_eq!(census.heap_at(mimalloc.last_record).unwrap().contents, HeapContents::Metadata);
        assert_eq!(census.heap_at(MEMORY + (20 << 20)).unwrap().contents, HeapContents::Freed, "{release:?}");
    }
}

#[test]
fn blocks_that_wait_in_their_heaps_list_are_free() {
    for (release, offset) in [(Release::V2_0_9, 2840), (Release::V2_2, 8)] {
        let mut mimalloc = FakeMimalloc::new(release);
        let blocks = mimalloc.page();
        let head = mimalloc.list(&blocks[6..8]);
        mimalloc.fake.store(mimalloc.heap + offset, &[head, THREAD]);
        assert_eq!(blocks_of(&census_of(&mimalloc.fake.image())), blocks[8..]);
    }
}

#[test]
fn a_list_that_leaves_its_page_breaks_that_page_alone() {
    for release in RELEASES {
        let mut mimalloc = FakeMimalloc::new(release);
        let [sound, damaged] = [mimalloc.page(), mimalloc.page()];
        mimalloc.fake.store(damaged[1].start, &[0x4141_4141]);
        let census = census_of(&mimalloc.fake.image());
        assert_eq!(blocks_of(&census), sound[6..]);
        assert!(census.is_broken_at(damaged[0].start));
        assert!(matches!(census.doubts[..], [Doubt::BrokenRecord { .. }]));
    }
}

#[test]
fn lists_may_share_blocks_only_while_a_thread_is_joining_them() {
    let mut mimalloc = FakeMimalloc::new(Release::V3_3);
    let blocks = mimalloc.page();
    mimalloc.fake.store(blocks[3].start, &[blocks[2].start.0]);
    let mut image = mimalloc.fake.image();
    assert!(census_of(&image).is_broken_at(blocks[0].start));
    image.threads[0].is_waiting = false;
    image.threads[0].registers = vec![mimalloc.last_record.0];
    assert_eq!(blocks_of(&census_of(&image)), blocks[6..]);
}

#[test]
fn a_build_that_encodes_its_lists_is_named_and_not_counted() {
    for release in RELEASES {
        let mut mimalloc = FakeMimalloc::new(release);
        let blocks = mimalloc.page();
        for block in &blocks[..6] {
            mimalloc.fake.store(block.start, &[SECRET]);
        }
        let census = census_of(&mimalloc.fake.image());
        assert!(census.has_abstention() && census.blocks.count() == 0, "{release:?}");
        assert!(census.is_broken_at(blocks[0].start));
    }
}

#[test]
fn no_damage_to_a_record_makes_a_panic_or_blocks_that_overlap() {
    let mut random = 1u64;
    for round in 0..300 {
        let mut mimalloc = FakeMimalloc::new(RELEASES[round % RELEASES.len()]);
        for _ in 0..4 {
            mimalloc.page();
        }
        random = random.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        mimalloc.fake.store_bytes(mimalloc.last_record - 96 + (random >> 32) % 192, &[(random >> 24) as u8]);
        let blocks = blocks_of(&census_of(&mimalloc.fake.image()));
        assert!(blocks.array_windows().all(|[one, next]| one.end <= next.start), "round {round}");
    }
}
