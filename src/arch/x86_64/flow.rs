//! Decodes functions as far as patching needs: where each instruction leads, and which variable it touches.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register,
};

use crate::arch::patching::{BranchDestination, DecodedStep, PatchFlow, Reference};

pub(super) fn instructions(bytes: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).into_iter()
}

/// Tells where an instruction leads. Returns `None` for bytes that are no instruction, or one that no
/// compiler emits.
pub(super) fn flow_of(instruction: &Instruction) -> Option<PatchFlow> {
    let destination = || match instruction.op0_kind() {
        OpKind::NearBranch64 => BranchDestination::Direct(instruction.near_branch_target()),
        OpKind::Memory if instruction.is_ip_rel_memory_operand() => {
            BranchDestination::Slot(instruction.ip_rel_memory_address())
        }
        _ => BranchDestination::Computed,
    };
    Some(match instruction.flow_control() {
        _ if instruction.is_invalid() => return None,
        _ if [Mnemonic::Nop, Mnemonic::Int3].contains(&instruction.mnemonic()) => PatchFlow::Padding,
        _ if instruction.mnemonic() == Mnemonic::Syscall => PatchFlow::Next,
        FlowControl::Next => PatchFlow::Next,
        FlowControl::Call | FlowControl::IndirectCall => PatchFlow::Call(destination()),
        FlowControl::UnconditionalBranch | FlowControl::IndirectBranch => PatchFlow::Jump(destination()),
        FlowControl::ConditionalBranch => PatchFlow::Branch(instruction.near_branch_target()),
        FlowControl::Return => PatchFlow::Return,
        FlowControl::Exception | FlowControl::Interrupt => PatchFlow::Trap,
        FlowControl::XbeginXabortXend => return None,
    })
}

/// Decodes every instruction of a function. Returns `None` if any of them is not understood.
pub fn decode(bytes: &[u8], address: u64) -> Option<Vec<DecodedStep>> {
    let mut factory = InstructionInfoFactory::new();
    let step = |instruction: Instruction| {
        let flow = flow_of(&instruction)?;
        Some(DecodedStep {
            address: instruction.ip(),
            flow,
            reference: reference_of(&instruction, &mut factory),
        })
    };
    instructions(bytes, address).map(step).collect()
}

/// Returns the instruction's use of a fixed address, if it has one. A thread-local variable has no fixed
/// address.
fn reference_of(instruction: &Instruction, factory: &mut InstructionInfoFactory) -> Option<Reference> {
    let operand = instruction.op_kinds().position(|kind| kind == OpKind::Memory)?;
    let is_fixed = [Register::RIP, Register::None].contains(&instruction.memory_base());
    if !is_fixed || instruction.segment_prefix() == Register::FS {
        return None;
    }
    let access = factory.info(instruction).op_access(operand as u32);
    let does_both = matches!(access, OpAccess::ReadWrite | OpAccess::ReadCondWrite);
    Some(Reference {
        address: instruction.memory_displacement64(),
        reads: does_both || matches!(access, OpAccess::Read | OpAccess::CondRead),
        writes: does_both || matches!(access, OpAccess::Write | OpAccess::CondWrite),
    })
}

/// Finds the places in some code that may be part of a call or a jump to `target`, or through the word there.
/// Such an instruction ends in four bytes that hold the distance from its end to `target`. Only those bytes
/// are searched for and nothing is decoded, so this is quick enough for all of a large module.
pub fn possible_branches_to(target: u64, bytes: &[u8], address: u64) -> Vec<u64> {
    // The distance differs from place to place. But within a stretch this short its third byte has at most
    // two values, and `memchr` can search for those.
    const STRETCH: usize = 32 << 10;
    let distance_at = |offset: usize| {
        let instruction_end = address + offset as u64 + 4;
        (target.wrapping_sub(instruction_end) as u32).to_le_bytes()
    };
    let mut places = Vec::new();
    for (index, third_bytes) in bytes.get(2..).unwrap_or_default().chunks(STRETCH).enumerate() {
        let start = index * STRETCH;
        let first_value = distance_at(start)[2];
        let last_value = distance_at(start + STRETCH)[2];
        for hit in memchr::memchr2_iter(first_value, last_value, third_bytes) {
            let offset = start + hit;
            if bytes[offset..].starts_with(&distance_at(offset)) {
                places.push(address + offset as u64);
            }
        }
    }
    places
}

/// How many bytes [`slot_of_stub`] needs.
pub const STUB_BYTES: u64 = 16;

/// If the code is an entry of the PLT, returns the address of the word through which it jumps.
pub fn slot_of_stub(bytes: &[u8], address: u64) -> Option<u64> {
    // The entries that the mold linker makes load an index into r11 before they jump.
    let is_preamble = |instruction: &Instruction| {
        instruction.mnemonic() == Mnemonic::Endbr64 || instruction.op0_register() == Register::R11D
    };
    let jump = instructions(bytes, address).find(|instruction| !is_preamble(instruction))?;
    match flow_of(&jump)? {
        PatchFlow::Jump(BranchDestination::Slot(slot)) => Some(slot),
        _ => None,
    }
}

/// Returns where a `switch` would lead if `bytes` were its jump table. There is one list for each form of
/// table: 32-bit offsets from the table's start, and whole addresses.
pub fn table_targets(bytes: &[u8], address: u64) -> [Vec<u64>; 2] {
    let (offsets, _) = bytes.as_chunks();
    let relative =
        offsets.iter().map(|&offset| address.wrapping_add_signed(i32::from_le_bytes(offset).into()));
    let (addresses, _) = bytes.as_chunks();
    let absolute = addresses.iter().copied().map(u64::from_le_bytes);
    [relative.collect(), absolute.collect()]
}
