//! Decodes x86-64 code for the readers of recordings.

use iced_x86::{
    self as iced, FlowControl, InstructionInfo, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
};

use crate::arch::instruction::{
    CodeAt, Convention, Flow, Instruction, InstructionSet, Place, Register, Target, sequence,
};

/// DWARF's number for each general register, by its number in instructions.
const DWARF_NUMBERS: [Register; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
const RAX: Register = 0;
const RBP: Register = 6;
const RSP: Register = 7;
const ENDBR64: &[u8] = b"\xf3\x0f\x1e\xfa";
/// `push %rbp; mov %rsp, %rbp`
const FRAME_POINTER_PROLOGUE: &[u8] = b"\x55\x48\x89\xe5";
const CALL_OPCODE: u8 = 0xe8;
const JUMP_OPCODE: u8 = 0xe9;
const DIRECT_CALL_BYTES: u64 = 5;

pub struct Decoder;

impl InstructionSet for Decoder {
    fn convention(&self) -> &'static Convention {
        &Convention {
            // These are rdi, rsi, rdx, rcx, r8 and r9.
            arguments: &[5, 4, 1, 2, 8, 9],
            // These are rbx, rbp, rsp and r12 to r15.
            preserved: &[3, RBP, RSP, 12, 13, 14, 15],
            result: RAX,
            stack_pointer: RSP,
            frame_pointer: RBP,
        }
    }

    fn decode(&self, code: &[u8], address: u64) -> Option<Instruction> {
        let decoded = iced::Decoder::with_ip(64, code, address, iced::DecoderOptions::NONE).decode();
        if decoded.is_invalid() {
            return None;
        }
        let mut factory = InstructionInfoFactory::new();
        let info = factory.info(&decoded);
        let copies = if decoded.mnemonic() == Mnemonic::Mov { whole_word(&decoded, 1) } else { None };
        Some(Instruction {
            address,
            end: decoded.next_ip(),
            flow: flow(&decoded),
            copies,
            reads: places_read(&decoded, info),
            writes: places_written(&decoded, info),
        })
    }

    fn call_before(&self, code: CodeAt, return_address: u64) -> Option<u64> {
        let address = return_address.checked_sub(DIRECT_CALL_BYTES)?;
        match self.decode(code(address), address)? {
            Instruction { flow: Flow::Call(Target::Direct(target)), end, .. } if end == return_address => {
                Some(target)
            }
            _ => None,
        }
    }

    fn count_calls(&self, code: &[u8], address: u64, target: u64) -> usize {
        let leads_to_target = |&(offset, bytes): &(usize, &[u8])| match *bytes {
            [CALL_OPCODE | JUMP_OPCODE, a, b, c, d] => {
                let end = address.wrapping_add(offset as u64 + DIRECT_CALL_BYTES);
                end.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()) == target
            }
            _ => false,
        };
        code.windows(DIRECT_CALL_BYTES as usize).enumerate().filter(leads_to_target).count()
    }

    fn constant_result(&self, code: &[u8], address: u64, word: &dyn Fn(u64) -> Option<u64>) -> Option<u64> {
        // This follows the value of rax, which is `None` while it is not known.
        let mut result = None;
        for decoded in iced::Decoder::with_ip(64, code, address, iced::DecoderOptions::NONE) {
            let sets_result = general(decoded.op0_register()) == Some(RAX);
            let operand = match memory(&decoded) {
                Some(Place::Global(address)) => Some(address),
                Some(Place::Memory(RAX, 0)) => result,
                _ => None,
            };
            result = match decoded.mnemonic() {
                Mnemonic::Ret => return result,
                Mnemonic::Lea if sets_result => operand,
                Mnemonic::Mov if sets_result && decoded.memory_size().size() == 8 => operand.and_then(word),
                Mnemonic::Mov if sets_result => decoded.try_immediate(1).ok(),
                Mnemonic::Xor if sets_result && decoded.op0_register() == decoded.op1_register() => Some(0),
                Mnemonic::Endbr64 | Mnemonic::Nop | Mnemonic::Push | Mnemonic::Pop | Mnemonic::Mov => result,
                _ => return None,
            };
        }
        None
    }

    fn stub_slot(&self, code: &[u8], address: u64) -> Option<u64> {
        let landing_pads = usize::from(code.starts_with(ENDBR64));
        match sequence(self, code, address).nth(landing_pads)?.flow {
            Flow::Jump(Target::Through(slot)) => Some(slot),
            _ => None,
        }
    }

    fn frame_address_from_frame_pointer(&self, code: &[u8]) -> Option<i64> {
        // The saved frame pointer and the return address lie between the two.
        code.strip_prefix(ENDBR64).unwrap_or(code).starts_with(FRAME_POINTER_PROLOGUE).then_some(16)
    }

    fn follows_entry_point(&self, code: CodeAt, return_address: u64, is_exit: &dyn Fn(u64) -> bool) -> bool {
        let flow_at = |address| self.decode(code(address), address).map(|instruction| instruction.flow);
        // The compiler may have moved what follows the call elsewhere.
        let next = match flow_at(return_address) {
            Some(Flow::Jump(Target::Direct(moved))) => moved,
            _ => return_address,
        };
        match *code(next) {
            // __libc_start_call_main: mov %eax, %edi; call exit
            [0x89, 0xc7, ..] => {
                matches!(flow_at(next.wrapping_add(2)), Some(Flow::Call(Target::Direct(to))) if is_exit(to))
            }
            // start_thread: mov %rax, %fs:result, which lies 0x6xx bytes into the thread's descriptor
            [0x64, 0x48, 0x89, 0x04, 0x25, _, 0x06, 0, 0, ..] => true,
            // clone3: mov %rax, %rdi; mov $SYS_exit, %eax; syscall
            [0x48, 0x89, 0xc7, 0xb8, 0x3c, 0, 0, 0, 0x0f, 0x05, ..] => true,
            _ => false,
        }
    }
}

