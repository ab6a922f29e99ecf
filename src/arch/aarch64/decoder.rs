//! Decodes AArch64 code for the readers of recordings.
//!
//! Only branches, and instructions that move or compute general registers, are told apart. The masks are
//! those of the encoding index in Arm's Architecture Reference Manual. DWARF numbers the registers as
//! instructions do.

use crate::arch::instruction::{
    CodeAt, Convention, Flow, Instruction, InstructionSet, Place, Register, Target, sequence,
};

const FRAME_POINTER: Register = 29;
/// In some instructions this number means the zero register. That does no harm, since neither register is
/// ever taken to hold a value of interest.
const STACK_POINTER: Register = 31;
const INSTRUCTION_BYTES: u64 = 4;
/// A function sets its frame pointer within this many instructions.
const PROLOGUE_INSTRUCTIONS: usize = 8;
const BTI_C: u32 = 0xd503_245f;

/// With these values in its field for indexing, a load or a store adds its offset to its base register:
/// either after the access, or before it.
const POST_INDEXED: u32 = 1;
const PRE_INDEXED: u32 = 3;

pub struct Decoder;

/// The 32 bits of one instruction.
#[derive(Clone, Copy)]
struct Encoding(u32);

impl Encoding {
    fn all(code: &[u8]) -> impl Iterator<Item = Self> {
        code.as_chunks().0.iter().map(|&bytes| Self(u32::from_le_bytes(bytes)))
    }

    /// Whether the bits under `mask` equal `pattern`.
    fn is(self, mask: u32, pattern: u32) -> bool {
        self.0 & mask == pattern
    }

    fn field(self, lowest: u32, width: u32) -> u32 {
        (self.0 >> lowest) & ((1 << width) - 1)
    }

    fn signed(self, lowest: u32, width: u32) -> i64 {
        i64::from((self.0 << (32 - lowest - width)).cast_signed() >> (32 - width))
    }

    fn has(self, bit: u32) -> bool {
        self.field(bit, 1) == 1
    }

    /// The register whose number begins at this bit.
    fn register(self, lowest: u32) -> Register {
        self.field(lowest, 5) as Register
    }

    /// The operand of an `add` or a `sub` with an immediate.
    fn immediate(self) -> i64 {
        let shift = if self.has(22) { 12 } else { 0 };
        i64::from(self.field(10, 12)) << shift
    }

    /// The address that an `adr` or an `adrp` at `address` computes.
    fn relative_address(self, address: u64) -> u64 {
        let distance = 4 * self.signed(5, 19) + i64::from(self.field(29, 2));
        let is_adrp = self.has(31);
        if is_adrp {
            (address & !0xfff).wrapping_add_signed(distance << 12)
        } else {
            address.wrapping_add_signed(distance)
        }
    }

    fn flow(self, address: u64) -> Flow {
        let to = |lowest, width| address.wrapping_add_signed(4 * self.signed(lowest, width));
        match self {
            // b and bl
            _ if self.is(0xfc00_0000, 0x1400_0000) => Flow::Jump(Target::Direct(to(0, 26))),
            _ if self.is(0xfc00_0000, 0x9400_0000) => Flow::Call(Target::Direct(to(0, 26))),
            // b.cond, and cbz or cbnz
            _ if self.is(0xff00_0000, 0x5400_0000) || self.is(0x7e00_0000, 0x3400_0000) => {
                Flow::Branch(to(5, 19))
            }
            // tbz or tbnz
            _ if self.is(0x7e00_0000, 0x3600_0000) => Flow::Branch(to(5, 14)),
            // br, blr and ret, with or without pointer authentication
            _ if self.is(0xfeff_0000, 0xd61f_0000) => Flow::Jump(Target::Computed),
            _ if self.is(0xfeff_0000, 0xd63f_0000) => Flow::Call(Target::Computed),
            _ if self.is(0xffff_0000, 0xd65f_0000) => Flow::Return,
            // brk and udf
            _ if self.is(0xffe0_001f, 0xd420_0000) || self.is(0xffff_0000, 0) => Flow::Stop,
            _ => Flow::Next,
        }
    }

