//! Assembles the code to which a patched function jumps. That code makes the same quick tests as the
//! preloaded hooks, and then runs the function's own first instruction. It changes only the flags, x16 and
//! x17, on which no caller can rely.

use super::flow::{self, field};
use crate::arch::granules::{GRANULE_COUNTS, GRANULE_SHIFT};
use crate::arch::patching::{Assembled, BranchDestination, PatchFlow, SizeArgument, Trampoline};

/// The length of the jump that replaces a function's first instruction.
pub const JUMP_BYTES: usize = 4;
/// How many bytes [`Prologue::of`] may need.
pub const LONGEST_PROLOGUE: u64 = 8;
/// The greatest length of a trampoline.
pub const TRAMPOLINE_BYTES: u64 = 144;
/// How far a trampoline may be from the function. This is a little less than a jump's reach, which leaves
/// room for the allocator's own size.
pub const REACH: u64 = 120 << 20;

const BTI_C: u32 = 0xd503_245f;
const BTI_JC: u32 = 0xd503_24df;
/// These two instructions sign the return address.
const PACIASP: u32 = 0xd503_233f;
const PACIBSP: u32 = 0xd503_237f;
/// Where branch protection is on, a call through a pointer must land on one of these instructions.
const LANDING_PADS: [u32; 4] = [BTI_C, BTI_JC, PACIASP, PACIBSP];
const BRANCH: u32 = 0x1400_0000;

/// The numbers of the registers x16, x17 and x30.
const FIRST_SCRATCH: u32 = 16;
const SECOND_SCRATCH: u32 = 17;
const LINK: u32 = 30;

/// The fields in which instructions hold a distance, each as its lowest bit and its width.
const FAR_DISTANCE: (u32, u32) = (0, 26);
const NEAR_DISTANCE: (u32, u32) = (5, 19);

/// The instruction that a jump takes the place of, after the function's landing pad if it has one.
#[derive(Clone, Debug)]
pub struct Prologue {
    bytes: Vec<u8>,
}

impl Prologue {
    /// Finds the prologue of a function that is `length` bytes long, and at which `bytes` begin. Returns
    /// `None` if the prologue cannot run elsewhere.
    pub fn of(bytes: &[u8], length: u64) -> Option<Self> {
        let has_landing_pad = LANDING_PADS.contains(&flow::words(bytes).next()?);
        let prologue = bytes.get(..if has_landing_pad { 8 } else { 4 })?;
        let can_move = |word: u32| {
            let loads_literal = word & 0x3b00_0000 == 0x1800_0000;
            !loads_literal
                && !matches!(
                    flow::flow_of(word, 0),
                    PatchFlow::Call(BranchDestination::Computed) | PatchFlow::Trap
                )
        };
        if prologue.len() as u64 > length || !flow::words(prologue).all(can_move) {
            return None;
        }
        Some(Self { bytes: prologue.to_vec() })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Returns the code to write at a function so that it jumps to `to`, unless that is too far.
    pub fn jump(&self, function: u64, to: u64) -> Option<Vec<u8>> {
        let mut out = Assembler { words: Vec::new(), start: function };
        // A function that had a landing pad keeps one, but not one that signs: the trampoline does the
        // signing.
        if self.bytes.len() > JUMP_BYTES {
            out.add(if self.bytes.starts_with(&BTI_JC.to_le_bytes()) { BTI_JC } else { BTI_C });
        }
        out.jump(to)?;
        Some(out.finish())
    }
}

/// If the bytes at `from` end with a jump like that of [`Prologue::jump`], returns where it leads.
pub fn jump_target(from: u64, bytes: &[u8]) -> Option<u64> {
    let last_word = flow::words(bytes).last()?;
    let last_address = from + bytes.len() as u64 - 4;
    match flow::flow_of(last_word, last_address) {
        PatchFlow::Jump(BranchDestination::Direct(target)) => Some(target),
        _ => None,
    }
}

/// Collects the instructions of code that will lie at `start`. A method that returns `None` has found its
/// target out of reach.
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
        if !fits {
            return None;
        }
        self.add(word | field(distance as u32, 0, bits) << low);
        Some(())
    }

    fn jump(&mut self, target: u64) -> Option<()> {
        self.add_relative(BRANCH, FAR_DISTANCE, target)
    }

    /// Adds a `cbnz`.
    fn jump_unless_zero(&mut self, register: u32, target: u64) -> Option<()> {
        self.add_relative(0xb500_0000 | register, NEAR_DISTANCE, target)
    }

    /// Adds an `ldr` of the word at a nearby address.
    fn load(&mut self, register: u32, address: u64) -> Option<()> {
        self.add_relative(0x5800_0000 | register, NEAR_DISTANCE, address)
    }

    /// Adds a jump to the address that is stored at `address`.
    fn jump_through(&mut self, address: u64) -> Option<()> {
        self.load(FIRST_SCRATCH, address)?;
        self.add(0xd61f_0200); // br x16
        Some(())
    }

    /// Sets a register to a constant: a `movz` for its low 16 bits, and a `movk` for each higher part that is
    /// not 0.
    fn set(&mut self, register: u32, value: u64) {
        const MOVZ: u32 = 0xd280_0000;
        const MOVK: u32 = 0xf280_0000;
        self.add(MOVZ | u32::from(value as u16) << 5 | register);
        for part in 1..4 {
            let bits = u32::from((value >> (16 * part)) as u16);
            if bits != 0 {
                self.add(MOVK | part << 21 | bits << 5 | register);
            }
        }
    }

    fn finish(self) -> Vec<u8> {
        self.words.into_iter().flat_map(u32::to_le_bytes).collect()
    }
}

