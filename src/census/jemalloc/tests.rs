use std::ops::Range;

use super::layout::{BuildLayout, Release};
use crate::address::Address;
use crate::census::libc_threads::LibcThreads;
use crate::census::{Census, HeapContents};
use crate::format::Doubt;
use crate::image::Image;
use crate::image::fake::FakeImage;

const PAGE: u64 = 4096;
const METADATA: Address = Address(0x7f00_0000_0000);
const LEAF: Address = Address(METADATA.0 + 0x1_0040);
const PAGES: Address = Address(0x7f00_0100_0000);
const THREAD_POINTER: Address = Address(0x7e00_0001_0000);
const CACHE: Address = Address(THREAD_POINTER.0 - 2048);
const STACK_SLOTS: u64 = 4;
const DIRTY: u64 = 1;

const LAYOUTS: [BuildLayout; 4] = [
    BuildLayout { release: Release::Since5_3, quantum: 16 },
    BuildLayout { release: Release::Since5_3, quantum: 8 },
    BuildLayout { release: Release::Before5_3, quantum: 16 },
    BuildLayout { release: Release::Before5_3, quantum: 8 },
];

/// One copy of jemalloc, with pages of 4 KiB and a tree of two levels.
struct FakeJemalloc {
    fake: FakeImage,
    layout: BuildLayout,
    next_page: Address,
    last_record: Address,
}

impl FakeJemalloc {
    fn new(layout: BuildLayout) -> Self {
        let mut fake = FakeImage::default();
        let variables = fake.load("/lib/libsome.so", Address(0x5000_0000_0000), 3 << 20);
        fake.map(METADATA.span(4 << 20))
            .map(PAGES.span(16 << 20))
            .map((THREAD_POINTER - 0x1_0000).span(0x2_0000));
        let classless = 0xfff | u64::from(layout.class_count()) << layout.class_shift();
        fake.store(METADATA, &[4 << 20, 0, classless, METADATA.0 + (3 << 20), 1 << 20]);
        // Another variable points into the metadata too, and the root follows it.
        fake.store(variables.start, &[METADATA.0])
            .store(variables.start + 120 + 8 * (PAGES.0 >> 30), &[LEAF.0]);
        fake.thread(THREAD_POINTER, THREAD_POINTER - 0x3000, &[]);
        Self { fake, layout, next_page: PAGES, last_record: METADATA + 0x2000 }
    }

    fn class_of(&self, bytes: u64) -> u64 {
        self.layout.classes_below(bytes).into()
    }

    /// Adds an extent with its record and its entries in the tree. Returns the address that is `offset` bytes into it.
    fn extent(&mut self, bytes: u64, offset: u64, class: u64, other_bits: u64, is_slab: bool) -> Address {
        let start = self.next_page;
        self.next_page += bytes;
        self.last_record += 128;
        self.fake.store(
            self.last_record,
            &[class << self.layout.class_shift() | other_bits, start.0 + offset, bytes | 7],
        );
        for page in [start, self.next_page - PAGE] {
            let entry = class << 48 | self.last_record.0 | u64::from(is_slab);
            self.fake.store(LEAF + 8 * (page.0 >> 12 & 0x3ffff), &[entry]);
        }
        start + offset
    }

    /// A slab of one page, whose first `in_use` regions are in use. Returns their blocks.
    fn slab(&mut self, size: u64, in_use: u64) -> Vec<Range<Address>> {
        let regions = PAGE / size;
        let free_bits = (regions - in_use) << (self.layout.class_shift() + 8);
        let start = self.extent(PAGE, 0, self.class_of(size), free_bits, true);
        let mut bitmap = [0; 8];
        for region in in_use..regions {
            bitmap[region as usize / 64] |= 1 << (region % 64);
        }
        self.fake.store(self.last_record + 64, &bitmap);
        start.steps(size).take(in_use as usize).map(|region| region.span(size)).collect()
    }

