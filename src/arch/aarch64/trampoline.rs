//! The code to which a patched function jumps: the preloaded hooks' tests, and then the function's own first
//! instruction. It changes only the flags, x16 and x17, which no caller can rely on.

use super::flow::{self, field};
use crate::arch::patching::{Assembled, Destination, Flow, Trampoline};

/// The length of the jump that replaces a function's first instruction.
pub const JUMP_BYTES: usize = 4;
/// How many bytes [`Prologue::of`] may need.
pub const LONGEST_PROLOGUE: u64 = 8;
/// No trampoline is longer.
pub const TRAMPOLINE_BYTES: u64 = 144;
/// How far a trampoline may be from the function, with room for the allocator's own size.
pub const REACH: u64 = 120 << 20;

const BTI_C: u32 = 0xd503_245f;
const BTI_JC: u32 = 0xd503_24df;
/// Where branch protection is on, a call through a pointer must land on one of these. The last two sign the
/// return address.
const LANDING_PADS: [u32; 4] = [BTI_C, BTI_JC, 0xd503_233f, 0xd503_237f];
const BRANCH: u32 = 0x1400_0000;
const FIRST_SCRATCH: u32 = 16;
const SECOND_SCRATCH: u32 = 17;
const LINK: u32 = 30;

/// The instruction that a jump takes the place of, after the function's landing pad if it has one.
#[derive(Clone, Debug)]
pub struct Prologue {
    bytes: Vec<u8>,
}

impl Prologue {
    /// `bytes` begin at a function that is `length` long. `None` if the instruction cannot run elsewhere.
    pub fn of(bytes: &[u8], length: u64) -> Option<Self> {
        let count = if LANDING_PADS.contains(&flow::words(bytes).next()?) { 2 } else { 1 };
        let bytes = bytes.get(..4 * count).filter(|bytes| bytes.len() as u64 <= length)?;
        let can_move = |word: u32| {
            let loads_literal = word & 0x3b00_0000 == 0x1800_0000;
            !loads_literal
                && !matches!(flow::flow_of(word, 0), Flow::Call(Destination::Computed) | Flow::Trap)
        };
        flow::words(bytes).all(can_move).then(|| Self { bytes: bytes.to_vec() })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// What to write at a function so that it jumps to its trampoline.
    pub fn jump(&self, function: u64, to: u64) -> Option<Vec<u8>> {
        let mut out = Assembler { words: Vec::new(), start: function };
        if self.bytes.len() > JUMP_BYTES {
            out.add(if self.bytes.starts_with(&BTI_JC.to_le_bytes()) { BTI_JC } else { BTI_C });
        }
        out.jump(to)?;
        Some(out.finish())
    }
}

/// Where the bytes at `from` lead, if they end with such a jump.
pub fn jump_target(from: u64, bytes: &[u8]) -> Option<u64> {
    match flow::flow_of(flow::words(bytes).last()?, from + bytes.len() as u64 - 4) {
        Flow::Jump(Destination::Direct(target)) => Some(target),
        _ => None,
    }
}

struct Assembler {
    words: Vec<u32>,
    start: u64,
}

impl Assembler {
    fn next(&self) -> u64 {
        self.start + 4 * self.words.len() as u64
    }

    fn add(&mut self, word: u32) {
        self.words.push(word);
    }

    /// Adds an instruction with the distance to `target` in a field, unless that is too far.
    fn add_relative(&mut self, word: u32, (low, bits): (u32, u32), target: u64) -> Option<()> {
        let distance = target.wrapping_sub(self.next()).cast_signed() / 4;
        let fits = (-1 << (bits - 1)..1 << (bits - 1)).contains(&distance);
        fits.then(|| self.add(word | field(distance as u32, 0, bits) << low))
    }

    fn jump(&mut self, target: u64) -> Option<()> {
        self.add_relative(BRANCH, (0, 26), target)
    }

    /// `cbnz`
    fn jump_unless_zero(&mut self, register: u32, target: u64) -> Option<()> {
        self.add_relative(0xb500_0000 | register, (5, 19), target)
    }

    /// `ldr`
    fn load(&mut self, register: u32, address: u64) -> Option<()> {
        self.add_relative(0x5800_0000 | register, (5, 19), address)
    }

    /// Jumps to the address that is stored at this one.
    fn jump_through(&mut self, address: u64) -> Option<()> {
        self.load(FIRST_SCRATCH, address)?;
        self.add(0xd61f_0200); // br x16
        Some(())
    }

