//! The few instructions that the recorder places in another process, and the registers that lead there.
//!
//! Every path through them ends where the thread was, with all that it had. So a thread that is sent on a
//! detour needs no tracer to come back, and the recorder may die at any moment. No instruction jumps without
//! spoiling a register, so the way back is `rt_sigreturn`, on a frame that the recorder has made.

#![allow(unsafe_code)]

use std::arch::global_asm;

use libc::user_regs_struct;

use super::tracee::Registers;

/// Where each entry lies in the code.
const SYSTEM_CALL: u64 = 0;
const RETURNED: u64 = 8;
const REST_OF_TRANSFER: u64 = 48;
pub const CODE_BYTES: usize = 112;

const SVC_BYTES: u64 = 4;
/// The bits of the processor's state that say which kind of jump has just been made.
const BRANCH_TYPE: u64 = 3 << 10;
/// The extended state lies at the start of the work area, and the stack grows down from its end.
pub const WORK_AREA_BYTES: u64 = 256 << 10;

/// Places in a signal's frame, in words.
const ALTERNATE_STACK_FLAGS: usize = 19;
const SIGNAL_MASK: usize = 21;
const GENERAL_REGISTERS: usize = 39;
const VECTOR_RECORD: usize = 74;
/// That record's length and magic number.
const VECTOR_RECORD_HEAD: u64 = 528 << 32 | 0x4650_8001;

global_asm!(
    ".pushsection .rodata",
    ".globl memrec_detours",
    ".hidden memrec_detours",
    ".balign 4",
    "memrec_detours:",
    "svc 0; b 2f",

    // A called function returns here. x19 points at the way back, x20 at the work area and x21 at errno,
    // whose value is in x22. The first system call only shows a tracer the result.
    ".org memrec_detours + {returned}",
    "mov x8, {getpid}; svc 0",
    "str w22, [x21]; mov sp, x19",
    "mov x0, x20; mov x1, {work_area}; mov x8, {munmap}; svc 0",
    "2: mov x8, {sigreturn}; svc 0",

    // An error after some progress is reported as that progress, as the kernel does.
    ".org memrec_detours + {rest_of_transfer}",
    "svc 0",
    "cmp x0, 0; csel x0, x0, xzr, ge; ldr x1, [sp]; add x0, x0, x1; str x0, [sp, {saved_result}]",
    "mov x1, 0; add x2, sp, {saved_mask}; mov x3, 8; mov x8, {sigprocmask}; svc 0; b 2b",
    ".org memrec_detours + {bytes}",
    ".popsection",
    returned = const RETURNED,
    rest_of_transfer = const REST_OF_TRANSFER,
    bytes = const CODE_BYTES,
    work_area = const WORK_AREA_BYTES,
    saved_result = const GENERAL_REGISTERS * 8,
    saved_mask = const SIGNAL_MASK * 8,
    getpid = const libc::SYS_getpid,
    munmap = const libc::SYS_munmap,
    sigprocmask = const libc::SYS_rt_sigprocmask,
    sigreturn = const libc::SYS_rt_sigreturn,
);

unsafe extern "C" {
    #[link_name = "memrec_detours"]
    pub safe static CODE: [u8; CODE_BYTES];
}

/// Words to write to a thread's stack, and then the registers to give it.
pub struct Departure {
    pub words: Vec<u64>,
    pub address: u64,
    pub registers: Registers,
}

