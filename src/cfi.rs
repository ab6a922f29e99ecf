//! Reads call frame information from `.eh_frame`, and steps from a frame to its caller's.
//!
//! The agent uses this module too, so nothing here allocates. A look-up takes several KiB of stack.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, LittleEndian, Reader, Register, RegisterRule,
    UnwindContext, UnwindContextStorage, UnwindExpression, UnwindSection, UnwindTableRow, Vendor,
};

/// On every supported architecture, the DWARF numbers of the general registers are below this.
const REGISTER_COUNT: usize = 32;
/// No frame saves more registers than this, the vector registers included.
const MOST_SAVED: usize = 36;
/// How many rows the tables may save with `DW_CFA_remember_state`, counting the current row.
const MOST_ROWS: usize = 4;
const ADDRESS_BYTES: u8 = 8;

/// What unwinding needs to know of an architecture. A core file may be from another architecture than this
/// machine's.
#[derive(Debug)]
pub struct Abi {
    pub vendor: Vendor,
    pub stack_pointer: Register,
    pub return_address: Register,
    /// In a signal's frame, this register has the address at which the interrupted code resumes.
    pub interrupted_at: Register,
    pub callee_saved: &'static [Register],
    /// Whether some machine code is the trampoline to which a signal's handler returns. It is needed only on
    /// architectures whose trampoline has no call frame information.
    pub is_undescribed_signal_return: fn(&[u8]) -> bool,
    /// Where the kernel has saved a register, as an offset from that trampoline's stack pointer.
    pub place_in_signal_frame: fn(Register) -> Option<u64>,
    /// Strips the pointer authentication code, if any, from a return address.
    pub without_signature: fn(u64) -> u64,
}

/// What is known of the registers in one frame.
#[derive(Clone, Copy, Debug)]
pub struct FrameState {
    /// An address within the instruction that the frame is running. In a caller, that is the call.
    pub pc: u64,
    values: [Option<u64>; REGISTER_COUNT],
}

impl FrameState {
    pub fn new(pc: u64, registers: impl IntoIterator<Item = (Register, u64)>) -> Self {
        let mut values = [None; REGISTER_COUNT];
        for (register, value) in registers {
            values[usize::from(register.0)] = Some(value);
        }
        Self { pc, values }
    }

    /// A frame that is waiting for a call to return.
    pub fn in_call(abi: &Abi, return_address: u64, stack_pointer: u64, callee_saved: &[u64]) -> Self {
        let saved = abi.callee_saved.iter().copied().zip(callee_saved.iter().copied());
        let registers = saved.chain([(abi.stack_pointer, stack_pointer)]);
        Self::new(return_address.wrapping_sub(1), registers)
    }

    pub fn get(&self, register: Register) -> Option<u64> {
        *self.values.get(usize::from(register.0))?
    }
}

/// Makes gimli keep its unwinding state in arrays, so that it does not allocate.
pub struct OnStack;

impl UnwindContextStorage<usize> for OnStack {
    type Rules = [(Register, RegisterRule<usize>); MOST_SAVED];
    type Stack = [UnwindTableRow<usize, Self>; MOST_ROWS];
}

/// What the tables say of one instruction.
pub struct Description<'a> {
    abi: &'static Abi,
    section: EhFrame<EndianSlice<'a, LittleEndian>>,
    pub row: &'a UnwindTableRow<usize, OnStack>,
    /// Where the instruction's function begins.
    pub function: u64,
    #[allow(dead_code, reason = "the agent has no use for it")]
    pub function_end: u64,
    /// The instruction is in the trampoline to which a signal's handler returns.
    pub is_signal: bool,
}

/// An expression of the only kind that frames commonly have: a register plus an offset, and perhaps the
/// word at that address.
#[derive(PartialEq)]
pub struct SimpleExpression {
    pub register: Register,
    pub offset: i64,
    pub dereferenced: bool,
}

/// Looks up the instruction at `pc` in the module whose `.eh_frame_hdr` is at `header`, and passes its
/// description to `read`. `bytes_from` gives the module's contents from an address on.
#[inline]
pub fn describe<'a, T>(
    abi: &'static Abi,
    header: u64,
    bytes_from: impl Fn(u64) -> Option<&'a [u8]>,
    pc: u64,
    read: impl FnOnce(Description) -> Option<T>,
) -> Option<T> {
    // In a caller's frame, `pc` is one byte before the return address.
    if bytes_from(pc.wrapping_add(1)).is_some_and(abi.is_undescribed_signal_return) {
        let section = EhFrame::new(&[], LittleEndian);
        let row = &UnwindTableRow::default();
        return read(Description { abi, section, row, function: pc, function_end: pc + 1, is_signal: true });
    }
    let bases = BaseAddresses::default().set_eh_frame_hdr(header);
    let header = EhFrameHdr::new(bytes_from(header)?, LittleEndian).parse(&bases, ADDRESS_BYTES).ok()?;
    let start = header.eh_frame_ptr().direct().ok()?;
    let mut section = EhFrame::new(bytes_from(start)?, LittleEndian);
    section.set_vendor(abi.vendor);
    let bases = bases.set_eh_frame(start);
    let entry = header.table()?.fde_for_address(&section, &bases, pc, EhFrame::cie_from_offset).ok()?;
    let mut context = UnwindContext::<usize, OnStack>::new_in();
    let row = entry.unwind_info_for_address(&section, &bases, &mut context, pc).ok()?;
    read(Description {
        abi,
        section,
        row,
        function: entry.initial_address(),
        function_end: entry.end_address(),
        is_signal: entry.is_signal_trampoline(),
    })
}

