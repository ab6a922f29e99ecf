//! The rule of each return address, shared by all threads and inherited across fork.
//!
//! An entry is one word, so it is never torn: the rule, and the bits of the address that its place
//! does not imply. A walk is a chain of dependent lookups, so a small table that stays in the processor's
//! caches stands before the large one.

#![allow(unsafe_code)]

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::arch::Rule;
use crate::arch::memory::ADDRESS_BITS;
use crate::os::pages::PageAligned;

const NEAR_BITS: u32 = 12;
const FAR_BITS: u32 = 15;
const _: () = assert!(ADDRESS_BITS - NEAR_BITS + Rule::BITS <= 64);

#[unsafe(link_section = ".bss.memrec_near_rules")]
static NEAR: PageAligned<[AtomicU64; 1 << NEAR_BITS]> = PageAligned::new([const { AtomicU64::new(0) }; _]);
/// In pairs, the newer first.
#[unsafe(link_section = ".bss.memrec_far_rules")]
static FAR: PageAligned<[AtomicU64; 2 << FAR_BITS]> = PageAligned::new([const { AtomicU64::new(0) }; _]);

/// An address's place in a table with so many bits of index, and the tag of its entry there.
#[inline(always)]
fn split(address: usize, bits: u32) -> (usize, u64) {
    ((address ^ address >> bits) % (1 << bits), (address >> bits) as u64)
}

#[inline(always)]
fn read(entry: &AtomicU64, tag: u64) -> Option<Rule> {
    let entry = entry.load(Relaxed);
    (entry >> Rule::BITS == tag && entry != 0).then_some(Rule(entry as u32 % (1 << Rule::BITS)))
}

/// `look_up` gives `None` for code in no module, which is not cached: one may be loaded there.
#[inline(always)]
pub fn cached_rule(return_address: usize, look_up: impl FnOnce() -> Option<Rule>) -> Rule {
    let (near, near_tag) = split(return_address, NEAR_BITS);
    if let Some(rule) = read(&NEAR.0[near], near_tag) {
        return rule;
    }
    let (far, tag) = split(return_address, FAR_BITS);
    let (newer, older) = (&FAR.0[far * 2], &FAR.0[far * 2 + 1]);
    let known = read(newer, tag).or_else(|| read(older, tag));
    let Some(rule) = known.or_else(look_up) else { return Rule::UNKNOWN };
    if return_address >> ADDRESS_BITS == 0 {
        NEAR.0[near].store(near_tag << Rule::BITS | u64::from(rule.0), Relaxed);
        if known.is_none() {
            older.store(newer.load(Relaxed), Relaxed);
            newer.store(tag << Rule::BITS | u64::from(rule.0), Relaxed);
        }
    }
    rule
}

pub fn forget_rules() {
    FAR.clear();
    NEAR.clear();
}