    /// Fills in what an instruction that computes a register reads and writes.
    fn compute(self, instruction: &mut Instruction) {
        let [destination, first, second] = [0, 5, 16].map(|lowest| Place::Register(self.register(lowest)));
        instruction.reads = match self {
            // mov, which is orr with the zero register
            _ if self.is(0xffe0_ffe0, 0xaa00_03e0) => {
                instruction.copies = Some(second);
                vec![second]
            }
            // adr and adrp; movz, movn and movk; mrs; conversions from floating point
            _ if self.is(0x1f00_0000, 0x1000_0000) || self.is(0x1f80_0000, 0x1280_0000) => Vec::new(),
            _ if self.is(0xfff0_0000, 0xd530_0000) || self.is(0x5f22_fc00, 0x1e20_0000) => Vec::new(),
            // ccmp and ccmn set only the flags.
            _ if self.is(0x1fe0_0000, 0x1a40_0000) => return,
            // Any other computation with an immediate.
            _ if self.is(0x1c00_0000, 0x1000_0000) => vec![first],
            // madd and its kin
            _ if self.is(0x1f00_0000, 0x1b00_0000) => vec![first, second, Place::Register(self.register(10))],
            // Any other computation with registers.
            _ if self.is(0x0e00_0000, 0x0a00_0000) => vec![first, second],
            _ => return,
        };
        instruction.writes = vec![destination];
    }

    /// Fills in what a load or a store reads and writes.
    fn transfer(self, instruction: &mut Instruction) {
        let base = self.register(5);
        let is_vector = self.has(26);
        let is_pair = self.is(0x3a00_0000, 0x2800_0000);
        let is_literal = self.is(0x3b00_0000, 0x1800_0000);
        let is_load = if is_pair { self.has(22) } else { is_literal || self.field(22, 2) != 0 };
        let count = if is_pair { 2 } else { 1 };
        let width = if is_pair { 4 << self.field(31, 1) } else { 1 << self.field(30, 2) };
        let (offset, indexing) = self.addressing(is_pair, width);

        let mut registers = Vec::new();
        if !is_vector {
            registers.extend([0, 10][..count].iter().map(|&lowest| Place::Register(self.register(lowest))));
        }
        let mut memory = Vec::new();
        if let Some(offset) = offset {
            let first = if indexing == POST_INDEXED { 0 } else { offset };
            memory.extend((0..count).map(|index| Place::Memory(base, first + width * index as i64)));
        }
        if is_load {
            instruction.reads = memory;
            instruction.writes = registers;
        } else {
            instruction.reads = registers;
            instruction.writes = memory;
        }

        if indexing == POST_INDEXED || indexing == PRE_INDEXED {
            instruction.writes.push(Place::Register(base));
        } else if width == 8
            && let [word] = instruction.reads[..]
        {
            instruction.copies = Some(word);
        }
    }

    /// Returns the offset of a load or a store if that is a constant, and its field for indexing. `width` is
    /// how many bytes it moves for each register.
    fn addressing(self, is_pair: bool, width: i64) -> (Option<i64>, u32) {
        match self {
            _ if is_pair => (Some(self.signed(15, 7) * width), self.field(23, 2)),
            // An unsigned offset, in units of the width.
            _ if self.is(0x3b00_0000, 0x3900_0000) => (Some(i64::from(self.field(10, 12)) * width), 0),
            // A signed offset in bytes.
            _ if self.is(0x3b20_0000, 0x3800_0000) => (Some(self.signed(12, 9)), self.field(10, 2)),
            _ => (None, 0),
        }
    }
}

