//! Assembles the code to which a patched function jumps. That code makes the same quick tests as the
//! preloaded hooks, and then runs the function's own first instructions.
//!
//! Unless it calls the forwarder, it changes no register but the flags. gcc lets a caller rely on the
//! registers that a function in its own file leaves alone.

use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, Register};

use super::flow;
use crate::arch::granules::{GRANULE_COUNTS, GRANULE_SHIFT};
use crate::arch::patching::{Assembled, BranchDestination, PatchFlow, SizeArgument, Trampoline};

/// The length of the jump that replaces a function's first instructions.
pub const JUMP_BYTES: usize = 5;
/// How many bytes [`Prologue::of`] may need.
pub const LONGEST_PROLOGUE: u64 = JUMP_BYTES as u64 + 14;
/// The greatest length of a trampoline.
pub const TRAMPOLINE_BYTES: u64 = 176;
/// How far a trampoline may be from its module. This is half of a jump's reach, which leaves room for the
/// module's own size.
pub const REACH: u64 = 1 << 30;

const JUMP_OPCODE: u8 = 0xe9;
/// The register of each argument, whole and as its low half.
const ARGUMENTS: [(Register, Register); 6] = [
    (Register::RDI, Register::EDI),
    (Register::RSI, Register::ESI),
    (Register::RDX, Register::EDX),
    (Register::RCX, Register::ECX),
    (Register::R8, Register::R8D),
    (Register::R9, Register::R9D),
];

/// The whole instructions that a jump at a function's start would overwrite.
#[derive(Clone, Debug)]
pub struct Prologue {
    bytes: Vec<u8>,
}

impl Prologue {
    /// Finds the prologue of a function that is `length` bytes long, and at which `bytes` begin. Returns
    /// `None` if its first instructions cannot run elsewhere, or if it is shorter than a jump and no padding
    /// follows it.
    pub fn of(bytes: &[u8], length: u64) -> Option<Self> {
        let mut end = 0;
        for instruction in
            flow::instructions(bytes, 0).take_while(|instruction| instruction.ip() < JUMP_BYTES as u64)
        {
            let can_move = match flow::flow_of(&instruction)? {
                PatchFlow::Padding => true,
                _ if instruction.ip() >= length => false,
                PatchFlow::Next
                | PatchFlow::Return
                | PatchFlow::Jump(_)
                | PatchFlow::Call(BranchDestination::Direct(_) | BranchDestination::Slot(_)) => true,
                PatchFlow::Branch(_) => instruction.is_jcc_short_or_near(),
                PatchFlow::Call(BranchDestination::Computed) | PatchFlow::Trap => false,
            };
            if !can_move {
                return None;
            }
            end = instruction.next_ip() as usize;
        }
        if end < JUMP_BYTES {
            return None;
        }
        Some(Self { bytes: bytes[..end].to_vec() })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Returns the code to write at a function so that it jumps to `to`, unless that is too far.
    pub fn jump(&self, function: u64, to: u64) -> Option<Vec<u8>> {
        let distance = i32::try_from(to.wrapping_sub(function + JUMP_BYTES as u64) as i64).ok()?;
        Some([JUMP_OPCODE].into_iter().chain(distance.to_le_bytes()).collect())
    }
}

/// If the bytes at `from` begin with a jump like that of [`Prologue::jump`], returns where it leads.
pub fn jump_target(from: u64, bytes: &[u8]) -> Option<u64> {
    let operand = bytes.strip_prefix(&[JUMP_OPCODE])?.first_chunk()?;
    let offset = i32::from_le_bytes(*operand);
    Some((from + JUMP_BYTES as u64).wrapping_add_signed(offset.into()))
}

struct Assembler {
    encoder: Encoder,
    /// The address of the next instruction to be added.
    next: u64,
}

impl Assembler {
    fn add(&mut self, instruction: Result<Instruction, IcedError>) -> Result<(), IcedError> {
        self.next += self.encoder.encode(&instruction?, self.next)? as u64;
        Ok(())
    }
}

/// The operand for the word at a nearby address.
fn word_at(address: u64) -> MemoryOperand {
    MemoryOperand::with_base_displ(Register::RIP, address as i64)
}

impl Trampoline<'_> {
    /// Assembles the trampoline to lie at `address`. Returns `None` if something is out of reach from there.
    pub fn assemble(&self, address: u64) -> Option<Assembled> {
        self.try_assemble(address).ok().filter(|assembled| assembled.code.len() as u64 <= TRAMPOLINE_BYTES)
    }

