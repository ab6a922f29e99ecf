//! Whole scans of made-up heaps.

use super::analysis::Analysis;
use super::heap::ScannedHeap;
use super::{Room, Snapshot};
use crate::address::Address;
use crate::census::FakeMalloc;
use crate::format::{Doubt, Findings, Limit, ScanFailure, Verdict};
use crate::image::Image;

fn try_scan(image: &Image, mut snapshot: Snapshot) -> Result<Findings, ScanFailure> {
    let heap = ScannedHeap::take(image, &mut snapshot, false).unwrap();
    Ok(Analysis::new(image, heap, snapshot, &super::types::Types::default())?.finish(image).findings)
}

fn scan(image: &Image) -> Findings {
    try_scan(image, Snapshot::default()).unwrap()
}

/// The bytes that are lost, indirect, undecided and reachable.
fn states(findings: &Findings) -> [u64; 4] {
    let mut bytes = [0; 4];
    for group in &findings.unrecorded {
        let state = match group.verdict {
            Verdict::Lost { .. } => 0,
            Verdict::Indirect { .. } => 1,
            Verdict::Undecided => 2,
            Verdict::Reachable(_) => 3,
        };
        bytes[state] += group.count.bytes;
    }
    bytes
}

fn process() -> FakeMalloc {
    let mut fake = FakeMalloc::new(true);
    fake.start_thread(&[]);
    fake
}

#[test]
fn what_no_root_leads_to_is_lost_and_one_block_of_a_cycle_owns_the_others() {
    let mut fake = process();
    let [kept, under_kept, first, second] = [24, 40, 56, 72].map(|size| fake.allocate(size));
    fake.memory.store(fake.globals.start, &[kept.0]).store(kept, &[under_kept.0 + 8]);
    fake.memory.store(first, &[second.0]).store(second + 8, &[first.0]);
    let findings = scan(&fake.image());
    assert_eq!(states(&findings), [56, 72, 0, 64]);
    assert_eq!(findings.cycles.len(), 1);
    assert_eq!(findings.holders.iter().map(|node| node.own.bytes + node.smaller.bytes).sum::<u64>(), 64);
}

#[test]
fn a_pointer_holds_its_block_under_a_tag_unaligned_in_a_register_or_in_the_kernel() {
    let mut fake = FakeMalloc::new(true);
    let [holder, tagged, packed, in_register, in_kernel, behind, _lost] =
        [24; 7].map(|size| fake.allocate(size));
    fake.start_thread(&[in_register.0 | 3 << 56]);
    fake.memory.store(fake.globals.start, &[holder.0, tagged.0 | 0xbeef << 48]);
    fake.memory.store_bytes(holder + 3, &packed.0.to_le_bytes()).store(packed, &[behind.0]);
    let mut image = fake.image();
    image.kept_by_kernel.push(in_kernel.0);
    assert_eq!(states(&scan(&image)), [24, 0, 0, 6 * 24]);
}

#[test]
fn a_free_blocks_old_contents_hold_nothing() {
    let mut fake = process();
    let [freed, lost] = [24, 40].map(|size| fake.allocate(size));
    fake.cache(&[freed], true);
    fake.memory.store(freed + 16, &[lost.0]).store(fake.globals.start, &[freed.0]);
    assert_eq!(states(&scan(&fake.image())), [40, 0, 0, 0]);
}

#[test]
fn nothing_is_called_lost_where_memory_that_could_hold_it_was_not_read() {
    let mut fake = process();
    let block = fake.allocate(24);
    let left_out = Doubt::LeftOutOfCore { address: 4096 };
    let scan_without_some = |fake: &mut FakeMalloc| {
        let mut image = fake.image();
        image.doubts.push(left_out.clone());
        scan(&image)
    };
    let findings = scan_without_some(&mut fake);
    assert_eq!(states(&findings), [0, 0, 24, 0]);
    assert_eq!(findings.doubts, std::slice::from_ref(&left_out));
    fake.memory.store(fake.globals.start, &[block.0]);
    assert_eq!(scan_without_some(&mut fake).doubts, []);
}

#[test]
fn a_table_of_repeated_pointers_keeps_every_block_and_takes_little_room() {
    let mut fake = process();
    let blocks = Vec::from_iter((0..100).map(|_| fake.allocate(24)));
    let table = fake.allocate(400_000);
    let last = blocks[99];
    let words = blocks[..99].iter().cycle().take(49_999).chain([&last]).map(|block| block.0);
    fake.memory.store(table, &Vec::from_iter(words)).store(fake.globals.start, &[table.0]);
    let with_room =
        |bytes| Snapshot { room: Room { bytes, limit: Limit::AddressSpace }, ..Snapshot::default() };
    let image = fake.image();
    assert_eq!(states(&try_scan(&image, with_room(500_000)).unwrap()), [0, 0, 0, 400_008 + 2400]);
    assert_eq!(try_scan(&image, with_room(50_000)), Err(ScanFailure::DoesNotFit(Limit::AddressSpace)));
}

#[test]
fn the_parts_of_resident_memory_add_up_to_the_pages() {
    let mut fake = process();
    let block = fake.allocate(3 * 4096);
    fake.memory.store(block, &[1; 3 * 512]).map(Address(1 << 40).span(8192)).store(Address(1 << 40), &[1]);
    let image = fake.image();
    let residence = scan(&image).residence;
    assert_eq!(residence.total(), image.regions.iter().map(|region| region.resident).sum::<u64>());
    assert_eq!(residence.blocks(), 3 * 4096 + 8);
}
