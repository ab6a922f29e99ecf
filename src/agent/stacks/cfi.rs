//! Reads a frame's description from `.eh_frame`. It takes several KiB of stack.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, LittleEndian, Reader, Register, RegisterRule,
    UnwindContext, UnwindContextStorage, UnwindExpression, UnwindSection, UnwindTableRow, X86_64,
};

use crate::arch::Rule;
use crate::loader::Module;
use crate::wire::mailbox::CallerState;

/// In the order of [`CallerState::registers`].
const CALLEE_SAVED: [Register; 6] =
    [X86_64::RBX, X86_64::RBP, X86_64::R12, X86_64::R13, X86_64::R14, X86_64::R15];

struct OnStack;

impl UnwindContextStorage<usize> for OnStack {
    type Rules = [(Register, RegisterRule<usize>); 20];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

struct Description<'a> {
    section: EhFrame<EndianSlice<'a, LittleEndian>>,
    row: &'a UnwindTableRow<usize, OnStack>,
    function: usize,
    is_signal: bool,
}

fn describe<T>(
    module: &Module,
    return_address: usize,
    read: impl FnOnce(Description) -> Option<T>,
) -> Option<T> {
    let call = return_address as u64 - 1;
    let header = module.segments(libc::PT_GNU_EH_FRAME).next()?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(header.as_ptr() as u64);
    let header = EhFrameHdr::new(header, LittleEndian).parse(&bases, 8).ok()?;
    let start = header.eh_frame_ptr().direct().ok()?;
    let section = EhFrame::new(module.bytes_from(start as usize)?, LittleEndian);
    let bases = bases.set_eh_frame(start);
    let entry = header.table()?.fde_for_address(&section, &bases, call, EhFrame::cie_from_offset).ok()?;
    let mut context = UnwindContext::<usize, OnStack>::new_in();
    let row = entry.unwind_info_for_address(&section, &bases, &mut context, call).ok()?;
    read(Description {
        section,
        row,
        function: entry.initial_address() as usize,
        is_signal: entry.is_signal_trampoline(),
    })
}

#[inline(never)]
pub fn rule_at(module: &Module, return_address: usize) -> Rule {
    // The loader's entry point, under which libraries' constructors run, has no description.
    let undescribed = if module.is_loader() { Rule::OUTERMOST } else { Rule::UNKNOWN };
    describe(module, return_address, |frame| Some(frame.rule().unwrap_or(Rule::UNKNOWN)))
        .unwrap_or(undescribed)
}

impl Description<'_> {
    fn rule(&self) -> Option<Rule> {
        match self.row.register(X86_64::RA) {
            _ if self.is_signal => return Some(Rule::SIGNAL),
            None | Some(RegisterRule::Undefined) => return Some(Rule::OUTERMOST),
            Some(RegisterRule::Offset(-8)) => {}
            Some(_) => return None,
        }
        match (self.row.cfa(), self.row.register(X86_64::RBP)) {
            (
                &CfaRule::RegisterAndOffset { register: register @ (X86_64::RSP | X86_64::RBP), offset },
                fp,
            ) => {
                let fp_below = match fp {
                    None | Some(RegisterRule::Undefined | RegisterRule::SameValue) => 0,
                    Some(RegisterRule::Offset(offset)) => offset.checked_neg()?,
                    Some(_) => return None,
                };
                Rule::plain(register == X86_64::RBP, offset, fp_below)
            }
            (CfaRule::Expression(cfa), Some(RegisterRule::Expression(fp)))
                if self.fp_offset(&fp, &[])? == 0 =>
            {
                Rule::realigned(self.fp_offset(cfa, &[gimli::DW_OP_deref.0])?.checked_neg()?)
            }
            _ => None,
        }
    }

    /// The N of an expression that is rbp + N, and then `rest`.
    fn fp_offset(&self, expression: &UnwindExpression<usize>, rest: &[u8]) -> Option<i64> {
        let mut bytes = expression.get(&self.section).ok()?.0;
        let (operation, offset) = (bytes.read_u8().ok()?, bytes.read_sleb128().ok()?);
        (operation == gimli::DW_OP_breg6.0 && bytes.slice() == rest).then_some(offset)
    }
}

/// Unwinds with every callee-saved register until it has left `function`, which must be near.
/// `state` is a frame whose return address is just below its stack pointer.
#[inline(never)]
pub fn state_outside(
    function: usize,
    mut state: CallerState,
    mut read: impl FnMut(usize) -> Option<usize>,
) -> Option<CallerState> {
    for _ in 0..8 {
        let return_address = read(state.stack_pointer as usize - 8)?;
        let module = Module::containing(return_address.checked_sub(1)?)?;
        let left = describe(&module, return_address, |frame| {
            state.stack_pointer = match *frame.row.cfa() {
                CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => {
                    state.stack_pointer.checked_add_signed(offset)?
                }
                CfaRule::RegisterAndOffset { register: X86_64::RBP, offset } => {
                    state.registers[1].checked_add_signed(offset)?
                }
                _ => return None,
            };
            for (value, register) in state.registers.iter_mut().zip(CALLEE_SAVED) {
                if let Some(RegisterRule::Offset(offset)) = frame.row.register(register) {
                    *value = read(state.stack_pointer.wrapping_add_signed(offset) as usize)? as u64;
                }
            }
            Some(frame.function)
        })?;
        if left == function {
            return Some(state);
        }
    }
    None
}