fn places_read(decoded: &iced::Instruction, info: &InstructionInfo) -> Vec<Place> {
    let mut reads = Vec::new();
    for operand in 0..decoded.op_count() {
        match decoded.op_kind(operand) {
            // `lea` touches no memory, and computes with the registers of its address.
            OpKind::Memory if decoded.mnemonic() == Mnemonic::Lea => {
                let parts = [decoded.memory_base(), decoded.memory_index()];
                reads.extend(parts.into_iter().filter_map(general).map(Place::Register));
            }
            _ if !uses(info.op_access(operand)) => {}
            OpKind::Register => reads.extend(general(decoded.op_register(operand)).map(Place::Register)),
            OpKind::Memory => reads.extend(memory(decoded)),
            _ => {}
        }
    }
    reads
}

fn places_written(decoded: &iced::Instruction, info: &InstructionInfo) -> Vec<Place> {
    let changed = info.used_registers().iter().filter(|used| changes(used.access()));
    let mut writes: Vec<_> =
        changed.filter_map(|used| general(used.register())).map(Place::Register).collect();
    if decoded.op0_kind() == OpKind::Memory && changes(info.op0_access()) {
        writes.extend(memory(decoded));
    }
    writes
}

/// Whether the operand's old value matters. A conditional write may leave the old value, and so counts too.
fn uses(access: OpAccess) -> bool {
    !matches!(access, OpAccess::None | OpAccess::Write | OpAccess::NoMemAccess)
}

fn changes(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

/// The general register of which this is all or a part.
fn general(register: iced::Register) -> Option<Register> {
    let whole = register.full_register();
    if !whole.is_gpr64() {
        return None;
    }
    DWARF_NUMBERS.get(whole.number()).copied()
}

/// An instruction's memory operand, unless it has an index or is thread-local.
fn memory(decoded: &iced::Instruction) -> Option<Place> {
    let thread_local = matches!(decoded.segment_prefix(), iced::Register::FS | iced::Register::GS);
    if thread_local || decoded.memory_index() != iced::Register::None {
        None
    } else if decoded.is_ip_rel_memory_operand() {
        Some(Place::Global(decoded.ip_rel_memory_address()))
    } else {
        Some(Place::Memory(general(decoded.memory_base())?, decoded.memory_displacement64().cast_signed()))
    }
}

/// Returns the place of an operand, if the operand is a whole 64-bit word.
fn whole_word(decoded: &iced::Instruction, operand: u32) -> Option<Place> {
    match decoded.op_kind(operand) {
        OpKind::Register if decoded.op_register(operand).is_gpr64() => {
            general(decoded.op_register(operand)).map(Place::Register)
        }
        OpKind::Memory if decoded.memory_size().size() == 8 => memory(decoded),
        _ => None,
    }
}

fn flow(decoded: &iced::Instruction) -> Flow {
    let target = match decoded.op0_kind() {
        OpKind::NearBranch64 => Target::Direct(decoded.near_branch_target()),
        OpKind::Memory if decoded.is_ip_rel_memory_operand() => {
            Target::Through(decoded.ip_rel_memory_address())
        }
        _ => Target::Computed,
    };
    match decoded.flow_control() {
        FlowControl::Next | FlowControl::XbeginXabortXend => Flow::Next,
        FlowControl::ConditionalBranch => Flow::Branch(decoded.near_branch_target()),
        FlowControl::UnconditionalBranch | FlowControl::IndirectBranch => Flow::Jump(target),
        FlowControl::Call | FlowControl::IndirectCall => Flow::Call(target),
        FlowControl::Return => Flow::Return,
        FlowControl::Interrupt | FlowControl::Exception => Flow::Stop,
    }
}