impl Description<'_> {
    /// Decodes an expression, unless it is of a more complex kind.
    pub fn simple(&self, expression: &UnwindExpression<usize>) -> Option<SimpleExpression> {
        let mut bytes = expression.get(&self.section).ok()?.0;
        let opcode = bytes.read_u8().ok()?;
        if !(gimli::DW_OP_breg0.0..=gimli::DW_OP_breg31.0).contains(&opcode) {
            return None;
        }
        let register = Register((opcode - gimli::DW_OP_breg0.0).into());
        let offset = bytes.read_sleb128().ok()?;
        let dereferenced = match *bytes.slice() {
            [] => false,
            [last] if last == gimli::DW_OP_deref.0 => true,
            _ => return None,
        };
        Some(SimpleExpression { register, offset, dereferenced })
    }

    fn evaluate(
        &self,
        expression: &UnwindExpression<usize>,
        frame: &FrameState,
        read: &mut impl FnMut(u64) -> Option<u64>,
    ) -> Option<u64> {
        let SimpleExpression { register, offset, dereferenced } = self.simple(expression)?;
        let address = frame.get(register)?.checked_add_signed(offset)?;
        if dereferenced { read(address) } else { Some(address) }
    }

    /// Where the kernel has saved a register, if this is a signal's frame that the tables do not describe.
    fn in_signal_frame(&self, frame: &FrameState, register: Register) -> Option<u64> {
        if !self.is_signal {
            return None;
        }
        let offset = (self.abi.place_in_signal_frame)(register)?;
        frame.get(self.abi.stack_pointer)?.checked_add(offset)
    }

    /// The canonical frame address: the stack pointer as it was before the call, and so the frame's end.
    pub fn cfa(&self, frame: &FrameState, read: &mut impl FnMut(u64) -> Option<u64>) -> Option<u64> {
        if let Some(place) = self.in_signal_frame(frame, self.abi.stack_pointer) {
            return read(place);
        }
        match self.row.cfa() {
            &CfaRule::RegisterAndOffset { register, offset } => {
                frame.get(register)?.checked_add_signed(offset)
            }
            CfaRule::Expression(expression) => self.evaluate(expression, frame, read),
        }
    }

    /// The frame that called this one, or that a signal interrupted. `read` gives a word of the stack.
    pub fn caller(&self, frame: &FrameState, mut read: impl FnMut(u64) -> Option<u64>) -> Option<FrameState> {
        let cfa = self.cfa(frame, &mut read)?;
        let link = if self.is_signal { self.abi.interrupted_at } else { self.abi.return_address };
        let resumes_at = (self.abi.without_signature)(self.restore(link, frame, cfa, &mut read)?);
        if resumes_at == 0 {
            return None;
        }
        let mut values = [None; REGISTER_COUNT];
        for (register, value) in (0..).map(Register).zip(&mut values) {
            // A call has overwritten the caller's own value of the return address register. A signal has not.
            if self.is_signal || register != self.abi.return_address {
                *value = self.restore(register, frame, cfa, &mut read);
            }
        }
        values[usize::from(self.abi.stack_pointer.0)] = Some(cfa);
        let pc = if self.is_signal { resumes_at } else { resumes_at - 1 };
        Some(FrameState { pc, values })
    }

    /// The value that a register had in the caller's frame, if that can be known.
    fn restore(
        &self,
        register: Register,
        frame: &FrameState,
        cfa: u64,
        read: &mut impl FnMut(u64) -> Option<u64>,
    ) -> Option<u64> {
        if let Some(place) = self.in_signal_frame(frame, register) {
            return read(place);
        }
        match self.row.register(register) {
            None | Some(RegisterRule::SameValue) => {
                let is_preserved =
                    self.abi.callee_saved.contains(&register) || register == self.abi.return_address;
                if is_preserved { frame.get(register) } else { None }
            }
            Some(RegisterRule::Offset(offset)) => read(cfa.checked_add_signed(offset)?),
            Some(RegisterRule::Register(other)) => frame.get(other),
            Some(RegisterRule::Expression(expression)) => {
                let place = self.evaluate(&expression, frame, read)?;
                read(place)
            }
            Some(_) => None,
        }
    }
}