impl Departure {
    /// Pushes a signal's frame that leads back to `home`, and goes to `pc` with these first registers.
    fn with_frame(home: Registers, signal_mask: u64, pc: u64, first_registers: &[u64]) -> Self {
        let user_regs_struct { mut regs, sp, pstate, .. } = home.general;
        let mut words = vec![0; GENERAL_REGISTERS];
        // The kernel passes over flags that it does not know, and so keeps the thread's alternate stack.
        (words[ALTERNATE_STACK_FLAGS], words[SIGNAL_MASK]) = (0xff, signal_mask);
        words.extend(regs.into_iter().chain([sp, home.pc(), pstate]));
        words.resize(VECTOR_RECORD, 0);
        words.extend([VECTOR_RECORD_HEAD, home.vectors[64]].iter().chain(&home.vectors[..64]).chain(&[0, 0]));
        let address = sp.wrapping_sub(8 * words.len() as u64) & !15;
        regs[..first_registers.len()].copy_from_slice(first_registers);
        let general = user_regs_struct { regs, sp: address, pc, pstate: pstate & !BRANCH_TYPE };
        Self { words, address, registers: home.with_general(general) }
    }
}

/// What a thread needs in order to come back from a function.
#[derive(Clone, Copy)]
pub struct WayBack {
    /// The address of the words of its first [`Departure`].
    pub saved: u64,
    pub work_area: u64,
    pub errno_address: u64,
    pub errno: u32,
}

/// The address of [`CODE`] in a process.
#[derive(Clone, Copy)]
pub struct Detours(pub u64);

impl Detours {
    /// Makes one system call, and then goes back to `home` and its signal mask.
    pub fn system_call(
        self,
        home: Registers,
        signal_mask: u64,
        number: i64,
        arguments: [u64; 6],
    ) -> Departure {
        let registers = [&arguments[..], &[0, 0, number as u64]].concat();
        Departure::with_frame(home, signal_mask, self.0 + SYSTEM_CALL, &registers)
    }

    /// Whether a thread has reached the call that [`Self::system_call`] sent it to.
    pub fn is_in_system_call(self, registers: &Registers) -> bool {
        registers.pc() == self.0 + SYSTEM_CALL + SVC_BYTES
    }

    /// Calls a function on the stack that ends at `stack`, and then goes back as `way_back` says.
    pub fn call(
        self,
        home: Registers,
        way_back: WayBack,
        stack: u64,
        function: u64,
        arguments: [u64; 2],
    ) -> Departure {
        let WayBack { saved, work_area, errno_address, errno } = way_back;
        let (mut regs, sp) = (home.general.regs, stack & !15);
        regs[..2].copy_from_slice(&arguments);
        regs[19..23].copy_from_slice(&[saved, work_area, errno_address, errno.into()]);
        (regs[29], regs[30]) = (0, self.0 + RETURNED);
        let general = user_regs_struct { regs, sp, pc: function, pstate: home.general.pstate & !BRANCH_TYPE };
        Departure { words: vec![0], address: sp - 8, registers: home.with_general(general) }
    }

    /// The result of [`Self::call`], if the thread has reached the system call that shows it.
    pub fn result(self, registers: &Registers) -> Option<u64> {
        (registers.pc() == self.0 + RETURNED + 2 * SVC_BYTES).then_some(registers.general.regs[0])
    }

    /// Transfers the rest of the buffer of a call that has returned part way, and returns the sum.
    /// `top_of_stack` is the word at the stack pointer.
    pub fn rest_of_transfer(self, stopped: Registers, top_of_stack: u64) -> Departure {
        let ([moved, buffer, length, ..], pc) = (stopped.general.regs, self.0 + REST_OF_TRANSFER);
        let descriptor = stopped.system_call().map_or(u64::MAX, |call| call.arguments[0]);
        let rest = [descriptor, buffer + moved, length - moved];
        if stopped.pc() != pc + SVC_BYTES {
            // The frame's first word is free to hold the sum so far.
            let mut departure = Departure::with_frame(stopped, 0, pc, &rest);
            departure.words[0] = moved;
            return departure;
        }
        // The rest was cut short too.
        let mut general = user_regs_struct { pc, ..stopped.general };
        general.regs[..rest.len()].copy_from_slice(&rest);
        Departure {
            words: vec![top_of_stack + moved],
            address: general.sp,
            registers: stopped.with_general(general),
        }
    }
}
