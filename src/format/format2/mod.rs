//! The types that format 2 stored for a scan's findings. Its other records are the same as the current format's.

mod holders;
mod residence;

use serde::Deserialize;

use self::holders::{Cycle, Group, HolderNode};
use self::residence::Residence;
use super::version::take;
use super::{Allocator, BlockNumber, Count, NoCensus, Note, Occasion, ProcessId, ScanStrength};

/// The index of [`Note::Scan`] among the variants, which is the first byte of such a note.
const SCAN_VARIANT: u8 = 8;

#[derive(Deserialize)]
struct Scan {
    process: ProcessId,
    strength: ScanStrength,
    occasion: Occasion,
    findings: Option<Findings>,
}

#[derive(Deserialize)]
struct Findings {
    first_later: BlockNumber,
    no_census: Option<NoCensus>,
    pause_micros: u64,
    heap: Count,
    unrecorded: Vec<Group>,
    cycles: Vec<Cycle>,
    inherited: Count,
    holders: Vec<HolderNode>,
    residence: Residence,
}

/// Takes a note off the front of `input`.
pub fn take_note(input: &mut &[u8]) -> Option<Note> {
    if input.first() != Some(&SCAN_VARIANT) {
        return take(input);
    }
    input.split_off_first();
    let Scan { process, strength, occasion, findings } = take(input)?;
    let mut findings = findings.map(|findings| Box::new(super::Findings::from(findings)));
    // Format 2 had a census only of glibc's heap.
    if let Some(findings) = &mut findings
        && strength == ScanStrength::Census
    {
        findings.censuses = vec![Allocator::Glibc];
    }
    Some(Note::Scan { process, strength, occasion, findings })
}

impl From<Findings> for super::Findings {
    fn from(old: Findings) -> Self {
        Self {
            first_later: old.first_later,
            no_census: old.no_census,
            pause_micros: old.pause_micros,
            heap: old.heap,
            unrecorded: old.unrecorded.into_iter().map(Into::into).collect(),
            cycles: old.cycles.into_iter().map(Into::into).collect(),
            inherited: old.inherited,
            holders: holders::convert(old.holders),
            kinds: Vec::new(),
            had_types: false,
            residence: old.residence.into(),
            ..Self::default()
        }
    }
}