    fn try_assemble(&self, address: u64) -> Result<Assembled, IcedError> {
        let mut out = Assembler { encoder: Encoder::new(64), next: address };
        // The fast path comes here when the countdown has run out. The agent subtracts the size again, so the
        // countdown is set to 0 in order to run out there too.
        let overrun = out.next;
        out.add(Instruction::with2(Code::Mov_rm64_imm32, self.countdown(), 0))?;
        let to_agent = out.next;
        out.add(Instruction::with1(Code::Push_rm64, word_at(self.token)))?;
        out.add(Instruction::with1(Code::Jmp_rm64, word_at(self.agent)))?;
        let mut entry = to_agent;
        if let Some(fast_path) = self.fast_path {
            entry = out.next;
            if let Some(block) = fast_path.released {
                self.test_granule(&mut out, block)?;
                out.add(Instruction::with_branch(Code::Jne_rel32_64, to_agent))?;
            }
            if let Some(size) = fast_path.size {
                self.count_down(&mut out, size)?;
                out.add(Instruction::with_branch(Code::Jb_rel32_64, overrun))?;
            }
            if let Some(forwarder) = fast_path.forwarder {
                // The forwarder calls r11, which is pointed at the moved prologue after these two
                // instructions.
                const LEA_AND_JUMP_BYTES: u64 = 7 + 6;
                let moved_prologue = out.next + LEA_AND_JUMP_BYTES;
                out.add(Instruction::with2(Code::Lea_r64_m, Register::R11, word_at(moved_prologue)))?;
                out.add(Instruction::with1(Code::Jmp_rm64, word_at(forwarder)))?;
            }
        }
        let original = out.next;
        self.move_prologue(&mut out)?;
        Ok(Assembled { code: out.encoder.take_buffer(), entry, original })
    }

    fn countdown(&self) -> MemoryOperand {
        MemoryOperand::new(Register::None, Register::None, 1, self.countdown.into(), 8, false, Register::FS)
    }

    /// Adds code that sets the zero flag if the granule of the block in this argument has no sample.
    fn test_granule(&self, out: &mut Assembler, block: u8) -> Result<(), IcedError> {
        out.add(Instruction::with1(Code::Push_r64, Register::RAX))?;
        out.add(Instruction::with2(Code::Mov_r32_rm32, Register::EAX, ARGUMENTS[usize::from(block)].1))?;
        out.add(Instruction::with2(Code::Shr_rm32_imm8, Register::EAX, GRANULE_SHIFT))?;
        out.add(Instruction::with2(Code::And_EAX_imm32, Register::EAX, GRANULE_COUNTS - 1))?;
        out.add(Instruction::with2(Code::Add_r32_rm32, Register::EAX, Register::EAX))?;
        out.add(Instruction::with2(Code::Add_r64_rm64, Register::RAX, word_at(self.granule_counts)))?;
        out.add(Instruction::with2(Code::Cmp_rm16_imm8, MemoryOperand::with_base(Register::RAX), 0))?;
        out.add(Instruction::with1(Code::Pop_r64, Register::RAX))
    }

    /// Adds code that subtracts the size plus one from the countdown, and sets the carry flag if that runs
    /// out.
    fn count_down(&self, out: &mut Assembler, size: SizeArgument) -> Result<(), IcedError> {
        let argument = |index: u8| ARGUMENTS[usize::from(index)].0;
        let register = argument(size.index);
        if size.is_product {
            out.add(Instruction::with1(Code::Push_r64, register))?;
            out.add(Instruction::with2(Code::Imul_r64_rm64, register, argument(size.index + 1)))?;
        }
        out.add(Ok(Instruction::with(Code::Stc)))?;
        out.add(Instruction::with2(Code::Sbb_rm64_r64, self.countdown(), register))?;
        if size.is_product {
            out.add(Instruction::with1(Code::Pop_r64, register))?;
        }
        Ok(())
    }

    /// Adds the instructions that the patch overwrites, and a jump back to the rest of the function.
    fn move_prologue(&self, out: &mut Assembler) -> Result<(), IcedError> {
        for mut instruction in flow::instructions(&self.prologue.bytes, self.function) {
            // A call is always the prologue's last instruction. It must return into the function, which has
            // unwind tables, so it becomes a push of that address and a jump.
            if let Some(PatchFlow::Call(destination)) = flow::flow_of(&instruction) {
                out.add(Instruction::with1(Code::Push_rm64, word_at(self.resumption)))?;
                let is_direct = matches!(destination, BranchDestination::Direct(_));
                instruction.set_code(if is_direct { Code::Jmp_rel32_64 } else { Code::Jmp_rm64 });
            }
            instruction.as_near_branch();
            out.add(Ok(instruction))?;
        }
        out.add(Instruction::with_branch(
            Code::Jmp_rel32_64,
            self.function + self.prologue.bytes.len() as u64,
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prologue_is_whole_instructions_that_can_run_anywhere() {
        let moved = |bytes: &[u8], length| Prologue::of(bytes, length).map(|prologue| prologue.bytes.len());
        // push rbp; mov rbp, rsp; sub rsp, 32
        assert_eq!(moved(&[0x55, 0x48, 0x89, 0xe5, 0x48, 0x83, 0xec, 0x20, 0xc3], 9), Some(8));
        // ret, and then padding or the next function
        assert_eq!(moved(&[0xc3, 0xcc, 0xcc, 0xcc, 0xcc, 0xcc], 1), Some(5));
        assert_eq!(moved(&[0xc3, 0x55, 0x48, 0x89, 0xe5, 0xc3], 1), None);
        // call rax would return into the jump, jrcxz reaches only nearby, and 0x06 is no instruction.
        for start in [[0xff, 0xd0], [0xe3, 0x10], [0x06, 0x90]] {
            assert_eq!(moved(&[&start[..], &[0x48, 0x89, 0xe5, 0xc3]].concat(), 6), None);
        }
    }
}
