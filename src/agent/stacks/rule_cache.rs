//! The rule of each return address, shared by all threads and inherited across fork.
//!
//! An entry is one word, so it is never torn. It holds the rule, and a tag: the bits of the address that the
//! entry's index does not imply. A walk is a chain of dependent lookups, so a small table that stays in the
//! processor's caches is tried before the large one.

#![allow(unsafe_code)]

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::arch::Rule;
use crate::arch::memory::ADDRESS_BITS;
use crate::os::pages::PageAligned;

const SMALL_BITS: u32 = 12;
const LARGE_BITS: u32 = 15;
const _: () = assert!(ADDRESS_BITS - SMALL_BITS + Rule::BITS <= 64);

#[unsafe(link_section = ".bss.memrec_near_rules")]
static SMALL: PageAligned<[AtomicU64; 1 << SMALL_BITS]> = PageAligned::new([const { AtomicU64::new(0) }; _]);
/// Each index has two entries, of which the newer comes first.
#[unsafe(link_section = ".bss.memrec_far_rules")]
static LARGE: PageAligned<[AtomicU64; 2 << LARGE_BITS]> = PageAligned::new([const { AtomicU64::new(0) }; _]);

/// Splits an address into its index and its tag, for a table with this many bits of index.
#[inline(always)]
fn split(address: usize, bits: u32) -> (usize, u64) {
    let tag = address >> bits;
    let index = (address ^ tag) % (1 << bits);
    (index, tag as u64)
}

#[inline(always)]
fn read(entry: &AtomicU64, tag: u64) -> Option<Rule> {
    let entry = entry.load(Relaxed);
    let is_match = entry >> Rule::BITS == tag && entry != 0;
    is_match.then_some(Rule(entry as u32 % (1 << Rule::BITS)))
}

/// Returns the rule for a return address, and calls `look_up` if it is not cached. That gives `None` for code
/// in no module. Such an answer is not cached, since a module may be loaded there later.
#[inline(always)]
pub fn cached_rule(return_address: usize, look_up: impl FnOnce() -> Option<Rule>) -> Rule {
    let (small_index, small_tag) = split(return_address, SMALL_BITS);
    if let Some(rule) = read(&SMALL.0[small_index], small_tag) {
        return rule;
    }
    let (index, tag) = split(return_address, LARGE_BITS);
    let newer = &LARGE.0[index * 2];
    let older = &LARGE.0[index * 2 + 1];
    let known = read(newer, tag).or_else(|| read(older, tag));
    let Some(rule) = known.or_else(look_up) else { return Rule::UNKNOWN };
    if return_address >> ADDRESS_BITS == 0 {
        SMALL.0[small_index].store(small_tag << Rule::BITS | u64::from(rule.0), Relaxed);
        if known.is_none() {
            older.store(newer.load(Relaxed), Relaxed);
            newer.store(tag << Rule::BITS | u64::from(rule.0), Relaxed);
        }
    }
    rule
}

pub fn forget_rules() {
    LARGE.clear();
    SMALL.clear();
}