impl Trampoline<'_> {
    /// Assembles the trampoline to lie at `address`. Returns `None` if something is out of reach from there.
    pub fn assemble(&self, address: u64) -> Option<Assembled> {
        let mut out = Assembler { words: Vec::new(), start: address };
        let to_agent = address;
        let mut entry = to_agent;
        out.load(SECOND_SCRATCH, self.token)?;
        out.jump_through(self.agent)?;
        if let Some(fast_path) = self.fast_path {
            entry = out.next();
            if let Some(block) = fast_path.released {
                self.test_granule(&mut out, block.into(), to_agent)?;
            }
            if let Some(size) = fast_path.size {
                self.count_down(&mut out, size, to_agent)?;
            }
            if let Some(forwarder) = fast_path.forwarder {
                out.add(0x1000_0071); // adr x17, .+12, which is the moved prologue
                out.jump_through(forwarder)?;
            }
        }
        let original = out.next();
        self.move_prologue(&mut out)?;
        let code = out.finish();
        if code.len() as u64 > TRAMPOLINE_BYTES {
            return None;
        }
        Some(Assembled { code, entry, original })
    }

    /// Adds code that jumps to `to_agent` if the granule of the block in this register has a sample.
    fn test_granule(&self, out: &mut Assembler, block: u32, to_agent: u64) -> Option<()> {
        out.load(FIRST_SCRATCH, self.granule_counts)?;
        let index_bits = GRANULE_COUNTS.ilog2();
        let last_bit = GRANULE_SHIFT + index_bits - 1;
        // ubfx w17, block, GRANULE_SHIFT, index_bits
        out.add(0x5300_0011 | GRANULE_SHIFT << 16 | last_bit << 10 | block << 5);
        out.add(0x7871_7a10); // ldrh w16, [x16, x17, lsl 1]
        out.jump_unless_zero(FIRST_SCRATCH, to_agent)
    }

    /// Adds code that subtracts the size plus one from the countdown. If the countdown would run out, the
    /// code leaves it as it is and jumps to `to_agent`, where the agent finds the same.
    fn count_down(&self, out: &mut Assembler, argument: SizeArgument, to_agent: u64) -> Option<()> {
        let is_product = argument.is_product;
        // These are the numbers of registers.
        let size = u32::from(argument.index);
        let factor = size + 1;
        if is_product {
            // A factor of more than 31 bits is left to the agent, since the product could overflow.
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
            out.add_relative(0x5400_000d, NEAR_DISTANCE, to_agent)?; // b.le
        } else {
            out.add(0xeb00_0231 | size << 16); // subs x17, x17, size
            out.add_relative(0x5400_0009, NEAR_DISTANCE, to_agent)?; // b.ls
        }
        out.add(0xd100_0631); // sub x17, x17, 1
        out.add(0xf900_0211); // str x17, [x16]
        Some(())
    }

    /// Adds the instructions that the patch overwrites, and a jump back to the rest of the function.
    fn move_prologue(&self, out: &mut Assembler) -> Option<()> {
        let resumption = self.function + self.prologue.bytes.len() as u64;
        for (word, address) in flow::words(&self.prologue.bytes).zip((self.function..).step_by(4)) {
            match flow::flow_of(word, address) {
                PatchFlow::Jump(BranchDestination::Direct(target)) => return out.jump(target),
                // The call must return into the function, which has unwind tables.
                PatchFlow::Call(BranchDestination::Direct(target)) => {
                    out.load(LINK, self.resumption)?;
                    return out.jump(target);
                }
                // A conditional branch cannot reach its target from here. So it skips a jump back to the
                // function, and lands on a jump to the target.
                PatchFlow::Branch(target) => {
                    let bits = flow::branch_distance_bits(word)?;
                    let distance_mask = field(u32::MAX, 0, bits) << 5;
                    out.add_relative(word & !distance_mask, (5, bits), out.next() + 8)?;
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