impl InstructionSet for Decoder {
    fn convention(&self) -> &'static Convention {
        &Convention {
            arguments: &[0, 1, 2, 3, 4, 5, 6, 7],
            preserved: &[19, 20, 21, 22, 23, 24, 25, 26, 27, 28, FRAME_POINTER, STACK_POINTER],
            result: 0,
            stack_pointer: STACK_POINTER,
            frame_pointer: FRAME_POINTER,
        }
    }

    fn decode(&self, code: &[u8], address: u64) -> Option<Instruction> {
        let bits = Encoding::all(code).next()?;
        let end = address.wrapping_add(INSTRUCTION_BYTES);
        let flow = bits.flow(address);
        let mut instruction =
            Instruction { address, end, flow, copies: None, reads: Vec::new(), writes: Vec::new() };
        let is_load_or_store = bits.is(0x0a00_0000, 0x0800_0000);
        if is_load_or_store {
            bits.transfer(&mut instruction);
        } else {
            bits.compute(&mut instruction);
        }
        Some(instruction)
    }

    fn call_before(&self, code: CodeAt, return_address: u64) -> Option<u64> {
        let address = return_address.checked_sub(INSTRUCTION_BYTES)?;
        match self.decode(code(address), address)?.flow {
            Flow::Call(Target::Direct(target)) => Some(target),
            _ => None,
        }
    }

    fn count_calls(&self, code: &[u8], address: u64, target: u64) -> usize {
        let addresses = (0..).map(|index: u64| address.wrapping_add(index * INSTRUCTION_BYTES));
        let flows = Encoding::all(code).zip(addresses).map(|(bits, address)| bits.flow(address));
        flows
            .filter(|flow| matches!(flow, Flow::Call(to) | Flow::Jump(to) if *to == Target::Direct(target)))
            .count()
    }

    fn constant_result(&self, code: &[u8], address: u64, word: &dyn Fn(u64) -> Option<u64>) -> Option<u64> {
        // This follows the value of each register, which is `None` while it is not known.
        let mut registers = [None::<u64>; 32];
        for (bits, index) in Encoding::all(code).zip(0..) {
            let here = address.wrapping_add(index * INSTRUCTION_BYTES);
            let base = registers[usize::from(bits.register(5))];
            registers[usize::from(bits.register(0))] = match bits {
                _ if bits.flow(here) == Flow::Return => return registers[0],
                // nop, bti and other hints
                _ if bits.is(0xffff_f01f, 0xd503_201f) => None,
                // adr and adrp
                _ if bits.is(0x1f00_0000, 0x1000_0000) => Some(bits.relative_address(here)),
                // add with an immediate
                _ if bits.is(0xff80_0000, 0x9100_0000) => Some(base?.wrapping_add_signed(bits.immediate())),
                // ldr of a word, with an offset
                _ if bits.is(0xffc0_0000, 0xf940_0000) => {
                    word(base?.wrapping_add(8 * u64::from(bits.field(10, 12))))
                }
                // movz without a shift
                _ if bits.is(0x7fe0_0000, 0x5280_0000) => Some(bits.field(5, 16).into()),
                _ => return None,
            };
        }
        None
    }

    /// A stub begins `adrp x16, page; ldr x17, [x16, offset]`, perhaps after a landing pad.
    fn stub_slot(&self, code: &[u8], address: u64) -> Option<u64> {
        let pads = usize::from(Encoding::all(code).next()?.0 == BTI_C);
        let mut instructions = Encoding::all(code).skip(pads);
        let adrp = instructions.next().filter(|bits| bits.is(0x9f00_001f, 0x9000_0010))?;
        let ldr = instructions.next().filter(|bits| bits.is(0xffc0_03ff, 0xf940_0211))?;
        let page = adrp.relative_address(address.wrapping_add(pads as u64 * INSTRUCTION_BYTES));
        Some(page.wrapping_add(8 * u64::from(ldr.field(10, 12))))
    }

    /// The frame pointer may be anywhere in the frame, so the prologue is followed until it is set.
    fn frame_address_from_frame_pointer(&self, code: &[u8]) -> Option<i64> {
        let mut frame_bytes = 0;
        for bits in Encoding::all(code).take(PROLOGUE_INSTRUCTIONS) {
            match bits {
                // stp x, y, [sp, -N]!
                _ if bits.is(0xffc0_03e0, 0xa980_03e0) => frame_bytes -= 8 * bits.signed(15, 7),
                // sub sp, sp, N
                _ if bits.is(0xff80_03ff, 0xd100_03ff) => frame_bytes += bits.immediate(),
                // add x29, sp, N
                _ if bits.is(0xff80_03ff, 0x9100_03fd) => return Some(frame_bytes - bits.immediate()),
                _ => {}
            }
        }
        None
    }

    fn follows_entry_point(&self, code: CodeAt, return_address: u64, is_exit: &dyn Fn(u64) -> bool) -> bool {
        /// `mov x8, SYS_exit; svc 0`, with which `clone` ends a thread.
        const EXIT_THREAD: [u32; 2] = [0xd280_0ba8, 0xd400_0001];
        /// glibc's descriptor of a thread keeps the thread's result at one of these offsets.
        const RESULT_OFFSETS: std::ops::Range<i64> = 0x420..0x440;
        let stores_result = |instruction: &Instruction| {
            let [Place::Memory(_, offset)] = instruction.writes[..] else { return false };
            RESULT_OFFSETS.contains(&offset) && instruction.copies == Some(Place::Register(0))
        };
        // The compiler may have moved what follows the call elsewhere.
        let flow = self.decode(code(return_address), return_address).map(|instruction| instruction.flow);
        let next = match flow {
            Some(Flow::Call(Target::Direct(target))) => return is_exit(target),
            Some(Flow::Jump(Target::Direct(moved))) => moved,
            _ => return_address,
        };
        let exits_thread = Encoding::all(code(next)).take(2).map(|bits| bits.0).eq(EXIT_THREAD);
        exits_thread
            || sequence(self, code(next), next).take(3).any(|instruction| stores_result(&instruction))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn code(words: &[u32]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    fn decode(word: u32) -> Instruction {
        Decoder.decode(&code(&[word]), 0x1000).unwrap()
    }

    #[test]
    fn copies_are_told_from_other_writes() {
        use Place::{Memory, Register};
        for (word, copies, writes) in [
            (0xaa00_03f3, Some(Register(0)), vec![Register(19)]), // mov x19, x0
            (0xf900_0a60, Some(Register(0)), vec![Memory(19, 16)]), // str x0, [x19, 16]
            (0xf85f_83a1, Some(Memory(29, -8)), vec![Register(1)]), // ldur x1, [x29, -8]
            (0xb900_0260, None, vec![Memory(19, 0)]),             // str w0, [x19]
            (0x9100_4000, None, vec![Register(0)]),               // add x0, x0, 16
            (0xa941_53f3, None, vec![Register(19), Register(20)]), // ldp x19, x20, [sp, 16]
            (0xd503_201f, None, vec![]),                          // nop
        ] {
            let instruction = decode(word);
            assert_eq!((instruction.copies, instruction.writes), (copies, writes), "{word:x}");
        }
    }

    #[test]
    fn a_function_that_returns_a_constant_is_followed() {
        const RET: u32 = 0xd65f_03c0;
        let result = |words: &[u32]| Decoder.constant_result(&code(words), 0x610, &|address| Some(!address));
        // bti c; adrp x0, .+0x20000; add x0, x0, 16
        assert_eq!(result(&[BTI_C, 0x9000_0100, 0x9100_4000, RET]), Some(0x20010));
        // adrp x0, .+0x20000; ldr x0, [x0, 24]
        assert_eq!(result(&[0x9000_0100, 0xf940_0c00, RET]), Some(!0x20018));
        assert_eq!(result(&[0x5280_0020, RET]), Some(1)); // mov w0, 1
        assert_eq!(result(&[0x97ff_fffe, RET]), None); // bl .-8
    }

    #[test]
    fn branches_stubs_and_prologues() {
        assert_eq!(decode(0x97ff_fffe).flow, Flow::Call(Target::Direct(0xff8))); // bl .-8
        assert_eq!(decode(0xb400_0060).flow, Flow::Branch(0x100c)); // cbz x0, .+12
        assert_eq!(decode(0xd65f_0bff).flow, Flow::Return); // retaa
        // bti c; adrp x16, .+0x20000; ldr x17, [x16, 24]
        assert_eq!(Decoder.stub_slot(&code(&[BTI_C, 0x9000_0110, 0xf940_0e11]), 0x610), Some(0x20018));
        // paciasp; stp x29, x30, [sp, -48]!; mov x29, sp
        let prologue = code(&[0xd503_233f, 0xa9bd_7bfd, 0x9100_03fd]);
        assert_eq!(Decoder.frame_address_from_frame_pointer(&prologue), Some(48));
    }
}
