use super::fake::FakeMalloc;
use super::*;
use crate::address::AddressRange;

const MAPPING: Address = Address(0x7c00_0000_0000);

fn census_of(image: &Image) -> Census {
    take(image, &LibcThreads::find(image, false), CensusHints::default(), &RangeSet::new()).unwrap()
}

fn starts(census: &Census) -> Vec<Address> {
    census.blocks.iter().map(|block| block.start).collect()
}

fn process_with(blocks: usize) -> (FakeMalloc, Vec<Address>) {
    let mut fake = FakeMalloc::new(true);
    fake.start_thread(&[]);
    let blocks = (0..blocks).map(|_| fake.allocate(24)).collect();
    (fake, blocks)
}

#[test]
fn blocks_in_caches_and_fast_bins_are_free_whether_or_not_links_are_mangled() {
    for is_mangled in [false, true] {
        let (mut fake, blocks) = process_with(7);
        fake.cache(&[blocks[3], blocks[1]], is_mangled);
        fake.fast_bin(&[blocks[4], blocks[5], blocks[0]], is_mangled);
        let census = census_of(&fake.image());
        assert_eq!(starts(&census), [blocks[2], blocks[6]]);
        assert_eq!(census.in_thread_caches.len(), 3);
        assert_eq!(census.doubts, []);
    }
}

#[test]
fn an_overflow_breaks_its_arena_from_that_chunk_on() {
    let (mut fake, blocks) = process_with(5);
    fake.memory.store(blocks[3] - 8, &[0x4141_4141_4141_4141]);
    let mapped = fake.map_chunk(MAPPING.span(1 << 20), 16, 0);
    let census = census_of(&fake.image());
    assert_eq!(starts(&census), [blocks[0], blocks[1], blocks[2], mapped]);
    let address = blocks[3].0 - 16;
    assert_eq!(census.doubts, [Doubt::BrokenChunk { allocator: Allocator::Glibc, arena: 0, address }]);
    assert!(census.is_broken_at(blocks[4]));
}

#[test]
fn a_block_that_was_freed_twice_breaks_its_list() {
    let (mut fake, blocks) = process_with(3);
    fake.fast_bin(&blocks, true);
    fake.memory.store(blocks[2], &[(blocks[1].0 - 16) ^ blocks[2].0 >> 12]);
    assert!(matches!(census_of(&fake.image()).doubts[..], [Doubt::BrokenFreeList { .. }]));
}

#[test]
fn an_aligned_block_is_found_after_its_mapping_has_moved_and_grown() {
    let (mut fake, _) = process_with(0);
    let block = fake.map_chunk((MAPPING + 4096).span(8 << 20), 5 * 4096, 0);
    let census = census_of(&fake.image());
    assert_eq!((starts(&census), census.doubts), (vec![block], vec![]));
    assert_eq!(census.blocks.range(0).bytes(), (8 << 20) - 5 * 4096);
}

#[test]
fn the_agents_data_does_not_pass_for_a_mapped_chunk() {
    let (mut fake, _) = process_with(0);
    let agent_memory = [MAPPING.span(1 << 16)];
    fake.memory.map(agent_memory[0].clone()).store(MAPPING, &[0, 1 << 16 | 2]);
    let block = fake.map_chunk((MAPPING + (1 << 20)).span(1 << 20), 16, 0);
    let image = fake.image();
    let hints = CensusHints { agent_memory: &agent_memory, ..CensusHints::default() };
    let census = crate::census::take(&image, &LibcThreads::find(&image, false), hints).unwrap();
    assert_eq!((starts(&census), census.doubts), (vec![block], vec![]));
}

#[test]
fn a_total_that_drifts_is_believed_only_if_the_chunks_are_as_many_as_malloc_counts() {
    let mut fake = FakeMalloc::new(false);
    fake.start_thread(&[]);
    let first = fake.map_chunk(MAPPING.span(1 << 20), 16, 48);
    assert_eq!(census_of(&fake.image()).doubts, []);
    fake.memory.store(first - 8, &[0]);
    assert_eq!(census_of(&fake.image()).doubts, [Doubt::MemoryNotFound { allocator: Allocator::Glibc }]);
}

#[test]
fn a_false_chunk_that_displaces_a_real_one_is_held_whether_or_not_the_total_drifts() {
    for drift in [0, 48] {
        let mut fake = FakeMalloc::new(drift == 0);
        fake.start_thread(&[]);
        fake.memory.map(MAPPING.span(1 << 16)).store(MAPPING, &[0, 1 << 16 | 2]);
        fake.map_chunk((MAPPING + (1 << 20)).span(1 << 20), 16, drift);
        let census = census_of(&fake.image());
        assert_eq!(census.doubts, [Doubt::MemoryNotFound { allocator: Allocator::Glibc }]);
        assert_eq!(census.held, [MAPPING + 16]);
    }
}

#[test]
fn a_thread_that_waits_for_an_arena_holds_the_block_whose_chunk_it_has() {
    let mut fake = FakeMalloc::new(true);
    let block = fake.allocate(3000);
    fake.start_thread(&[block.0 - 16]);
    let mut image = fake.image();
    assert_eq!(census_of(&image).held, []);
    image.threads[0].futex = Some(fake.arena);
    assert_eq!(census_of(&image).held, [block]);
}

#[test]
fn a_locked_arena_is_a_doubt_or_a_reason_to_try_again() {
    let (mut fake, _) = process_with(1);
    fake.memory.store(fake.arena, &[1]);
    let image = fake.image();
    assert!(matches!(census_of(&image).doubts[..], [Doubt::LockedArena { arena: 0, .. }]));
    let impatient = take(
        &image,
        &LibcThreads::default(),
        CensusHints { needs_quiet: true, ..CensusHints::default() },
        &RangeSet::new(),
    );
    assert_eq!(impatient.err(), Some(NoCensus::Busy.into()));
}