    /// `movz`, and a `movk` for each higher part that is not 0.
    fn set(&mut self, register: u32, value: u64) {
        self.add(0xd280_0000 | u32::from(value as u16) << 5 | register);
        let parts = (1..4).map(|part| (part, u32::from((value >> (16 * part)) as u16)));
        self.words.extend(
            parts
                .filter(|part| part.1 != 0)
                .map(|(part, bits)| 0xf280_0000 | part << 21 | bits << 5 | register),
        );
    }

    fn finish(self) -> Vec<u8> {
        self.words.into_iter().flat_map(u32::to_le_bytes).collect()
    }
}

impl Trampoline<'_> {
    /// `None` if something is out of reach from `address`.
    pub fn assemble(&self, address: u64) -> Option<Assembled> {
        let mut out = Assembler { words: Vec::new(), start: address };
        let (to_agent, mut entry) = (address, address);
        out.load(SECOND_SCRATCH, self.token)?;
        out.jump_through(self.agent)?;
        if let Some(fast_path) = self.fast_path {
            entry = out.next();
            if let Some(block) = fast_path.released {
                self.test_page(&mut out, block.into(), to_agent)?;
            }
            if let Some((size, is_product)) = fast_path.size {
                self.count_down(&mut out, size.into(), is_product, to_agent)?;
            }
            if let Some(forwarder) = fast_path.forwarder {
                out.add(0x1000_0071); // adr x17, the end of these three
                out.jump_through(forwarder)?;
            }
        }
        let original = out.next();
        self.move_prologue(&mut out)?;
        Some(Assembled { code: out.finish(), entry, original })
            .filter(|it| it.code.len() as u64 <= TRAMPOLINE_BYTES)
    }

    fn test_page(&self, out: &mut Assembler, block: u32, to_agent: u64) -> Option<()> {
        out.load(FIRST_SCRATCH, self.page_counts)?;
        out.add(0x5300_7c11 | self.page_shift << 16 | block << 5); // lsr w17, block, page_shift
        out.add(0x7871_7a10); // ldrh w16, [x16, x17, lsl 1]
        out.jump_unless_zero(FIRST_SCRATCH, to_agent)
    }

    /// A countdown that would run out is left as it is, for the agent to find that again.
    fn count_down(&self, out: &mut Assembler, size: u32, is_product: bool, to_agent: u64) -> Option<()> {
        let factor = size + 1;
        if is_product {
            // Larger factors could overflow.
            out.add(0xaa00_0011 | factor << 16 | size << 5); // orr x17, size, factor
            out.add(0xd35f_fe31); // lsr x17, x17, 31
            out.jump_unless_zero(SECOND_SCRATCH, to_agent)?;
        }
        out.add(0xd53b_d050); // mrs x16, tpidr_el0
        out.set(SECOND_SCRATCH, self.countdown.try_into().ok()?);
        out.add(0x8b11_0210); // add x16, x16, x17
        out.add(0xf940_0211); // ldr x17, [x16]
        if is_product {
            out.add(0x9b00_c411 | factor << 16 | size << 5); // msub x17, size, factor, x17
            out.add(0xf100_023f); // cmp x17, 0
            out.add_relative(0x5400_000d, (5, 19), to_agent)?; // b.le
        } else {
            out.add(0xeb00_0231 | size << 16); // subs x17, x17, size
            out.add_relative(0x5400_0009, (5, 19), to_agent)?; // b.ls
        }
        out.add(0xd100_0631); // sub x17, x17, 1
        out.add(0xf900_0211); // str x17, [x16]
        Some(())
    }

    fn move_prologue(&self, out: &mut Assembler) -> Option<()> {
        let resumption = self.function + self.prologue.bytes.len() as u64;
        for (word, address) in flow::words(&self.prologue.bytes).zip((self.function..).step_by(4)) {
            match flow::flow_of(word, address) {
                Flow::Jump(Destination::Direct(target)) => return out.jump(target),
                // It must return into the function, which has unwind tables.
                Flow::Call(Destination::Direct(target)) => {
                    out.load(LINK, self.resumption)?;
                    return out.jump(target);
                }
                // It reaches only nearby, so it now leads to the second of two jumps.
                Flow::Branch(target) => {
                    let bits = flow::branch_distance_bits(word)?;
                    out.add_relative(word & !(field(u32::MAX, 0, bits) << 5), (5, bits), out.next() + 8)?;
                    out.jump(resumption)?;
                    return out.jump(target);
                }
                _ => match flow::address_formed(word, address) {
                    Some(formed) => out.set(field(word, 0, 5), formed),
                    None => out.add(word),
                },
            }
        }
        out.jump(resumption)
    }
}
