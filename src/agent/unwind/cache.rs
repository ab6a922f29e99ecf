//! The rule of each return address, shared by all threads and inherited across fork.
//!
//! An entry is one word, so it is never torn: the rule, and the 32 bits of a 47-bit address that
//! its place does not imply.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::rule::Rule;
use crate::agent::pages::PageAligned;

const SET_BITS: u32 = 15;

static ENTRIES: PageAligned<[AtomicU64; 2 << SET_BITS]> = PageAligned([const { AtomicU64::new(0) }; _]);

/// `look_up` gives `None` for code in no module, which is not cached: one may be loaded there.
#[inline(always)]
pub fn cached_rule(return_address: usize, look_up: impl FnOnce() -> Option<Rule>) -> Rule {
    let tag = (return_address >> SET_BITS) as u64;
    let set = (return_address ^ tag as usize) % (1 << SET_BITS) * 2;
    let (newer, older) = (&ENTRIES.0[set], &ENTRIES.0[set + 1]);
    for entry in [newer, older] {
        let entry = entry.load(Relaxed);
        if entry >> 32 == tag && entry != 0 {
            return Rule(entry as u32);
        }
    }
    let Some(rule) = look_up() else { return Rule::UNKNOWN };
    if tag >> 32 == 0 {
        older.store(newer.load(Relaxed), Relaxed);
        newer.store(tag << 32 | u64::from(rule.0), Relaxed);
    }
    rule
}

pub fn forget_rules() {
    ENTRIES.clear();
}