    fn large(&mut self, size: u64, offset: u64) -> Range<Address> {
        self.extent(size + PAGE, offset, self.class_of(size), 0, false).span(size)
    }

    fn dirty(&mut self, bytes: u64) -> Range<Address> {
        let state_shift = if self.layout.release == Release::Before5_3 { 16 } else { 17 };
        self.extent(bytes, 0, self.layout.class_count().into(), DIRTY << state_shift, false).span(bytes)
    }

    /// Gives the thread a cache, whose bin for one size has these slots. The first `stale` slots are not in use.
    /// Returns that bin.
    fn cache(&mut self, size: u64, slots: &[Address], stale: u64) -> Address {
        let stacks = self.large(16 << 10, 0).start;
        let bins = CACHE + 16;
        let classes = self.class_of(16 << 10);
        let mut end = stacks + 8;
        for class in 0..classes {
            end += 8 * STACK_SLOTS;
            let mut count = 0;
            if class == self.class_of(size) {
                self.fake
                    .store(end - 8 * slots.len() as u64, &Vec::from_iter(slots.iter().map(|slot| slot.0)));
                count = slots.len() as u64 - stale;
            }
            let bounds = (end.0 & 0xffff) << 32 | ((end - 8 * STACK_SLOTS).0 & 0xffff) << 16;
            self.fake.store(
                bins + 24 * class,
                &match self.layout.release {
                    Release::Before5_3 => [count << 32, 0, end.0],
                    Release::Since5_3 => [end.0 - 8 * count, 0, bounds],
                },
            );
        }
        let other_fields = bins + 24 * classes;
        self.fake.store(other_fields + 40, &[METADATA.0 + 0x1000]);
        if self.layout.release == Release::Since5_3 {
            self.fake.store(stacks, &[0x7a7a_7a7a_7a7a_7a7a]).store(end, &[0xa7a7_a7a7_a7a7_a7a7]);
            self.fake.store(bins - 8, &[other_fields.0]).store(other_fields + 160, &[stacks.0, bins.0 - 8]);
        }
        bins + 24 * self.class_of(size)
    }

    /// An image in which the thread is at work, with this address in a register.
    fn image_at_work(&self, address: Address) -> Image {
        let mut image = self.fake.image();
        image.threads[0].is_waiting = false;
        image.threads[0].registers = vec![address.0];
        image
    }
}

#[track_caller]
fn census_of(image: &Image) -> Census {
    let mut all = super::take(image, &LibcThreads::default());
    assert_eq!(all.len(), 1);
    all.remove(0)
}

fn blocks_of(census: &Census) -> Vec<Range<Address>> {
    census.blocks.iter().collect()
}

#[test]
fn the_classes_are_jemallocs() {
    let first = |layout: BuildLayout| Vec::from_iter((0..11).filter_map(|class| layout.class_bytes(class)));
    assert_eq!(first(LAYOUTS[0]), [8, 16, 32, 48, 64, 80, 96, 112, 128, 160, 192]);
    assert_eq!(first(LAYOUTS[1]), [8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112]);
    for layout in LAYOUTS {
        assert_eq!(layout.class_bytes(layout.class_count() - 1), Some(7 << 60));
        assert_eq!(layout.class_bytes(layout.class_count()), None);
    }
}

#[test]
fn the_blocks_are_those_in_use_that_no_cache_has() {
    for layout in LAYOUTS {
        let mut jemalloc = FakeJemalloc::new(layout);
        let small = jemalloc.slab(32, 70);
        let dirty = jemalloc.dirty(8 * PAGE);
        let large = jemalloc.large(20 << 10, 0x340);
        jemalloc.cache(32, &[small[0].start, small[69].start, small[68].start], 1);
        let census = census_of(&jemalloc.fake.image());
        assert_eq!(blocks_of(&census), [&small[..68], &[large]].concat(), "{layout:?}");
        assert_eq!(census.doubts, []);
        assert_eq!(census.heap_at(small[0].start).unwrap().cached_bytes, 64);
        assert_eq!(census.heap_at(dirty.start).unwrap().contents, HeapContents::Freed);
        assert_eq!(census.heap_at(LEAF).unwrap().contents, HeapContents::Metadata);
    }
}

