//! Decodes functions as far as patching needs: where each instruction leads, and which variable it touches.

use crate::arch::patching::{BranchDestination, DecodedStep, PatchFlow, Reference};

pub(super) const NOP: u32 = 0xd503_201f;

/// A call may change the registers from x0 up to, but not including, this one.
const FIRST_PRESERVED: usize = 19;

/// Extracts a field of an instruction, which is `bits` wide and begins at bit `low`.
pub(super) fn field(word: u32, low: u32, bits: u32) -> u32 {
    (word >> low) & ((1 << bits) - 1)
}

fn signed_field(word: u32, low: u32, bits: u32) -> i64 {
    i64::from((word << (32 - low - bits)).cast_signed() >> (32 - bits))
}

pub(super) fn words(bytes: &[u8]) -> impl Iterator<Item = u32> {
    bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes)
}

/// Returns how many bits a conditional branch has for its distance, or `None` for any other instruction.
pub(super) fn branch_distance_bits(word: u32) -> Option<u32> {
    let is_on_flags = word & 0xff00_0000 == 0x5400_0000; // b.cond
    let is_on_zero = word & 0x7e00_0000 == 0x3400_0000; // cbz and cbnz
    let is_on_bit = word & 0x7e00_0000 == 0x3600_0000; // tbz and tbnz
    if is_on_flags || is_on_zero {
        Some(19)
    } else if is_on_bit {
        Some(14)
    } else {
        None
    }
}

/// Where the instruction at `address` leads.
pub(super) fn flow_of(word: u32, address: u64) -> PatchFlow {
    let relative = |low, bits| address.wrapping_add_signed(signed_field(word, low, bits) * 4);
    if let Some(bits) = branch_distance_bits(word) {
        return PatchFlow::Branch(relative(5, bits));
    }
    let is_to_register = word & 0xfe00_0000 == 0xd600_0000;
    match word >> 26 {
        // `b` and `bl`
        0b000101 => PatchFlow::Jump(BranchDestination::Direct(relative(0, 26))),
        0b100101 => PatchFlow::Call(BranchDestination::Direct(relative(0, 26))),
        // `br`, `blr` and `ret`
        _ if is_to_register => match field(word, 21, 2) {
            0 => PatchFlow::Jump(BranchDestination::Computed),
            1 => PatchFlow::Call(BranchDestination::Computed),
            _ => PatchFlow::Return,
        },
        _ if word == NOP => PatchFlow::Padding,
        // `udf` and `brk`
        _ if word >> 16 == 0 || word & 0xffe0_001f == 0xd420_0000 => PatchFlow::Trap,
        _ => PatchFlow::Next,
    }
}

/// The address that an `adr` or an `adrp` at `address` computes.
pub(super) fn address_formed(word: u32, address: u64) -> Option<u64> {
    let distance = signed_field(word, 5, 19) << 2 | i64::from(field(word, 29, 2));
    match word & 0x9f00_0000 {
        0x1000_0000 => Some(address.wrapping_add_signed(distance)),
        0x9000_0000 => Some((address & !0xfff).wrapping_add_signed(distance << 12)),
        _ => None,
    }
}

/// What a register is known to hold. This is tracked because an access to a fixed address takes two
/// instructions or more.
#[derive(Clone, Copy, Default)]
enum KnownValue {
    #[default]
    Unknown,
    Address(u64),
    /// The register holds the word that was loaded from this address.
    Loaded(u64),
}

/// Follows the registers through a function, in the order in which its instructions are stored.
#[derive(Default)]
struct RegisterTracker([KnownValue; 32]);

impl RegisterTracker {
    fn step(&mut self, word: u32, address: u64) -> DecodedStep {
        let base = self.0[field(word, 5, 5) as usize];
        let mut flow = flow_of(word, address);
        let mut reference = None;
        match &mut flow {
            PatchFlow::Next => reference = self.compute(word, address, base),
            PatchFlow::Call(destination) | PatchFlow::Jump(destination) => {
                if *destination == BranchDestination::Computed
                    && let KnownValue::Loaded(slot) = base
                {
                    *destination = BranchDestination::Slot(slot);
                }
            }
            _ => {}
        }
        if matches!(flow, PatchFlow::Call(_)) {
            self.0[..FIRST_PRESERVED].fill(KnownValue::Unknown);
        }
        DecodedStep { address, flow, reference }
    }

    /// Follows an instruction that does not branch, and returns the fixed address that it loads from or
    /// stores to. `base` is the value of its first source register.
    fn compute(&mut self, word: u32, address: u64, base: KnownValue) -> Option<Reference> {
        let is_addition = word & 0xffc0_0000 == 0x9100_0000; // add with an immediate
        let is_access = word & 0x3f00_0000 == 0x3900_0000; // ldr or str with an unsigned offset
        let is_store = is_access && field(word, 22, 2) == 0;
        let offset = u64::from(field(word, 10, 12));
        let (value, reference) = match base {
            _ if let Some(formed) = address_formed(word, address) => (KnownValue::Address(formed), None),
            KnownValue::Address(base) if is_addition => {
                (KnownValue::Address(base.wrapping_add(offset)), None)
            }
            KnownValue::Address(base) if is_access => {
                // The offset counts in units of the size of the access.
                let size_shift = word >> 30;
                let address = base.wrapping_add(offset << size_shift);
                (KnownValue::Loaded(address), Some(Reference { address, reads: !is_store, writes: is_store }))
            }
            _ => (KnownValue::Unknown, None),
        };
        if !is_store {
            self.0[field(word, 0, 5) as usize] = value;
        }
        reference
    }
}

fn steps(bytes: &[u8], address: u64) -> impl Iterator<Item = DecodedStep> {
    let mut tracker = RegisterTracker::default();
    words(bytes).zip((address..).step_by(4)).map(move |(word, address)| tracker.step(word, address))
}

/// Decodes every instruction of a function. Returns `None` if its address is not aligned as code must be.
pub fn decode(bytes: &[u8], address: u64) -> Option<Vec<DecodedStep>> {
    if !address.is_multiple_of(4) {
        return None;
    }
    Some(steps(bytes, address).collect())
}

/// Finds the places in some code that may be a call or a jump to `target`. This is quick enough for all of a
/// large module.
pub fn possible_branches_to(target: u64, bytes: &[u8], address: u64) -> Vec<u64> {
    let leads_there = |&(place, word): &(u64, u32)| {
        let is_call_or_jump = word & 0x7c00_0000 == 0x1400_0000;
        is_call_or_jump && place.wrapping_add_signed(signed_field(word, 0, 26) * 4) == target
    };
    (address..).step_by(4).zip(words(bytes)).filter(leads_there).map(|(place, _)| place).collect()
}

/// How many bytes [`slot_of_stub`] needs.
pub const STUB_BYTES: u64 = 24;

/// If the code is an entry of the PLT, returns the address of the word through which it jumps.
pub fn slot_of_stub(bytes: &[u8], address: u64) -> Option<u64> {
    match steps(bytes, address).find(|step| step.flow != PatchFlow::Next)?.flow {
        PatchFlow::Jump(BranchDestination::Slot(slot)) => Some(slot),
        _ => None,
    }
}

/// Would return where a `switch` leads if `bytes` were its jump table. On aarch64 that cannot be told, since
/// a table counts from an address that only the code knows. Nothing is lost by that, because a patch leaves
/// no instruction half overwritten.
pub fn table_targets(_bytes: &[u8], _address: u64) -> [Vec<u64>; 0] {
    []
}