#[test]
fn a_bin_that_a_thread_is_changing_holds_all_that_its_stack_has() {
    for layout in LAYOUTS {
        let mut jemalloc = FakeJemalloc::new(layout);
        let small = jemalloc.slab(64, 2);
        let bin = jemalloc.cache(64, &[small[0].start, small[1].start], 1);
        let census = census_of(&jemalloc.image_at_work(bin));
        assert_eq!(blocks_of(&census), small);
        assert!(small.iter().all(|block| census.held.contains(&block.start)));
    }
}

#[test]
fn a_slab_that_does_not_add_up_is_broken_unless_a_thread_is_changing_it() {
    let mut jemalloc = FakeJemalloc::new(LAYOUTS[0]);
    let sound = jemalloc.slab(64, 2);
    let changed = jemalloc.slab(64, 3);
    jemalloc.fake.store(jemalloc.last_record + 64, &[u64::MAX << 4]);

    let census = census_of(&jemalloc.fake.image());
    assert_eq!(blocks_of(&census), sound);
    assert!(census.is_broken_at(changed[0].start));
    assert!(
        matches!(census.doubts[..], [Doubt::BrokenRecord { address, .. }] if address == changed[0].start.0)
    );

    let census = census_of(&jemalloc.image_at_work(jemalloc.last_record));
    assert_eq!(census.doubts, []);
    assert!(census.held.contains(&changed[2].end));
}

#[test]
fn a_cache_that_has_a_block_twice_is_a_doubt() {
    let mut jemalloc = FakeJemalloc::new(LAYOUTS[0]);
    let small = jemalloc.slab(64, 2);
    jemalloc.cache(64, &[small[0].start, small[0].start], 0);
    assert!(matches!(census_of(&jemalloc.fake.image()).doubts[..], [Doubt::BrokenFreeList { .. }]));
}

#[test]
fn stacks_whose_cache_is_gone_are_held() {
    let mut jemalloc = FakeJemalloc::new(LAYOUTS[0]);
    let small = jemalloc.slab(64, 1);
    jemalloc.cache(64, &[small[0].start], 0);
    jemalloc.fake.store(CACHE, &[0; 200]);
    let census = census_of(&jemalloc.fake.image());
    assert_eq!(census.blocks.count(), 2);
    assert!(census.held.contains(&census.blocks.start(1)));
}

#[test]
fn an_unknown_release_is_named_and_not_counted() {
    let mut jemalloc = FakeJemalloc::new(LAYOUTS[0]);
    jemalloc.slab(64, 2);
    jemalloc.fake.store(METADATA + 16, &[0xfff | 232 << 22]);
    let census = census_of(&jemalloc.fake.image());
    assert!(census.has_abstention() && census.blocks.count() == 0 && census.heaps.is_empty());
}

#[test]
fn no_damage_to_the_records_makes_a_panic_or_blocks_that_overlap() {
    let mut random = 1u64;
    for round in 0..200 {
        let mut jemalloc = FakeJemalloc::new(LAYOUTS[round % 4]);
        let small = jemalloc.slab(64, 9);
        jemalloc.large(20 << 10, 64);
        jemalloc.dirty(PAGE);
        jemalloc.cache(64, &[small[0].start], 0);
        for _ in 0..4 {
            random = random.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
            let record = METADATA + 0x2080 + (random >> 62) * 128 + (random >> 32) % 24;
            let place = if random >> 61 & 1 == 0 { record } else { CACHE + (random >> 32) % 256 };
            jemalloc.fake.store_bytes(place, &[(random >> 24) as u8]);
        }
        let blocks = blocks_of(&census_of(&jemalloc.fake.image()));
        assert!(blocks.array_windows().all(|[one, next]| one.end <= next.start), "round {round}");
    }
}
